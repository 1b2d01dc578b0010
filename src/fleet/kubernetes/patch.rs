//! Merging and comparing objects as JSON.

use serde_json::{Map, Value};

/// The merge patch that turns `from` into `to`.
pub fn difference(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else {
        return to.clone();
    };
    let removed = from.keys().filter(|key| !to.contains_key(*key));
    let mut patch = Map::from_iter(removed.map(|key| (key.clone(), Value::Null)));
    for (key, new) in to {
        let old = from.get(key).unwrap_or(&Value::Null);
        if old != new {
            patch.insert(key.clone(), difference(old, new));
        }
    }
    patch.into()
}

/// Merges as kubectl's strategic merge does, with the items of a list known by their names.
pub fn merge(base: &mut Value, patch: &Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    base.remove(key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (Value::Array(base), Value::Array(patch))
            if patch.iter().all(|item| item["name"].is_string()) =>
        {
            for item in patch {
                match base.iter_mut().find(|old| old["name"] == item["name"]) {
                    Some(old) => merge(old, item),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, patch) => *base = patch.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_adds_to_the_worker_container_and_replaces_other_lists() {
        let mut pod = json!({
            "containers": [{"name": "worker", "image": "a", "args": ["x"]}],
            "spread": [{"maxSkew": 1}],
            "runAsUser": 65532,
        });
        let template = json!({
            "containers": [{"name": "worker", "imagePullPolicy": "Always"}, {"name": "proxy"}],
            "spread": [{"maxSkew": 2}],
            "runAsUser": null,
        });
        merge(&mut pod, &template);
        let expected = json!({
            "containers": [
                {"name": "worker", "image": "a", "args": ["x"], "imagePullPolicy": "Always"},
                {"name": "proxy"},
            ],
            "spread": [{"maxSkew": 2}],
        });
        assert_eq!(pod, expected);
    }

    #[test]
    fn a_difference_holds_only_what_changed_and_whole_lists() {
        let from = json!({"spec": {"same": 1, "gone": 2, "list": [1, 2]}, "status": {}});
        let to = json!({"spec": {"same": 1, "new": {"a": 3}, "list": [1]}, "status": {}});
        let expected = json!({"spec": {"gone": null, "new": {"a": 3}, "list": [1]}});
        assert_eq!(difference(&from, &to), expected);
    }
}
