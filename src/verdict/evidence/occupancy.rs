//! How many players held seats over time, and how many should again after a step.

use std::time::Duration;

use crate::history::{Event, Record, Time};

/// Changes within this long share an entry, so that memory grows with time and not with load.
const SLOT: Duration = Duration::from_millis(250);

struct Slot {
    from: Time,
    peak: u64,
    /// What it left for the time until the next slot.
    last: u64,
}

#[derive(Default)]
pub struct Occupancy {
    slots: Vec<Slot>,
    /// From when, and how many players or arrivals a second.
    asked: Vec<(Time, f64)>,
    by_arrivals: bool,
    ramp_ended: Time,
}

impl Occupancy {
    /// `seated` is the count once the ledger has taken the record.
    pub fn observe(&mut self, record: &Record, seated: u64) {
        match record.event {
            Event::RampEnded => self.ramp_ended = record.at,
            Event::LoadAsked {
                players,
                arrivals_per_s,
            } => {
                self.by_arrivals |= arrivals_per_s > 0.0;
                self.asked
                    .push((record.at, players as f64 + arrivals_per_s));
            }
            _ => match self.slots.last_mut() {
                Some(slot) if slot.last == seated => {}
                Some(slot) if record.at < slot.from + SLOT => {
                    slot.peak = slot.peak.max(seated);
                    slot.last = seated;
                }
                _ => self.slots.push(Slot {
                    from: record.at,
                    peak: seated,
                    last: seated,
                }),
            },
        }
    }

    fn at(&self, at: Time) -> u64 {
        let begun = self.slots.partition_point(|slot| slot.from <= at);
        self.slots[..begun].last().map_or(0, |slot| slot.last)
    }

    /// The most that held seats at once from `from` to `to`.
    pub fn peak(&self, from: Time, to: Time) -> u64 {
        let first = self.slots.partition_point(|slot| slot.from < from);
        let within = self.slots[first..]
            .iter()
            .take_while(|slot| slot.from <= to);
        within.map(|slot| slot.peak).fold(self.at(from), u64::max)
    }

    /// How many players a tier that is as good as it was before `started` seats at `until`: the mean
    /// over the last `length`, less for any fall in the load.
    pub fn usual(&self, started: Time, until: Time, length: Duration, typical: Duration) -> f64 {
        const POINTS: u32 = 32;
        let from = (started - length).max(self.ramp_ended).min(started);
        let points = (1..=POINTS).map(|n| self.at(from + started.since(from) * n / POINTS));
        let mean = points.sum::<u64>() as f64 / f64::from(POINTS);
        // Players who were asked for a match earlier may still have been playing.
        let asked_in = |from, to| {
            let first = self
                .asked
                .partition_point(|(at, _)| *at <= from)
                .saturating_sub(1);
            let within = self.asked[first..]
                .iter()
                .take_while(move |(at, _)| *at <= to);
            within.map(|(_, size)| *size)
        };
        let most = asked_in(from - length, started).fold(0.0, f64::max);
        let least = asked_in(started, until).fold(most, f64::min);
        let scaled = if most > 0.0 {
            mean * least / most
        } else {
            mean
        };
        // Arrivals come at random, so the mean itself may have been two deviations high. For a
        // small load that would be all of it.
        if self.by_arrivals {
            // They also take a match to build up, and a step may begin before they have.
            let built_up = least * typical.as_secs_f64();
            (scaled - 2.0 * scaled.sqrt()).max(scaled.max(built_up) * 0.7)
        } else {
            scaled.min(least)
        }
    }
}
