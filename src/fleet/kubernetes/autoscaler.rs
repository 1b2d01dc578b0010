//! The autoscaler that owns a workload, if one does: KEDA, a HorizontalPodAutoscaler or Agones' FleetAutoscaler.
//!
//! It would undo a `scale` step within a sync period, so such a step pins it instead. Otherwise it stays in charge,
//! and its decisions go into the history.

use std::fmt;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::KubernetesFleet;
use super::access::Needs;
use super::api::{Connection, once};
use super::change::{Field, Object};
use super::undo::Edit;
use super::workload::{Workload, custom, rbac_name};
use crate::fleet::Error;
use crate::history::Event;
use crate::scenario::Disruption;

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
}

/// An autoscaler as it was found.
#[derive(Clone, Debug)]
pub struct Autoscaler {
    pub kind: AutoscalerKind,
    object: DynamicObject,
}

impl Autoscaler {
    /// Finds the workload's autoscaler, and fails if the steps could not work with it, or without one.
    pub async fn inspect(
        connection: &Connection,
        workload: &Workload,
        steps: &[Disruption],
    ) -> Result<Option<Self>, Error> {
        let scales = |wanted: fn(u32) -> bool| {
            (steps.iter()).any(|step| matches!(step, Disruption::Scale(to) if wanted(*to)))
        };
        let awaits = (steps.iter()).any(|step| matches!(step, Disruption::AwaitScaleIn));
        let pins = scales(|_| true);
        match Self::find(&connection.client, workload, pins || awaits).await? {
            None if awaits => Err(format!(
                "no autoscaler owns {workload}, so there is no scale-in to await. Use a `scale` step"
            )
            .into()),
            Some(found) if found.kind == AutoscalerKind::Agones && scales(|to| to == 0) => {
                Err(format!("{found} would undo `scale: 0`, and cannot be pinned below 1").into())
            }
            Some(found) if pins => {
                let mut needs = Needs::default();
                let (resource, name) = (rbac_name(&found.kind.resource()), found.object.name_any());
                let purpose = "keep it from undoing a scale step";
                needs.add(&["patch"], &resource, Some(&workload.namespace), Some(&name), purpose);
                needs.check(connection).await.map(|()| Some(found))
            }
            found => Ok(found),
        }
    }

    /// With `must_know`, it is an error that an autoscaler might exist unseen.
    async fn find(
        client: &Client,
        workload: &Workload,
        must_know: bool,
    ) -> Result<Option<Self>, Error> {
        let kind = workload.kind.resource().kind;
        for &make in AutoscalerKind::all(&kind) {
            let api = Api::<DynamicObject>::namespaced_with(
                client.clone(),
                &workload.namespace,
                &make.resource(),
            );
            let objects = match once(api.list(&ListParams::default())).await {
                Ok(list) => list.items,
                Err(why) if why.status == Some(404) => continue,
                // A cluster without KEDA forbids this too. One with it shows it by the HPA.
                Err(why)
                    if why.status == Some(403) && (make == AutoscalerKind::Keda || !must_know) =>
                {
                    continue;
                }
                Err(why) => {
                    return Err(format!(
                        "cannot tell whether an autoscaler owns {workload}: {why}"
                    )
                    .into());
                }
            };
            let Some(object) =
                (objects.into_iter()).find(|object| make.owns(object, &kind, &workload.name))
            else {
                continue;
            };
            let is_kedas =
                (object.owner_references().iter()).any(|owner| owner.kind == "ScaledObject");
            if is_kedas && must_know {
                let namespace = &workload.namespace;
                return Err(format!(
                    "KEDA owns {workload}, and would undo a step that scales it. Allow list and patch of \
                     scaledobjects.keda.sh in namespace {namespace}"
                )
                .into());
            }
            return Ok(Some(Self { kind: make, object }));
        }
        Ok(None)
    }

    pub fn name(&self) -> String {
        self.object.name_any()
    }

