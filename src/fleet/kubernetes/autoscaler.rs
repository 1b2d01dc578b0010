//! The autoscaler that owns a workload, if one does: KEDA, a HorizontalPodAutoscaler or Agones' FleetAutoscaler.
//!
//! It would undo a `scale` step within a sync period, so such a step pins it instead. Otherwise it stays in charge,
//! and its decisions go into the history.

use std::fmt;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::KubernetesFleet;
use super::access::Needs;
use super::api::{Connection, once};
use super::change::Change;
use super::workload::{Workload, custom, rbac_name};
use crate::fleet::Error;
use crate::history::Event;
use crate::scenario::Disruption;

const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";

/// Covers a scrape, a sync period and the matches that are still in play when the load falls.
const REACTION: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Make {
    Keda,
    Hpa,
    Agones,
}

impl Make {
    fn resource(self) -> ApiResource {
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
    make: Make,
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
            Some(found) if found.make == Make::Agones && scales(|to| to == 0) => {
                Err(format!("{found} would undo `scale: 0`, and cannot be pinned below 1").into())
            }
            Some(found) if pins => {
                let mut needs = Needs::default();
                let (resource, name) = (rbac_name(&found.make.resource()), found.object.name_any());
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
        for &make in Make::all(&kind) {
            let api = Api::<DynamicObject>::namespaced_with(
                client.clone(),
                &workload.namespace,
                &make.resource(),
            );
            let objects = match once(api.list(&ListParams::default())).await {
                Ok(list) => list.items,
                Err(why) if why.status == Some(404) => continue,
                // A cluster without KEDA forbids this too. One with it shows it by the HPA.
                Err(why) if why.status == Some(403) && (make == Make::Keda || !must_know) => {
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
            return Ok(Some(Self { make, object }));
        }
        Ok(None)
    }

    fn patch(&self, patch: Value) -> Change {
        let (resource, name) = (self.make.resource(), self.object.name_any());
        Change::Patch {
            resource,
            name,
            patch,
        }
    }

    /// Makes it want `replicas`. An HPA needs no pin at 0, which switches it off.
    pub fn pin(&self, replicas: u32) -> Option<Change> {
        Some(self.patch(match self.make {
            Make::Keda => json!({"metadata": {"annotations": {PAUSED_REPLICAS: replicas.to_string()}}}),
            Make::Hpa if replicas == 0 => return None,
            Make::Hpa => json!({"spec": {"minReplicas": replicas, "maxReplicas": replicas}}),
            Make::Agones => {
                let buffer = json!({"bufferSize": replicas, "minReplicas": replicas, "maxReplicas": replicas});
                json!({"spec": {"policy": {"type": "Buffer", "buffer": buffer}}})
            }
        }))
    }

    /// Puts back every field that a pin sets. In a merge patch, null removes one that was not there.
    pub fn release(&self) -> Change {
        let spec = &self.object.data["spec"];
        self.patch(match self.make {
            Make::Keda => {
                let was = self.object.annotations().get(PAUSED_REPLICAS);
                json!({"metadata": {"annotations": {PAUSED_REPLICAS: was}}})
            }
            Make::Hpa => json!({"spec": {"minReplicas": spec["minReplicas"], "maxReplicas": spec["maxReplicas"]}}),
            Make::Agones => {
                let mut buffer = spec["policy"]["buffer"].clone();
                if let Some(buffer) = buffer.as_object_mut() {
                    buffer.entry("minReplicas").or_insert(Value::Null);
                }
                json!({"spec": {"policy": {"type": spec["policy"]["type"], "buffer": buffer}}})
            }
        })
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
        REACTION.saturating_add(Duration::from_secs(match self.make {
            Make::Keda => window(&spec["advanced"]["horizontalPodAutoscalerConfig"]),
            Make::Hpa => window(spec),
            Make::Agones => seconds(&spec["sync"]["fixedInterval"]["seconds"], 30),
        }))
    }
}

impl fmt::Display for Autoscaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.make.resource().kind.to_lowercase();
        write!(f, "{kind}/{}", self.object.name_any())
    }
}

impl KubernetesFleet {
    /// Sets the replica count, and keeps an autoscaler from setting another.
    pub(super) async fn scale(&self, replicas: u32) -> Result<(), Error> {
        self.owe(Change::Replicas(self.target.found.replicas));
        if let Some(autoscaler) = &self.target.autoscaler {
            self.pinned.store(true, Ordering::Relaxed);
            if let Some(pin) = autoscaler.pin(replicas) {
                self.owe(autoscaler.release());
                self.make(&pin).await?;
            }
            if autoscaler.make == Make::Keda {
                // KEDA deletes its HPA and then scales. Scaling before that would race the HPA.
                let obstacle = self.obstacle(autoscaler.to_string());
                obstacle.is("it has not acted on paused-replicas");
                self.until(|view| view.shape.replicas == replicas).await;
                return Ok(());
            }
        }
        self.make(&Change::Replicas(replicas)).await
    }

    /// Leaves the autoscaler in charge until it lowers the count.
    pub(super) async fn await_scale_in(&self) -> Result<(), Error> {
        let autoscaler =
            (self.target.autoscaler.as_ref()).ok_or("no autoscaler owns the workload")?;
        let mut most = self.view.borrow().shape.replicas;
        if self.pinned.swap(false, Ordering::Relaxed) {
            self.make(&autoscaler.release()).await?;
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
