//! The object that owns the pods under test, and what differs from one kind of it to the next.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod, PodTemplateSpec};
use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};

use super::api::once;
use super::permissions::{Permission, need};
use crate::fleet::Error;
use crate::manifest::workload::{DEFAULT_CONTAINER, game_container};

/// One kind of workload. Everything here is a pure reading of objects.
pub trait Kind: Send + Sync {
    fn resource(&self) -> ApiResource;

    fn state(&self, object: &DynamicObject) -> Result<WorkloadState, Error>;

    /// The version of `pod`, or none if it belongs to something else that shares its labels.
    fn revision(&self, workload: &str, pod: &Pod) -> Option<String>;

    /// Whether a pod is replaced only after the one before it has gone.
    fn drains_in_turn(&self) -> bool {
        false
    }

    /// False for pods that are named by their labels alone.
    fn has_object(&self) -> bool {
        true
    }

    /// The keys that lead to the count that a `scale` step sets.
    fn replicas_path(&self) -> Vec<&str> {
        vec!["spec", "replicas"]
    }

    /// The key of its `spec` that holds its template.
    fn template_key(&self) -> &'static str {
        "template"
    }

    /// The keys that lead to its pods' spec.
    fn pod_path(&self) -> Vec<&'static str> {
        vec!["spec", self.template_key(), "spec"]
    }

    fn restart(&self) -> Restart {
        Restart::Annotation
    }

    /// Whether a new version is a new workload, whose replica count leaves out the servers in use.
    fn has_builds(&self) -> bool {
        false
    }
}

/// How every pod is replaced when nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    /// By a stamp in the template, as `kubectl rollout restart` does.
    Annotation,
    /// By `spec.restartAt`, as `kubectl argo rollouts restart` does.
    Timestamp,
    /// By evicting one pod after another, where a stamp might restart nothing.
    Eviction,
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

/// What a workload is asked to be, and how far its controller has got.
#[derive(Clone, Debug, Default)]
pub struct WorkloadState {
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
    /// Whether nothing says how many pods there should be. `replicas` is then the count at the start.
    pub is_uncounted: bool,
    /// Whether its controller is one that may seem done between one pod and the next.
    pub hides_progress: bool,
    /// A request to restart its pods that makes no new revision.
    pub restart_at: Option<String>,
}

impl WorkloadState {
    pub fn grace(&self) -> Duration {
        super::pod::grace(self.template.spec.as_ref())
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        let containers = &self.template.spec.as_ref()?.containers;
        containers.iter().find(|container| container.name == name)
    }

    /// The name of the container that runs the game: `wanted`, or else the one that lint reviews.
    pub fn game_container(&self, wanted: Option<&str>) -> Result<String, Error> {
        let containers = self.template.spec.iter().flat_map(|spec| &spec.containers);
        let names = Vec::from_iter(containers.clone().map(|it| it.name.as_str()));
        if let Some(name) = wanted.filter(|name| !names.contains(name)) {
            let names = names.join(", ");
            return Err(format!("the workload has no container {name:?}; set fleet.kubernetes.container to one of: {names}").into());
        }
        let annotations = self
            .template
            .metadata
            .as_ref()
            .and_then(|it| it.annotations.as_ref());
        let annotated = annotations.and_then(|it| it.get(DEFAULT_CONTAINER));
        let named = wanted.or(annotated.map(String::as_str));
        let at = game_container(named, containers.map(|it| (&*it.name, it.image.as_deref())));
        Ok(names.get(at).copied().unwrap_or_default().to_owned())
    }
}

/// A workload that a run may act on. For pods that are named by their labels, `name` is the selector.
#[derive(Clone)]
pub struct Workload {
    pub kind: &'static dyn Kind,
    pub name: String,
    pub namespace: String,
    pub api: Api<DynamicObject>,
    pub client: Client,
}

impl Workload {
    pub fn new(kind: &'static dyn Kind, name: &str, namespace: &str, client: Client) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            api: Api::namespaced_with(client.clone(), namespace, &kind.resource()),
            client,
        }
    }

    /// The pods of its namespace.
    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Any other resource of its namespace.
    pub fn beside(&self, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, resource)
    }

    /// The permission to do `verbs` to it.
    pub fn need(&self, verbs: &'static [&str], purpose: &'static str) -> Permission {
        need(verbs, &self.resource(), purpose).named(&self.name)
    }

    pub fn resource(&self) -> String {
        rbac_name(&self.kind.resource())
    }

    /// The name of the build that the run's `nth` rollout makes, counting from 1.
    pub fn build_name(&self, nth: usize) -> String {
        format!("{}{OUR_BUILD}{nth}", self.name)
    }

    pub async fn read(&self) -> Result<DynamicObject, Error> {
        let (name, namespace) = (&self.name, &self.namespace);
        let missing = || format!("cannot read {self} in namespace {namespace}: {name:?} not found");
        Ok(self.read_if_there().await?.ok_or_else(missing)?)
    }

    pub async fn read_if_there(&self) -> Result<Option<DynamicObject>, Error> {
        let why = |why| format!("cannot read {self} in namespace {}: {why}", self.namespace);
        Ok(once(self.get()).await.map_err(why)?)
    }

    /// None if it has been deleted. Pods that are named by their labels have an empty object.
    pub async fn get(&self) -> kube::Result<Option<DynamicObject>> {
        if !self.kind.has_object() {
            return Ok(Some(DynamicObject::new("", &self.kind.resource())));
        }
        self.api.get_opt(&self.name).await
    }
}

impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.kind.has_object() {
            return write!(f, "selector {}", self.name);
        }
        let kind = self.kind.resource().kind.to_lowercase();
        write!(f, "{kind}/{}", self.name)
    }
}
