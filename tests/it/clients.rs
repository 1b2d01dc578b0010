//! The user's own client: real processes, of which the simplest are lines of shell.

use std::fs;

use drainproof::history::{Event, SeatEnd};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Run, Trial, processes_in, repository, side_by_side, signal, wait_for};

/// `say EVENT [FIELDS]` prints an event, and `start` begins a match of the player's own.
const SHELL: &str = r#"
say() { echo "[info] drainproof: {\"event\": \"$1\"$2}"; }
start() { say started ", \"match\": \"m$$-$1\"$2"; }
"#;

/// Clients that need no server, since they only say that they play.
fn pretend(subcommand: &str, script: &str) -> Trial {
    let scenario = json!({
        "load": {"players": 2, "ramp": "0s", "seated": "50%"},
        "match": {"seats": 1, "length": "1s", "silence": "2s"},
        "bot": {"command": ["sh", "client.sh"], "url": "udp://127.0.0.1:9"},
        "steps": [{"hold": "1s"}],
    });
    Trial::subcommand(subcommand, &scenario.to_string())
        .write("client.sh", [SHELL, script].concat())
}

/// The example that `init` writes.
fn example(players: u64, shutdown: &str) -> Value {
    let python = |file| json!(["python3", repository("bots/client").join(file)]);
    json!({
        "load": {"players": players, "ramp": "0s"},
        "match": {"length": "5s"},
        "bot": {"command": python("client.py")},
        "fleet": {"local": {
            "command": python("server.py"), "protocol": "udp", "max_unavailable": 2,
            "env": {"SHUTDOWN": shutdown},
        }},
        "steps": ["rollout"],
    })
}

fn clients_of(run: &Run) -> Vec<u32> {
    let all = processes_in(run.folder()).into_iter();
    let clients = all.filter(|(_, line)| line.starts_with("sh client.sh"));
    clients.map(|(pid, _)| pid).collect()
}

#[track_caller]
fn assert_unknown(run: &Run, says: &str) {
    let matches = &run.exits(3).says(says).report()["matches"];
    assert!(matches["unknown"].as_u64() > Some(0), "{run}");
    assert_eq!(matches["lost"], 0, "{run}");
}

#[test]
fn a_client_is_started_again_and_its_figures_count() {
    let script = r#"[ -t 1 ] || exit 1
        say queued; start; sleep 1
        say rtt ', "ms": 20'; say measure ', "name": "load", "seconds": 0.5'
        say check ", \"name\": \"url\", \"ok\": $((DRAINPROOF_PORT == 9))"
        printf '\033[32mdrainproof: {"event":\033[0m "result"}'; exit 1"#;
    let run = pretend("run", script).set("steps=[hold: 2s]").run();
    let report = run.loses_nothing().report();
    assert!(report["matches"]["completed"].as_u64() > Some(2), "{run}");
    assert_eq!(
        report["checks"]["url"]["passed"],
        report["matches"]["total"]
    );
    let near = |ms: &Value, to: f64| (ms["p50"].as_f64().unwrap() / to - 1.0).abs() < 0.05;
    assert!(near(&report["rtt_ms"], 20.0) && near(&report["measures"]["load"], 500.0));
}

#[test]
fn a_log_is_read_by_patterns_and_a_client_that_plays_on_is_stopped() {
    let script = r#"n=0; while :; do n=$((n + 1))
        echo "Net: joined r$$-$n"; sleep 1; echo "Game: over, $ENDING"; echo "Net: closed"; done"#;
    let patterns = r"{started: 'joined (?<match>\S+)$', result: 'Game: over', aborted: abandoned, failed: 'Net: closed'}";
    side_by_side(["won", "abandoned"], |ending| {
        let trial = pretend("run", script).set(&format!("bot.patterns={patterns}"));
        let run = trial.set(&format!("bot.env.ENDING={ending}")).run();
        match ending {
            "won" => run.loses_nothing(),
            _ => run.exits(1).says("cut-short"),
        };
        assert_eq!(clients_of(&run), [0; 0]);
    });
}

