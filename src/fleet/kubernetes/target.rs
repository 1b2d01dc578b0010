//! A workload of a run, as it was before anything was changed.

use std::fmt;
use std::time::Duration;

use kube::api::DynamicObject;

use super::api::Connection;
use super::autoscaler::Autoscaler;
use super::pool::Platform;
use super::services::Services;
use super::workload::{Workload, WorkloadState};
use crate::scenario::Allocation;

/// For a pod to be scheduled, pull its image and turn ready.
pub const START_UP: Duration = Duration::from_secs(60);
/// What each further wave of a rollout may add, with the image on the nodes.
const WAVE: Duration = Duration::from_secs(15);
/// The kubelet may kill 2 s after the deadline, and takes a while to report it.
const OVERRUN: Duration = Duration::from_secs(5);

pub struct Target {
    pub(super) connection: Connection,
    pub(super) workload: Workload,
    pub(super) platform: Option<&'static dyn Platform>,
    pub(super) object: DynamicObject,
    pub(super) found: WorkloadState,
    pub(super) autoscaler: Option<Autoscaler>,
    /// Set when the run itself seats players, through the workload's platform.
    pub(super) allocation: Option<Allocation>,
    pub(super) match_length: Duration,
    /// The name of the game container.
    pub(super) game: String,
    pub(super) worker_image: Option<String>,
    pub(super) restore_image: bool,
    /// Set when it is one of several, and the Services may be watched.
    pub(super) services: Option<Services>,
}

impl Target {
    /// The longest that its controller should take to replace, add or remove `pods`.
    pub(super) fn time_to_replace(&self, pods: u32) -> Duration {
        self.time_for(pods, self.workload.kind.drains_in_turn())
    }

    /// The same, if each pod does or does not wait for the one before it to drain.
    pub(super) fn time_for(&self, pods: u32, in_turn: bool) -> Duration {
        let drain = self.found.grace() + OVERRUN;
        // A pool waits for a match to end, and for the last one that it let in meanwhile.
        let matches = self.match_length * if self.found.is_pool { 2 } else { 0 };
        let wave = WAVE + self.found.min_ready + if in_turn { drain } else { Duration::ZERO };
        (START_UP + drain + matches).saturating_add(wave.saturating_mul(pods))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({} replicas, container {}, grace {:?})",
            self.workload,
            self.found.replicas,
            self.game,
            self.found.grace(),
        )
    }
}
