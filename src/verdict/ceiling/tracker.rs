//! Folds a history into the levels of a search, as it is written or when it is read again.

use std::collections::{BTreeMap, HashMap};

use super::level::{LevelEvidence, LevelSecond, gauges_load};
use crate::history::{
    Event, Expectation, Measure, Metric, Plan, PodEvent, PodName, Record, Sample, Search, ShardId,
    StoppedBy, Time,
};
use crate::verdict::{Level, Outcome};

/// A level whose first seconds were all bad is not held to its end.
const HOPELESS_S: u64 = 4;

#[derive(Default)]
pub struct LevelTracker {
    pub plan: Option<Plan>,
    pub search: Option<Search>,
    pub levels: Vec<Level>,
    /// The longest that a pod took from its creation until it was ready.
    pub startup_s: Option<f64>,
    /// Why no further level can be trusted.
    pub spoiled: Option<String>,
    /// Whether the bot has sent an input that the server should answer.
    times_inputs: bool,
    starting: HashMap<PodName, Time>,
    /// The last second that each shard has reported.
    reported: HashMap<ShardId, u64>,
    /// Since the last level ended.
    by_second: BTreeMap<u64, LevelSecond>,
    open: Option<LevelEvidence>,
}

impl LevelTracker {
    pub fn observe(&mut self, record: &Record) {
        match &record.event {
            Event::RunStarted(plan) => self.plan = Some((**plan).clone()),
            Event::SearchStarted(search) => {
                if !search.fresh_pods {
                    self.startup_s = None;
                    self.starting.clear();
                }
                self.search = Some((**search).clone());
            }
            Event::WorkerStarted { shards, .. } => {
                self.reported.extend(shards.iter().map(|shard| (*shard, 0)))
            }
            Event::WorkerLost { name, why, .. } => {
                _ = self
                    .spoiled
                    .get_or_insert(format!("{name} was lost: {why}"))
            }
            Event::Sample(sample) => self.sample(record, sample),
            Event::Pod { pod, change } => self.pod(pod, change, record.at),
            Event::LevelStarted(trial) => {
                _ = self.open.get_or_insert_with(|| LevelEvidence::new(*trial))
            }
            Event::LevelEnded => {
                let second = record.at.seconds() as u64;
                let level = self.level(second).filter(|_| self.spoiled.is_none());
                if let Some(level) = level.as_ref().filter(|level| self.stays_blind(level)) {
                    self.spoiled = Some(level.detail.clone());
                }
                self.levels.extend(level);
                self.open = None;
                self.by_second = self.by_second.split_off(&second);
            }
            _ => {}
        }
        if let Some(open) = &mut self.open {
            open.observe(record);
        }
    }

    fn sample(&mut self, record: &Record, sample: &Sample) {
        let second = record.at.seconds() as u64;
        self.reported
            .extend(record.shard.map(|shard| (shard, second)));
        self.times_inputs |= sample.times_inputs() || sample.rtt.count() > 0;
        // For each limit on a latency that has samples, whether they missed it.
        let missed = |limit: Expectation| match limit.metric {
            Metric::Latency(measure, stat) if gauges_load(&limit) => {
                Some(sample.latencies(measure).stat(stat)? > limit.limit)
            }
            _ => None,
        };
        let timed: Vec<bool> = self.limits().into_iter().filter_map(missed).collect();
        let it = self.by_second.entry(second).or_default();
        it.players += sample.players;
        it.seated += sample.seated;
        it.answered |= sample.rtt.count() > 0 || !(self.times_inputs || timed.is_empty());
        it.bad |= timed.contains(&true) || sample.saturation().is_some();
    }

    /// The scenario's limits, without the search's own on RTT if the bot has none.
    fn limits(&self) -> Vec<Expectation> {
        let is_default = self.search.as_ref().is_some_and(|it| it.default_rtt_limit);
        let mut limits = (self.plan.as_ref()).map_or(Vec::new(), |it| it.expectations.clone());
        if is_default && !self.times_inputs {
            limits.retain(|limit| !matches!(limit.metric, Metric::Latency(Measure::Rtt, _)));
        }
        limits
    }

