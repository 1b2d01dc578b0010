//! Names why each match was lost, from what its seats saw and what its pod did.

mod explain;
mod table;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::history::{Disconnect, SeatEnd, Time};
use crate::verdict::Cause;
use crate::verdict::evidence::{
    BLUR, ContainerId, ContainerRun, Evidence, INSTANT, KILLED, Match, TracedMatch, near,
};
pub use explain::{loss, seen};
use table::Facts;

/// A pod that outlives a socket by this much did not end it by going.
const LIVED_ON: Duration = Duration::from_secs(3);

/// What the other losses of a run say about each one.
pub struct CauseClassifier<'a> {
    evidence: &'a Evidence,
    /// When matches were lost well short of their end.
    early: Vec<Time>,
    /// When whole matches were cut off from pods that nothing had happened to.
    on_healthy_pods: Vec<Time>,
    /// The pods that went with a started match live.
    left_players: BTreeSet<ContainerId>,
}

impl<'a> CauseClassifier<'a> {
    pub fn new(evidence: &'a Evidence, lost: &[TracedMatch]) -> Self {
        let mut classifier = Self {
            evidence,
            early: Vec::new(),
            on_healthy_pods: Vec::new(),
            left_players: BTreeSet::new(),
        };
        for TracedMatch {
            game, container, ..
        } in lost
        {
            if game.started.is_none() || game.results > 0 {
                continue;
            }
            let at = game.over();
            if !classifier.ran_its_length(game) {
                classifier.early.push(at);
            }
            let Some(id) = *container else { continue };
            let container = &evidence.timeline.pods.containers[id];
            if container.end() <= at + LIVED_ON {
                classifier.left_players.insert(id);
            } else if container.stop.is_none_or(|stop| stop.at > at + BLUR) {
                classifier.on_healthy_pods.push(at);
            }
        }
        classifier.early.sort_unstable();
        classifier.on_healthy_pods.sort_unstable();
        classifier
    }

    fn ran_its_length(&self, game: &Match) -> bool {
        let shortest = self.evidence.lengths.shortest;
        let full = shortest.unwrap_or(self.evidence.plan.length);
        game.started.is_some() && game.length() >= full.mul_f64(0.95)
    }

    pub fn cause(&self, lost: &TracedMatch) -> Cause {
        table::cause(&self.facts(lost))
    }

    fn facts(&self, lost: &TracedMatch) -> Facts {
        let (game, at) = (&lost.game, lost.game.over());
        let Some(end) = game.failure.as_ref().map(|failure| &failure.end) else {
            return Facts {
                short_handed: self.evidence.is_short(game),
                early_results: true,
                ..Facts::default()
            };
        };
        let unseen = ContainerRun::default();
        let pod = lost
            .container
            .map_or(&unseen, |id| &self.evidence.timeline.pods.containers[id]);
        let silent = *end == SeatEnd::Silent;
        let dead = pod.end() <= at + if silent { BLUR } else { LIVED_ON };
        let killed_then = dead && pod.met_deadline() && pod.end() <= at + BLUR;
        let gone = pod.end() <= at + LIVED_ON;
        let how = match end {
            SeatEnd::Disconnected(how) => Some(how),
            _ => None,
        };
        let sidecar_left = pod.sidecar_left.as_ref().map(|(left, _)| *left);
        Facts {
            short_handed: false,
            early_results: false,
            started: game.started.is_some(),
            aborted: *end == SeatEnd::Aborted,
            overdue: *end == SeatEnd::Overdue,
            others_got_results: game.results > 0,
            tcp_ended: matches!(how, Some(Disconnect::Fin | Disconnect::Reset)),
            unanswered: (silent && !killed_then)
                || (matches!(how, Some(Disconnect::TimedOut(_))) && pod.end() > at),
            ended_by_itself: !killed_then
                && near(&self.early, at, INSTANT) == 0
                && !pod.was_told_near(at, BLUR)
                && self.ran_its_length(game),
            cut_in_sight: self.was_cut(game, end),
            healthy_pods_cut: near(&self.on_healthy_pods, at, INSTANT) > 0,
            dead,
            crashed: dead && crashed(pod),
            left_when_replaced: game.started.is_some()
                && game.results == 0
                && how.is_some()
                && pod.left_early(at),
            stopping: pod.stop.is_some_and(|stop| stop.at <= at + BLUR),
            killed: gone && pod.met_deadline(),
            // A proxy ends TCP. A close frame that follows the signal is the server's own goodbye.
            exited: gone
                || (matches!(how, Some(Disconnect::Close { .. }))
                    && pod.was_told_near(at, BLUR)
                    && pod.ended.is_some()),
            knew: knew(pod),
            hook_failed: matches!(pod.hook_ended, Some((_, Some(_)))),
            placed_late: lost
                .container
                .is_some_and(|id| self.evidence.is_late(id, game)),
            left_players: lost
                .container
                .is_some_and(|id| self.left_players.contains(&id)),
            sidecar_left: sidecar_left
                .is_some_and(|left| left.distance(at) <= BLUR && left + INSTANT < pod.end()),
        }
    }

    /// Whether a connection failed while the fleet was in sight, so that its pod is known to live.
    fn was_cut(&self, game: &Match, end: &SeatEnd) -> bool {
        use Disconnect::{Close, DialFailed, Fin, Rejected, Reset};
        let (timeline, at) = (&self.evidence.timeline, game.over());
        let unseen = |(from, to): &(Time, Time)| *from <= at + LIVED_ON && at <= *to;
        let in_sight = !timeline.pods.containers.is_empty() && !timeline.unseen.iter().any(unseen);
        in_sight
            && match end {
                SeatEnd::Disconnected(Fin | Reset | DialFailed(_) | Rejected(502..=504)) => true,
                SeatEnd::Disconnected(Close { .. }) => game.started.is_some(),
                _ => false,
            }
    }
}

fn crashed(container: &ContainerRun) -> bool {
    let Some(exit) = &container.exit else {
        return container.killed;
    };
    let out_of_memory = exit.reason.as_deref() == Some("OOMKilled");
    let killed_early = exit.code == Some(KILLED) && !container.met_deadline();
    container.stop.is_none() || container.killed || out_of_memory || killed_early
}

/// Whether a server showed that it knew it was to stop. A hook that held the signal back counts.
fn knew(container: &ContainerRun) -> bool {
    let held_back = container.hook_started
        && match (&container.hook_ended, container.stop) {
            (Some((ended, _)), Some(stop)) => *ended + BLUR >= stop.deadline(),
            _ => true,
        };
    container.answered_ready == Some(false) || held_back
}
