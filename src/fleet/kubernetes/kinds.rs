//! Finds the kinds of the workloads that a scenario names.

use futures_util::future::join_all;
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};

use super::api::once;
use super::apps::{Deployments, StatefulSets};
use super::custom::Custom;
use super::pool::{Builds, Fleets, Platform};
use super::workload::{Kind, Workload, rbac_name};
use crate::fleet::Error;
use crate::scenario::{self, kind_and_name};

/// A kind, and the platform that allocates its pods, if one does.
type Entry = (&'static dyn Kind, Option<&'static dyn Platform>);

/// Those with code of their own, by the short name that kubectl has for each.
const KINDS: [(&str, Entry); 4] = [
    ("deploy", (&Deployments, None)),
    ("sts", (&StatefulSets, None)),
    ("flt", (&Fleets, Some(&Fleets))),
    ("gsb", (&Builds, Some(&Builds))),
];

/// The workloads in order, each with its platform. There is at least one.
pub async fn find_all(
    section: &scenario::Kubernetes,
    client: &Client,
) -> Result<Vec<(Workload, Option<&'static dyn Platform>)>, Error> {
    let workload = |kind, name: &str| Workload::new(kind, name, &section.namespace, client.clone());
    // Kinds are shared as statics, and a run makes only a few.
    let keep = |kind: Custom| -> &'static dyn Kind { Box::leak(Box::new(kind)) };
    let mut selector = section.selector.as_deref();
    let mut found = Vec::new();
    for (word, name) in section.workloads().into_iter().filter_map(kind_and_name) {
        let selector = selector.take();
        let (kind, platform) = match built_in(&word).filter(|_| selector.is_none()) {
            Some(entry) => entry,
            None => {
                let resource = discover(client, &word).await?;
                let unread = workload(keep(Custom::of(resource.clone())), name);
                (keep(Custom::read(resource, &unread, selector).await?), None)
            }
        };
        found.push((workload(kind, name), platform));
    }
    found.extend(selector.map(|it| (workload(keep(Custom::selected(it)), it), None)));
    Ok(found)
}

/// Whether `word` is one of `names`, with or without the `group` after it.
fn spells<'a>(word: &str, names: impl IntoIterator<Item = &'a str>, group: &str) -> bool {
    let (name, rest) = word.split_once('.').unwrap_or((word, group));
    // kubectl also takes a version before the group.
    let unversioned = rest.split_once('.').filter(|it| it.0.starts_with('v'));
    (rest == group || unversioned.is_some_and(|it| it.1 == group))
        && names.into_iter().any(|it| it.eq_ignore_ascii_case(name))
}

fn built_in(word: &str) -> Option<Entry> {
    let is_it = |(short, (kind, _)): &(&str, Entry)| {
        let it = kind.resource();
        spells(word, [*short, &it.kind, &it.plural], &it.group)
    };
    Some(KINDS.into_iter().find(is_it)?.1)
}

/// The resource with a `scale` subresource that kubectl would take `word` for.
async fn discover(client: &Client, word: &str) -> Result<ApiResource, Error> {
    let groups = once(client.list_api_groups()).await;
    let groups = groups.map_err(|why| format!("cannot list the cluster's kinds: {why}"))?;
    let mut versions = Vec::new();
    for group in &groups.groups {
        let in_order = group.preferred_version.iter().chain(&group.versions);
        versions.extend(in_order.map(|version| (&group.name, version)));
    }
    versions.dedup();
    let lists = versions
        .iter()
        .map(|(_, it)| once(client.list_api_group_resources(&it.group_version)));
    let mut found = Vec::<ApiResource>::new();
    for ((group, version), list) in versions.iter().zip(join_all(lists).await) {
        // A cluster often has some extension that does not answer.
        let all = list.map(|list| list.resources).unwrap_or_default();
        for it in &all {
            let short = it.short_names.iter().flatten().map(String::as_str);
            let scale = format!("{}/scale", it.name);
            if spells(word, short.chain([&*it.name, &it.kind]), group)
                && all.iter().any(|other| other.name == scale)
                && !found.iter().any(|other| other.group == **group)
            {
                let kind = GroupVersionKind::gvk(group, &version.version, &it.kind);
                found.push(ApiResource::from_gvk_with_plural(&kind, &it.name));
            }
        }
    }
    match &found[..] {
        [first, ..] if found.len() == 1 || first.group == "apps" => Ok(first.clone()),
        [] => Err(format!(
            "the cluster has no kind {word:?} with a scale subresource. Check the spelling, or name \
             the pods with fleet.kubernetes.selector"
        )
        .into()),
        several => {
            let names = Vec::from_iter(several.iter().map(rbac_name)).join(", ");
            Err(format!("{word:?} may be several kinds; write one of: {names}").into())
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kind_of_another_group_is_not_taken_for_the_one_of_the_same_name() {
        let words = [
            "sts",
            "statefulsets.apps",
            "statefulset.v1.apps",
            "statefulset.apps.kruise.io",
        ];
        let known = words.map(|word| super::built_in(word).is_some());
        assert_eq!(known, [true, true, true, false]);
    }
}
