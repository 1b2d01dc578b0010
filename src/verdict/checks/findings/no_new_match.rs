//! No new match completed after a step.

use super::finding;
use crate::history::StepKind;
use crate::verdict::evidence::Evidence;
use crate::verdict::{Finding, FindingKind};

pub fn check(evidence: &Evidence, index: usize) -> Option<Finding> {
    let step = &evidence.timeline.steps[index];
    let (place, fix) = match step.kind {
        StepKind::Rollout => (
            " on a new pod",
            "check that the new version takes, starts and finishes matches once it is ready",
        ),
        _ => ("", "check that the pods which remain take new matches"),
    };
    let what = format!("no new match completed{place} after `{}`", step.label);
    (!evidence.completed_after(index) && evidence.had_fair_chance(index))
        .then(|| finding(FindingKind::NoNewMatch, what, fix))
}
