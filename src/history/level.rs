//! What a search for a pod's ceiling adds to a history.

use serde::{Deserialize, Serialize};

use super::Time;

/// The bounds of a search, and what its answer is to be applied to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub first_players: u64,
    pub max_players: u64,
    /// The share of the ceiling at which a pod counts as full.
    pub target_percent: f64,
    pub peak_players: Option<u64>,
    pub arrivals_per_s: Option<f64>,
    /// In place of the start-up time that the run measures.
    pub startup_s: Option<f64>,
    /// Whether the pods that were there at the start were created by this run.
    pub fresh_pods: bool,
    /// Whether the limit on RTT is the search's own, which holds only if the bot times its inputs.
    #[serde(default)]
    pub default_rtt_limit: bool,
    /// The kind of the workload that manifests name, such as `Deployment`.
    pub kind: String,
    pub workload: String,
    pub namespace: Option<String>,
}

/// One load at which the pod is measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub players: u64,
    /// Whether this is the longer hold, which an answer must survive.
    pub confirming: bool,
    /// When the load began to move here. Warm-up runs from then until `from_s`.
    #[serde(rename = "asked_us")]
    pub asked: Time,
    /// The whole seconds of the run between which it is measured; `u64::MAX` until known.
    pub from_s: u64,
    pub to_s: u64,
}
