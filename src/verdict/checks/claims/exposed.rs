//! `exposed`: young matches were on the pods that the step stopped.

use super::{Answer, Subject, not_shown, shown};
use crate::history::StepKind;

pub fn check(subject: &Subject) -> Option<Answer> {
    let (evidence, drains) = (subject.evidence, &subject.removal.drains);
    let step = &evidence.timeline.steps[subject.removal.step?];
    if drains.young || (subject.lost(|_| true) > 0 && drains.exposed() > 0) {
        return Some(shown(drains.exposure()));
    }
    let unplaced = evidence
        .disturbed
        .iter()
        .filter(|traced| traced.container.is_none());
    let named = unplaced
        .clone()
        .find_map(|traced| traced.game.place.pod.as_ref());
    let counted = subject.stopped().any(|pod| !pod.connections.is_empty());
    let mut exposure = drains.exposure();
    Some(
        if drains.marked.is_some() && step.kind == StepKind::Rollout {
            exposure.insert_str(
                0,
                "no server was marked as surplus with half of a match still to play; ",
            );
            not_shown(exposure, "play longer matches")
        } else if drains.exposed() > 0 {
            not_shown(
                exposure + ", none with half of a match still to play",
                "add players, so that every pod has young matches",
            )
        } else if let Some(other) = named {
            not_shown(
                format!(
                    "it exposed no match: the bots played on {other:?}, which is no pod of this workload"
                ),
                "name the workload that has the players, and give bot.started the game pod's name or none",
            )
        } else if evidence.has_several
            && unplaced.clone().count() == 0
            && !evidence.holds_matches(&subject.removal.workload)
        {
            not_shown(
                "it exposed no match: the bots played on another workload, and none is known to have passed through these pods",
                "if they are a proxy, have the bots dial its Service and use a `rollout`; otherwise aim the step at the workload that has the players",
            )
        } else if unplaced.count() == 0 {
            not_shown(
                "it exposed no match: its pods were empty",
                "add players, so that every pod has young matches",
            )
        } else if counted {
            not_shown(
                "it exposed no match: the proxy had sent the bots to other pods",
                "turn off affinity for the bots, add players, or use a `rollout`",
            )
        } else {
            not_shown(
                "nothing shows that a match was on the pods that it stopped",
                "give bot.started the pod's name",
            )
        },
    )
}
