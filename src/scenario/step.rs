//! What is done to the load and the fleet, in order.

use std::collections::BTreeMap;
use std::fmt;

use super::{Span, Text};
use crate::protocol::Fault;

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// Whether the next step waits for this one to end.
    pub wait: bool,
    /// In place of the fleet's own estimate of how long the step may take.
    pub timeout: Option<Span>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Hold(Span),
    /// Moves the load, in the unit that `load` uses, to `to`.
    Load {
        to: f64,
        over: Span,
    },
    Disrupt(Disruption),
}

/// A step that a fleet carries out.
#[derive(Clone, Debug)]
pub enum Disruption {
    Rollout(Rollout),
    Scale(u32),
    /// Kills this many pods without notice.
    Kill(u32),
    /// Evicts this many pods, honouring disruption budgets.
    Evict(u32),
    /// Cordons nodes and evicts the workload's pods from them.
    DrainNode(Nodes),
    /// Runs the user's own deploy command.
    Exec(Vec<String>),
}

/// What the new version changes. With nothing set, the rollout is a restart.
#[derive(Clone, Debug, Default)]
pub struct Rollout {
    /// On a cluster: the game container's new image.
    pub image: Option<String>,
    /// On the local fleet: the new command.
    pub command: Option<Vec<String>>,
    /// On the local fleet: variables to add or replace.
    pub env: BTreeMap<String, Text>,
    /// On the local fleet: a fault of the new reference server.
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug)]
pub enum Nodes {
    /// This many of the nodes that run the workload, the busiest first.
    Count(u32),
    Named(String),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let disruption = match self {
            Self::Hold(span) => return write!(f, "hold {:?}", span.0),
            Self::Load { to, .. } => return write!(f, "load {to}"),
            Self::Disrupt(disruption) => disruption,
        };
        match disruption {
            Disruption::Rollout(_) => f.write_str("rollout"),
            Disruption::Scale(replicas) => write!(f, "scale to {replicas}"),
            Disruption::Kill(pods) => write!(f, "kill {pods}"),
            Disruption::Evict(pods) => write!(f, "evict {pods}"),
            Disruption::DrainNode(Nodes::Count(nodes)) => write!(f, "drain {nodes} node(s)"),
            Disruption::DrainNode(Nodes::Named(node)) => write!(f, "drain node {node}"),
            Disruption::Exec(command) => write!(f, "exec {}", command.first().map_or("", |c| c)),
        }
    }
}
