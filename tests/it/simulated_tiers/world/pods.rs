//! The Deployment, the kubelet and the server, and what a fleet records of them.

use drainproof::history::{Disconnect, Event, PodEvent, PodExit, PodName, Record, StoppedBy};
use drainproof::internal::Driver;
use smol_str::{SmolStr, format_smolstr};

use super::players::Break;
use super::rematches::Room;
use super::{Due, World, span, time};
use crate::simulated_tiers::tier::{Fault, Hook, Leaves, OnSigterm, Readiness};

/// A kubelet sends SIGKILL no sooner than this after SIGTERM.
const LEAST_NOTICE: f64 = 2.0;

#[derive(Default)]
pub struct Pod {
    pub name: PodName,
    pub address: SmolStr,
    /// It belongs to another workload, of which the run sees nothing.
    is_foreign: bool,
    revision: u32,
    pub is_new_version: bool,
    pub born: f64,
    pub running: bool,
    ready: bool,
    pub routed: bool,
    restarts: u32,
    pub stop: Option<Stop>,
    is_gone: bool,
    /// The last count that was recorded.
    connections: Option<u64>,

    pub lobby: Vec<usize>,
    /// The matches that have formed and are not over.
    pub live: Vec<usize>,
    pub rooms: Vec<Room>,
    pub hosted: usize,
    pub is_draining: bool,
    /// Whether it turns new players away.
    pub is_closed: bool,
    /// Whether it exits once it is empty.
    is_leaving: bool,
    /// It is frozen until then.
    pub thaws: f64,
    cut: Option<f64>,
}

pub struct Stop {
    pub at: f64,
    /// Which of the steps that remove pods stopped it.
    pub removal: usize,
    deadline: f64,
    pub sigterm: Option<f64>,
    pub exit: Option<f64>,
}

impl Pod {
    fn is_empty(&self) -> bool {
        self.live.is_empty() && !self.rooms.iter().any(|room| room.plays_on)
    }

    /// Whether the Deployment counts it.
    fn is_active(&self) -> bool {
        self.stop.is_none() && !self.is_foreign
    }
}

