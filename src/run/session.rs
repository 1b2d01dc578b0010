//! A run from start to clean-up, around whatever is done in the middle of it.

use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::journal::Journal;
use super::sequencer::{Condition, Timing};
use super::site::Site;
use super::{Error, FinishedRun, Options, folder, signals};
use crate::bot;
use crate::fleet::{Fleet, exec};
use crate::history::{Event, Recorder, RunEnd, Time};
use crate::report::progress::Progress;
use crate::scenario::Scenario;
use crate::swarm::{Demand, Phase, Rules, Swarm};
use crate::verdict::{LiveView, judge_stored};

/// How often a wait looks at the live view.
pub(super) const POLL: Duration = Duration::from_millis(25);
/// Players see a pod die before its fleet does. So that the last loss of a run gets its cause, the
/// fleet is watched for this much longer.
const EXIT_SEEN: Duration = Duration::from_millis(1500);
/// With no match live for this long, whoever is still queued has nobody to play with. It is more
/// than two of the workers' batches.
const QUIET: Duration = Duration::from_millis(500);
/// Leaving a queue and closing a socket take a few seconds at most.
const LEAVING: Duration = Duration::from_secs(10);

/// A fleet that is ready, and a swarm that waits for a load.
pub struct Session<'a> {
    pub scenario: &'a Scenario,
    pub rules: &'a Rules,
    pub swarm: &'a Swarm,
    pub fleet: Option<&'a dyn Fleet>,
    pub recorder: Recorder,
    pub folder: &'a Path,
    journal: &'a Journal,
}

impl Session<'_> {
    pub fn now(&self) -> Time {
        self.recorder.clock().now()
    }

    /// Reads the run as it stands.
    pub fn look<T>(&self, at: impl FnOnce(&LiveView) -> T) -> T {
        self.journal.look(at)
    }

    /// Waits for a condition, and says whether it came about within `limit`.
    pub async fn until(&self, limit: Duration, met: impl Fn(&LiveView, Time) -> bool) -> bool {
        let wait = async {
            while !self.look(|watch| met(watch, self.now())) {
                sleep(POLL).await;
            }
        };
        timeout(limit, wait).await.is_ok()
    }

    pub(super) fn timing(&self) -> Timing {
        Timing {
            length: self.rules.bot.length,
            overdue: self.rules.overdue(),
            silence: self.rules.silence,
            queue_timeout: self.rules.queue_timeout,
        }
    }

    pub(super) fn holds(&self, condition: Condition) -> bool {
        let allowed_losses = self.scenario.expect.lost_matches;
        self.look(|live| condition.holds(live, self.now(), allowed_losses))
    }

    /// Moves the load, and returns when the ramp is over and the players have had time to sit down.
    pub async fn load(&self, to: f64, over: Duration) {
        self.swarm.set_load(to, over);
        let (timing, ramp_end) = (self.timing(), self.now() + over);
        while !timing.is_loaded(to, ramp_end, self.now(), |condition| self.holds(condition)) {
            sleep(POLL).await;
        }
    }

    /// Lets every match finish, including one that forms as its players are told to go home.
    async fn wind_down(&self) {
        self.recorder.event(Event::WindDown);
        self.swarm.enter(Phase::WindingDown);
        let longest = self.rules.longest_attempt();
        let idle_for = |quiet| {
            let soonest = self.now() + quiet;
            self.until(longest, move |watch, now| {
                now >= soonest && watch.is_idle(now, quiet)
            })
        };
        let dismiss = async {
            if idle_for(QUIET).await {
                self.swarm.enter(Phase::Dismissed);
                idle_for(LEAVING).await;
            }
        };
        tokio::select! {
            () = dismiss => {}
            () = self.swarm.ended() => {}
        }
        if self.fleet.is_some() && self.look(LiveView::lost) > 0 {
            sleep(EXIT_SEEN).await;
        }
    }

    async fn follow_endpoints(&self) {
        match (&self.scenario.bot.url, self.fleet) {
            (None, Some(fleet)) => {
                let mut endpoints = fleet.endpoints();
                endpoints.mark_changed();
                while endpoints.changed().await.is_ok() {
                    self.swarm
                        .set_endpoints(endpoints.borrow_and_update().clone());
                }
                // Endpoints that never change have no sender.
                self.swarm.set_endpoints(endpoints.borrow().clone());
            }
            (url, _) => self.swarm.set_endpoints(Vec::from_iter(url.clone())),
        }
        pending().await
    }

    async fn fleet_failure(&self) -> String {
        match self.fleet {
            Some(fleet) => fleet.failure().await,
            None => pending().await,
        }
    }

    async fn play(
        &self,
        body: impl AsyncFnOnce(&Session) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let play = async {
            let played = body(self).await;
            self.wind_down().await;
            played
        };
        tokio::select! {
            biased;
            failure = self.swarm.failure() => Err(failure.into()),
            why = self.fleet_failure() => Err(why.into()),
            () = self.follow_endpoints() => Ok(()),
            played = play => played,
        }
    }
}

