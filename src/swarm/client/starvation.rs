//! Tells a client that the system does not run from one that has nothing to say.

use std::time::Duration;

use crate::history::Time;
use crate::process::procfs::Vitals;

/// The share of its time that a client may spend waiting for a core, for as long as it likes.
const TOLERATED: f64 = 0.8;
/// With this much waiting beyond that, it is starved. One wait of a second is enough.
const MOST_DEBT: Duration = Duration::from_millis(750);

#[derive(Default)]
pub struct Starvation {
    last: Option<(Time, Vitals)>,
    debt: Duration,
}

impl Starvation {
    /// Takes a reading, and says what is wrong if the client is starved.
    pub fn observe(&mut self, now: Time, vitals: Vitals) -> Option<&'static str> {
        let (then, before) = self.last.replace((now, vitals))?;
        let debt = self.debt + vitals.waited.saturating_sub(before.waited);
        let debt = debt.saturating_sub(now.since(then).mul_f64(TOLERATED));
        self.debt = debt.min(MOST_DEBT);
        if vitals.stopped && before.stopped {
            Some("was stopped by a signal")
        } else {
            (debt >= MOST_DEBT).then_some("was starved of CPU; run fewer clients on each core")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether any reading finds it starved, given its wait in each quarter of a second.
    fn is_starved(waits_ms: impl IntoIterator<Item = u64>) -> bool {
        let (mut starvation, mut vitals) = (Starvation::default(), Vitals::default());
        (0..).zip(waits_ms).any(|(quarter, wait)| {
            vitals.waited += Duration::from_millis(wait);
            let now = Time(quarter * 250_000);
            starvation.observe(now, vitals).is_some()
        })
    }

    #[test]
    fn a_long_wait_or_a_tiny_share_is_starvation_and_a_busy_machine_is_not() {
        assert!(is_starved([0, 0, 0, 0, 1000]));
        assert!(is_starved([240; 30]));
        assert!(!is_starved([190; 1000]));
        assert!(!is_starved([0, 0, 600, 0, 0, 600]));
    }
}
