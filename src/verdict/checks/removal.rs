//! The pods that one step removed, and how their matches fared.

use super::forced_endings::{Endings, endings};
use crate::verdict::evidence::{ContainerId, Drains, Evidence};

pub struct Removal {
    /// None for the pods that something other than a step stopped.
    pub step: Option<usize>,
    pub stopped: Vec<ContainerId>,
    pub drains: Drains,
    pub endings: Endings,
}

impl Removal {
    /// One for each step that removes pods, and a last one if others removed any.
    pub fn all(evidence: &Evidence) -> Vec<Self> {
        let timeline = &evidence.timeline;
        let steps =
            (0..timeline.steps.len()).filter(|step| timeline.steps[*step].kind.removes_pods());
        let by_steps = steps.map(|step| (Some(step), timeline.stopped_in(step)));
        let by_others =
            Some((None, timeline.stopped_by_others())).filter(|(_, pods)| !pods.is_empty());
        let removal = |(step, stopped): (Option<usize>, Vec<ContainerId>)| {
            let drains = match step {
                Some(step) => Drains::in_step(evidence, step, &stopped),
                None => Drains::of(evidence, &stopped),
            };
            // A forecast's servers are sound by assumption.
            let endings = if evidence.plan.simulated {
                Endings::default()
            } else {
                endings(evidence, &[&stopped[..], &drains.spared].concat())
            };
            Self {
                step,
                stopped,
                drains,
                endings,
            }
        };
        by_steps.chain(by_others).map(removal).collect()
    }

    /// The version that it drained, if the pods that it made run another.
    pub fn outgoing_version<'a>(&self, evidence: &'a Evidence) -> Option<&'a str> {
        let timeline = &evidence.timeline;
        let left = timeline.created_in(self.step?).last()?.version.as_deref()?;
        let removed = self.stopped.iter().chain(&self.drains.spared);
        let mut versions = removed.map(|id| timeline.pods.containers[*id].version());
        versions.find(|version| *version != left)
    }
}
