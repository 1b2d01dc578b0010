//! The local fleet: child processes, treated as a kubelet and a Deployment treat pods.
//!
//! Where the timing of Kubernetes varies, this fleet takes the worst case, so that a server that
//! passes here does not pass by luck.

mod autoscale;
mod cluster;
mod container;
mod http;
mod port;
pub mod preflight;
mod services;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

#[cfg(all(test, feature = "wasm"))]
pub use self::autoscale::Caller;
use self::autoscale::ScalingController;
use self::cluster::kubelet::{DIRECT_PERIOD, READY_PATH, START_GAP};
use self::cluster::{Cluster, State};
use self::container::Container;
use self::port::Port;
use self::services::Services;
use super::model::rollout::Strategy;
use super::model::{LEAST_NOTICE, PodState, Progress};
use super::procfs::Tree;
use super::{Error, Fleet, exec, first_few};
use crate::history::{PodName, Recorder};
use crate::protocol::QUEUE_PATH;
use crate::scenario::{Disruption, Local, Probe, Protocol, Rollout, Scenario, Text};

/// How long the first pods may take to turn ready, beyond their probe's initial delay.
const START_LIMIT: Duration = Duration::from_secs(60);
/// What a step allows for each wave of new pods to start, beyond the delays that the scenario gives.
const WAVE_ALLOWANCE: Duration = Duration::from_secs(10);
/// How often the controllers look again when nothing has happened, for what only time changes.
const TICK: Duration = Duration::from_millis(50);
const STOP_LIMIT: Duration = Duration::from_secs(10);

pub struct LocalFleet {
    cluster: Arc<Cluster>,
    matchmaker: Option<Arc<Container>>,
    services: Arc<Services>,
    endpoints: watch::Receiver<Vec<String>>,
    exec: exec::Context,
    scaling: Option<ScalingController>,
    /// Whether players go by an address that has yet to be seen to lead to these pods.
    url_unchecked: AtomicBool,
}

/// Whether players come by way of a proxy or a matchmaker of the user's, so that the connections
/// to each pod must be looked at. A UDP client of the user's own may have none to see.
fn is_indirect(scenario: &Scenario, spec: &Local) -> bool {
    let is_visible = spec.protocol != Protocol::Udp || scenario.bot.script.is_some();
    is_visible && (scenario.bot.url.is_some() || spec.services.iter().any(|it| it.entry))
}

/// What a test can see of a pod.
#[derive(Clone, Debug)]
pub struct PodView {
    pub name: PodName,
    pub address: SocketAddr,
    pub ready: bool,
}

impl LocalFleet {
    /// Starts nothing yet. Logs will go to the folder `pods` in `out`.
    pub fn new(scenario: &Scenario, recorder: Recorder, out: &Path) -> Result<Self, Error> {
        Self::with_program(scenario, recorder, out, &std::env::current_exe()?)
    }

    /// The same, for a caller that is not itself the drainproof binary, `program`.
    pub fn with_program(
        scenario: &Scenario,
        recorder: Recorder,
        out: &Path,
        program: &Path,
    ) -> Result<Self, Error> {
        let spec = scenario
            .local()
            .ok_or("the scenario has no `fleet.local`")?;
        let exec = exec::Context::with_program(scenario, out, program)?;
        let reference = preflight::needs_matchmaker(scenario, spec);
        let port = reference.then(Port::reserve).transpose()?;
        let scaling = ScalingController::new(scenario, &recorder)?;
        let matchmaker = port.as_ref().map(|port| port.address);
        let service_ports = services::reserve_ports(&spec.services)?;
        let cluster = Cluster::new(scenario, spec, matchmaker, &service_ports, &exec, recorder)?;
        let cluster = Arc::new(cluster);
        let entry = spec.services.iter().position(|service| service.entry);
        let endpoints = match &port {
            _ if let Some(entry) = entry => {
                watch::channel(vec![spec.protocol.url(service_ports[entry].address)]).1
            }
            Some(port) => watch::channel(vec![format!("ws://{}{QUEUE_PATH}", port.address)]).1,
            None => cluster.service.subscribe(),
        };
        let placing = Rollout {
            env: [(
                "PACKED".into(),
                Text(scenario.manifests.is_packed().to_string()),
            )]
            .into(),
            ..Rollout::default()
        };
        let matchmaker = |port| cluster.container("matchmaker", "matchmaker", &placing, port, &[]);
        Ok(Self {
            matchmaker: port.map(matchmaker).map(Arc::new),
            services: Arc::new(Services::new(&cluster, service_ports)?),
            cluster,
            endpoints,
            exec,
            scaling,
            url_unchecked: is_indirect(scenario, spec).into(),
        })
    }

