//! An HPA's control loop and, for a ScaledObject, KEDA's own loop beside it.

use std::time::Duration;

use super::hpa::{Counts, Hpa, Limit, SYNC};
use super::signal::{Reading, Signal, Source, Unread};
use super::view::{Choice, Moment, View};
use crate::manifest::autoscaling::{
    Behavior, FallbackBehavior, HpaSpec, ScaledObjectSpec, Select, TargetKind,
};
use crate::manifest::{Document, Error, Kind};

#[derive(Clone, Debug)]
pub struct Horizontal {
    pub hpa: Hpa,
    pub signals: Vec<Signal>,
    pub keda: Option<Keda>,
    next_sync: Duration,
}

#[derive(Clone, Debug)]
pub struct Keda {
    pub spec: ScaledObjectSpec,
    /// Paused, perhaps at a count.
    paused: Option<Option<u32>>,
    forced_active: bool,
    last_active: Option<Duration>,
    next_poll: Duration,
}

fn seconds(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}

impl Horizontal {
    /// The document has passed admission.
    pub fn new(document: &Document, workload: Option<&Document>) -> Result<Self, Error> {
        if document.kind == Kind::ScaledObject {
            return Self::of_scaled_object(document, workload);
        }
        let spec: HpaSpec = document.read_spec()?;
        let mut signals = Vec::new();
        for (at, metric) in spec.metrics_in_force().iter().enumerate() {
            let signal = Signal::of_metric(metric, workload);
            signals.push(signal.map_err(|why| document.error(&format!("spec.metrics.{at}"), why))?);
        }
        if spec.min_replicas == Some(0) {
            return Err(document.error(
                "spec.minReplicas",
                "drainproof does not model an HPA that scales to zero",
            ));
        }
        let range = (spec.min_replicas.unwrap_or(1), spec.max_replicas);
        Ok(Self::with(range, spec.behavior, signals, None))
    }

    fn with(
        (min, max): (u32, u32),
        behavior: Option<Behavior>,
        signals: Vec<Signal>,
        keda: Option<Keda>,
    ) -> Self {
        let hpa = Hpa {
            min,
            max,
            behavior,
            ..Hpa::default()
        };
        Self {
            hpa,
            signals,
            keda,
            next_sync: Duration::ZERO,
        }
    }

    fn of_scaled_object(document: &Document, workload: Option<&Document>) -> Result<Self, Error> {
        const MODIFIERS: &str = "spec.advanced.scalingModifiers";
        if document
            .node
            .get(MODIFIERS)
            .is_some_and(|node| !node.entries().is_empty())
        {
            return Err(document.error(MODIFIERS, "drainproof does not model scaling modifiers"));
        }
        let spec: ScaledObjectSpec = document.read_spec()?;
        let mut signals = Vec::new();
        for (at, trigger) in spec.triggers.iter().enumerate() {
            let signal = Signal::of_trigger(trigger, workload);
            signals
                .push(signal.map_err(|why| document.error(&format!("spec.triggers.{at}"), why))?);
        }
        let annotation =
            |name| document.annotation("metadata", &format!("autoscaling.keda.sh/{name}"));
        let flag = |name| annotation(name) == Some("true");
        let mut behavior = spec
            .advanced
            .horizontal_pod_autoscaler_config
            .behavior
            .clone();
        if flag("paused-scale-in") {
            behavior.get_or_insert_default().scale_down.select_policy = Select::Disabled;
        }
        if flag("paused-scale-out") {
            behavior.get_or_insert_default().scale_up.select_policy = Select::Disabled;
        }
        let pinned = annotation("paused-replicas").and_then(|count| count.parse().ok());
        let range = (spec.min_replica_count.max(1), spec.max_replica_count);
        let keda = Keda {
            spec,
            paused: (pinned.is_some() || flag("paused")).then_some(pinned),
            forced_active: flag("force-activation"),
            last_active: None,
            next_poll: Duration::ZERO,
        };
        Ok(Self::with(range, behavior, signals, Some(keda)))
    }

    pub fn due(&self) -> Duration {
        (self.keda.as_ref()).map_or(self.next_sync, |keda| keda.next_poll.min(self.next_sync))
    }

    /// The longest that a scale-in may take to follow a fall in demand, rate limits aside.
    pub fn reaction(&self) -> Duration {
        let keda = (self.keda.as_ref())
            .map(|keda| seconds(keda.spec.cooldown_period) + seconds(keda.spec.polling_interval));
        self.hpa.down_window().max(keda.unwrap_or_default()) + SYNC * 2
    }

    /// Runs each loop that is due. `Err` says why nothing could be decided.
    pub fn step(&mut self, moment: &Moment, view: &View) -> Result<Option<Choice>, Unread> {
        let now = moment.now;
        let syncs = now >= self.next_sync;
        let polls = self.keda.as_ref().is_some_and(|keda| now >= keda.next_poll);
        for signal in &mut self.signals {
            if polls || !signal.cached {
                let lag = moment.settings.metrics_lag.0;
                signal.sample(now, moment.date, lag, view, &moment.settings.gauges);
            }
        }
        if syncs {
            self.next_sync = now + SYNC;
        }
        if let Some(keda) = &mut self.keda {
            let choice = polls
                .then(|| keda.poll(moment, &self.signals, view.replicas))
                .flatten();
            if choice.is_some() || keda.paused.is_some() {
                return Ok(choice);
            }
        }
        let is_due = syncs && view.replicas > 0;
        is_due.then(|| self.sync(moment, view)).transpose()
    }

