//! A tier of pods as a pure model, with no clock, process or socket of its own.
//!
//! It decides which pods are made, which are told to stop and how long they get, and when a step is
//! done. The local fleet drives it with processes and a forecast with numbers: each tells it what
//! its pods did, and carries out the decisions that [`Tier::take_events`] gives.

mod pod;
pub mod rollout;

use std::time::Duration;

use self::rollout::{Change, Deployment};
use crate::history::{PodEvent, StoppedBy, Time};
use crate::scenario::{Controller, Disruption, Local, Rollout};

pub use pod::{LEAST_NOTICE, PodId, PodState, Revision, Stop};

pub struct Tier {
    deployment: Deployment,
    /// What the pods of each revision run, from the first.
    templates: Vec<Rollout>,
    grace: Duration,
    /// Whether a pod that the controller gives up is left to empty before it is told to stop.
    spares_busy: bool,
    /// Those that exist, in the order of their ids.
    pods: Vec<PodState>,
    created: u64,
    /// How often an autoscaler has lowered the count.
    scale_ins: u64,
    events: Vec<(PodId, PodEvent)>,
}

/// What a step still waits for, in this order.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// For the count of scale-ins to pass this one.
    ScaleIn { after: u64 },
    /// For the Deployment to have all the pods that it wants, and no others.
    Controller { removes: bool },
    /// For these to be gone. Pods that are stopped later are not this step's to wait for.
    Exits(Vec<PodId>),
}

impl Progress {
    pub fn awaits_scale_in(&self) -> bool {
        matches!(self, Self::ScaleIn { .. })
    }
}

impl Tier {
    /// It has no pods until it is first reconciled.
    pub fn new(spec: &Local, replicas: u32, controller: Controller) -> Self {
        let command = spec.command.as_ref();
        let first = Rollout {
            image: None,
            command: command.map(|words| words.iter().map(|word| word.0.clone()).collect()),
            env: spec.env.clone(),
            fault: spec.fault,
        };
        let mut deployment = Deployment::new(replicas, spec.into());
        deployment.controller = controller;
        Self {
            deployment,
            templates: vec![first],
            grace: spec.grace.0,
            spares_busy: controller == Controller::GameServers,
            pods: Vec::new(),
            created: 0,
            scale_ins: 0,
            events: Vec::new(),
        }
    }

    pub fn replicas(&self) -> u32 {
        self.deployment.replicas()
    }

    /// How many pods `step` may have to drain and start one after another.
    pub fn turns(&self, step: &Disruption) -> u32 {
        match (self.deployment.controller, step) {
            (Controller::StatefulSet { .. }, Disruption::Scale(to)) => self.replicas().max(*to),
            (Controller::StatefulSet { .. }, _) => self.replicas().max(1),
            _ => 1,
        }
    }

    pub fn template(&self, revision: Revision) -> &Rollout {
        &self.templates[revision as usize - 1]
    }

    pub fn pods(&self) -> &[PodState] {
        &self.pods
    }

    pub fn pods_mut(&mut self) -> &mut [PodState] {
        &mut self.pods
    }

    fn position(&self, id: PodId) -> Option<usize> {
        self.pods.binary_search_by_key(&id, |pod| pod.id).ok()
    }

    pub fn pod(&self, id: PodId) -> Option<&PodState> {
        self.position(id).map(|at| &self.pods[at])
    }

    pub fn pod_mut(&mut self, id: PodId) -> Option<&mut PodState> {
        self.position(id).map(|at| &mut self.pods[at])
    }

    /// The decisions since the last call, as they go in a history: `Created`, `Version`, `Outgoing` and
    /// `Stopping`.
    pub fn take_events(&mut self) -> Vec<(PodId, PodEvent)> {
        std::mem::take(&mut self.events)
    }

    /// Lets the Deployment act on the pods as they now are.
    pub fn reconcile(&mut self, now: Time) {
        for change in self.deployment.reconcile(&self.pods, now) {
            match change {
                Change::Create { revision, ordinal } => self.create(revision, ordinal, now),
                Change::Delete(id) if self.spares_busy => self.give_up(id),
                Change::Delete(id) => self.stop(id, StoppedBy::Deletion, now),
            }
        }
    }

    fn create(&mut self, revision: Revision, ordinal: u32, now: Time) {
        self.created += 1;
        let id = PodId(self.created);
        self.pods.push(PodState {
            id,
            revision,
            ordinal,
            created: now,
            ..PodState::default()
        });
        // A version is named for the first revision that ran it. A hash could give a secret away.
        let version =
            (1..revision).find(|&earlier| self.template(earlier) == self.template(revision));
        let version = PodEvent::Version(version.unwrap_or(revision).to_string());
        let (revision, node) = (revision.to_string(), None);
        self.events.push((id, PodEvent::Created { revision, node }));
        self.events.push((id, version));
    }

