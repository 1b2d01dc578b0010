//! A drain took most of its grace period.

use std::time::Duration;

use super::{Drain, finding};
use crate::manifest::workload::enough_grace;
use crate::verdict::evidence::{Evidence, INSTANT};
use crate::verdict::{Finding, FindingKind, secs};

/// A drain that takes more of its grace period than this has a thin margin.
const THIN: f64 = 0.8;

pub fn check(evidence: &Evidence, drains: &[Drain]) -> Option<Finding> {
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
    // The next run may place a match as late as this one did, and a little later.
    let placed = drains
        .iter()
        .map(|(_, stop, load)| load.last_placed.since(stop.at))
        .max()?;
    let longest = placed + evidence.longest_match(worst.0.version());
    let grace = enough_grace(took(worst).max(longest) + INSTANT);
    let fix = format!("set terminationGracePeriodSeconds to at least {grace}");
    (share(worst) > THIN).then(|| finding(FindingKind::ThinMargin, what, fix))
}
