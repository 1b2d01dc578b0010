//! What one Pod object says.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, PodCondition, PodSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use smol_str::{SmolStr, format_smolstr};

use crate::manifest::workload::{self, DEFAULT_GRACE_SECONDS, plain_sleep};

pub fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or_default())
}

pub fn grace(spec: Option<&PodSpec>) -> Duration {
    let given = spec.and_then(|spec| spec.termination_grace_period_seconds);
    given.map_or(Duration::from_secs(DEFAULT_GRACE_SECONDS), seconds)
}

pub fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a Container> {
    (pod.spec.as_ref()?.containers.iter()).find(|container| container.name == name)
}

pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn has_condition(pod: &Pod, kind: &str) -> bool {
    condition(pod, kind).is_some_and(|condition| condition.status == "True")
}

/// Whether none of its containers will run again.
pub fn is_over(pod: &Pod) -> bool {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Failed" | "Succeeded"))
}

/// Init containers and native sidecars first.
pub fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    (pod.status.iter())
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

/// When the container with this id ended, if it has.
pub fn last_end(pod: &Pod, id: Option<&str>) -> Option<jiff::Timestamp> {
    let states = statuses(pod)
        .flat_map(|it| [&it.last_state, &it.state])
        .flatten();
    let mut ends = states.filter_map(|state| state.terminated.as_ref());
    let end = ends.find(|end| end.container_id.as_deref() == id)?;
    Some(end.finished_at.as_ref()?.0)
}

/// What keeps the pod from running, if it is more than time.
pub fn problem(pod: &Pod) -> Option<String> {
    let words = |reason: &Option<String>, message: &Option<String>| {
        let parts = [reason, message].into_iter().flatten();
        parts.cloned().collect::<Vec<_>>().join(": ")
    };
    if let Some(status) = pod.status.as_ref().filter(|status| status.reason.is_some()) {
        return Some(words(&status.reason, &status.message));
    }
    if let Some(scheduled) = condition(pod, "PodScheduled").filter(|it| it.status == "False") {
        return Some(words(&scheduled.reason, &scheduled.message));
    }
    statuses(pod)
        .filter_map(|status| status.state.as_ref()?.waiting.as_ref())
        .find(|waiting| {
            !matches!(
                waiting.reason.as_deref(),
                None | Some("ContainerCreating" | "PodInitializing")
            )
        })
        .map(|waiting| words(&waiting.reason, &waiting.message))
}

/// `host:port`, with an IPv6 address in brackets.
pub fn authority(host: &str, port: impl std::fmt::Display) -> SmolStr {
    if host.contains(':') {
        format_smolstr!("[{host}]:{port}")
    } else {
        format_smolstr!("{host}:{port}")
    }
}

/// The addresses that lead to this pod and no other.
pub fn addresses(pod: &Pod) -> Vec<SmolStr> {
    let (Some(spec), Some(status)) = (&pod.spec, &pod.status) else {
        return Vec::new();
    };
    let mut addresses = Vec::new();
    if spec.host_network != Some(true) {
        addresses.extend(
            status
                .pod_ips
                .iter()
                .flatten()
                .map(|it| SmolStr::from(&it.ip)),
        );
    }
    let ports = (spec.containers.iter()).flat_map(|container| container.ports.iter().flatten());
    for port in ports.filter_map(|port| port.host_port) {
        let hosts = status.host_ips.iter().flatten();
        addresses.extend(hosts.map(|it| authority(&it.ip, port)));
    }
    if let (Some(host), Some(service), Some(namespace)) =
        (&spec.hostname, &spec.subdomain, &pod.metadata.namespace)
    {
        addresses.push(format_smolstr!("{host}.{service}"));
        addresses.extend(
            ["", ".svc", ".svc.cluster.local"]
                .map(|domain| format_smolstr!("{host}.{service}.{namespace}{domain}")),
        );
    }
    addresses
}

