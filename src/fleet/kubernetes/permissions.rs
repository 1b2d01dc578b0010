//! The permissions that a run needs, checked before it changes anything.

use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::api::{Api, PostParams};

use super::api::{Connection, once};
use crate::fleet::Error;

/// Verbs on a resource: in the workload's namespace, unless it is given another.
#[derive(Clone, Debug)]
pub struct Permission {
    verbs: &'static [&'static str],
    /// As kubectl spells it: `pods/eviction`, `deployments.apps`.
    resource: String,
    namespace: Option<String>,
    name: Option<String>,
    /// Completes "needed to ...".
    purpose: &'static str,
}

pub fn need(verbs: &'static [&str], resource: &str, purpose: &'static str) -> Permission {
    Permission {
        verbs,
        resource: resource.to_owned(),
        namespace: None,
        name: None,
        purpose,
    }
}

impl Permission {
    pub fn named(mut self, name: &str) -> Self {
        self.name = Some(name.to_owned());
        self
    }

    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    /// A line for the user, if `verb` is not allowed.
    async fn lack(
        &self,
        verb: &str,
        connection: &Connection,
        here: &str,
    ) -> Result<Option<String>, Error> {
        // Nodes are the one resource of the whole cluster that a run uses.
        let namespace =
            (self.resource != "nodes").then(|| self.namespace.as_deref().unwrap_or(here));
        let (resource, subresource) = self
            .resource
            .split_once('/')
            .unwrap_or((&self.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(ResourceAttributes {
            verb: Some(verb.to_owned()),
            group: Some(group.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            namespace: namespace.map(str::to_owned),
            name: self.name.clone(),
            ..Default::default()
        });
        let reviews = Api::<SelfSubjectAccessReview>::all(connection.client.clone());
        let answer = once(reviews.create(&PostParams::default(), &review)).await;
        let (who, url) = (connection.name(), &connection.url);
        let review = answer.map_err(|why| match why.status {
            None => format!("cannot reach the API server of {who} at {url}: {why}"),
            Some(401) => format!("{url} does not accept the credentials of {who}; log in again"),
            Some(_) => format!("cannot check the permissions of {who}: {why}"),
        })?;
        let name = self
            .name
            .as_ref()
            .map_or(String::new(), |it| format!(" named {it}"));
        let place = namespace.map_or(String::new(), |it| format!(" in namespace {it}"));
        let line = format!("{verb} {}{name}{place}, to {}", self.resource, self.purpose);
        Ok(review.status.is_none_or(|it| !it.allowed).then_some(line))
    }
}

/// Fails with every permission that is missing. `here` is the workload's namespace.
pub async fn check(needs: &[Permission], connection: &Connection, here: &str) -> Result<(), Error> {
    let reviews = needs.iter().flat_map(|need| {
        need.verbs
            .iter()
            .map(|verb| need.lack(verb, connection, here))
    });
    let reviews = Vec::from_iter(reviews);
    let mut missing = Vec::from_iter(try_join_all(reviews).await?.into_iter().flatten());
    if missing.is_empty() {
        return Ok(());
    }
    missing.sort();
    missing.dedup();
    Err(format!(
        "{} lacks permissions, so nothing was changed:\n  {}\n\
         deploy/base/rbac.yaml in drainproof's source has a role to start from",
        connection.name(),
        missing.join("\n  ")
    )
    .into())
}
