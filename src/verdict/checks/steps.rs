//! What each step covered, and its own verdict.

use super::losses::{Losses, step_of};
use super::removal::Removal;
use crate::history::{StepKind, Time};
use crate::verdict::evidence::{Drains, Evidence};
use crate::verdict::{ClaimStatus, Proof, StepReport, Verdict, counted};

pub fn reports(
    evidence: &Evidence,
    removals: &[Removal],
    losses: &Losses,
    proof: &[Proof],
) -> Vec<StepReport> {
    let steps = 0..evidence.timeline.steps.len();
    steps
        .map(|index| report(evidence, index, removals, losses, proof))
        .collect()
}

fn report(
    evidence: &Evidence,
    index: usize,
    removals: &[Removal],
    losses: &Losses,
    proof: &[Proof],
) -> StepReport {
    let (step, own) = (&evidence.timeline.steps[index], Some(index));
    let drains = Drains::in_step(evidence, index, &evidence.timeline.stopped_in(index));
    let lost = losses.lost.iter().filter(|lost| lost.step == own);
    let lost: u64 = lost.map(|lost| lost.traced.game.count).sum();
    let unknown = losses
        .unknown
        .iter()
        .filter(|traced| step_of(evidence, traced) == own);
    let unknown: u64 = unknown.map(|traced| traced.game.count).sum();
    let removal = removals.iter().find(|removal| removal.step == own);
    let outgoing = removal.and_then(|removal| removal.outgoing_version(evidence));
    let version = if outgoing.is_some() {
        " of the outgoing version"
    } else {
        ""
    };
    let detail = match (&step.unfinished, step.ended) {
        _ if let Some(why) = &step.failed => why.clone(),
        _ if lost > 0 => format!(
            "{} lost; {} exposed",
            counted(lost, "match"),
            drains.exposed()
        ),
        (Some(waiting), _) => format!("it never finished: {waiting}"),
        (_, None) => "the run ended before it did".into(),
        _ if unknown > 0 => format!("{} unknown", counted(unknown, "match")),
        _ if step.kind == StepKind::Run => "it exited with 0".into(),
        _ if drains.is_empty() => "no pod was stopped".into(),
        _ => format!("{}{version}{}", drains.exposure(), drains.timing()),
    };
    let weakest = proof
        .iter()
        .filter(|proof| proof.step == own)
        .map(|proof| proof.status)
        .min();
    let no_new_match = !evidence.completed_after(index) && evidence.had_fair_chance(index);
    let failed = step.failed.is_some() || (lost > 0 && losses.too_many);
    let verdict = if failed || no_new_match || weakest == Some(ClaimStatus::Failed) {
        Verdict::Fail
    } else if step.unfinished.is_some() || step.ended.is_none() || unknown > 0 {
        Verdict::Inconclusive
    } else {
        weakest.map_or(Verdict::Pass, Verdict::from)
    };
    let (before, after) = evidence.measures.around(index);
    StepReport {
        label: step.label.clone(),
        kind: step.kind,
        started_s: step.started.seconds(),
        ended_s: step.ended.map(Time::seconds),
        verdict,
        detail,
        pods_stopped: drains.pods,
        exposed: drains.exposed(),
        lost,
        longest_drain_s: drains.longest.map(|longest| longest.as_secs_f64()),
        grace_margin_s: drains.margin.map(|margin| margin.as_secs_f64()),
        rtt_before_ms: before.rtt,
        rtt_during_ms: evidence.measures.during[index].rtt,
        rtt_after_ms: after.rtt,
    }
}
