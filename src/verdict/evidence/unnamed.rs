//! Exposure behind a proxy or a Service, where a match does not say which pod it is on.
//!
//! A pod's share of the fleet is no evidence: affinity may have sent every bot to another.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Evidence;
use super::ledger::Match;
use super::pods::{BLUR, ContainerId, ContainerRun, INSTANT, ROUTING_LAG};
use crate::history::Time;

/// A match's connections are seen to be gone within this long of its end.
const COUNTED_WITHIN: Duration = Duration::from_secs(1);
/// Or this long before it, as a proxy passes the result on.
const IN_FLIGHT: Duration = Duration::from_millis(200);

/// A pod that waits for its matches is seen to exit within this long of the last.
const LEAVES_WITHIN: Duration = Duration::from_secs(2);

/// How many matches a pod probably had when it was told to stop, and when the last ended.
struct Inferred {
    matches: f64,
    finished: Time,
    /// How many of them it cut as it ended, and went on through another proxy.
    resumed: u64,
}

impl Evidence {
    pub(super) fn infer_exposure(&mut self) {
        let containers = &self.timeline.pods.containers;
        let workloads = BTreeSet::from_iter(containers.iter().map(|pod| &pod.workload));
        let inferred = Vec::from_iter(workloads.into_iter().flat_map(|it| self.infer_on(it)));
        for (
            id,
            Inferred {
                matches,
                finished,
                resumed,
            },
        ) in inferred
        {
            let load = &mut self.loads[id];
            load.exposed_inferred = matches;
            load.resumed += resumed;
            if resumed == 0 {
                load.finished = load.finished.max(Some(finished));
            }
            load.emptied = load.emptied.max(Some(finished.min(containers[id].end())));
        }
    }

    /// The matches that may have been on a workload's pods, in the order of ending: those whose pod
    /// is not known, and those that passed through it.
    fn candidates(&self, workload: &str) -> Vec<&Match> {
        let pods = &self.timeline.pods;
        let unplaced = self.disturbed.iter().filter(|it| it.container.is_none());
        let is_game = self.holds_matches(workload);
        let stopped = Vec::from_iter(
            pods.of(workload)
                .filter(|pod| !is_game && pod.stop.is_some()),
        );
        let passed_through = self.beside_stops.iter().filter(|it| {
            let server = it.container.map(|id| &pods.containers[id]);
            server
                .is_some_and(|server| stopped.iter().any(|pod| pod.fronts(server, &it.game.place)))
        });
        let mut matches = Vec::from_iter(unplaced.chain(passed_through).map(|it| &it.game));
        matches.sort_by_key(|game| game.ended);
        matches
    }

    fn infer_on(&self, workload: &str) -> Vec<(ContainerId, Inferred)> {
        let (pods, matches) = (&self.timeline.pods, self.candidates(workload));
        let mut replaced = vec![false; self.loads.len()];
        for step in 0..self.timeline.steps.len() {
            let mut stopped = self.timeline.stopped_in(step);
            stopped.retain(|id| pods.containers[*id].workload == workload);
            if self.replaced_every_pod(step, &stopped, &matches) {
                stopped.into_iter().for_each(|id| replaced[id] = true);
            }
        }
        let infer = |id: ContainerId, pod: &ContainerRun| {
            let stop = pod.stop.filter(|_| pod.ready.is_some())?;
            let ended_by = |at| matches.partition_point(|game| game.ended <= at);
            let while_draining =
                &matches[ended_by(stop.at)..ended_by(pod.end().max(stop.at) + pod.blur() / 2)];
            let was_cut_by_it = |game: &&&Match| {
                let at_its_end = game
                    .resumed
                    .is_some_and(|at| at.distance(pod.end()) <= BLUR);
                at_its_end && game.place.pod.is_some() && pod.is_behind(&game.place)
            };
            let resumed = matches.iter().filter(was_cut_by_it).count();
            let serving = pods.serving(workload, stop.at).max(1) as f64;
            if resumed > 0 {
                return Some(Inferred {
                    matches: resumed as f64 / serving,
                    finished: pod.end(),
                    resumed: (resumed as f64 / serving).ceil() as u64,
                });
            }
            let had_none = pod
                .connections
                .first()
                .is_some_and(|(_, count)| *count == 0);
            by_connections(pod, stop.at, while_draining, self.plan.seats).or_else(|| {
                let exposed = while_draining.iter().filter(|game| {
                    game.formed <= stop.at
                        && (game.place.pod.is_none() || pod.is_behind(&game.place))
                });
                let last = exposed.clone().next_back();
                Some(Inferred {
                    finished: last.filter(|_| replaced[id] && !had_none)?.ended,
                    matches: exposed.count() as f64 / serving,
                    resumed: 0,
                })
            })
        };
        let own = pods.containers.iter().enumerate();
        let own = own.filter(|(_, pod)| pod.workload == workload);
        own.filter_map(|(id, pod)| Some((id, infer(id, pod)?)))
            .collect()
    }

    /// Whether a step stopped every pod of one workload, no match from before it outlived them all,
    /// and the last left as a match ended. Pods that leave by a timer do so with or without players.
    fn replaced_every_pod(&self, step: usize, stopped: &[ContainerId], matches: &[&Match]) -> bool {
        let (pods, started) = (&self.timeline.pods, self.timeline.steps[step].started);
        let served = |pod: &&ContainerRun| pod.is_in_service(started - INSTANT);
        let old = stopped
            .iter()
            .map(|id| &pods.containers[*id])
            .filter(served);
        let Some(last) = old.clone().max_by_key(|pod| pod.end() + pod.blur()) else {
            return false;
        };
        let gone = last.end() + last.blur();
        // Until a new pod is ready, a match can only be on an old one.
        let first_ready = self
            .timeline
            .created_in(step)
            .filter_map(|pod| pod.ready)
            .min();
        let only_old = first_ready.map_or(started, |ready| started.max(ready - INSTANT / 2));
        let outlived =
            |game: &&Match| game.formed < only_old && game.ended > gone && game.resumed.is_none();
        let last_stop = old
            .clone()
            .filter_map(|pod| pod.stop)
            .map(|stop| stop.at)
            .max();
        let last_placed = last_stop.unwrap_or(started) + ROUTING_LAG;
        let left_with_a_match = |pod: &ContainerRun| {
            let slept = pod.hook_sleeps.and(pod.sigterm());
            let by_a_timer =
                pod.met_deadline() || slept.is_some_and(|at| pod.end() <= at + pod.blur() / 2);
            let just_before = pod.end() - LEAVES_WITHIN..=pod.end() + pod.blur() / 2;
            let ended_then =
                |game: &&Match| game.formed <= last_placed && just_before.contains(&game.ended);
            !by_a_timer && matches.iter().any(ended_then)
        };
        let was_dialled = matches.iter().any(|game| last.is_behind(&game.place));
        old.count() >= pods.of(&last.workload).filter(served).count()
            && !matches.iter().any(outlived)
            && (was_dialled || left_with_a_match(last))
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
        resumed: 0,
    })
}
