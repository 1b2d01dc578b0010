//! Each run of a game container, and which of them a match ran in.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use smol_str::SmolStr;

use super::ledger::Match;
use super::platform::{LINGER, PlatformState};
use crate::history::{Place, PodEvent, PodExit, PodName, StoppedBy, Time};
use crate::verdict::Attribution;

/// A cluster dates an exit to the second, and a player sees it a moment later.
pub const BLUR: Duration = Duration::from_millis(1500);
/// Things this close were one event.
pub const INSTANT: Duration = Duration::from_millis(500);
/// New connections commonly reach a pod for up to this long after it was told to stop.
pub const ROUTING_LAG: Duration = Duration::from_secs(2);
/// The exit code of a process that SIGKILL ended.
pub const KILLED: i32 = 137;
/// And of one that SIGTERM ended.
pub const TERMINATED: i32 = 143;

/// A position in [`Pods::containers`].
pub type ContainerId = usize;

#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub at: Time,
    pub grace: Duration,
    pub by: StoppedBy,
}

impl Stop {
    pub fn deadline(self) -> Time {
        self.at + self.grace
    }

    /// Whether the platform takes the pod out of service and waits for it.
    pub fn is_drain(self) -> bool {
        matches!(
            self.by,
            StoppedBy::Deletion | StoppedBy::Eviction | StoppedBy::Replacement
        )
    }
}

/// One run of a pod's game container. A restart begins another.
#[derive(Clone, Debug, Default)]
pub struct ContainerRun {
    pub name: PodName,
    /// Empty, as is `container`, unless the pod is on a cluster.
    pub workload: String,
    pub container: String,
    /// The Services that led to its workload alone.
    pub services: Vec<SmolStr>,
    pub revision: String,
    pub version: Option<String>,
    pub node: Option<String>,
    pub created: Time,
    /// When the pod was created, which a restart does not change.
    pub pod_created: Time,
    pub running: Option<Time>,
    pub ready: Option<Time>,
    /// Only if it was told while it still ran.
    pub stop: Option<Stop>,
    /// Whether a `kill` step hit it.
    pub killed: bool,
    pub hook_started: bool,
    /// How long its hook sleeps, if that is all it does.
    pub hook_sleeps: Option<Duration>,
    pub hook_ended: Option<(Time, Option<String>)>,
    pub signalled: Option<Time>,
    /// The program that gets SIGTERM in the server's place.
    pub wrapper: Option<String>,
    /// When the platform first found it unready after it was told to stop.
    pub turned_unready: Option<Time>,
    /// The connections counted on it since it was told to stop.
    pub connections: Vec<(Time, u64)>,
    /// Where players reach it with nothing in between.
    pub addresses: Vec<SmolStr>,
    /// The last answer of its readiness path after it was told to stop, unless an earlier was no.
    pub answered_ready: Option<bool>,
    pub exit: Option<PodExit>,
    pub ended: Option<Time>,
    pub sidecar_left: Option<(Time, String)>,
    pub platform: PlatformState,
    /// In a forecast: its live matches, each time that they were recorded.
    pub holds: Vec<(Time, u64)>,
}

impl ContainerRun {
    pub fn end(&self) -> Time {
        self.ended.unwrap_or(Time::NEVER)
    }

    pub fn code(&self) -> Option<i32> {
        self.exit.as_ref()?.code
    }

    /// Whether it lasted until its grace period ran out.
    pub fn met_deadline(&self) -> bool {
        let blur = match self.code() {
            Some(KILLED) | None => Duration::from_secs(1),
            Some(_) => Duration::from_millis(250),
        };
        (self.stop.zip(self.ended)).is_some_and(|(stop, end)| end + blur >= stop.deadline())
    }

    /// Whether `at` is about when it was told to stop, or when the signal reached it.
    pub fn was_told_near(&self, at: Time, within: Duration) -> bool {
        self.notices().any(|told| told.distance(at) <= within)
    }

    /// Whether the order to stop, or the signal, may be what caused something at `at`.
    pub fn was_told_just_before(&self, at: Time) -> bool {
        let dated_late = if self.signalled.is_some() {
            INSTANT / 5
        } else {
            INSTANT
        };
        let span = at - self.blur()..=at + dated_late;
        self.notices().any(|told| span.contains(&told))
    }

