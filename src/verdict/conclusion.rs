//! The verdict of a run, and its reasons: fail outranks inconclusive, which outranks pass.

use super::checks::seated_load::never_seated;
use super::evidence::Evidence;
use super::{ClaimStatus, Judgement, Matches, Proof, Verdict, counted, figures};
use crate::history::{Claim, RunEnd};
use crate::text::count;

pub fn conclude(evidence: &Evidence) -> Judgement {
    let mut judgement = figures::describe(evidence);
    let (mut failures, doubts) = (failures(&judgement), doubts(evidence, &judgement));
    let steps = evidence.timeline.steps.iter();
    failures.extend(steps.filter_map(|it| Some(format!("{}: {}", it.label, it.failed.as_ref()?))));
    (judgement.verdict, judgement.reasons) = if !failures.is_empty() {
        failures.extend(ending(evidence));
        (Verdict::Fail, failures)
    } else if !doubts.is_empty() {
        (Verdict::Inconclusive, doubts)
    } else {
        (Verdict::Pass, passed(&judgement))
    };
    judgement
}

fn failures(judgement: &Judgement) -> Vec<String> {
    let Matches { lost, total, .. } = judgement.matches;
    let (losses, limits) = judgement.expectations.split_at(1);
    let mut failures = Vec::new();
    if losses[0].verdict == Verdict::Fail {
        failures.push(format!(
            "{} of {} lost",
            count(lost),
            counted(total, "match")
        ));
    }
    let findings = judgement.findings.iter().filter(|finding| finding.fails);
    failures.extend(findings.map(|finding| finding.what.clone()));
    // A failed claim with no fix of its own is one of the losses or findings above.
    let claims = judgement
        .proof
        .iter()
        .filter(|proof| proof.status == ClaimStatus::Failed && proof.fix.is_some());
    failures.extend(claims.map(|proof| reason(judgement, proof)));
    let missed = limits.iter().filter(|check| check.verdict == Verdict::Fail);
    failures.extend(missed.map(|check| check.detail.clone()));
    failures
}

fn reason(judgement: &Judgement, proof: &Proof) -> String {
    let step = proof
        .step
        .map(|step| format!("{}: ", judgement.steps[step].label));
    let fix = proof.fix.as_ref().map(|fix| format!("; {fix}"));
    format!(
        "{}{}{}",
        step.unwrap_or_default(),
        proof.detail,
        fix.unwrap_or_default()
    )
}

/// How the run ended, if not in the ordinary way.
fn ending(evidence: &Evidence) -> Option<String> {
    Some(match &evidence.timeline.end {
        _ if evidence.timeline.finished() => return None,
        Some(RunEnd::Finished) => "--fail-fast stopped the steps early".into(),
        Some(RunEnd::Interrupted) => "the run was interrupted".into(),
        Some(RunEnd::Error(error)) => format!("the run stopped on an error: {error}"),
        None => "the history is cut off before the run's end".into(),
    })
}

/// Every reason why the run proves nothing.
fn doubts(evidence: &Evidence, judgement: &Judgement) -> Vec<String> {
    let (matches, mut doubts) = (judgement.matches, Vec::from_iter(ending(evidence)));
    doubts.extend(evidence.health.reasons());
    doubts.extend(evidence.measures.total.sample.saturation());
    if matches.unknown > 0 {
        let unknown = counted(matches.unknown, "match");
        doubts.push(format!(
            "the fate of {unknown} is unknown, through no fault of the server's"
        ));
    }
    if matches.completed == 0 {
        let refusal = judgement.refusals.first();
        let why = refusal.map(|most| format!("; players were refused: {}", most.what));
        doubts.push(format!("no match completed{}", why.unwrap_or_default()));
    } else if evidence.timeline.finished() {
        doubts.extend(never_seated(evidence, judgement.players));
    }
    if matches.short_handed * 2 > matches.completed {
        doubts.push(format!(
            "{} of {} had fewer than {}; check that every seat reports the same id, give match.seats \
             as {{min, max}} if rooms vary in size, or set match.shared if other players take seats too",
            count(matches.short_handed),
            counted(matches.completed, "match"),
            counted(evidence.plan.fewest_seats().into(), "seat")
        ));
    }
    let checks = judgement.expectations.iter();
    let checks = checks.filter(|check| check.verdict == Verdict::Inconclusive);
    doubts.extend(checks.map(|check| check.detail.clone()));
    let cut_off = |step: usize| {
        let step = &evidence.timeline.steps[step];
        step.unfinished.is_some() || step.ended.is_none()
    };
    let steps = judgement
        .steps
        .iter()
        .enumerate()
        .filter(|(step, _)| cut_off(*step));
    doubts.extend(steps.map(|(_, step)| format!("{}: {}", step.label, step.detail)));
    for claims in judgement.proof.chunk_by(|a, b| a.step == b.step) {
        let missing = claims.iter().filter(|proof| {
            proof.status == ClaimStatus::NotShown && !proof.step.is_some_and(cut_off)
        });
        // The other claims of a step that tested nothing lack evidence for the same reason.
        let first_cause = missing.clone().find(|proof| proof.claim <= Claim::Exposed);
        let own_cause = |proof: &&Proof| {
            first_cause.is_none_or(|first| first == *proof || proof.claim == Claim::Margin)
        };
        doubts.extend(
            missing
                .filter(own_cause)
                .map(|proof| reason(judgement, proof)),
        );
    }
    doubts
}

fn passed(judgement: &Judgement) -> Vec<String> {
    let Matches { lost, total, .. } = judgement.matches;
    let mut reasons = vec![match lost {
        0 => format!("none of {} was lost", counted(total, "match")),
        _ => format!(
            "{} of {} lost, as allowed",
            count(lost),
            counted(total, "match")
        ),
    }];
    let assumed = judgement
        .proof
        .iter()
        .filter(|proof| proof.status == ClaimStatus::Assumed);
    let assumed: std::collections::BTreeSet<_> = assumed.map(|proof| proof.claim).collect();
    if !assumed.is_empty() {
        let claims: Vec<_> = assumed.iter().map(Claim::to_string).collect();
        reasons.push(format!(
            "taken on trust, and not shown: {}",
            claims.join(", ")
        ));
    }
    reasons
}
