//! What a fleet sees of one pod.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::time::micros;

/// A pod's name. A StatefulSet gives it to one pod after another.
pub type PodName = SmolStr;

/// In the order of a pod's life. `Running` comes again after each restart of its container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PodEvent {
    /// The pod exists. Pods that are older than the run get this when first seen.
    Created {
        /// Equal for the pods that one rollout made.
        revision: String,
        node: Option<String>,
    },
    /// On a cluster: what the pod belongs to, and which of its containers these events are about.
    PartOf {
        workload: String,
        container: String,
    },
    /// Where several workloads are watched: the Services that lead to this pod and to no other
    /// workload, each as a `host`, or as `*:port` for a port that is open to the outside.
    Services(Vec<SmolStr>),
    /// What the pod runs: equal for pods that differ by no more than a restart of the workload.
    Version(String),
    /// The game container started. Players reach it at these `host:port` or bare `host` addresses.
    Running {
        addresses: Vec<SmolStr>,
    },
    /// The platform's readiness changed.
    Ready(bool),
    /// The pod was told to stop: the moment from which its grace period counts.
    Stopping {
        /// The grace that it really got.
        #[serde(rename = "grace_us", with = "micros")]
        grace: Duration,
        by: StoppedBy,
    },
    /// A preStop hook began.
    HookStarted,
    /// That hook does nothing but sleep for this long.
    HookSleeps {
        #[serde(rename = "span_us", with = "micros")]
        span: Duration,
    },
    HookEnded {
        error: Option<String>,
    },
    /// SIGTERM was sent. Only a fleet that can see it says so.
    Signalled,
    /// SIGTERM goes to this program, such as `sh` or `npm`, which started the server as its child.
    Wrapper(String),
    /// The lasting TCP connections to a stopping pod's port: when it was told to stop, and at each
    /// change. Counted only where players reach it through something else.
    Connections(u64),
    /// A stopping pod's readiness path, asked directly, answered. Recorded for the first answer
    /// and for a change. A path that stops listening counts as `false`; no answer is no event.
    Asked {
        ready: bool,
    },
    /// The game container ended, at the record's time.
    Exited(PodExit),
    /// Another container of the pod ended.
    SidecarExited {
        container: String,
        code: i32,
    },
    /// Something that the platform reported: an eviction, a failed pull, a failed probe.
    Note(String),
    /// CPU and memory in use, where they can be read.
    Usage {
        cpu_cores: f64,
        memory_bytes: u64,
    },
    /// A platform handed its server out, and spares it from now on; or has taken it back.
    Allocated(bool),
    /// Its set is being shrunk or `replaced`, which exposes its matches. The platform does not stop
    /// it, and may still send it players: after a replacement their matches are exposed too.
    Outgoing {
        replaced: bool,
    },
    /// Whether an allocated server bears the mark by which its platform asks it to leave. A
    /// platform that has no such mark records neither value.
    Surplus(bool),
    /// Whom the platform believes to be connected to it.
    Players {
        count: u64,
        ids: Vec<SmolStr>,
    },
    /// In a forecast: the matches that are live on it.
    Holds(u64),
    /// The pod is no more.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoppedBy {
    /// A rollout, a scale-in or any other delete.
    Deletion,
    Eviction,
    /// An update that replaces the container and keeps the pod. `Created` follows its exit.
    Replacement,
    /// A failed liveness probe: the container restarts in place.
    Liveness,
    /// A `kill` step, which stands for a crash: the server gets no notice.
    Kill,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodExit {
    /// As Kubernetes gives it: 128 plus the signal, if one ended the process. A forced delete has none.
    pub code: Option<i32>,
    /// Whether the process is known to have returned that code itself, and not died of a signal.
    #[serde(default)]
    pub returned: bool,
    /// The platform's word for it, such as `OOMKilled`.
    pub reason: Option<String>,
    /// The last few lines of its log, unless it exited with 0.
    pub log_tail: Vec<String>,
}
