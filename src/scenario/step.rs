//! What is done to the load and the fleet, in order.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::{Span, Text};
use crate::protocol::Fault;
use crate::yaml::{Error, Node, Value, unknown};

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// Whether the next step waits for this one to end.
    pub wait: bool,
    /// In place of the fleet's own estimate of how long the step may take.
    pub timeout: Option<Span>,
    /// The one of `fleet.kubernetes.workloads` that it acts on.
    pub workload: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Hold(Span),
    /// Moves the load, in the unit that `load` uses, to `to`.
    Load {
        to: f64,
        over: Span,
    },
    /// Runs a command that is not a deploy: set-up, or a check.
    Run(Vec<String>),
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
    /// Waits for the autoscaler's next scale-in, and for those pods to go.
    AwaitScaleIn,
    /// Waits for a deploy that someone else starts, and for the old pods to go.
    AwaitRollout,
}

impl Disruption {
    /// Whether it is meant to remove pods from a workload that is asked to have `replicas`.
    pub fn removes_pods(&self, replicas: u32) -> bool {
        !matches!(self, Self::Scale(to) if *to >= replicas)
    }
}

/// What the new version changes. With nothing set, the rollout is a restart.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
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

impl Rollout {
    /// What this and then `later` change together.
    pub fn then(&self, later: &Self) -> Self {
        Self {
            image: later.image.clone().or(self.image.clone()),
            command: later.command.clone().or(self.command.clone()),
            env: self
                .env
                .clone()
                .into_iter()
                .chain(later.env.clone())
                .collect(),
            fault: later.fault.or(self.fault),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Nodes {
    /// This many of the nodes that run the workload, the busiest first.
    Count(u32),
    Named(String),
}

/// What an `await` step waits for.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Awaited {
    ScaleIn,
    Rollout,
}

/// The long form of a `load` step.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LoadChange<N> {
    /// Players, or arrivals a second.
    to: N,
    /// How long the change takes. By default, no time.
    #[serde(default)]
    over: Span,
}

const ACTIONS: [&str; 10] = [
    "hold",
    "load",
    "rollout",
    "scale",
    "kill",
    "evict",
    "drain_node",
    "exec",
    "run",
    "await",
];
const OPTIONS: [&str; 3] = ["wait", "timeout", "workload"];

impl Step {
    /// Reads `rollout`, or one action and its options as keys. `rate` is whether the load is an
    /// arrival rate, and so may be a fraction.
    pub(super) fn read(node: &Node, rate: bool) -> Result<Self, Error> {
        let bare = (node.text()).map(|name| Node::plain(node.origin, "").under(name));
        let node = bare.as_ref().unwrap_or(node);
        let known = [ACTIONS.as_slice(), &OPTIONS].concat();
        if let Some(stray) = node.entries().iter().find(|e| !known.contains(&&*e.key)) {
            return Err(Error::new(
                stray.origin,
                unknown("step", &stray.key, &known),
            ));
        }
        let mut actions = (node.entries().iter()).filter(|entry| ACTIONS.contains(&&*entry.key));
        let Some(action) = actions.next() else {
            let message = format!("a step needs one of {}", ACTIONS.join(", "));
            return Err(Error::new(node.origin, message));
        };
        if let Some(second) = actions.next() {
            let message = format!("a step does one thing; put `- ` before `{}`", second.key);
            return Err(Error::new(second.origin, message));
        }
        Ok(Self {
            action: Action::read(&action.key, &action.node, rate)
                .map_err(|error| error.within(&action.key))?,
            wait: node.decode_at("wait")?.unwrap_or(true),
            timeout: node.decode_at("timeout")?,
            workload: node.decode_at("workload")?,
        })
    }
}

impl Action {
    fn read(name: &str, value: &Node, rate: bool) -> Result<Self, Error> {
        let one_unless_given = || Ok(value.decode::<Option<u32>>()?.unwrap_or(1));
        Ok(Self::Disrupt(match name {
            "hold" => return value.decode().map(Self::Hold),
            "load" => {
                let short = value.text().map(|_| value.clone().under("to"));
                let value = short.as_ref().unwrap_or(value);
                let (to, over) = match rate {
                    true => value.decode().map(|LoadChange { to, over }| (to, over))?,
                    false => value
                        .decode()
                        .map(|LoadChange::<u64> { to, over }| (to as f64, over))?,
                };
                return Ok(Self::Load { to, over });
            }
            "rollout" => Disruption::Rollout(value.decode()?),
            "scale" => Disruption::Scale(value.decode()?),
            "kill" => Disruption::Kill(one_unless_given()?),
            "evict" => Disruption::Evict(one_unless_given()?),
            "drain_node" => Disruption::DrainNode(match value.text() {
                Some(node) if node.parse::<i64>().is_err() => Nodes::Named(node.to_owned()),
                _ => Nodes::Count(one_unless_given()?),
            }),
            "await" => match value.decode()? {
                Awaited::ScaleIn => Disruption::AwaitScaleIn,
                Awaited::Rollout => Disruption::AwaitRollout,
            },
            "run" => return command(value).map(Self::Run),
            _ => Disruption::Exec(command(value)?),
        }))
    }
}

/// A line of shell, or a program and its arguments.
fn command(node: &Node) -> Result<Vec<String>, Error> {
    match &node.value {
        Value::Scalar { .. } => Ok(vec!["sh".into(), "-c".into(), node.decode()?]),
        _ => node.decode(),
    }
}

impl JsonSchema for Step {
    fn schema_name() -> Cow<'static, str> {
        "Step".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let span = generator.subschema_for::<Span>();
        let change = generator.subschema_for::<LoadChange<f64>>();
        let rollout = generator.subschema_for::<Option<Rollout>>();
        json_schema!({"anyOf": [
            {"enum": ["rollout", "kill", "evict", "drain_node"]},
            {
                "type": "object",
                "additionalProperties": false,
                "oneOf": ACTIONS.map(|action| json_schema!({"required": [action]})),
                "properties": {
                    "hold": {"description": "Keeps things as they are for this long.", "allOf": [span]},
                    "load": {"description": "Changes the load.", "anyOf": [{"type": "number"}, change]},
                    "rollout": {"description": "Replaces every pod.", "allOf": [rollout]},
                    "scale": {"description": "Sets the replica count.", "type": "integer"},
                    "kill": {"description": "Kills this many pods without notice.", "type": ["integer", "null"]},
                    "evict": {"description": "Evicts this many pods.", "type": ["integer", "null"]},
                    "drain_node": {"description": "Drains this many nodes, or the one named.", "type": ["integer", "string", "null"]},
                    "exec": {"description": "Runs a deploy command: a shell line, or a program and its arguments.", "type": ["string", "array"]},
                    "run": {"description": "Runs a command that is not a deploy. The run fails unless it exits with 0.", "type": ["string", "array"]},
                    "await": {"description": "Waits for the autoscaler's next scale-in, or for a deploy that someone else starts.", "enum": ["scale-in", "rollout"]},
                    "workload": {"description": "The one of fleet.kubernetes.workloads that the step acts on. By default, the first.", "type": "string"},
                    "wait": {"description": "Whether the next step waits for this one to end.", "type": "boolean", "default": true},
                    "timeout": {"description": "How long the step may take.", "allOf": [span]},
                },
            },
        ]})
    }
}

