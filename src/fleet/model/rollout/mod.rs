//! The Deployment and ReplicaSet controllers, as arithmetic with no clock of its own.
//!
//! The caller owns the pods. It shows them to [`Deployment::reconcile`] whenever one changes, and
//! carries out the changes that come back before it asks again. A terminating pod is in none of the
//! controllers' counts, so every old pod may be draining beside a full set of new ones.

mod in_place;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::pod::{PodId, PodState, Revision};
use crate::history::Time;
use crate::scenario::{Controller, Local, Pods};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Strategy {
    pub max_surge: Pods,
    pub max_unavailable: Pods,
    /// Every old pod is gone before a new one is made. The two bounds then play no part.
    pub recreate: bool,
    /// How long a pod must have been ready to count as available.
    pub min_ready: Duration,
}

impl From<&Local> for Strategy {
    fn from(local: &Local) -> Self {
        Self {
            max_surge: local.max_surge,
            max_unavailable: local.max_unavailable,
            recreate: local.recreate,
            min_ready: local.min_ready.0,
        }
    }
}

impl Strategy {
    /// How many pods may be over, and how many under, `replicas` during a rollout.
    pub fn bounds(&self, replicas: u32) -> (u32, u32) {
        let of = |pods, rounding: u64| match pods {
            Pods::Count(count) => count,
            Pods::Percent(percent) => {
                let pods = (u64::from(percent) * u64::from(replicas) + rounding) / 100;
                u32::try_from(pods).unwrap_or(u32::MAX)
            }
        };
        match (of(self.max_surge, 99), of(self.max_unavailable, 0)) {
            (0, 0) => (0, 1),
            (surge, unavailable) => (surge, unavailable.min(replicas)),
        }
    }

