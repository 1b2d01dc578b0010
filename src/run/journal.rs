//! Where every record of a run goes: to the stored history, the live view and any taps.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::history::{self, Clock, Event, Plan, Record, Recorder, RunEnd, Writer};
use crate::verdict::LiveView;

/// A killed run loses at most this much of its history.
const FLUSH: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);
/// A coordinator that did not run for this long may have been late to stop or kill a pod.
const STALL: Duration = Duration::from_secs(1);

/// Sees a record as it is stored. It must be quick, and must record nothing itself.
pub type Tap = Box<dyn FnMut(&Record) + Send>;

struct Pages {
    /// Gone once the history has ended, or could not be written.
    writer: Option<Writer>,
    failure: Option<String>,
    watch: LiveView,
    taps: Vec<Tap>,
}

impl Pages {
    fn write(&mut self, write: impl FnOnce(&mut Writer) -> Result<(), history::Error>) {
        if let Some(Err(error)) = self.writer.as_mut().map(write) {
            (self.writer, self.failure) = (None, Some(error.to_string()));
        }
    }
}

#[derive(Clone)]
pub struct Journal {
    pages: Arc<Mutex<Pages>>,
    clock: Clock,
}

impl Journal {
    pub fn begin(folder: &Path, plan: Plan, taps: Vec<Tap>) -> Result<Self, history::Error> {
        let pages = Pages {
            writer: Some(Writer::create(folder)?),
            failure: None,
            watch: LiveView::new(&plan),
            taps,
        };
        let journal = Self {
            pages: Arc::new(Mutex::new(pages)),
            clock: Clock::start(),
        };
        journal.recorder().event(Event::RunStarted(Box::new(plan)));
        (journal.pages().writer.as_mut()).map_or(Ok(()), Writer::flush)?;
        Ok(journal)
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn recorder(&self) -> Recorder {
        let journal = self.clone();
        Recorder::new(self.clock, move |record| {
            let pages = &mut *journal.pages();
            // Whole frames may hold tokens that the server gave out, which nothing can mask.
            if !matches!(record.event, Event::Trace { .. }) {
                pages.write(|writer| writer.append(&record));
            }
            pages.watch.observe(&record);
            pages.taps.iter_mut().for_each(|tap| tap(&record));
        })
    }

    pub fn look<T>(&self, at: impl FnOnce(&LiveView) -> T) -> T {
        at(&self.pages().watch)
    }

    /// Flushes the history and watches for stalls. Returns only if the history cannot be written.
    pub async fn keep(&self) -> String {
        let (mut last, mut flushed) = (self.clock.now(), self.clock.now());
        loop {
            tokio::time::sleep(TICK).await;
            let now = self.clock.now();
            if now >= last + STALL {
                self.recorder().event(Event::Stalled { from: last });
            }
            last = now;
            let mut pages = self.pages();
            if now >= flushed + FLUSH {
                flushed = now;
                pages.write(Writer::flush);
            }
            if let Some(failure) = &pages.failure {
                return failure.clone();
            }
        }
    }

    /// Ends the history, or says why it is not whole.
    pub fn end(&self, end: RunEnd) -> Result<(), String> {
        self.recorder().event(Event::RunEnded(end));
        let mut pages = self.pages();
        pages.write(Writer::flush);
        pages.writer = None;
        pages.failure.clone().map_or(Ok(()), Err)
    }
}
