//! `fleet.local.manifests`: the workload that the local fleet stands for, and its autoscaler.
//!
//! A manifest's settings become defaults for the keys of `fleet.local`, so a key that the scenario
//! or `--set` gives still wins, and the stored scenario shows what was in force.
//!
//! A command in a manifest is written for a container, where `kill 1` or `rm -r /data` is harmless.
//! So none ever becomes a setting.

use std::io;

use serde_json::{Value, json};

use super::LIMITS;
use super::{Autoscaling, Match, overrides};
use crate::manifest::agones::FleetSpec;
use crate::manifest::workload::{
    self, Container, DEFAULT_GRACE_SECONDS, PodSpec, Request, command_line, plain_sleep,
};
use crate::manifest::{self, Document, Kind};
use crate::yaml::{self, Error, Node};

const MANIFESTS: &str = "fleet.local.manifests";

#[derive(Clone, Debug, Default)]
pub struct Tier {
    pub workload: Option<Document>,
    pub autoscaler: Option<Document>,
    /// Where busy servers are spared: the players that the platform gives to one server.
    pub places: Option<u32>,
    /// The hook and probes that the local fleet cannot take from the workload. A forecast needs none.
    pub refused: Vec<manifest::Error>,
}

impl Tier {
    pub fn kind(&self) -> Option<Kind> {
        Some(self.workload.as_ref().or(self.autoscaler.as_ref())?.kind)
    }

    pub fn spares_busy_servers(&self) -> bool {
        self.kind().is_some_and(Kind::spares_busy_servers)
    }

    /// Whether matches go to the fullest server that has room, which is Agones' default.
    pub fn is_packed(&self) -> bool {
        let scheduling = self
            .workload
            .as_ref()
            .and_then(|fleet| fleet.text("spec.scheduling"));
        self.spares_busy_servers() && scheduling != Some("Distributed")
    }

    /// A GameServerBuild is its own autoscaler.
    pub fn is_autoscaled(&self) -> bool {
        self.autoscaler.is_some() || self.kind() == Some(Kind::GameServerBuild)
    }

    /// Reads the manifests that `root` names, and gives the defaults for `fleet.local` with them.
    pub(super) fn read(
        root: &Node,
        read: &dyn Fn(&str) -> io::Result<String>,
    ) -> Result<(Self, Option<Node>), Error> {
        let files: Vec<String> = root.decode_at(MANIFESTS)?.unwrap_or_default();
        if files.is_empty() {
            return Ok((Self::default(), None));
        }
        let at_manifests = |error: manifest::Error| root.error(MANIFESTS, error.0);
        let mut documents = Vec::new();
        for file in &files {
            let text = read(file)
                .map_err(|why| root.error(MANIFESTS, format!("cannot read {file}: {why}")))?;
            documents.extend(manifest::documents(file, &text).map_err(at_manifests)?);
        }
        let name: Option<String> = root.decode_at("fleet.local.workload")?;
        let mut tier =
            Self::choose(&documents, name.as_deref()).map_err(|why| root.error(MANIFESTS, why))?;
        if tier.spares_busy_servers() {
            let rules: Match = root.decode_at("match")?.unwrap_or_default();
            let autoscaling = root.decode_at("autoscaler")?.unwrap_or_default();
            tier.places = Some(
                tier.count_places(rules.seats, &autoscaling)
                    .map_err(at_manifests)?,
            );
        }
        let given = |key: &str| root.get(&format!("fleet.local.{key}")).is_some();
        let settings = tier.settings(&given).map_err(at_manifests)?;
        let mut defaults = yaml::documents(&settings.to_string(), LIMITS)?.pop();
        if let Some(defaults) = &mut defaults {
            overrides::relocate(defaults, root.locate(MANIFESTS));
        }
        Ok((
            tier,
            defaults.map(|keys| keys.under("local").under("fleet")),
        ))
    }

    fn choose(documents: &[Document], name: Option<&str>) -> Result<Self, String> {
        let titles = |found: &[&Document]| {
            found
                .iter()
                .map(|d| d.title())
                .collect::<Vec<_>>()
                .join(", ")
        };
        let (mut autoscalers, mut workloads): (Vec<_>, Vec<_>) = documents
            .iter()
            .partition(|document| document.kind.is_autoscaler());
        let all = titles(&workloads);
        let had_workloads = !workloads.is_empty();
        workloads.retain(|workload| match name {
            Some(name) => workload.is_named(name),
            None => workload.holds_matches(),
        });
        let workload = match workloads[..] {
            [only] => Some(only),
            [] if !had_workloads && autoscalers.is_empty() => {
                return Err("these files hold no workload and no autoscaler".into());
            }
            [] if !had_workloads => None,
            _ => {
                return Err(format!(
                    "set `fleet.local.workload` to the one that holds matches: {all}"
                ));
            }
        };
        if let Some(workload) = workload {
            let stray = |a: &&&Document| !documents.iter().any(|other| a.scales(other));
            let stray = autoscalers.iter().find(stray).copied();
            autoscalers.retain(|autoscaler| autoscaler.scales(workload));
            if let (Some(stray), []) = (stray, &autoscalers[..]) {
                return Err(format!(
                    "{} does not name {} as its target",
                    stray.title(),
                    workload.title()
                ));
            }
        }
        if autoscalers.len() > 1 {
            return Err(format!(
                "only one autoscaler can manage a workload: {}",
                titles(&autoscalers)
            ));
        }
        Ok(Self {
            workload: workload.cloned(),
            autoscaler: autoscalers.pop().cloned(),
            ..Self::default()
        })
    }

