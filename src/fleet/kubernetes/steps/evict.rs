//! `evict` and `drain_node`

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::{Api, EvictParams, ListParams};

use super::victims::{Victim, choose, victims};
use super::{Step, Work};
use crate::fleet::Error;
use crate::fleet::kubernetes::api::{Failure, once, unless_gone};
use crate::fleet::kubernetes::change::{Field, Object};
use crate::fleet::kubernetes::permissions::{Permission, need};
use crate::fleet::kubernetes::target::Target;
use crate::fleet::kubernetes::tracker::TrackedPod;
use crate::fleet::kubernetes::undo::Edit;
use crate::fleet::kubernetes::workload::Workload;
use crate::fleet::kubernetes::{KubernetesFleet, WorkloadFleet, pod, workers};
use crate::history::Event;
use crate::scenario::Nodes;

/// This many pods.
pub struct Evict(pub u32);
pub struct DrainNode<'a>(pub &'a Nodes);

impl Step for Evict {
    fn permissions(&self, _: &Workload) -> Vec<Permission> {
        vec![need(&["create"], "pods/eviction", "evict pods")]
    }

    fn describe(&self, _: &Target) -> String {
        format!("evict {} of its pods, within disruption budgets", self.0)
    }

    fn timeout(&self, target: &Target, _: u32) -> Duration {
        // A budget may let only one go at a time.
        target.time_for(self.0, true)
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        let fleet = fleet.aimed();
        Box::pin(async { evict(fleet, choose(fleet, self.0)?).await })
    }
}

impl Step for DrainNode<'_> {
    fn permissions(&self, workload: &Workload) -> Vec<Permission> {
        let cordon = need(&["get", "patch"], "nodes", "cordon a node");
        let cordon = match self.0 {
            Nodes::Named(node) => cordon.named(node),
            Nodes::Count(_) => cordon,
        };
        let store = workload.need(&["patch"], "store the undo of a cordon");
        [Evict(0).permissions(workload), vec![cordon, store]].concat()
    }

    fn check<'a>(&'a self, target: &'a Target) -> Work<'a> {
        Box::pin(async {
            if !target.workload.kind.has_object() {
                return Err(
                    "`drain_node` stores how to undo its cordon on a workload; name the pods' \
                            owner in fleet.kubernetes.workload as well"
                        .into(),
                );
            }
            if let Nodes::Named(node) = self.0 {
                let nodes = Api::<Node>::all(target.workload.client.clone());
                let found = once(nodes.get(node)).await;
                found.map_err(|why| format!("cannot drain node {node}: {why}"))?;
            }
            Ok(())
        })
    }

    fn describe(&self, _: &Target) -> String {
        let nodes = match self.0 {
            Nodes::Count(count) => format!("the {count} node(s) with most of its pods"),
            Nodes::Named(node) => format!("node {node}"),
        };
        format!("cordon {nodes} and evict the watched pods there, and no others")
    }

    fn describe_undo(&self, _: &Target) -> Option<String> {
        Some("uncordon the nodes that it cordoned".to_owned())
    }

    fn reaches_all(&self) -> bool {
        true
    }

    fn timeout(&self, target: &Target, replicas: u32) -> Duration {
        Evict(replicas).timeout(target, replicas)
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        let (all, fleet) = (&fleet.workloads, fleet.aimed());
        Box::pin(async {
            let nodes = match self.0 {
                Nodes::Named(node) => vec![node.clone()],
                Nodes::Count(count) => busiest_nodes(fleet, *count as usize)?,
            };
            for node in &nodes {
                tracing::info!("cordoning {node}");
                let cordon = Edit::new(Field::Unschedulable, true);
                fleet.set(&Object::Node(node.clone()), &[cordon]).await?;
                record_spared(all, node).await;
            }
            let is_there =
                |pod: &TrackedPod| nodes.iter().any(|it| pod::node(&pod.object) == Some(it));
            try_join_all(all.iter().map(|each| evict(each, victims(each, is_there)))).await?;
            Ok(())
        })
    }
}

/// Asks for all at once, as `kubectl drain` does, and leaves the pace to the budgets.
pub async fn evict(fleet: &WorkloadFleet, victims: Vec<Victim>) -> Result<(), Error> {
    let (pods, before) = (fleet.target.workload.pods(), fleet.replicas());
    let evicted = try_join_all(victims.iter().map(async |victim| {
        let how = EvictParams {
            delete_options: Some(victim.only_this()),
            ..Default::default()
        };
        let exists = || fleet.view.borrow().tracker.get(&victim.uid).is_some();
        let evict = || async {
            match once(pods.evict(&victim.name, &how)).await {
                // Two evictions raced for one budget. A replaced pod gives the same status.
                Err(why) if why.status == Some(409) && exists() => {
                    Err(Failure::new(429, why.to_string()))
                }
                answer => unless_gone(answer),
            }
        };
        fleet
            .request(&format!("evict {}", victim.name), evict)
            .await?;
        Ok::<_, Error>(victim.uid.clone())
    }));
    let evicted = evicted.await?;
    fleet.settled_without(&evicted).await?;
    let blocker = fleet.blocker(fleet.target.workload.to_string());
    blocker.set("an evicted pod has not been replaced");
    fleet
        .until(|view| !view.workload.is_uncounted || view.replicas() >= before)
        .await;
    blocker.clear();
    fleet.settled_without(&[]).await
}

/// Records the pods that `kubectl drain` would evict from `node`, and the step does not.
async fn record_spared(all: &[WorkloadFleet], node: &str) {
    let workload = &all[0].target.workload;
    let there = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let mut listed = once(Api::<Pod>::all(workload.client.clone()).list(&there)).await;
    if listed.is_err() {
        listed = once(workload.pods().list(&there)).await;
    }
    let is_spared = |pod: &Pod| {
        let uid = pod.uid().unwrap_or_default();
        let is_watched = all
            .iter()
            .any(|it| it.view.borrow().tracker.get(&uid).is_some());
        let stays = pod
            .owner_references()
            .iter()
            .any(|it| it.kind == "DaemonSet" || it.kind == "Node");
        !(is_watched || stays || pod::is_over(pod) || workers::is_worker(pod))
    };
    let name = |pod: Pod| format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
    let pods = Vec::from_iter(listed.into_iter().flatten().filter(is_spared).map(name));
    if !pods.is_empty() {
        let node = node.to_owned();
        all[0]
            .observer
            .recorder
            .event(Event::PodsSpared { node, pods });
    }
}

/// The `count` nodes that run the most of the workload's pods.
fn busiest_nodes(fleet: &WorkloadFleet, count: usize) -> Result<Vec<String>, Error> {
    let view = fleet.view.borrow();
    let mut pods_on = BTreeMap::<&str, usize>::new();
    for node in view
        .active()
        .iter()
        .filter_map(|pod| pod::node(&pod.object))
    {
        *pods_on.entry(node).or_default() += 1;
    }
    let used = pods_on.len();
    if used < count {
        return Err(
            format!("a step would drain {count} nodes, but the workload runs on {used}").into(),
        );
    }
    let mut nodes = Vec::from_iter(pods_on.keys().map(ToString::to_string));
    nodes.sort_by_key(|node| Reverse(pods_on[node.as_str()]));
    nodes.truncate(count);
    Ok(nodes)
}
