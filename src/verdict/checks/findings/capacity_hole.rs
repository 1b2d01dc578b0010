//! A step left too little room for the players.

use super::finding;
use crate::verdict::evidence::{Evidence, Stretch};
use crate::verdict::{Finding, FindingKind, counted};

/// Whether a latency tripled, and rose by more than `floor_ms`.
fn rose(before: Option<f64>, during: Option<f64>, floor_ms: f64) -> Option<String> {
    let (before, during) = before.zip(during)?;
    (during > 3.0 * before && during > before + floor_ms)
        .then(|| format!("rose from {before:.0} ms to {during:.0} ms"))
}

pub fn check(evidence: &Evidence, index: usize) -> Option<Finding> {
    let (step, measures) = (&evidence.timeline.steps[index], &evidence.measures);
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
    let stalled = evidence.health.stalled(u64::MAX, during.from, during.to);
    (step.kind.removes_pods() && !stalled && !signs.is_empty())
        .then(|| finding(FindingKind::CapacityHole, what, fix))
}
