//! How long the completed matches lasted.

use std::time::Duration;

use super::ledger::Match;
use super::pods::ContainerId;
use crate::history::Time;

/// What is kept of every match in which each seat got its result.
#[derive(Clone, Copy)]
pub struct Completed {
    pub formed: Time,
    pub ended: Time,
    pub length: Duration,
    pub container: Option<ContainerId>,
    /// Whether its pod was, or may have been, on its way out.
    pub disturbed: bool,
}

/// The mean length of the matches added so far.
#[derive(Default)]
pub struct MeanLength {
    count: u64,
    total_s: f64,
}

impl MeanLength {
    pub fn add(&mut self, game: &Match) {
        self.count += game.count;
        self.total_s += game.length().as_secs_f64() * game.count as f64;
    }

    pub fn get(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.total_s / self.count as f64).ok()
    }
}

/// A sample of match lengths, in order.
#[derive(Default)]
pub struct Lengths(Vec<Duration>);

impl<'a> FromIterator<&'a Completed> for Lengths {
    fn from_iter<I: IntoIterator<Item = &'a Completed>>(matches: I) -> Self {
        let mut lengths: Vec<_> = matches.into_iter().map(|game| game.length).collect();
        lengths.sort_unstable();
        Self(lengths)
    }
}

impl Lengths {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn shorter_than(&self, length: Duration) -> usize {
        self.0.partition_point(|it| *it < length)
    }

    /// The length of the match that this many others come before.
    pub fn nth(&self, rank: usize) -> Option<Duration> {
        self.0.get(rank).copied()
    }

    /// How far from the median half of them are, at most. A few outliers do not move it.
    pub fn deviation(&self) -> Duration {
        let median = self.quantile(0.5).unwrap_or_default();
        let mut distances: Vec<_> = self.0.iter().map(|it| it.abs_diff(median)).collect();
        distances.sort_unstable();
        Self(distances).quantile(0.5).unwrap_or_default()
    }

    /// 0 gives the shortest, and 1 the longest.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let last = self.0.len().checked_sub(1)?;
        Some(self.0[(last as f64 * share).round() as usize])
    }
}
