//! How long matches last.

use std::time::Duration;

use super::ledger::Match;

/// The lengths of the matches that completed with nothing to disturb them.
#[derive(Default)]
pub struct Lengths {
    count: u64,
    total_s: f64,
    pub shortest: Option<Duration>,
}

impl Lengths {
    pub fn add(&mut self, game: &Match) {
        let length = game.length();
        self.count += game.count;
        self.total_s += length.as_secs_f64() * game.count as f64;
        self.shortest = Some(self.shortest.map_or(length, |old| old.min(length)));
    }

    pub fn typical(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.total_s / self.count as f64).ok()
    }

    /// Whether a match this long is clearly shorter than any undisturbed one so far.
    pub fn stands_out(&self, length: Duration) -> bool {
        (self.shortest).is_none_or(|shortest| length < shortest.mul_f64(0.8))
    }
}