    fn notices(&self) -> impl Iterator<Item = Time> {
        let told = [self.stop.map(|stop| stop.at), self.sigterm()];
        told.into_iter().flatten().chain(self.platform.outgoing())
    }

    /// When SIGTERM was sent. None on a cluster, after a hook whose end cannot be seen.
    pub fn sigterm(&self) -> Option<Time> {
        let stop = self.stop?;
        let hook = if self.hook_started {
            self.hook_sleeps
        } else {
            Some(Duration::ZERO)
        };
        (self.signalled)
            .or(self.hook_ended.as_ref().map(|(at, _)| *at))
            .or(hook.map(|hook| stop.at + hook.min(stop.grace)))
    }

    /// How far its recorded end may be from the true one. A fleet that sees signals sees exits at once.
    pub fn blur(&self) -> Duration {
        if self.signalled.is_some() {
            INSTANT
        } else {
            BLUR
        }
    }

    /// What it runs. Where that is not recorded, each revision counts as another version.
    pub fn version(&self) -> &str {
        self.version.as_deref().unwrap_or(&self.revision)
    }

    /// Its stop, if the platform took it out of service and waited for it.
    pub fn drain(&self) -> Option<Stop> {
        self.stop.filter(|stop| stop.is_drain() && !self.killed)
    }

    /// Whether it could be given new matches at `at`.
    pub fn is_in_service(&self, at: Time) -> bool {
        self.ready.is_some_and(|ready| ready <= at)
            && at < self.end()
            && self.stop.is_none_or(|stop| at < stop.at)
    }

    /// Whether it died, rather than left or was killed at its deadline.
    pub fn crashed(&self) -> bool {
        let Some(exit) = &self.exit else {
            return self.killed;
        };
        let out_of_memory = exit.reason.as_deref() == Some("OOMKilled");
        let killed_early = exit.code == Some(KILLED) && !self.met_deadline();
        let died_first = !matches!(exit.code, None | Some(0 | TERMINATED))
            && self.stop.is_some_and(|stop| self.end() + INSTANT < stop.at);
        self.stop.is_none() || self.killed || out_of_memory || killed_early || died_first
    }

    /// Whether a player dialled its own address.
    pub fn was_dialled(&self, place: &Place) -> bool {
        let dialled = place.address.as_deref().unwrap_or_default();
        (self.addresses.iter()).any(|own| own == dialled || Some(own.as_str()) == host_of(dialled))
    }

    /// Whether a player dialled a Service that led to its workload alone.
    pub fn is_behind(&self, place: &Place) -> bool {
        let Some((host, port)) = place.address.as_deref().and_then(|it| it.rsplit_once(':')) else {
            return false;
        };
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        (self.services.iter()).any(|own| own == host || own.strip_prefix("*:") == Some(port))
    }

    /// Whether a match that ran on `server` passed through its workload, as through a proxy.
    pub fn fronts(&self, server: &Self, place: &Place) -> bool {
        self.workload != server.workload && self.is_behind(place) && !server.was_dialled(place)
    }

    /// Whether a server whose set was on its way out left of its own accord, as this match was lost.
    pub fn left_early(&self, lost: Time) -> bool {
        (self.platform.outgoing.iter()).any(|(at, _)| *at <= lost + BLUR)
            && self.code() == Some(0)
            && self.end() <= lost + LINGER
            && self.stop.is_none_or(|stop| lost <= stop.at + BLUR)
            && !self.killed
    }

