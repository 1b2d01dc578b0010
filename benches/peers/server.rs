//! The server that every tool plays against, and which counts what each really did.
//!
//! `/echo` sends each frame back. `/queue` and `/play` are the least of the reference protocol:
//! a match of one seat, and an acknowledgement for each input.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use socket2::{Domain, Socket, Type};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::wire::{self, CLOSE, PING, PONG, TEXT, put_frame};

#[derive(Default)]
pub struct Counts {
    pub upgrades: AtomicU64,
    /// Upgrades of the sockets that carry inputs.
    pub players: AtomicU64,
    pub round_trips: AtomicU64,
    stop: AtomicBool,
}

pub struct Server {
    pub address: SocketAddr,
    pub counts: Arc<Counts>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.counts.stop.store(true, Relaxed);
    }
}

enum Path {
    Echo,
    Queue,
    Play,
}

struct Client {
    stream: TcpStream,
    unread: Vec<u8>,
    path: Option<Path>,
    joined: Instant,
}

struct Game {
    address: SocketAddr,
    length: Duration,
    counts: Arc<Counts>,
}

impl Server {
    /// Serves on `core`. A match on `/play` lasts `length`.
    pub fn start(core: usize, length: Duration) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
        socket.listen(i32::MAX)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let listener = TcpListener::from_std(socket.into());
        let (address, counts) = (listener.local_addr()?, Arc::<Counts>::default());
        let game = Game {
            address,
            length,
            counts: counts.clone(),
        };
        std::thread::spawn(move || {
            (crate::process::pin(core).and_then(|()| game.serve(listener)))
                .expect("the server runs");
        });
        Ok(Self { address, counts })
    }
}

impl Game {
    fn serve(&self, mut listener: TcpListener) -> io::Result<()> {
        let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
        (poll.registry()).register(&mut listener, Token(0), Interest::READABLE)?;
        let (mut clients, mut last) = (HashMap::new(), 0);
        let (mut scratch, mut out) = (vec![0; 1 << 16], Vec::new());
        while !self.counts.stop.load(Relaxed) {
            poll.poll(&mut events, Some(Duration::from_millis(50)))?;
            for event in &events {
                let Some(client): Option<&mut Client> = clients.get_mut(&event.token()) else {
                    while let Ok((mut stream, _)) = listener.accept() {
                        last += 1;
                        (poll.registry()).register(&mut stream, Token(last), Interest::READABLE)?;
                        let client = Client {
                            stream,
                            unread: Vec::new(),
                            path: None,
                            joined: Instant::now(),
                        };
                        clients.insert(Token(last), client);
                    }
                    continue;
                };
                out.clear();
                let open = wire::receive(&mut client.stream, &mut scratch, &mut client.unread)
                    && self.answer(client, event.token().0, &mut out);
                if client.stream.write_all(&out).is_err() || !open || event.is_read_closed() {
                    clients.remove(&event.token());
                }
            }
        }
        Ok(())
    }

    /// False when the conversation is over.
    fn answer(&self, client: &mut Client, id: usize, out: &mut Vec<u8>) -> bool {
        let Some(path) = &client.path else {
            if client.unread.ends_with(b"\r\n\r\n") {
                client.path = self.upgrade(&std::mem::take(&mut client.unread), out);
                return client.path.is_some();
            }
            return true;
        };
        let mut used = 0;
        while let Some((opcode, payload, length)) = wire::take_frame(&mut client.unread[used..]) {
            used += length;
            let mut say = |opcode, parts: &[&[u8]]| put_frame(out, opcode, false, parts);
            let mut last = None;
            match (opcode, path) {
                (CLOSE, _) => {
                    say(CLOSE, &[payload]);
                    return false;
                }
                (PING, _) => say(PONG, &[payload]),
                (_, Path::Echo) => say(opcode, &[payload]),
                (_, Path::Queue) => {
                    say(TEXT, &[br#"{"type":"queued"}"#]);
                    let url = format!("ws://{}/play", self.address);
                    let seat = format!(r#""match":"m{id}","pod":"p","url":"{url}","ticket":"t""#);
                    last = Some(format!(r#"{{"type":"assigned",{seat}}}"#));
                }
                (_, Path::Play) => match wire::seq(payload) {
                    Some(seq) => {
                        say(TEXT, &[br#"{"type":"ack","seq":"#, seq, b"}"]);
                        let result = r#"{"type":"result","match":"m","winner":0,"positions":[1]}"#;
                        last = (client.joined.elapsed() > self.length).then(|| result.into());
                    }
                    None => say(
                        TEXT,
                        &[br#"{"type":"start","match":"m","pod":"p","seat":0}"#],
                    ),
                },
            }
            self.counts.round_trips.fetch_add(1, Relaxed);
            if let Some(last) = last {
                say(TEXT, &[last.as_bytes()]);
                say(CLOSE, &[&1000_u16.to_be_bytes()]);
                return false;
            }
        }
        client.unread.drain(..used);
        true
    }

    fn upgrade(&self, request: &[u8], out: &mut Vec<u8>) -> Option<Path> {
        let request = str::from_utf8(request).ok()?;
        let mut headers = request.lines().filter_map(|line| line.split_once(": "));
        let (_, key) = headers.find(|(name, _)| name.eq_ignore_ascii_case("sec-websocket-key"))?;
        let accept = derive_accept_key(key.as_bytes());
        let head = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade";
        write!(out, "{head}\r\nSec-WebSocket-Accept: {accept}\r\n\r\n").ok()?;
        self.counts.upgrades.fetch_add(1, Relaxed);
        let path = match request.split(' ').nth(1)? {
            "/queue" => return Some(Path::Queue),
            "/play" => Path::Play,
            _ => Path::Echo,
        };
        self.counts.players.fetch_add(1, Relaxed);
        Some(path)
    }
}
