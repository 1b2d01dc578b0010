//! A pod sat empty until it was killed.

use super::{Drain, and_others, finding};
use crate::verdict::evidence::{BLUR, KILLED};
use crate::verdict::{Finding, FindingKind, secs};

pub fn check(drains: &[Drain]) -> Option<Finding> {
    let idle =
        |(container, stop, load): &&Drain| container.end().since(load.emptied.unwrap_or(stop.at));
    let stuck = (drains.iter())
        .filter(|(container, ..)| container.code() == Some(KILLED) && container.met_deadline())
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
