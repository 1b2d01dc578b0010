//! The local fleet's control plane: the model of the tier, each pod's process, and the Service.
//!
//! Every change goes through [`Cluster::change`], which lets the model react before the lock is
//! released. Each pod's own life is a task in `kubelet`.

pub mod kubelet;
mod usage;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::kubelet::Kubelet;
use self::usage::Peers;
use super::container::Container;
use super::port::Port;
use crate::fleet::model::{PodId, PodState, Stop, Tier};
use crate::fleet::process::{Launcher, OWN_NAME, expand};
use crate::fleet::supervisor::Exit;
use crate::fleet::{Error, exec};
use crate::history::{PodEvent, PodExit, Recorder, Time};
use crate::scenario::{Action, Local, Rollout, Scenario, Step};

/// What a pod has beyond the model's state of it.
pub struct Runtime {
    pub address: SocketAddr,
    /// All its ports, by their variables.
    pub ports: BTreeMap<String, u16>,
    /// The supervisor of its container, while that runs.
    pub supervisor: Option<u32>,
    /// Why it is not ready, when it is not.
    pub unready: Option<String>,
    /// How its container last ended.
    pub last_exit: Option<Exit>,
    pub cpu_cores: f64,
    cpu_used: (Time, Duration),
    /// The shell or script runner that would get SIGTERM in place of the server.
    wrapper: Option<&'static str>,
    peers: Peers,
    in_service: bool,
    stop: watch::Sender<Option<Stop>>,
}

pub struct State {
    pub tier: Tier,
    pub runtimes: BTreeMap<PodId, Runtime>,
    /// A failure of our own, after which no pod is made.
    pub error: Option<String>,
    pub running: bool,
    /// Changes that have yet to reach the Service: when they do, and whether the address joins.
    pending_routes: VecDeque<(Time, SocketAddr, bool)>,
}

pub struct Cluster {
    pub spec: Local,
    /// Whether players come by way of something else, so that only connections show where they are.
    pub counts_connections: bool,
    /// The variables that every pod gets beside its own.
    pub shared_env: Vec<(String, String)>,
    pub state: watch::Sender<State>,
    /// The URLs of the pods that the Service routes to.
    pub service: watch::Sender<Vec<String>>,
    pub stopped: CancellationToken,
    pub launcher: Launcher,
    /// Held by the pod that is next to start.
    next_to_start: tokio::sync::Mutex<()>,
    recorder: Recorder,
    logs: PathBuf,
    http: reqwest::Client,
    starting: AtomicBool,
}

impl State {
    pub fn pods(&self) -> impl Iterator<Item = (&PodState, &Runtime)> {
        let pods = self.tier.pods().iter();
        pods.filter_map(|pod| Some((pod, self.runtimes.get(&pod.id)?)))
    }
}

impl Cluster {
    pub fn new(
        scenario: &Scenario,
        spec: &Local,
        matchmaker: Option<SocketAddr>,
        service_ports: &[Port],
        exec: &exec::Context,
        recorder: Recorder,
    ) -> Result<Self, Error> {
        let logs = exec.out.join("pods");
        std::fs::create_dir_all(&logs)
            .map_err(|error| format!("cannot create {}: {error}", logs.display()))?;
        let url = matchmaker.map(|address| ("MATCHMAKER_URL".into(), format!("ws://{address}")));
        let capacity = spec.capacity.map(|it| ("CAPACITY".into(), it.to_string()));
        let services = spec.services.iter().zip(service_ports);
        let services = services.map(|(it, port)| (it.variable(), port.address.port().to_string()));
        let tier = Tier::new(spec, spec.replicas, scenario.manifests.controller());
        let state = State {
            tier,
            runtimes: BTreeMap::new(),
            error: None,
            running: false,
            pending_routes: VecDeque::new(),
        };
        let disrupts = |step: &Step| matches!(step.action, Action::Disrupt(_));
        Ok(Self {
            spec: spec.clone(),
            counts_connections: super::is_indirect(scenario, spec)
                && scenario.steps.iter().any(disrupts),
            shared_env: url.into_iter().chain(capacity).chain(services).collect(),
            state: watch::Sender::new(state),
            service: watch::Sender::default(),
            stopped: CancellationToken::new(),
            launcher: exec.launcher.clone(),
            next_to_start: tokio::sync::Mutex::default(),
            recorder,
            logs,
            http: super::http::client()?,
            starting: AtomicBool::new(true),
        })
    }

