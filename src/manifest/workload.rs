//! The pods that a Deployment, a StatefulSet, a Fleet or a GameServerBuild makes.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde::Deserialize;

use super::{Document, Kind, Quantity};
use crate::yaml::{Error, Node};

/// An annotation that says, as `"false"`, that a workload is no session tier.
pub const HOLDS_MATCHES: &str = "drainproof/holds-matches";
/// An annotation of a pod that names its main container.
pub const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Programs that start a server as their child, and may not pass SIGTERM on.
pub const SCRIPT_RUNNERS: [&str; 4] = ["npm", "npx", "yarn", "pnpm"];
pub const DEFAULT_GRACE_SECONDS: u64 = 30;

/// The grace period to ask for when a drain may take `needed`: a quarter more, in whole seconds.
pub fn enough_grace(needed: Duration) -> u64 {
    (needed.as_secs_f64() * 1.25).ceil() as u64
}

/// How long a command takes, if all that it does is sleep.
pub fn plain_sleep(command: &[impl AsRef<str>]) -> Option<Duration> {
    static SLEEP: LazyLock<Regex> = LazyLock::new(|| {
        let shell = r"(?:[\w/]*/)?(?:ba|da|a)?sh -e?c +(?:exec +)?";
        let sleep = r"(?:[\w/]*/)?sleep +(?<number>[\d.]+)(?<unit>[sm]?)";
        Regex::new(&format!(r"^(?:{shell})?{sleep};?\s*$")).expect("the pattern is fixed")
    });
    let line = command
        .iter()
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(" ");
    let found = SLEEP.captures(&line)?;
    let unit = if &found["unit"] == "m" { 60.0 } else { 1.0 };
    Duration::try_from_secs_f64(found["number"].parse::<f64>().ok()? * unit).ok()
}

/// The shell that a command starts, if that stays as PID 1 and does nothing about SIGTERM. A shell
/// replaces itself with a lone command, but not with a list of them.
pub fn lingering_shell<'a>(command: &[&'a str]) -> Option<&'a str> {
    let [shell, "-c" | "-ec" | "-lc", script, ..] = command else {
        return None;
    };
    let name = shell.rsplit('/').next()?;
    let is_list = script.trim().contains(['&', ';', '|', '\n']);
    let hands_over = script.contains("exec ") || script.contains("trap ");
    (matches!(name, "sh" | "bash" | "dash") && is_list && !hands_over).then_some(name)
}

/// A command as it would be typed into a shell, on one line.
pub fn command_line(command: &[impl AsRef<str>]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=:,@%+".contains(c);
    let words = command.iter().map(|word| match word.as_ref() {
        word if !word.is_empty() && word.chars().all(is_plain) => word.to_owned(),
        word => format!("'{}'", word.replace('\'', r"'\''")),
    });
    crate::text::spelled_out(&words.collect::<Vec<_>>().join(" "))
}

/// Parts of the image names of programs that are often deployed beside a game, and hold no match.
const INFRASTRUCTURE: [&str; 24] = [
    "alertmanager",
    "cloud-sql-proxy",
    "cockroach",
    "envoy",
    "etcd",
    "exporter",
    "fluent",
    "grafana",
    "haproxy",
    "istio",
    "kafka",
    "keda",
    "kube-state-metrics",
    "linkerd",
    "mariadb",
    "memcached",
    "mongo",
    "mysql",
    "opentelemetry",
    "postgres",
    "prometheus",
    "rabbitmq",
    "redis",
    "valkey",
];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub termination_grace_period_seconds: Option<u64>,
    pub host_network: bool,
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: Option<String>,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<NamedValue>,
    pub ports: Vec<Port>,
    pub lifecycle: Lifecycle,
    pub readiness_probe: Option<Action>,
    pub liveness_probe: Option<Action>,
    pub resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: Option<String>,
    pub container_port: Option<u16>,
    pub protocol: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pub pre_stop: Option<Action>,
}

/// What a hook or a probe does.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Action {
    pub exec: Option<Exec>,
    pub http_get: Option<Request>,
    pub tcp_socket: Option<Request>,
    pub sleep: Option<Sleep>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Exec {
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub path: Option<String>,
    /// A number or a name.
    pub port: String,
    pub host: Option<String>,
    pub scheme: Option<String>,
    pub http_headers: Vec<NamedValue>,
}

