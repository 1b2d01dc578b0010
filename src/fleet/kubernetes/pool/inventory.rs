//! A platform's servers and sets as last seen, and what their changes mean for a history. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::DynamicObject;

use crate::fleet::kubernetes::workload::Workload;
use crate::history::{PodEvent, PodName};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    /// Ready to be allocated.
    Idle,
    /// In use, and so spared by rollouts and scale-ins.
    Busy,
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub set: String,
    pub state: State,
    /// The id of the allocation that it serves, where the platform keeps that.
    pub session: Option<String>,
    /// Whether it is marked as one to leave, where the platform has such a mark.
    pub surplus: Option<bool>,
}

impl Server {
    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Idle | State::Busy)
    }
}

/// Servers of one version: a GameServerSet, or a GameServerBuild.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    pub id: String,
    pub size: u32,
    /// Orders the sets of a workload by age.
    pub created: Option<jiff::Timestamp>,
}

impl Set {
    /// `size` names the field of the object's spec that holds it.
    pub fn of(object: &DynamicObject, id: String, size: &str) -> Self {
        Self {
            id,
            size: object.data["spec"][size].as_u64().unwrap_or(0) as u32,
            created: (object.metadata.creation_timestamp.as_ref()).map(|time| time.0),
        }
    }
}

#[derive(Debug, Default)]
pub struct Inventory {
    servers: BTreeMap<PodName, Server>,
    sets: BTreeMap<String, Set>,
    /// The sets that a newer one has superseded.
    replaced: BTreeSet<String>,
    pub has_builds: bool,
    /// The build that allocations name, where there are builds.
    pub build: String,
    /// How often a set has been shrunk.
    pub shrinkings: u64,
    replacements: u64,
}

type Events = Vec<(PodName, PodEvent)>;

impl Inventory {
    pub fn new(workload: &Workload) -> Self {
        Self {
            has_builds: workload.kind.has_builds(),
            build: workload.name.clone(),
            ..Self::default()
        }
    }

    pub fn handle_server(&mut self, name: &str, server: Option<Server>) -> Events {
        let was_busy = self.is_busy(name);
        let Some(server) = server else {
            self.servers.remove(name);
            return Vec::new();
        };
        let is_busy = server.state == State::Busy;
        let mut changes =
            Vec::from_iter((is_busy != was_busy).then_some(PodEvent::Allocated(is_busy)));
        if is_busy && !was_busy && self.replaced.contains(&server.set) {
            changes.push(PodEvent::Outgoing { replaced: true });
        }
        let surplus = server.surplus.filter(|_| is_busy);
        let before = self.servers.insert(name.into(), server);
        if !was_busy || before.is_some_and(|before| before.surplus != surplus) {
            changes.extend(surplus.map(PodEvent::Surplus));
        }
        changes
            .into_iter()
            .map(|change| (name.into(), change))
            .collect()
    }

    pub fn handle_set(&mut self, name: &str, set: Option<Set>) -> Events {
        let Some(set) = set else {
            self.sets.remove(name);
            self.replaced.remove(name);
            return Vec::new();
        };
        let (size, created) = (set.size, set.created);
        match self.sets.insert(name.to_owned(), set) {
            Some(before) if size < before.size && !self.replaced.contains(name) => {
                self.expose(name, false)
            }
            Some(_) => Vec::new(),
            None => {
                let newest = self.sets.values().map(|set| set.created).max().flatten();
                let is_old = |other: &&String| {
                    if created == newest {
                        *other != name
                    } else {
                        *other == name
                    }
                };
                let old: Vec<String> = self.sets.keys().filter(is_old).cloned().collect();
                let mut events = Vec::new();
                for set in old {
                    if self.replaced.insert(set.clone()) {
                        events.extend(self.expose(&set, true));
                    }
                }
                events
            }
        }
    }

    fn expose(&mut self, set: &str, replaced: bool) -> Events {
        self.replacements += u64::from(replaced);
        self.shrinkings += u64::from(!replaced);
        let busy = self.named(|server| server.set == set && server.state == State::Busy);
        busy.map(|name| (name.clone(), PodEvent::Outgoing { replaced }))
            .collect()
    }

    pub fn named(&self, wanted: impl Fn(&Server) -> bool) -> impl Iterator<Item = &PodName> {
        (self.servers.iter()).filter_map(move |(name, server)| wanted(server).then_some(name))
    }

    pub fn knows(&self, server: &str) -> bool {
        self.servers.contains_key(server)
    }

    /// Whether the server exists and is not leaving.
    pub fn stays(&self, server: &str) -> bool {
        self.state(server).is_some_and(|it| it != State::Leaving)
    }

    fn state(&self, server: &str) -> Option<State> {
        Some(self.servers.get(server)?.state)
    }

    pub fn is_busy(&self, server: &str) -> bool {
        self.state(server) == Some(State::Busy)
    }

    /// The build that takes new matches, where there are builds.
    pub fn current(&self) -> Option<&Set> {
        self.sets.get(&self.build).filter(|_| self.has_builds)
    }

    pub fn takes_matches(&self, set: &str) -> bool {
        !self.has_builds || set == self.build
    }

    /// A count that rises when a rollout begins. Agones shrinks the old set before the new one exists, which is
    /// not yet a rollout. With builds it is all that shows of one to a build of another name.
    pub fn rollouts(&self) -> u64 {
        self.replacements + if self.has_builds { self.shrinkings } else { 0 }
    }

    /// How many servers the sets are asked to have, leaving out the builds that take no new matches.
    pub fn size(&self) -> u32 {
        let sets = self
            .sets
            .iter()
            .filter(|(name, _)| self.takes_matches(name));
        sets.map(|(_, set)| set.size).sum()
    }

    pub fn is_old(&self, set: &str) -> bool {
        self.replaced.contains(set) || self.sets.get(set).is_none_or(|set| set.size == 0)
    }

    /// What is left of the old sets, if anything. A platform without builds deletes an old set once it is empty.
    pub fn old_remains(&self) -> Option<String> {
        let mut sizes =
            (self.replaced.iter()).filter_map(|name| Some((name, self.sets.get(name)?.size)));
        if let Some((name, size)) = sizes.find(|(_, size)| *size > 0) {
            let count = |state| self.named(move |server| server.state == state).count();
            return Some(format!(
                "the old set {name} is still at {size}, and shrinks only as new servers turn ready; \
                 {} are allocated and {} ready",
                count(State::Busy),
                count(State::Idle)
            ));
        }
        let old =
            |state| self.named(move |server| self.is_old(&server.set) && server.state == state);
        let busy: Vec<&str> = old(State::Busy).map(PodName::as_str).collect();
        if let Some(first) = busy.first() {
            return Some(format!(
                "{} of the old version's servers are still allocated, such as {first}; the platform waits for \
                 ever for a server to shut itself down",
                busy.len()
            ));
        }
        match self.named(|server| self.is_old(&server.set)).count() {
            0 if self.has_builds => None,
            0 => {
                (self.replaced.first()).map(|set| format!("the old set {set} has not been deleted"))
            }
            left => Some(format!(
                "{left} of the old version's servers have not been removed"
            )),
        }
    }
}
