//! `as-named`: the step did what it says.

use super::{Answer, Subject, not_shown, shown};
use crate::history::Intent;
use crate::verdict::counted;

pub fn check(subject: &Subject) -> Option<Answer> {
    let (timeline, index) = (&subject.evidence.timeline, subject.removal.step?);
    let (step, drains) = (&timeline.steps[index], &subject.removal.drains);
    if timeline.pods.containers.is_empty() {
        return Some(not_shown(
            "nothing shows that it stopped a server",
            "add a `fleet` section, so that the pods are watched",
        ));
    }
    let stopped = || {
        shown(format!(
            "it removed {}",
            counted(drains.pods.max(drains.spared.len() as u64), "pod")
        ))
    };
    Some(match subject.evidence.plan.intents.get(step.id.0) {
        Some(Intent::Deploy)
            if !made_a_revision(subject, index)
                && subject.removal.retired_a_revision(subject.evidence) =>
        {
            shown("it removed every pod of a revision, for pods that were there already")
        }
        Some(Intent::Deploy) if !made_a_revision(subject, index) => not_shown(
            "no pod of a new revision appeared, so it deployed nothing",
            "have the command change the workload's pod template, or use a `scale` or `evict` step",
        ),
        _ if drains.is_empty() => not_shown(
            "it stopped no pod, so no drain was tested",
            "give it pods to remove",
        ),
        Some(Intent::Deploy) => shown("pods of a new revision replaced the old ones"),
        Some(Intent::Kill)
            if subject
                .stopped()
                .any(|pod| pod.killed && (pod.signalled.is_some() || pod.hook_started)) =>
        {
            not_shown(
                "the server got SIGTERM first, which a crash does not give",
                "let drainproof kill the process itself, as the Kubernetes page describes",
            )
        }
        Some(Intent::Kill) => shown("the server got no notice"),
        Some(&Intent::Scale(asked)) => {
            let overlaps = (timeline.steps.iter()).any(|other| {
                other.id != step.id
                    && other.changes_fleet()
                    && other.started < step.end()
                    && step.started < other.end()
            });
            let spares = timeline
                .pods
                .containers
                .iter()
                .any(|pod| pod.platform.was_allocated());
            let own = timeline.pods.of(&subject.removal.workload);
            let kept = own.filter(|pod| pod.is_in_service(step.end())).count();
            if kept > asked as usize && !overlaps && !spares && step.ended.is_some() {
                let detail = format!(
                    "it asked for {}, and left {kept}",
                    counted(asked.into(), "pod")
                );
                not_shown(
                    detail,
                    "pause whatever sets the replicas back, or use `await: scale-in`",
                )
            } else {
                stopped()
            }
        }
        Some(Intent::Other) | None => stopped(),
    })
}

/// An autoscaler that removes or adds a pod meanwhile makes none of a new revision.
fn made_a_revision(subject: &Subject, index: usize) -> bool {
    let timeline = &subject.evidence.timeline;
    let started = timeline.steps[index].started;
    let before = timeline.pods.containers.iter().filter(|pod| {
        pod.pod_created < started
            && pod.end() >= started
            && pod.stop.is_none_or(|stop| stop.at >= started)
    });
    let revisions: Vec<_> = before.map(|pod| &pod.revision).collect();
    timeline
        .created_in(index)
        .any(|pod| !revisions.contains(&&pod.revision))
}
