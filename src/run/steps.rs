//! Drives the sequencer in real time, against the swarm and the fleet.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::sleep;

use super::Error;
use super::sequencer::{Condition, Driver, Next, Sequencer};
use super::session::{POLL, Session};
use crate::fleet::{Fleet, exec};
use crate::history::{Event, StepId};
use crate::scenario::{Action, Disruption};
use crate::verdict::completed_matches;

/// A match is listed for a `run` step this long after its result. The history is on disk by then,
/// and a server that saves a match just after it has announced the result has done so.
const SETTLE: Duration = Duration::from_secs(1);

/// A step that is done, and how its command failed if it did.
type Done = (StepId, Option<String>);

struct RealTime<'a> {
    session: &'a Session<'a>,
    disruptions: FuturesUnordered<LocalBoxFuture<'a, Result<Done, Error>>>,
    done: HashSet<StepId>,
}

pub async fn play(session: &Session<'_>, fail_fast: bool) -> Result<(), Error> {
    let mut driver = RealTime {
        session,
        disruptions: FuturesUnordered::new(),
        done: HashSet::new(),
    };
    let (scenario, timing) = (session.scenario, session.timing());
    let mut sequencer = Sequencer::start(scenario, timing, session.now(), &mut driver);
    while !(fail_fast && session.holds(Condition::Failed)) {
        let pause = match sequencer.advance(session.now(), &mut driver) {
            Next::Now => Duration::ZERO,
            Next::Later => POLL,
            Next::Never => return Ok(()),
        };
        tokio::select! {
            biased;
            Some(done) = driver.disruptions.next() => match done? {
                (step, None) => _ = driver.done.insert(step),
                (step, Some(why)) => {
                    session.recorder.event(Event::StepFailed { step, why });
                    return Ok(());
                }
            },
            () = sleep(pause) => {}
        }
    }
    session.recorder.event(Event::StepsGivenUp);
    Ok(())
}

impl<'a> Driver<'a> for RealTime<'a> {
    fn record(&mut self, event: Event) {
        self.session.recorder.event(event);
    }

    fn holds(&self, condition: Condition) -> bool {
        self.session.holds(condition)
    }

    fn set_load(&mut self, to: f64, over: Duration) {
        self.session.swarm.set_load(to, over);
    }

    fn replicas(&self, step: StepId) -> u32 {
        let aimed = aimed(self.session, step);
        let fleet = aimed.as_deref().or(self.session.fleet);
        fleet.map_or(0, |fleet| fleet.replicas())
    }

    fn timeout(&self, step: StepId, disruption: &Disruption) -> Duration {
        let aimed = aimed(self.session, step);
        let fleet = aimed.as_deref().or(self.session.fleet);
        fleet.map_or(exec::PATIENCE, |fleet| fleet.timeout(disruption))
    }

    fn begin(&mut self, step: StepId, disruption: &'a Disruption) {
        let done =
            disrupt(self.session, step, disruption).map(move |done| done.map(|()| (step, None)));
        self.disruptions.push(done.boxed_local());
    }

    fn run(&mut self, step: StepId, command: &'a [String]) -> Option<Duration> {
        let done = run(self.session, step, command).map(move |how| Ok((step, how?)));
        self.disruptions.push(done.boxed_local());
        Some(exec::PATIENCE)
    }

    fn is_done(&mut self, step: StepId) -> bool {
        self.done.contains(&step)
    }

    fn waiting_for(&self, step: StepId) -> String {
        match (
            self.session.fleet,
            &self.session.scenario.steps[step.0].action,
        ) {
            (Some(fleet), Action::Disrupt(_)) => fleet.waiting_for(),
            _ => "its command was still running".into(),
        }
    }
}

/// Carries out a `run` step, and says how its command failed if it did.
async fn run(
    session: &Session<'_>,
    step: StepId,
    command: &[String],
) -> Result<Option<String>, Error> {
    let (folder, until) = (std::path::absolute(session.folder)?, session.now());
    let list = folder.join(format!("completed-{}.txt", step.0 + 1));
    sleep(SETTLE).await;
    let ids = tokio::task::spawn_blocking(move || completed_matches(&folder, until)).await??;
    let lines = ids.iter().map(|id| id.0.replace('\n', "\\n") + "\n");
    std::fs::write(&list, lines.collect::<String>())
        .map_err(|error| format!("cannot write {}: {error}", list.display()))?;
    let mut env = session.fleet.map_or(Vec::new(), |fleet| fleet.variables());
    env.push(("DRAINPROOF_MATCHES".into(), list.display().to_string()));
    let context = exec::Context::new(session.scenario, session.folder)?;
    Ok(exec::failure(command, env, &context, "run.log").await)
}

/// The fleet as a step that names its workload sees it.
fn aimed(session: &Session<'_>, step: StepId) -> Option<Box<dyn Fleet>> {
    let workload = session.scenario.steps[step.0].workload.as_ref()?;
    session.fleet?.aimed_at(workload)
}

async fn disrupt(
    session: &Session<'_>,
    step: StepId,
    disruption: &Disruption,
) -> Result<(), Error> {
    let aimed = aimed(session, step);
    match (aimed.as_deref().or(session.fleet), disruption) {
        (Some(fleet), _) => fleet.disrupt(disruption).await,
        (None, Disruption::Exec(command)) => {
            let context = exec::Context::new(session.scenario, session.folder)?;
            exec::run(command, Vec::new(), &context).await
        }
        (None, _) => Err("only an `exec` step works without a `fleet`".into()),
    }
}
