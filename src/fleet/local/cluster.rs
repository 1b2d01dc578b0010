//! The local fleet's control plane: the table of pods, the Deployment over it, and the Service.
//!
//! Every change goes through [`Cluster::change`], which lets the Deployment react before the lock
//! is released. Each pod's own life is a task in `kubelet`.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::container::{Container, Port};
use super::kubelet::{Kubelet, Stop};
use crate::fleet::model::rollout::{self, Change, Deployment, Revision};
use crate::fleet::process::Launcher;
use crate::fleet::procfs::Tree;
use crate::fleet::supervisor::Exit;
use crate::history::{PodEvent, PodExit, PodName, Recorder, StoppedBy, Time};
use crate::scenario::{Local, Text};

/// What one revision's pods run.
#[derive(Clone)]
pub struct Template {
    pub command: Vec<Text>,
    pub env: Vec<(String, String)>,
    pub inherit_env: bool,
}

pub struct Pod {
    pub status: rollout::Pod,
    pub address: SocketAddr,
    /// The supervisor of its container, while that runs.
    pub supervisor: Option<u32>,
    /// Why it is not ready, when it is not.
    pub unready: String,
    /// How its container last ended.
    pub last_exit: Option<Exit>,
    pub cpu_cores: f64,
    cpu_used: (Time, Duration),
    in_service: bool,
    stop: watch::Sender<Option<Stop>>,
}

pub struct State {
    pub deployment: Deployment,
    pub templates: BTreeMap<Revision, Template>,
    /// By the number in their names.
    pub pods: BTreeMap<u64, Pod>,
    /// A failure of our own, after which no pod is made.
    pub broken: Option<String>,
    pub running: bool,
    /// How often an autoscaler has lowered the count.
    pub scale_ins: u64,
    made: u64,
    /// Changes that have yet to reach the Service: when they do, and whether the address joins.
    unrouted: VecDeque<(Time, SocketAddr, bool)>,
}

pub struct Cluster {
    pub spec: Local,
    /// Whether a pod that the controller gives up is left to empty before it is told to stop.
    pub spares: bool,
    pub state: watch::Sender<State>,
    /// The URLs of the pods that the Service routes to.
    pub service: watch::Sender<Vec<String>>,
    pub stopped: CancellationToken,
    pub launcher: Launcher,
    /// Held by the pod that is next to start.
    pub starting: tokio::sync::Mutex<()>,
    recorder: Recorder,
    logs: PathBuf,
    http: reqwest::Client,
    founding: AtomicBool,
}

pub fn pod_name(id: u64) -> PodName {
    smol_str::format_smolstr!("session-{id}")
}

impl Pod {
    pub fn is_told(&self) -> bool {
        self.stop.borrow().is_some()
    }
}

impl State {
    pub fn statuses(&self) -> Vec<rollout::Pod> {
        self.pods.values().map(|pod| pod.status).collect()
    }
}

impl Cluster {
    pub fn new(
        spec: &Local,
        template: Template,
        launcher: Launcher,
        recorder: Recorder,
        logs: PathBuf,
    ) -> reqwest::Result<Self> {
        let deployment = Deployment::new(spec.replicas, spec.into());
        let state = State {
            templates: [(deployment.revision(), template)].into(),
            deployment,
            pods: BTreeMap::new(),
            broken: None,
            running: false,
            scale_ins: 0,
            made: 0,
            unrouted: VecDeque::new(),
        };
        Ok(Self {
            spec: spec.clone(),
            spares: false,
            state: watch::Sender::new(state),
            service: watch::Sender::default(),
            stopped: CancellationToken::new(),
            launcher,
            starting: tokio::sync::Mutex::default(),
            recorder,
            logs,
            http: Container::http_client()?,
            founding: AtomicBool::new(true),
        })
    }

    pub fn now(&self) -> Time {
        self.recorder.clock().now()
    }

    /// A kubelet gives at least a second.
    pub fn grace(&self) -> Duration {
        self.spec.grace.0.max(Duration::from_secs(1))
    }

    /// Whether the first pods are still coming up.
    pub fn is_founding(&self) -> bool {
        self.founding.load(Ordering::Relaxed)
    }

