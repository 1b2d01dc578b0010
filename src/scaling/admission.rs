//! What a platform would reject in a manifest, or accept and then be unable to act on.

use jiff::Timestamp;

use super::agones::go_duration;
use super::calendar::{self, Cron};
use crate::manifest::agones::{
    Endpoint, FleetAutoscalerSpec, FleetSpec, Policy, Schedule, Size, Store,
};
use crate::manifest::autoscaling::{Behavior, HpaSpec, ScaledObjectSpec, Trigger};
use crate::manifest::{Document, Kind};
use crate::yaml::{self, Node, Value};

const POLICIES: [&str; 7] = [
    "Buffer", "Webhook", "Counter", "List", "Schedule", "Chain", "Wasm",
];

#[derive(Clone, Debug)]
pub struct Problem {
    /// The name under which `lint` reports it.
    pub rule: &'static str,
    pub error: yaml::Error,
    pub fix: String,
}

/// Everything that is wrong with an autoscaler, or with the bounds of a GameServerBuild.
pub fn problems(document: &Document, now: Timestamp) -> Vec<Problem> {
    let mut review = Review {
        node: &document.node,
        now,
        problems: Vec::new(),
    };
    if document.kind.is_autoscaler() && document.target().is_none() {
        let path = if document.kind == Kind::FleetAutoscaler {
            "spec.fleetName"
        } else {
            "spec.scaleTargetRef.name"
        };
        review.refuse(path, "is missing", "name the workload to scale");
    }
    let read = match document.kind {
        Kind::HorizontalPodAutoscaler => document.spec().map(|spec| review.hpa(&spec)),
        Kind::ScaledObject => document.spec().map(|spec| review.scaled_object(&spec)),
        Kind::FleetAutoscaler => (document.spec())
            .map(|spec: FleetAutoscalerSpec| review.policy(&spec.policy, "spec.policy", &[])),
        Kind::GameServerBuild => review.build(),
        _ => Ok(()),
    };
    if let Err(error) = read {
        review.problems.push(Problem {
            rule: "invalid-policy",
            error,
            fix: "correct the value".into(),
        });
    }
    review.problems
}

/// A Counter or List policy whose key the Fleet's servers do not have.
pub fn missing_key(autoscaler: &Document, fleet: &FleetSpec) -> Option<yaml::Error> {
    let spec: FleetAutoscalerSpec = autoscaler.spec().ok()?;
    spec.policy.all().into_iter().find_map(|policy| {
        let (store, key) = match policy.kind.as_str() {
            "Counter" => (Store::Counter, &policy.counter.as_ref()?.key),
            "List" => (Store::List, &policy.list.as_ref()?.key),
            _ => return None,
        };
        let message = format!(
            "the Fleet's template declares no {} `{key}`",
            policy.kind.to_lowercase()
        );
        (fleet.template.spec.get(store, key).is_none())
            .then(|| autoscaler.node.error("spec.policy", message))
    })
}

struct Review<'a> {
    node: &'a Node,
    now: Timestamp,
    problems: Vec<Problem>,
}

