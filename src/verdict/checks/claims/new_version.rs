//! `new-version`: the version that a deploy left running has itself been drained.

use super::{Answer, Subject, not_shown, shown};
use crate::history::StepKind;
use crate::verdict::evidence::Drains;

pub fn check(subject: &Subject) -> Option<Answer> {
    let (evidence, index) = (subject.evidence, subject.removal.step?);
    let timeline = &evidence.timeline;
    let is_rollout = timeline.steps[index].kind == StepKind::Rollout;
    let successor = subject.removal.successor(evidence).filter(|_| is_rollout)?;
    let left = successor.version.as_deref()?;
    let is_left = |id: &usize| timeline.pods.containers[*id].version() == left;
    let Some(outgoing) = subject.removal.outgoing_version(evidence) else {
        return Some(shown(format!("a restart leaves the same version, {left}")));
    };
    let drained = subject.all.iter().find_map(|removal| {
        let stopped = removal.stopped.iter().copied().filter(is_left);
        let stopped: Vec<_> = stopped
            .filter(|id| !timeline.pods.containers[*id].killed)
            .collect();
        let spared = removal.drains.young && removal.drains.spared.iter().any(is_left);
        removal
            .step
            .filter(|_| spared || Drains::of(evidence, &stopped).young)
    });
    Some(match drained {
        Some(step) => shown(format!("step {} drained the new version, {left}", step + 1)),
        None => not_shown(
            format!(
                "it drained only the outgoing version, {outgoing}, and never the new one, {left}"
            ),
            if evidence.has_several {
                format!(
                    "add `- {{rollout: {{}}, workload: {}}}` after it, which restarts the new version in mid-match",
                    successor.workload
                )
            } else {
                "add `- rollout` after it, which restarts the new version in mid-match".into()
            },
        ),
    })
}
