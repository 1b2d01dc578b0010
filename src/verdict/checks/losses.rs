//! Which matches were lost, why, and in which step; and which only our own side failed.

use std::collections::BTreeSet;

use super::causes::CauseClassifier;
use super::removal::Removal;
use crate::verdict::evidence::{BLUR, Evidence, INSTANT, TracedMatch};
use crate::verdict::{Attribution, Cause};

pub struct Lost {
    pub traced: TracedMatch,
    pub cause: Cause,
    pub step: Option<usize>,
}

pub struct Losses {
    /// In the order in which they were lost.
    pub lost: Vec<Lost>,
    pub unknown: Vec<TracedMatch>,
    /// Whether more were lost than the scenario allows.
    pub too_many: bool,
}

impl Losses {
    pub fn of(evidence: &Evidence, removals: &[Removal]) -> Self {
        let forced: BTreeSet<_> = removals
            .iter()
            .flat_map(|removal| &removal.endings.forced)
            .collect();
        let forced = forced.into_iter().map(|position| {
            let mut traced = evidence.disturbed[*position].clone();
            if traced.container.is_none()
                && let Some(id) = evidence.timeline.pods.infer(traced.game.ended)
            {
                (traced.container, traced.attribution) = (Some(id), Attribution::Inferred);
            }
            traced
        });
        let mut all: Vec<_> = forced.chain(evidence.troubled.iter().cloned()).collect();
        all.sort_by(|a, b| (a.game.over(), &a.game.id).cmp(&(b.game.over(), &b.game.id)));
        let is_ours = |traced: &TracedMatch| {
            evidence
                .health
                .excuses(&traced.game, evidence.is_short(&traced.game))
                || client_may_have_lost(evidence, traced)
        };
        let (unknown, lost): (Vec<_>, Vec<_>) = all.into_iter().partition(is_ours);
        let classifier = CauseClassifier::new(evidence, &lost);
        let lost = lost.into_iter().map(|traced| Lost {
            cause: classifier.cause(&traced),
            step: step_of(evidence, &traced),
            traced,
        });
        let lost: Vec<_> = lost.collect();
        let count: u64 = lost.iter().map(|lost| lost.traced.game.count).sum();
        Self {
            lost,
            unknown,
            too_many: count > evidence.plan.allowed_losses,
        }
    }

    /// The lost matches and the unknown ones.
    pub fn unfinished(&self) -> impl Iterator<Item = &TracedMatch> {
        self.lost
            .iter()
            .map(|lost| &lost.traced)
            .chain(&self.unknown)
    }
}

/// The step to which a loss belongs: the one that stopped its pod, or else the one that it fell in.
pub fn step_of(evidence: &Evidence, traced: &TracedMatch) -> Option<usize> {
    let stop = traced
        .container
        .and_then(|id| evidence.timeline.pods.containers[id].stop);
    let at = traced.game.over();
    let told = stop.map(|stop| stop.at).filter(|told| *told <= at + BLUR);
    evidence.timeline.step_at(told.unwrap_or(at))
}

/// Whether a client that failed may be why a match did not complete. One that only fell silent is
/// not, if its pod ended at that moment and nobody had a result: that is how a UDP server dies.
fn client_may_have_lost(evidence: &Evidence, traced: &TracedMatch) -> bool {
    let game = &traced.game;
    let Some(from) = game
        .client_failed
        .filter(|from| *from <= game.over() + INSTANT)
    else {
        return false;
    };
    let pod_ended = (traced.container).map(|id| evidence.timeline.pods.containers[id].end());
    let died_then = pod_ended.is_some_and(|end| end.distance(from) <= BLUR);
    !(died_then && game.results == 0 && game.unknown.is_none())
}
