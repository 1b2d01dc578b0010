//! Each of these needs its platform installed on the cluster, and a route from here to the nodes and pods.
//!
//! The platforms ship as images, which the lab cannot pull. CONTRIBUTING.md says how to run these by hand.

use serde_json::json;

use super::{Tier, assert_cause, assert_proven, context, kubectl, with_kubeconfig};
use crate::harness::{Run, Trial, repository, wait_for};
use crate::knee::Knee;

/// A platform's overlay in a namespace of its own, with its session server given `fault`.
fn overlay(platform: &str, name: &str, fault: Option<&str>) -> Tier {
    let namespace = format!("dp-{platform}-{name}-{}", std::process::id());
    let folder = repository(&format!("deploy/{platform}"));
    let mut text = kubectl(&["kustomize", folder.to_str().unwrap()], "");
    if let Some(fault) = fault {
        let serve = text
            .lines()
            .find(|line| line.trim() == "- serve")
            .unwrap()
            .to_owned();
        text = text.replace(
            &format!("{serve}\n"),
            &format!(
                "{serve}\n{}\n",
                serve.replace("serve", &format!("--fault={fault}"))
            ),
        );
    }
    // Thundernetes refuses a build whose id another has.
    if let Some((_, id)) = text.split_once("buildID: ") {
        text = text.replace(&id[..8], &format!("{:08x}", rand::random::<u32>()));
    }
    kubectl(
        &["apply", "-f", "-"],
        &text.replace(&format!("drainproof-{platform}"), &namespace),
    );
    Tier::within(namespace)
}

/// The platform's shipped scenario, with only the permissions that its overlay gives.
fn shipped(platform: &str, tier: &Tier) -> Trial {
    let trial = Trial::file(&format!("scenarios/{platform}.yaml"))
        .set(&format!("fleet.kubernetes.context={}", context()))
        .set(&format!("fleet.kubernetes.namespace={}", tier.namespace));
    with_kubeconfig(trial, &tier.least_privilege())
}

fn finds(run: &Run, kind: &str) -> bool {
    let report = run.report();
    (report["findings"].as_array().unwrap().iter()).any(|finding| finding["kind"] == kind)
}

#[test]
#[ignore = "no script runs it: the lab cannot install Agones"]
fn agones_sound() {
    let tier = overlay("agones", "sound", None);
    let run = shipped("agones", &tier).run();
    assert_proven(&run);
    assert!(run.report()["allocation_ms"]["count"].as_u64() > Some(0));
    assert_eq!(tier.get("fleet/session-tier")["spec"]["replicas"], 6);
}

#[test]
#[ignore = "no script runs it: the lab cannot install Agones"]
fn agones_seats_scripted_bots_one_match_to_a_server_and_refuses_the_rest() {
    let tier = overlay("agones", "scripted", None);
    let run = shipped("agones", &tier)
        .set(&format!(
            "bot.script={}",
            repository("bots/racer.lua").display()
        ))
        .set("fleet.kubernetes.allocation=null")
        .set("load={players: 21, ramp: 1s, seated: 50%}")
        .set("steps=[{hold: 10s}]")
        .run();
    assert_proven(&run);
    let report = run.report();
    let refusal = report["refusals"][0]["what"].as_str().unwrap_or_default();
    assert!(
        refusal.contains("UnAllocated") && !finds(&run, "routing-lag"),
        "{run}"
    );
    let pods = report["pods"].as_array().unwrap();
    assert!(
        pods.iter().all(|pod| pod["matches"].as_u64() <= Some(1)),
        "{run}"
    );
}

#[test]
#[ignore = "no script runs it: the lab cannot install Agones"]
fn agones_server_that_leaves_when_marked_as_surplus() {
    let tier = overlay("agones", "early", Some("exits-early"));
    assert_cause(&shipped("agones", &tier).run(), "exited-early");
}

/// Has the API server check a manifest that a real search wrote.
fn assert_accepted(platform: &str, file: &str) {
    let tier = overlay(platform, "sized", None);
    let server = Knee::start(42.0, None);
    let scenario = format!(
        "load: {{players: 3, ramp: 200ms}}\nmatch: {{length: 2s}}\n\
         bot: {{url: '{}', input_hz: 10}}\nexpect: {{rtt_p95: 400ms}}",
        server.url
    );
    let search = Trial::subcommand("ceiling", &scenario)
        .with(|command| command.args(["--hold", "2s", "--confirm", "3s"]))
        .run();
    let line = format!(
        "-n {} apply --dry-run=server --validate=strict -f -",
        tier.namespace
    );
    let answer = kubectl(
        &Vec::from_iter(line.split(' ')),
        &search.exits(0).read(file),
    );
    assert!(answer.contains("(server dry run)"), "{answer}");
}

#[test]
#[ignore = "no script runs it: the lab cannot install Agones"]
fn agones_accepts_what_a_ceiling_writes() {
    assert_accepted("agones", "fleetautoscaler.yaml");
}

#[test]
#[ignore = "no script runs it: the lab cannot install KEDA"]
fn keda_accepts_what_a_ceiling_writes() {
    assert_accepted("keda", "scaledobject.yaml");
}

