//! Turns what the API server shows of pods into the events of a history.
//!
//! A watch shows states, may skip some and may repeat others. So each event comes from comparing
//! a state with what has been recorded of that pod already, and is recorded once. Pods are known by their
//! UID, since a StatefulSet uses a name again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStateTerminated, Event, Pod};
use kube::ResourceExt;

use super::clock::ClusterClock;
use super::pod::{self, Hook};
use crate::history::{PodEvent, PodExit, PodName, StoppedBy, Time};

/// A pod that fails in a loop would otherwise fill the history.
const MOST_NOTES: usize = 20;

/// The most by which an event's date and a container's start may be out of order.
const LATE_EVENT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub at: Time,
    pub uid: String,
    pub pod: PodName,
    pub revision: String,
    pub change: PodEvent,
}

/// One pod, and what has been recorded of it.
#[derive(Debug, Default)]
pub struct TrackedPod {
    pub uid: String,
    pub name: PodName,
    /// The pod as last seen.
    pub object: Pod,
    pub revision: String,
    pub first_seen: Time,
    pub ready: bool,
    /// When it was told to stop, and its grace.
    pub stopping: Option<(Time, Duration)>,
    /// The id of the game container, while that runs.
    pub running: Option<String>,
    /// The hook that is under way.
    pub hook: Option<Hook>,
    /// Whether a `kill` step is about to end it.
    pub marked_for_kill: bool,
    /// How many times its game container has been replaced in place.
    pub replacements: u32,
    /// Whether its stop is one of those.
    is_being_replaced: bool,
    /// The revision that it would have if it were made now.
    next_revision: String,
    /// When the game container last started.
    started: Time,
    created: bool,
    has_run: bool,
    /// The ids of the containers whose end has been recorded.
    ended: BTreeSet<String>,
    /// Set when the event comes before the deletion, which is on another watch.
    hook_failed: bool,
    notes: BTreeSet<String>,
    /// The time of its last event, which no later one may precede.
    latest: Time,
    unsent: Vec<Observation>,
}

impl TrackedPod {
    /// Whether the workload's controller counts it.
    pub fn is_active(&self) -> bool {
        self.stopping.is_none() && !pod::is_over(&self.object)
    }

    fn emit(&mut self, at: Time, change: PodEvent) {
        self.latest = self.latest.max(at);
        self.unsent.push(Observation {
            at: self.latest,
            uid: self.uid.clone(),
            pod: self.name.clone(),
            revision: self.revision.clone(),
            change,
        });
    }

    fn announce(&mut self) {
        if !std::mem::replace(&mut self.created, true) {
            let revision = self.revision.clone();
            let node = pod::node(&self.object).map(str::to_owned);
            self.emit(self.first_seen, PodEvent::Created { revision, node });
        }
    }

    fn note(&mut self, at: Time, text: String) {
        if self.notes.len() < MOST_NOTES && self.notes.insert(text.clone()) {
            self.announce();
            // A note does not move the earliest time that the pod's next event may have.
            let latest = self.latest;
            self.emit(at, PodEvent::Note(text));
            self.latest = latest;
        }
    }

    fn stop(&mut self, at: Time, grace: Duration, by: StoppedBy, game: &str) {
        self.emit(at, PodEvent::Stopping { grace, by });
        let container = pod::container(&self.object, game);
        let (hook, wrapper) = (
            container.and_then(pod::hook),
            container.and_then(pod::wrapper),
        );
        if by == StoppedBy::Kill {
            // It is being deleted, which is not the crash that the step stands for.
            self.emit(at, PodEvent::Signalled);
        } else if let Some(program) = wrapper {
            self.emit(at, PodEvent::Wrapper(program));
        }
        self.hook = hook.filter(|_| self.running.is_some() && by != StoppedBy::Kill);
        if self.hook.is_some() {
            self.emit(at, PodEvent::HookStarted);
        }
        if let Some(span) = self.hook.as_ref().and_then(|hook| hook.sleep) {
            self.emit(at, PodEvent::HookSleeps { span });
        }
        if self.hook_failed {
            self.fail_hook(at);
        }
    }

