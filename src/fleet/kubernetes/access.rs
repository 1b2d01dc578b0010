//! The permissions that a run needs, checked before it changes anything.

use std::fmt;

use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::{Api, PostParams};

use super::api::{Connection, once};
use crate::fleet::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    verb: &'static str,
    /// As kubectl spells it: `pods/eviction`, `deployments.apps/scale`.
    resource: String,
    /// None for a resource of the whole cluster.
    namespace: Option<String>,
    name: Option<String>,
    /// Completes "needed to ...".
    purpose: &'static str,
}

/// The needs of one run, without repeats.
#[derive(Debug, Default)]
pub struct Needs(Vec<Need>);

impl Needs {
    pub fn add(
        &mut self,
        verbs: &[&'static str],
        resource: &str,
        namespace: Option<&str>,
        name: Option<&str>,
        purpose: &'static str,
    ) {
        for verb in verbs {
            let need = Need {
                verb,
                resource: resource.to_owned(),
                namespace: namespace.map(str::to_owned),
                name: name.map(str::to_owned),
                purpose,
            };
            if !self.0.contains(&need) {
                self.0.push(need);
            }
        }
    }

    /// Fails with every permission that is missing.
    pub async fn check(&self, connection: &Connection) -> Result<(), Error> {
        let answers = try_join_all(self.0.iter().map(|need| need.is_met(connection))).await?;
        let missing = (self.0.iter().zip(answers))
            .filter(|(_, allowed)| !allowed)
            .map(|(need, _)| format!("\n  {need}"))
            .collect::<String>();
        if missing.is_empty() {
            return Ok(());
        }
        Err(format!(
            "{} lacks permissions, so nothing was changed:{missing}\n\
             deploy/base/rbac.yaml in drainproof's source has a role to start from",
            connection.name()
        )
        .into())
    }
}

impl Need {
    async fn is_met(&self, connection: &Connection) -> Result<bool, Error> {
        let (resource, subresource) =
            (self.resource.split_once('/')).unwrap_or((&self.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let review = SelfSubjectAccessReview {
            spec: SelfSubjectAccessReviewSpec {
                resource_attributes: Some(ResourceAttributes {
                    verb: Some(self.verb.to_owned()),
                    group: Some(group.to_owned()),
                    resource: Some(resource.to_owned()),
                    subresource: Some(subresource.to_owned()),
                    namespace: self.namespace.clone(),
                    name: self.name.clone(),
                    ..Default::default()
                }),
                ..Default::default()
            },
            ..Default::default()
        };
        let reviews = Api::<SelfSubjectAccessReview>::all(connection.client.clone());
        let review =
            (once(reviews.create(&PostParams::default(), &review)).await).map_err(|why| {
                let (name, url) = (connection.name(), &connection.url);
                match why.status {
                    None => format!("cannot reach the API server of {name} at {url}: {why}"),
                    Some(401) => {
                        format!("{url} does not accept the credentials of {name}; log in again")
                    }
                    Some(_) => format!("cannot check the permissions of {name}: {why}"),
                }
            })?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if let Some(name) = &self.name {
            write!(f, " named {name}")?;
        }
        if let Some(namespace) = &self.namespace {
            write!(f, " in namespace {namespace}")?;
        }
        write!(f, ", to {}", self.purpose)
    }
}
