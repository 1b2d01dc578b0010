//! Lets the scenario's manifests manage the local fleet: scrapes the pods, drives the autoscaler,
//! and spares busy servers where the platform would.
//!
//! Agones knows that a server is allocated before any player reaches it. We learn it from a scrape,
//! which may be stale. So a server that is to go is first closed to new players, and is told to stop
//! only once a later scrape shows it empty.

mod remote;
#[cfg(feature = "wasm")]
mod wasm;

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::cluster::Cluster;
use crate::capacity::scaling::autoscaler::Autoscaler;
use crate::capacity::scaling::view::{Load, PodMetrics, Series, View, parse_page};
use crate::fleet::Error;
use crate::fleet::model::PodId;
use crate::history::{PodEvent, Recorder, StoppedBy, Time};
use crate::scenario::{Action, Autoscaling, Disruption, Gauge, Local, Scenario, Secrets};

pub use remote::Caller;

/// How often servers are looked at, where it matters which are busy.
const BUSY_PERIOD: Duration = Duration::from_millis(200);
const SCRAPE_LIMIT: Duration = Duration::from_secs(2);
const MOST_PAGE_BYTES: usize = 8 << 20;
/// From a player's dial until a server's gauge shows the player.
const ARRIVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct ScalingController {
    autoscaler: Option<Autoscaler>,
    settings: Autoscaling,
    spares: bool,
    /// Whether a server ends with its first match, as on Thundernetes.
    single_use: bool,
    match_length: Duration,
    /// The slowest change of load, which may be under way while a scale-in is awaited.
    longest_ramp: Duration,
    secrets: Secrets,
    recorder: Recorder,
    http: reqwest::Client,
    /// For each server that is closed to new players: the time after which none can still arrive.
    closed: HashMap<PodId, Time>,
    used: HashSet<PodId>,
}

/// A pod, with what its `/metrics` page said.
struct Scraped {
    id: PodId,
    pod: PodMetrics,
    address: SocketAddr,
    has_process: bool,
    /// Whether the controller has given it up, though it has not been told.
    outgoing: bool,
}

impl ScalingController {
    /// None if the Deployment alone manages the fleet.
    pub fn new(scenario: &Scenario, recorder: &Recorder) -> Result<Option<Self>, Error> {
        let changes = scenario.steps.iter().filter_map(|step| match step.action {
            Action::Load { over, .. } => Some(over.0),
            _ => None,
        });
        let scaling = Self {
            autoscaler: Autoscaler::new(scenario, jiff::Timestamp::now())?,
            settings: scenario.autoscaling.clone(),
            spares: scenario.manifests.spares_busy_servers(),
            single_use: scenario.manifests.is_single_use(),
            match_length: scenario.rules.length.0,
            longest_ramp: changes.max().unwrap_or_default(),
            secrets: scenario.secrets.clone(),
            recorder: recorder.clone(),
            http: super::http::client()?,
            closed: HashMap::new(),
            used: HashSet::new(),
        };
        Ok((scaling.spares || scaling.autoscaler.is_some()).then_some(scaling))
    }

    /// What a step may take beyond a Deployment's own time.
    pub fn extra_time(&self, step: &Disruption) -> Duration {
        let awaited = self
            .autoscaler
            .as_ref()
            .filter(|_| matches!(step, Disruption::AwaitScaleIn));
        // One match for players to go home, and one for a spared server to empty.
        awaited.map_or(Duration::ZERO, |autoscaler| {
            autoscaler.reaction() + self.longest_ramp
        }) + self.match_length * 2
    }

