//! A workload on a real cluster.
//!
//! A [`Target`] is found and checked without changing anything. The fleet made from it acts on
//! that workload alone, and notes how to undo each change before making it. It needs to reach
//! nothing but the API server.

mod access;
mod api;
mod apps;
mod autoscaler;
mod calendar;
mod change;
mod observer;
mod pod;
mod pool;
mod steps;
mod target;
#[cfg(test)]
mod tests;
mod tracker;
mod view;
mod workers;
mod workload;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Error, Fleet, exec};
use crate::history::{Event, Recorder};
use crate::scenario::{Disruption, Scenario};
use api::{insist, unless_gone};
use calendar::Calendar;
use change::Change;
use observer::Observer;
use pool::Pool;
use tracker::Tracker;
use view::View;

pub use target::Target;
pub use workers::{Unreachable, WorkerPod};

/// A kubelet reports an exit a second or two late. If we stopped looking at once, a server that
/// crashed under the last matches would seem to have outlived them.
const LAST_REPORTS: Duration = Duration::from_secs(3);
/// For the last sightings to reach the history.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);
/// How long an API server that is away may hold up the end of a run.
const UNDO_DEADLINE: Duration = Duration::from_secs(20);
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
    /// What `stop` has to put back.
    owed: Mutex<Vec<Change>>,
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
        Ok(Self {
            pool: Pool::new(&target, recorder.clone()),
            pinned: Arc::default(),
            observer: Observer {
                client: target.connection.client.clone(),
                workload: target.workload.clone(),
                game: target.game.clone(),
                view: view.clone(),
                recorder,
                secrets: scenario.secrets.clone(),
            },
            target,
            view,
            observing: Mutex::default(),
            owed: Mutex::default(),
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
        self.owe(crew.removal());
        crew.start().await
    }

    fn owe(&self, change: Change) {
        let mut owed = self.owed.lock().unwrap_or_else(PoisonError::into_inner);
        if !owed.contains(&change) {
            owed.push(change);
        }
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
        let commands = target.undo_commands();
        if !commands.is_empty() {
            tracing::info!(
                "if this run is killed, undo its changes with: {}",
                commands.join("; ")
            );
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
        if let Some(from) = self.view.borrow().unseen_since {
            self.observer.recorder.event(Event::FleetUnseen { from });
        }
        let owed = std::mem::take(&mut *self.owed.lock().unwrap_or_else(PoisonError::into_inner));
        let failures = join_all(owed.iter().map(async |change| {
            let attempt = insist(|| change.make(&self.target), |_| ());
            let why = match timeout(UNDO_DEADLINE, attempt).await {
                Ok(outcome) => unless_gone(outcome).err()?.to_string(),
                Err(_) => format!("no success within {UNDO_DEADLINE:?}"),
            };
            Some(format!("\n  {}  # {why}", change.command(&self.target)))
        }));
        match failures.await.into_iter().flatten().collect::<String>() {
            left if left.is_empty() => Ok(()),
            left => Err(
                format!("the cluster could not be put back as it was; finish with:{left}").into(),
            ),
        }
    }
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
        self.view.borrow().waiting_for()
    }

    fn stop(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.put_back())
    }
}
