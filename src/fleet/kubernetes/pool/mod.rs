//! Platforms that keep a pool of servers, hand them out on request, and never stop one that is in use.
//!
//! Servers come and go all the time there, so a workload is never settled as a Deployment is. A step is followed
//! by the platform's own objects instead: its servers, and the sets that they belong to.

mod agones;
mod gateway;
mod roster;
mod steps;
mod thundernetes;

use std::collections::BTreeSet;
use std::sync::Arc;

use http::{Request, StatusCode};
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event as Seen};
use kube::{Client, ResourceExt};
use tokio::sync::watch;

use super::access::Needs;
use super::target::Target;
use super::watches::Watches;
use super::workload::{Kind, Workload, rbac_name};
use crate::fleet::Error;
use crate::history::{PodEvent, PodName, Recorder};
use crate::protocol::Session;
use crate::scenario::{self, Allocation, Disruption, Scenario};
use roster::{Roster, Server, Set};

pub use agones::Fleets;
pub use thundernetes::Builds;

/// Objects to watch: their resource, and a label selector.
type Watched = (ApiResource, String);

/// What differs from one platform to the next. Nothing here does I/O.
pub trait Platform: Send + Sync {
    fn servers(&self, workload: &str) -> Watched;

    fn sets(&self, workload: &str) -> Watched;

    /// Objects that say who is connected to the server of the same name.
    fn details(&self) -> Option<Watched>;

    /// None for a server or a set of another workload.
    fn server(&self, workload: &DynamicObject, object: &DynamicObject) -> Option<Server>;

    fn set(&self, workload: &str, object: &DynamicObject) -> Option<Set>;

    /// Whether a new version is a new workload, whose replica count leaves out the servers in use.
    fn has_builds(&self) -> bool;

    /// Why the workload cannot be allocated from in this way.
    fn cannot_allocate(&self, how: &Allocation, workload: &DynamicObject) -> Option<String>;

    fn add_allocation_needs(&self, needs: &mut Needs, namespace: &str);

    /// The request to the API server that allocates a server.
    fn order(&self, order: &Order) -> Result<Request<Vec<u8>>, http::Error>;

    /// The server that an answer gives, or why it gives none.
    fn read_answer(
        &self,
        how: &Allocation,
        status: StatusCode,
        body: &[u8],
    ) -> Result<Granted, String>;
}

pub struct Order<'a> {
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

pub struct Pool {
    platform: &'static dyn Platform,
    client: Client,
    /// As it was found.
    workload: DynamicObject,
    how: Allocation,
    roster: watch::Sender<Roster>,
    recorder: Recorder,
    watches: Watches,
}

/// How the run itself is to seat players, if it is: on a platform, when the scenario sends them nowhere else.
pub fn allocation(
    scenario: &Scenario,
    section: &scenario::Kubernetes,
    kind: &dyn Kind,
) -> Result<Option<Allocation>, Error> {
    let bot = &scenario.bot;
    let allocates = kind.platform().is_some() && bot.url.is_none();
    Err(if allocates && section.workers.is_some() {
        "players in worker pods cannot reach this machine to be allocated a server. Remove \
         fleet.kubernetes.workers, or set bot.url to a matchmaker of your own"
    } else if allocates {
        return Ok(Some(section.allocation.clone().unwrap_or_default()));
    } else if section.allocation.is_some() {
        "fleet.kubernetes.allocation is for a fleet/NAME or a gameserverbuild/NAME, with no bot.url"
    } else if bot.url.is_none() && bot.script.is_none() {
        "on a cluster, bot.url must say where players go first, such as ws://matchmaker:7000/queue"
    } else {
        return Ok(None);
    }
    .into())
}

/// A random UUID of version 4, which is the only kind of id that Thundernetes takes.
fn uuid() -> String {
    uuid::Builder::from_random_bytes(rand::random())
        .into_uuid()
        .to_string()
}

