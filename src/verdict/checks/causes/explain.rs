//! Says what happened to a group of lost matches, with the numbers, and what to change.

use std::time::Duration;

use super::{LIVED_ON, is_proxy, showed_drain};
use crate::history::{Disconnect, SeatEnd, StoppedBy};
use crate::manifest::workload::enough_grace;
use crate::verdict::evidence::{BLUR, ContainerRun, Evidence, Match, TracedMatch};
use crate::verdict::{Attribution, Cause, Loss, counted, secs};

pub const NO_REMATCH: &str = "once told to stop, finish the round in play and start no other: after its \
    result, close the players' sockets or end their room, so that they queue again on another pod";

/// What the first seat to go without a result saw.
pub fn seen(game: &Match) -> String {
    match &game.failure {
        Some(failure) if game.started.is_none() => format!("{}, before the start", failure.end),
        Some(failure) => failure.end.to_string(),
        None => format!("a result after {}", secs(game.length())),
    }
}

/// Matches lost on one pod for one cause. There is at least one.
struct Group<'a> {
    evidence: &'a Evidence,
    cases: &'a [&'a TracedMatch],
    first: &'a Match,
    container: &'a ContainerRun,
    pod: &'a str,
    matches: String,
}

pub fn loss(evidence: &Evidence, cause: Cause, pod: Option<&str>, cases: &[&TracedMatch]) -> Loss {
    let (unseen, count) = (
        ContainerRun::default(),
        cases.iter().map(|c| c.game.count).sum(),
    );
    let container =
        (cases[0].container).map_or(&unseen, |id| &evidence.timeline.pods.containers[id]);
    let group = Group {
        evidence,
        cases,
        first: &cases[0].game,
        container,
        pod: pod.unwrap_or("an unknown pod"),
        matches: counted(count, "match"),
    };
    let (mut what, mut fix) = group.words(cause);
    let may_be_deaf = matches!(
        cause,
        Cause::ExitedEarly | Cause::PlacedWhileDraining | Cause::GraceTooShort | Cause::HookFailed
    );
    if let Some(program) = container
        .wrapper
        .as_ref()
        .filter(|_| may_be_deaf && container.answered_ready != Some(false))
    {
        fix.insert_str(0, &format!("SIGTERM goes to `{program}`, so `exec` the server unless that passes the signal on and waits; otherwise "));
    }
    if container
        .stop
        .is_some_and(|stop| stop.by == StoppedBy::Liveness)
    {
        what += "; it was told to stop because its liveness probe failed";
    }
    if cases[0].attribution == Attribution::Inferred {
        what += " (the pod is inferred from timing)";
    }
    let exit = container.exit.as_ref().filter(|_| {
        matches!(
            cause,
            Cause::Crashed | Cause::HookFailed | Cause::ExitedEarly
        )
    });
    Loss {
        cause,
        pod: pod.map(str::to_owned),
        matches: count,
        what,
        fix,
        log_tail: exit.map(|exit| exit.log_tail.clone()).unwrap_or_default(),
    }
}

