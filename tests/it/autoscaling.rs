//! Manifests drive real local runs.

use drainproof::history::{Event, PodEvent, Record, SeatEnd};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Run, Trial, side_by_side, signal};
use crate::manifests::{CONNECTIONS, DEPLOYMENT, scaled_object};
use crate::stub::{Stub, module};

/// The grace is shorter than a match, so a server that is not spared loses one.
fn fleet(stores: &str, policy: &str) -> String {
    format!(
        "apiVersion: agones.dev/v1
kind: Fleet
metadata: {{name: game}}
spec:
  replicas: 1
  template:
    spec:
      template: {{spec: {{terminationGracePeriodSeconds: 1, containers: [{{name: game, image: drainproof}}]}}}}
      {stores}
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {{name: game}}
spec: {{fleetName: game, sync: {{type: FixedInterval, fixedInterval: {{seconds: 10}}}}, policy: {policy}}}"
    )
}

fn trial(subcommand: &str, manifests: &str, rest: &str) -> Trial {
    let scenario = format!(
        "match: {{length: 3s}}\nbot: {{input_hz: 1}}\nfleet: {{local: {{manifests: [tier.yaml]}}}}\n\
         autoscaler: {{speedup: 30, date: '2027-03-06T17:59:00Z'}}\n{rest}"
    );
    Trial::subcommand(subcommand, &scenario).write("tier.yaml", manifests)
}

/// Asserts that the autoscaler went both ways, for a reason that holds `word`, and lost nothing.
#[track_caller]
fn scaled_out_and_in(run: &Run, word: &str) {
    let report = run.report();
    let decisions = report["decisions"].as_array().unwrap();
    let went = |up: bool| {
        let mut moves = decisions
            .iter()
            .filter(|decision| decision["to"] != decision["from"]);
        moves.any(|decision| (decision["to"].as_u64() > decision["from"].as_u64()) == up)
    };
    let said = decisions
        .iter()
        .any(|decision| decision["reason"].as_str().unwrap().contains(word));
    assert!(
        went(true) && went(false) && said,
        "{word}: {decisions:#?} in {run}"
    );
    assert_eq!(report["matches"]["lost"], 0, "{run}");
}

#[test]
fn every_policy_and_trigger_scales_a_real_run() {
    let webhook = Stub::new(|review| {
        let replicas = review["request"]["status"]["allocatedReplicas"]
            .as_u64()
            .unwrap()
            + 1;
        let response = json!({"response": {"uid": review["request"]["uid"], "scale": true, "replicas": replicas}});
        (200, response.to_string().into())
    });
    let registry = Stub::new(|_| (200, module()));
    let buffer = "buffer: {bufferSize: 1, maxReplicas: 6}";
    let window = "activePeriod: {startCron: '2-59/5 * * * *', duration: 1m}";
    let scheduled = |window| {
        format!("type: Schedule, schedule: {{{window}, policy: {{type: Buffer, {buffer}}}}}")
    };
    let build = "apiVersion: mps.playfab.com/v1alpha1\nkind: GameServerBuild\nmetadata: {name: game}\n\
        spec: {standingBy: 1, max: 6, template: {spec: {containers: [{name: game, image: drainproof}]}}}";
    let cron = "{type: cron, metadata: {timezone: UTC, start: '*/4 * * * *', end: '1-59/4 * * * *', desiredReplicas: '3'}}";
    let cases = [
        ("Buffer", fleet("", &format!("{{type: Buffer, {buffer}}}"))),
        (
            "Counter",
            fleet(
                "counters: {rooms: {capacity: 2}}",
                "{type: Counter, counter: {key: rooms, bufferSize: 1, maxCapacity: 12}}",
            ),
        ),
        (
            "List",
            fleet(
                "lists: {players: {capacity: 6}}",
                "{type: List, list: {key: players, bufferSize: 3, maxCapacity: 36}}",
            ),
        ),
        (
            "Webhook",
            fleet(
                "",
                &format!(
                    "{{type: Webhook, webhook: {{url: '{}/scale'}}}}",
                    webhook.url
                ),
            ),
        ),
        (
            "Wasm",
            fleet(
                "",
                &format!(
                    "{{type: Wasm, wasm: {{config: {{buffer_size: '1'}}, from: {{url: {{url: '{}'}}}}}}}}",
                    registry.url
                ),
            ),
        ),
        (
            "Schedule",
            fleet(
                "",
                &format!(
                    "{{{}}}",
                    scheduled("between: {start: '2027-03-06T18:00:00Z'}")
                ),
            ),
        ),
        (
            "Chain: event",
            fleet(
                "",
                &format!(
                    "{{type: Chain, chain: [{{id: event, {}}}, {{id: usual, type: Buffer, buffer: {{bufferSize: 1, maxReplicas: 1}}}}]}}",
                    scheduled(window)
                ),
            ),
        ),
        ("Thundernetes", build.to_owned()),
        ("cron window is open", scaled_object(cron)),
        (
            "game_session_connections",
            scaled_object(&CONNECTIONS.replace("'15'", "'4'")),
        ),
    ];
    // The load and the calendars come and go until the policy has been seen to follow them.
    let tides = "{hold: 4s}, {load: 0}, {hold: 5s}, {load: 9}, ".repeat(20);
    let steps = format!("load: {{players: 9, ramp: 0s}}\nsteps: [{tides}]");
    side_by_side(cases, |(word, manifests)| {
        let mut run = trial("run", &manifests, &steps).spawn();
        run.wait_for_event(|event| matches!(event, Event::Scaled { from, to, .. } if to > from));
        run.wait_for_event(|event| matches!(event, Event::Scaled { from, to, .. } if to < from));
        run.wait_for_event(|event| {
            matches!(
                event,
                Event::SeatEnded {
                    end: SeatEnd::Result,
                    ..
                }
            )
        });
        run.wait_for_event(|event| {
            matches!(
                event,
                Event::Pod {
                    change: PodEvent::Gone,
                    ..
                }
            )
        });
        signal(run.pid(), Signal::INT);
        scaled_out_and_in(&run.finish(), word);
    });
}

