//! A workload on a real cluster.
//!
//! A [`Target`] is found and checked without changing anything. The fleet made from it acts on
//! that workload alone, and stores how to undo each change before making it. It needs to reach
//! nothing but the API server.

mod api;
mod apps;
mod autoscaler;
mod change;
mod client;
mod clock;
mod kinds;
mod observer;
mod patch;
mod permissions;
mod pod;
mod pool;
mod preflight;
mod steps;
mod target;
#[cfg(test)]
mod tests;
mod tracker;
mod undo;
mod version;
mod view;
mod watches;
mod workers;
mod workload;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Error, Fleet, exec};
use crate::history::{Event, Recorder};
use crate::scenario::{self, Disruption, Scenario};
use api::Connection;
use clock::ClusterClock;
use observer::Observer;
use pool::{Inventory, Pool};
use tracker::Tracker;
use undo::Undo;
use view::View;
use watches::Watches;
use workload::Workload;

pub use target::Target;
pub use workers::{Unreachable, WorkerPod};

/// A kubelet reports an exit a second or two late. If we stopped looking at once, a server that
/// crashed under the last matches would seem to have outlived them.
const EXIT_REPORT_DELAY: Duration = Duration::from_secs(3);
/// For the last observations to reach the history.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);
/// A wait that lasts this long is explained.
const EXPLAIN_AFTER: Duration = Duration::from_secs(5);

pub struct KubernetesFleet {
    target: Target,
    observer: Observer,
    view: Arc<watch::Sender<View>>,
    /// Ends the observer, and whatever else was spawned.
    tasks: DropGuard,
    pool: Option<Arc<Pool>>,
    /// Whether a `scale` step has taken the count out of the autoscaler's hands.
    pinned: Arc<AtomicBool>,
    undo: Undo,
    /// Empty, unless players are seated by allocation: otherwise the scenario says where they go.
    endpoints: watch::Sender<Vec<String>>,
    exec: exec::Context,
    out: PathBuf,
}

impl KubernetesFleet {
    /// `out` is the run's folder.
    pub fn new(
        target: Target,
        scenario: &Scenario,
        recorder: Recorder,
        out: &Path,
    ) -> Result<Self, Error> {
        let clock = ClusterClock::new(recorder.clock().now(), jiff::Timestamp::now());
        let view = View::new(Tracker::new(&target.game, clock), target.found.clone());
        let view = Arc::new(watch::Sender::new(view));
        let watches = Watches::new(recorder.clone());
        let pool = |platform| Pool {
            platform,
            workload: target.workload.clone(),
            object: target.object.clone(),
            how: target.allocation.clone().unwrap_or_default(),
            inventory: watch::Sender::new(Inventory::new(&target.workload)),
            recorder: recorder.clone(),
            watches: watches.clone(),
        };
        Ok(Self {
            undo: Undo::new(target.workload.clone()),
            pool: target.platform.map(pool).map(Arc::new),
            pinned: Arc::default(),
            observer: Observer {
                workload: target.workload.clone(),
                game: target.game.clone(),
                view: view.clone(),
                recorder,
                watches,
                secrets: scenario.secrets.clone(),
                versions: Arc::default(),
            },
            target,
            view,
            tasks: CancellationToken::new().drop_guard(),
            endpoints: watch::Sender::default(),
            exec: exec::Context::new(scenario, out)?,
            out: out.to_owned(),
        })
    }

    /// Starts the worker pods, if the scenario has any, and returns when they all run.
    pub async fn start_workers(&self) -> Result<Vec<WorkerPod>, Error> {
        let Some(workers) = &self.target.workers else {
            return Ok(Vec::new());
        };
        workers.start().await
    }

    async fn until(&self, condition: impl FnMut(&View) -> bool) {
        // It fails only when the sender is gone, and we hold that.
        let _ = self.view.subscribe().wait_for(condition).await;
    }

