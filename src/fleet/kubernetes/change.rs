//! One field that a run sets, and all that it takes to put that back. Nothing here does I/O.
//!
//! A write takes a field from its managers, and their next server-side apply, such as a Helm 4
//! upgrade, then conflicts. So a run gives up each field as soon as it has set it, and at the end
//! hands it back. An apply meanwhile takes the field again, which shows that the value is theirs.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::autoscaler::AutoscalerKind;
use super::patch::merge;
use super::workload::Kind;

/// Our name as a field manager.
pub const MANAGER: &str = "drainproof";
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// Objects and fields are closed sets, so that a stored record cannot make `undo` do anything else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    Autoscaler(AutoscalerKind, String),
    Workload,
    Node(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    Replicas,
    /// Of the container with this name.
    Image(String),
    RestartedAt,
    /// An Argo Rollout's.
    RestartAt,
    Unschedulable,
    MinReplicas,
    MaxReplicas,
    PausedReplicas,
    PolicyType,
    BufferSize,
    BufferMin,
    BufferMax,
}

/// The keys that lead to a field. The one after `containers` is a container's name.
pub type Path<'a> = Vec<&'a str>;

impl Field {
    pub fn path<'a>(&'a self, kind: &'a dyn Kind) -> Path<'a> {
        match self {
            Self::Replicas => kind.replicas_path(),
            Self::Image(name) => [kind.pod_path(), vec!["containers", name, "image"]].concat(),
            Self::RestartedAt => vec![
                "spec",
                kind.template_key(),
                "metadata",
                "annotations",
                RESTARTED_AT,
            ],
            Self::RestartAt => vec!["spec", "restartAt"],
            Self::Unschedulable => vec!["spec", "unschedulable"],
            Self::MinReplicas => vec!["spec", "minReplicas"],
            Self::MaxReplicas => vec!["spec", "maxReplicas"],
            Self::PausedReplicas => {
                let key = "autoscaling.keda.sh/paused-replicas";
                vec!["metadata", "annotations", key]
            }
            Self::PolicyType => vec!["spec", "policy", "type"],
            Self::BufferSize => vec!["spec", "policy", "buffer", "bufferSize"],
            Self::BufferMin => vec!["spec", "policy", "buffer", "minReplicas"],
            Self::BufferMax => vec!["spec", "policy", "buffer", "maxReplicas"],
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub object: Object,
    pub field: Field,
    /// Null if the field was absent.
    pub was: Value,
    /// The value that the run set, and while it is setting another, that one too.
    pub ours: Vec<Value>,
    /// Whether the value stays, so that only the ownership goes back.
    pub stays: bool,
    /// The entries of `managedFields` that held the field, cut down to it.
    pub owners: Vec<Value>,
}

impl Change {
    /// Whether the field is as the run left it, and not as a deploy or a person has set it since.
    pub fn is_in_force(&self, kind: &dyn Kind, object: &Value) -> bool {
        let path = self.field.path(kind);
        let is_applied = (owners(object, &path).iter()).any(|it| it["operation"] == "Apply");
        self.ours.contains(get(object, &path)) && !is_applied
    }

    /// Gives the field to those who held it, unless it has found another owner.
    pub fn hand_back(&self, kind: &dyn Kind, object: &mut Value) {
        let path = self.field.path(kind);
        if get(object, &path).is_null() || !owners(object, &path).is_empty() {
            return;
        }
        for owner in &self.owners {
            let mut entries = managed_fields(object).to_vec();
            let identity = ["manager", "operation", "subresource", "apiVersion"];
            // The API server keeps one entry for an applier, whichever version it applies.
            let identity = &identity[..if owner["operation"] == "Apply" { 3 } else { 4 }];
            let is_theirs =
                |entry: &&mut Value| identity.iter().all(|key| entry[key] == owner[key]);
            match entries.iter_mut().find(is_theirs) {
                Some(entry) => merge(&mut entry["fieldsV1"], &owner["fieldsV1"]),
                None => entries.push(owner.clone()),
            }
            object["metadata"]["managedFields"] = entries.into();
        }
    }
}

pub fn get<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, key| match value {
        Value::Array(items) => (items.iter().find(|it| it["name"] == *key)).unwrap_or(&Value::Null),
        _ => &value[key],
    })
}

/// Null removes the field, and the maps that it leaves empty.
pub fn put(object: &mut Value, path: &[&str], value: &Value) {
    let Some((key, rest)) = path.split_first() else {
        *object = value.clone();
        return;
    };
    if object.is_null() {
        *object = json!({});
    }
    if let Some(items) = object.as_array_mut() {
        if let Some(item) = items.iter_mut().find(|it| it["name"] == *key) {
            put(item, rest, value);
        }
    } else if let Some(map) = object.as_object_mut() {
        let child = map.entry(*key).or_insert(Value::Null);
        put(child, rest, value);
        if child.is_null() || *child == json!({}) {
            map.remove(*key);
        }
    }
}

