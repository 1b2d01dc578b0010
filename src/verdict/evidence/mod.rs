//! What a history shows, gathered in two passes. Nothing here decides anything.
//!
//! The first pass takes only the coordinator's records, which give the [`Timeline`] of pods and
//! steps. In the second, a [`Collector`] sets each match against that as the match ends.

mod collector;
mod exposure;
mod generator_health;
mod ledger;
mod lengths;
mod measures;
mod merge;
mod new_match;
mod platform;
mod pods;
mod timeline;
mod totals;

use std::time::Duration;

use crate::history::{Plan, Time};
use crate::verdict::Attribution;
pub use collector::Collector;
pub use exposure::{PodLoad, Presence};
pub use generator_health::{GeneratorHealth, SATURATED_MS};
pub use ledger::{Ledger, Match};
pub use lengths::Lengths;
pub use measures::{Measures, Stretch};
pub use new_match::NewMatchSearch;
pub use platform::{LINGER, PlatformState};
pub use pods::{BLUR, ContainerId, ContainerRun, INSTANT, KILLED, Stop};
pub use timeline::{Step, Timeline};
pub use totals::Totals;

/// A match that is kept for a closer look.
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
    /// One for each life of a pod.
    pub loads: Vec<PodLoad>,
    pub lengths: Lengths,
    /// One for each step.
    pub proofs: Vec<NewMatchSearch>,
    pub total: u64,
    /// Matches in which some seat had no result.
    pub troubled: Vec<TracedMatch>,
    /// Matches in which every seat had a result, but perhaps too soon.
    pub brief: Vec<TracedMatch>,
    pub peak_seated: u64,
    pub seats_taken: u64,
    /// How many players were heard of, given that they are numbered from 0.
    pub players_seen: u64,
    pub last: Time,
}

impl Evidence {
    /// Whether a match lacks seats that should have been ours.
    pub fn is_short(&self, game: &Match) -> bool {
        !self.plan.shared && game.seats < self.plan.seats
    }

    /// Whether players were sent to a pod past the routing allowance.
    pub fn is_late(&self, container: ContainerId, game: &Match) -> bool {
        let stop = self.timeline.pods.containers[container].stop;
        stop.is_some_and(|s| s.is_drain() && game.placed > s.at + self.plan.routing_allowance)
            && !self.health.stalled(game.shards, game.placed, game.placed)
    }
}

/// How many of the sorted `times` are within `span` of `at`.
pub fn near(times: &[Time], at: Time, span: Duration) -> usize {
    times.partition_point(|t| *t <= at + span) - times.partition_point(|t| *t < at - span)
}
