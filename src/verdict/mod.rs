//! The judge: a pure function from a history to a [`Judgement`].
//!
//! `evidence` reads the history and decides nothing. Each file of `checks` is a function of that
//! evidence. `figures` gathers their answers, and `conclusion` gives the verdict; or `ceiling`
//! does, for a search.

mod ceiling;
mod checks;
mod completed;
mod conclusion;
mod evidence;
mod figures;
mod judgement;
mod live;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::path::Path;

use crate::history::{self, Reader, Record};
use crate::text::counted;
pub(crate) use ceiling::{Bracket, LevelTracker};
pub(crate) use completed::completed_matches;
pub(crate) use evidence::SATURATED_MS;
use evidence::{Collector, Timeline};
pub use judgement::*;
#[doc(hidden)]
pub use live::LiveView;
pub(crate) use live::Snapshot;

/// Judges a history that is in memory. There is no judgement of one that lacks its first record.
pub fn judge(history: &[Record]) -> Option<Judgement> {
    let mut timeline = Timeline::default();
    history.iter().for_each(|record| timeline.observe(record));
    let Ok(judgement) = second_pass::<Infallible>(timeline, history.iter().cloned().map(Ok));
    judgement
}

/// Judges the history in a run's folder, whole or cut off, without holding it in memory.
pub fn judge_stored(folder: &Path) -> Result<Judgement, history::Error> {
    let mut timeline = Timeline::default();
    for record in Reader::open(folder)?.without_shards() {
        timeline.observe(&record?);
    }
    let mut history = Reader::open(folder)?;
    second_pass(timeline, &mut history)?.ok_or_else(|| history.damaged("it has no plan"))
}

fn second_pass<E>(
    timeline: Timeline,
    history: impl Iterator<Item = Result<Record, E>>,
) -> Result<Option<Judgement>, E> {
    let mut levels = timeline.is_search.then(LevelTracker::default);
    let Some(mut collector) = Collector::new(timeline) else {
        return Ok(None);
    };
    for record in history {
        let record = record?;
        levels.iter_mut().for_each(|levels| levels.observe(&record));
        collector.observe(record);
    }
    let evidence = collector.finish();
    Ok(Some(match levels {
        Some(levels) => ceiling::conclude(figures::describe(&evidence), levels),
        None => conclusion::conclude(&evidence),
    }))
}

/// A span in the words of a report.
fn secs(span: std::time::Duration) -> String {
    format!("{:.1} s", span.as_secs_f64())
}
