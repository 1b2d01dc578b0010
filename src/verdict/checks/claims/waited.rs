//! `waited`: the pods waited for their matches, and did not merely outlast them by luck.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Answer, Subject, not_shown, shown};
use crate::verdict::checks::causes::NO_REMATCH;
use crate::verdict::evidence::{ContainerRun, Evidence, INSTANT, PodLoad};
use crate::verdict::{Cause, counted, secs};

/// A drain shorter than this share of a typical match tests too little of the server's patience.
const LONG_ENOUGH: f64 = 0.45;
/// A server or a hook that polls notices within this long that it is empty.
const POLL: Duration = Duration::from_millis(1200);

/// One that saves its state may take this long to leave, but no more than half of its drain.
const SHUTDOWN: Duration = Duration::from_secs(5);

pub fn check(subject: &Subject) -> Option<Answer> {
    use Cause::*;
    let (evidence, drains) = (subject.evidence, &subject.removal.drains);
    if subject.is_kill() {
        return None;
    }
    let is_proxy = evidence.has_several && !evidence.holds_matches(&subject.removal.workload);
    let lost = subject.lost(|cause| {
        (is_proxy && cause == ConnectionCut)
            || matches!(
                cause,
                DrainNeverBegan
                    | PlacedWhileDraining
                    | SeatNeverJoined
                    | HookFailed
                    | ExitedEarly
                    | GraceTooShort
            )
    });
    if lost > 0 {
        return Some(subject.contradicted(format!(
            "its pods left with {} live",
            counted(lost, "match")
        )));
    }
    if evidence.plan.simulated {
        return None;
    }
    if !drains.spared.is_empty() && drains.longest.is_none() {
        return Some(shown("the platform spares allocated servers"));
    }
    if drains.resumed > 0 {
        return Some(shown(format!(
            "{} resumed elsewhere",
            counted(drains.resumed, "match")
        )));
    }
    let held = |id: &&usize| evidence.loads[**id].emptied.is_some();
    let containers = &evidence.timeline.pods.containers;
    let versions: BTreeSet<_> = subject
        .removal
        .stopped
        .iter()
        .filter(held)
        .map(|id| containers[*id].version())
        .collect();
    let answers = versions
        .into_iter()
        .map(|version| of_version(evidence, version));
    let weakest = answers.min_by_key(|answer| answer.status);
    Some(weakest.unwrap_or_else(|| not_shown("its pods had no match to wait for", "add players")))
}

/// One drained pod. Spans count from its stop.
struct Drain<'a> {
    pod: &'a ContainerRun,
    /// Until its last match completed.
    played: Duration,
    /// Until SIGTERM, if that is known.
    notice: Option<Duration>,
    /// Until it ended.
    lived: Duration,
    /// How long before its stop the traffic had left it.
    switched_away: Duration,
}

impl<'a> Drain<'a> {
    fn of(pod: &'a ContainerRun, load: &PodLoad, last: crate::history::Time) -> Option<Self> {
        let stop = pod.drain().filter(|_| pod.ready.is_some())?.at;
        Some(Self {
            pod,
            played: load.finished.map_or(Duration::ZERO, |at| at.since(stop)),
            notice: pod.sigterm().map(|at| at.since(stop)),
            lived: pod.end().min(last).since(stop),
            switched_away: load.switched_away,
        })
    }
}

