//! When a seat's inputs are due, and how long each waited for its acknowledgement.

use std::collections::VecDeque;
use std::time::Duration;

use super::meter::Meter;
use crate::history::Time;

/// An input that is later than this is skipped if a newer one is due: catching up on all of them
/// after a stall would be a burst that no player sends.
const STALE: Duration = Duration::from_secs(1);
/// A server need not acknowledge what reaches it as the match ends.
const LAST_MOMENT: Duration = Duration::from_secs(1);

pub struct Pacer {
    interval: Duration,
    due: Time,
    /// Whether the server acknowledges inputs. If not, they are sent and forgotten.
    pub acknowledged: bool,
    /// The number of the latest input.
    count: u64,
    /// When it was written, or `Time::NEVER` once it has been acknowledged.
    latest: Time,
    /// The same for those before it, back to the oldest that is unanswered. Usually there is none.
    earlier: VecDeque<Time>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            interval: Duration::ZERO,
            due: Time::NEVER,
            acknowledged: true,
            count: 0,
            latest: Time::NEVER,
            earlier: VecDeque::new(),
        }
    }
}

impl Pacer {
    /// Starts inputs at `hz`. `phase`, from 0 to 1, keeps players from sending in step.
    pub fn start(&mut self, now: Time, hz: f64, phase: f64) {
        if let Ok(interval) = Duration::try_from_secs_f64(1.0 / hz) {
            self.interval = interval.max(Duration::from_micros(1));
            self.due = now + interval.mul_f64(phase);
        }
    }

    pub fn stop(&mut self) {
        self.due = Time::NEVER;
    }

    pub fn due(&self) -> Time {
        self.due
    }

    /// The number of an input to write now, if one is due.
    pub fn poll(&mut self, meter: &mut Meter) -> Option<u64> {
        let now = meter.now();
        while self.due <= now {
            let due = self.due;
            self.due = due + self.interval;
            meter.sample.inputs_due += 1;
            meter.ran(due);
            if self.due > now || now < due + STALE {
                meter.sample.inputs_sent += 1;
                if self.latest != Time::NEVER || !self.earlier.is_empty() {
                    self.earlier.push_back(self.latest);
                }
                self.latest = if self.acknowledged { now } else { Time::NEVER };
                self.count += 1;
                return Some(self.count);
            }
        }
        None
    }

    /// Pairs an acknowledgement, which has `waited` to be read, with its input. A repeated or
    /// unknown one changes nothing.
    pub fn acked(&mut self, seq: u64, waited: Duration, meter: &mut Meter) {
        let entry = match self.count.checked_sub(seq) {
            Some(0) => Some(&mut self.latest),
            age => age.and_then(|age| self.earlier.iter_mut().nth_back(age as usize - 1)),
        };
        if let Some(sent) = entry.filter(|sent| **sent != Time::NEVER) {
            meter.sample.rtt.record(meter.arrival(waited).since(*sent));
            *sent = Time::NEVER;
        }
        while self
            .earlier
            .pop_front_if(|sent| *sent == Time::NEVER)
            .is_some()
        {}
    }

    /// Records each unanswered input at the age that it has reached.
    pub fn end(&mut self, with_result: bool, meter: &mut Meter) {
        let latest = std::mem::replace(&mut self.latest, Time::NEVER);
        for sent in self
            .earlier
            .drain(..)
            .chain([latest])
            .filter(|sent| *sent != Time::NEVER)
        {
            let age = meter.now().since(sent);
            if !with_result || age > LAST_MOMENT {
                meter.sample.rtt.record(age);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::history::{ShardId, Stat};

    /// A seat that has sent inputs at 10 Hz from time 0 until `ms`.
    fn paced(ms: u64) -> (Pacer, Meter) {
        let (mut pace, mut meter) = (Pacer::default(), Meter::new(ShardId(0), Time::ZERO));
        pace.start(Time::ZERO, 10.0, 0.0);
        for at in (0..=ms).step_by(100) {
            meter.advance(Time(at * 1000));
            assert_eq!(pace.poll(&mut meter), Some(at / 100 + 1));
            assert_eq!(pace.poll(&mut meter), None);
        }
        (pace, meter)
    }

    #[test]
    fn unanswered_inputs_count_at_their_age_but_for_the_last_second_before_a_result() {
        for (with_result, count) in [(true, 10), (false, 21)] {
            let (mut pace, mut meter) = paced(2000);
            pace.end(with_result, &mut meter);
            assert_eq!(meter.sample.rtt.count(), count);
            assert_eq!(meter.sample.rtt.stat(Stat::Max).unwrap().round(), 2001.0);
        }
    }

    #[test]
    fn inputs_missed_in_a_stall_are_due_and_late_but_not_sent() {
        let (mut pace, mut meter) = paced(0);
        meter.advance(Time(5_000_000));
        while pace.poll(&mut meter).is_some() {}
        let sample = &meter.sample;
        assert_eq!((sample.inputs_due, sample.inputs_sent), (51, 11));
        assert!(sample.lag.stat(Stat::Max).unwrap() >= 4900.0);
    }

    #[test]
    fn an_rtt_leaves_out_our_own_delay_but_not_a_wait_for_a_lost_packet() {
        for (ticks_ms, rtt_ms) in [([0, 1], 2.0), ([190, 200], 190.0)] {
            let (mut pace, mut meter) = paced(0);
            for at in ticks_ms {
                meter.advance(Time(at * 1000));
                meter.ticked();
            }
            meter.advance(Time(205_000));
            pace.acked(1, Duration::from_millis(203), &mut meter);
            assert_eq!(meter.sample.rtt.stat(Stat::Max).unwrap().round(), rtt_ms);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn each_input_is_timed_once_whatever_the_replies(acks in prop::collection::vec(0..30u64, 0..90)) {
            let (mut pace, mut meter) = paced(1900);
            acks.iter().for_each(|&seq| pace.acked(seq, Duration::ZERO, &mut meter));
            let answered = (1..=20).filter(|seq| acks.contains(seq)).count();
            prop_assert_eq!(meter.sample.rtt.count(), answered as u64);
            pace.end(false, &mut meter);
            prop_assert_eq!(meter.sample.rtt.count(), 20);
        }
    }
}
