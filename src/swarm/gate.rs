//! Limits how many players begin at once, so that dialling never drowns the matches in play.
//!
//! On a busy core each dial under way is work that an input must wait behind. So the gate narrows
//! while the shard runs late, and widens again when it does not.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;

/// A tick this late is well past the timer's own slack, and well short of saturation.
const LATE: Duration = Duration::from_millis(8);
/// However late the shard runs, this many may dial, which is a few milliseconds of work.
const NARROWEST: usize = 8;

pub struct Gate {
    free: Semaphore,
    /// The turns that exist, free or taken. It falls to `width` as they are given back.
    turns: Cell<usize>,
    width: Cell<usize>,
    widest: usize,
}

/// One player's leave to begin.
pub struct Turn(Rc<Gate>);

impl Gate {
    pub fn new(widest: usize) -> Rc<Self> {
        Rc::new(Self {
            free: Semaphore::new(widest),
            turns: Cell::new(widest),
            width: Cell::new(widest),
            widest,
        })
    }

    /// Players get their turns in the order in which they ask.
    pub async fn turn(self: &Rc<Self>) -> Turn {
        if let Ok(permit) = self.free.acquire().await {
            permit.forget();
        }
        Turn(self.clone())
    }

    /// Takes how late the shard's latest tick ran.
    pub fn adapt(&self, late: Duration) {
        let width = match self.width.get() {
            width if late > LATE => (width / 2).max(NARROWEST),
            width => width + 1,
        };
        self.width.set(width.min(self.widest));
        let (turns, width) = (self.turns.get(), self.width.get());
        let dropped = self.free.forget_permits(turns.saturating_sub(width));
        self.free.add_permits(width.saturating_sub(turns));
        self.turns.set((turns - dropped).max(width));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Gate {
            turns, width, free, ..
        } = &*self.0;
        match turns.get() > width.get() {
            true => turns.set(turns.get() - 1),
            false => free.add_permits(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn it_narrows_while_the_shard_is_late_and_widens_afterwards() {
        let gate = Gate::new(64);
        let all = || Vec::from_iter(std::iter::from_fn(|| gate.turn().now_or_never()));
        let taken = all();
        assert_eq!(taken.len(), 64);
        gate.adapt(2 * LATE);
        drop(taken);
        assert_eq!(all().len(), 32);
        (0..9).for_each(|_| gate.adapt(2 * LATE));
        assert_eq!(all().len(), NARROWEST);
        (0..99).for_each(|_| gate.adapt(LATE / 8));
        assert_eq!(all().len(), 64);
    }
}
