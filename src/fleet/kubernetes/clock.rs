//! Turns the cluster's timestamps, which are whole seconds of another clock, into the run's time.

use jiff::Timestamp;

use crate::history::Time;

const SECOND_US: i64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub struct ClusterClock {
    /// When the run began by this machine's wall clock, in microseconds since the epoch.
    ours: i64,
    /// The earliest and the latest that it can have been by the cluster's.
    theirs: (i64, i64),
}

impl ClusterClock {
    /// `now` and `wall` are the same moment.
    pub fn new(now: Time, wall: Timestamp) -> Self {
        Self {
            ours: wall.as_microsecond() - now.0 as i64,
            theirs: (i64::MIN, i64::MAX),
        }
    }

    /// Narrows the offset with the `Date` of an answer to a request that was under way from `sent` to `received`.
    pub fn learn(&mut self, sent: Time, date: Timestamp, received: Time) {
        let earliest = date.as_microsecond() - received.0 as i64;
        let latest = date.as_microsecond() + SECOND_US - sent.0 as i64;
        let both = (self.theirs.0.max(earliest), self.theirs.1.min(latest));
        // Bounds that cross mean that a clock has drifted or been set.
        self.theirs = if both.0 <= both.1 {
            both
        } else {
            (earliest, latest)
        };
    }

    /// The span in which something stamped `stamp`, and seen at `seen`, took place.
    fn window(&self, stamp: Timestamp, seen: Time) -> (Time, Time) {
        // Most clocks agree, so ours is moved no further than the evidence demands.
        let began = self.ours.clamp(self.theirs.0, self.theirs.1);
        let from = stamp
            .as_second()
            .saturating_mul(SECOND_US)
            .saturating_sub(began);
        let time = |micros: i64| Time(micros.try_into().unwrap_or_default()).min(seen);
        (time(from), time(from.saturating_add(SECOND_US)))
    }

    /// Dates something that a watch shows at once: by when it was seen, unless that was late.
    pub fn date_watched(&self, stamp: Option<Timestamp>, seen: Time) -> Time {
        stamp.map_or(seen, |stamp| self.window(stamp, seen).1)
    }

    /// Dates something that the kubelet reports a while after, to within half a second.
    pub fn date_reported(&self, stamp: Option<Timestamp>, seen: Time) -> Time {
        let (from, to) = stamp.map_or((seen, seen), |stamp| self.window(stamp, seen));
        from + to.since(from) / 2
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    const BEGAN_US: i64 = 1_800_000_000_250_000;

    /// The whole second that a clock `skew_us` ahead of ours shows at `time`.
    fn stamp(time: u64, skew_us: i64) -> Timestamp {
        Timestamp::from_second((BEGAN_US + time as i64 + skew_us) / SECOND_US).unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn dates_hold_whatever_the_skew(
            skew_us in -600_000_000i64..600_000_000,
            happened in 20_000_000u64..30_000_000,
            delay in 0u64..60_000_000,
        ) {
            let mut clock = ClusterClock::new(Time::ZERO, Timestamp::from_microsecond(BEGAN_US).unwrap());
            for sent in (0..10).map(|beat| beat * 1_100_000) {
                clock.learn(Time(sent), stamp(sent + 1_000, skew_us), Time(sent + 2_000));
            }
            let (stamp, seen) = (Some(stamp(happened, skew_us)), Time(happened + delay));
            let exit = clock.date_reported(stamp, seen);
            prop_assert!(exit <= seen);
            prop_assert!(exit.distance(Time(happened)) < Duration::from_millis(610));
            let stop = clock.date_watched(stamp, seen);
            prop_assert!(stop <= seen);
            prop_assert!(stop.distance(Time(happened)) < Duration::from_millis(1110));
        }
    }
}