    /// Takes a pod out of the controller's counts and out of service, without telling it.
    pub fn give_up(&mut self, id: PodId) {
        if let Some(pod) = self.pod_mut(id) {
            pod.terminating = true;
            self.events
                .push((id, PodEvent::Outgoing { replaced: true }));
        }
    }

    /// Tells a pod to stop.
    pub fn stop(&mut self, id: PodId, by: StoppedBy, now: Time) {
        let stop = Stop::new(by, now, self.grace);
        if let Some(pod) = self.pod_mut(id) {
            (pod.terminating, pod.stop) = (true, Some(stop));
            self.events.push((id, stop.event()));
        }
    }

    /// Tells the `count` pods that have served longest to stop, since they are sure to hold matches.
    fn stop_oldest(&mut self, count: u32, by: StoppedBy, now: Time) {
        let mut victims = self.pods.clone();
        victims.retain(|pod| !pod.terminating);
        victims.sort_by_key(|pod| pod.ready_since.unwrap_or(Time::NEVER));
        for pod in victims.iter().take(count as usize) {
            self.stop(pod.id, by, now);
        }
    }

    /// Forgets the pods that are no more.
    pub fn remove(&mut self, is_gone: impl Fn(PodId) -> bool) {
        self.pods.retain(|pod| !is_gone(pod.id));
    }

    /// Asks for another count. Where busy servers are spared, a lower one exposes their matches.
    fn scale(&mut self, replicas: u32) {
        if self.spares_busy && replicas < self.replicas() {
            let busy = self.pods.iter().filter(|pod| pod.busy);
            let exposed = busy.map(|pod| (pod.id, PodEvent::Outgoing { replaced: false }));
            self.events.extend(exposed);
        }
        self.deployment.scale(replicas);
    }

    /// Takes an autoscaler's count.
    pub fn autoscale(&mut self, replicas: u32) {
        self.scale_ins += u64::from(replicas < self.replicas());
        self.scale(replicas);
    }

    /// Begins a step. A deploy command and a node's drain are the driver's to carry out.
    pub fn begin(&mut self, step: &Disruption, now: Time) -> Progress {
        let removes = step.removes_pods(self.replicas());
        match step {
            Disruption::Rollout(changes) => {
                let template = self.template(self.deployment.revision()).then(changes);
                self.templates.push(template);
                self.deployment.roll_out();
            }
            Disruption::Scale(replicas) => self.scale(*replicas),
            Disruption::Kill(count) => self.stop_oldest(*count, StoppedBy::Kill, now),
            Disruption::Evict(count) => self.stop_oldest(*count, StoppedBy::Eviction, now),
            Disruption::AwaitScaleIn => {
                let after = self.scale_ins;
                return Progress::ScaleIn { after };
            }
            Disruption::Exec(_) | Disruption::DrainNode(_) | Disruption::AwaitRollout => {}
        }
        Progress::Controller { removes }
    }

