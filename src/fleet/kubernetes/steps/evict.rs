//! `evict` and `drain_node`

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, EvictParams};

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
use crate::fleet::kubernetes::{KubernetesFleet, pod};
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
        format!("cordon {nodes} and evict its pods there, and no others")
    }

    fn describe_undo(&self, _: &Target) -> Option<String> {
        Some("uncordon the nodes that it cordoned".to_owned())
    }

    fn timeout(&self, target: &Target, replicas: u32) -> Duration {
        Evict(replicas).timeout(target, replicas)
    }

    fn run<'a>(&'a self, fleet: &'a KubernetesFleet) -> Work<'a> {
        Box::pin(async {
            let nodes = match self.0 {
                Nodes::Named(node) => vec![node.clone()],
                Nodes::Count(count) => busiest_nodes(fleet, *count as usize)?,
            };
            for node in &nodes {
                tracing::info!("cordoning {node}");
                let cordon = Edit::new(Field::Unschedulable, true);
                fleet.set(&Object::Node(node.clone()), &[cordon]).await?;
            }
            let is_there =
                |pod: &TrackedPod| nodes.iter().any(|it| pod::node(&pod.object) == Some(it));
            evict(fleet, victims(fleet, is_there)).await
        })
    }
}

/// Asks for all at once, as `kubectl drain` does, and leaves the pace to the budgets.
async fn evict(fleet: &KubernetesFleet, victims: Vec<Victim>) -> Result<(), Error> {
    let pods = fleet.target.workload.pods();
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
    fleet.settled_without(&evicted.await?).await
}

/// The `count` nodes that run the most of the workload's pods.
fn busiest_nodes(fleet: &KubernetesFleet, count: usize) -> Result<Vec<String>, Error> {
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
