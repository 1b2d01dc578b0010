use super::*;
use crate::manifest::documents;

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: game}
spec:
  selector: {matchLabels: {app: game}}
  template:
    spec:
      terminationGracePeriodSeconds: 360
      containers:
        - name: game
          image: studio/game:1
          ports: [{name: ws, containerPort: 7777}]
          readinessProbe: {httpGet: {path: /ready, port: ws}}
          livenessProbe: {httpGet: {path: /healthz, port: 7777}}
";

const SCALED_OBJECT: &str = "\
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: game}
spec:
  scaleTargetRef: {name: game}
  minReplicaCount: 2
  maxReplicaCount: 80
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus:9090
        query: sum(connections unless on(pod) draining == 1)
        threshold: \"700\"
    - type: cron
      metadata: {timezone: Europe/Berlin, start: 0 18 * * *, end: 0 23 * * *, desiredReplicas: \"9\"}
";

const FLEET: &str = "\
apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: game}
spec:
  template:
    spec:
      ports: [{name: ws, containerPort: 7777, protocol: TCP}]
      counters: {rooms: {capacity: 20}}
      template: {spec: {containers: [{name: game, image: studio/game:1}]}}
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {name: game}
spec:
  fleetName: game
  policy: POLICY
";

const BUFFER: &str = "{type: Buffer, buffer: {bufferSize: 5, maxReplicas: 50}}";

/// Each finding as `severity rule line`.
fn found(text: &str) -> Vec<String> {
    let brief = |f: &Finding| format!("{:?} {} {}", f.severity, f.rule, f.line);
    findings(text, 300).iter().map(brief).collect()
}

fn findings(text: &str, match_seconds: u64) -> Vec<Finding> {
    let options = Options {
        match_length: Duration::from_secs(match_seconds),
        peak: Some(52_000),
        per_pod: None,
        workloads: Vec::new(),
        now: "2027-01-01T00:00:00Z".parse().unwrap(),
    };
    review(&documents("game.yaml", text).unwrap(), &options)
}

#[track_caller]
fn check(base: &str, cases: &[(&str, &str, &str)]) {
    assert_eq!(found(base), [""; 0]);
    for (old, new, expected) in cases {
        assert!(base.contains(old), "{old}");
        assert_eq!(
            found(&base.replacen(old, new, 1)).join(", "),
            *expected,
            "{new}"
        );
    }
}

#[test]
fn each_mistake_in_a_deployment_is_found_on_its_line() {
    let image = "image: studio/game:1";
    let with = |field: &str| format!("{image}\n          {field}");
    check(
        DEPLOYMENT,
        &[
            ("360", "299", "Error grace-too-short 8"),
            (
                "      terminationGracePeriodSeconds: 360\n",
                "",
                "Error grace-too-short 7",
            ),
            ("360", "\"360\"", "Error invalid-field 8"),
            ("360", "6m", "Error invalid-field 8"),
            ("apps/v1", "extensions/v1beta1", "Error removed-api 1"),
            (
                image,
                &with(
                    "command: [npm, start]\n          lifecycle: {preStop: {sleep: {seconds: 5}}}",
                ),
                "Warning shell-as-pid-1 12",
            ),
            (
                image,
                &with("terminationGracePeriodSeconds: 600"),
                "Error misplaced-field 12",
            ),
            (
                image,
                &with("preStop: {sleep: {seconds: 5}}"),
                "Error misplaced-field 12",
            ),
            (
                "      containers:",
                "      lifecycle: {}\n      containers:",
                "Error misplaced-field 9",
            ),
            (
                image,
                &with("lifecycle: {preStop: {sleep: {seconds: 400}}}"),
                "Error invalid-hook 12",
            ),
            (
                image,
                &with(
                    "lifecycle: {preStop: {exec: {command: [drain, '$(P)']}}}\n          env: [{name: P, value: 1}]",
                ),
                "Error invalid-hook 12",
            ),
            (
                image,
                &with("lifecycle: {preStop: {tcpSocket: {port: 1}}}"),
                "Error invalid-hook 12",
            ),
            (
                image,
                &with("command: [sh, -c, 'setup && server']"),
                "Warning shell-as-pid-1 12",
            ),
            (
                "/healthz",
                "/ready",
                "Warning liveness-on-readiness-path 14",
            ),
            (
                "readinessProbe",
                "startupProbe",
                "Warning no-readiness-probe 10",
            ),
            (
                "  template:",
                "  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}}\n  template:",
                "Error invalid-field 6",
            ),
        ],
    );
}

#[test]
fn what_could_be_sound_raises_no_alarm() {
    let image = "image: studio/game:1";
    let with = |field: &str| format!("{image}\n          {field}");
    check(
        DEPLOYMENT,
        &[
            ("360", "300", ""),
            ("360", "900", ""),
            ("7777}]", "7777, protocol: UDP}]", ""),
            (
                image,
                &with("lifecycle: {preStop: {sleep: {seconds: 330}}}"),
                "",
            ),
            (
                image,
                &with("command: [sh, -c, 'setup && exec server']"),
                "",
            ),
        ],
    );
    let hasty = DEPLOYMENT.replace("360", "30");
    assert_eq!(
        found(&hasty.replace("studio/game", "quay.io/prometheus/prometheus")),
        ["Warning not-a-session-tier 3"]
    );
    assert_eq!(
        found(&hasty.replace(
            "{name: game}",
            "{name: shop, annotations: {drainproof/holds-matches: 'false'}}"
        )),
        [""; 0]
    );
    assert_eq!(
        found("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: game}\nspec: {replicas: 3}"),
        [""; 0]
    );
    assert_eq!(
        found("apiVersion: v1\nkind: ConfigMap\ndata: {rule: '{{ .Values.x }}'}"),
        [""; 0]
    );
}

#[test]
fn each_mistake_in_a_scaled_object_is_found_on_its_line() {
    let query = "sum(connections unless on(pod) draining == 1)";
    check(
        SCALED_OBJECT,
        &[
            (
                "        serverAddress: http://prometheus:9090\n",
                "",
                "Error missing-server-address 10",
            ),
            ("\"700\"", "700", "Error invalid-policy 13"),
            ("\"700\"", "\"70%\"", "Error invalid-policy 13"),
            ("Count: 2", "Count: 90", "Error invalid-policy 6"),
            ("Europe/Berlin", "CEST", "Error invalid-policy 15"),
            ("0 23 * * *", "0 18 * * *", "Error invalid-policy 15"),
            (
                "Count: 2",
                "Count: 2\n  cooldownPeriod: 600",
                "Warning cooldown-has-no-effect 7",
            ),
            ("Count: 2", "Count: 0\n  cooldownPeriod: 600", ""),
            ("80", "60", "Warning maximum-too-low 7"),
            (
                query,
                "sum(connections)",
                "Warning query-counts-draining-pods 12",
            ),
            (query, "avg(connections)", "Warning query-is-not-a-total 12"),
            (
                query,
                "100 * (sum(connections) / count(up))",
                "Warning query-is-not-a-total 12",
            ),
            (query, "max(sum by (replica) (ready_players))", ""),
            (query, "avg(ready_players) * count(up)", ""),
            (
                query,
                "scalar(sum(ready_players))",
                "Error invalid-policy 12",
            ),
            ("0 18 * * *", "0 18 * * fri-sun", "Error invalid-policy 15"),
            ("\"9\"", "\"9.5\"", "Error invalid-policy 15"),
            ("maxReplicaCount", "maxReplicas", "Error invalid-policy 7"),
            (
                "type: cron",
                "type: cron\n      useCachedMetrics: true",
                "Error invalid-policy 15",
            ),
            (
                "type: cron",
                "type: cron\n      metricType: Utilization",
                "Error invalid-policy 15",
            ),
            (
                "game}",
                &format!("{}}}", "g".repeat(55)),
                "Error invalid-policy 3",
            ),
            (query, "connections", "Warning query-gives-many-series 12"),
            (query, "sum(connections", "Warning invalid-query 12"),
            (query, "sum(rate(matchmaker_tickets_total[1m]))", ""),
        ],
    );
    let hpa = "---\napiVersion: autoscaling/v1\nkind: HorizontalPodAutoscaler\nmetadata: {name: game}\n\
        spec: {scaleTargetRef: {kind: Deployment, name: game}, maxReplicas: 9}";
    assert_eq!(
        found(&format!("{SCALED_OBJECT}{hpa}")),
        ["Error two-autoscalers 19", "Warning scales-on-cpu 20"]
    );
}

#[test]
fn a_suggested_query_keeps_all_of_the_users() {
    let query = r#"ceil(sum(rate(messages{pod=~"a\\.b"}[1m])) / 5) or vector(0)"#;
    let manifest = SCALED_OBJECT.replace("sum(connections unless on(pod) draining == 1)", query);
    let filtered = "[1m]) unless on (namespace, pod) kube_pod_deletion_timestamp";
    let expected = format!("leave them out, as in {}", query.replace("[1m])", filtered));
    assert_eq!(findings(&manifest, 300)[0].fix, expected);
}

#[test]
fn scaling_on_cpu_needs_every_request_and_a_trigger_that_keda_takes() {
    let tier = DEPLOYMENT.replace("ports:", "resources: {limits: {cpu: 1}}\n          ports:");
    let keda = "apiVersion: keda.sh/v1alpha1\nkind: ScaledObject\nspec: {scaleTargetRef: {name: game}, \
        minReplicaCount: 1, triggers: [{type: cpu, metricType: Utilization, metadata: {value: '60'}}]}";
    let hpa = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\n\
        spec: {scaleTargetRef: {kind: Deployment, name: game}, maxReplicas: 9}";
    let sidecar = "      initContainers: [{name: logs, restartPolicy: Always}]\n      containers:";
    let limited = "kind: LimitRange\n---\napiVersion: apps/v1";
    for (autoscaler, edits, expected) in [
        (keda, &[][..], ""),
        (keda, &[("Count: 1", "Count: 0")], "invalid-policy"),
        (keda, &[("metricType: Utilization, ", "")], "invalid-policy"),
        (
            keda,
            &[("{value", "{type: Utilization, value")],
            "invalid-policy",
        ),
        (
            keda,
            &[("{value", "{containerName: gane, value")],
            "missing-request",
        ),
        (hpa, &[], ""),
        (hpa, &[("/v2", "/v2beta1")], "removed-api"),
        (
            hpa,
            &[("9}", "9, targetCPUUtilizationPercentage: 50}")],
            "invalid-policy",
        ),
        (hpa, &[("9}", "9, minReplicas: 0}")], "invalid-policy"),
        (hpa, &[("      containers:", sidecar)], "missing-request"),
        (
            hpa,
            &[("      containers:", sidecar), ("Always", "null")],
            "",
        ),
        (
            hpa,
            &[
                ("      containers:", sidecar),
                ("apiVersion: apps/v1", limited),
            ],
            "",
        ),
    ] {
        let text = format!("{tier}---\n{autoscaler}");
        let text = edits
            .iter()
            .fold(text, |text, (old, new)| text.replace(old, new));
        let errors = findings(&text, 300)
            .into_iter()
            .filter(|it| it.severity == Severity::Error);
        assert_eq!(
            errors.map(|it| it.rule).collect::<String>(),
            expected,
            "{edits:?}"
        );
    }
}

#[test]
fn any_pod_template_is_reviewed_and_a_service_beside_a_fleet_is_only_named() {
    let hasty = DEPLOYMENT.replace("360", "30");
    let other = hasty
        .replace("apps/v1", "example.com/v1")
        .replace("template:", "servers:");
    assert_eq!(found(&other), ["Error grace-too-short 8"]);
    let beside = format!(
        "{}---\n{}",
        hasty.replace("game", "chat"),
        FLEET.replace("POLICY", BUFFER)
    );
    assert_eq!(found(&beside), ["Note not-a-session-tier 3"]);
    let long = findings(&DEPLOYMENT.replace("360", "900"), 700);
    assert_eq!(long[0].rule, "grace-beyond-cluster-autoscaler");
}

#[test]
fn a_fleet_needs_no_grace_unless_it_can_be_evicted() {
    check(
        &FLEET.replace("POLICY", BUFFER),
        &[
            (
                "      counters",
                "      eviction: {safe: Always}\n      counters",
                "Error grace-too-short 10",
            ),
            (", protocol: TCP", "", "Warning udp-port 7"),
            (
                "ws, containerPort: 7777, protocol: TCP",
                "game, containerPort: 7777",
                "",
            ),
        ],
    );
}

#[test]
fn every_kind_of_policy_is_validated() {
    let schedule = |settings: &str| {
        format!(
            "{{type: Chain, chain: [{{id: a, type: Schedule, schedule: {{{settings}, policy: {BUFFER}}}}}]}}"
        )
    };
    assert_eq!(
        found(&FLEET.replace(
            "POLICY",
            &schedule("activePeriod: {startCron: 0 18 * * 5, duration: 1h30m}")
        )),
        [""; 0]
    );
    for policy in [
        "{type: buffer}",
        "{type: Buffer}",
        "{type: Buffer, buffer: {bufferSize: 20%, maxReplicas: 50}}",
        "{type: Buffer, buffer: {bufferSize: 5, minReplicas: 2, maxReplicas: 50}}",
        "{type: Counter, counter: {key: rooms, bufferSize: 0, maxCapacity: 50}}",
        "{type: List, list: {key: rooms, bufferSize: 5, maxCapacity: 50}}",
        "{type: Webhook, webhook: {url: 'http://a', service: {name: a}}}",
        "{type: Wasm, wasm: {from: {url: {url: 'http://a'}}, hash: 'sha256:00'}}",
        "{type: Chain, chain: [{id: a, type: Chain}]}",
        &schedule("between: {end: '2026-01-01T00:00:00Z'}"),
        &schedule("activePeriod: {startCron: 'TZ=UTC 0 18 * * 5'}"),
        &schedule("activePeriod: {startCron: 0 18 * * 5, duration: 2d}"),
    ] {
        assert_eq!(
            found(&FLEET.replace("POLICY", policy)),
            ["Error invalid-policy 16"],
            "{policy}"
        );
    }
}

#[test]
fn lists_are_opened_and_templates_and_misspelt_kinds_are_refused() {
    let error = documents("a.yaml", &DEPLOYMENT.replace("Deployment", "deployment")).unwrap_err();
    assert!(error.to_string().starts_with("a.yaml:2: kind"), "{error}");
    let item = DEPLOYMENT.replace("360", "30").replace('\n', "\n  ");
    assert_eq!(
        found(&format!("apiVersion: v1\nkind: List\nitems:\n- {item}")),
        ["Error grace-too-short 11"]
    );
    for action in [
        "{{ .Values.grace }}",
        "\"{{ .Values.grace }}\"",
        "360\n      {{- if .Values.more }}",
    ] {
        let error = documents("chart.yaml", &DEPLOYMENT.replace("360", action)).unwrap_err();
        assert!(error.to_string().contains("render it first"), "{error}");
    }
}

#[test]
fn a_service_that_carries_udp_to_a_session_tier_is_a_warning() {
    let tier = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: game}\nspec:\n  template:\n    \
        metadata: {labels: {app: game, a.b/c: d}}\n    spec: {containers: [{name: game, image: studio/game, readinessProbe: {tcpSocket: {port: 80}}}]}\n";
    let text = tier.to_owned()
        + "---\napiVersion: v1\nkind: Service\nspec:\n  selector: {a.b/c: d}\n  ports:\n  - {port: 80}\n  - {port: 7777, protocol: UDP}\n";
    assert_eq!(
        found(&text),
        [found(tier), vec!["Warning udp-through-service 15".into()]].concat()
    );
    let unprobed = |text: &str| found(&text.replace("readinessProbe", "startupProbe"));
    assert_eq!(unprobed(&text), unprobed(tier));
    for (old, new) in [
        ("UDP", "TCP"),
        ("selector: {a.b/c: d}", "selector: {a.b/c: d, app: relay}"),
        ("selector: {a.b/c: d}", "selector: {}"),
        (
            "selector: {a.b/c: d}",
            "selector: {a.b/c: d}\n  clusterIP: None",
        ),
    ] {
        assert_eq!(found(&text.replace(old, new)), found(tier), "{new}");
    }
}
