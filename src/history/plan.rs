//! What a run set out to do: all that the judge needs of the scenario.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Expectation;
use super::time::micros;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    /// The scenario as run, in YAML, with no secrets.
    pub scenario: String,
    pub started: jiff::Timestamp,
    /// The version of drainproof that made the run.
    pub version: String,
    /// Whether the run was played in virtual time.
    pub simulated: bool,
    /// The most players in a match, and the fewest if that differs.
    pub seats: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_seats: Option<u32>,
    /// Whether players other than ours take seats too.
    pub shared: bool,
    #[serde(rename = "length_us", with = "micros")]
    pub length: Duration,
    /// Zero when no result can come too early.
    #[serde(rename = "min_length_us", with = "micros")]
    pub min_length: Duration,
    /// How long after it was told to stop a pod may still be sent players.
    #[serde(rename = "routing_allowance_us", with = "micros")]
    pub routing_allowance: Duration,
    pub input_hz: f64,
    /// Whether every player is given one UDP address, as that of a Service.
    #[serde(default)]
    pub udp_address: bool,
    /// The share of the asked players that must be in matches at once, from 0 to 1.
    pub seated_share: f64,
    pub allowed_losses: u64,
    pub expectations: Vec<Expectation>,
    /// What each step is meant to do, in the scenario's order.
    #[serde(default)]
    pub intents: Vec<Intent>,
    /// The claims that are taken on trust.
    #[serde(default)]
    pub assume: Vec<Claim>,
}

impl Plan {
    pub fn fewest_seats(&self) -> u32 {
        self.min_seats.unwrap_or(self.seats)
    }
}

/// What a step is meant to do, where that can be checked against what the pods did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// Change the workload, by a `rollout` or by the user's own command.
    Deploy,
    Scale(u32),
    Kill,
    Other,
}

/// What a pass shows of a step that removes pods.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Claim {
    /// The step did what it says.
    AsNamed,
    /// Young matches were on the pods that it stopped.
    Exposed,
    /// Those pods waited for their matches.
    Waited,
    /// The matches ended as undisturbed ones do.
    NaturalEndings,
    /// The grace period covers the longest match.
    Margin,
    /// The tier works as well afterwards as it did before.
    Recovered,
    /// The version that it left running has itself been drained.
    NewVersion,
}
