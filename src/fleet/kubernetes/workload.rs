//! The object that owns the pods under test, and what differs from one kind of it to the next.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod, PodTemplateSpec};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};

use super::api::{Connection, once};
use super::apps;
use super::pool::{self, Platform};
use crate::fleet::Error;
use crate::scenario;

/// One kind of workload. Everything here is a pure reading of objects.
pub trait Kind: Send + Sync {
    fn resource(&self) -> ApiResource;

    fn shape(&self, object: &DynamicObject) -> Result<Shape, Error>;

    /// The version of `pod`, or none if it belongs to something else that shares its labels.
    fn revision(&self, workload: &str, pod: &Pod) -> Option<String>;

    /// Whether a pod is replaced only after the one before it has gone.
    fn drains_in_turn(&self) -> bool;

    /// The key of its `spec` that a `scale` step sets.
    fn replicas_key(&self) -> &'static str {
        "replicas"
    }

    /// The keys that lead to its pods' spec.
    fn pod_path(&self) -> &'static [&'static str] {
        &["spec", "template", "spec"]
    }

    /// The platform that allocates its pods, if one does.
    fn platform(&self) -> Option<&'static dyn Platform> {
        None
    }
}

/// A build that a rollout makes is named after the workload, with this and a number.
pub const OUR_BUILD: &str = "-drainproof-";

/// A resource of which we read only a few fields.
pub fn custom(group: &str, version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// A resource as RBAC and kubectl spell it, such as `deployments.apps`.
pub fn rbac_name(resource: &ApiResource) -> String {
    format!("{}.{}", resource.plural, resource.group)
}

/// Every kind that a scenario may name, with the short name that kubectl has for it.
const KINDS: &[(&dyn Kind, &str)] = &[
    (&apps::Deployments, "deploy"),
    (&apps::StatefulSets, "sts"),
    (&pool::Fleets, "flt"),
    (&pool::Builds, "gsb"),
];

/// What a workload is asked to be, and how far its controller has got.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// The label selector of its pods.
    pub selector: String,
    pub replicas: u32,
    pub template: PodTemplateSpec,
    /// How long a pod must be ready before it counts.
    pub min_ready: Duration,
    pub generation: i64,
    /// What the controller has yet to do, by its own account, which leaves out stopping pods.
    pub unfinished: Option<String>,
    /// Why a change to the template would not replace every pod.
    pub cannot_roll: Option<&'static str>,
    /// Whether its pods come and go in the ordinary course of play.
    pub is_pool: bool,
}

impl Shape {
    pub fn grace(&self) -> Duration {
        super::pod::grace(self.template.spec.as_ref())
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        let containers = &self.template.spec.as_ref()?.containers;
        containers.iter().find(|container| container.name == name)
    }

    /// The container that runs the game: `wanted`, or else the one that kubectl would pick.
    pub fn game_container(&self, wanted: Option<&str>) -> Result<String, Error> {
        let names = (self.template.spec.iter().flat_map(|spec| &spec.containers))
            .map(|container| container.name.as_str())
            .collect::<Vec<_>>();
        let annotated = (self.template.metadata.as_ref()).and_then(|meta| {
            (meta.annotations.as_ref()?).get("kubectl.kubernetes.io/default-container")
        });
        let name = (wanted.or(annotated.map(String::as_str)))
            .or(names.first().copied())
            .unwrap_or_default();
        if !names.contains(&name) {
            return Err(format!(
                "the workload has no container {name:?}; set fleet.kubernetes.container to one of: {}",
                names.join(", ")
            )
            .into());
        }
        Ok(name.to_owned())
    }
}

/// The one workload that a run may act on.
#[derive(Clone)]
pub struct Workload {
    pub kind: &'static dyn Kind,
    pub name: String,
    pub namespace: String,
    pub api: Api<DynamicObject>,
}

impl Workload {
    pub fn kind_named(section: &scenario::Kubernetes) -> Result<&'static dyn Kind, Error> {
        let (word, _) = section.kind_and_name().unwrap_or_default();
        let word = word.split('.').next().unwrap_or_default();
        let singular = |kind: &dyn Kind| kind.resource().kind.to_lowercase();
        let (kind, _) = *(KINDS.iter())
            .find(|(kind, short)| [short, &*singular(*kind), &*kind.resource().plural].contains(&word))
            .ok_or_else(|| {
                let kinds = KINDS.iter().map(|(kind, _)| singular(*kind));
                format!(
                    "fleet.kubernetes.workload: {word:?} is not a kind that drainproof can disrupt; use one of: {}",
                    kinds.collect::<Vec<_>>().join(", ")
                )
            })?;
        Ok(kind)
    }

    pub fn named(section: &scenario::Kubernetes, connection: &Connection) -> Result<Self, Error> {
        let kind = Self::kind_named(section)?;
        let (_, name) = section.kind_and_name().unwrap_or_default();
        let client = connection.client.clone();
        Ok(Self {
            kind,
            name: name.to_owned(),
            namespace: section.namespace.clone(),
            api: Api::namespaced_with(client, &section.namespace, &kind.resource()),
        })
    }

    pub fn resource(&self) -> String {
        rbac_name(&self.kind.resource())
    }

    /// The name of the build that the run's `nth` rollout makes, counting from 1.
    pub fn build_name(&self, nth: usize) -> String {
        format!("{}{OUR_BUILD}{nth}", self.name)
    }

    pub async fn read(&self) -> Result<DynamicObject, Error> {
        Ok((once(self.api.get(&self.name)).await)
            .map_err(|why| format!("cannot read {self} in namespace {}: {why}", self.namespace))?)
    }
}

impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}/{}",
            self.kind.resource().kind.to_lowercase(),
            self.name
        )
    }
}
