//! A shard's thread: its runtime, and the tick that applies orders and sends records.

use std::rc::Rc;
use std::time::Duration;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, watch};

use super::coalesce;
use super::messages::{Assignment, FromWorker, Orders, Phase};
use super::shard::Shard;
use super::spawner::Spawner;
use crate::bot;
use crate::history::{Clock, Event, ShardId, Time};

/// How often the load is adjusted and the shard's own lag is probed.
const TICK: Duration = Duration::from_millis(10);
/// How often records are sent. A second holds a whole number of these.
const BATCH_US: u64 = 200_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start a shard: {0}")]
    Runtime(#[from] std::io::Error),
    #[error(transparent)]
    Bot(#[from] bot::Error),
    #[error(transparent)]
    Panic(#[from] tokio::task::JoinError),
}

/// Runs a shard on this thread until its players have gone home, or the worker has gone.
pub fn run(
    id: ShardId,
    assignment: &Assignment,
    clock: Clock,
    orders: watch::Receiver<Orders>,
    out: &mpsc::Sender<FromWorker>,
) -> Result<(), Error> {
    let runtime = (Builder::new_current_thread().enable_all())
        .max_blocking_threads(4)
        .on_thread_park(coalesce::pause)
        .build_local(LocalOptions::default())?;
    let shard = Rc::new(Shard::new(id, assignment, clock)?);
    let alarm = out.clone();
    shard.bots.watch(Box::new(move |error| {
        let _ = alarm.blocking_send(FromWorker::Failed(error.0));
    }));
    let spawner = Spawner::new(shard.clone(), id, assignment)?;
    // As a task, the ticker waits its turn behind the players, and so feels their lag.
    let ticker = runtime.spawn_local(tick(shard, spawner, orders, out.clone()));
    let ended = runtime.block_on(ticker);
    runtime.shutdown_background();
    Ok(ended?)
}

async fn tick(
    shard: Rc<Shard>,
    mut spawner: Spawner,
    mut orders: watch::Receiver<Orders>,
    out: mpsc::Sender<FromWorker>,
) {
    let mut last = shard.now();
    orders.mark_changed();
    loop {
        let due = Time((last + TICK).0.min((last.0 / BATCH_US + 1) * BATCH_US));
        tokio::time::sleep_until(shard.clock.instant(due).into()).await;
        let now = shard.now();
        shard.meter().ran(due);
        shard.meter().ticked();
        let inputs_per_s = shard.meter().sample.seated as f64 * shard.rules.bot.input_hz;
        coalesce::adapt(inputs_per_s, shard.rules.longest_pause);
        shard.dial_limit.adapt(now.since(due));
        let phase = {
            let orders = orders.borrow_and_update();
            if orders.has_changed() {
                shard.follow(&orders);
            }
            spawner.adjust(&orders, now, now.since(last));
            orders.phase
        };
        let gone_home = spawner.players.is_empty() && shard.closing.borrow().is_empty();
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
    spawner.players.shutdown().await;
    shard.meter().close_sample();
    send(&shard, Event::ShardEnded, &out).await;
}

/// Sends the records so far, ending with `last`. False if the worker has gone.
async fn send(shard: &Shard, last: Event, out: &mpsc::Sender<FromWorker>) -> bool {
    shard.meter().record(last);
    let records = shard.meter().take_records();
    out.send(FromWorker::Batch(records)).await.is_ok()
}
