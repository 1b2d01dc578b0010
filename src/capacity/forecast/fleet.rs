//! The matches on a forecast's pods, and when those pods turn ready and exit.

use std::collections::VecDeque;
use std::time::Duration;

use super::setup::{MOST_PODS, Setup};
use super::{Error, Log};
use crate::capacity::scaling::view::{Load, PodMetrics};
use crate::fleet::model::{PodId, PodState, Progress, Tier};
use crate::history::{Event, PodEvent, PodExit, StoppedBy, Time};
use crate::scenario::{Disruption, Hook, Rollout};

/// Each pod that ever existed is in the history and the report.
const MOST_EVER: usize = 100_000;
/// A spared server is stopped only after its last match, which the history must show.
const NOTICING: Duration = Duration::from_millis(1);
const KILLED: i32 = 137;

/// Matches that formed on one pod in one tick.
#[derive(Clone, Copy)]
struct Cohort {
    pod: PodId,
    matches: u64,
    formed: Time,
}

/// The simulated game server of one pod.
#[derive(Default)]
struct Server {
    live: u64,
    /// When its latest match formed.
    youngest: Option<Time>,
    /// Once it is told to stop: when it gets SIGTERM, and when SIGKILL.
    signals: Option<(Time, Time)>,
    gone: bool,
    /// Completed matches not yet in the history, and when the last of them ended.
    unrecorded: Option<(Cohort, Time)>,
    /// When it was last disturbed. Matches from before and from after are never recorded as one.
    disturbed: Option<Time>,
    /// The count of live matches that the history last gave.
    recorded: u64,
}

impl Server {
    fn flush(&mut self, log: &mut Log) {
        if let Some((cohort, ended)) = self.unrecorded.take() {
            log.record(ended, || cohort.event(true));
        }
    }

    fn complete(&mut self, mut cohort: Cohort, now: Time, log: &mut Log) {
        self.live -= cohort.matches;
        if let (Some((earlier, _)), Some(at)) = (self.unrecorded, self.disturbed)
            && (earlier.formed..cohort.formed).contains(&at)
        {
            self.flush(log);
        }
        cohort.matches += self.unrecorded.map_or(0, |(earlier, _)| earlier.matches);
        self.unrecorded = Some((cohort, now));
    }

    /// Gives the matches that were lost.
    fn exit(&mut self, pod: &PodState, at: Time, log: &mut Log) -> u64 {
        let lost = Cohort {
            pod: pod.id,
            matches: std::mem::take(&mut self.live),
            formed: self.youngest.unwrap_or_default(),
        };
        self.flush(log);
        self.gone = true;
        if lost.matches > 0 {
            log.record(at, || lost.event(false));
        }
        if self.recorded > 0 {
            log.pod(at, pod.id, PodEvent::Holds(0));
        }
        if pod.running {
            let exit = PodExit {
                code: Some(if lost.matches > 0 { KILLED } else { 0 }),
                ..PodExit::default()
            };
            log.pod(at, pod.id, PodEvent::Exited(exit));
        }
        log.pod(at, pod.id, PodEvent::Gone);
        lost.matches
    }
}

impl Cohort {
    fn event(self, completed: bool) -> Event {
        Event::Cohort {
            pod: self.pod.name(),
            matches: self.matches,
            formed: self.formed,
            completed,
        }
    }
}

pub struct Fleet<'a> {
    setup: &'a Setup<'a>,
    pub tier: Tier,
    /// Those of every pod that there has been, by [`index`].
    servers: Vec<Server>,
    /// The cohorts that end at each coming tick.
    endings: VecDeque<Vec<Cohort>>,
    pub live: u64,
    /// Whether the controller has anything new to look at.
    changed: bool,
    placements: u64,
}

fn index(id: PodId) -> usize {
    id.0 as usize - 1
}

fn make_ready(pod: &mut PodState, now: Time, log: &mut Log) {
    (pod.running, pod.ready_since) = (true, Some(now));
    let addresses = Vec::new();
    log.pod(now, pod.id, PodEvent::Running { addresses });
    log.pod(now, pod.id, PodEvent::Ready(true));
}

