//! Watches the workload, its pods and their events, and records what the tracker makes of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream;
use k8s_openapi::api::core::v1::{Event as ClusterEvent, Pod};
use kube::ResourceExt;
use kube::api::{Api, DynamicObject, LogParams};
use kube::runtime::watcher::{self, Event as Seen};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, sleep_until, timeout};

use super::services::Services;
use super::tracker::Observation;
use super::view::View;
use super::watches::Watches;
use super::workload::Workload;
use super::{pod, usage, version};
use crate::history::{Event, PodEvent, Recorder, StoppedBy, Time};
use crate::scenario::Secrets;

/// Not a whole second, so that each `Date` header narrows the clock offset further.
const HEARTBEAT: Duration = Duration::from_millis(1130);
const HEARTBEAT_PATH: &str = "/version";
const HEARTBEAT_DEADLINE: Duration = Duration::from_secs(5);
const ASK_PAUSE: Duration = Duration::from_millis(400);
/// Near its deadline a pod may have been killed already, and that is no sign that it drained.
const ASK_MARGIN: Duration = Duration::from_millis(500);
/// Later events wait behind a log, so that the history stays in order.
const LOG_DEADLINE: Duration = Duration::from_secs(1);
/// They wait behind a read of the workload too, once for each revision.
const VERSION_DEADLINE: Duration = Duration::from_secs(5);
const LOG_LINES: i64 = 8;
const LOG_BYTES: i64 = 8192;
const LOGS_AT_ONCE: usize = 64;

#[derive(Clone)]
pub struct Observer {
    pub workload: Workload,
    pub game: String,
    pub view: Arc<watch::Sender<View>>,
    pub recorder: Recorder,
    pub watches: Watches,
    pub secrets: Secrets,
    /// By revision.
    pub versions: Arc<Mutex<BTreeMap<String, String>>>,
    pub services: Option<Services>,
}

impl Observer {
    /// Runs until it is dropped.
    pub async fn run(self) {
        tokio::join!(
            self.watch_pods(),
            self.watch_workload(),
            self.watch_events(),
            self.watch_services(),
            usage::record(&self.workload, &self.view, &self.recorder),
            self.heartbeat(),
            self.record()
        );
    }

    fn now(&self) -> Time {
        self.recorder.clock().now()
    }

    async fn watch_pods(&self) {
        let config = watcher::Config::default().labels(&self.view.borrow().workload.selector);
        let mut last_heard = Time::ZERO;
        let on_change = |seen: Seen<Pod>| {
            let now = self.now();
            self.view.send_modify(|view| match &seen {
                Seen::Init => view.tracker.handle_list_began(),
                Seen::InitDone => {
                    if view.tracker.handle_list_ended(now) {
                        self.recorder.event(Event::FleetUnseen { from: last_heard });
                    }
                    view.listed = true;
                }
                Seen::InitApply(pod) | Seen::Apply(pod) | Seen::Delete(pod) => {
                    let uid = pod.uid().unwrap_or_default();
                    let revision = self.workload.kind.revision(&self.workload.name, pod);
                    let is_leftover = !view.listed && pod::is_over(pod);
                    let is_known = view.tracker.get(&uid).is_some();
                    if is_known || (revision.is_some() && !is_leftover) {
                        let revision = view.revision(revision.unwrap_or_default());
                        view.tracker.handle_pod(pod, revision, now);
                    }
                    if matches!(seen, Seen::Delete(_)) {
                        view.tracker.handle_deleted(&uid, now);
                    }
                }
            });
            if !matches!(seen, Seen::Init | Seen::InitApply(_)) {
                last_heard = now;
            }
        };
        self.watches
            .follow(self.workload.pods(), config, on_change)
            .await;
    }

    async fn watch_workload(&self) {
        let Workload {
            api, name, kind, ..
        } = &self.workload;
        if !kind.has_object() {
            return;
        }
        let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let mut is_listed = false;
        let on_change = |seen: Seen<DynamicObject>| {
            let state = match seen {
                Seen::InitApply(object) | Seen::Apply(object) => Some(kind.state(&object)),
                Seen::Init => {
                    is_listed = false;
                    return;
                }
                Seen::InitDone if is_listed => return,
                Seen::InitDone | Seen::Delete(_) => None,
            };
            is_listed = true;
            self.view.send_modify(|view| match state.transpose() {
                Ok(state) => view.handle_workload(state),
                Err(error) => view.workload.unfinished = Some(error.to_string()),
            });
        };
        self.watches.follow(api.clone(), config, on_change).await;
    }

