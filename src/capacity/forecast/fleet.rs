//! The pods of a forecast, under the real Deployment controller, and the matches on them.

use std::collections::VecDeque;
use std::time::Duration;

use super::setup::MOST_PODS;
use super::{Error, Log, Setup};
use crate::capacity::scaling::view::{self, Load};
use crate::fleet::model::rollout::{self, Change, Deployment};
use crate::history::{Event, PodEvent, PodExit, PodName, StoppedBy, Time};
use crate::manifest::Kind;
use crate::scenario::Hook;

/// Each pod that ever existed is in the history and the report.
const MOST_EVER: usize = 100_000;
/// SIGKILL never follows SIGTERM sooner than this.
const LEAST_NOTICE: Duration = Duration::from_secs(2);
const KILLED: i32 = 137;

/// Matches that formed on one pod in one tick.
#[derive(Clone, Copy)]
struct Cohort {
    pod: usize,
    matches: u64,
    formed: Time,
}

#[derive(Default)]
struct Pod {
    status: rollout::Pod,
    live: u64,
    youngest: Time,
    /// The earliest that it can exit, and when it is killed.
    stop: Option<(Time, Time)>,
    used: bool,
    gone: bool,
    /// Completed matches not yet in the history, with the times of the last of them.
    unrecorded: Option<(u64, Time, Time)>,
    /// When it was last disturbed. Matches from before and from after are never recorded as one.
    disturbed: Option<Time>,
    shown: u64,
}

pub struct Fleet<'a> {
    setup: &'a Setup<'a>,
    pub deployment: Deployment,
    /// Every pod that there has been. A pod's id is its position.
    pods: Vec<Pod>,
    /// The ids of those that exist, oldest first.
    existing: Vec<usize>,
    /// The cohorts that end at each coming tick.
    endings: VecDeque<Vec<Cohort>>,
    pub live: u64,
    /// Whether the controller has anything new to look at.
    pub changed: bool,
    placements: u64,
}

fn name(id: usize) -> PodName {
    smol_str::format_smolstr!("session-{}", id + 1)
}

fn record(log: &mut Log, at: Time, id: usize, change: PodEvent) {
    log.record(at, || Event::Pod {
        pod: name(id),
        change,
    });
}

impl Pod {
    fn flush(&mut self, log: &mut Log) {
        if let Some((matches, formed, ended)) = self.unrecorded.take() {
            log.record(ended, || Event::Cohort {
                pod: name(self.status.id as usize),
                matches,
                formed,
                completed: true,
            });
        }
    }
}

impl<'a> Fleet<'a> {
    pub fn new(setup: &'a Setup, replicas: u32) -> Self {
        Self {
            setup,
            deployment: Deployment::new(replicas, setup.local.into()),
            pods: Vec::new(),
            existing: Vec::new(),
            endings: VecDeque::new(),
            live: 0,
            changed: true,
            placements: 0,
        }
    }

    pub fn size(&self) -> usize {
        self.existing.len()
    }

    fn statuses(&self) -> Vec<rollout::Pod> {
        let spares = self.setup.scenario.tier.spares_busy_servers();
        let status = |pod: &Pod| rollout::Pod {
            deletion_cost: (spares && pod.live > 0).into(),
            ..pod.status
        };
        self.existing
            .iter()
            .map(|&id| status(&self.pods[id]))
            .collect()
    }

    /// The pods that are on their way out, once the controller has done all that was asked of it.
    pub fn leaving(&self, now: Time) -> Option<Vec<usize>> {
        let leaving = self
            .existing
            .iter()
            .copied()
            .filter(|&id| self.pods[id].status.terminating);
        self.deployment
            .is_complete(&self.statuses(), now)
            .then(|| leaving.collect())
    }

    pub fn is_gone(&self, id: usize) -> bool {
        self.pods[id].gone
    }

