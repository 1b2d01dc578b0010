//! The specs of a HorizontalPodAutoscaler and of a KEDA ScaledObject.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Quantity;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HpaSpec {
    pub min_replicas: Option<u32>,
    pub max_replicas: u32,
    pub metrics: Vec<MetricSpec>,
    pub behavior: Option<Behavior>,
    /// The only metric of `autoscaling/v1`.
    #[serde(rename = "targetCPUUtilizationPercentage")]
    pub target_cpu: Option<u32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricSpec {
    #[serde(rename = "type")]
    pub kind: MetricKind,
    pods: Option<MetricSource>,
    external: Option<MetricSource>,
    object: Option<MetricSource>,
    resource: Option<MetricSource>,
    container_resource: Option<MetricSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum MetricKind {
    Pods,
    External,
    Object,
    Resource,
    ContainerResource,
}

impl MetricSpec {
    /// The block that `type` names.
    pub fn source(&self) -> Option<&MetricSource> {
        match self.kind {
            MetricKind::Pods => self.pods.as_ref(),
            MetricKind::External => self.external.as_ref(),
            MetricKind::Object => self.object.as_ref(),
            MetricKind::Resource => self.resource.as_ref(),
            MetricKind::ContainerResource => self.container_resource.as_ref(),
        }
    }

    pub fn is_resource(&self) -> bool {
        matches!(
            self.kind,
            MetricKind::Resource | MetricKind::ContainerResource
        )
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct MetricSource {
    name: Option<String>,
    metric: Option<Named>,
    pub target: MetricTarget,
}

#[derive(Clone, Debug, Deserialize)]
struct Named {
    name: String,
}

impl MetricSource {
    /// Of the gauge or of the resource.
    pub fn name(&self) -> &str {
        let gauge = self.metric.as_ref().map(|metric| metric.name.as_str());
        gauge.or(self.name.as_deref()).unwrap_or("")
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricTarget {
    #[serde(rename = "type")]
    pub kind: TargetKind,
    value: Option<Quantity>,
    average_value: Option<Quantity>,
    average_utilization: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum TargetKind {
    Value,
    #[default]
    AverageValue,
    Utilization,
}

impl MetricTarget {
    /// In thousandths, or in percent for `Utilization`. None unless it is given and above 0.
    pub fn amount(&self) -> Option<f64> {
        let amount = match self.kind {
            TargetKind::Value => self.value?.0,
            TargetKind::AverageValue => self.average_value?.0,
            TargetKind::Utilization => self.average_utilization?.into(),
        };
        (amount > 0.0).then_some(amount)
    }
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
    #[serde(default)]
    pub metric_type: TargetKind,
    #[serde(default)]
    pub use_cached_metrics: bool,
    #[serde(default)]
    pub metadata: BTreeMap<String, Option<String>>,
}

impl Trigger {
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