    pub fn now(&self) -> Time {
        self.recorder.clock().now()
    }

    /// Whether the first pods are still coming up.
    pub fn is_starting(&self) -> bool {
        self.starting.load(Ordering::Relaxed)
    }

    pub fn mark_started(&self) {
        self.starting.store(false, Ordering::Relaxed);
    }

    /// Runs `task` until the fleet stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Ends the run with an error that is not the pods'.
    pub fn fail(self: &Arc<Self>, why: String) {
        self.change(|state| _ = state.error.get_or_insert(why));
    }

    pub async fn failure(&self) -> String {
        let mut changes = self.state.subscribe();
        let state = changes.wait_for(|state| state.error.is_some()).await;
        state
            .ok()
            .and_then(|it| it.error.clone())
            .unwrap_or_default()
    }

    pub fn routes_to(&self, address: SocketAddr) -> bool {
        let end = format!("//{address}");
        self.service.borrow().iter().any(|url| url.ends_with(&end))
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }

    /// With no command in `template`, it runs `subcommand` of the reference tier.
    pub fn container(
        &self,
        name: &str,
        subcommand: &str,
        template: &Rollout,
        port: Port,
        more_env: &[(String, String)],
    ) -> Container {
        let address = port.address;
        let own = [
            ("HOST", address.ip().to_string()),
            ("PORT", address.port().to_string()),
            ("POD_IP", address.ip().to_string()),
            ("POD_NAME", name.to_owned()),
        ];
        let mut env = Vec::from(own.map(|(key, value)| (key.to_owned(), value)));
        env.extend(self.shared_env.iter().chain(more_env).cloned());
        let given = template.env.iter();
        let given = Vec::from_iter(given.map(|(key, value)| (key.clone(), expand(&value.0, &env))));
        env.extend(given);
        env.extend(
            template
                .fault
                .map(|fault| ("FAULT".into(), fault.to_string())),
        );
        let reference = || vec![OWN_NAME.into(), subcommand.into()];
        Container {
            port,
            more_ports: BTreeMap::new(),
            command: template.command.clone().unwrap_or_else(reference),
            env,
            // The reference tier takes its flags from the environment, so it gets none of the user's.
            inherit_env: template.command.is_some(),
            log: self.log(name),
            launcher: self.launcher.clone(),
            http: self.http.clone(),
        }
    }

    /// Applies `edit`, and then whatever the Deployment and the Service make of it.
    pub fn change(self: &Arc<Self>, edit: impl FnOnce(&mut State)) {
        self.state.send_modify(|state| {
            edit(state);
            if state.running && state.error.is_none() && !self.stopped.is_cancelled() {
                state.tier.reconcile(self.now());
                self.carry_out(state);
                self.route(state);
            }
        });
    }

    fn change_pod(self: &Arc<Self>, id: PodId, edit: impl FnOnce(&mut PodState, &mut Runtime)) {
        self.change(|state| {
            if let (Some(pod), Some(runtime)) =
                (state.tier.pod_mut(id), state.runtimes.get_mut(&id))
            {
                edit(pod, runtime);
            }
        });
    }

    /// Records and carries out what the tier has decided.
    fn carry_out(self: &Arc<Self>, state: &mut State) {
        for (id, event) in state.tier.take_events() {
            self.record(id, event.clone());
            let Some(&pod) = state.tier.pod(id) else {
                continue;
            };
            match (event, state.runtimes.get(&id)) {
                (PodEvent::Created { .. }, _) => self.create(state, pod),
                (PodEvent::Stopping { .. }, Some(runtime)) => {
                    if self.counts_connections {
                        self.record(id, PodEvent::Connections(runtime.peers.lasting));
                    }
                    runtime.stop.send_replace(pod.stop);
                }
                _ => {}
            }
        }
    }

