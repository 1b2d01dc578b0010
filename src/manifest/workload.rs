//! The pods that a workload makes.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde::Deserialize;

use super::{Document, Kind, Quantity};
use crate::yaml::{Error, Node};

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

/// The shell or script runner that a command leaves as PID 1, to get SIGTERM in the server's place.
pub fn wrapper<'a>(command: &[&'a str]) -> Option<&'a str> {
    let is_prefix = |word: &&str| {
        let launchers = ["env", "exec", "busybox", "tini", "--"];
        word.contains('=') || launchers.contains(&word.rsplit('/').next().unwrap_or(word))
    };
    let mut words = command.iter().copied().skip_while(is_prefix);
    let program = words.next()?.rsplit('/').next()?;
    if !["sh", "ash", "bash", "dash", "ksh", "zsh"].contains(&program) {
        return SCRIPT_RUNNERS.contains(&program).then_some(program);
    }
    words.find(|flag| flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c'))?;
    let script = words.find(|word| !word.starts_with('-'))?.trim();
    let commands = script.split([';', '\n']).flat_map(|line| line.split("&&"));
    let mut commands = commands.map(|it| Vec::from_iter(it.split_whitespace()));
    let exec = commands.find(|words| {
        let after = words.iter().skip_while(|word| **word != "exec").nth(1);
        after.is_some_and(|word| !word.contains(['<', '>'])) && !words.contains(&"|")
    });
    // The others replace themselves with a lone command. Debian's `sh`, which is dash, does not.
    let is_lone = !script.contains(['&', ';', '|', '>', '\n']);
    match exec {
        _ if script.contains("trap ") => None,
        Some(words) => wrapper(&words),
        None if is_lone && !["sh", "dash"].contains(&program) => {
            wrapper(&Vec::from_iter(script.split_whitespace()))
        }
        None => Some(program),
    }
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
    init_containers: Vec<Container>,
    resources: Resources,
}

/// Why an HPA cannot tell what share of its request a pod uses.
#[derive(Debug, thiserror::Error)]
pub enum NoRequest {
    #[error("the container `{container}` requests no {resource}, so this never scales")]
    Unset { container: String, resource: String },
    #[error("the pods have no container `{0}`, so this never scales")]
    NoContainer(String),
}

impl PodSpec {
    pub fn grace(&self) -> u64 {
        self.termination_grace_period_seconds
            .unwrap_or(DEFAULT_GRACE_SECONDS)
    }

    /// The request, in thousandths, of one container or of all. Native sidecars count.
    pub fn request(&self, resource: &str, container: Option<&str>) -> Result<f64, NoRequest> {
        if let (None, Some(whole)) = (container, self.resources.request(resource)) {
            return Ok(whole);
        }
        let is_sidecar = |it: &&Container| it.restart_policy.as_deref() == Some("Always");
        let sidecars = self.init_containers.iter().filter(is_sidecar);
        let mut counted = Vec::from_iter(self.containers.iter().chain(sidecars));
        counted.retain(|it| container.is_none_or(|name| it.name == name));
        if let (Some(name), []) = (container, &counted[..]) {
            return Err(NoRequest::NoContainer(name.into()));
        }
        let requests = counted.iter().map(|it| {
            it.resources
                .request(resource)
                .ok_or_else(|| NoRequest::Unset {
                    container: it.name.clone(),
                    resource: resource.into(),
                })
        });
        requests.sum()
    }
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
    resources: Resources,
    restart_policy: Option<String>,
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
struct Resources {
    requests: BTreeMap<String, Option<String>>,
    limits: BTreeMap<String, Option<String>>,
}

impl Resources {
    /// A limit with no request is also the request.
    fn request(&self, resource: &str) -> Option<f64> {
        let given = self.requests.get(resource).or(self.limits.get(resource));
        Some(Quantity::try_from(given?.clone()?).ok()?.0)
    }
}

/// What a GameServerBuild says of its size.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BuildSpec {
    pub standing_by: u32,
    pub max: u32,
}

impl Container {
    /// The number of a port that is given by number or by name.
    pub fn port_number(&self, port: &str) -> Option<u16> {
        let named = self.ports.iter().find(|p| p.name.as_deref() == Some(port));
        named.map_or(port.parse().ok(), |port| port.container_port)
    }
}

pub(super) fn is_infrastructure(image: Option<&str>) -> bool {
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
    /// An annotation of the pods.
    pub fn pod_annotation(&self, key: &str) -> Option<&str> {
        let template = self.pod_path.strip_suffix("spec")?;
        self.annotation(&format!("{template}metadata"), key)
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
        Ok(self.node.decode_at(&self.pod_path)?.unwrap_or_default())
    }

    /// The position of the container that is the game server.
    pub fn game_container(&self, pod: &PodSpec) -> usize {
        let named = match self.server_path() {
            Some(server) => self.text(&format!("{server}.container")),
            None => self.pod_annotation(DEFAULT_CONTAINER),
        };
        let containers = pod.containers.iter();
        game_container(named, containers.map(|it| (&*it.name, it.image.as_deref())))
    }

    /// Whether this is a Kustomize patch, in which a field that is left out may be set elsewhere.
    pub fn is_patch(&self) -> bool {
        if self.kind.is_autoscaler() {
            let rules = ["spec.triggers", "spec.metrics", "spec.policy.type"];
            return self.target().is_none()
                && rules.iter().all(|path| self.node.get(path).is_none());
        }
        let containers = self.node.get(&format!("{}.containers", self.pod_path));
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
    fn a_wrapper_is_found_in_each_of_its_spellings() {
        for (command, script, expected) in [
            ("sh -c", "node server.js", Some("sh")),
            (
                "/usr/bin/env bash -euo pipefail -c --",
                "a && b",
                Some("bash"),
            ),
            ("/bin/busybox ash -xc", "a; b", Some("ash")),
            ("bash -c", "exec 2>&1\nserver", Some("bash")),
            ("bash -c", "exec server | tee log", Some("bash")),
            ("bash --login -c", "PORT=1 npm start", Some("npm")),
            ("sh -ce", "setup && exec yarn start", Some("yarn")),
            ("/usr/local/bin/npm", "start", Some("npm")),
            ("bash -c", "node server.js", None),
            ("sh -c", "if a; then exec server 2>&1; fi", None),
            ("sh -c", "trap 'kill $!' TERM; server & wait", None),
            ("sh", "start.sh", None),
            ("server -c", "a;b", None),
        ] {
            let words = Vec::from_iter(command.split(' ').chain([script]));
            assert_eq!(wrapper(&words), expected, "{words:?}");
        }
    }

    #[test]
    fn a_command_line_keeps_its_words_apart_and_steers_no_terminal() {
        let line = command_line(&["sh", "-c", "echo 'a' \x1b", ""]);
        assert_eq!(line, r"sh -c 'echo '\''a'\'' \u{1b}' ''");
    }
}
