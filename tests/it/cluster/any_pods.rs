//! Pods that a custom resource owns, several workloads at once, and deploys that others start.
//!
//! The tests named `long_` take too long for `.ci/run`, and `.ci/long-runs` runs them.

use std::collections::BTreeSet;

use drainproof::history::StepKind;

use super::*;

/// nginx, which passes `/ADDRESS/PATH` on to the game server at that address.
const PROXY: &str = r#"cat >/tmp/nginx.conf <<'END'
daemon off; pid /tmp/nginx.pid; events {}
http {
  access_log off; client_body_temp_path /tmp/a; proxy_temp_path /tmp/b;
  fastcgi_temp_path /tmp/c; uwsgi_temp_path /tmp/d; scgi_temp_path /tmp/e;
  server {
    listen 7000;
    location ~ ^/([0-9.:]+)/(.*) {
      proxy_pass http://$1/$2$is_args$args; proxy_http_version 1.1;
      proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
    }
  }
}
END
exec nginx -e stderr -c /tmp/nginx.conf"#;
/// At SIGTERM nginx drops its connections, and at SIGQUIT it waits for them.
const FINISH: &str = "sleep 3; kill -QUIT 1; while [ -e /tmp/nginx.pid ]; do sleep 0.2; done";

impl Tier {
    fn apply(&self, object: &Value) {
        kubectl(
            &["-n", &self.namespace, "apply", "-f", "-"],
            &object.to_string(),
        );
    }

    /// A copy of the session tier under another name, after `change` has had its container.
    fn beside(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let text = self.manifest.to_string().replace("session-tier", name);
        let mut workload = serde_json::from_str(&text).unwrap();
        change(&mut pod_spec(&mut workload)["containers"][0]);
        self.apply(&workload);
        self.kubectl(&format!("rollout status deployment/{name} --timeout=120s"));
    }

    fn with(&self, other: &str, steps: &str) -> Trial {
        let workloads = format!("[deployment/session-tier, deployment/{other}]");
        (self.trial(steps).set("fleet.kubernetes.workers.count=1"))
            .set(&format!("fleet.kubernetes.workloads={workloads}"))
    }

    fn proxy(&self, is_sound: bool) {
        self.apply(
            &json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "proxy"},
                           "spec": {"selector": {"app": "proxy"}, "ports": [{"port": 7000}]}}),
        );
        self.beside("proxy", |container| {
            let hook = json!({"preStop": {"exec": {"command": ["sh", "-c", FINISH]}}});
            *container = json!({
                "name": "nginx", "image": "nginx:test", "command": ["sh", "-c", PROXY],
                "readinessProbe": {"tcpSocket": {"port": 7000}, "periodSeconds": 1},
                "lifecycle": is_sound.then_some(hook),
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            });
        });
    }

    fn through_proxy(&self, steps: &str) -> Trial {
        let script = fs::read_to_string(repository("bots/racer.lua")).unwrap();
        let dial = r#"bot.connect((seat.url:gsub("^ws://", "ws://proxy:7000/"))"#;
        assert!(script.contains("bot.connect(seat.url"));
        (self.with("proxy", steps).set("bot.script=proxied.lua"))
            .write("proxied.lua", script.replace("bot.connect(seat.url", dial))
    }
}

fn is_rollout(event: &Event) -> bool {
    matches!(
        event,
        Event::StepStarted {
            kind: StepKind::Rollout,
            ..
        }
    )
}

/// The workloads of the pods on which matches were lost.
fn losing_workloads(run: &Run) -> Vec<String> {
    let report = run.report();
    let pods = report["pods"].as_array().unwrap().iter();
    let losing = pods.filter(|pod| pod["lost"] != 0);
    let mut names = Vec::from_iter(losing.map(|pod| pod["workload"].as_str().unwrap().to_owned()));
    names.dedup();
    names
}

#[test]
#[ignore = "needs a cluster"]
fn a_sound_proxy_passes_and_a_cut_is_tied_to_the_proxy_pod_that_made_it() {
    let tier = Tier::new("proxy", drain_on_sigterm);
    let roll = |steps| tier.through_proxy(steps).run();
    tier.proxy(true);
    let run = roll("[{rollout: {}, workload: proxy}, rollout]");
    assert_proven(&run);
    run.says("deployment/proxy (container nginx)");

    tier.proxy(false);
    let run = roll("[{rollout: {}, workload: proxy}]");
    let report = run.exits(1).report();
    let lost = report["lost_matches"].as_array().unwrap().iter();
    let in_play = lost.filter(|it| !it["seen"].as_str().unwrap().contains("before the start"));
    let blamed = BTreeSet::from_iter(in_play.map(|it| {
        let pod = it["pod"].as_str().unwrap();
        (it["cause"].as_str().unwrap(), pod.starts_with("proxy-"))
    }));
    assert_eq!(blamed, [("connection-cut", true)].into(), "{run}");
}

