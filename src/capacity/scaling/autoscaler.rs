//! Any of the autoscalers, built from a scenario's manifests. A real run and a forecast both drive it.

use std::time::Duration;

use jiff::Timestamp;

use super::admission;
use super::agones::{self, Failure, Remote};
use super::horizontal::Horizontal;
use super::signal::Unread;
use super::view::{Choice, Moment, PodMetrics, View};
use crate::history::Time;
use crate::manifest::agones::{Aggregate, FleetAutoscalerSpec, FleetStatus, Policy, Store};
use crate::manifest::workload::BuildSpec;
use crate::manifest::{Document, Error, Kind};
use crate::scenario::{Autoscaling, Gauges, Scenario};

/// Thundernetes reacts to each change at once. This stands for that.
const BUILD_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Autoscaler {
    pub model: Model,
    settings: Autoscaling,
    seats: u32,
    /// The run's time and the date at which the autoscaler's own clock read zero.
    began: (Time, Timestamp),
    /// A calendar floor beside the manifests' own: from when, and how many pods.
    pub pre_warm: Option<(Time, u32)>,
    last_failure: Option<Unable>,
}

#[derive(Clone, Debug)]
pub enum Model {
    Horizontal(Box<Horizontal>),
    Fleet(Box<FleetAutoscaler>),
    /// A GameServerBuild.
    Build {
        spec: BuildSpec,
        due: Duration,
    },
}

#[derive(Clone, Debug)]
pub struct FleetAutoscaler {
    pub policy: Policy,
    pub(super) fleet: agones::Fleet,
    interval: Duration,
    due: Duration,
}

