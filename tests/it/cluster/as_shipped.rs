//! The manifests and scenarios that users copy.

use super::*;

fn shipped(scenario: &str) -> Trial {
    Trial::file(scenario).set(&format!("fleet.kubernetes.context={}", context()))
}

#[test]
#[ignore = "needs a cluster"]
fn the_shipped_scenario_passes_with_the_shipped_role_and_fails_with_a_short_grace() {
    let tier = Tier::shipped("deploy", "drainproof");
    let trial = || {
        let trial = shipped("scenarios/kubernetes.yaml").set("load={players: 120, ramp: 4s}");
        let trial = trial.set("match={length: 6s, routing_allowance: 30s}");
        with_kubeconfig(trial, &tier.least_privilege())
    };
    let run = trial().run();
    assert_proven(&run);
    assert_eq!(run.report()["generator"]["workers"], 3);
    tier.assert_put_back(4);

    let patch = r#"{"spec":{"template":{"spec":{"terminationGracePeriodSeconds":3}}}}"#;
    tier.kubectl(&format!("patch deployment/session-tier -p {patch}"));
    let run = trial()
        .set("steps=[scale: 2]")
        .set("match.length=12s")
        .run();
    assert_cause(&run, "grace-too-short");
    // The pods that the patch was still replacing are no part of this run.
    assert_eq!(run.report()["pods"].as_array().unwrap().len(), 4);
    tier.assert_put_back(4);
}

#[test]
#[ignore = "needs a cluster"]
fn a_shell_as_pid_1_never_begins_to_drain() {
    let _tier = Tier::shipped("deploy/faults/shell-as-pid-1", "drainproof-shell-as-pid-1");
    let run = shipped("scenarios/faults/cluster-shell-as-pid-1.yaml").run();
    assert_cause(&run, "drain-never-began");
}

#[test]
#[ignore = "needs a cluster"]
fn a_broken_hook_is_named() {
    let _tier = Tier::shipped("deploy/faults/broken-hook", "drainproof-broken-hook");
    let run = shipped("scenarios/faults/cluster-broken-hook.yaml").run();
    assert_cause(&run, "hook-failed");
    run.says("/opt/game/drain");
}