/// All the drains of a version speak for it, in whichever step they came.
fn of_version(evidence: &Evidence, version: &str) -> Answer {
    let pods = evidence
        .timeline
        .pods
        .containers
        .iter()
        .zip(&evidence.loads);
    let own = pods.filter(|(pod, _)| pod.version() == version);
    let drains: Vec<_> = own
        .filter_map(|(pod, load)| Drain::of(pod, load, evidence.last))
        .collect();
    let (typical, longest) = (evidence.typical_length(), evidence.longest_match(version));
    // Where one round follows another, outlasting a match is not enough.
    let in_a_break = (0..evidence.loads.len()).any(|id| {
        evidence.timeline.pods.containers[id].version() == version
            && evidence.may_have_ended_in_a_break(id)
    });
    // A match that is as long as the hook ends a moment later, as its players see it.
    let outlasts = |span: Duration| !in_a_break && span + INSTANT / 5 >= longest;
    if let Some(hook) = drains
        .iter()
        .filter_map(|drain| drain.notice)
        .min()
        .filter(|hook| outlasts(*hook))
    {
        return shown(format!(
            "the hook alone takes {}, and the longest match {}",
            secs(hook),
            secs(longest)
        ));
    }
    let mut long: Vec<_> = drains
        .iter()
        .filter(|drain| drain.played + drain.switched_away >= typical.mul_f64(LONG_ENOUGH))
        .collect();
    long.sort_by_key(|drain| std::cmp::Reverse(drain.played));
    let Some(best) = long.first() else {
        let played = drains
            .iter()
            .map(|drain| drain.played)
            .max()
            .unwrap_or_default();
        return not_shown(
            format!(
                "no match played on for more than {} after its pod was told to stop",
                secs(played)
            ),
            "add players, so that every pod has young matches",
        );
    };
    let spread = |of: fn(&Drain) -> Duration| {
        let spans = drains.iter().map(of);
        spans.clone().max().unwrap_or_default() - spans.min().unwrap_or_default()
    };
    // A timer runs out alike on every pod, whenever the pod emptied.
    let follows_matches = spread(|drain| drain.lived) > best.pod.blur();
    let noticed_within = POLL + (best.pod.blur() - INSTANT);
    let one_idled = (drains.iter()).any(|drain| drain.lived > drain.played + noticed_within);
    // A cluster dates exits to the second, so there a small difference shows nothing by itself.
    let is_exact = best.pod.signalled.is_some();
    let like_a_timer = !follows_matches
        && (is_exact || one_idled)
        && spread(|drain| drain.played) > spread(|drain| drain.lived) + best.pod.blur() / 3;
    for drain in &long {
        let left_soon = |at: Duration| at <= drain.played + noticed_within;
        let shut_down = !like_a_timer
            && !in_a_break
            && left_soon(
                drain
                    .lived
                    .saturating_sub((drain.played / 2).min(SHUTDOWN).saturating_sub(POLL)),
            );
        let after_signal = drain
            .notice
            .map(|notice| drain.played.saturating_sub(notice));
        if let Some(after) = after_signal.filter(|after| *after >= (typical / 4).min(POLL))
            && ((left_soon(drain.lived) && !(like_a_timer && one_idled))
                || shut_down
                || (follows_matches && !in_a_break)
                || outlasts(drain.lived))
        {
            return shown(format!(
                "a match played on for {} after SIGTERM, and finished",
                secs(after)
            ));
        }
        let hook = drain.notice.unwrap_or(drain.lived);
        let may_watch = drain.pod.hook_started && drain.pod.hook_sleeps.is_none();
        if may_watch && (follows_matches || (left_soon(hook) && !like_a_timer)) {
            return shown(format!(
                "the hook held its pod for {}, until it had emptied",
                secs(drain.played)
            ));
        }
        if outlasts(drain.lived) {
            return shown(format!(
                "a pod stayed for {}, and the longest match takes {}",
                secs(drain.lived),
                secs(longest)
            ));
        }
    }
    if in_a_break {
        return not_shown(
            "a pod left between two rounds with its players still there, which may have been luck",
            NO_REMATCH,
        );
    }
    not_shown(
        format!(
            "the pods stayed for {}, which a fixed sleep would explain: their matches were over in {}, and one may last {}",
            secs(best.lived),
            secs(best.played),
            secs(longest)
        ),
        "have the bots play matches as long as match.length, or lower it if none is that long",
    )
}
