//! `exec` and `await: rollout`: deploys that drainproof follows and does not make.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{select_all, try_join_all};
use tokio::time::timeout;

use super::{OldPod, Step, Work};
use crate::fleet::kubernetes::permissions::Permission;
use crate::fleet::kubernetes::target::Target;
use crate::fleet::kubernetes::view::View;
use crate::fleet::kubernetes::workload::Workload;
use crate::fleet::kubernetes::{KubernetesFleet, WorkloadFleet};
use crate::fleet::{Error, exec};
use crate::manifest::workload::command_line;

/// A pod that stops with no new revision in sight may be an autoscaler's doing, with the deploy
/// still to come, or all that a command does. `exec` waits this much longer to find out.
const LATE_DEPLOY: Duration = Duration::from_secs(60);

/// The user's own deploy command.
pub struct Exec<'a>(pub &'a [String]);
pub struct AwaitRollout;

/// A workload as it was before a deploy.
struct Before<'a> {
    fleet: &'a WorkloadFleet,
    pods: Vec<OldPod>,
    revisions: BTreeSet<String>,
    /// A pool's count of rollouts.
    rollouts: u64,
}

impl<'a> Before<'a> {
    fn all(workloads: &'a [WorkloadFleet]) -> Vec<Self> {
        let of = |fleet: &'a WorkloadFleet| {
            let pods = fleet.active_pods();
            let view = fleet.view.borrow();
            Self {
                fleet,
                pods,
                revisions: view
                    .tracker
                    .pods()
                    .map(|pod| pod.revision.clone())
                    .collect(),
                rollouts: fleet
                    .pool
                    .as_ref()
                    .map_or(0, |it| it.inventory.borrow().rollouts()),
            }
        };
        workloads.iter().map(of).collect()
    }

    /// The revisions of the pods that have been told to stop.
    fn stopped(&self, view: &View) -> BTreeSet<&String> {
        let stopped = self.pods.iter().filter(|pod| pod.was_stopped(view));
        stopped.map(|pod| &pod.revision).collect()
    }

    /// Whether pods stop for a new revision or, as blue does for green, with none to follow them.
    fn is_deploying(&self, view: &View) -> bool {
        let (stopped, active) = (self.stopped(view), view.active());
        let is_new = view
            .tracker
            .pods()
            .any(|pod| !self.revisions.contains(&pod.revision));
        let is_retired = |old: &&String| active.iter().all(|pod| pod.revision != **old);
        let wants_no_more = !active.is_empty() || view.replicas() == 0;
        !stopped.is_empty() && (is_new || (wants_no_more && stopped.iter().any(is_retired)))
    }

    /// Returns when a deploy has begun or, given `patience`, that long after a pod was told to stop.
    async fn begun(&self, patience: Option<Duration>) {
        let fleet = self.fleet;
        if let Some(pool) = &fleet.pool {
            return pool.until(|it| it.rollouts() != self.rollouts).await;
        }
        fleet.until(|view| !self.stopped(view).is_empty()).await;
        let deploying = fleet.until(|view| self.is_deploying(view));
        let _ = timeout(patience.unwrap_or(Duration::MAX), deploying).await;
    }

    /// Returns when the workload has settled, with no pod left that the deploy is to remove.
    async fn done(&self) -> Result<(), Error> {
        let fleet = self.fleet;
        if let Some(pool) = &fleet.pool {
            if pool.inventory.borrow().rollouts() != self.rollouts {
                fleet.replaced(pool, self.rollouts).await;
            }
            return Ok(());
        }
        fleet.settled_without(&[]).await?;
        let blocker = fleet.blocker(fleet.target.workload.to_string());
        blocker.set("pods of the old revision remain");
        let is_over = |view: &View| {
            let stopped = self.stopped(view);
            let remains = |pod: &OldPod| stopped.contains(&pod.revision) && !pod.is_gone(view);
            !(view.workload.hides_progress
                && self.is_deploying(view)
                && self.pods.iter().any(remains))
        };
        fleet.until(is_over).await;
        blocker.clear();
        fleet.settled_without(&[]).await
    }
}

/// Returns when a deploy has begun on a workload that the step is about, and ended on all of them.
async fn follow(
    fleet: &KubernetesFleet,
    all: &[Before<'_>],
    patience: Option<Duration>,
) -> Result<(), Error> {
    let blocker = fleet.aimed().blocker("no deploy has begun".to_owned());
    blocker.set("no pod has been told to stop for one of a new revision");
    let chosen = fleet.aim.map_or(all, |at| &all[at..=at]);
    select_all(chosen.iter().map(|it| Box::pin(it.begun(patience)))).await;
    blocker.clear();
    // One may begin while another ends.
    for _ in all {
        try_join_all(all.iter().map(Before::done)).await?;
    }
    Ok(())
}

impl Step for Exec<'_> {
    fn permissions(&self, _: &Workload) -> Vec<Permission> {
        Vec::new()
    }

    fn describe(&self, _: &Target) -> String {
        format!("run `{}`, whose changes stay", command_line(self.0))
    }

    fn reaches_all(&self) -> bool {
        true
    }

    fn timeout(&self, target: &Target, replicas: u32) -> Duration {
        AwaitRollout.timeout(target, replicas)
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        Box::pin(async {
            let before = Before::all(&fleet.workloads);
            let blocker = fleet.aimed().blocker("its command".to_owned());
            blocker.set("it is still running");
            exec::run(self.0, fleet.variables.clone(), &fleet.exec).await?;
            blocker.clear();
            for each in fleet.workloads.iter() {
                each.request("store the undo", || each.undo.store_again())
                    .await?;
            }
            // A command may only ask for a deploy, as a push to a GitOps repository does.
            follow(fleet, &before, Some(LATE_DEPLOY)).await
        })
    }
}

impl Step for AwaitRollout {
    fn permissions(&self, _: &Workload) -> Vec<Permission> {
        Vec::new()
    }

    fn describe(&self, _: &Target) -> String {
        "wait for a deploy that someone else starts".to_owned()
    }

    fn reaches_all(&self) -> bool {
        true
    }

    fn timeout(&self, target: &Target, replicas: u32) -> Duration {
        target
            .time_to_replace(replicas)
            .saturating_add(exec::PATIENCE)
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        Box::pin(async {
            let before = Before::all(&fleet.workloads);
            tracing::info!("the players are seated; waiting for a deploy");
            follow(fleet, &before, None).await
        })
    }
}
