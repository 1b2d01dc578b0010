//! One metric of an HPA or one trigger of a ScaledObject: how it is read, and what it asks for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use super::calendar::{self, Cron};
use super::hpa::{Counts, Hpa, PodValues};
use super::promql::{self, Query};
use super::view::View;
use crate::manifest::Document;
use crate::manifest::autoscaling::{Metric, MetricKind, TargetKind, Trigger};
use crate::manifest::workload::NoRequest;
use crate::scenario::Gauges;

/// Why a metric or a trigger cannot be played.
#[derive(Debug, thiserror::Error)]
pub enum Unmodelled {
    #[error("drainproof does not model the {0:?} metric `{1}`")]
    Metric(MetricKind, String),
    #[error("drainproof models the prometheus, cron and cpu triggers, not `{0}`")]
    Trigger(String),
    #[error("drainproof models the CPU of the game's container, not that of `{0}`")]
    Container(String),
    #[error(
        "utilization is a share of `resources.requests.cpu`; give the workload's manifest, with that above 0"
    )]
    Utilization,
    #[error(transparent)]
    Request(#[from] NoRequest),
    #[error(transparent)]
    Query(#[from] promql::Error),
    #[error(transparent)]
    Calendar(#[from] calendar::Error),
}

/// Why a signal asks for no count.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unread {
    #[error(transparent)]
    Query(#[from] promql::Error),
    #[error("the query gave no value")]
    Empty,
    #[error("no pod reports the metric")]
    NoPod,
}

#[derive(Clone, Debug)]
pub enum Source {
    Query {
        query: Query,
        empty_is_zero: bool,
    },
    /// The sum of these series.
    External(Query),
    Cron {
        window: Box<[Cron; 2]>,
        replicas: f64,
    },
    /// A gauge on each pod.
    Gauge(Query),
    /// With a request, in thousandths of a core, it is read as a percentage of that.
    Cpu {
        request: Option<f64>,
    },
}

#[derive(Clone, Debug)]
pub enum Reading {
    Total(f64),
    /// By pod, in the unit of the target.
    PerPod(BTreeMap<u64, f64>),
}

#[derive(Clone, Debug)]
pub struct Signal {
    pub source: Source,
    pub kind: TargetKind,
    /// In thousandths, or in percent for `Utilization`.
    pub target: f64,
    /// KEDA takes a value above this as a reason to run any pod at all.
    pub activation: f64,
    /// Whether the HPA gets the reading of KEDA's last poll.
    pub cached: bool,
    /// Reads in a row that failed.
    pub failures: u32,
    readings: VecDeque<(Duration, Result<Reading, Unread>)>,
}

impl Signal {
    fn new(source: Source, kind: TargetKind, target: f64) -> Self {
        Self {
            source,
            kind,
            target,
            activation: 0.0,
            cached: false,
            failures: 0,
            readings: VecDeque::new(),
        }
    }

    pub fn of_metric(metric: &Metric, workload: Option<&Document>) -> Result<Self, Unmodelled> {
        let query = || Query::of_metric(&metric.name, &metric.selector);
        let source = match metric.kind {
            _ if metric.is_resource() && metric.name == "cpu" => Source::cpu(metric, workload)?,
            MetricKind::Pods => Source::Gauge(query()?),
            MetricKind::External => Source::External(query()?),
            other => return Err(Unmodelled::Metric(other, metric.name.clone())),
        };
        Ok(Self::new(source, metric.target_kind, metric.target))
    }

    /// The trigger has passed admission.
    pub fn of_trigger(trigger: &Trigger, workload: Option<&Document>) -> Result<Self, Unmodelled> {
        if let Some(metric) = trigger.resource() {
            return Self::of_metric(&metric, workload);
        }
        let text = |key| trigger.get(key).unwrap_or("");
        let number = |key| trigger.number(key).unwrap_or(0.0);
        let (source, target) = match trigger.kind.as_str() {
            "prometheus" => {
                let query = Query::new(text("query"))?;
                let empty_is_zero = !text("ignoreNullValues").eq_ignore_ascii_case("false");
                (
                    Source::Query {
                        query,
                        empty_is_zero,
                    },
                    number("threshold"),
                )
            }
            "cron" => {
                let cron = |key| Cron::new(text(key), calendar::zone(text("timezone"))?);
                let window = Box::new([cron("start")?, cron("end")?]);
                let replicas = number("desiredReplicas");
                (Source::Cron { window, replicas }, 1.0)
            }
            other => return Err(Unmodelled::Trigger(other.into())),
        };
        Ok(Self {
            activation: number("activationThreshold"),
            cached: trigger.use_cached_metrics,
            ..Self::new(
                source,
                trigger.metric_type.unwrap_or_default(),
                target * 1e3,
            )
        })
    }

    /// Measures now. Readings older than the one that `lag` would choose are dropped.
    pub fn sample(
        &mut self,
        now: Duration,
        date: Timestamp,
        lag: Duration,
        view: &View,
        gauges: &Gauges,
    ) {
        let lag = if matches!(self.source, Source::Cron { .. }) {
            Duration::ZERO
        } else {
            lag
        };
        let reading = self.source.read(date, view, gauges);
        self.readings.push_back((now, reading));
        while self.readings.get(1).is_some_and(|(at, _)| *at + lag <= now) {
            self.readings.pop_front();
        }
        let failed = self.reading().is_err();
        self.failures = if failed { self.failures + 1 } else { 0 };
    }

    pub fn reading(&self) -> Result<&Reading, Unread> {
        let (_, reading) = self.readings.front().ok_or(Unread::Empty)?;
        reading.as_ref().map_err(Unread::clone)
    }

    /// The count that this signal asks for, and why.
    pub fn propose(&self, hpa: &Hpa, view: &View, counts: Counts) -> Result<(u32, String), Unread> {
        let by_pod = match self.reading()? {
            Reading::PerPod(by_pod) => by_pod,
            Reading::Total(total) => {
                let replicas =
                    hpa.propose_total((total * 1e3).trunc(), self.kind, self.target, counts);
                let each = if self.kind == TargetKind::Value {
                    ""
                } else {
                    " a pod"
                };
                let why = match &self.source {
                    Source::Query { query, .. } | Source::External(query) => {
                        format!("{query} is {total:.0} against {}{each}", self.target / 1e3)
                    }
                    _ if *total > 0.0 => "the cron window is open".into(),
                    _ => "the cron window is closed".into(),
                };
                return Ok((replicas, why));
            }
        };
        let is_cpu = matches!(self.source, Source::Cpu { .. });
        let mut pods = PodValues::default();
        for pod in view.live() {
            match by_pod.get(&pod.id) {
                _ if !pod.running || (is_cpu && !pod.ready) => pods.set_aside += 1,
                Some(&value) => pods.values.push(value),
                None => pods.missing += 1,
            }
        }
        let mean = pods.values.iter().sum::<f64>() / pods.values.len() as f64;
        let (assumed, why) = match (&self.source, self.kind) {
            (Source::Gauge(name), _) => (
                self.target,
                format!(
                    "{name} averages {:.1} against {}",
                    mean / 1e3,
                    self.target / 1e3
                ),
            ),
            (_, TargetKind::Utilization) => (
                self.target.max(100.0),
                format!(
                    "CPU is at {mean:.0}% of its request against {}%",
                    self.target
                ),
            ),
            _ => (
                self.target,
                format!("CPU averages {mean:.0}m against {}m", self.target),
            ),
        };
        let replicas = hpa.propose_per_pod(&pods, self.target, assumed, counts.wanted);
        Ok((replicas.ok_or(Unread::NoPod)?, why))
    }
}

impl Source {
    /// Only the game's container is known to use any.
    fn cpu(metric: &Metric, workload: Option<&Document>) -> Result<Self, Unmodelled> {
        let pod = workload.and_then(|it| it.pod().ok()).unwrap_or_default();
        let game = workload.and_then(|it| pod.containers.get(it.game_container(&pod)));
        let container = metric.container.as_deref();
        if let Some((named, _)) = container
            .zip(game)
            .filter(|(named, game)| game.name != *named)
        {
            return Err(Unmodelled::Container(named.into()));
        }
        if metric.target_kind != TargetKind::Utilization {
            return Ok(Self::Cpu { request: None });
        }
        match game.map(|_| pod.request("cpu", container)).transpose()? {
            request @ Some(1.0..) => Ok(Self::Cpu { request }),
            _ => Err(Unmodelled::Utilization),
        }
    }

    fn read(&self, date: Timestamp, view: &View, gauges: &Gauges) -> Result<Reading, Unread> {
        Ok(match self {
            Self::Query {
                query,
                empty_is_zero,
            } => {
                let value = query.value(view, gauges)?.filter(|value| value.is_finite());
                Reading::Total(
                    value
                        .or(empty_is_zero.then_some(0.0))
                        .ok_or(Unread::Empty)?,
                )
            }
            Self::External(query) => {
                let values = query.series(view, gauges)?.into_iter().map(|one| one.1);
                Reading::Total(values.reduce(|a, b| a + b).ok_or(Unread::Empty)?)
            }
            Self::Cron { window, replicas } => {
                let [start, end] = window.each_ref().map(|cron| cron.after(date));
                Reading::Total(if end.is_some() && end <= start {
                    *replicas
                } else {
                    0.0
                })
            }
            Self::Gauge(query) => {
                let mut by_pod = BTreeMap::new();
                for (pod, value) in query.series(view, gauges)? {
                    *by_pod.entry(pod.ok_or(Unread::NoPod)?).or_default() += value * 1e3;
                }
                Reading::PerPod(by_pod)
            }
            Self::Cpu { request } => {
                let unit = request.map_or(1e3, |request| 1e5 / request);
                Reading::PerPod(
                    view.live()
                        .filter_map(|pod| Some((pod.id, pod.cpu_cores? * unit)))
                        .collect(),
                )
            }
        })
    }
}