    async fn watch_services(&self) {
        if let Some(services) = &self.services {
            services.follow(&self.watches).await;
        }
    }

    async fn watch_events(&self) {
        let events =
            Api::<ClusterEvent>::namespaced(self.workload.client.clone(), &self.workload.namespace);
        let config = watcher::Config::default().fields("involvedObject.kind=Pod");
        let on_change = |seen| {
            if let Seen::InitApply(event) | Seen::Apply(event) = seen {
                self.view
                    .send_modify(|view| view.tracker.handle_event(&event, self.now()));
            }
        };
        self.watches.follow(events, config, on_change).await;
    }

    /// Notices an API server that is away, which a quiet watch cannot, and reads its clock.
    async fn heartbeat(&self) {
        let mut last_answer = self.now();
        loop {
            let sent = self.now();
            let answer = async {
                let request = http::Request::get(HEARTBEAT_PATH)
                    .body(Vec::new().into())
                    .ok()?;
                let response = self.workload.client.send(request).await.ok()?;
                let (head, body) = response.into_parts();
                let received = self.now();
                body.collect_bytes().await.ok()?;
                (!head.status.is_server_error()).then_some((head.headers, received))
            };
            if let Ok(Some((headers, received))) = timeout(HEARTBEAT_DEADLINE, answer).await {
                let date = headers.get(http::header::DATE).and_then(|date| {
                    let parser = jiff::fmt::rfc2822::DateTimeParser::new();
                    parser.parse_timestamp(date.as_bytes()).ok()
                });
                if let Some(date) = date {
                    self.view
                        .send_modify(|view| view.tracker.clock.learn(sent, date, received));
                }
                self.watches.works(HEARTBEAT_PATH, received);
                last_answer = received;
            } else {
                let why = "the API server does not answer".to_owned();
                self.watches.fails(HEARTBEAT_PATH, last_answer, why);
            }
            sleep(HEARTBEAT).await;
        }
    }

    /// Records the tracker's observations in order, and follows up each pod that is told to stop.
    async fn record(&self) {
        let batches = stream::unfold(self.view.subscribe(), |mut changes| async {
            changes.changed().await.ok()?;
            let mut batch = Vec::new();
            self.view.send_if_modified(|view| {
                if view.recording {
                    batch = view.tracker.take_observations();
                }
                view.unrecorded += batch.len();
                false
            });
            Some((stream::iter(batch), changes))
        });
        let recorded = (batches.flatten().boxed())
            .map(|observation| self.complete(observation))
            .buffered(LOGS_AT_ONCE)
            .boxed()
            .filter_map(|observation| {
                let Observation {
                    at,
                    uid,
                    pod,
                    change,
                    ..
                } = observation;
                let drains = matches!(
                    change,
                    PodEvent::Stopping {
                        by: StoppedBy::Deletion | StoppedBy::Eviction | StoppedBy::Replacement,
                        ..
                    }
                );
                let context = self.context(&uid, &change);
                for change in [change].into_iter().chain(context) {
                    let pod = pod.clone();
                    self.recorder.event_at(at, Event::Pod { pod, change });
                }
                self.view.send_modify(|view| view.unrecorded -= 1);
                std::future::ready(drains.then_some(uid))
            });
        let follow_up = |uid: String| async move {
            tokio::join!(self.ask(&uid), self.time_hook(&uid));
        };
        recorded.boxed().for_each_concurrent(None, follow_up).await;
    }

    /// What is recorded after `change`, of the pod's place among the others.
    fn context(&self, uid: &str, change: &PodEvent) -> Option<PodEvent> {
        match change {
            PodEvent::Created { .. } => Some(PodEvent::PartOf {
                workload: self.workload.to_string(),
                container: self.game.clone(),
            }),
            PodEvent::Running { .. } | PodEvent::Stopping { .. } => {
                let view = self.view.borrow();
                let labels = view.tracker.get(uid)?.object.labels();
                Some(PodEvent::Services(
                    self.services.as_ref()?.leading_to(labels),
                ))
            }
            _ => None,
        }
    }

