//! Players were sent to a stopping pod past the routing allowance, or it began a rematch.

use super::{Drain, and_others, finding};
use crate::verdict::checks::causes::NO_REMATCH;
use crate::verdict::evidence::Evidence;
use crate::verdict::{Finding, FindingKind, counted, secs};

pub fn check(evidence: &Evidence, drains: &[Drain]) -> Option<Finding> {
    let late = drains.iter().filter(|(_, _, load)| load.late > 0);
    let lateness = |(_, stop, load): &&Drain| load.last_placed.since(stop.at);
    let worst = late.clone().max_by_key(lateness)?;
    let rematches: u64 = late.clone().map(|(_, _, load)| load.late_rematches).sum();
    if rematches > 0 {
        let what = format!(
            "{} began {} for players who stayed, up to {} after being told to stop",
            and_others(worst.0, late.count()),
            counted(rematches, "new match"),
            secs(lateness(&worst)),
        );
        let (pod, _, load) = worst;
        let unaware = pod
            .hook_sleeps
            .and(pod.sigterm())
            .is_some_and(|at| load.last_placed < at);
        let fix = if unaware {
            "the server hears nothing while its preStop hook sleeps: tell it from the hook to start no \
             more rounds, or raise match.routing_allowance to the length of the sleep"
        } else {
            NO_REMATCH
        };
        return Some(finding(FindingKind::LatePlacement, what, fix));
    }
    let what = format!(
        "{} got {} up to {} after being told to stop; match.routing_allowance is {}",
        and_others(worst.0, late.clone().count()),
        counted(late.map(|(_, _, load)| load.late).sum(), "new match"),
        secs(lateness(&worst)),
        secs(evidence.plan.routing_allowance)
    );
    let fix = "withdraw a pod from placement as soon as it is told to stop";
    Some(finding(FindingKind::LatePlacement, what, fix))
}
