//! The user's own client: `bot.command`, and the keys that go with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde::de::{IntoDeserializer, value};
use serde::{Deserialize, Serialize};

use super::check::{Invalid, require};
use super::{Fleet, Scenario};

/// The most players that one process may have in play.
pub const MOST_PLAYERS_A_PROCESS: u64 = 100_000;

/// What a client can report. A line that fits several patterns is the first of them in this order,
/// so that an abort is never taken for a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientEvent {
    Failed,
    Aborted,
    Result,
    Rejoined,
    Started,
    Assigned,
    Queued,
    Rtt,
    Measure,
    Check,
    Heard,
}

impl ClientEvent {
    pub fn named(name: &str) -> Result<Self, value::Error> {
        Self::deserialize(name.into_deserializer())
    }

    /// The fields that it needs: one of each list.
    fn needs(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Started | Self::Assigned => &[&["match"]],
            Self::Rtt => &[&["ms", "seconds"]],
            Self::Measure => &[&["name"], &["ms", "seconds"]],
            Self::Check => &[&["name"], &["ok"]],
            _ => &[],
        }
    }
}

/// All that a worker needs to start clients.
#[derive(Serialize, Deserialize)]
pub struct Client {
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The scenario's folder, if the workers are all on its machine.
    pub folder: Option<PathBuf>,
    pub patterns: BTreeMap<ClientEvent, String>,
    pub players_per_process: u64,
    /// How many of the players are clients, if not all.
    pub witnesses: Option<u64>,
    /// Whether a player's URL is that of a pod, and so says where its match runs.
    pub dials_pods: bool,
}

/// It may hold credentials, so it shows only its program.
impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let program = self.command.first();
        f.debug_tuple("Client").field(&program).finish()
    }
}

impl Scenario {
    /// Whether any player is the reference bot.
    pub fn has_reference_bots(&self) -> bool {
        let bot = &self.bot;
        bot.script.is_none() && (bot.command.is_none() || bot.witnesses.is_some())
    }

    pub(super) fn client(&self) -> Result<Option<Client>, Invalid> {
        let bot = &self.bot;
        let workers = match &self.fleet {
            Some(Fleet::Kubernetes(cluster)) => cluster.workers.as_ref(),
            _ => None,
        };
        let Some(command) = &bot.command else {
            let image = workers.is_some_and(|it| it.client_image.is_some());
            for (is_set, key) in [
                (!bot.env.is_empty(), "bot.env"),
                (!bot.patterns.is_empty(), "bot.patterns"),
                (bot.players_per_process != 1, "bot.players_per_process"),
                (bot.witnesses.is_some(), "bot.witnesses"),
                (image, "fleet.kubernetes.workers.client_image"),
            ] {
                let message = "this is for a client of your own; set `bot.command`";
                require(!is_set, key, message)?;
            }
            return Ok(None);
        };
        let has_program = command.first().is_some_and(|word| !word.0.is_empty());
        require(has_program, "bot.command", "give the program to run")?;
        require(
            bot.script.is_none() || bot.witnesses.is_some(),
            "bot.command",
            "beside a script, set `witnesses` to the number of players who are this client",
        )?;
        let has_witness = bot.witnesses != Some(0);
        require(has_witness, "bot.witnesses", "must be at least 1")?;
        require(
            (1..=MOST_PLAYERS_A_PROCESS).contains(&bot.players_per_process),
            "bot.players_per_process",
            format!("must be from 1 to {MOST_PLAYERS_A_PROCESS}"),
        )?;
        require(
            self.load.arrivals == 0.0 || (bot.witnesses.is_none() && bot.players_per_process == 1),
            "load.arrivals",
            "`bot.witnesses` and `bot.players_per_process` count players held at once; give `load.players`",
        )?;
        let patterns = bot.patterns.iter().map(|(name, pattern)| {
            let event = check_pattern(name, pattern).map_err(|message| Invalid {
                path: format!("bot.patterns.{name}"),
                message,
            })?;
            Ok((event, pattern.clone()))
        });
        let env = bot.env.iter();
        let has_front_door = self.local().is_some_and(|local| {
            local.command.is_none()
                || self.has_reference_bots()
                || local.services.iter().any(|service| service.entry)
        });
        Ok(Some(Client {
            command: command.iter().map(|word| word.0.clone()).collect(),
            env: env.map(|(name, it)| (name.clone(), it.0.clone())).collect(),
            folder: (workers.is_none()).then(|| Path::new(".").join(&self.folder)),
            patterns: patterns.collect::<Result<_, Invalid>>()?,
            players_per_process: bot.players_per_process,
            witnesses: bot.witnesses,
            dials_pods: bot.url.is_none() && !has_front_door,
        }))
    }
}

fn check_pattern(name: &str, pattern: &str) -> Result<ClientEvent, String> {
    let event = ClientEvent::named(name).map_err(|why| format!("this is no event: {why}"))?;
    let pattern = Regex::new(pattern).map_err(|why| why.to_string())?;
    if pattern.is_match("") {
        return Err("this fits an empty line; give some of the line's own words".into());
    }
    let captures = |field: &&str| pattern.capture_names().flatten().any(|it| it == *field);
    match (event.needs().iter()).find(|fields| !fields.iter().any(captures)) {
        Some(fields) => Err(format!("capture `{0}`, as in `(?<{0}>\\S+)`", fields[0])),
        None => Ok(event),
    }
}

#[cfg(test)]
mod tests {
    use crate::scenario::parse;

    #[test]
    fn a_mistake_in_a_clients_settings_is_named_with_its_line() {
        for (bot, expected) in [
            ("command: []", "give the program"),
            ("witnesses: 3", "set `bot.command`"),
            ("command: [x], script: echo", "set `witnesses`"),
            ("command: [x], witnesses: 0", "at least 1"),
            ("command: [x], players_per_process: 0", "from 1 to"),
            ("command: [x], patterns: {begun: a}", "`started`"),
            ("command: [x], patterns: {result: '('}", "unclosed group"),
            ("command: [x], patterns: {result: 'a|'}", "an empty line"),
            ("command: [x], patterns: {started: a}", "(?<match>"),
        ] {
            let text = format!("load: {{players: 3}}\nbot: {{{bot}}}");
            let error = parse(&text, "s.yaml", ".".as_ref(), &[]).unwrap_err();
            let error = error.to_string();
            let named = error.starts_with("s.yaml:2") && error.contains(expected);
            assert!(named, "{error}");
        }
    }
}
