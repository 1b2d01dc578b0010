//! `rollout`

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::evict::{Evict, evict};
use super::victims::victims;
use super::{Step, Work};
use crate::fleet::Error;
use crate::fleet::kubernetes::change::{Field, Object, get};
use crate::fleet::kubernetes::permissions::{Permission, need};
use crate::fleet::kubernetes::target::Target;
use crate::fleet::kubernetes::undo::Edit;
use crate::fleet::kubernetes::workload::{Restart, Workload};
use crate::fleet::kubernetes::{KubernetesFleet, WorkloadFleet};

/// To this image, or else a restart.
pub struct Rollout<'a>(pub Option<&'a str>);

impl Rollout<'_> {
    /// How the pods are to be restarted. None where the new image does that.
    fn restart(&self, fleet: &WorkloadFleet) -> Option<Restart> {
        let (view, target) = (fleet.view.borrow(), &fleet.target);
        let now = view
            .workload
            .container(&target.game)
            .and_then(|it| it.image.as_deref());
        let is_new = self.0.is_some_and(|image| Some(image) != now);
        Some(target.workload.kind.restart()).filter(|how| *how == Restart::Annotation || !is_new)
    }

    fn edits(&self, fleet: &WorkloadFleet, restart: Option<Restart>) -> Vec<Edit> {
        let stamp = match restart {
            // Finer than kubectl's whole seconds, so that two rollouts in a row are two.
            Some(Restart::Annotation) => Some((Field::RestartedAt, Timestamp::now().to_string())),
            Some(Restart::Timestamp) => Some((Field::RestartAt, after_every_pod(fleet))),
            Some(Restart::Eviction) | None => None,
        };
        let stamp = stamp.map(|(field, value)| Edit::new(field, value).stays(true));
        let image = self.0.map(|image| {
            let field = Field::Image(fleet.target.game.clone());
            Edit::new(field, image).stays(!fleet.target.restore_image)
        });
        stamp.into_iter().chain(image).collect()
    }
}

/// Argo restarts the pods that were made in an earlier second, by the cluster's clock.
fn after_every_pod(fleet: &WorkloadFleet) -> String {
    let view = fleet.view.borrow();
    let made = view
        .tracker
        .pods()
        .filter_map(|pod| pod.object.metadata.creation_timestamp.clone());
    let after = made.map(|time| time.0 + SignedDuration::from_secs(1));
    format!("{:.0}", after.fold(Timestamp::now(), Ord::max))
}

async fn evict_in_turn(fleet: &WorkloadFleet) -> Result<(), Error> {
    fleet.view.send_modify(|view| view.restarts += 1);
    for victim in victims(fleet, |_| true) {
        evict(fleet, vec![victim]).await?;
    }
    Ok(())
}

impl Step for Rollout<'_> {
    fn permissions(&self, workload: &Workload) -> Vec<Permission> {
        let verbs = &["get", "create", "patch", "delete"];
        if workload.kind.restart() == Restart::Eviction && self.0.is_none() {
            return Evict(0).permissions(workload);
        }
        vec![if workload.kind.has_builds() {
            need(verbs, &workload.resource(), "upgrade to a new build")
        } else {
            workload.need(&["patch"], "roll it")
        }]
    }

    fn check<'a>(&'a self, target: &'a Target) -> Work<'a> {
        let workload = &target.workload;
        let why = if workload.kind.has_builds() && target.allocation.is_none() {
            Some(format!(
                "{workload}: a rollout moves allocations to a new build, which cannot be done to \
                 the matchmaker at bot.url. Upgrade with an `exec` step"
            ))
        } else if self.0.is_some() && get(&target.object.data, &workload.kind.pod_path()).is_null()
        {
            Some(format!(
                "{workload} has no pod template to set an image in. Deploy with an `exec` step"
            ))
        } else {
            let why = target.found.cannot_roll;
            why.map(|why| format!("a rollout would not replace every pod of {workload}: {why}"))
        };
        Box::pin(async { why.map_or(Ok(()), |why| Err(why.into())) })
    }

    fn describe(&self, target: &Target) -> String {
        match self.0 {
            _ if target.workload.kind.has_builds() => {
                "create a new build, allocate from that, and set the old one's standingBy to 0"
                    .into()
            }
            Some(image) => format!("set the image of container {} to {image}", target.game),
            None => match target.workload.kind.restart() {
                Restart::Annotation => "restart every pod, as `kubectl rollout restart` does",
                Restart::Timestamp => "restart every pod, by setting spec.restartAt",
                Restart::Eviction => "restart every pod, by evicting one after another",
            }
            .into(),
        }
    }

    fn describe_undo(&self, target: &Target) -> Option<String> {
        if target.workload.kind.has_builds() {
            let replicas = target.found.replicas;
            return Some(format!(
                "delete the new builds, and set standingBy back to {replicas}"
            ));
        }
        let (new, old) = (
            self.0?,
            target.found.container(&target.game)?.image.as_ref()?,
        );
        Some(if target.restore_image {
            format!("set the image back to {old}")
        } else {
            format!("leave the image at {new}, as `restore_image` is not set")
        })
    }

    fn timeout(&self, target: &Target, replicas: u32) -> Duration {
        target.time_to_replace(replicas)
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        let fleet = fleet.aimed();
        Box::pin(async {
            let restart = self.restart(fleet);
            if restart == Some(Restart::Eviction) {
                return evict_in_turn(fleet).await;
            }
            let edits = self.edits(fleet, restart);
            let Some(pool) = &fleet.pool else {
                let old = fleet.active_pods();
                fleet.set(&Object::Workload, &edits).await?;
                fleet
                    .until(|view| old.iter().all(|pod| pod.is_gone(view)))
                    .await;
                return fleet.settled_without(&[]).await;
            };
            let before = pool.inventory.borrow().rollouts();
            if fleet.target.workload.kind.has_builds() {
                fleet.upgrade(pool, self.0).await?;
            } else {
                fleet.set(&Object::Workload, &edits).await?;
            }
            fleet.replaced(pool, before).await;
            Ok(())
        })
    }
}
