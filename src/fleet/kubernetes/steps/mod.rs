//! A scenario's steps on a cluster. Each is one [`Step`], in a file with its near relations.

mod deploy;
mod evict;
mod kill;
mod pool;
mod rollout;
mod scale;
mod victims;

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::api::{Failure, retry};
use super::change::Object;
use super::permissions::Permission;
use super::target::Target;
use super::undo::Edit;
use super::view::View;
use super::workload::Workload;
use super::{KubernetesFleet, WorkloadFleet};
use crate::fleet::Error;
use crate::scenario::Disruption;

type Work<'a> = BoxFuture<'a, Result<(), Error>>;

pub trait Step: Send + Sync {
    /// What it needs beyond what every run does.
    fn permissions(&self, workload: &Workload) -> Vec<Permission>;

    /// Fails, before the run changes anything, if the step could not work.
    fn check<'a>(&'a self, _: &'a Target) -> Work<'a> {
        Box::pin(async { Ok(()) })
    }

    /// Completes "a run would ...".
    fn describe(&self, target: &Target) -> String;

    /// Completes "at the end, ...", if the step leaves anything to put back.
    fn describe_undo(&self, _: &Target) -> Option<String> {
        None
    }

    /// Whether it may stop the pods of every workload, and not only those of its own.
    fn reaches_all(&self) -> bool {
        false
    }

    /// The longest that it should take on `replicas` pods.
    fn timeout(&self, target: &Target, replicas: u32) -> Duration;

    /// Takes the step. A change that it makes through [`WorkloadFleet::set`] is undone.
    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a>;
}

pub fn of(disruption: &Disruption) -> Box<dyn Step + '_> {
    match disruption {
        Disruption::Rollout(it) => Box::new(rollout::Rollout(it.image.as_deref())),
        Disruption::Scale(replicas) => Box::new(scale::Scale(*replicas)),
        Disruption::AwaitScaleIn => Box::new(scale::AwaitScaleIn),
        Disruption::Kill(pods) => Box::new(kill::Kill(*pods)),
        Disruption::Evict(pods) => Box::new(evict::Evict(*pods)),
        Disruption::DrainNode(nodes) => Box::new(evict::DrainNode(nodes)),
        Disruption::Exec(command) => Box::new(deploy::Exec(command)),
        Disruption::AwaitRollout => Box::new(deploy::AwaitRollout),
    }
}

/// A pod as it was when a step began.
struct OldPod {
    uid: String,
    replacements: u32,
    revision: String,
}

impl OldPod {
    /// Whether it has gone, or had its container replaced.
    fn is_gone(&self, view: &View) -> bool {
        let now = view.tracker.get(&self.uid);
        now.is_none_or(|pod| pod.replacements > self.replacements)
    }

    fn was_stopped(&self, view: &View) -> bool {
        self.is_gone(view)
            || view
                .tracker
                .get(&self.uid)
                .is_some_and(|pod| !pod.is_active())
    }
}

impl WorkloadFleet {
    /// Repeats a request through passing failures, which `waiting_for` shows meanwhile. `purpose`
    /// completes "cannot ...".
    async fn request<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
        &self,
        purpose: &str,
        request: impl Fn() -> F,
    ) -> Result<T, Error> {
        let blocker = self.blocker(format!("cannot {purpose}"));
        let show = |failure: &Failure| {
            blocker.set(failure);
            true
        };
        let answer = retry(request, show).await;
        blocker.clear();
        Ok(answer.map_err(|why| format!("cannot {purpose}: {why}"))?)
    }

    /// Changes an object, with the undo stored first.
    async fn set(&self, object: &Object, edits: &[Edit]) -> Result<(), Error> {
        let purpose = format!("change {}", self.undo.name(object));
        self.request(&purpose, || self.undo.set(object, edits))
            .await
    }

    /// The pods that the controller counts.
    fn active_pods(&self) -> Vec<OldPod> {
        let view = self.view.borrow();
        let pods = view.active().into_iter().map(|pod| OldPod {
            uid: pod.uid.clone(),
            replacements: pod.replacements,
            revision: pod.revision.clone(),
        });
        pods.collect()
    }

    /// Returns when the pods with these UIDs are gone, and the workload has settled.
    async fn settled_without(&self, uids: &[String]) -> Result<(), Error> {
        // The watches may lag behind what was just done, and show a settled workload.
        let workload = &self.target.workload;
        let object = self
            .request(&format!("read {workload}"), || workload.get())
            .await?;
        let generation = object.map_or(i64::MAX, |it| it.metadata.generation.unwrap_or_default());
        self.until(|view| {
            view.workload.generation >= generation
                && uids.iter().all(|uid| view.tracker.get(uid).is_none())
                && view.is_settled()
        })
        .await;
        Ok(())
    }
}
