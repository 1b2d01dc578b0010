//! The `autoscaler` and `forecast` sections.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::check::{Invalid, require};
use super::{Action, Disruption, Scenario, Span, Step, Text};
use crate::manifest::agones::Store;

/// How the autoscaler in `fleet.local.manifests` is played.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Autoscaling {
    /// How many times faster than real time its periods, windows and calendar run.
    pub speedup: f64,
    /// The moment at which the run begins, for schedules, as in 2027-03-06T17:55:00Z. By default, now.
    #[schemars(with = "Option<String>")]
    pub date: Option<Timestamp>,
    /// How old a metric is when an HPA reads it, as with a Prometheus scrape interval.
    pub metrics_lag: Span,
    /// Takes the place of the scheme, host and port of Webhook and Wasm URLs.
    pub endpoint: Option<String>,
    /// What your own gauges, counters and lists count, by name.
    pub gauges: Gauges,
}

impl Default for Autoscaling {
    fn default() -> Self {
        Self {
            speedup: 1.0,
            date: None,
            metrics_lag: Span::default(),
            endpoint: None,
            gauges: Gauges::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Gauge {
    /// Players on the pod.
    Players,
    /// Matches on the pod.
    Matches,
    /// Players that the pod admits.
    Capacity,
    /// 1 while the pod drains, else 0.
    Draining,
    /// Players who wait for a match, in all.
    Queued,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Gauges(pub BTreeMap<String, Gauge>);

impl Gauges {
    /// The reference tier's own gauges need no entry.
    pub fn get(&self, name: &str) -> Option<Gauge> {
        self.0.get(name).copied().or(match name {
            "game_session_connections" => Some(Gauge::Players),
            "game_session_matches" => Some(Gauge::Matches),
            "game_session_capacity" => Some(Gauge::Capacity),
            "game_session_draining" => Some(Gauge::Draining),
            "matchmaker_queued_players" => Some(Gauge::Queued),
            _ => None,
        })
    }

    /// Whether an Agones counter or list counts players. Otherwise it counts matches.
    pub fn counts_players(&self, store: Store, key: &str) -> bool {
        let key_has = |word| key.to_lowercase().contains(word);
        match self.get(key) {
            Some(gauge) => gauge == Gauge::Players,
            None if ["room", "match", "session"].into_iter().any(key_has) => false,
            None => store == Store::List || key_has("player"),
        }
    }
}

/// What `forecast` needs beyond the rest of the scenario. `run` ignores it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Forecast {
    /// The players that one pod holds: a number, or the folder of a `ceiling` run. By default,
    /// `fleet.local.capacity`.
    pub ceiling: Option<Text>,
    /// From a pod's creation until it takes players. By default, `fleet.local.startup_delay` and
    /// the readiness probe's initial delay.
    pub startup: Option<Span>,
    /// A CSV file of players over time, which takes the place of `load` and of `load` steps.
    pub curve: Option<String>,
    /// Where in the curve to begin: a date, or a time since its first row. By default, half of
    /// `length` before its peak.
    pub from: Option<Text>,
    /// How much of the curve to play. By default, a day.
    pub length: Option<Span>,
    /// The header of the curve's column of players, where it has several.
    pub column: Option<String>,
    /// The curve's dates as a strftime pattern, such as `%d/%m/%Y %H:%M`, where they could be
    /// read in two ways.
    pub time_format: Option<String>,
    /// Multiplies the curve, as for an event twice the size of the last.
    pub multiply: Option<f64>,
    /// The cores that a pod uses at its ceiling, for an autoscaler that reads CPU.
    pub cpu: Option<f64>,
}

impl Scenario {
    pub(super) fn check_scaling(&self) -> Result<(), Invalid> {
        let speedup = (1.0..=1000.0).contains(&self.autoscaling.speedup);
        require(speedup, "autoscaler.speedup", "must be from 1 to 1000")?;
        for (number, path) in [
            (self.forecast.multiply, "forecast.multiply"),
            (self.forecast.cpu, "forecast.cpu"),
        ] {
            require(
                number.is_none_or(|number| number > 0.0),
                path,
                "must be above 0",
            )?;
        }
        let played = self
            .forecast
            .length
            .is_none_or(|length| !length.0.is_zero());
        require(played, "forecast.length", "must be above 0")?;
        let rolls = |step: &Step| {
            matches!(
                step.action,
                Action::Disrupt(Disruption::Rollout(_) | Disruption::Exec(_))
            )
        };
        if let Some(field) = self.manifests.unmodelled_rollout() {
            let why = format!(
                "drainproof does not model a rollout under the workload's `{field}`; try it on a cluster"
            );
            require(!self.steps.iter().any(rolls), "steps", &why)?;
        }
        let scales = |step: &Step| matches!(step.action, Action::Disrupt(Disruption::Scale(_)));
        let undone = self
            .steps
            .iter()
            .position(scales)
            .filter(|_| self.manifests.is_autoscaled());
        require(
            undone.is_none(),
            &format!("steps.{}", undone.unwrap_or(0)),
            "the autoscaler would undo this; lower the load, and then `await: scale-in`",
        )
    }
}
