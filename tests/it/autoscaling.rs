//! Manifests drive real local runs, and forecasts of the same scenarios.

use drainproof::history::{Event, PodEvent, Record, SeatEnd};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Run, Trial, repository, side_by_side, signal};
use crate::stub::{Stub, module};

const DEPLOYMENT: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: game}
spec:
  replicas: 1
  selector: {matchLabels: {app: game}}
  template:
    spec:
      terminationGracePeriodSeconds: 20
      containers:
        - name: game
          image: drainproof
          readinessProbe: {httpGet: {path: /ready, port: 7777}, periodSeconds: 1}
          lifecycle: {preStop: {exec: {command: [/opt/image/drainproof, drain, --stop-accepting, --wait-for-empty]}}}
";

const CONNECTIONS: &str = "{type: prometheus, metadata: {serverAddress: 'http://prometheus', threshold: '15', \
    query: 'sum(game_session_connections unless on(pod) game_session_draining == 1)'}}";

fn scaled_object(trigger: &str) -> String {
    format!(
        "{DEPLOYMENT}---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{name: game}}
spec:
  scaleTargetRef: {{name: game}}
  minReplicaCount: 1
  maxReplicaCount: 6
  advanced: {{horizontalPodAutoscalerConfig: {{behavior: {{scaleDown: {{stabilizationWindowSeconds: 45}}}}}}}}
  triggers: [{trigger}]"
    )
}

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

/// Peak pods, pod-seconds, and the seconds that players spent without a seat.
fn totals(run: &Run) -> [f64; 3] {
    let (report, history) = (run.report(), run.history());
    let time_of = |wanted: fn(&Event) -> bool| {
        history
            .iter()
            .find(|r| wanted(&r.event))
            .unwrap()
            .at
            .seconds()
    };
    let (from, to) = (
        time_of(|e| matches!(e, Event::LoadAsked { .. })),
        time_of(|e| *e == Event::WindDown),
    );
    let life = |pod: &Value| {
        (
            pod["created_s"].as_f64().unwrap().max(from),
            pod["gone_s"].as_f64().unwrap_or(to).min(to),
        )
    };
    let lives: Vec<_> = report["pods"]
        .as_array()
        .unwrap()
        .iter()
        .map(life)
        .collect();
    let alive = |at: f64| {
        lives
            .iter()
            .filter(|life| life.0 <= at && at < life.1)
            .count()
    };
    let peak = lives.iter().map(|life| alive(life.0)).max().unwrap() as f64;
    let waits = &report["time_to_match_ms"];
    let waited = waits["count"].as_f64().unwrap() * waits["mean"].as_f64().unwrap() / 1e3;
    [
        peak,
        lives.iter().map(|life| (life.1 - life.0).max(0.0)).sum(),
        waited,
    ]
}

#[test]
#[ignore = "needs five minutes of a quiet machine"]
fn a_forecast_agrees_with_the_real_run() {
    for name in [
        "spike-on-connections",
        "spike-on-cpu",
        "pre-warm",
        "no-pre-warm",
    ] {
        let name = format!("scaling/{name}");
        let [real, forecast] =
            ["run", "forecast"].map(|how| Trial::command(&[how, &name, "--out", "out"]).run());
        let (measured, simulated) = (totals(&real), totals(&forecast));
        println!("{name}: measured {measured:.0?}, simulated {simulated:.0?}");
        assert_eq!(real.code, forecast.code, "{real}\n{forecast}");
        // Where nobody waits for room, a real match still takes a moment to form.
        let forming = real.report()["time_to_match_ms"]["count"].as_f64().unwrap() * 0.1;
        for ((measured, simulated), slack) in
            measured.into_iter().zip(simulated).zip([0.0, 0.0, forming])
        {
            let slack = if simulated < slack {
                slack
            } else {
                measured * 0.1
            };
            assert!(
                (measured - simulated).abs() <= slack,
                "{name}: {measured} and {simulated}"
            );
        }
    }
}

#[test]
fn the_shipped_lessons_come_out_as_they_say() {
    for (name, code) in [
        ("spike-on-connections", 0),
        ("spike-on-cpu", 1),
        ("pre-warm", 0),
        ("no-pre-warm", 1),
    ] {
        let run = Trial::command(&["forecast", &format!("scaling/{name}"), "--out", "out"]).run();
        run.exits(code).says("(simulated)");
        assert_eq!(
            run.report()["forecast"]["first_wait_s"].is_null(),
            code == 0,
            "{run}"
        );
    }
}

