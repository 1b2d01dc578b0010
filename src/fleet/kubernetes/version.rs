//! Tells a new version of a workload from a restart of the same one.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::change::{RESTARTED_AT, put};

/// A hash of a workload's template and of the digest of the game's `image`.
pub fn of(template: &Value, image: &str) -> String {
    let mut template = template.clone();
    let stamp = ["metadata", "annotations", RESTARTED_AT];
    put(&mut template, &stamp, &Value::Null);
    template.sort_all_objects();
    hash(&template.to_string(), image)
}

/// The same where there is no template to read: of what the pods that one template makes share.
pub fn of_pod(pod: &Pod, image: &str) -> String {
    let spec = pod.spec.clone().unwrap_or_default();
    let containers = spec
        .init_containers
        .iter()
        .flatten()
        .chain(&spec.containers);
    let containers = containers.map(|it| {
        json!([
            it.image,
            it.command,
            it.args,
            it.env,
            it.env_from,
            it.lifecycle,
            it.readiness_probe
        ])
    });
    let volumes = spec.volumes.iter().flatten();
    let checksums = pod
        .annotations()
        .iter()
        .filter(|(key, _)| key.contains("checksum"));
    let shared = json!([
        Vec::from_iter(containers),
        Vec::from_iter(volumes.filter_map(|it| it.config_map.as_ref())),
        Vec::from_iter(checksums),
        spec.termination_grace_period_seconds,
    ]);
    let own_name = json!(pod.name_any()).to_string();
    hash(&shared.to_string().replace(&own_name, ""), image)
}

fn hash(spec: &str, image: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (spec, image).hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn pods_of_one_template_are_one_version_whatever_their_names_and_nodes() {
        let version = |name: &str, mode: &str| {
            let env = json!([{"name": "POD", "value": name}, {"name": "MODE", "value": mode}]);
            let spec = json!({"nodeName": name, "containers": [{"name": "game", "env": env}]});
            of_pod(
                &from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap(),
                "1",
            )
        };
        assert_eq!(version("a-0", "drain"), version("a-1", "drain"));
        assert_ne!(version("a-0", "drain"), version("a-0", "exit"));
    }

    #[test]
    fn only_a_restart_of_the_same_image_leaves_the_version() {
        let version = |annotations: Value, image| {
            let mut template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {}});
            put(&mut template, &["metadata", "annotations"], &annotations);
            of(&template, image)
        };
        let first = version(Value::Null, "1");
        assert_eq!(first, version(json!({RESTARTED_AT: "now"}), "1"));
        assert_ne!(first, version(json!({RESTARTED_AT: "now"}), "2"));
        assert_ne!(first, version(json!({"checksum/config": "new"}), "1"));
    }
}
