//! The order and timing of a scenario's ramp and steps, as a state machine with no clock of its own.
//!
//! A run drives it in real time and a forecast in virtual time. A step goes through these phases:
//!
//! | Phase | Of | Ends when | Or after |
//! |---|---|---|---|
//! | `Preparing` | A step that removes pods | Young matches are live | A match's length |
//! | `Holding` | `hold` | Its time is up | |
//! | `Loading` | The ramp, and `load` | The players have sat down | The queue's timeout |
//! | `Disrupting` | Any other step | The fleet, or a `run` step's command, has done it | Its timeout, which ends all steps |
//! | `Recovering` | The same once done, except `run` | A new match has started, and the players have their seats back | A match and the queue's timeout |

use std::time::Duration;

use crate::history::{Event, StepId, Time};
use crate::scenario::{Action, Disruption, Scenario, Step};
use crate::verdict::LiveView;

/// How long the last players of a ramp get to sit down, once enough others have.
const STRAGGLERS: Duration = Duration::from_secs(1);

/// Something that the sequencer waits for the players to show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// Everyone who has others to play with holds a seat.
    AllSeated,
    /// The share that `load.seated` asks for holds seats.
    EnoughSeated,
    /// The server has seated or refused someone.
    Answered,
    /// Stopping a pod now would expose a match that has most of its length to play.
    YoungMatches,
    /// The players have shown how the tier works after a step that ran between these times.
    Recovered { started: Time, ended: Time },
    /// More matches are lost than the scenario allows.
    Failed,
}

impl Condition {
    /// Whether the records so far show it.
    pub fn holds(self, live: &LiveView, now: Time, allowed_losses: u64) -> bool {
        match self {
            Self::AllSeated => live.is_full(),
            Self::EnoughSeated => live.is_seated(),
            Self::Answered => live.has_had_answers(),
            Self::YoungMatches => live.has_young_matches(now),
            Self::Recovered { started, ended } => live.has_recovered(started, ended, now),
            Self::Failed => live.lost() > allowed_losses,
        }
    }
}

/// The players, the fleet and the history, real or simulated.
pub trait Driver<'a> {
    fn record(&mut self, event: Event);

    fn holds(&self, condition: Condition) -> bool;

    /// Begins to move the load in a straight line.
    fn set_load(&mut self, to: f64, over: Duration);

    /// The replica count that a step's workload is asked to have.
    fn replicas(&self, step: StepId) -> u32;

    /// How long a disruption may take, unless its step says.
    fn timeout(&self, step: StepId, disruption: &Disruption) -> Duration;

    /// Begins a disruption, and does not wait for it.
    fn begin(&mut self, step: StepId, disruption: &'a Disruption);

    /// Begins a `run` step's command, and says how long it may take. A simulation runs none.
    fn run(&mut self, _step: StepId, _command: &'a [String]) -> Option<Duration> {
        None
    }

    fn is_done(&mut self, step: StepId) -> bool;

    /// What keeps a disruption from being done.
    fn waiting_for(&self, step: StepId) -> String;
}

/// The spans that bound the sequencer's waits.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The longest that a match lasts.
    pub length: Duration,
    /// How long after its start a match with no result is lost.
    pub overdue: Duration,
    pub silence: Duration,
    pub queue_timeout: Duration,
}

impl Timing {
    /// Whether the load's move to `to`, which ends at `ramp_end`, is over and the players have had
    /// time to sit down.
    pub fn is_loaded(
        &self,
        to: f64,
        ramp_end: Time,
        now: Time,
        holds: impl Fn(Condition) -> bool,
    ) -> bool {
        let after = |span| now >= ramp_end + span;
        now >= ramp_end
            && (to == 0.0
                || holds(Condition::AllSeated)
                || (after(STRAGGLERS) && holds(Condition::EnoughSeated))
                || (after(self.length) && holds(Condition::Answered))
                || after(self.queue_timeout))
    }

    /// The tier must show that it still works before the next step can mend or break it.
    fn has_recovered(
        &self,
        started: Time,
        ended: Time,
        now: Time,
        holds: impl Fn(Condition) -> bool,
    ) -> bool {
        let after = |span| now >= ended + span;
        // A run that has failed waits less, but long enough not to accuse a tier that still works.
        holds(Condition::Recovered { started, ended })
            || (after(self.length + self.silence) && holds(Condition::Failed))
            || after(self.overdue + self.queue_timeout)
    }
}

/// When [`Sequencer::advance`] is next to be called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// As soon as the fleet has taken in what was just begun.
    Now,
    Later,
    /// Every step is over, or the rest are given up.
    Never,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Preparing { since: Time },
    Holding { until: Time },
    Loading { to: f64, ramp_end: Time },
    Disrupting { since: Time, timeout: Duration },
    Recovering { started: Time, ended: Time },
}

