//! Servers that end sockets oddly, hang, flood or refuse. The run must end, and say what it saw.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::SinkExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::harness::{Run, Trial, processes_in, side_by_side, wait_for};
use crate::mock::{MATCH, Mock, Seat, ack, close, text};

/// The `what` of each row of a tally in the report, sorted.
fn rows(run: &Run, tally: &str) -> Vec<String> {
    let rows = run.report()[tally].as_array().unwrap().clone();
    let mut rows: Vec<_> = rows
        .iter()
        .map(|row| row["what"].as_str().unwrap().to_owned())
        .collect();
    rows.sort();
    rows
}

fn number(report: &Value, pointer: &str) -> f64 {
    report.pointer(pointer).and_then(Value::as_f64).unwrap()
}

#[test]
fn five_ways_to_end_a_socket_are_five_rows() {
    let mock = Mock::game(|mut seat: Seat| async move {
        seat.input().await?;
        match seat.game {
            0 => close(seat.socket, 1000, "").await,
            1 => close(seat.socket, 1001, "").await,
            2 => close(seat.socket, 4001, "kicked").await,
            3 => {
                let stream = seat.socket.get_mut();
                stream.shutdown().await.ok()?;
                stream.read_to_end(&mut Vec::new()).await.ok().map(drop)
            }
            4 => socket2::SockRef::from(seat.socket.get_ref())
                .set_linger(Some(Duration::ZERO))
                .ok(),
            _ => seat.sound().await,
        }
    });
    let run = mock.trial(18).run();
    run.exits(1);
    assert_eq!(run.report()["matches"]["lost"], 5);
    assert_eq!(
        rows(&run, "disconnects"),
        [
            "1006, TCP closed with no close frame",
            "1006, TCP reset",
            "close 1000",
            "close 1001",
            "close 4001 \"kicked\"",
        ]
    );
}

#[test]
fn one_closed_seat_is_one_lost_match_and_does_not_come_back() {
    let joins = Arc::new(AtomicUsize::new(0));
    let counted = joins.clone();
    let mock = Mock::game(move |mut seat: Seat| {
        let victim = (seat.game, seat.seat) == (1, 2);
        counted.fetch_add(victim.into(), Ordering::SeqCst);
        async move {
            if !victim {
                return seat.sound().await;
            }
            seat.play(MATCH / 2).await?;
            close(seat.socket, 1000, "").await
        }
    });
    let report = mock.trial(10).run().exits(1).report();
    assert_eq!(report["matches"]["lost"], 1);
    assert_eq!(report["lost_matches"][0]["id"], "1");
    assert_eq!(joins.load(Ordering::SeqCst), 1);
}

#[test]
fn a_result_counts_though_a_reset_follows_or_no_close_ever_does() {
    let mock = Mock::game(|mut seat: Seat| async move {
        seat.play(MATCH).await?;
        seat.result().await?;
        if seat.seat == 0 {
            return pending().await;
        }
        socket2::SockRef::from(seat.socket.get_ref())
            .set_linger(Some(Duration::ZERO))
            .ok()
    });
    let run = mock.trial(9).run();
    run.loses_nothing();
}

#[test]
fn the_run_ends_with_a_report_whatever_the_server_leaves_undone() {
    let pings_and_drops = Mock::game(|mut seat: Seat| async move {
        for _ in 0..20 {
            seat.socket.send(Message::Ping("?".into())).await.ok()?;
        }
        Some(())
    });
    let only_pings = Mock::game(|mut seat: Seat| async move {
        loop {
            seat.socket.send(Message::Ping("?".into())).await.ok()?;
            seat.play(MATCH).await?;
        }
    });
    let says_nothing = Mock::game(|_seat: Seat| async move {
        let _held = _seat;
        pending().await
    });
    let never_upgrades = Mock::tcp(|stream| async move {
        let _held = stream;
        pending::<()>().await
    });
    let never_answers_the_queue = Mock::tcp(|stream| async move {
        let _held = tokio_tungstenite::accept_async(stream).await;
        pending::<()>().await
    });
    let cases = [
        (pings_and_drops, 1),
        (only_pings, 1),
        (says_nothing, 1),
        (never_upgrades, 3),
        (never_answers_the_queue, 3),
    ];
    side_by_side(&cases, |(mock, code)| {
        let trial = mock.trial(6).set("match.silence=2s");
        let report = trial
            .set("match.queue_timeout=2s")
            .run()
            .exits(*code)
            .report();
        assert_eq!(report["matches"]["completed"], 0);
    });
}

#[test]
fn a_target_that_refuses_is_named_and_never_passes() {
    let unauthorized = Mock::tcp(|mut stream| async move {
        stream.read_buf(&mut Vec::with_capacity(4096)).await.ok()?;
        let answer = b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n";
        stream.write_all(answer).await.ok()
    });
    let picks_a_subprotocol = Mock::tcp(|stream| {
        tokio_tungstenite::accept_hdr_async(stream, |_: &Request, mut response: Response| {
            let headers = response.headers_mut();
            headers.insert("sec-websocket-protocol", "chess".parse().unwrap());
            Ok(response)
        })
    });
    // Bound and not listening, so that nothing else can come to listen there.
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let nowhere = format!("bot.url=ws://{}/queue", deaf.local_addr().unwrap());
    let cases = [
        (unauthorized.trial(6), "authentication failed"),
        (picks_a_subprotocol.trial(6), "subprotocol"),
        (unauthorized.trial(6).set(&nowhere), "refused"),
    ];
    side_by_side(cases, |(trial, named): (Trial, _)| {
        let run = trial.set("match.queue_timeout=2s").run();
        run.exits(3).says(named);
    });
}

