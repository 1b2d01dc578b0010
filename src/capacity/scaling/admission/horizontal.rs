//! The rules of Kubernetes for an HPA, and of KEDA for a ScaledObject.

use std::collections::HashSet;

use promql_parser::parser::value::ValueType;

use super::{Problem, Review};
use crate::capacity::scaling::calendar::{self, Cron};
use crate::capacity::scaling::promql;
use crate::manifest::autoscaling::{
    Behavior, HpaSpec, MetricKind, ScaledObjectSpec, TargetKind, Trigger,
};
use crate::manifest::{Document, Kind};
use crate::yaml::{self, Node, Value};

const HPA_V1: &str = "scaleTargetRef minReplicas maxReplicas targetCPUUtilizationPercentage";
const HPA_V2: &str = "scaleTargetRef minReplicas maxReplicas metrics behavior";
const SCALED_OBJECT: &str = "scaleTargetRef minReplicaCount maxReplicaCount idleReplicaCount \
    pollingInterval cooldownPeriod initialCooldownPeriod advanced fallback triggers";
const HPA_CONFIG: &str = "spec.advanced.horizontalPodAutoscalerConfig";

/// An HPA needs the request only for a utilization. KEDA's webhook asks for it with any target.
pub fn missing_request(autoscaler: &Document, workload: &Document) -> Option<Problem> {
    let (path, metrics) = if autoscaler.kind == Kind::ScaledObject {
        let triggers = autoscaler.spec::<ScaledObjectSpec>().ok()?.triggers;
        (
            "spec.triggers",
            triggers.iter().filter_map(Trigger::resource).collect(),
        )
    } else {
        let mut metrics = autoscaler.spec::<HpaSpec>().ok()?.metrics_in_force();
        metrics.retain(|metric| metric.target_kind == TargetKind::Utilization);
        ("spec.metrics", metrics)
    };
    let pod = workload.pod().ok()?;
    let mut requests = metrics
        .iter()
        .map(|it| pod.request(&it.name, it.container.as_deref()));
    Some(Problem {
        rule: "missing-request",
        error: autoscaler.node.error(path, requests.find_map(Result::err)?),
        fix: "set `resources.requests` on every container that it measures, sidecars too".into(),
    })
}

