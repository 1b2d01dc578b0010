//! What the coordinator saw of a run: its plan, steps, pods and workers.

use super::pods::{BLUR, ContainerId, ContainerRun, Pods};
use crate::history::{
    Event, ForecastSummary, Latencies, Plan, Record, RunEnd, ShardId, StepId, StepKind, Time,
};
use crate::verdict::Decision;

#[derive(Clone, Debug)]
pub struct Step {
    pub id: StepId,
    pub kind: StepKind,
    pub label: String,
    pub started: Time,
    pub ended: Option<Time>,
    pub unfinished: Option<String>,
    /// How its command failed.
    pub failed: Option<String>,
}

impl Step {
    pub fn end(&self) -> Time {
        self.ended.unwrap_or(Time::NEVER)
    }

    pub fn holds(&self, at: Time) -> bool {
        (self.started..=self.end()).contains(&at)
    }

    pub fn changes_fleet(&self) -> bool {
        !matches!(self.kind, StepKind::Hold | StepKind::Load | StepKind::Run)
    }
}

/// The first pass over a history. It ignores the records of shards.
#[derive(Default)]
pub struct Timeline {
    pub plan: Option<Box<Plan>>,
    pub pods: Pods,
    pub steps: Vec<Step>,
    pub decisions: Vec<Decision>,
    pub forecast: Option<ForecastSummary>,
    pub end: Option<RunEnd>,
    pub steps_given_up: bool,
    /// Whether the run is a search for a ceiling.
    pub is_search: bool,
    pub workers: u64,
    pub shards: Vec<ShardId>,
    /// From when, how many players, and how many arrivals a second.
    pub loads: Vec<(Time, u64, f64)>,
    pub unseen: Vec<(Time, Time)>,
    /// Each drained node, and the pods that were left on it.
    pub spared: Vec<(String, Vec<String>)>,
    /// How long a platform took to answer a request for a server.
    pub allocations: Latencies,
}

impl Timeline {
    pub fn observe(&mut self, record: &Record) {
        let at = record.at;
        match &record.event {
            Event::RunStarted(plan) => self.plan = Some(plan.clone()),
            Event::RunEnded(end) => self.end = Some(end.clone()),
            Event::ForecastSummary(summary) => self.forecast = Some((**summary).clone()),
            Event::SearchStarted(_) => self.is_search = true,
            Event::StepsGivenUp => self.steps_given_up = true,
            Event::WorkerStarted { shards, .. } => {
                self.workers += 1;
                self.shards.extend(shards);
            }
            Event::LoadAsked {
                players,
                arrivals_per_s,
            } => self.loads.push((at, *players, *arrivals_per_s)),
            Event::StepStarted { step, kind, label } => self.steps.push(Step {
                id: *step,
                kind: *kind,
                label: label.clone(),
                started: at,
                ended: None,
                unfinished: None,
                failed: None,
            }),
            Event::StepEnded { step, unfinished } => {
                if let Some(step) = self.steps.iter_mut().rfind(|begun| begun.id == *step) {
                    (step.ended, step.unfinished) = (Some(at), unfinished.clone());
                }
            }
            Event::StepFailed { step, why } => {
                if let Some(step) = self.steps.iter_mut().rfind(|begun| begun.id == *step) {
                    (step.ended, step.failed) = (Some(at), Some(why.clone()));
                }
            }
            Event::Pod { pod, change } => self.pods.observe(at, pod, change),
            Event::Scaled { from, to, reason } => self.decisions.push(Decision {
                at_s: at.seconds(),
                from: *from,
                to: *to,
                reason: reason.clone(),
                reaction_s: None,
            }),
            Event::Allocation { from, pod, players } => {
                self.allocations.record(at.since(*from));
                if let Some(container) = pod.as_ref().and_then(|pod| self.pods.latest(pod)) {
                    container.platform.grant(*from, players);
                }
            }
            Event::PodsSpared { node, pods } => self.spared.push((node.clone(), pods.clone())),
            Event::FleetUnseen { from } => self.unseen.push((*from, at)),
            _ => {}
        }
    }

