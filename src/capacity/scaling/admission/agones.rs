//! The rules of Agones for a FleetAutoscaler.

use super::Review;
use crate::capacity::scaling::agones::go_duration;
use crate::capacity::scaling::calendar::{self, Cron};
use crate::manifest::Document;
use crate::manifest::agones::{
    Endpoint, FleetAutoscalerSpec, FleetSpec, Policy, Schedule, Size, Store,
};
use crate::yaml;

const POLICIES: [&str; 7] = [
    "Buffer", "Webhook", "Counter", "List", "Schedule", "Chain", "Wasm",
];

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
