//! A server that speaks the reference protocol, and does with each seat whatever a test says.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use drainproof::internal::ClientFrame;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;

use crate::harness::Trial;

const SEATS: usize = 3;
/// How long a sound match takes. Scenarios allow far more, so that a slow machine makes none overdue.
pub const MATCH: Duration = Duration::from_secs(1);

/// Dropping it ends every connection.
pub struct Mock {
    pub url: String,
    _runtime: Runtime,
}

/// A player whose match has started.
pub struct Seat {
    pub socket: WebSocketStream<TcpStream>,
    /// Matches count from 0.
    pub game: usize,
    pub seat: usize,
}

#[derive(Default)]
struct Lobby {
    waiting: Vec<oneshot::Sender<(usize, usize)>>,
    games: usize,
}

impl Mock {
    /// Hands each TCP connection to `serve`.
    pub fn tcp<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("ws://{}/queue", listener.local_addr().unwrap());
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                tokio::spawn(serve(stream));
            }
        });
        Self {
            url,
            _runtime: runtime,
        }
    }

    /// Forms matches of three, and hands each seat to `play`.
    pub fn game<F>(play: impl Fn(Seat) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        let shared = Arc::new((play, Mutex::<Lobby>::default()));
        Self::tcp(move |stream| {
            let shared = shared.clone();
            async move {
                let url = format!("ws://{}/play", stream.local_addr().ok()?);
                let mut socket = tokio_tungstenite::accept_async(stream).await.ok()?;
                let first = socket.next().await?.ok()?.into_data();
                let Ok(ClientFrame::Join { ticket }) = ClientFrame::decode(&first) else {
                    return queue(socket, &shared.1, url).await;
                };
                let (game, seat) = serde_json::from_str(&ticket).ok()?;
                let mut seat = Seat { socket, game, seat };
                let start = json!({"type": "start", "match": game.to_string(), "pod": "mock", "seat": seat.seat});
                seat.send(start).await?;
                shared.0(seat).await
            }
        })
    }

    /// A plain load test of this server.
    pub fn trial(&self, players: u32) -> Trial {
        Trial::yaml(&format!(
            "load: {{players: {players}, ramp: 500ms}}\nmatch: {{length: 3s}}\n\
             bot: {{url: '{}'}}\nsteps: [hold: 2s]",
            self.url
        ))
    }
}

async fn queue(
    mut socket: WebSocketStream<TcpStream>,
    lobby: &Mutex<Lobby>,
    url: String,
) -> Option<()> {
    socket.send(text(json!({"type": "queued"}))).await.ok()?;
    let (sender, mut place) = oneshot::channel();
    {
        let mut lobby = lobby.lock().unwrap();
        lobby.waiting.retain(|player| !player.is_closed());
        lobby.waiting.push(sender);
        if lobby.waiting.len() == SEATS {
            let game = lobby.games;
            lobby.games += 1;
            for (seat, player) in lobby.waiting.drain(..).enumerate() {
                player.send((game, seat)).unwrap();
            }
        }
    }
    // There is one thread, so no match forms between the cancel and the receiver's end.
    let answer = tokio::select! {
        biased;
        Ok(place) = &mut place => json!({
            "type": "assigned", "match": place.0.to_string(), "pod": "mock", "url": url,
            "ticket": json!(place).to_string(),
        }),
        _ = socket.next() => json!({"type": "cancelled"}),
    };
    drop(place);
    socket.send(text(answer)).await.ok()?;
    close(socket, 1000, "").await
}

pub fn text(frame: Value) -> Message {
    Message::text(frame.to_string())
}

pub fn ack(seq: u64) -> Value {
    json!({"type": "ack", "seq": seq})
}

/// Sends a close frame, and reads on so that no unread input turns the end into a reset.
pub async fn close(mut socket: WebSocketStream<TcpStream>, code: u16, reason: &str) -> Option<()> {
    let (code, reason) = (code.into(), reason.into());
    socket.close(Some(CloseFrame { code, reason })).await.ok()?;
    while let Some(Ok(_)) = socket.next().await {}
    Some(())
}

impl Seat {
    pub async fn send(&mut self, frame: Value) -> Option<()> {
        self.socket.send(text(frame)).await.ok()
    }

    /// The next input's number.
    pub async fn input(&mut self) -> Option<u64> {
        loop {
            let frame = self.socket.next().await?.ok()?.into_data();
            if let Ok(ClientFrame::Input(input)) = ClientFrame::decode(&frame) {
                return Some(input.seq);
            }
        }
    }

    /// Acknowledges each input for this long.
    pub async fn play(&mut self, length: Duration) -> Option<()> {
        let end = Instant::now() + length;
        while let Ok(seq) = timeout_at(end, self.input()).await {
            self.send(ack(seq?)).await?;
        }
        Some(())
    }

    pub async fn result(&mut self) -> Option<()> {
        let game = self.game.to_string();
        self.send(json!({"type": "result", "match": game, "winner": 0, "positions": []}))
            .await
    }

    pub async fn finish(mut self) -> Option<()> {
        self.result().await?;
        close(self.socket, 1000, "").await
    }

    /// Plays a whole match as a sound server would.
    pub async fn sound(mut self) -> Option<()> {
        self.play(MATCH).await?;
        self.finish().await
    }
}
