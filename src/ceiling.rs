//! Finds how many players one pod holds.
//!
//! The search only moves the load and records when each level is measured. `verdict` judges the
//! levels, as they end and again from the stored history.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::history::{Event, Search, StepId, StepKind, Time, Trial};
use crate::run::{self, Error, Options, Session};
use crate::scenario::{Action, Scenario};
use crate::text::counted;
use crate::verdict::{Bracket, LevelTracker, Outcome, SATURATED_MS};

/// Whole seconds between the players having sat down and the start of measuring.
const WARM_UP_S: u64 = 2;
/// How long after a level's end its last samples may come.
const REPORTING: Duration = Duration::from_secs(5);
/// How long a pod that died gets to be ready again: Kubernetes' longest back-off, and a minute.
const RESTART: Duration = Duration::from_secs(360);
/// A backlog gets this many times as long to clear as it had to build up.
const BACKLOG: u32 = 4;

pub struct Method {
    pub search: Search,
    pub hold: Duration,
    /// The longer hold. It must outlast a match.
    pub confirm: Duration,
}

/// Searches, and gives a judgement that has a `ceiling` unless the set-up failed. The scenario's
/// steps are taken before any load, and must leave one pod.
pub async fn find(
    scenario: &Scenario,
    method: &Method,
    mut options: Options,
) -> Result<run::FinishedRun, Error> {
    let tracker = Arc::new(Mutex::new(LevelTracker::default()));
    let tapped = tracker.clone();
    options
        .taps
        .push(Box::new(move |record| lock(&tapped).observe(record)));
    options.most_players = method.search.max_players;
    let search = async |session: &Session| {
        Searcher {
            session,
            method,
            tracker: &tracker,
        }
        .seek()
        .await
    };
    run::conduct(scenario, options, search).await
}

fn lock(tracker: &Mutex<LevelTracker>) -> MutexGuard<'_, LevelTracker> {
    tracker.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Searcher<'a> {
    session: &'a Session<'a>,
    method: &'a Method,
    /// Never held while recording, since every record passes through it.
    tracker: &'a Mutex<LevelTracker>,
}

impl Searcher<'_> {
    async fn seek(&self) -> Result<(), Error> {
        let (recorder, search) = (&self.session.recorder, &self.method.search);
        recorder.event(Event::SearchStarted(Box::new(search.clone())));
        self.one_pod().await?;
        recorder.event(Event::RampEnded);
        let (mut load, mut began) = (0, self.session.now());
        loop {
            let levels = lock(self.tracker).levels.clone();
            let next = Bracket::of(&levels, self.session.scenario.rules.seats).next(search);
            let Some((players, confirming)) = next.filter(|_| lock(self.tracker).spoiled.is_none())
            else {
                return Ok(());
            };
            if let Some(last) = levels.last().filter(|last| last.outcome != Outcome::Held) {
                self.recover(players).await?;
                // A generator that is this late would never see a calm second.
                if last.outcome == Outcome::Broke || last.lag_ms.p99 <= Some(SATURATED_MS) {
                    self.await_backlog(players, began).await;
                }
                load = 0;
            }
            let (step, kind) = (StepId(levels.len()), StepKind::Load);
            let label = counted(players, "player");
            recorder.event(Event::StepStarted { step, kind, label });
            began = self.session.now();
            self.hold(load, players, confirming).await;
            recorder.event(Event::StepEnded {
                step,
                unfinished: None,
            });
            load = players;
        }
    }

    async fn one_pod(&self) -> Result<(), Error> {
        let Some(fleet) = self.session.fleet else {
            return Ok(());
        };
        for step in &self.session.scenario.steps {
            if let Action::Disrupt(step) = &step.action {
                let done = tokio::time::timeout(fleet.timeout(step), fleet.disrupt(step)).await;
                done.map_err(|_| format!("the workload did not settle: {}", fleet.waiting_for()))??;
            }
        }
        match fleet.replicas() {
            1 => Ok(()),
            replicas => Err(format!(
                "a ceiling is that of one pod, and the workload has {replicas}; scale it to 1, \
                 or pass --replace to have that done and undone"
            )
            .into()),
        }
    }

    /// Sends players home as their matches end, until the last level's overload has cleared.
    async fn recover(&self, next: u64) -> Result<(), Error> {
        let session = self.session;
        session.swarm.set_load(0.0, Duration::ZERO);
        let calm = |_: &_, _| {
            let tracker = lock(self.tracker);
            tracker.is_empty() || tracker.is_calm(next)
        };
        // By then every seat has ended one way or another.
        session
            .until(session.rules.longest_attempt() + REPORTING, calm)
            .await;
        match session.fleet {
            Some(fleet)
                if !session
                    .until(RESTART, |watch, _| watch.snapshot().pods_ready > 0)
                    .await =>
            {
                Err(format!(
                    "the pod did not recover from its overload: {}",
                    fleet.waiting_for()
                )
                .into())
            }
            _ => Ok(()),
        }
    }

    /// An empty pod may still be working through what it was sent since `overloaded`, which would
    /// break the next level too. So one match plays until it is answered in time.
    async fn await_backlog(&self, next: u64, overloaded: Time) {
        let session = self.session;
        let seats = session.scenario.rules.seats;
        session.swarm.set_load(seats.into(), Duration::ZERO);
        let limit = session.now().since(overloaded) * BACKLOG;
        (session.until(limit, |_, _| lock(self.tracker).is_calm(next))).await;
    }

    async fn hold(&self, from: u64, players: u64, confirming: bool) {
        let (session, recorder) = (self.session, &self.session.recorder);
        let asked = session.now();
        // Harm counts from here. The seconds to measure are known once the players are seated.
        let mut trial = Trial {
            players,
            confirming,
            asked,
            from_s: u64::MAX,
            to_s: u64::MAX,
        };
        recorder.event(Event::LevelStarted(trial));
        let change = (players.abs_diff(from) as f64 / players as f64).min(1.0);
        session
            .load(players as f64, session.scenario.load.ramp.0.mul_f64(change))
            .await;

        let span = if confirming {
            self.method.confirm
        } else {
            self.method.hold
        };
        trial.from_s = session.now().seconds().round() as u64 + WARM_UP_S;
        let mut ended_s = self.measure(trial, span, |_| false).await;
        // Some figures come once in a match, and a short hold may fall between them.
        if !confirming && lock(self.tracker).awaits_samples() {
            let has_samples = |tracker: &LevelTracker| !tracker.awaits_samples();
            ended_s = self.measure(trial, self.method.confirm, has_samples).await;
        }
        recorder.event_at(Time(ended_s * 1_000_000), Event::LevelEnded);
    }

    /// Measures for `span` from the trial's first second, or until there is `enough`. It gives the
    /// last second measured.
    async fn measure(
        &self,
        mut trial: Trial,
        span: Duration,
        enough: fn(&LevelTracker) -> bool,
    ) -> u64 {
        trial.to_s = trial.from_s + span.as_secs_f64().ceil() as u64;
        self.session.recorder.event(Event::LevelStarted(trial));
        let over = |_: &_, _| {
            let tracker = lock(self.tracker);
            tracker.complete_s() >= trial.to_s
                || tracker.is_hopeless()
                || tracker.spoiled.is_some()
                || enough(&tracker)
        };
        let limit = span + Duration::from_secs(WARM_UP_S + 1) + REPORTING;
        match self.session.until(limit, over).await {
            true => lock(self.tracker).complete_s().min(trial.to_s),
            false => trial.to_s,
        }
    }
}
