//! The `fleet.kubernetes` section.

use schemars::JsonSchema;
use serde::Deserialize;

/// A workload on a cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// The kubeconfig context to act on. The current one is never assumed.
    pub context: Option<String>,
    pub namespace: String,
    /// `deployment/NAME` or `statefulset/NAME`.
    pub workload: String,
}
