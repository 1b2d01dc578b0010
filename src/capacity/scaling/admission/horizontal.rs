//! The rules of Kubernetes for an HPA, and of KEDA for a ScaledObject.

use super::Review;
use crate::capacity::scaling::calendar::{self, Cron};
use crate::manifest::autoscaling::{Behavior, HpaSpec, ScaledObjectSpec, Trigger};
use crate::yaml::{Node, Value};

impl Review<'_> {
    pub(super) fn hpa(&mut self, spec: &HpaSpec) {
        let min = spec.min_replicas.unwrap_or(1);
        self.range(
            (min.into(), spec.max_replicas.into()),
            "spec",
            ["minReplicas", "maxReplicas"],
        );
        for (at, metric) in spec.metrics.iter().enumerate() {
            let complete = metric
                .source()
                .is_some_and(|source| source.target.amount().is_some());
            let why = "needs the block that its `type` names, with a target above 0";
            self.require(
                complete,
                "spec.metrics",
                &at.to_string(),
                why,
                "give the target's value, averageValue or averageUtilization",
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
            let path = format!("{path}.{direction}");
            let window = rules.stabilization_window_seconds <= Some(3600);
            self.require(
                window,
                &path,
                "stabilizationWindowSeconds",
                "is more than 3600",
                "set it to 3600 or less",
            );
            for (at, policy) in rules.policies.iter().enumerate() {
                let path = format!("{path}.policies.{at}");
                let period = (1..=1800).contains(&policy.period_seconds);
                self.require(
                    period,
                    &path,
                    "periodSeconds",
                    "is out of range",
                    "set it from 1 to 1800",
                );
                self.require(
                    policy.value > 0,
                    &path,
                    "value",
                    "must be above 0",
                    "use `selectPolicy: Disabled` to stop scaling",
                );
            }
        }
    }

    pub(super) fn scaled_object(&mut self, spec: &ScaledObjectSpec) {
        let min = spec.min_replica_count;
        self.range(
            (min.into(), spec.max_replica_count.into()),
            "spec",
            ["minReplicaCount", "maxReplicaCount"],
        );
        let idle = spec.idle_replica_count.is_none_or(|idle| idle < min);
        self.require(
            idle,
            "spec",
            "idleReplicaCount",
            "must be less than minReplicaCount",
            "lower it, or remove it",
        );
        self.require(
            !spec.triggers.is_empty(),
            "spec",
            "triggers",
            "is empty",
            "add a trigger",
        );
        let behavior = spec
            .advanced
            .horizontal_pod_autoscaler_config
            .behavior
            .as_ref();
        self.behavior(
            behavior,
            "spec.advanced.horizontalPodAutoscalerConfig.behavior",
        );
        for (at, trigger) in spec.triggers.iter().enumerate() {
            self.trigger(trigger, &format!("spec.triggers.{at}.metadata"));
        }
    }

    fn trigger(&mut self, trigger: &Trigger, path: &str) {
        for entry in self.node.get(path).map_or(&[][..], Node::entries) {
            if let Value::Scalar { text, plain: true } = &entry.node.value {
                let is_text = text.parse::<f64>().is_err() && text.parse::<bool>().is_err();
                self.require(
                    is_text,
                    path,
                    &entry.key,
                    "KEDA takes only strings here",
                    &format!("write it in quotes: \"{text}\""),
                );
            }
        }
        let positive = |key| trigger.number(key).is_some_and(|number| number > 0.0);
        let text = |key| trigger.get(key).unwrap_or("");
        match trigger.kind.as_str() {
            "prometheus" => {
                if text("serverAddress").is_empty() {
                    let fix = "add `serverAddress: http://prometheus.NAMESPACE.svc:9090`";
                    self.report(
                        "missing-server-address",
                        path,
                        "a prometheus trigger needs `serverAddress`",
                        fix,
                    );
                }
                // A formula over several triggers brings a target of its own.
                let has_target = positive("threshold")
                    || self
                        .node
                        .get("spec.advanced.scalingModifiers.formula")
                        .is_some();
                self.require(has_target, path, "threshold", "must be a number above 0", "set it to the players that one pod should hold; it is a count, not a percentage");
                self.require(
                    !text("query").is_empty(),
                    path,
                    "query",
                    "is missing",
                    "give a query for the tier's total",
                );
                let activation = text("activationThreshold").is_empty()
                    || trigger.number("activationThreshold").is_some();
                self.require(
                    activation,
                    path,
                    "activationThreshold",
                    "is not a number",
                    "correct the value",
                );
            }
            "cron" => {
                self.require(
                    !text("timezone").is_empty(),
                    path,
                    "timezone",
                    "is missing",
                    "give one such as Europe/Berlin",
                );
                self.accept(calendar::zone(text("timezone")), path, "timezone");
                for key in ["start", "end"] {
                    let shorthand = text(key).starts_with('@');
                    self.require(
                        !shorthand,
                        path,
                        key,
                        "KEDA takes no @ shorthand",
                        "write five fields",
                    );
                    self.accept(Cron::new(text(key), jiff::tz::TimeZone::UTC), path, key);
                }
                self.require(
                    text("start") != text("end"),
                    path,
                    "end",
                    "is the same as `start`",
                    "make the window last",
                );
                self.require(
                    positive("desiredReplicas"),
                    path,
                    "desiredReplicas",
                    "must be a number above 0",
                    "set it to the floor for the window",
                );
            }
            "cpu" => self.require(
                !["", "0"].contains(&text("value")),
                path,
                "value",
                "must be above 0",
                "give the target",
            ),
            _ => {}
        }
    }
}
