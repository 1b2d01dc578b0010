//! The specs of a HorizontalPodAutoscaler and of a KEDA ScaledObject.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::Quantity;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HpaSpec {
    pub min_replicas: Option<u32>,
    pub max_replicas: u32,
    pub metrics: Vec<Metric>,
    pub behavior: Option<Behavior>,
    /// The only metric of `autoscaling/v1`.
    #[serde(rename = "targetCPUUtilizationPercentage")]
    target_cpu: Option<u32>,
}

impl HpaSpec {
    /// With none given, it scales on 80% of the CPU request.
    pub fn metrics_in_force(&self) -> Vec<Metric> {
        if !self.metrics.is_empty() {
            return self.metrics.clone();
        }
        let target = self.target_cpu.unwrap_or(80).into();
        vec![Metric::resource(
            "cpu",
            None,
            TargetKind::Utilization,
            target,
        )]
    }
}

/// One thing that an HPA scales on.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenMetric")]
pub struct Metric {
    pub kind: MetricKind,
    /// Of the gauge or of the resource.
    pub name: String,
    pub selector: LabelSelector,
    pub container: Option<String>,
    pub target_kind: TargetKind,
    /// In thousandths, or in percent for `Utilization`.
    pub target: f64,
}

impl Metric {
    fn resource(name: &str, container: Option<&str>, target_kind: TargetKind, target: f64) -> Self {
        Self {
            kind: MetricKind::Resource,
            name: name.into(),
            selector: LabelSelector::default(),
            container: container.map(str::to_owned),
            target_kind,
            target,
        }
    }

    pub fn is_resource(&self) -> bool {
        matches!(
            self.kind,
            MetricKind::Resource | MetricKind::ContainerResource
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum MetricKind {
    Pods,
    External,
    Object,
    Resource,
    ContainerResource,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenMetric {
    #[serde(rename = "type")]
    kind: MetricKind,
    pods: Option<MetricSource>,
    external: Option<MetricSource>,
    object: Option<MetricSource>,
    resource: Option<MetricSource>,
    container_resource: Option<MetricSource>,
}

#[derive(Deserialize)]
struct MetricSource {
    #[serde(default)]
    name: String,
    container: Option<String>,
    metric: Option<Named>,
    target: MetricTarget,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    selector: Option<LabelSelector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MetricTarget {
    #[serde(rename = "type")]
    kind: TargetKind,
    value: Option<Quantity>,
    average_value: Option<Quantity>,
    average_utilization: Option<u32>,
}

impl TryFrom<WrittenMetric> for Metric {
    type Error = &'static str;

    fn try_from(written: WrittenMetric) -> Result<Self, Self::Error> {
        use MetricKind::*;
        let source = match written.kind {
            Pods => written.pods,
            External => written.external,
            Object => written.object,
            Resource => written.resource,
            ContainerResource => written.container_resource,
        };
        let source = source.ok_or("needs the block that its `type` names")?;
        let target = match (source.target.kind, written.kind) {
            (TargetKind::AverageValue, _) => source.target.average_value.map(|it| it.0),
            (TargetKind::Value, External | Object) => source.target.value.map(|it| it.0),
            (TargetKind::Utilization, Resource | ContainerResource) => {
                source.target.average_utilization.map(f64::from)
            }
            _ => return Err("takes no target of this type; use AverageValue"),
        };
        let target = target.filter(|&target| target > 0.0);
        let (name, selector) = source
            .metric
            .map_or((source.name, None), |it| (it.name, it.selector));
        Ok(Self {
            kind: written.kind,
            name,
            selector: selector.unwrap_or_default(),
            container: source.container,
            target_kind: source.target.kind,
            target: target.ok_or("needs the value that its target's `type` names, above 0")?,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum TargetKind {
    Value,
    #[default]
    AverageValue,
    Utilization,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Behavior {
    pub scale_up: Rules,
    pub scale_down: Rules,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rules {
    pub stabilization_window_seconds: Option<u32>,
    pub select_policy: Select,
    pub policies: Vec<Rate>,
    pub tolerance: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Select {
    #[default]
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rate {
    #[serde(rename = "type")]
    pub unit: RateUnit,
    pub value: u32,
    pub period_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum RateUnit {
    Pods,
    Percent,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScaledObjectSpec {
    pub min_replica_count: u32,
    pub max_replica_count: u32,
    pub idle_replica_count: Option<u32>,
    pub polling_interval: u32,
    pub cooldown_period: u32,
    pub initial_cooldown_period: u32,
    pub advanced: Advanced,
    pub fallback: Option<Fallback>,
    pub triggers: Vec<Trigger>,
}

impl Default for ScaledObjectSpec {
    fn default() -> Self {
        Self {
            min_replica_count: 0,
            max_replica_count: 100,
            idle_replica_count: None,
            polling_interval: 30,
            cooldown_period: 300,
            initial_cooldown_period: 0,
            advanced: Advanced::default(),
            fallback: None,
            triggers: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Advanced {
    pub horizontal_pod_autoscaler_config: HpaConfig,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HpaConfig {
    pub behavior: Option<Behavior>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fallback {
    pub failure_threshold: u32,
    pub replicas: u32,
    #[serde(default)]
    pub behavior: FallbackBehavior,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FallbackBehavior {
    #[default]
    #[serde(alias = "scalingModifiers")]
    Static,
    CurrentReplicas,
    CurrentReplicasIfHigher,
    CurrentReplicasIfLower,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: Option<String>,
    pub metric_type: Option<TargetKind>,
    #[serde(default)]
    pub use_cached_metrics: bool,
    #[serde(default)]
    pub metadata: BTreeMap<String, Option<String>>,
}

impl Trigger {
    pub fn is_resource(&self) -> bool {
        matches!(self.kind.as_str(), "cpu" | "memory")
    }

    /// What KEDA makes of a cpu or a memory trigger. None for any other, and for one that it refuses.
    pub fn resource(&self) -> Option<Metric> {
        let (kind, value) = (self.metric_type?, self.get("value")?);
        let target = match kind {
            TargetKind::Utilization => value.parse::<u32>().ok()?.into(),
            TargetKind::AverageValue => Quantity::try_from(value.to_owned()).ok()?.0,
            TargetKind::Value => return None,
        };
        let metric = Metric::resource(&self.kind, self.get("containerName"), kind, target);
        (self.is_resource() && target > 0.0).then_some(metric)
    }

    /// A setting that is given and not empty.
    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.metadata.get(key)?.as_deref()?.trim();
        (!value.is_empty()).then_some(value)
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
    }
}