    /// A second delete can only shorten the grace. The kubelet's own, to 0, comes after the exit.
    fn shorten_grace(&mut self, now: Time) {
        let given = (self.object.metadata.deletion_grace_period_seconds).map(pod::seconds);
        if let (Some((told, grace)), Some(given)) = (self.stopping, given)
            && given < grace
            && self.running.is_some()
        {
            self.stopping = Some((told, given));
            // The API counts it from the first delete, and the kubelet from this one.
            let (grace, by) = (given, StoppedBy::Deletion);
            self.emit(now, PodEvent::Stopping { grace, by });
        }
    }

    fn fail_hook(&mut self, at: Time) {
        self.hook_failed = false;
        if let Some(Hook { action, .. }) = self.hook.take() {
            // The kubelet keeps the hook's own words for its log.
            let error = Some(format!("`{action}` failed (the kubelet's log says why)"));
            self.emit(at, PodEvent::HookEnded { error });
        }
    }

    fn exit(&mut self, at: Time, end: Option<&ContainerStateTerminated>) {
        if std::mem::take(&mut self.marked_for_kill) && self.stopping.is_none() {
            let (grace, by) = (Duration::ZERO, StoppedBy::Kill);
            self.emit(at, PodEvent::Stopping { grace, by });
        }
        self.ended.extend(self.running.take());
        self.hook = None;
        // The kubelet makes up a code for a container that it has lost sight of.
        let end = end.filter(|end| end.reason.as_deref() != Some("ContainerStatusUnknown"));
        let exit = PodExit {
            returned: false,
            code: end.map(|end| end.exit_code),
            reason: (end.and_then(|end| end.reason.clone()))
                .filter(|reason| reason != "Completed" && reason != "Error"),
            log_tail: Vec::new(),
        };
        self.emit(at, PodEvent::Exited(exit));
        if std::mem::take(&mut self.is_being_replaced) {
            self.begin_again();
        }
    }

    /// The kubelet stops a container whose definition has changed as it would at a delete.
    fn replace(&mut self, at: Time, game: &str) {
        if self.running.is_some() && self.stopping.is_none() {
            let grace = pod::grace(self.object.spec.as_ref());
            self.stop(at, grace, StoppedBy::Replacement, game);
            self.stopping = Some((self.latest, grace));
            self.is_being_replaced = true;
        }
    }

    /// After its container has been replaced, it is recorded as a new pod of the same name.
    fn begin_again(&mut self) {
        self.replacements += 1;
        if self.next_revision == self.revision {
            self.next_revision += &format!("-update-{}", self.replacements);
        }
        self.revision = self.next_revision.clone();
        self.first_seen = self.latest;
        self.stopping = None;
        self.ready = false;
        self.has_run = false;
        self.created = false;
        self.announce();
    }

    /// Whether it is between a container that was replaced and the next.
    fn awaits_container(&self) -> bool {
        self.replacements > 0 && !self.has_run
    }

    fn run(&mut self, at: Time, id: &str, game: &str) {
        if self.running.as_deref() != Some(id) && !self.ended.contains(id) {
            if self.running.is_some() {
                self.exit(at, None);
            }
            if !std::mem::replace(&mut self.has_run, true) {
                // The observer adds the workload's template, which a pod does not show.
                let image = pod::image_digest(&self.object, game).to_owned();
                self.emit(at, PodEvent::Version(image));
            }
            self.running = Some(id.to_owned());
            self.started = at;
            let addresses = pod::addresses(&self.object);
            self.emit(at, PodEvent::Running { addresses });
        }
    }

    fn set_ready(&mut self, at: Time, ready: bool) {
        if std::mem::replace(&mut self.ready, ready) != ready {
            self.emit(at, PodEvent::Ready(ready));
        }
    }
}

/// One change that a state shows.
enum Transition<'a> {
    Ran(&'a str),
    TurnedReady,
    Deleted(Duration, StoppedBy),
    Ended(&'a str, &'a ContainerStateTerminated),
    TurnedUnready,
}

