//! The decision table for the cause of a loss. `docs/verdicts.md` has the same rows.

use crate::verdict::Cause::{self, *};

/// What is known of one lost match, and of its pod at that moment.
#[derive(Default)]
pub struct Facts {
    pub short_handed: bool,
    /// Every seat got a result, too soon.
    pub early_results: bool,
    pub started: bool,
    pub aborted: bool,
    pub overdue: bool,
    pub others_got_results: bool,
    pub tcp_ended: bool,
    pub unanswered: bool,
    /// It had run its length, and nothing else happened then.
    pub ended_by_itself: bool,
    pub cut_in_sight: bool,
    pub healthy_pods_cut: bool,
    pub dead: bool,
    pub crashed: bool,
    pub left_when_replaced: bool,
    pub stopping: bool,
    /// At the end of its grace period.
    pub killed: bool,
    pub exited: bool,
    pub knew: bool,
    pub hook_failed: bool,
    pub placed_late: bool,
    pub left_players: bool,
    pub sidecar_left: bool,
}

type Row = (Cause, fn(&Facts) -> bool);

/// The first row that applies names the cause.
#[rustfmt::skip]
const TABLE: &[Row] = &[
    (NoResult,            |f| f.short_handed),
    (CutShort,            |f| f.early_results),
    (ExitedEarly,         |f| f.left_when_replaced),
    (Crashed,             |f| f.crashed),
    (CutShort,            |f| f.aborted),
    (ConnectionCut,       |f| f.others_got_results && f.tcp_ended && f.healthy_pods_cut && !f.dead),
    (NoResult,            |f| f.others_got_results || f.overdue || f.ended_by_itself),
    (WentSilent,          |f| f.unanswered),
    (DrainNeverBegan,     |f| f.stopping && f.killed && !f.knew),
    (PlacedWhileDraining, |f| f.stopping && f.placed_late),
    (SeatNeverJoined,     |f| f.stopping && !f.started && !f.killed && !f.left_players),
    (ConnectionCut,       |f| f.stopping && (f.sidecar_left || !f.killed && f.healthy_pods_cut)),
    (GraceTooShort,       |f| f.stopping && f.killed),
    (HookFailed,          |f| f.stopping && f.exited && f.hook_failed),
    (ExitedEarly,         |f| f.stopping && f.exited),
    (ConnectionCut,       |f| !f.dead && f.cut_in_sight),
];

pub fn cause(facts: &Facts) -> Cause {
    let row = TABLE.iter().find(|(_, applies)| applies(facts));
    row.map_or(Undetermined, |(cause, _)| *cause)
}