    /// The longest that it should take to answer a fall in load.
    pub fn patience(&self) -> Duration {
        let spec = &self.object.data["spec"];
        let seconds = |value: &Value, default| value.as_u64().unwrap_or(default);
        let window = |of: &Value| {
            seconds(
                &of["behavior"]["scaleDown"]["stabilizationWindowSeconds"],
                300,
            )
        };
        REACTION.saturating_add(Duration::from_secs(match self.kind {
            AutoscalerKind::Keda => window(&spec["advanced"]["horizontalPodAutoscalerConfig"]),
            AutoscalerKind::Hpa => window(spec),
            AutoscalerKind::Agones => seconds(&spec["sync"]["fixedInterval"]["seconds"], 30),
        }))
    }
}

impl fmt::Display for AutoscalerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource().kind.to_lowercase())
    }
}

impl fmt::Display for Autoscaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name())
    }
}

/// What makes an autoscaler want `replicas`.
fn pin(kind: AutoscalerKind, replicas: u32) -> Vec<Edit> {
    let count = |field| Edit::new(field, replicas);
    match kind {
        AutoscalerKind::Keda => vec![Edit::new(Field::PausedReplicas, replicas.to_string())],
        // A count of 0 switches it off.
        AutoscalerKind::Hpa if replicas == 0 => Vec::new(),
        AutoscalerKind::Hpa => vec![count(Field::MinReplicas), count(Field::MaxReplicas)],
        AutoscalerKind::Agones => vec![
            Edit::new(Field::PolicyType, "Buffer"),
            count(Field::BufferSize),
            count(Field::BufferMin),
            count(Field::BufferMax),
        ],
    }
}

impl KubernetesFleet {
    /// Sets the replica count, and keeps an autoscaler from setting another.
    pub(super) async fn scale(&self, replicas: u32) -> Result<(), Error> {
        let count = [Edit::new(Field::Replicas, replicas)];
        if let Some(autoscaler) = &self.target.autoscaler {
            // Once it is pinned, the autoscaler may set the count before we do.
            let store = || self.undo.expect(&Object::Workload, &count);
            let stored = self.request("storing the undo".to_owned(), store).await;
            stored.map_err(|why| format!("cannot store the undo of a scale step: {why}"))?;
            self.pinned.store(true, Ordering::Relaxed);
            let object = Object::Autoscaler(autoscaler.kind, autoscaler.name());
            self.set(&object, &pin(autoscaler.kind, replicas)).await?;
            if autoscaler.kind == AutoscalerKind::Keda {
                // KEDA deletes its HPA and then scales. Scaling before that would race the HPA.
                let obstacle = self.obstacle(autoscaler.to_string());
                obstacle.is("it has not acted on paused-replicas");
                self.until(|view| view.shape.replicas == replicas).await;
                return Ok(());
            }
        }
        self.set(&Object::Workload, &count).await
    }

    /// Leaves the autoscaler in charge until it lowers the count.
    pub(super) async fn await_scale_in(&self) -> Result<(), Error> {
        let autoscaler =
            (self.target.autoscaler.as_ref()).ok_or("no autoscaler owns the workload")?;
        let mut most = self.view.borrow().shape.replicas;
        if self.pinned.swap(false, Ordering::Relaxed) {
            let object = Object::Autoscaler(autoscaler.kind, autoscaler.name());
            let reverted = self
                .request(autoscaler.to_string(), || self.undo.revert(&object))
                .await;
            reverted.map_err(|why| format!("cannot put {autoscaler} back in charge: {why}"))?;
        }
        let obstacle = self.obstacle(autoscaler.to_string());
        obstacle.is("it has not scaled in");
        self.until(|view| {
            let now = view.shape.replicas;
            most = most.max(now);
            now < most
        })
        .await;
        Ok(())
    }

    /// Records each count that the autoscaler chooses, for as long as the future is polled.
    pub(super) fn record_decisions(&self) -> impl Future<Output = ()> + use<> {
        let owner = self.target.autoscaler.as_ref().map(ToString::to_string);
        let (mut view, pinned) = (self.view.subscribe(), self.pinned.clone());
        let recorder = self.observer.recorder.clone();
        async move {
            let Some(reason) = owner else { return };
            let mut from = view.borrow().shape.replicas;
            while view.changed().await.is_ok() {
                let to = view.borrow_and_update().shape.replicas;
                if to != from && !pinned.load(Ordering::Relaxed) {
                    let reason = reason.clone();
                    recorder.event(Event::Scaled { from, to, reason });
                }
                from = to;
            }
        }
    }
}