    /// Asks for another count, as an autoscaler does, and does not wait for it.
    pub fn set_replicas(&self, replicas: u32) {
        self.cluster.change(|state| state.tier.autoscale(replicas));
    }

    pub fn pods(&self) -> Vec<PodView> {
        let state = self.cluster.state.borrow();
        let pods = state.pods().map(|(pod, runtime)| PodView {
            name: pod.id.name(),
            address: runtime.address,
            ready: pod.ready_since.is_some(),
        });
        pods.collect()
    }

    async fn start_matchmaker(&self, matchmaker: &Arc<Container>) -> Result<(), Error> {
        let mut process = matchmaker.start().await;
        while matchmaker.ask(&Probe::default(), READY_PATH).await.is_err() {
            if let Ok(exit) = timeout(DIRECT_PERIOD / 4, process.ended()).await {
                let how = exit.failure().unwrap_or_else(|| "exited".into());
                return Err(format!("the reference matchmaker {how}").into());
            }
        }
        let matchmaker = matchmaker.clone();
        self.cluster.spawn(async move {
            loop {
                let code = process.ended().await.code;
                tracing::warn!("the reference matchmaker exited with {code}; restarting it");
                sleep(Duration::from_secs(1)).await;
                process = matchmaker.start().await;
            }
        });
        Ok(())
    }

    async fn start_pods(&self) -> Result<(), Error> {
        if let Some(matchmaker) = &self.matchmaker {
            self.start_matchmaker(matchmaker).await?;
        }
        self.cluster.change(|state| state.running = true);
        let cluster = self.cluster.clone();
        self.cluster.spawn(async move {
            loop {
                sleep(TICK).await;
                cluster.change(|_| ());
            }
        });
        self.cluster.spawn(self.cluster.clone().watch_usage());
        if self.cluster.counts_connections {
            self.cluster.spawn(self.cluster.clone().watch_connections());
        }
        let exited = |state: &State| {
            let mut pods = state.runtimes.iter();
            pods.find_map(|(id, runtime)| Some((id.name(), runtime.last_exit.clone()?)))
        };
        self.until(|state| {
            state.tier.pods().iter().all(PodState::is_serving) || exited(state).is_some()
        })
        .await?;
        if let Some((name, exit)) = exited(&self.cluster.state.borrow()) {
            return Err(format!(
                "{name} {}\nThe server must stay in the foreground and listen on $PORT. \
                 Check `fleet.local.command`.{}",
                exit.summary(),
                exit.output(),
            )
            .into());
        }
        self.services.follow_pods().await?;
        self.cluster.mark_started();
        if let Some(scaling) = self.scaling.clone() {
            let matchmaker = self
                .matchmaker
                .as_ref()
                .map(|container| container.port.address);
            scaling.start(&self.cluster, matchmaker).await?;
        }
        Ok(())
    }

    async fn until(&self, mut condition: impl FnMut(&State) -> bool) -> Result<(), Error> {
        let mut changes = self.cluster.state.subscribe();
        let state = changes.wait_for(|state| state.error.is_some() || condition(state));
        match &state.await?.error {
            Some(why) => Err(why.clone().into()),
            None => Ok(()),
        }
    }

    /// What a deploy command needs to find the pods, as lists in one order, with spaces between.
    fn exec_env(&self) -> Vec<(String, String)> {
        let tree = Tree::read();
        let mut lists = ["POD_NAMES", "POD_PORTS", "POD_PIDS"].map(|key| (key, Vec::new()));
        for (&id, pod) in &self.cluster.state.borrow().runtimes {
            if let Some(main) = pod.supervisor.and_then(|pid| tree.children(pid).first()) {
                lists[0].1.push(id.name().to_string());
                lists[1].1.push(pod.address.port().to_string());
                lists[2].1.push(main.pid.to_string());
            }
        }
        let variables = lists.map(|(key, list)| (key.to_owned(), list.join(" ")));
        variables.into()
    }

