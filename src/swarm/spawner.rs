//! Starts a shard's players, so that there are as many as the orders ask.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::client::{self, Clients};
use super::messages::{Assignment, Orders, Phase};
use super::player;
use super::shard::Shard;
use crate::bot;
use crate::history::{PlayerId, ShardId, Time};

/// Which players of the whole swarm are one shard's. They are dealt a match's worth at a time,
/// or a process's worth if a client plays for many.
#[derive(Clone, Copy)]
struct Share {
    shard: u64,
    shards: u64,
    seats: u64,
}

impl Share {
    /// How many of the first `players` are ours.
    fn of(self, players: u64) -> u64 {
        let round = self.shards * self.seats;
        let rest = (players % round).saturating_sub(self.shard * self.seats);
        players / round * self.seats + rest.min(self.seats)
    }

    fn player(self, slot: u64) -> PlayerId {
        PlayerId((slot / self.seats * self.shards + self.shard) * self.seats + slot % self.seats)
    }
}

pub struct Spawner {
    shard: Rc<Shard>,
    share: Share,
    clients: Option<Rc<Clients>>,
    /// The most players that there are descriptors for.
    capacity: u64,
    pub players: JoinSet<()>,
    /// The slots below this have been started.
    started: u64,
    /// Under an arrival rate, the players due in the whole swarm so far.
    arrived: f64,
}

impl Spawner {
    pub fn new(shard: Rc<Shard>, id: ShardId, assignment: &Assignment) -> Result<Self, bot::Error> {
        let client = shard.rules.bot.client.clone();
        let block = client.as_ref().map(|client| client.players_per_process);
        let clients = client.map(|client| Clients::new(client, assignment));
        Ok(Self {
            clients: clients.transpose()?.map(Rc::new),
            share: Share {
                shard: id.0.into(),
                shards: assignment.all_shards.into(),
                seats: (block.filter(|block| *block > 1)).unwrap_or(shard.rules.bot.seats.into()),
            },
            shard,
            capacity: assignment.capacity,
            players: JoinSet::new(),
            started: 0,
            arrived: 0.0,
        })
    }

    pub fn adjust(&mut self, orders: &Orders, now: Time, elapsed: Duration) {
        let shard = &self.shard;
        while let Some(ended) = self.players.try_join_next() {
            if let Err(error) = ended {
                shard.fail(error);
            }
        }
        while shard.closing.borrow_mut().try_join_next().is_some() {}
        let level = orders.load.level(now);
        self.arrived += level * elapsed.as_secs_f64();
        let wanted = match orders.phase {
            Phase::Playing if shard.rules.arrivals => self.share.of(self.arrived as u64),
            Phase::Playing => self.share.of(level as u64),
            _ => 0,
        };
        shard.wanted.set(wanted);
        if let Some(clients) = &self.clients {
            let ramped = self.share.of(level.max(orders.load.to) as u64);
            let witnesses = clients.client.witnesses.map(|count| self.share.of(count));
            let slots = if shard.rules.arrivals { wanted } else { ramped };
            clients.slots.set(slots.min(witnesses.unwrap_or(slots)));
        }
        let mut filled = shard.filled.borrow_mut();
        for slot in self.started..wanted {
            let clients = self.clients.as_ref().filter(|it| slot < it.slots.get());
            if clients.is_some_and(|it| !slot.is_multiple_of(it.client.players_per_process)) {
                continue;
            }
            if self.players.len() as u64 >= self.capacity {
                shard
                    .meter()
                    .record_shortage("room for more players; use more workers");
                break;
            }
            if !shard.rules.arrivals {
                let slots = filled.len().max(slot as usize + 1);
                filled.resize(slots, false);
                if std::mem::replace(&mut filled[slot as usize], true) {
                    continue;
                }
            }
            let (shard, id) = (shard.clone(), self.share.player(slot));
            match clients.cloned() {
                Some(clients) => self
                    .players
                    .spawn_local(client::run(shard, clients, id, slot)),
                None => self.players.spawn_local(player::run(shard, id, slot)),
            };
        }
        self.started = wanted;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn every_player_belongs_to_one_shard(players in 0..200u64, shards in 1..7u64, seats in 1..6u64) {
            let mut all: Vec<u64> = (0..shards)
                .map(|shard| Share { shard, shards, seats })
                .flat_map(|share| (0..share.of(players)).map(move |slot| share.player(slot).0))
                .collect();
            all.sort_unstable();
            prop_assert!(all.into_iter().eq(0..players));
        }
    }
}
