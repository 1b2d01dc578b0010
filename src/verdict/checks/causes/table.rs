//! The decision table for the cause of a loss. `docs/verdicts.md` has the same rows.

use crate::verdict::Cause::{self, *};

/// What is known of one lost match, and of its pod at that moment.
#[derive(Default)]
pub struct Facts {
    pub started: bool,
    /// The results were aborts, were forced, or came before `match.min_length`.
    pub ended_early: bool,
    /// Other seats got results then, or it had run its length; and nothing else happened then.
    pub at_its_end: bool,
    /// It was overdue, or the seat was left waiting while others got their results.
    pub waited_in_vain: bool,
    /// The player gave up waiting, and the pod had not ended.
    pub silence: bool,
    /// A connection ended or failed.
    pub cut: bool,
    /// TCP ended with no close frame, clearly before the pod did.
    pub cut_before_exit: bool,
    pub healthy_pods_cut: bool,
    /// UDP that came through a Service stopped as the pod left it, and the pod lived on.
    pub flow_moved: bool,

    /// There is no fleet, or it could not be watched.
    pub unseen: bool,
    pub crashed: bool,
    /// A platform's server shut itself down because its set was replaced or shrunk.
    pub left_when_replaced: bool,
    /// The pod had been told to stop.
    pub stopping: bool,
    /// It was killed then, at the end of its grace period.
    pub killed: bool,
    pub exited: bool,
    /// No failing readiness, and no hook still running.
    pub showed_no_drain: bool,
    /// A shell or a package manager got the signal, and may not have passed it on.
    pub wrapped: bool,
    /// The grace period covers the longest match.
    pub needed_no_more_grace: bool,
    pub kept_taking_matches: bool,
    pub hook_failed: bool,
    /// The match was sent to it past the routing allowance.
    pub placed_late: bool,
    pub rematch: bool,
    /// It went with a started match live.
    pub left_players: bool,
    pub sidecar_left: bool,
    /// The match ran on another pod, and this one was its proxy.
    pub is_proxy: bool,
}

type Row = (Cause, fn(&Facts) -> bool);

/// The first row that applies names the cause.
#[rustfmt::skip]
const TABLE: &[Row] = &[
    (CutShort,            |f| f.ended_early),
    (ExitedEarly,         |f| !f.unseen && f.left_when_replaced),
    (Crashed,             |f| !f.unseen && f.crashed),
    (FlowMoved,           |f| !f.unseen && f.flow_moved),
    (NoResult,            |f| f.at_its_end || f.waited_in_vain),
    (Undetermined,        |f| f.unseen),
    (WentSilent,          |f| f.silence),
    (GraceTooShort,       |f| f.is_proxy && f.killed),
    (ConnectionCut,       |f| f.is_proxy),
    (ConnectionCut,       |f| f.stopping && (f.sidecar_left || !f.killed && f.healthy_pods_cut)),
    (DrainNeverBegan,     |f| f.stopping && f.showed_no_drain && f.wrapped && f.exited && !f.cut_before_exit && !f.hook_failed),
    (PlacedWhileDraining, |f| f.placed_late && f.rematch && !f.wrapped),
    (DrainNeverBegan,     |f| f.killed && f.showed_no_drain && (f.kept_taking_matches || f.needed_no_more_grace)),
    (PlacedWhileDraining, |f| f.stopping && f.placed_late),
    (SeatNeverJoined,     |f| f.stopping && !f.started && !f.killed && !f.left_players),
    (GraceTooShort,       |f| f.killed),
    (ConnectionCut,       |f| f.cut_before_exit),
    (HookFailed,          |f| f.stopping && f.exited && f.hook_failed),
    (ExitedEarly,         |f| f.stopping && f.exited),
    (ConnectionCut,       |f| f.cut && !f.exited),
];

pub fn cause(facts: &Facts) -> Cause {
    let row = TABLE.iter().find(|(_, applies)| applies(facts));
    row.map_or(Undetermined, |(cause, _)| *cause)
}
