//! The rules for a Deployment, a StatefulSet, a Fleet, a GameServer and a GameServerBuild.

use std::time::Duration;

use super::Review;
use super::Severity::{Error, Note, Warning};
use crate::manifest::Kind;
use crate::manifest::workload::{
    Container, DEFAULT_GRACE_SECONDS, HOLDS_MATCHES, PodSpec, Port, enough_grace, lingering_shell,
};
use crate::scenario::Span;
use crate::yaml::Value;

const GRACE: &str = "terminationGracePeriodSeconds";
/// The default of the cluster autoscaler's `--max-graceful-termination-sec`.
const NODE_SCALE_DOWN_GRACE: u64 = 600;
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

const POD_FIELDS: [&str; 12] = [
    GRACE,
    "affinity",
    "dnsPolicy",
    "hostNetwork",
    "imagePullSecrets",
    "nodeSelector",
    "priorityClassName",
    "serviceAccountName",
    "shareProcessNamespace",
    "tolerations",
    "topologySpreadConstraints",
    "volumes",
];
const CONTAINER_FIELDS: [&str; 5] = [
    "lifecycle",
    "livenessProbe",
    "preStop",
    "readinessProbe",
    "startupProbe",
];

impl Review<'_> {
    pub(super) fn workload(&mut self) {
        let document = self.document;
        let pod = match document.pod() {
            Ok(pod) => pod,
            Err(error) => {
                return self.add(Error, "invalid-field", &error, "correct the value".into());
            }
        };
        self.fields(&pod);
        self.strategy();
        for (at, container) in pod.containers.iter().enumerate() {
            self.hook(
                &pod,
                container,
                &format!("{}.containers.{at}", document.pod_path()),
            );
        }
        if !self.options.is_session_tier(document) {
            if self.options.workloads.is_empty()
                && document.annotation("metadata", HOLDS_MATCHES).is_none()
            {
                let fix = format!(
                    "if it does hold matches, pass --workload {}",
                    document.name()
                );
                self.report(
                    Note,
                    "not-a-session-tier",
                    "metadata.name",
                    "by its name or image, this holds no matches, so its drain was not reviewed",
                    fix,
                );
            }
            return;
        }
        self.grace(&pod);
        let at = document.game_container(&pod);
        if let Some(game) = pod.containers.get(at) {
            let path = format!("{}.containers.{at}", document.pod_path());
            self.protocol(game, &path);
            if !document.kind.spares_busy_servers() {
                self.probes(&pod, game, &path);
                self.shell(game, &path);
            }
        }
        if document.kind == Kind::GameServerBuild {
            let max = document.text("spec.max").and_then(|max| max.parse().ok());
            self.maximum(
                "spec.max",
                max.zip(self.options.per_pod)
                    .map(|(max, each): (f64, _)| max * each as f64),
            );
        }
    }

    /// Fields at the wrong depth. A strict API server rejects them, and a lenient one drops them.
    fn fields(&mut self, pod: &PodSpec) {
        let (node, pod_path) = (&self.document.node, self.document.pod_path());
        let mut misplaced = |path: String, belongs: &str, home: &str| {
            if node.get(&path).is_some() {
                let key = path.rsplit('.').next().unwrap_or("");
                let why =
                    format!("`{key}` is a field of {belongs}, so here it is rejected or ignored");
                self.report(
                    Error,
                    "misplaced-field",
                    &path,
                    why,
                    format!("move it to {home}"),
                );
            }
        };
        let home_of = |field: &str| match field {
            "preStop" => "the container's `lifecycle`".to_owned(),
            _ => format!("{pod_path}.containers[]"),
        };
        for at in 0..pod.containers.len() {
            let container = format!("{pod_path}.containers.{at}");
            for field in POD_FIELDS {
                misplaced(format!("{container}.{field}"), "the pod", pod_path);
            }
            misplaced(
                format!("{container}.lifecycle.{GRACE}"),
                "the pod",
                pod_path,
            );
            misplaced(
                format!("{container}.preStop"),
                "`lifecycle`",
                &home_of("preStop"),
            );
        }
        for field in CONTAINER_FIELDS {
            misplaced(
                format!("{pod_path}.{field}"),
                "a container",
                &home_of(field),
            );
        }
        for (end, _) in pod_path.match_indices('.') {
            misplaced(format!("{}.{GRACE}", &pod_path[..end]), "the pod", pod_path);
        }
        let path = format!("{pod_path}.{GRACE}");
        if let Some(Value::Scalar { text, plain }) = node.get(&path).map(|grace| &grace.value)
            && (!plain || text.replace('_', "").parse::<u64>().is_err())
        {
            let fix = format!(
                "write {}, with no quotes",
                pod.termination_grace_period_seconds.unwrap_or_default()
            );
            self.report(
                Error,
                "invalid-field",
                &path,
                format!("{GRACE} must be an integer, not a string"),
                fix,
            );
        }
    }

    fn strategy(&mut self) {
        const PATH: &str = "spec.strategy.rollingUpdate";
        let zero = |key| {
            matches!(
                self.document.text(&format!("{PATH}.{key}")),
                Some("0" | "0%")
            )
        };
        let (surge, unavailable) = (zero("maxSurge"), zero("maxUnavailable"));
        if self.document.kind == Kind::Fleet && (surge || unavailable) {
            self.report(
                Error,
                "invalid-field",
                PATH,
                "Agones takes no 0 for maxSurge or maxUnavailable",
                "set each to 1 or more",
            );
        } else if surge && unavailable {
            self.report(
                Error,
                "invalid-field",
                PATH,
                "maxSurge and maxUnavailable cannot both be 0",
                "set maxSurge to 1 or more",
            );
        }
    }

    fn hook(&mut self, pod: &PodSpec, container: &Container, path: &str) {
        let Some(hook) = &container.lifecycle.pre_stop else {
            return;
        };
        let path = format!("{path}.lifecycle.preStop");
        let grace = pod
            .termination_grace_period_seconds
            .unwrap_or(DEFAULT_GRACE_SECONDS);
        if let Some(sleep) = hook
            .sleep
            .as_ref()
            .filter(|sleep| sleep.seconds > grace && !self.document.is_patch())
        {
            let why = format!(
                "the hook sleeps {} s, and Kubernetes rejects more than the grace period of {grace} s",
                sleep.seconds
            );
            self.report(
                Error,
                "invalid-hook",
                &path,
                why,
                format!("raise {GRACE} above the sleep"),
            );
        }
        let command = hook.exec.as_ref().map(|exec| exec.command.join(" "));
        let mut names = container.env.iter().map(|variable| &variable.name);
        let unexpanded =
            |name: &&String| command.iter().any(|it| it.contains(&format!("$({name})")));
        if let Some(name) = names.find(unexpanded) {
            let why = format!("Kubernetes does not replace $({name}) in a hook");
            let fix = format!("run the hook through `sh -c`, and write ${name}");
            self.report(Error, "invalid-hook", &path, why, fix);
        }
        if hook.tcp_socket.is_some() {
            let why = "a tcpSocket hook always fails, and SIGTERM follows at once";
            self.report(
                Error,
                "invalid-hook",
                &path,
                why,
                "use exec, httpGet or sleep",
            );
        }
    }

    fn grace(&mut self, pod: &PodSpec) {
        let (document, length) = (self.document, self.options.match_length);
        let given = pod.termination_grace_period_seconds;
        if given.is_none() && document.is_patch() {
            return;
        }
        let grace = given.unwrap_or(DEFAULT_GRACE_SECONDS);
        let path = format!("{}.{GRACE}", document.pod_path());
        let eviction = document
            .server_path()
            .and_then(|server| document.text(&format!("{server}.eviction.safe")));
        let spared = document.kind.spares_busy_servers();
        if Duration::from_secs(grace) < length {
            let origin = if given.is_some() {
                ""
            } else {
                " (the default)"
            };
            let why = format!(
                "is killed after {grace} s{origin}, and a match may last {}",
                Span(length)
            );
            let fix = format!("set {path} to at least {}", enough_grace(length));
            match eviction {
                _ if !spared => self.report(
                    Error,
                    "grace-too-short",
                    &path,
                    format!("a pod that is told to stop {why}"),
                    fix,
                ),
                Some(safe @ ("Always" | "OnUpgrade")) => {
                    let why = format!(
                        "with `eviction.safe: {safe}` an Allocated server can be evicted; it {why}"
                    );
                    self.report(
                        Error,
                        "grace-too-short",
                        &path,
                        why,
                        fix + ", or `eviction.safe` to Never",
                    );
                }
                _ => {}
            }
        }
        let pinned = document.annotation("spec.template.metadata", SAFE_TO_EVICT) == Some("false");
        let evictable = if spared {
            eviction == Some("Always")
        } else {
            !pinned
        };
        if grace > NODE_SCALE_DOWN_GRACE && evictable {
            let why = format!(
                "when it removes a node, the cluster autoscaler cuts this grace of {grace} s to {NODE_SCALE_DOWN_GRACE} s"
            );
            let fix = format!(
                "annotate the pods with `{SAFE_TO_EVICT}: \"false\"`, or raise its --max-graceful-termination-sec"
            );
            self.report(Warning, "grace-beyond-cluster-autoscaler", &path, why, fix);
        }
    }

    fn probes(&mut self, pod: &PodSpec, game: &Container, path: &str) {
        if pod
            .containers
            .iter()
            .all(|container| container.readiness_probe.is_none())
            && !self.document.is_patch()
        {
            let why = "with no readiness probe, a new pod gets players, and a rollout stops old ones, before it can serve";
            self.report(
                Warning,
                "no-readiness-probe",
                path,
                why,
                "add a readinessProbe that fails while the server starts and drains",
            );
        }
        let Some((ready, live)) = game
            .readiness_probe
            .as_ref()
            .zip(game.liveness_probe.as_ref())
        else {
            return;
        };
        let same_path =
            (ready.http_get.as_ref().zip(live.http_get.as_ref())).is_some_and(|(a, b)| {
                a.path == b.path && game.port_number(&a.port) == game.port_number(&b.port)
            });
        if same_path || (ready.exec.is_some() && ready.exec == live.exec) {
            let why = "liveness asks what readiness asks, so a server that says it is full or draining is restarted with its matches";
            self.report(
                Warning,
                "liveness-on-readiness-path",
                &format!("{path}.livenessProbe"),
                why,
                "point liveness at a check that stays true, such as /healthz",
            );
        }
    }

    fn shell(&mut self, game: &Container, path: &str) {
        let words: Vec<&str> = game
            .command
            .iter()
            .chain(&game.args)
            .map(String::as_str)
            .collect();
        if lingering_shell(&words).is_some() && game.lifecycle.pre_stop.is_none() {
            let why = "the shell may stay as PID 1 and ignore SIGTERM, so the server never learns that it is to drain";
            self.report(
                Warning,
                "shell-as-pid-1",
                &format!("{path}.command"),
                why,
                "start the server with `exec`",
            );
        }
    }

    fn protocol(&mut self, game: &Container, container_path: &str) {
        let (ports, path, default) = match self.document.server_path() {
            Some(server) => {
                let path = format!("{server}.ports");
                let ports: Option<Vec<Port>> =
                    self.document.node.decode_at(&path).unwrap_or_default();
                (ports.unwrap_or_default(), path, "UDP")
            }
            None => (game.ports.clone(), format!("{container_path}.ports"), "TCP"),
        };
        let is_udp = |port: &Port| port.protocol.as_deref().unwrap_or(default) == "UDP";
        if !ports.is_empty() && ports.iter().all(is_udp) {
            let origin = if ports[0].protocol.is_some() {
                ""
            } else {
                ", which is Agones' default"
            };
            let why = format!("every port is UDP{origin}, and a WebSocket needs TCP");
            self.report(
                Warning,
                "udp-port",
                &format!("{path}.0.protocol"),
                why,
                "set `protocol: TCP` on the port that players dial",
            );
        }
    }
}
