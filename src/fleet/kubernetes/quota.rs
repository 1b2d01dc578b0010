//! Whether a namespace's quotas have room for several pods. The API server tries only one at a time.

use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Written;
use kube::ResourceExt;

use crate::manifest::Quantity;

/// Why `count` of `pod`, as the API server would admit it, do not fit.
pub fn exceeded(quota: &ResourceQuota, pod: &Pod, count: u32) -> Option<String> {
    let (spec, status) = (quota.spec.as_ref()?, quota.status.as_ref()?);
    if spec.scopes.is_some() || spec.scope_selector.is_some() {
        return None;
    }
    let number = |written: &Written| Some(Quantity::try_from(written.0.clone()).ok()?.0);
    status.hard.iter().flatten().find_map(|(key, hard)| {
        let (bound, resource) = key.split_once('.').unwrap_or(("requests", key));
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        let asked = containers.filter_map(|container| {
            let resources = container.resources.as_ref()?;
            let of = if bound == "limits" {
                &resources.limits
            } else {
                &resources.requests
            };
            number(of.as_ref()?.get(resource)?)
        });
        let is_count = key == "pods" || key == "count/pods";
        let each = if is_count { 1e3 } else { asked.sum() };
        let used = status.used.as_ref()?.get(key)?;
        (each > 0.0 && number(used)? + each * f64::from(count) > number(hard)?).then(|| {
            let name = quota.name_any();
            format!(
                "{count} of them would exceed quota {name}: {} of {} {key} is in use",
                used.0, hard.0
            )
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn room_for_one_pod_is_not_room_for_all() {
        let status = json!({"hard": {"limits.memory": "2Gi", "pods": "9"}, "used": {"limits.memory": "1Gi", "pods": "2"}});
        let quota = from_value(json!({"metadata": {"name": "team"}, "spec": {}, "status": status}))
            .unwrap();
        let container = json!({"name": "worker", "resources": {"limits": {"memory": "512Mi"}}});
        let pod = from_value(json!({"metadata": {}, "spec": {"containers": [container]}})).unwrap();
        assert_eq!(exceeded(&quota, &pod, 2), None);
        assert!(
            exceeded(&quota, &pod, 3)
                .unwrap()
                .contains("team: 1Gi of 2Gi limits.memory")
        );
    }
}
