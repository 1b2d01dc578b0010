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

struct Sinks {
    /// Gone once the history has ended, or could not be written.
    writer: Option<Writer>,
    failure: Option<Arc<history::Error>>,
    live: LiveView,
    taps: Vec<Tap>,
}

impl Sinks {
    fn write(&mut self, write: impl FnOnce(&mut Writer) -> Result<(), history::Error>) {
        if let Some(Err(error)) = self.writer.as_mut().map(write) {
            (self.writer, self.failure) = (None, Some(error.into()));
        }
    }
}

#[derive(Clone)]
pub struct Journal {
    sinks: Arc<Mutex<Sinks>>,
    clock: Clock,
}

impl Journal {
    pub fn begin(folder: &Path, plan: Plan, taps: Vec<Tap>) -> Result<Self, history::Error> {
        let sinks = Sinks {
            writer: Some(Writer::create(folder)?),
            failure: None,
            live: LiveView::new(&plan),
            taps,
        };
        let journal = Self {
            sinks: Arc::new(Mutex::new(sinks)),
            clock: Clock::start(),
        };
        journal.recorder().event(Event::RunStarted(Box::new(plan)));
        (journal.sinks().writer.as_mut()).map_or(Ok(()), Writer::flush)?;
        Ok(journal)
    }

    fn sinks(&self) -> MutexGuard<'_, Sinks> {
        self.sinks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn recorder(&self) -> Recorder {
        let journal = self.clone();
        Recorder::new(self.clock, move |record| {
            let sinks = &mut *journal.sinks();
            // Whole frames may hold tokens that the server gave out, which nothing can mask.
            if !matches!(record.event, Event::Trace { .. }) {
                sinks.write(|writer| writer.append(&record));
            }
            sinks.live.observe(&record);
            sinks.taps.iter_mut().for_each(|tap| tap(&record));
        })
    }

    pub fn look<T>(&self, at: impl FnOnce(&LiveView) -> T) -> T {
        at(&self.sinks().live)
    }

    /// Flushes the history and watches for stalls. Returns only if the history cannot be written.
    pub async fn maintain(&self) -> Arc<history::Error> {
        let (mut last, mut flushed) = (self.clock.now(), self.clock.now());
        loop {
            tokio::time::sleep(TICK).await;
            let now = self.clock.now();
            if now >= last + STALL {
                self.recorder().event(Event::Stalled { from: last });
            }
            last = now;
            let mut sinks = self.sinks();
            if now >= flushed + FLUSH {
                flushed = now;
                sinks.write(Writer::flush);
            }
            if let Some(failure) = &sinks.failure {
                return failure.clone();
            }
        }
    }

    /// Ends the history, or says why it is not whole.
    pub fn end(&self, end: RunEnd) -> Result<(), Arc<history::Error>> {
        self.recorder().event(Event::RunEnded(end));
        let mut sinks = self.sinks();
        sinks.write(Writer::flush);
        sinks.writer = None;
        sinks.failure.clone().map_or(Ok(()), Err)
    }
}
