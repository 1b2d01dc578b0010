//! Sets each match against what its pod was doing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::ledger::Match;
use super::platform::SETTLE;
use super::pods::{BLUR, ContainerId, ContainerRun};
use super::timeline::Timeline;
use super::{Evidence, TracedMatch};
use crate::history::Time;
use crate::verdict::Attribution;

/// What the matches on one pod came to.
#[derive(Clone, Default)]
pub struct PodLoad {
    pub matches: u64,
    pub exposed: u64,
    /// Its likely share of the matches whose pod is not known: all, and those not half over.
    pub exposed_share: (f64, f64),
    /// The age of the youngest exposed match when the pod was told to stop.
    pub youngest: Option<Duration>,
    /// When its last match ended.
    pub emptied: Option<Time>,
    /// Matches sent to it past the routing allowance, and when the last was.
    pub late: (u64, Time),
    /// The change in its live matches at each second.
    pub changes: BTreeMap<u64, i64>,
    /// Matches exposed by a platform that did not stop the pod: in all, and by step.
    pub exposed_spared: u64,
    pub spared: BTreeMap<Option<usize>, Spared>,
    /// Kept only where a platform counts the pod's players.
    pub presences: Vec<Presence>,
}

impl PodLoad {
    /// Empty, but for what a forecast said of its pods' live matches.
    pub fn of_each(containers: &[ContainerRun]) -> Vec<Self> {
        /// A chart holds four bytes for each second of each pod, so later pods go without.
        const MOST_POD_SECONDS: f64 = 30e6;
        let mut pod_seconds = 0.0;
        let load = |container: &ContainerRun| {
            let (mut load, mut before) = (Self::default(), 0);
            let last = container
                .holds
                .last()
                .map_or(container.created, |(at, _)| *at);
            pod_seconds += last.since(container.created).as_secs_f64();
            for &(at, matches) in container
                .holds
                .iter()
                .filter(|_| pod_seconds <= MOST_POD_SECONDS)
            {
                *load.changes.entry(at.0.div_ceil(1_000_000)).or_default() +=
                    matches as i64 - before;
                before = matches as i64;
            }
            load
        };
        containers.iter().map(load).collect()
    }
}

/// The matches that one step exposed on one server without stopping it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spared {
    pub matches: u64,
    /// The most that any of them still had to play.
    pub longest: Duration,
    /// The most that any played once the server was marked as surplus, where servers are marked.
    pub longest_marked: Option<Duration>,
}

/// When a match's players were connected, at the least and at the most.
#[derive(Clone, Debug)]
pub struct Presence {
    pub surely: (Time, Time),
    pub perhaps: (Time, Time),
    pub seats: u64,
}

impl Evidence {
    pub(super) fn weigh(&mut self, game: Match, stops: &[(Time, ContainerId, f64)]) {
        self.total += game.count;
        self.seats_taken += game.count * u64::from(game.seats);
        let whole = game.results == game.seats && !self.is_short(&game);
        let pods = &self.timeline.pods;
        let inferred = || Some((pods.infer(game.over())?, Attribution::Inferred));
        let known = pods.find(&game);
        let suspect = !whole || self.lengths.stands_out(game.length());
        let found = known.or_else(|| suspect.then(inferred)?);
        let disturbed = match (known, found) {
            (Some((container, _)), _) => self.carry(container, &game),
            (None, Some((container, _))) if game.failure.is_some() => self.carry(container, &game),
            _ => self.share_out(&game, stops) || found.is_some(),
        };
        let forced = game.length() < self.plan.min_length;
        if whole && !forced {
            let container = known.map(|(container, _)| &self.timeline.pods.containers[container]);
            for proof in &mut self.proofs {
                proof.offer(&game, container);
            }
            if !disturbed {
                return self.lengths.add(&game);
            }
        }
        let traced = TracedMatch {
            game,
            container: found.map(|(container, _)| container),
            attribution: found.map_or(Attribution::Unknown, |(_, how)| how),
        };
        if !whole || forced {
            self.troubled.push(traced);
        } else if suspect && traced.container.is_some() {
            self.brief.push(traced);
        }
    }

