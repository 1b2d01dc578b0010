//! What is wrong with a tier even though no match was lost by it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::explain::enough_grace;
use super::judge::{Case, Evidence, Load};
use super::measures::Stretch;
use super::pods::{BLUR, KILLED, Life, Stop};
use super::{Finding, FindingKind, counted, secs, steps};
use crate::history::StepKind;

/// A drain that takes more of its grace period than this has a thin margin.
const THIN: f64 = 0.8;

type Drain<'a> = (&'a Life, Stop, &'a Load);

pub fn finding(kind: FindingKind, what: String, fix: impl Into<String>) -> Finding {
    Finding {
        kind,
        fails: matches!(kind, FindingKind::LatePlacement | FindingKind::NoNewMatch),
        what,
        fix: fix.into(),
    }
}

/// `unfinished` are the matches that were lost, or may have been.
pub fn all<'a>(evidence: &Evidence, unfinished: impl Iterator<Item = &'a Case>) -> Vec<Finding> {
    let losing: BTreeSet<_> = unfinished.filter_map(|case| case.life).collect();
    let lives = evidence.setting.pods.lives.iter().zip(&evidence.loads);
    let (mut drains, mut harmless) = (Vec::new(), Vec::new());
    for (id, (life, load)) in lives.enumerate() {
        if let Some(stop) = life.stop.filter(|stop| stop.is_drain() && !life.killed) {
            drains.push((life, stop, load));
            harmless.extend((!losing.contains(&id)).then_some((life, stop, load)));
        }
    }
    let steps = 0..evidence.setting.steps.len();
    (late_placement(evidence, &drains).into_iter())
        .chain(steps.clone().filter_map(|s| no_new_match(evidence, s)))
        .chain(never_ends(&harmless).filter(|_| !evidence.plan.shared))
        .chain(thin_margin(evidence, &harmless))
        .chain(routing_lag(evidence))
        .chain(
            super::platform::findings(evidence)
                .into_iter()
                .filter(|_| !evidence.plan.simulated),
        )
        .chain(steps.filter_map(|step| capacity_hole(evidence, step)))
        .collect()
}

pub fn and_others(first: &Life, pods: usize) -> String {
    match pods as u64 - 1 {
        0 => first.name.to_string(),
        others => format!("{} and {}", first.name, counted(others, "other pod")),
    }
}

fn late_placement(evidence: &Evidence, drains: &[Drain]) -> Option<Finding> {
    let late = drains.iter().filter(|(_, _, load)| load.late.0 > 0);
    let lateness = |(_, stop, load): &&Drain| load.late.1.since(stop.at);
    let worst = late.clone().max_by_key(lateness)?;
    let what = format!(
        "{} got {} up to {} after being told to stop; match.routing_allowance is {}",
        and_others(worst.0, late.clone().count()),
        counted(late.map(|(_, _, load)| load.late.0).sum(), "new match"),
        secs(lateness(&worst)),
        secs(evidence.plan.routing_allowance)
    );
    let fix = "withdraw a pod from placement as soon as it is told to stop";
    Some(finding(FindingKind::LatePlacement, what, fix))
}

fn no_new_match(evidence: &Evidence, index: usize) -> Option<Finding> {
    let step = &evidence.setting.steps[index];
    let (place, fix) = match step.kind {
        StepKind::Rollout => (
            " on a new pod",
            "check that the new version takes, starts and finishes matches once it is ready",
        ),
        _ => ("", "check that the pods which remain take new matches"),
    };
    let what = format!("no new match completed{place} after `{}`", step.label);
    steps::no_new_match(evidence, index).then(|| finding(FindingKind::NoNewMatch, what, fix))
}

fn never_ends(drains: &[Drain]) -> Option<Finding> {
    let idle = |(life, stop, load): &&Drain| life.end().since(load.emptied.unwrap_or(stop.at));
    let stuck = (drains.iter())
        .filter(|(life, ..)| life.code() == Some(KILLED) && life.met_deadline())
        .filter(|drain| idle(drain) > BLUR / 2);
    let worst = stuck.clone().max_by_key(idle)?;
    let what = format!(
        "{} sat empty for up to {} until killed",
        and_others(worst.0, stuck.count()),
        secs(idle(&worst))
    );
    let fix = "exit once the last match has ended, so that a deploy need not wait out the grace";
    Some(finding(FindingKind::DrainNeverEnds, what, fix))
}

fn thin_margin(evidence: &Evidence, drains: &[Drain]) -> Option<Finding> {
    let took = |(_, stop, load): &Drain| load.emptied.map_or(Duration::ZERO, |t| t.since(stop.at));
    let share = |drain: &Drain| took(drain).as_secs_f64() / drain.1.grace.as_secs_f64().max(1e-3);
    let worst = drains.iter().max_by(|a, b| share(a).total_cmp(&share(b)))?;
    let what = format!(
        "{} took {} to drain, {:.0}% of its grace period of {}",
        worst.0.name,
        secs(took(worst)),
        share(worst) * 100.0,
        secs(worst.1.grace)
    );
    let grace = enough_grace(took(worst).max(evidence.plan.length));
    let fix = format!("set terminationGracePeriodSeconds to at least {grace}");
    (share(worst) > THIN).then(|| finding(FindingKind::ThinMargin, what, fix))
}

fn routing_lag(evidence: &Evidence) -> Option<Finding> {
    let dials = evidence.measures.misrouted;
    let what = format!(
        "{} failed just after a pod was told to stop, which cost uptime",
        counted(dials, "dial")
    );
    let fix = "keep letting players in until routing has caught up, as a preStop sleep of a few \
               seconds does";
    (dials > 0).then(|| finding(FindingKind::RoutingLag, what, fix))
}

/// Whether a latency tripled, and rose by more than `floor_ms`.
fn rose(before: Option<f64>, during: Option<f64>, floor_ms: f64) -> Option<String> {
    let (before, during) = before.zip(during)?;
    (during > 3.0 * before && during > before + floor_ms)
        .then(|| format!("rose from {before:.0} ms to {during:.0} ms"))
}

fn capacity_hole(evidence: &Evidence, index: usize) -> Option<Finding> {
    let (step, measures) = (&evidence.setting.steps[index], &evidence.measures);
    let (during, (before, after)) = (&measures.during[index], measures.around(index));
    let queue = |stretch: &Stretch| stretch.time_to_match.p99;
    let own_lag = during.lag.p99.unwrap_or_default();
    // A wait that a step begins is recorded when it ends, which may be just after the step.
    let waited = [during, &after].map(|s| rose(queue(&before), queue(s), 1000.0 + own_lag));
    let signs: Vec<_> = [
        (waited.into_iter().flatten().next()).map(|rose| format!("time to match (p99) {rose}")),
        rose(before.rtt.p99, during.rtt.p99, 50.0 + 2.0 * own_lag).map(|r| format!("RTT p99 {r}")),
        (during.refusals > 0 && before.refusals == 0)
            .then(|| format!("players met {}", counted(during.refusals, "refusal"))),
    ]
    .into_iter()
    .flatten()
    .collect();
    let what = format!("with `{}`, {}", step.label, signs.join(", and "));
    let fix = "keep more headroom: raise maxSurge or the replicas, or lower maxUnavailable";
    let stalled = evidence.ours.stalled(u64::MAX, during.from, during.to);
    (step.kind.removes_pods() && !stalled && !signs.is_empty())
        .then(|| finding(FindingKind::CapacityHole, what, fix))
}
