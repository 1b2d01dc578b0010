//! The coordinator's end of the link to one worker: any byte stream, with a clock offset.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::codec::{Framed, LinesCodec};

use super::messages::{Assignment, FromWorker, Orders, Resources, ToWorker, line};
use crate::history::{Clock, Event, Recorder, ShardId, Time};

/// Far above a batch of records, or a script with its files.
const LONGEST_LINE: usize = 256 << 20;
/// The clock offset comes from the quickest of this many round trips.
const PINGS: usize = 5;
/// A worker sends five times a second, so a remote link this quiet is taken for broken.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a worker may be out of reach before it counts as lost.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(120);
const REDIAL_DELAY: Duration = Duration::from_millis(500);
/// Batches between acknowledgements. So few cannot fill the stream of a worker that is stopped.
const ACK_EVERY: u64 = 16;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub type Lines = Framed<Box<dyn Stream>, LinesCodec>;

pub fn lines(stream: Box<dyn Stream>) -> Lines {
    Framed::new(stream, LinesCodec::new_with_max_length(LONGEST_LINE))
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub enum DialError {
    /// The worker may be reached later.
    Retry(String),
    /// It never will be.
    Gone(String),
}

type Dial = Box<dyn Fn() -> BoxFuture<'static, Result<Box<dyn Stream>, DialError>> + Send + Sync>;

/// A `drainproof worker --listen` somewhere else, and the way to reach it.
pub struct Remote {
    pub name: String,
    pub dial: Dial,
}

pub struct Link {
    pub name: String,
    pub resources: Resources,
    lines: Lines,
    /// None for a child process, whose pipes cannot be opened again.
    dial: Option<Dial>,
    /// A reading of the worker's clock, and the run's time at that moment.
    anchor: (Duration, Time),
    received: u64,
}

impl Link {
    pub async fn remote(remote: Remote, clock: Clock) -> Result<Self, DialError> {
        let deadline = Instant::now() + RECONNECT_TIMEOUT;
        loop {
            let stream = redial(&remote.dial, deadline).await?;
            // A forwarded port opens even before the worker listens, and then closes.
            match Self::handshake(remote.name.clone(), stream, clock).await {
                Ok(link) => {
                    let dial = Some(remote.dial);
                    return Ok(Self { dial, ..link });
                }
                Err(DialError::Retry(_)) if Instant::now() + SILENCE_TIMEOUT < deadline => {
                    sleep(REDIAL_DELAY).await
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn handshake(
        name: String,
        stream: Box<dyn Stream>,
        clock: Clock,
    ) -> Result<Self, DialError> {
        let mut lines = lines(stream);
        let mut hellos = Vec::new();
        for _ in 0..PINGS {
            let sent = clock.now();
            let ping = async {
                lines.send(line(&ToWorker::Ping)).await.ok()?;
                lines.next().await?.ok()
            };
            let Ok(Some(answer)) = timeout(3 * SILENCE_TIMEOUT, ping).await else {
                return Err(DialError::Retry("it did not answer".into()));
            };
            let took = clock.now().since(sent);
            match serde_json::from_str(&answer) {
                Ok(FromWorker::Hello {
                    version,
                    uptime,
                    resources,
                }) if version == env!("CARGO_PKG_VERSION") => {
                    hellos.push((took, (uptime, sent + took / 2), resources));
                }
                _ => {
                    let why = concat!("it is not drainproof ", env!("CARGO_PKG_VERSION"));
                    return Err(DialError::Gone(why.into()));
                }
            }
        }
        hellos.sort_by_key(|(took, ..)| *took);
        let (_, anchor, resources) = hellos[0];
        Ok(Self {
            name,
            resources,
            lines,
            dial: None,
            anchor,
            received: 0,
        })
    }

    /// Passes orders one way and records the other, until every shard in `open` has ended.
    pub async fn relay(
        &mut self,
        assignment: Assignment,
        open: &mut BTreeSet<ShardId>,
        orders: &mut watch::Receiver<Orders>,
        recorder: &Recorder,
        failed: &impl Fn(String),
    ) -> Result<(), DialError> {
        let (uptime, at) = self.anchor;
        let assignment = Box::new(assignment);
        let begin = line(&ToWorker::Begin {
            assignment,
            uptime,
            at,
        });
        let mut deadline = Instant::now() + RECONNECT_TIMEOUT;
        loop {
            let before = self.received;
            // Until it has been heard from, the worker may not have had its assignment.
            if before > 0 || self.lines.send(&begin).await.is_ok() {
                self.relay_until_broken(open, orders, recorder, failed)
                    .await?;
            }
            if open.is_empty() {
                return Ok(());
            }
            if self.received > before {
                deadline = Instant::now() + RECONNECT_TIMEOUT;
            }
            let dial = self
                .dial
                .as_ref()
                .ok_or(DialError::Gone("its process ended".into()))?;
            sleep(REDIAL_DELAY).await;
            self.lines = lines(redial(dial, deadline).await?);
        }
    }

    /// Returns when the shards have ended or the connection has, and fails if the worker has.
    async fn relay_until_broken(
        &mut self,
        open: &mut BTreeSet<ShardId>,
        orders: &mut watch::Receiver<Orders>,
        recorder: &Recorder,
        failed: &impl Fn(String),
    ) -> Result<(), DialError> {
        let quiet = self
            .dial
            .as_ref()
            .map_or(Duration::MAX, |_| SILENCE_TIMEOUT);
        let mut to_send = Some(ToWorker::Resume(self.received));
        orders.mark_changed();
        while !open.is_empty() {
            if let Some(message) = to_send.take()
                && !matches!(
                    timeout(quiet, self.lines.send(line(&message))).await,
                    Ok(Ok(()))
                )
            {
                break;
            }
            let heard = tokio::select! {
                Ok(()) = orders.changed() => {
                    to_send = Some(ToWorker::Orders(orders.borrow_and_update().clone()));
                    continue;
                }
                heard = timeout(quiet, self.lines.next()) => heard,
            };
            // A line that a broken connection cut short is sent again on the next.
            let Ok(Some(Ok(heard))) = heard else { break };
            match serde_json::from_str(&heard) {
                Ok(FromWorker::Batch(records)) => {
                    for record in records {
                        if let (Event::ShardEnded, Some(shard)) = (&record.event, record.shard) {
                            open.remove(&shard);
                        }
                        recorder.record(record);
                    }
                }
                Ok(FromWorker::Failed(why)) => failed(why),
                Ok(FromWorker::Restarted) => {
                    return Err(DialError::Gone("it was restarted".into()));
                }
                Ok(FromWorker::Hello { .. }) | Err(_) => break,
            }
            self.received += 1;
            let is_due = self.received.is_multiple_of(ACK_EVERY);
            to_send = is_due.then_some(ToWorker::Stored(self.received));
        }
        Ok(())
    }
}

async fn redial(dial: &Dial, deadline: Instant) -> Result<Box<dyn Stream>, DialError> {
    let mut last = "it did not answer".to_owned();
    while Instant::now() < deadline {
        match timeout_at(deadline.min(Instant::now() + SILENCE_TIMEOUT), dial()).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(DialError::Retry(why))) => last = why,
            Ok(Err(gone)) => return Err(gone),
            Err(_) => {}
        }
        sleep(REDIAL_DELAY).await;
    }
    Err(DialError::Gone(format!(
        "it was out of reach for {RECONNECT_TIMEOUT:?}: {last}"
    )))
}
