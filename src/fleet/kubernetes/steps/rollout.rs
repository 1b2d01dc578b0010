//! `rollout`

use std::time::Duration;

use super::{Step, Work};
use crate::fleet::kubernetes::KubernetesFleet;
use crate::fleet::kubernetes::change::{Field, Object};
use crate::fleet::kubernetes::permissions::{Permission, need};
use crate::fleet::kubernetes::target::Target;
use crate::fleet::kubernetes::undo::Edit;
use crate::fleet::kubernetes::workload::Workload;

/// To this image, or else a restart.
pub struct Rollout<'a>(pub Option<&'a str>);

impl Rollout<'_> {
    /// The change to the template that `kubectl rollout restart` makes, and the image.
    fn edits(&self, target: &Target) -> Vec<Edit> {
        // Finer than kubectl's whole seconds, so that two rollouts in a row are two.
        let stamp = jiff::Timestamp::now().to_string();
        let mut edits = vec![Edit::new(Field::RestartedAt, stamp).stays(true)];
        if let Some(image) = self.0 {
            let field = Field::Image(target.game.clone());
            edits.push(Edit::new(field, image).stays(!target.restore_image));
        }
        edits
    }
}

impl Step for Rollout<'_> {
    fn permissions(&self, workload: &Workload) -> Vec<Permission> {
        let verbs = &["get", "create", "patch", "delete"];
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
            None => "restart every pod, as `kubectl rollout restart` does".into(),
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
        Box::pin(async {
            let edits = self.edits(&fleet.target);
            let Some(pool) = &fleet.pool else {
                let old = fleet.active_pods();
                fleet.set(&Object::Workload, &edits).await?;
                return fleet.settled_without(&old).await;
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