    /// Fails if no player reaches these pods. The judge would otherwise take matches that are played
    /// on some other server for theirs.
    async fn require_players(&self) -> Result<(), Error> {
        let mut connections = self.cluster.connections().await?;
        let pods = &self.cluster.state.borrow().runtimes;
        if pods
            .values()
            .any(|pod| !connections.take(pod.address.port()).is_empty())
        {
            return Ok(());
        }
        Err(
            "no player is connected to a pod of `fleet.local`, so stopping one would test \
             nothing. Does `bot.url`, or the `entry` service, lead to another server? Remove it, or `fleet` and the steps \
             that act on pods"
                .into(),
        )
    }

    async fn carry_out(&self, step: &Disruption) -> Result<(), Error> {
        if step.removes_pods(self.replicas()) && self.url_unchecked.swap(false, Ordering::Relaxed) {
            self.require_players().await?;
        }
        match step {
            Disruption::Exec(command) => exec::run(command, self.variables(), &self.exec).await?,
            Disruption::DrainNode(_) => return Err("the local fleet has no nodes".into()),
            _ => {}
        }
        let mut progress = Progress::Exits(Vec::new());
        self.cluster
            .change(|state| progress = state.tier.begin(step, self.cluster.now()));
        self.until(|state| state.tier.is_done(&mut progress, self.cluster.now()))
            .await
    }
}

impl Fleet for LocalFleet {
    fn start(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            self.services.start().await?;
            let limit = START_LIMIT + self.cluster.spec.readiness.initial_delay.0;
            timeout(limit, self.start_pods()).await.map_err(|_| {
                format!(
                    "the local fleet was not ready after {limit:?}: {}. Check that the server \
                     listens on $PORT, and set `fleet.local.readiness` to what it answers. \
                     Its output is in {}",
                    self.waiting_for(),
                    self.cluster.log("session-1").display(),
                )
            })?
        })
    }

    fn endpoints(&self) -> watch::Receiver<Vec<String>> {
        self.endpoints.clone()
    }

    fn replicas(&self) -> u32 {
        self.cluster.state.borrow().tier.replicas()
    }

    fn disrupt<'a>(&'a self, step: &'a Disruption) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.carry_out(step))
    }

    fn timeout(&self, step: &Disruption) -> Duration {
        let spec = &self.cluster.spec;
        let probe = &spec.readiness;
        let wave = WAVE_ALLOWANCE
            + spec.startup_delay.0
            + spec.min_ready.0
            + probe.initial_delay.0
            + probe.period.0.saturating_mul(probe.successes);
        // Any step may have to see out a rollout that was not waited for.
        let replicas = match step {
            Disruption::Scale(to) => self.replicas().max(*to),
            _ => self.replicas(),
        };
        let (surge, unavailable) = Strategy::from(spec).bounds(replicas);
        let waves = replicas.div_ceil(surge.saturating_add(unavailable).max(1));
        let turns = self.cluster.state.borrow().tier.turns(step);
        let command = match step {
            Disruption::Exec(_) => exec::PATIENCE,
            _ => (self.scaling.as_ref()).map_or(Duration::ZERO, |scaling| scaling.extra_time(step)),
        };
        let starts = wave.saturating_mul(waves.max(turns)) + START_GAP * replicas;
        command + starts + (spec.grace.0 + LEAST_NOTICE) * turns
    }

    fn waiting_for(&self) -> String {
        let state = self.cluster.state.borrow();
        let waits = state.pods().filter_map(|(pod, runtime)| {
            let name = pod.id.name();
            if pod.terminating {
                return Some(format!("{name} is still stopping"));
            }
            Some(format!(
                "{name} is not ready: {}",
                runtime.unready.as_ref()?
            ))
        });
        let waits: Vec<_> = waits.collect();
        if waits.is_empty() {
            return match self.scaling {
                Some(_) => format!(
                    "every pod is ready, and the count stays at {}",
                    state.tier.replicas()
                ),
                None => "every pod is ready".into(),
            };
        }
        first_few(waits)
    }

    fn variables(&self) -> Vec<(String, String)> {
        [self.exec_env(), self.cluster.shared_env.clone()].concat()
    }

    fn failure(&self) -> BoxFuture<'_, String> {
        Box::pin(self.cluster.failure())
    }

    fn stop(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            self.cluster.stopped.cancel();
            self.services.stop().await;
            let ended = timeout(STOP_LIMIT, self.cluster.launcher.all_ended()).await;
            Ok(ended.map_err(|_| format!("some pods outlived SIGKILL by {STOP_LIMIT:?}"))?)
        })
    }
}