#[test]
fn one_process_may_play_for_several_under_names_of_its_own() {
    let script = r#"for name in a b c; do start 1 ", \"player\": \"$name$$\""; done; sleep 1
        for name in a b c; do say result ", \"player\": \"$name$$\""; done"#;
    side_by_side([1, 3], |declared| {
        let trial = pretend("run", script)
            .set("match.seats=3")
            .set("load.players=6");
        let run = trial
            .set(&format!("bot.players_per_process={declared}"))
            .run();
        assert_eq!(run.loses_nothing().report()["matches"]["short_handed"], 0);
    });
}

#[test]
fn a_client_that_crashes_or_hangs_leaves_its_match_unknown() {
    let cases = [
        (
            "start; sleep 0.5; echo Segfault; exit 139",
            "Its last output:",
        ),
        ("start; sleep 0.5", "exited with 0 in a match"),
        ("start; say heard; sleep 600", "said nothing of its match"),
        (
            "start 1; start 2; sleep 1; say result",
            "left a match with no",
        ),
        // The server gives up on the match of a client that has hung, long before we do.
        (
            r#"say started ', "match": "m"'; echo > in-$DRAINPROOF_PLAYER
               until [ -e in-1 ]; do sleep 0.1; done; sleep 1
               [ $DRAINPROOF_PLAYER = 0 ] && say aborted; sleep 600"#,
            "said nothing of its match",
        ),
    ];
    side_by_side(cases, |(script, says)| {
        let seats = if script.contains("aborted") { 2 } else { 1 };
        let trial = pretend("run", script).set(&format!("match.seats={seats}"));
        let trial = trial.set(&format!("load.seated={}%", seats * 50));
        assert_unknown(&trial.run(), says);
    });
}

#[test]
fn a_client_that_is_not_run_cannot_say_that_its_match_was_lost() {
    let script = "start; [ $DRAINPROOF_PLAYER = 0 ] && { (sleep 3; kill -CONT $$) & kill -STOP $$; say failed; }
        sleep 1; say result";
    assert_unknown(&pretend("run", script).run(), "was stopped by a signal");
}

#[test]
fn a_client_that_cannot_work_stops_the_run_and_says_why() {
    let cases = [
        ("no-such-game", "not found"),
        ("echo token=$TOKEN; exit 4", "token=[secret]"),
        ("say begun; sleep 600", "this is no event"),
        ("say result; sleep 600", "before it had a match"),
    ];
    side_by_side(cases, |(script, says)| {
        let run = pretend("run", script).set("bot.env.TOKEN=hunter22x").run();
        assert!(run.says(says).report()["error"].is_string(), "{run}");
    });
}

#[test]
fn clients_that_cannot_fit_in_memory_are_not_started() {
    let script =
        "echo >> started; big=$(head -c 100000000 /dev/zero | tr '\\0' x); say queued; sleep 600";
    let run = pretend("run", script).set("load.players=5000").run();
    run.says("would not fit");
    let started = fs::read_to_string(run.folder().join("started")).unwrap_or_default();
    assert!((1..20).contains(&started.len()), "{run}");
}

#[test]
fn no_client_outlives_a_run_that_is_killed() {
    let script = "trap '' TERM HUP; setsid sleep 600 & start; yes noise";
    let mut run = pretend("run", script)
        .set("match.length=60s")
        .set("load.players=1")
        .spawn();
    run.wait_for_event(|event| matches!(event, Event::Started { .. }));
    assert_eq!(clients_of(&run).len(), 1);
    signal(run.pid(), Signal::KILL);
    let run = run.finish();
    wait_for("every process to end", || {
        processes_in(run.folder()).is_empty().then_some(())
    });
}

#[test]
fn probe_shows_a_clients_output_and_how_it_ended() {
    let run = pretend("probe", "echo Engine v3; start; say result").run();
    run.exits(0).says("< Engine v3").says("Completed: 1 seat");
    let run = pretend("probe", "start; exit 9").run();
    run.exits(1).says("exited with 9 in a match");
}

