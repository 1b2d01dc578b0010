//! A run's own time line, shared by every process that takes part in it.

use std::ops::{Add, Sub};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// Microseconds since the run began.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Time(pub u64);

impl Time {
    pub const ZERO: Self = Self(0);
    /// Later than anything that happens.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    pub fn distance(self, other: Self) -> Duration {
        Duration::from_micros(self.0.abs_diff(other.0))
    }
}

fn whole_micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(whole_micros(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(whole_micros(span)))
    }
}

/// Reads the run's time from this process's monotonic clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    anchor: Instant,
    at_anchor: Time,
}

impl Clock {
    /// A run that begins now.
    pub fn start() -> Self {
        Self::anchored(Instant::now(), Time::ZERO)
    }

    /// The clock of a run in which `anchor` was `at_anchor`.
    pub fn anchored(anchor: Instant, at_anchor: Time) -> Self {
        Self { anchor, at_anchor }
    }

    pub fn now(&self) -> Time {
        self.at_anchor + self.anchor.elapsed()
    }

    /// When `time` comes, for setting a timer.
    pub fn instant(&self, time: Time) -> Instant {
        self.anchor + time.since(self.at_anchor)
    }
}

/// Stores a `Duration` as whole microseconds.
pub(super) mod micros {
    use super::{Deserialize, Duration, whole_micros};

    pub fn serialize<S: serde::Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(whole_micros(*span))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_micros)
    }
}
