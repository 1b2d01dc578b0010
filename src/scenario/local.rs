//! The `fleet.local` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Span, Text};
use crate::protocol::Fault;

/// Child processes, treated as a kubelet and a Deployment treat pods.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Local {
    pub replicas: u32,
    /// As `terminationGracePeriodSeconds`.
    pub grace: Span,
    /// The server to run. It gets `PORT`. By default, the reference server.
    pub command: Option<Vec<String>>,
    pub env: BTreeMap<String, Text>,
    /// Breaks the reference server on purpose.
    pub fault: Option<Fault>,
}

impl Default for Local {
    fn default() -> Self {
        Self {
            replicas: 2,
            grace: Span::seconds(30),
            command: None,
            env: BTreeMap::new(),
            fault: None,
        }
    }
}
