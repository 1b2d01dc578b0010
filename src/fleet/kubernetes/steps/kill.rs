//! `kill`
//!
//! Deleting a pod always gives it SIGTERM, so the step adds an ephemeral container that runs
//! [`crash`]. Where that cannot be done it deletes the pod, and the history says that it got notice.

use std::time::Duration;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::victims::{Victim, choose};
use super::{Step, Work};
use crate::fleet::kubernetes::api::{once, unless_gone};
use crate::fleet::kubernetes::permissions::{Permission, need};
use crate::fleet::kubernetes::target::Target;
use crate::fleet::kubernetes::view::View;
use crate::fleet::kubernetes::workers::{FATAL_REASONS, USER};
use crate::fleet::kubernetes::workload::Workload;
use crate::fleet::kubernetes::{KubernetesFleet, WorkloadFleet};
use crate::fleet::{Error, crash};

/// For the node to pull our image and run it, and for the server to use the CPU once more.
const CRASH_DEADLINE: Duration = Duration::from_secs(30);
/// With 0 the pod would vanish while its process lives on for the same 2 to 3 s, and we would see
/// neither its end nor its exit code.
const GRACE_S: u32 = 1;

/// This many pods.
pub struct Kill(pub u32);

impl Step for Kill {
    fn permissions(&self, _: &Workload) -> Vec<Permission> {
        vec![need(&["delete"], "pods", "kill pods")]
    }

    fn describe(&self, target: &Target) -> String {
        let pods = self.0;
        match target.worker_image {
            Some(_) => {
                format!("kill the server in {pods} of its pods, from an ephemeral container")
            }
            None => format!("delete {pods} of its pods with no time to drain"),
        }
    }

    fn timeout(&self, target: &Target, _: u32) -> Duration {
        target.time_for(1, false) + CRASH_DEADLINE
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        let fleet = fleet.aimed();
        Box::pin(async {
            let victims = choose(fleet, self.0)?;
            let deleted = try_join_all(victims.iter().map(|victim| kill(fleet, victim))).await?;
            let deleted = Vec::from_iter(deleted.into_iter().flatten());
            fleet.settled_without(&deleted).await
        })
    }
}

/// Gives the pod's UID if it had to be deleted.
async fn kill(fleet: &WorkloadFleet, victim: &Victim) -> Result<Option<String>, Error> {
    let (name, pods) = (&victim.name, fleet.target.workload.pods());
    fleet
        .view
        .send_modify(|view| view.tracker.mark_for_kill(&victim.uid));
    let why = match timeout(CRASH_DEADLINE, crash_in_place(fleet, victim)).await {
        Ok(Ok(())) => return Ok(None),
        Ok(Err(why)) => why.to_string(),
        Err(_) => format!("it still ran after {CRASH_DEADLINE:?}"),
    };
    let why = fleet.observer.secrets.scrub_output(&why);
    tracing::warn!("cannot kill {name} without notice: {why}. Deleting it, which sends SIGTERM");
    let how = victim.only_this().grace_period(GRACE_S);
    let delete = || async { unless_gone(once(pods.delete(name, &how)).await) };
    fleet.request(&format!("kill {name}"), delete).await?;
    Ok(Some(victim.uid.clone()))
}

/// Returns when the game container has ended.
async fn crash_in_place(fleet: &WorkloadFleet, victim: &Victim) -> Result<(), Error> {
    let target = &fleet.target;
    let image = target.worker_image.as_ref();
    let image = image.ok_or("that takes fleet.kubernetes.workers.image")?;
    let running = |view: &View| view.tracker.get(&victim.uid)?.running.clone();
    let Some(id) = running(&fleet.view.borrow()) else {
        return Ok(());
    };
    // Only the game's own user may do it. An image may name that user, so the first try finds it out.
    let mut user = (USER, USER);
    let mut failure = None;
    for _ in 0..2 {
        let name = format!("drainproof-kill-{:08x}", rand::random::<u32>());
        let helper = json!({
            "name": name,
            "image": image,
            "args": ["crash", id.rsplit('/').next()],
            "targetContainerName": target.game,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": security_context(user),
        });
        let patch =
            json!({"metadata": {"uid": victim.uid}, "spec": {"ephemeralContainers": [helper]}});
        let (pods, how, patch) = (
            target.workload.pods(),
            PatchParams::default(),
            Patch::Strategic(patch),
        );
        let add = || pods.patch_ephemeral_containers(&victim.name, &how, &patch);
        fleet.request("add an ephemeral container", add).await?;
        let has_ended = |view: &View| {
            let pod = view.tracker.get(&victim.uid);
            failure = pod.and_then(|pod| failure_of(&pod.object, &name));
            failure.is_some() || running(view).as_ref() != Some(&id)
        };
        fleet.until(has_ended).await;
        if running(&fleet.view.borrow()).as_ref() != Some(&id) {
            return Ok(());
        }
        match failure.as_deref().and_then(user_named_in) {
            Some(named) => user = named,
            None => break,
        }
    }
    Err(failure.unwrap_or_default().into())
}

/// It meets the `restricted` Pod Security Standard, unless the game runs as root.
fn security_context((user, group): (u32, u32)) -> Value {
    json!({
        "runAsUser": user,
        "runAsGroup": group,
        "runAsNonRoot": user != 0,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

/// Why the ephemeral container of this name has failed, if it has.
fn failure_of(pod: &Pod, name: &str) -> Option<String> {
    let statuses = pod.status.as_ref()?.ephemeral_container_statuses.as_ref()?;
    let state = statuses.iter().find(|it| it.name == name)?.state.as_ref()?;
    if let Some(end) = &state.terminated {
        // It is killed itself when the game's PID 1 ends.
        let has_failed = !matches!(end.exit_code, 0 | 137);
        return has_failed.then(|| end.message.as_deref().unwrap_or_default().trim().to_owned());
    }
    let reason = state.waiting.as_ref()?.reason.clone()?;
    FATAL_REASONS.contains(&&*reason).then_some(reason)
}

fn user_named_in(failure: &str) -> Option<(u32, u32)> {
    let (user, group) = failure.split_once(crash::RUNS_AS)?.1.split_once(':')?;
    Some((user.parse().ok()?, group.parse().ok()?))
}
