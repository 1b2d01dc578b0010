//! The pods that a step chooses to remove.

use kube::api::{DeleteParams, Preconditions};

use crate::fleet::Error;
use crate::fleet::kubernetes::WorkloadFleet;
use crate::fleet::kubernetes::tracker::TrackedPod;

/// A pod that a step removes.
pub struct Victim {
    pub uid: String,
    pub name: String,
}

impl Victim {
    /// Spares a later pod of the same name, should the request be repeated.
    pub fn only_this(&self) -> DeleteParams {
        DeleteParams::default().preconditions(Preconditions {
            uid: Some(self.uid.clone()),
            resource_version: None,
        })
    }
}

pub fn victims(fleet: &WorkloadFleet, wanted: impl Fn(&TrackedPod) -> bool) -> Vec<Victim> {
    let view = fleet.view.borrow();
    let pods = view.active().into_iter().filter(|pod| wanted(pod));
    let victim = |pod: &TrackedPod| Victim {
        uid: pod.uid.clone(),
        name: pod.name.to_string(),
    };
    pods.map(victim).collect()
}

/// The oldest running pods. In a pool, those in use come first.
pub fn choose(fleet: &WorkloadFleet, count: u32) -> Result<Vec<Victim>, Error> {
    let mut victims = victims(fleet, |pod| pod.running.is_some());
    if let Some(pool) = &fleet.pool {
        victims.sort_by_key(|victim| !pool.inventory.borrow().is_busy(&victim.name));
    }
    let (workload, running) = (&fleet.target.workload, victims.len());
    if running < count as usize {
        return Err(
            format!("a step would remove {count} pods, but {workload} runs {running}").into(),
        );
    }
    victims.truncate(count as usize);
    Ok(victims)
}
