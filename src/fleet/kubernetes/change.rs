//! The changes that a run makes and puts back.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, DeleteParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::api::quoted;
use super::target::Target;

/// A state to bring the cluster to. Each is safe to ask for twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Replicas(u32),
    Image(String),
    Cordon { node: String, on: bool },
    NoJob { namespace: String, name: String },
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
        })
    }

    pub async fn make(&self, target: &Target) -> kube::Result<()> {
        let client = target.connection.client.clone();
        let workload = &target.workload;
        match self {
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
