//! When a seat's inputs are due, how long each waited for its answer, and which got none.

use std::collections::VecDeque;
use std::time::Duration;

use super::meter::Meter;
use crate::history::Time;

/// An input that is later than this is skipped if a newer one is due: catching up on all of them
/// after a stall would be a burst that no player sends.
const STALE: Duration = Duration::from_secs(1);
/// A server need not acknowledge what reaches it as the match ends.
const LAST_MOMENT: Duration = Duration::from_secs(1);
/// A server may ignore inputs for up to one part in this many of a match before play, in a
/// countdown, and again after it, on a podium. One that does so for longer is taken for deaf.
const OUT_OF_PLAY: u32 = 3;
/// A server that says nothing for longer than this may be frozen, and not showing a podium.
const LONGEST_QUIET: Duration = Duration::from_secs(1);
/// An input over UDP that later ones have overtaken is taken for lost at this age.
const LOST_AFTER: Duration = Duration::from_secs(2);

pub struct Pacer {
    interval: Duration,
    due: Time,
    /// Whether the server acknowledges inputs. If not, they are sent and forgotten.
    pub acknowledged: bool,
    /// Whether they go over UDP, where one with no answer is a lost packet and not a slow one.
    pub lossy: bool,
    /// How many from before the first answer have been dropped from `earlier`.
    countdown: u32,
    /// The number of the latest input.
    count: u64,
    /// When it was written, or `Time::NEVER` once it has been acknowledged.
    latest: Time,
    /// The same for those before it, back to the oldest that is unanswered. Usually there is none.
    earlier: VecDeque<Time>,
    /// The lowest and the highest number that has been answered.
    answered: Option<(u64, u64)>,
    /// The longest gap between the server's messages since the latest answer.
    quiet: Duration,
    /// When the inputs' socket ended, unless they are still being sent.
    stopped: Time,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            interval: Duration::ZERO,
            due: Time::NEVER,
            acknowledged: true,
            lossy: false,
            countdown: 0,
            count: 0,
            latest: Time::NEVER,
            earlier: VecDeque::new(),
            answered: None,
            quiet: Duration::ZERO,
            stopped: Time::NEVER,
        }
    }
}

impl Pacer {
    /// Starts inputs at `hz`. `phase`, from 0 to 1, keeps players from sending in step.
    pub fn start(&mut self, now: Time, hz: f64, phase: f64) {
        if let Ok(interval) = Duration::try_from_secs_f64(1.0 / hz) {
            self.interval = interval.max(Duration::from_micros(1));
            self.due = now + interval.mul_f64(phase);
            self.stopped = Time::NEVER;
        }
    }

    pub fn stop(&mut self, now: Time) {
        self.due = Time::NEVER;
        self.stopped = now;
    }

    /// Notes a message that came `gap` after the one before.
    pub fn heard_after(&mut self, gap: Duration) {
        self.quiet = self.quiet.max(gap);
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
                meter.sample.inputs_untimed += u64::from(!self.acknowledged);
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

    /// Takes back the input that `poll` has just given, which the bot chose not to send.
    pub fn skip(&mut self, meter: &mut Meter) {
        let sample = &mut meter.sample;
        sample.inputs_due -= 1;
        sample.inputs_sent -= 1;
        sample.inputs_untimed -= u64::from(self.latest == Time::NEVER);
        self.latest = self.earlier.pop_back().unwrap_or(Time::NEVER);
        self.count -= 1;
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
            let (first, last) = self.answered.unwrap_or((seq, seq));
            self.answered = Some((first.min(seq), last.max(seq)));
            self.quiet = Duration::ZERO;
            if self.lossy {
                meter.sample.udp_answered += 1;
                self.count_lost(meter);
            }
        }
        while self
            .earlier
            .pop_front_if(|sent| *sent == Time::NEVER)
            .is_some()
        {}
    }

    /// Counts losses as they happen, or one would keep every later input in memory for the match.
    fn count_lost(&mut self, meter: &mut Meter) {
        let (first, last) = self.answered.unwrap_or_default();
        let oldest = self.count - self.earlier.len() as u64;
        for (seq, sent) in (oldest..last).zip(&mut self.earlier) {
            if *sent == Time::NEVER {
                continue;
            } else if meter.now() < *sent + LOST_AFTER {
                break;
            } else if seq < first {
                self.countdown += 1;
            } else {
                meter.sample.udp_lost += 1;
            }
            *sent = Time::NEVER;
        }
    }