    pub fn view(&self, into: &mut Vec<view::PodMetrics>) {
        let seats = u64::from(self.setup.scenario.rules.seats);
        into.clear();
        into.extend(self.existing.iter().map(|&id| {
            let Pod { status, live, .. } = self.pods[id];
            let gauge = |value: u64| status.running.then_some(value as f64);
            view::PodMetrics {
                id: status.id,
                running: status.running,
                ready: status.running,
                terminating: status.terminating,
                cpu_cores: gauge(live * seats)
                    .zip(self.setup.cpu)
                    .map(|(players, each)| players * each),
                load: Load {
                    players: gauge(live * seats),
                    matches: gauge(live),
                    capacity: gauge(self.setup.rooms * seats),
                    draining: gauge(status.terminating.into()),
                },
                page: Vec::new(),
            }
        }));
    }

    /// Lets the controller act. The pods of time zero were there before the players.
    pub fn reconcile(&mut self, now: Time, founding: bool, log: &mut Log) -> Result<(), Error> {
        let waits = !self.setup.local.min_ready.0.is_zero();
        if !std::mem::take(&mut self.changed) && !waits {
            return Ok(());
        }
        if self.deployment.replicas() > MOST_PODS * 2 || self.pods.len() > MOST_EVER {
            let most = MOST_PODS * 2;
            return Err(format!(
                "the fleet passed the limit of {most} pods at once or {MOST_EVER} in all; shorten the forecast, or take a share with `forecast.multiply`"
            )
            .into());
        }
        for change in self.deployment.reconcile(&self.statuses(), now) {
            match change {
                Change::Create(revision) => {
                    let id = self.pods.len();
                    let status = rollout::Pod {
                        id: id as u64,
                        revision,
                        created: now,
                        ..Default::default()
                    };
                    self.pods.push(Pod {
                        status,
                        ..Pod::default()
                    });
                    self.existing.push(id);
                    record(
                        log,
                        now,
                        id,
                        PodEvent::Created {
                            revision: revision.to_string(),
                            node: None,
                        },
                    );
                    if founding {
                        self.make_ready(id, now, log);
                    }
                }
                Change::Delete(id)
                    if self.setup.scenario.tier.spares_busy_servers()
                        && self.pods[id as usize].live > 0 =>
                {
                    self.pods[id as usize].status.terminating = true;
                    self.expose(id as usize, now, log);
                }
                Change::Delete(id) => self.stop(id as usize, now, StoppedBy::Deletion, log),
            }
        }
        Ok(())
    }

    fn make_ready(&mut self, id: usize, now: Time, log: &mut Log) {
        (
            self.pods[id].status.running,
            self.pods[id].status.ready_since,
        ) = (true, Some(now));
        record(
            log,
            now,
            id,
            PodEvent::Running {
                addresses: Vec::new(),
            },
        );
        record(log, now, id, PodEvent::Ready(true));
        self.changed = true;
    }

    fn expose(&mut self, id: usize, now: Time, log: &mut Log) {
        self.pods[id].flush(log);
        self.pods[id].disturbed = Some(now);
        record(log, now, id, PodEvent::Outgoing { replaced: false });
    }

    /// Notes that a platform which spares busy servers has shrunk their set.
    pub fn expose_busy(&mut self, now: Time, log: &mut Log) {
        for id in self.existing.clone() {
            if self.setup.scenario.tier.spares_busy_servers() && self.pods[id].live > 0 {
                self.expose(id, now, log);
            }
        }
    }

    fn stop(&mut self, id: usize, now: Time, by: StoppedBy, log: &mut Log) {
        let (local, pod) = (self.setup.local, &mut self.pods[id]);
        let (grace, sleep) = match (&local.pre_stop, by) {
            (_, StoppedBy::Kill) => (Duration::ZERO, Duration::ZERO),
            (Some(Hook::Sleep(sleep)), _) if pod.status.running => (local.grace.0, sleep.0),
            _ => (local.grace.0, Duration::ZERO),
        };
        let deadline = if by == StoppedBy::Kill {
            now
        } else {
            now + grace.max(sleep + LEAST_NOTICE)
        };
        pod.flush(log);
        (pod.status.terminating, pod.stop, pod.disturbed) =
            (true, Some((now + sleep, deadline)), Some(now));
        record(log, now, id, PodEvent::Stopping { grace, by });
        record(log, now, id, PodEvent::Asked { ready: false });
        self.changed = true;
    }

    /// Stops the pods that have served longest, as the local fleet does.
    pub fn remove(&mut self, count: u32, now: Time, by: StoppedBy, log: &mut Log) {
        let serving = self
            .existing
            .iter()
            .copied()
            .filter(|&id| !self.pods[id].status.terminating);
        for id in serving.take(count as usize).collect::<Vec<_>>() {
            self.stop(id, now, by, log);
        }
    }

