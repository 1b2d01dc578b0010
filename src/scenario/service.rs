//! The programs that the local pods need beside them: `fleet.local.services`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::check::{Invalid, require};
use super::{Probe, Text};

/// A database, a matchmaker or a proxy. It is ready before the first pod starts, and outlives the last.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// Names its log, and the variable with its port: `redis` gives `REDIS_PORT`.
    pub name: String,
    /// The program to run. It gets `PORT`.
    pub command: Vec<Text>,
    /// Variables for all its commands.
    #[serde(default)]
    pub env: BTreeMap<String, Text>,
    /// For a program that cannot be told its port. By default, a free one.
    pub port: Option<u16>,
    /// When it is ready. By default, when its port accepts a connection.
    pub readiness: Option<Probe>,
    /// Runs once, when it is ready and before anything else starts, as to create tables.
    pub setup: Option<Vec<Text>>,
    /// Runs whenever the pods change, as to reload a proxy.
    pub on_change: Option<Vec<Text>>,
    /// Whether players are sent here, and not to the pods.
    #[serde(default)]
    pub entry: bool,
}

impl Service {
    /// The variable that holds its port.
    pub fn variable(&self) -> String {
        format!("{}_PORT", self.name.to_uppercase().replace('-', "_"))
    }

    pub(super) fn check(&self, path: &str) -> Result<(), Invalid> {
        let at = |key| format!("{path}.{key}");
        let message = "a name is a letter, then letters, digits, `-` and `_`";
        require(is_variable(&self.variable()), &at("name"), message)?;
        for (key, command) in [
            ("command", Some(&self.command)),
            ("setup", self.setup.as_ref()),
            ("on_change", self.on_change.as_ref()),
        ] {
            let given = command.is_none_or(|words| !words.is_empty());
            require(given, &at(key), "give the program and its arguments")?;
        }
        let message = "PORT cannot be set here; give `port` beside `env`";
        require(!self.env.contains_key("PORT"), &at("env"), message)?;
        let Some(probe) = &self.readiness else {
            return Ok(());
        };
        let message = "a service has only one port";
        require(probe.port.is_none(), &at("readiness"), message)?;
        let problem = probe.problem();
        require(
            problem.is_none(),
            &at("readiness"),
            problem.unwrap_or_default(),
        )
    }
}

/// Whether a shell could read a variable of this name.
pub(super) fn is_variable(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
