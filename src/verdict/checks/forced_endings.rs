//! Finds the matches that a stopping pod ended early, with a result that looks ordinary.

use std::collections::BTreeMap;

use crate::history::Time;
use crate::verdict::evidence::{ContainerId, Evidence, INSTANT, TracedMatch, near};

/// The matches among `evidence.brief` that were force-ended.
///
/// One short match may be chance. It is not chance when several on one stopping pod end together,
/// when one ends just as its pod is told to stop, or when several pods each end on one.
pub fn force_ended(evidence: &mut Evidence) -> Vec<TracedMatch> {
    let mut by_pod: BTreeMap<ContainerId, Vec<TracedMatch>> = BTreeMap::new();
    let lengths = &evidence.lengths;
    for traced in std::mem::take(&mut evidence.brief) {
        let stands_out = lengths.shortest.is_some() && lengths.stands_out(traced.game.length());
        if let Some(container) = traced.container.filter(|_| stands_out) {
            by_pod.entry(container).or_default().push(traced);
        }
    }
    let (mut forced, mut last_on_their_pods) = (Vec::new(), Vec::new());
    for (id, mut cases) in by_pod {
        cases.sort_by_key(|traced| traced.game.ended);
        let ends: Vec<Time> = cases.iter().map(|traced| traced.game.ended).collect();
        for traced in cases {
            let end = traced.game.ended;
            let container = &evidence.timeline.pods.containers[id];
            if near(&ends, end, INSTANT) > 1 || container.was_told_near(end, INSTANT) {
                forced.push(traced);
            } else if (evidence.loads[id].emptied).is_some_and(|last| last <= end + INSTANT) {
                last_on_their_pods.push(traced);
            }
        }
    }
    if !forced.is_empty() || last_on_their_pods.len() > 1 {
        forced.append(&mut last_on_their_pods);
    }
    for TracedMatch { game, .. } in &mut forced {
        // A start that we read late makes a match look shorter than it was.
        let longest = game.length() + evidence.measures.lag_near(game.began());
        game.unknown = (!lengths.stands_out(longest)).then_some(game.began());
    }
    forced
}
