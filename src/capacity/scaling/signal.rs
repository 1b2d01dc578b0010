//! One metric of an HPA or one trigger of a ScaledObject: how it is read, and what it asks for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use super::calendar::{self, Cron};
use super::hpa::{Counts, Hpa, PodValues};
use super::promql::Query;
use super::view::{PodMetrics, View};
use crate::manifest::Quantity;
use crate::manifest::autoscaling::{MetricKind, MetricSpec, TargetKind, Trigger};
use crate::scenario::Gauges;

#[derive(Clone, Debug)]
pub enum Source {
    Query {
        query: Query,
        text: String,
        empty_is_zero: bool,
    },
    Cron {
        window: Box<[Cron; 2]>,
        replicas: f64,
    },
    /// A gauge on each pod.
    Gauge(String),
    /// With a request, in thousandths of a core, it is read as a percentage of that.
    Cpu { request: Option<f64> },
}

#[derive(Clone, Debug)]
pub enum Reading {
    Total(f64),
    /// By pod, in the unit of the target.
    PerPod(BTreeMap<u64, f64>),
    Failed(String),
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
    readings: VecDeque<(Duration, Reading)>,
}

impl Signal {
    pub fn new(source: Source, kind: TargetKind, target: f64) -> Self {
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

    pub fn cpu(kind: TargetKind, target: f64, request: Option<Quantity>) -> Result<Self, String> {
        let request = request
            .map(|request| request.0)
            .filter(|&request| request > 0.0);
        let request = match kind {
            TargetKind::Utilization => Some(request.ok_or(
                "utilization is a share of `resources.requests.cpu`; give the workload's manifest, with that set",
            )?),
            _ => None,
        };
        Ok(Self::new(Source::Cpu { request }, kind, target))
    }

    pub fn of_metric(metric: &MetricSpec, cpu_request: Option<Quantity>) -> Result<Self, String> {
        let block = metric.source().ok_or("its block is missing")?;
        let (name, kind) = (block.name(), block.target.kind);
        let target = block.target.amount().ok_or("its target is missing")?;
        let source = match metric.kind {
            _ if metric.is_resource() && name == "cpu" => {
                return Self::cpu(kind, target, cpu_request);
            }
            MetricKind::Pods => Source::Gauge(name.to_owned()),
            MetricKind::External => Source::query(&format!("sum({name})"), false)?,
            other => {
                return Err(format!(
                    "drainproof does not model the {other:?} metric `{name}`"
                ));
            }
        };
        Ok(Self::new(source, kind, target))
    }

    /// The trigger has passed admission.
    pub fn of_trigger(trigger: &Trigger, cpu_request: Option<Quantity>) -> Result<Self, String> {
        let text = |key| trigger.get(key).unwrap_or("");
        let number = |key| trigger.number(key).unwrap_or(0.0);
        let mut signal = match trigger.kind.as_str() {
            "prometheus" => {
                let strict = text("ignoreNullValues").eq_ignore_ascii_case("false");
                let source = Source::query(text("query"), !strict)?;
                Self::new(source, trigger.metric_type, number("threshold") * 1e3)
            }
            "cron" => {
                let cron = |key| Cron::new(text(key), calendar::zone(text("timezone"))?);
                let window = Box::new([cron("start")?, cron("end")?]);
                let replicas = number("desiredReplicas");
                Self::new(Source::Cron { window, replicas }, trigger.metric_type, 1e3)
            }
            "cpu"
                if trigger.metric_type == TargetKind::Utilization
                    || text("type") == "Utilization" =>
            {
                Self::cpu(TargetKind::Utilization, number("value"), cpu_request)?
            }
            "cpu" => Self::cpu(
                TargetKind::AverageValue,
                Quantity::try_from(text("value").to_owned())?.0,
                None,
            )?,
            other => {
                return Err(format!(
                    "drainproof models the prometheus, cron and cpu triggers, not `{other}`"
                ));
            }
        };
        (signal.activation, signal.cached) =
            (number("activationThreshold"), trigger.use_cached_metrics);
        Ok(signal)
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
        self.readings
            .push_back((now, self.source.read(date, view, gauges)));
        while self.readings.get(1).is_some_and(|(at, _)| *at + lag <= now) {
            self.readings.pop_front();
        }
        let failed = matches!(self.reading(), Some(Reading::Failed(_)));
        self.failures = if failed { self.failures + 1 } else { 0 };
    }

    pub fn reading(&self) -> Option<&Reading> {
        self.readings.front().map(|(_, reading)| reading)
    }

    /// The count that this signal asks for, and why.
    pub fn propose(&self, hpa: &Hpa, view: &View, counts: Counts) -> Result<(u32, String), String> {
        let by_pod = match self.reading().ok_or("not read yet")? {
            Reading::Failed(why) => return Err(why.clone()),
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
                    Source::Query { text, .. } => {
                        format!("{text} is {total:.0} against {}{each}", self.target / 1e3)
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
        Ok((replicas.ok_or("no pod reports the metric")?, why))
    }
}

impl Source {
    fn query(text: &str, empty_is_zero: bool) -> Result<Self, String> {
        let query = Query::new(text)?;
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self::Query {
            query,
            text,
            empty_is_zero,
        })
    }

    fn read(&self, date: Timestamp, view: &View, gauges: &Gauges) -> Reading {
        match self {
            Self::Query {
                query,
                empty_is_zero,
                ..
            } => match query.value(view, gauges) {
                Ok(Some(value)) if value.is_finite() => Reading::Total(value),
                Ok(_) if *empty_is_zero => Reading::Total(0.0),
                Ok(_) => Reading::Failed("the query gave no value".into()),
                Err(why) => Reading::Failed(why),
            },
            Self::Cron { window, replicas } => {
                let [start, end] = window.each_ref().map(|cron| cron.after(date));
                Reading::Total(if end.is_some() && end <= start {
                    *replicas
                } else {
                    0.0
                })
            }
            Self::Gauge(name) => {
                let read = |pod: &PodMetrics| Some((pod.id, pod.gauge(name, gauges)? * 1e3));
                Reading::PerPod(view.live().filter_map(read).collect())
            }
            Self::Cpu { request } => {
                let unit = request.map_or(1e3, |request| 1e5 / request);
                Reading::PerPod(
                    view.live()
                        .filter_map(|pod| Some((pod.id, pod.cpu_cores? * unit)))
                        .collect(),
                )
            }
        }
    }
}
