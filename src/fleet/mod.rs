//! The pods under test. A fleet takes actions and records what its pods do; it never judges.

pub mod crash;
pub mod exec;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
pub mod local;
pub mod model;

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use crate::process::{self, procfs, supervisor};
use crate::scenario::Disruption;

/// A failure of the tool or its set-up. It says what was attempted, on what, and what to do next.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The first cause of a failed request, which says more than the layers around it.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The first few of the things that a fleet waits for, and a count of the rest.
fn first_few(mut reasons: Vec<String>) -> String {
    const NAMED: usize = 3;
    if reasons.len() > NAMED {
        let more = reasons.split_off(NAMED).len();
        reasons.push(format!("and {more} more"));
    }
    reasons.join("; ")
}

/// Every future here may be dropped at any point, after which `stop` still puts things right.
pub trait Fleet: Send + Sync {
    /// Returns, within a deadline of its own, once the pods are recorded and ready for players.
    fn start(&self) -> BoxFuture<'_, Result<(), Error>>;

    /// The URLs at which a new player may begin when the scenario gives none: the reference
    /// matchmaker's, or those of the pods that a Service would route to at this moment.
    fn endpoints(&self) -> watch::Receiver<Vec<String>>;

    /// The same fleet, with its steps and its replica count those of one of its workloads.
    fn aimed_at(&self, _workload: &str) -> Option<Box<dyn Fleet>> {
        None
    }

    /// The replica count that the workload is asked to have.
    fn replicas(&self) -> u32;

    /// Carries out a step. Returns when the last pod that it removes is gone and every pod that
    /// it adds is ready. Several may run at once. The caller enforces the deadline.
    fn disrupt<'a>(&'a self, step: &'a Disruption) -> BoxFuture<'a, Result<(), Error>>;

    /// The longest that a step should take if every pod uses its whole grace period.
    fn timeout(&self, step: &Disruption) -> Duration;

    /// What keeps the fleet from being settled, such as "session-4 is not ready: ImagePullBackOff".
    fn waiting_for(&self) -> String;

    /// What a command on this machine needs to find the pods and their services.
    fn variables(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Returns if something that is not under test breaks, so that the run cannot go on.
    fn failure(&self) -> BoxFuture<'_, String> {
        Box::pin(std::future::pending())
    }

    /// Stops recording, then ends what was started and puts back what was changed. It is called
    /// once on every path, after the players have gone, and returns promptly.
    fn stop(&self) -> BoxFuture<'_, Result<(), Error>>;
}
