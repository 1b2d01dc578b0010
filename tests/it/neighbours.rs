//! What runs beside the pods: services, a pod's other ports, and `run` steps.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::{Run, Trial, processes_in, side_by_side};

/// A service that opens no port, and says when it has been told to stop.
fn service(name: &str, script: &str) -> Value {
    let script = format!(
        "trap 'echo {name} >>stopped; exit' TERM; {script}; touch {name}; sleep 999 & wait"
    );
    json!({
        "name": name,
        "command": ["sh", "-c", script],
        "readiness": {"exec": ["test", "-e", name], "timeout": "60s"},
    })
}

/// The reference tier, with short matches.
fn trial(local: Value, steps: Value) -> Trial {
    let scenario = json!({
        "load": {"players": 6, "ramp": "200ms"},
        "match": {"length": "1s"},
        "fleet": {"local": local},
        "steps": steps,
    });
    Trial::yaml(&scenario.to_string())
}

fn read(run: &Run, name: &str) -> String {
    fs::read_to_string(run.folder().join(name)).unwrap_or_else(|_| panic!("no {name} in {run}"))
}

#[test]
fn services_start_in_order_learn_where_the_pods_are_and_leave_nothing() {
    let mut db = service("db", "echo $SERVICE_DIR >folder; echo $PORT >port");
    db["setup"] = json!([
        "sh",
        "-c",
        "test \"$(cat $PODS_FILE)\" = [] && touch tables"
    ]);
    let mut proxy = service("proxy", "test -e tables || exit 9");
    proxy["env"] = json!({"DB": "db:$(DB_PORT)"});
    proxy["on_change"] = json!(["sh", "-c", "echo $DB $POD_ADDRESSES >>told"]);
    let local = json!({
        "replicas": 1, "routing_lag": "0s", "services": [db, proxy], "ports": ["BELOW", "PORT", "ABOVE"],
    });
    let steps = json!([{"scale": 2}, {"run": ["touch", "db-$(DB_PORT)"]}]);
    let run = trial(local, steps).run();
    run.loses_nothing();

    let port = read(&run, "port");
    read(&run, &format!("db-{}", port.trim()));
    let pods: Value = serde_json::from_str(&run.read("pods/pods.json")).unwrap();
    let address = |n: usize| pods[n]["address"].as_str().unwrap();
    let first = format!("db:{} {}", port.trim(), address(0));
    let told = read(&run, "told");
    assert_eq!(told.lines().next(), Some(&*first));
    assert_eq!(
        told.lines().last(),
        Some(&*format!("{first} {}", address(1)))
    );
    let ports = ["BELOW", "PORT", "ABOVE"].map(|name| pods[1]["ports"][name].as_u64().unwrap());
    assert_eq!(ports, [ports[1] - 1, ports[1], ports[1] + 1]);
    assert_eq!(address(1), format!("127.0.0.1:{}", ports[1]));

    assert_eq!(read(&run, "stopped"), "proxy\ndb\n");
    assert!(!fs::exists(read(&run, "folder").trim()).unwrap());
    assert_eq!(processes_in(run.folder()), []);
}

#[test]
fn a_service_that_fails_is_an_error_of_the_run_and_no_fault_of_the_server() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let with = |key: &str, value: Value| {
        let mut db = service("db", "echo $$ >pid");
        db[key] = value;
        db
    };
    let cases = [
        (
            service("db", "echo no disk; exit 3"),
            "the service db exited with 3: no disk",
        ),
        (
            with("setup", json!(["false"])),
            "`setup` of the service db exited with 1",
        ),
        (
            with("on_change", json!(["false"])),
            "`on_change` of the service db exited with 1",
        ),
        (
            with("port", json!(taken.local_addr().unwrap().port())),
            "cannot have the port of the service db",
        ),
        (
            with("entry", json!(false)),
            "the service db exited with 137",
        ),
    ];
    side_by_side(cases, |(db, expected)| {
        let steps = json!([{"run": "kill -9 $(cat pid)"}, {"hold": "100s"}]);
        let run = trial(json!({"services": [db]}), steps).run();
        run.exits(2).says(expected);
        assert_eq!(processes_in(run.folder()), []);
    });
}

#[test]
fn a_run_step_gets_the_completed_matches_and_its_failure_fails_the_run() {
    let check = "echo match $(head -n 1 $DRAINPROOF_MATCHES) was not saved; exit 4";
    let steps = json!([{"hold": "3s"}, {"run": check}, {"run": "touch later"}]);
    let run = trial(json!({}), steps).run();
    let listed = run.read("completed-2.txt");
    let first = listed.lines().next().unwrap();
    run.exits(1).says(&format!(
        "run echo; exit: exited with 4: match {first} was not saved"
    ));
    let report = run.report();
    assert_eq!(report["steps"][1]["verdict"], "fail");
    assert_eq!(report["matches"]["lost"], 0);
    // Those that were live are not listed.
    assert!(Some(listed.lines().count() as u64) < report["matches"]["completed"].as_u64());
    assert!(!run.folder().join("later").exists());
}

#[test]
fn a_run_step_that_hangs_proves_nothing() {
    let steps = json!([{"run": ["sleep", "999"], "timeout": "2s"}]);
    let run = trial(json!({}), steps).run();
    run.exits(3).says("its command was still running");
    assert_eq!(processes_in(run.folder()), []);
}

#[test]
fn a_dry_run_shows_every_command_and_starts_none() {
    let db = json!({
        "name": "db", "command": ["touch", "one"], "readiness": {"exec": ["touch", "two"]},
        "setup": ["touch", "three"], "on_change": ["touch", "four"],
    });
    let trial = trial(json!({"services": [db]}), json!([{"run": "touch five"}]));
    let run = trial.with(|command| command.arg("--dry-run")).run();
    for name in ["one", "two", "three", "four", "five"] {
        run.exits(0).says(&format!("touch {name}"));
        assert!(!run.folder().join(name).exists());
    }
}
