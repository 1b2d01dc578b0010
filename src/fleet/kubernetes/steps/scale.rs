//! `scale` and `await: scale-in`
//!
//! An autoscaler would undo a `scale` step within a sync period, so that step pins it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Step, Work};
use crate::fleet::Error;
use crate::fleet::kubernetes::autoscaler::{Autoscaler, AutoscalerKind};
use crate::fleet::kubernetes::change::{Field, Object};
use crate::fleet::kubernetes::permissions::{self, Permission, need};
use crate::fleet::kubernetes::target::Target;
use crate::fleet::kubernetes::undo::Edit;
use crate::fleet::kubernetes::view::View;
use crate::fleet::kubernetes::workload::{Workload, rbac_name};
use crate::fleet::kubernetes::{KubernetesFleet, WorkloadFleet};

/// To this many replicas.
pub struct Scale(pub u32);
pub struct AwaitScaleIn;

fn need_to_find_autoscaler() -> Permission {
    let resource = "horizontalpodautoscalers.autoscaling";
    need(
        &["list"],
        resource,
        "see whether an autoscaler owns the workload",
    )
}

impl Scale {
    /// What makes an autoscaler want this count.
    fn pin(&self, kind: AutoscalerKind) -> Vec<Edit> {
        let count = |field| Edit::new(field, self.0);
        match kind {
            AutoscalerKind::Keda => vec![Edit::new(Field::PausedReplicas, self.0.to_string())],
            // A count of 0 switches it off.
            AutoscalerKind::Hpa if self.0 == 0 => Vec::new(),
            AutoscalerKind::Hpa => vec![count(Field::MinReplicas), count(Field::MaxReplicas)],
            AutoscalerKind::Agones => vec![
                Edit::new(Field::PolicyType, "Buffer"),
                count(Field::BufferSize),
                count(Field::BufferMin),
                count(Field::BufferMax),
            ],
        }
    }

    /// Sets the count, and keeps an autoscaler from setting another.
    async fn set_count(&self, fleet: &WorkloadFleet) -> Result<(), Error> {
        let count = [Edit::new(Field::Replicas, self.0)];
        if let Some(autoscaler) = &fleet.target.autoscaler {
            // Once it is pinned, the autoscaler may set the count before we do.
            let store = || fleet.undo.expect(&Object::Workload, &count);
            fleet.request("store the undo", store).await?;
            fleet.pinned.store(true, Ordering::Relaxed);
            let object = Object::Autoscaler(autoscaler.kind, autoscaler.name.clone());
            fleet.set(&object, &self.pin(autoscaler.kind)).await?;
            if autoscaler.kind == AutoscalerKind::Keda {
                // KEDA deletes its HPA and then scales. Scaling before that would race the HPA.
                let blocker = fleet.blocker(autoscaler.to_string());
                blocker.set("it has not acted on paused-replicas");
                fleet.until(|view| view.workload.replicas == self.0).await;
                blocker.clear();
                return Ok(());
            }
        }
        fleet.set(&Object::Workload, &count).await
    }
}

impl Step for Scale {
    fn permissions(&self, workload: &Workload) -> Vec<Permission> {
        vec![
            need_to_find_autoscaler(),
            workload.need(&["patch"], "scale it"),
        ]
    }

    fn check<'a>(&'a self, target: &'a Target) -> Work<'a> {
        Box::pin(async {
            if target.found.is_uncounted {
                return Err(format!(
                    "{} has no count to set. `scale` needs a workload with `spec.replicas`, or `get` \
                     on the definition of its kind",
                    target.workload
                )
                .into());
            }
            let Some(found) = Autoscaler::find(&target.workload, true).await? else {
                return Ok(());
            };
            if found.kind == AutoscalerKind::Agones && self.0 == 0 {
                return Err(
                    format!("{found} would undo `scale: 0`, and cannot be pinned below 1").into(),
                );
            }
            let resource = rbac_name(&found.kind.resource());
            let pin = need(&["patch"], &resource, "keep it from undoing a scale step");
            let here = &target.workload.namespace;
            permissions::check(&[pin.named(&found.name)], &target.connection, here).await
        })
    }

    fn describe(&self, target: &Target) -> String {
        match &target.autoscaler {
            Some(autoscaler) => format!("pin {autoscaler} at {}", self.0),
            None => format!("scale it to {}", self.0),
        }
    }

    fn describe_undo(&self, target: &Target) -> Option<String> {
        Some(match &target.autoscaler {
            Some(autoscaler) => format!("put {autoscaler} back in charge"),
            None => format!("scale it back to {}", target.found.replicas),
        })
    }

    fn timeout(&self, target: &Target, replicas: u32) -> Duration {
        target.time_to_replace(self.0.abs_diff(replicas))
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        let fleet = fleet.aimed();
        Box::pin(async {
            let Some(pool) = &fleet.pool else {
                self.set_count(fleet).await?;
                return fleet.settled_without(&[]).await;
            };
            let build = pool.inventory.borrow().build.clone();
            if build == fleet.target.workload.name {
                self.set_count(fleet).await?;
            } else {
                fleet.resize_build(&build, self.0).await?;
            }
            fleet.resized(pool, self.0).await;
            Ok(())
        })
    }
}

fn no_autoscaler(workload: &Workload) -> Error {
    format!("no autoscaler owns {workload}, so there is no scale-in to await. Use a `scale` step")
        .into()
}

impl Step for AwaitScaleIn {
    fn permissions(&self, _: &Workload) -> Vec<Permission> {
        vec![need_to_find_autoscaler()]
    }

    fn check<'a>(&'a self, target: &'a Target) -> Work<'a> {
        Box::pin(async {
            let found = Autoscaler::find(&target.workload, true).await?;
            found
                .map(drop)
                .ok_or_else(|| no_autoscaler(&target.workload))
        })
    }

    fn describe(&self, _: &Target) -> String {
        "wait for its autoscaler to scale it in".to_owned()
    }

    fn timeout(&self, target: &Target, replicas: u32) -> Duration {
        let delay = target
            .autoscaler
            .as_ref()
            .map_or(Duration::ZERO, |it| it.delay);
        (target.time_to_replace(replicas) + target.match_length).saturating_add(delay)
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        let fleet = fleet.aimed();
        Box::pin(async {
            let Some(autoscaler) = &fleet.target.autoscaler else {
                return Err(no_autoscaler(&fleet.target.workload));
            };
            let pool = fleet
                .pool
                .as_ref()
                .map(|it| (it, it.inventory.borrow().shrinkings));
            let mut most = fleet.view.borrow().workload.replicas;
            if fleet.pinned.swap(false, Ordering::Relaxed) {
                let object = Object::Autoscaler(autoscaler.kind, autoscaler.name.clone());
                let purpose = format!("put {autoscaler} back in charge");
                fleet
                    .request(&purpose, || fleet.undo.revert(&object))
                    .await?;
            }
            let blocker = fleet.blocker(autoscaler.to_string());
            blocker.set("it has not scaled in");
            let has_fallen = |view: &View| {
                most = most.max(view.workload.replicas);
                view.workload.replicas < most
            };
            fleet.until(has_fallen).await;
            blocker.clear();
            let Some((pool, before)) = pool else {
                return fleet.settled_without(&[]).await;
            };
            fleet.shrunk(pool, before).await;
            Ok(())
        })
    }
}
