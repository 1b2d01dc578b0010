//! `exec`

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::timeout;

use super::{Step, Work};
use crate::fleet::exec;
use crate::fleet::kubernetes::KubernetesFleet;
use crate::fleet::kubernetes::permissions::Permission;
use crate::fleet::kubernetes::target::Target;
use crate::fleet::kubernetes::tracker::TrackedPod;
use crate::fleet::kubernetes::view::View;
use crate::fleet::kubernetes::workload::Workload;
use crate::manifest::workload::command_line;

/// A pod that stops with no new revision in sight may be an autoscaler's doing, with the deploy
/// still to come, or all that the command does. The step waits this much longer to find out.
const LATE_DEPLOY: Duration = Duration::from_secs(60);

/// The user's own deploy command.
pub struct Exec<'a>(pub &'a [String]);

impl Step for Exec<'_> {
    fn permissions(&self, _: &Workload) -> Vec<Permission> {
        Vec::new()
    }

    fn describe(&self, _: &Target) -> String {
        format!("run `{}`, whose changes stay", command_line(self.0))
    }

    fn timeout(&self, target: &Target, replicas: u32) -> Duration {
        target
            .time_to_replace(replicas)
            .saturating_add(exec::PATIENCE)
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        Box::pin(async {
            let (target, old) = (&fleet.target, fleet.active_pods());
            let revision = |pod: &TrackedPod| pod.revision.clone();
            let revisions = BTreeSet::from_iter(fleet.view.borrow().tracker.pods().map(revision));
            let pool = fleet
                .pool
                .as_ref()
                .map(|it| (it, it.inventory.borrow().rollouts()));
            let env = target
                .connection
                .kubeconfig_env(&target.workload.namespace, &fleet.out)?;
            let blocker = fleet.blocker(format!("`{}`", self.0.first().map_or("", |it| it)));
            blocker.set("it is still running");
            exec::run(self.0, env, &fleet.exec).await?;
            fleet
                .request("store the undo", || fleet.undo.store_again())
                .await?;
            if let Some((pool, before)) = pool {
                blocker.clear();
                fleet.replaced(pool, before).await;
                return Ok(());
            }
            // A command may only ask for a deploy, as a push to a GitOps repository does.
            blocker.set("it has ended, and no pod has been told to stop");
            let is_stopping = |view: &View| {
                let mut pods = old.iter().map(|uid| view.tracker.get(uid));
                pods.any(|pod| pod.is_none_or(|pod| !pod.is_active()))
            };
            fleet.until(is_stopping).await;
            blocker.set("it has ended, and no pod of a new revision has been made");
            let is_new = |view: &View| {
                view.tracker
                    .pods()
                    .any(|pod| !revisions.contains(&pod.revision))
            };
            let _ = timeout(LATE_DEPLOY, fleet.until(is_new)).await;
            blocker.clear();
            fleet.settled_without(&[]).await
        })
    }
}
