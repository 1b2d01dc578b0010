//! Names why each match was lost, from what its seats saw and what its pod did.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Cause;
use super::judge::{Case, Evidence};
use super::ledger::Match;
use super::pods::{BLUR, KILLED, Life, LifeId};
use crate::history::{Disconnect, SeatEnd, Time};

/// A pod that outlives a socket by this much did not end it by going.
const LIVED_ON: Duration = Duration::from_secs(3);
/// Things this close were one event.
const INSTANT: Duration = Duration::from_millis(500);

/// The matches among `evidence.brief` that were force-ended.
///
/// One short match may be chance. It is not chance when several on one stopping pod end together,
/// when one ends just as its pod is told to stop, or when several pods each end on one.
pub fn force_ended(evidence: &mut Evidence) -> Vec<Case> {
    let mut by_pod: BTreeMap<LifeId, Vec<Case>> = BTreeMap::new();
    let lengths = &evidence.lengths;
    for case in std::mem::take(&mut evidence.brief) {
        let stands_out = lengths.shortest.is_some() && lengths.stands_out(case.game.length());
        if let Some(life) = case.life.filter(|_| stands_out) {
            by_pod.entry(life).or_default().push(case);
        }
    }
    let (mut forced, mut last_on_their_pods) = (Vec::new(), Vec::new());
    for (id, mut cases) in by_pod {
        cases.sort_by_key(|case| case.game.ended);
        let ends: Vec<Time> = cases.iter().map(|case| case.game.ended).collect();
        for case in cases {
            let end = case.game.ended;
            let life = &evidence.setting.pods.lives[id];
            if near(&ends, end, INSTANT) > 1 || life.was_told_near(end, INSTANT) {
                forced.push(case);
            } else if (evidence.loads[id].emptied).is_some_and(|last| last <= end + INSTANT) {
                last_on_their_pods.push(case);
            }
        }
    }
    if !forced.is_empty() || last_on_their_pods.len() > 1 {
        forced.append(&mut last_on_their_pods);
    }
    for Case { game, .. } in &mut forced {
        // A start that we read late makes a match look shorter than it was.
        let longest = game.length() + evidence.measures.lag_near(game.began());
        game.unknown = (!lengths.stands_out(longest)).then_some(game.began());
    }
    forced
}

/// How many of the sorted `times` are within `span` of `at`.
fn near(times: &[Time], at: Time, span: Duration) -> usize {
    times.partition_point(|t| *t <= at + span) - times.partition_point(|t| *t < at - span)
}

/// What the other losses of a run say about each one.
pub struct Inquest<'a> {
    evidence: &'a Evidence,
    /// When matches were lost well short of their end.
    early: Vec<Time>,
    /// When whole matches were cut off from pods that nothing had happened to.
    on_healthy_pods: Vec<Time>,
    /// The pods that went with a started match live.
    left_players: BTreeSet<LifeId>,
}

impl<'a> Inquest<'a> {
    pub fn new(evidence: &'a Evidence, lost: &[Case]) -> Self {
        let mut inquest = Self {
            evidence,
            early: Vec::new(),
            on_healthy_pods: Vec::new(),
            left_players: BTreeSet::new(),
        };
        for Case { game, life, .. } in lost {
            if game.started.is_none() || game.results > 0 {
                continue;
            }
            let at = game.over();
            if !inquest.ran_its_length(game) {
                inquest.early.push(at);
            }
            let Some(id) = *life else { continue };
            let life = &evidence.setting.pods.lives[id];
            if life.end() <= at + LIVED_ON {
                inquest.left_players.insert(id);
            } else if life.stop.is_none_or(|stop| stop.at > at + BLUR) {
                inquest.on_healthy_pods.push(at);
            }
        }
        inquest.early.sort_unstable();
        inquest.on_healthy_pods.sort_unstable();
        inquest
    }

    fn ran_its_length(&self, game: &Match) -> bool {
        let shortest = self.evidence.lengths.shortest;
        let full = shortest.unwrap_or(self.evidence.plan.length);
        game.started.is_some() && game.length() >= full.mul_f64(0.95)
    }

