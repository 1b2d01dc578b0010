//! The programs that run beside the pods: started in order before them, and stopped after them.
//!
//! They are not under test. One that fails ends the run with an error, and is never restarted.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tempfile::TempDir;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::cluster::kubelet::{DIRECT_PERIOD, READY_PATH};
use super::container::Container;
use super::port::Port;
use super::{START_LIMIT, TICK};
use crate::fleet::Error;
use crate::fleet::process::Process;
use crate::history::PodName;
use crate::scenario::{Probe, Rollout, Service};

/// How long a service has after SIGTERM. Postgres, for one, leaks shared memory if it is killed.
const STOP_GRACE: Duration = Duration::from_secs(3);

pub struct Services {
    cluster: Arc<Cluster>,
    all: Vec<Prepared>,
    running: Mutex<Vec<Process>>,
    pods_file: PathBuf,
}

struct Prepared {
    spec: Service,
    container: Container,
    _folder: TempDir,
}

/// An entry of `PODS_FILE`.
#[derive(PartialEq, Serialize)]
struct Listed {
    name: PodName,
    address: SocketAddr,
    ports: BTreeMap<String, u16>,
    /// Whether a Service would send a new player to it.
    routed: bool,
    stopping: bool,
}

/// A port for each service, in their order.
pub fn reserve_ports(services: &[Service]) -> Result<Vec<Port>, Error> {
    let reserve = |service: &Service| {
        let port = service.port.map_or_else(Port::reserve, Port::reserve_at);
        let name = &service.name;
        port.map_err(|error| format!("cannot have the port of the service {name}: {error}").into())
    };
    services.iter().map(reserve).collect()
}

impl Services {
    /// Starts nothing yet.
    pub fn new(cluster: &Arc<Cluster>, ports: Vec<Port>) -> Result<Self, Error> {
        let pods_file = cluster.log("pods").with_extension("json");
        let mut all = Vec::new();
        for (spec, port) in cluster.spec.services.iter().zip(ports) {
            let folder = tempfile::tempdir()?;
            let own = [("PODS_FILE", &*pods_file), ("SERVICE_DIR", folder.path())];
            let own = own.map(|(key, path)| (key.to_owned(), path.display().to_string()));
            let template = Rollout {
                command: Some(spec.command.iter().map(|word| word.0.clone()).collect()),
                env: spec.env.clone(),
                ..Rollout::default()
            };
            let name = format!("service-{}", spec.name);
            all.push(Prepared {
                spec: spec.clone(),
                container: cluster.container(&name, "", &template, port, &own),
                _folder: folder,
            });
        }
        Ok(Self {
            cluster: cluster.clone(),
            all,
            running: Mutex::default(),
            pods_file,
        })
    }

    pub async fn start(&self) -> Result<(), Error> {
        if !self.all.is_empty() {
            self.write(&[])?;
        }
        for service in &self.all {
            let (name, container) = (service.spec.name.clone(), &service.container);
            let process = container.start().await;
            let (ended, cluster) = (process.ended(), self.cluster.clone());
            self.running.lock().await.push(process);
            self.cluster.spawn(async move {
                let exit = ended.await;
                cluster.fail(format!(
                    "the service {name} {}\nIt must stay in the foreground for the whole run.{}",
                    exit.summary(),
                    exit.output()
                ));
            });
            tokio::select! {
                biased;
                why = self.cluster.failure() => return Err(why.into()),
                prepared = service.prepare() => prepared?,
            }
        }
        Ok(())
    }

    /// Tells the services where the pods are: now, and then at each change until the fleet stops.
    pub async fn follow_pods(self: &Arc<Self>) -> Result<(), Error> {
        if self.all.is_empty() {
            return Ok(());
        }
        let mut told = self.pods();
        self.tell(&told).await?;
        let services = self.clone();
        self.cluster.spawn(async move {
            loop {
                sleep(TICK).await;
                let pods = services.pods();
                if pods != told
                    && let Err(error) = services.tell(&pods).await
                {
                    return services.cluster.fail(error.to_string());
                }
                told = pods;
            }
        });
        Ok(())
    }

    fn pods(&self) -> Vec<Listed> {
        let state = self.cluster.state.borrow();
        let pods = state.pods().map(|(pod, runtime)| Listed {
            name: pod.id.name(),
            address: runtime.address,
            ports: runtime.ports.clone(),
            routed: self.cluster.routes_to(runtime.address),
            stopping: pod.terminating,
        });
        pods.collect()
    }

    /// A reader never sees half of the file.
    fn write(&self, pods: &[Listed]) -> Result<(), Error> {
        let draft = self.pods_file.with_added_extension("new");
        std::fs::write(&draft, serde_json::to_vec_pretty(pods)?)
            .and_then(|()| std::fs::rename(&draft, &self.pods_file))
            .map_err(|error| format!("cannot write {}: {error}", self.pods_file.display()).into())
    }

    async fn tell(&self, pods: &[Listed]) -> Result<(), Error> {
        self.write(pods)?;
        let routed = pods.iter().filter(|pod| pod.routed);
        let routed: Vec<_> = routed.map(|pod| pod.address.to_string()).collect();
        let env = [("POD_ADDRESSES".to_owned(), routed.join(" "))];
        for service in &self.all {
            if let Some(command) = &service.spec.on_change {
                service.run("on_change", command, &env).await?;
            }
        }
        Ok(())
    }

    /// The last to start is the first to stop.
    pub async fn stop(&self) {
        let mut running = self.running.lock().await;
        while let Some(mut process) = running.pop() {
            process.terminate().await;
            // Dropping it kills what is left.
            let _ = timeout(STOP_GRACE, process.ended()).await;
        }
    }
}

impl Prepared {
    /// Waits until it is ready, and sets it up.
    async fn prepare(&self) -> Result<(), Error> {
        let open_port = Probe {
            tcp: true,
            ..Probe::default()
        };
        let probe = self.spec.readiness.as_ref().unwrap_or(&open_port);
        sleep(probe.initial_delay.0).await;
        let began = tokio::time::Instant::now();
        while let Err(why) = self.container.ask(probe, READY_PATH).await {
            if began.elapsed() > START_LIMIT {
                return Err(format!(
                    "the service {} was not ready after {START_LIMIT:?}: {why}. Check that it \
                     listens on $PORT, or set its `readiness`. Its output is in {}",
                    self.spec.name,
                    self.container.log.display(),
                )
                .into());
            }
            sleep(DIRECT_PERIOD).await;
        }
        match &self.spec.setup {
            Some(command) => self.run("setup", command, &[]).await,
            None => Ok(()),
        }
    }

    async fn run(
        &self,
        key: &str,
        command: &[impl AsRef<str>],
        env: &[(String, String)],
    ) -> Result<(), Error> {
        let limit = crate::fleet::exec::PATIENCE;
        let how = match timeout(limit, self.container.run(command, env)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(failure)) => failure.to_string(),
            Err(_) => format!("did not end within {limit:?}"),
        };
        Err(format!("`{key}` of the service {} {how}", self.spec.name).into())
    }
}
