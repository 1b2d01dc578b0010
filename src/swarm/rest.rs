//! Lets a busy shard rest between its turns, and take in one turn all that has come meanwhile.
//!
//! At 10,000 inputs a second, waking for each answer is a quarter of a shard's work. A rest does
//! not lengthen an RTT, because the kernel dates each answer. It does show as lag.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::history::{Expectation, Metric};

/// Below this many inputs a second, a shard has time to spare.
const BUSY: f64 = 2000.0;
/// A longer rest saves no more.
const LONGEST: Duration = Duration::from_millis(3);
/// The most inputs that a rest may bunch, since the server must queue them.
const BUNCH: f64 = 32.0;
/// The share of a latency limit that a rest may take, which is too little to sway a verdict.
const OF_A_LIMIT: f64 = 0.01;

thread_local! {
    /// The least time from the start of one turn to that of the next.
    static GAP: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static WOKE: Cell<Instant> = Cell::new(Instant::now());
    static VIGILS: Cell<usize> = const { Cell::new(0) };
}

/// The longest rest in a run with these expectations.
pub fn longest(expectations: &[Expectation]) -> Duration {
    let latencies = (expectations.iter()).filter(|it| matches!(it.metric, Metric::Latency(..)));
    let shares = latencies.map(|it| Duration::from_secs_f64(it.limit / 1e3 * OF_A_LIMIT));
    shares.fold(LONGEST, Duration::min)
}

/// Suits this thread's rests to its load.
pub fn suit(inputs_per_s: f64, longest: Duration) {
    GAP.set(match crate::os::STAMPS_ARRIVALS && inputs_per_s >= BUSY {
        true => longest.min(Duration::from_secs_f64(BUNCH / inputs_per_s)),
        false => Duration::ZERO,
    });
}

fn gap() -> Duration {
    match VIGILS.get() {
        0 => GAP.get(),
        _ => Duration::ZERO,
    }
}

/// For the runtime to call when it has nothing to do.
pub fn take() {
    std::thread::sleep(gap().saturating_sub(WOKE.get().elapsed()));
    WOKE.set(Instant::now());
}

/// Keeps this thread from resting for as long as it lives, for work that is timed by our own clock.
pub struct Vigil(());

impl Vigil {
    pub fn keep() -> Self {
        VIGILS.set(VIGILS.get() + 1);
        Self(())
    }
}

impl Drop for Vigil {
    fn drop(&mut self) {
        VIGILS.set(VIGILS.get() - 1);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::history::{Measure, Stat};

    fn micros(inputs_per_s: f64, expectations: &[Expectation]) -> u128 {
        suit(inputs_per_s, longest(expectations));
        gap().as_micros()
    }

    #[test]
    fn only_a_busy_shard_rests_and_never_for_a_long_queue_of_inputs() {
        let gaps = [0.0, 1999.0, 2000.0, 10_000.0, 64_000.0].map(|rate| micros(rate, &[]));
        assert_eq!(gaps, [0, 0, 3000, 3000, 500]);
    }

    #[test]
    fn a_tight_limit_shortens_a_rest_and_a_vigil_forbids_it() {
        let bounds = [
            (Metric::Refusals, 0.0),
            (Metric::Latency(Measure::Rtt, Stat::P99), 50.0),
        ];
        let bounds = bounds.map(|(metric, limit)| Expectation { metric, limit });
        let vigil = Vigil::keep();
        assert_eq!(micros(BUSY, &bounds), 0);
        drop(vigil);
        assert_eq!(micros(BUSY, &bounds), 500);
    }
}