impl<'a> Fleet<'a> {
    /// The first pods were there before the players.
    pub fn new(setup: &'a Setup, replicas: u32, log: &mut Log) -> Result<Self, Error> {
        let mut fleet = Self {
            setup,
            tier: Tier::new(setup.local, replicas, setup.scenario.manifests.controller()),
            servers: Vec::new(),
            endings: VecDeque::new(),
            live: 0,
            changed: true,
            placements: 0,
        };
        fleet.reconcile(Time::ZERO, log)?;
        for pod in fleet.tier.pods_mut() {
            make_ready(pod, Time::ZERO, log);
        }
        Ok(fleet)
    }

    pub fn metrics(&mut self) -> Vec<PodMetrics> {
        self.mark_busy();
        let seats = u64::from(self.setup.scenario.rules.seats);
        let metrics = |pod: &PodState| {
            let live = self.servers[index(pod.id)].live;
            let gauge = |value: u64| pod.running.then_some(value as f64);
            let cpu = gauge(live * seats).zip(self.setup.cpu);
            PodMetrics {
                cpu_cores: cpu.map(|(players, each)| players * each),
                load: Load {
                    players: gauge(live * seats),
                    matches: gauge(live),
                    capacity: gauge(self.setup.rooms * seats),
                    draining: gauge(pod.terminating.into()),
                },
                ..pod.into()
            }
        };
        self.tier.pods().iter().map(metrics).collect()
    }

    /// When the latest match formed.
    pub fn youngest(&self) -> Option<Time> {
        let pods = self.tier.pods().iter();
        pods.filter_map(|pod| self.servers[index(pod.id)].youngest)
            .max()
    }

    fn mark_busy(&mut self) {
        for pod in self.tier.pods_mut() {
            pod.busy = self.setup.spares_busy && self.servers[index(pod.id)].live > 0;
        }
    }

    /// A deploy command is taken to be a rollout.
    pub fn begin(&mut self, step: &Disruption, now: Time, log: &mut Log) -> Progress {
        self.mark_busy();
        let progress = match step {
            Disruption::Exec(_) => self
                .tier
                .begin(&Disruption::Rollout(Rollout::default()), now),
            _ => self.tier.begin(step, now),
        };
        self.carry_out(now, log);
        self.changed = true;
        progress
    }

    pub fn autoscale(&mut self, replicas: u32, awaited: bool, now: Time, log: &mut Log) {
        self.mark_busy();
        self.tier.autoscale(replicas);
        // Each scale-in exposes every busy server, and a day's curve would record that millions of times.
        if !awaited {
            self.tier.take_events();
        }
        self.carry_out(now, log);
        self.changed = true;
    }

    /// Lets the controller act.
    pub fn reconcile(&mut self, now: Time, log: &mut Log) -> Result<(), Error> {
        let waits = !self.setup.local.min_ready.0.is_zero();
        if !self.changed && !waits {
            return Ok(());
        }
        let most = MOST_PODS * 2;
        if self.tier.replicas() > most || self.servers.len() > MOST_EVER {
            return Err(format!(
                "the fleet passed the limit of {most} pods at once or {MOST_EVER} in all; shorten the forecast, or take a share with `forecast.multiply`"
            )
            .into());
        }
        self.changed = false;
        self.mark_busy();
        self.tier.reconcile(now);
        self.carry_out(now, log);
        Ok(())
    }

    /// Carries out and records what the tier has decided.
    fn carry_out(&mut self, now: Time, log: &mut Log) {
        for (id, event) in self.tier.take_events() {
            self.changed = true;
            if let PodEvent::Created { .. } = event {
                self.servers.push(Server::default());
            }
            let server = &mut self.servers[index(id)];
            if let PodEvent::Outgoing { .. } | PodEvent::Stopping { .. } = event {
                server.flush(log);
                server.disturbed = Some(now);
            }
            log.pod(now, id, event);
            if let Some(pod) = self.tier.pod(id)
                && let (Some(stop), None) = (pod.stop, server.signals)
            {
                let hook = self.setup.local.pre_stop.as_ref().filter(|_| pod.running);
                let hook = hook.and_then(Hook::sleep).unwrap_or_default();
                let signalled = stop.hook_deadline().min(now + hook);
                server.signals = Some((signalled, stop.kill_time(signalled)));
                log.pod(now, id, PodEvent::Asked { ready: false });
            }
        }
    }

