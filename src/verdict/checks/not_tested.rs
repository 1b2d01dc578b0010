//! What a run says nothing about, though a reader might think that it does.

use std::collections::BTreeSet;

use super::removal::Removal;
use crate::history::StepKind;
use crate::verdict::evidence::Evidence;
use crate::verdict::{counted, secs};

/// A drain of this share of the longest match is as good as a whole one.
const NEARLY_ALL: f64 = 0.9;

pub fn all(evidence: &Evidence, removals: &[Removal]) -> Vec<String> {
    let (timeline, mut gaps) = (&evidence.timeline, Vec::new());
    if removals.iter().all(|removal| removal.step.is_none()) {
        gaps.push(
            match removals
                .first()
                .map(|removal| &removal.drains)
                .filter(|drains| drains.exposed() > 0)
            {
                Some(drains) => format!(
                    "a drain under proof: no step removed pods, though others did ({}{})",
                    drains.exposure(),
                    drains.timing()
                ),
                None => "any drain, since no step removed pods".into(),
            },
        );
        return gaps;
    }
    if evidence.plan.simulated {
        gaps.push("whether the servers drain, which a forecast takes for granted".into());
        return gaps;
    }
    if evidence.stays.left_open && !evidence.stays.any {
        gaps.push(
            "players who stay: the server leaves sockets open after a result, and the bots left at \
             once. Keep them with bot.next_match(), under load.players"
                .into(),
        );
    }
    gaps.extend(other_pods(evidence, removals));
    let drained = removals
        .iter()
        .filter(|removal| removal.drains.resumed == 0);
    let longest = evidence
        .completed
        .iter()
        .map(|game| game.length)
        .fold(evidence.plan.length, Ord::max);
    if let Some(drain) = drained.filter_map(|removal| removal.drains.longest).max()
        && drain < longest.mul_f64(NEARLY_ALL)
    {
        gaps.push(format!(
            "drains longer than {}, though a match may last {}",
            secs(drain),
            secs(longest)
        ));
    }
    let deployed = timeline
        .steps
        .iter()
        .any(|step| step.kind == StepKind::Rollout);
    let containers = &timeline.pods.containers;
    if deployed && !containers.is_empty() && containers.iter().all(|pod| pod.version.is_none()) {
        gaps.push(
            "the version that was left running, since this history does not record versions".into(),
        );
    }
    gaps
}

/// The pods that steps left alone, or stopped with no match known to be on them.
fn other_pods(evidence: &Evidence, removals: &[Removal]) -> BTreeSet<String> {
    const NAMED: usize = 8;
    let (timeline, mut gaps) = (&evidence.timeline, BTreeSet::new());
    for (node, pods) in &timeline.spared {
        let more = if pods.len() > NAMED { ", ..." } else { "" };
        let names = pods[..pods.len().min(NAMED)].join(", ");
        let pods = counted(pods.len() as u64, "other pod");
        gaps.insert(format!(
            "the eviction of {pods} on {node}, which the drain spared: {names}{more}"
        ));
    }
    for removal in removals {
        let Some(step) = removal.step else { continue };
        for id in timeline.stopped_in(step) {
            let workload = &timeline.pods.containers[id].workload;
            if !removals
                .iter()
                .any(|it| it.step == Some(step) && it.workload == *workload)
            {
                gaps.insert(format!("the drain of {workload} in step {}, as no match is known to have used its pods", step + 1));
            }
        }
        let is_deploy = timeline.steps[step].kind == StepKind::Rollout;
        let is_last = !removals.iter().any(|later| later.step > removal.step);
        if is_deploy
            && is_last
            && removal.successor(evidence).is_none()
            && removal.retired_a_revision(evidence)
        {
            gaps.insert(format!(
                "the drain of the pods that took over from {}",
                removal.workload
            ));
        }
    }
    gaps
}
