//! Scripts over framed TCP and UDP. `targets` plays them against other people's servers.

use std::collections::HashMap;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::connections::{head, trial};
use crate::harness::side_by_side;
use crate::mock::Mock;

/// Answers the first bytes with `answer`, a byte at a time, if they are `expected`. Then it hangs up.
fn tcp_server(expected: &'static [u8], answer: &'static [u8]) -> Mock {
    let mut server = Mock::tcp(move |mut stream| async move {
        let mut first = vec![0; expected.len()];
        stream.read_exact(&mut first).await.ok()?;
        for byte in answer.iter().filter(|_| first == expected) {
            stream.write_u8(*byte).await.ok()?;
        }
        Some(())
    });
    server.url = server.url.replace("ws://", "tcp://");
    server
}

#[test]
fn tcp_is_framed_as_the_script_says_and_ends_in_its_own_words() {
    let cases: [(_, &[u8], &[u8], _, _); 7] = [
        (
            "{length = 'u16le'}",
            b"\x02\0\xffa",
            b"\0\0\x06\0result",
            0,
            "Completed",
        ),
        (
            "{records = '\\r\\n'}",
            b"\xffa\r\n",
            b"a\nb\r\nresult\r\n",
            0,
            "< result",
        ),
        (
            "{length = 'u8'}",
            b"\x02\xffa",
            b"\x07result",
            1,
            "Seat 1: TCP closed\n",
        ),
        (
            "{length = 'u32le'}",
            b"\x02\0\0\0\xffa",
            b"\0\0\0\x06result",
            2,
            "byte order",
        ),
        (
            "{length = 'u24'}",
            b"",
            b"",
            2,
            "bot.lua:1: `length` is one of u8, u16le",
        ),
        (
            "nil",
            b"",
            b"",
            2,
            "TCP needs one way to tell messages apart",
        ),
        (
            "{length = 'u8'}); s:send(('x'):rep(256)",
            b"x",
            b"",
            2,
            "holds at most 255",
        ),
    ];
    side_by_side(cases, |(options, expected, answer, code, words)| {
        let server = tcp_server(expected, answer);
        let script = format!(
            "local s = bot.connect('/', {options}); s:send '\\xffa'; bot.started(s, 1); s:expect 'result'; bot.result()"
        );
        let run = trial("probe", &server.url, &script).run();
        let said = run.exits(code).stdout() + &run.stderr();
        assert!(said.contains(words), "{run}");
    });
}

/// Echoes all but every fifth input, and after 2 s answers each with the result. It ends once idle.
fn lossy_server() -> String {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let url = format!("udp://{}", socket.local_addr().unwrap());
    socket
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    std::thread::spawn(move || {
        let (mut began, mut bytes) = (HashMap::new(), [0; 99]);
        while let Ok((length, from)) = socket.recv_from(&mut bytes) {
            let input = &bytes[..length];
            if input == b"1" {
                began.insert(from, Instant::now());
            }
            let answer = match began.get(&from) {
                Some(at) if at.elapsed() > Duration::from_secs(2) => b"result",
                _ if input.ends_with(b"0") || input.ends_with(b"5") => continue,
                _ => input,
            };
            socket.send_to(answer, from).unwrap();
        }
    });
    url
}

const UDP: &str = "local s = bot.connect(bot.url); bot.started(s, uuid())
    s:pace { send = SEQ, ack = SEQ }; s:expect 'result'; bot.result()";

#[test]
fn a_lost_packet_counts_as_loss_and_not_against_rtt() {
    side_by_side([("30%", 0), ("5%", 1)], |(limit, code)| {
        let run = trial("run", &lossy_server(), UDP)
            .set("bot.input_hz=20")
            .set(&format!("expect={{packet_loss: {limit}, rtt_p99: 2s}}"))
            .run();
        let report = run.exits(code).says("Packet loss").report();
        assert_eq!(report["matches"]["lost"], 0, "{run}");
        assert_eq!(report["unanswered_inputs"]["in_play"], 0, "{run}");
        let loss = report["packet_loss_percent"].as_f64().unwrap();
        assert!((15.0..=21.0).contains(&loss), "{run}");
    });
}

#[test]
fn a_udp_port_that_takes_nothing_is_named() {
    let elsewhere = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = elsewhere.local_addr().unwrap();
    elsewhere.connect(address).unwrap();
    let run = trial("probe", &format!("udp://{address}"), UDP).run();
    run.exits(1).says("nothing listens on the UDP port");
}

#[test]
fn probe_says_when_a_server_would_compress_and_a_run_offers_that_only_if_told() {
    let server = Mock::tcp(async |mut stream| {
        let head = head(&mut stream).await?;
        let key = head.split("Sec-WebSocket-Key: ").nth(1)?.lines().next()?;
        let (extension, message): (_, &[u8]) = if head.contains("permessage-deflate") {
            (
                "Sec-WebSocket-Extensions: permessage-deflate\r\n",
                b"\xc1\x07\xf2\x48\xcd\xc9\xc9\x07\x00",
            )
        } else {
            ("", b"\x81\x05Hallo")
        };
        let answer = format!(
            "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n{extension}\
             Sec-WebSocket-Accept: {}\r\n\r\n",
            derive_accept_key(key.as_bytes())
        );
        stream.write_all(answer.as_bytes()).await.ok()?;
        tokio::time::sleep(Duration::from_millis(200)).await;
        stream.write_all(message).await.ok()
    });
    let cases = [
        ("probe", "nil", "Hello", true),
        ("probe", "true", "Hello", false),
        ("probe", "false", "Hallo", false),
        ("run", "nil", "Hallo", false),
    ];
    side_by_side(cases, |(subcommand, deflate, word, hints)| {
        let script = format!(
            "local s = bot.connect(bot.url, {{deflate = {deflate}}}); bot.started(s, uuid()); s:expect '{word}'; bot.result()"
        );
        let run = trial(subcommand, &server.url, &script).run();
        if subcommand == "run" {
            assert!(
                run.report()["matches"]["completed"].as_u64() > Some(0),
                "{run}"
            );
        } else {
            assert_eq!(
                run.exits(0).stdout().contains("deflate = true"),
                hints,
                "{run}"
            );
        }
    });
}
