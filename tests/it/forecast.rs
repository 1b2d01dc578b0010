//! `drainproof forecast`, against arithmetic, its own advice and real runs.

use drainproof::history::Event;
use serde_json::Value;

use crate::harness::{Run, Trial, repository};
use crate::manifests::{CONNECTIONS, DEPLOYMENT, scaled_object};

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

/// Asserts the same exit code of a run and a forecast, and totals within 10%. Gives the run's.
fn agreed(name: &str, trial: impl Fn(&str) -> Trial) -> [f64; 3] {
    let [real, forecast] = ["run", "forecast"].map(|how| trial(how).run());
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
    measured
}

#[test]
#[ignore = "needs three minutes of a quiet machine"]
fn a_forecast_agrees_with_the_real_rollout_of_each_kind() {
    let pod = "template: {spec: {containers: [{name: game, image: game}]}}";
    let no_surge = "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}";
    let server = format!("template: {{spec: {{counters: {{rooms: {{capacity: 10}}}}, {pod}}}}}");
    // Both pods are full, so that players wait for as long as either is out of service. Which
    // matches a stopped pod holds is chance, so they are short beside its successor's start.
    let scenario = "load: {players: 60, ramp: 3s}\nmatch: {length: 3s, queue_timeout: 1m}\nbot: {input_hz: 1}\n\
        fleet: {local: {manifests: [tier.yaml], capacity: 30, startup_delay: 24s, readiness: {period: 100ms}}}\n\
        steps: [hold: 3s, rollout, hold: 3s]";
    for (group, kind, spec) in [
        ("apps", "Deployment", format!("{no_surge}, {pod}")),
        ("apps", "StatefulSet", pod.into()),
        ("agones.dev", "Fleet", server),
    ] {
        let manifest = format!(
            "apiVersion: {group}/v1\nkind: {kind}\nmetadata: {{name: game}}\nspec: {{replicas: 2, {spec}}}"
        );
        let [.., waited] = agreed(kind, |how| {
            Trial::subcommand(how, scenario).write("tier.yaml", &manifest)
        });
        assert!(waited > 100.0, "{kind}: {waited}");
    }
}

