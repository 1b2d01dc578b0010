//! The rules of Agones for a FleetAutoscaler.

use super::{Problem, Review};
use crate::capacity::scaling::calendar::{self, Cron, go_duration};
use crate::manifest::Document;
use crate::manifest::agones::{Endpoint, FleetAutoscalerSpec, FleetSpec, Policy, Schedule, Size};
use crate::yaml;

const POLICIES: [&str; 7] = [
    "Buffer", "Webhook", "Counter", "List", "Schedule", "Chain", "Wasm",
];

/// A Counter or List policy whose key the Fleet's servers do not have.
pub fn missing_key(autoscaler: &Document, fleet: &Document) -> Option<Problem> {
    let spec: FleetAutoscalerSpec = autoscaler.spec().ok()?;
    let stores = fleet.spec::<FleetSpec>().ok()?.template.spec;
    let mut read = spec.policy.all().into_iter().filter_map(Policy::capacity);
    let (store, policy) = read.find(|(store, policy)| stores.get(*store, &policy.key).is_none())?;
    let store = format!("{store:?}").to_lowercase();
    let why = format!("the Fleet's template declares no {store} `{}`", policy.key);
    Some(Problem {
        rule: "invalid-policy",
        error: autoscaler.node.error("spec.policy", why),
        fix: "declare it under the Fleet's spec.template.spec".into(),
    })
}

impl Review<'_> {
    /// `outer` holds the types of the policies around this one.
    pub(super) fn policy(&mut self, policy: &Policy, path: &str, outer: &[&str]) {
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
            "Counter" | "List" => policy.capacity().map(|(_, policy)| {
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
                if !wasm.hash.as_ref().is_none_or(is_digest) {
                    let fix = "give the bare SHA-256, with no `sha256:` before it";
                    self.refuse(&format!("{path}.hash"), "is not 64 hex digits", fix);
                }
            }),
            "Schedule" => policy.schedule.as_ref().map(|schedule| {
                self.schedule(schedule, path);
                self.policy(&schedule.policy, &format!("{path}.policy"), outer);
            }),
            _ => policy.chain.first().map(|_| {
                let mut ids = std::collections::HashSet::new();
                for (at, entry) in policy.chain.iter().enumerate() {
                    let path = format!("{path}.{at}");
                    if !entry.id.is_empty() && !ids.insert(&entry.id) {
                        let fix = "give each entry an id of its own";
                        self.refuse(&format!("{path}.id"), "is used twice", fix);
                    }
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
        let (key, why, fix) = match size {
            Size::Count(..1) => (
                "bufferSize",
                "must be above 0",
                "set it to 1 or more".into(),
            ),
            Size::Count(size) if max < size => (
                max_key,
                "is less than bufferSize",
                format!("set it to {size} or more"),
            ),
            Size::Count(size) if min != 0 && min < size => (
                min_key,
                "is less than bufferSize",
                format!("set it to 0, or to {size} or more"),
            ),
            Size::Percent(..1 | 100..) => (
                "bufferSize",
                "is out of range",
                "set it from 1% to 99%".into(),
            ),
            Size::Percent(_) if min < 1 => (
                min_key,
                "must be at least 1 with a percentage buffer",
                "set it to 1 or more".into(),
            ),
            _ => return,
        };
        self.refuse(&format!("{path}.{key}"), why, &fix);
    }

    fn endpoint(&mut self, endpoint: &Endpoint, path: &str) {
        if endpoint.url.is_some() == endpoint.service.is_some() {
            let why = "exactly one of `url` and `service` must be given";
            self.refuse(&format!("{path}.url"), why, "keep one");
        }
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
            let path = format!("{path}.between.end");
            if end < self.now {
                self.refuse(&path, "is in the past", "move it, or remove the schedule");
            } else if between.start > Some(end) {
                self.refuse(&path, "is before `start`", "move it");
            }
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
