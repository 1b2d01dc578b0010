//! A pod with no match left stayed for players who were only waiting for another.

use std::time::Duration;

use super::{and_others, finding};
use crate::verdict::evidence::{BLUR, ContainerId, ContainerRun, Evidence};
use crate::verdict::{Finding, FindingKind, counted, secs};

/// How long a container was held, and by how many players. Either it was killed with them still
/// there, or it left once they had given up.
pub fn held(evidence: &Evidence, id: ContainerId) -> Option<(Duration, u64)> {
    let pod = &evidence.timeline.pods.containers[id];
    let (stop, end) = (pod.drain()?, pod.ended?);
    let last = evidence
        .stays_while_stopping(id)
        .filter(|stay| end <= stay.until + BLUR && stay.closed == pod.met_deadline());
    let since = last.clone().map(|stay| stay.from).max()?;
    let emptied = evidence.loads[id].emptied.unwrap_or(stop.at);
    let idle = end.since(since.max(emptied).max(stop.at));
    (idle > BLUR).then(|| (idle, last.count() as u64))
}

pub fn check(held: &[(&ContainerRun, (Duration, u64))]) -> Option<Finding> {
    let &(worst, (idle, players)) = held.iter().max_by_key(|(_, hold)| hold)?;
    let what = format!(
        "{} had no match for up to {}, and stayed for {} who waited for another",
        and_others(worst, held.len()),
        secs(idle),
        counted(players, "idle player"),
    );
    let fix = "once draining, close the sockets of players who are between matches, so that they \
               reconnect to another pod";
    Some(finding(FindingKind::IdlePlayers, what, fix))
}
