//! A turn-based game's own measures and checks, and what its script needs to get into a match.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tokio_tungstenite::accept_async;
use tokio_tungstenite::tungstenite::Message;

use crate::connections::{RESULT, SCRIPT, head, play, trial};
use crate::harness::side_by_side;
use crate::mock::Mock;

/// Five moves with no numbers, the third of which the server gets wrong.
const TURNS: &str = r#"
local ws = bot.connect(bot.url); bot.started(ws, uuid())
for turn = 1, 5 do
  ws:hold(0.1)
  local began = bot.now()
  ws:send "move"
  ws:expect "move"
  bot.measure("move", bot.now() - began)
  if bot.vars.checks then bot.check("legal", turn ~= 3) end
end
bot.result()"#;

/// Answers each move after 20 ms, or after 600 ms while more than `room` players are moving.
fn board(room: usize) -> Mock {
    let players = Arc::new(());
    Mock::tcp(move |stream| {
        let players = Arc::downgrade(&players);
        async move {
            let mut socket = accept_async(stream).await.ok()?;
            let seated = players.upgrade()?;
            while let Message::Text(text) = socket.next().await?.ok()? {
                let is_crowded = Arc::strong_count(&seated) - 1 > room;
                sleep(Duration::from_millis(if is_crowded { 600 } else { 20 })).await;
                socket.send(Message::Text(text)).await.ok()?;
            }
            Some(())
        }
    })
}

#[test]
fn a_scripts_own_figures_decide_the_run() {
    let server = board(100);
    let cases = [
        (
            "{measures: {move: {p50: 5s}}, checks: {legal: 80%}}",
            0,
            "move: p50",
        ),
        (
            "{measures: {move: {p50: 1ms}}, checks: {legal: 80%}}",
            1,
            "measures.move.p50 was",
        ),
        (
            "{message_gap_p50: 1ms, checks: {legal: 80%}}",
            1,
            "message_gap_p50 was",
        ),
        ("{}", 1, "checks.legal was 80%, and must be at least 100%"),
        (
            "{measures: {mvoe: {p50: 5s}}, checks: {legal: 80%}}",
            3,
            "recorded only `move`",
        ),
    ];
    side_by_side(cases, |(expect, code, words)| {
        let limited = trial("run", &server.url, TURNS).set(&format!("expect={expect}"));
        let run = limited.set("bot.vars.checks=true").run();
        let report = run.exits(code).says(words).report();
        let moves = report["matches"]["completed"].as_u64().unwrap() * 5;
        assert_eq!(report["measures"]["move"]["count"], moves, "{run}");
        assert_eq!(report["message_gap_ms"]["count"], moves, "{run}");
        assert_eq!(report["checks"]["legal"]["failed"], moves / 5, "{run}");
        assert_eq!(report["traffic"]["bytes_in"], moves * 4, "{run}");
        assert_eq!(report["traffic"]["bytes_out"], moves * 4, "{run}");
        assert!(
            report["measures"]["move"]["p50"].as_f64() >= Some(20.0),
            "{run}"
        );
    });
}

#[test]
fn a_failed_check_fails_a_probe_and_a_name_too_many_stops_it() {
    let server = board(100);
    let probe = trial("probe", &server.url, TURNS)
        .set("bot.vars.checks=true")
        .run();
    probe
        .exits(1)
        .says("check legal FAILED")
        .says("1 of 5 failed");
    let endless = "for n = 1, 51 do bot.measure('move ' .. n, 0) end";
    trial("probe", &server.url, endless)
        .run()
        .exits(2)
        .says("`move 51` is one more than the 50");
}

#[test]
fn the_latency_of_moves_sets_a_ceiling() {
    let server = board(1);
    let search = trial("ceiling", &server.url, TURNS)
        .set("load.players=1")
        .set("match.length=1s");
    let search = search.set("expect.measures.move.p50=400ms");
    let run = (search.with(|command| command.args(["--hold", "2s", "--confirm", "2s"]))).run();
    let report = run
        .exits(0)
        .says("one pod holds 1 player it broke at 2")
        .report();
    assert_eq!(report["ceiling"]["broke_first"], "measures.move.p50");
    assert!(run.read("report.html").contains("move.p50"));
}

#[test]
fn a_long_poll_outlasts_the_silence_through_a_redirect_and_gzip() {
    let server = Mock::tcp(async |mut stream| {
        let head = head(&mut stream).await?;
        let (status, mut body) = match head.split(' ').nth(1)? {
            "/queue/tickets/4711" => ("307 There\r\nlocation: /wait", Vec::new()),
            "/wait" => ("200 OK\r\ncontent-encoding: gzip", Vec::new()),
            _ => return play(stream, &head, &[RESULT]).await,
        };
        if status.starts_with("200") {
            sleep(Duration::from_secs(3)).await;
            let mut packed =
                flate2::read::GzEncoder::new(&br#"{"room":7}"#[..], Default::default());
            packed.read_to_end(&mut body).ok()?;
        }
        let head = format!(
            "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        stream
            .write_all(&[head.into_bytes(), body].concat())
            .await
            .ok()
    });
    let cases = [
        ("", "{}", 0, "print: 7"),
        ("bot.assigned('m')", "{}", 0, "print: 7"),
        ("", "{ timeout = 0.5 }", 1, "waiting for an HTTP response"),
    ];
    side_by_side(cases, |(before, options, code, words)| {
        let poll = format!("print(bot.http('GET', '/tickets/' .. 4711, {options}).json.room)");
        let script = format!("{before}\n{poll}\n{}", SCRIPT.replace("uuid()", "'m'"));
        let probe = trial("probe", &server.url, &script)
            .set("match.silence=2s")
            .run();
        let judged = drainproof::verdict::judge(&probe.exits(code).says(words).history()).unwrap();
        assert_eq!(judged.measures["GET /tickets/*"].count, 1, "{probe}");
        assert!(judged.http_ms.max >= Some(500.0), "{probe}");
    });
}

#[test]
fn a_probe_pings_shows_bytes_hides_noise_and_needs_one_account() {
    let server = Mock::tcp(async |stream| {
        let mut socket = accept_async(stream).await.ok()?;
        let Message::Ping(payload) = socket.next().await?.ok()? else {
            return None;
        };
        let binary = Message::binary([&[0xff, 0][..], &payload].concat());
        for message in [Message::text("tick"), binary, Message::text("result")] {
            socket.send(message).await.ok()?;
        }
        socket.next().await.map(drop)
    });
    let script = SCRIPT.replace("ws:expect", "ws:ping('hi ' .. bot.user.token); ws:expect");
    let probe = trial("probe", &server.url, &script).write("users.csv", "token\nswordfish\n");
    let probe = probe.set("bot.users=users.csv");
    let run = probe
        .with(|command| command.args(["--hex", "--hide", "tick"]))
        .run();
    run.exits(0)
        .says("0000 ff 00 68 69 20 5b 73 65 63")
        .says("..hi [secret]");
    run.says("--hide left out 1 frame.");
    let shown = run.stdout().replace(' ', "");
    for hidden in ["tick", "swordfish", "73776f7264"] {
        assert!(!shown.contains(hidden), "{run}");
    }
}