#[test]
#[ignore = "needs five minutes of a quiet machine"]
fn a_forecast_agrees_with_the_real_run_of_each_autoscaler() {
    // A fifth of the shipped size. The spike ends at 8 pods: the step from 9 to 10 is so near the
    // HPA's tolerance that the few players who are between matches decide it.
    let sizes = [
        (" 300", " 60"),
        (" 450", " 90"),
        (" 1500", " 240"),
        (" 2100", " 420"),
        ("\"150\"", "\"30\""),
    ];
    let smaller = |name: &str| {
        let text = std::fs::read_to_string(repository(&format!("scenarios/scaling/{name}.yaml")));
        sizes.iter().fold(text.unwrap(), |text, (shipped, small)| {
            text.replace(shipped, small)
        })
    };
    for name in [
        "spike-on-connections",
        "spike-on-cpu",
        "pre-warm",
        "no-pre-warm",
    ] {
        agreed(name, |how| {
            let trial = Trial::subcommand(how, &smaller(name));
            [
                "session-tier",
                "on-connections",
                "on-connections-and-calendar",
                "on-cpu",
            ]
            .iter()
            .fold(trial, |trial, input| {
                trial.write(
                    &format!("inputs/{input}.yaml"),
                    smaller(&format!("inputs/{input}")),
                )
            })
        });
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
fn a_forecast_waits_for_seats_and_lets_the_last_queue_play_as_a_run_does() {
    // Room for a third of the players: the ramp waits for one match, the hold ends during the
    // second, and those who are then in the queue play two more.
    let scenario = "load: {players: 9, ramp: 0s}\nmatch: {length: 10s}\nforecast: {ceiling: 3}\n\
        fleet: {local: {replicas: 1}}\nsteps: [hold: 1s]";
    let report = Trial::subcommand("forecast", scenario).run().report();
    assert_eq!(report["steps"][0]["started_s"], 10.0);
    assert_eq!(report["matches"]["completed"], 4);
}

#[test]
fn a_forecast_spares_the_busy_servers_of_a_fleet_that_is_rolled_out() {
    let fleet = include_str!("../data/fleet.yaml")
        .split("---")
        .next()
        .unwrap();
    let scenario = "load: {players: 30}\nforecast: {ceiling: 30}\n\
        fleet: {local: {manifests: [fleet.yaml], grace: 1s}}\nsteps: [rollout]";
    let trial = Trial::subcommand("forecast", scenario);
    let run = trial.write("fleet.yaml", fleet).run();
    run.exits(0)
        .says("10 matches exposed on 1 allocated server");
}

#[test]
fn a_forecast_refuses_what_a_cluster_would_or_it_cannot_tell() {
    let query =
        |query: &str| scaled_object(&CONNECTIONS.replace("sum(game_session_connections", query));
    let cpu = scaled_object("{type: cpu, metricType: Utilization, metadata: {value: '60'}}");
    let partitioned = "updateStrategy: {rollingUpdate: {partition: 1}}";
    for (manifests, message) in [
        (cpu, "`game` requests no cpu"),
        (query("(game_session_connections"), "series, not one"),
        (
            query("sum(ccu{mode=\"duel\", job=\"a\"}"),
            "{'ccu{mode=\"duel\"}': players}",
        ),
        (
            DEPLOYMENT
                .replace("apps/v1", "argoproj.io/v1alpha1")
                .replace("Deployment", "Rollout"),
            "Rollout/game",
        ),
        (
            DEPLOYMENT
                .replace("Deployment", "StatefulSet")
                .replace("replicas: 1", partitioned),
            "partition",
        ),
    ] {
        let scenario = "load: {players: 60}\nforecast: {ceiling: 30}\nsteps: [hold: 1m, rollout]\n\
            autoscaler: {gauges: {ccu: players}}\nfleet: {local: {manifests: [k8s]}}";
        let trial = Trial::subcommand("forecast", scenario);
        trial
            .write("k8s/a/tier.yaml", manifests)
            .run()
            .exits(2)
            .says(message);
    }
}

#[test]
fn an_hpa_reads_the_series_that_its_selector_picks_under_any_name() {
    let hpa = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nspec:
  scaleTargetRef: {kind: Deployment, name: game}
  maxReplicas: 9
  metrics:
    - type: External
      external:
        metric: {name: a.io|ccu, selector: {matchLabels: {state: playing}}}
        target: {type: AverageValue, averageValue: '20'}";
    let scenario = "load: {players: 60}\nforecast: {ceiling: 60}\nsteps: [hold: 1m]\n\
        autoscaler: {gauges: {'a.io|ccu{state=\"playing\"}': players}}\nfleet: {local: {manifests: [hpa.yaml]}}";
    let run = Trial::subcommand("forecast", scenario)
        .write("hpa.yaml", hpa)
        .run();
    assert_eq!(run.exits(0).report()["forecast"]["peak_pods"], 3);
}

#[test]
fn a_forecast_says_which_day_it_played_and_that_its_ceiling_is_a_lower_bound() {
    let trial = || {
        Trial::subcommand(
            "forecast",
            "match: {length: 10m}\nforecast: {ceiling: search, curve: all.csv}",
        )
        .write(
            "search/report.json",
            r#"{"ceiling": {"players": null, "at_least": 90}}"#,
        )
        .write("all.csv", "2021-01-01,3\n2026-05-02,90\n2027-01-01,9")
    };
    let run = trial().run();
    run.exits(0)
        .says("at least 90")
        .says("2026-05-01T12:00:00Z");
    let whole = trial().set("forecast.length=300d").run();
    whole.exits(2).says("limit of 555");
}

#[test]
fn a_stateful_set_has_time_to_start_its_pods_one_after_another() {
    let scenario = "load: {players: 6}\nforecast: {ceiling: 6, startup: 90s}\n\
        fleet: {local: {manifests: [set.yaml]}}\nsteps: [scale: 21]";
    let set = DEPLOYMENT.replace("Deployment", "StatefulSet");
    let run = Trial::subcommand("forecast", scenario)
        .write("set.yaml", set)
        .run();
    let step = &run.exits(0).report()["steps"][0];
    assert!(step["ended_s"].as_f64() >= Some(20.0 * 90.0), "{run}");
}

#[test]
fn a_forecast_may_have_more_pods_than_a_run() {
    let scenario = "load: {players: 30}\nforecast: {ceiling: 3}\nfleet: {local: {replicas: 1001}}";
    Trial::subcommand("forecast", scenario).run().exits(0);
    for trial in [
        Trial::yaml(scenario),
        Trial::yaml("load: {players: 3}\nsteps: [scale: 1001]"),
    ] {
        trial.run().exits(2).says("1000 pods at most");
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
    let summary = forecast(&base);
    assert!(
        summary["peak_waiting"].as_u64() > Some(0) && summary["pods_needed"] == 10,
        "{summary}"
    );

    let floor =
        |pods: u64| met(base.replace("minReplicaCount: 1", &format!("minReplicaCount: {pods}")));
    let pods = summary["floor"]["pods"].as_u64().unwrap();
    assert!(floor(pods) && !floor(pods - 1), "{summary}");

    let target = |players: f64| met(base.replace("'250'", &format!("'{players}'")));
    let players: f64 = summary["headroom"]["setting"]
        .as_str()
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(target(players) && !target(players * 1.3), "{summary}");

    let from: jiff::Timestamp = summary["pre_warm"]["from"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let pre_warm = |from: jiff::Timestamp| {
        let (start, pods) = (from.strftime("%-M %-H"), &summary["pre_warm"]["pods"]);
        met(with(&format!(
            "{CONNECTIONS}, {{type: cron, metadata: {{timezone: UTC, start: '{start} * * *', end: '0 20 * * *', desiredReplicas: '{pods}'}}}}"
        )))
    };
    assert!(
        pre_warm(from) && !pre_warm(from + jiff::SignedDuration::from_mins(2)),
        "{summary}"
    );
}
