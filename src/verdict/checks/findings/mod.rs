//! What is wrong with a tier even though no match was lost by it.

mod allocated_while_stopping;
mod capacity_hole;
mod drain_never_ends;
mod drain_stall;
mod idle_players;
mod late_placement;
mod no_new_match;
mod player_counts;
mod routing_lag;
mod stays_allocated;
mod thin_margin;

use std::collections::BTreeSet;

use crate::verdict::evidence::{ContainerRun, Evidence, PodLoad, Stop, TracedMatch};
use crate::verdict::{Finding, FindingKind, counted};

type Drain<'a> = (&'a ContainerRun, Stop, &'a PodLoad);

fn finding(kind: FindingKind, what: String, fix: impl Into<String>) -> Finding {
    Finding {
        kind,
        fails: matches!(kind, FindingKind::LatePlacement | FindingKind::NoNewMatch),
        what,
        fix: fix.into(),
    }
}

/// `unfinished` are the matches that were lost, or may have been.
pub fn all<'a>(
    evidence: &Evidence,
    unfinished: impl Iterator<Item = &'a TracedMatch>,
) -> Vec<Finding> {
    let losing: BTreeSet<_> = unfinished.filter_map(|traced| traced.container).collect();
    let containers = evidence
        .timeline
        .pods
        .containers
        .iter()
        .zip(&evidence.loads);
    let (mut drains, mut harmless) = (Vec::new(), Vec::new());
    let (mut empty, mut held) = (Vec::new(), Vec::new());
    for (id, (container, load)) in containers.enumerate() {
        if let Some(stop) = container.drain() {
            drains.push((container, stop, load));
            if !losing.contains(&id) && load.late_rematches == 0 {
                harmless.push((container, stop, load));
                match idle_players::held(evidence, id) {
                    Some(hold) => held.push((container, hold)),
                    None => empty.push((container, stop, load)),
                }
            }
        }
    }
    let steps = 0..evidence.timeline.steps.len();
    let plan = &evidence.plan;
    let mut found = Vec::from_iter(late_placement::check(evidence, &drains));
    found.extend(
        steps
            .clone()
            .filter_map(|step| no_new_match::check(evidence, step)),
    );
    found.extend(idle_players::check(&held));
    found.extend(drain_never_ends::check(&empty).filter(|_| !plan.shared));
    found.extend(thin_margin::check(evidence, &harmless));
    found.extend(routing_lag::check(evidence));
    let servers = evidence
        .timeline
        .pods
        .containers
        .iter()
        .zip(&evidence.loads);
    let allocated =
        |(server, _): &(&ContainerRun, _)| server.platform.was_allocated() && !plan.simulated;
    let servers: Vec<_> = servers.filter(allocated).collect();
    found.extend(allocated_while_stopping::check(&servers));
    // With other players about, or some of ours unaccounted for, we do not know who is on a server.
    if !plan.shared && !evidence.health.has_failed() {
        found.extend(stays_allocated::check(&servers, evidence.last));
        found.extend(player_counts::check(&servers, evidence.last));
    }
    // A stall of our own would look like either.
    let measured = steps.filter(|step| {
        let during = &evidence.measures.during[*step];
        evidence.timeline.steps[*step].kind.removes_pods()
            && !evidence.health.stalled(u64::MAX, during.from, during.to)
    });
    found.extend(measured.filter_map(|step| {
        capacity_hole::check(evidence, step).or_else(|| drain_stall::check(evidence, step))
    }));
    found
}

fn and_others(first: &ContainerRun, pods: usize) -> String {
    match pods as u64 - 1 {
        0 => first.name.to_string(),
        others => format!("{} and {}", first.name, counted(others, "other pod")),
    }
}

/// Whether a latency tripled, and rose by more than `floor_ms`.
fn rose(before: Option<f64>, during: Option<f64>, floor_ms: f64) -> Option<String> {
    let (before, during) = before.zip(during)?;
    (during > 3.0 * before && during > before + floor_ms)
        .then(|| format!("rose from {before:.0} ms to {during:.0} ms"))
}
