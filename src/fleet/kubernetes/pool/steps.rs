//! Starting, scaling and rolling a pool.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::time::timeout;

use super::roster::{Roster, Server, State};
use super::{Pool, gateway, thundernetes};
use crate::fleet::kubernetes::KubernetesFleet;
use crate::fleet::kubernetes::change::{Field, Object};
use crate::fleet::kubernetes::target::START_UP;
use crate::fleet::kubernetes::undo::Edit;
use crate::fleet::kubernetes::view::View;
use crate::fleet::kubernetes::workload::OUR_BUILD;
use crate::fleet::{Error, Fleet};
use crate::history::PodName;
use crate::scenario::Disruption;

const UNSHRUNK: &str = "the platform has not acted on the lower count";

impl KubernetesFleet {
    /// Waits until the roster gives no more reason to, and shows that reason meanwhile.
    async fn outlast(&self, pool: &Pool, mut reason: impl FnMut(&Roster) -> Option<String>) {
        let obstacle = self.obstacle(self.target.workload.to_string());
        pool.until(|roster| reason(roster).map(|why| obstacle.is(why)).is_none())
            .await;
    }

    /// Waits for the pool to fill, and opens the gateway unless the players have a matchmaker of their own.
    pub(in crate::fleet::kubernetes) async fn open_pool(
        &self,
        pool: &Arc<Pool>,
    ) -> Result<(), Error> {
        self.spawn(pool.clone().observe());
        let most = self.target.object.data["spec"]["max"]
            .as_u64()
            .unwrap_or(u64::MAX);
        let wanted = u64::from(self.target.found.replicas).min(most) as usize;
        let filled = self.outlast(pool, |roster| {
            let up = roster
                .named(|server| matches!(server.state, State::Idle | State::Busy))
                .count();
            (up < wanted).then(|| format!("{up} of {wanted} servers are ready"))
        });
        let mut filled = std::pin::pin!(filled);
        if timeout(START_UP, &mut filled).await.is_err() {
            let why = self.waiting_for();
            return Err(format!("not ready within {START_UP:?}: {why}").into());
        }
        if self.target.allocation.is_some() {
            let (url, serving) = gateway::open(pool.clone()).await?;
            self.spawn(serving);
            self.endpoints.send_replace(vec![url]);
        }
        Ok(())
    }

