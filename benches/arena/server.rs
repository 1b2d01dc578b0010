//! A game server that speaks one protocol over `ws`, `tcp` or `udp`, so that the three can be compared.
//!
//! It only ever answers: a join with `start` once the room is full, and an input with `ack`, or with
//! `result` once the match is over. So any packet may be lost. On SIGTERM it finishes its matches.
//!
//! `arena PROTOCOL` reads `HOST`, `PORT`, `POD_NAME`, `MATCH_MS`, and `URL` for players who ask where it is.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::env;
use std::error::Error;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{SinkExt, StreamExt};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

const SEATS: u8 = 3;
/// How long after a match its players may still ask for the result.
const LINGER: Duration = Duration::from_secs(4);

type Outcome = Result<(), Box<dyn Error>>;

#[derive(Default)]
struct Room {
    number: u64,
    seats: Cell<u8>,
    ends: Cell<Option<Instant>>,
}

impl Room {
    fn is_over(&self, by: Duration) -> bool {
        self.ends
            .get()
            .is_some_and(|ends| Instant::now() > ends + by)
    }
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(default)]
    seq: u64,
}

struct Game {
    pod: String,
    length: Duration,
    lobby: RefCell<Rc<Room>>,
    last_end: Cell<Instant>,
    draining: Cell<bool>,
}

impl Game {
    fn answer(&self, seat: &mut Option<Rc<Room>>, message: &[u8]) -> Option<String> {
        let Message { kind, seq } = serde_json::from_slice(message).ok()?;
        match kind {
            "where" => Some(format!(
                r#"{{"type":"here","url":"{}"}}"#,
                env::var("URL").ok()?
            )),
            "join" => self.join(seat),
            _ if seat.as_ref()?.is_over(Duration::ZERO) => Some(r#"{"type":"result"}"#.into()),
            _ => Some(format!(r#"{{"type":"ack","seq":{seq}}}"#)),
        }
    }

    fn join(&self, seat: &mut Option<Rc<Room>>) -> Option<String> {
        // A new UDP player may have the address of one who has gone.
        seat.take_if(|room| room.is_over(Duration::ZERO));
        let is_playing = seat.as_ref().is_some_and(|room| room.ends.get().is_some());
        if self.draining.get() && !is_playing {
            return Some(r#"{"type":"bye"}"#.into());
        }
        let room = seat.get_or_insert_with(|| self.take_seat());
        let (pod, number) = (&self.pod, room.number);
        let start = |_| format!(r#"{{"type":"start","match":"{pod}/{number}","pod":"{pod}"}}"#);
        room.ends.get().map(start)
    }

    fn take_seat(&self) -> Rc<Room> {
        let room = self.lobby.borrow().clone();
        room.seats.update(|seats| seats + 1);
        if room.seats.get() == SEATS {
            self.last_end.set(Instant::now() + self.length);
            room.ends.set(Some(self.last_end.get()));
            self.lobby.replace(Rc::new(Room {
                number: room.number + 1,
                ..Room::default()
            }));
        }
        room
    }
}

async fn serve_udp(game: Rc<Game>, address: SocketAddr) -> Outcome {
    let socket = UdpSocket::bind(address).await?;
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
    let mut seats = HashMap::<SocketAddr, Option<Rc<Room>>>::new();
    let (mut message, mut swept) = ([0; 1500], Instant::now());
    loop {
        let (length, from) = socket.recv_from(&mut message).await?;
        if let Some(answer) = game.answer(seats.entry(from).or_default(), &message[..length]) {
            let _ = socket.send_to(answer.as_bytes(), from).await;
        }
        if swept.elapsed() > LINGER {
            seats.retain(|_, seat| seat.as_ref().is_some_and(|room| !room.is_over(LINGER)));
            swept = Instant::now();
        }
    }
}

async fn serve_streams(game: Rc<Game>, address: SocketAddr, is_websocket: bool) -> Outcome {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    let listener = socket.listen(4096)?;
    loop {
        let (stream, _) = listener.accept().await?;
        if is_websocket {
            spawn_local(play_websocket(game.clone(), stream));
        } else {
            spawn_local(play_tcp(game.clone(), stream));
        }
    }
}

/// Each message follows its length, as `u16le`.
async fn play_tcp(game: Rc<Game>, stream: TcpStream) -> Outcome {
    let (mut stream, mut seat) = (BufReader::with_capacity(256, stream), None);
    loop {
        let mut message = vec![0; stream.read_u16_le().await?.into()];
        stream.read_exact(&mut message).await?;
        if let Some(answer) = game.answer(&mut seat, &message) {
            let length = (answer.len() as u16).to_le_bytes();
            stream
                .write_all(&[&length, answer.as_bytes()].concat())
                .await?;
        }
    }
}

async fn play_websocket(game: Rc<Game>, stream: TcpStream) -> Outcome {
    let config = WebSocketConfig::default().read_buffer_size(256);
    let mut socket = tokio_tungstenite::accept_async_with_config(stream, Some(config)).await?;
    let mut seat = None;
    while let Some(message) = socket.next().await {
        if let Some(answer) = game.answer(&mut seat, &message?.into_data()) {
            socket.send(answer.into()).await?;
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;
    let address: SocketAddr = format!("{}:{}", env::var("HOST")?, env::var("PORT")?).parse()?;
    let game = Rc::new(Game {
        pod: env::var("POD_NAME")?,
        length: Duration::from_millis(env::var("MATCH_MS")?.parse()?),
        lobby: RefCell::default(),
        last_end: Cell::new(Instant::now()),
        draining: Cell::new(false),
    });
    let mut sigterm = signal(SignalKind::terminate())?;
    let drain = async {
        // Over UDP, a TCP port that closes at the signal is something for a readiness probe to ask.
        let answer_probes = async {
            if env::args().nth(1).as_deref() == Some("udp") {
                let listener = TcpListener::bind(address).await?;
                loop {
                    listener.accept().await?;
                }
            }
            std::future::pending::<Outcome>().await
        };
        tokio::select! {
            outcome = answer_probes => outcome?,
            _ = sigterm.recv() => {}
        }
        game.draining.set(true);
        tokio::time::sleep_until((game.last_end.get() + LINGER).into()).await;
        Ok(())
    };
    let serve = async {
        match env::args().nth(1).as_deref() {
            Some("udp") => serve_udp(game.clone(), address).await,
            Some(protocol @ ("tcp" | "ws")) => {
                serve_streams(game.clone(), address, protocol == "ws").await
            }
            _ => Err("usage: arena ws|tcp|udp".into()),
        }
    };
    let either = async {
        tokio::select! {
            outcome = drain => outcome,
            outcome = serve => outcome,
        }
    };
    LocalSet::new().run_until(either).await
}
