//! Exposure behind a proxy or a Service, where a match does not say which pod it is on.
//!
//! A pod's share of the fleet is no evidence: affinity may have sent every bot to another.

use std::time::Duration;

use super::Evidence;
use super::ledger::Match;
use super::pods::{ContainerId, ContainerRun, INSTANT, ROUTING_LAG};
use crate::history::Time;

/// A match's connections are seen to be gone within this long of its end.
const COUNTED_WITHIN: Duration = Duration::from_secs(1);
/// Or this long before it, as a proxy passes the result on.
const IN_FLIGHT: Duration = Duration::from_millis(200);

/// How many matches a pod probably had when it was told to stop, and when the last ended.
struct Inferred {
    matches: f64,
    finished: Time,
}

impl Evidence {
    pub(super) fn infer_exposure(&mut self) {
        let unplaced = self.disturbed.iter().filter(|it| it.container.is_none());
        let mut matches: Vec<_> = unplaced.map(|it| &it.game).collect();
        matches.sort_by_key(|game| game.ended);
        let mut replaced = vec![false; self.loads.len()];
        for step in 0..self.timeline.steps.len() {
            let stopped = self.timeline.stopped_in(step);
            if self.replaced_every_pod(step, &stopped, &matches) {
                stopped.into_iter().for_each(|id| replaced[id] = true);
            }
        }
        let pods = &self.timeline.pods;
        for (id, pod) in pods.containers.iter().enumerate() {
            let Some(stop) = pod.stop.filter(|_| pod.ready.is_some()) else {
                continue;
            };
            let ended_by = |at| matches.partition_point(|game| game.ended <= at);
            let while_draining =
                &matches[ended_by(stop.at)..ended_by(pod.end().max(stop.at) + pod.blur() / 2)];
            let had_none = pod
                .connections
                .first()
                .is_some_and(|(_, count)| *count == 0);
            let inferred =
                by_connections(pod, stop.at, while_draining, self.plan.seats).or_else(|| {
                    let exposed = while_draining
                        .iter()
                        .filter(|game| game.formed <= stop.at && game.place.pod.is_none());
                    let finished = exposed
                        .clone()
                        .next_back()
                        .filter(|_| replaced[id] && !had_none)?
                        .ended;
                    let matches = exposed.count() as f64 / pods.serving(stop.at).max(1) as f64;
                    Some(Inferred { matches, finished })
                });
            if let Some(Inferred { matches, finished }) = inferred {
                let load = &mut self.loads[id];
                load.exposed_inferred = matches;
                load.finished = load.finished.max(Some(finished));
                load.emptied = load.emptied.max(Some(finished.min(pod.end())));
            }
        }
    }

    /// Whether a step stopped every pod, and no match from before it outlived them all.
    fn replaced_every_pod(&self, step: usize, stopped: &[ContainerId], matches: &[&Match]) -> bool {
        let (pods, started) = (&self.timeline.pods, self.timeline.steps[step].started);
        let old = stopped
            .iter()
            .map(|id| &pods.containers[*id])
            .filter(|pod| pod.is_in_service(started - INSTANT));
        let Some(gone) = old.clone().map(|pod| pod.end() + pod.blur()).max() else {
            return false;
        };
        let outlived =
            |game: &&Match| game.formed < started && game.ended > gone && game.resumed.is_none();
        old.count() >= pods.in_service(started - INSTANT) && !matches.iter().any(outlived)
    }
}

/// Ties matches to a pod whose connections fell as they ended. `matches` are in the order of ending.
fn by_connections(
    pod: &ContainerRun,
    stop: Time,
    matches: &[&Match],
    seats: u32,
) -> Option<Inferred> {
    let (_, at_stop) = *pod.connections.first()?;
    let falls = pod
        .connections
        .windows(2)
        .filter(|pair| pair[1].1 < pair[0].1);
    // A server that exits on its last result is gone before the next count.
    let held_some = pod.connections.last().is_some_and(|(_, count)| *count > 0);
    let exit = pod.ended.filter(|_| held_some).map(|end| (end, INSTANT));
    let falls = falls.map(|pair| (pair[1].0, COUNTED_WITHIN)).chain(exit);
    let finished = falls.rev().find_map(|(at, within)| {
        let before = matches[..matches.partition_point(|game| game.ended <= at + IN_FLIGHT)]
            .iter()
            .rev();
        let mut just_before = before.take_while(|game| game.ended + within >= at);
        just_before.find(|game| game.formed <= stop + ROUTING_LAG)
    })?;
    let live = matches.iter().filter(|game| game.formed <= stop).count() as u64;
    let matches = (at_stop / u64::from(seats.max(1))).min(live);
    (matches > 0).then_some(Inferred {
        matches: matches as f64,
        finished: finished.ended,
    })
}
