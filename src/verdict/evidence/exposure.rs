//! Sets each match against what its pod was doing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::ledger::Match;
use super::lengths::Completed;
use super::platform::SETTLE;
use super::pods::{BLUR, ContainerId, ContainerRun, ROUTING_LAG};
use super::timeline::Timeline;
use super::{Evidence, TracedMatch};
use crate::history::{Disconnect, SeatEnd, Time};
use crate::verdict::Attribution;

/// What the matches on one pod came to.
#[derive(Clone, Default)]
pub struct PodLoad {
    pub matches: u64,
    /// Live on it when it was told to stop.
    pub exposed: u64,
    /// An estimate of the same, for matches that do not name their pod.
    pub exposed_inferred: f64,
    /// The exposed matches that outlived it, on another socket.
    pub resumed: u64,
    /// The age of the youngest exposed match when the pod was told to stop.
    pub youngest: Option<Duration>,
    /// When its last match ended, and when the last to complete on it did.
    pub emptied: Option<Time>,
    pub finished: Option<Time>,
    /// When players were last sent to it.
    pub last_placed: Time,
    /// For how long new matches had been going to other pods when it was told to stop.
    pub switched_away: Duration,
    /// Matches sent to it past the routing allowance.
    pub late: u64,
    /// Those of them that were rematches.
    pub late_rematches: u64,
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
    /// `stops` are the times at which pods were told to stop, in order.
    pub(super) fn weigh(&mut self, mut game: Match, stops: &[Time]) {
        self.total += game.count;
        self.seats_taken += game.count * u64::from(game.seats);
        let found = self.trace(&mut game);
        let container = found.map(|(id, _)| id);
        let parts = if game.moves.is_empty() {
            Vec::new()
        } else {
            self.parts(&game)
        };
        let first = stops.partition_point(|at| *at + ROUTING_LAG < game.formed);
        let met_a_stop = stops.get(first).is_some_and(|at| *at <= game.ended);
        let disturbed = match container {
            _ if !parts.is_empty() => {
                let carried = parts.iter().filter(|(id, part)| self.carry(*id, part));
                carried.count() > 0
            }
            Some(id) => self.carry(id, &game),
            None => {
                self.weigh_unnamed_rematch(&game);
                met_a_stop
            }
        };
        let attribution = found.map_or(Attribution::Unknown, |(_, how)| how);
        if game.results < game.seats || game.length() < self.plan.min_length {
            return self.troubled.push(TracedMatch {
                game,
                container,
                attribution,
            });
        }
        self.short_handed += u64::from(self.is_short(&game));
        if self.has_several && met_a_stop && container.is_some() {
            let game = game.clone();
            self.beside_stops.push(TracedMatch {
                game,
                container,
                attribution,
            });
        }
        self.completed.push(Completed {
            formed: game.formed,
            ended: game.ended,
            length: game.length(),
            container,
            disturbed,
        });
        if disturbed {
            self.disturbed.push(TracedMatch {
                game,
                container,
                attribution,
            });
        } else {
            self.mean_length.add(&game);
        }
    }

    /// Finds a match's pod: by what its players knew, or else by what happened as a socket failed.
    fn trace(&mut self, game: &mut Match) -> Option<(ContainerId, Attribution)> {
        let pods = &self.timeline.pods;
        let failed = game.failure.as_ref().map(|failure| {
            if failure.is_timeout() {
                failure.heard
            } else {
                failure.at
            }
        });
        let too_short = (game.length() < self.plan.min_length).then_some(game.ended);
        let inferred = || match game.failure.as_ref().map(|failure| &failure.end) {
            Some(SeatEnd::Disconnected(Disconnect::Fin | Disconnect::Reset)) => {
                pods.infer_from_cut(failed?)
            }
            _ => pods.infer(failed.or(game.resumed).or(too_short)?),
        };
        let was_empty_before = |id: &ContainerId| {
            let last = pods.containers[*id].connections.last();
            last.is_some_and(|(at, count)| *count == 0 && *at <= game.formed)
        };
        let inferred = || inferred().filter(|id| !was_empty_before(id));
        let known = match game.failure.as_ref().and_then(|it| it.moved_to.as_ref()) {
            Some((place, back)) => pods.find(&Match::new(game.id.clone(), place.clone(), *back)),
            None => pods.find(game),
        };
        let (id, how) = known.or_else(|| Some((inferred()?, Attribution::Inferred)))?;
        let workload = &pods.containers[id].workload;
        if how != Attribution::Inferred && !self.holds_matches(workload) {
            self.game_workloads.insert(workload.clone());
        }
        // A dial that is sent to a proxy which has just gone may get no answer at all.
        let is_cut = game.failure.as_ref().is_some_and(|failure| {
            let never_joined = failure.is_timeout() && game.started.is_none();
            never_joined || matches!(failure.end, SeatEnd::Disconnected(_))
        });
        let cut = failed.filter(|_| is_cut && how != Attribution::Inferred);
        if let Some(proxy) = cut.and_then(|at| self.cut_by(id, game, at)) {
            return Some((proxy, Attribution::Inferred));
        }
        // A pod that dies behind a gateway shows only as a wait, which is dated from its death. One
        // that was killed long after its last word had stalled before.
        let pod = &pods.containers[id];
        if let Some(failure) = game.failure.as_mut().filter(|failure| failure.is_timeout())
            && (failure.heard - BLUR..=failure.noticed).contains(&pod.end())
            && (pod.end() <= failure.heard + BLUR
                || !(pod.met_deadline() || how == Attribution::Inferred))
        {
            failure.at = pod.end();
        }
        if let Some(failure) = game
            .failure
            .as_mut()
            .filter(|failure| failure.is_reported())
            && (failure.heard..=failure.noticed).contains(&pod.end())
        {
            failure.at = pod.end();
        }
        Some((id, how))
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
        load.last_placed = load.last_placed.max(game.placed);
        let live_until = game.over().max(game.last_result.unwrap_or_default());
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
            let with_the_order = failure.at + BLUR >= stop.at;
            game.ended
                .max(if with_the_order { stop.at } else { failure.at })
        });
        if until < stop.at {
            return false;
        }
        load.emptied = load.emptied.max(Some(live_until.min(container.end())));
        let outlived = game.resumed.is_some() && game.ended > container.end() + container.blur();
        let moved = game.moved_on || outlived;
        if game.results == game.seats && !moved {
            load.finished = load.finished.max(Some(game.ended));
        }
        if game.formed <= stop.at {
            load.exposed += game.count;
            load.resumed += u64::from(moved && game.results == game.seats);
            let age = stop.at.since(game.began());
            load.youngest = Some(load.youngest.map_or(age, |youngest| youngest.min(age)));
        }
        if self.is_late(id, game) {
            self.loads[id].late += game.count;
            self.loads[id].late_rematches += u64::from(game.rematch.is_some());
        }
        true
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
