//! Whether pods are killed sooner than a match may end.

use crate::manifest::workload::enough_grace;
use crate::verdict::evidence::Evidence;
use crate::verdict::secs;

pub fn only_luck(evidence: &Evidence) -> Option<String> {
    // A platform that allocates servers stops only empty ones, unless something else makes it.
    let containers = &evidence.timeline.pods.containers;
    let spares = containers
        .iter()
        .any(|container| container.platform.was_allocated());
    let at_risk = containers
        .iter()
        .zip(&evidence.loads)
        .filter(|(_, load)| !spares || load.exposed > 0);
    let stops = at_risk.filter_map(|(container, _)| container.stop);
    let grace = stops
        .filter(|stop| stop.is_drain())
        .map(|s| s.grace)
        .min()?;
    let length = evidence.plan.length;
    (grace < length).then(|| {
        format!(
            "pods are killed after {} and a match may last {}, so only luck lost nothing; set \
             terminationGracePeriodSeconds to at least {}",
            secs(grace),
            secs(length),
            enough_grace(length)
        )
    })
}