    /// Empty unless the workload is a Fleet.
    pub fn fleet_spec(&self) -> Result<FleetSpec, manifest::Error> {
        match &self.workload {
            Some(fleet) if fleet.kind == Kind::Fleet => {
                fleet.spec().map_err(|error| fleet.explain(error))
            }
            _ => Ok(FleetSpec::default()),
        }
    }

    /// A server with no counter or list holds one match.
    fn count_places(&self, seats: u32, autoscaling: &Autoscaling) -> Result<u32, manifest::Error> {
        let stores = self.fleet_spec()?.template.spec;
        let places = stores.all().map(|(store, key, fill)| {
            let free = u32::try_from(fill.capacity - fill.count).unwrap_or(0);
            match autoscaling.gauges.counts_players(store, key) {
                true => free,
                false => free.saturating_mul(seats),
            }
        });
        Ok(places
            .filter(|&places| places > 0)
            .min()
            .unwrap_or(seats)
            .max(seats))
    }

    /// The keys of `fleet.local` that the manifests decide.
    fn settings(&mut self, given: &dyn Fn(&str) -> bool) -> Result<Value, manifest::Error> {
        let floor = ["spec.minReplicas", "spec.minReplicaCount"]
            .into_iter()
            .find_map(|path| self.autoscaler.as_ref()?.text(path));
        let mut settings = json!({
            "replicas": floor,
            "capacity": self.places.filter(|_| !given("command")),
        });
        if let Some(workload) = &self.workload {
            let text = |path| workload.text(path);
            let pod = workload.pod().map_err(|error| workload.explain(error))?;
            let grace = pod
                .termination_grace_period_seconds
                .unwrap_or(DEFAULT_GRACE_SECONDS);
            settings["replicas"] = json!(
                text("spec.replicas")
                    .or(text("spec.standingBy"))
                    .or(floor)
                    .unwrap_or("1")
            );
            settings["grace"] = json!(format!("{grace}s"));
            settings["min_ready"] = seconds(text("spec.minReadySeconds"));
            settings["max_surge"] = json!(text("spec.strategy.rollingUpdate.maxSurge"));
            settings["max_unavailable"] = json!(text("spec.strategy.rollingUpdate.maxUnavailable"));
            settings["recreate"] = json!(text("spec.strategy.type").map(|kind| kind == "Recreate"));
            if workload.kind == Kind::StatefulSet {
                (settings["max_surge"], settings["max_unavailable"]) = (json!(0), json!(1));
            }
            let position = workload.game_container(&pod);
            if let Some(game) = pod.containers.get(position) {
                let path = format!("{}.containers.{position}", workload.pod_path());
                let source = Source {
                    pod: &pod,
                    game,
                    own_server: given("command"),
                };
                let mut or_refuse = |field: &str, key: &str, setting: Result<Value, Refusal>| {
                    setting.unwrap_or_else(|why| {
                        let example = match key {
                            "pre_stop" => "{exec: [./drain.sh]}, {http_get: /drain} or {sleep: 5s}",
                            _ => "{exec: [./check.sh]}, {path: /ready} or {tcp: true}",
                        };
                        let message = format!(
                            "{why}. Set `fleet.local.{key}` to what does the same on this machine, as in {example}"
                        );
                        self.refused.push(workload.error(&format!("{path}.{field}"), message));
                        Value::Null
                    })
                };
                // Agones and Thundernetes hear of readiness from the server itself.
                let probed = !workload.kind.spares_busy_servers();
                let readiness = game.readiness_probe.as_ref().filter(|_| probed);
                for (key, action) in [
                    ("readiness", readiness),
                    ("liveness", game.liveness_probe.as_ref()),
                ] {
                    let checks = ["path", "tcp", "exec"];
                    let own_check = checks.iter().any(|check| given(&format!("{key}.{check}")));
                    let field = format!("{key}Probe");
                    settings[key] = match action {
                        Some(action) => {
                            let check = if own_check {
                                Ok(json!({}))
                            } else {
                                source.probe(action)
                            };
                            with_timing(
                                or_refuse(&field, key, check),
                                workload,
                                &format!("{path}.{field}"),
                            )
                        }
                        // With no probe, Kubernetes calls a pod ready at once. An open port is the nearest.
                        None if key == "readiness" && !own_check => {
                            json!({"tcp": true, "period": "100ms"})
                        }
                        None => Value::Null,
                    };
                }
                if let Some(hook) = game
                    .lifecycle
                    .pre_stop
                    .as_ref()
                    .filter(|_| !given("pre_stop"))
                {
                    settings["pre_stop"] =
                        or_refuse("lifecycle.preStop", "pre_stop", source.hook(hook));
                }
            }
        }
        if let Value::Object(keys) = &mut settings {
            keys.retain(|_, value| !value.is_null());
        }
        Ok(settings)
    }
}

