//! The controllers whose old pods keep their places until they go, so that a slow drain holds up
//! their replacements. Each decides from the pods alone.

use std::collections::BTreeMap;

use super::{Change, Deployment, PodState, victims};
use crate::history::Time;

impl Deployment {
    /// Each ordinal has one pod at most. Pods are replaced from the highest down, one at a time, and
    /// unless it is `parallel` they are also added and removed so.
    pub(super) fn stateful_set(&self, pods: &[PodState], parallel: bool, now: Time) -> Vec<Change> {
        let revision = self.revision();
        let by_ordinal: BTreeMap<_, _> = pods.iter().map(|pod| (pod.ordinal, pod)).collect();
        // What each ordinal needs before an ordered set goes on. None is a wait.
        let wanted = (0..self.replicas).filter_map(|ordinal| match by_ordinal.get(&ordinal) {
            None => Some(Some(Change::Create { revision, ordinal })),
            Some(pod) => (!self.is_available(pod, now)).then_some(None),
        });
        let surplus = by_ordinal.range(self.replicas..).rev();
        let surplus = surplus.map(|(_, pod)| (!pod.terminating).then_some(Change::Delete(pod.id)));
        let mut needs: Vec<_> = wanted.chain(surplus).collect();
        // The first pods stand for a set that was there before the run.
        if !parallel && self.has_begun {
            needs.truncate(1);
        }
        if needs.is_empty() {
            let mut highest_first = by_ordinal.values().rev();
            let old = highest_first.find(|pod| pod.revision != revision);
            needs.push(old.map(|pod| Change::Delete(pod.id)));
        }
        needs.into_iter().flatten().collect()
    }

    /// A busy server of an old version is given up at once, and counts as a replica until it is
    /// empty. The idle ones roll within the strategy's bounds.
    pub(super) fn game_servers(&self, pods: &[PodState], now: Time) -> Vec<Change> {
        let revision = self.revision();
        let untold = pods.iter().filter(|pod| pod.stop.is_none());
        let (mut new, old): (Vec<&PodState>, Vec<_>) =
            untold.partition(|pod| pod.revision == revision);
        let (mut held, mut idle): (Vec<_>, Vec<_>) = old.into_iter().partition(|pod| pod.busy);
        let replicas = self.replicas as usize;
        let wanted = replicas.saturating_sub(held.len());
        for pods in [&mut new, &mut held, &mut idle] {
            pods.retain(|pod| !pod.terminating);
        }
        let (surge, unavailable) = self.strategy.bounds(self.replicas);
        let unavailable = if self.strategy.recreate {
            replicas
        } else {
            unavailable as usize
        };
        let available = new.iter().filter(|pod| self.is_available(pod, now)).count();
        let kept = idle
            .len()
            .min(wanted.saturating_sub(unavailable + available));
        let missing = wanted
            .min(wanted + surge as usize - kept)
            .saturating_sub(new.len());
        let busy = new.iter().filter(|pod| pod.busy).count();
        let surplus = new.len().saturating_sub(wanted.max(busy.min(replicas)));
        let retired = idle.len() - kept;
        let outgoing = held.iter().map(|pod| pod.id);
        let outgoing = outgoing
            .chain(victims(idle, retired, now))
            .chain(victims(new, surplus, now));
        let created = std::iter::repeat_n(
            Change::Create {
                revision,
                ordinal: 0,
            },
            missing,
        );
        outgoing.map(Change::Delete).chain(created).collect()
    }
}