/// Names a command by its programs, as in `kubectl set; helm uninstall`. Any argument may be a
/// credential, except the verb of a well-known tool.
fn programs(command: &[String]) -> String {
    const TOOLS: [&str; 6] = ["argocd", "docker", "flux", "git", "helm", "kubectl"];
    const MOST: usize = 3;
    let name = |words: Vec<&str>| {
        let mut words = words.into_iter().skip_while(|word| word.contains('='));
        let program = words.next()?;
        let is_verb = |word: &&str| word.chars().all(|c| c.is_ascii_lowercase());
        let verb = words.next().filter(is_verb);
        Some(match verb.filter(|_| TOOLS.contains(&program)) {
            Some(verb) => format!("{program} {verb}"),
            None => program.to_owned(),
        })
    };
    let parts: Vec<Vec<&str>> = match command {
        [shell, flag, line] if shell == "sh" && flag == "-c" => {
            // Past a quote or a comment, a separator may be part of an argument.
            let plain = line.split(['"', '\'', '\\', '#', '<', '>']).next();
            let parts = plain.unwrap_or_default().split([';', '\n']);
            let parts = parts.flat_map(|part| part.split(" && "));
            parts.map(|it| it.split_whitespace().collect()).collect()
        }
        _ => vec![command.iter().map(String::as_str).collect()],
    };
    let names = Vec::from_iter(parts.into_iter().filter_map(name).take(MOST));
    if names.is_empty() {
        return command.first().cloned().unwrap_or_default();
    }
    names.join("; ")
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.workload {
            Some(workload) => write!(f, "{} ({workload})", self.action),
            None => self.action.fmt(f),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let disruption = match self {
            Self::Hold(span) => return write!(f, "hold {span}"),
            Self::Load { to, .. } => return write!(f, "load {to}"),
            Self::Run(command) => return write!(f, "run {}", programs(command)),
            Self::Disrupt(disruption) => disruption,
        };
        match disruption {
            Disruption::Rollout(_) => f.write_str("rollout"),
            Disruption::Scale(replicas) => write!(f, "scale to {replicas}"),
            Disruption::Kill(pods) => write!(f, "kill {pods}"),
            Disruption::Evict(pods) => write!(f, "evict {pods}"),
            Disruption::DrainNode(Nodes::Count(nodes)) => write!(f, "drain {nodes} node(s)"),
            Disruption::DrainNode(Nodes::Named(node)) => write!(f, "drain node {node}"),
            Disruption::AwaitScaleIn => f.write_str("await scale-in"),
            Disruption::AwaitRollout => f.write_str("await rollout"),
            Disruption::Exec(command) => write!(f, "exec {}", programs(command)),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_line_is_named_by_its_programs_and_by_no_argument() {
        for (line, label) in [
            ("helm upgrade arena chart --set a=b", "helm upgrade"),
            (
                "KEY=abcd ./deploy.sh hunter && git push",
                "./deploy.sh; git push",
            ),
            ("login 'pass; word'; sleep 1", "login"),
            ("'my deploy'", "sh"),
        ] {
            assert_eq!(super::programs(&["sh", "-c", line].map(Into::into)), label);
        }
    }
}
