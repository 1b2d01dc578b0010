//! The failures of our own side, and the losses for which the server must not be blamed.

use std::collections::BTreeSet;
use std::time::Duration;

use super::ledger::{Match, shard_bit};
use super::{counted, secs};
use crate::history::{Event, Record, SeatEnd, Time};

/// Clocks of different workers agree to well within this.
const SKEW: Duration = Duration::from_millis(100);
/// A shard reads all that piled up in a stall within this long of its end.
const AFTERMATH: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Ours {
    /// From, to, and the shard's bit; no bit for the coordinator.
    stalls: Vec<(Time, Time, u64)>,
    /// When a player left a queue without the server's word, in order, at most one a second.
    withdrawals: Vec<Time>,
    /// When the first shard to stop without ending was last heard of.
    cut: Option<Time>,
    lost_workers: Vec<String>,
    shortages: BTreeSet<String>,
}

impl Ours {
    pub fn observe(&mut self, record: &Record) {
        let at = record.at;
        match &record.event {
            Event::Stalled { from } => {
                (self.stalls).push((*from, at, record.shard.map_or(0, shard_bit)));
            }
            Event::Withdrew { .. } => {
                let second = Duration::from_secs(1);
                if (self.withdrawals.last()).is_none_or(|last| *last + second < at) {
                    self.withdrawals.push(at);
                }
            }
            Event::WorkerLost { name, why, .. } => {
                self.lost_workers.push(format!("{name} was lost: {why}"));
            }
            Event::Shortage(what) => _ = self.shortages.insert(what.clone()),
            _ => {}
        }
    }

    pub fn cut(&mut self, at: Time) {
        self.cut = Some(self.cut.map_or(at, |first| first.min(at)));
    }

    pub fn longest_stall(&self) -> Duration {
        let lengths = self.stalls.iter().map(|(from, to, _)| to.since(*from));
        lengths.max().unwrap_or_default()
    }

    /// Whether one of `shards` was stalled, or catching up, at any time from `from` to `to`.
    pub fn stalled(&self, shards: u64, from: Time, to: Time) -> bool {
        (self.stalls.iter())
            .any(|&(a, b, bit)| bit & shards != 0 && a <= to && from <= b + AFTERMATH)
    }

    /// Whether we may have caused a match's loss. A `short` match lacks seats.
    pub fn excuses(&self, game: &Match, short: bool) -> bool {
        let failure = game.failure.as_deref();
        let noticed = failure.map_or(game.ended, |failure| failure.noticed);
        if game.unknown.is_some_and(|at| at <= game.over() + SKEW) {
            return true;
        }
        if short {
            let first = (self.withdrawals).partition_point(|at| *at + AFTERMATH < game.formed);
            let withdrew = self.withdrawals.get(first);
            return withdrew.is_some_and(|at| *at <= game.formed + AFTERMATH)
                || self.cut.is_some_and(|at| at <= noticed + SKEW)
                || self.stalled(u64::MAX, game.formed, noticed);
        }
        match (game.started, failure.map(|failure| &failure.end)) {
            // A seat that played on after a stall was not dropped for it.
            (Some(started), Some(SeatEnd::Disconnected(_) | SeatEnd::Aborted)) => {
                self.stalled(game.shards, game.formed, started)
                    || self.stalled(game.shards, noticed, noticed)
            }
            _ => self.stalled(game.shards, game.formed, noticed),
        }
    }

    /// Each of these keeps a run from passing.
    pub fn reasons(&self) -> Vec<String> {
        let mut reasons = self.lost_workers.clone();
        let shortages = self.shortages.iter();
        reasons.extend(shortages.map(|what| format!("the generator ran out of {what}")));
        if !self.stalls.is_empty() {
            reasons.push(format!(
                "the generator was stalled {}, for up to {}; give it cores of its own",
                counted(self.stalls.len() as u64, "time"),
                secs(self.longest_stall())
            ));
        }
        reasons
    }
}