/// Fails if the platform could not seat players or roll as the scenario asks.
pub fn check(target: &Target) -> Result<(), Error> {
    let rolls = (target.steps.iter()).any(|step| matches!(step, Disruption::Rollout(_)));
    let why = match (target.workload.kind.platform(), &target.allocation) {
        (Some(platform), Some(how)) => platform.cannot_allocate(how, &target.object),
        _ => (rolls && target.has_builds()).then(|| {
            "a rollout moves allocations to a new build, which cannot be done to the matchmaker at bot.url. \
             Upgrade with an `exec` step"
                .to_owned()
        }),
    };
    why.map_or(Ok(()), |why| {
        Err(format!("{}: {why}", target.workload).into())
    })
}

/// Adds what a run needs on this platform beyond what any workload needs.
pub fn add_needs(needs: &mut Needs, workload: &Workload, steps: &[Disruption], allocates: bool) {
    let Some(platform) = workload.kind.platform() else {
        return;
    };
    let (name, here) = (&workload.name, Some(&*workload.namespace));
    let watched = [platform.servers(name), platform.sets(name)];
    for (resource, _) in watched.into_iter().chain(platform.details()) {
        needs.add(
            &["list", "watch"],
            &rbac_name(&resource),
            here,
            None,
            "follow the platform's servers",
        );
    }
    if allocates {
        platform.add_allocation_needs(needs, &workload.namespace);
    }
    if platform.has_builds()
        && steps
            .iter()
            .any(|step| matches!(step, Disruption::Rollout(_)))
    {
        needs.add(
            &["get", "create", "patch", "delete"],
            &workload.resource(),
            here,
            None,
            "upgrade to a new build",
        );
    }
}

impl Pool {
    pub(super) fn new(target: &Target, recorder: Recorder, watches: Watches) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            platform: target.workload.kind.platform()?,
            client: target.connection.client.clone(),
            workload: target.object.clone(),
            how: target.allocation.clone().unwrap_or_default(),
            roster: watch::Sender::new(Roster::new(&target.workload.name)),
            recorder,
            watches,
        }))
    }

    /// Follows the platform until it is dropped.
    pub(super) async fn observe(self: Arc<Self>) {
        let (platform, workload) = (self.platform, &self.workload.name_any());
        let sets = self.mirror(platform.sets(workload), |roster, name, object| {
            roster.handle_set(name, object.and_then(|it| platform.set(workload, it)))
        });
        let servers = self.mirror(platform.servers(workload), |roster, name, object| {
            let server = object.and_then(|it| platform.server(&self.workload, it));
            roster.handle_server(name, server)
        });
        let details = async {
            let Some(details) = platform.details() else {
                return;
            };
            let report = |roster: &mut Roster, name: &str, object: Option<&DynamicObject>| {
                let object = object.filter(|_| roster.knows(name));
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
        handle: impl Fn(&mut Roster, &str, Option<&DynamicObject>) -> Vec<(PodName, PodEvent)>,
    ) {
        let namespace = self.workload.namespace().unwrap_or_default();
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &namespace, &resource);
        let config = watcher::Config::default().labels(&labels);
        let (mut known, mut unlisted) = (BTreeSet::new(), BTreeSet::<String>::new());
        let on_change = |seen: Seen<DynamicObject>| {
            self.roster.send_modify(|roster| {
                // Before any step can see the change, so that a step's events lie within it.
                let mut tell = |name: &str, object| {
                    for (pod, change) in handle(roster, name, object) {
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

    async fn until(&self, condition: impl FnMut(&Roster) -> bool) {
        // It fails only when the sender is gone, and we hold that.
        let _ = self.roster.subscribe().wait_for(condition).await;
    }

    pub(super) fn is_busy(&self, pod: &str) -> bool {
        self.roster.borrow().is_busy(pod)
    }

    /// The size of the build that takes new matches, where there are builds.
    pub(super) fn build_size(&self) -> Option<u32> {
        let roster = self.roster.borrow();
        Some(
            roster
                .current()
                .filter(|_| self.platform.has_builds())?
                .1
                .size,
        )
    }
}
