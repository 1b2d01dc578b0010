//! The rules for any object that holds a pod template.

use std::time::Duration;

use super::Review;
use super::Severity;
use crate::manifest::Kind;
use crate::manifest::workload::{
    BuildSpec, Container, PodSpec, Port, enough_grace, plain_sleep, wrapper,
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
    /// `is_tier` is whether it holds matches. Any other gets only what a cluster would reject.
    pub(super) fn workload(&mut self, is_tier: bool) {
        let document = self.document;
        let pod = match document.pod() {
            Ok(pod) => pod,
            Err(error) => {
                return self.add(
                    Severity::Error,
                    "invalid-field",
                    &error,
                    "correct the value".into(),
                );
            }
        };
        let path_of = |at| format!("{}.containers.{at}", document.pod_path);
        self.fields(&pod);
        self.strategy();
        for (at, container) in pod.containers.iter().enumerate() {
            self.hook(&pod, container, &path_of(at));
        }
        if !is_tier {
            return;
        }
        self.grace(&pod);
        let at = document.game_container(&pod);
        if let Some(game) = pod.containers.get(at) {
            self.protocol();
            if !document.kind.spares_busy_servers() {
                self.probes(&pod, game, &path_of(at));
                self.wrapper(game, &path_of(at));
            }
        }
        if let (Kind::GameServerBuild, Ok(BuildSpec { max, .. })) = (document.kind, document.spec())
        {
            self.most_pods("spec.max", max, None);
        }
    }

    /// Fields at the wrong depth. A strict API server rejects them, and a lenient one drops them.
    fn fields(&mut self, pod: &PodSpec) {
        let (node, pod_path) = (&self.document.node, self.document.pod_path.as_str());
        let mut misplaced = |parent: &str, key: &str| {
            let path = format!("{parent}.{key}");
            if node.get(&path).is_some() {
                let (owner, home) = match key {
                    "preStop" => ("`lifecycle`", "the container's `lifecycle`".into()),
                    _ if POD_FIELDS.contains(&key) => ("the pod", pod_path.into()),
                    _ => ("a container", format!("{pod_path}.containers[]")),
                };
                let why =
                    format!("`{key}` is a field of {owner}, so here it is rejected or ignored");
                let fix = format!("move it to {home}");
                self.error("misplaced-field", &path, &why, &fix);
            }
        };
        for at in 0..pod.containers.len() {
            let container = format!("{pod_path}.containers.{at}");
            for field in POD_FIELDS.into_iter().chain(["preStop"]) {
                misplaced(&container, field);
            }
            misplaced(&format!("{container}.lifecycle"), GRACE);
        }
        for field in CONTAINER_FIELDS {
            misplaced(pod_path, field);
        }
        for (end, _) in pod_path.match_indices('.') {
            misplaced(&pod_path[..end], GRACE);
        }
        let path = format!("{pod_path}.{GRACE}");
        if let Some(Value::Scalar { text, plain }) = node.get(&path).map(|grace| &grace.value)
            && (!plain || text.replace('_', "").parse::<u64>().is_err())
        {
            let why = format!("{GRACE} must be an integer, not a string");
            let fix = format!("write {}, with no quotes", pod.grace());
            self.error("invalid-field", &path, &why, &fix);
        }
    }

    fn strategy(&mut self) {
        const PATH: &str = "spec.strategy.rollingUpdate";
        let [surge, unavailable] = ["maxSurge", "maxUnavailable"].map(|key| {
            matches!(
                self.document.text(&format!("{PATH}.{key}")),
                Some("0" | "0%")
            )
        });
        if self.document.kind == Kind::Fleet && (surge || unavailable) {
            let why = "Agones takes no 0 for maxSurge or maxUnavailable";
            self.error("invalid-field", PATH, why, "set each to 1 or more");
        } else if surge && unavailable {
            let why = "maxSurge and maxUnavailable cannot both be 0";
            self.error("invalid-field", PATH, why, "set maxSurge to 1 or more");
        }
    }

    fn hook(&mut self, pod: &PodSpec, container: &Container, path: &str) {
        let Some(hook) = &container.lifecycle.pre_stop else {
            return;
        };
        let (path, grace) = (format!("{path}.lifecycle.preStop"), pod.grace());
        let sleep = hook.sleep.as_ref().map_or(0, |sleep| sleep.seconds);
        if sleep > grace && !self.document.is_patch() {
            let why = format!(
                "the hook sleeps {sleep} s, and Kubernetes rejects more than the grace period of {grace} s"
            );
            let fix = format!("raise {GRACE} above the sleep");
            self.error("invalid-hook", &path, &why, &fix);
        }
        let command = hook.exec.as_ref().map(|exec| exec.command.join(" "));
        let mut names = container.env.iter().map(|variable| &variable.name);
        let unexpanded =
            |name: &&String| command.iter().any(|it| it.contains(&format!("$({name})")));
        if let Some(name) = names.find(unexpanded) {
            let why = format!("Kubernetes does not replace $({name}) in a hook");
            let fix = format!("run the hook through `sh -c`, and write ${name}");
            self.error("invalid-hook", &path, &why, &fix);
        }
        if hook.tcp_socket.is_some() {
            let why = "a tcpSocket hook always fails, and SIGTERM follows at once";
            self.error("invalid-hook", &path, why, "use exec, httpGet or sleep");
        }
    }

    fn grace(&mut self, pod: &PodSpec) {
        let (document, length) = (self.document, self.options.match_length);
        let given = pod.termination_grace_period_seconds;
        if given.is_none() && document.is_patch() {
            return;
        }
        let (path, grace) = (format!("{}.{GRACE}", document.pod_path), pod.grace());
        let eviction = document
            .server_path()
            .and_then(|server| document.text(&format!("{server}.eviction.safe")));
        let spared = document.kind.spares_busy_servers();
        if Duration::from_secs(grace) < length {
            let origin = given.map_or(" (the default)", |_| "");
            let why = format!(
                "is killed after {grace} s{origin}, and a match may last {}",
                Span(length)
            );
            let fix = format!("set {path} to at least {}", enough_grace(length));
            if !spared {
                let why = format!("a pod that is told to stop {why}");
                self.error("grace-too-short", &path, &why, &fix);
            } else if let Some(safe @ ("Always" | "OnUpgrade")) = eviction {
                let why = format!(
                    "with `eviction.safe: {safe}` an Allocated server can be evicted; it {why}"
                );
                let fix = fix + ", or `eviction.safe` to Never";
                self.error("grace-too-short", &path, &why, &fix);
            }
        }
        let evictable = if spared {
            eviction == Some("Always")
        } else {
            document.pod_annotation(SAFE_TO_EVICT) != Some("false")
        };
        if evictable && enough_grace(length).min(grace) > NODE_SCALE_DOWN_GRACE {
            let why = format!(
                "when it removes a node, the cluster autoscaler cuts this grace of {grace} s to {NODE_SCALE_DOWN_GRACE} s"
            );
            let fix = format!(
                "annotate the pods with `{SAFE_TO_EVICT}: \"false\"`, or raise its --max-graceful-termination-sec"
            );
            self.warn("grace-beyond-cluster-autoscaler", &path, &why, &fix);
        }
    }

    fn probes(&mut self, pod: &PodSpec, game: &Container, path: &str) {
        let is_probed = pod.containers.iter().any(|it| it.readiness_probe.is_some());
        if !is_probed && !self.document.is_patch() {
            let why = "with no readiness probe, a new pod gets players, and a rollout stops old ones, before it can serve";
            let fix = "add a readinessProbe that fails while the server starts and drains";
            self.warn("no-readiness-probe", path, why, fix);
        }
        let (Some(ready), Some(live)) = (&game.readiness_probe, &game.liveness_probe) else {
            return;
        };
        let same_path =
            (ready.http_get.as_ref().zip(live.http_get.as_ref())).is_some_and(|(a, b)| {
                a.path == b.path && game.port_number(&a.port) == game.port_number(&b.port)
            });
        if same_path || (ready.exec.is_some() && ready.exec == live.exec) {
            let why = "liveness asks what readiness asks, so a server that says it is full or draining is restarted with its matches";
            let fix = "point liveness at a check that stays true, such as /healthz";
            let path = format!("{path}.livenessProbe");
            self.warn("liveness-on-readiness-path", &path, why, fix);
        }
    }

    fn wrapper(&mut self, game: &Container, path: &str) {
        // A hook may be the whole drain, unless it only sleeps for less than a match.
        let hook_may_drain = game.lifecycle.pre_stop.as_ref().is_some_and(|hook| {
            let native = hook
                .sleep
                .as_ref()
                .map(|it| Duration::from_secs(it.seconds));
            let sleep = native.or_else(|| plain_sleep(&hook.exec.as_ref()?.command));
            sleep.is_none_or(|sleep| sleep >= self.options.match_length)
        });
        let words = Vec::from_iter(game.command.iter().chain(&game.args).map(String::as_str));
        if let Some(program) = wrapper(&words).filter(|_| !hook_may_drain) {
            let why = format!(
                "`{program}` may stay as PID 1 and not pass SIGTERM on, so the server never learns that it is to drain"
            );
            let fix = "make the server itself the command, or start it with `exec`";
            self.warn("shell-as-pid-1", &format!("{path}.command"), &why, fix);
        }
    }

    /// A port that is written as UDP is meant.
    fn protocol(&mut self) {
        let Some(server) = self.document.server_path() else {
            return;
        };
        let path = format!("{server}.ports");
        let is_meant_for_tcp = |port: &Port| {
            let mut words = port.name.iter().flat_map(|name| name.split('-'));
            words.any(|word| ["ws", "wss", "websocket", "http", "https", "tcp"].contains(&word))
        };
        if let Ok(Some(ports)) = self.document.node.decode_at::<Vec<Port>>(&path)
            && let Some(at) =
                (ports.iter()).position(|it| it.protocol.is_none() && is_meant_for_tcp(it))
        {
            let why = "this port is UDP, which is Agones' default, though its name says TCP";
            let fix = "set `protocol: TCP`";
            self.warn("udp-port", &format!("{path}.{at}"), why, fix);
        }
    }
}
