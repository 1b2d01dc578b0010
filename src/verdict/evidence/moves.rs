//! Follows a match that was resumed from pod to pod, so that each pod answers for its own part.

use std::collections::{BTreeMap, HashMap};

use super::Evidence;
use super::ledger::Match;
use super::pods::{BLUR, ContainerId, Pods};
use crate::history::{MatchId, Place, Time};

/// Seats that came back to their match, by the containers that they left and reached.
pub type Moves = BTreeMap<(Option<ContainerId>, Option<ContainerId>), u64>;

/// One seat's time on one socket.
#[derive(Clone, Copy)]
struct Leg {
    container: Option<ContainerId>,
    from: Time,
    /// When it was cut, and where the seat went.
    cut: Option<(Time, Option<ContainerId>)>,
}

impl Pods {
    /// The container that a player who knew this of its place was on at `at`.
    pub fn at(&self, place: &Place, at: Time) -> Option<ContainerId> {
        let game = Match::new(MatchId("".into()), place.clone(), at);
        self.find(&game).map(|(id, _)| id)
    }
}

impl Evidence {
    /// The part of a resumed match that each container had, as if it were a match of its own.
    pub(super) fn parts(&mut self, game: &Match) -> Vec<(ContainerId, Match)> {
        let legs = self.legs(game);
        let containers = &self.timeline.pods.containers;
        // From when the first seat was there until the last had left; for ever, if one never did.
        let mut spans = BTreeMap::new();
        for leg in legs {
            if let Some((_, next)) = leg.cut.filter(|(_, next)| next.or(leg.container).is_some()) {
                *self.moves.entry((leg.container, next)).or_default() += 1;
            }
            let Some(id) = leg.container else { continue };
            let outlived = containers[id].end() + containers[id].blur() < game.ended;
            let left = leg.cut.filter(|(_, next)| next.is_some() || outlived);
            let until = left.map_or(Time::NEVER, |(at, _)| at);
            let span = spans.entry(id).or_insert((leg.from, until));
            *span = (leg.from.min(span.0), until.max(span.1));
        }
        let part = |(id, (from, until)): (ContainerId, (Time, Time))| {
            let mut part = Match {
                moves: Vec::new(),
                ..game.clone()
            };
            if from > game.formed {
                // Nobody placed it here, so it cannot have been placed late.
                (part.formed, part.placed, part.rematch) = (from, Time::ZERO, None);
            }
            if until != Time::NEVER {
                // A cut that comes with the order to stop may be seen just before it.
                let stop = containers[id].stop.filter(|stop| stop.at <= until + BLUR);
                part.ended = stop.map_or(until, |stop| stop.at.max(until));
                (part.failure, part.last_result, part.moved_on) = (None, None, true);
            }
            (id, part)
        };
        spans.into_iter().map(part).collect()
    }

    fn legs(&self, game: &Match) -> Vec<Leg> {
        let pods = &self.timeline.pods;
        let (mut legs, mut next) = (Vec::new(), HashMap::new());
        // Backwards, since a leg that names no pod is known only by the cut that ended it.
        for step in game.moves.iter().rev() {
            let cut: Option<(Time, _)> = next.get(&step.player).copied();
            let container = pods
                .at(&step.place, step.back)
                .or_else(|| pods.infer(cut?.0));
            next.insert(step.player, (step.cut, container));
            legs.push(Leg {
                container,
                from: step.back,
                cut,
            });
        }
        let first = pods.find(game).map(|(id, _)| id);
        let unmoved = (next.len() < game.seats as usize).then_some(None);
        let cuts = next.into_values().map(Some).chain(unmoved);
        legs.extend(cuts.map(|cut| Leg {
            container: first.or_else(|| pods.infer(cut?.0)),
            from: game.formed,
            cut,
        }));
        legs
    }
}