#[test]
fn an_awaited_scale_in_is_judged_by_the_manifests_grace() {
    // The window closes 12 s in, under a full load that every pod has a share of.
    let window = "{type: cron, metadata: {timezone: UTC, start: '0 17 * * *', end: '5 18 * * *', desiredReplicas: '3'}}";
    let sound = scaled_object(window).replace("replicas: 1", "replicas: 3");
    let hasty = sound
        .replace("Seconds: 20", "Seconds: 1")
        .replace("lifecycle", "annotations");
    side_by_side([(sound, true), (hasty, false)], |(manifests, is_sound)| {
        let steps = "load: {players: 60, ramp: 6s}\nsteps: [{await: scale-in, timeout: 1m}]";
        let run = trial("run", &manifests, steps).set("match.length=6s").run();
        let report = run.report();
        assert!(report["matches"]["exposed"].as_u64() > Some(0), "{run}");
        assert_eq!(report["steps"][0]["pods_stopped"], 2, "{run}");
        let hook_ran = |record: &Record| {
            matches!(
                record.event,
                Event::Pod {
                    change: PodEvent::HookEnded { error: None },
                    ..
                }
            )
        };
        assert_eq!(run.history().iter().any(hook_ran), is_sound, "{run}");
        // On a starved machine, a match that was cut off counts as unknown.
        let matches = &report["matches"];
        assert_eq!(matches["completed"] == matches["total"], is_sound, "{run}");
    });
}

#[test]
fn manifests_that_cannot_be_played_are_refused_before_anything_runs() {
    let load = "load: {players: 6}";
    let with_query =
        |query: &str| scaled_object(&CONNECTIONS.replace("game_session_connections unless", query));
    for (manifests, rest, message) in [
        (
            with_query("rate(a[1m]) unless"),
            load,
            "tier.yaml:25: spec.triggers.0: the function `rate`",
        ),
        (
            with_query("my_players unless"),
            load,
            "{my_players: players}",
        ),
        (scaled_object("{type: kafka}"), load, "not `kafka`"),
        (
            scaled_object(CONNECTIONS).replace("Ref: {name: game", "Ref: {name: gane"),
            load,
            "does not name Deployment/game",
        ),
        (
            scaled_object(CONNECTIONS),
            "load: {players: 6}\nsteps: [{scale: 1}]",
            "would undo this",
        ),
        (
            DEPLOYMENT.into(),
            "load: {players: 6}\nsteps: [{await: scale-in}]",
            "no autoscaler",
        ),
        (
            fleet(
                "",
                "{type: Counter, counter: {key: rooms, bufferSize: 1, maxCapacity: 9}}",
            ),
            load,
            "no counter `rooms`",
        ),
    ] {
        trial("run", &manifests, rest).run().exits(2).says(message);
    }
}
