//! A worker process: it runs shards, and keeps their records until the coordinator has them.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::pending;
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::messages::{Assignment, FromWorker, Orders, Phase, Resources, ToWorker, line};
use super::worker_link::{Lines, lines};
use super::{shard_thread, sizing};
use crate::history::{Clock, ShardId};

/// The most that is kept for a coordinator that is away. Past it the worker gives up.
const BACKLOG_BYTES: usize = 256 << 20;
/// A connection that takes nothing for this long is dropped, so that another can replace it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MEMORY_CHECK: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {0}: {1}; choose another --listen")]
    Listen(SocketAddr, std::io::Error),
    #[error("cannot use standard input and output as the link: {0}; give --listen")]
    Pipes(std::io::Error),
    #[error("cannot read the coordinator's order: {0}; run one version of drainproof everywhere")]
    Order(#[from] serde_json::Error),
    #[error("the coordinator has been away for longer than its records can be kept")]
    Backlog,
}

/// Serves the coordinator that holds the other ends of standard input and output, until it goes.
pub async fn serve_parent() -> Result<(), Error> {
    use std::os::fd::AsFd;
    use tokio::net::unix::pipe::{Receiver, Sender};
    let pipes = || {
        let input = Receiver::from_owned_fd(std::io::stdin().as_fd().try_clone_to_owned()?)?;
        let output = Sender::from_owned_fd(std::io::stdout().as_fd().try_clone_to_owned()?)?;
        Ok(tokio::io::join(input, output))
    };
    let link = lines(Box::new(pipes().map_err(Error::Pipes)?));
    Worker::new(Some(link)).serve(None, Duration::MAX).await
}

/// Serves whoever connects to `address`. A new connection replaces the one before.
/// Returns once no coordinator has spoken for `expire`.
pub async fn listen(address: SocketAddr, expire: Duration) -> Result<(), Error> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| Error::Listen(address, error))?;
    if let Ok(address) = listener.local_addr() {
        tracing::info!("worker listening on {address}");
    }
    Worker::new(None).serve(Some(listener), expire).await
}

pub(super) struct Worker {
    started: Instant,
    link: Option<Lines>,
    assignment: Option<Assignment>,
    orders: watch::Sender<Orders>,
    from_shards: (mpsc::Sender<FromWorker>, mpsc::Receiver<FromWorker>),
    /// The messages after the first `stored`.
    backlog: VecDeque<String>,
    backlog_bytes: usize,
    stored: u64,
    /// How many messages this connection has had, once it has asked for them.
    sent: Option<u64>,
}

impl Worker {
    pub(super) fn new(link: Option<Lines>) -> Self {
        Self {
            started: Instant::now(),
            link,
            assignment: None,
            orders: watch::Sender::default(),
            // Shards wait if this fills, and their lag then shows it.
            from_shards: mpsc::channel(1024),
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            stored: 0,
            sent: None,
        }
    }

    pub(super) async fn serve(
        mut self,
        listener: Option<TcpListener>,
        expire: Duration,
    ) -> Result<(), Error> {
        let mut memory_check = tokio::time::interval(MEMORY_CHECK);
        // A parent cannot come back, so it is waited for however long it is stopped.
        let write_timeout = listener.as_ref().map_or(Duration::MAX, |_| WRITE_TIMEOUT);
        let mut heard = Instant::now();
        while (self.link.is_some() || listener.is_some()) && heard.elapsed() < expire {
            let accept = async {
                match &listener {
                    Some(listener) => listener.accept().await,
                    None => pending().await,
                }
            };
            let order = async {
                match &mut self.link {
                    Some(link) => link.next().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                Ok((stream, _)) = accept => {
                    let _ = stream.set_nodelay(true);
                    (self.link, self.sent) = (Some(lines(Box::new(stream))), None);
                }
                order = order => match order {
                    Some(Ok(order)) => {
                        heard = Instant::now();
                        self.handle(serde_json::from_str(&order)?).await;
                    }
                    _ => self.link = None,
                },
                Some(message) = self.from_shards.1.recv() => self.enqueue(&message)?,
                _ = memory_check.tick() => self.check_memory()?,
            }
            if !timeout(write_timeout, self.send_backlog())
                .await
                .unwrap_or(false)
            {
                self.link = None;
            }
        }
        Ok(())
    }

    fn check_memory(&mut self) -> Result<(), Error> {
        let playing = self.orders.borrow().phase < Phase::Aborted;
        if playing && let Some(Err(why)) = self.assignment.as_ref().map(sizing::check_growth) {
            self.orders
                .send_modify(|orders| orders.phase = Phase::Aborted);
            self.enqueue(&FromWorker::Failed(why.to_string()))?;
        }
        Ok(())
    }

    fn enqueue(&mut self, message: &FromWorker) -> Result<(), Error> {
        let line = line(message);
        self.backlog_bytes += line.len();
        self.backlog.push_back(line);
        (self.backlog_bytes <= BACKLOG_BYTES)
            .then_some(())
            .ok_or(Error::Backlog)
    }

    /// Sends what this connection has not had. False if it is broken.
    async fn send_backlog(&mut self) -> bool {
        let (Some(link), Some(sent)) = (&mut self.link, &mut self.sent) else {
            return true;
        };
        while let Some(line) = self.backlog.get(sent.saturating_sub(self.stored) as usize) {
            if link.send(line).await.is_err() {
                return false;
            }
            *sent += 1;
        }
        true
    }

    async fn handle(&mut self, order: ToWorker) {
        match order {
            ToWorker::Ping => {
                let hello = FromWorker::Hello {
                    version: env!("CARGO_PKG_VERSION").into(),
                    resources: Resources::here(),
                    uptime: self.started.elapsed(),
                };
                self.answer(&hello).await;
            }
            ToWorker::Begin {
                assignment,
                uptime,
                at,
            } => {
                if self.assignment.is_none() {
                    self.begin(*assignment, Clock::anchored(self.started + uptime, at));
                }
            }
            ToWorker::Resume(_) if self.assignment.is_none() => {
                self.answer(&FromWorker::Restarted).await
            }
            ToWorker::Resume(count) => self.sent = Some(count),
            ToWorker::Stored(count) => {
                while self.stored < count
                    && let Some(line) = self.backlog.pop_front()
                {
                    self.backlog_bytes -= line.len();
                    self.stored += 1;
                }
            }
            ToWorker::Orders(new) => self.orders.send_modify(|orders| {
                let phase = orders.phase.max(new.phase);
                *orders = Orders { phase, ..new };
            }),
        }
    }

    async fn answer(&mut self, message: &FromWorker) {
        if let Some(link) = &mut self.link {
            // A broken link shows at the next read.
            let _ = link.send(line(message)).await;
        }
    }

    fn begin(&mut self, assignment: Assignment, clock: Clock) {
        for id in assignment.shards.clone().map(ShardId) {
            let (assignment, orders) = (assignment.clone(), self.orders.subscribe());
            let out = self.from_shards.0.clone();
            std::thread::spawn(move || {
                if let Err(error) = shard_thread::run(id, &assignment, clock, orders, &out) {
                    let why = assignment.rules.secrets.scrub(&error.to_string());
                    let _ = out.blocking_send(FromWorker::Failed(why));
                }
            });
        }
        self.assignment = Some(assignment);
    }
}
