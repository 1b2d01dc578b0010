//! What curl and browsers do on the wire works here too, and our own limits blame no server.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::harness::{Trial, side_by_side};
use crate::mock::Mock;

pub const SCRIPT: &str =
    "local ws = bot.connect(bot.url); bot.started(ws, uuid()); ws:expect 'result'; bot.result()";
pub const RESULT: &[u8] = b"\x81\x06result";

pub fn trial(subcommand: &str, url: &str, script: &str) -> Trial {
    let scenario = format!(
        "load: {{players: 4, ramp: 200ms}}\nmatch: {{seats: 1, length: 5s}}\n\
         bot: {{script: bot.lua, url: '{url}'}}\nsteps: [hold: 1s]"
    );
    Trial::subcommand(subcommand, &scenario).write("bot.lua", script)
}

pub async fn head(stream: &mut (impl AsyncRead + Unpin)) -> Option<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.ok()?);
    }
    String::from_utf8(head).ok()
}

/// Accepts the upgrade in `head`, writes each piece by itself, and waits for the player's close.
pub async fn play(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    head: &str,
    pieces: &[&[u8]],
) -> Option<()> {
    let key = head.split("Sec-WebSocket-Key: ").nth(1)?.lines().next()?;
    let answer = format!(
        "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {}\r\n\r\n",
        derive_accept_key(key.as_bytes())
    );
    for piece in [&[answer.as_bytes()], pieces].concat() {
        stream.write_all(piece).await.ok()?;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    stream.read(&mut [0; 64]).await.ok().map(drop)
}

fn server(pieces: Vec<Vec<u8>>) -> Mock {
    Mock::tcp(move |mut stream| {
        let pieces = pieces.clone();
        async move {
            let head = head(&mut stream).await?;
            play(
                stream,
                &head,
                &Vec::from_iter(pieces.iter().map(|piece| &piece[..])),
            )
            .await
        }
    })
}

#[test]
fn fragments_and_split_frames_on_one_socket_do_not_reach_another() {
    let fragment = |first| [&[first, 126][..], &35_000u16.to_be_bytes(), &[b'x'; 35_000]].concat();
    let mut pieces = vec![[fragment(0x02), fragment(0x80)].concat()];
    pieces.extend(
        [&b"\x81\x05"[..], b"state"]
            .repeat(10)
            .into_iter()
            .map(Vec::from),
    );
    pieces.push(RESULT.into());
    let server = server(pieces);
    trial("run", &server.url, SCRIPT).run().loses_nothing();
}

#[test]
fn a_long_message_is_taken_and_one_past_our_limit_is_not_the_servers_failure() {
    let header = |length: u64| [&[0x82, 127][..], &length.to_be_bytes()].concat();
    let long = server(vec![header(1_500_000), vec![0; 1_500_000], RESULT.into()]);
    trial("run", &long.url, SCRIPT).run().loses_nothing();

    let too_long = server(vec![Vec::new(), header((16 << 20) + 1)]);
    let run = trial("run", &too_long.url, SCRIPT).run();
    run.exits(3).says("over 16 MiB");
    assert_eq!(run.report()["matches"]["lost"], 0);
}

#[test]
fn a_gateways_early_hints_and_close_code_are_understood() {
    let server = Mock::tcp(async |mut stream| {
        let head = head(&mut stream).await?;
        stream
            .write_all(b"HTTP/1.1 103 Early Hints\r\n\r\n")
            .await
            .ok()?;
        play(stream, &head, &[b"\x88\x06\x03\xf6down"]).await
    });
    let run = trial("probe", &server.url, SCRIPT).run();
    run.exits(1).says("close 1014 \"down\"");
}

#[test]
fn a_login_gets_a_length_the_urls_credentials_and_its_secure_cookie_back() {
    const BASIC: &str = "YW5uOnBAc3M=";
    let server = Mock::tcp(async |mut stream| {
        let head = head(&mut stream).await?;
        let has = |line: &str| head.contains(&format!("\r\n{line}\r\n"));
        let answer = match head.split(' ').next()? {
            _ if !has(&format!("authorization: Basic {BASIC}")) || head.contains("ann:") => {
                "401 No"
            }
            "POST" if !has("content-length: 0") => "411 No",
            "POST" => "200 OK\r\nset-cookie: login=abc; Path=/; Secure; HttpOnly",
            _ if !has("cookie: login=abc") => "403 No",
            _ => return play(stream, &head, &[b"\x81\x0c", BASIC.as_bytes(), RESULT]).await,
        };
        let answer = format!("HTTP/1.1 {answer}\r\ncontent-length: 0\r\n\r\n");
        stream.write_all(answer.as_bytes()).await.ok()
    });
    let url = server.url.replace("//", "//ann:p%40ss@");
    let cases = [
        ("bot.http('POST', '/login')", 0, "< [secret]"),
        (
            "bot.http('POST', '/login', { bearer = 'other' })",
            1,
            "HTTP 401",
        ),
        ("", 1, "HTTP 403"),
    ];
    side_by_side(cases, |(login, code, expected)| {
        let run = trial("probe", &url, &format!("{login}\n{SCRIPT}")).run();
        run.exits(code).says(expected);
        assert!(!run.stdout().contains(BASIC), "{run}");
    });
}