/// The request to the API server's proxy that does what the container's HTTP readiness probe does.
pub fn readiness_request(pod: &Pod, game: &str) -> Option<http::Request<()>> {
    let container = container(pod, game)?;
    let probe = container.readiness_probe.as_ref()?.http_get.as_ref()?;
    let port = match &probe.port {
        IntOrString::Int(port) => *port,
        IntOrString::String(name) => {
            let mut ports = container.ports.iter().flatten();
            ports
                .find(|port| port.name.as_ref() == Some(name))?
                .container_port
        }
    };
    let (namespace, name) = (
        pod.metadata.namespace.as_ref()?,
        pod.metadata.name.as_ref()?,
    );
    let scheme = probe.scheme.as_deref().unwrap_or("http").to_lowercase();
    let path = probe.path.as_deref().unwrap_or("").trim_start_matches('/');
    let request = http::Request::get(format!(
        "/api/v1/namespaces/{namespace}/pods/{scheme}:{name}:{port}/proxy/{path}"
    ));
    // Neither a probe's own headers nor its other host would pass through the proxy unchanged.
    (probe.host.is_none() && probe.http_headers.is_none()).then(|| request.body(()).ok())?
}

/// The digest of the image that a container runs. It tells two builds of one tag apart.
pub fn image_digest<'a>(pod: &'a Pod, container: &str) -> &'a str {
    let status = statuses(pod).find(|status| status.name == container);
    let id = status.map_or("", |status| &status.image_id);
    id.rsplit(':').next().unwrap_or(id)
}

/// The program that gets a container's SIGTERM in place of the server, as far as its spec shows.
pub fn wrapper(container: &Container) -> Option<String> {
    let words = container.command.iter().chain(&container.args).flatten();
    let words = Vec::from_iter(words.map(String::as_str));
    workload::wrapper(&words).map(str::to_owned)
}

/// A container's preStop hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    /// What it does, for people.
    pub action: String,
    /// How long it takes, if all it does is sleep.
    pub sleep: Option<Duration>,
}

pub fn hook(container: &Container) -> Option<Hook> {
    let handler = container.lifecycle.as_ref()?.pre_stop.as_ref()?;
    let (action, sleep) = if let Some(sleep) = &handler.sleep {
        (
            format!("sleep {}", sleep.seconds),
            Some(seconds(sleep.seconds)),
        )
    } else if let Some(exec) = &handler.exec {
        let command = exec.command.as_deref().unwrap_or_default();
        (command.join(" "), plain_sleep(command))
    } else if let Some(get) = &handler.http_get {
        (format!("GET {}", get.path.as_deref().unwrap_or("/")), None)
    } else {
        ("tcpSocket".to_owned(), None)
    };
    Some(Hook { action, sleep })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_address_that_pods_share_is_given_only_with_its_port() {
        let pod = |host_network: bool| -> Pod {
            from_value(json!({
                "metadata": {"namespace": "games"},
                "spec": {"hostNetwork": host_network, "containers": [
                    {"name": "game", "ports": [{"containerPort": 7777, "hostPort": 7777}]}]},
                "status": {"podIPs": [{"ip": "10.0.0.2"}, {"ip": "fd00::2"}],
                           "hostIPs": [{"ip": "192.0.2.1"}]},
            }))
            .unwrap()
        };
        assert_eq!(
            addresses(&pod(false)),
            ["10.0.0.2", "fd00::2", "192.0.2.1:7777"]
        );
        assert_eq!(addresses(&pod(true)), ["192.0.2.1:7777"]);
    }

    #[test]
    fn the_readiness_probe_is_found_by_its_named_port() {
        let pod = from_value(json!({
            "metadata": {"namespace": "games", "name": "a"},
            "spec": {"containers": [{
                "name": "game", "ports": [{"name": "web", "containerPort": 80}],
                "readinessProbe": {"httpGet": {"path": "/ready", "port": "web"}}}]},
        }));
        assert_eq!(
            readiness_request(&pod.unwrap(), "game").unwrap().uri(),
            "/api/v1/namespaces/games/pods/http:a:80/proxy/ready"
        );
    }
}
