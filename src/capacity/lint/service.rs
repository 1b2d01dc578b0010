//! Services in front of pods that hold matches.

use super::Review;
use crate::manifest::Document;
use crate::yaml::{Entry, Node};

impl Review<'_> {
    /// kube-proxy forgets the UDP flows of a pod that turns unready. One with no probe stays ready.
    pub(super) fn service<'a>(&mut self, mut tiers: impl Iterator<Item = &'a Document>) {
        let service = self.document;
        let ports = service.node.get("spec.ports").map_or(&[][..], Node::items);
        let is_udp = |port: &Node| port.get("protocol").and_then(Node::text) == Some("UDP");
        // A headless Service only names the pods, and a platform gives players their host ports.
        if let Some(at) = ports.iter().position(is_udp)
            && service.text("spec.clusterIP") != Some("None")
            && let Some(tier) = tiers.find(|it| {
                !it.kind.spares_busy_servers() && has_readiness_probe(it) && selects(service, it)
            })
        {
            let why = format!(
                "a Service moves live UDP flows off a pod that turns unready, so {} loses its matches if its readiness probe fails while it drains",
                tier.title()
            );
            let fix = "give players the pod's own address, with a hostPort";
            self.warn(
                "udp-through-service",
                &format!("spec.ports.{at}.protocol"),
                &why,
                fix,
            );
        }
    }
}

fn has_readiness_probe(workload: &Document) -> bool {
    let containers = workload
        .node
        .get(&format!("{}.containers", workload.pod_path));
    let mut containers = containers.map_or(&[][..], Node::items).iter();
    containers.any(|it| it.get("readinessProbe").is_some())
}

/// A namespace that is left out is decided when the file is applied, so it matches any.
fn selects(service: &Document, workload: &Document) -> bool {
    let namespaces = (service.text("metadata.namespace")).zip(workload.text("metadata.namespace"));
    let selector = service
        .node
        .get("spec.selector")
        .map_or(&[][..], Node::entries);
    let labels = format!(
        "{}metadata.labels",
        workload.pod_path.strip_suffix("spec").unwrap_or("")
    );
    let labels = workload.node.get(&labels).map_or(&[][..], Node::entries);
    let is_label = |wanted: &Entry| {
        (labels.iter()).any(|it| it.key == wanted.key && it.node.text() == wanted.node.text())
    };
    namespaces.is_none_or(|(ours, theirs)| ours == theirs)
        && !selector.is_empty()
        && selector.iter().all(is_label)
}
