//! What a history shows, gathered in two passes. Nothing here decides anything.
//!
//! The first pass takes only the coordinator's records, which give the [`Timeline`] of pods and
//! steps. In the second, a [`Collector`] sets each match against that as the match ends.

mod collector;
mod drains;
mod exposure;
mod generator_health;
mod ledger;
mod lengths;
mod measures;
mod merge;
mod moves;
mod occupancy;
mod platform;
mod pods;
mod proxies;
mod stays;
mod switches;
mod timeline;
mod totals;
mod unnamed;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::history::{Plan, StepKind, Time};
use crate::verdict::Attribution;
pub use collector::Collector;
pub use drains::Drains;
pub use exposure::{PodLoad, Presence};
pub use generator_health::{GeneratorHealth, SATURATED_MS};
pub use ledger::{Failure, Ledger, Match};
pub use lengths::{Completed, Lengths, MeanLength};
pub use measures::{Measures, Stretch};
pub use occupancy::Occupancy;
pub use platform::{LINGER, PlatformState};
pub use pods::{BLUR, ContainerId, ContainerRun, INSTANT, KILLED, ROUTING_LAG, Stop, TERMINATED};
pub use timeline::Timeline;
pub use totals::Totals;

/// A match, with the container that it ran in if that is known.
#[derive(Clone)]
pub struct TracedMatch {
    pub game: Match,
    pub container: Option<ContainerId>,
    pub attribution: Attribution,
}

/// What the second pass gathers.
pub struct Evidence {
    pub plan: Box<Plan>,
    pub timeline: Timeline,
    pub measures: Measures,
    pub health: GeneratorHealth,
    /// One for each run of a container.
    pub loads: Vec<PodLoad>,
    pub total: u64,
    /// Matches in which some seat had no result, or had it before `match.min_length`.
    pub troubled: Vec<TracedMatch>,
    /// All the others.
    pub completed: Vec<Completed>,
    /// Those of them whose pod was, or may have been, on its way out.
    pub disturbed: Vec<TracedMatch>,
    /// Whether the pods belong to several workloads.
    pub has_several: bool,
    /// With several: the completed matches whose pod is known, and that were live as any pod stopped.
    beside_stops: Vec<TracedMatch>,
    /// The workloads on whose pods players said that they played.
    game_workloads: BTreeSet<String>,
    /// Of the rest.
    mean_length: MeanLength,
    pub short_handed: u64,
    pub stays: stays::Stays,
    pub moves: moves::Moves,
    pub occupancy: Occupancy,
    pub seats_taken: u64,
    /// How many players were heard of, given that they are numbered from 0.
    pub players_seen: u64,
    pub last: Time,
    /// From when to when each version was in service, and one of its containers.
    versions: Vec<(Time, Time, ContainerId)>,
    longest_by_version: BTreeMap<Option<String>, Duration>,
}

impl Evidence {
    pub fn typical_length(&self) -> Duration {
        self.mean_length.get().unwrap_or(self.plan.length)
    }

    /// The version that a match ran on: its pod's, or else the only one in service when it formed.
    pub fn version_of(&self, game: &Completed) -> Option<&str> {
        let containers = &self.timeline.pods.containers;
        let in_service =
            |(from, to, _): &&(Time, Time, ContainerId)| (*from..=*to).contains(&game.formed);
        let mut versions = self.versions.iter().filter(in_service);
        let only = || {
            versions
                .next()
                .filter(|_| versions.next().is_none())
                .map(|(.., id)| *id)
        };
        Some(containers[game.container.or_else(only)?].version())
    }

    /// The longest match that completed, leaving out those known to be of another version.
    pub fn longest_seen(&self, version: &str) -> Duration {
        let own = self.longest_by_version.get(&Some(version.to_owned()));
        // A proxy has no matches of its own, and carries them all.
        let own = own.or(self
            .longest_by_version
            .values()
            .max()
            .filter(|_| self.has_several));
        own.max(self.longest_by_version.get(&None))
            .copied()
            .unwrap_or_default()
    }

    /// What a drain has to allow for: the longer of that and the declared length.
    pub fn longest_match(&self, version: &str) -> Duration {
        self.longest_seen(version).max(self.plan.length)
    }

    /// Whether a match completed that formed after a step: on a new pod, if it was a rollout.
    pub fn completed_after(&self, index: usize) -> bool {
        let (timeline, step) = (&self.timeline, &self.timeline.steps[index]);
        let span = step.end()..timeline.replaced_after(index);
        let made = timeline
            .created_in(index)
            .filter(|_| step.kind == StepKind::Rollout);
        let rolled = BTreeSet::from_iter(made.map(|pod| &pod.workload));
        // A match that outlived its pod has resumed on a new one.
        let is_new = |id: ContainerId, game: &Completed| {
            let pod = &timeline.pods.containers[id];
            !rolled.contains(&pod.workload)
                || pod.pod_created >= step.started
                || pod.end() + pod.blur() < game.ended
        };
        let shows = |game: &Completed| {
            span.contains(&game.formed) && game.container.is_none_or(|id| is_new(id, game))
        };
        !step.changes_fleet() || span.is_empty() || self.completed.iter().rev().any(shows)
    }

    /// Whether what the tier failed to do after a step is its own fault: the run went on, with
    /// players to seat and nothing wrong on our side.
    pub fn had_fair_chance(&self, index: usize) -> bool {
        let step = &self.timeline.steps[index];
        let asked = self
            .timeline
            .loads
            .iter()
            .rfind(|(at, ..)| *at <= step.end());
        let seats = u64::from(self.plan.fewest_seats());
        step.unfinished.is_none()
            && self.timeline.finished()
            && !self.health.has_failed()
            && asked.is_some_and(|(_, players, arrivals)| *players >= seats || *arrivals > 0.0)
            // A tier that never formed a match was not broken by the step.
            && self.total > 0
    }

    /// Whether a match lacks seats that should have been ours.
    pub fn is_short(&self, game: &Match) -> bool {
        !self.plan.shared && game.seats < self.plan.fewest_seats()
    }

    /// Whether players were sent to a pod past the routing allowance. No routing excuses a rematch
    /// that follows a result which the server gave after SIGTERM.
    pub fn is_late(&self, container: ContainerId, game: &Match) -> bool {
        let pod = &self.timeline.pods.containers[container];
        let knew = (game.rematch.zip(pod.sigterm()))
            .is_some_and(|(rematch, signal)| rematch.after > signal + pod.blur());
        // On a busy machine the players, and the hook that withdraws the pod, may each have been late.
        let allowance = self.plan.routing_allowance + self.measures.lag_near(game.placed) * 2;
        let past_allowance = |stop: Stop| game.placed > stop.at + allowance;
        pod.stop
            .is_some_and(|stop| stop.is_drain() && (knew || past_allowance(stop)))
            && !self.health.stalled(game.shards, game.placed, game.placed)
    }
}

/// How many of the sorted `times` are within `span` of `at`.
pub fn near(times: &[Time], at: Time, span: Duration) -> usize {
    times.partition_point(|t| *t <= at + span) - times.partition_point(|t| *t < at - span)
}