    fn sync(&mut self, moment: &Moment, view: &View) -> Result<Choice, Unread> {
        let (wanted, min, max) = (view.replicas, self.hpa.min, self.hpa.max);
        if !(min..=max).contains(&wanted) {
            let replicas = wanted.max(min).min(max);
            self.hpa.note_change(moment.now, wanted, replicas);
            return Ok(Choice::new(
                replicas,
                format!("HPA: {wanted} is outside its range of {min} to {max}"),
            ));
        }
        let counts = Counts {
            wanted,
            existing: view.live().count() as u32,
            ready: view.live().filter(|pod| pod.ready).count() as u32,
        };
        let as_floor = |pods: u32| {
            self.hpa
                .propose_total(pods.into(), TargetKind::AverageValue, 1.0, counts)
        };
        let mut best = moment
            .warm_floor
            .map(|pods| (as_floor(pods), "the pre-warm has begun".to_owned()));
        let mut failure = None;
        for signal in &self.signals {
            let fallback = self
                .keda
                .as_ref()
                .and_then(|keda| keda.fallback(signal, wanted));
            let fallback = fallback.map(|pods| {
                (
                    as_floor(pods),
                    "the trigger keeps failing, so the fallback applies".into(),
                )
            });
            match fallback.map_or_else(|| signal.propose(&self.hpa, view, counts), Ok) {
                Ok(proposal) if best.as_ref().is_none_or(|best| proposal.0 > best.0) => {
                    best = Some(proposal)
                }
                Ok(_) => {}
                Err(why) => failure = Some(why),
            }
        }
        let Some((proposal, why)) = best.filter(|best| failure.is_none() || best.0 >= wanted)
        else {
            return Err(failure.unwrap_or(Unread::Empty));
        };
        let (stable, replicas, limit) = self.hpa.decide(moment.now, wanted, proposal);
        let held = match limit {
            Limit::DesiredWithinRange if stable == proposal => String::new(),
            Limit::DesiredWithinRange => format!("; the stabilization window holds it at {stable}"),
            Limit::ScaleUpLimit => "; limited by the scale-up rate".into(),
            Limit::ScaleDownLimit => "; limited by the scale-down rate".into(),
            Limit::TooManyReplicas => "; limited by the maximum".into(),
            Limit::TooFewReplicas => "; limited by the minimum".into(),
        };
        Ok(Choice::new(
            replicas,
            format!("HPA: {why}, which asks for {proposal}{held}"),
        ))
    }
}

impl Keda {
    /// All that KEDA decides by itself: to leave zero or the idle count, and to return to it.
    fn poll(&mut self, moment: &Moment, signals: &[Signal], replicas: u32) -> Option<Choice> {
        let (spec, now) = (&self.spec, moment.now);
        self.next_poll = now + seconds(spec.polling_interval.max(1));
        if let Some(pinned) = self.paused {
            return pinned.map(|pinned| Choice::new(pinned, "KEDA: paused at this count".into()));
        }
        let is_active = |signal: &Signal| matches!(signal.reading(), Ok(Reading::Total(v)) if *v > signal.activation);
        let only_cpu = signals
            .iter()
            .all(|signal| matches!(signal.source, Source::Cpu { .. }));
        let (min, idle) = (spec.min_replica_count, spec.idle_replica_count);
        if self.forced_active
            || only_cpu
            || moment.warm_floor.is_some()
            || signals.iter().any(is_active)
        {
            self.last_active = Some(now);
            let asleep = replicas == 0 || (idle.is_some() && replicas < min);
            return asleep.then(|| Choice::new(min.max(1), "KEDA: a trigger is active".into()));
        }
        if signals.iter().any(|signal| signal.failures > 0) {
            return None;
        }
        let Some(rest) = idle.or((min == 0).then_some(0)) else {
            return (replicas < min)
                .then(|| Choice::new(min, "KEDA: below minReplicaCount".into()));
        };
        let cooled = match self.last_active {
            Some(at) => now >= at + seconds(spec.cooldown_period),
            None => now >= seconds(spec.initial_cooldown_period),
        };
        (cooled && replicas > rest).then(|| {
            Choice::new(
                rest,
                "KEDA: no trigger is active, and the cooldown is over".into(),
            )
        })
    }

    fn fallback(&self, signal: &Signal, replicas: u32) -> Option<u32> {
        let fallback = self
            .spec
            .fallback
            .filter(|fallback| signal.failures > fallback.failure_threshold)?;
        Some(match fallback.behavior {
            FallbackBehavior::Static => fallback.replicas,
            FallbackBehavior::CurrentReplicas => replicas,
            FallbackBehavior::CurrentReplicasIfHigher => replicas.max(fallback.replicas),
            FallbackBehavior::CurrentReplicasIfLower => replicas.min(fallback.replicas),
        })
    }
}
