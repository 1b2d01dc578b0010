//! The rules for an HPA, a ScaledObject and a FleetAutoscaler, beyond what admission checks.

use promql_parser::parser::token::{T_AVG, T_LAND, T_LUNLESS, T_MAX, T_MIN};
use promql_parser::parser::{Expr, LabelModifier};

use super::Review;
use super::Severity::{Error, Warning};
use crate::capacity::scaling::{admission, promql};
use crate::manifest::agones::{FleetAutoscalerSpec, Store};
use crate::manifest::autoscaling::{HpaSpec, ScaledObjectSpec, TargetKind, Trigger};
use crate::manifest::{Document, Kind};
use crate::scenario::Gauges;

/// Words by which a query shows that it tells draining pods from the rest.
const EXCLUDES: [&str; 6] = [
    "drain",
    "terminat",
    "deletion",
    "ready",
    "accepting",
    "serving",
];
/// Words in the names of metrics that no session pod exports.
const NOT_PER_POD: [&str; 7] = [
    "queue",
    "ticket",
    "matchmak",
    "waiting",
    "pending",
    "agones_",
    "thundernetes_",
];

impl Review<'_> {
    pub(super) fn autoscaler(&mut self, workload: Option<&Document>, rival: Option<&Document>) {
        let document = self.document;
        if let Some(rival) = rival {
            let why = format!("{} manages the same workload", rival.title());
            self.report(
                Error,
                "two-autoscalers",
                "metadata.name",
                why,
                "keep one; a ScaledObject makes its own HPA",
            );
        }
        let named = |name: &String| {
            document
                .target()
                .is_some_and(|(_, target)| name.rsplit('/').next() == Some(target))
        };
        let unseen_tier =
            self.options.workloads.is_empty() || self.options.workloads.iter().any(named);
        if !workload.map_or(unseen_tier, |workload| {
            self.options.is_session_tier(workload)
        }) {
            return;
        }
        // A spec that cannot be read has its finding from admission.
        let _ = match document.kind {
            Kind::ScaledObject => document.spec().map(|spec| self.scaled_object(&spec)),
            Kind::FleetAutoscaler => document
                .spec()
                .map(|spec| self.fleet_autoscaler(&spec, workload)),
            _ => document.spec().map(|spec| self.hpa(&spec)),
        };
    }

    fn scales_on_cpu(&mut self, path: &str) {
        let why = "a session server fills with players long before its CPU or memory shows it, so this scales out late, and scales in under full pods";
        self.report(
            Warning,
            "scales-on-cpu",
            path,
            why,
            "scale on connections or matches",
        );
    }

    /// `holds` is the most players that the maximum at `path` leaves room for.
    pub(super) fn maximum(&mut self, path: &str, holds: Option<f64>) {
        let Some((peak, holds)) = self.options.peak.zip(holds.filter(|&holds| holds > 0.0)) else {
            return;
        };
        if holds < peak as f64 {
            let given = self
                .document
                .text(path)
                .and_then(|max| max.parse::<f64>().ok());
            let (max, origin) = given.map_or((100.0, " (the default)"), |max| (max, ""));
            let why = format!(
                "the maximum of {max}{origin} is room for {holds:.0} players, and the peak is {peak}"
            );
            let fix = format!(
                "set {path} to at least {}",
                (max * peak as f64 / holds).ceil()
            );
            self.report(Warning, "maximum-too-low", path, why, fix);
        }
    }

    fn per_pod(&self, target: Option<f64>) -> Option<f64> {
        self.options
            .per_pod
            .map(|players| players as f64)
            .or(target)
    }

    fn hpa(&mut self, spec: &HpaSpec) {
        if spec.metrics.iter().all(|metric| metric.is_resource()) && !self.document.is_patch() {
            self.scales_on_cpu("spec.metrics.0");
        }
        let target = spec.metrics.iter().find_map(|metric| {
            let source = metric
                .source()
                .filter(|source| source.target.kind == TargetKind::AverageValue)?;
            counts_players(source.name()).then_some(source.target.amount()? / 1e3)
        });
        self.maximum(
            "spec.maxReplicas",
            self.per_pod(target)
                .map(|each| each * f64::from(spec.max_replicas)),
        );
    }

    fn scaled_object(&mut self, spec: &ScaledObjectSpec) {
        let is_resource = |trigger: &Trigger| matches!(trigger.kind.as_str(), "cpu" | "memory");
        if let Some(at) = spec.triggers.iter().position(is_resource)
            && spec
                .triggers
                .iter()
                .all(|trigger| is_resource(trigger) || trigger.kind == "cron")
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
            self.report(
                Warning,
                "cooldown-has-no-effect",
                "spec.cooldownPeriod",
                why,
                fix,
            );
        }
        let mut target = None;
        for (at, trigger) in spec.triggers.iter().enumerate() {
            if let Some(query) = trigger
                .get("query")
                .filter(|_| trigger.kind == "prometheus")
            {
                self.query(
                    query,
                    trigger,
                    &format!("spec.triggers.{at}.metadata.query"),
                );
                let per_pod =
                    trigger.metric_type == TargetKind::AverageValue && counts_players(query);
                target = target.or(trigger.number("threshold").filter(|_| per_pod));
            }
        }
        self.maximum(
            "spec.maxReplicaCount",
            self.per_pod(target)
                .map(|each| each * f64::from(spec.max_replica_count)),
        );
    }

    fn query(&mut self, text: &str, trigger: &Trigger, path: &str) {
        let expr = match promql::parse(text) {
            Ok(expr) => expr,
            // Other servers take dialects of their own.
            Err(why) => {
                return self.report(
                    Warning,
                    "invalid-query",
                    path,
                    why,
                    "try the query on the server itself",
                );
            }
        };
        let parts = promql::parts(&expr);
        // A recording rule, which has a colon in its name, may hold anything.
        let per_pod = |name: &&str| {
            !name.contains(':') && !NOT_PER_POD.iter().any(|word| name.contains(word))
        };
        let Some(gauge) = parts
            .iter()
            .filter_map(|part| promql::metric_name(part))
            .find(per_pod)
        else {
            return;
        };
        let sound = format!("sum({gauge} unless on(pod) kube_pod_deletion_timestamp)");
        let outermost = parts.iter().find_map(|part| match part {
            Expr::Aggregate(aggregate) => Some(aggregate),
            _ => None,
        });
        let one_series = outermost.is_some_and(|aggregate| match &aggregate.modifier {
            Some(LabelModifier::Include(names)) => !names
                .labels
                .iter()
                .any(|name| name == "pod" || name == "instance"),
            _ => true,
        });
        if !one_series {
            let why = "the query gives a series for each pod, and KEDA fails on more than one";
            return self.report(
                Warning,
                "query-gives-many-series",
                path,
                why,
                format!("give the total, as in {sound}"),
            );
        }
        let averages = matches!(&expr, Expr::Aggregate(a) if matches!(a.op.id(), T_AVG | T_MAX | T_MIN) && matches!(*a.expr, Expr::VectorSelector(_)));
        if averages && trigger.metric_type == TargetKind::AverageValue {
            let why = "KEDA divides the result by `threshold` to get the replicas, so the query must give the total, not one pod's share";
            return self.report(
                Warning,
                "query-is-not-a-total",
                path,
                why,
                format!("use {sound}, or set `metricType: Value`"),
            );
        }
        let filters = parts
            .iter()
            .any(|part| matches!(part, Expr::Binary(b) if matches!(b.op.id(), T_LAND | T_LUNLESS)));
        if !filters
            && !EXCLUDES
                .iter()
                .any(|word| text.to_lowercase().contains(word))
        {
            let why = "players on draining pods count as demand while those pods do not count as replicas, so each rollout and scale-in asks for extra pods";
            self.report(
                Warning,
                "query-counts-draining-pods",
                path,
                why,
                format!("leave them out, as in {sound}"),
            );
        }
    }

    fn fleet_autoscaler(&mut self, spec: &FleetAutoscalerSpec, fleet: Option<&Document>) {
        let fleet_spec = fleet
            .filter(|fleet| !fleet.is_patch())
            .and_then(|fleet| fleet.spec().ok());
        if let Some(error) =
            fleet_spec.and_then(|spec| admission::missing_key(self.document, &spec))
        {
            self.add(
                Error,
                "invalid-policy",
                &error,
                "declare it under the Fleet's spec.template.spec".into(),
            );
        }
        let policy = &spec.policy;
        match (
            policy.kind.as_str(),
            &policy.buffer,
            &policy.counter,
            &policy.list,
        ) {
            ("Schedule", ..)
                if policy.schedule.as_ref().is_some_and(|s| {
                    s.between.end.is_some() || !s.active_period.duration.is_empty()
                }) =>
            {
                let why = "outside its window a lone Schedule does nothing, so the Fleet stays at its last size";
                self.report(
                    Warning,
                    "schedule-without-fallback",
                    "spec.policy.type",
                    why,
                    "put it in a Chain, before the everyday policy",
                );
            }
            ("Buffer", Some(buffer), ..) => {
                let holds = self
                    .per_pod(None)
                    .map(|each| each * f64::from(buffer.max_replicas));
                self.maximum("spec.policy.buffer.maxReplicas", holds);
            }
            ("Counter", _, Some(counter), _)
                if Gauges::default().counts_players(Store::Counter, &counter.key) =>
            {
                self.maximum(
                    "spec.policy.counter.maxCapacity",
                    Some(counter.max_capacity as f64),
                );
            }
            ("List", .., Some(list))
                if Gauges::default().counts_players(Store::List, &list.key) =>
            {
                self.maximum(
                    "spec.policy.list.maxCapacity",
                    Some(list.max_capacity as f64),
                );
            }
            _ => {}
        }
    }
}

/// Whether a metric's name suggests that its unit is one player.
fn counts_players(name: &str) -> bool {
    let has = |word: &&str| name.to_lowercase().contains(word);
    ["connection", "player", "ccu", "client", "user"]
        .iter()
        .any(has)
        && !NOT_PER_POD.iter().any(has)
}