#[test]
#[ignore = "needs a cluster"]
fn long_a_broken_game_is_not_blamed_on_its_proxy_and_a_node_drain_takes_both() {
    let _alone = CORDONS.lock();
    let tier = Tier::new("behind", |_| ());
    let trial = |steps: &str| tier.through_proxy(steps);
    tier.proxy(true);
    let node = tier.kubectl("get pods -l app=matchmaker -o jsonpath={.items[0].spec.nodeName}");
    let run = trial(&format!("[drain_node: {node}]")).run();
    run.says(&format!("spared: {}/matchmaker-", tier.namespace));
    for pod in run.report()["pods"].as_array().unwrap() {
        assert_eq!(pod["node"] == *node, !pod["stopping_s"].is_null(), "{pod}");
    }

    tier.kubectl(r#"patch deployment/session-tier -p {"spec":{"template":{"spec":{"terminationGracePeriodSeconds":1}}}}"#);
    let run = trial("[rollout]").set("match.length=8s").run();
    run.exits(1);
    assert_eq!(losing_workloads(&run), ["deployment/session-tier"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_switch_to_green_that_deletes_blue_passes() {
    let tier = Tier::new("colours", drain_on_sigterm);
    tier.beside("green", |_| ());
    let run = tier
        .with("green", "[exec: kubectl delete deployment session-tier]")
        .run();
    assert_proven(&run);
    run.says("exec kubectl delete")
        .says("took over from deployment/session-tier");
}

/// The test stands in for the resource's controller, which updates its pods in place.
#[test]
#[ignore = "needs a cluster"]
fn an_awaited_update_in_place_of_a_custom_resources_pods_passes_under_the_view_role() {
    let tier = Tier::new("custom", |tier| {
        drain_on_sigterm(tier);
        tier["spec"]["replicas"] = json!(0);
    });
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size",
                       "labelSelectorPath": ".status.selector"});
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    tier.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "arenas.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Arena", "plural": "arenas"},
                 "versions": [{"name": "v1", "served": true, "storage": true, "subresources": {"scale": scale},
                               "schema": {"openAPIV3Schema": schema}}]},
    }));
    tier.kubectl("wait crd/arenas.example.com --for=condition=Established");
    tier.apply(
        &json!({"apiVersion": "example.com/v1", "kind": "Arena", "metadata": {"name": "eu"},
                       "spec": {"size": 2}, "status": {"selector": "app=arena"}}),
    );
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Arena", "name": "eu", "controller": true,
                       "uid": tier.get("arena/eu")["metadata"]["uid"]});
    for name in ["eu-0", "eu-1"] {
        let metadata =
            json!({"name": name, "labels": {"app": "arena"}, "ownerReferences": [owner]});
        let spec = &tier.manifest["spec"]["template"]["spec"];
        tier.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    }
    let dry_run = tier
        .trial("[scale: 1]")
        .set("fleet.kubernetes.workload=arena/eu");
    (dry_run
        .with(|command| command.arg("--dry-run"))
        .run()
        .exits(0))
    .says("arena/eu (2 replicas, container server,");

    tier.kubectl("create serviceaccount viewer");
    let viewer = format!("--serviceaccount={}:viewer", tier.namespace);
    tier.kubectl(&format!(
        "create rolebinding viewer --clusterrole=view {viewer}"
    ));
    let token = tier.kubectl("create token viewer");
    let kubeconfig = Tier::kubeconfig(|it| it["users"][0]["user"] = json!({"token": token.trim()}));
    let address = tier.kubectl("get pods -l app=matchmaker -o jsonpath={.items[0].status.podIP}");
    let trial = (tier.trial("[await: rollout]"))
        .set(&format!("bot.url=ws://{address}:7000/queue"))
        .set("fleet.kubernetes.workers=null")
        .set("fleet.kubernetes.workload=null")
        .set("fleet.kubernetes.selector=app=arena")
        .set("assume=[new-version]");
    let mut run = with_kubeconfig(trial, &kubeconfig).spawn();
    run.wait_for_event(is_rollout);
    for name in ["eu-0", "eu-1"] {
        tier.kubectl(&format!(
            "set image pod/{name} server=docker.io/library/drainproof:dev"
        ));
        let restarts = "--for=jsonpath={.status.containerStatuses[0].restartCount}=1";
        tier.kubectl(&format!("wait pod/{name} --timeout=120s {restarts}"));
        tier.kubectl(&format!(
            "wait pod/{name} --timeout=120s --for=condition=Ready"
        ));
    }
    let run = run.finish();
    assert_proven(&run);
    let replaced = |name: &str| (name.to_owned(), StoppedBy::Replacement);
    assert_eq!(stopped(&run), ["eu-0", "eu-1"].map(replaced));
}

#[test]
#[ignore = "needs a cluster"]
fn long_pods_named_by_label_are_restarted_one_after_another() {
    let tier = Tier::new("selector", drain_on_sigterm);
    let trial = (tier
        .trial("[rollout]")
        .set("fleet.kubernetes.workload=null"))
    .set("fleet.kubernetes.selector=app=session-tier");
    let run = trial.run();
    assert_proven(&run);
    assert_eq!(stopped(&run).len(), 2);
}
