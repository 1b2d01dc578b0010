//! The changes that a run makes and puts back.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};

use super::api::quoted;
use super::target::Target;
use super::workload::rbac_name;

/// A state to bring the cluster to. Each is safe to ask for twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Replicas(u32),
    Image(String),
    Cordon {
        node: String,
        on: bool,
    },
    NoJob {
        namespace: String,
        name: String,
    },
    /// A merge patch of an object in the workload's namespace.
    Patch {
        resource: ApiResource,
        name: String,
        patch: Value,
    },
    /// No such object in the workload's namespace.
    Absent {
        resource: ApiResource,
        name: String,
    },
}

impl Change {
    /// The command with which a user makes the same change.
    pub fn command(&self, target: &Target) -> String {
        let (workload, namespace) = (&target.workload, &target.workload.namespace);
        target.connection.kubectl(&match self {
            Self::Replicas(count) => format!("-n {namespace} scale {workload} --replicas={count}"),
            Self::Image(image) => {
                format!(
                    "-n {namespace} set image {workload} {}={}",
                    target.game,
                    quoted(image)
                )
            }
            Self::Cordon { node, on: true } => format!("cordon {}", quoted(node)),
            Self::Cordon { node, on: false } => format!("uncordon {}", quoted(node)),
            Self::NoJob { namespace, name } => format!("-n {namespace} delete job {name}"),
            Self::Patch {
                resource,
                name,
                patch,
            } => {
                let (resource, patch) = (rbac_name(resource), quoted(&patch.to_string()));
                format!("-n {namespace} patch {resource} {name} --type merge -p {patch}")
            }
            Self::Absent { resource, name } => {
                format!("-n {namespace} delete {} {name}", rbac_name(resource))
            }
        })
    }

    pub async fn make(&self, target: &Target) -> kube::Result<()> {
        let client = target.connection.client.clone();
        let workload = &target.workload;
        let beside = |resource| {
            Api::<DynamicObject>::namespaced_with(client.clone(), &workload.namespace, resource)
        };
        match self {
            Self::Patch {
                resource,
                name,
                patch,
            } => {
                beside(resource)
                    .patch(name, &as_us(), &Patch::Merge(patch))
                    .await?;
            }
            Self::Absent { resource, name } => {
                beside(resource)
                    .delete(name, &DeleteParams::background())
                    .await?;
            }
            Self::Replicas(count) => {
                let patch = Patch::Merge(json!({"spec": {"replicas": count}}));
                (workload.api.patch_scale(&workload.name, &as_us(), &patch)).await?;
            }
            Self::Image(image) => {
                let template =
                    json!({"spec": {"containers": [{"name": target.game, "image": image}]}});
                patch_template(target, &template).await?;
            }
            Self::Cordon { node, on } => {
                let patch = Patch::Merge(json!({"spec": {"unschedulable": on}}));
                (Api::<Node>::all(client).patch(node, &as_us(), &patch)).await?;
            }
            Self::NoJob { namespace, name } => {
                let jobs = Api::<Job>::namespaced(client, namespace);
                jobs.delete(name, &DeleteParams::background()).await?;
            }
        }
        Ok(())
    }
}

fn as_us() -> PatchParams {
    PatchParams {
        field_manager: Some("drainproof".to_owned()),
        ..Default::default()
    }
}

pub async fn patch_template(target: &Target, template: &Value) -> kube::Result<()> {
    let workload = &target.workload;
    let patch = Patch::Strategic(json!({"spec": {"template": template}}));
    (workload.api.patch(&workload.name, &as_us(), &patch)).await?;
    Ok(())
}
