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
use crate::fleet::exec;
use crate::history::{Event, StepId};
use crate::scenario::Disruption;

struct RealTime<'a> {
    session: &'a Session<'a>,
    disruptions: FuturesUnordered<LocalBoxFuture<'a, Result<StepId, Error>>>,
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
            Some(step) = driver.disruptions.next() => {
                driver.done.insert(step?);
            }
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

    fn replicas(&self) -> u32 {
        self.session.fleet.map_or(0, |fleet| fleet.replicas())
    }

    fn timeout(&self, disruption: &Disruption) -> Duration {
        let fleet = self.session.fleet;
        fleet.map_or(exec::PATIENCE, |fleet| fleet.timeout(disruption))
    }

    fn begin(&mut self, step: StepId, disruption: &'a Disruption) {
        let done = disrupt(self.session, disruption).map(move |done| done.map(|()| step));
        self.disruptions.push(done.boxed_local());
    }

    fn is_done(&mut self, step: StepId) -> bool {
        self.done.contains(&step)
    }

    fn waiting_for(&self, _: StepId) -> String {
        match self.session.fleet {
            Some(fleet) => fleet.waiting_for(),
            None => "its command was still running".into(),
        }
    }
}

async fn disrupt(session: &Session<'_>, disruption: &Disruption) -> Result<(), Error> {
    match (session.fleet, disruption) {
        (Some(fleet), _) => fleet.disrupt(disruption).await,
        (None, Disruption::Exec(command)) => {
            let context = exec::Context::new(session.scenario, session.folder)?;
            exec::run(command, Vec::new(), &context).await
        }
        (None, _) => Err("only an `exec` step works without a `fleet`".into()),
    }
}
