//! Rooms between two rounds, and matches that no pod can resume.

use drainproof::history::{Disconnect, Event, PlayerId, Record, SeatEnd};

use super::{Due, SHARD, World, time};
use crate::simulated_tiers::tier::Fault;

/// The players of a match that is over, still connected to its pod.
pub struct Room {
    game: usize,
    pub players: Vec<usize>,
    /// Whether its server means to start another round, and so is not empty.
    pub plays_on: bool,
}

impl World<'_> {
    fn allows_rematch(&self, pod: usize) -> bool {
        let is_heedless = self.has(Fault::KeepsRematching) || self.has(Fault::RematchesUntilTimer);
        is_heedless || !self.pods[pod].is_draining
    }

    /// Keeps the players who have just been sent their results, if the tier does that.
    pub(super) fn keep(&mut self, pod: usize, game: usize, players: Vec<usize>) {
        let Some(rules) = self.tier.rematches.filter(|_| !self.winding_down) else {
            return;
        };
        players
            .iter()
            .for_each(|&player| self.players[player].stays = true);
        let plays_on = self.allows_rematch(pod);
        self.pods[pod].rooms.push(Room {
            game,
            players,
            plays_on,
        });
        self.after(
            if plays_on { rules.pause } else { 0.0 },
            Due::BreakOver { pod, game },
        );
    }

    pub(super) fn end_break(&mut self, pod: usize, game: usize) {
        let rules = self.tier.rematches.unwrap();
        let Some(index) = self.pods[pod]
            .rooms
            .iter()
            .position(|room| room.game == game)
        else {
            return;
        };
        let mut room = self.pods[pod].rooms.remove(index);
        room.plays_on &= (rules.commits || self.allows_rematch(pod)) && !self.winding_down;
        if room.plays_on {
            let signalled = self.pods[pod].stop.as_ref().and_then(|stop| stop.sigterm);
            self.account.struck |= signalled.is_some_and(|at| at + 2.0 < self.now - rules.pause);
            return self.form_of(pod, room.players, Some(game).filter(|_| rules.keeps_id));
        }
        if rules.closes {
            self.send_away(room);
        } else {
            self.pods[pod].rooms.push(room);
        }
        self.leave_if_empty(pod);
    }

    pub(super) fn send_away(&mut self, room: Room) {
        for player in room.players {
            let delay = self.latency(player);
            self.after(delay, Due::SentAway(player));
        }
    }

    pub(super) fn hear_goodbye(&mut self, index: usize) {
        let (player, why) = (PlayerId(index as u64), Some(Disconnect::Fin));
        self.report(Event::StayEnded { player, why });
        self.dial(index);
    }

    /// The players of a match whose pod has gone try to resume it until they time out.
    pub(super) fn retry_in_vain(&mut self, game: usize) {
        let (heard, delay) = (self.now, self.tier.silence);
        for player in self.take_players(game) {
            let (why, from) = (Disconnect::Fin, time(heard));
            let end = SeatEnd::Disconnected(why.clone());
            let event = Event::ResumeFailed {
                player: PlayerId(player as u64),
                why,
                from,
            };
            let (at, shard) = (time(heard + delay), Some(SHARD));
            self.after(delay, Due::Record(Box::new(Record { at, shard, event })));
            self.after(delay, Due::SeatEnded { player, end, heard });
        }
    }
}
