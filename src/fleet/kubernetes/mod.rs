//! A workload on a real cluster.
//!
//! A [`Target`] is found and checked without changing anything. The fleet made from it acts on
//! that workload alone, and stores how to undo each change before making it. It needs to reach
//! nothing but the API server.

mod access;
mod api;
mod apps;
mod autoscaler;
mod calendar;
mod change;
mod client;
mod observer;
mod patch;
mod pod;
mod pool;
mod steps;
mod target;
#[cfg(test)]
mod tests;
mod tracker;
mod undo;
mod view;
mod watches;
mod workers;
mod workload;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Error, Fleet, exec};
use crate::history::Recorder;
use crate::scenario::{self, Disruption, Scenario};
use api::Connection;
use calendar::Calendar;
use observer::Observer;
use pool::Pool;
use tracker::Tracker;
use undo::Undo;
use view::View;
use watches::Watches;
use workload::Workload;

pub use target::Target;
pub use workers::{Unreachable, WorkerPod};

/// A kubelet reports an exit a second or two late. If we stopped looking at once, a server that
/// crashed under the last matches would seem to have outlived them.
const LAST_REPORTS: Duration = Duration::from_secs(3);
/// For the last sightings to reach the history.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);
/// A wait that lasts this long is explained.
const EXPLAIN_AFTER: Duration = Duration::from_secs(5);

pub struct KubernetesFleet {
    target: Target,
    observer: Observer,
    view: Arc<watch::Sender<View>>,
    /// Ends the observer, and whatever else was spawned.
    observing: Mutex<Vec<DropGuard>>,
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
        let calendar = Calendar::new(recorder.clock().now(), jiff::Timestamp::now());
        let view = View::new(Tracker::new(&target.game, calendar), target.found.clone());
        let view = Arc::new(watch::Sender::new(view));
        let watches = Watches::new(recorder.clone());
        Ok(Self {
            undo: Undo::new(target.connection.client.clone(), target.workload.clone()),
            pool: Pool::new(&target, recorder.clone(), watches.clone()),
            pinned: Arc::default(),
            observer: Observer {
                client: target.connection.client.clone(),
                workload: target.workload.clone(),
                game: target.game.clone(),
                view: view.clone(),
                recorder,
                watches,
                secrets: scenario.secrets.clone(),
            },
            target,
            view,
            observing: Mutex::default(),
            endpoints: watch::Sender::default(),
            exec: exec::Context::new(scenario, out)?,
            out: out.to_owned(),
        })
    }

    /// Starts the worker pods, if the scenario has any, and returns when they all run.
    pub async fn start_workers(&self) -> Result<Vec<WorkerPod>, Error> {
        let Some(crew) = &self.target.crew else {
            return Ok(Vec::new());
        };
        crew.start().await
    }

    async fn until(&self, condition: impl FnMut(&View) -> bool) {
        // It fails only when the sender is gone, and we hold that.
        let _ = self.view.subscribe().wait_for(condition).await;
    }

    fn obstacle(&self, subject: String) -> Obstacle<'_> {
        let view = &self.view;
        Obstacle { view, subject }
    }

    /// Runs `task` until `stop`.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let guard = CancellationToken::new();
        tokio::spawn((guard.clone()).run_until_cancelled_owned(task));
        let mut guards = self
            .observing
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        guards.push(guard.drop_guard());
    }

    async fn settle(&self) -> Result<(), Error> {
        let target = &self.target;
        tracing::info!("testing {}", target.headline());
        self.spawn(self.observer.clone().run());
        self.spawn(self.record_decisions());

        let deadline = target::START_UP + target.found.grace();
        if timeout(EXPLAIN_AFTER, self.until(View::is_settled))
            .await
            .is_err()
        {
            tracing::info!("waiting for {}: {}", target.workload, self.waiting_for());
            timeout(deadline, self.until(View::is_settled))
                .await
                .map_err(|_| {
                    format!(
                        "{} was not ready within {deadline:?}: {}",
                        target.workload,
                        self.waiting_for()
                    )
                })?;
        }
        if let Some(pool) = &self.pool {
            self.open_pool(pool).await?;
        }
        self.view.send_modify(|view| {
            view.tracker.forget_departed();
            view.recording = true;
        });
        self.until(View::is_recorded).await;
        if target.crew.is_some() || !target.steps.is_empty() {
            let command = &target.undo_command;
            tracing::info!("if this run is killed, put the cluster back with: {command}");
        }
        Ok(())
    }

    async fn put_back(&self) -> Result<(), Error> {
        if self.view.borrow().recording {
            sleep(LAST_REPORTS).await;
        }
        let _ = timeout(FLUSH_DEADLINE, self.until(View::is_recorded)).await;
        self.observing
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clear();
        self.observer.watches.finish();
        let remove_workers = async {
            match &self.target.crew {
                Some(crew) => crew.remove().await,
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
    let connection = Connection::open(section).await?;
    let (workload, client) = (Workload::named(section, &connection)?, connection.client);
    let removed = workers::remove_strays(&client, &workload, section.workers_namespace()).await;
    let mut undo = Undo::new(client, workload.clone());
    undo.adopt(&workload.read().await?)?;
    let reverted = undo.revert_all().await;
    let reverted = reverted.map_err(|why| format!("not all could be put back: {why}"))?;
    Ok([reverted, removed?].concat())
}

/// Something that a step waits for, which `waiting_for` shows until it is cleared. Dropping it
/// clears nothing, as a step that is given up must still be explained.
struct Obstacle<'a> {
    view: &'a watch::Sender<View>,
    subject: String,
}

impl Obstacle<'_> {
    fn is(&self, why: impl Display) {
        self.view.send_modify(|view| {
            view.obstacles.insert(self.subject.clone(), why.to_string());
        });
    }

    fn clear(self) {
        (self.view).send_if_modified(|view| view.obstacles.remove(&self.subject).is_some());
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
        let build = self.pool.as_ref().and_then(|pool| pool.build_size());
        build.unwrap_or_else(|| self.view.borrow().shape.replicas)
    }

    fn disrupt<'a>(&'a self, step: &'a Disruption) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.carry_out(step))
    }

    fn timeout(&self, step: &Disruption) -> Duration {
        self.target.patience(step, self.replicas())
    }

    fn waiting_for(&self) -> String {
        let unseen = self.observer.watches.failure();
        unseen.unwrap_or_else(|| self.view.borrow().waiting_for())
    }

    fn stop(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.put_back())
    }
}
