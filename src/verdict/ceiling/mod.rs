//! Judges a search for a pod's ceiling: each level by the rules of a run, and then the search.

mod bracket;
mod level;
mod sizing;
#[cfg(test)]
mod tests;
mod tracker;

use super::{Ceiling, Judgement, Outcome, Verdict};
use crate::text::{count, counted, number};
pub use bracket::Bracket;
use sizing::size;
pub use tracker::LevelTracker;

/// Gives `run`, which has its figures, a verdict. A search overloads the pod on purpose, so the
/// findings of a run do not apply.
pub fn conclude(mut run: Judgement, tracker: LevelTracker) -> Judgement {
    let (Some(plan), Some(search)) = (&tracker.plan, &tracker.search) else {
        return run;
    };
    let bracket = Bracket::of(&tracker.levels, plan.seats);
    let (held, found) = (bracket.held, bracket.is_closed());
    let paced = held.is_some_and(|held| held.inputs_per_s > 0.0);
    let if_paced = |words: String| if paced { words } else { String::new() };
    let load = |players| {
        counted(players, "player") + &if_paced(format!(" at {} Hz", number(plan.input_hz)))
    };
    let broke = bracket
        .broke
        .map(|level| format!("it broke at {}: {}", count(level.players), level.detail));
    let (verdict, headline) = match held {
        Some(held) if found => {
            let rate = if_paced(format!(" ({} inputs a second)", number(held.inputs_per_s)));
            (
                Verdict::Pass,
                format!("one pod holds {}{rate}", load(held.seated)),
            )
        }
        Some(held) => (
            Verdict::Inconclusive,
            format!(
                "no ceiling was found; one pod holds at least {}",
                load(held.seated)
            ),
        ),
        None if bracket.is_empty() => {
            (Verdict::Fail, "the pod does not hold even one match".into())
        }
        None => (
            Verdict::Inconclusive,
            "no ceiling was found, and no load was shown to hold".into(),
        ),
    };
    // After the long hold, a load that could not be measured is all that a ceiling lacks.
    let is_over = tracker.spoiled.is_none()
        && held.is_some_and(|held| held.confirming)
        && (bracket.above).is_some_and(|above| above.outcome == Outcome::Unmeasured);
    let unfinished = match (bracket.above, bracket.next(search).filter(|_| !is_over)) {
        _ if verdict != Verdict::Inconclusive => None,
        (_, Some(_)) => Some(
            tracker
                .spoiled
                .clone()
                .unwrap_or("the search was stopped before its end".into()),
        ),
        (None, _) => Some(format!(
            "the search reached its maximum of {}; raise --max",
            count(search.max_players)
        )),
        (Some(above), _) if above.outcome == Outcome::Unmeasured => Some(format!(
            "at {}, {}",
            counted(above.players, "player"),
            above.detail
        )),
        _ => Some(
            "the levels kept contradicting each other; try a longer --hold, or a quieter machine"
                .into(),
        ),
    };
    run.verdict = verdict;
    run.reasons = [Some(headline), unfinished, broke]
        .into_iter()
        .flatten()
        .collect();
    run.findings.clear();
    run.proof.clear();
    run.not_tested.clear();
    run.expectations = held
        .or(bracket.above)
        .map_or(Vec::new(), |level| level.checks.clone());
    run.steps.truncate(tracker.levels.len());
    for (step, level) in run.steps.iter_mut().zip(&tracker.levels) {
        (step.verdict, step.detail) = (level.outcome.into(), level.result());
    }
    let confirmed = held.filter(|held| held.confirming);
    run.ceiling = Some(Ceiling {
        players: held.filter(|_| found).map(|held| held.seated),
        at_least: held.map(|held| held.seated),
        broke_at: bracket.broke.map(|level| level.players),
        broke_first: bracket.broke.and_then(|level| level.broke.clone()),
        inputs_per_s: held.map(|held| held.inputs_per_s),
        sizing: confirmed.map(|held| size(held.seated, search, tracker.startup_s, plan.length)),
        levels: tracker.levels,
    });
    run
}
