//! What a run refuses to do, and what it leaves behind.

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::harness::signal;

#[test]
fn the_current_context_is_never_assumed() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let kubeconfig = json!({
        "current-context": "production",
        "contexts": [{"name": "production", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
        "users": [{"name": "a", "user": {}}],
    });
    let trial = || {
        with_kubeconfig(
            Trial::file("scenarios/kubernetes.yaml"),
            &kubeconfig.to_string(),
        )
    };
    let run = trial().run();
    run.exits(2)
        .says("--set fleet.kubernetes.context=NAME (your kubeconfig has: production)");
    let run = trial().set("fleet.kubernetes.context=staging").run();
    run.exits(2).says("there is no context \"staging\"");
    assert!(server.accept().is_err());
}

#[test]
#[ignore = "needs a cluster"]
fn a_dry_run_and_a_run_that_lacks_permissions_change_nothing() {
    let tier = Tier::new("refusals", |_| ());
    let trial = || tier.trial("[rollout, scale: 1, evict, drain_node]");

    let run = trial().with(|command| command.arg("--dry-run")).run();
    run.exits(0)
        .says("scale it to 1")
        .says("at the end, scale it back to 2");
    assert!(!run.out.exists());

    tier.kubectl(r#"patch role/drainproof --type=json -p [{"op":"remove","path":"/rules/3"}]"#);
    let run = with_kubeconfig(trial(), &tier.least_privilege()).run();
    let here = format!("named session-tier in namespace {}", tier.namespace);
    (run.exits(2)
        .says(&format!("patch deployments.apps {here}, to roll it")))
    .says(&format!("patch deployments.apps {here}, to scale it"))
    .says("patch nodes, to cordon a node");
    assert!(!run.stderr().contains("eviction"), "{run}");

    let run = trial()
        .set("fleet.kubernetes.workload=deployment/other")
        .run();
    run.exits(2).says("\"other\" not found");
    let run = trial().set("fleet.kubernetes.workers.memory=lots").run();
    run.exits(2).says("cannot create the workers' Job");
    tier.kubectl("create quota team --hard limits.memory=3600Mi");
    tier.kubectl("wait quota/team --for=jsonpath={.status.used}");
    let run = trial().with(|command| command.arg("--dry-run")).run();
    run.exits(2)
        .says("the cluster refuses the workers' pods")
        .says("team");

    assert_eq!(
        tier.get("deployment/session-tier")["metadata"]["generation"],
        1
    );
    tier.assert_put_back(2);
}

#[test]
#[ignore = "needs a cluster"]
fn workers_that_cannot_start_are_named_and_removed() {
    let tier = Tier::new("no-workers", |_| ());
    let never = "{spec: {containers: [{name: worker, imagePullPolicy: Never}]}}";
    let run = (tier
        .trial("[rollout]")
        .set("fleet.kubernetes.workers.image=drainproof:missing"))
    .set(&format!("fleet.kubernetes.workers.template={never}"))
    .run();
    run.exits(2).says("cannot start: ErrImageNeverPull");
    tier.assert_put_back(2);
}

#[test]
#[ignore = "needs a cluster"]
fn ctrl_c_puts_the_replicas_back_and_removes_the_workers() {
    let tier = Tier::new("ctrl-c", |_| ());
    let mut run = tier.trial("[scale: 1, hold: 10m]").spawn();
    run.wait_for_event(is_stopping);
    run.says("put the cluster back with: drainproof undo");
    signal(run.pid(), Signal::INT);
    let run = run.finish();
    assert_eq!(run.exits(3).report()["matches"]["lost"], 0);
    tier.assert_put_back(2);
}

#[test]
#[ignore = "needs a cluster"]
fn inside_a_pod_it_acts_as_the_service_account_only_when_told_to() {
    let tier = Tier::new("inside", |_| ());
    let log_of = |name: &str, in_cluster: bool| {
        let mut pod = tier.get("deployment/matchmaker")["spec"]["template"].clone();
        pod["apiVersion"] = json!("v1");
        pod["kind"] = json!("Pod");
        pod["metadata"] = json!({"name": name, "namespace": tier.namespace});
        pod["spec"]["restartPolicy"] = json!("Never");
        pod["spec"]["serviceAccountName"] = json!("drainproof");
        pod["spec"]["automountServiceAccountToken"] = json!(true);
        pod["spec"]["containers"][0]["args"] = json!([
            "run",
            "kubernetes",
            "--dry-run",
            "--set",
            format!("fleet.kubernetes.namespace={}", tier.namespace),
            "--set",
            format!("fleet.kubernetes.in_cluster={in_cluster}"),
        ]);
        kubectl(&["apply", "-f", "-"], &pod.to_string());
        tier.kubectl(&format!("wait pod/{name} --timeout=120s --for=jsonpath={{.status.containerStatuses[0].state.terminated.reason}}"));
        tier.kubectl(&format!("logs {name}"))
    };
    let (untold, told) = (log_of("untold", false), log_of("told", true));
    assert!(
        untold.contains("never assumes the current context"),
        "{untold}"
    );
    assert!(told.contains("with every permission in place"), "{told}");
}

#[test]
#[ignore = "needs a cluster"]
fn the_workers_of_a_killed_run_hold_off_the_next_until_they_are_removed() {
    let tier = Tier::new("strays", |_| ());
    let mut killed = tier.trial("[hold: 10m]").spawn();
    killed.wait_for_event(|event| matches!(event, Event::WorkerStarted { .. }));
    drop(killed);
    let next = || {
        tier.trial("[]")
            .with(|command| command.arg("--dry-run"))
            .run()
    };
    let job = tier.kubectl("get jobs -o jsonpath={.items[0].metadata.name}");
    undo_as_told(next().exits(2)).says(&format!("job/{job}: deleted"));
    next().exits(0);
}