fn seconds(number: Option<&str>) -> Value {
    json!(number.map(|number| format!("{number}s")))
}

/// Adds the periods and thresholds of the probe at `path`.
fn with_timing(mut probe: Value, workload: &Document, path: &str) -> Value {
    // Kubernetes takes a 0 as it takes a field that is left out.
    let field = |key, default| {
        let given = workload.text(&format!("{path}.{key}"));
        Some(given.filter(|&number| number != "0").unwrap_or(default))
    };
    probe["initial_delay"] = seconds(field("initialDelaySeconds", "0"));
    probe["period"] = seconds(field("periodSeconds", "10"));
    probe["timeout"] = seconds(field("timeoutSeconds", "1"));
    probe["failures"] = json!(field("failureThreshold", "3"));
    probe["successes"] = json!(field("successThreshold", "1"));
    probe
}

/// Why a manifest's hook or probe cannot be taken as it is.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("`{0}` is written for a container, and is not run on this machine")]
    Command(String),
    #[error("its `host` sends it to {0} and not to the pod")]
    Host(String),
    #[error("the container has no port named `{0}`")]
    UnknownPort(String),
    #[error("a local pod has only its first port, and this hook uses another")]
    OtherPort,
    #[error("the local fleet takes only {0}")]
    Kind(&'static str),
}

/// The container whose hook and probes are read.
struct Source<'a> {
    pod: &'a PodSpec,
    game: &'a Container,
    /// False where the reference server, which speaks no TLS, stands in for it.
    own_server: bool,
}

impl Source<'_> {
    fn probe(&self, action: &workload::Action) -> Result<Value, Refusal> {
        match (&action.http_get, &action.exec, &action.tcp_socket) {
            (Some(get), ..) => self.http_get(get),
            (_, Some(exec), _) => Err(Refusal::Command(command_line(&exec.command))),
            (.., Some(socket)) => self.port(socket).map(|_| json!({"tcp": true})),
            _ => Err(Refusal::Kind("httpGet and tcpSocket probes")),
        }
    }

    fn hook(&self, action: &workload::Action) -> Result<Value, Refusal> {
        match (&action.exec, &action.http_get, &action.sleep) {
            (Some(exec), ..) => match own_equivalent(&exec.command) {
                Some(command) => Ok(json!({"exec": command})),
                None => Err(Refusal::Command(command_line(&exec.command))),
            },
            (_, Some(get), _) => {
                let port = self.port(get)?;
                let first = self.game.ports.first().and_then(|port| port.container_port);
                // Any status counts as success, so a hook sent to the wrong port would seem to work.
                if first.is_some_and(|first| first != port) {
                    return Err(Refusal::OtherPort);
                }
                Ok(json!({"http_get": self.http_get(get)?}))
            }
            (.., Some(sleep)) => Ok(json!({"sleep": format!("{}s", sleep.seconds)})),
            _ => Err(Refusal::Kind("httpGet and sleep hooks")),
        }
    }

    /// The port of the pod that a request goes to.
    fn port(&self, request: &Request) -> Result<u16, Refusal> {
        // A kubelet dials from the node, so even `localhost` is the pod only on the node's network.
        match request.host.as_deref().unwrap_or("") {
            "" => {}
            "localhost" | "127.0.0.1" if self.pod.host_network => {}
            host => return Err(Refusal::Host(command_line(&[host]))),
        }
        let number = self.game.port_number(&request.port);
        number.ok_or_else(|| Refusal::UnknownPort(command_line(&[&request.port])))
    }

    fn http_get(&self, get: &Request) -> Result<Value, Refusal> {
        self.port(get)?;
        let mut request = json!({"path": get.path.as_deref().unwrap_or("/")});
        if self.own_server && get.scheme.as_deref() == Some("HTTPS") {
            request["https"] = json!(true);
        }
        for header in &get.http_headers {
            let earlier = &mut request["headers"][&header.name];
            let values = earlier
                .as_str()
                .into_iter()
                .chain([header.value.as_deref().unwrap_or("")]);
            *earlier = json!(values.collect::<Vec<_>>().join(", "));
        }
        Ok(request)
    }
}

