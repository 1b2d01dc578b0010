//! The matches that a run has completed so far, for a `run` step to look for in the server's records.

use std::path::Path;

use super::evidence::{Ledger, Match};
use crate::history::{self, Event, MatchId, Reader, Time};

/// Those whose every seat had its result by `until`, in a history that may still be growing.
pub fn completed_matches(folder: &Path, until: Time) -> Result<Vec<MatchId>, history::Error> {
    let (mut ledger, mut ids) = (None, Vec::new());
    let mut collect = |ledger: &mut Ledger| {
        let is_complete = |game: &Match| game.results == game.seats && game.ended <= until;
        ids.extend(ledger.closed().filter(is_complete).map(|game| game.id));
    };
    for record in Reader::open(folder)? {
        let record = record?;
        if let Event::RunStarted(plan) = &record.event {
            ledger = Some(Ledger::new(plan));
        } else if let Some(ledger) = &mut ledger {
            ledger.observe(&record);
            collect(ledger);
        }
    }
    if let Some(ledger) = &mut ledger {
        ledger.finish(until);
        collect(ledger);
    }
    Ok(ids)
}
