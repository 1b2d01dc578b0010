//! Notices a script that is stuck inside one call of Lua's own library.
//!
//! The limit on a script's time is checked between instructions, and a pattern match that
//! backtracks for hours is a single one. Nothing can stop that thread, but another can say so.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// Looks are counted, and not time, so that a process which was suspended raises no alarm.
const LOOK: Duration = Duration::from_millis(100);
const LOOKS: u32 = 40;

/// 0 while no script runs. Otherwise 1, and the looks since it last showed progress.
#[derive(Clone, Default)]
pub struct Watchdog(Arc<AtomicU32>);

impl Watchdog {
    pub fn during<T>(&self, script: impl FnOnce() -> T) -> T {
        self.0.store(1, Relaxed);
        let result = script();
        self.0.store(0, Relaxed);
        result
    }

    pub fn progress(&self) {
        self.0.fetch_min(1, Relaxed);
    }

    /// Looks on from another thread until the last clone is dropped. `alarm` is told how long the
    /// script has been stuck.
    pub fn start(&self, alarm: impl FnOnce(Duration) + Send + 'static) {
        let watched = Arc::downgrade(&self.0);
        std::thread::spawn(move || {
            while let Some(looks) = watched.upgrade() {
                let one_more = |looks| (looks > 0).then_some(looks + 1);
                if looks.fetch_update(Relaxed, Relaxed, one_more) == Ok(LOOKS) {
                    return alarm(LOOK * LOOKS);
                }
                std::thread::sleep(LOOK);
            }
        });
    }
}