    /// Carries out a step that means something else in a pool, and says whether this was one.
    pub(in crate::fleet::kubernetes) async fn carry_out_on(
        &self,
        pool: &Pool,
        step: &Disruption,
    ) -> Result<bool, Error> {
        match step {
            Disruption::Rollout(rollout) => self.roll_pool(pool, rollout.image.as_deref()).await?,
            Disruption::Scale(size) => self.scale_pool(pool, *size).await?,
            Disruption::AwaitScaleIn => {
                let before = pool.roster.borrow().shrinkings;
                self.await_scale_in().await?;
                let unshrunk = |roster: &Roster| roster.shrinkings == before;
                self.outlast(pool, |roster| unshrunk(roster).then(|| UNSHRUNK.to_owned()))
                    .await;
                self.leavers_gone(pool).await;
            }
            Disruption::Exec(command) => {
                let before = pool.roster.borrow().rollouts(pool.platform.has_builds());
                drop(self.run_command(command).await?);
                self.replaced(pool, before).await;
            }
            Disruption::Kill(_) | Disruption::Evict(_) | Disruption::DrainNode(_) => {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Asks for `size` servers of the build that takes new matches.
    async fn scale_pool(&self, pool: &Pool, size: u32) -> Result<(), Error> {
        let build = pool.roster.borrow().build.clone();
        if build == self.target.workload.name {
            self.scale(size).await?;
        } else {
            self.resize_build(&build, size).await?;
        }
        self.resized(pool, size).await;
        Ok(())
    }

    async fn resize_build(&self, build: &str, size: u32) -> Result<(), Error> {
        let workload = &self.target.workload;
        if build == workload.name {
            let edit = Edit::new(Field::Replicas, size);
            return self.set(&Object::Workload, &[edit]).await;
        }
        // It is one of our own, which the end of the run deletes.
        let (how, patch) = (
            PatchParams::default(),
            Patch::Merge(json!({"spec": {"standingBy": size}})),
        );
        let request = || workload.api.patch(build, &how, &patch);
        let outcome = self
            .request(format!("resizing build {build}"), request)
            .await;
        outcome.map_err(|why| format!("cannot resize build {build}: {why}"))?;
        Ok(())
    }

    /// Returns when the pool has had `size` servers and has no more, and the pods of the surplus are gone.
    async fn resized(&self, pool: &Pool, size: u32) {
        let (size, has_builds) = (size as usize, pool.platform.has_builds());
        // In a busy pool the servers may never all be up at one moment.
        let mut been_up = BTreeSet::<PodName>::new();
        self.outlast(pool, |roster| {
            let counts = |server: &Server| match server.state {
                State::Leaving => false,
                State::Busy => !has_builds,
                State::Starting | State::Idle => !has_builds || server.set == roster.build,
            };
            let up = roster.named(|server| match server.state {
                State::Idle | State::Busy => !has_builds || server.set == roster.build,
                State::Starting | State::Leaving => false,
            });
            been_up.extend(up.cloned());
            match (roster.named(counts).count(), been_up.len()) {
                _ if roster.size(has_builds) as usize > size => Some(UNSHRUNK.to_owned()),
                (have, _) if have > size => Some(format!(
                    "{have} servers remain where {size} are wanted; the platform removes none that is allocated"
                )),
                (_, up) if up < size => Some(format!("{up} of {size} servers are ready")),
                _ => None,
            }
        })
        .await;
        self.leavers_gone(pool).await;
    }

    /// A pod outlives its server by as long as it takes to stop.
    async fn leavers_gone(&self, pool: &Pool) {
        let pods: Vec<(String, PodName)> = (self.view.borrow().tracker.pods())
            .map(|pod| (pod.uid.clone(), pod.name.clone()))
            .collect();
        let has_left = |name: &str| {
            pool.roster
                .borrow()
                .state(name)
                .is_none_or(|state| state == State::Leaving)
        };
        let leavers: Vec<_> = pods
            .into_iter()
            .filter(|(_, name)| has_left(name))
            .collect();
        let obstacle = self.obstacle(self.target.workload.to_string());
        for (uid, name) in leavers {
            obstacle.is(format!("pod {name} has not been removed"));
            // The pod of a server that is too new for the roster is no leaver.
            let arrived = pool.until(|roster| {
                roster
                    .state(&name)
                    .is_some_and(|state| state != State::Leaving)
            });
            tokio::select! {
                () = self.until(|view| view.tracker.get(&uid).is_none()) => {}
                () = arrived => {}
            }
        }
        self.until(View::is_recorded).await;
    }

    async fn roll_pool(&self, pool: &Pool, image: Option<&str>) -> Result<(), Error> {
        let before = pool.roster.borrow().rollouts(pool.platform.has_builds());
        if pool.platform.has_builds() {
            self.upgrade(pool, image).await?;
        } else {
            self.restart(image).await?;
        }
        self.replaced(pool, before).await;
        Ok(())
    }

    /// Returns when a rollout has begun since the count `before`, no old set is left, and the new one has a server.
    async fn replaced(&self, pool: &Pool, before: u64) {
        let has_builds = pool.platform.has_builds();
        self.outlast(pool, |roster| {
            if roster.rollouts(has_builds) == before {
                return Some("the platform has not begun to replace any server".to_owned());
            }
            // The user's own command may have moved to a build of another name.
            let moved_away = has_builds && roster.is_old(&roster.build);
            let mut up = roster.named(|server| matches!(server.state, State::Idle | State::Busy));
            let is_down = !moved_away && up.next().is_none();
            let down = is_down.then(|| "no server of the new version is ready".to_owned());
            roster.old_remains(has_builds).or(down)
        })
        .await;
        self.leavers_gone(pool).await;
    }

    /// Thundernetes' documented upgrade, but for its last step: the old build is emptied, and not deleted.
    async fn upgrade(&self, pool: &Pool, image: Option<&str>) -> Result<(), Error> {
        let (target, api) = (&self.target, &self.target.workload.api);
        let old = pool.roster.borrow().build.clone();
        let nth = old
            .rsplit_once(OUR_BUILD)
            .and_then(|(_, nth)| nth.parse().ok())
            .unwrap_or(0)
            + 1;
        let new = target.workload.build_name(nth);
        let failed = |why| format!("cannot upgrade build {old} to {new}: {why}");
        let model = self
            .request(format!("reading build {old}"), || api.get(&old))
            .await
            .map_err(failed)?;
        let build = thundernetes::successor(&model, &new, &target.game, image);
        self.request(format!("storing the undo of {new}"), || {
            self.undo.expect_build(nth)
        })
        .await
        .map_err(failed)?;
        let how = PostParams::default();
        self.request(format!("creating build {new}"), || api.create(&how, &build))
            .await
            .map_err(failed)?;

        let wanted = model.data["spec"]["standingBy"].as_u64().unwrap_or(0) as usize;
        self.outlast(pool, |roster| {
            let idle = roster
                .named(|server| server.set == new && server.state == State::Idle)
                .count();
            (idle < wanted).then(|| format!("{idle} of {wanted} servers of {new} are standing by"))
        })
        .await;
        pool.roster.send_modify(|roster| roster.build = new);
        self.resize_build(&old, 0).await
    }
}
