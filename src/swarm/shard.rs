//! One thread's share of the load: it starts players as the orders ask, and sends what they saw.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt::Display;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::budget;
use super::dial::{Dialler, Failure};
use super::door::{Door, Entrance};
use super::gate::{Gate, Turn};
use super::meter::Meter;
use super::orders::{FromWorker, Orders, Part, Phase, Rules};
use super::player;
use super::rest;
use super::seat::End;
use super::socket::Socket;
use crate::bot::{Action, Factory};
use crate::history::{Clock, Disconnect, Event, PlayerId, ShardId, Time};

/// How often the load is adjusted and the shard's own lag is probed.
const TICK: Duration = Duration::from_millis(10);
/// How often records are sent. A second holds a whole number of these.
const BATCH_US: u64 = 200_000;
/// With this many dials under way in a process, no listen queue overflowed.
const DIALS: usize = 256;
/// A dial that takes longer than this stops holding back others: its server is in trouble.
const DIAL_TURN: Duration = Duration::from_millis(500);

/// What the players of one thread share.
pub struct Shard {
    pub clock: Clock,
    pub rules: Rules,
    pub bots: Box<dyn Factory>,
    pub dialler: Dialler,
    /// The one buffer that every bot writes its actions to.
    pub actions: Cell<Vec<Action>>,
    meter: RefCell<Meter>,
    door: RefCell<Door>,
    phase: watch::Sender<Phase>,
    gate: Rc<Gate>,
    /// Players in slots below this stay after a match.
    wanted: Cell<u64>,
    /// Under a held load, whether each slot has its player.
    filled: RefCell<Vec<bool>>,
    closing: RefCell<JoinSet<()>>,
    failure: RefCell<Option<String>>,
}

impl Shard {
    pub fn meter(&self) -> RefMut<'_, Meter> {
        self.meter.borrow_mut()
    }

    pub fn now(&self) -> Time {
        let now = self.clock.now();
        self.meter().advance(now);
        now
    }

    pub fn wants(&self, slot: u64) -> bool {
        slot < self.wanted.get()
    }

    pub fn is_playing(&self) -> bool {
        *self.phase.borrow() == Phase::Playing
    }

    pub fn vacate(&self, slot: u64) {
        if let Some(filled) = self.filled.borrow_mut().get_mut(slot as usize) {
            *filled = false;
        }
    }

    pub fn enter(&self) -> Option<Entrance> {
        self.door.borrow_mut().enter(self.rules.bot.seats)
    }

    pub fn until(&self, phase: Phase) -> impl Future<Output = ()> + use<> {
        let mut now = self.phase.subscribe();
        async move { drop(now.wait_for(|now| *now >= phase).await) }
    }

    /// Waits for leave to begin a try. The wait is ours, so it counts against no deadline.
    pub async fn turn(&self) -> Turn {
        self.now();
        self.meter().held_back += 1;
        let turn = self.gate.turn().await;
        self.now();
        self.meter().held_back -= 1;
        turn
    }

    /// Runs a dial within its deadline. A try's first dial holds its turn.
    pub async fn dial<T>(
        &self,
        turn: Option<Turn>,
        dial: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let _vigil = rest::Vigil::keep();
        let mut dial = pin!(dial);
        if let Some(_turn) = turn
            && let Ok(done) = timeout(DIAL_TURN, &mut dial).await
        {
            return done;
        }
        let timed_out = || Failure::Theirs(Disconnect::TimedOut("connecting".into()));
        (timeout(self.rules.silence, dial).await).unwrap_or_else(|_| Err(timed_out()))
    }

    pub fn close(&self, socket: Socket) {
        if *self.phase.borrow() < Phase::Aborted {
            self.closing.borrow_mut().spawn_local(socket.close());
        }
    }

    /// Stops the run for a fault in the bot, and gives the end of the try that met it.
    pub fn fail(&self, error: impl Display) -> End {
        let error = self.rules.secrets.scrub(&error.to_string());
        self.failure.borrow_mut().get_or_insert(error);
        End::Ours("the bot failed".into())
    }
}

/// Which players of the whole swarm are one shard's. They are dealt a match's worth at a time.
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

/// Keeps the number of players at what the orders ask.
struct Usher {
    shard: Rc<Shard>,
    share: Share,
    room: u64,
    players: JoinSet<()>,
    /// The slots below this have been started.
    started: u64,
    /// Under an arrival rate, the players due in the whole swarm so far.
    arrived: f64,
}

