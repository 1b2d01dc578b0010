//! What a pass must show of each step that removes pods. One claim to a file.

mod as_named;
mod exposed;
mod margin;
mod natural_endings;
mod new_version;
mod recovered;
mod waited;

use super::losses::Losses;
use super::removal::Removal;
use crate::history::Claim;
use crate::verdict::evidence::{ContainerRun, Evidence};
use crate::verdict::{Cause, ClaimStatus, Proof};
pub use recovered::AS_MANY;

/// All that a claim about one removal may look at.
struct Subject<'a> {
    evidence: &'a Evidence,
    removal: &'a Removal,
    /// Every removal of the run, since what one shows of a version holds for the others.
    all: &'a [Removal],
    losses: &'a Losses,
}

impl Subject<'_> {
    fn stopped(&self) -> impl Iterator<Item = &ContainerRun> + Clone {
        let containers = &self.evidence.timeline.pods.containers;
        self.removal.stopped.iter().map(|id| &containers[*id])
    }

    /// Whether it gave its pods no notice, so that there was no drain to make claims about.
    fn is_kill(&self) -> bool {
        !self.removal.stopped.is_empty() && self.stopped().all(|pod| pod.killed)
    }

    /// The matches that it lost for one of these causes.
    fn lost(&self, is_cause: impl Fn(Cause) -> bool) -> u64 {
        let own = self
            .losses
            .lost
            .iter()
            .filter(|lost| lost.step == self.removal.step && is_cause(lost.cause));
        let containers = &self.evidence.timeline.pods.containers;
        let is_own = |id: usize| containers[id].workload == self.removal.workload;
        let own = own.filter(|lost| lost.traced.container.is_none_or(is_own));
        own.map(|lost| lost.traced.game.count).sum()
    }

    /// The answer for a claim that lost matches contradict. Their cause says what to change.
    fn contradicted(&self, detail: String) -> Answer {
        if self.losses.too_many {
            Answer {
                status: ClaimStatus::Failed,
                detail,
                fix: None,
            }
        } else {
            Answer {
                status: ClaimStatus::Assumed,
                detail: detail + ", as expect.lost_matches allows",
                fix: None,
            }
        }
    }
}

struct Answer {
    status: ClaimStatus,
    detail: String,
    fix: Option<String>,
}

fn shown(detail: impl Into<String>) -> Answer {
    Answer {
        status: ClaimStatus::Shown,
        detail: detail.into(),
        fix: None,
    }
}

fn not_shown(detail: impl Into<String>, fix: impl Into<String>) -> Answer {
    Answer {
        status: ClaimStatus::NotShown,
        detail: detail.into(),
        fix: Some(fix.into()),
    }
}

fn failed(detail: impl Into<String>, fix: impl Into<String>) -> Answer {
    Answer {
        status: ClaimStatus::Failed,
        ..not_shown(detail, fix)
    }
}

/// Gives none where the claim does not apply.
type Check = fn(&Subject) -> Option<Answer>;

const CHECKS: [(Claim, Check); 7] = [
    (Claim::AsNamed, as_named::check),
    (Claim::Exposed, exposed::check),
    (Claim::Waited, waited::check),
    (Claim::NaturalEndings, natural_endings::check),
    (Claim::Margin, margin::check),
    (Claim::Recovered, recovered::check),
    (Claim::NewVersion, new_version::check),
];

pub fn proof(evidence: &Evidence, all: &[Removal], losses: &Losses) -> Vec<Proof> {
    let mut proof = Vec::new();
    for removal in all {
        let subject = Subject {
            evidence,
            removal,
            all,
            losses,
        };
        for (claim, check) in CHECKS {
            // Nobody chose the moment of a stop that no step made, so it need prove nothing. But
            // it does tell what grace the pods have.
            let applies = removal.step.is_some() || claim == Claim::Margin;
            let Some(Answer {
                mut status,
                mut detail,
                mut fix,
            }) = applies.then(|| check(&subject)).flatten()
            else {
                continue;
            };
            if status == ClaimStatus::NotShown && evidence.plan.assume.contains(&claim) {
                (status, fix) = (ClaimStatus::Assumed, None);
            }
            if claim == Claim::Recovered {
                // It is about the whole tier, however many workloads the step touched.
                if proof
                    .iter()
                    .any(|it: &Proof| (it.step, it.claim) == (removal.step, claim))
                {
                    continue;
                }
            } else if evidence.has_several {
                detail = format!("{}: {detail}", removal.workload);
            }
            proof.push(Proof {
                step: removal.step,
                claim,
                status,
                detail,
                fix,
            });
        }
    }
    proof
}