/// The pods of one workload that exist.
pub struct Tracker {
    /// The name of the game container.
    game: String,
    pub clock: ClusterClock,
    pods: BTreeMap<String, TrackedPod>,
    /// While a list is being read: the pods that it has yet to show.
    unlisted: BTreeSet<String>,
    /// The UID and count of each event that has been handled, by pod.
    seen_events: BTreeMap<String, BTreeSet<(String, i32)>>,
    unsent: Vec<Observation>,
}

impl Tracker {
    pub fn new(game: &str, clock: ClusterClock) -> Self {
        Self {
            game: game.to_owned(),
            clock,
            pods: BTreeMap::new(),
            unlisted: BTreeSet::new(),
            seen_events: BTreeMap::new(),
            unsent: Vec::new(),
        }
    }

    pub fn pods(&self) -> impl Iterator<Item = &TrackedPod> {
        self.pods.values()
    }

    pub fn get(&self, uid: &str) -> Option<&TrackedPod> {
        self.pods.get(uid)
    }

    pub fn mark_for_kill(&mut self, uid: &str) {
        if let Some(pod) = self.pods.get_mut(uid) {
            pod.marked_for_kill = true;
        }
    }

    /// Drops what has not been taken of the pods that are gone.
    pub fn forget_departed(&mut self) {
        self.unsent.clear();
    }

    pub fn has_observations(&self) -> bool {
        !self.unsent.is_empty() || self.pods().any(|pod| !pod.unsent.is_empty())
    }

    /// What there is to record, with each pod's events in order.
    pub fn take_observations(&mut self) -> Vec<Observation> {
        let living = self.pods.values_mut().flat_map(|pod| pod.unsent.drain(..));
        self.unsent.drain(..).chain(living).collect()
    }

    pub fn handle_pod(&mut self, object: &Pod, revision: String, now: Time) {
        let uid = object.uid().unwrap_or_default();
        self.unlisted.remove(&uid);
        if !self.pods.contains_key(&uid) {
            let name = PodName::from(object.name_any());
            let same_name = self.pods().find(|pod| pod.name == name);
            let born = (object.metadata.creation_timestamp.as_ref()).map(|time| time.0);
            let born = self.clock.date_watched(born, now);
            // It stays among the unlisted, as one whose end was missed.
            if let Some(same_name) = same_name.map(|pod| pod.uid.clone()) {
                self.remove(&same_name, born);
            }
            let pod = TrackedPod {
                uid: uid.clone(),
                name,
                revision: revision.clone(),
                first_seen: born,
                ..Default::default()
            };
            self.pods.insert(uid.clone(), pod);
        }
        let Some(pod) = self.pods.get_mut(&uid) else {
            return;
        };
        let image = |of| pod::container(of, &self.game).map(|it| &it.image);
        let has_new_image = image(&pod.object).is_some_and(|old| Some(old) != image(object));
        pod.object = object.clone();
        pod.next_revision = revision;
        if has_new_image {
            // If the watch was late, the container may have gone already.
            let ended = pod::last_end(object, pod.running.as_deref());
            pod.replace(self.clock.date_reported(ended, now), &self.game);
        }
        if pod::node(object).is_some() {
            pod.announce();
        }
        for (at, change) in changes(object, pod, &self.game, &self.clock, now) {
            pod.announce();
            match change {
                Transition::Ran(id) => pod.run(at, id, &self.game),
                Transition::TurnedReady if pod.awaits_container() => {}
                Transition::TurnedReady => pod.set_ready(at, true),
                Transition::TurnedUnready => pod.set_ready(at, false),
                Transition::Deleted(grace, by) => {
                    pod.stop(at, grace, by, &self.game);
                    pod.stopping = Some((pod.latest, grace));
                }
                Transition::Ended(container, end) if container == self.game => {
                    if pod.running.is_some()
                        && (end.container_id.is_none() || end.container_id == pod.running)
                    {
                        pod.exit(at, Some(end));
                    }
                }
                Transition::Ended(container, end) => {
                    if end
                        .container_id
                        .clone()
                        .is_some_and(|id| pod.ended.insert(id))
                    {
                        let (container, code) = (container.to_owned(), end.exit_code);
                        pod.emit(at, PodEvent::SidecarExited { container, code });
                    }
                }
            }
        }
        // A pod with no probe may stay ready from one container to the next.
        if pod.replacements > 0 && pod.running.is_some() && pod::has_condition(object, "Ready") {
            pod.set_ready(pod.latest, true);
        }
        pod.shorten_grace(now);
        if let Some(problem) = pod::problem(object) {
            pod.note(now, problem);
        }
    }