    /// Whether a step's new pods are available and the pods that it stopped are gone.
    pub fn is_done(&self, progress: &mut Progress, now: Time) -> bool {
        if matches!(*progress, Progress::ScaleIn { after } if self.scale_ins > after) {
            *progress = Progress::Controller { removes: true };
        }
        if let Progress::Controller { removes } = *progress
            && self.deployment.is_complete(&self.pods, now)
        {
            let leaving = self.pods.iter().filter(|pod| removes && pod.terminating);
            *progress = Progress::Exits(leaving.map(|pod| pod.id).collect());
        }
        matches!(progress, Progress::Exits(ids) if ids.iter().all(|&id| self.pod(id).is_none()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(1_000_000_000);

    /// Three pods, of which the first turned ready last and only the second is busy.
    fn tier(controller: Controller) -> Tier {
        let mut tier = Tier::new(&Local::default(), 3, controller);
        tier.reconcile(Time::ZERO);
        for (pod, ready_since) in tier.pods_mut().iter_mut().zip([NOW, Time(1), Time(2)]) {
            (pod.running, pod.ready_since) = (true, Some(ready_since));
            pod.busy = controller == Controller::GameServers && pod.id == PodId(2);
        }
        tier.take_events();
        tier
    }

    #[test]
    fn an_eviction_takes_the_pod_that_has_served_longest_and_ends_when_it_is_gone_and_replaced() {
        let mut tier = tier(Controller::Deployment);
        let mut progress = tier.begin(&Disruption::Evict(1), NOW);
        tier.reconcile(NOW);
        let ids: Vec<_> = tier.take_events().iter().map(|(id, _)| id.0).collect();
        assert_eq!(ids, [2, 4, 4]);
        assert!(!tier.is_done(&mut progress, NOW));
        tier.pod_mut(PodId(4)).unwrap().ready_since = Some(NOW);
        assert!(!tier.is_done(&mut progress, NOW));
        tier.stop(PodId(1), StoppedBy::Deletion, NOW);
        tier.remove(|id| id == PodId(2));
        assert!(tier.is_done(&mut progress, NOW));
    }

    /// The pods that exist after each round, in which stopped pods go and new ones turn ready.
    fn rounds(controller: Controller, step: Disruption) -> String {
        let mut tier = tier(controller);
        let mut progress = tier.begin(&step, NOW);
        let mut seen = Vec::new();
        while seen.len() < 8 && (seen.is_empty() || !tier.is_done(&mut progress, NOW)) {
            tier.reconcile(NOW);
            let pods = tier.pods().to_vec();
            let mark =
                |pod: &PodState| format!("{}{}", pod.id.0, if pod.terminating { "x" } else { "" });
            seen.push(Vec::from_iter(pods.iter().map(mark)).join(" "));
            // A busy server needs four rounds to empty.
            let goes = |pod: &PodState| pod.terminating && (!pod.busy || seen.len() >= 4);
            tier.remove(|id| pods.iter().any(|pod| pod.id == id && goes(pod)));
            for pod in tier.pods_mut() {
                pod.ready_since.get_or_insert(NOW);
            }
        }
        seen.join(", ")
    }

    #[test]
    fn a_stateful_set_makes_a_pod_only_once_the_one_in_its_place_is_gone() {
        let set = |parallel| Controller::StatefulSet { parallel };
        let rollout = Disruption::Rollout(Rollout::default());
        assert_eq!(
            rounds(set(false), rollout),
            "1 2 3x, 1 2 4, 1 2x 4, 1 4 5, 1x 4 5, 4 5 6"
        );
        assert_eq!(rounds(set(false), Disruption::Scale(1)), "1 2 3x, 1 2x");
        assert_eq!(rounds(set(true), Disruption::Scale(1)), "1 2x 3x");
        assert_eq!(
            rounds(set(false), Disruption::Scale(5)),
            "1 2 3 4, 1 2 3 4 5"
        );
    }

    #[test]
    fn a_fleet_counts_an_old_busy_server_among_its_replicas() {
        let rollout = Disruption::Rollout(Rollout::default());
        assert_eq!(
            rounds(Controller::GameServers, rollout),
            "1 2x 3 4, 1x 2x 3 4 5, 2x 3x 4 5, 2x 4 5, 4 5 6"
        );
    }

    #[test]
    fn a_restart_keeps_the_version_and_a_rollback_returns_to_it() {
        let mut tier = tier(Controller::Deployment);
        let versions = [Some("a"), None, Some("b"), Some("a")].map(|value| {
            let mut changes = Rollout::default();
            changes
                .env
                .extend(value.map(|value| ("V".into(), value.parse().unwrap())));
            tier.begin(&Disruption::Rollout(changes), NOW);
            tier.reconcile(NOW);
            let mut events = tier.take_events().into_iter().map(|(_, event)| event);
            events
                .find(|event| matches!(event, PodEvent::Version(_)))
                .unwrap()
        });
        assert_eq!(
            versions,
            ["2", "2", "4", "2"].map(|it| PodEvent::Version(it.into()))
        );
    }

    #[test]
    fn an_awaited_scale_in_exposes_a_busy_server_and_gives_up_the_idle_ones_untold() {
        let mut tier = tier(Controller::GameServers);
        let mut progress = tier.begin(&Disruption::AwaitScaleIn, NOW);
        assert!(!tier.is_done(&mut progress, NOW));
        tier.autoscale(1);
        tier.reconcile(NOW);
        let outgoing = |id, replaced| (PodId(id), PodEvent::Outgoing { replaced });
        assert_eq!(
            tier.take_events(),
            [outgoing(2, false), outgoing(1, true), outgoing(3, true)]
        );
        assert!(tier.pods().iter().all(|pod| pod.stop.is_none()));
        tier.remove(|id| id != PodId(2));
        assert!(tier.is_done(&mut progress, NOW));
    }
}
