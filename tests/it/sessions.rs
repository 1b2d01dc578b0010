//! Players who stay, resume and bring friends, on real sockets and pods.

use std::collections::BTreeSet;

use drainproof::history::Event;
use futures_util::StreamExt;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::drains::matches_in_logs;
use crate::harness::{BINARY, Run, Trial, side_by_side};
use crate::mock::{Mock, close};
use crate::tally::Tally;

fn findings(run: &Run) -> Vec<Value> {
    let all = run.report()["findings"].as_array().unwrap().clone();
    all.into_iter().map(|it| it["kind"].clone()).collect()
}

fn count(run: &Run, is_wanted: impl Fn(&Event) -> bool) -> usize {
    let history = run.history();
    history.iter().filter(|it| is_wanted(&it.event)).count()
}

#[test]
fn a_tier_with_rematches_passes_only_if_it_stops_starting_them() {
    let tally = Tally::default();
    let cases = [
        ("keeps-rematching", true, 1, Some("late-placement")),
        ("idle-players", true, 0, Some("idle-players")),
        ("keeps-rematching", false, 0, None),
    ];
    side_by_side(cases, |(name, is_broken, code, finding)| {
        let mut trial = Trial::file(&format!("scenarios/faults/{name}.yaml")).set("bot.input_hz=1");
        if !is_broken {
            trial = trial
                .set("fleet.local.fault=null")
                .set("steps=[hold: 3s, rollout]");
        }
        let run = trial.run();
        if !tally.decided(&run, code) {
            return;
        }
        assert_eq!(findings(&run), Vec::from_iter(finding), "{run}");
        assert!(count(&run, |event| matches!(event, Event::Stayed { .. })) > 0);
        if code == 0 {
            let logged = matches_in_logs(&run).into_values();
            let finished = logged.filter(|last| last == "match_finished").count();
            assert_eq!(run.report()["matches"]["total"], finished, "{run}");
        }
        if !is_broken {
            assert_eq!(run.report()["refusals"], Value::Array(Vec::new()), "{run}");
        }
    });
    tally.finish();
}

/// The server exits on SIGTERM, since it knows of no match: one is only a time that the bot keeps,
/// so any pod can carry it on.
fn resuming(path: &str, matchmaker: &Mock) -> Trial {
    let scenario = format!(
        "load: {{players: 12, ramp: 1s}}\nmatch: {{seats: 1, length: 3s, silence: 4s}}\n\
         bot: {{script: bot.lua}}\nsteps: [hold: 1s, rollout]\n\
         fleet: {{local: {{command: ['{BINARY}', serve, --matchmaker-url, '{}'], readiness: {{tcp: true}}}}}}",
        matchmaker.url.trim_end_matches("/queue")
    );
    let script = format!(
        "local ws = bot.connect('/play'); bot.started(ws, uuid())
         local ends = bot.now() + 2 + math.random()
         while not bot.try(function() ws:hold(math.max(ends - bot.now(), 0)); bot.http('GET', '/healthz') end) do
           repeat bot.sleep(0.2) until bot.try(function() ws = bot.connect('{path}') end)
           bot.rejoined(ws)
         end
         bot.result()"
    );
    Trial::yaml(&scenario).write("bot.lua", script)
}

#[test]
fn matches_resume_on_another_pod_or_are_lost_for_their_first_cause() {
    let (tally, matchmaker) = (Tally::default(), Mock::tcp(async |_| ()));
    side_by_side([("/play", 0), ("/forgotten", 1)], |(path, code)| {
        let run = resuming(path, &matchmaker).run();
        if !tally.decided(&run, code) {
            return;
        }
        let report = run.report();
        if code == 0 {
            run.says("resumed elsewhere");
            let moves = report["reconnects"]["moves"].as_array().unwrap();
            let moved = |it: &Value| {
                it["from"].is_string() && it["to"].is_string() && it["from"] != it["to"]
            };
            assert!(moves.iter().any(moved), "{run}");
        } else {
            assert_eq!(report["losses"][0]["cause"], "exited-early", "{run}");
            assert!(!run.stdout().contains("went-silent"), "{run}");
        }
    });
    tally.finish();
}