    /// Adds what takes a request to find out, and masks secrets.
    async fn complete(&self, mut observation: Observation) -> Observation {
        match &mut observation.change {
            PodEvent::Exited(exit) if exit.code.is_some_and(|code| code != 0) => {
                let restarted = (self.view.borrow().tracker.get(&observation.uid))
                    .is_some_and(|pod| pod.running.is_some());
                let which = LogParams {
                    container: Some(self.game.clone()),
                    previous: restarted,
                    tail_lines: Some(LOG_LINES),
                    limit_bytes: Some(LOG_BYTES),
                    ..Default::default()
                };
                let pods = self.workload.pods();
                if let Ok(Ok(log)) = timeout(LOG_DEADLINE, pods.logs(&observation.pod, &which)).await
                    // The kubelet answers in this way, with status 200, once the container is removed.
                    && !log.starts_with("unable to retrieve container logs")
                {
                    let log = self.secrets.scrub_cut(&log);
                    exit.log_tail = log.lines().map(str::to_owned).collect();
                }
            }
            PodEvent::Version(text) => {
                *text = self
                    .version(&observation.uid, &observation.revision, text)
                    .await
            }
            PodEvent::Note(text) | PodEvent::HookEnded { error: Some(text) } => {
                *text = self.secrets.scrub_output(text);
            }
            _ => {}
        }
        observation
    }

    /// What the pods of a revision run, from the image of the first of them to start.
    async fn version(&self, uid: &str, revision: &str, image: &str) -> String {
        let mut versions = self.versions.lock().await;
        if !versions.contains_key(revision) {
            // Its watch may be behind that of the pods, and show the template before this one.
            let read = timeout(VERSION_DEADLINE, self.workload.read()).await;
            let known = read.ok().and_then(Result::ok).and_then(|workload| {
                match &workload.data["spec"][self.workload.kind.template_key()] {
                    serde_json::Value::Null => Some(version::of_pod(
                        &self.view.borrow().tracker.get(uid)?.object,
                        image,
                    )),
                    template => Some(version::of(template, image)),
                }
            });
            // If it is unknown, it must not pass for any other.
            let version = known.unwrap_or(revision.to_owned());
            versions.insert(revision.to_owned(), version);
        }
        versions[revision].clone()
    }

    /// Asks a stopping pod's readiness path until it says no. The kubelet's probes are too slow
    /// to show whether a server began to drain.
    async fn ask(&self, uid: &str) {
        let mut last = None;
        while last != Some(false) {
            let question = (self.view.borrow().tracker.get(uid)).and_then(|pod| {
                let (told, grace) = pod.stopping.filter(|_| pod.running.is_some())?;
                let request = pod::readiness_request(&pod.object, &self.game)?;
                Some((request, told + grace - ASK_MARGIN))
            });
            let Some((request, deadline)) = question else {
                return;
            };
            let left = deadline.since(self.now());
            let Ok(answer) = timeout(left, self.is_ready(request)).await else {
                return;
            };
            if let Some(ready) = answer.filter(|_| answer != last) {
                self.view
                    .send_modify(|view| view.tracker.handle_answer(uid, ready, self.now()));
                last = answer;
            }
            sleep(ASK_PAUSE).await;
        }
    }

    async fn is_ready(&self, request: http::Request<()>) -> Option<bool> {
        let response = (self
            .workload
            .client
            .send(request.map(|()| Vec::new().into()))
            .await)
            .ok()?;
        let status = response.status();
        if status.is_success() || status.is_redirection() {
            return Some(true);
        }
        let body = response.into_body().collect_bytes().await.ok()?;
        let body = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
        if body["kind"] == "Status" {
            // This error is the API server's own, not the pod's.
            let message = body["message"].as_str()?;
            return message.contains("connection refused").then_some(false);
        }
        Some(false)
    }

    /// Kubernetes reports no hook that ends well, but the end of a sleep can be worked out.
    async fn time_hook(&self, uid: &str) {
        let end = (self.view.borrow().tracker.get(uid)).and_then(|pod| {
            let (told, grace) = pod.stopping?;
            Some(told + pod.hook.as_ref()?.sleep.filter(|sleep| *sleep < grace)?)
        });
        if let Some(end) = end {
            sleep_until(self.recorder.clock().instant(end).into()).await;
            self.view
                .send_modify(|view| view.tracker.handle_slept(uid, end));
        }
    }
}
