//! `natural-endings`: results on the stopping pods came as undisturbed ones do.

use super::{Answer, Subject, not_shown, shown};
use crate::verdict::{Cause, counted};

pub fn check(subject: &Subject) -> Option<Answer> {
    let (removal, lost) = (
        subject.removal,
        subject.lost(|cause| cause == Cause::CutShort),
    );
    if lost > 0 {
        return Some(subject.contradicted(format!("{} cut short", counted(lost, "match"))));
    }
    if subject.is_kill() || subject.evidence.plan.simulated {
        return None;
    }
    let others = counted(removal.endings.compared_with as u64, "undisturbed match");
    Some(match removal.endings.suspect {
        0 if removal.drains.exposed() == 0 => {
            not_shown("no match ended on its pods", "add players")
        }
        0 => shown(format!(
            "its matches ended no sooner than chance allows, beside {others}"
        )),
        suspect => not_shown(
            format!(
                "{} ended early on its pods, beside {others}: forced results look so, and so may chance",
                counted(suspect as u64, "match")
            ),
            "add players, or have the bot report a forced result with bot.aborted()",
        ),
    })
}