    fn blocker(&self, subject: String) -> Blocker<'_> {
        let view = &self.view;
        Blocker { view, subject }
    }

    /// Runs `task` until `stop`.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.tasks.token().clone().run_until_cancelled_owned(task));
    }

    /// Records each count that the autoscaler chooses, for as long as the future is polled.
    fn record_decisions(&self) -> impl Future<Output = ()> + use<> {
        let owner = self.target.autoscaler.as_ref().map(ToString::to_string);
        let (mut view, pinned) = (self.view.subscribe(), self.pinned.clone());
        let recorder = self.observer.recorder.clone();
        async move {
            let Some(reason) = owner else { return };
            let mut from = view.borrow().workload.replicas;
            while view.changed().await.is_ok() {
                let to = view.borrow_and_update().workload.replicas;
                if to != from && !pinned.load(Ordering::Relaxed) {
                    let reason = reason.clone();
                    recorder.event(Event::Scaled { from, to, reason });
                }
                from = to;
            }
        }
    }

    async fn settle(&self) -> Result<(), Error> {
        let target = &self.target;
        tracing::info!("testing {target}");
        self.spawn(self.observer.clone().run());
        self.spawn(self.record_decisions());

        let deadline = target::START_UP + target.found.grace();
        let settled_within = |limit| timeout(limit, self.until(View::is_settled));
        if settled_within(EXPLAIN_AFTER).await.is_err() {
            tracing::info!("waiting for {}: {}", target.workload, self.waiting_for());
            if settled_within(deadline).await.is_err() {
                let (workload, why) = (&target.workload, self.waiting_for());
                return Err(format!("{workload} was not ready within {deadline:?}: {why}").into());
            }
        }
        if let Some(pool) = &self.pool {
            self.open_pool(pool).await?;
        }
        self.view.send_modify(|view| {
            view.tracker.forget_departed();
            view.recording = true;
        });
        self.until(View::is_recorded).await;
        if target.workers.is_some() || !target.steps.is_empty() {
            let command = &target.undo_command;
            tracing::info!("if this run is killed, put the cluster back with: {command}");
        }
        Ok(())
    }

    async fn put_back(&self) -> Result<(), Error> {
        if self.view.borrow().recording {
            sleep(EXIT_REPORT_DELAY).await;
        }
        let _ = timeout(FLUSH_DEADLINE, self.until(View::is_recorded)).await;
        self.tasks.token().cancel();
        self.observer.watches.finish();
        let remove_workers = async {
            match &self.target.workers {
                Some(workers) => workers.remove().await,
                None => Ok(()),
            }
        };
        let (removed, reverted) = tokio::join!(remove_workers, self.undo.revert_all());
        reverted.map_err(Error::from).and(removed).map_err(|why| {
            let command = &self.target.undo_command;
            format!("the cluster could not be put back as it was ({why}). Finish with: {command}")
                .into()
        })
    }
}

/// Puts back what an interrupted run changed, removes its workers, and says what it did.
pub async fn undo(section: &scenario::Kubernetes) -> Result<Vec<String>, Error> {
    let (kind, _) = kinds::named(section)?;
    let workload = Workload::new(kind, section, Connection::open(section).await?.client);
    let removed = workers::remove_strays(&workload, section.workers_namespace()).await;
    let mut undo = Undo::new(workload.clone());
    undo.adopt(&workload.read().await?)?;
    let reverted = undo.revert_all().await;
    let reverted = reverted.map_err(|why| format!("not all could be put back: {why}"))?;
    Ok([reverted, removed?].concat())
}

/// Something that a step waits for, which `waiting_for` shows until it is cleared. It stays when
/// dropped, so that a step that has timed out can still be explained.
struct Blocker<'a> {
    view: &'a watch::Sender<View>,
    subject: String,
}

impl Blocker<'_> {
    fn set(&self, why: impl Display) {
        self.view.send_modify(|view| {
            view.blockers.insert(self.subject.clone(), why.to_string());
        });
    }

    fn clear(self) {
        self.view
            .send_if_modified(|view| view.blockers.remove(&self.subject).is_some());
    }
}

impl Fleet for KubernetesFleet {
    fn start(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.settle())
    }

    fn endpoints(&self) -> watch::Receiver<Vec<String>> {
        self.endpoints.subscribe()
    }

    fn replicas(&self) -> u32 {
        let size = |pool: &Arc<Pool>| Some(pool.inventory.borrow().current()?.size);
        let build = self.pool.as_ref().and_then(size);
        build.unwrap_or_else(|| self.view.borrow().workload.replicas)
    }

    fn disrupt<'a>(&'a self, step: &'a Disruption) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async { steps::of(step).run(self).await })
    }

    fn timeout(&self, step: &Disruption) -> Duration {
        steps::of(step).timeout(&self.target, self.replicas())
    }

    fn waiting_for(&self) -> String {
        let unseen = self.observer.watches.failure();
        unseen.unwrap_or_else(|| self.view.borrow().waiting_for())
    }

    fn stop(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.put_back())
    }
}
