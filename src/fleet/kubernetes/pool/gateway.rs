//! Stands in for the matchmaker that a studio puts before its platform.
//!
//! It listens on loopback and speaks the reference tier's queue protocol. It fills matches in order of arrival,
//! allocates a server for each, and sends the players there.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::Body;
use http::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use smol_str::{SmolStr, format_smolstr};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{AllocationRequest, Granted, Pool, Refusal, uuid};
use crate::fleet::Error;
use crate::fleet::kubernetes::api::{RETRY_PAUSE, once};
use crate::fleet::kubernetes::pod::authority;
use crate::history::{Event, PodName};
use crate::net::Frame;
use crate::net::websocket::server::{self as socket, PLAYER_FRAME, Socket};
use crate::protocol::{
    Assignment, FromMatchmaker, Mode, PLAY_PATH, QUEUE_PATH, QueueRequest, Session, ToMatchmaker,
    close,
};

/// For the watch to show which server an allocation got, where the answer does not say.
const NAME_DEADLINE: Duration = Duration::from_secs(5);

struct Waiter {
    id: u64,
    player: SmolStr,
    answer: oneshot::Sender<FromMatchmaker>,
}

struct Gateway {
    pool: Arc<Pool>,
    /// The match that is filling, for each mode.
    lobbies: Mutex<HashMap<Mode, Vec<Waiter>>>,
}

/// Returns the gateway's URL, and a future that serves it until it is dropped.
pub async fn open(pool: Arc<Pool>) -> Result<(String, impl Future<Output = ()>), Error> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("ws://{}{QUEUE_PATH}", listener.local_addr()?);
    let lobbies = Mutex::default();
    let gateway = Arc::new(Gateway { pool, lobbies });
    let serving = async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let gateway = gateway.clone();
            let upgrade = service_fn(move |request: http::Request<_>| {
                let gateway = gateway.clone();
                let serve = |socket, first| gateway.serve(socket, first);
                let response = socket::upgrade(request.map(Body::new), PLAYER_FRAME, serve);
                async { Ok::<_, Infallible>(response) }
            });
            let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), upgrade);
            tokio::spawn(connection.with_upgrades());
        }
    };
    Ok((url, serving))
}

impl Gateway {
    async fn serve(self: Arc<Self>, mut socket: Socket, first: Frame) {
        let refused = |reason| Some(FromMatchmaker::Refused { reason });
        let answer = match serde_json::from_slice(first.bytes()) {
            Ok(ToMatchmaker::Queue(request)) => match request.mode.check() {
                Ok(()) => self.wait(&mut socket, request).await,
                Err(error) => refused(error.to_string()),
            },
            Ok(ToMatchmaker::Cancel) => Some(FromMatchmaker::Cancelled),
            Err(error) => refused(format!("not a queue request: {error}")),
        };
        if answer.is_some_and(|answer| socket.queue(&socket::encode(&answer)).is_ok()) {
            socket::close(socket, close::FINISHED, "").await;
        }
    }

    fn with_lobby<T>(&self, mode: Mode, act: impl FnOnce(&mut Vec<Waiter>) -> T) -> T {
        let mut lobbies = self.lobbies.lock().unwrap_or_else(PoisonError::into_inner);
        act(lobbies.entry(mode).or_default())
    }

    async fn wait(&self, socket: &mut Socket, request: QueueRequest) -> Option<FromMatchmaker> {
        let QueueRequest { player, mode, .. } = request;
        socket::send(socket, &FromMatchmaker::Queued).await.ok()?;
        let (answer, mut answered) = oneshot::channel();
        let id = rand::random();
        let full = self.with_lobby(mode, |lobby| {
            lobby.push(Waiter { id, player, answer });
            (lobby.len() == usize::from(mode.seats)).then(|| std::mem::take(lobby))
        });
        if let Some(waiters) = full {
            self.seat(mode, waiters).await;
        }
        tokio::select! {
            biased;
            answer = &mut answered => return answer.ok(),
            // A cancel, or the player has gone.
            _ = socket::receive(socket) => {}
        }
        // If the match has filled meanwhile, the player is in it.
        let left = self.with_lobby(mode, |lobby| {
            let index = lobby.iter().position(|waiter| waiter.id == id);
            index.map(|index| lobby.remove(index))
        });
        match left {
            Some(_) => Some(FromMatchmaker::Cancelled),
            None => answered.await.ok(),
        }
    }

    async fn seat(&self, mode: Mode, waiters: Vec<Waiter>) {
        let session = Session {
            match_id: uuid().into(),
            mode,
            players: waiters.iter().map(|waiter| waiter.player.clone()).collect(),
            key: format_smolstr!("{:032x}", rand::random::<u128>()),
        };
        let allocated = self.pool.allocate(&session).await;
        for (waiter, ticket) in waiters.into_iter().zip(session.tickets()) {
            let _ = waiter.answer.send(match allocated.clone() {
                Ok((pod, url)) => {
                    let match_id = session.match_id.clone();
                    FromMatchmaker::Assigned(Assignment {
                        match_id,
                        pod,
                        url,
                        ticket,
                    })
                }
                Err(why) => FromMatchmaker::Refused {
                    reason: why.to_string(),
                },
            });
        }
    }
}

impl Pool {
    /// Asks the platform for a server, once, and returns its name and URL.
    async fn allocate(&self, session: &Session) -> Result<(PodName, String), Refusal> {
        let clock = self.recorder.clock();
        let from = clock.now();
        let granted = self.ask(session).await;
        let answered = clock.now();
        let found = async {
            let Granted { server, host, port } = granted?;
            let name = match server {
                Some(name) => name,
                None => self.server_of(&session.match_id).await?,
            };
            let address = authority(&host, port);
            if self.platform.is_udp(&self.how, &self.object) {
                return Ok((name, format!("udp://{address}")));
            }
            Ok((name, format!("ws://{address}{PLAY_PATH}")))
        };
        let found = found.await;
        let pod = found.as_ref().ok().map(|(pod, _)| pod.clone());
        let players = session.players.clone();
        self.recorder
            .event_at(answered, Event::Allocation { from, pod, players });
        found
    }

    async fn ask(&self, session: &Session) -> Result<Granted, Refusal> {
        let build_id = self
            .inventory
            .borrow()
            .current()
            .map(|build| build.id.clone());
        let request = self.platform.request(&AllocationRequest {
            session,
            how: &self.how,
            workload: &self.object,
            build_id: &build_id.unwrap_or_default(),
        });
        let mut request = request.map_err(|error| Refusal::Failed(error.to_string()))?;
        let json = http::HeaderValue::from_static("application/json");
        request.headers_mut().insert(CONTENT_TYPE, json);
        let exchange = once(async {
            let response = self.workload.client.send(request.map(Into::into)).await?;
            let status = response.status();
            Ok::<_, kube::Error>((status, response.into_body().collect_bytes().await?))
        });
        let (status, body) = exchange
            .await
            .map_err(|why| Refusal::Failed(why.to_string()))?;
        self.platform.read_answer(&self.how, status, &body)
    }

    async fn server_of(&self, session: &str) -> Result<PodName, Refusal> {
        let mut found = None;
        let shown = self.until(|inventory| {
            let mut serving = inventory.named(|server| server.session.as_deref() == Some(session));
            found = serving.next().cloned();
            found.is_some()
        });
        let _ = timeout(NAME_DEADLINE, shown).await;
        found.ok_or(Refusal::Unlisted)
    }
}