fn managed_fields(object: &Value) -> &[Value] {
    let entries = object["metadata"]["managedFields"].as_array();
    entries.map_or(&[], Vec::as_slice)
}

/// The entries of other managers that hold the field, cut down to it.
pub fn owners(object: &Value, path: &[&str]) -> Vec<Value> {
    let others = (managed_fields(object).iter()).filter(|entry| entry["manager"] != MANAGER);
    let cut = |entry: &Value| {
        let mut entry = entry.clone();
        entry["fieldsV1"] = share(&entry["fieldsV1"], path, false)?;
        Some(entry)
    };
    others.filter_map(cut).collect()
}

/// The part of a manager's fields that leads to `path`, if it holds that.
fn share(fields: &Value, path: &[&str], is_list: bool) -> Option<Value> {
    // A custom resource's list is often owned whole.
    let is_whole = is_list && *fields == json!({});
    let Some((name, rest)) = path.split_first().filter(|_| !is_whole) else {
        return Some(fields.clone());
    };
    let key = if is_list {
        format!("k:{}", json!({"name": name}))
    } else {
        format!("f:{name}")
    };
    let mut part = json!({&key: share(fields.get(&key)?, rest, key == "f:containers")?});
    // The dot says that it holds the map itself too.
    if let Some(dot) = fields.get(".") {
        part["."] = dot.clone();
    }
    Some(part)
}

/// Gives up every field that drainproof holds.
pub fn disown(object: &mut Value) {
    if let Some(Value::Array(entries)) = object.pointer_mut("/metadata/managedFields") {
        entries.retain(|entry| entry["manager"] != MANAGER);
        if entries.is_empty() {
            // The API server takes an empty list to mean "unchanged".
            entries.push(json!({}));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::apps::Deployments;
    use super::*;

    fn entry(manager: &str, operation: &str, spec: Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": spec}})
    }

    fn deployment(replicas: u32, entries: &[Value]) -> Value {
        json!({"metadata": {"managedFields": entries}, "spec": {"replicas": replicas}})
    }

    fn helm(holds_replicas: bool) -> Value {
        let mut spec = json!({".": {}, "f:selector": {}});
        if holds_replicas {
            spec["f:replicas"] = json!({});
        }
        entry("helm", "Apply", spec)
    }

    /// From 2 to 3.
    fn scaled(before: &Value) -> Change {
        Change {
            object: Object::Workload,
            field: Field::Replicas,
            was: json!(2),
            ours: vec![json!(3)],
            stays: false,
            owners: owners(before, &["spec", "replicas"]),
        }
    }

    #[test]
    fn a_field_goes_back_to_each_of_its_owners() {
        let scaler = entry("kubectl", "Update", json!({"f:replicas": {}}));
        let before = deployment(2, &[helm(true), scaler]);
        let ours = entry(MANAGER, "Update", json!({"f:replicas": {}}));
        let mut after = deployment(2, &[helm(false), ours]);
        scaled(&before).hand_back(&Deployments, &mut after);
        disown(&mut after);
        assert_eq!(after, before);
    }

    #[test]
    fn what_a_deploy_has_set_since_is_left_to_it_even_if_the_value_is_ours() {
        let change = scaled(&deployment(2, &[helm(true)]));
        assert!(change.is_in_force(&Deployments, &deployment(3, &[helm(false)])));
        assert!(!change.is_in_force(&Deployments, &deployment(3, &[helm(true)])));

        let by_hand = entry("kubectl", "Update", json!({"f:replicas": {}}));
        let theirs = deployment(4, &[helm(false), by_hand]);
        assert!(!change.is_in_force(&Deployments, &theirs));
        let mut after = theirs.clone();
        change.hand_back(&Deployments, &mut after);
        assert_eq!(after, theirs);
    }

    #[test]
    fn a_container_is_found_by_name_and_its_list_may_be_owned_whole() {
        let path = ["spec", "containers", "game", "image"];
        let image = json!({r#"k:{"name":"game"}"#: {"f:image": {}}});
        let other = json!({r#"k:{"name":"proxy"}"#: {"f:image": {}}});
        let entries = [("a", image), ("b", other), ("c", json!({}))]
            .map(|(name, list)| entry(name, "Apply", json!({"f:containers": list})));
        let mut object = json!({"metadata": {"managedFields": entries},
            "spec": {"containers": [{"name": "proxy", "image": "p"}, {"name": "game"}]}});
        put(&mut object, &path, &json!("g"));
        assert_eq!(object["spec"]["containers"][1]["image"], "g");
        assert_eq!(get(&object, &path), "g");
        assert_eq!(owners(&object, &path), [0, 2].map(|n| entries[n].clone()));
    }

    #[test]
    fn a_field_that_was_absent_leaves_no_empty_map_behind() {
        let before = json!({"spec": {"policy": {"type": "Counter"}}});
        let (mut object, path) = (before.clone(), Field::BufferMax.path(&Deployments));
        put(&mut object, &path, &json!(4));
        put(&mut object, &path, &Value::Null);
        assert_eq!(object, before);
    }
}