pub struct Sequencer<'a> {
    scenario: &'a Scenario,
    timing: Timing,
    /// The first load and when its ramp ends, until the players have sat down.
    ramp: Option<(f64, Time)>,
    /// The steps that have had their turn and are not over, in order.
    running: Vec<(StepId, Phase)>,
    /// The position of the step whose turn is next.
    next: usize,
}

impl<'a> Sequencer<'a> {
    /// Begins the ramp.
    pub fn start(
        scenario: &'a Scenario,
        timing: Timing,
        now: Time,
        driver: &mut impl Driver<'a>,
    ) -> Self {
        let (to, over) = (scenario.first_load(), scenario.load.ramp.0);
        driver.set_load(to, over);
        Self {
            scenario,
            timing,
            ramp: Some((to, now + over)),
            running: Vec::new(),
            next: 0,
        }
    }

    /// For players who are there from the start, and need no ramp.
    pub fn without_ramp(scenario: &'a Scenario, timing: Timing) -> Self {
        Self {
            scenario,
            timing,
            ramp: Some((0.0, Time::ZERO)),
            running: Vec::new(),
            next: 0,
        }
    }

    /// Moves on each step whose wait is over, and gives the next step its turn if it may have it.
    pub fn advance(&mut self, now: Time, driver: &mut impl Driver<'a>) -> Next {
        if let Some((to, ramp_end)) = self.ramp {
            let holds = |condition| driver.holds(condition);
            if !self.timing.is_loaded(to, ramp_end, now, holds) {
                return Next::Later;
            }
            driver.record(Event::RampEnded);
            self.ramp = None;
        }
        let mut next = Next::Later;
        for (id, phase) in std::mem::take(&mut self.running) {
            let after = self.next_phase(id, phase, now, driver);
            if let Some(Phase::Disrupting { since, timeout }) = after
                && now >= since + timeout
            {
                let why = format!("after {timeout:.0?}, {}", driver.waiting_for(id));
                driver.record(Event::StepEnded {
                    step: id,
                    unfinished: Some(self.scenario.secrets.scrub(&why)),
                });
                (self.running, self.next) = (Vec::new(), self.scenario.steps.len());
                return Next::Never;
            }
            if phase.is_preparing() && !after.is_some_and(Phase::is_preparing) {
                next = Next::Now;
            }
            self.running.extend(after.map(|phase| (id, phase)));
        }
        let blocks = |&(id, phase): &(StepId, Phase)| self.step(id).wait || phase.is_preparing();
        if next == Next::Now || self.running.iter().any(blocks) {
            next
        } else if self.next < self.scenario.steps.len() {
            let phase = Phase::Preparing { since: now };
            self.running.push((StepId(self.next), phase));
            self.next += 1;
            Next::Now
        } else if self.running.is_empty() {
            Next::Never
        } else {
            Next::Later
        }
    }

    fn step(&self, id: StepId) -> &'a Step {
        &self.scenario.steps[id.0]
    }

    /// None once the step is over.
    fn next_phase(
        &self,
        id: StepId,
        phase: Phase,
        now: Time,
        driver: &mut impl Driver<'a>,
    ) -> Option<Phase> {
        let holds = |condition| driver.holds(condition);
        let wait_is_over = match phase {
            Phase::Preparing { since } => {
                !needs_young_matches(&self.step(id).action, driver.replicas(id))
                    || holds(Condition::YoungMatches)
                    || now >= since + self.timing.length
            }
            Phase::Holding { until } => now >= until,
            Phase::Loading { to, ramp_end } => self.timing.is_loaded(to, ramp_end, now, holds),
            Phase::Disrupting { .. } => driver.is_done(id),
            Phase::Recovering { started, ended } => {
                self.timing.has_recovered(started, ended, now, holds)
            }
        };
        let ended = Event::StepEnded {
            step: id,
            unfinished: None,
        };
        match phase {
            _ if !wait_is_over => Some(phase),
            Phase::Preparing { .. } => Some(self.begin(id, now, driver)),
            Phase::Holding { .. } | Phase::Loading { .. } => {
                driver.record(ended);
                None
            }
            Phase::Disrupting { since, .. } => {
                driver.record(ended);
                let disrupted = matches!(self.step(id).action, Action::Disrupt(_));
                disrupted.then_some(Phase::Recovering {
                    started: since,
                    ended: now,
                })
            }
            Phase::Recovering { .. } => None,
        }
    }

    fn begin(&self, id: StepId, now: Time, driver: &mut impl Driver<'a>) -> Phase {
        let step = self.step(id);
        driver.record(Event::StepStarted {
            step: id,
            kind: step.action.kind(driver.replicas(id)),
            label: self.scenario.secrets.scrub(&step.to_string()),
        });
        match &step.action {
            Action::Hold(span) => Phase::Holding {
                until: now + span.0,
            },
            &Action::Load { to, over } => {
                driver.set_load(to, over.0);
                let ramp_end = now + over.0;
                Phase::Loading { to, ramp_end }
            }
            Action::Run(command) => match driver.run(id, command) {
                Some(usual) => Phase::Disrupting {
                    since: now,
                    timeout: step.timeout.map_or(usual, |span| span.0),
                },
                None => Phase::Holding { until: now },
            },
            Action::Disrupt(disruption) => {
                let timeout = step.timeout.map(|span| span.0);
                let timeout = timeout.unwrap_or_else(|| driver.timeout(id, disruption));
                driver.begin(id, disruption);
                Phase::Disrupting {
                    since: now,
                    timeout,
                }
            }
        }
    }
}

