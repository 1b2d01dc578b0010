//! The autoscaler that owns a workload, if one does: KEDA, a HorizontalPodAutoscaler or Agones' FleetAutoscaler.

use std::fmt;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, ListParams};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api::once;
use super::workload::{Workload, custom};
use crate::fleet::Error;

/// Covers a scrape, a sync period and the matches that are still in play when the load falls.
const REACTION: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AutoscalerKind {
    Keda,
    Hpa,
    Agones,
}

impl AutoscalerKind {
    pub fn resource(self) -> ApiResource {
        match self {
            Self::Keda => custom("keda.sh", "v1alpha1", "ScaledObject"),
            Self::Hpa => custom("autoscaling", "v2", "HorizontalPodAutoscaler"),
            Self::Agones => custom("autoscaling.agones.dev", "v1", "FleetAutoscaler"),
        }
    }

    /// Those that could own a workload of this kind. KEDA comes before the HPA that it makes.
    fn all(kind: &str) -> &'static [Self] {
        match kind {
            "Fleet" => &[Self::Agones, Self::Keda, Self::Hpa],
            _ => &[Self::Keda, Self::Hpa],
        }
    }

    fn owns(self, object: &DynamicObject, kind: &str, name: &str) -> bool {
        let spec = &object.data["spec"];
        let target = &spec["scaleTargetRef"];
        match self {
            Self::Agones => spec["fleetName"] == name,
            _ => target["name"] == name && target["kind"].as_str().unwrap_or("Deployment") == kind,
        }
    }

    /// How long it waits before it scales in.
    fn window(self, spec: &Value) -> Duration {
        let stabilization = |of: &Value| {
            let seconds = &of["behavior"]["scaleDown"]["stabilizationWindowSeconds"];
            seconds.as_u64().unwrap_or(300)
        };
        Duration::from_secs(match self {
            Self::Keda => stabilization(&spec["advanced"]["horizontalPodAutoscalerConfig"]),
            Self::Hpa => stabilization(spec),
            Self::Agones => spec["sync"]["fixedInterval"]["seconds"]
                .as_u64()
                .unwrap_or(30),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Autoscaler {
    pub kind: AutoscalerKind,
    pub name: String,
    /// The longest that it should take to answer a fall in load.
    pub delay: Duration,
}

impl Autoscaler {
    /// With `must_know`, it is an error that an autoscaler might exist unseen.
    pub async fn find(workload: &Workload, must_know: bool) -> Result<Option<Self>, Error> {
        let target = workload.kind.resource().kind;
        for &kind in AutoscalerKind::all(&target) {
            // A cluster without KEDA forbids its list too. One with it shows it by the HPA.
            let may_be_forbidden = kind == AutoscalerKind::Keda || !must_know;
            let api = workload.beside(&kind.resource());
            let list = match once(api.list(&ListParams::default())).await {
                Ok(list) => list,
                Err(why) if why.is_not_found() => continue,
                Err(why) if why.status == Some(403) && may_be_forbidden => continue,
                Err(why) => Err(format!(
                    "cannot tell whether an autoscaler owns {workload}: {why}"
                ))?,
            };
            let Some(object) = list
                .iter()
                .find(|it| kind.owns(it, &target, &workload.name))
            else {
                continue;
            };
            let owners = object.owner_references();
            if must_know && owners.iter().any(|owner| owner.kind == "ScaledObject") {
                let namespace = &workload.namespace;
                return Err(format!(
                    "KEDA owns {workload}, and would undo a step that scales it. Allow list and patch of \
                     scaledobjects.keda.sh in namespace {namespace}"
                )
                .into());
            }
            let name = object.name_any();
            let delay = REACTION.saturating_add(kind.window(&object.data["spec"]));
            return Ok(Some(Self { kind, name, delay }));
        }
        Ok(None)
    }
}

impl fmt::Display for AutoscalerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource().kind.to_lowercase())
    }
}

impl fmt::Display for Autoscaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}