    fn end(&mut self, id: usize, at: Time, code: i32, log: &mut Log) -> u64 {
        let pod = &mut self.pods[id];
        let (lost, formed) = (std::mem::take(&mut pod.live), pod.youngest);
        pod.flush(log);
        pod.gone = true;
        if lost > 0 {
            log.record(at, || Event::Cohort {
                pod: name(id),
                matches: lost,
                formed,
                completed: false,
            });
        }
        if pod.shown > 0 {
            record(log, at, id, PodEvent::Holds(0));
        }
        if pod.status.running {
            record(
                log,
                at,
                id,
                PodEvent::Exited(PodExit {
                    code: Some(code),
                    ..PodExit::default()
                }),
            );
        }
        record(log, at, id, PodEvent::Gone);
        self.live -= lost;
        self.changed = true;
        lost
    }

    /// Moves on one tick, to `now`. Gives the matches that completed, and those that were lost.
    pub fn advance(&mut self, now: Time, log: &mut Log) -> (u64, u64) {
        let mut completed = 0;
        for Cohort {
            pod,
            matches,
            formed,
        } in self.endings.pop_front().unwrap_or_default()
        {
            let pod = &mut self.pods[pod];
            if pod.gone || pod.stop.is_some_and(|(_, deadline)| deadline < now) {
                continue;
            }
            if pod
                .unrecorded
                .zip(pod.disturbed)
                .is_some_and(|((_, last, _), at)| last <= at && at < formed)
            {
                pod.flush(log);
            }
            pod.unrecorded = Some((
                pod.unrecorded.map_or(0, |earlier| earlier.0) + matches,
                formed,
                now,
            ));
            pod.live -= matches;
            completed += matches;
        }
        self.live -= completed;
        let single_use = self.setup.scenario.tier.kind() == Some(Kind::GameServerBuild);
        let mut lost = 0;
        let mut existing = std::mem::take(&mut self.existing);
        existing.retain(|&id| {
            let pod = &self.pods[id];
            if pod.stop.is_none()
                && pod.live == 0
                && (pod.status.terminating || single_use && pod.used)
            {
                self.stop(id, now, StoppedBy::Deletion, log);
            }
            let pod = &self.pods[id];
            match pod.stop {
                Some((_, deadline)) if deadline <= now && pod.live > 0 => {
                    lost += self.end(id, deadline, KILLED, log)
                }
                Some((earliest, deadline)) if earliest <= now && pod.live == 0 => {
                    lost += self.end(id, now.min(deadline), 0, log)
                }
                None if !pod.status.running && pod.status.created + self.setup.startup <= now => {
                    self.make_ready(id, now, log)
                }
                _ => {}
            }
            !self.pods[id].gone
        });
        self.existing = existing;
        (completed, lost)
    }

    /// Places as many of `wanted` matches as there is room for, each to last `ticks`. Like the
    /// reference matchmaker, it spreads them by free room, or else fills the fullest pod first.
    pub fn place(&mut self, wanted: u64, ticks: u32, now: Time, log: &mut Log) -> u64 {
        if wanted == 0 {
            return 0;
        }
        let open = self.existing.iter().filter_map(|&id| {
            let Pod { status, live, .. } = &self.pods[id];
            (status.running && !status.terminating && *live < self.setup.rooms)
                .then(|| (self.setup.rooms - live, id))
        });
        let mut open: Vec<(u64, usize)> = open.collect();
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
            let pod = &mut self.pods[id];
            (pod.live, pod.youngest) = (pod.live + matches, now);
            if !std::mem::replace(&mut pod.used, true)
                && self.setup.scenario.tier.spares_busy_servers()
            {
                record(log, now, id, PodEvent::Allocated(true));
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
    pub fn show(&mut self, now: Time, log: &mut Log) {
        for &id in &self.existing {
            let pod = &mut self.pods[id];
            pod.flush(log);
            if std::mem::replace(&mut pod.shown, pod.live) != pod.live {
                record(log, now, id, PodEvent::Holds(pod.live));
            }
        }
    }
}
