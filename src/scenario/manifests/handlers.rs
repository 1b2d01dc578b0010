//! A manifest's preStop hook and probes, as settings of the local fleet.
//!
//! A command in a manifest is written for a container, where `kill 1` or `rm -r /data` is harmless.
//! So none ever becomes a setting.

use serde_json::{Value, json};

use super::seconds;
use crate::manifest::workload::{Action, Container, PodSpec, Request, command_line, plain_sleep};
use crate::manifest::{Document, Error};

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

/// Those of a workload's game container.
pub struct Handlers<'a> {
    workload: &'a Document,
    pod: &'a PodSpec,
    game: &'a Container,
    /// Where that container is in the manifest.
    path: String,
    /// Whether the scenario has this key of `fleet.local`.
    given: &'a dyn Fn(&str) -> bool,
}

impl<'a> Handlers<'a> {
    /// None if the pod has no container.
    pub fn new(
        workload: &'a Document,
        pod: &'a PodSpec,
        given: &'a dyn Fn(&str) -> bool,
    ) -> Option<Self> {
        let position = workload.game_container(pod);
        Some(Self {
            workload,
            pod,
            game: pod.containers.get(position)?,
            path: format!("{}.containers.{position}", workload.pod_path),
            given,
        })
    }

    /// Each key of `fleet.local` with its default, which may be null, or with why it has none.
    pub fn settings(&self) -> [(&'static str, Result<Value, Error>); 3] {
        // Agones and Thundernetes hear of readiness from the server itself.
        let probed = !self.workload.kind.spares_busy_servers();
        let readiness = self.game.readiness_probe.as_ref().filter(|_| probed);
        let liveness = self.game.liveness_probe.as_ref();
        [
            ("readiness", self.probe("readiness", readiness)),
            ("liveness", self.probe("liveness", liveness)),
            ("pre_stop", self.pre_stop()),
        ]
    }

    fn refuse(&self, field: &str, why: Refusal, key: &str, examples: &str) -> Error {
        let fix = format!("Set `fleet.local.{key}` to what does the same on this machine");
        let message = format!("{why}. {fix}, as in {examples}");
        self.workload
            .error(&format!("{}.{field}", self.path), message)
    }

    fn pre_stop(&self) -> Result<Value, Error> {
        let examples = "{exec: [./drain.sh]}, {http_get: /drain} or {sleep: 5s}";
        let refuse = |why| self.refuse("lifecycle.preStop", why, "pre_stop", examples);
        match &self.game.lifecycle.pre_stop {
            Some(action) if !(self.given)("pre_stop") => self.hook(action).map_err(refuse),
            _ => Ok(Value::Null),
        }
    }

    /// Where the scenario gives a check of its own, only the timing is taken.
    fn probe(&self, key: &str, action: Option<&Action>) -> Result<Value, Error> {
        let checks = ["path", "tcp", "exec"].map(|check| format!("{key}.{check}"));
        let own_check = checks.iter().any(|check| (self.given)(check));
        let field = format!("{key}Probe");
        let examples = "{exec: [./check.sh]}, {path: /ready} or {tcp: true}";
        let mut probe = match action {
            // With no probe, Kubernetes calls a pod ready at once. An open port is the nearest.
            None if key == "readiness" && !own_check => {
                return Ok(json!({"tcp": true, "period": "100ms"}));
            }
            None => return Ok(Value::Null),
            Some(_) if own_check => json!({}),
            Some(action) => self
                .check(action)
                .map_err(|why| self.refuse(&field, why, key, examples))?,
        };
        // Kubernetes takes a 0 as it takes a field that is left out.
        let number = |name, default| {
            let given = self.workload.text(&format!("{}.{field}.{name}", self.path));
            Some(given.filter(|&number| number != "0").unwrap_or(default))
        };
        probe["initial_delay"] = seconds(number("initialDelaySeconds", "0"));
        probe["period"] = seconds(number("periodSeconds", "10"));
        probe["timeout"] = seconds(number("timeoutSeconds", "1"));
        probe["failures"] = json!(number("failureThreshold", "3"));
        probe["successes"] = json!(number("successThreshold", "1"));
        Ok(probe)
    }

    fn check(&self, action: &Action) -> Result<Value, Refusal> {
        match (&action.http_get, &action.exec, &action.tcp_socket) {
            (Some(get), ..) => self.http_get(get),
            (_, Some(exec), _) => Err(Refusal::Command(command_line(&exec.command))),
            (.., Some(socket)) => self.port(socket).map(|_| json!({"tcp": true})),
            _ => Err(Refusal::Kind("httpGet and tcpSocket probes")),
        }
    }

    fn hook(&self, action: &Action) -> Result<Value, Refusal> {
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
        // The reference server, which stands in where no command is given, speaks no TLS.
        if (self.given)("command") && get.scheme.as_deref() == Some("HTTPS") {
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
        (*local, format!("{:?}", scenario.manifests.refused))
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
