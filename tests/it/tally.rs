//! The one way in which a test may accept an inconclusive run: for a listed reason, once in ten runs.
//!
//! No run is ever repeated, and a wrong verdict always fails its test.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use drainproof::history::{Event, Record};

use crate::harness::{Run, Trial};

const INCONCLUSIVE: i32 = 3;

/// Why a run may rightly prove nothing.
#[derive(Clone, Copy, Debug)]
pub enum Excuse {
    /// The machine was too busy for the generator to keep time.
    Starved,
    /// A step stopped only pods that had no match.
    NothingExposed,
}

impl Excuse {
    fn holds(self, run: &Run) -> bool {
        let report = run.report();
        match self {
            Self::Starved => {
                let stalled = |record: &Record| matches!(record.event, Event::Stalled { .. });
                run.history().iter().any(stalled) || report["generator"]["saturated"] == true
            }
            Self::NothingExposed => {
                let mut steps = report["steps"].as_array().unwrap().iter();
                steps.any(|step| step["pods_stopped"] != 0 && step["exposed"] == 0)
            }
        }
    }
}

pub struct Tally {
    allowed: &'static [Excuse],
    /// For each run, its excuse if it was not decided.
    runs: Mutex<Vec<Option<Excuse>>>,
}

impl Default for Tally {
    fn default() -> Self {
        Self::allowing(&[Excuse::Starved])
    }
}

impl Tally {
    pub fn allowing(allowed: &'static [Excuse]) -> Self {
        let runs = Mutex::default();
        Self { allowed, runs }
    }

    /// Asserts that `run` exited with `code`, unless it is excused. Says whether it did.
    #[track_caller]
    pub fn decided(&self, run: &Run, code: i32) -> bool {
        let mut excuses = self.allowed.iter().copied();
        let excuse = excuses.find(|excuse| run.code == Some(INCONCLUSIVE) && excuse.holds(run));
        self.runs.lock().unwrap().push(excuse);
        if excuse.is_some() {
            println!("excused: {run}");
            return false;
        }
        run.exits(code);
        true
    }

    /// Asserts that nine runs in ten were decided.
    #[track_caller]
    pub fn finish(self) {
        let runs = self.runs.into_inner().unwrap();
        let excused = Vec::from_iter(runs.iter().flatten());
        let summary = format!("{} runs, with these excused: {excused:?}", runs.len());
        println!("{summary}");
        assert!(
            excused.len() * 10 <= runs.len(),
            "too few decided: {summary}"
        );
    }
}

#[test]
fn a_wrong_verdict_an_unlisted_reason_or_too_many_excuses_fail() {
    let forecast = |steps: &str| {
        let trial = Trial::subcommand("forecast", "load: {players: 30}\nforecast: {ceiling: 100}");
        trial.set(&format!("steps={steps}")).run()
    };
    let passed = forecast("[rollout]");
    let failed = forecast("[kill]");
    let unexposed = forecast("[load: 0, hold: 1m, scale: 1]");
    let accepts = |allowed, passes: usize, last: &Run| {
        let count = || {
            let tally = Tally::allowing(allowed);
            for run in std::iter::repeat_n(&passed, passes).chain([last]) {
                tally.decided(run, 0);
            }
            tally.finish();
        };
        catch_unwind(AssertUnwindSafe(count)).is_ok()
    };
    assert!(accepts(&[Excuse::NothingExposed], 9, &unexposed));
    assert!(!accepts(&[Excuse::NothingExposed], 8, &unexposed));
    assert!(!accepts(&[Excuse::Starved], 9, &unexposed));
    assert!(!accepts(&[Excuse::NothingExposed], 9, &failed));
}