impl Review<'_> {
    fn report(&mut self, rule: &'static str, path: &str, why: &str, fix: &str) {
        let (error, fix) = (self.node.error(path, why), fix.to_owned());
        self.problems.push(Problem { rule, error, fix });
    }

    fn refuse(&mut self, path: &str, why: &str, fix: &str) {
        self.report("invalid-policy", path, why, fix);
    }

    fn require(&mut self, holds: bool, path: &str, key: &str, why: &str, fix: &str) {
        if !holds {
            self.refuse(&format!("{path}.{key}"), why, fix);
        }
    }

    fn accept<T>(&mut self, result: Result<T, String>, path: &str, key: &str) {
        if let Err(why) = result {
            self.refuse(&format!("{path}.{key}"), &why, "correct the value");
        }
    }

    fn range(&mut self, (min, max): (i64, i64), path: &str, keys: [&str; 2]) {
        let [min_key, max_key] = keys;
        self.require(
            max >= 1,
            path,
            max_key,
            "must be given, and at least 1",
            &format!("set {max_key}"),
        );
        let why = format!("{min} is more than {max_key}, which is {max}");
        self.require(
            min <= max || max < 1,
            path,
            min_key,
            &why,
            &format!("raise {max_key}"),
        );
    }

    fn build(&mut self) -> Result<(), yaml::Error> {
        let number = |path| Ok::<u32, yaml::Error>(self.node.decode_at(path)?.unwrap_or(0));
        let (standing_by, max) = (number("spec.standingBy")?, number("spec.max")?);
        self.require(
            standing_by <= max,
            "spec",
            "standingBy",
            &format!("{standing_by} is more than max, which is {max}"),
            "raise max",
        );
        Ok(())
    }

    fn hpa(&mut self, spec: &HpaSpec) {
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

    fn scaled_object(&mut self, spec: &ScaledObjectSpec) {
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

    /// `outer` holds the types of the policies around this one.
    fn policy(&mut self, policy: &Policy, path: &str, outer: &[&str]) {
        let kind = policy.kind.as_str();
        if !POLICIES.contains(&kind) {
            return self.refuse(
                &format!("{path}.type"),
                &yaml::unknown("policy type", kind, &POLICIES),
                "correct the type",
            );
        }
        if outer.contains(&kind) || (kind == "Chain" && !outer.is_empty()) {
            let why = format!("a {kind} cannot be inside a {}", outer[outer.len() - 1]);
            return self.refuse(
                &format!("{path}.type"),
                &why,
                "list the policies in one Chain",
            );
        }
        let path = &format!("{path}.{}", kind.to_lowercase());
        let outer = &[outer, &[kind]].concat();
        let given = match kind {
            "Buffer" => policy.buffer.as_ref().map(|buffer| {
                let range = (buffer.min_replicas.into(), buffer.max_replicas.into());
                self.buffer(
                    buffer.buffer_size,
                    range,
                    path,
                    ["minReplicas", "maxReplicas"],
                );
            }),
            "Counter" | "List" => if kind == "List" {
                &policy.list
            } else {
                &policy.counter
            }
            .as_ref()
            .map(|policy| {
                let range = (policy.min_capacity, policy.max_capacity);
                self.buffer(
                    policy.buffer_size,
                    range,
                    path,
                    ["minCapacity", "maxCapacity"],
                );
            }),
            "Webhook" => policy
                .webhook
                .as_ref()
                .map(|endpoint| self.endpoint(endpoint, path)),
            "Wasm" => policy.wasm.as_ref().map(|wasm| {
                self.endpoint(&wasm.from.url, &format!("{path}.from.url"));
                let is_digest =
                    |hash: &String| hash.len() == 64 && hash.bytes().all(|b| b.is_ascii_hexdigit());
                self.require(
                    wasm.hash.as_ref().is_none_or(is_digest),
                    path,
                    "hash",
                    "is not 64 hex digits",
                    "give the bare SHA-256, with no `sha256:` before it",
                );
            }),
            "Schedule" => policy.schedule.as_ref().map(|schedule| {
                self.schedule(schedule, path);
                self.policy(&schedule.policy, &format!("{path}.policy"), outer);
            }),
            _ => policy.chain.first().map(|_| {
                let mut ids = std::collections::HashSet::new();
                for (at, entry) in policy.chain.iter().enumerate() {
                    let path = format!("{path}.{at}");
                    let unique = entry.id.is_empty() || ids.insert(&entry.id);
                    self.require(
                        unique,
                        &path,
                        "id",
                        "is used twice",
                        "give each entry an id of its own",
                    );
                    self.policy(entry, &path, outer);
                }
            }),
        };
        if given.is_none() {
            self.refuse(
                path,
                "is missing",
                &format!("give the settings of the {kind} policy"),
            );
        }
    }

    fn buffer(&mut self, size: Size, (min, max): (i64, i64), path: &str, keys: [&str; 2]) {
        self.range((min, max), path, keys);
        let [min_key, max_key] = keys;
        match size {
            Size::Count(size) => {
                self.require(
                    size > 0,
                    path,
                    "bufferSize",
                    "must be above 0",
                    "set it to 1 or more",
                );
                self.require(
                    max >= size,
                    path,
                    max_key,
                    "is less than bufferSize",
                    &format!("set it to {size} or more"),
                );
                self.require(
                    min == 0 || min >= size,
                    path,
                    min_key,
                    "is less than bufferSize",
                    &format!("set it to 0, or to {size} or more"),
                );
            }
            Size::Percent(share) => {
                self.require(
                    (1..=99).contains(&share),
                    path,
                    "bufferSize",
                    "is out of range",
                    "set it from 1% to 99%",
                );
                self.require(
                    min >= 1,
                    path,
                    min_key,
                    "must be at least 1 with a percentage buffer",
                    "set it to 1 or more",
                );
            }
        }
    }

    fn endpoint(&mut self, endpoint: &Endpoint, path: &str) {
        let one = endpoint.url.is_some() != endpoint.service.is_some();
        self.require(
            one,
            path,
            "url",
            "exactly one of `url` and `service` must be given",
            "keep one",
        );
        if let Some(url) = &endpoint.url {
            self.accept(
                url::Url::parse(url).map_err(|why| format!("is not a URL: {why}")),
                path,
                "url",
            );
        }
    }

    fn schedule(&mut self, schedule: &Schedule, path: &str) {
        let (between, period) = (&schedule.between, &schedule.active_period);
        if let Some(end) = between.end {
            self.require(
                end >= self.now,
                path,
                "between.end",
                "is in the past",
                "move it, or remove the schedule",
            );
            self.require(
                between.start <= Some(end),
                path,
                "between.end",
                "is before `start`",
                "move it",
            );
        }
        self.accept(
            calendar::zone(&period.timezone),
            path,
            "activePeriod.timezone",
        );
        if !period.start_cron.is_empty() {
            self.accept(
                Cron::new(&period.start_cron, jiff::tz::TimeZone::UTC),
                path,
                "activePeriod.startCron",
            );
        }
        if !period.duration.is_empty() {
            self.accept(go_duration(&period.duration), path, "activePeriod.duration");
        }
    }
}