fn demand(scenario: &Scenario, options: &Options) -> Result<Demand, Error> {
    Ok(Demand {
        rules: Rules {
            probe: options.probe,
            ..Rules::new(scenario, bot::Spec::new(scenario)?)
        },
        players: scenario.most_players().max(options.most_players),
    })
}

/// Makes every check that comes before a run, and says what the run would do.
pub async fn dry_run(scenario: &Scenario) -> Result<String, Error> {
    let site = Site::check(scenario, &demand(scenario, &Options::default())?).await?;
    Ok(site.describe(scenario))
}

/// Starts the fleet and the swarm, does `body`, winds down, cleans up, and judges the history.
///
/// It writes no report. An error that comes once the history has begun is in the judgement.
pub async fn conduct(
    scenario: &Scenario,
    options: Options,
    body: impl AsyncFnOnce(&Session) -> Result<(), Error>,
) -> Result<FinishedRun, Error> {
    if scenario.first_load() == 0.0 {
        return Err(
            "`forecast.curve` is only for `forecast`; give `load` to play this scenario".into(),
        );
    }
    let demand = demand(scenario, &options)?;
    let site = Site::check(scenario, &demand).await?;
    let interruption = signals::interruption()?;
    let folder = folder::create(options.out.as_deref(), &scenario.name)?;
    let plan = scenario.plan(jiff::Timestamp::now());
    let journal = Journal::begin(&folder, plan, options.taps)?;
    let view = journal.clone();
    let progress = (!options.probe).then(|| Progress::start(move || view.look(LiveView::snapshot)));

    let mut started = Started::default();
    let mut end = tokio::select! {
        biased;
        () = interruption.cancelled() => RunEnd::Interrupted,
        failure = journal.maintain() => RunEnd::Error(failure.to_string()),
        played = started.play(site, scenario, &demand, &journal, &folder, body) => {
            played.map_or_else(|error| RunEnd::Error(error.to_string()), |()| RunEnd::Finished)
        }
    };
    if let (RunEnd::Interrupted, Some(progress)) = (&end, &progress) {
        progress.say("Stopping and cleaning up. Press Ctrl-C again to quit at once.");
    }
    if let Err(error) = started.stop().await {
        end = RunEnd::Error(match end {
            RunEnd::Error(first) => format!("{first}; and then {error}"),
            _ => error.to_string(),
        });
    }
    if let RunEnd::Error(error) = &mut end {
        *error = scenario.secrets.scrub(error);
    }
    let stored = journal.end(end);
    drop((progress, started, journal));
    let mut judgement = judge_stored(&folder)?;
    judgement.error = stored
        .err()
        .map(|error| error.to_string())
        .or(judgement.error);
    Ok(FinishedRun { folder, judgement })
}

/// What has been started, and so must be stopped.
#[derive(Default)]
struct Started {
    fleet: Option<Arc<dyn Fleet>>,
    swarm: Option<Swarm>,
}

impl Started {
    async fn play(
        &mut self,
        site: Site,
        scenario: &Scenario,
        demand: &Demand,
        journal: &Journal,
        folder: &Path,
        body: impl AsyncFnOnce(&Session) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let recorder = journal.recorder();
        let workers = site.start(scenario, recorder.clone(), folder, &mut self.fleet);
        let swarm = Swarm::start(demand, workers.await?, recorder.clone()).await?;
        let session = Session {
            scenario,
            rules: &demand.rules,
            swarm: self.swarm.insert(swarm),
            fleet: self.fleet.as_deref(),
            recorder,
            folder,
            journal,
        };
        session.play(body).await
    }

    async fn stop(&self) -> Result<(), Error> {
        if let Some(swarm) = &self.swarm {
            swarm.stop().await;
        }
        exec::wait_for_interrupted().await;
        match &self.fleet {
            Some(fleet) => fleet.stop().await,
            None => Ok(()),
        }
    }
}
