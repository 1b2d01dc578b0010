//! Workloads on a real cluster.
//!
//! A [`Cluster`] is found and checked without changing anything. The fleet made from it acts on
//! the named workloads alone, and stores how to undo each change before making it. It needs to
//! reach nothing but the API server.

mod api;
mod apps;
mod autoscaler;
mod change;
mod client;
mod clock;
mod custom;
mod kinds;
mod observer;
mod patch;
mod permissions;
mod pod;
mod pool;
mod preflight;
mod quota;
mod services;
mod steps;
mod target;
#[cfg(test)]
mod tests;
mod tracker;
mod undo;
mod usage;
mod version;
mod view;
mod watches;
mod workers;
mod workload;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all, try_join_all};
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
use target::Target;
use tracker::Tracker;
use undo::Undo;
use view::View;
use watches::Watches;
use workers::WorkerJob;

pub use preflight::Cluster;
pub use workers::{Unreachable, WorkerPod};

/// A kubelet reports an exit a second or two late. If we stopped looking at once, a server that
/// crashed under the last matches would seem to have outlived them.
const EXIT_REPORT_DELAY: Duration = Duration::from_secs(3);
/// For the last observations to reach the history.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);
/// A wait that lasts this long is explained.
const EXPLAIN_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct KubernetesFleet {
    /// In the scenario's order. There is at least one.
    workloads: Arc<[WorkloadFleet]>,
    /// The position of the one that a step has named.
    aim: Option<usize>,
    section: scenario::Kubernetes,
    workers: Option<Arc<WorkerJob>>,
    /// The command that puts back what the run changes, if it changes anything.
    undo_command: Option<String>,
    /// What aims a command of the user's at the cluster.
    variables: Vec<(String, String)>,
    exec: exec::Context,
}

/// One workload, and what is known of its pods.
struct WorkloadFleet {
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
}

impl KubernetesFleet {
    /// `out` is the run's folder.
    pub fn new(
        cluster: Cluster,
        scenario: &Scenario,
        recorder: Recorder,
        out: &Path,
    ) -> Result<Self, Error> {
        let changes = cluster.workers.is_some() || cluster.changes_anything();
        let namespace = &cluster.section.namespace;
        let watch = |target| WorkloadFleet::new(target, scenario, recorder.clone());
        Ok(Self {
            variables: cluster.connection.kubeconfig_env(namespace, out)?,
            workloads: cluster.targets.into_iter().map(watch).collect(),
            aim: None,
            section: cluster.section,
            workers: cluster.workers.map(Arc::new),
            undo_command: changes.then_some(cluster.undo_command),
            exec: exec::Context::new(scenario, out)?,
        })
    }

    /// Starts the worker pods, if the scenario has any, and returns when they all run.
    pub async fn start_workers(&self) -> Result<Vec<WorkerPod>, Error> {
        let Some(workers) = &self.workers else {
            return Ok(Vec::new());
        };
        workers.start().await
    }

    /// The workload that a step acts on.
    fn aimed(&self) -> &WorkloadFleet {
        &self.chosen()[0]
    }

    /// The workload that a step names, or else all of them.
    fn chosen(&self) -> &[WorkloadFleet] {
        self.aim
            .map_or(&self.workloads, |at| &self.workloads[at..=at])
    }

    async fn settle(&self) -> Result<(), Error> {
        try_join_all(self.workloads.iter().map(WorkloadFleet::settle)).await?;
        if let Some(command) = &self.undo_command {
            tracing::info!("if this run is killed, put the cluster back with: {command}");
        }
        Ok(())
    }

    async fn put_back(&self) -> Result<(), Error> {
        join_all(self.workloads.iter().map(WorkloadFleet::stop_watching)).await;
        let remove_workers = async {
            match &self.workers {
                Some(workers) => workers.remove().await,
                None => Ok(()),
            }
        };
        let revert = join_all(self.workloads.iter().map(|it| it.undo.revert_all()));
        let (removed, reverted) = tokio::join!(remove_workers, revert);
        let reverted: Result<Vec<_>, _> = reverted.into_iter().collect();
        reverted.map_err(Error::from).and(removed).map_err(|why| {
            let command = self.undo_command.as_deref().unwrap_or_default();
            format!("the cluster could not be put back as it was ({why}). Finish with: {command}")
                .into()
        })
    }
}

impl WorkloadFleet {
    fn new(target: Target, scenario: &Scenario, recorder: Recorder) -> Self {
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
        Self {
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
                services: target.services.clone(),
            },
            target,
            view,
            tasks: CancellationToken::new().drop_guard(),
            endpoints: watch::Sender::default(),
        }
    }

    fn replicas(&self) -> u32 {
        let size = |pool: &Arc<Pool>| Some(pool.inventory.borrow().current()?.size);
        let build = self.pool.as_ref().and_then(size);
        build.unwrap_or_else(|| self.view.borrow().replicas())
    }

    fn waiting_for(&self) -> String {
        let unseen = self.observer.watches.failure();
        unseen.unwrap_or_else(|| self.view.borrow().waiting_for())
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
        let place = target.connection.place(&target.workload.namespace);
        tracing::info!("testing {target} in {place}");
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
        Ok(())
    }

    async fn stop_watching(&self) {
        if self.view.borrow().recording {
            sleep(EXIT_REPORT_DELAY).await;
        }
        let _ = timeout(FLUSH_DEADLINE, self.until(View::is_recorded)).await;
        self.tasks.token().cancel();
        self.observer.watches.finish();
    }
}

/// Puts back what an interrupted run changed, removes its workers, and says what it did.
pub async fn undo(section: &scenario::Kubernetes) -> Result<Vec<String>, Error> {
    let client = Connection::open(section).await?.client;
    let workloads = kinds::find_all(section, &client).await?;
    let removed = workers::remove_strays(&workloads[0].0, section.workers_namespace()).await;
    let mut done = Vec::new();
    for (workload, _) in workloads {
        // One that the run deleted took its record with it.
        let Some(object) = workload.read_if_there().await? else {
            done.push(format!("{workload}: not found"));
            continue;
        };
        let mut undo = Undo::new(workload);
        undo.adopt(&object)?;
        let reverted = undo.revert_all().await;
        done.extend(reverted.map_err(|why| format!("not all could be put back: {why}"))?);
    }
    Ok([done, removed?].concat())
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
        self.workloads[0].endpoints.subscribe()
    }

    fn aimed_at(&self, workload: &str) -> Option<Box<dyn Fleet>> {
        let aim = Some(self.section.position(workload)?);
        Some(Box::new(Self {
            aim,
            ..self.clone()
        }))
    }

    fn replicas(&self) -> u32 {
        self.aimed().replicas()
    }

    fn disrupt<'a>(&'a self, step: &'a Disruption) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async { steps::of(step).run(self).await })
    }

    fn timeout(&self, step: &Disruption) -> Duration {
        let step = steps::of(step);
        let touched = if step.reaches_all() {
            &self.workloads
        } else {
            &self.chosen()[..1]
        };
        let of = |it: &WorkloadFleet| step.timeout(&it.target, it.replicas());
        touched.iter().map(of).max().unwrap_or_default()
    }

    fn waiting_for(&self) -> String {
        let is_busy = |it: &&WorkloadFleet| {
            let view = it.view.borrow();
            !view.blockers.is_empty() || !view.is_settled()
        };
        let busy = self.workloads.iter().find(is_busy);
        busy.unwrap_or(self.aimed()).waiting_for()
    }

    fn variables(&self) -> Vec<(String, String)> {
        self.variables.clone()
    }

    fn stop(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.put_back())
    }
}
