//! A step left too few pods for the players.

use super::{finding, rose};
use crate::history::StepKind;
use crate::verdict::evidence::{Evidence, INSTANT, Stretch};
use crate::verdict::{Finding, FindingKind, counted};

/// Below this share of the seats, the wait is more than that of a lobby's odd players.
const EMPTIED: f64 = 0.75;

pub fn check(evidence: &Evidence, index: usize) -> Option<Finding> {
    let (timeline, measures) = (&evidence.timeline, &evidence.measures);
    let step = &timeline.steps[index];
    let stops = timeline
        .stopped_in(index)
        .into_iter()
        .filter_map(|id| timeline.pods.containers[id].stop);
    // A new pod's readiness and an old one's stop are seen on separate watches.
    let fewest = stops
        .map(|stop| timeline.pods.in_service(stop.at + INSTANT / 5))
        .min()?;
    if fewest >= timeline.pods.in_service(step.started - INSTANT / 5) {
        return None;
    }
    let (during, (before, after)) = (&measures.during[index], measures.around(index));
    let own_lag = during.lag.p99.unwrap_or_default();
    let seated = measures
        .fewest_seated(step.started - INSTANT * 2, step.started - INSTANT * 2)
        .unwrap_or(0) as f64;
    let emptied = (measures.fewest_seated(step.started, step.end()))
        .is_some_and(|fewest| (fewest as f64) < seated * EMPTIED);
    // A wait that a step begins is recorded when it ends, which may be just after the step.
    let waited = |stretch: &Stretch| {
        rose(
            before.time_to_match.p99,
            stretch.time_to_match.p99,
            1000.0 + own_lag,
        )
    };
    let waited = waited(during).or(waited(&after)).filter(|_| emptied);
    let slowed = rose(before.rtt.p50, during.rtt.p50, 20.0 + 2.0 * own_lag);
    let refused = before.refusals == 0 && during.refusals as f64 > seated * (1.0 - EMPTIED);
    let signs = [
        waited.map(|rose| format!("time to match (p99) {rose}")),
        slowed.map(|rose| format!("RTT (p50) {rose}")),
        refused.then(|| format!("players met {}", counted(during.refusals, "refusal"))),
    ];
    let signs: Vec<_> = signs.into_iter().flatten().collect();
    let what = format!(
        "`{}` left {} in service, and {}",
        step.label,
        counted(fewest as u64, "pod"),
        signs.join(", and ")
    );
    let fix = match step.kind {
        StepKind::Rollout => {
            "keep more headroom: set maxUnavailable to 0, and set maxSurge to 1 or more"
        }
        _ => "keep more headroom: run more replicas for this load",
    };
    (!signs.is_empty()).then(|| finding(FindingKind::CapacityHole, what, fix))
}