    fn create(self: &Arc<Self>, state: &mut State, pod: PodState) {
        let names = self.spec.port_names();
        let row = match Port::reserve_row(names.len()) {
            Ok(row) => row,
            Err(error) => {
                state.error = Some(format!("cannot reserve a port for a new pod: {error}"));
                return;
            }
        };
        let mut more_ports = BTreeMap::from_iter(names.into_iter().map(String::from).zip(row));
        let numbers = more_ports.iter();
        let ports =
            BTreeMap::from_iter(numbers.map(|(name, it)| (name.clone(), it.address.port())));
        let env = Vec::from_iter(ports.iter().map(|(name, n)| (name.clone(), n.to_string())));
        let port = more_ports.remove("PORT").expect("every pod has it");
        let runtime = Runtime {
            address: port.address,
            ports,
            supervisor: None,
            unready: Some("it is pending".into()),
            last_exit: None,
            cpu_cores: 0.0,
            cpu_used: Default::default(),
            wrapper: None,
            peers: Peers::default(),
            in_service: false,
            stop: watch::Sender::default(),
        };
        let template = state.tier.template(pod.revision);
        let kubelet = Kubelet {
            cluster: self.clone(),
            id: pod.id,
            container: Container {
                more_ports,
                ..self.container(&pod.id.name(), "serve", template, port, &env)
            },
            stop: runtime.stop.subscribe(),
            initial: self.is_starting(),
            udp_bound: AtomicBool::new(false),
        };
        state.runtimes.insert(pod.id, runtime);
        self.spawn(kubelet.run());
    }

    fn route(&self, state: &mut State) {
        let now = self.now();
        let due = if self.is_starting() {
            now
        } else {
            now + self.spec.routing_lag.0
        };
        for (&id, runtime) in &mut state.runtimes {
            let serves = state.tier.pod(id).is_some_and(PodState::is_serving);
            if std::mem::replace(&mut runtime.in_service, serves) != serves {
                state
                    .pending_routes
                    .push_back((due, runtime.address, serves));
            }
        }
        while let Some((_, address, joins)) =
            state.pending_routes.pop_front_if(|next| next.0 <= now)
        {
            let url = self.spec.protocol.url(address);
            self.service.send_modify(|urls| {
                urls.retain(|routed| *routed != url);
                urls.extend(joins.then_some(url));
            });
        }
    }

    pub fn record(&self, id: PodId, event: PodEvent) {
        if !self.stopped.is_cancelled() {
            self.recorder.pod(&id.name(), event);
        }
    }

    fn started(self: &Arc<Self>, id: PodId, supervisor: u32) {
        self.change_pod(id, |pod, runtime| {
            pod.restarts += u32::from(pod.running);
            pod.running = true;
            runtime.supervisor = Some(supervisor);
            runtime.unready = Some("it has not been probed yet".into());
            runtime.cpu_used = (self.now(), Duration::ZERO);
            let at = |&port| {
                SocketAddr::new(runtime.address.ip(), port)
                    .to_string()
                    .into()
            };
            let addresses = runtime.ports.values().map(at).collect();
            self.record(id, PodEvent::Running { addresses });
        });
    }

    /// `unready` says why, if the pod is not ready.
    fn probed(self: &Arc<Self>, id: PodId, unready: Option<String>) {
        // Most probes bring no news, and a change has the Deployment look at every pod.
        let known = |runtime: &Runtime| runtime.unready == unready;
        if !self.state.borrow().runtimes.get(&id).is_some_and(known) {
            self.change_pod(id, |pod, runtime| self.set_ready(pod, runtime, unready));
        }
    }

    fn set_ready(&self, pod: &mut PodState, runtime: &mut Runtime, unready: Option<String>) {
        let ready = unready.is_none();
        if ready != pod.ready_since.is_some() {
            pod.ready_since = ready.then(|| self.now());
            self.record(pod.id, PodEvent::Ready(ready));
        }
        runtime.unready = unready;
    }

    fn exited(self: &Arc<Self>, id: PodId, exit: Exit) {
        let event = PodEvent::Exited(PodExit {
            code: Some(exit.code),
            returned: exit.returned,
            reason: None,
            log_tail: if exit.code == 0 {
                Vec::new()
            } else {
                exit.tail.clone()
            },
        });
        self.change_pod(id, |pod, runtime| {
            self.record(id, event);
            let why = format!("it exited with {} and waits to restart", exit.code);
            self.set_ready(pod, runtime, Some(why));
            (runtime.supervisor, runtime.last_exit) = (None, Some(exit));
            (runtime.cpu_cores, runtime.wrapper) = (0.0, None);
            runtime.peers.hook_is_running = false;
        });
    }

    fn gone(self: &Arc<Self>, id: PodId) {
        self.record(id, PodEvent::Gone);
        self.change(|state| {
            state.tier.remove(|other| other == id);
            state.runtimes.remove(&id);
        });
    }
}