/// The two exec hooks that drainproof does itself, in its own words: a sleep, and the reference
/// server's `drain` with no address, which reaches only its own pod.
fn own_equivalent(command: &[String]) -> Option<Vec<String>> {
    if let Some(span) = plain_sleep(command) {
        return Some(vec!["sleep".into(), span.as_secs_f64().to_string()]);
    }
    let [program, subcommand, flags @ ..] = command else {
        return None;
    };
    let is_step = |flag: &String| flag == "--stop-accepting" || flag == "--wait-for-empty";
    let is_drain = program.rsplit('/').next() == Some("drainproof") && subcommand == "drain";
    (is_drain && flags.iter().all(is_step))
        .then(|| [&["drainproof".into()], &command[1..]].concat())
}

#[cfg(test)]
mod tests {
    use crate::scenario::{Fleet, Hook, Local, parse};

    /// The local fleet's settings, and all that is refused, for a container with these fields.
    fn read(fields: &str, local: &str) -> (Local, String) {
        let folder = tempfile::tempdir().unwrap();
        let manifest = format!(
            "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: game}}, spec: {{template: {{spec: \
             {{containers: [{{name: game, ports: [{{containerPort: 80}}], {fields}}}]}}}}}}}}"
        );
        std::fs::write(folder.path().join("tier.yaml"), manifest).unwrap();
        let text =
            format!("load: {{players: 3}}\nfleet: {{local: {{manifests: [tier.yaml], {local}}}}}");
        let scenario = parse(&text, "s.yaml", folder.path(), &[]).unwrap();
        let Some(Fleet::Local(local)) = scenario.fleet else {
            panic!("no local fleet");
        };
        (*local, format!("{:?}", scenario.tier.refused))
    }

    fn hook(action: &str) -> String {
        format!("lifecycle: {{preStop: {action}}}")
    }

    #[test]
    fn no_command_or_host_of_a_manifest_becomes_a_setting() {
        let exec = |command: &str| format!("{{exec: {{command: [{command}]}}}}");
        for (fields, reason) in [
            (
                hook(&exec("sh, -c, 'sleep 1; true'")),
                "`sh -c 'sleep 1; true'` is written for",
            ),
            (
                hook(&exec("drainproof, drain, --port, '22'")),
                "`fleet.local.pre_stop`",
            ),
            (
                hook(&exec("drainproof, run, s.yaml")),
                "`drainproof run s.yaml`",
            ),
            (
                hook("{httpGet: {host: localhost, port: 80}}"),
                "sends it to localhost",
            ),
            (hook("{httpGet: {port: 81}}"), "only its first port"),
            (hook("{httpGet: {port: admin}}"), "no port named `admin`"),
            (hook("{tcpSocket: {port: 80}}"), "takes only"),
            (
                format!("readinessProbe: {}", exec("check")),
                "`fleet.local.readiness`",
            ),
            (
                format!("livenessProbe: {}", exec("check")),
                "`fleet.local.liveness`",
            ),
            (
                "livenessProbe: {tcpSocket: {host: db, port: 80}}".into(),
                "sends it to db",
            ),
        ] {
            let (local, refused) = read(&fields, "");
            assert!(refused.contains(reason), "{refused}");
            assert_eq!((local.pre_stop, local.readiness.exec), (None, None));
            assert_eq!(local.liveness.and_then(|probe| probe.exec), None);
            let own = "pre_stop: {sleep: 0s}, readiness: {tcp: true}, liveness: {path: /}";
            assert_eq!(read(&fields, own).1, "[]");
        }
    }

    #[test]
    fn a_sleep_and_a_request_are_taken_whole() {
        let (local, _) = read(&hook("{exec: {command: [/bin/sh, -c, sleep 45]}}"), "");
        assert_eq!(local.pre_stop.unwrap().sleep().unwrap().as_secs(), 45);

        let get = "{httpGet: {path: /a, port: 80, scheme: HTTPS, httpHeaders: \
                   [{name: A, value: 'yes'}, {name: A, value: '2'}]}}";
        let fields = format!("readinessProbe: {get}, {}", hook(get));
        let (local, _) = read(&fields, "command: [server]");
        let request = local.readiness.request("");
        assert!(request.https && request.path == "/a" && request.headers["A"].0 == "yes, 2");
        assert_eq!(local.pre_stop, Some(Hook::HttpGet(request)));
        assert!(!read(&fields, "").0.readiness.https);
    }
}