    /// Notes that a pod, whose last state has been handled, has been deleted.
    pub fn handle_deleted(&mut self, uid: &str, now: Time) {
        if let Some(pod) = self.pods.get_mut(uid).filter(|pod| pod.running.is_some()) {
            pod.is_being_replaced = false;
            pod.exit(now, None);
        }
        self.remove(uid, now);
    }

    fn remove(&mut self, uid: &str, at: Time) {
        self.seen_events.remove(uid);
        if let Some(mut pod) = self.pods.remove(uid) {
            pod.announce();
            pod.emit(at, PodEvent::Gone);
            self.unsent.append(&mut pod.unsent);
        }
    }

    /// A fresh list follows, as after a watch has expired.
    pub fn handle_list_began(&mut self) {
        self.unlisted = self.pods.keys().cloned().collect();
    }

    /// Returns whether any pod went without our seeing how.
    pub fn handle_list_ended(&mut self, now: Time) -> bool {
        let missed = std::mem::take(&mut self.unlisted);
        missed.iter().for_each(|uid| self.remove(uid, now));
        !missed.is_empty()
    }

    pub fn handle_event(&mut self, event: &Event, now: Time) {
        let about = &event.involved_object;
        let Some(pod) = about.uid.as_ref().and_then(|uid| self.pods.get_mut(uid)) else {
            return;
        };
        let occurrence = (event.uid().unwrap_or_default(), event.count.unwrap_or(1));
        let stamp = (event.last_timestamp.as_ref().map(|time| time.0))
            .or(event.event_time.as_ref().map(|time| time.0));
        let at = self.clock.date_watched(stamp, now);
        if at == Time::ZERO
            || !self
                .seen_events
                .entry(pod.uid.clone())
                .or_default()
                .insert(occurrence)
        {
            return;
        }
        let reason = event.reason.as_deref().unwrap_or_default();
        let message = event.message.as_deref().unwrap_or_default().trim();
        let of_game = about.field_path == Some(format!("spec.containers{{{}}}", self.game));
        // A hook that is still running when its container is killed fails too, through no fault of its own.
        let in_time = pod.stopping.is_none_or(|(told, grace)| at < told + grace);
        let is_serving = pod.running.is_some() && pod.stopping.is_none();
        match reason {
            "FailedPreStopHook" if of_game && in_time && pod.running.is_some() => {
                if pod.hook.is_some() {
                    pod.fail_hook(at);
                } else {
                    pod.hook_failed = true;
                }
            }
            "Killing" if of_game && is_serving && message.contains("failed liveness probe") => {
                let probe = pod::container(&pod.object, &self.game).and_then(|game| {
                    game.liveness_probe
                        .as_ref()?
                        .termination_grace_period_seconds
                });
                let grace = probe.map_or(pod::grace(pod.object.spec.as_ref()), pod::seconds);
                pod.stop(at, grace, StoppedBy::Liveness, &self.game);
            }
            // An event that comes late may be about the container before this one.
            "Killing" if of_game && at > pod.started + LATE_EVENT && is_replacement(message) => {
                pod.replace(at, &self.game);
            }
            // A pod that is starting or draining is meant to fail this probe.
            "Unhealthy" if message.starts_with("Readiness") && !(pod.ready && pod.is_active()) => {}
            _ if event.type_.as_deref() == Some("Warning") => {
                pod.note(at, format!("{reason}: {message}"));
            }
            _ => {}
        }
    }

    /// Notes what a stopping pod's readiness path answered.
    pub fn handle_answer(&mut self, uid: &str, ready: bool, now: Time) {
        if let Some(pod) = self.pods.get_mut(uid).filter(|pod| pod.running.is_some()) {
            // Its exit may have come first, and be reported later.
            let latest = pod.latest;
            pod.emit(now, PodEvent::Asked { ready });
            pod.latest = latest;
        }
    }

