//! The loop of a forecast: each tick, matches end, players queue and are placed, and the
//! controllers act.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::fleet::Fleet;
use super::queue::Queue;
use super::setup::{InitialFleet, Setup};
use super::{Error, Log};
use crate::capacity::scaling::agones::Offline;
use crate::capacity::scaling::autoscaler::{Autoscaler, Unable};
use crate::capacity::scaling::signal::Unread;
use crate::capacity::scaling::view::View;
use crate::fleet::model::Progress;
use crate::history::{Event, ForecastSummary, Sample, StepId, Time};
use crate::run::sequencer::{Condition, Driver, Next, Sequencer, Timing};
use crate::scenario::Disruption;
use crate::swarm::Ramp;

/// How long the autoscaler has had, on its own clock, to settle on a curve's first value.
const LEAD_IN: Duration = Duration::from_secs(1800);
/// What a step is allowed beyond the delays that the scenario gives.
const ALLOWANCE: Duration = Duration::from_secs(60);
const SAMPLE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The whole scenario.
    Record,
    /// The same, until a player first has to wait.
    Trial,
    /// The curve's first value, for this long, with no steps.
    Settle(Duration),
}

pub struct Results {
    /// With the figures filled in, and no advice.
    pub summary: ForecastSummary,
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

struct World<'a, 'log> {
    setup: &'a Setup<'a>,
    log: &'a mut Log<'log>,
    now: Time,
    seats: u64,
    fleet: Fleet<'a>,
    queue: Queue,
    /// The load, unless it follows a curve.
    ramp: Ramp,
    /// The disruptions that are under way.
    steps: BTreeMap<StepId, Progress>,
    autoscaler: Option<Autoscaler>,
    lost: u64,
    /// The asked load at each tick of the last match length, and their sum.
    recent: (VecDeque<u64>, u64),
    /// The fraction of an arrival that is carried over.
    arriving: f64,
    summary: ForecastSummary,
    /// None unless a history is kept.
    unrecorded: Option<Unrecorded>,
}

/// A curve begins in the middle of things, so the fleet starts at the size that it would have had.
pub fn settled(setup: &Setup, mut initial: InitialFleet) -> Result<InitialFleet, Error> {
    let (Some(curve), Some(mut autoscaler)) = (&setup.curve, initial.autoscaler.clone()) else {
        return Ok(initial);
    };
    let places = setup.rooms * u64::from(setup.scenario.rules.seats);
    let filled = (curve.at(Time::ZERO) / places as f64).ceil() as u32;
    autoscaler.begin(Time::ZERO, LEAD_IN);
    let before = InitialFleet {
        replicas: filled.max(1),
        autoscaler: Some(autoscaler),
    };
    let mode = Mode::Settle(LEAD_IN.div_f64(setup.scenario.autoscaling.speedup));
    initial.replicas = play(setup, before, mode, &mut Log(None))?.replicas;
    Ok(initial)
}

pub fn play(
    setup: &Setup,
    initial: InitialFleet,
    mode: Mode,
    log: &mut Log,
) -> Result<Results, Error> {
    let mut world = World {
        setup,
        now: Time::ZERO,
        seats: setup.scenario.rules.seats.into(),
        fleet: Fleet::new(setup, initial.replicas, log)?,
        queue: Queue::default(),
        ramp: Ramp::default(),
        steps: BTreeMap::new(),
        autoscaler: initial.autoscaler,
        lost: 0,
        recent: Default::default(),
        arriving: 0.0,
        summary: ForecastSummary::default(),
        unrecorded: log.0.is_some().then(Default::default),
        log,
    };
    let mut sequencer = world.open();
    let mut winding_down = false;
    let (mut next_sample, mut next_lanes) = (Time::ZERO + SAMPLE_PERIOD, Time::ZERO);
    loop {
        let now = world.now;
        world.autoscale()?;
        world.fleet.reconcile(now, world.log)?;
        while !winding_down && !matches!(mode, Mode::Settle(_)) {
            match sequencer.advance(now, &mut world) {
                Next::Now => world.fleet.reconcile(now, world.log)?,
                Next::Never if now >= setup.curve_end() => {
                    winding_down = true;
                    world.record(Event::WindDown);
                }
                Next::Later | Next::Never => break,
            }
        }
        let over = match mode {
            Mode::Settle(span) => now >= Time::ZERO + span,
            Mode::Trial if world.summary.first_wait_s.is_some() => true,
            _ => winding_down && world.fleet.live == 0,
        };
        if now >= next_sample || over {
            world.record_sample();
            next_sample = Time(now.0 - now.0 % 1_000_000) + SAMPLE_PERIOD;
        }
        if mode == Mode::Record && (now >= next_lanes || over) {
            world.fleet.record_matches(now, world.log);
            next_lanes = now + setup.lane_period;
        }
        if over {
            return Ok(Results {
                replicas: world.fleet.tier.replicas(),
                summary: world.summary,
                end: now,
            });
        }
        world.account();
        world.now = now + setup.tick;
        let load = match mode {
            Mode::Settle(_) => Some(world.load(Time::ZERO)),
            _ => (!winding_down).then(|| world.load(world.now)),
        };
        world.tick(load);
    }
}

impl<'a> World<'a, '_> {
    /// Begins the ramp. A curve has none: its first players are already in matches of every age.
    fn open(&mut self) -> Sequencer<'a> {
        let (scenario, ticks) = (self.setup.scenario, self.setup.ticks_a_match);
        let timing = Timing {
            length: scenario.rules.length.0,
            overdue: scenario.rules.length.0,
            silence: scenario.rules.silence.0,
            queue_timeout: scenario.rules.queue_timeout.0,
        };
        let Some(curve) = &self.setup.curve else {
            return Sequencer::start(scenario, timing, Time::ZERO, self);
        };
        self.record_load(curve.peak());
        let matches = curve.at(Time::ZERO) as u64 / self.seats;
        for left in 1..=ticks {
            let due = matches * u64::from(left) / u64::from(ticks) - self.fleet.live;
            self.fleet.place(due, left, Time::ZERO, self.log);
        }
        Sequencer::without_ramp(scenario, timing)
    }

    fn is_rate(&self) -> bool {
        self.setup.curve.is_none() && self.setup.scenario.load.arrivals > 0.0
    }

    /// Players, or arrivals a second.
    fn load(&self, at: Time) -> f64 {
        let curve = self.setup.curve.as_ref();
        curve.map_or_else(|| self.ramp.level(at), |curve| curve.at(at))
    }

    fn record_load(&mut self, load: f64) {
        let (players, arrivals_per_s) = if self.is_rate() {
            (0, load)
        } else {
            (load as u64, 0.0)
        };
        self.record(Event::LoadAsked {
            players,
            arrivals_per_s,
        });
    }

    /// `load` is none once players are to go home. As in a run, those in the queue keep their place.
    fn tick(&mut self, load: Option<f64>) {
        let now = self.now;
        let (completed, lost) = self.fleet.advance(now, self.log);
        self.lost += lost;
        self.queue.join(now, lost * self.seats, true);
        let seated = self.fleet.live * self.seats;
        match load {
            None => self.queue.dismiss(lost * self.seats),
            Some(rate) if self.is_rate() => {
                self.arriving += rate * self.setup.tick.as_secs_f64();
                self.queue.join(now, self.arriving as u64, false);
                self.arriving = self.arriving.fract();
            }
            Some(players) => {
                let present = seated + self.queue.queued;
                let staying = self
                    .still_playing(players as u64)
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
            self.log,
        );
        let waits = self
            .unrecorded
            .as_mut()
            .map(|since| &mut since.sample.time_to_match);
        self.queue.seat(placed * self.seats, now, waits);
        // Too few for a match wait for players, not for pods.
        if self.queue.queued >= self.seats {
            self.summary.first_wait_s.get_or_insert(now.seconds());
            let refused = self
                .queue
                .expire(now, self.setup.scenario.rules.queue_timeout.0);
            if load.is_none() {
                self.queue.dismiss(refused);
            }
            self.summary.turned_away += refused;
            if let Some(since) = &mut self.unrecorded {
                since.turned_away += refused;
            }
        }
    }

    /// A bot that is told to go home first finishes its match, so a lowered load takes a match
    /// length to show. A curve counts players as they really left.
    fn still_playing(&mut self, asked: u64) -> u64 {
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
        let (summary, tick) = (&mut self.summary, self.setup.tick);
        let waiting = if self.queue.queued >= self.seats {
            self.queue.queued
        } else {
            0
        };
        summary.peak_pods = summary.peak_pods.max(self.fleet.tier.pods().len() as u64);
        summary.pod_hours += self.fleet.tier.pods().len() as f64 * tick.as_secs_f64() / 3600.0;
        summary.peak_waiting = summary.peak_waiting.max(waiting);
        summary.waiting_player_s += waiting as f64 * tick.as_secs_f64();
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

    fn record_sample(&mut self) {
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
        self.record(Event::Sample(sample));
        if players > 0 || outage_us > 0 {
            self.record(Event::TurnedAway { players, outage_us });
        }
    }

    fn autoscale(&mut self) -> Result<(), Error> {
        let now = self.now;
        let Some(autoscaler) = self.autoscaler.as_mut().filter(|it| it.due() <= now) else {
            return Ok(());
        };
        let pods = self.fleet.metrics();
        while autoscaler.due() <= now {
            let from = self.fleet.tier.replicas();
            let view = View {
                replicas: from,
                pods: &pods,
                queued: Some(self.queue.queued as f64),
            };
            let (to, reason) = match autoscaler.step(&view, &mut Offline) {
                Ok(Some(choice)) => (choice.replicas, choice.reason),
                Ok(None) => continue,
                Err(Unable::Signal(Unread::Query(why))) => {
                    return Err(format!("the autoscaler could never scale: {why}").into());
                }
                Err(unable) => (from, unable.to_string()),
            };
            let awaited = self.steps.values().any(Progress::awaits_scale_in);
            self.fleet.autoscale(to, awaited, now, self.log);
            self.log.record(now, || Event::Scaled { from, to, reason });
        }
        Ok(())
    }
}

impl Driver<'_> for World<'_, '_> {
    fn record(&mut self, event: Event) {
        self.log.record(self.now, || event);
    }

    fn holds(&self, condition: Condition) -> bool {
        let scenario = self.setup.scenario;
        let asked = if self.is_rate() { 0.0 } else { self.ramp.to };
        let seats_at_least = |share: f64| {
            self.fleet.live > 0 && self.fleet.live >= (asked * share) as u64 / self.seats
        };
        match condition {
            Condition::AllSeated => seats_at_least(1.0),
            Condition::EnoughSeated => seats_at_least(scenario.load.seated.0 / 100.0),
            Condition::Answered => true,
            Condition::YoungMatches => {
                self.fleet.youngest() >= Some(self.now - scenario.rules.length.0.mul_f64(0.3))
            }
            Condition::Recovered { ended: at, .. } => {
                let too_few = !self.is_rate() && self.load(self.now) < self.seats as f64;
                too_few || self.fleet.youngest() > Some(at)
            }
            Condition::Failed => self.lost > scenario.expect.lost_matches,
        }
    }

    fn set_load(&mut self, to: f64, over: Duration) {
        if self.setup.curve.is_none() {
            let (from, start) = (self.load(self.now), self.now);
            self.ramp = Ramp {
                from,
                to,
                start,
                over,
            };
            self.record_load(to);
        }
    }

    fn replicas(&self, _: StepId) -> u32 {
        self.fleet.tier.replicas()
    }

    fn timeout(&self, _: StepId, step: &Disruption) -> Duration {
        let (setup, local) = (self.setup, self.setup.local);
        // The fall that brings a scale-in may come at any point of a curve or a ramp.
        let load_settles = setup.curve_end().max(self.ramp.start + self.ramp.over);
        let reaction = self.autoscaler.as_ref().map(Autoscaler::reaction);
        let wave = setup.startup + local.min_ready.0 + setup.tick * 2;
        load_settles.since(self.now)
            + reaction.unwrap_or_default()
            + wave * self.fleet.tier.replicas()
            + (wave + local.grace.0) * self.fleet.tier.turns(step)
            + setup.scenario.rules.length.0 * 2
            + ALLOWANCE
    }

    fn begin(&mut self, step: StepId, disruption: &Disruption) {
        let progress = self.fleet.begin(disruption, self.now, self.log);
        self.steps.insert(step, progress);
    }

    fn is_done(&mut self, step: StepId) -> bool {
        let progress = self.steps.get_mut(&step);
        progress.is_some_and(|progress| self.fleet.tier.is_done(progress, self.now))
    }

    fn waiting_for(&self, step: StepId) -> String {
        if self.steps[&step].awaits_scale_in() {
            "the autoscaler did not scale in".into()
        } else {
            "the fleet had not settled".into()
        }
    }
}
