//! The players of a forecast, in numbers: who queues, who gives up, and who goes home.

use std::collections::VecDeque;
use std::time::Duration;

use crate::history::{Latencies, Time};

/// Players who began to queue together.
struct Party {
    since: Time,
    players: u64,
    /// Whether they have been turned away, or lost a match, since they last held a seat.
    failed: bool,
}

#[derive(Default)]
pub struct Queue {
    /// Longest waiting first.
    parties: VecDeque<Party>,
    pub queued: u64,
    /// Those of the queued who are out of play after a failure.
    pub failed: u64,
}

impl Queue {
    pub fn join(&mut self, since: Time, players: u64, failed: bool) {
        if players > 0 {
            self.parties.push_back(Party {
                since,
                players,
                failed,
            });
            self.queued += players;
            self.failed += if failed { players } else { 0 };
        }
    }

    fn take(&mut self, mut players: u64, newest: bool, mut each: impl FnMut(Time, u64)) {
        while players > 0 {
            let party = if newest {
                self.parties.back_mut()
            } else {
                self.parties.front_mut()
            };
            let Some(party) = party else { return };
            let taken = players.min(party.players);
            each(party.since, taken);
            players -= taken;
            party.players -= taken;
            self.queued -= taken;
            self.failed -= if party.failed { taken } else { 0 };
            if party.players == 0 {
                let _ = if newest {
                    self.parties.pop_back()
                } else {
                    self.parties.pop_front()
                };
            }
        }
    }

    /// Sends home the last to have queued.
    pub fn dismiss(&mut self, players: u64) {
        self.take(players, true, |_, _| ());
    }

    pub fn seat(&mut self, players: u64, now: Time, mut waits: Option<&mut Latencies>) {
        self.take(players, false, |since, players| {
            if let Some(waits) = &mut waits {
                waits.record_many(now.since(since), players);
            }
        });
    }

    /// Turns away those who have waited for `timeout`. They queue again, as the bots do.
    pub fn expire(&mut self, now: Time, timeout: Duration) -> u64 {
        let expired = self
            .parties
            .iter()
            .take_while(|party| now.since(party.since) >= timeout);
        let players = expired.map(|party| party.players).sum();
        self.take(players, false, |_, _| ());
        self.join(now, players, true);
        players
    }
}