#[test]
fn rtt_pairs_each_input_once_however_its_reply_comes() {
    let answered = Arc::new(AtomicUsize::new(0));
    let counted = answered.clone();
    let mock = Mock::game(move |mut seat: Seat| {
        let counted = counted.clone();
        async move {
            for tick in 0..3 {
                let (first, second) = (seat.input().await?, seat.input().await?);
                seat.send(json!({"type": "state", "tick": tick, "positions": []}))
                    .await?;
                for seq in [second, second, 1_000_000] {
                    seat.send(ack(seq)).await?;
                }
                let late = ack(first).to_string();
                let (head, rest) = late.split_at(9);
                let pieces = [
                    Message::Frame(Frame::message(
                        head.to_owned(),
                        OpCode::Data(Data::Text),
                        false,
                    )),
                    Message::Ping("?".into()),
                    Message::Frame(Frame::message(
                        rest.to_owned(),
                        OpCode::Data(Data::Continue),
                        true,
                    )),
                ];
                for piece in pieces {
                    seat.socket.send(piece).await.ok()?;
                }
                counted.fetch_add(2, Ordering::SeqCst);
            }
            seat.finish().await
        }
    });
    let run = mock.trial(6).run();
    let report = run.loses_nothing().report();
    assert_eq!(report["rtt_ms"]["count"], answered.load(Ordering::SeqCst));
    // Every other reply waited for the next input, which is 200 ms later.
    assert!(number(&report, "/rtt_ms/p95") > 150.0, "{run}");
}

#[test]
fn a_freeze_of_two_seconds_in_twenty_shows_in_the_p99() {
    let mock = Mock::game(|mut seat: Seat| async move {
        seat.play(Duration::from_secs(9)).await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        seat.play(Duration::from_secs(9)).await?;
        seat.finish().await
    });
    let run = mock
        .trial(3)
        .set("bot.input_hz=20")
        .set("match.length=20s")
        .run();
    // A generator that waited for each reply would see one slow sample in 360, and a p99 near 1 ms.
    let p99 = number(&run.loses_nothing().report(), "/rtt_ms/p99");
    assert!((1500.0..2500.0).contains(&p99), "{run}");
}

#[test]
fn a_flood_exhausts_neither_memory_nor_patience() {
    const MOST_KIB: u64 = 200 * 1024;
    let mock = Mock::game(|mut seat: Seat| async move {
        let filler = "x".repeat(16 * 1024);
        let frame = match seat.seat {
            0 => {
                // The header of a text frame of a terabyte.
                let header = [&[0x81, 127][..], &(1u64 << 40).to_be_bytes()].concat();
                seat.socket.get_mut().write_all(&header).await.ok()?;
                text(json!(filler))
            }
            1 => {
                let first = Frame::message("", OpCode::Data(Data::Text), false);
                seat.socket.send(Message::Frame(first)).await.ok()?;
                Message::Frame(Frame::message(filler, OpCode::Data(Data::Continue), false))
            }
            _ if seat.game.is_multiple_of(2) => Message::Ping(filler[..125].to_owned().into()),
            _ => text(json!({"type": "state", "tick": 1, "positions": [filler]})),
        };
        loop {
            seat.socket.send(frame.clone()).await.ok()?;
            tokio::task::yield_now().await;
        }
    });
    let run = mock
        .trial(6)
        .set("match.length=1s")
        .set("match.queue_timeout=2s")
        .spawn();
    let mut most = 0;
    wait_for("the run to end", || {
        let processes = processes_in(run.folder());
        let peak = |(pid, _): &(u32, String)| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status
                .split("VmHWM:")
                .nth(1)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        };
        most = processes.iter().filter_map(peak).fold(most, u64::max);
        processes.is_empty().then_some(())
    });
    let run = run.finish();
    // The first two seats of each match meet our own limit, which leaves the match unknown.
    run.exits(3).says("over 16 MiB");
    assert!((1..MOST_KIB).contains(&most), "{most} KiB in {run}");
}

#[test]
fn a_deploy_with_no_fleet_can_fail_but_not_pass() {
    let folder = tempfile::tempdir().unwrap();
    let flag = folder.path().join("deployed");
    let deploy = format!("steps=[exec: 'touch {}', hold: 2s]", flag.display());
    let mock = Mock::game(move |mut seat: Seat| {
        let flag = flag.clone();
        async move {
            seat.play(MATCH).await?;
            match seat.seat == 0 && std::fs::remove_file(flag).is_ok() {
                true => None,
                false => seat.finish().await,
            }
        }
    });
    let harmless = mock.trial(6).set("steps=[exec: 'true']").run();
    harmless.exits(3).says("add a `fleet` section");
    let harmful = mock.trial(6).set(&deploy).run();
    assert_eq!(harmful.exits(1).report()["matches"]["lost"], 1);
}
