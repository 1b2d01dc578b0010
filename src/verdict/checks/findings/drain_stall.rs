//! Some players' inputs waited during a step, though the tier had room.

use super::{finding, rose};
use crate::verdict::evidence::Evidence;
use crate::verdict::{Finding, FindingKind};

/// A pause that players feel, and that a busy node does not give a healthy pod.
const FELT_MS: f64 = 500.0;

pub fn check(evidence: &Evidence, index: usize) -> Option<Finding> {
    let (during, (before, _)) = (
        &evidence.measures.during[index],
        evidence.measures.around(index),
    );
    let own_lag = during.lag.max.unwrap_or_default();
    let rose = rose(before.rtt.p99, during.rtt.p99, FELT_MS + 2.0 * own_lag)?;
    let what = format!(
        "with `{}`, RTT (p99) {rose}",
        evidence.timeline.steps[index].label
    );
    let fix = "look for a stall in the stopping pod, such as blocking work in its SIGTERM handler; if it \
               came as a new pod took players, warm that up before it is ready";
    Some(finding(FindingKind::DrainStall, what, fix))
}
