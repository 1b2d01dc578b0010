//! What steps do and wait for in a pool, where the platform's servers and sets show their progress.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::time::timeout;

use crate::fleet::Error;
use crate::fleet::kubernetes::WorkloadFleet;
use crate::fleet::kubernetes::change::{Field, Object};
use crate::fleet::kubernetes::pool::{Inventory, Pool, Server, State, open_gateway, successor};
use crate::fleet::kubernetes::target::START_UP;
use crate::fleet::kubernetes::tracker::TrackedPod;
use crate::fleet::kubernetes::undo::Edit;
use crate::fleet::kubernetes::view::View;
use crate::fleet::kubernetes::workload::OUR_BUILD;
use crate::history::PodName;

const NOT_SHRUNK: &str = "the platform has not acted on the lower count";

impl WorkloadFleet {
    /// Waits until `reason` gives no more reason to, and shows that reason meanwhile.
    async fn wait_while(&self, pool: &Pool, mut reason: impl FnMut(&Inventory) -> Option<String>) {
        let blocker = self.blocker(self.target.workload.to_string());
        pool.until(|inventory| reason(inventory).map(|why| blocker.set(why)).is_none())
            .await;
        blocker.clear();
    }

    /// Waits for the pool to fill, and opens the gateway unless the players have a matchmaker of their own.
    pub(in crate::fleet::kubernetes) async fn open_pool(
        &self,
        pool: &Arc<Pool>,
    ) -> Result<(), Error> {
        self.spawn(pool.clone().observe());
        let most = self.target.object.data["spec"]["max"].as_u64();
        let wanted = u64::from(self.target.found.replicas).min(most.unwrap_or(u64::MAX)) as usize;
        let filled = self.wait_while(pool, |inventory| {
            let up = inventory.named(Server::is_up).count();
            (up < wanted).then(|| format!("{up} of {wanted} servers are ready"))
        });
        let late = |_| format!("not ready within {START_UP:?}: {}", self.waiting_for());
        timeout(START_UP, filled).await.map_err(late)?;
        if self.target.allocation.is_some() {
            let (url, serving) = open_gateway(pool.clone()).await?;
            self.spawn(serving);
            self.endpoints.send_replace(vec![url]);
        }
        Ok(())
    }

    pub(super) async fn resize_build(&self, build: &str, size: u32) -> Result<(), Error> {
        let workload = &self.target.workload;
        if build == workload.name {
            let edit = Edit::new(Field::Replicas, size);
            return self.set(&Object::Workload, &[edit]).await;
        }
        // It is one of our own, which the end of the run deletes.
        let patch = Patch::Merge(json!({"spec": {"standingBy": size}}));
        let how = PatchParams::default();
        let resize = || workload.api.patch(build, &how, &patch);
        self.request(&format!("resize build {build}"), resize)
            .await?;
        Ok(())
    }

    /// Returns when the pool has had `size` servers and has no more, and the pods of the surplus are gone.
    pub(super) async fn resized(&self, pool: &Pool, size: u32) {
        let size = size as usize;
        // In a busy pool the servers may never all be up at one moment.
        let mut been_up = BTreeSet::<PodName>::new();
        self.wait_while(pool, |inventory| {
            let counts = |server: &Server| match server.state {
                State::Leaving => false,
                State::Busy => !inventory.has_builds,
                State::Starting | State::Idle => inventory.takes_matches(&server.set),
            };
            let up = inventory.named(|server| server.is_up() && inventory.takes_matches(&server.set));
            been_up.extend(up.cloned());
            match (inventory.named(counts).count(), been_up.len()) {
                _ if inventory.size() as usize > size => Some(NOT_SHRUNK.to_owned()),
                (have, _) if have > size => Some(format!(
                    "{have} servers remain where {size} are wanted; the platform removes none that is allocated"
                )),
                (_, up) if up < size => Some(format!("{up} of {size} servers are ready")),
                _ => None,
            }
        })
        .await;
        self.old_pods_gone(pool).await;
    }

    /// Returns when a set has been shrunk since the count `before`, and the pods of the surplus are gone.
    pub(super) async fn shrunk(&self, pool: &Pool, before: u64) {
        let reason = |it: &Inventory| (it.shrinkings == before).then(|| NOT_SHRUNK.to_owned());
        self.wait_while(pool, reason).await;
        self.old_pods_gone(pool).await;
    }

    /// Returns when a rollout has begun since the count `before`, no old set is left, and the new one has a server.
    pub(super) async fn replaced(&self, pool: &Pool, before: u64) {
        self.wait_while(pool, |inventory| {
            if inventory.rollouts() == before {
                return Some("the platform has not begun to replace any server".to_owned());
            }
            // The user's own command may have moved to a build of another name.
            let moved_away = inventory.has_builds && inventory.is_old(&inventory.build);
            let is_down = !moved_away && inventory.named(Server::is_up).next().is_none();
            let down = is_down.then(|| "no server of the new version is ready".to_owned());
            inventory.old_remains().or(down)
        })
        .await;
        self.old_pods_gone(pool).await;
    }

    /// Waits for the pods whose servers have left, which outlive them by as long as they take to stop.
    async fn old_pods_gone(&self, pool: &Pool) {
        let identify = |pod: &TrackedPod| (pod.uid.clone(), pod.name.clone());
        let mut pods = Vec::from_iter(self.view.borrow().tracker.pods().map(identify));
        pods.retain(|(_, name)| !pool.inventory.borrow().stays(name));
        let blocker = self.blocker(self.target.workload.to_string());
        for (uid, name) in pods {
            blocker.set(format!("pod {name} has not been removed"));
            tokio::select! {
                () = self.until(|view| view.tracker.get(&uid).is_none()) => {}
                // Its server was only too new to have been seen.
                () = pool.until(|inventory| inventory.stays(&name)) => {}
            }
        }
        blocker.clear();
        self.until(View::is_recorded).await;
    }

    /// Thundernetes' documented upgrade, but for its last step: the old build is emptied, and not deleted.
    pub(super) async fn upgrade(&self, pool: &Pool, image: Option<&str>) -> Result<(), Error> {
        let workload = &self.target.workload;
        let old = pool.inventory.borrow().build.clone();
        let made = old
            .rsplit_once(OUR_BUILD)
            .and_then(|(_, nth)| nth.parse().ok());
        let nth = made.unwrap_or(0) + 1;
        let new = workload.build_name(nth);
        let purpose = &format!("upgrade build {old} to {new}");
        let model = self.request(purpose, || workload.api.get(&old)).await?;
        let build = successor(&model, &new, &self.target.game, image);
        self.request(purpose, || self.undo.expect_build(nth))
            .await?;
        let how = PostParams::default();
        self.request(purpose, || workload.api.create(&how, &build))
            .await?;

        let wanted = model.data["spec"]["standingBy"].as_u64().unwrap_or(0) as usize;
        self.wait_while(pool, |inventory| {
            let idle = inventory.named(|it| it.set == new && it.state == State::Idle);
            let idle = idle.count();
            (idle < wanted).then(|| format!("{idle} of {wanted} servers of {new} are standing by"))
        })
        .await;
        pool.inventory
            .send_modify(|inventory| inventory.build = new);
        self.resize_build(&old, 0).await
    }
}