    /// Moves on one tick, to `now`. Gives the matches that completed, and those that were lost.
    pub fn advance(&mut self, now: Time, log: &mut Log) -> (u64, u64) {
        let mut completed = 0;
        for cohort in self.endings.pop_front().unwrap_or_default() {
            let server = &mut self.servers[index(cohort.pod)];
            if !server.gone && server.signals.is_none_or(|(_, killed)| killed >= now) {
                server.complete(cohort, now, log);
                completed += cohort.matches;
            }
        }
        if self.setup.spares_busy {
            self.stop_emptied(now + NOTICING, log);
        }
        let (mut lost, mut exited) = (0, false);
        for pod in self.tier.pods_mut() {
            let server = &mut self.servers[index(pod.id)];
            match server.signals {
                Some((signalled, killed))
                    if killed <= now || signalled <= now && server.live == 0 =>
                {
                    lost += server.exit(pod, now.min(killed), log);
                    exited = true;
                }
                None if !pod.running && pod.created + self.setup.startup <= now => {
                    make_ready(pod, now, log);
                    self.changed = true;
                }
                _ => {}
            }
        }
        if exited {
            self.tier.remove(|id| self.servers[index(id)].gone);
            self.changed = true;
        }
        self.live -= completed + lost;
        (completed, lost)
    }

    /// Stops the spared servers that have emptied, and on Thundernetes any that has had its match.
    fn stop_emptied(&mut self, now: Time, log: &mut Log) {
        let single_use = self.setup.scenario.manifests.is_single_use();
        let emptied = self.tier.pods().iter().filter(|pod| {
            let server = &self.servers[index(pod.id)];
            let spent = single_use && server.youngest.is_some();
            pod.stop.is_none() && server.live == 0 && (pod.terminating || spent)
        });
        for id in emptied.map(|pod| pod.id).collect::<Vec<_>>() {
            self.tier.stop(id, StoppedBy::Deletion, now);
        }
        self.carry_out(now, log);
    }

    /// Places as many of `wanted` matches as there is room for, each to last `ticks`. Like the
    /// reference matchmaker, it spreads them by free room, or else fills the fullest pod first.
    pub fn place(&mut self, wanted: u64, ticks: u32, now: Time, log: &mut Log) -> u64 {
        if wanted == 0 {
            return 0;
        }
        let open = self.tier.pods().iter().filter_map(|pod| {
            let free = self.setup.rooms - self.servers[index(pod.id)].live;
            (pod.is_serving() && free > 0).then_some((free, pod.id))
        });
        let mut open: Vec<(u64, PodId)> = open.collect();
        let room: u64 = open.iter().map(|(free, _)| free).sum();
        let placed = wanted.min(room);
        if placed == 0 {
            return 0;
        }
        if self.setup.packed {
            open.sort_unstable();
        }
        if self.endings.len() < ticks as usize {
            self.endings.resize_with(ticks as usize, Vec::new);
        }
        // Rounding starts at another point each time, so that no pod is always the one passed over.
        self.placements += 1;
        let mut due = (self.placements as f64 * std::f64::consts::GOLDEN_RATIO).fract();
        let (share, mut left, mut room_after) = (placed as f64 / room as f64, placed, room);
        for (free, id) in open {
            due += share * free as f64;
            room_after -= free;
            let fair = if self.setup.packed { free } else { due as u64 };
            let matches = fair
                .max(left.saturating_sub(room_after))
                .min(free)
                .min(left);
            if matches == 0 {
                continue;
            }
            due -= matches as f64;
            left -= matches;
            let server = &mut self.servers[index(id)];
            server.live += matches;
            if server.youngest.replace(now).is_none() && self.setup.spares_busy {
                log.pod(now, id, PodEvent::Allocated(true));
            }
            self.endings[ticks as usize - 1].push(Cohort {
                pod: id,
                matches,
                formed: now,
            });
        }
        self.live += placed;
        placed
    }

    /// Puts each pod's completed and live matches in the history.
    pub fn record_matches(&mut self, now: Time, log: &mut Log) {
        for pod in self.tier.pods() {
            let server = &mut self.servers[index(pod.id)];
            server.flush(log);
            if std::mem::replace(&mut server.recorded, server.live) != server.live {
                log.pod(now, pod.id, PodEvent::Holds(server.live));
            }
        }
    }
}