#[test]
fn witnesses_play_beside_bots_and_share_their_verdict() {
    let cases = [
        ("start; sleep 2; say result", 0),
        ("start; sleep 1; say failed", 1),
        ("say failed", 3),
    ];
    side_by_side(cases, |(script, code)| {
        let scenario = json!({
            "load": {"players": 30, "ramp": "0s"},
            "match": {"seats": 1, "length": "2s"},
            "bot": {"script": "racer", "command": ["sh", "client.sh"], "witnesses": 2},
            "fleet": {"local": {"replicas": 1}},
            "steps": [{"hold": "1s"}],
            "expect": {"uptime": "50%"},
        });
        let script = [SHELL, "echo > ran-$DRAINPROOF_PLAYER; ", script].concat();
        let run = Trial::yaml(&scenario.to_string())
            .write("client.sh", script)
            .run();
        let completed = run.exits(code).report()["matches"]["completed"].as_u64();
        assert!(completed >= Some(28), "{run}");
        let ran = |player| run.folder().join(format!("ran-{player}")).exists();
        assert_eq!([0, 1, 2].map(ran), [true, true, false]);
    });
}

#[test]
fn a_udp_server_that_dies_in_silence_is_named_whether_or_not_the_client_gives_up() {
    side_by_side([true, false], |gives_up| {
        let client = fs::read_to_string(repository("bots/client/client.py")).unwrap();
        let timeout = if gives_up {
            "TIMEOUT = 3"
        } else {
            "TIMEOUT = 600"
        };
        let run = Trial::yaml(&example(6, "default").to_string())
            .write("client.py", client.replace("TIMEOUT = 3", timeout))
            .set("bot.command=[python3, client.py]")
            .set("bot.players_per_process=3")
            .set("match.silence=4s")
            .run();
        let report = run.exits(1).report();
        let lost = report["lost_matches"].as_array().unwrap();
        assert!(
            !lost.is_empty() && lost.iter().all(|it| it["cause"] == "exited-early"),
            "{run}"
        );
        assert_eq!(report["matches"]["unknown"], 0, "{run}");
        let is_silent = |event: &Event| {
            matches!(
                event,
                Event::SeatEnded {
                    end: SeatEnd::Silent,
                    ..
                }
            )
        };
        assert_eq!(
            run.history().iter().any(|it| is_silent(&it.event)),
            !gives_up
        );
    });
}

#[test]
fn the_example_that_init_writes_passes_at_the_first_try() {
    let init = Trial::command(&["init", "--client"]).run();
    let scenario = init.exits(0).folder().join("scenario.yaml");
    let run = Trial::command(&["run", scenario.to_str().unwrap(), "--out", "out"]).run();
    let report = run.loses_nothing().report();
    assert!(report["matches"]["exposed"].as_u64() > Some(0), "{run}");
}

#[test]
#[ignore = "needs a quiet machine"]
fn one_process_carries_two_thousand_players_through_a_rollout() {
    let run = Trial::yaml(&example(2000, "drain").to_string())
        .set("bot.players_per_process=2000")
        .set("bot.env.INTERVAL=1")
        .set("match={seats: 4, length: 10s}")
        .set("fleet.local.replicas=1")
        .set("fleet.local.max_unavailable=0")
        .set("fleet.local.env={SEATS: 4, MATCH_SECONDS: 10}")
        .run();
    assert_eq!(
        run.loses_nothing().report()["players"]["peak"],
        2000,
        "{run}"
    );
    println!("{run}");
}

#[test]
#[ignore = "needs a quiet machine"]
fn a_ceiling_is_searched_for_with_clients() {
    // Each reports an RTT that grows with its number, so the fifth player breaks the limit.
    let script = r#"say queued; start; for _ in 1 2 3 4 5 6 7 8 9 10; do
        for _ in 1 2 3 4 5; do say rtt ", \"ms\": $((DRAINPROOF_PLAYER < 4 ? 10 : 500))"; done; sleep 0.2
        done; say result"#;
    let trial = pretend("ceiling", script).set("match.length=2s");
    let run = trial
        .with(|it| it.args(["--hold", "3s", "--max", "16"]))
        .run();
    assert_eq!(run.exits(0).report()["ceiling"]["players"], 4, "{run}");
}