#[test]
fn a_forecast_loses_the_matches_that_outlast_the_grace() {
    let scenario = "load: {players: 3000, ramp: 100s}\nmatch: {length: 100s}\nforecast: {ceiling: 3000}\n\
        fleet: {local: {replicas: 4, grace: 40s}}\nsteps: [{hold: 200s}, {scale: 2}]";
    let run = Trial::subcommand("forecast", scenario).run();
    run.exits(1).says("grace-too-short");
    // Half of 1,000 matches are exposed, and 60% of those have more than 40 s to go.
    let (matches, report) = (&run.report()["matches"], run.read("report.json"));
    assert!(
        matches["exposed"].as_u64().unwrap().abs_diff(500) <= 10,
        "{matches}"
    );
    assert!(
        matches["lost"].as_u64().unwrap().abs_diff(300) <= 10,
        "{matches}"
    );
    Trial::command(&["report", run.out.to_str().unwrap()])
        .run()
        .exits(1);
    assert_eq!(run.read("report.json"), report);
    Trial::subcommand("forecast", scenario)
        .set("fleet.local.grace=100s")
        .run()
        .exits(0);
}

#[test]
fn each_remedy_meets_the_curve_and_a_little_less_does_not() {
    let forecast = |manifests: &str| {
        let scenario = "match: {length: 1m}\nfleet: {local: {manifests: [tier.yaml]}}\n\
            forecast: {curve: load.csv, ceiling: 300, startup: 20s}";
        let curve = "Time;Players\r\n06.03.2027 17:50;600\r\n06.03.2027 18:00;600\r\n06.03.2027 18:01;3000\r\n06.03.2027 18:05;3000\r\n";
        let run = Trial::subcommand("forecast", scenario)
            .write("tier.yaml", manifests)
            .write("load.csv", curve)
            .run();
        run.report()["forecast"].clone()
    };
    let met = |manifests: String| forecast(&manifests)["first_wait_s"].is_null();
    let with = |triggers: &str| {
        scaled_object(triggers)
            .replace("'15'", "'250'")
            .replace("Count: 6", "Count: 99")
    };
    let base = with(CONNECTIONS);
    let outlook = forecast(&base);
    assert!(
        outlook["peak_waiting"].as_u64() > Some(0) && outlook["pods_needed"] == 10,
        "{outlook}"
    );

    let floor =
        |pods: u64| met(base.replace("minReplicaCount: 1", &format!("minReplicaCount: {pods}")));
    let pods = outlook["floor"]["pods"].as_u64().unwrap();
    assert!(floor(pods) && !floor(pods - 1), "{outlook}");

    let target = |players: f64| met(base.replace("'250'", &format!("'{players}'")));
    let players: f64 = outlook["headroom"]["setting"]
        .as_str()
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(target(players) && !target(players * 1.3), "{outlook}");

    let from: jiff::Timestamp = outlook["pre_warm"]["from"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let pre_warm = |from: jiff::Timestamp| {
        let (start, pods) = (from.strftime("%-M %-H"), &outlook["pre_warm"]["pods"]);
        met(with(&format!(
            "{CONNECTIONS}, {{type: cron, metadata: {{timezone: UTC, start: '{start} * * *', end: '0 20 * * *', desiredReplicas: '{pods}'}}}}"
        )))
    };
    assert!(
        pre_warm(from) && !pre_warm(from + jiff::SignedDuration::from_mins(2)),
        "{outlook}"
    );
}

#[test]
fn lint_reads_files_folders_and_pipes_and_exits_by_what_it_finds() {
    let lint = |arguments: &[&str]| {
        Trial::command(&[&["lint", "--match-length", "1m30s"], arguments].concat())
    };
    let saved = format!("\u{feff}{}", DEPLOYMENT.replace('\n', "\r\n"));
    let run = lint(&["k8s", "--format", "json"])
        .write("k8s/game/a.yml", &saved)
        .write("k8s/notes.yaml", "a: [")
        .run();
    let findings: Value = serde_json::from_str(&run.exits(1).stdout()).unwrap();
    let finding = &findings["findings"][0];
    let place = json!([
        finding["rule"],
        finding["severity"],
        finding["file"],
        finding["line"]
    ]);
    assert_eq!(
        place,
        json!(["grace-too-short", "error", "k8s/game/a.yml", 10])
    );
    let piped = std::fs::File::open(run.folder().join("k8s/game/a.yml")).unwrap();
    lint(&["-"])
        .with(|command| command.stdin(piped))
        .run()
        .exits(1)
        .says("<stdin>:10: error[grace-too-short]");
    lint(&["-"]).run().exits(2).says("is empty");
    lint(&["chart"])
        .write(
            "chart/templates/a.yaml",
            DEPLOYMENT.replace("20", "{{ .Values.grace }}"),
        )
        .run()
        .exits(2)
        .says("render it first");
    let deploy = repository("deploy");
    Trial::command(&["lint", deploy.to_str().unwrap(), "--match-length", "10s"])
        .run()
        .exits(0)
        .says("0 errors and 0 warnings");
}