/// Sends each message back, and closes once it has sent back `last`.
async fn echo_until(stream: TcpStream, last: &str) -> Option<()> {
    let mut socket = tokio_tungstenite::accept_async(stream).await.ok()?;
    loop {
        let message = socket.next().await?.ok()?;
        let is_last = message.to_text().ok()? == last;
        futures_util::SinkExt::send(&mut socket, message)
            .await
            .ok()?;
        if is_last {
            return close(socket, 1000, "").await;
        }
    }
}

fn against(server: &Mock, subcommand: &str, script: &str) -> Trial {
    let scenario = format!(
        "load: {{players: 6, ramp: 200ms}}\nmatch: {{seats: 1, length: 2s}}\n\
         bot: {{script: bot.lua, url: '{}'}}\nsteps: [hold: 1s]",
        server.url
    );
    Trial::subcommand(subcommand, &scenario).write("bot.lua", script)
}

const ROUND: &str = "ws:hold(0.3); ws:send 'result'; ws:expect 'result'";

#[test]
fn a_probe_says_when_the_bot_left_a_socket_that_it_could_have_kept() {
    let cases = [
        ("", "bot.result()", true),
        ("result", "bot.result()", false),
        ("", "bot.next_match()", false),
    ];
    side_by_side(cases, |(last, end, is_said)| {
        let server = Mock::tcp(move |stream| echo_until(stream, last));
        let script = format!("local ws = bot.connect(bot.url); bot.started(ws, 1); {ROUND}; {end}");
        let run = against(&server, "probe", &script).run();
        let said = run.exits(0).stdout().contains("who stay were not tested");
        assert_eq!(said, is_said, "{run}");
    });
}

#[test]
fn a_socket_that_ends_between_matches_costs_nothing() {
    let server = Mock::tcp(|stream| echo_until(stream, "third"));
    let script = format!(
        "local ws = bot.connect(bot.url)
         for round = 1, 3 do
           bot.queued()
           ws:send(round == 3 and 'third' or 'join'); ws:expect 'join'
           bot.started(ws, uuid()); {ROUND}
           if not bot.next_match() then return end
         end"
    );
    let run = against(&server, "run", &script).run();
    let report = run.loses_nothing().report();
    assert!(
        count(&run, |event| matches!(
            event,
            Event::StayEnded { why: Some(_), .. }
        )) > 0
    );
    assert_eq!(report["uptime_percent"], 100.0, "{run}");
    assert!(report["connect_ms"]["count"].as_u64() < report["matches"]["completed"].as_u64());
}

#[test]
fn parties_fill_rooms_of_varying_size_on_several_workers() {
    let server = Mock::tcp(|stream| echo_until(stream, "result"));
    let scenario = format!(
        "load: {{players: 202, ramp: 500ms}}\nmatch: {{seats: {{min: 2, max: 4}}, length: 3s}}\n\
         bot: {{script: bot.lua, url: '{}'}}\nsteps: [hold: 500ms]",
        server.url
    );
    let script = "local room = bot.is_host and uuid() or bot.invitation()
        if bot.is_host then bot.invite(room) end
        local ws = bot.connect(bot.url); bot.started(ws, room)
        ws:hold(1.5); ws:send 'result'; ws:expect 'result'; bot.result()";
    let arguments = ["run", "scenario.yaml", "--out", "out"];
    let trial = Trial::through(&["prlimit", "--nofile=400"], &arguments);
    let run = trial
        .write("scenario.yaml", scenario)
        .write("bot.lua", script)
        .run();
    let report = run.loses_nothing().report();
    assert!(report["generator"]["workers"].as_u64() > Some(1), "{run}");
    let seats = run
        .history()
        .into_iter()
        .filter_map(|record| match record.event {
            Event::Started { player, id, .. } => Some((id, player.0 / 4)),
            _ => None,
        });
    assert_eq!(
        report["matches"]["total"],
        BTreeSet::from_iter(seats).len(),
        "{run}"
    );
}
