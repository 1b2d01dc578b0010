//! What a run says nothing about, though a reader might think that it does.

use super::removal::Removal;
use crate::history::StepKind;
use crate::verdict::evidence::Evidence;
use crate::verdict::secs;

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