impl Phase {
    fn is_preparing(self) -> bool {
        matches!(self, Self::Preparing { .. })
    }
}

fn needs_young_matches(action: &Action, replicas: u32) -> bool {
    // Someone else chooses the moment, which a wait here could miss.
    action.kind(replicas).removes_pods()
        && !matches!(
            action,
            Action::Disrupt(Disruption::AwaitScaleIn | Disruption::AwaitRollout)
        )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::parse;

    const SECOND: Duration = Duration::from_secs(1);

    /// A fleet whose disruptions take 5 s, and players who show what `shows` says at each second.
    struct Script {
        second: u64,
        shows: fn(Condition, u64) -> bool,
        begun: Vec<(StepId, u64)>,
        story: Vec<String>,
    }

    impl Driver<'_> for Script {
        fn record(&mut self, event: Event) {
            let what = match event {
                Event::StepStarted { label, .. } => label,
                Event::StepEnded { step, unfinished } => {
                    unfinished.unwrap_or(format!("end {}", step.0))
                }
                _ => "ramp ended".into(),
            };
            self.story.push(format!("{}: {what}", self.second));
        }

        fn holds(&self, condition: Condition) -> bool {
            (self.shows)(condition, self.second)
        }

        fn set_load(&mut self, _: f64, _: Duration) {}

        fn replicas(&self, _: StepId) -> u32 {
            2
        }

        fn timeout(&self, _: StepId, _: &Disruption) -> Duration {
            SECOND * 60
        }

        fn begin(&mut self, step: StepId, _: &Disruption) {
            self.begun.push((step, self.second));
        }

        fn is_done(&mut self, step: StepId) -> bool {
            self.begun.contains(&(step, self.second.wrapping_sub(5)))
        }

        fn waiting_for(&self, _: StepId) -> String {
            "a pod is slow".into()
        }
    }

    fn story(steps: &str, shows: fn(Condition, u64) -> bool) -> String {
        let text = format!("load: {{players: 9, ramp: 2s}}\nsteps: {steps}");
        let scenario = parse(&text, "s.yaml", ".".as_ref(), &[]).unwrap();
        let timing = Timing {
            length: SECOND * 10,
            overdue: SECOND * 15,
            silence: SECOND * 10,
            queue_timeout: SECOND * 30,
        };
        let mut script = Script {
            second: 0,
            shows,
            begun: Vec::new(),
            story: Vec::new(),
        };
        let mut sequencer = Sequencer::start(&scenario, timing, Time::ZERO, &mut script);
        loop {
            match sequencer.advance(Time(script.second * 1_000_000), &mut script) {
                Next::Now => {}
                Next::Later => script.second += 1,
                Next::Never => {
                    return format!("{}; {}: over", script.story.join("; "), script.second);
                }
            }
        }
    }

    #[test]
    fn a_step_waits_for_young_matches_and_the_next_for_a_new_match() {
        let shows = |condition, second| match condition {
            Condition::YoungMatches => second >= 6,
            Condition::Recovered { .. } => second >= 14,
            _ => condition == Condition::AllSeated,
        };
        assert_eq!(
            story("[rollout, hold: 3s]", shows),
            "2: ramp ended; 6: rollout; 11: end 0; 14: hold 3s; 17: end 1; 17: over"
        );
    }

    #[test]
    fn every_wait_ends_though_the_players_show_nothing() {
        assert_eq!(
            story("[kill]", |_, _| false),
            "32: ramp ended; 42: kill 1; 47: end 0; 92: over"
        );
        let failing = |condition, _| matches!(condition, Condition::Answered | Condition::Failed);
        assert_eq!(
            story("[scale: 3]", failing),
            "12: ramp ended; 12: scale to 3; 17: end 0; 37: over"
        );
    }

    #[test]
    fn steps_overlap_unless_they_are_waited_for_and_a_timeout_ends_them_all() {
        assert_eq!(
            story("[{rollout: {}, wait: false}, hold: 1s]", |_, _| true),
            "2: ramp ended; 2: rollout; 2: hold 1s; 3: end 1; 7: end 0; 8: over"
        );
        let steps = "[{hold: 9s, wait: false}, {evict: 1, timeout: 2s}, rollout]";
        assert_eq!(
            story(steps, |_, _| true),
            "2: ramp ended; 2: hold 9s; 2: evict 1; 4: after 2s, a pod is slow; 4: over"
        );
    }
}
