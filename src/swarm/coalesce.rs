//! Batches a busy shard's wake-ups: it pauses, and then handles all that came meanwhile.
//!
//! At 10,000 inputs a second, waking for each answer is a quarter of a shard's work. A pause does
//! not lengthen an RTT, because the kernel dates each answer. It does show as lag.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::history::{Expectation, Metric};

/// Below this many inputs a second, a shard has time to spare.
const BUSY: f64 = 2000.0;
/// A longer pause saves no more.
const LONGEST: Duration = Duration::from_millis(3);
/// The most inputs that a pause may bunch, since the server must queue them.
const BUNCH: f64 = 32.0;
/// The share of a latency limit that a pause may take, which is too little to sway a verdict.
const OF_A_LIMIT: f64 = 0.01;

thread_local! {
    /// The least time from one wake-up to the next.
    static GAP: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static WOKE: Cell<Instant> = Cell::new(Instant::now());
    static SUSPENSIONS: Cell<usize> = const { Cell::new(0) };
}

/// The longest pause in a run with these expectations.
pub fn longest_pause(expectations: &[Expectation]) -> Duration {
    let latencies = expectations
        .iter()
        .filter(|it| matches!(it.metric, Metric::Latency(..)));
    let shares = latencies.map(|it| Duration::from_secs_f64(it.limit / 1e3 * OF_A_LIMIT));
    shares.fold(LONGEST, Duration::min)
}

/// Sets the length of this thread's pauses from its load.
pub fn adapt(inputs_per_s: f64, longest: Duration) {
    GAP.set(if crate::os::STAMPS_ARRIVALS && inputs_per_s >= BUSY {
        longest.min(Duration::from_secs_f64(BUNCH / inputs_per_s))
    } else {
        Duration::ZERO
    });
}

fn gap() -> Duration {
    match SUSPENSIONS.get() {
        0 => GAP.get(),
        _ => Duration::ZERO,
    }
}

/// For the runtime to call when it has nothing to do.
pub fn pause() {
    std::thread::sleep(gap().saturating_sub(WOKE.get().elapsed()));
    WOKE.set(Instant::now());
}

/// Keeps this thread from pausing until it is dropped, for work that is timed by our own clock.
pub struct Suspension(());

impl Suspension {
    pub fn begin() -> Self {
        SUSPENSIONS.set(SUSPENSIONS.get() + 1);
        Self(())
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        SUSPENSIONS.set(SUSPENSIONS.get() - 1);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::history::{Measure, Stat};

    fn micros(inputs_per_s: f64, expectations: &[Expectation]) -> u128 {
        adapt(inputs_per_s, longest_pause(expectations));
        gap().as_micros()
    }

    #[test]
    fn only_a_busy_shard_pauses_and_never_for_a_long_queue_of_inputs() {
        let gaps = [0.0, 1999.0, 2000.0, 10_000.0, 64_000.0].map(|rate| micros(rate, &[]));
        assert_eq!(gaps, [0, 0, 3000, 3000, 500]);
    }

    #[test]
    fn a_tight_limit_shortens_a_pause_and_a_suspension_forbids_it() {
        let bounds = [
            (Metric::Refusals, 0.0),
            (Metric::Latency(Measure::Rtt, Stat::P99), 50.0),
        ];
        let bounds = bounds.map(|(metric, limit)| Expectation { metric, limit });
        let suspension = Suspension::begin();
        assert_eq!(micros(BUSY, &bounds), 0);
        drop(suspension);
        assert_eq!(micros(BUSY, &bounds), 500);
    }
}