/// A variable or a header.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NamedValue {
    pub name: String,
    pub value: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Sleep {
    pub seconds: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    requests: Amounts,
    limits: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Amounts {
    cpu: Option<Quantity>,
}

impl Container {
    /// A limit with no request is also the request.
    pub fn cpu_request(&self) -> Option<Quantity> {
        self.resources.requests.cpu.or(self.resources.limits.cpu)
    }

    /// The number of a port that is given by number or by name.
    pub fn port_number(&self, port: &str) -> Option<u16> {
        let named = self.ports.iter().find(|p| p.name.as_deref() == Some(port));
        named.map_or(port.parse().ok(), |port| port.container_port)
    }
}

fn is_infrastructure(image: Option<&str>) -> bool {
    let mut words = image.unwrap_or("").split(['/', ':', '@']);
    words.any(|word| {
        let named = |name: &&str| word == *name || word.ends_with(&format!("-{name}"));
        INFRASTRUCTURE.iter().any(named)
    })
}

/// The position of the game server among a pod's containers, each given as its name and image: the
/// one that is `named`, or else the first that is no well-known sidecar.
pub fn game_container<'a>(
    named: Option<&str>,
    mut containers: impl Iterator<Item = (&'a str, Option<&'a str>)> + Clone,
) -> usize {
    let by_name = containers.clone().position(|(name, _)| Some(name) == named);
    let by_image = containers.position(|(_, image)| !is_infrastructure(image));
    by_name.or(by_image).unwrap_or(0)
}

impl Document {
    /// The path of the pod template's `spec`.
    pub fn pod_path(&self) -> &'static str {
        match self.kind {
            Kind::Fleet => "spec.template.spec.template.spec",
            _ => "spec.template.spec",
        }
    }

    /// The path of an Agones GameServer's `spec`.
    pub fn server_path(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Fleet => Some("spec.template.spec"),
            Kind::GameServer => Some("spec"),
            _ => None,
        }
    }

    pub fn pod(&self) -> Result<PodSpec, Error> {
        Ok(self.node.decode_at(self.pod_path())?.unwrap_or_default())
    }

    /// The position of the container that is the game server.
    pub fn game_container(&self, pod: &PodSpec) -> usize {
        let named = match self.server_path() {
            Some(server) => self.text(&format!("{server}.container")),
            None => self.annotation("spec.template.metadata", DEFAULT_CONTAINER),
        };
        let containers = pod.containers.iter();
        game_container(named, containers.map(|it| (&*it.name, it.image.as_deref())))
    }

    /// Whether this is a workload that may be a session tier.
    pub fn holds_matches(&self) -> bool {
        if self.kind.is_autoscaler() {
            return false;
        }
        if let Some(said) = self.annotation("metadata", HOLDS_MATCHES) {
            return said != "false";
        }
        let containers = self.pod().map_or(Vec::new(), |pod| pod.containers);
        let infrastructure = !containers.is_empty()
            && containers
                .iter()
                .all(|it| is_infrastructure(it.image.as_deref()));
        self.kind.spares_busy_servers() || !(infrastructure || self.name().contains("matchmak"))
    }

    /// Whether this is a Kustomize patch, in which a field that is left out may be set elsewhere.
    pub fn is_patch(&self) -> bool {
        if self.kind.is_autoscaler() {
            let rules = ["spec.triggers", "spec.metrics", "spec.policy.type"];
            return self.target().is_none()
                && rules.iter().all(|path| self.node.get(path).is_none());
        }
        let containers = self.node.get(&format!("{}.containers", self.pod_path()));
        let containers = containers.map_or(&[][..], Node::items);
        self.node.get("spec.selector").is_none()
            && containers.iter().all(|c| c.get("image").is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_does_nothing_but_sleep_has_a_known_length() {
        let seconds = |command: &[&str]| plain_sleep(command).map(|span| span.as_secs_f64());
        assert_eq!(seconds(&["/bin/sleep", "5"]), Some(5.0));
        assert_eq!(seconds(&["/bin/sh", "-c", "sleep 2.5s\n"]), Some(2.5));
        assert_eq!(seconds(&["bash", "-c", "exec sleep 2m"]), Some(120.0));
        assert_eq!(seconds(&["sh", "-c", "sleep 5 && drain"]), None);
        assert_eq!(seconds(&["sh", "-c", "drain;/bin/sleep 5"]), None);
        assert_eq!(seconds(&["sleep", "infinity"]), None);
    }

    #[test]
    fn a_command_line_keeps_its_words_apart_and_steers_no_terminal() {
        let line = command_line(&["sh", "-c", "echo 'a' \x1b", ""]);
        assert_eq!(line, r"sh -c 'echo '\''a'\'' \u{1b}' ''");
    }
}
