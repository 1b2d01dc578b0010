//! Lets a busy shard rest between its turns, and take in one turn all that has come meanwhile.
//!
//! At 10,000 inputs a second, waking for each answer is a quarter of a shard's work. A rest does
//! not lengthen an RTT, because the kernel dates each answer. It does show as lag.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Below this many inputs a second, a shard has time to spare.
const BUSY: f64 = 2000.0;
/// A longer rest saves no more.
const LONGEST: Duration = Duration::from_millis(3);
/// The most inputs that a rest may bunch, since the server must queue them.
const BUNCH: f64 = 32.0;

thread_local! {
    /// The least time from the start of one turn to that of the next.
    static GAP: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static WOKE: Cell<Instant> = Cell::new(Instant::now());
}

fn gap(inputs_per_s: f64) -> Duration {
    match crate::os::STAMPS_ARRIVALS && inputs_per_s >= BUSY {
        true => LONGEST.min(Duration::from_secs_f64(BUNCH / inputs_per_s)),
        false => Duration::ZERO,
    }
}

/// Suits this thread's rests to its load.
pub fn suit(inputs_per_s: f64) {
    GAP.set(gap(inputs_per_s));
}

/// For the runtime to call when it has nothing to do.
pub fn take() {
    std::thread::sleep(GAP.get().saturating_sub(WOKE.get().elapsed()));
    WOKE.set(Instant::now());
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_shard_rests_and_never_for_a_long_queue_of_inputs() {
        let micros = [0.0, 1999.0, 2000.0, 10_000.0, 64_000.0].map(|rate| gap(rate).as_micros());
        assert_eq!(micros, [0, 0, 3000, 3000, 500]);
    }
}
