//! The steps and workloads that only a cluster has.

use drainproof::history::{Event, PodEvent, StoppedBy};
use serde_json::{Value, json};

use super::*;

#[test]
#[ignore = "needs a cluster"]
fn evictions_go_at_the_pace_of_the_budget_and_say_when_it_forbids_them() {
    let tier = Tier::new("evict", |_| ());
    let run = tier.trial("[evict: 2]").run();
    assert_proven(&run);
    let history = run.history();
    let ready_and_stopped = (history
        .iter()
        .skip_while(|record| !is_stopping(&record.event)))
    .filter_map(|record| match &record.event {
        Event::Pod {
            change: PodEvent::Stopping { by, .. },
            ..
        } => Some(format!("{by:?}")),
        Event::Pod {
            change: PodEvent::Ready(true),
            ..
        } => Some("ready".to_owned()),
        _ => None,
    });
    assert_eq!(
        ready_and_stopped.collect::<Vec<_>>(),
        ["Eviction", "ready", "Eviction", "ready"]
    );

    tier.kubectl(r#"patch pdb/session-tier -p {"spec":{"maxUnavailable":0}}"#);
    let run = tier.trial("[{evict: 1, timeout: 6s}]").run();
    run.exits(3)
        .says("The disruption budget session-tier needs 2 healthy pods");
    assert_eq!(stopped(&run), []);
}

#[test]
#[ignore = "needs a cluster"]
fn a_drain_moves_only_the_workload_to_the_other_node_and_lifts_its_cordon() {
    let _alone = CORDONS.lock();
    let tier = Tier::new("drain", |_| ());
    let bystander = tier.get("pods -l app=matchmaker")["items"][0].clone();
    let node = bystander["spec"]["nodeName"].as_str().unwrap();
    let run = (tier.trial(&format!("[drain_node: {node}]"))).run();
    assert_proven(&run);

    let report = run.report();
    for pod in report["pods"].as_array().unwrap() {
        assert_eq!(pod["node"] == node, !pod["stopping_s"].is_null(), "{pod}");
    }
    assert!(
        stopped(&run)
            .iter()
            .all(|(_, by)| *by == StoppedBy::Eviction)
    );
    let after = &tier.get("pods -l app=matchmaker")["items"][0];
    assert_eq!(after["metadata"]["uid"], bystander["metadata"]["uid"]);
    assert_eq!(
        tier.get(&format!("node/{node}"))["spec"]["unschedulable"],
        Value::Null
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_stateful_set_rolls_one_pod_at_a_time_under_the_same_names() {
    let tier = Tier::new("stateful", |tier| {
        tier["kind"] = json!("StatefulSet");
        tier["spec"].as_object_mut().unwrap().remove("strategy");
    });
    let trial = tier.trial("[rollout, scale: 1]");
    let run = trial
        .set("fleet.kubernetes.workload=statefulset/session-tier")
        .run();
    assert_proven(&run);
    let names = stopped(&run).into_iter().map(|(name, _)| name);
    assert_eq!(
        names.collect::<Vec<_>>(),
        ["session-tier-1", "session-tier-0", "session-tier-1"]
    );
    assert_eq!(run.report()["pods"].as_array().unwrap().len(), 4);
    assert_eq!(tier.get("statefulset/session-tier")["spec"]["replicas"], 2);
}

#[test]
#[ignore = "needs a cluster"]
fn a_deploy_command_is_aimed_at_the_named_context_and_not_the_current_one() {
    let tier = Tier::new("exec", |_| ());
    let kubeconfig = Tier::kubeconfig(|config| config["current-context"] = json!("production"));
    let trial = tier.trial("[exec: kubectl rollout restart deployment/session-tier]");
    let run = with_kubeconfig(trial, &kubeconfig).run();
    assert_proven(&run);
    assert_eq!(stopped(&run).len(), 2);
}

#[test]
#[ignore = "needs a cluster"]
fn a_new_image_that_cannot_be_had_is_named_and_put_back_if_asked() {
    let tier = Tier::new("image", |tier| {
        pod_spec(tier)["containers"][0]["imagePullPolicy"] = json!("Never");
    });
    let trial = tier.trial("[{rollout: {image: 'drainproof:missing'}, timeout: 25s}]");
    let run = trial.set("fleet.kubernetes.restore_image=true").run();
    run.exits(3).says("ErrImageNeverPull");
    let mut after = tier.get("deployment/session-tier");
    assert_eq!(
        pod_spec(&mut after)["containers"][0]["image"],
        "drainproof:dev"
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_script_travels_to_the_workers_and_passes_and_fails_rightly() {
    let tier = Tier::new("script", |_| {});
    let script = fs::read_to_string(repository("bots/racer.lua")).unwrap();
    let script = script.replace("tostring(bot.id)", "bot.user.name");
    let users: String = (0..48).map(|n| format!("player-{n}\n")).collect();
    let trial = |steps| {
        (tier.trial(steps).write("mine.lua", &script))
            .write("users.csv", format!("name\n{users}"))
            .set("bot.script=mine.lua")
            .set("bot.users=users.csv")
    };
    assert_proven(&trial("[scale: 1]").run());
    assert_cause(&trial("[kill]").run(), "crashed");
}

/// What the history says of any pod.
fn pod_events(run: &Run) -> Vec<PodEvent> {
    let of_pod = |event| match event {
        Event::Pod { change, .. } => Some(change),
        _ => None,
    };
    run.history()
        .into_iter()
        .filter_map(|it| of_pod(it.event))
        .collect()
}

#[test]
#[ignore = "needs a cluster"]
fn a_kill_gives_no_notice_whoever_the_game_runs_as_or_else_says_that_it_did() {
    let tier = Tier::new("kill", |tier| {
        pod_spec(tier)["containers"][0]["securityContext"]["runAsUser"] = json!(1000);
    });
    let kill = || {
        let trial = tier.trial("[kill]").set("match.length=9s");
        with_kubeconfig(trial, &tier.least_privilege()).run()
    };
    let run = kill();
    assert_cause(&run, "crashed");
    assert!(!pod_events(&run).contains(&PodEvent::Signalled), "{run}");

    tier.kubectl(r#"patch role/drainproof --type=json -p [{"op":"remove","path":"/rules/5"}]"#);
    let run = kill();
    run.says("pods/ephemeralcontainers")
        .says("which sends SIGTERM");
    assert!(pod_events(&run).contains(&PodEvent::Signalled), "{run}");
}

#[test]
#[ignore = "needs a cluster"]
fn a_scale_in_is_not_taken_for_a_deploy_that_has_yet_to_land() {
    let tier = Tier::new("gitops", |_| ());
    let mut run = tier.trial("[exec: 'true', rollout]").spawn();
    run.wait_for_event(|event| matches!(event, Event::StepStarted { .. }));
    tier.kubectl("scale deployment/session-tier --replicas=1");
    run.wait_for_event(|event| {
        matches!(
            event,
            Event::Pod {
                change: PodEvent::Gone,
                ..
            }
        )
    });
    tier.kubectl("set env deployment/session-tier BUILD=2");
    let run = run.finish();
    let events = run
        .history()
        .into_iter()
        .filter_map(|record| match record.event {
            Event::Pod {
                change: PodEvent::Version(version),
                ..
            } => Some(version),
            Event::StepEnded { .. } => Some("ended".to_owned()),
            _ => None,
        });
    let events = Vec::from_iter(events);
    let (old, new) = (&*events[0], &*events[2]);
    assert_ne!(old, new, "{run}");
    assert_eq!(events, [old, old, new, "ended", new, "ended"], "{run}");
}
