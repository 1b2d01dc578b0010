//! Scripted bots, `probe` and `init`, against servers written here.

use std::fs;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::{accept_async, accept_hdr_async};

use crate::harness::{Run, Trial, side_by_side};
use crate::mock::{Mock, close};

/// Sends each message back after `delay`, whatever else is waiting.
async fn echo(stream: TcpStream, delay: Duration) -> Option<()> {
    let (mut sink, mut source) = accept_async(stream).await.ok()?.split();
    let (queue, mut queued) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some((due, message)) = queued.recv().await {
            sleep_until(due).await;
            sink.send(message).await.ok()?;
        }
        Some(())
    });
    loop {
        let message = source.next().await?.ok()?;
        queue.send((Instant::now() + delay, message)).ok()?;
    }
}

fn echo_server() -> Mock {
    Mock::tcp(|stream| echo(stream, Duration::ZERO))
}

/// Six players alone in matches of a second.
fn trial(subcommand: &str, server: &Mock, script: &str) -> Trial {
    let scenario = format!(
        "load: {{players: 6, ramp: 200ms}}\nmatch: {{seats: 1, length: 1s}}\n\
         bot: {{script: bot.lua, url: '{}', input_hz: 10}}\nsteps: [hold: 1s]",
        server.url
    );
    Trial::subcommand(subcommand, &scenario).write("bot.lua", script)
}

const STARTED: &str = "local ws = bot.connect(bot.url); bot.started(ws, uuid())\n";