    /// The first cause that applies, in the order of [`Cause`].
    pub fn cause(&self, case: &Case) -> Cause {
        let (game, at) = (&case.game, case.game.over());
        let life = case.life.map(|id| &self.evidence.setting.pods.lives[id]);
        let Some(end) = game.failure.as_ref().map(|failure| &failure.end) else {
            let short = self.evidence.is_short(game);
            return if short {
                Cause::NoResult
            } else {
                Cause::CutShort
            };
        };
        let slack = if *end == SeatEnd::Silent {
            BLUR
        } else {
            LIVED_ON
        };
        let gone_by = |time: Time| life.filter(|life| life.end() <= time);
        let dead = gone_by(at + slack);
        let cut_off =
            game.started.is_some() && game.results == 0 && matches!(end, SeatEnd::Disconnected(_));
        if cut_off && life.is_some_and(|life| super::platform::left_early(life, at)) {
            return Cause::ExitedEarly;
        }
        if dead.is_some_and(crashed) {
            return Cause::Crashed;
        }
        if *end == SeatEnd::Aborted {
            return Cause::CutShort;
        }
        // A proxy may cut one seat and spare the others, who then play on to their results.
        let tcp_ended = matches!(
            end,
            SeatEnd::Disconnected(Disconnect::Fin | Disconnect::Reset)
        );
        let with_others = near(&self.on_healthy_pods, at, INSTANT) > 0;
        if game.results > 0 && tcp_ended && with_others && dead.is_none() {
            return Cause::ConnectionCut;
        }
        let killed = dead.is_some_and(|life| life.met_deadline() && life.end() <= at + BLUR);
        let by_itself = !killed
            && near(&self.early, at, INSTANT) == 0
            && !life.is_some_and(|life| life.was_told_near(at, BLUR));
        if game.results > 0 || *end == SeatEnd::Overdue || (by_itself && self.ran_its_length(game))
        {
            return Cause::NoResult;
        }
        let unanswered = matches!(end, SeatEnd::Disconnected(Disconnect::TimedOut(_)));
        if (*end == SeatEnd::Silent && !killed) || (unanswered && gone_by(at).is_none()) {
            return Cause::WentSilent;
        }
        let of_its_pod = (case.life.zip(life))
            .filter(|(_, life)| life.stop.is_some_and(|stop| stop.at <= at + BLUR))
            .and_then(|(id, life)| self.in_a_drain(game, end, id, life));
        of_its_pod.unwrap_or_else(|| match dead {
            None if self.was_cut(game, end) => Cause::ConnectionCut,
            _ => Cause::Undetermined,
        })
    }

    /// The cause of a loss on a pod that had been told to stop, if the pod explains it.
    fn in_a_drain(&self, game: &Match, end: &SeatEnd, id: LifeId, life: &Life) -> Option<Cause> {
        let at = game.over();
        let gone = life.end() <= at + LIVED_ON;
        let killed = gone && life.met_deadline();
        let sidecar_left = life.sidecar_left.as_ref();
        let sidecar_left = sidecar_left
            .is_some_and(|(left, _)| left.distance(at) <= BLUR && *left + INSTANT < life.end());
        // A proxy ends TCP. A close frame that follows the signal is the server's own goodbye.
        let said_goodbye = matches!(end, SeatEnd::Disconnected(Disconnect::Close { .. }))
            && life.was_told_near(at, BLUR)
            && life.ended.is_some();
        Some(if killed && !knew(life) {
            Cause::DrainNeverBegan
        } else if self.evidence.is_late(id, game) {
            Cause::PlacedWhileDraining
        } else if game.started.is_none() && !killed && !self.left_players.contains(&id) {
            Cause::SeatNeverJoined
        } else if sidecar_left || (!killed && near(&self.on_healthy_pods, at, INSTANT) > 0) {
            Cause::ConnectionCut
        } else if !killed && (gone || said_goodbye) {
            match life.hook_ended {
                Some((_, Some(_))) => Cause::HookFailed,
                _ => Cause::ExitedEarly,
            }
        } else if killed {
            Cause::GraceTooShort
        } else {
            return None;
        })
    }

    /// Whether a connection failed while the fleet was in sight, so that its pod is known to live.
    fn was_cut(&self, game: &Match, end: &SeatEnd) -> bool {
        use Disconnect::{Close, DialFailed, Fin, Rejected, Reset};
        let (setting, at) = (&self.evidence.setting, game.over());
        let unseen = |(from, to): &(Time, Time)| *from <= at + LIVED_ON && at <= *to;
        let in_sight = !setting.pods.lives.is_empty() && !setting.unseen.iter().any(unseen);
        in_sight
            && match end {
                SeatEnd::Disconnected(Fin | Reset | DialFailed(_) | Rejected(502..=504)) => true,
                SeatEnd::Disconnected(Close { .. }) => game.started.is_some(),
                _ => false,
            }
    }
}

fn crashed(life: &Life) -> bool {
    let Some(exit) = &life.exit else {
        return life.killed;
    };
    let out_of_memory = exit.reason.as_deref() == Some("OOMKilled");
    let killed_early = exit.code == Some(KILLED) && !life.met_deadline();
    life.stop.is_none() || life.killed || out_of_memory || killed_early
}

/// Whether a server showed that it knew it was to stop. A hook that held the signal back counts.
fn knew(life: &Life) -> bool {
    let held_back = life.hook_started
        && match (&life.hook_ended, life.stop) {
            (Some((ended, _)), Some(stop)) => *ended + BLUR >= stop.deadline(),
            _ => true,
        };
    life.answered_ready == Some(false) || held_back
}
