//! What a search for a pod's ceiling adds to a judgement.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Checked, Summary, Verdict};
use crate::text::{millis, number, or_dash, plain, seconds};

/// How many players one pod holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Ceiling {
    /// The most players that were seated at once in a long hold that met every expectation, with
    /// a load just above it that did not. None if the search could not close that bracket.
    pub players: Option<u64>,
    /// The most players that were seated at once in any hold that met every expectation.
    pub at_least: Option<u64>,
    /// The least load at which the pod broke.
    pub broke_at: Option<u64>,
    /// What broke there: a key under `expect`, `seated`, `answered` or `crashed`.
    pub broke_first: Option<String>,
    /// Inputs a second that the pod was sent at `at_least`.
    pub inputs_per_s: Option<f64>,
    /// Every hold, in the order of the search. Of two at one load, the later counts.
    pub levels: Vec<Level>,
    /// None unless a long hold succeeded.
    pub sizing: Option<Sizing>,
}

/// One load, measured in steady state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Level {
    /// The players asked for.
    pub players: u64,
    /// The most that held a seat at once.
    pub seated: u64,
    /// Whether this was a long hold.
    pub confirming: bool,
    pub from_s: u64,
    pub to_s: u64,
    pub outcome: Outcome,
    /// What broke, as in `broke_first`.
    pub broke: Option<String>,
    /// Whether the trouble came in fewer than half of the seconds, so that it may be chance.
    pub fleeting: bool,
    /// Why it did not hold. Empty if it did.
    pub detail: String,
    pub inputs_per_s: f64,
    pub rtt_ms: Summary,
    pub lag_ms: Summary,
    /// The pod's mean, where it can be read.
    pub cpu_cores: Option<f64>,
    /// The pod's highest, where it can be read.
    pub memory_bytes: Option<u64>,
    /// Each limit, against what this level measured.
    #[serde(rename = "expectations")]
    pub checks: Vec<Checked>,
    /// Whether it was not measured only because a limit had no samples.
    #[serde(skip)]
    pub blind: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Held,
    Broke,
    /// Our own side gave out, so the level says nothing of the pod.
    Unmeasured,
}

/// What to put in a manifest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Sizing {
    /// Players for each pod.
    pub target_players: u64,
    pub target_percent: f64,
    pub peak_players: u64,
    pub peak_replicas: u64,
    pub arrivals_per_s: f64,
    /// From a pod's creation until it is ready. None if it was neither measured nor given.
    pub startup_s: Option<f64>,
    /// How long an autoscaler is taken to need to notice a rise.
    pub reaction_s: f64,
    /// The players who arrive before a new pod can be ready.
    pub buffer_players: u64,
    pub min_replicas: u64,
    pub max_replicas: u64,
    /// Inputs that were not given, and what stands in for each.
    pub assumptions: Vec<String>,
    /// Each with the name of its file.
    #[serde(skip)]
    pub manifests: Vec<(&'static str, String)>,
}

impl From<Outcome> for Verdict {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Held => Self::Pass,
            Outcome::Broke => Self::Fail,
            Outcome::Unmeasured => Self::Inconclusive,
        }
    }
}

/// The last level at each load, lightest first.
pub fn standing(levels: &[Level]) -> Vec<&Level> {
    let mut standing: Vec<_> = levels.iter().rev().collect();
    standing.sort_by_key(|level| level.players);
    standing.dedup_by_key(|level| level.players);
    standing
}

impl Level {
    /// The limits on latencies and traffic, apart from those on RTT.
    pub fn other_limits(&self) -> impl Iterator<Item = &Checked> {
        let checks = self.checks.iter();
        checks.filter(|it| matches!(it.unit, "ms" | "B/s") && !it.name.starts_with("rtt_"))
    }

    fn figures(&self) -> Vec<String> {
        let rtt = self.rtt_ms.p95.zip(self.rtt_ms.p99);
        let rtt = rtt.map(|(p95, p99)| format!("RTT p95 {}, p99 {}", millis(p95), millis(p99)));
        let others = self
            .other_limits()
            .map(|it| format!("{} {}", it.name, or_dash(it.measured, it.show())));
        let figures: Vec<_> = rtt.into_iter().chain(others).collect();
        if figures.is_empty() {
            vec!["every limit was met".into()]
        } else {
            figures
        }
    }

    /// How it went, in one line of plain text.
    pub fn result(&self) -> String {
        let span = seconds(self.to_s.saturating_sub(self.from_s) as f64);
        let cpu = self
            .cpu_cores
            .map_or(String::new(), |cores| format!(", {} cores", number(cores)));
        match self.outcome {
            Outcome::Held => format!("held for {span}: {}{cpu}", self.figures().join(", ")),
            Outcome::Broke => format!("broke: {}", plain(&self.detail)),
            Outcome::Unmeasured => format!("not measured: {}", plain(&self.detail)),
        }
    }
}
