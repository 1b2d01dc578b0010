//! Names why each match was lost, from what its seats saw and what its pod did.

mod explain;
mod table;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::history::{Disconnect, Ending, PodExit, SeatEnd, Time};
use crate::verdict::Cause;
use crate::verdict::evidence::{
    BLUR, ContainerId, ContainerRun, Evidence, Failure, INSTANT, Lengths, Match, TERMINATED,
    TracedMatch, near,
};
pub use explain::{NO_REMATCH, loss, seen};
use table::Facts;

/// A pod that outlives a socket by this much did not end it by going.
const LIVED_ON: Duration = Duration::from_secs(3);

/// What the other losses of a run say about each one.
pub struct CauseClassifier<'a> {
    evidence: &'a Evidence,
    /// Of the completed matches.
    lengths: Lengths,
    /// When matches were lost in mid-play, in order.
    mid_play: Vec<Time>,
    /// When matches were cut off from pods that nothing had happened to, in order.
    on_healthy_pods: Vec<Time>,
    /// The pods that went with a started match live.
    left_players: BTreeSet<ContainerId>,
}

impl<'a> CauseClassifier<'a> {
    /// `lost` is in the order in which the matches were lost.
    pub fn new(evidence: &'a Evidence, lost: &[TracedMatch]) -> Self {
        let lengths: Lengths = evidence
            .completed
            .iter()
            .filter(|_| !lost.is_empty())
            .collect();
        let mut classifier = Self {
            evidence,
            lengths,
            mid_play: Vec::new(),
            on_healthy_pods: Vec::new(),
            left_players: BTreeSet::new(),
        };
        for TracedMatch {
            game, container, ..
        } in lost
        {
            if game.started.is_none() || game.failure.is_none() || others_finished_then(game) {
                continue;
            }
            let at = game.over();
            if !classifier.ran_its_length(game) {
                classifier.mid_play.push(at);
            }
            let Some(id) = *container else { continue };
            let pod = &evidence.timeline.pods.containers[id];
            if pod.end() <= at + LIVED_ON {
                classifier.left_players.insert(id);
            } else if pod.stop.is_none_or(|stop| stop.at > at + BLUR) {
                classifier.on_healthy_pods.push(at);
            }
        }
        classifier
    }

    /// Whether it had reached the declared length, or an age at which most matches that get there end.
    fn ran_its_length(&self, game: &Match) -> bool {
        let waited = game.failure.as_ref().filter(|failure| failure.is_timeout());
        let length = waited.map_or(game.length(), |failure| failure.heard.since(game.began()));
        let lengths = &self.lengths;
        // A seat that waits in vain last heard an answer up to an input before the end.
        let slack = length / 200
            + if waited.is_some() {
                INSTANT
            } else {
                INSTANT / 10
            };
        let over = lengths.shorter_than(length.saturating_sub(slack));
        let ended_then = lengths.shorter_than(length + slack) - over;
        let is_due = ended_then * 2 > lengths.count() - over && ended_then * 4 > lengths.count();
        game.started.is_some() && (is_due || length + slack >= self.evidence.plan.length)
    }

    pub fn cause(&self, lost: &TracedMatch) -> Cause {
        table::cause(&self.facts(lost))
    }

    /// Whether a UDP player who did not dial its pod stopped hearing it as the stopping pod
    /// turned unready, well before the pod ended.
    fn flow_moved(&self, game: &Match, failure: &Failure, pod: &ContainerRun) -> bool {
        let plan = &self.evidence.plan;
        // A server that only answers is heard once for each input.
        let period = Duration::try_from_secs_f64(1.0 / plan.input_hz).unwrap_or_default();
        let is_unheard = failure.is_timeout()
            || failure.end == SeatEnd::Disconnected(Disconnect::Ended(Ending::Unreachable));
        let left_service = |at: Time| at - period - BLUR..=at + plan.routing_allowance + BLUR;
        plan.udp_address
            && is_unheard
            && game.started.is_some()
            && !pod.was_dialled(&game.place)
            && pod.stop.is_some()
            && (pod.turned_unready).is_some_and(|at| left_service(at).contains(&failure.heard))
            && failure.heard + period + pod.blur() < pod.end()
    }

