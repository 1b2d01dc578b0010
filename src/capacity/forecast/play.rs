//! The loop of a forecast: each tick, matches end, players queue and are placed, and the
//! controllers act.

use std::collections::VecDeque;
use std::time::Duration;

use super::fleet::Fleet;
use super::queue::Queue;
use super::setup::Opening;
use super::steps::Steps;
use super::{Error, Log, Setup};
use crate::capacity::scaling::agones::Offline;
use crate::capacity::scaling::autoscaler::Autoscaler;
use crate::capacity::scaling::view::{self, View};
use crate::history::{Event, Outlook, Sample, Time};

const SAMPLE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    /// The whole scenario.
    Record,
    /// The same, until a player first has to wait.
    Trial,
    /// The curve's first value, for this long, with no steps.
    Settle(Duration),
}

pub struct Played {
    /// With the figures filled in, and no advice.
    pub outlook: Outlook,
    pub end: Time,
    pub replicas: u32,
}

/// What has happened since the last sample.
#[derive(Default)]
struct Unrecorded {
    sample: Box<Sample>,
    turned_away: u64,
    outage_us: u64,
}

struct World<'a> {
    setup: &'a Setup<'a>,
    seats: u64,
    fleet: Fleet<'a>,
    queue: Queue,
    steps: Steps<'a>,
    autoscaler: Option<Autoscaler>,
    last_failure: Option<String>,
    pods_seen: Vec<view::PodMetrics>,
    /// The asked load at each tick of the last match length, and their sum.
    recent: (VecDeque<u64>, u64),
    /// The fraction of an arrival that is carried over.
    arriving: f64,
    outlook: Outlook,
    /// None unless a history is kept.
    unrecorded: Option<Unrecorded>,
}

pub fn play(setup: &Setup, opening: Opening, aim: Aim, log: &mut Log) -> Result<Played, Error> {
    let mut world = World {
        setup,
        seats: setup.scenario.rules.seats.into(),
        fleet: Fleet::new(setup, opening.replicas),
        queue: Queue::default(),
        steps: Steps::new(setup, log),
        autoscaler: opening.autoscaler,
        last_failure: None,
        pods_seen: Vec::new(),
        recent: Default::default(),
        arriving: 0.0,
        outlook: Outlook::default(),
        unrecorded: log.0.is_some().then(Default::default),
    };
    world.fleet.reconcile(Time::ZERO, true, log)?;
    world.open(log);
    let reaction = world
        .autoscaler
        .as_ref()
        .map_or(Duration::ZERO, Autoscaler::reaction);
    let (mut now, mut winding_down) = (Time::ZERO, false);
    let (mut next_sample, mut next_lanes) = (Time::ZERO + SAMPLE_PERIOD, Time::ZERO);
    loop {
        world.autoscale(now, log);
        if !matches!(aim, Aim::Settle(_)) {
            world.steps.advance(now, &mut world.fleet, reaction, log);
        }
        world.fleet.reconcile(now, false, log)?;
        if !winding_down && world.steps.is_done(now) {
            winding_down = true;
            log.record(now, || Event::WindDown);
        }
        let over = match aim {
            Aim::Settle(span) => now >= Time::ZERO + span,
            Aim::Trial if world.outlook.first_wait_s.is_some() => true,
            _ => winding_down && world.fleet.live == 0,
        };
        if now >= next_sample || over {
            world.record_sample(now, log);
            next_sample = Time(now.0 - now.0 % 1_000_000) + SAMPLE_PERIOD;
        }
        if aim == Aim::Record && (now >= next_lanes || over) {
            world.fleet.show(now, log);
            next_lanes = now + setup.lane_period;
        }
        if over {
            let replicas = world.fleet.deployment.replicas();
            return Ok(Played {
                outlook: world.outlook,
                end: now,
                replicas,
            });
        }
        world.account();
        now = now + setup.tick;
        let load = match aim {
            Aim::Settle(_) => Some(world.steps.load(Time::ZERO)),
            _ => (!winding_down).then(|| world.steps.load(now)),
        };
        world.tick(now, load, log);
    }
}

