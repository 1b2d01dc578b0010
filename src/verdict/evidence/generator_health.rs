//! The failures of our own side, and the losses for which the server must not be blamed.

use std::collections::BTreeSet;
use std::time::Duration;

use super::ledger::{Match, shard_bit};
use crate::history::{Event, Measure, PlayerId, Record, Sample, SeatEnd, Stat, Time};
use crate::verdict::{counted, secs};

/// Clocks of different workers agree to well within this.
const SKEW: Duration = Duration::from_millis(100);
/// A shard reads all that piled up in a stall within this long of its end.
const AFTERMATH: Duration = Duration::from_secs(2);

/// Of a failed client's output. The history has more.
const QUOTED_LINES: usize = 3;

/// Past this lag at p99, the generator is saturated.
pub const SATURATED_MS: f64 = 100.0;
/// It is also saturated if it sent less than this share of the inputs that were due.
const SENT_SHARE: f64 = 0.98;
/// Or if it held players back from dialling for more than this share of their time.
const HELD_BACK: f64 = 0.1;
/// A timer fires up to this late on an idle machine, which delays no read.
const TIMER_MS: f64 = 2.0;

#[derive(Default)]
pub struct GeneratorHealth {
    /// From, to, and the shard's bit; no bit for the coordinator.
    stalls: Vec<(Time, Time, u64)>,
    /// When a player left a queue without the server's word, in order, at most one a second.
    withdrawals: Vec<Time>,
    /// When the first shard to stop without ending was last heard of.
    cut: Option<Time>,
    lost_workers: Vec<String>,
    shortages: BTreeSet<String>,
    client_failures: u64,
    /// What the first client to fail did, and the end of its output.
    first_client_failure: Option<(PlayerId, String)>,
    client_output: Option<String>,
}

impl GeneratorHealth {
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
            Event::ClientFailed { player, why, .. } => {
                self.client_failures += 1;
                self.first_client_failure
                    .get_or_insert_with(|| (*player, why.clone()));
            }
            Event::ClientOutput { player, lines }
                if (self.first_client_failure.as_ref())
                    .is_some_and(|(first, _)| first == player)
                    && !lines.is_empty() =>
            {
                let last = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
                self.client_output.get_or_insert_with(|| last.join(" | "));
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

    pub fn has_failed(&self) -> bool {
        !(self.lost_workers.is_empty() && self.shortages.is_empty() && self.stalls.is_empty())
            || self.client_failures > 0
    }

    pub fn ran_short(&self) -> bool {
        !self.shortages.is_empty()
    }

    /// Each of these keeps a run from passing.
    pub fn reasons(&self) -> Vec<String> {
        let mut reasons = self.lost_workers.clone();
        let shortages = self.shortages.iter();
        reasons.extend(shortages.map(|what| format!("the generator ran out of {what}")));
        if let Some((player, why)) = &self.first_client_failure {
            let output = self.client_output.as_ref();
            let output = output.map(|lines| format!(". Its last output: {lines}"));
            reasons.push(format!(
                "a client failed {}: first, that of player {} {why}{}",
                counted(self.client_failures, "time"),
                player.0,
                output.unwrap_or_default()
            ));
        }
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

impl Sample {
    /// Why the generator was saturated, if it was.
    pub fn saturation(&self) -> Option<String> {
        let (sent, due) = (self.inputs_sent as f64, self.inputs_due as f64);
        let held_back = self.held_back_us as f64 / self.player_us as f64;
        let sign = match self.lag.stat(Stat::P99) {
            Some(lag) if lag > SATURATED_MS => format!("its own lag was {lag:.0} ms at p99"),
            _ if sent < due * SENT_SHARE => format!("it sent {sent} of {due} inputs"),
            _ if held_back > HELD_BACK => format!(
                "its players spent {:.0}% of their time waiting to dial",
                held_back * 100.0
            ),
            _ => return None,
        };
        Some(format!(
            "the generator was saturated: {sign}; lower the load or give it more cores"
        ))
    }

    /// Whether our own lag is enough to explain a latency that is over its limit.
    pub fn lag_explains(&self, measure: Measure, stat: Stat, limit_ms: f64) -> bool {
        let latencies = self.latencies(measure);
        let excess = latencies.stat(stat).unwrap_or_default() - limit_ms;
        let lag = self.lag.stat(stat).unwrap_or_default() - TIMER_MS;
        // Lag comes and goes, so it does not explain a limit that even the best samples miss.
        let attainable = latencies
            .quantile(0.01)
            .is_some_and(|best| best <= limit_ms);
        // Once saturated, we delay both ends of a measurement, and slow a server on this machine too.
        let worst = 2.0 * self.lag.stat(Stat::Max).unwrap_or_default();
        let saturated = self.saturation().is_some();
        measure == Measure::Lag || (lag >= excess && attainable) || (saturated && worst >= excess)
    }
}
