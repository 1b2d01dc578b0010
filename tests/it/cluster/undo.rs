//! What a run puts back, and what `drainproof undo` puts back for one that was killed.

use rustix::process::Signal;

use super::*;
use crate::harness::signal;

/// An object's spec, annotations and field owners, without what a controller keeps for itself.
fn state(tier: &Tier, object: &str) -> Value {
    let mut found = tier.get(&format!("{object} --show-managed-fields"));
    let mut owners = found["metadata"]["managedFields"].take();
    let owners = owners.as_array_mut().unwrap();
    owners.retain(|entry| entry["subresource"] != "status");
    let owners = owners.iter().map(|entry| {
        let name = format!("{} {}", entry["manager"], entry["operation"]);
        (name, entry["fieldsV1"].clone())
    });
    let mut annotations = found["metadata"]["annotations"].take();
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.remove("deployment.kubernetes.io/revision");
    }
    let owners = serde_json::Map::from_iter(owners);
    json!({"spec": found["spec"], "annotations": annotations, "owners": owners})
}

/// The tier's Deployment, as `change` leaves it.
fn redeploy(tier: &Tier, change: impl FnOnce(&mut Value)) -> String {
    let mut manifest = tier.manifest.clone();
    change(&mut manifest);
    manifest.to_string()
}

#[test]
#[ignore = "needs a cluster"]
fn undo_puts_back_what_a_killed_run_changed_and_who_owned_it() {
    let _alone = CORDONS.lock();
    let tier = Tier::new("undo", |_| ());
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "tier", "namespace": tier.namespace},
        "spec": {"minReplicas": 2, "maxReplicas": 4, "scaleTargetRef":
            {"apiVersion": "apps/v1", "kind": "Deployment", "name": "session-tier"}},
    });
    kubectl(&APPLY, &autoscaler.to_string());
    let node = tier.kubectl("get pods -l app=session-tier -o jsonpath={.items[0].spec.nodeName}");
    let objects = [
        "deployment/session-tier",
        "hpa/tier",
        &format!("node/{node}"),
    ];
    let before = objects.map(|object| state(&tier, object));

    let steps = format!("[{{scale: 3, wait: false}}, drain_node: {node}, hold: 10m]");
    let mut killed = tier.trial(&steps).spawn();
    killed.wait_for_event(is_stopping);
    tier.kubectl("wait deployment/session-tier --for=jsonpath={.spec.replicas}=3");
    signal(killed.pid(), Signal::KILL);
    for (object, before) in objects.iter().zip(&before) {
        assert_ne!(state(&tier, object)["spec"], before["spec"], "{object}");
    }

    let next = || tier.trial("[]").with(|it| it.arg("--dry-run")).run();
    let refused = next();
    undo_as_told(refused.exits(2).says("has not put it back"))
        .says("spec.maxReplicas is back from 3 to 4");
    for (object, before) in objects.iter().zip(&before) {
        // The node's controller takes a moment to remove the cordon's taint.
        wait_for("the taint to go", || {
            state(&tier, object)["spec"]["taints"]
                .is_null()
                .then_some(())
        });
        assert_eq!(state(&tier, object), *before, "{object}");
    }
    tier.assert_put_back(2);
    undo_as_told(&refused).says("nothing to put back");
    next().exits(0);
}

#[test]
#[ignore = "needs a cluster"]
fn a_deploy_during_a_run_or_after_it_meets_no_conflict_and_is_not_undone() {
    let tier = Tier::new("owners", |_| ());
    let owners = state(&tier, "deployment/session-tier")["owners"].take();
    let steps = format!(
        "[scale: 3, exec: kubectl {} < next.json, scale: 1, rollout: {{image: 'docker.io/library/drainproof:dev'}}]",
        APPLY.join(" ")
    );
    let next = redeploy(&tier, |next| {
        next["spec"]["replicas"] = json!(4);
        pod_spec(next)["terminationGracePeriodSeconds"] = json!(31);
    });
    let run = tier.trial(&steps).write("next.json", next).run();
    assert_eq!(run.report()["steps"].as_array().unwrap().len(), 4, "{run}");
    tier.assert_put_back(4);
    assert_eq!(state(&tier, "deployment/session-tier")["owners"], owners);
    kubectl(&APPLY, &redeploy(&tier, |_| ()));

    // A rollback brings back the annotations of the run's time, and with them a spent undo.
    tier.kubectl("rollout undo deployment/session-tier");
    let annotations = &tier.get("deployment/session-tier")["metadata"]["annotations"];
    assert!(annotations["drainproof/undo"].is_string(), "{annotations}");
    let next = tier.trial("[]").with(|it| it.arg("--dry-run")).run();
    next.exits(0);
}

#[test]
#[ignore = "needs a cluster"]
fn hpa_is_pinned_and_put_back() {
    let tier = Tier::new("hpa", |_| ());
    tier.kubectl("autoscale deployment/session-tier --min=2 --max=4");
    // The hold outlasts a sync, at which the HPA would raise the count to its minimum.
    let run = tier.trial("[scale: 1, hold: 20s]").run();
    assert_proven(&run);
    assert_eq!(run.report()["pods"].as_array().unwrap().len(), 2, "{run}");
    let bounds = tier.get("hpa/session-tier")["spec"].take();
    assert_eq!([&bounds["minReplicas"], &bounds["maxReplicas"]], [2, 4]);
}
