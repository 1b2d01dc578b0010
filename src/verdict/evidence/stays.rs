//! Players who keep their socket after a result: their waits, and the rematches that follow.

use std::collections::HashMap;
use std::time::Duration;

use super::Evidence;
use super::exposure::Presence;
use super::ledger::{Ledger, Match, Rematch};
use super::platform::SETTLE;
use super::pods::{ContainerId, ContainerRun, INSTANT};
use crate::history::{Event, Place, PlayerId, Record, Time};

/// A player's wait on the socket of its last match, which ended with no new match.
#[derive(Clone, Copy)]
pub struct Stay {
    pub container: Option<ContainerId>,
    pub from: Time,
    pub until: Time,
    /// Whether the server ended it. Otherwise the player left.
    pub closed: bool,
}

struct Waiting {
    from: Time,
    place: Place,
    container: Option<ContainerId>,
    /// Whether it still has that socket. It may have others.
    connected: bool,
}

#[derive(Default)]
pub struct Stays {
    waiting: HashMap<PlayerId, Waiting>,
    ended: Vec<Stay>,
    /// Whether any player stayed, and whether any could have and did not.
    pub any: bool,
    pub left_open: bool,
    /// The longest wait that ended in a rematch. None if there was no rematch.
    longest_break: Option<Duration>,
    /// Rematches that name no pod, and were late on every pod that could have held their socket.
    late_anywhere: Vec<(ContainerId, Time)>,
    /// Whether a socket outlived every pod that it could have led to, as one to a gateway does.
    outlive_pods: bool,
}

impl Evidence {
    /// Takes a record that `ledger` has just seen.
    pub(super) fn observe_stay(&mut self, record: &Record, ledger: &mut Ledger) {
        let at = record.at;
        match &record.event {
            Event::LeftOpen { .. } => self.stays.left_open = true,
            Event::Stayed { player } if let Some((place, since)) = ledger.whereabouts(*player) => {
                let waiting = Waiting {
                    from: at,
                    container: self.timeline.pods.at(place, since),
                    place: place.clone(),
                    connected: true,
                };
                self.stays.any = true;
                self.stays.waiting.insert(*player, waiting);
            }
            Event::StayEnded { player, why }
                if let Some(waiting) = self.stays.waiting.get_mut(player) =>
            {
                waiting.connected = false;
                let (container, from) = (waiting.container, waiting.from);
                self.stays.ended.push(Stay {
                    container,
                    from,
                    until: at,
                    closed: why.is_some(),
                });
                self.count_present(container, from, at);
            }
            &Event::Started {
                player, dialled, ..
            } if let Some(waiting) = self.stays.waiting.remove(&player)
                && dialled < waiting.from =>
            {
                let same_place = |(place, _): (&Place, Time)| *place == waiting.place;
                let is_rematch =
                    waiting.connected && ledger.whereabouts(player).is_some_and(same_place);
                let after = waiting.from;
                ledger.kept_socket(player, is_rematch.then_some(Rematch { dialled, after }));
                if is_rematch {
                    self.stays.longest_break = self.stays.longest_break.max(Some(at.since(after)));
                    self.count_present(waiting.container, after, at);
                }
            }
            _ => {}
        }
    }

    /// A platform may count a player who waits for a rematch.
    fn count_present(&mut self, container: Option<ContainerId>, from: Time, until: Time) {
        let containers = &self.timeline.pods.containers;
        if let Some(id) = container.filter(|id| !containers[*id].platform.reports.is_empty()) {
            self.loads[id].presences.push(Presence {
                surely: (Time::NEVER, until),
                perhaps: (from, until + SETTLE),
                seats: 1,
            });
        }
    }

    /// Weighs a rematch behind a proxy against each pod that could have held its socket.
    pub(super) fn weigh_unnamed_rematch(&mut self, game: &Match) {
        let Some(Rematch { dialled, .. }) = game.rematch.filter(|_| game.place.pod.is_none())
        else {
            return;
        };
        let containers = &self.timeline.pods.containers;
        let could_hold = |id: &ContainerId| {
            let pod = &containers[*id];
            pod.running.is_some() && pod.created <= dialled && game.over() <= pod.end() + pod.blur()
        };
        let holders = (0..containers.len()).filter(could_hold);
        let all_late = holders.clone().all(|id| self.is_late(id, game));
        match holders.max_by_key(|id| containers[*id].stop.map(|stop| stop.at)) {
            None => self.stays.outlive_pods = true,
            Some(id) if all_late => self.stays.late_anywhere.push((id, game.placed)),
            Some(_) => {}
        }
    }

    pub(super) fn infer_late_rematches(&mut self) {
        let stays = &self.stays;
        for &(id, placed) in stays.late_anywhere.iter().filter(|_| !stays.outlive_pods) {
            let load = &mut self.loads[id];
            load.late += 1;
            load.late_rematches += 1;
            load.last_placed = load.last_placed.max(placed);
        }
    }

    /// The waits that were, or may have been, on a container while it was stopping.
    pub fn stays_while_stopping(&self, id: ContainerId) -> impl Iterator<Item = &Stay> + Clone {
        let pod = &self.timeline.pods.containers[id];
        let stop = pod.stop.map_or(Time::NEVER, |stop| stop.at);
        self.stays
            .ended
            .iter()
            .filter(move |stay| match stay.container {
                Some(container) => container == id && stop < stay.until,
                None => stop < stay.until && stay.until <= pod.end() + pod.blur(),
            })
    }

    /// Whether a stopping container would have begun a rematch had it lived, for all that is known:
    /// the tier has rematches, and this one neither sent a player away nor kept one waiting for longer
    /// than any break.
    pub fn may_have_ended_in_a_break(&self, id: ContainerId) -> bool {
        let pod: &ContainerRun = &self.timeline.pods.containers[id];
        let (Some(longest_break), Some(stop)) = (self.stays.longest_break, pod.stop) else {
            return false;
        };
        let was_declined = |stay: &Stay| {
            let sent_away =
                stay.closed && stop.at < stay.from && stay.until + pod.blur() < pod.end();
            let waited = stay.until.min(pod.end()).since(stay.from);
            sent_away || waited > longest_break + INSTANT
        };
        // Players whose socket ends with their result never begin to stay.
        let stays = self.stays_while_stopping(id);
        let cut_by_its_end = |stay: &Stay| stay.closed && stay.until + pod.blur() >= pod.end();
        stays.clone().any(cut_by_its_end) && !stays.clone().any(was_declined)
    }
}
