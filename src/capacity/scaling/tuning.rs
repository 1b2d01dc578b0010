//! What an autoscaler depends on, and the changes to its manifest that a forecast tries.

use super::autoscaler::{Autoscaler, Model};
use super::signal::Source;
use crate::history::Time;
use crate::manifest::agones::{Size, Store};
use crate::manifest::autoscaling::TargetKind;

impl Autoscaler {
    fn sources(&self) -> impl Iterator<Item = &Source> {
        let signals = match &self.model {
            Model::Horizontal(horizontal) => &horizontal.signals[..],
            _ => &[],
        };
        signals.iter().map(|signal| &signal.source)
    }

    fn has_policy(&self, kind: &str) -> bool {
        matches!(&self.model, Model::Fleet(fleet) if fleet.policy.all().iter().any(|policy| policy.kind == kind))
    }

    /// The metrics that it reads from the tier's pages, each also with the matchers that pick among
    /// a pod's series.
    pub fn metrics(&self) -> impl Iterator<Item = (&str, String)> {
        let queries = self.sources().filter_map(|source| match source {
            Source::Query { query, .. } | Source::External(query) | Source::Gauge(query) => {
                Some(query)
            }
            _ => None,
        });
        queries.flat_map(|query| query.metrics())
    }

    pub fn reads_cpu(&self) -> bool {
        self.sources()
            .any(|source| matches!(source, Source::Cpu { .. }))
    }

    pub fn has_calendar(&self) -> bool {
        self.has_policy("Schedule")
            || self
                .sources()
                .any(|source| matches!(source, Source::Cron { .. }))
    }

    pub fn calls_out(&self) -> bool {
        self.has_policy("Webhook") || self.has_policy("Wasm")
    }

    /// Makes room for at least `pods`. Says whether there was none.
    pub fn lift_maximum(&mut self, pods: u32) -> bool {
        let lift = |max: &mut u32| std::mem::replace(max, pods.max(*max)) < pods;
        match &mut self.model {
            Model::Horizontal(horizontal) => lift(&mut horizontal.hpa.max),
            Model::Build { spec, .. } => lift(&mut spec.max),
            Model::Fleet(autoscaler) => {
                // In a chain, one entry with room is enough.
                let (stores, mut had_room) = (&autoscaler.fleet.spec.template.spec, false);
                autoscaler.policy.edit(&mut |policy| {
                    had_room |= policy
                        .buffer
                        .as_mut()
                        .is_some_and(|buffer| !lift(&mut buffer.max_replicas));
                    for (store, capacity) in [
                        (Store::Counter, &mut policy.counter),
                        (Store::List, &mut policy.list),
                    ] {
                        if let Some(capacity) = capacity {
                            let needed = stores
                                .get(store, &capacity.key)
                                .map_or(0, |fill| fill.capacity)
                                * i64::from(pods);
                            had_room |= capacity.max_capacity >= needed;
                            capacity.max_capacity = capacity.max_capacity.max(needed);
                        }
                    }
                });
                !had_room
            }
        }
    }

    /// An HPA's minimum is replaced. Other policies keep their own beneath this one.
    pub fn set_floor(&mut self, pods: u32) {
        self.lift_maximum(pods);
        let Model::Horizontal(horizontal) = &mut self.model else {
            self.pre_warm = Some((Time::ZERO, pods));
            return;
        };
        horizontal.hpa.min = pods;
        if let Some(keda) = &mut horizontal.keda {
            (keda.spec.min_replica_count, keda.spec.idle_replica_count) = (pods, None);
        }
    }

    /// Lowers each target, or raises each buffer, by `percent`. Gives the new values in words.
    pub fn add_headroom(&mut self, percent: u32) -> Option<String> {
        let factor = 1.0 + f64::from(percent) / 100.0;
        let mut settings = Vec::new();
        match &mut self.model {
            Model::Horizontal(horizontal) => {
                for signal in horizontal
                    .signals
                    .iter_mut()
                    .filter(|signal| !matches!(signal.source, Source::Cron { .. }))
                {
                    let is_cpu = matches!(signal.source, Source::Cpu { .. });
                    let whole = if is_cpu || signal.target / factor < 1e4 {
                        1.0
                    } else {
                        1e3
                    };
                    signal.target = (signal.target / factor / whole).floor().max(1.0) * whole;
                    settings.push(match signal.kind {
                        TargetKind::Utilization => format!("a CPU target of {}%", signal.target),
                        _ if is_cpu => format!("a CPU target of {}m", signal.target),
                        _ => format!("a target of {}", signal.target / 1e3),
                    });
                }
            }
            Model::Fleet(autoscaler) => autoscaler.policy.edit(&mut |policy| {
                let capacities = policy
                    .counter
                    .iter_mut()
                    .chain(&mut policy.list)
                    .map(|policy| &mut policy.buffer_size);
                for size in
                    capacities.chain(policy.buffer.as_mut().map(|buffer| &mut buffer.buffer_size))
                {
                    let raise = |amount: i64| (amount as f64 * factor).ceil() as i64;
                    *size = match *size {
                        Size::Count(count) => Size::Count(raise(count)),
                        Size::Percent(share) => Size::Percent(raise(share).min(99)),
                    };
                    settings.push(format!("a bufferSize of {size}"));
                }
            }),
            Model::Build { spec, .. } => {
                spec.standing_by =
                    ((f64::from(spec.standing_by) * factor).ceil() as u32).min(spec.max);
                settings.push(format!("a standingBy of {}", spec.standing_by));
            }
        }
        (!settings.is_empty()).then(|| settings.join(" and "))
    }
}