    fn observe(&mut self, at: Time, change: &PodEvent) {
        match change {
            PodEvent::PartOf {
                workload,
                container,
            } => {
                self.workload.clone_from(workload);
                self.container.clone_from(container);
            }
            PodEvent::Services(services) => self.services.clone_from(services),
            PodEvent::Version(version) => self.version = Some(version.clone()),
            PodEvent::Running { addresses } => {
                self.running = Some(at);
                self.addresses.clone_from(addresses);
            }
            PodEvent::Ready(false) if self.stop.is_some() => {
                _ = self.turned_unready.get_or_insert(at)
            }
            PodEvent::HookSleeps { span } => self.hook_sleeps = Some(*span),
            PodEvent::Wrapper(program) => self.wrapper = Some(program.clone()),
            PodEvent::Connections(count) => self.connections.push((at, *count)),
            PodEvent::Ready(true) => self.ready = self.ready.or(Some(at)),
            PodEvent::Stopping { grace, by } if self.ended.is_none() => {
                self.killed |= *by == StoppedBy::Kill;
                let (grace, by) = (*grace, *by);
                let stop = self.stop.get_or_insert(Stop { at, grace, by });
                stop.grace = stop.grace.min((at + grace).since(stop.at));
            }
            PodEvent::Holds(matches) => self.holds.push((at, *matches)),
            PodEvent::HookStarted => self.hook_started = true,
            PodEvent::HookEnded { error } => self.hook_ended = Some((at, error.clone())),
            PodEvent::Signalled => self.signalled = self.signalled.or(Some(at)),
            PodEvent::Asked { ready } if self.ended.is_none() => {
                self.answered_ready = Some(*ready && self.answered_ready != Some(false));
            }
            PodEvent::Exited(exit) if self.exit.is_none() => {
                (self.exit, self.ended) = (Some(exit.clone()), Some(at));
                self.stop.take_if(|stop| at + BLUR < stop.at);
            }
            PodEvent::SidecarExited { container, .. } if self.sidecar_left.is_none() => {
                self.sidecar_left = Some((at, container.clone()));
            }
            PodEvent::Gone => self.ended = self.ended.or(Some(at)),
            _ => self.platform.observe(at, change),
        }
    }
}

#[derive(Default)]
pub struct Pods {
    pub containers: Vec<ContainerRun>,
    by_name: HashMap<PodName, Vec<ContainerId>>,
    by_address: HashMap<SmolStr, Vec<ContainerId>>,
}

impl Pods {
    pub fn observe(&mut self, at: Time, pod: &PodName, change: &PodEvent) {
        let ids = self.by_name.entry(pod.clone()).or_default();
        let last = ids.last().map(|&id| &self.containers[id]);
        let fresh = ContainerRun {
            name: pod.clone(),
            created: at,
            pod_created: at,
            ..ContainerRun::default()
        };
        let next = match (change, last) {
            (PodEvent::Created { revision, node }, _) => Some(ContainerRun {
                revision: revision.clone(),
                node: node.clone(),
                ..fresh
            }),
            (PodEvent::Running { .. }, Some(last)) if last.ended.is_some() => Some(ContainerRun {
                workload: last.workload.clone(),
                container: last.container.clone(),
                revision: last.revision.clone(),
                version: last.version.clone(),
                node: last.node.clone(),
                pod_created: last.pod_created,
                ..fresh
            }),
            (_, Some(_)) => None,
            (_, None) => Some(fresh),
        };
        if let Some(next) = next {
            ids.push(self.containers.len());
            self.containers.push(next);
        }
        let id = ids[ids.len() - 1];
        self.containers[id].observe(at, change);
        if let PodEvent::Running { addresses } = change {
            for address in addresses {
                self.by_address.entry(address.clone()).or_default().push(id);
            }
        }
    }

    /// The latest container of a pod.
    pub fn latest(&mut self, pod: &PodName) -> Option<&mut ContainerRun> {
        self.containers.get_mut(*self.by_name.get(pod)?.last()?)
    }

    /// The container that a match ran in, by what its players knew.
    pub fn find(&self, game: &Match) -> Option<(ContainerId, Attribution)> {
        let named = || self.among(self.by_name.get(game.place.pod.as_ref()?)?, game);
        let dialled = || {
            let address = game.place.address.as_deref()?;
            let host = host_of(address)?;
            let ids = self.by_address.get(address).or(self.by_address.get(host))?;
            self.among(ids, game)
        };
        (named().map(|id| (id, Attribution::Named)))
            .or_else(|| dialled().map(|id| (id, Attribution::Dialled)))
    }

