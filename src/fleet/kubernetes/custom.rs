//! Pods whose controller has no code of its own here: those of any resource with a `scale`
//! subresource, and those that are named by their labels alone.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;

use super::api::once;
use super::apps::is_owned;
use super::change::get;
use super::workload::{Kind, Restart, Workload, WorkloadState, custom, rbac_name};
use super::{version, workers};
use crate::fleet::Error;

const ARGO_ROLLOUT: &str = "rollouts.argoproj.io";
const ARGO_HASH: &str = "rollouts-pod-template-hash";
const KRUISE_GAME_SERVER_SET: &str = "gameserversets.game.kruise.io";
/// The labels in which controllers write a pod's revision.
const REVISION_LABELS: [&str; 3] = [ARGO_HASH, "controller-revision-hash", "pod-template-hash"];

pub struct Custom {
    /// None for pods that are named by their labels alone.
    resource: Option<ApiResource>,
    selector: String,
    /// Empty if it is not known.
    replicas_path: Vec<String>,
    restart: Restart,
}

impl Custom {
    pub fn selected(selector: &str) -> Self {
        Self {
            resource: None,
            selector: selector.to_owned(),
            replicas_path: Vec::new(),
            restart: Restart::Eviction,
        }
    }

    /// Enough to read an object with.
    pub fn of(resource: ApiResource) -> Self {
        let resource = Some(resource);
        Self {
            resource,
            ..Self::selected("")
        }
    }

    /// Learns from `workload` where its pods and its count are. `selector` overrides its own.
    pub async fn read(
        resource: ApiResource,
        workload: &Workload,
        selector: Option<&str>,
    ) -> Result<Self, Error> {
        let Some(object) = workload.read_if_there().await? else {
            return Ok(Self::of(resource));
        };
        let spec = &object.data["spec"];
        let selector = match (selector, LabelSelector::deserialize(&spec["selector"])) {
            (Some(given), _) => given.to_owned(),
            (_, Ok(own)) if own != LabelSelector::default() => Selector::try_from(own)?.to_string(),
            _ => selector_of_scale(workload).await?,
        };
        let path = if spec["replicas"].is_u64() {
            Some(".spec.replicas".to_owned())
        } else {
            defined_replicas_path(&resource, workload).await
        };
        let keys = path.iter().flat_map(|path| path.split('.').skip(1));
        Ok(Self {
            selector,
            replicas_path: keys.map(str::to_owned).collect(),
            restart: restart(&resource, spec),
            resource: Some(resource),
        })
    }

    fn is(&self, name: &str) -> bool {
        self.resource
            .as_ref()
            .is_some_and(|it| rbac_name(it) == name)
    }
}

async fn selector_of_scale(workload: &Workload) -> Result<String, Error> {
    let scale = once(workload.api.get_scale(&workload.name)).await;
    let advice = "name its pods with fleet.kubernetes.selector";
    let scale =
        scale.map_err(|why| format!("cannot read the scale of {workload}: {why}; {advice}"))?;
    let selector = scale.status.and_then(|it| it.selector).unwrap_or_default();
    // A blue/green Rollout gives that of its active revision.
    let terms = selector.split(',').filter(|it| !it.starts_with(ARGO_HASH));
    let selector = Vec::from_iter(terms).join(",");
    if selector.is_empty() {
        return Err(format!("{workload} does not say which pods are its own; {advice}").into());
    }
    Ok(selector)
}

/// Where the kind's definition says that its count is, if we may read that.
async fn defined_replicas_path(resource: &ApiResource, workload: &Workload) -> Option<String> {
    let definitions = custom("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let api = Api::<DynamicObject>::all_with(workload.client.clone(), &definitions);
    let definition = once(api.get(&rbac_name(resource))).await.ok()?;
    let path = [
        "spec",
        "versions",
        &resource.version,
        "subresources",
        "scale",
        "specReplicasPath",
    ];
    Some(get(&definition.data, &path).as_str()?.to_owned())
}

fn restart(resource: &ApiResource, spec: &Value) -> Restart {
    // OpenKruise applies a change of annotations to the running pods, if it may update in place.
    let policy = &spec["updateStrategy"]["rollingUpdate"]["podUpdatePolicy"];
    let recreates = policy.as_str().is_none_or(|it| it == "ReCreate");
    match &*rbac_name(resource) {
        ARGO_ROLLOUT => Restart::Timestamp,
        KRUISE_GAME_SERVER_SET if recreates => Restart::Annotation,
        "deployments.apps" | "statefulsets.apps" => Restart::Annotation,
        _ => Restart::Eviction,
    }
}

fn cannot_roll(spec: &Value) -> Option<&'static str> {
    let (strategy, rolling) = (
        &spec["updateStrategy"],
        &spec["updateStrategy"]["rollingUpdate"],
    );
    if [spec, strategy, rolling]
        .iter()
        .any(|it| it["paused"] == true)
    {
        Some("it is paused")
    } else if strategy["type"] == "OnDelete" {
        Some("its update strategy is OnDelete")
    } else if [strategy, rolling]
        .iter()
        .any(|it| it["partition"].as_u64() > Some(0))
    {
        Some("its update strategy has a partition")
    } else {
        None
    }
}