impl Review<'_> {
    /// A strict API server rejects any other field, and a lenient one drops it.
    fn fields(&mut self, known: &str) {
        let known: Vec<_> = known.split(' ').collect();
        for entry in self.node.get("spec").map_or(&[][..], Node::entries) {
            if !known.contains(&entry.key.as_str()) {
                let why = yaml::unknown("field", &entry.key, &known);
                self.refuse(
                    &format!("spec.{}", entry.key),
                    &why,
                    "correct it, or remove it",
                );
            }
        }
    }

    pub(super) fn hpa(&mut self, spec: &HpaSpec, version: &str) {
        self.fields(if version.ends_with("/v1") {
            HPA_V1
        } else {
            HPA_V2
        });
        let (min, max) = (spec.min_replicas.unwrap_or(1), spec.max_replicas);
        self.range(
            (min.into(), max.into()),
            "spec",
            ["minReplicas", "maxReplicas"],
        );
        let mut kinds = spec.metrics.iter().map(|metric| metric.kind);
        if min == 0 && !kinds.any(|kind| matches!(kind, MetricKind::External | MetricKind::Object))
        {
            let why = "can be 0 only with an External or Object metric";
            self.refuse("spec.minReplicas", why, "set it to 1 or more");
        }
        if self.node.get("spec.scaleTargetRef.kind").is_none() {
            self.refuse(
                "spec.scaleTargetRef.kind",
                "is missing",
                "give the workload's",
            );
        }
        self.behavior(spec.behavior.as_ref(), "spec.behavior");
    }

    fn behavior(&mut self, behavior: Option<&Behavior>, path: &str) {
        let Some(behavior) = behavior else { return };
        for (direction, rules) in [
            ("scaleUp", &behavior.scale_up),
            ("scaleDown", &behavior.scale_down),
        ] {
            let at = |key: &str| format!("{path}.{direction}.{key}");
            if rules.stabilization_window_seconds > Some(3600) {
                let path = at("stabilizationWindowSeconds");
                self.refuse(&path, "is more than 3600", "set it to 3600 or less");
            }
            for (nth, policy) in rules.policies.iter().enumerate() {
                let at = |key| at(&format!("policies.{nth}.{key}"));
                if !(1..=1800).contains(&policy.period_seconds) {
                    self.refuse(
                        &at("periodSeconds"),
                        "is out of range",
                        "set it from 1 to 1800",
                    );
                }
                if policy.value == 0 {
                    let fix = "use `selectPolicy: Disabled` to stop scaling";
                    self.refuse(&at("value"), "must be above 0", fix);
                }
            }
        }
    }

    pub(super) fn scaled_object(&mut self, spec: &ScaledObjectSpec) {
        self.fields(SCALED_OBJECT);
        let (min, max) = (spec.min_replica_count, spec.max_replica_count);
        self.range(
            (min.into(), max.into()),
            "spec",
            ["minReplicaCount", "maxReplicaCount"],
        );
        if spec.idle_replica_count >= Some(min) {
            let why = "must be less than minReplicaCount";
            self.refuse("spec.idleReplicaCount", why, "lower it, or remove it");
        }
        if spec.triggers.is_empty() {
            self.refuse("spec.triggers", "is empty", "add a trigger");
        } else if spec.triggers.iter().all(Trigger::is_resource) {
            let why = "needs a trigger other than cpu and memory";
            if min == 0 {
                self.refuse(
                    "spec.minReplicaCount",
                    &format!("0 {why}"),
                    "set it to 1 or more",
                );
            }
            if spec.fallback.is_some() {
                self.refuse("spec.fallback", why, "remove it");
            }
        }
        let length = |path: &str| self.node.get(path).and_then(Node::text).map(str::len);
        let own = length("metadata.name").unwrap_or(0);
        let hpa = length(&format!("{HPA_CONFIG}.name")).unwrap_or("keda-hpa-".len() + own);
        if own.max(hpa) > 63 {
            let why = "is too long for KEDA";
            self.refuse("metadata.name", why, "keep it within 54 characters");
        }
        let config = &spec.advanced.horizontal_pod_autoscaler_config;
        self.behavior(config.behavior.as_ref(), &format!("{HPA_CONFIG}.behavior"));
        let mut names = HashSet::new();
        for (at, trigger) in spec.triggers.iter().enumerate() {
            let path = format!("spec.triggers.{at}");
            if trigger
                .name
                .as_ref()
                .is_some_and(|name| !names.insert(name))
            {
                self.refuse(&format!("{path}.name"), "is used twice", "rename one");
            }
            self.trigger(trigger, &path);
        }
    }

    fn trigger(&mut self, trigger: &Trigger, path: &str) {
        let at = |key: &str| format!("{path}.{key}");
        let metadata = &at("metadata");
        for entry in self.node.get(metadata).map_or(&[][..], Node::entries) {
            if let Value::Scalar { text, plain: true } = &entry.node.value
                && (text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok())
            {
                let path = format!("{metadata}.{}", entry.key);
                let fix = format!("write it in quotes: \"{text}\"");
                self.refuse(&path, "KEDA takes only strings here", &fix);
            }
        }
        if trigger.use_cached_metrics && (trigger.is_resource() || trigger.kind == "cron") {
            let why = format!("KEDA refuses it on a {} trigger", trigger.kind);
            self.refuse(&at("useCachedMetrics"), &why, "remove it");
        }
        if trigger.metric_type == Some(TargetKind::Utilization) && !trigger.is_resource() {
            let why = "Utilization is only for cpu and memory";
            self.refuse(&at("metricType"), why, "use AverageValue");
        }
        match trigger.kind.as_str() {
            "prometheus" => self.prometheus(trigger, metadata),
            "cron" => self.cron(trigger, metadata),
            "cpu" | "memory" if trigger.get("type").is_some() => {
                let fix = "move it to `metricType`, beside the trigger's `type`";
                self.refuse(&at("metadata.type"), "KEDA 2.18 removed it", fix);
            }
            "cpu" | "memory" if trigger.resource().is_none() => {
                let why = "needs a `metricType`, and a `metadata.value` above 0";
                let fix =
                    "give Utilization with a whole percentage, or AverageValue with a quantity";
                self.refuse(path, why, fix);
            }
            _ => {}
        }
    }

    fn prometheus(&mut self, trigger: &Trigger, path: &str) {
        let at = |key| format!("{path}.{key}");
        if trigger.get("serverAddress").is_none() {
            let why = "a prometheus trigger needs `serverAddress`";
            let fix = "add `serverAddress: http://prometheus.NAMESPACE.svc:9090`";
            self.report("missing-server-address", path, why, fix);
        }
        // A formula over several triggers brings a target of its own.
        let formula = self.node.get("spec.advanced.scalingModifiers.formula");
        if formula.is_none() && trigger.number("threshold") <= Some(0.0) {
            let fix =
                "set it to the players that one pod should hold; it is a count, not a percentage";
            self.refuse(&at("threshold"), "must be a number above 0", fix);
        }
        match trigger.get("query").map(promql::parse) {
            None => self.refuse(&at("query"), "is missing", "give one for the tier's total"),
            Some(Ok(query)) if query.value_type() != ValueType::Vector => {
                let why = "gives a scalar or a range, and KEDA reads only an instant vector";
                self.refuse(&at("query"), why, "put a scalar inside vector()");
            }
            _ => {}
        }
        let key = "activationThreshold";
        if trigger.get(key).is_some() && trigger.number(key).is_none() {
            self.refuse(&at(key), "is not a number", "correct the value");
        }
    }

    fn cron(&mut self, trigger: &Trigger, path: &str) {
        let at = |key| format!("{path}.{key}");
        let text = |key| trigger.get(key).unwrap_or("");
        if text("timezone").is_empty() {
            self.refuse(
                &at("timezone"),
                "is missing",
                "give one such as Europe/Berlin",
            );
        }
        self.accept(calendar::zone(text("timezone")), path, "timezone");
        for key in ["start", "end"] {
            if text(key).starts_with('@') {
                self.refuse(&at(key), "KEDA takes no @ shorthand", "write five fields");
            }
            self.accept(Cron::new(text(key), jiff::tz::TimeZone::UTC), path, key);
        }
        if text("start") == text("end") {
            self.refuse(&at("end"), "is the same as `start`", "make the window last");
        }
        if !matches!(text("desiredReplicas").parse::<u32>(), Ok(1..)) {
            let fix = "set it to the floor for the window";
            self.refuse(
                &at("desiredReplicas"),
                "must be a whole number above 0",
                fix,
            );
        }
    }
}
