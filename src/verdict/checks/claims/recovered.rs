//! `recovered`: after the step the tier seats as many players, for as long, and its new pods live.

use super::{Answer, Subject, failed, not_shown, shown};
use crate::history::StoppedBy;
use crate::text::count;
use crate::verdict::checks::chance::{CERTAIN, surprise};
use crate::verdict::checks::seated_load::seats_needed;
use crate::verdict::evidence::{Completed, ContainerRun, Evidence, Lengths, ROUTING_LAG};
use crate::verdict::{ClaimStatus, counted, secs};

/// A tier that seats this share of its usual players has recovered.
pub const AS_MANY: f64 = 0.8;
/// One that stays below this share has not.
const FAR_FEWER: f64 = 0.5;
/// A surprise past this leaves the lengths in doubt: chance gives it once in 100.
const SUSPECT: f64 = 4.6;

pub fn check(subject: &Subject) -> Option<Answer> {
    let (evidence, index) = (subject.evidence, subject.removal.step?);
    if !evidence.completed_after(index) {
        let answer = not_shown(
            "no new match completed after it",
            "let the run go on, with enough players for a match",
        );
        // The finding `no-new-match` says what to change.
        return Some(if evidence.had_fair_chance(index) {
            Answer {
                status: ClaimStatus::Failed,
                fix: None,
                ..answer
            }
        } else {
            answer
        });
    }
    if evidence.plan.simulated {
        return Some(shown("new matches completed after it"));
    }
    let answers = [
        Some(seats(evidence, index)),
        lengths(subject, index),
        crashes(evidence, index),
    ];
    answers
        .into_iter()
        .flatten()
        .min_by_key(|answer| answer.status)
}

fn crashes(evidence: &Evidence, index: usize) -> Option<Answer> {
    let until = evidence.timeline.replaced_after(index);
    let crashed = |pod: &&ContainerRun| {
        let died = pod.crashed() && !pod.killed && pod.code().is_some_and(|code| code != 0);
        pod.end() < until && (died || pod.stop.is_some_and(|stop| stop.by == StoppedBy::Liveness))
    };
    let crashed: Vec<_> = evidence
        .timeline
        .created_in(index)
        .filter(crashed)
        .collect();
    let first = crashed.first()?;
    let code = first.code().map(|code| format!(" with exit code {code}"));
    let last_words = first.exit.as_ref().and_then(|exit| exit.log_tail.last());
    let detail = format!(
        "new pods crashed {}: first {} at {:.1} s{}{}",
        counted(crashed.len() as u64, "time"),
        first.name,
        first.end().seconds(),
        code.unwrap_or_default(),
        last_words
            .map(|line| format!(", saying {line:?}"))
            .unwrap_or_default()
    );
    Some(failed(detail, "find the crash in its log"))
}

fn seats(evidence: &Evidence, index: usize) -> Answer {
    let (plan, step) = (&evidence.plan, &evidence.timeline.steps[index]);
    let until = evidence.timeline.replaced_after(index).min(evidence.last);
    if until <= step.end() {
        return shown("a later rollout took over");
    }
    let usual =
        evidence
            .occupancy
            .usual(step.started, until, plan.length, evidence.typical_length());
    let peak = evidence.occupancy.peak(step.end(), until);
    let reached = |share| peak >= seats_needed(usual.round() as u64, share, plan.seats);
    let detail = format!(
        "{} held seats after it, and {} before",
        counted(peak, "player"),
        count(usual.round() as u64)
    );
    let fair =
        evidence.had_fair_chance(index) && evidence.measures.total.sample.saturation().is_none();
    if reached(AS_MANY) {
        shown(detail)
    } else if !reached(FAR_FEWER) && fair {
        failed(
            format!("only {detail}"),
            "find why the pods that it left take so few, or keep more of them",
        )
    } else {
        not_shown(
            format!("only {detail}"),
            "keep room for every player, or lower the load before this step",
        )
    }
}

/// None unless the matches have become much shorter. Longer ones are overdue, or a matter of margin.
fn lengths(subject: &Subject, index: usize) -> Option<Answer> {
    let (evidence, timeline) = (subject.evidence, &subject.evidence.timeline);
    let step = &timeline.steps[index];
    let left = timeline.created_in(index).last()?.version();
    let is_deploy = subject.removal.outgoing_version(evidence).is_some();
    let last_stop = subject
        .stopped()
        .filter_map(|pod| pod.stop)
        .map(|stop| stop.at + ROUTING_LAG)
        .max();
    let only_new_since = last_stop.unwrap_or(step.end()).min(step.end());
    let until = timeline.replaced_after(index);
    let is_new = |game: &&Completed| match game.container {
        Some(id) if is_deploy => timeline.pods.containers[id].version() == left,
        Some(id) => (step.started..until).contains(&timeline.pods.containers[id].pod_created),
        None => (only_new_since..until).contains(&game.formed),
    };
    let before: Lengths = evidence
        .completed
        .iter()
        .filter(|game| game.formed < step.started)
        .collect();
    let after: Lengths = evidence.completed.iter().filter(is_new).collect();
    let (usual, now) = (before.quantile(0.5)?, after.quantile(0.5)?);
    if now * 2 >= usual {
        return None;
    }
    // Under chance, the short ones fall on either side of the step as all the matches do.
    let [short_before, short_after] =
        [&before, &after].map(|lengths| lengths.shorter_than(usual / 2));
    let pooled = (short_before + short_after) as f64 / (before.count() + after.count()) as f64;
    let surprise = surprise(short_after, after.count(), pooled)
        + surprise(before.count() - short_before, before.count(), 1.0 - pooled);
    let detail = format!(
        "matches on the new pods took {}, against {} before",
        secs(now),
        secs(usual)
    );
    let fix = "find why the new version ends its matches early";
    // One short match of a version whose lengths were seen before is a forfeit.
    let is_known = !is_deploy && timeline.created_in(index).all(|pod| pod.version.is_some());
    let apart =
        after.quantile(1.0)? * 2 < before.quantile(0.0)? && !(is_known && after.count() == 1);
    if surprise > CERTAIN {
        Some(failed(detail, fix))
    } else {
        (surprise > SUSPECT || apart)
            .then(|| not_shown(detail, format!("{fix}, or add players if that was chance")))
    }
}
