//! The Services that lead to a pod. They show that a match on another pod passed through this one.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use kube::runtime::watcher::{self, Event as Seen};
use smol_str::{SmolStr, format_smolstr};
use tokio::sync::watch;

use super::api::once;
use super::watches::Watches;
use super::workload::Workload;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Services {
    api: Api<Service>,
    /// Those of the namespace, by name.
    all: watch::Sender<BTreeMap<String, Service>>,
    /// The labels of the other workloads' pods.
    others: Vec<Labels>,
}

impl Services {
    pub async fn list(
        workload: &Workload,
        others: Vec<Labels>,
    ) -> Result<Self, super::api::Failure> {
        let api = Api::<Service>::namespaced(workload.client.clone(), &workload.namespace);
        let listed = once(api.list(&ListParams::default())).await?;
        let all = watch::Sender::new(listed.into_iter().map(|it| (it.name_any(), it)).collect());
        Ok(Self { api, all, others })
    }

    /// Runs until it is dropped.
    pub async fn follow(&self, watches: &Watches) {
        let on_change = |seen: Seen<Service>| {
            self.all.send_modify(|all| match seen {
                Seen::InitApply(it) | Seen::Apply(it) => _ = all.insert(it.name_any(), it),
                Seen::Delete(it) => _ = all.remove(&it.name_any()),
                Seen::Init | Seen::InitDone => {}
            });
        };
        watches
            .follow(self.api.clone(), watcher::Config::default(), on_change)
            .await;
    }

    /// The addresses that lead to a pod with these labels, and to no other workload.
    pub fn leading_to(&self, labels: &Labels) -> Vec<SmolStr> {
        leading_to(self.all.borrow().values(), labels, &self.others)
    }
}

fn leading_to<'a>(
    all: impl Iterator<Item = &'a Service>,
    labels: &Labels,
    others: &[Labels],
) -> Vec<SmolStr> {
    let is_ours =
        |it: &&Service| selects(it, labels) && !others.iter().any(|other| selects(it, other));
    let (ours, theirs): (Vec<_>, Vec<_>) = all.partition(is_ours);
    let ambiguous = Vec::from_iter(theirs.into_iter().flat_map(addresses));
    let ours = ours.into_iter().flat_map(addresses);
    ours.filter(|it| !ambiguous.contains(it)).collect()
}

fn selects(service: &Service, labels: &Labels) -> bool {
    let selector = service.spec.as_ref().and_then(|it| it.selector.as_ref());
    selector.is_some_and(|it| {
        !it.is_empty() && it.iter().all(|(key, value)| labels.get(key) == Some(value))
    })
}

fn addresses(service: &Service) -> Vec<SmolStr> {
    let (name, namespace) = (service.name_any(), service.namespace().unwrap_or_default());
    let spec = service.spec.clone().unwrap_or_default();
    let mut found = vec![SmolStr::from(&name)];
    let domains = ["", ".svc", ".svc.cluster.local"];
    found.extend(domains.map(|domain| format_smolstr!("{name}.{namespace}{domain}")));
    let balancer = service
        .status
        .as_ref()
        .and_then(|it| it.load_balancer.as_ref());
    let outside = balancer
        .into_iter()
        .flat_map(|it| it.ingress.iter().flatten());
    let outside = outside.flat_map(|it| it.ip.iter().chain(&it.hostname));
    found.extend(
        spec.cluster_ips
            .iter()
            .flatten()
            .chain(outside)
            .map(SmolStr::from),
    );
    // From outside it goes by names that the cluster does not know.
    let is_balanced = spec.type_.as_deref() == Some("LoadBalancer");
    for port in spec.ports.iter().flatten() {
        let open = port
            .node_port
            .into_iter()
            .chain(is_balanced.then_some(port.port));
        found.extend(open.map(|port| format_smolstr!("*:{port}")));
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn an_address_that_may_lead_to_another_workload_is_left_out() {
        let service = |name: &str, selector: Value, node_port: u16| -> Service {
            let ports = json!([{"port": 443, "nodePort": node_port}]);
            let spec = json!({"type": "LoadBalancer", "selector": selector, "ports": ports});
            from_value(json!({"metadata": {"name": name, "namespace": "n"}, "spec": spec})).unwrap()
        };
        let labels = |colour| from_value(json!({"app": "a", "colour": colour})).unwrap();
        let all = [
            service("both", json!({"app": "a"}), 30001),
            service("green", json!({"colour": "green"}), 30002),
        ];
        assert_eq!(
            leading_to(all.iter(), &labels("green"), &[labels("blue")]),
            [
                "green",
                "green.n",
                "green.n.svc",
                "green.n.svc.cluster.local",
                "*:30002"
            ]
        );
    }
}
