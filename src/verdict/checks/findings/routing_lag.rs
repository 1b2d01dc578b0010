//! Dials failed while routing still led to a stopping pod.

use super::finding;
use crate::verdict::evidence::Evidence;
use crate::verdict::{Finding, FindingKind, counted};

/// Fewer failed dials than this, or than a twentieth of the players, are not worth a change.
const FEW: u64 = 3;

pub fn check(evidence: &Evidence) -> Option<Finding> {
    let dials = evidence.measures.misrouted;
    let what = format!(
        "{} failed just after a pod was told to stop, which cost uptime",
        counted(dials, "dial")
    );
    let sleep = evidence.measures.routing_lag.as_secs() + 1;
    let fix = format!(
        "keep letting players in until routing has caught up, as a preStop sleep of {sleep} s does"
    );
    (dials >= FEW.max(evidence.measures.peak_players / 20))
        .then(|| finding(FindingKind::RoutingLag, what, fix))
}
