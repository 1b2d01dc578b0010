//! How a set of pods drained, added up.

use std::time::Duration;

use super::Evidence;
use super::pods::{ContainerId, INSTANT};
use crate::history::StepKind;
use crate::verdict::{counted, secs};

#[derive(Default)]
pub struct Drains {
    pub pods: u64,
    exposed: f64,
    /// Whether that is an estimate.
    pub inferred: bool,
    /// Whether an exposed match had half of a typical one still to play.
    pub young: bool,
    pub resumed: u64,
    /// The longest time from a stop until the pod's last match ended, and the least grace left then.
    pub longest: Option<Duration>,
    pub margin: Option<Duration>,
    /// The servers that a platform left running with exposed matches.
    pub spared: Vec<ContainerId>,
    /// The most that a match on one of those had to play.
    spared_longest: Duration,
    /// Where servers are marked as surplus: how many were, with a match live.
    pub marked: Option<u64>,
}

impl Drains {
    pub fn of(evidence: &Evidence, stopped: &[ContainerId]) -> Self {
        let half = evidence.typical_length() / 2;
        let mut all = Self::default();
        for &id in stopped {
            let (pod, load) = (&evidence.timeline.pods.containers[id], &evidence.loads[id]);
            let Some(stop) = pod.stop else { continue };
            let exposed = load.exposed as f64 + load.exposed_inferred;
            all.pods += 1;
            all.exposed += exposed;
            all.inferred |= load.exposed_inferred > 0.0;
            all.resumed += load.resumed;
            // A match that finished as the kill was on its way never met it.
            let finished_first =
                pod.killed && load.finished.is_some_and(|at| at <= stop.at + INSTANT);
            all.young |= load.resumed > 0
                || (!finished_first && load.youngest.is_some_and(|age| age <= half));
            if let Some(emptied) = load.emptied.filter(|_| !pod.killed) {
                let margin = stop.deadline().since(emptied);
                all.young |= exposed > 0.0 && emptied.since(stop.at) + load.switched_away >= half;
                all.longest = all.longest.max(Some(emptied.since(stop.at)));
                all.margin = Some(all.margin.map_or(margin, |least| least.min(margin)));
            }
        }
        all
    }

    /// The pods that a step stopped, and the servers that it exposed and the platform spared.
    pub fn in_step(evidence: &Evidence, step: usize, stopped: &[ContainerId]) -> Self {
        let mut all = Self::of(evidence, stopped);
        let is_rollout = evidence.timeline.steps[step].kind == StepKind::Rollout;
        for (id, load) in evidence.loads.iter().enumerate() {
            let Some(spared) = load.spared.get(&Some(step)) else {
                continue;
            };
            all.exposed += spared.matches as f64;
            // A rollout marks whichever servers are slow to empty, so one that marked none was lucky.
            let tested = spared.longest_marked.filter(|_| is_rollout);
            all.young |= tested.unwrap_or(spared.longest) >= evidence.typical_length() / 2;
            all.spared.push(id);
            all.spared_longest = all.spared_longest.max(spared.longest);
            if let Some(played) = spared.longest_marked {
                *all.marked.get_or_insert(0) += u64::from(!played.is_zero());
            }
        }
        all
    }

    pub fn is_empty(&self) -> bool {
        self.pods == 0 && self.spared.is_empty()
    }

    pub fn exposed(&self) -> u64 {
        self.exposed.round().max(f64::from(self.inferred)) as u64
    }

    /// As in "about 12 matches exposed on 2 pods".
    pub fn exposure(&self) -> String {
        let about = if self.inferred { "about " } else { "" };
        let on = match self.spared.len() {
            0 => counted(self.pods, "pod"),
            servers => counted(servers as u64, "allocated server"),
        };
        format!(
            "{about}{} exposed on {on}",
            counted(self.exposed(), "match")
        )
    }

    /// What follows [`Self::exposure`] in a full account, with its own punctuation.
    pub fn timing(&self) -> String {
        if !self.spared.is_empty() {
            let marked = self
                .marked
                .map(|marked| format!("; {marked} marked as surplus"));
            return format!(
                ", with up to {} still to play{}",
                secs(self.spared_longest),
                marked.unwrap_or_default()
            );
        }
        match self.longest.zip(self.margin) {
            _ if self.resumed > 0 => format!("; {} resumed elsewhere", self.resumed),
            Some((longest, margin)) => format!(
                "; longest drain {}, with {} of grace to spare",
                secs(longest),
                secs(margin)
            ),
            None => String::new(),
        }
    }
}
