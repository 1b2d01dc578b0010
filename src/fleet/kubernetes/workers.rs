//! The pods that players run in: an Indexed Job, each pod of which is reached by a port-forward.
//!
//! A worker listens on its pod's loopback, so only someone who may forward ports can give it
//! orders. The link carries orders and events; the players' own traffic stays in the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{Api, ListParams, PostParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::io::DuplexStream;
use tokio::time::{Instant, sleep};

use super::access::Needs;
use super::api::{Connection, RETRY_PAUSE, once};
use super::change::Change;
use super::pod;
use super::workload::Workload;
use crate::fleet::Error;
use crate::scenario;

const PORT: u16 = 7700;
/// Enough for a cluster autoscaler to add a node and for the image to be pulled.
const START_DEADLINE: Duration = Duration::from_secs(180);
/// A worker that hears nothing for this long exits. The first to start may wait for the last.
const EXPIRY: Duration = Duration::from_secs(240);
/// Added to the scenario's own length, for a search that takes as long as it takes. The Job's
/// deadline is only for pods that cannot expire, such as those that never started.
const SPARE_LIFE: Duration = Duration::from_secs(6 * 3600);
/// How long a finished Job stays, with its pods' logs, when we were not there to delete it.
const LINGER_S: u32 = 60;
/// The annotation that says which workload a worker plays on.
const PLAYS_ON: &str = "drainproof/workload";
/// How long the workers of a run that has just ended may take to be deleted.
const CLEARING: Duration = Duration::from_secs(15);
const JOB_NAME: &str = "batch.kubernetes.io/job-name";
/// Reasons for which a container waits that time does not cure.
const HOPELESS: [&str; 4] = [
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
];

/// The workers of one run.
pub struct Crew {
    client: Client,
    section: scenario::Workers,
    namespace: String,
    name: String,
    plays_on: String,
    /// The longest that the scenario's steps can take.
    pub lifetime: Duration,
}

impl Crew {
    pub fn new(section: &scenario::Workers, workload: &Workload, connection: &Connection) -> Self {
        Self {
            client: connection.client.clone(),
            section: section.clone(),
            namespace: (section.namespace.clone()).unwrap_or_else(|| workload.namespace.clone()),
            plays_on: plays_on(workload),
            name: format!("drainproof-{:08x}", rand::random::<u32>()),
            lifetime: START_DEADLINE,
        }
    }

    pub fn add_needs(&self, needs: &mut Needs) {
        let here = Some(self.namespace.as_str());
        needs.add(
            &["create", "delete"],
            "jobs.batch",
            here,
            None,
            "run the workers",
        );
        needs.add(&["list"], "pods", here, None, "find the workers");
        // A WebSocket upgrade is a GET, which newer clusters authorize as `create` as well.
        needs.add(
            &["get", "create"],
            "pods/portforward",
            here,
            None,
            "reach the workers",
        );
    }