    /// Whether `level` lacked what no level has had, so that the scenario is the cause.
    fn stays_blind(&self, level: &Level) -> bool {
        let earlier = || self.levels.iter().flat_map(|level| &level.checks);
        let was_measured =
            |name: &str| earlier().any(|it| it.name == name && it.measured.is_some());
        let mut lacking = level.checks.iter().filter(|it| it.measured.is_none());
        level.blind
            && (!self.limits().iter().any(gauges_load) || lacking.any(|it| !was_measured(&it.name)))
    }

    fn pod(&mut self, pod: &PodName, change: &PodEvent, at: Time) {
        match change {
            PodEvent::Created { .. }
            | PodEvent::Stopping {
                by: StoppedBy::Deletion | StoppedBy::Eviction,
                ..
            } if self.open.is_some() || !self.levels.is_empty() => {
                let why = format!(
                    "something added or removed the pod {pod} during the search; pause any autoscaler"
                );
                self.spoiled.get_or_insert(why);
            }
            PodEvent::Created { .. } => _ = self.starting.insert(pod.clone(), at),
            PodEvent::Ready(true) => {
                let took = self
                    .starting
                    .remove(pod)
                    .map(|created| at.since(created).as_secs_f64());
                self.startup_s = self.startup_s.into_iter().chain(took).reduce(f64::max);
            }
            _ => {}
        }
    }

    /// The last second that every shard has reported.
    pub fn complete_s(&self) -> u64 {
        self.reported.values().copied().min().unwrap_or(0)
    }

    /// The open level, as measured up to the end of `second`.
    fn level(&self, second: u64) -> Option<Level> {
        let open = self.open.as_ref()?;
        let measured = open.trial.from_s.saturating_add(1)..=second;
        let by_second: Vec<_> = self
            .by_second
            .iter()
            .filter(|(at, _)| measured.contains(at))
            .map(|(_, it)| *it)
            .collect();
        Some(open.level(
            self.plan.as_ref()?,
            &self.limits(),
            &by_second,
            second,
            self.complete_s() >= second,
        ))
    }

    /// Whether the open level has failed so plainly that holding it longer would tell nothing.
    pub fn is_hopeless(&self) -> bool {
        let (Some(open), now) = (&self.open, self.complete_s()) else {
            return false;
        };
        let from = open.trial.from_s;
        now >= from.saturating_add(HOPELESS_S)
            && self.by_second.range(from + 1..=now).all(|(_, it)| it.bad)
            && self
                .level(now)
                .is_some_and(|level| level.outcome != Outcome::Held)
    }

    /// Whether holding the open level longer may give a limit its first sample.
    pub fn awaits_samples(&self) -> bool {
        self.limits().iter().any(gauges_load)
            && self
                .level(self.complete_s())
                .is_some_and(|level| level.blind)
    }

    /// Whether the pod has answered in time for two seconds, under no more than `players`.
    pub fn is_calm(&self, players: u64) -> bool {
        // Without a stream of inputs, many a second has nothing to time.
        let counts = |it: &LevelSecond| self.times_inputs || it.answered;
        self.lately(counts, |it| it.players <= players && it.answered && !it.bad)
    }

    pub fn is_empty(&self) -> bool {
        self.lately(|_| true, |it| it.players == 0)
    }

    /// Whether something was true of each of the last two seconds that count.
    fn lately(
        &self,
        counts: impl Fn(&LevelSecond) -> bool,
        holds: impl Fn(&LevelSecond) -> bool,
    ) -> bool {
        let latest: Vec<_> = self
            .by_second
            .range(..=self.complete_s())
            .rev()
            .filter(|(_, it)| counts(it))
            .take(2)
            .collect();
        latest.len() == 2 && latest.iter().all(|(_, it)| holds(it))
    }
}
