//! Tells a new version of a workload from a restart of the same one.

use std::hash::{DefaultHasher, Hash, Hasher};

use kube::api::DynamicObject;
use serde_json::Value;

use super::change::{RESTARTED_AT, put};

/// A hash of the workload's template and of the digest of the game's `image`.
pub fn of(workload: &DynamicObject, image: &str) -> String {
    let mut template = workload.data["spec"]["template"].clone();
    let stamp = ["metadata", "annotations", RESTARTED_AT];
    put(&mut template, &stamp, &Value::Null);
    template.sort_all_objects();
    let mut hasher = DefaultHasher::new();
    (template.to_string(), image).hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_restart_of_the_same_image_leaves_the_version() {
        let version = |annotations: Value, image| {
            let mut template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {}});
            put(&mut template, &["metadata", "annotations"], &annotations);
            let workload = json!({"metadata": {}, "spec": {"template": template}});
            of(&from_value(workload).unwrap(), image)
        };
        let first = version(Value::Null, "1");
        assert_eq!(first, version(json!({RESTARTED_AT: "now"}), "1"));
        assert_ne!(first, version(json!({RESTARTED_AT: "now"}), "2"));
        assert_ne!(first, version(json!({"checksum/config": "new"}), "1"));
    }
}