impl Kind for Custom {
    fn resource(&self) -> ApiResource {
        self.resource
            .clone()
            .unwrap_or_else(|| ApiResource::erase::<Pod>(&()))
    }

    fn state(&self, object: &DynamicObject) -> Result<WorkloadState, Error> {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let generation = object.metadata.generation.unwrap_or_default();
        let replicas = get(&object.data, &self.replicas_path()).as_u64();
        let cannot_roll = cannot_roll(spec);
        // Argo writes it as text.
        let seen = &status["observedGeneration"];
        let seen = seen.as_i64().or_else(|| seen.as_str()?.parse().ok());
        let counts = status["updatedReplicas"].as_u64().zip(replicas);
        let unfinished = if seen.is_some_and(|seen| seen < generation) {
            Some("its controller has not seen the last change".to_owned())
        } else if self.is(ARGO_ROLLOUT) && status["phase"] != "Healthy" {
            let [phase, message] = ["phase", "message"].map(|key| status[key].as_str());
            Some(format!(
                "it is {}: {}",
                phase.unwrap_or("new"),
                message.unwrap_or_default()
            ))
        } else {
            let behind =
                counts.filter(|(updated, wanted)| updated < wanted && cannot_roll.is_none());
            behind.map(|(updated, wanted)| format!("{updated} of {wanted} pods are up to date"))
        };
        Ok(WorkloadState {
            selector: self.selector.clone(),
            replicas: replicas.unwrap_or_default().try_into()?,
            template: PodTemplateSpec::deserialize(&spec[self.template_key()]).unwrap_or_default(),
            min_ready: Duration::from_secs(spec["minReadySeconds"].as_u64().unwrap_or_default()),
            generation,
            unfinished,
            cannot_roll,
            is_uncounted: replicas.is_none(),
            hides_progress: true,
            restart_at: spec["restartAt"].as_str().map(str::to_owned),
            ..WorkloadState::default()
        })
    }

    fn revision(&self, workload: &str, pod: &Pod) -> Option<String> {
        let labels = pod.labels();
        if self.is(ARGO_ROLLOUT) {
            // A Deployment that it takes its template from has the same labels.
            let hash = labels.get(ARGO_HASH)?;
            return is_owned(pod, "ReplicaSet", &format!("{workload}-{hash}"))
                .then(|| hash.clone());
        }
        let labelled = REVISION_LABELS.iter().find_map(|key| labels.get(*key));
        let revision = || {
            labelled
                .cloned()
                .unwrap_or_else(|| version::of_pod(pod, ""))
        };
        (!workers::is_worker(pod)).then(revision)
    }

    fn drains_in_turn(&self) -> bool {
        true
    }

    fn has_object(&self) -> bool {
        self.resource.is_some()
    }

    fn replicas_path(&self) -> Vec<&str> {
        self.replicas_path.iter().map(String::as_str).collect()
    }

    fn template_key(&self) -> &'static str {
        if self.is(KRUISE_GAME_SERVER_SET) {
            "gameServerTemplate"
        } else {
            "template"
        }
    }

    fn restart(&self) -> Restart {
        self.restart
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::super::change::Field;
    use super::*;

    #[test]
    fn an_argo_rollout_is_done_only_when_it_is_healthy_at_its_last_generation() {
        let resource = custom("argoproj.io", "v1alpha1", "Rollout");
        assert_eq!(restart(&resource, &json!({})), Restart::Timestamp);
        let unfinished = |seen: &str, phase: &str| {
            let status = json!({"observedGeneration": seen, "phase": phase, "message": "a step"});
            let object = json!({"metadata": {"generation": 2}, "status": status});
            let state = Custom::of(resource.clone()).state(&from_value(object).unwrap());
            state.unwrap().unfinished
        };
        assert_eq!(unfinished("2", "Healthy"), None);
        assert_eq!(unfinished("2", "Paused").unwrap(), "it is Paused: a step");
        assert!(unfinished("1", "Healthy").unwrap().contains("has not seen"));
    }

    #[test]
    fn a_game_server_set_is_stamped_only_if_that_makes_new_pods() {
        let resource = custom("game.kruise.io", "v1alpha1", "GameServerSet");
        let spec =
            |policy| json!({"updateStrategy": {"rollingUpdate": {"podUpdatePolicy": policy}}});
        assert_eq!(restart(&resource, &json!({})), Restart::Annotation);
        assert_eq!(restart(&resource, &spec("ReCreate")), Restart::Annotation);
        assert_eq!(
            restart(&resource, &spec("InPlaceIfPossible")),
            Restart::Eviction
        );
        assert_eq!(
            Field::Image("game".into())
                .path(&Custom::of(resource))
                .join("."),
            "spec.gameServerTemplate.spec.containers.game.image"
        );
    }
}
