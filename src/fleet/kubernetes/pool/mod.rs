//! Platforms that keep a pool of servers, hand them out on request, and never stop one that is in use.
//!
//! Servers come and go all the time there, so a workload is never settled as a Deployment is. A step is followed
//! by the platform's own objects instead: its servers, and the sets that they belong to.

mod agones;
mod gateway;
mod inventory;
mod thundernetes;

use std::collections::BTreeSet;
use std::sync::Arc;

use http::{Request, StatusCode};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event as Seen};
use tokio::sync::watch;

use super::permissions::{Permission, need};
use super::watches::Watches;
use super::workload::{Workload, rbac_name};
use crate::history::{PodEvent, PodName, Recorder};
use crate::protocol::Session;
use crate::scenario::Allocation;
use inventory::Set;

pub use agones::Fleets;
pub use gateway::open as open_gateway;
pub use inventory::{Inventory, Server, State};
pub use thundernetes::{Builds, successor};

/// Objects to watch: their resource, and a label selector.
pub type Watched = (ApiResource, String);

/// What differs from one platform to the next. Nothing here does I/O.
pub trait Platform: Send + Sync {
    fn servers(&self, workload: &str) -> Watched;

    fn sets(&self, workload: &str) -> Watched;

    /// Objects that say who is connected to the server of the same name.
    fn details(&self) -> Option<Watched> {
        None
    }

    /// None for a server or a set of another workload.
    fn server(&self, workload: &DynamicObject, object: &DynamicObject) -> Option<Server>;

    fn set(&self, workload: &str, object: &DynamicObject) -> Option<Set>;

    /// Why the workload cannot be allocated from in this way.
    fn cannot_allocate(&self, how: &Allocation, workload: &DynamicObject) -> Option<String>;

    /// Whether the port that players are given takes only UDP.
    fn is_udp(&self, how: &Allocation, workload: &DynamicObject) -> bool;

    fn allocation_permission(&self) -> Permission;

    /// The request to the API server that allocates a server.
    fn request(&self, order: &AllocationRequest) -> Result<Request<Vec<u8>>, http::Error>;

    /// The server that an answer gives, or why it gives none.
    fn read_answer(
        &self,
        how: &Allocation,
        status: StatusCode,
        body: &[u8],
    ) -> Result<Granted, Refusal>;
}

pub struct AllocationRequest<'a> {
    pub session: &'a Session,
    pub how: &'a Allocation,
    pub workload: &'a DynamicObject,
    /// The id of the build that takes new matches, where there are builds.
    pub build_id: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Granted {
    /// Not every platform tells it.
    pub server: Option<PodName>,
    pub host: String,
    pub port: u16,
}

/// Why a match got no server. Its players are told this.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("allocation: {0}")]
    NoServer(String),
    #[error("allocation failed: {0}")]
    Failed(String),
    #[error("allocation failed: the server has no address and port")]
    NoAddress,
    #[error("the platform allocated a server that it does not show")]
    Unlisted,
}

impl Refusal {
    fn http(code: StatusCode, text: &str) -> Self {
        let why = format!("HTTP {} {:.200}", code.as_u16(), text.trim());
        Self::Failed(why.trim_end().to_owned())
    }
}

pub struct Pool {
    pub platform: &'static dyn Platform,
    pub workload: Workload,
    /// The workload as it was found.
    pub object: DynamicObject,
    pub how: Allocation,
    pub inventory: watch::Sender<Inventory>,
    pub recorder: Recorder,
    pub watches: Watches,
}

/// A random UUID of version 4, which is the only kind of id that Thundernetes takes.
fn uuid() -> String {
    uuid::Builder::from_random_bytes(rand::random())
        .into_uuid()
        .to_string()
}

