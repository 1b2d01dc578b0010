//! The pods that one step removed from one workload, and how their matches fared.

use std::collections::BTreeMap;

use super::forced_endings::{Endings, endings};
use crate::verdict::evidence::{ContainerId, ContainerRun, Drains, Evidence};

pub struct Removal {
    /// None for the pods that something other than a step stopped.
    pub step: Option<usize>,
    pub workload: String,
    pub stopped: Vec<ContainerId>,
    pub drains: Drains,
    pub endings: Endings,
}

impl Removal {
    /// One for each workload of each step that removes pods, and the same for what others removed.
    pub fn all(evidence: &Evidence) -> Vec<Self> {
        let timeline = &evidence.timeline;
        let steps =
            (0..timeline.steps.len()).filter(|step| timeline.steps[*step].kind.removes_pods());
        let by_steps = steps.map(|step| (Some(step), timeline.stopped_in(step)));
        let by_others =
            Some((None, timeline.stopped_by_others())).filter(|(_, pods)| !pods.is_empty());
        let removals = by_steps.chain(by_others);
        removals
            .flat_map(|(step, stopped)| Self::of_step(evidence, step, stopped))
            .collect()
    }

    fn of_step(evidence: &Evidence, step: Option<usize>, stopped: Vec<ContainerId>) -> Vec<Self> {
        let containers = &evidence.timeline.pods.containers;
        let spared = step.map(|step| Drains::in_step(evidence, step, &[]).spared);
        let mut by_workload = BTreeMap::<&str, Vec<_>>::new();
        for id in spared.into_iter().flatten() {
            by_workload.entry(&containers[id].workload).or_default();
        }
        for id in stopped {
            by_workload
                .entry(&containers[id].workload)
                .or_default()
                .push(id);
        }
        if by_workload.is_empty() {
            by_workload.insert(containers.first().map_or("", |it| &it.workload), Vec::new());
        }
        let removal = |(workload, stopped): (&str, Vec<ContainerId>)| {
            let is_pool = evidence
                .timeline
                .pods
                .of(workload)
                .any(|it| it.platform.outgoing().next().is_some());
            let drains = match step.filter(|_| is_pool) {
                Some(step) => Drains::in_step(evidence, step, &stopped),
                None => Drains::of(evidence, &stopped),
            };
            // A forecast's servers are sound by assumption.
            let endings = if evidence.plan.simulated {
                Endings::default()
            } else {
                endings(evidence, &[&stopped[..], &drains.spared].concat())
            };
            let workload = workload.to_owned();
            Self {
                step,
                workload,
                stopped,
                drains,
                endings,
            }
        };
        let mut all = Vec::from_iter(by_workload.into_iter().map(removal));
        // Beside the game's pods, those that no match is known to use need prove nothing, as a
        // matchmaker's could not. The report lists them as not tested.
        let is_game = |it: &Self| evidence.holds_matches(&it.workload);
        if all.iter().any(is_game) {
            all.retain(|it| is_game(it) || it.drains.exposed() > 0);
        }
        all
    }

    /// The last pod that the step made in place of these: of their workload, or else of one that
    /// took over its matches, as green does from blue.
    pub fn successor<'a>(&self, evidence: &'a Evidence) -> Option<&'a ContainerRun> {
        let made = evidence.timeline.created_in(self.step?);
        let own = made.clone().filter(|pod| pod.workload == self.workload);
        let took_over = made.filter(|pod| evidence.holds_matches(&pod.workload));
        own.last().or(took_over
            .last()
            .filter(|_| evidence.holds_matches(&self.workload)))
    }

    /// The version that it drained, if the pods that it made run another.
    pub fn outgoing_version<'a>(&self, evidence: &'a Evidence) -> Option<&'a str> {
        let left = self.successor(evidence)?.version.as_deref()?;
        let removed = self.stopped.iter().chain(&self.drains.spared);
        let mut versions = removed.map(|id| evidence.timeline.pods.containers[*id].version());
        versions.find(|version| *version != left)
    }

    /// Whether the step took a whole revision out of service for good, as a switch to green does.
    pub fn retired_a_revision(&self, evidence: &Evidence) -> bool {
        let timeline = &evidence.timeline;
        let mut stopped = self.stopped.iter().map(|id| &timeline.pods.containers[*id]);
        self.step
            .is_some_and(|step| stopped.any(|pod| timeline.retired_in(step, pod)))
    }
}
