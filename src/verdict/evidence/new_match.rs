//! Whether a match completed after each step.

use super::Evidence;
use super::ledger::Match;
use super::pods::ContainerRun;
use super::timeline::{Step, Timeline};
use crate::history::{StepKind, Time};

/// The search for a match which shows that the tier still works after a step.
pub struct NewMatchSearch {
    /// It must form in this span: after the step, and before another version replaces this one.
    span: (Time, Time),
    /// After a rollout, its pod must have been created since this.
    new_since: Option<Time>,
    pub found: bool,
}

impl NewMatchSearch {
    pub fn for_each_step(timeline: &Timeline) -> Vec<Self> {
        let proof = |step: &Step| {
            let later = timeline.steps.iter().filter(|next| next.id > step.id);
            let replaced = later.filter(|next| next.kind == StepKind::Rollout);
            let until = replaced.map(|next| next.started).min();
            let span = (step.end(), until.unwrap_or(Time::NEVER));
            let made = |container: &ContainerRun| {
                (step.started..=step.end()).contains(&container.pod_created)
            };
            let made_pods =
                step.kind == StepKind::Rollout && timeline.pods.containers.iter().any(made);
            Self {
                span,
                new_since: made_pods.then_some(step.started),
                found: !step.changes_fleet() || span.0 >= span.1,
            }
        };
        timeline.steps.iter().map(proof).collect()
    }

    pub fn offer(&mut self, completed: &Match, container: Option<&ContainerRun>) {
        self.found = self.found
            || (self.span.0..self.span.1).contains(&completed.formed)
                && (self.new_since.zip(container))
                    .is_none_or(|(since, container)| container.pod_created >= since);
    }
}

impl Evidence {
    /// Whether the tier is to blame for completing no match after a step.
    pub fn no_new_match(&self, index: usize) -> bool {
        let (timeline, step) = (&self.timeline, &self.timeline.steps[index]);
        let asked = timeline.loads.iter().rfind(|(at, ..)| *at <= step.end());
        let seats = u64::from(self.plan.seats);
        !self.proofs[index].found
        && step.unfinished.is_none()
        && timeline.finished()
        && !self.health.has_failed()
        && asked.is_some_and(|(_, players, arrivals)| *players >= seats || *arrivals > 0.0)
        // A tier that never completed a match was not broken by the step.
        && self.total > 0
    }
}