#[test]
fn what_init_writes_can_be_probed_and_is_never_overwritten() {
    let init = Trial::command(&["init"]).run();
    init.exits(0).says("drainproof probe scenario.yaml");
    let scenario = init.folder().join("scenario.yaml");
    let probe = Trial::command(&["probe", scenario.to_str().unwrap()]);
    let probe = probe.set("match.length=2s").run();
    probe
        .exits(0)
        .says(r#"seat 1 < (socket 2) {"type":"ack","seq":1}"#);
    probe.says("Completed: 3 seats had the result");

    fs::write(&scenario, "mine").unwrap();
    fs::remove_file(init.folder().join("bot.lua")).unwrap();
    let again = Trial::command(&["init", "--bot", "echo", init.folder().to_str().unwrap()]).run();
    again.exits(2).says("scenario.yaml exists already");
    assert_eq!(fs::read_to_string(&scenario).unwrap(), "mine");
    assert!(!init.folder().join("bot.lua").exists());
}

#[test]
fn every_bot_that_init_offers_makes_a_valid_scenario() {
    for bot in [
        "json",
        "colyseus",
        "colyseus-state",
        "socketio",
        "nakama",
        "signalr",
        "phoenix",
        "echo",
    ] {
        let init = Trial::command(&["init", "--bot", bot]).run();
        let scenario = init.exits(0).folder().join("scenario.yaml");
        let scenario =
            drainproof::internal::load_scenario(scenario.to_str().unwrap(), &[]).unwrap();
        drainproof::internal::BotSpec::new(&scenario).unwrap();
    }
}

#[test]
fn a_known_delay_is_the_rtt() {
    let server = Mock::tcp(|stream| echo(stream, Duration::from_millis(400)));
    let run = trial("run", &server, "").set("bot.script=echo").run();
    let median = run.loses_nothing().report()["rtt_ms"]["p50"]
        .as_f64()
        .unwrap();
    // Pairing an answer with the input before or after its own would be 100 ms out.
    assert!((399.0..499.0).contains(&median), "{run}");
}

#[test]
fn a_fault_in_a_script_stops_the_run_and_blames_no_server() {
    let server = echo_server();
    let cases = [
        ("local = 1", "bot.lua:2: <name> expected"),
        (
            "ws:send 'a'; print(ws:expect('a').b.c)",
            "bot.lua:2: attempt to index a nil value",
        ),
        (
            "while true do end",
            "bot.lua:2: the script ran for 1s without waiting",
        ),
        (
            "local s = 'x'; while true do s = s .. s end",
            "bot.lua:2: the script ran out of memory",
        ),
        (
            "local _ = ('a'):rep(60):find(('a*'):rep(30) .. 'b')",
            "bot.lua: the script has been stuck for 4s",
        ),
        (
            "ws:hold(0.1); bot.result()",
            "bot.lua:2: bot.result() reports a result",
        ),
    ];
    side_by_side(cases, |(line, expected)| {
        let run = trial("run", &server, &format!("{STARTED}{line}")).run();
        run.exits(2).says(expected);
        assert!(
            !run.out.exists() || run.report()["matches"]["lost"] == 0,
            "{run}"
        );
    });
}

#[test]
fn a_script_that_returns_without_a_result_has_lost_its_match() {
    let server = echo_server();
    let run = trial(
        "run",
        &server,
        &format!("{STARTED}ws:send 'a'; ws:expect 'a'"),
    )
    .run();
    run.exits(1).says("ended without a result");
    assert_eq!(run.report()["matches"]["completed"], 0);
}

#[test]
fn inputs_that_no_server_answers_leave_no_rtt_to_meet_an_expectation() {
    let script =
        "ws:pace { send = 'move' }; ws:hold(1.5); ws:send 'end'; ws:expect 'end'; bot.result()";
    let server = echo_server();
    let trial = trial("run", &server, &format!("{STARTED}{script}"));
    let run = trial.set("expect.rtt_p99=10s").run();
    let report = run.exits(3).report();
    assert_eq!(report["rtt_ms"]["count"], 0);
    assert!(report["matches"]["completed"].as_u64() > Some(0));
}

#[test]
fn probe_says_where_a_script_stalled() {
    let server = echo_server();
    let script = format!(
        "{STARTED}ws:send(msgpack('hi', {{ n = 1 }})); print('\\27[2J')\nws:expect {{ type = 'over' }}"
    );
    let run = trial("probe", &server, &script)
        .set("match.silence=500ms")
        .run();
    run.exits(1).says(r#"seat 1 < msgpack("hi", {n = 1})"#);
    run.says(r#"Seat 1: silence stalled waiting for json({type = "over"}) at bot.lua:3"#);
    assert!(
        run.stdout().contains("print: ") && !run.stdout().contains('\x1b'),
        "{run}"
    );
}

#[test]
fn probe_fails_seats_that_do_not_name_one_match() {
    let server = echo_server();
    let script = format!("{STARTED}ws:send 'a'; ws:expect 'a'; bot.result()");
    let run = trial("probe", &server, &script).set("match.seats=2").run();
    run.exits(1).says("the 2 seats named 2 different matches");
}

#[test]
fn probe_needs_only_one_room_to_fill() {
    let server = echo_server();
    let script = "local ws = bot.connect(bot.url); if bot.id == 1 then ws:expect 'never' end
        bot.started(ws, 'm'); ws:send 'a'; ws:expect 'a'; bot.result()";
    let pair = || trial("probe", &server, script).set("match.seats=2");
    let alone = pair().set("match.queue_timeout=1s").run();
    alone.exits(1).says("send more with --players");
    let more = pair().with(|command| command.arg("--players=3")).run();
    more.exits(0).says("Completed: 2 seats");
}

#[test]
fn subprotocols_and_credentials_are_agreed_or_clearly_refused() {
    fn gate(request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        if request
            .headers()
            .get("authorization")
            .is_none_or(|token| token != "Bearer good")
        {
            return Err(Response::builder().status(401).body(None).unwrap());
        }
        response
            .headers_mut()
            .insert("sec-websocket-protocol", "v2".parse().unwrap());
        Ok(response)
    }
    let server = Mock::tcp(async |stream| {
        let mut socket = accept_hdr_async(stream, gate).await.ok()?;
        socket.send("over".into()).await.ok()?;
        close(socket, 1000, "").await
    });
    let cases = [
        ("bearer = 'good', protocols = {'v1', 'v2'}", 0, "print: v2"),
        (
            "bearer = 'good', protocols = {'v1'}",
            1,
            "chose a subprotocol that was not offered",
        ),
        (
            "bearer = 'bad', protocols = {'v2'}",
            1,
            "authentication failed: HTTP 401",
        ),
    ];
    side_by_side(cases, |(options, code, expected)| {
        let script = format!(
            "local ws = bot.connect(bot.url, {{ {options} }}); print(ws.headers['sec-websocket-protocol'])
             bot.started(ws, 1); ws:expect 'over'; bot.result()"
        );
        trial("probe", &server, &script)
            .run()
            .exits(code)
            .says(expected);
    });
}

#[test]
fn an_http_step_is_made_and_each_way_that_it_fails_is_named() {
    let server = Mock::tcp(async |mut stream| {
        let mut request = Vec::new();
        while !request.ends_with(b"\r\n\r\n{}") {
            request.push(stream.read_u8().await.ok()?);
        }
        let request = String::from_utf8(request).ok()?;
        let answer = match request.split(' ').nth(1)? {
            "/queue/ok" if request.contains("\r\nhost: 127.0.0.1:") => {
                "HTTP/1.1 200 OK\r\n\r\n[7]".into()
            }
            "/queue/full" => "HTTP/1.1 503 No\r\ncontent-length: 0\r\n\r\n".into(),
            "/queue/huge" => format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(17 << 20)),
            "/queue/other" => "SSH-2.0\r\n".into(),
            _ => String::new(),
        };
        stream.write_all(answer.as_bytes()).await.ok()
    });
    let cases = [
        ("ok", 1, "turned away: 7"),
        ("full", 1, "rejected: HTTP 503"),
        ("huge", 2, "over 16 MiB"),
        ("other", 1, "protocol error: HTTP"),
        ("none", 1, "TCP closed"),
    ];
    side_by_side(cases, |(path, code, expected)| {
        let script = format!("bot.fail(bot.http('POST', '/{path}', {{ body = {{}} }}).json[1])");
        trial("probe", &server, &script)
            .run()
            .exits(code)
            .says(expected);
    });
}

/// Sends back the first message that it gets, as a frame and as the reason for closing.
async fn hang_up(stream: TcpStream) -> Option<()> {
    let mut socket = accept_async(stream).await.ok()?;
    let said = socket.next().await?.ok()?.into_text().ok()?;
    socket.send(Message::Text(said.clone())).await.ok()?;
    close(socket, 4000, &said).await
}

#[test]
fn a_reconnect_is_reported_with_its_gap() {
    let server = Mock::tcp(hang_up);
    let script = "ws:send 'drop'; bot.try(function() ws:expect 'result' end); bot.sleep(0.3)
        ws = bot.connect(bot.url); bot.rejoined(ws); ws:send 'result'; ws:expect 'result'; bot.result()";
    let run = trial("run", &server, &format!("{STARTED}{script}")).run();
    let report = run.loses_nothing().says("close 4000").report();
    let gaps = &report["reconnects"]["gap_ms"];
    assert_eq!(gaps["count"], report["matches"]["completed"]);
    assert!(gaps["p50"].as_f64() >= Some(299.0), "{run}");
}

#[test]
fn matches_whose_ids_are_masked_stay_apart() {
    let server = echo_server();
    let script = "local ws = bot.connect(bot.url); bot.started(ws, bot.user.id)
        ws:send 'a'; ws:expect 'a'; bot.result()";
    let run = (trial("probe", &server, script).set("match.seats=2"))
        .write("users.csv", "id\n1001\n1002\n1003\n1004\n1005\n1006")
        .set("bot.users=users.csv")
        .run();
    run.exits(1).says("named 2 different matches");
    assert!(!run.stdout().contains("match 1001"), "{run}");
}

#[test]
fn credentials_reach_no_output_even_when_the_server_repeats_them() {
    let server = Mock::tcp(hang_up);
    let script = "ws:send { bot.vars.env, bot.vars.password, bot.user.token }; ws:expect 'result'";
    let users: String = (0..6).map(|n| format!("p{n},s3cr3t-row{n}\r\n")).collect();
    side_by_side(["run", "probe"], |subcommand| {
        let run = trial(subcommand, &server, &format!("{STARTED}{script}"))
            .write("users.csv", format!("Name,Token\r\n{users}"))
            .set("bot.users=users.csv")
            .set("bot.vars={env: '${PASS}', password: s3cr3t-written}")
            .with(|command| command.env("PASS", "s3cr3t \"env\""))
            .run();
        leaks_nothing(run.exits(1));
    });
}

/// Every secret of these tests begins alike.
#[track_caller]
fn leaks_nothing(run: &Run) {
    run.says("[secret]");
    let files = fs::read_dir(&run.out).unwrap().flatten();
    let reports = files.filter_map(|file| fs::read_to_string(file.path()).ok());
    for text in reports.chain([run.stdout(), run.stderr(), format!("{:?}", run.history())]) {
        assert!(!text.contains("s3cr3t"), "{text}");
    }
}

#[test]
fn what_a_server_issues_reaches_no_output() {
    let server = Mock::tcp(async |mut stream| {
        let mut method = [0];
        stream.peek(&mut method).await.ok()?;
        if method == *b"G" {
            return hang_up(stream).await;
        }
        let mut request = Vec::new();
        while !request.ends_with(b"\r\n\r\n") {
            request.push(stream.read_u8().await.ok()?);
        }
        let body =
            r#"{"token":"s3cr3t-a","ticket":"s3cr3t-b","url":"/s3cr3tF9xQ2mZp7Lw0?t=s3cr3t-c"}"#;
        let answer = format!("HTTP/1.1 200 OK\r\nset-cookie: s=s3cr3t-d\r\n\r\n{body}");
        stream.write_all(answer.as_bytes()).await.ok()
    });
    let script = "local reply = bot.http('POST', '/login'); local login = reply.json
        local ws = bot.connect(login.url, { bearer = login.token }); bot.started(ws, 'm' .. bot.id)
        local all = table.concat({ login.token, login.ticket, reply.headers['set-cookie'], login.url }, ' ')
        print(all); ws:send(all)\n";
    let cases = [
        ("probe", "ws:expect 'result'", 1),
        ("run", "ws:expect 'result'", 1),
        ("run", "error(all)", 2),
    ];
    side_by_side(cases, |(subcommand, end, code)| {
        let run = trial(subcommand, &server, &format!("{script}{end}")).run();
        leaks_nothing(&run);
        run.exits(code);
        if (subcommand, code) == ("run", 1) {
            let frame = r#"frames: ["[secret] [secret] s=[secret] /[secret]?t=[secret]"]"#;
            assert!(format!("{:?}", run.history()).contains(frame), "{run}");
        }
    });
}