impl World<'_> {
    fn say(&mut self, pod: usize, change: PodEvent) {
        if !self.pods[pod].is_foreign {
            let pod = self.pods[pod].name.clone();
            self.record(Event::Pod { pod, change });
        }
    }

    /// Records after `delay` something that is dated `at`.
    fn say_later(&mut self, delay: f64, at: f64, pod: usize, change: PodEvent) {
        let pod = self.pods[pod].name.clone();
        let (at, shard, event) = (time(at), None, Event::Pod { pod, change });
        self.after(delay, Due::Record(Box::new(Record { at, shard, event })));
    }

    /// Records an exit, and says when that is seen. A kubelet reports it late, in whole seconds.
    fn say_exit(&mut self, pod: usize, change: PodEvent) -> f64 {
        if !self.tier.cluster {
            self.say(pod, change);
            return 0.0;
        }
        let delay = self.dice.between(0.2, 1.3);
        let phase = self.tier.seed as f64 * 0.618 % 1.0;
        let second = (self.now - phase).floor() + phase;
        let middle = (second + (second + 1.0).min(self.now + delay)) / 2.0;
        let stopped = self.pods[pod].stop.as_ref().map_or(0.0, |stop| stop.at);
        self.say_later(delay, middle.max(stopped), pod, change);
        delay
    }

    /// Makes the pods that are there before the players come.
    pub(super) fn found_pods(&mut self) {
        let is_idle = self.has(Fault::IdleWorkload);
        for is_foreign in [false, true].into_iter().take(1 + usize::from(is_idle)) {
            for _ in 0..self.tier.replicas {
                let pod = self.create(is_foreign);
                self.start_container(pod);
                (self.pods[pod].ready, self.pods[pod].routed) = (true, is_foreign == is_idle);
                self.say(pod, PodEvent::Ready(true));
            }
        }
        self.next_route = self.dice.between(0.0, self.pods.len() as f64) as usize;
    }

    fn create(&mut self, is_foreign: bool) -> usize {
        let pod = self.pods.len();
        self.pods.push(Pod {
            name: format_smolstr!("pod-{pod}"),
            address: format_smolstr!("10.0.0.{pod}:7000"),
            is_foreign,
            revision: self.revision,
            is_new_version: self.is_new_version,
            born: self.now - self.dice.between(0.0, 1.0),
            ..Pod::default()
        });
        let (revision, node) = (self.revision.to_string(), None);
        self.say(pod, PodEvent::Created { revision, node });
        let version = if self.is_new_version { "new" } else { "old" };
        self.say(pod, PodEvent::Version(version.into()));
        pod
    }

    fn start_container(&mut self, pod: usize) {
        self.pods[pod].running = true;
        let address = &self.pods[pod].address;
        let host = address.split(':').next().filter(|_| self.tier.cluster);
        let addresses = vec![host.unwrap_or(address).into()];
        self.say(pod, PodEvent::Running { addresses });
    }

    pub(super) fn run(&mut self, pod: usize) {
        if self.pods[pod].stop.is_some() {
            return;
        }
        self.start_container(pod);
        let probe = self.dice.between(0.1, 1.1);
        self.after(probe, Due::Ready(pod, true));
        let crashes = self.pods[pod].is_new_version && self.has(Fault::NewCrashes);
        if crashes && u64::from(self.pods[pod].restarts) <= self.tier.seed % 2 {
            self.after(self.tier.limit, Due::Exit(pod, 1));
        }
    }

    pub(super) fn set_ready(&mut self, index: usize, ready: bool) {
        let pod = &mut self.pods[index];
        if pod.is_gone || pod.ready == ready || (ready && !(pod.running && pod.stop.is_none())) {
            return;
        }
        pod.ready = ready;
        let serves = pod.stop.is_none();
        self.say(index, PodEvent::Ready(ready));
        if serves && !self.has(Fault::IdleWorkload) {
            self.after(self.tier.routing_lag, Due::Route(index, ready));
        }
        self.reconcile();
    }

    /// Does what a Deployment's controller would. Stopping pods count for nothing.
    pub(super) fn reconcile(&mut self) {
        loop {
            let active = (0..self.pods.len()).filter(|&pod| self.pods[pod].is_active());
            let (new, old): (Vec<_>, Vec<_>) =
                active.partition(|&pod| self.pods[pod].revision == self.revision);
            let ready = new.iter().chain(&old).filter(|&&pod| self.pods[pod].ready);
            let can_spare = ready.count() + self.tier.unavailable > self.replicas;
            let unready = old.iter().rfind(|&&pod| !self.pods[pod].ready);
            let total = new.len() + old.len();
            if new.len() < self.replicas && total < self.replicas + self.tier.surge {
                let pod = self.create(false);
                let delay = 0.05 + self.tier.startup * self.dice.between(0.7, 1.3);
                self.after(delay, Due::Run(pod));
            } else if new.len() > self.replicas {
                self.stop(new[new.len() - 1], StoppedBy::Deletion);
            } else if let Some(&pod) = unready.or(old.last().filter(|_| can_spare)) {
                self.stop(pod, StoppedBy::Deletion);
            } else {
                return;
            }
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        let mut present = self
            .pods
            .iter()
            .filter(|pod| !pod.is_gone && !pod.is_foreign);
        present.all(|pod| pod.ready && pod.stop.is_none() && pod.revision == self.revision)
    }

    pub(super) fn stop_oldest(&mut self, by: StoppedBy) {
        let oldest = self.pods.iter().position(Pod::is_active);
        self.stop(oldest.unwrap(), by);
    }

    fn stop(&mut self, pod: usize, by: StoppedBy) {
        let tier = self.tier;
        let grace = if by == StoppedBy::Kill {
            0.0
        } else {
            tier.grace
        };
        // A real kubelet takes a moment to hear of it, and rounds in the pod's favour.
        let (notice, rounding) = match tier.cluster {
            true => (self.dice.between(0.02, 0.3), self.dice.between(0.0, 0.5)),
            false => (0.001, 0.0),
        };
        self.pods[pod].stop = Some(Stop {
            at: self.now,
            removal: self.account.removals.len() - 1,
            deadline: self.now + notice + grace + rounding,
            sigterm: None,
            exit: None,
        });
        let grace = span(grace);
        self.say(pod, PodEvent::Stopping { grace, by });
        self.count_connections();
        if !(tier.keeps_routing() && self.pods[pod].running) {
            self.after(tier.routing_lag, Due::Route(pod, false));
        }
        if !self.pods[pod].running {
            return self.after(notice + 1.3, Due::Gone(pod));
        }
        if by == StoppedBy::Kill {
            if self.has(Fault::KillGivesNotice) {
                self.say(pod, PodEvent::Signalled);
            }
            return self.after(notice, Due::Exit(pod, 137));
        }
        if tier.wrapped && tier.cluster {
            self.say(pod, PodEvent::Wrapper("sh".into()));
        }
        if tier.hook != Hook::None {
            self.say(pod, PodEvent::HookStarted);
        }
        if let Hook::Sleep {
            span: sleep,
            plain: true,
        } = tier.hook
        {
            self.say(pod, PodEvent::HookSleeps { span: span(sleep) });
        }
        let hears_at_once = matches!(tier.hook, Hook::None | Hook::Waits { .. });
        let turns_first = hears_at_once && tier.on_sigterm != OnSigterm::Ignore;
        if !(turns_first && tier.readiness == Readiness::Fails && self.dice.chance(0.5)) {
            self.answer(pod, 0.002, true);
        }
        self.after(notice, Due::Hook(pod));
        if self.has(Fault::ProxyCut) || self.has(Fault::SidecarCut) {
            self.after(notice + tier.limit, Due::Cut(pod));
        }
    }

    /// Records what the readiness path answers, where the run can ask it.
    fn answer(&mut self, pod: usize, delay: f64, ready: bool) {
        if self.tier.readiness != Readiness::Unseen {
            self.say_later(delay, self.now + delay, pod, PodEvent::Asked { ready });
        }
    }

    pub(super) fn count_connections(&mut self) {
        // Only `bot.url` can lead a local fleet's players elsewhere, and with it they are counted.
        if self.tier.cluster || !(self.tier.proxy || self.has(Fault::IdleWorkload)) {
            return;
        }
        for index in 0..self.pods.len() {
            let pod = &mut self.pods[index];
            if pod.stop.is_some() && pod.running {
                let seats = pod
                    .live
                    .iter()
                    .map(|&game| self.matches[game].players.len());
                let staying: usize = pod.rooms.iter().map(|room| room.players.len()).sum();
                let count = (pod.lobby.len() + staying + seats.sum::<usize>()) as u64;
                if pod.connections.replace(count) != Some(count) {
                    self.say(index, PodEvent::Connections(count));
                }
            }
        }
    }

    fn time_left(&self, pod: usize) -> f64 {
        self.pods[pod].stop.as_ref().unwrap().deadline - self.now
    }

    pub(super) fn run_hook(&mut self, pod: usize) {
        let left = self.time_left(pod);
        match self.tier.hook {
            Hook::None => self.send_sigterm(pod),
            Hook::Sleep { span, plain } => {
                if span < left && (plain || !self.tier.cluster) {
                    // On a cluster, the end of a plain sleep is reckoned from the stop.
                    let stopped = self.pods[pod].stop.as_ref().unwrap().at;
                    self.say_later(
                        span,
                        stopped + span,
                        pod,
                        PodEvent::HookEnded { error: None },
                    );
                }
                self.after(span.min(left) + 0.002, Due::Sigterm(pod));
            }
            Hook::Waits { period } => {
                self.begin_to_drain(pod);
                self.after(period, Due::HookPoll(pod));
            }
            Hook::Fails => {
                let error = Some("it exited with 127".into());
                self.say_later(0.02, self.now + 0.02, pod, PodEvent::HookEnded { error });
                self.after(0.021, Due::Sigterm(pod));
            }
        }
    }

    pub(super) fn poll_hook(&mut self, pod: usize) {
        let Hook::Waits { period } = self.tier.hook else {
            return;
        };
        let is_empty = self.pods[pod].is_closed && self.pods[pod].is_empty();
        if is_empty && !self.tier.cluster {
            self.say(pod, PodEvent::HookEnded { error: None });
        }
        if is_empty || self.time_left(pod) <= 0.0 {
            self.send_sigterm(pod);
        } else {
            self.after(period, Due::HookPoll(pod));
        }
    }

    pub(super) fn send_sigterm(&mut self, pod: usize) {
        self.pods[pod].stop.as_mut().unwrap().sigterm = Some(self.now);
        if !self.tier.cluster {
            self.say(pod, PodEvent::Signalled);
            if self.tier.wrapped {
                self.say(pod, PodEvent::Wrapper("sh".into()));
            }
        }
        self.after(self.time_left(pod).max(LEAST_NOTICE), Due::Exit(pod, 137));
        let frozen = (self.pods[pod].thaws - self.now).max(0.0);
        self.after(frozen + 0.002, Due::Signalled(pod));
    }

    pub(super) fn handle_sigterm(&mut self, pod: usize) {
        let tier = self.tier;
        let is_broken = self.pods[pod].is_new_version && self.has(Fault::NewBreaksDrain);
        match tier.on_sigterm {
            OnSigterm::Ignore => return,
            OnSigterm::HandOver => return self.exit(pod, 0),
            OnSigterm::Exit
                if !self.has(Fault::ExitsLate)
                    && !self.has(Fault::SleepsOnSigterm)
                    && !self.has(Fault::RematchesUntilTimer) =>
            {
                let by_the_signal = self.has(Fault::Wrapper) || tier.abandons;
                return self.exit(pod, if by_the_signal { 143 } else { 0 });
            }
            OnSigterm::Drain if is_broken => return self.exit(pod, 143),
            OnSigterm::Drain => {}
            OnSigterm::Exit | OnSigterm::ForceEnd => self.after(tier.limit, Due::Limit(pod)),
        }
        if self.has(Fault::ForgetsReservations) {
            for game in self.pods[pod].live.clone() {
                if self.matches[game].started.is_none() {
                    self.call_off(game);
                }
            }
        }
        self.pods[pod].is_leaving = true;
        self.begin_to_drain(pod);
        self.leave_if_empty(pod);
    }

    fn begin_to_drain(&mut self, pod: usize) {
        let tier = self.tier;
        if std::mem::replace(&mut self.pods[pod].is_draining, true) {
            return;
        }
        if tier.readiness != Readiness::StaysGreen {
            let asked = self.dice.between(0.01, 0.3);
            self.answer(pod, asked, false);
            // Three failed probes, whose period is up to 10 s.
            let probed = self.dice.pick(&[1.0, 1.0, 2.0, 10.0]) * self.dice.between(2.0, 3.0);
            self.after(probed, Due::Ready(pod, false));
        }
        if !self.has(Fault::LatePlacement) {
            let lags = self.pods[pod].stop.as_ref().unwrap().at + tier.routing_lag - self.now;
            let admits = tier.admits_stragglers && tier.on_sigterm != OnSigterm::ForceEnd;
            self.after(f64::from(admits) * lags.max(0.0), Due::CloseLobby(pod));
        }
    }

    pub(super) fn close_lobby(&mut self, pod: usize) {
        self.pods[pod].is_closed = true;
        let starts_short = self.tier.short_start > 0.0 && self.tier.on_sigterm == OnSigterm::Drain;
        if starts_short && (1..self.tier.seats).contains(&self.pods[pod].lobby.len()) {
            self.form(pod);
        }
        let (code, reason) = (1013, String::new());
        self.empty_lobby(pod, Disconnect::Close { code, reason });
        self.leave_if_empty(pod);
    }

    pub(super) fn leave_if_empty(&mut self, index: usize) {
        let takes_late_players = self.has(Fault::LatePlacement);
        let pod = &mut self.pods[index];
        if !(pod.is_leaving && pod.is_empty() && (pod.is_closed || takes_late_players)) {
            return;
        }
        (pod.is_leaving, pod.is_closed) = (false, true);
        let since = self.now - pod.stop.as_ref().unwrap().sigterm.unwrap();
        let delay = match self.tier.leaves {
            Leaves::Promptly => 0.0,
            Leaves::Polling(period) => period - since % period,
            Leaves::Lingering(linger) => linger,
            Leaves::Never => return,
        };
        self.empty_lobby(index, Disconnect::Fin);
        let shutdown = self.dice.between(0.005, 0.08);
        self.after(delay + shutdown, Due::Exit(index, 0));
    }

    pub(super) fn reach_limit(&mut self, pod: usize) {
        if self.tier.on_sigterm == OnSigterm::Exit {
            return self.exit(pod, 0);
        }
        for game in self.pods[pod].live.clone() {
            self.force(game);
        }
    }

    pub(super) fn cut_connections(&mut self, pod: usize) {
        if self.has(Fault::SidecarCut) {
            let (container, code) = ("proxy".into(), 0);
            self.say_exit(pod, PodEvent::SidecarExited { container, code });
        }
        let live = self.pods[pod].live.clone();
        self.pods[pod].cut = (!live.is_empty()).then_some(self.now);
        self.pods[pod].routed = false;
        self.empty_lobby(pod, Disconnect::Fin);
        for game in live {
            self.disconnect(game, Break::Sockets);
            if self.tier.abandons {
                self.close(game);
            }
        }
    }

    pub(super) fn exit(&mut self, index: usize, code: i32) {
        let pod = &mut self.pods[index];
        (pod.running, pod.is_leaving) = (false, false);
        self.account.left_with_the_cut |= pod.cut.is_some_and(|at| self.now - at < 2.0);
        self.account.struck |= code == 1;
        self.empty_lobby(index, Disconnect::Reset);
        for room in std::mem::take(&mut self.pods[index].rooms) {
            self.send_away(room);
        }
        for game in self.pods[index].live.clone() {
            if self.has(Fault::ForgetsMatches) {
                match self.matches[game].started {
                    Some(_) => self.retry_in_vain(game),
                    None => self.disconnect(game, Break::Sockets),
                }
                self.close(game);
                continue;
            }
            let heir = self
                .pods
                .iter()
                .rposition(|pod| pod.running && pod.stop.is_none());
            if let Some(heir) =
                heir.filter(|_| self.tier.on_sigterm == OnSigterm::HandOver && code != 1)
            {
                self.hand_over(game, heir);
                continue;
            }
            let is_silent = self.has(Fault::SilentDeath);
            self.disconnect(
                game,
                if is_silent {
                    Break::Silence
                } else {
                    Break::Sockets
                },
            );
            self.close(game);
        }
        let exit = PodExit {
            code: Some(code),
            // A shell that passes the signal on returns its child's code.
            returned: !self.tier.cluster
                && (code < 128 || (code == 143 && self.tier.wrapped && !self.has(Fault::Wrapper))),
            ..PodExit::default()
        };
        let seen = self.say_exit(index, PodEvent::Exited(exit));
        self.after(seen, Due::Ready(index, false));
        let pod = &mut self.pods[index];
        if let Some(stop) = &mut pod.stop {
            stop.exit = Some(self.now);
            self.after(self.tier.routing_lag, Due::Route(index, false));
            self.after(seen + 0.001, Due::Gone(index));
        } else {
            let backoff = 10.0 * f64::from(pod.restarts);
            pod.restarts += 1;
            self.after(seen + backoff + 0.05, Due::Run(index));
        }
    }

    pub(super) fn remove(&mut self, pod: usize) {
        self.pods[pod].is_gone = true;
        self.say(pod, PodEvent::Gone);
    }

    /// A crash, a freeze or an exception, on a serving pod with a match in play.
    pub(super) fn incident(&mut self) {
        let Some(fault @ (Fault::Crash | Fault::Freeze | Fault::Exception)) = self.tier.fault
        else {
            return;
        };
        let in_play = |pod: &Pod| {
            let mut live = pod.live.iter().copied().filter(|_| pod.stop.is_none());
            live.find(|&game| self.matches[game].started.is_some())
        };
        let mut pods = self.pods.iter().enumerate();
        let Some((pod, game)) = pods.find_map(|(index, pod)| Some((index, in_play(pod)?))) else {
            return self.after(0.5, Due::Incident);
        };
        match fault {
            Fault::Crash => self.exit(pod, 1),
            Fault::Exception => self.call_off(game),
            _ => {
                let stall = self.tier.silence + self.dice.between(1.0, 4.0);
                self.pods[pod].thaws = self.now + stall;
                self.after(3.5, Due::Ready(pod, false));
                self.after(stall + 0.5, Due::Ready(pod, true));
                self.empty_lobby(pod, Disconnect::TimedOut("waiting for a match".into()));
                for game in self.pods[pod].live.clone() {
                    self.disconnect(game, Break::Silence);
                    self.close(game);
                }
            }
        }
    }
}
