//! A platform's server stayed allocated with no match.

use std::time::Duration;

use super::{and_others, finding};
use crate::history::Time;
use crate::verdict::evidence::{ContainerRun, LINGER, PodLoad};
use crate::verdict::{Finding, FindingKind, secs};

/// The longest that a server was allocated with no match of ours.
fn idle_for(container: &ContainerRun, load: &PodLoad, last: Time) -> Duration {
    let mut empty = vec![(Time::ZERO, Time::NEVER)];
    let mut live = 0;
    for (&second, change) in &load.changes {
        let at = Time(second * 1_000_000);
        match (live, live + change, empty.last_mut()) {
            (0, 1.., Some((_, until))) => *until = at,
            (1.., 0, _) => empty.push((at, Time::NEVER)),
            _ => {}
        }
        live += change;
    }
    let overlaps = container.platform.allocated.iter().flat_map(|&(from, to)| {
        let to = to.min(container.end()).min(last);
        (empty.iter()).map(move |&(since, until)| to.min(until).since(from.max(since)))
    });
    overlaps.max().unwrap_or_default()
}

pub fn check(servers: &[(&ContainerRun, &PodLoad)], last: Time) -> Option<Finding> {
    let idle = servers
        .iter()
        .map(|(container, load)| (idle_for(container, load, last), *container));
    let idle = idle.filter(|(idle, _)| *idle > LINGER);
    let (longest, worst) = idle.clone().max_by_key(|(idle, _)| *idle)?;
    let what = format!(
        "{} stayed allocated with no match for up to {}",
        and_others(worst, idle.count()),
        secs(longest)
    );
    let fix = "shut a server down, or hand it back, once it has emptied: no rollout or scale-in removes it \
               while it is allocated";
    Some(finding(FindingKind::StaysAllocated, what, fix))
}
