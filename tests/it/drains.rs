//! The main job: the reference tier on the local fleet, through rollouts and scale-ins.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::harness::{Run, Trial, side_by_side};
use crate::mock::{Mock, Seat};

/// Each match that a pod's own log speaks of, by pod and id, with the last thing said of it.
pub fn matches_in_logs(run: &Run) -> BTreeMap<(String, String), String> {
    let mut last = BTreeMap::new();
    for pod in run.report()["pods"].as_array().unwrap() {
        let pod = pod["name"].as_str().unwrap();
        // A pod that was stopped while it was pending has no log.
        let log = std::fs::read_to_string(run.out.join(format!("pods/{pod}.log")));
        let log = log.unwrap_or_default();
        for line in log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        {
            if let (Some(id), Some(event)) = (line["match"].as_str(), line["event"].as_str()) {
                last.insert((pod.to_owned(), id.to_owned()), event.to_owned());
            }
        }
    }
    last
}

#[test]
fn the_lost_matches_are_exactly_those_that_the_servers_left_unfinished() {
    let trial = Trial::file("scenarios/rolling-deploy.yaml").set("fleet.local.grace=2s");
    let run = trial
        .set("load.players=200")
        .set("bot.input_hz=1")
        .set("match.length=5s")
        .run();
    let report = run.exits(1).report();
    let key = |lost: &Value| {
        ["pod", "id"]
            .map(|key| lost[key].as_str().unwrap().to_owned())
            .into()
    };
    let mut lost: BTreeSet<(String, String)> = report["lost_matches"]
        .as_array()
        .unwrap()
        .iter()
        .map(key)
        .collect();
    assert_eq!(report["matches"]["lost"], lost.len());

    let mut logged = matches_in_logs(&run);
    assert_eq!(report["matches"]["total"], logged.len());
    // A server that was killed while it wrote a match's results cannot know how far it got.
    for (key, _) in logged.extract_if(.., |_, last| last == "match_ending") {
        lost.remove(&key);
    }
    logged.retain(|_, last| last != "match_finished");
    assert_eq!(lost, logged.into_keys().collect(), "{run}");
    let pods: BTreeSet<_> = lost.iter().map(|(pod, _)| pod).collect();
    assert!(pods.len() >= 4, "{run}");
    run.says("grace-too-short").says("session-");
}

fn small(local: &str, steps: &str) -> Trial {
    Trial::yaml(&format!(
        "load: {{players: 50, ramp: 2s}}\nmatch: {{length: 3s}}\nbot: {{input_hz: 1}}\n\
         fleet: {{local: {{replicas: 3, {local}}}}}\nsteps: [{steps}]"
    ))
}

#[test]
fn a_sound_drain_passes_and_a_stored_run_is_judged_the_same() {
    let hook = "pre_stop: {exec: [drainproof, drain, --stop-accepting, --wait-for-empty]}";
    let cases = [
        small("", "rollout, scale: 2"),
        small("", "{rollout: {}, wait: false}, scale: 2"),
        small("", "evict: 2, load: 20"),
        small(&format!("fault: exits-early, {hook}"), "rollout"),
        small("liveness: {failures: 60}, recreate: true", "rollout"),
    ];
    side_by_side(cases, |trial| {
        let run = trial.run();
        let report = run.loses_nothing().report();
        assert!(report["matches"]["exposed"].as_u64() > Some(0), "{run}");
        assert_eq!(report["matches"]["completed"], matches_in_logs(&run).len());
        std::fs::remove_file(run.out.join("report.json")).unwrap();
        let again = Trial::command(&["report", run.out.to_str().unwrap()]).run();
        assert_eq!((again.code, run.report()), (run.code, report));
    });
}

#[test]
fn a_step_that_proves_nothing_is_no_pass() {
    let only_empty_pods = small("", "load: 0, hold: 4s, scale: 1");
    let never_ready = "{rollout: {command: [sleep, 999]}, timeout: 3s}";
    let cases = [
        (only_empty_pods, "expos"),
        (small("", never_ready), "session-4 is not ready"),
    ];
    side_by_side(cases, |(trial, reason)| {
        trial.run().exits(3).says(reason);
    });
}

#[test]
fn pods_are_not_stopped_while_the_players_are_on_another_server() {
    let elsewhere = Mock::game(Seat::sound);
    let trial = elsewhere.trial(6).set("steps=[rollout]");
    let run = trial.set("fleet.local.pre_stop.sleep=2s").run();
    run.exits(2).says("no player is connected to a pod");
}

#[test]
fn a_kill_is_a_crash_and_fail_fast_spares_the_other_pods() {
    let trial = small("", "kill, hold: 5s, rollout");
    let run = trial.with(|command| command.arg("--fail-fast")).run();
    let report = run.exits(1).report();
    for lost in report["lost_matches"].as_array().unwrap() {
        assert_eq!(lost["cause"], "crashed");
    }
    assert_eq!(report["pods"].as_array().unwrap().len(), 4, "{run}");
}

#[test]
fn arrivals_pass_only_on_a_tier_with_room_for_them() {
    // 36 players are in matches at once. The small tier seats its queue once arrivals have stopped.
    side_by_side([("1000", true), ("6", false)], |(capacity, has_room)| {
        let run = small(&format!("capacity: {capacity}"), "hold: 4s")
            .set("load={arrivals: 18, ramp: 500ms}")
            .set("match.length=2s")
            .run();
        match has_room {
            true => run.loses_nothing(),
            false => run.exits(3).says("never seated: 18 of"),
        };
        let completed = run.report()["matches"]["completed"].as_u64();
        assert!(completed >= Some(20), "{run}");
    });
}