    /// What the new set grows to from `new`, when all the sets together want `all`.
    pub fn grown(&self, replicas: u32, new: i64, all: i64) -> i64 {
        let room = i64::from(replicas) + i64::from(self.bounds(replicas).0) - all;
        new + room.min(i64::from(replicas) - new).max(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Create {
        revision: Revision,
        ordinal: u32,
    },
    /// Tell the pod with this id to stop.
    Delete(PodId),
}

/// The ids of the `count` pods that a ReplicaSet would delete first.
///
/// Its comparison is no total order: restarts and age count only between pods that turned ready at
/// the same moment. So the pods are sorted without those, and then each such group is put in order
/// within the places that it holds.
fn victims(mut pods: Vec<&PodState>, count: usize, now: Time) -> Vec<PodId> {
    if count == 0 {
        return Vec::new();
    }
    let age = |since| now.since(since).as_nanos().checked_ilog2();
    let state = |pod: &PodState| (pod.running, pod.ready_since.is_some(), pod.busy);
    let group = |pod: &PodState| (state(pod), pod.ready_since);
    pods.sort_by_cached_key(|pod| Reverse((Reverse(pod.restarts), age(pod.created), pod.id)));
    let mut groups: BTreeMap<_, Vec<PodId>> = BTreeMap::new();
    for pod in &pods {
        groups.entry(group(pod)).or_default().push(pod.id);
    }
    pods.sort_by_cached_key(|pod| (state(pod), pod.ready_since.map(age), pod.id));
    let places = pods.iter().take(count);
    places
        .filter_map(|pod| groups.get_mut(&group(pod))?.pop())
        .collect()
}

#[derive(Clone, Copy, Debug)]
struct ReplicaSet {
    revision: Revision,
    wanted: i64,
}

#[derive(Clone, Debug)]
pub struct Deployment {
    /// Another workload may stand in its place.
    pub controller: Controller,
    has_begun: bool,
    strategy: Strategy,
    replicas: u32,
    new: ReplicaSet,
    /// Oldest first. A set that is wanted empty is forgotten.
    old: Vec<ReplicaSet>,
}

impl Deployment {
    pub fn new(replicas: u32, strategy: Strategy) -> Self {
        Self {
            controller: Controller::Deployment,
            has_begun: false,
            strategy,
            replicas,
            new: ReplicaSet {
                revision: 1,
                wanted: replicas.into(),
            },
            old: Vec::new(),
        }
    }

    pub fn replicas(&self) -> u32 {
        self.replicas
    }

    /// The newest revision.
    pub fn revision(&self) -> Revision {
        self.new.revision
    }

    /// Begins to replace every pod.
    pub fn roll_out(&mut self) {
        if self.new.wanted > 0 {
            self.old.push(self.new);
        }
        self.new.revision += 1;
        self.new.wanted = 0;
    }

    /// Asks for another count. In mid-rollout, each set grows or shrinks in proportion to its size.
    pub fn scale(&mut self, replicas: u32) {
        let (before, after) = (self.most_pods(self.replicas), self.most_pods(replicas));
        if replicas == std::mem::replace(&mut self.replicas, replicas) {
            return;
        }
        let mut sets: Vec<_> = self.old.iter_mut().chain([&mut self.new]).collect();
        sets.retain(|set| set.wanted > 0);
        if let [only] = &mut sets[..] {
            only.wanted = replicas.into();
        } else if !sets.is_empty() {
            let mut left = after - sets.iter().map(|set| set.wanted).sum::<i64>();
            let growing = left > 0;
            if growing {
                sets.reverse();
            }
            sets.sort_by_key(|set| Reverse(set.wanted));
            for set in &mut sets {
                let fair = (set.wanted as f64 * after as f64 / before.max(1) as f64).round();
                let share = fair as i64 - set.wanted;
                let share = match (left, growing) {
                    (0, _) => 0,
                    (_, true) => share.min(left),
                    (_, false) => share.max(left),
                };
                set.wanted += share;
                left -= share;
            }
            sets[0].wanted = (sets[0].wanted + left).max(0);
        }
        self.old.retain(|set| set.wanted > 0);
    }

    /// What to do about `pods`, which must include those that are terminating.
    pub fn reconcile(&mut self, pods: &[PodState], now: Time) -> Vec<Change> {
        let changes = match self.controller {
            Controller::Deployment => return self.replica_sets(pods, now),
            Controller::StatefulSet { parallel } => self.stateful_set(pods, parallel, now),
            Controller::GameServers => self.game_servers(pods, now),
        };
        self.old.clear();
        self.new.wanted = self.replicas.into();
        self.has_begun = true;
        changes
    }

    fn replica_sets(&mut self, pods: &[PodState], now: Time) -> Vec<Change> {
        if self.strategy.recreate {
            self.old.clear();
            let clear = pods.iter().all(|pod| pod.revision == self.new.revision);
            self.new.wanted = if clear { self.replicas.into() } else { 0 };
        } else {
            while self.grow_new() || self.shrink_old(pods, now) {}
        }
        let sets = || self.old.iter().chain([&self.new]);
        let live = || pods.iter().filter(|pod| !pod.terminating);
        let orphans = live().filter(|pod| sets().all(|set| set.revision != pod.revision));
        let mut changes: Vec<_> = orphans.map(|pod| Change::Delete(pod.id)).collect();
        for set in sets() {
            let own: Vec<_> = live().filter(|pod| pod.revision == set.revision).collect();
            let missing = set.wanted - own.len() as i64;
            let revision = set.revision;
            changes.extend((0..missing).map(|_| Change::Create {
                revision,
                ordinal: 0,
            }));
            let surplus = victims(own, (-missing).max(0) as usize, now);
            changes.extend(surplus.into_iter().map(Change::Delete));
        }
        changes
    }

    /// Whether `kubectl rollout status` would return. Old pods may still be draining.
    pub fn is_complete(&self, pods: &[PodState], now: Time) -> bool {
        let live = pods.iter().filter(|pod| !pod.terminating).count();
        self.old.is_empty()
            && live == self.replicas as usize
            && self.available(self.new, pods, now) == i64::from(self.replicas)
    }

    fn most_pods(&self, replicas: u32) -> i64 {
        match replicas {
            0 => 0,
            _ => i64::from(replicas) + i64::from(self.strategy.bounds(replicas).0),
        }
    }

    fn wanted(&self) -> i64 {
        self.new.wanted + self.old.iter().map(|set| set.wanted).sum::<i64>()
    }

    /// Pods beyond what the set wants are about to be deleted, the unready first, and do not count.
    fn available(&self, set: ReplicaSet, pods: &[PodState], now: Time) -> i64 {
        let own = pods.iter().filter(|pod| pod.revision == set.revision);
        let available = own.filter(|pod| self.is_available(pod, now));
        set.wanted.min(available.count() as i64)
    }

    fn is_available(&self, pod: &PodState, now: Time) -> bool {
        let ready_for = pod.ready_since.map(|since| now.since(since));
        !pod.terminating && ready_for >= Some(self.strategy.min_ready)
    }

    fn grow_new(&mut self) -> bool {
        let grown = (self.strategy).grown(self.replicas, self.new.wanted, self.wanted());
        let wanted = grown.min(self.replicas.into());
        std::mem::replace(&mut self.new.wanted, wanted) != wanted
    }

    fn shrink_old(&mut self, pods: &[PodState], now: Time) -> bool {
        let before = self.wanted();
        let floor = i64::from(
            self.replicas
                .saturating_sub(self.strategy.bounds(self.replicas).1),
        );
        let new_available = self.available(self.new, pods, now);
        let mut budget = before - floor - (self.new.wanted - new_available);
        if budget <= 0 {
            return false;
        }
        let available = |set: &ReplicaSet| self.available(*set, pods, now);
        let old_available: Vec<_> = self.old.iter().map(available).collect();
        for (set, available) in self.old.iter_mut().zip(&old_available) {
            let unavailable = (set.wanted - available).min(budget);
            set.wanted -= unavailable;
            budget -= unavailable;
        }
        let mut spare = (new_available + old_available.iter().sum::<i64>() - floor).max(0);
        for set in &mut self.old {
            let taken = set.wanted.min(spare);
            set.wanted -= taken;
            spare -= taken;
        }
        self.old.retain(|set| set.wanted > 0);
        self.wanted() != before
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Strategy, *};

    const NOW: Time = Time(1_000_000_000);

    fn strategy(max_surge: Pods, max_unavailable: Pods) -> Strategy {
        Strategy {
            max_surge,
            max_unavailable,
            ..Strategy::from(&Local::default())
        }
    }

    /// A deployment whose pods turn ready only when told to, and never finish terminating.
    struct World {
        deployment: Deployment,
        pods: Vec<PodState>,
    }

    impl World {
        fn new(replicas: u32, strategy: Strategy) -> Self {
            let deployment = Deployment::new(replicas, strategy);
            let pods = Vec::new();
            let mut world = Self { deployment, pods };
            while world.ready_one() {}
            world
        }

        fn sync(&mut self) {
            for change in self.deployment.reconcile(&self.pods, NOW) {
                match change {
                    Change::Delete(id) => self.pods[id.0 as usize].terminating = true,
                    Change::Create { revision, .. } => self.pods.push(PodState {
                        id: PodId(self.pods.len() as u64),
                        revision,
                        running: true,
                        ..PodState::default()
                    }),
                }
            }
        }

        fn ready_one(&mut self) -> bool {
            self.sync();
            let waiting = |pod: &&mut PodState| !pod.terminating && pod.ready_since.is_none();
            let pod = self.pods.iter_mut().find(waiting);
            let found = pod.map(|pod| pod.ready_since = Some(NOW)).is_some();
            self.sync();
            found
        }

        fn live(&self, filter: impl Fn(&PodState) -> bool) -> u32 {
            let live = self.pods.iter().filter(|pod| !pod.terminating);
            live.filter(|pod| filter(pod)).count() as u32
        }

        fn old_and_new(&mut self) -> [u32; 2] {
            self.sync();
            [1, 2].map(|revision| self.live(|pod| pod.revision == revision))
        }
    }

    #[test]
    fn surge_rounds_up_and_unavailable_rounds_down() {
        let quarter = Strategy::from(&Local::default());
        assert_eq!(
            [1, 4, 10].map(|n| quarter.bounds(n)),
            [(1, 0), (1, 1), (3, 2)]
        );
        assert_eq!(
            strategy(Pods::Count(0), Pods::Percent(10)).bounds(4),
            (0, 1)
        );
        assert_eq!(strategy(Pods::Count(0), Pods::Count(9)).bounds(4), (0, 4));
    }

    #[test]
    fn a_rollout_is_complete_while_every_old_pod_still_drains() {
        let mut world = World::new(4, Strategy::from(&Local::default()));
        world.deployment.roll_out();
        let mut seen = vec![world.old_and_new()];
        while world.ready_one() {
            seen.push(world.old_and_new());
        }
        assert_eq!(seen, [[3, 2], [2, 3], [1, 4], [0, 4], [0, 4]]);
        assert_eq!(world.pods.len(), 8);
        assert!(world.deployment.is_complete(&world.pods, NOW));
    }

    #[test]
    fn scaling_in_mid_rollout_is_proportional() {
        let mut world = World::new(10, strategy(Pods::Count(3), Pods::Count(2)));
        world.deployment.roll_out();
        assert_eq!(world.old_and_new(), [8, 5]);
        world.deployment.scale(15);
        assert_eq!(world.old_and_new(), [11, 7]);
        world.deployment.scale(0);
        assert_eq!(world.old_and_new(), [0, 0]);
    }

    #[test]
    fn recreate_waits_until_the_old_pods_are_gone() {
        let mut recreate = Strategy::from(&Local::default());
        recreate.recreate = true;
        let mut world = World::new(2, recreate);
        world.deployment.roll_out();
        assert_eq!([world.old_and_new(), world.old_and_new()], [[0, 0]; 2]);
        world.pods.clear();
        assert_eq!(world.old_and_new(), [0, 2]);
    }

    #[test]
    fn a_pod_is_available_only_after_min_ready() {
        let mut patient = Strategy::from(&Local::default());
        patient.min_ready = Duration::from_secs(5);
        let world = World::new(1, patient);
        let complete = |at| world.deployment.is_complete(&world.pods, at);
        assert!(!complete(NOW) && complete(NOW + patient.min_ready));
    }

    #[test]
    fn victims_go_in_the_order_of_a_replica_set() {
        let pod = |id, ready_s: Option<u64>, restarts, busy| PodState {
            id: PodId(id),
            running: id != 9,
            ready_since: ready_s.map(|s| NOW - Duration::from_secs(s)),
            restarts,
            busy,
            ..PodState::default()
        };
        let pods = [
            pod(1, Some(900), 0, true),
            pod(2, Some(900), 1, true),
            // These two were ready for the same power of two, so the lower id goes first.
            pod(4, Some(40), 0, true),
            pod(3, Some(60), 0, true),
            pod(6, Some(5), 0, true),
            pod(7, Some(900), 0, false),
            pod(8, None, 0, true),
            pod(9, None, 0, true),
        ];
        let order = victims(pods.iter().collect(), 99, NOW);
        assert_eq!(order, [9, 8, 7, 6, 3, 4, 2, 1].map(PodId));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_rollout_keeps_within_its_bounds(replicas in 1..20u32, surge in 0..120u32, unavailable in 0..120u32) {
            let strategy = strategy(Pods::Percent(surge), Pods::Percent(unavailable));
            let (surge, unavailable) = strategy.bounds(replicas);
            let mut world = World::new(replicas, strategy);
            world.deployment.roll_out();
            while world.ready_one() {
                prop_assert!(world.live(|_| true) <= replicas + surge);
                prop_assert!(world.live(|pod| pod.ready_since.is_some()) >= replicas - unavailable);
            }
            prop_assert_eq!(world.old_and_new(), [0, replicas]);
        }

        #[test]
        fn any_mix_of_steps_settles_on_the_newest_revision(
            surge in 0..4u32,
            unavailable in 0..4u32,
            steps in prop::collection::vec((prop::option::of(0..12u32), 0..4), 1..8),
        ) {
            let mut world = World::new(5, strategy(Pods::Count(surge), Pods::Count(unavailable)));
            for (replicas, progress) in steps {
                match replicas {
                    Some(replicas) => world.deployment.scale(replicas),
                    None => world.deployment.roll_out(),
                }
                (0..progress).for_each(|_| _ = world.ready_one());
            }
            while world.ready_one() {}
            let newest = world.live(|pod| pod.revision == world.deployment.revision());
            prop_assert_eq!(newest, world.deployment.replicas());
            prop_assert!(world.deployment.is_complete(&world.pods, NOW));
        }
    }
}
