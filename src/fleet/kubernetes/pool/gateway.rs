//! Stands in for the matchmaker that a studio puts before its platform.
//!
//! It listens on loopback and speaks the reference tier's queue protocol. It fills matches in order of arrival,
//! allocates a server for each, and sends the players there.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use http::header::CONTENT_TYPE;
use serde::Serialize;
use smol_str::{SmolStr, format_smolstr};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, WebSocketConfig};
use tokio_tungstenite::{WebSocketStream, accept_async_with_config};

use super::{AllocationRequest, Granted, Pool, Refusal, uuid};
use crate::fleet::Error;
use crate::fleet::kubernetes::api::{RETRY_PAUSE, once};
use crate::fleet::kubernetes::pod::authority;
use crate::history::{Event, PodName};
use crate::protocol::{
    Assignment, FromMatchmaker, Mode, PLAY_PATH, QUEUE_PATH, QueueRequest, Session, ToMatchmaker,
};

/// For a player to send its request, or to close after its answer.
const PLAYER_DEADLINE: Duration = Duration::from_secs(10);
/// For the watch to show which server an allocation got, where the answer does not say.
const NAME_DEADLINE: Duration = Duration::from_secs(5);

type Socket = WebSocketStream<TcpStream>;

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
        let mut players = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(players.spawn(gateway.clone().serve(stream))),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
            while players.try_join_next().is_some() {}
        }
    };
    Ok((url, serving))
}

async fn send(socket: &mut Socket, frame: &impl Serialize) -> Option<()> {
    let text = serde_json::to_string(frame).ok()?;
    socket.send(Message::text(text)).await.ok()
}

async fn receive(socket: &mut Socket) -> Option<Message> {
    loop {
        let message = socket.next().await?.ok()?;
        if message.is_text() || message.is_binary() {
            return Some(message);
        }
    }
}

impl Gateway {
    async fn serve(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let config = WebSocketConfig::default()
            .read_buffer_size(512)
            .max_message_size(Some(4096));
        let greeting = timeout(PLAYER_DEADLINE, async {
            let mut socket = accept_async_with_config(stream, Some(config)).await.ok()?;
            Some((receive(&mut socket).await?.into_data(), socket))
        });
        let (first, mut socket) = greeting.await.ok()??;
        let refused = |reason| FromMatchmaker::Refused { reason };
        let answer = match serde_json::from_slice(&first) {
            Ok(ToMatchmaker::Queue(request)) => match request.mode.check() {
                Ok(()) => self.wait(&mut socket, request).await?,
                Err(error) => refused(error.to_string()),
            },
            Ok(ToMatchmaker::Cancel) => FromMatchmaker::Cancelled,
            Err(error) => refused(format!("not a queue request: {error}")),
        };
        let farewell = timeout(PLAYER_DEADLINE, async {
            send(&mut socket, &answer).await?;
            let (code, reason) = (CloseCode::Normal, "".into());
            socket.close(Some(CloseFrame { code, reason })).await.ok()?;
            while receive(&mut socket).await.is_some() {}
            Some(())
        });
        farewell.await.ok()?
    }

    fn with_lobby<T>(&self, mode: Mode, act: impl FnOnce(&mut Vec<Waiter>) -> T) -> T {
        let mut lobbies = self.lobbies.lock().unwrap_or_else(PoisonError::into_inner);
        act(lobbies.entry(mode).or_default())
    }

    async fn wait(&self, socket: &mut Socket, request: QueueRequest) -> Option<FromMatchmaker> {
        let QueueRequest { player, mode, .. } = request;
        send(socket, &FromMatchmaker::Queued).await?;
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
            _ = receive(socket) => {}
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
            Ok((name, format!("ws://{}{PLAY_PATH}", authority(&host, port))))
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