#[test]
#[ignore = "no script runs it: the lab cannot install Agones"]
fn agones_server_that_never_shuts_down() {
    let tier = overlay("agones", "stuck", Some("never-exits"));
    let run = shipped("agones", &tier)
        .set("steps=[{rollout: null, timeout: 60s}]")
        .run();
    run.exits(3).says("never finished");
    assert!(finds(&run, "stays-allocated"), "{run}");
}

/// The Agones overlay, under a FleetAutoscaler that keeps `buffer` servers ready.
fn buffered(name: &str, buffer: u32) -> Tier {
    let tier = overlay("agones", name, None);
    let policy = json!({"type": "Buffer", "buffer": {"bufferSize": buffer, "maxReplicas": 6}});
    let autoscaler = json!({
        "apiVersion": "autoscaling.agones.dev/v1", "kind": "FleetAutoscaler", "metadata": {"name": "tier"},
        "spec": {"fleetName": "session-tier", "policy": policy, "sync": {"type": "FixedInterval", "fixedInterval": {"seconds": 2}}},
    });
    kubectl(
        &["-n", &tier.namespace, "apply", "-f", "-"],
        &autoscaler.to_string(),
    );
    tier
}

#[test]
#[ignore = "no script runs it: the lab cannot install Agones"]
fn agones_autoscaler_is_left_to_scale_in() {
    let tier = buffered("awaited", 2);
    let steps = "steps=[{hold: 10s}, {load: 6}, {await: scale-in}]";
    let run = shipped("agones", &tier).set(steps).run();
    assert_proven(&run);
    let report = run.report();
    let mut decisions = report["decisions"].as_array().unwrap().iter();
    assert!(
        decisions.any(|it| it["to"].as_u64() < it["from"].as_u64() && it["reaction_s"].is_number()),
        "{run}"
    );
}

#[test]
#[ignore = "no script runs it: the lab cannot install Agones"]
fn agones_autoscaler_is_pinned_and_put_back() {
    let tier = buffered("pinned", 4);
    let before = tier.get("fleetautoscaler/tier")["spec"].take();
    let run = shipped("agones", &tier)
        .set("steps=[{hold: 5s}, {scale: 3}, {hold: 6s}]")
        .run();
    assert_proven(&run);
    let report = run.report();
    let decisions = report["decisions"].as_array().unwrap();
    assert!(
        decisions
            .iter()
            .all(|it| it["at_s"].as_f64() < report["steps"][1]["started_s"].as_f64())
    );
    assert_eq!(tier.get("fleetautoscaler/tier")["spec"], before);
}

#[test]
#[ignore = "no script runs it: the lab cannot install Thundernetes"]
fn thundernetes_sound() {
    let tier = overlay("thundernetes", "sound", None);
    let run = shipped("thundernetes", &tier).run();
    assert_proven(&run);
    assert!(!finds(&run, "player-drift"), "{run}");
    let builds = tier.get("gameserverbuilds")["items"].take();
    assert_eq!(
        (
            builds.as_array().unwrap().len(),
            &builds[0]["spec"]["standingBy"]
        ),
        (1, &json!(5))
    );
}

#[test]
#[ignore = "no script runs it: the lab cannot install Thundernetes"]
fn thundernetes_server_that_leaves_when_evicted() {
    let tier = overlay("thundernetes", "early", Some("exits-early"));
    let trial = shipped("thundernetes", &tier).set("load={players: 6, ramp: 2s}");
    let trial = with_kubeconfig(trial, &Tier::kubeconfig(|_| ()));
    assert_cause(
        &trial.set("steps=[{hold: 4s}, evict]").run(),
        "exited-early",
    );
}

#[test]
#[ignore = "no script runs it: the lab cannot install Thundernetes"]
fn thundernetes_keeps_the_count_of_a_server_that_has_emptied() {
    let tier = overlay("thundernetes", "stale", Some("never-exits"));
    let trial = shipped("thundernetes", &tier).set("load={players: 3, ramp: 1s}");
    let run = trial
        .set("match.length=10s")
        .set("steps=[{hold: 25s}]")
        .run();
    assert!(
        finds(&run, "stale-players") && !finds(&run, "player-drift"),
        "{run}"
    );
}

fn keda(name: &str, fault: Option<&str>) -> Tier {
    let tier = overlay("keda", name, fault);
    tier.kubectl("rollout status deployment/prometheus --timeout=120s");
    wait_for("KEDA to set its minimum", || {
        (tier.get("deployment/session-tier")["spec"]["replicas"] == 2).then_some(())
    });
    tier.ready()
}

#[test]
#[ignore = "no script runs it: the lab cannot install KEDA"]
fn keda_sound() {
    let tier = keda("sound", None);
    let run = shipped("keda", &tier).run();
    assert_proven(&run);
    assert!(
        run.report()["decisions"][0]["reaction_s"].is_number(),
        "{run}"
    );
    let annotations = tier.get("scaledobject/session-tier")["metadata"]["annotations"].take();
    assert!(annotations["autoscaling.keda.sh/paused-replicas"].is_null());
}

#[test]
#[ignore = "no script runs it: the lab cannot install KEDA"]
fn keda_scales_in_a_server_that_drops_results() {
    let tier = keda("drops", Some("drops-results"));
    let steps = "steps=[{load: 330}, {hold: 30s}, {load: 90}, {await: scale-in}]";
    assert_cause(&shipped("keda", &tier).set(steps).run(), "no-result");
}
