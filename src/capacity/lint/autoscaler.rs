//! The rules for an HPA, a ScaledObject and a FleetAutoscaler, beyond what admission checks.

use super::Review;
use super::query::counts_players;
use crate::manifest::agones::{FleetAutoscalerSpec, Schedule};
use crate::manifest::autoscaling::{HpaSpec, Metric, ScaledObjectSpec, TargetKind, Trigger};
use crate::manifest::{Document, Kind};
use crate::scenario::Gauges;

impl Review<'_> {
    /// `is_tier` is whether its workload holds matches, if that is among the documents.
    pub(super) fn autoscaler(&mut self, is_tier: Option<bool>, rival: Option<&Document>) {
        let (document, names) = (self.document, &self.options.workloads);
        if let Some(rival) = rival {
            let why = format!("{} manages the same workload", rival.title());
            let fix = "keep one; a ScaledObject makes its own HPA";
            self.error("two-autoscalers", "metadata.name", &why, fix);
        }
        let target = document.target().map(|(_, name)| name);
        let is_named = names.iter().any(|name| name.rsplit('/').next() == target);
        if !is_tier.unwrap_or(names.is_empty() || is_named) {
            return;
        }
        // A spec that cannot be read has its finding from admission.
        let _ = match document.kind {
            Kind::ScaledObject => document.spec().map(|spec| self.scaled_object(&spec)),
            Kind::FleetAutoscaler => document.spec().map(|spec| self.fleet_autoscaler(&spec)),
            _ => document.spec().map(|spec| self.hpa(&spec)),
        };
    }

    fn scales_on_cpu(&mut self, path: &str) {
        let why = "a session server fills with players long before its CPU or memory shows it, so this scales out late, and scales in under full pods";
        let fix = "scale on connections or matches";
        self.warn("scales-on-cpu", path, why, fix);
    }

    /// `max` is the maximum at `path`, and `target` the players for each pod if the manifest tells.
    pub(super) fn most_pods(&mut self, path: &str, max: u32, target: Option<f64>) {
        if let Some(each) = self.options.per_pod.map(|it| it as f64).or(target) {
            self.maximum(path, max.into(), each);
        }
    }

    /// Each unit of `max` is room for `each` players.
    fn maximum(&mut self, path: &str, max: f64, each: f64) {
        let holds = max * each;
        if let Some(peak) = self
            .options
            .peak
            .filter(|&peak| 0.0 < holds && holds < peak as f64)
        {
            let origin = self.document.text(path).map_or(" (the default)", |_| "");
            let why = format!(
                "the maximum of {max}{origin} is room for {holds:.0} players, and the peak is {peak}"
            );
            let fix = format!("set {path} to at least {}", (peak as f64 / each).ceil());
            self.warn("maximum-too-low", path, &why, &fix);
        }
    }

    fn hpa(&mut self, spec: &HpaSpec) {
        if spec.metrics.iter().all(Metric::is_resource) && !self.document.is_patch() {
            self.scales_on_cpu("spec.metrics.0");
        }
        let players = spec.metrics.iter().find(|metric| {
            metric.target_kind == TargetKind::AverageValue && counts_players(&metric.name)
        });
        let target = players.map(|metric| metric.target / 1e3);
        self.most_pods("spec.maxReplicas", spec.max_replicas, target);
    }

    fn scaled_object(&mut self, spec: &ScaledObjectSpec) {
        let sees_no_players = |it: &Trigger| it.is_resource() || it.kind == "cron";
        if let Some(at) = spec.triggers.iter().position(Trigger::is_resource)
            && spec.triggers.iter().all(sees_no_players)
        {
            self.scales_on_cpu(&format!("spec.triggers.{at}"));
        }
        if self.document.node.get("spec.cooldownPeriod").is_some()
            && spec.min_replica_count > 0
            && spec.idle_replica_count.is_none()
        {
            let why =
                "cooldownPeriod only delays scaling to zero, and minReplicaCount rules that out";
            let fix = "remove it; scale-in is held by advanced.horizontalPodAutoscalerConfig.behavior.scaleDown.stabilizationWindowSeconds";
            self.warn("cooldown-has-no-effect", "spec.cooldownPeriod", why, fix);
        }
        let mut target = None;
        for (at, trigger) in spec.triggers.iter().enumerate() {
            if let ("prometheus", Some(query)) = (trigger.kind.as_str(), trigger.get("query")) {
                let per_pod = trigger.metric_type.unwrap_or_default() == TargetKind::AverageValue;
                let path = format!("spec.triggers.{at}.metadata.query");
                self.query(query, per_pod, &path);
                if per_pod && counts_players(query) {
                    target = target.or(trigger.number("threshold"));
                }
            }
        }
        self.most_pods("spec.maxReplicaCount", spec.max_replica_count, target);
    }

    fn fleet_autoscaler(&mut self, spec: &FleetAutoscalerSpec) {
        let policy = &spec.policy;
        let ends =
            |it: &Schedule| it.between.end.is_some() || !it.active_period.duration.is_empty();
        if policy.kind == "Schedule" && policy.schedule.as_deref().is_some_and(ends) {
            let why = "outside its window a lone Schedule does nothing, so the Fleet stays at its last size";
            let fix = "put it in a Chain, before the everyday policy";
            self.warn("schedule-without-fallback", "spec.policy.type", why, fix);
        } else if let ("Buffer", Some(buffer)) = (policy.kind.as_str(), &policy.buffer) {
            self.most_pods("spec.policy.buffer.maxReplicas", buffer.max_replicas, None);
        } else if let Some((store, capacity)) = policy.capacity()
            && Gauges::default().counts_players(store, &capacity.key)
        {
            let path = format!("spec.policy.{}.maxCapacity", policy.kind.to_lowercase());
            self.maximum(&path, capacity.max_capacity as f64, 1.0);
        }
    }
}
