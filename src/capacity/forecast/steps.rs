//! A scenario's ramp and steps in virtual time, in the order and with the waits of a real run.

use std::time::Duration;

use super::fleet::Fleet;
use super::{Log, Setup};
use crate::history::{Event, StepId, StoppedBy, Time};
use crate::scenario::{Action, Disruption};

/// What a step is allowed beyond the delays that the scenario gives.
const ALLOWANCE: Duration = Duration::from_secs(60);

/// A straight line from one load to another.
#[derive(Clone, Copy)]
struct Ramp {
    from: (Time, f64),
    to: (Time, f64),
}

enum Awaits {
    /// The ramp before the steps, or the wait after a disruption for a new match to complete.
    Pause(Time),
    Time(Time),
    /// The count of the autoscaler's scale-ins, to pass this one.
    ScaleIn(u64),
    Controller {
        removes: bool,
    },
    Exits(Vec<usize>),
}

struct Running {
    step: usize,
    blocks: bool,
    deadline: Time,
    awaits: Awaits,
}

pub struct Steps<'a> {
    setup: &'a Setup<'a>,
    ramp: Ramp,
    next: usize,
    running: Vec<Running>,
    pub scale_ins: u64,
}

impl<'a> Steps<'a> {
    pub fn new(setup: &'a Setup, log: &mut Log) -> Self {
        let still = Ramp {
            from: (Time::ZERO, 0.0),
            to: (Time::ZERO, 0.0),
        };
        let mut steps = Self {
            setup,
            ramp: still,
            next: 0,
            running: Vec::new(),
            scale_ins: 0,
        };
        let scenario = setup.scenario;
        let (load, over) = match &setup.curve {
            Some(curve) => (curve.peak(), Duration::ZERO),
            None => (scenario.first_load(), scenario.load.ramp.0),
        };
        steps.ask(Time::ZERO, load, over, log);
        log.record(Time::ZERO + over, || Event::RampEnded);
        let awaits = Awaits::Pause(Time::ZERO + over);
        steps.running.push(Running {
            step: 0,
            blocks: true,
            deadline: Time::NEVER,
            awaits,
        });
        steps
    }

    pub fn is_rate(&self) -> bool {
        self.setup.curve.is_none() && self.setup.scenario.load.arrivals > 0.0
    }

    /// Players, or arrivals a second.
    pub fn load(&self, now: Time) -> f64 {
        let Ramp { from, to } = self.ramp;
        match &self.setup.curve {
            Some(curve) => curve.at(now),
            None if now >= to.0 => to.1,
            None => {
                from.1 + (to.1 - from.1) * now.since(from.0).div_duration_f64(to.0.since(from.0))
            }
        }
    }

    fn ask(&mut self, now: Time, load: f64, over: Duration, log: &mut Log) {
        self.ramp = Ramp {
            from: (now, self.load(now)),
            to: (now + over, load),
        };
        let (players, arrivals_per_s) = if self.is_rate() {
            (0, load)
        } else {
            (load as u64, 0.0)
        };
        log.record(now, || Event::LoadAsked {
            players,
            arrivals_per_s,
        });
    }

    pub fn awaits_scale_in(&self) -> bool {
        self.running
            .iter()
            .any(|running| matches!(running.awaits, Awaits::ScaleIn(_)))
    }

    pub fn is_done(&self, now: Time) -> bool {
        let curve_done = self
            .setup
            .curve
            .as_ref()
            .is_none_or(|curve| now >= curve.end());
        curve_done && self.running.is_empty() && self.next >= self.setup.scenario.steps.len()
    }

