//! Takes a scenario's steps in order, each at a moment when it can prove something.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::{Error, Session};
use crate::fleet::exec;
use crate::history::{Event, StepId, StepKind};
use crate::scenario::{Action, Disruption, Step};
use crate::verdict::Watch;

/// Why no more steps are taken.
enum Halt {
    /// A step ran out of time, which the history records.
    Unfinished,
    Error(Error),
}

pub async fn play(session: &Session<'_>, fail_fast: bool) -> Result<(), Error> {
    let scenario = session.scenario;
    let steps = async {
        (session.load(scenario.first_load(), scenario.load.ramp.0)).await;
        session.recorder.event(Event::RampEnded);
        in_order(session).await
    };
    let failed = session.until(Duration::MAX, |watch, _| has_failed(session, watch));
    tokio::select! {
        steps = steps => match steps {
            Err(Halt::Error(error)) => Err(error),
            Ok(()) | Err(Halt::Unfinished) => Ok(()),
        },
        _ = failed, if fail_fast => {
            session.recorder.event(Event::StepsGivenUp);
            Ok(())
        }
    }
}

fn has_failed(session: &Session, watch: &Watch) -> bool {
    watch.lost() > session.scenario.expect.lost_matches
}

async fn in_order(session: &Session<'_>) -> Result<(), Halt> {
    let mut unawaited = FuturesUnordered::new();
    for (index, step) in session.scenario.steps.iter().enumerate() {
        let kind = alongside(&mut unawaited, prepare(session, step)).await?;
        let taking = take(session, StepId(index), step, kind);
        if step.wait {
            alongside(&mut unawaited, taking).await??;
        } else {
            unawaited.push(taking);
        }
    }
    while let Some(taken) = unawaited.next().await {
        taken?;
    }
    Ok(())
}

/// Awaits `work` while the steps that nobody waits for go on. They come first, to keep the order.
async fn alongside<T>(
    unawaited: &mut FuturesUnordered<impl Future<Output = Result<(), Halt>>>,
    work: impl Future<Output = T>,
) -> Result<T, Halt> {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            biased;
            Some(taken) = unawaited.next() => taken?,
            done = &mut work => return Ok(done),
        }
    }
}

/// Before a step that removes pods, waits for young matches to be live.
async fn prepare(session: &Session<'_>, step: &Step) -> StepKind {
    let kind = (step.action).kind(session.fleet.map_or(0, |fleet| fleet.replicas()));
    // The autoscaler chooses its own moment, which a wait here could miss.
    if kind.removes_pods() && !matches!(step.action, Action::Disrupt(Disruption::AwaitScaleIn)) {
        (session.until(session.rules.bot.length, Watch::has_young_matches)).await;
    }
    kind
}

async fn take(session: &Session<'_>, id: StepId, step: &Step, kind: StepKind) -> Result<(), Halt> {
    let secrets = &session.scenario.secrets;
    session.recorder.event(Event::StepStarted {
        step: id,
        kind,
        label: secrets.scrub(&step.action.to_string()),
    });
    let mut unfinished = None;
    match &step.action {
        Action::Hold(span) => sleep(span.0).await,
        Action::Load { to, over } => session.load(*to, over.0).await,
        Action::Disrupt(disruption) => {
            unfinished = (disrupt(session, step, disruption).await).map_err(Halt::Error)?;
        }
    }
    session.recorder.event(Event::StepEnded {
        step: id,
        unfinished: unfinished.as_deref().map(|why| secrets.scrub(why)),
    });
    if unfinished.is_some() {
        return Err(Halt::Unfinished);
    }
    if let Action::Disrupt(_) = step.action {
        // The tier must show that it still works before the next step can mend or break it.
        let (ended, rules) = (session.now(), session.rules);
        // A run that has failed waits less, but long enough not to accuse a tier that still works.
        let fair_chance = ended + rules.bot.length + rules.silence;
        let shown = |watch: &Watch, now| {
            watch.has_match_since(ended) || (now >= fair_chance && has_failed(session, watch))
        };
        session
            .until(rules.overdue() + rules.queue_timeout, shown)
            .await;
    }
    Ok(())
}

/// If the step runs out of time, gives what it was still waiting for.
async fn disrupt(
    session: &Session<'_>,
    step: &Step,
    disruption: &Disruption,
) -> Result<Option<String>, Error> {
    let Some(fleet) = session.fleet else {
        let Disruption::Exec(command) = disruption else {
            return Err(format!("`{}` needs a `fleet`", step.action).into());
        };
        let context = exec::Context::new(session.scenario, session.folder)?;
        let limit = step.timeout.map_or(exec::PATIENCE, |span| span.0);
        return match timeout(limit, exec::run(command, Vec::new(), &context)).await {
            Ok(done) => done.map(|()| None),
            Err(_) => Ok(Some(format!(
                "after {limit:.0?}, its command was still running"
            ))),
        };
    };
    let limit = (step.timeout).map_or_else(|| fleet.timeout(disruption), |span| span.0);
    // It must outlive the deadline, for the fleet to say what it was waiting for.
    let mut disrupting = fleet.disrupt(disruption);
    match timeout(limit, &mut disrupting).await {
        Ok(done) => done.map(|()| None),
        Err(_) => Ok(Some(format!("after {limit:.0?}, {}", fleet.waiting_for()))),
    }
}