    /// Notes that a hook which only sleeps has had its time.
    pub fn handle_slept(&mut self, uid: &str, now: Time) {
        if let Some(pod) = self.pods.get_mut(uid)
            && pod.hook.take().is_some()
        {
            pod.emit(now, PodEvent::HookEnded { error: None });
        }
    }
}

/// Whether the kubelet, or OpenKruise's daemon, says that it stops a container to start it anew.
fn is_replacement(message: &str) -> bool {
    message.contains("definition changed") || message.contains("ContainerRecreateRequest")
}

/// What `object` shows that may not have been recorded yet, in the order in which it happened.
fn changes<'a>(
    object: &'a Pod,
    known: &TrackedPod,
    game: &str,
    clock: &ClusterClock,
    now: Time,
) -> Vec<(Time, Transition<'a>)> {
    let mut changes = Vec::new();
    let mut last_end = None;
    for status in pod::statuses(object) {
        let is_game = status.name == game;
        // An init container that has done its work is not recorded, unlike one that runs as a sidecar.
        let is_init = (object
            .spec
            .iter()
            .flat_map(|spec| spec.init_containers.iter().flatten()))
        .any(|init| init.name == status.name && init.restart_policy.is_none());
        let states = [&status.last_state, &status.state].into_iter().flatten();
        for end in states.filter_map(|state| state.terminated.as_ref()) {
            let at = clock.date_reported(end.finished_at.as_ref().map(|time| time.0), now);
            let before_the_run = at == Time::ZERO && end.container_id != known.running;
            if before_the_run || (is_init && end.exit_code == 0) {
                continue;
            }
            if let Some(id) = end.container_id.as_ref().filter(|_| is_game) {
                let started = clock.date_reported(end.started_at.as_ref().map(|time| time.0), now);
                changes.push((started.min(at), Transition::Ran(id)));
            }
            last_end = last_end.max(is_game.then_some(at));
            changes.push((at, Transition::Ended(&status.name, end)));
        }
        let running = status
            .state
            .as_ref()
            .and_then(|state| state.running.as_ref());
        if let (true, Some(running), Some(id)) = (is_game, running, &status.container_id) {
            let at = clock.date_reported(running.started_at.as_ref().map(|time| time.0), now);
            changes.push((at.max(last_end.unwrap_or_default()), Transition::Ran(id)));
        }
    }
    let turned =
        pod::condition(object, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
    let turned = clock.date_watched(turned.map(|time| time.0), now);
    match (known.ready, pod::has_condition(object, "Ready")) {
        (false, true) => changes.push((turned, Transition::TurnedReady)),
        (true, false) => changes.push((turned, Transition::TurnedUnready)),
        _ => {}
    }
    if let (None, Some(deadline)) = (known.stopping, &object.metadata.deletion_timestamp) {
        let mut grace = pod::seconds(object.metadata.deletion_grace_period_seconds.unwrap_or(0));
        let mut at = clock.date_watched(deadline.0.checked_sub(grace).ok(), now);
        if let Some(end) =
            last_end.filter(|end| *end + Duration::from_secs(1) > at && pod::is_over(object))
        {
            // Seen only when all was over. The kubelet has by then set the grace to 0.
            at = at.min(end);
            if grace.is_zero() {
                grace = pod::grace(object.spec.as_ref());
            }
        }
        let by = match (
            known.marked_for_kill,
            pod::has_condition(object, "DisruptionTarget"),
        ) {
            (true, _) => StoppedBy::Kill,
            (_, true) => StoppedBy::Eviction,
            _ => StoppedBy::Deletion,
        };
        let before_ends = changes
            .iter()
            .position(|(when, change)| *when >= at && matches!(change, Transition::Ended(..)));
        changes.insert(
            before_ends.unwrap_or(changes.len()),
            (at, Transition::Deleted(grace, by)),
        );
    }
    changes.sort_by_key(|(at, _)| *at);
    changes
}

#[cfg(test)]
mod tests;