    /// Ends the steps that are over, and begins those whose turn has come.
    pub fn advance(&mut self, now: Time, fleet: &mut Fleet, reaction: Duration, log: &mut Log) {
        let steps = &self.setup.scenario.steps;
        let mut given_up = false;
        self.running.retain_mut(|running| {
            let mut end = |unfinished| {
                log.record(now, || Event::StepEnded {
                    step: StepId(running.step),
                    unfinished,
                })
            };
            match &running.awaits {
                Awaits::Pause(until) => return now < *until,
                Awaits::Time(until) if now >= *until => {
                    end(None);
                    return false;
                }
                Awaits::ScaleIn(before) if self.scale_ins > *before => {
                    running.awaits = Awaits::Controller { removes: true }
                }
                Awaits::Controller { removes } => {
                    if let Some(leaving) = fleet.leaving(now) {
                        running.awaits = Awaits::Exits(if *removes { leaving } else { Vec::new() });
                    }
                }
                Awaits::Exits(pods) if pods.iter().all(|&id| fleet.is_gone(id)) => {
                    end(None);
                    running.awaits =
                        Awaits::Pause(now + self.setup.scenario.rules.length.0 + self.setup.tick);
                }
                _ => {}
            }
            if now >= running.deadline && !matches!(running.awaits, Awaits::Pause(_)) {
                let why = match running.awaits {
                    Awaits::ScaleIn(_) => "the autoscaler did not scale in",
                    _ => "the fleet had not settled",
                };
                end(Some(why.into()));
                given_up = true;
            }
            true
        });
        if given_up {
            self.running.clear();
            self.next = steps.len();
        }
        while self.next < steps.len() && !self.running.iter().any(|running| running.blocks) {
            let running = self.begin(self.next, now, fleet, reaction, log);
            self.running.push(running);
            self.next += 1;
        }
    }

    fn begin(
        &mut self,
        index: usize,
        now: Time,
        fleet: &mut Fleet,
        reaction: Duration,
        log: &mut Log,
    ) -> Running {
        let (scenario, replicas) = (self.setup.scenario, fleet.deployment.replicas());
        let step = &scenario.steps[index];
        let kind = step.action.kind(replicas);
        log.record(now, || Event::StepStarted {
            step: StepId(index),
            kind,
            label: scenario.secrets.scrub(&step.action.to_string()),
        });
        let mut awaits = Awaits::Controller {
            removes: kind.removes_pods(),
        };
        match &step.action {
            Action::Hold(span) => awaits = Awaits::Time(now + span.0),
            Action::Load { to, over } => {
                if self.setup.curve.is_none() {
                    self.ask(now, *to, over.0, log);
                }
                awaits = Awaits::Time(now + over.0);
            }
            Action::Disrupt(Disruption::Rollout(_) | Disruption::Exec(_)) => {
                fleet.deployment.roll_out();
            }
            Action::Disrupt(Disruption::Scale(to)) => {
                if *to < replicas {
                    fleet.expose_busy(now, log);
                }
                fleet.deployment.scale(*to);
            }
            Action::Disrupt(Disruption::Kill(pods)) => {
                fleet.remove(*pods, now, StoppedBy::Kill, log)
            }
            Action::Disrupt(Disruption::Evict(pods)) => {
                fleet.remove(*pods, now, StoppedBy::Eviction, log)
            }
            Action::Disrupt(Disruption::AwaitScaleIn) => awaits = Awaits::ScaleIn(self.scale_ins),
            Action::Disrupt(Disruption::DrainNode(_)) => {}
        }
        fleet.changed = true;
        let (local, length) = (self.setup.local, scenario.rules.length.0);
        // With a curve, the fall that brings a scale-in may come at any point of it.
        let curve_left = self
            .setup
            .curve
            .as_ref()
            .map_or(Duration::ZERO, |curve| curve.end().since(now));
        let wave = self.setup.startup + local.min_ready.0 + self.setup.tick * 2;
        let patience = curve_left
            + self.ramp.to.0.since(now)
            + reaction
            + wave * (replicas + 1)
            + local.grace.0
            + length * 2
            + ALLOWANCE;
        let deadline = match awaits {
            Awaits::Time(_) => Time::NEVER,
            _ => now + step.timeout.map_or(patience, |span| span.0),
        };
        Running {
            step: index,
            blocks: step.wait,
            deadline,
            awaits,
        }
    }
}