/// What a run needs on a platform beyond what any workload needs.
pub fn permissions(
    platform: &dyn Platform,
    workload: &Workload,
    allocates: bool,
) -> Vec<Permission> {
    let watched = [
        platform.servers(&workload.name),
        platform.sets(&workload.name),
    ];
    let follow = |(resource, _): Watched| {
        let purpose = "follow the platform's servers";
        need(&["list", "watch"], &rbac_name(&resource), purpose)
    };
    let watches = watched.into_iter().chain(platform.details()).map(follow);
    let allocation = allocates.then(|| platform.allocation_permission());
    watches.chain(allocation).collect()
}

impl Pool {
    /// Follows the platform until it is dropped.
    pub async fn observe(self: Arc<Self>) {
        let (platform, workload) = (self.platform, &self.workload.name);
        let sets = self.mirror(platform.sets(workload), |inventory, name, object| {
            inventory.handle_set(name, object.and_then(|it| platform.set(workload, it)))
        });
        let servers = self.mirror(platform.servers(workload), |inventory, name, object| {
            let server = object.and_then(|it| platform.server(&self.object, it));
            inventory.handle_server(name, server)
        });
        let details = async {
            let Some(details) = platform.details() else {
                return;
            };
            let report = |inventory: &mut Inventory, name: &str, object: Option<&DynamicObject>| {
                let object = object.filter(|_| inventory.knows(name));
                Vec::from_iter(object.map(|it| (name.into(), thundernetes::players(it))))
            };
            self.mirror(details, report).await;
        };
        tokio::join!(sets, servers, details);
    }

    /// Tells `handle` of each change to an object, and of each that has gone, even between two lists.
    async fn mirror(
        &self,
        (resource, labels): Watched,
        handle: impl Fn(&mut Inventory, &str, Option<&DynamicObject>) -> Vec<(PodName, PodEvent)>,
    ) {
        let api = self.workload.beside(&resource);
        let config = watcher::Config::default().labels(&labels);
        let (mut known, mut unlisted) = (BTreeSet::new(), BTreeSet::<String>::new());
        let on_change = |seen: Seen<DynamicObject>| {
            self.inventory.send_modify(|inventory| {
                // Before any step can see the change, so that a step's events lie within it.
                let mut tell = |name: &str, object| {
                    for (pod, change) in handle(inventory, name, object) {
                        self.recorder.pod(&pod, change);
                    }
                };
                match &seen {
                    Seen::Init => unlisted = std::mem::take(&mut known),
                    Seen::InitDone => unlisted
                        .difference(&known)
                        .for_each(|name| tell(name, None)),
                    Seen::InitApply(object) | Seen::Apply(object) => {
                        tell(&object.name_any(), Some(object));
                        known.insert(object.name_any());
                    }
                    Seen::Delete(object) => {
                        tell(&object.name_any(), None);
                        known.remove(&object.name_any());
                    }
                }
            });
        };
        self.watches.follow(api, config, on_change).await;
    }

    pub async fn until(&self, condition: impl FnMut(&Inventory) -> bool) {
        // It fails only when the sender is gone, and we hold that.
        let _ = self.inventory.subscribe().wait_for(condition).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_port_that_players_get_says_whether_they_speak_udp() {
        let fleet = json!({"template": {"spec": {"ports": [{"name": "game"}, {"name": "web", "protocol": "TCP"}]}}});
        let ports = json!([{"containerPort": 9}, {"containerPort": 7777, "protocol": "UDP"}, {"containerPort": 80}]);
        let build = json!({"portsToExpose": [7777, 80], "template": {"spec": {"containers": [{"ports": ports}]}}});
        let cases: [(&dyn Platform, _, _, _); 4] = [
            (&Fleets, &fleet, None, true),
            (&Fleets, &fleet, Some("web"), false),
            (&Builds, &build, None, true),
            (&Builds, &build, Some("80"), false),
        ];
        for (platform, spec, port, is_udp) in cases {
            let workload = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            let how = serde_json::from_value(json!({"port": port})).unwrap();
            assert_eq!(platform.is_udp(&how, &workload), is_udp, "{spec} {port:?}");
        }
    }
}
