//! The pods that players run in: an Indexed Job, each pod of which is reached by a port-forward.
//!
//! A worker listens on its pod's loopback, so only someone who may forward ports can give it
//! orders. The link carries orders and events; the players' own traffic stays in the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, ResourceQuota};
use kube::api::{Api, DeleteParams, ListParams, PostParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::io::DuplexStream;
use tokio::time::{Instant, sleep};

use super::api::{RETRY_PAUSE, is_quota_race, once, retry_briefly, unless_gone};
use super::change::MANAGER;
use super::patch::merge;
use super::permissions::{Permission, need};
use super::workload::Workload;
use super::{pod, quota};
use crate::fleet::Error;
use crate::scenario;

const PORT: u16 = 7700;
/// As in the `Dockerfile`.
pub const USER: u32 = 65532;
/// Enough for a cluster autoscaler to add a node and for the image to be pulled.
const START_DEADLINE: Duration = Duration::from_secs(180);
/// A worker that hears nothing for this long exits. The first to start may wait for the last.
const EXPIRY: Duration = Duration::from_secs(240);
/// Added to the scenario's own length, for a search that takes as long as it takes. The Job's
/// deadline is only for pods that cannot expire, such as those that never started.
const DEADLINE_MARGIN: Duration = Duration::from_secs(6 * 3600);
/// How long a finished Job stays, with its pods' logs, when we were not there to delete it.
const LINGER_S: u32 = 60;
/// The annotation that says which workload a worker plays on.
const PLAYS_ON: &str = "drainproof/workload";
/// How long the workers of a run that has just ended may take to be deleted.
const DELETION_DEADLINE: Duration = Duration::from_secs(15);
const JOB_NAME: &str = "batch.kubernetes.io/job-name";
/// Reasons for which a container waits that time does not cure.
pub const FATAL_REASONS: [&str; 4] = [
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
];

/// The workers of one run.
pub struct WorkerJob {
    client: Client,
    section: scenario::Workers,
    namespace: String,
    name: String,
    plays_on: String,
    /// The longest that the scenario's steps can take.
    pub lifetime: Duration,
}

impl WorkerJob {
    pub fn new(section: &scenario::Workers, workload: &Workload) -> Self {
        Self {
            client: workload.client.clone(),
            section: section.clone(),
            namespace: (section.namespace.clone()).unwrap_or_else(|| workload.namespace.clone()),
            plays_on: plays_on(workload),
            name: format!("drainproof-{:08x}", rand::random::<u32>()),
            lifetime: START_DEADLINE,
        }
    }

    pub fn permissions(&self) -> [Permission; 3] {
        [
            need(&["create", "delete"], "jobs.batch", "run the workers"),
            need(&["list"], "pods", "find the workers"),
            // A WebSocket upgrade is a GET, which newer clusters authorize as `create` as well.
            need(&["get", "create"], "pods/portforward", "reach the workers"),
        ]
        .map(|need| need.in_namespace(&self.namespace))
    }

    pub async fn remove(&self) -> Result<(), Error> {
        remove_job(self.client.clone(), &self.namespace, &self.name).await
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
        let lifetime_s =
            (self.lifetime.saturating_add(DEADLINE_MARGIN).as_secs()).min(i32::MAX as u64);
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
                    "runAsUser": USER,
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
        if let Some(client_image) = &self.section.client_image {
            run_in(client_image, &mut pod["spec"]);
        }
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
            field_manager: Some(MANAGER.to_owned()),
        };
        let job = self.job()?;
        match retry_briefly(|| jobs.create(&how, &job)).await {
            // It exists: an earlier try went through, and its answer was lost.
            Err(why) if why.status == Some(409) && !why.may_pass() => Ok(()),
            Err(why) => Err(format!("cannot create the workers' Job: {why}").into()),
            Ok(_) => Ok(()),
        }
    }

    /// Has the API server validate the Job without storing it.
    pub async fn dry_run(&self) -> Result<(), Error> {
        self.create(true).await
    }

    /// The permission that [`Self::dry_run_pods`] takes. A run can do without it.
    pub fn permission_to_try_pods(&self) -> Permission {
        need(&["create"], "pods", "validate the workers' pod").in_namespace(&self.namespace)
    }

    /// The same for its pods, as quotas and Pod Security refuse pods and never a Job.
    pub async fn dry_run_pods(&self) -> Result<(), Error> {
        let template = self.job()?.spec.unwrap_or_default().template;
        let mut pod = Pod {
            metadata: template.metadata.unwrap_or_default(),
            spec: template.spec,
            status: None,
        };
        pod.metadata.name = Some(self.name.clone());
        let how = PostParams {
            dry_run: true,
            ..Default::default()
        };
        let refused = |why: String| {
            format!(
                "the cluster refuses the workers' pods: {why}. Fit them with fleet.kubernetes.workers, or give them another namespace"
            )
        };
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let admitted = retry_briefly(|| pods.create(&how, &pod)).await;
        let admitted = admitted.map_err(|why| refused(why.to_string()))?;
        let quotas = Api::<ResourceQuota>::namespaced(self.client.clone(), &self.namespace);
        let quotas = once(quotas.list(&ListParams::default())).await;
        let mut quotas = quotas.into_iter().flatten();
        let full = quotas.find_map(|it| quota::exceeded(&it, &admitted, self.section.count));
        full.map_or(Ok(()), |why| Err(refused(why).into()))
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
                Ok(list) => match self.waiting_for(&list.items).await? {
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
    async fn waiting_for(&self, pods: &[Pod]) -> Result<Option<String>, Error> {
        let mut reason = None;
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
            match pod::problem(pod) {
                Some(problem) if FATAL_REASONS.iter().any(|it| problem.starts_with(it)) => {
                    return Err(format!("worker {name} cannot start: {problem}").into());
                }
                Some(problem) => reason = Some(format!("{name}: {problem}")),
                None if !pod::has_condition(pod, "Ready") => {
                    reason.get_or_insert(format!("{name} is starting"));
                }
                None => {}
            }
        }
        if pods.len() < self.section.count as usize {
            // A quota or an admission policy that refuses the pods shows only in the Job's events.
            let events = Api::<Event>::namespaced(self.client.clone(), &self.namespace);
            let refusals = format!("involvedObject.name={},reason=FailedCreate", self.name);
            let refusals = once(events.list(&ListParams::default().fields(&refusals))).await;
            for why in refusals.into_iter().flatten().filter_map(|it| it.message) {
                if !is_quota_race(&why) {
                    return Err(format!("the cluster refuses the workers' pods: {why}").into());
                }
                reason = Some(why);
            }
            reason.get_or_insert(format!(
                "{} of {} pods exist",
                pods.len(),
                self.section.count
            ));
        }
        Ok(reason)
    }
}

pub fn is_worker(pod: &Pod) -> bool {
    pod.annotations().contains_key(PLAYS_ON)
}

/// Moves the worker into the image of the user's client. Its own image only brings the program.
fn run_in(client_image: &str, spec: &mut Value) {
    const PROGRAM: &str = "/drainproof/drainproof";
    spec["volumes"] = json!([
        {"name": "drainproof", "emptyDir": {}},
        {"name": "tmp", "emptyDir": {}},
    ]);
    let worker = &mut spec["containers"][0];
    // An engine writes logs and settings under its home, and the image is read-only.
    worker["volumeMounts"] = json!([
        {"name": "drainproof", "mountPath": "/drainproof"},
        {"name": "tmp", "mountPath": "/tmp"},
    ]);
    let mut copier = worker.clone();
    copier["name"] = "copy-drainproof".into();
    copier["args"] = json!(["worker", "--copy-to", PROGRAM]);
    worker["image"] = client_image.into();
    worker["command"] = json!([PROGRAM]);
    worker["env"] = json!([{"name": "HOME", "value": "/tmp"}]);
    spec["initContainers"] = json!([copier]);
}

fn plays_on(workload: &Workload) -> String {
    format!("{}/{workload}", workload.namespace)
}

async fn remove_job(client: Client, namespace: &str, name: &str) -> Result<(), Error> {
    let (jobs, how) = (
        Api::<Job>::namespaced(client, namespace),
        DeleteParams::background(),
    );
    let result = unless_gone(retry_briefly(|| jobs.delete(name, &how)).await);
    Ok(result.map_err(|why| format!("cannot delete job/{name}: {why}"))?)
}

/// The Jobs in `namespace` whose workers play on `workload`, as those of a killed run do until
/// they expire.
async fn strays(workload: &Workload, namespace: &str) -> Result<BTreeSet<String>, Error> {
    let pods = Api::<Pod>::namespaced(workload.client.clone(), namespace);
    let workers = ListParams::default().labels("app.kubernetes.io/name=drainproof");
    let listed = once(pods.list(&workers)).await;
    let list =
        listed.map_err(|why| format!("cannot list the pods in namespace {namespace}: {why}"))?;
    let ours = plays_on(workload);
    let plays =
        |pod: &&Pod| pod.annotations().get(PLAYS_ON) == Some(&ours) && ending(pod).is_none();
    let jobs = list
        .iter()
        .filter(plays)
        .filter_map(|pod| pod.labels().get(JOB_NAME));
    Ok(jobs.cloned().collect())
}

/// Whether another run's workers would take seats in our matches, which would then count as lost.
pub async fn has_strays(workload: &Workload, namespace: &str) -> Result<bool, Error> {
    let deadline = Instant::now() + DELETION_DEADLINE;
    while !strays(workload, namespace).await?.is_empty() {
        if Instant::now() > deadline {
            return Ok(true);
        }
        sleep(RETRY_PAUSE).await;
    }
    Ok(false)
}

/// Deletes them, and says what it deleted.
pub async fn remove_strays(workload: &Workload, namespace: &str) -> Result<Vec<String>, Error> {
    let mut done = Vec::new();
    for job in strays(workload, namespace).await? {
        remove_job(workload.client.clone(), namespace, &job).await?;
        done.push(format!("job/{job}: deleted"));
    }
    Ok(done)
}

/// How a worker's pod ended, if it has.
fn ending(pod: &Pod) -> Option<String> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Some("was deleted".to_owned());
    }
    let worker = pod::statuses(pod).find(|status| status.name == "worker");
    let Some(end) = worker.and_then(|status| status.state.as_ref()?.terminated.as_ref()) else {
        return pod::is_over(pod)
            .then(|| format!("failed: {}", pod::problem(pod).unwrap_or_default()));
    };
    let words =
        (end.message.as_deref().and_then(|log| log.lines().next())).or(end.reason.as_deref());
    Some(format!(
        "exited with {} ({})",
        end.exit_code,
        words.unwrap_or_default()
    ))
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
    use k8s_openapi::api::core::v1::PodSpec;

    use super::*;

    #[test]
    fn a_clients_image_runs_the_program_that_our_own_image_copied() {
        let mut spec =
            json!({"containers": [{"name": "worker", "image": "ours", "args": ["worker"]}]});
        run_in("game", &mut spec);
        let spec: PodSpec = serde_json::from_value(spec).unwrap();
        let (copier, worker) = (&spec.init_containers.unwrap()[0], &spec.containers[0]);
        let images = [copier, worker].map(|it| it.image.as_deref().unwrap());
        assert_eq!(images, ["ours", "game"]);
        let copy = copier.args.as_ref().unwrap().last();
        assert_eq!(copy, worker.command.as_ref().unwrap().first());
        assert_eq!(copier.volume_mounts, worker.volume_mounts);
    }
}
