//! Deployments and StatefulSets.

use std::time::Duration;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use kube::core::Selector;
use serde::Deserialize;

use super::workload::{Kind, WorkloadState};
use crate::fleet::Error;

pub struct Deployments;
pub struct StatefulSets;

/// The fields that we read, of either kind.
#[derive(Deserialize)]
struct Object {
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: u32,
    selector: LabelSelector,
    template: PodTemplateSpec,
    min_ready_seconds: u64,
    paused: bool,
    update_strategy: UpdateStrategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdateStrategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    replicas: u32,
    updated_replicas: u32,
    available_replicas: u32,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

fn state(object: &DynamicObject) -> Result<WorkloadState, Error> {
    let Object { spec, status } = Object::deserialize(&object.data)?;
    let generation = object.metadata.generation.unwrap_or_default();
    let cannot_roll = if spec.paused {
        Some("it is paused")
    } else if spec.update_strategy.r#type == "OnDelete" {
        Some("its update strategy is OnDelete")
    } else if spec.update_strategy.rolling_update.partition > 0 {
        Some("its update strategy has a partition")
    } else {
        None
    };
    let wanted = spec.replicas;
    // A quota or an admission policy that refuses the pods shows nowhere else.
    let refused = (status.conditions.into_iter())
        .find(|condition| condition.r#type == "ReplicaFailure" && condition.status == "True");
    let unfinished = if status.observed_generation < generation {
        Some("its controller has not seen the last change".to_owned())
    } else if let Some(refused) = refused {
        Some(refused.message)
    } else if status.updated_replicas < wanted && cannot_roll.is_none() {
        Some(format!(
            "{} of {wanted} pods are up to date",
            status.updated_replicas
        ))
    } else if status.replicas > wanted {
        Some(format!(
            "{} pods run where {wanted} are wanted",
            status.replicas
        ))
    } else if status.available_replicas < wanted {
        Some(format!(
            "{} of {wanted} pods are available",
            status.available_replicas
        ))
    } else {
        None
    };
    Ok(WorkloadState {
        selector: Selector::try_from(spec.selector)?.to_string(),
        replicas: wanted,
        template: spec.template,
        min_ready: Duration::from_secs(spec.min_ready_seconds),
        generation,
        unfinished,
        cannot_roll,
        ..WorkloadState::default()
    })
}

pub fn is_owned(pod: &Pod, kind: &str, name: &str) -> bool {
    (pod.owner_references().iter()).any(|owner| owner.kind == kind && owner.name == name)
}

impl Kind for Deployments {
    fn resource(&self) -> ApiResource {
        ApiResource::erase::<Deployment>(&())
    }

    fn state(&self, object: &DynamicObject) -> Result<WorkloadState, Error> {
        state(object)
    }

    fn revision(&self, workload: &str, pod: &Pod) -> Option<String> {
        let hash = pod.labels().get("pod-template-hash")?;
        is_owned(pod, "ReplicaSet", &format!("{workload}-{hash}")).then(|| hash.clone())
    }
}

impl Kind for StatefulSets {
    fn resource(&self) -> ApiResource {
        ApiResource::erase::<StatefulSet>(&())
    }

    fn state(&self, object: &DynamicObject) -> Result<WorkloadState, Error> {
        state(object)
    }

    fn revision(&self, workload: &str, pod: &Pod) -> Option<String> {
        let hash = pod.labels().get("controller-revision-hash")?;
        is_owned(pod, "StatefulSet", workload).then(|| hash.clone())
    }

    fn drains_in_turn(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn read(mut spec: Value, status: Value) -> WorkloadState {
        spec["replicas"] = json!(3);
        spec["selector"] = json!({"matchLabels": {"app": "tier"}});
        let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        state(&from_value(object).unwrap()).unwrap()
    }

    fn counts(seen: u32, all: u32, updated: u32, available: u32) -> Value {
        json!({"observedGeneration": seen, "replicas": all, "updatedReplicas": updated,
               "availableReplicas": available})
    }

    #[test]
    fn a_workload_is_finished_only_when_every_count_agrees() {
        let unfinished = |status| read(json!({}), status).unfinished;
        assert_eq!(unfinished(counts(2, 3, 3, 3)), None);
        for (status, why) in [
            (counts(1, 3, 3, 3), "has not seen"),
            (counts(2, 3, 2, 3), "2 of 3 pods are up to date"),
            (counts(2, 4, 3, 3), "4 pods run"),
            (counts(2, 3, 3, 1), "1 of 3 pods are available"),
            (
                json!({"observedGeneration": 2, "conditions": [
                    {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}]}),
                "exceeded quota",
            ),
        ] {
            assert!(unfinished(status).unwrap().contains(why), "{why}");
        }
    }

    #[test]
    fn a_workload_that_would_keep_old_pods_cannot_roll_but_can_settle() {
        for spec in [
            json!({"paused": true}),
            json!({"updateStrategy": {"type": "OnDelete"}}),
            json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}),
        ] {
            let state = read(spec, counts(2, 3, 1, 3));
            assert!(state.cannot_roll.is_some());
            assert_eq!(state.unfinished, None);
        }
    }

    #[test]
    fn a_pod_of_another_workload_with_the_same_labels_is_not_ours() {
        let pod = |owner: &str| -> Pod {
            from_value(json!({"metadata": {
                "labels": {"pod-template-hash": "abc"},
                "ownerReferences": [
                    {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": "1"}],
            }}))
            .unwrap()
        };
        assert_eq!(
            Deployments.revision("tier", &pod("tier-abc")).unwrap(),
            "abc"
        );
        assert_eq!(Deployments.revision("tier", &pod("tier-canary-abc")), None);
    }
}
