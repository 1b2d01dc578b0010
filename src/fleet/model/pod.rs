//! What the controllers know of one pod, and the timing of its termination.

use std::time::Duration;

use crate::capacity::scaling::view::PodMetrics;
use crate::history::{PodEvent, PodName, StoppedBy, Time};

/// SIGKILL never follows SIGTERM sooner than this, whatever the hook left of the grace period.
pub const LEAST_NOTICE: Duration = Duration::from_secs(2);
/// A kubelet gives at least this, whatever the pod asks for.
const LEAST_GRACE: Duration = Duration::from_secs(1);

/// Versions of a workload count up from 1.
pub type Revision = u32;

/// Counts up from 1. It stands for the UID, which settles ties between victims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId(pub u64);

impl PodId {
    pub fn name(self) -> PodName {
        smol_str::format_smolstr!("session-{}", self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodState {
    pub id: PodId,
    pub revision: Revision,
    /// Its place in a StatefulSet.
    pub ordinal: u32,
    pub created: Time,
    /// False while the pod is pending.
    pub running: bool,
    pub ready_since: Option<Time>,
    pub restarts: u32,
    /// Whether a platform that spares busy servers takes it to be one. A Deployment never does.
    pub busy: bool,
    /// Whether it has left the controller's counts. A spared server has, long before its `stop`.
    pub terminating: bool,
    pub stop: Option<Stop>,
}

impl PodState {
    /// Whether new players are to be sent to it.
    pub fn is_serving(&self) -> bool {
        self.ready_since.is_some() && !self.terminating
    }
}

impl From<&PodState> for PodMetrics {
    /// With nothing measured yet.
    fn from(pod: &PodState) -> Self {
        Self {
            id: pod.id.0,
            running: pod.running,
            ready: pod.ready_since.is_some(),
            // A platform counts a server that it spares until that is empty.
            terminating: pod.terminating && !(pod.busy && pod.stop.is_none()),
            ..Self::default()
        }
    }
}

/// An order to stop a pod's container.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stop {
    pub by: StoppedBy,
    pub at: Time,
    pub grace: Duration,
}

impl Stop {
    /// `grace` is what the pod asks for.
    pub fn new(by: StoppedBy, at: Time, grace: Duration) -> Self {
        let grace = match by {
            StoppedBy::Kill => Duration::ZERO,
            _ => grace.max(LEAST_GRACE),
        };
        Self { by, at, grace }
    }

    pub fn event(self) -> PodEvent {
        let Self { by, grace, .. } = self;
        PodEvent::Stopping { grace, by }
    }

    /// When SIGTERM is sent even if the preStop hook is still running.
    pub fn hook_deadline(self) -> Time {
        self.at + self.grace
    }

    /// When SIGKILL is due. A kubelet rounds the hook's time down, which gives up to a second more
    /// that nobody can count on.
    pub fn kill_time(self, signalled: Time) -> Time {
        match self.by {
            StoppedBy::Kill => self.at,
            _ => self.hook_deadline().max(signalled + LEAST_NOTICE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sigkill_comes_at_the_end_of_the_grace_but_never_within_two_seconds_of_sigterm() {
        let second = |count| Time::ZERO + Duration::from_secs(count);
        let stop = |by, grace| Stop::new(by, second(10), Duration::from_secs(grace));
        let deletion = stop(StoppedBy::Deletion, 30);
        assert_eq!(deletion.kill_time(second(15)), second(40));
        assert_eq!(deletion.kill_time(second(39)), second(41));
        assert_eq!(stop(StoppedBy::Deletion, 0).hook_deadline(), second(11));
        assert_eq!(stop(StoppedBy::Kill, 30).kill_time(second(10)), second(10));
    }
}
