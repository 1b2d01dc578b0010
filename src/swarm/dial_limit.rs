//! Limits how many players dial at once, so that dialling does not delay the matches in play.
//!
//! On a busy core each dial under way is work that an input must wait behind. So the limit halves
//! while the shard runs late, and grows again when it does not.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;

/// A tick this late is well past the timer's own slack, and well short of saturation.
const LATE: Duration = Duration::from_millis(8);
/// However late the shard runs, this many may dial, which is a few milliseconds of work.
const FEWEST: usize = 8;

pub struct DialLimit {
    free: Semaphore,
    /// The permits that exist, free or taken. It falls to `limit` as they are given back.
    permits: Cell<usize>,
    limit: Cell<usize>,
    most: usize,
}

/// A permit to start dialling.
pub struct Permit(Rc<DialLimit>);

impl DialLimit {
    pub fn new(most: usize) -> Rc<Self> {
        Rc::new(Self {
            free: Semaphore::new(most),
            permits: Cell::new(most),
            limit: Cell::new(most),
            most,
        })
    }

    /// Players get their permits in the order in which they ask.
    pub async fn permit(self: &Rc<Self>) -> Permit {
        if let Ok(permit) = self.free.acquire().await {
            permit.forget();
        }
        Permit(self.clone())
    }

    /// Takes how late the shard's latest tick ran.
    pub fn adapt(&self, late: Duration) {
        let limit = match self.limit.get() {
            limit if late > LATE => (limit / 2).max(FEWEST),
            limit => limit + 1,
        };
        self.limit.set(limit.min(self.most));
        let (permits, limit) = (self.permits.get(), self.limit.get());
        let dropped = self.free.forget_permits(permits.saturating_sub(limit));
        self.free.add_permits(limit.saturating_sub(permits));
        self.permits.set((permits - dropped).max(limit));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let dials = &self.0;
        if dials.permits.get() > dials.limit.get() {
            dials.permits.update(|permits| permits - 1);
        } else {
            dials.free.add_permits(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn it_falls_while_the_shard_is_late_and_rises_afterwards() {
        let dials = DialLimit::new(64);
        let all = || Vec::from_iter(std::iter::from_fn(|| dials.permit().now_or_never()));
        let taken = all();
        assert_eq!(taken.len(), 64);
        dials.adapt(2 * LATE);
        drop(taken);
        assert_eq!(all().len(), 32);
        (0..9).for_each(|_| dials.adapt(2 * LATE));
        assert_eq!(all().len(), FEWEST);
        (0..99).for_each(|_| dials.adapt(LATE / 8));
        assert_eq!(all().len(), 64);
    }
}
