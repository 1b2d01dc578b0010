//! A scenario played in virtual time, with no sockets, on the scaling, rollout and verdict code of a
//! real run.
//!
//! It takes the server to be sound: a pod that is told to stop takes no more matches, and exits when
//! it is empty. Every match lasts `match.length`. Time moves in ticks that divide that length, and
//! the matches that form on a pod in one tick move together.

mod advice;
mod curve;
mod fleet;
mod play;
mod queue;
mod setup;

use crate::fleet::model::PodId;
use crate::history::{Event, Measure, Metric, PodEvent, Record, RunEnd, Time};
use crate::scenario::Scenario;

use setup::Setup;

/// Something that keeps a scenario from being forecast. It says what to change.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// Where a forecast's history goes. The trials behind its advice keep none.
struct Log<'a>(Option<&'a mut dyn FnMut(Record)>);

impl Log<'_> {
    fn record(&mut self, at: Time, event: impl FnOnce() -> Event) {
        if let Some(sink) = &mut self.0 {
            sink(Record {
                at,
                shard: None,
                event: event(),
            });
        }
    }

    fn pod(&mut self, at: Time, id: PodId, change: PodEvent) {
        self.record(at, || Event::Pod {
            pod: id.name(),
            change,
        });
    }
}

/// Checks a scenario, and finds the size that its fleet starts at.
pub fn prepare(scenario: &Scenario) -> Result<Setup<'_>, Error> {
    let mut setup = Setup::new(scenario)?;
    setup.start = play::settled(&setup, setup.start.clone())?;
    Ok(setup)
}

/// Plays the scenario, and hands its whole history to `sink`.
pub fn forecast(setup: &Setup, sink: &mut dyn FnMut(Record)) -> Result<(), Error> {
    let mut plan = setup.scenario.plan(jiff::Timestamp::now());
    plan.simulated = true;
    plan.min_length = Default::default();
    // There is no network here and no bot, so a bound on what they measure is neither met nor missed.
    plan.expectations.retain(|bound| {
        use Metric::{Disconnects, Latency, Refusals, Uptime};
        matches!(
            bound.metric,
            Latency(Measure::TimeToMatch, _) | Uptime | Disconnects | Refusals
        )
    });
    let mut log = Log(Some(sink));
    log.record(Time::ZERO, || Event::RunStarted(Box::new(plan)));
    let results = match play::play(setup, setup.start.clone(), play::Mode::Record, &mut log) {
        Ok(results) => results,
        Err(error) => {
            log.record(Time::ZERO, || {
                Event::RunEnded(RunEnd::Error(error.to_string()))
            });
            return Err(error);
        }
    };
    let summary = advice::summary(setup, &results);
    log.record(results.end, || Event::ForecastSummary(Box::new(summary)));
    log.record(results.end, || Event::RunEnded(RunEnd::Finished));
    Ok(())
}
