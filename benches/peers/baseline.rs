//! The floor: epoll, ready-made frames, and one read and one write for each round trip.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::tools::Work;
use crate::wire::{self, TEXT};

/// As many upgrades at once as drainproof allows itself.
const DIALS: usize = 256;

struct Player {
    stream: TcpStream,
    upgraded: bool,
    sent: Instant,
}

/// Plays `work` against `path`, and prints the RTT at p99 in milliseconds.
pub fn play(address: SocketAddr, path: &str, work: Work) -> io::Result<()> {
    let key = "Sec-WebSocket-Key: ZHJhaW5wcm9vZi1iZW5jaA==\r\nSec-WebSocket-Version: 13";
    let upgrade = "Upgrade: websocket\r\nConnection: Upgrade";
    let upgrade = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n{upgrade}\r\n{key}\r\n\r\n");
    let input: &[u8] = match path {
        "/play" => br#"{"type":"input","seq":12,"throttle":75}"#,
        _ => br#"{"type":"input","seq":12,"x":120.5,"y":48.25,"buttons":3}"#,
    };
    let mut frame = Vec::new();
    wire::put_frame(&mut frame, TEXT, true, &[input]);

    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let mut rtt = Histogram::<u64>::new(3).map_err(io::Error::other)?;
    let (mut players, mut dialling, mut turns) = (Vec::new(), 0, 0);
    let (mut scratch, mut unread) = (vec![0; 4096], Vec::new());
    let (began, all) = (Instant::now(), work.players as usize);
    while began.elapsed() < work.length {
        let now = began.elapsed().as_secs_f64();
        let arrived = (now / work.ramp.as_secs_f64() * all as f64) as usize;
        while players.len() < arrived.min(all) && dialling < DIALS {
            let mut stream = std::net::TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            stream.write_all(upgrade.as_bytes())?;
            stream.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(stream);
            (poll.registry()).register(&mut stream, Token(players.len()), Interest::READABLE)?;
            dialling += 1;
            players.push(Player {
                stream,
                upgraded: false,
                sent: began,
            });
        }
        // At most one turn each, so that under overload replies are still read.
        let due = ((now * work.hz * all as f64) as usize).min(turns + all);
        for turn in std::mem::replace(&mut turns, due)..due {
            if let Some(player) = players.get_mut(turn % all).filter(|p| p.upgraded) {
                player.sent = Instant::now();
                player.stream.write_all(&frame)?;
            }
        }
        poll.poll(&mut events, Some(Duration::from_millis(1)))?;
        for event in &events {
            let player = &mut players[event.token().0];
            unread.clear();
            wire::receive(&mut player.stream, &mut scratch, &mut unread);
            if std::mem::replace(&mut player.upgraded, true) {
                let _ = rtt.record(player.sent.elapsed().as_micros() as u64);
            } else {
                dialling -= 1;
            }
        }
    }
    println!("{}", rtt.value_at_quantile(0.99) as f64 / 1e3);
    Ok(())
}
