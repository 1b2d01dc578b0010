//! UDP players of `benches/arena`, by host ports and through a Service.

use serde_json::json;

use super::{APPLY, Tier, assert_cause, assert_proven, kubectl, pod_spec};
use crate::harness::repository;

#[test]
#[ignore = "needs a cluster"]
fn udp_matches_survive_a_rollout_on_host_ports_and_not_through_a_service_once_unready() {
    let tier = Tier::new("udp", |tier| {
        let field =
            |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        // With a host port, the new pod needs the other node.
        tier["spec"]["replicas"] = json!(1);
        tier["spec"]["template"]["metadata"]["labels"]["game"] = json!("arena");
        pod_spec(tier)["terminationGracePeriodSeconds"] = json!(30);
        pod_spec(tier)["containers"] = json!([{
            "name": "arena", "image": "arena:dev", "imagePullPolicy": "Never", "args": ["udp"],
            "ports": [{"containerPort": 7777, "hostPort": 7777, "protocol": "UDP"}],
            "readinessProbe": {"tcpSocket": {"port": 7777}, "periodSeconds": 1, "failureThreshold": 1},
            "env": [
                field("POD_NAME", "metadata.name"), field("NODE", "status.hostIP"),
                {"name": "URL", "value": "udp://$(NODE):7777"},
                {"name": "HOST", "value": "0.0.0.0"}, {"name": "PORT", "value": "7777"},
                {"name": "MATCH_MS", "value": "10000"},
            ],
        }]);
    });
    // Only this level allows a host port.
    let level = "pod-security.kubernetes.io/enforce=privileged";
    tier.kubectl(&format!(
        "label namespace {} {level} --overwrite",
        tier.namespace
    ));
    let service = json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"name": "arena", "namespace": tier.namespace},
        "spec": {"selector": {"game": "arena"}, "ports": [{"port": 7777, "protocol": "UDP"}]},
    });
    kubectl(&APPLY, &service.to_string());
    let play = |direct: bool| {
        (tier.trial("[rollout]"))
            .set("load={players: 24, ramp: 8s}")
            .set("match={length: 12s, silence: 3s}")
            .set("bot.url=udp://arena:7777")
            .set(&format!(
                "bot.script={}",
                repository("benches/arena/bot.lua").display()
            ))
            .set(&format!("bot.vars.direct={direct}"))
            .run()
    };
    assert_proven(&play(true));
    assert_cause(&play(false), "flow-moved");
}