    /// Counts the inputs that were never answered. `length` is the longest that a match lasts.
    pub fn end(&mut self, with_result: bool, length: Duration, meter: &mut Meter) {
        let ended = meter.now().min(self.stopped);
        let latest = std::mem::replace(&mut self.latest, Time::NEVER);
        let newest_first = self.earlier.drain(..).chain([latest]).rev();
        let mut countdown = u64::from(std::mem::take(&mut self.countdown));
        let (mut in_play, mut podium) = (0, 0);
        for (seq, sent) in (1..=self.count).rev().zip(newest_first) {
            match self.answered {
                _ if sent == Time::NEVER => {}
                // Its neighbours count as answered, so leaving it out would understate the loss.
                Some((first, last)) if self.lossy && (first..last).contains(&seq) => in_play += 1,
                _ if ended <= sent + LAST_MOMENT => {}
                Some((first, _)) if seq < first => countdown += 1,
                Some((_, last)) if seq > last => podium += 1,
                _ => in_play += 1,
            }
        }
        let is_countdown = self.interval.mul_f64(countdown as f64) <= length / OUT_OF_PLAY;
        let is_podium = with_result
            && self.quiet <= LONGEST_QUIET
            && podium <= self.count / u64::from(OUT_OF_PLAY);
        let ignored = countdown * u64::from(is_countdown) + podium * u64::from(is_podium);
        meter.sample.inputs_ignored += ignored;
        let missed = countdown + in_play + podium - ignored;
        if self.lossy {
            meter.sample.udp_lost += missed;
        } else {
            meter.sample.inputs_unanswered += missed;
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

    /// Ignored and unanswered inputs of a match of 9 s, of whose 91 inputs these were answered.
    fn missed(answered: impl IntoIterator<Item = u64>, quiet_ms: u64, result: bool) -> (u64, u64) {
        let (mut pace, mut meter) = paced(9000);
        let answered = answered.into_iter();
        let count = answered
            .map(|seq| pace.acked(seq, Duration::ZERO, &mut meter))
            .count();
        pace.heard_after(Duration::from_millis(quiet_ms));
        pace.end(result, Duration::from_secs(9), &mut meter);
        assert_eq!(meter.sample.rtt.count(), count as u64);
        (meter.sample.inputs_ignored, meter.sample.inputs_unanswered)
    }

    #[test]
    fn a_countdown_a_podium_and_the_last_second_are_not_held_against_the_server() {
        assert_eq!(missed(21..=91, 0, true), (20, 0));
        assert_eq!(missed(1..=60, 100, true), (20, 0));
        assert_eq!(missed(1..=80, 1000, false), (0, 0));
    }

    #[test]
    fn a_deaf_frozen_or_lossy_server_leaves_inputs_unanswered() {
        assert_eq!(missed([], 100, true), (0, 80));
        assert_eq!(missed(51..=91, 0, true), (0, 50));
        assert_eq!(missed(1..=30, 100, true), (0, 50));
        assert_eq!(missed(1..=60, 3000, true), (0, 20));
        assert_eq!(missed(1..=60, 100, false), (0, 20));
        assert_eq!(missed((1..=91).step_by(2), 0, true), (0, 40));
    }

    #[test]
    fn over_udp_an_input_with_no_answer_is_lost_and_is_soon_forgotten() {
        let (mut pace, mut meter) = paced(0);
        pace.lossy = true;
        for seq in 2..=1000 {
            meter.advance(Time((seq - 1) * 100_000));
            assert_eq!(pace.poll(&mut meter), Some(seq));
            if seq > 30 && seq % 50 != 25 {
                pace.acked(seq, Duration::ZERO, &mut meter);
                assert!(seq < 60 || pace.earlier.len() <= 20);
            }
        }
        assert_eq!(meter.sample.udp_lost, 19);
        pace.end(true, Duration::from_secs(100), &mut meter);
        let sample = &meter.sample;
        assert_eq!((sample.udp_lost, sample.udp_answered), (19, 951));
        assert_eq!((sample.inputs_ignored, sample.inputs_unanswered), (30, 0));
    }

    #[test]
    fn a_skipped_turn_is_neither_due_nor_unanswered_and_keeps_its_number() {
        let (mut pace, mut meter) = paced(0);
        for turn in 1..=30 {
            meter.advance(Time(turn * 100_000));
            assert_eq!(pace.poll(&mut meter), Some(2));
            pace.skip(&mut meter);
        }
        pace.acked(1, Duration::ZERO, &mut meter);
        meter.advance(Time(9_000_000));
        pace.end(false, Duration::from_secs(9), &mut meter);
        let sample = &meter.sample;
        assert_eq!(
            (
                sample.inputs_due,
                sample.inputs_sent,
                sample.inputs_unanswered
            ),
            (1, 1, 0)
        );
        assert_eq!(
            sample.rtt.stat(Stat::Max).map(|ms| (ms / 100.0).round()),
            Some(30.0)
        );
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
        fn each_input_is_timed_or_counted_once_whatever_the_replies(acks in prop::collection::vec(0..30u64, 0..90)) {
            let (mut pace, mut meter) = paced(1900);
            acks.iter().for_each(|&seq| pace.acked(seq, Duration::ZERO, &mut meter));
            let answered = (1..=20).filter(|seq| acks.contains(seq)).count();
            prop_assert_eq!(meter.sample.rtt.count(), answered as u64);
            meter.advance(Time(5_000_000));
            pace.end(false, Duration::from_secs(2), &mut meter);
            let sample = &meter.sample;
            prop_assert_eq!(sample.rtt.count() + sample.inputs_ignored + sample.inputs_unanswered, 20);
        }
    }
}
