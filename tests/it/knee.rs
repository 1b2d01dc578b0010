//! A game server whose ceiling is known, for the reference bot.
//!
//! It answers a fixed number of inputs a second, in the order of their arrival. The work is a
//! wait and not a computation, so the knee is the same on any machine. Above it a backlog builds,
//! which outlasts the overload as a real one does.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::{Error, Message};

type Socket = WebSocketStream<TcpStream>;

/// Serves until it is dropped.
pub struct Knee {
    pub url: String,
    _runtime: Runtime,
}

struct Tier {
    url: String,
    work: Duration,
    close_reason: Option<&'static str>,
    /// When the inputs taken so far will have been answered.
    busy_until: Mutex<Instant>,
    /// The number of the next match, and who waits for it.
    lobby: Mutex<(u64, Vec<oneshot::Sender<u64>>)>,
}

impl Knee {
    /// With a `close_reason`, the first match ends with that in place of its result.
    pub fn start(inputs_per_s: f64, close_reason: Option<&'static str>) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("ws://{}", listener.local_addr().unwrap());
        let tier = Arc::new(Tier {
            url: url.clone(),
            work: Duration::from_secs_f64(1.0 / inputs_per_s),
            close_reason,
            busy_until: Mutex::new(Instant::now()),
            lobby: Mutex::default(),
        });
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(tier.clone().serve(stream));
            }
        });
        Self {
            url,
            _runtime: runtime,
        }
    }
}

async fn send(socket: &mut Socket, frame: Value) -> Result<(), Error> {
    socket.send(Message::text(frame.to_string())).await
}

async fn receive(socket: &mut Socket) -> Result<Value, Error> {
    let frame = socket.next().await.ok_or(Error::ConnectionClosed)??;
    serde_json::from_slice(&frame.into_data()).map_err(|_| Error::ConnectionClosed)
}

impl Tier {
    async fn serve(self: Arc<Self>, stream: TcpStream) -> Result<(), Error> {
        stream.set_nodelay(true)?;
        let small = tokio_tungstenite::tungstenite::protocol::WebSocketConfig::default()
            .read_buffer_size(1024);
        let socket = &mut tokio_tungstenite::accept_async_with_config(stream, Some(small)).await?;
        let first = receive(socket).await?;
        match first["ticket"]
            .as_str()
            .and_then(|ticket| ticket.split_once('/'))
        {
            Some((id, ms)) => {
                self.play(socket, id, Duration::from_millis(ms.parse().unwrap()))
                    .await?
            }
            None => {
                self.queue(socket, first["mode"]["length_ms"].as_u64().unwrap())
                    .await?
            }
        }
        while receive(socket).await.is_ok() {}
        Ok(())
    }

    async fn queue(&self, socket: &mut Socket, length_ms: u64) -> Result<(), Error> {
        let (seat, mut seated) = oneshot::channel();
        {
            let (next, waiting) = &mut *self.lobby.lock().unwrap();
            waiting.retain(|seat| !seat.is_closed());
            waiting.push(seat);
            if waiting.len() == 3 {
                waiting.drain(..).for_each(|seat| _ = seat.send(*next));
                *next += 1;
            }
        }
        send(socket, json!({"type": "queued"})).await?;
        let id = tokio::select! {
            id = &mut seated => id.ok(),
            _ = receive(socket) => seated.try_recv().ok(),
        };
        drop(seated);
        let Some(id) = id else {
            return send(socket, json!({"type": "cancelled"})).await;
        };
        let ticket = format!("{id}/{}", length_ms * (70 + id * 7 % 31) / 100);
        let assigned = json!({"type": "assigned", "match": id.to_string(), "pod": "knee", "url": self.url, "ticket": ticket});
        send(socket, assigned).await
    }

    async fn play(&self, socket: &mut Socket, id: &str, length: Duration) -> Result<(), Error> {
        send(
            socket,
            json!({"type": "start", "match": id, "pod": "knee", "seat": 0}),
        )
        .await?;
        let end = Instant::now() + length;
        let mut owed: VecDeque<(Instant, Value)> = VecDeque::new();
        loop {
            let next = owed.front().map_or(end, |(due, _)| end.min(*due));
            tokio::select! {
                input = receive(socket) => {
                    let mut busy_until = self.busy_until.lock().unwrap();
                    *busy_until = Instant::now().max(*busy_until) + self.work;
                    owed.push_back((*busy_until, json!({"type": "ack", "seq": input?["seq"]})));
                }
                () = sleep_until(next) => match owed.pop_front() {
                    Some((_, ack)) if next < end => send(socket, ack).await?,
                    _ => break,
                },
            }
        }
        match self.close_reason.filter(|_| id == "0") {
            Some(reason) => {
                socket
                    .close(Some(CloseFrame {
                        code: 4000.into(),
                        reason: reason.into(),
                    }))
                    .await
            }
            None => {
                send(
                    socket,
                    json!({"type": "result", "match": id, "winner": 0, "positions": []}),
                )
                .await
            }
        }
    }
}