    /// Counts a match on its pod, and says whether the pod was on its way out before the match ended.
    fn carry(&mut self, id: ContainerId, game: &Match) -> bool {
        let exposed = self.loads[id].exposed;
        let stopping = self.carry_stop(id, game);
        let (container, load) = (&self.timeline.pods.containers[id], &mut self.loads[id]);
        let by_stop = load.exposed > exposed;
        carry_spared(&self.timeline, container, load, game, by_stop) || stopping
    }

    /// Says whether the pod was stopping before the match ended.
    fn carry_stop(&mut self, id: ContainerId, game: &Match) -> bool {
        let (container, load) = (&self.timeline.pods.containers[id], &mut self.loads[id]);
        load.matches += game.count;
        let live_until = if game.results > 0 {
            game.ended
        } else {
            game.over()
        };
        let seconds = [game.formed, live_until.max(game.formed)].map(|at| at.0.div_ceil(1_000_000));
        // A forecast's cohorts are merged, so it says itself what was live.
        if !self.plan.simulated {
            *load.changes.entry(seconds[0]).or_default() += game.count as i64;
            *load.changes.entry(seconds[1]).or_default() -= game.count as i64;
        }
        let Some(stop) = container.stop else {
            return false;
        };
        // A loss that comes with the order to stop may be seen, or dated, just before it.
        let until = game.failure.as_ref().map_or(game.ended, |failure| {
            let with_the_order = game.results == 0 && failure.at + BLUR >= stop.at;
            game.ended
                .max(if with_the_order { stop.at } else { failure.at })
        });
        if until < stop.at {
            return false;
        }
        load.emptied = load.emptied.max(Some(live_until.min(container.end())));
        if game.formed <= stop.at {
            load.exposed += game.count;
            let age = stop.at.since(game.began());
            load.youngest = Some(load.youngest.map_or(age, |youngest| youngest.min(age)));
        }
        if self.is_late(id, game) {
            let late = &mut self.loads[id].late;
            *late = (late.0 + game.count, late.1.max(game.placed));
        }
        true
    }

    /// Spreads a match whose pod is not known over the pods that were told to stop while it was
    /// live, and that lasted as long as it did. Says whether any was told.
    fn share_out(&mut self, game: &Match, stops: &[(Time, ContainerId, f64)]) -> bool {
        let first = stops.partition_point(|(at, ..)| *at < game.formed);
        let told = stops[first..]
            .iter()
            .take_while(|(at, ..)| *at <= game.ended);
        let mut left = 1.0_f64;
        for &(at, id, share) in told.clone() {
            if self.timeline.pods.containers[id].end() + BLUR / 3 >= game.ended {
                let share = share.min(left);
                left -= share;
                let (all, young) = &mut self.loads[id].exposed_share;
                *all += share;
                if game.ended.since(at) >= game.length() / 2 {
                    *young += share;
                }
            }
        }
        told.count() > 0
    }
}

/// Counts a match on a platform's server, and says whether its set was replaced or shrunk under it.
fn carry_spared(
    timeline: &Timeline,
    container: &ContainerRun,
    load: &mut PodLoad,
    game: &Match,
    by_stop: bool,
) -> bool {
    if !container.platform.reports.is_empty() {
        load.presences.push(Presence {
            surely: (
                game.started.map_or(Time::NEVER, |at| at + SETTLE),
                game.over(),
            ),
            perhaps: (game.formed - SETTLE, game.ended + SETTLE),
            seats: game.seats.into(),
        });
    }
    // A loss that comes with the news may be seen just before it.
    let until = if game.failure.is_some() {
        game.over() + BLUR
    } else {
        game.ended
    };
    let mut steps = BTreeSet::new();
    for &(at, replaced) in &container.platform.outgoing {
        if at <= until
            && (replaced || game.formed <= at)
            && steps.insert(timeline.step_at(at))
            && !by_stop
        {
            let spared = load.spared.entry(timeline.step_at(at)).or_default();
            spared.matches += game.count;
            spared.longest = spared.longest.max(game.over().since(at.max(game.formed)));
            let marked =
                (container.platform.marked).map(|mark| game.over().since(mark.max(game.formed)));
            spared.longest_marked = spared.longest_marked.max(marked);
        }
    }
    if !steps.is_empty() && !by_stop {
        load.exposed_spared += game.count;
    }
    !steps.is_empty()
}