impl Group<'_> {
    fn words(&self, cause: Cause) -> (String, String) {
        let Self { pod, matches, .. } = self;
        let (after, seen) = (self.after_told(), seen(self.first));
        let (what, fix) = match cause {
            Cause::Crashed => self.crashed(),
            Cause::CutShort => self.cut_short(),
            Cause::NoResult => self.no_result(),
            Cause::WentSilent => self.went_silent(),
            Cause::DrainNeverBegan => return self.never_began(),
            Cause::GraceTooShort => return self.grace_too_short(),
            Cause::ConnectionCut => self.connection_cut(),
            Cause::FlowMoved => (
                format!(
                    "the UDP players of {matches} stopped hearing {pod} when it turned unready, \
                     though it lived on; they had not dialled it by its own address"
                ),
                "a Service moves live UDP flows off a pod that is unready: give players the pod's own \
                 address, with a hostPort. If its log shows that their packets still came, the server \
                 stopped answering them",
            ),
            Cause::PlacedWhileDraining if self.first.rematch.is_some() => (
                format!(
                    "{pod} was still starting rounds for players who stayed {} after it was told to \
                     stop, and lost {matches}",
                    secs(self.most(|game| game.placed.since(self.told())))
                ),
                NO_REMATCH,
            ),
            Cause::PlacedWhileDraining => (
                format!(
                    "{pod} was still sent players {} after it was told to stop, and lost {matches} \
                     placed that late",
                    secs(self.most(|game| game.placed.since(self.told())))
                ),
                "withdraw the pod from placement first, and have it refuse new matches once it drains",
            ),
            Cause::SeatNeverJoined => (
                format!(
                    "{pod} was told to stop with {matches} assigned to it but not yet joined, and \
                     did not wait for the players ({seen})"
                ),
                "count reservations, not sockets, when deciding that the server is empty",
            ),
            Cause::HookFailed => {
                let error = self
                    .container
                    .hook_ended
                    .as_ref()
                    .and_then(|(_, e)| e.as_deref());
                let what = format!(
                    "the preStop hook of {pod} failed ({}), so SIGTERM followed at once, and it \
                     exited {after} with {matches} live",
                    error.unwrap_or_default()
                );
                (what, "repair the hook, and drain on SIGTERM too")
            }
            Cause::ExitedEarly if self.container.left_early(self.first.over()) => (
                format!(
                    "{pod} left by itself when its set was replaced or shrunk, with {matches} live; \
                     players saw: {seen}"
                ),
                "the platform waits for as long as it takes: finish every match before shutting down",
            ),
            Cause::ExitedEarly => (
                format!(
                    "{pod} exited {after}{}, with {matches} live; players saw: {seen}",
                    self.code()
                ),
                self.exited_early_fix(),
            ),
            Cause::Undetermined => (
                format!("{matches} on {pod} ended without a result; players saw: {seen}"),
                if self.evidence.timeline.pods.containers.is_empty() {
                    "add a `fleet` section, so that losses can be set against what the pods did"
                } else if self
                    .evidence
                    .timeline
                    .was_unseen(self.first.formed, self.first.over() + LIVED_ON)
                {
                    "the pods could not be watched then, so their part is unknown: mend the access to the cluster, and run again"
                } else {
                    "read the last frames and the server's log at that time"
                },
            ),
        };
        (what, fix.to_owned())
    }

    fn told(&self) -> crate::history::Time {
        self.container
            .stop
            .map_or(self.container.end(), |stop| stop.at)
    }

    fn after_told(&self) -> String {
        let lived = self.container.end().since(self.told());
        format!("{} after it was told to stop", secs(lived))
    }

    fn code(&self) -> String {
        let code = self
            .container
            .code()
            .map(|code| format!(" (exit code {code})"));
        code.unwrap_or_default()
    }

    fn most(&self, of: impl Fn(&Match) -> Duration) -> Duration {
        let spans = self.cases.iter().map(|traced| of(&traced.game));
        spans.max().unwrap_or_default()
    }

    fn crashed(&self) -> (String, &'static str) {
        let Self { pod, matches, .. } = self;
        let reason = self
            .container
            .exit
            .as_ref()
            .and_then(|e| e.reason.as_deref());
        let (how, fix) = match reason {
            _ if self.container.killed => (
                "was killed by a `kill` step",
                "a match cannot outlive its process: allow for it with expect.lost_matches, or \
                 make matches resumable",
            ),
            Some("OOMKilled") => (
                "ran out of memory",
                "raise its memory limit, or lower its capacity",
            ),
            _ => ("died", "find the crash in its log"),
        };
        let (at, code) = (self.container.end().seconds(), self.code());
        let what = format!("{pod} {how} at {at:.1} s{code}, with {matches} live");
        (what, fix)
    }

    fn cut_short(&self) -> (String, &'static str) {
        let Self { pod, matches, .. } = self;
        let (least, longest) = (self.evidence.plan.min_length, self.most(Match::length));
        let why = if self.first.failure.is_some() {
            "the result was an abort".into()
        } else if longest < least {
            format!("match.min_length is {}", secs(least))
        } else {
            format!(
                "they ended together during a drain, and undisturbed ones take {}",
                secs(self.evidence.typical_length())
            )
        };
        let what = format!(
            "{pod} ended {matches} after at most {}; {why}",
            secs(longest)
        );
        (what, "let matches finish; do not end them")
    }

    fn is_direct(&self) -> bool {
        self.container.was_dialled(&self.first.place)
    }

    fn exited_early_fix(&self) -> &'static str {
        let (pod, at) = (self.container, self.first.over());
        let end = self.first.failure.as_ref().map(|failure| &failure.end);
        let no_goodbye = matches!(end, Some(SeatEnd::Disconnected(how)) if how.is_wordless());
        let waited_a_while = pod.sigterm().is_some_and(|signal| at > signal + BLUR);
        match (
            waited_a_while,
            no_goodbye
                && (!self.is_direct() || pod.sidecar_left.is_some() || at + pod.blur() < pod.end()),
        ) {
            (false, false) => {
                "wait for matches to finish before exiting, in the SIGTERM handler or in preStop"
            }
            (true, false) => {
                "it waited, but not long enough: raise the server's own shutdown timeout above the longest match"
            }
            (_, true) => {
                "wait for matches to finish before exiting, with no shorter timeout; if its log shows that it was \
                 empty, a proxy or sidecar cut the sockets first, and that must outlast the longest match"
            }
        }
    }

    fn no_result(&self) -> (String, &'static str) {
        let Self { pod, matches, .. } = self;
        let seen = seen(self.first);
        match self.first.failure.as_ref().map(|failure| &failure.end) {
            Some(SeatEnd::Overdue) => (
                format!(
                    "{matches} on {pod} had no result after {}",
                    secs(self.most(Match::length))
                ),
                "send every seat its result, or raise match.length if matches do last that long",
            ),
            _ => (
                format!(
                    "{matches} on {pod} ran to the end, but a seat got no result; it saw: {seen}"
                ),
                "keep every seat connected until its result has been flushed, and only then close",
            ),
        }
    }

    fn went_silent(&self) -> (String, &'static str) {
        let Self { pod, matches, .. } = self;
        if self
            .cases
            .iter()
            .all(|traced| traced.game.started.is_none())
        {
            let what = format!(
                "{pod} never started {matches} assigned to it; players saw: {}",
                seen(self.first)
            );
            return (what, "find why a ready server starts no match");
        }
        let last = self.cases.iter().map(|traced| traced.game.over()).min();
        let what = format!(
            "{pod} sent nothing more from {:.1} s on, with {matches} live and their sockets open",
            last.unwrap_or_default().seconds()
        );
        (what, "look for a stall in the server or on the path to it")
    }

    fn never_began(&self) -> (String, String) {
        let Self { pod, matches, .. } = self;
        let went = if self.container.met_deadline() {
            "was killed"
        } else {
            "ended"
        };
        let what = format!("{pod} {went} {}, with {matches} live", self.after_told());
        if let Some(program) = &self.container.wrapper {
            return (
                format!(
                    "{what}; SIGTERM went to `{program}`, and the server that it had started showed no drain"
                ),
                format!(
                    "start the server itself, or `exec` it: `{program}` does not pass the signal on and wait; if the server's log shows SIGTERM, have it wait for its matches"
                ),
            );
        }
        let sign = match self.container.answered_ready {
            Some(_) => "it still said that it was ready",
            None => "no readiness path of its showed a drain",
        };
        let fix = "handle SIGTERM by taking no new matches, and `exec` the server if a shell starts it; if its \
                   log shows a drain, it needs a longer grace period instead";
        (format!("{what}; {sign}"), fix.into())
    }

    fn grace_too_short(&self) -> (String, String) {
        let Self { pod, matches, .. } = self;
        let length = self.evidence.longest_match(self.container.version());
        let length = length.max(self.most(Match::length));
        let more = self.most(|game| (game.began() + length).since(self.container.end()));
        let needed = self.container.end().since(self.told()) + more;
        let what = format!(
            "{pod} was killed {}, with {matches} live; the longest needed up to {} more",
            self.after_told(),
            secs(more)
        );
        let grace = enough_grace(needed.max(length));
        let mut fix = format!("set terminationGracePeriodSeconds to at least {grace}");
        if !showed_drain(self.container) {
            fix.insert_str(0, "its readiness showed no drain, so check in its log that it handles SIGTERM; either way, ");
        }
        (what, fix)
    }

    fn connection_cut(&self) -> (String, &'static str) {
        let Self { pod, matches, .. } = self;
        let (at, seen) = (self.first.over().seconds(), seen(self.first));
        if is_proxy(self.evidence, self.container, self.first) {
            return (
                format!(
                    "{pod}, of {}, cut the sockets of {matches} from {at:.1} s on ({seen}) as it stopped, while their game pods lived on",
                    self.container.workload
                ),
                "make the proxy finish its connections before it exits, with a preStop hook or a graceful stop signal, and a grace period that covers the longest match",
            );
        }
        let mut what = format!(
            "the sockets of {matches} ended from {at:.1} s on ({seen}), while {pod} lived on"
        );
        let end = self.first.failure.as_ref().map(|failure| &failure.end);
        let fix = match (&self.container.sidecar_left, end) {
            (Some((left, name)), _) if *left < self.container.end() => {
                what += &format!("; its container {name} left at {:.1} s", left.seconds());
                "make the sidecar outlast the game container, as a native sidecar does"
            }
            _ if self
                .container
                .stop
                .is_some_and(|stop| stop.at <= self.first.over()) =>
            {
                "if its log shows those matches live, make the proxy, sidecar or load balancer outlast the longest \
                 match (its deregistration delay); if it shows them closed, the server must wait for them"
            }
            _ if self.is_direct() => {
                "players dialled the pod itself, so look in the server's log for an error at that time, or for the \
                 restart of a worker or a sidecar"
            }
            (_, Some(SeatEnd::Disconnected(Disconnect::Close { .. }))) => {
                "find who sent the close frame: the server, or a gateway in front of it"
            }
            _ => {
                "if the server's log shows no error then, look at the path: a proxy's reload, an idle timeout, or a load \
                 balancer's deregistration delay"
            }
        };
        (what, fix)
    }
}