    /// Checks that the first pods export the metrics that are needed, and starts the control loop.
    pub async fn start(
        self,
        cluster: &Arc<Cluster>,
        matchmaker: Option<SocketAddr>,
    ) -> Result<(), Error> {
        let scraped = self.scrape_pods(cluster).await;
        if let Some(Scraped { id, pod, .. }) = scraped.first() {
            let name = id.name();
            if self.spares && pod.load.is_busy().is_none() {
                return Err(format!(
                    "cannot tell whether {name} is allocated: its /metrics has no gauge of players or matches that \
                     we know. Name one under `autoscaler.gauges`, as in {{my_rooms: matches}}"
                )
                .into());
            }
            for (metric, selection) in self.autoscaler.iter().flat_map(Autoscaler::metrics) {
                let gauges = &self.settings.gauges;
                let gauge = gauges.get(&selection).or(gauges.get(metric));
                if !pod.has_gauge(metric, gauge) && gauge != Some(Gauge::Queued) {
                    // A gauge with labels may appear only with the first player.
                    if cluster.spec.command.is_some() {
                        tracing::warn!(
                            "the autoscaler reads {metric:?}, which is not in the /metrics of {name} yet"
                        );
                        continue;
                    }
                    return Err(format!(
                        "the autoscaler reads `{metric}`, which the reference server does not export. Say what it \
                         counts under `autoscaler.gauges`, as in {{{metric}: players}}"
                    )
                    .into());
                }
            }
        }
        cluster.spawn(self.run(cluster.clone(), matchmaker));
        Ok(())
    }

    async fn run(mut self, cluster: Arc<Cluster>, matchmaker: Option<SocketAddr>) {
        let caller = Caller::new(self.settings.endpoint.clone(), cluster.stopped.clone());
        let mut deciding = self.autoscaler.take().map(|mut autoscaler| {
            autoscaler.begin(cluster.now(), Duration::ZERO);
            (autoscaler, caller)
        });
        loop {
            let began = cluster.now();
            let scraped = self.scrape_pods(&cluster).await;
            if self.spares {
                self.stop_emptied(&cluster, &scraped, began, matchmaker.is_some())
                    .await;
            }
            if let Some((mut autoscaler, mut caller)) =
                deciding.take_if(|(autoscaler, _)| autoscaler.due() <= began)
            {
                let replicas = cluster.state.borrow().tier.replicas();
                let queued = self.queued(matchmaker).await;
                let pods: Vec<PodMetrics> =
                    scraped.into_iter().map(|scraped| scraped.pod).collect();
                let step = tokio::task::spawn_blocking(move || {
                    let view = View {
                        replicas,
                        pods: &pods,
                        queued,
                    };
                    let choice = autoscaler.step(&view, &mut caller);
                    (choice, (autoscaler, caller))
                });
                let Ok((choice, parts)) = step.await else {
                    return cluster.change(|state| {
                        state.error = Some("the autoscaler's model failed".into())
                    });
                };
                deciding = Some(parts);
                match choice {
                    Ok(Some(choice)) => {
                        self.scale(&cluster, replicas, choice.replicas, &choice.reason)
                    }
                    Ok(None) => {}
                    Err(unable) => {
                        let why = self.secrets.scrub(&unable.to_string());
                        tracing::warn!("the autoscaler is {}", crate::yaml::printable(&why));
                        self.record(replicas, replicas, &why);
                    }
                }
            }
            let due = deciding
                .as_ref()
                .map_or(Time::NEVER, |(autoscaler, _)| autoscaler.due());
            let next = if self.spares {
                due.min(began + BUSY_PERIOD)
            } else {
                due
            };
            sleep(next.since(cluster.now())).await;
        }
    }

    fn record(&self, from: u32, to: u32, reason: &str) {
        let reason = self.secrets.scrub(reason);
        self.recorder
            .event(crate::history::Event::Scaled { from, to, reason });
    }

    fn scale(&self, cluster: &Arc<Cluster>, from: u32, to: u32, reason: &str) {
        if to > Local::MAX_REPLICAS {
            tracing::warn!(
                "the autoscaler asks for {to} pods; the local fleet runs {} at most",
                Local::MAX_REPLICAS
            );
        }
        let to = to.min(Local::MAX_REPLICAS);
        self.record(from, to, reason);
        cluster.change(|state| state.tier.autoscale(to));
    }

