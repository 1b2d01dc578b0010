//! A platform gave a match to a server whose pod was terminating.

use super::{and_others, finding};
use crate::verdict::evidence::{ContainerRun, PodLoad};
use crate::verdict::{Finding, FindingKind, secs};

pub fn check(servers: &[(&ContainerRun, &PodLoad)]) -> Option<Finding> {
    let lateness = |container: &ContainerRun| {
        let stop = container.stop.filter(|stop| stop.is_drain())?;
        let seen = container.platform.allocated.last().map(|(from, _)| *from);
        let allocated = (container.platform.granted.as_ref())
            .map(|(asked, _)| *asked)
            .or(seen)?;
        (allocated > stop.at).then(|| allocated.since(stop.at))
    };
    let late = servers
        .iter()
        .filter_map(|(container, _)| Some((lateness(container)?, *container)));
    let (after, worst) = late.clone().max_by_key(|(after, _)| *after)?;
    let what = format!(
        "the platform gave a match to {} up to {} after the pod was told to stop",
        and_others(worst, late.count()),
        secs(after)
    );
    let fix = "the platform does not know that a pod is terminating: on SIGTERM, shut an idle server down \
               at once, and take a busy one out of allocation with a label";
    Some(finding(FindingKind::AllocatedWhileStopping, what, fix))
}