    pub fn removal(&self) -> Change {
        Change::NoJob {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }

    pub fn describe(&self) -> String {
        let scenario::Workers { count, image, .. } = &self.section;
        format!(
            "run the players in a Job of {count} pod(s) of {image} in namespace {}",
            self.namespace,
        )
    }

    fn job(&self) -> Result<Job, Error> {
        let scenario::Workers {
            count,
            image,
            cpu,
            memory,
            template,
            ..
        } = &self.section;
        let labels = json!({
            "app.kubernetes.io/name": "drainproof",
            "app.kubernetes.io/component": "worker",
        });
        let lifetime_s = (self.lifetime.saturating_add(SPARE_LIFE).as_secs()).min(i32::MAX as u64);
        let mut pod = json!({
            "metadata": {
                "labels": labels,
                "annotations": {
                    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                    "karpenter.sh/do-not-disrupt": "true",
                    PLAYS_ON: self.plays_on,
                },
            },
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": 65532,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "topologySpreadConstraints": [{
                    "maxSkew": 1,
                    "topologyKey": "kubernetes.io/hostname",
                    "whenUnsatisfiable": "ScheduleAnyway",
                    "labelSelector": {"matchLabels": labels},
                }],
                "containers": [{
                    "name": "worker",
                    "image": image,
                    "args": [
                        "worker",
                        "--listen", format!("127.0.0.1:{PORT}"),
                        "--expire", format!("{}s", EXPIRY.as_secs()),
                    ],
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "resources": {
                        "requests": {"cpu": cpu.0, "memory": memory.0},
                        "limits": {"memory": memory.0},
                    },
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "readOnlyRootFilesystem": true,
                        "capabilities": {"drop": ["ALL"]},
                    },
                }],
            },
        });
        merge(&mut pod, &Value::Object(template.clone()));
        let job = json!({
            "metadata": {"name": self.name, "labels": labels},
            "spec": {
                "completionMode": "Indexed",
                "completions": count,
                "parallelism": count,
                // A lost worker is not replaced, and does not take the others with it.
                "backoffLimitPerIndex": 0,
                "activeDeadlineSeconds": lifetime_s,
                "ttlSecondsAfterFinished": LINGER_S,
                "template": pod,
            },
        });
        Ok(serde_json::from_value(job).map_err(|error| {
            format!("fleet.kubernetes.workers.template is no pod template: {error}")
        })?)
    }

    async fn create(&self, dry_run: bool) -> Result<(), Error> {
        let jobs = Api::<Job>::namespaced(self.client.clone(), &self.namespace);
        let how = PostParams {
            dry_run,
            field_manager: Some("drainproof".to_owned()),
        };
        (once(jobs.create(&how, &self.job()?)).await)
            .map_err(|why| format!("cannot create the workers' Job: {why}"))?;
        Ok(())
    }

    /// Has the API server validate the Job without storing it.
    pub async fn rehearse(&self) -> Result<(), Error> {
        self.create(true).await
    }

    /// Creates the Job, and returns when all of its pods run.
    pub async fn start(&self) -> Result<Vec<WorkerPod>, Error> {
        self.create(false).await?;
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let ours = ListParams::default().labels(&format!("{JOB_NAME}={}", self.name));
        let deadline = Instant::now() + START_DEADLINE;
        let mut reported = BTreeMap::new();
        loop {
            let waiting = match once(pods.list(&ours)).await {
                Err(failure) => failure.to_string(),
                Ok(list) => match self.holdup(&list.items).await? {
                    Some(waiting) => waiting,
                    None => {
                        let mut names = list.iter().map(Pod::name_any).collect::<Vec<_>>();
                        names.sort();
                        let worker = |name| WorkerPod {
                            pods: pods.clone(),
                            name,
                        };
                        return Ok(names.into_iter().map(worker).collect());
                    }
                },
            };
            if Instant::now() > deadline {
                return Err(format!(
                    "the workers did not start within {START_DEADLINE:?}: {waiting}"
                )
                .into());
            }
            let since = *reported
                .entry(waiting.clone())
                .or_insert_with(|| Some(Instant::now()));
            if since.is_some_and(|since| since.elapsed() > 10 * RETRY_PAUSE) {
                tracing::info!("waiting for the workers: {waiting}");
                reported.insert(waiting, None);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// What keeps the workers from all running; an error if waiting will not help.
    async fn holdup(&self, pods: &[Pod]) -> Result<Option<String>, Error> {
        let mut holdup = None;
        for pod in pods {
            let name = pod.name_any();
            if let Some(end) = ending(pod) {
                return Err(format!(
                    "worker {name} {end}; the entry point of {} must be drainproof {}",
                    self.section.image,
                    env!("CARGO_PKG_VERSION")
                )
                .into());
            }
            match pod::trouble(pod) {
                Some(trouble) if HOPELESS.iter().any(|reason| trouble.starts_with(reason)) => {
                    return Err(format!("worker {name} cannot start: {trouble}").into());
                }
                Some(trouble) => holdup = Some(format!("{name}: {trouble}")),
                None if !pod::holds(pod, "Ready") => {
                    holdup.get_or_insert(format!("{name} is starting"));
                }
                None => {}
            }
        }
        if pods.len() < self.section.count as usize {
            // A quota or an admission policy that refuses the pods shows only in the Job's events.
            let events = Api::<Event>::namespaced(self.client.clone(), &self.namespace);
            let refusals = format!("involvedObject.name={},reason=FailedCreate", self.name);
            let refusals = once(events.list(&ListParams::default().fields(&refusals))).await;
            if let Some(why) = refusals.ok().and_then(|mut list| list.items.pop()?.message) {
                return Err(format!("the cluster refuses the workers' pods: {why}").into());
            }
            holdup.get_or_insert(format!(
                "{} of {} pods exist",
                pods.len(),
                self.section.count
            ));
        }
        Ok(holdup)
    }
}

fn plays_on(workload: &Workload) -> String {
    format!("{}/{workload}", workload.namespace)
}

/// Fails if another run's workers play on `workload`, as those of a killed run do until they
/// expire. They would take seats in our matches, which would then count as lost.
pub async fn refuse_strays(
    connection: &Connection,
    workload: &Workload,
    crew: Option<&Crew>,
) -> Result<(), Error> {
    let namespace = crew.map_or(&workload.namespace, |crew| &crew.namespace);
    let pods = Api::<Pod>::namespaced(connection.client.clone(), namespace);
    let workers = ListParams::default().labels("app.kubernetes.io/name=drainproof");
    let (ours, deadline) = (plays_on(workload), Instant::now() + CLEARING);
    loop {
        let list = (once(pods.list(&workers)).await)
            .map_err(|why| format!("cannot list the pods in namespace {namespace}: {why}"))?;
        let stray = (list.items.iter())
            .filter(|pod| pod.annotations().get(PLAYS_ON) == Some(&ours) && ending(pod).is_none())
            .find_map(|pod| pod.labels().get(JOB_NAME));
        let Some(job) = stray else {
            return Ok(());
        };
        if Instant::now() > deadline {
            let command = connection.kubectl(&format!("-n {namespace} delete job {job}"));
            return Err(format!(
                "the workers of another run are playing on {workload}, and would take seats in \
                 this run's matches. Let that run end or, if it was killed, remove them with: {command}"
            )
            .into());
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// How a worker's pod ended, if it has.
fn ending(pod: &Pod) -> Option<String> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Some("was deleted".to_owned());
    }
    let worker = pod::statuses(pod).find(|status| status.name == "worker");
    let Some(end) = worker.and_then(|status| status.state.as_ref()?.terminated.as_ref()) else {
        return pod::is_over(pod)
            .then(|| format!("failed: {}", pod::trouble(pod).unwrap_or_default()));
    };
    let words =
        (end.message.as_deref().and_then(|log| log.lines().next())).or(end.reason.as_deref());
    Some(format!(
        "exited with {} ({})",
        end.exit_code,
        words.unwrap_or_default()
    ))
}

/// Merges as kubectl's strategic merge does, with the items of a list known by their names.
fn merge(base: &mut Value, patch: &Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    base.remove(key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (Value::Array(base), Value::Array(patch))
            if patch.iter().all(|item| item["name"].is_string()) =>
        {
            for item in patch {
                match base.iter_mut().find(|old| old["name"] == item["name"]) {
                    Some(old) => merge(old, item),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, patch) => *base = patch.clone(),
    }
}

/// One running worker.
#[derive(Clone)]
pub struct WorkerPod {
    pods: Api<Pod>,
    pub name: String,
}

/// Why a worker could not be reached.
#[derive(Debug)]
pub enum Unreachable {
    ForNow(String),
    ForGood(String),
}

impl WorkerPod {
    /// Opens a byte stream to the worker through the API server.
    pub async fn dial(&self) -> Result<DuplexStream, Unreachable> {
        let for_now = |why: super::api::Failure| Unreachable::ForNow(why.to_string());
        let it = ListParams::default().fields(&format!("metadata.name={}", self.name));
        let found = once(self.pods.list(&it)).await.map_err(for_now)?;
        if let Some(end) = found
            .items
            .first()
            .map_or(Some("was deleted".to_owned()), ending)
        {
            return Err(Unreachable::ForGood(format!("its pod {end}")));
        }
        let mut forward =
            (once(self.pods.portforward(&self.name, &[PORT])).await).map_err(for_now)?;
        // The forwarding task ends when either side closes the stream.
        (forward.take_stream(PORT))
            .ok_or_else(|| Unreachable::ForNow("no port was forwarded".to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_adds_to_the_worker_container_and_replaces_other_lists() {
        let mut pod = json!({
            "containers": [{"name": "worker", "image": "a", "args": ["x"]}],
            "spread": [{"maxSkew": 1}],
            "runAsUser": 65532,
        });
        let template = json!({
            "containers": [{"name": "worker", "imagePullPolicy": "Always"}, {"name": "proxy"}],
            "spread": [{"maxSkew": 2}],
            "runAsUser": null,
        });
        merge(&mut pod, &template);
        let expected = json!({
            "containers": [
                {"name": "worker", "image": "a", "args": ["x"], "imagePullPolicy": "Always"},
                {"name": "proxy"},
            ],
            "spread": [{"maxSkew": 2}],
        });
        assert_eq!(pod, expected);
    }
}