    async fn scrape(&self, address: SocketAddr) -> Vec<Series> {
        let page = async {
            let request = self
                .http
                .get(format!("http://{address}/metrics"))
                .timeout(SCRAPE_LIMIT);
            let response = request.send().await.ok()?.error_for_status().ok()?;
            remote::body(response, MOST_PAGE_BYTES).await.ok()
        };
        parse_page(&String::from_utf8_lossy(&page.await.unwrap_or_default()))
    }

    async fn queued(&self, matchmaker: Option<SocketAddr>) -> Option<f64> {
        let page = self.scrape(matchmaker?).await;
        let is_queue =
            |series: &&Series| self.settings.gauges.get(&series.name) == Some(Gauge::Queued);
        page.iter().find(is_queue).map(|series| series.value)
    }

    async fn scrape_pods(&self, cluster: &Cluster) -> Vec<Scraped> {
        let pods: Vec<Scraped> = (cluster.state.borrow().pods())
            .map(|(pod, runtime)| Scraped {
                id: pod.id,
                pod: PodMetrics {
                    cpu_cores: runtime.supervisor.map(|_| runtime.cpu_cores),
                    ..pod.into()
                },
                address: runtime.address,
                has_process: runtime.supervisor.is_some(),
                outgoing: pod.terminating && pod.stop.is_none(),
            })
            .collect();
        let scrape = |mut scraped: Scraped| async {
            if scraped.has_process {
                scraped.pod.page = self.scrape(scraped.address).await;
                scraped.pod.load = Load::read(&scraped.pod.page, &self.settings.gauges);
            }
            scraped
        };
        join_all(pods.into_iter().map(scrape)).await
    }

    /// Closes each outgoing server to new players, stops it once it is empty, and records which
    /// servers are busy. No page in `scraped` is older than `began`.
    async fn stop_emptied(
        &mut self,
        cluster: &Arc<Cluster>,
        scraped: &[Scraped],
        began: Time,
        has_matchmaker: bool,
    ) {
        let living: HashSet<_> = scraped.iter().map(|scraped| scraped.id).collect();
        self.closed.retain(|id, _| living.contains(id));
        self.used.retain(|id| living.contains(id));
        for Scraped {
            id,
            pod,
            address,
            has_process,
            outgoing,
        } in scraped
        {
            let busy = pod.load.is_busy();
            if self.single_use && busy == Some(true) {
                self.used.insert(*id);
            }
            let spent = self.used.contains(id) && !pod.terminating;
            let closed = self.closed.get(id).copied();
            let never_served = !has_process || !pod.ready && busy.is_none();
            let empty = never_served
                || (busy == Some(false) && closed.is_some_and(|closed| closed <= began));
            if (*outgoing || spent) && empty {
                cluster.change(|state| state.tier.stop(*id, StoppedBy::Deletion, cluster.now()));
            } else if closed.is_none() && has_matchmaker && (*outgoing || spent) {
                let request = self
                    .http
                    .post(format!("http://{address}/drain?stop_accepting=true"));
                if request.timeout(SCRAPE_LIMIT).send().await.is_ok() {
                    self.closed.insert(*id, cluster.now());
                }
            } else if closed.is_none() && *outgoing {
                self.closed
                    .insert(*id, began + cluster.spec.routing_lag.0 + ARRIVAL);
            } else if spent && busy == Some(false) {
                cluster.change(|state| state.tier.give_up(*id));
            }
        }
        cluster.change(|state| {
            for Scraped { id, pod, .. } in scraped {
                let (Some(own), Some(busy)) = (state.tier.pod_mut(*id), pod.load.is_busy()) else {
                    continue;
                };
                if std::mem::replace(&mut own.busy, busy) != busy {
                    cluster.record(*id, PodEvent::Allocated(busy));
                }
            }
        });
    }
}