    /// The autoscaler's decisions. The first to follow a change of load, in its direction, has its reaction time.
    pub fn timed_decisions(&self) -> Vec<Decision> {
        let mut decisions = self.decisions.clone();
        let size = |(_, players, arrivals): &(Time, u64, f64)| *players as f64 + arrivals;
        let mut before = 0.0;
        for (index, load) in self.loads.iter().enumerate() {
            let (rose, same) = (size(load) > before, size(load) == before);
            before = size(load);
            let next = self.loads.get(index + 1).map_or(Time::NEVER, |next| next.0);
            let answers = |it: &&mut Decision| {
                !same
                    && (load.0.seconds()..next.seconds()).contains(&it.at_s)
                    && (it.to > it.from) == rose
            };
            let Some(decision) = decisions.iter_mut().find(answers) else {
                continue;
            };
            // The pod and the count are seen on separate watches, so the pod may come first.
            let is_new = |container: &&ContainerRun| {
                (container.pod_created + BLUR).seconds() >= decision.at_s
                    && container.pod_created > load.0
            };
            let ready = self
                .pods
                .containers
                .iter()
                .filter(is_new)
                .filter_map(|container| container.ready)
                .min();
            let done = if rose {
                ready.map(Time::seconds)
            } else {
                Some(decision.at_s)
            };
            decision.reaction_s = done.map(|done| done - load.0.seconds());
        }
        decisions
    }

    /// Whether some part of the fleet was out of sight at any time from `from` to `to`.
    pub fn was_unseen(&self, from: Time, to: Time) -> bool {
        self.unseen
            .iter()
            .any(|unseen| unseen.0 <= to && from <= unseen.1)
    }

    /// The containers that a step told to stop. Of steps that remove pods at the same time, nothing
    /// says which one stopped a pod, so it counts for each.
    pub fn stopped_in(&self, index: usize) -> Vec<ContainerId> {
        let step = &self.steps[index];
        let is_its =
            |at| step.holds(at) && (step.kind.removes_pods() || self.step_at(at) == Some(index));
        self.stopped_when(is_its)
    }

    /// The containers that were told to stop by something other than a step, such as an autoscaler.
    pub fn stopped_by_others(&self) -> Vec<ContainerId> {
        self.stopped_when(|at| self.removal_at(at).is_none())
    }

    fn stopped_when(&self, wanted: impl Fn(Time) -> bool) -> Vec<ContainerId> {
        let containers = self.pods.containers.iter().enumerate();
        let stopped = containers.filter(|(_, it)| it.stop.is_some_and(|stop| wanted(stop.at)));
        stopped.map(|(id, _)| id).collect()
    }

    /// The containers of the pods that were created during a step.
    pub fn created_in(&self, index: usize) -> impl Iterator<Item = &ContainerRun> + Clone {
        let step = &self.steps[index];
        self.pods
            .containers
            .iter()
            .filter(|it| step.holds(it.pod_created))
    }

    /// Whether a step left nothing of a pod's revision in service. Only on a cluster can pods that
    /// were there already take over.
    pub fn retired_in(&self, index: usize, pod: &ContainerRun) -> bool {
        let Some(end) = self.steps[index].ended.filter(|_| !pod.workload.is_empty()) else {
            return false;
        };
        let mut same = self
            .pods
            .of(&pod.workload)
            .filter(|it| it.revision == pod.revision);
        same.all(|it| it.stop.is_some_and(|stop| stop.at <= end) || it.end() <= end)
    }

    /// When a later rollout began to replace what a step left running.
    pub fn replaced_after(&self, index: usize) -> Time {
        let mut later = self.steps[index + 1..].iter();
        later
            .find(|next| next.kind == StepKind::Rollout)
            .map_or(Time::NEVER, |next| next.started)
    }

    pub fn removal_at(&self, at: Time) -> Option<usize> {
        self.step_at(at)
            .filter(|step| self.steps[*step].kind.removes_pods())
    }

    /// Whether the run went to its end, and took every step on the way.
    pub fn finished(&self) -> bool {
        self.end == Some(RunEnd::Finished) && !self.steps_given_up
    }

    /// The step during which something happened. Of several at once, it is the latest to begin of
    /// those that remove pods.
    pub fn step_at(&self, at: Time) -> Option<usize> {
        let steps = self.steps.iter().enumerate();
        let running = steps.filter(|(_, step)| step.holds(at));
        let likeliest = running.max_by_key(|(_, step)| (step.kind.removes_pods(), step.started));
        likeliest.map(|(index, _)| index)
    }
}