    pub fn founded(&self) {
        self.founding.store(false, Ordering::Relaxed);
    }

    /// Runs `task` until the fleet stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }

    pub fn container(&self, name: &str, template: &Template, port: Port) -> Container {
        let address = port.address;
        let own = [
            ("HOST", address.ip().to_string()),
            ("PORT", address.port().to_string()),
            ("POD_IP", address.ip().to_string()),
            ("POD_NAME", name.to_owned()),
        ];
        let own = own.into_iter().map(|(key, value)| (key.to_owned(), value));
        Container {
            port,
            command: template.command.clone(),
            env: own.chain(template.env.iter().cloned()).collect(),
            inherit_env: template.inherit_env,
            log: self.log(name),
            launcher: self.launcher.clone(),
            http: self.http.clone(),
        }
    }

    /// Applies `edit`, and then whatever the Deployment and the Service make of it.
    pub fn change<T: Default>(self: &Arc<Self>, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut result = T::default();
        self.state.send_modify(|state| {
            result = edit(state);
            if state.running && state.broken.is_none() && !self.stopped.is_cancelled() {
                for change in state.deployment.reconcile(&state.statuses(), self.now()) {
                    match change {
                        Change::Create(revision) => self.create(state, revision),
                        Change::Delete(id) if self.spares => self.give_up(state, id),
                        Change::Delete(id) => self.delete(state, id, StoppedBy::Deletion),
                    }
                }
                self.route(state);
            }
        });
        result
    }

    fn change_pod(self: &Arc<Self>, id: u64, edit: impl FnOnce(&mut Pod)) {
        self.change(|state| state.pods.get_mut(&id).map(edit));
    }

    fn create(self: &Arc<Self>, state: &mut State, revision: Revision) {
        let port = match Port::reserve() {
            Ok(port) => port,
            Err(error) => {
                state.broken = Some(format!("cannot reserve a port for a new pod: {error}"));
                return;
            }
        };
        state.made += 1;
        let id = state.made;
        let status = rollout::Pod {
            id,
            revision,
            created: self.now(),
            ..rollout::Pod::default()
        };
        let pod = Pod {
            status,
            address: port.address,
            supervisor: None,
            unready: "it is pending".into(),
            last_exit: None,
            cpu_cores: 0.0,
            cpu_used: Default::default(),
            in_service: false,
            stop: watch::Sender::default(),
        };
        let kubelet = Kubelet {
            cluster: self.clone(),
            id,
            container: self.container(&pod_name(id), &state.templates[&revision], port),
            stop: pod.stop.subscribe(),
            founder: self.is_founding(),
        };
        state.pods.insert(id, pod);
        let (revision, node) = (revision.to_string(), None);
        self.record(id, PodEvent::Created { revision, node });
        self.spawn(kubelet.run());
    }

    /// Asks for another count. Where busy servers are spared, a lower one exposes their matches.
    pub fn scale(&self, state: &mut State, replicas: u32) {
        if self.spares && replicas < state.deployment.replicas() {
            for (&id, _) in state
                .pods
                .iter()
                .filter(|(_, pod)| pod.status.deletion_cost > 0)
            {
                self.record(id, PodEvent::Outgoing { replaced: false });
            }
        }
        state.deployment.scale(replicas);
    }

    /// Takes a pod out of the controller's counts and out of the Service, without telling it.
    pub fn give_up(&self, state: &mut State, id: u64) {
        if let Some(pod) = state.pods.get_mut(&id) {
            pod.status.terminating = true;
            self.record(id, PodEvent::Outgoing { replaced: true });
        }
    }

    /// Tells a pod to stop.
    pub fn delete(&self, state: &mut State, id: u64, by: StoppedBy) {
        let Some(pod) = state.pods.get_mut(&id) else {
            return;
        };
        let grace = match by {
            StoppedBy::Kill => Duration::ZERO,
            _ => self.grace(),
        };
        pod.status.terminating = true;
        self.record(id, PodEvent::Stopping { grace, by });
        let at = Instant::now();
        pod.stop.send_replace(Some(Stop { by, at }));
    }