    /// Names and addresses are used again, so time decides between the containers that had one.
    fn among(&self, ids: &[ContainerId], game: &Match) -> Option<ContainerId> {
        let fits = |id: &ContainerId| match &game.failure {
            Some(failure) => self.containers[*id].end() >= game.formed.min(failure.at - BLUR),
            None => self.containers[*id].end() >= game.formed,
        };
        let id = ids.iter().copied().find(fits);
        let id = id.filter(|&id| self.containers[id].created <= game.formed + BLUR);
        let before = |id: &ContainerId| self.containers[*id].created <= game.formed;
        id.or_else(|| ids.iter().copied().rfind(before))
    }

    /// For a match whose pod is not known, the container that ended, or was told to, as the match did.
    pub fn infer(&self, at: Time) -> Option<ContainerId> {
        self.nearest(at, BLUR)
    }

    /// The same where TCP ended, which a process that exits does at once.
    pub fn infer_from_cut(&self, at: Time) -> Option<ContainerId> {
        self.nearest(at, Duration::ZERO)
    }

    /// An exit counts if it came up to `delay` after `at`, as far as its date can tell.
    fn nearest(&self, at: Time, delay: Duration) -> Option<ContainerId> {
        let gap = |container: &ContainerRun| {
            let counts = &container.connections;
            let emptied = counts
                .last()
                .filter(|(_, count)| *count == 0)
                .map(|(at, _)| *at);
            if emptied.is_some_and(|emptied| emptied + INSTANT < at || counts.len() == 1) {
                return None;
            }
            // The best evidence first: a bad end, any end, the last connection's end, an order to stop.
            let died = container
                .ended
                .filter(|end| container.code() != Some(0) && end.distance(at) <= container.blur());
            let sidecar_left = container.sidecar_left.as_ref().map(|(left, _)| *left);
            let precision = container.blur() / 2;
            let ended = container
                .ended
                .filter(|end| (at - precision..=at + delay + precision).contains(end));
            let signs = [
                died.or(sidecar_left),
                ended,
                emptied,
                container.sigterm(),
                container.stop.map(|stop| stop.at),
            ];
            let gaps = signs
                .into_iter()
                .enumerate()
                .filter_map(|(rank, sign)| Some((rank.min(3), sign?.distance(at))));
            gaps.filter(|(_, gap)| *gap <= BLUR).min()
        };
        let containers = self.containers.iter().enumerate();
        let gaps = containers.filter(|(_, container)| container.running.is_some());
        let nearest = gaps
            .filter_map(|(id, container)| Some((gap(container)?, id)))
            .min();
        nearest.map(|(_, id)| id)
    }

    /// Whether they belong to more than one workload.
    pub fn are_of_several(&self) -> bool {
        self.containers
            .windows(2)
            .any(|pair| pair[0].workload != pair[1].workload)
    }

    pub fn of<'a>(&'a self, workload: &'a str) -> impl Iterator<Item = &'a ContainerRun> + Clone {
        self.containers
            .iter()
            .filter(move |it| it.workload == workload)
    }

    /// From when to when each version could be given matches, and one of its containers.
    pub fn versions(&self) -> Vec<(Time, Time, ContainerId)> {
        let mut spans = BTreeMap::new();
        for (id, pod) in self.containers.iter().enumerate() {
            let Some(from) = pod.ready else { continue };
            let to = pod
                .stop
                .map_or(Time::NEVER, |stop| stop.at + ROUTING_LAG)
                .min(pod.end());
            let span = spans.entry(pod.version()).or_insert((from, to, id));
            (span.0, span.1) = (from.min(span.0), to.max(span.1));
        }
        spans.into_values().collect()
    }

    /// How many pods could be given new matches at `at`.
    pub fn in_service(&self, at: Time) -> usize {
        self.containers
            .iter()
            .filter(|it| it.is_in_service(at))
            .count()
    }

    /// How many containers of a workload could have held matches at `at`.
    pub fn serving(&self, workload: &str, at: Time) -> usize {
        let serves = |container: &&ContainerRun| {
            container.ready.is_some_and(|ready| ready < at) && at <= container.end()
        };
        self.of(workload).filter(serves).count()
    }
}

fn host_of(address: &str) -> Option<&str> {
    Some(address.rsplit_once(':')?.0.trim_matches(['[', ']']))
}