impl World<'_> {
    /// A curve's first players are already in matches of every age.
    fn open(&mut self, log: &mut Log) {
        let Some(curve) = &self.setup.curve else {
            return;
        };
        let (matches, ticks) = (
            curve.at(Time::ZERO) as u64 / self.seats,
            self.setup.ticks_a_match,
        );
        for left in 1..=ticks {
            let due = matches * u64::from(left) / u64::from(ticks);
            self.fleet
                .place(due - self.fleet.live, left, Time::ZERO, log);
        }
    }

    /// `load` is none once everyone is to go home.
    fn tick(&mut self, now: Time, load: Option<f64>, log: &mut Log) {
        let (completed, lost) = self.fleet.advance(now, log);
        self.queue.join(now, lost * self.seats, true);
        let seated = self.fleet.live * self.seats;
        match load {
            None => self.queue.dismiss(self.queue.queued),
            Some(rate) if self.steps.is_rate() => {
                self.arriving += rate * self.setup.tick.as_secs_f64();
                self.queue.join(now, self.arriving as u64, false);
                self.arriving = self.arriving.fract();
            }
            Some(players) => {
                let present = seated + self.queue.queued;
                let staying = self
                    .still_here(players as u64)
                    .min(present + completed * self.seats);
                let wanted = staying.max(players as u64);
                self.queue.join(now, wanted.saturating_sub(present), false);
                self.queue.dismiss(present.saturating_sub(wanted));
            }
        }
        let placed = self.fleet.place(
            self.queue.queued / self.seats,
            self.setup.ticks_a_match,
            now,
            log,
        );
        let waits = self
            .unrecorded
            .as_mut()
            .map(|since| &mut since.sample.time_to_match);
        self.queue.seat(placed * self.seats, now, waits);
        // Too few for a match wait for players, not for pods.
        if self.queue.queued >= self.seats {
            self.outlook.first_wait_s.get_or_insert(now.seconds());
            let refused = self
                .queue
                .expire(now, self.setup.scenario.rules.queue_timeout.0);
            self.outlook.turned_away += refused;
            if let Some(since) = &mut self.unrecorded {
                since.turned_away += refused;
            }
        }
    }

    /// A bot that is told to go home first finishes its match, so a lowered load takes a match
    /// length to show. A curve counts players as they really left.
    fn still_here(&mut self, asked: u64) -> u64 {
        if self.setup.curve.is_some() {
            return asked;
        }
        let (loads, sum) = &mut self.recent;
        loads.push_back(asked);
        *sum += asked;
        if loads.len() > self.setup.ticks_a_match as usize {
            *sum -= loads.pop_front().unwrap_or(0);
        }
        *sum / loads.len() as u64
    }

    /// Adds up the tick that is about to pass.
    fn account(&mut self) {
        let (outlook, tick) = (&mut self.outlook, self.setup.tick);
        let waiting = if self.queue.queued >= self.seats {
            self.queue.queued
        } else {
            0
        };
        outlook.peak_pods = outlook.peak_pods.max(self.fleet.size() as u64);
        outlook.pod_hours += self.fleet.size() as f64 * tick.as_secs_f64() / 3600.0;
        outlook.peak_waiting = outlook.peak_waiting.max(waiting);
        outlook.waiting_player_s += waiting as f64 * tick.as_secs_f64();
        if let Some(Unrecorded {
            sample, outage_us, ..
        }) = &mut self.unrecorded
        {
            let micros = |players: u64| players.saturating_mul(tick.as_micros() as u64);
            sample.player_us = sample
                .player_us
                .saturating_add(micros(self.fleet.live * self.seats + self.queue.queued));
            *outage_us = outage_us.saturating_add(micros(self.queue.failed.min(waiting)));
        }
    }

    fn record_sample(&mut self, now: Time, log: &mut Log) {
        let Some(Unrecorded {
            mut sample,
            turned_away: players,
            outage_us,
        }) = self.unrecorded.as_mut().map(std::mem::take)
        else {
            return;
        };
        sample.seated = self.fleet.live * self.seats;
        sample.players = sample.seated + self.queue.queued;
        log.record(now, || Event::Sample(sample));
        if players > 0 || outage_us > 0 {
            log.record(now, || Event::TurnedAway { players, outage_us });
        }
    }

    fn autoscale(&mut self, now: Time, log: &mut Log) {
        let Some(autoscaler) = self
            .autoscaler
            .as_mut()
            .filter(|autoscaler| autoscaler.due() <= now)
        else {
            return;
        };
        self.fleet.view(&mut self.pods_seen);
        while autoscaler.due() <= now {
            let from = self.fleet.deployment.replicas();
            let view = View {
                replicas: from,
                pods: &self.pods_seen,
                queued: Some(self.queue.queued as f64),
            };
            let choice = autoscaler.step(&view, &mut Offline);
            let before = std::mem::replace(&mut self.last_failure, choice.as_ref().err().cloned());
            let (to, reason) = match choice {
                Ok(Some(choice)) => (choice.replicas, choice.reason),
                Err(why) if before.as_ref() != Some(&why) => {
                    (from, format!("unable to scale: {why}"))
                }
                _ => continue,
            };
            if to < from && self.steps.awaits_scale_in() {
                self.fleet.expose_busy(now, log);
                self.steps.scale_ins += 1;
            }
            self.fleet.deployment.scale(to);
            self.fleet.changed = true;
            log.record(now, || Event::Scaled { from, to, reason });
        }
    }
}