impl Usher {
    fn adjust(&mut self, orders: &Orders, now: Time, elapsed: Duration) {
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
        let mut filled = shard.filled.borrow_mut();
        for slot in self.started..wanted {
            if self.players.len() as u64 >= self.room {
                shard
                    .meter()
                    .short_of("room for more players; use more workers");
                break;
            }
            if !shard.rules.arrivals {
                let slots = filled.len().max(slot as usize + 1);
                filled.resize(slots, false);
                if std::mem::replace(&mut filled[slot as usize], true) {
                    continue;
                }
            }
            let player = player::live(shard.clone(), self.share.player(slot), slot);
            self.players.spawn_local(player);
        }
        self.started = wanted;
    }
}

/// Runs a shard on this thread until its players have gone home, or the worker has gone.
pub fn run(
    id: ShardId,
    part: &Part,
    clock: Clock,
    orders: watch::Receiver<Orders>,
    out: &mpsc::Sender<FromWorker>,
) -> Result<(), String> {
    let runtime = (Builder::new_current_thread().enable_all())
        .max_blocking_threads(4)
        .on_thread_park(rest::take)
        .build_local(LocalOptions::default())
        .map_err(|error| format!("cannot start a shard: {error}"))?;
    let rules = part.rules.clone();
    let bots = rules.bot.factory();
    let shard = Shard {
        clock,
        bots: bots.map_err(|error| rules.secrets.scrub(&error.to_string()))?,
        rules,
        dialler: Dialler::new(clock, id, budget::sources(part), part.rules.tls.clone()),
        actions: Cell::default(),
        meter: RefCell::new(Meter::new(id, clock.now())),
        door: RefCell::default(),
        phase: watch::Sender::default(),
        gate: Gate::new(DIALS.div_ceil(part.shards.len())),
        wanted: Cell::new(0),
        filled: RefCell::default(),
        closing: RefCell::default(),
        failure: RefCell::default(),
    };
    let alarm = out.clone();
    (shard.bots).watch(Box::new(move |error| {
        let _ = alarm.blocking_send(FromWorker::Failed(error.0));
    }));
    let usher = Usher {
        share: Share {
            shard: id.0.into(),
            shards: part.all_shards.into(),
            seats: part.rules.bot.seats.into(),
        },
        shard: Rc::new(shard),
        room: part.room,
        players: JoinSet::new(),
        started: 0,
        arrived: 0.0,
    };
    // As a task, the ticker waits its turn behind the players, and so feels their lag.
    let ticker = runtime.spawn_local(tick(usher, orders, out.clone()));
    let ended = runtime.block_on(ticker);
    runtime.shutdown_background();
    ended.map_err(|error| error.to_string())
}

async fn tick(
    mut usher: Usher,
    mut orders: watch::Receiver<Orders>,
    out: mpsc::Sender<FromWorker>,
) {
    let shard = usher.shard.clone();
    let mut last = shard.now();
    orders.mark_changed();
    loop {
        let due = Time((last + TICK).0.min((last.0 / BATCH_US + 1) * BATCH_US));
        tokio::time::sleep_until(shard.clock.instant(due).into()).await;
        let now = shard.now();
        shard.meter().ran(due);
        shard.meter().ticked();
        let inputs_per_s = shard.meter().sample.seated as f64 * shard.rules.bot.input_hz;
        rest::suit(inputs_per_s, shard.rules.longest_rest);
        shard.gate.adapt(now.since(due));
        let phase = {
            let orders = orders.borrow_and_update();
            if orders.has_changed() {
                shard.door.borrow_mut().set(&orders.door);
                (shard.phase).send_if_modified(|old| std::mem::replace(old, orders.phase) != *old);
            }
            usher.adjust(&orders, now, now.since(last));
            orders.phase
        };
        let gone_home = usher.players.is_empty() && shard.closing.borrow().is_empty();
        let failed = shard.failure.borrow().is_some();
        if failed || phase == Phase::Aborted || (phase > Phase::Playing && gone_home) {
            break;
        }
        if now.0 / 1_000_000 > last.0 / 1_000_000 {
            shard.meter().close_sample();
        }
        if now.0 / BATCH_US > last.0 / BATCH_US && !send(&shard, Event::Mark, &out).await {
            return;
        }
        last = now;
    }
    shard.phase.send_replace(Phase::Aborted);
    if let Some(error) = shard.failure.take() {
        let _ = out.send(FromWorker::Failed(error)).await;
    }
    usher.players.shutdown().await;
    shard.meter().close_sample();
    send(&shard, Event::ShardEnded, &out).await;
}

/// Sends the records so far, ending with `last`. False if the worker has gone.
async fn send(shard: &Shard, last: Event, out: &mpsc::Sender<FromWorker>) -> bool {
    shard.meter().record(last);
    let records = shard.meter().take_records();
    out.send(FromWorker::Batch(records)).await.is_ok()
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
