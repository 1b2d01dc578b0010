//! Real headless Godot clients against Godot's ENet servers, which log their own truth.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::harness::{Run, Trial, repository};

const DRAIN: &str = "touch drain-$PORT; sleep 0.2; while [ -e busy-$PORT ]; do sleep 0.1; done";

fn scenario(drains: bool, grace: &str) -> Value {
    let godot = |file| {
        json!([
            "godot3-server",
            "-s",
            repository("tests/targets/godot").join(file)
        ])
    };
    // Godot writes its settings under the home folder.
    json!({
        "load": {"players": 12, "ramp": "1s"},
        "match": {"length": "8s"},
        "bot": {"command": godot("client.gd"), "env": {"HOME": "."}},
        "fleet": {"local": {
            "command": godot("server.gd"), "protocol": "udp", "grace": grace, "max_surge": 2,
            "pre_stop": drains.then(|| json!({"exec": ["sh", "-c", DRAIN]})),
            "env": {"MATCH_MS": 8000, "HOME": "."},
        }},
        "steps": ["rollout"],
    })
}

/// The matches that the servers began, and those of them that they did not finish with every player.
fn truth(run: &Run) -> (usize, BTreeSet<String>) {
    let files = fs::read_dir(run.folder()).unwrap().flatten();
    let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with("truth-"));
    let log: String = logs
        .map(|it| fs::read_to_string(it.path()).unwrap())
        .collect();
    let rows: Vec<Value> = log.lines().map(|it| it.parse().unwrap()).collect();
    let ids = |event: &str| -> BTreeSet<String> {
        let whole = rows
            .iter()
            .filter(|it| it["event"] == event && it["players"] == 3);
        whole
            .map(|it| it["match"].as_str().unwrap().into())
            .collect()
    };
    (ids("started").len(), &ids("started") - &ids("finished"))
}

#[test]
#[ignore = "needs Godot"]
fn the_lost_matches_are_those_that_godot_says_it_lost() {
    for (drains, grace, cause) in [
        (true, "20s", None),
        (false, "20s", Some("exited-early")),
        (true, "2s", Some("grace-too-short")),
    ] {
        let run = Trial::yaml(&scenario(drains, grace).to_string()).run();
        let (report, (started, lost)) = (run.report(), truth(&run));
        let reported = report["lost_matches"].as_array().unwrap();
        let ids = reported.iter().map(|it| it["id"].as_str().unwrap().into());
        assert_eq!(ids.collect::<BTreeSet<String>>(), lost, "{run}");
        assert_eq!(report["matches"]["total"], started, "{run}");
        assert!(report["matches"]["exposed"].as_u64() > Some(0), "{run}");
        let explained = |it: &Value| it["cause"] == json!(cause) && it["pod"].is_string();
        assert!(reported.iter().all(explained), "{run}");
        run.exits(cause.is_some().into());
        println!("{}", run.stdout());
    }
}
