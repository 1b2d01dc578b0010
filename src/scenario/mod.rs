//! The scenario: the load, the fleet, the steps and the expectations of a run.

mod autoscaler;
mod bot;
mod check;
mod client;
mod credentials;
mod expect;
#[cfg(test)]
mod format_tests;
mod hook;
mod kubernetes;
mod load;
mod local;
mod manifests;
mod overrides;
mod plan;
mod seats;
mod secrets;
mod service;
mod step;
mod stored;
#[cfg(test)]
mod tests;
mod tls;
mod units;
mod users;

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use autoscaler::*;
pub use bot::*;
pub use client::{Client, ClientEvent, MOST_PLAYERS_A_PROCESS};
pub use credentials::{NamedValues, random_words};
pub use expect::Expect;
pub use hook::{Hook, HttpGet, Probe};
pub use kubernetes::*;
pub use load::{Error, built_in, load, parse, schema};
pub use local::*;
pub use manifests::{Controller, Manifests};
pub use secrets::{SecretSet, Secrets, mask};
pub use service::Service;
pub use step::*;
pub use tls::TlsFiles;
pub use units::*;
pub use users::Users;

const LIMITS: crate::yaml::Limits = crate::yaml::Limits {
    depth: 32,
    copied_bytes: 4 << 20,
};

/// The load, the fleet, the steps and the expectations of a drainproof run.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "drainproof scenario")]
pub struct Scenario {
    /// Names the run in reports. By default, the file's name.
    #[serde(
        deserialize_with = "read_later",
        skip_serializing_if = "String::is_empty"
    )]
    #[schemars(with = "Option<String>")]
    pub name: String,
    pub load: Load,
    #[serde(rename = "match")]
    pub rules: Match,
    pub bot: Bot,
    /// The pods under test. With neither this nor `bot.url`, a local fleet of reference servers.
    pub fleet: Option<Fleet>,
    /// What is done once the ramp is over, in order.
    #[serde(deserialize_with = "read_later")]
    pub steps: Vec<Step>,
    /// What the run must achieve. `lost_matches` is 0 unless given.
    #[serde(deserialize_with = "read_later")]
    pub expect: Expect,
    /// Claims to take on trust where the run has no evidence either way. Every report says so.
    pub assume: Vec<crate::history::Claim>,
    #[serde(rename = "autoscaler")]
    pub autoscaling: Autoscaling,
    pub forecast: Forecast,
    /// What `fleet.local.manifests` holds.
    #[serde(skip)]
    pub manifests: Manifests,
    /// The folder that relative paths start from.
    #[serde(skip)]
    pub folder: PathBuf,
    /// For a built-in scenario, its folder among the built-in files.
    #[serde(skip)]
    pub built_in: Option<PathBuf>,
    /// The scenario with every `--set` applied, and with no text that may be a credential.
    #[serde(skip)]
    pub text: String,
    /// Values that must reach no report or log.
    #[serde(skip)]
    pub secrets: Secrets,
}

/// Passes over a section that `load.rs` reads from the tree, for the lines in its errors.
fn read_later<'de, D: serde::Deserializer<'de>, T: Default>(section: D) -> Result<T, D::Error> {
    serde::de::IgnoredAny::deserialize(section).map(|_| T::default())
}

/// How many players there are.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    /// Players held at once. One who finishes a match queues again.
    pub players: u64,
    /// In place of `players`: new players a second, each of whom plays one match.
    pub arrivals: f64,
    /// How long the load takes to rise from nothing.
    pub ramp: Span,
    /// The share of the players that must be in matches at once for the run to count.
    pub seated: Percent,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            players: 0,
            arrivals: 0.0,
            ramp: Span::seconds(5),
            seated: Percent(90.0),
        }
    }
}

/// What a match is like.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Match {
    /// Players in a match, or `{min, max}` for rooms of varying size.
    #[serde(deserialize_with = "read_later")]
    #[schemars(with = "seats::Seats")]
    pub seats: u32,
    /// The fewest. Once the scenario has been read, `seats` is the most.
    #[serde(skip)]
    pub min_seats: u32,
    /// The longest that a match lasts.
    pub length: Span,
    /// A result that comes sooner than this was forced, and its match is lost.
    pub min_length: Span,
    /// A seat that hears nothing for this long is lost. Never less than three input intervals.
    pub silence: Span,
    /// A player still queued after this long is refused.
    pub queue_timeout: Span,
    /// How long after it was told to stop a pod may still be sent players.
    pub routing_allowance: Span,
    /// Whether other players take seats too, so that only our own seats are judged.
    pub shared: bool,
}

impl Default for Match {
    fn default() -> Self {
        Self {
            seats: 3,
            min_seats: 3,
            length: Span::seconds(10),
            min_length: Span(Duration::ZERO),
            silence: Span::seconds(10),
            queue_timeout: Span::seconds(30),
            routing_allowance: Span::seconds(5),
            shared: false,
        }
    }
}

/// The pods under test.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fleet {
    /// Child processes, treated as Kubernetes treats pods.
    Local(Box<Local>),
    /// A workload on a cluster.
    Kubernetes(Box<Kubernetes>),
}