    fn route(&self, state: &mut State) {
        let now = self.now();
        let due = if self.is_founding() {
            now
        } else {
            now + self.spec.routing_lag.0
        };
        for pod in state.pods.values_mut() {
            let serves = pod.status.ready_since.is_some() && !pod.status.terminating;
            if std::mem::replace(&mut pod.in_service, serves) != serves {
                state.unrouted.push_back((due, pod.address, serves));
            }
        }
        while let Some((_, address, joins)) = state.unrouted.pop_front_if(|next| next.0 <= now) {
            let url = format!("ws://{address}");
            self.service.send_modify(|urls| match joins {
                true => urls.push(url),
                false => urls.retain(|routed| *routed != url),
            });
        }
    }

    pub fn record(&self, id: u64, event: PodEvent) {
        if !self.stopped.is_cancelled() {
            self.recorder.pod(&pod_name(id), event);
        }
    }

    pub fn started(self: &Arc<Self>, id: u64, supervisor: u32) {
        self.change_pod(id, |pod| {
            pod.status.restarts += u32::from(pod.status.running);
            pod.status.running = true;
            pod.supervisor = Some(supervisor);
            pod.unready = "it has not been probed yet".into();
            pod.cpu_used = (self.now(), Duration::ZERO);
            let addresses = vec![pod.address.to_string().into()];
            self.record(id, PodEvent::Running { addresses });
        });
    }

    pub fn set_ready(self: &Arc<Self>, id: u64, ready: Result<(), &str>) {
        // Most probes bring no news, and a change has the Deployment look at every pod.
        let is_known = (self.state.borrow().pods.get(&id)).is_some_and(|pod| {
            pod.status.ready_since.is_some() == ready.is_ok()
                && pod.unready == ready.err().unwrap_or_default()
        });
        if !is_known {
            self.change_pod(id, |pod| self.turn(pod, ready));
        }
    }

    fn turn(&self, pod: &mut Pod, ready: Result<(), &str>) {
        if ready.is_ok() != pod.status.ready_since.is_some() {
            pod.status.ready_since = ready.is_ok().then(|| self.now());
            self.record(pod.status.id, PodEvent::Ready(ready.is_ok()));
        }
        pod.unready = ready.err().unwrap_or_default().to_owned();
    }

    pub fn exited(self: &Arc<Self>, id: u64, exit: Exit) {
        let pod_exit = PodExit {
            code: Some(exit.code),
            reason: None,
            log_tail: if exit.code == 0 {
                Vec::new()
            } else {
                exit.tail.clone()
            },
        };
        self.change_pod(id, |pod| {
            self.record(id, PodEvent::Exited(pod_exit));
            let why = format!("it exited with {} and waits to restart", exit.code);
            self.turn(pod, Err(&why));
            (pod.supervisor, pod.last_exit) = (None, Some(exit));
            pod.cpu_cores = 0.0;
        });
    }

    pub fn gone(self: &Arc<Self>, id: u64) {
        self.record(id, PodEvent::Gone);
        self.change(|state| drop(state.pods.remove(&id)));
    }

    /// Records what each running pod has used since the last call.
    pub fn measure(self: &Arc<Self>, tree: &Tree, at: Time) {
        self.change(|state| {
            for (&id, pod) in &mut state.pods {
                let family = pod.supervisor.map(|pid| tree.descendants(pid));
                let (since, before) = pod.cpu_used;
                // CPU time comes in ticks of 10 ms, too coarse for a shorter stretch.
                let settled = at.since(since) >= Duration::from_millis(200);
                let Some(family) = family.filter(|family| settled && !family.is_empty()) else {
                    continue;
                };
                let used: Duration = family.iter().map(|process| process.cpu).sum();
                pod.cpu_used = (at, used);
                pod.cpu_cores = used
                    .saturating_sub(before)
                    .div_duration_f64(at.since(since));
                let usage = PodEvent::Usage {
                    cpu_cores: (pod.cpu_cores * 1000.0).round() / 1000.0,
                    memory_bytes: family.iter().map(|process| process.resident_bytes).sum(),
                };
                self.record(id, usage);
            }
        });
    }
}
