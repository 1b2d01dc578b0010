//! The `bot` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Span;

/// What each player does.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Bot {
    /// Inputs a second that each seat sends. May be a fraction.
    pub input_hz: f64,
    /// Where players go first. By default, the fleet's own front door.
    pub url: Option<String>,
    /// A Lua file that plays one match. By default, the reference bot plays.
    pub script: Option<String>,
    /// Values for the script.
    pub vars: BTreeMap<String, serde_json::Value>,
    /// How long the reference bot takes between its ticket and connecting.
    pub join_delay: Span,
}

impl Default for Bot {
    fn default() -> Self {
        Self {
            input_hz: 5.0,
            url: None,
            script: None,
            vars: BTreeMap::new(),
            join_delay: Span::default(),
        }
    }
}
