//! Collects a shard's events and measurements until they are sent, and detects its stalls.

use std::mem;
use std::time::Duration;

use crate::history::{Event, Record, Sample, ShardId, Time};

/// A shard that did not run for this long was stalled. Its ticker alone runs 100 times as often.
const STALL: Duration = Duration::from_secs(1);
/// A timer this late means that unread frames may be waiting too.
const BEHIND: Duration = Duration::from_millis(250);
/// How long a shard that fell behind gets to catch up on its sockets before it enforces deadlines.
const CATCH_UP: Duration = Duration::from_secs(1);
/// Seats a second whose last frames are kept.
const FRAME_SAMPLES: u32 = 12;

pub struct Meter {
    shard: ShardId,
    now: Time,
    records: Vec<Record>,
    pub sample: Sample,
    /// Players that exist, in play or not.
    pub alive: u64,
    /// Those of them that wait for a permit to dial.
    pub held_back: u64,
    caught_up: Time,
    /// The last two times that the shard's ticker ran.
    ticks: [Time; 2],
    /// When a stall was last recorded.
    stalled: Time,
    frame_samples: u32,
    shortage: Option<String>,
}

impl Meter {
    pub fn new(shard: ShardId, now: Time) -> Self {
        Self {
            shard,
            now,
            records: Vec::new(),
            sample: Sample::default(),
            alive: 0,
            held_back: 0,
            caught_up: Time::ZERO,
            ticks: [now; 2],
            stalled: Time::ZERO,
            frame_samples: FRAME_SAMPLES,
            shortage: None,
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Every reading of the clock comes through here, so whoever runs first after a stall sees it.
    pub fn advance(&mut self, now: Time) {
        let from = mem::replace(&mut self.now, now);
        let elapsed_us = now.0.saturating_sub(from.0);
        self.sample.player_us += self.alive * elapsed_us;
        self.sample.held_back_us += self.held_back * elapsed_us;
        if now >= from + STALL {
            self.caught_up = now + CATCH_UP;
            self.stall(from);
        }
    }

    fn stall(&mut self, from: Time) {
        self.stalled = self.now;
        self.record(Event::Stalled { from });
    }

    /// Notes that something which was due at `due` runs now.
    pub fn ran(&mut self, due: Time) {
        let late = self.now.since(due);
        self.sample.lag.record(late);
        if late >= BEHIND {
            self.caught_up = self.now + CATCH_UP;
        }
        // A starved shard never stops for long, but each of its players waits as if it had.
        if late >= STALL && self.now >= self.stalled + STALL {
            self.stall(due);
        }
    }

    pub fn ticked(&mut self) {
        self.ticks = [self.ticks[1], self.now];
    }

    /// When a message came that, by the kernel's stamp, has `waited` to be read.
    ///
    /// Sockets are read between any two ticks, so it cannot have been readable before the last but
    /// one. An earlier stamp is of bytes that overtook a lost packet, or of a clock that was set.
    pub fn arrival(&self, waited: Duration) -> Time {
        (self.now - waited).max(self.ticks[0])
    }

    /// Puts a deadline off while the shard is behind, since the frame that meets it may be unread.
    pub fn postpone(&self, deadline: Time) -> Time {
        deadline.max(self.caught_up)
    }

    pub fn record(&mut self, event: Event) {
        let (at, shard) = (self.now, Some(self.shard));
        self.records.push(Record { at, shard, event });
    }

    /// Records that we ran out of something, once a sample.
    pub fn record_shortage(&mut self, what: &str) {
        if self.shortage.as_deref() != Some(what) {
            self.shortage = Some(what.to_owned());
            self.record(Event::Shortage(what.to_owned()));
        }
    }

    /// Whether one more seat's last frames may be kept.
    pub fn keeps_frames(&mut self) -> bool {
        let keeps = self.frame_samples > 0;
        self.frame_samples -= u32::from(keeps);
        keeps
    }

    pub fn close_sample(&mut self) {
        let next = Sample {
            players: self.sample.players,
            seated: self.sample.seated,
            ..Sample::default()
        };
        let sample = mem::replace(&mut self.sample, next);
        self.record(Event::Sample(Box::new(sample)));
        self.frame_samples = FRAME_SAMPLES;
        self.shortage = None;
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        mem::take(&mut self.records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_recorded_and_puts_off_the_deadlines_that_passed_in_it() {
        let mut meter = Meter::new(ShardId(0), Time::ZERO);
        meter.advance(Time(900_000));
        assert_eq!(meter.postpone(Time(500_000)), Time(500_000));
        assert!(meter.take_records().is_empty());
        meter.advance(Time(5_000_000));
        let from = Time(900_000);
        assert_eq!(meter.take_records()[0].event, Event::Stalled { from });
        assert_eq!(meter.postpone(Time(2_000_000)), Time(6_000_000));
    }

    #[test]
    fn a_shard_that_keeps_running_but_a_second_late_is_stalled_too() {
        let mut meter = Meter::new(ShardId(0), Time::ZERO);
        for tenth in 1..=25 {
            meter.advance(Time(tenth * 100_000));
            meter.ran(Time(200_000));
        }
        let stalls = meter.take_records().into_iter().map(|r| (r.at, r.event));
        let from = Time(200_000);
        let expected = [1_200_000, 2_200_000].map(|at| (Time(at), Event::Stalled { from }));
        assert!(stalls.eq(expected));
    }
}