/// Why an autoscaler could not choose, which leaves the count as it is.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unable {
    #[error("unable to scale: {0}")]
    Signal(#[from] Unread),
    #[error("unable to scale: {0}")]
    Policy(#[from] Failure),
}

impl Autoscaler {
    /// None if nothing scales the fleet. `today` is the date unless the scenario sets one.
    pub fn new(scenario: &Scenario, today: Timestamp) -> Result<Option<Self>, Error> {
        let (manifests, settings) = (&scenario.manifests, scenario.autoscaling.clone());
        let date = settings.date.unwrap_or(today);
        for document in manifests.workload.iter().chain(&manifests.autoscaler) {
            if let Some(problem) = admission::problems(document, date).into_iter().next() {
                return Err(document.explain(problem.error));
            }
        }
        if let (Some(autoscaler), Some(workload)) = (&manifests.autoscaler, &manifests.workload)
            && let Some(problem) = admission::mismatch(autoscaler, workload)
        {
            return Err(autoscaler.explain(problem.error));
        }
        let model = match (&manifests.autoscaler, &manifests.workload) {
            (Some(document), _) if document.kind == Kind::FleetAutoscaler => {
                Model::Fleet(Box::new(FleetAutoscaler::new(scenario, document)?))
            }
            (Some(document), workload) => {
                Model::Horizontal(Box::new(Horizontal::new(document, workload.as_ref())?))
            }
            (None, Some(build)) if build.kind == Kind::GameServerBuild => Model::Build {
                spec: build.read_spec()?,
                due: Duration::ZERO,
            },
            _ => return Ok(None),
        };
        let seats = scenario.rules.seats;
        Ok(Some(Self {
            model,
            settings,
            seats,
            began: (Time::ZERO, date),
            pre_warm: None,
            last_failure: None,
        }))
    }

    /// Starts its clock at `time`, and its calendar this long before the scenario's date.
    pub fn begin(&mut self, time: Time, early: Duration) {
        self.began = (
            time,
            self.began.1.saturating_sub(early).unwrap_or(Timestamp::MIN),
        );
    }

    fn own_due(&self) -> Duration {
        match &self.model {
            Model::Horizontal(horizontal) => horizontal.due(),
            Model::Fleet(autoscaler) => autoscaler.due,
            Model::Build { due, .. } => *due,
        }
    }

    /// When [`step`](Self::step) is next to be called.
    pub fn due(&self) -> Time {
        self.began.0 + self.own_due().div_f64(self.settings.speedup)
    }

    /// The calendar's reading at `time`.
    pub fn date_at(&self, time: Time) -> Timestamp {
        let elapsed = time.since(self.began.0).mul_f64(self.settings.speedup);
        self.began
            .1
            .saturating_add(elapsed)
            .unwrap_or(Timestamp::MAX)
    }

    /// The longest that a scale-in should take to follow a fall in demand, in the run's time.
    pub fn reaction(&self) -> Duration {
        let own = match &self.model {
            Model::Horizontal(horizontal) => horizontal.reaction(),
            Model::Fleet(autoscaler) => autoscaler.interval * 2,
            Model::Build { .. } => BUILD_PERIOD,
        };
        (own + self.settings.metrics_lag.0).div_f64(self.settings.speedup)
    }

    /// Does what is due. It gives a choice only if the count is to change, and a failure only if it
    /// is not the same as last time.
    pub fn step(&mut self, view: &View, remote: &mut dyn Remote) -> Result<Option<Choice>, Unable> {
        let choice = self.choose(view, remote);
        let before = std::mem::replace(&mut self.last_failure, choice.clone().err());
        match choice {
            Err(why) if before.as_ref() == Some(&why) => Ok(None),
            choice => choice,
        }
    }

    fn choose(&mut self, view: &View, remote: &mut dyn Remote) -> Result<Option<Choice>, Unable> {
        // The time that was due, not the time of the call, so that lateness moves no window's edge.
        let (now, time) = (self.own_due(), self.due());
        let moment = Moment {
            now,
            date: self.began.1.saturating_add(now).unwrap_or(Timestamp::MAX),
            settings: &self.settings,
            warm_floor: self
                .pre_warm
                .filter(|&(from, _)| time >= from)
                .map(|(_, pods)| pods),
        };
        let busy = view.live().filter(|pod| is_allocated(pod)).count() as u32;
        let spared = |choice: Choice| Choice {
            replicas: choice
                .replicas
                .max(busy)
                .max(moment.warm_floor.unwrap_or(0)),
            ..choice
        };
        let choice = match &mut self.model {
            Model::Horizontal(horizontal) => horizontal.step(&moment, view)?,
            Model::Fleet(autoscaler) => {
                autoscaler.due += autoscaler.interval;
                autoscaler.observe(view, &self.settings.gauges, self.seats);
                match agones::evaluate(&autoscaler.policy, &autoscaler.fleet, moment.date, remote) {
                    Ok(decision) => {
                        let limited = if decision.limited {
                            "; limited by its bounds"
                        } else {
                            ""
                        };
                        let replicas = decision.replicas.clamp(0, u32::MAX.into()) as u32;
                        Some(spared(Choice::new(
                            replicas,
                            format!("{}{limited}", decision.why),
                        )))
                    }
                    Err(Failure::ScheduleInactive) => None,
                    Err(failure) => return Err(failure.into()),
                }
            }
            Model::Build { spec, due } => {
                let BuildSpec { standing_by, max } = *spec;
                *due += BUILD_PERIOD;
                let reason = format!(
                    "Thundernetes: {busy} active and {standing_by} standing by, within {max}"
                );
                Some(spared(Choice::new(
                    busy.saturating_add(standing_by).min(max),
                    reason,
                )))
            }
        };
        Ok(choice.filter(|choice| choice.replicas != view.replicas))
    }
}

fn is_allocated(pod: &PodMetrics) -> bool {
    pod.load.is_busy() == Some(true)
}

impl FleetAutoscaler {
    fn new(scenario: &Scenario, document: &Document) -> Result<Self, Error> {
        let spec: FleetAutoscalerSpec = document.read_spec()?;
        let workload = scenario.manifests.workload.as_ref();
        let metadata = |path| workload?.node.decode_at(path).ok()?;
        let fleet = agones::Fleet {
            name: document.text("spec.fleetName").unwrap_or("").to_owned(),
            namespace: document.namespace().to_owned(),
            labels: metadata("metadata.labels").unwrap_or_default(),
            annotations: metadata("metadata.annotations").unwrap_or_default(),
            spec: scenario.manifests.fleet_spec()?,
            ..agones::Fleet::default()
        };
        let mut policies = spec.policy.all().into_iter();
        if workload.is_none() && policies.any(|it| it.capacity().is_some()) {
            let why = "give the manifest of the Fleet too, for its counters and lists";
            return Err(document.error("spec.policy", why));
        }
        let interval = Duration::from_secs(spec.interval_seconds().into());
        Ok(Self {
            policy: spec.policy,
            fleet,
            interval,
            due: Duration::ZERO,
        })
    }

    /// A server that holds a player or a match is Allocated.
    fn observe(&mut self, view: &View, gauges: &Gauges, seats: u32) {
        let (fleet, seats) = (&mut self.fleet, f64::from(seats));
        let template = &fleet.spec.template.spec;
        fleet.status = FleetStatus {
            replicas: view.live().count() as i64,
            ready_replicas: view
                .live()
                .filter(|pod| pod.ready && !is_allocated(pod))
                .count() as i64,
            allocated_replicas: view.live().filter(|pod| is_allocated(pod)).count() as i64,
            ..FleetStatus::default()
        };
        for (store, key, fill) in template.all() {
            let counts_players = gauges.counts_players(store, key);
            let mut total = Aggregate::default();
            for pod in view.live() {
                let (players, matches) = (pod.load.players, pod.load.matches);
                let used = match counts_players {
                    true => players.or(matches.map(|matches| matches * seats)),
                    false => matches.or(players.map(|players| (players / seats).ceil())),
                };
                let count = (used.unwrap_or(0.0) as i64)
                    .saturating_add(fill.count)
                    .clamp(0, fill.capacity);
                total.count += count;
                total.capacity += fill.capacity;
                if is_allocated(pod) {
                    total.allocated_count += count;
                    total.allocated_capacity += fill.capacity;
                }
            }
            let totals = match store {
                Store::Counter => &mut fleet.status.counters,
                Store::List => &mut fleet.status.lists,
            };
            totals.insert(key.to_owned(), total);
        }
        // Empty servers are alike, so their order does not matter.
        let deletable = fleet.status.replicas - fleet.status.allocated_replicas;
        fleet.deletable.resize(deletable as usize, template.clone());
    }
}