    fn facts(&self, lost: &TracedMatch) -> Facts {
        use Disconnect::{Close, DialFailed, Rejected};
        let (timeline, game, at) = (&self.evidence.timeline, &lost.game, lost.game.over());
        let Some(failure) = &game.failure else {
            return Facts {
                ended_early: true,
                ..Facts::default()
            };
        };
        let unknown = ContainerRun::default();
        let pod = lost
            .container
            .map_or(&unknown, |id| &timeline.pods.containers[id]);
        let how = match &failure.end {
            SeatEnd::Disconnected(how) => Some(how),
            _ => None,
        };
        // Plain TCP has no other goodbye, and with no proxy it can only be the server's.
        let hung_up = how == Some(&Disconnect::Ended(Ending::Closed))
            && pod.was_dialled(&game.place)
            && pod.was_told_near(at, BLUR)
            && pod.ended.is_some();
        let tcp_ended = how.is_some_and(Disconnect::is_wordless) && !hung_up;
        let closed = matches!(how, Some(Close { .. }));
        let reported = failure.is_reported();
        let ended_then = pod.end() <= at + pod.blur();
        let ended_soon = if failure.is_timeout() {
            ended_then
        } else {
            pod.end() <= at + LIVED_ON
        };
        let killed = ended_then && pod.met_deadline();
        let at_the_signal = pod.was_told_just_before(at);
        // The results of its other seats were forced, or were those of players who were knocked out.
        let too_young = at_the_signal
            && others_finished_then(game)
            && game.length() * 2 < self.evidence.typical_length()
            && pod.was_told_near(at, INSTANT / 5);
        let outlasted_all = !ended_soon
            && how.is_some()
            && game.started.is_some()
            && self
                .lengths
                .quantile(1.0)
                .is_some_and(|longest| game.length() > longest + INSTANT);
        let itself = usize::from(outlasted_all && !self.ran_its_length(game));
        let alone = near(&self.mid_play, at, INSTANT) <= itself;
        // Its deadline may come before the silence limit does.
        let fell_silent = failure.heard + LIVED_ON < failure.noticed
            && failure.heard > game.began() + INSTANT / 10
            && !self.ran_its_length(game);
        let last_placed = lost
            .container
            .map_or(Time::ZERO, |id| self.evidence.loads[id].last_placed);
        let sidecar_left = pod.sidecar_left.as_ref().map(|(left, _)| *left);
        // A stop that was missed makes a drain look like a crash.
        let unseen_since = if pod.stop.is_some() {
            at - LIVED_ON
        } else {
            game.formed
        };
        Facts {
            ended_early: failure.end == SeatEnd::Aborted || (too_young && (closed || !ended_then)),
            started: game.started.is_some(),
            at_its_end: alone
                && !killed
                && !too_young
                && (others_finished_then(game)
                    || ((self.ran_its_length(game) || outlasted_all)
                        && !pod.was_told_near(at, BLUR))),
            waited_in_vain: !ended_then
                && ((failure.end == SeatEnd::Overdue && !fell_silent)
                    || (how.is_none() && game.last_result > Some(at))),
            silence: failure.is_timeout() && !ended_then,
            cut: tcp_ended
                || reported
                || matches!(how, Some(DialFailed(_) | Rejected(502..=504)))
                || (closed && game.started.is_some()),
            cut_before_exit: tcp_ended && !ended_then && !(at_the_signal && ended_soon),
            healthy_pods_cut: near(&self.on_healthy_pods, at, INSTANT) > 0,
            flow_moved: self.flow_moved(game, failure, pod),
            unseen: timeline.pods.containers.is_empty()
                || timeline.was_unseen(unseen_since, at + LIVED_ON),
            crashed: ended_soon && pod.crashed(),
            left_when_replaced: game.started.is_some()
                && !others_finished_then(game)
                && (how.is_some() || ended_then)
                && pod.left_early(at),
            stopping: pod.stop.is_some_and(|stop| stop.at <= at + BLUR),
            killed,
            // A proxy ends TCP. A close frame that follows the signal is the server's own goodbye.
            exited: ended_soon
                || hung_up
                || ((closed || reported) && pod.was_told_near(at, BLUR) && pod.ended.is_some()),
            showed_no_drain: !showed_drain(pod),
            wrapped: may_have_swallowed(pod) && !closed,
            needed_no_more_grace: pod
                .stop
                .is_some_and(|stop| stop.grace >= self.evidence.longest_match(pod.version())),
            kept_taking_matches: pod
                .sigterm()
                .is_some_and(|signal| last_placed > signal + BLUR),
            is_proxy: is_proxy(self.evidence, pod, game),
            hook_failed: matches!(pod.hook_ended, Some((_, Some(_)))),
            rematch: game.rematch.is_some(),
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
}

/// Whether a match is tied to `pod` though it ran on a pod of another workload.
fn is_proxy(evidence: &Evidence, pod: &ContainerRun, game: &Match) -> bool {
    let pods = &evidence.timeline.pods;
    let server = pods.find(game).map(|(id, _)| &pods.containers[id]);
    // Before a match starts, nothing says what its players dialled.
    let is_on_the_way = |server| game.started.is_none() || pod.fronts(server, &game.place);
    server.is_some_and(|it| it.workload != pod.workload && is_on_the_way(it))
}

/// Whether other seats got their results as this one failed. One that was knocked out earlier says
/// nothing of when the match would have ended.
fn others_finished_then(game: &Match) -> bool {
    // One result among several failures is more likely a knock-out, unless it came with them.
    let within = if game.results == 1 && game.seats > 2 {
        INSTANT / 5
    } else {
        INSTANT
    };
    game.last_result
        .is_some_and(|result| result.distance(game.over()) <= within)
}

/// Whether a wrapper may have kept the signal from the server. A shell with no trap dies of it, or
/// as a cluster's PID 1 ignores it, so one that did neither passed it on.
fn may_have_swallowed(pod: &ContainerRun) -> bool {
    let at_once = pod
        .sigterm()
        .is_none_or(|signal| pod.end() <= signal + pod.blur());
    match &pod.wrapper {
        None => false,
        Some(program) if !program.ends_with("sh") => at_once || pod.met_deadline(),
        Some(_) if pod.signalled.is_some() => {
            let died = |exit: &PodExit| exit.code == Some(TERMINATED) && !exit.returned;
            at_once && pod.exit.as_ref().is_some_and(died)
        }
        Some(_) => pod.met_deadline(),
    }
}

/// Whether a server showed that it knew it was to stop. A hook that held the signal back counts.
fn showed_drain(pod: &ContainerRun) -> bool {
    let held_back = pod.hook_started
        && pod
            .sigterm()
            .zip(pod.stop)
            .is_none_or(|(signal, stop)| signal + BLUR >= stop.deadline());
    let turned_unready = pod
        .turned_unready
        .is_some_and(|at| at + INSTANT < pod.end());
    // A port that closes because the process is dying shows nothing.
    let outlived_the_signal = pod
        .sigterm()
        .is_none_or(|signal| signal + INSTANT < pod.end());
    (pod.answered_ready == Some(false) && outlived_the_signal) || turned_unready || held_back
}
