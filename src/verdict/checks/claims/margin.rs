//! `margin`: the grace period covers the longest match, declared or seen.

use super::{Answer, Subject, failed, not_shown, shown};
use crate::manifest::workload::enough_grace;
use crate::verdict::evidence::INSTANT;
use crate::verdict::{Cause, secs};

pub fn check(subject: &Subject) -> Option<Answer> {
    let (evidence, removal) = (subject.evidence, subject.removal);
    let containers = &evidence.timeline.pods.containers;
    // A platform that allocates servers stops only empty ones, unless something else makes it.
    let spares = containers.iter().any(|pod| pod.platform.was_allocated());
    let at_risk = removal
        .stopped
        .iter()
        .filter(|id| !spares || evidence.loads[**id].exposed > 0);
    let drains =
        at_risk.filter_map(|id| Some((containers[*id].drain()?.grace, containers[*id].version())));
    let (grace, version) = drains.min().filter(|_| removal.drains.resumed == 0)?;
    let (seen, longest) = (
        evidence.longest_seen(version),
        evidence.longest_match(version),
    );
    let killed = format!("pods are killed after {}", secs(grace));
    let fix = format!(
        "set terminationGracePeriodSeconds to at least {}",
        enough_grace(longest)
    );
    let lag = evidence
        .measures
        .total
        .sample
        .lag
        .quantile(1.0)
        .unwrap_or_default()
        / 1e3;
    Some(if subject.lost(|cause| cause == Cause::GraceTooShort) > 0 {
        subject.contradicted(format!("{killed}, and a match may last {}", secs(longest)))
    } else if seen.as_secs_f64() > (grace + INSTANT).as_secs_f64() + lag
        && !evidence.health.has_failed()
    {
        failed(
            format!("{killed}, and a match of this run took {}", secs(seen)),
            fix,
        )
    } else if longest > grace {
        not_shown(
            format!(
                "{killed} and a match may last {}, so only luck lost nothing",
                secs(longest)
            ),
            fix,
        )
    } else {
        shown(format!(
            "a grace of {} covers the longest match, of {}",
            secs(grace),
            secs(longest)
        ))
    })
}
