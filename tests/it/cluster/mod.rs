//! Runs on a real cluster with two nodes and the image `drainproof:dev`, as `.ci/cluster-tests` makes.
//!
//! They act only on the context in `CLUSTER_CONTEXT`, each in a namespace of its own.

mod any_pods;
mod as_shipped;
mod contract;
mod outages;
mod platforms;
mod safety;
mod stage;
mod steps;
mod udp;
mod undo;

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use drainproof::history::{Event, PodEvent, StoppedBy};
use serde_json::{Value, json};

use crate::harness::{Run, Trial, repository, wait_for};

/// On the server side, as Helm 4 does. It fails if a field that it changes has another owner.
const APPLY: [&str; 4] = ["apply", "--server-side", "-f", "-"];

/// Held by a test that cordons a node, as two at once could leave none.
static CORDONS: Mutex<()> = Mutex::new(());

fn context() -> String {
    std::env::var("CLUSTER_CONTEXT").expect("CLUSTER_CONTEXT must name a throwaway cluster")
}

#[track_caller]
fn kubectl(arguments: &[&str], input: &str) -> String {
    let mut child = (Command::new("kubectl")
        .args(["--context", &context()])
        .args(arguments))
    .stdin(Stdio::piped())
    .stdout(Stdio::piped())
    .stderr(Stdio::piped())
    .spawn()
    .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "kubectl {arguments:?}: {complaint}"
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A small load with short matches, on no fleet yet.
fn small_load(steps: &str) -> Trial {
    Trial::yaml(&format!(
        "load: {{players: 48, ramp: 4s}}\nmatch: {{length: 4s, routing_allowance: 30s}}\nbot: {{input_hz: 2}}\nsteps: {steps}"
    ))
}

/// The reference tier in a namespace, which is deleted with it.
struct Tier {
    namespace: String,
    /// The Deployment that `new` applied.
    manifest: Value,
}

impl Tier {
    fn within(namespace: String) -> Self {
        let manifest = Value::Null;
        Self {
            namespace,
            manifest,
        }
    }

    /// Applies a kustomization of the repository, which uses `namespace`.
    fn shipped(path: &str, namespace: &str) -> Self {
        kubectl(&["apply", "-k", repository(path).to_str().unwrap()], "");
        Self::within(namespace.to_owned()).ready()
    }

    /// Applies `deploy/` with two replicas, after `change` has had the session tier's Deployment.
    fn new(name: &str, change: impl FnOnce(&mut Value)) -> Self {
        let namespace = format!("dp-{name}-{}", std::process::id());
        let folder = tempfile::tempdir().unwrap();
        for file in fs::read_dir(repository("deploy/base")).unwrap().flatten() {
            let text = fs::read_to_string(file.path()).unwrap();
            let text = text.replace("namespace: drainproof", &format!("namespace: {namespace}"));
            fs::write(folder.path().join(file.file_name()), text).unwrap();
        }
        let path = folder.path().to_str().unwrap();
        let list = kubectl(&["apply", "-k", path, "--dry-run=client", "-o", "json"], "");
        let mut list = serde_json::from_str::<Value>(&list).unwrap();
        let tier = (list["items"].as_array_mut().unwrap().iter_mut())
            .find(|item| item["kind"] == "Deployment" && item["metadata"]["name"] == "session-tier")
            .unwrap();
        tier["spec"]["replicas"] = json!(2);
        change(tier);
        tier["metadata"]
            .as_object_mut()
            .unwrap()
            .remove("annotations");
        let manifest = tier.clone();
        kubectl(&APPLY, &list.to_string());
        Self {
            namespace,
            manifest,
        }
        .ready()
    }

    fn ready(self) -> Self {
        self.kubectl("rollout status deployment/matchmaker --timeout=120s");
        self
    }

    #[track_caller]
    fn kubectl(&self, line: &str) -> String {
        let words = ["-n", &self.namespace].into_iter().chain(line.split(' '));
        kubectl(&words.collect::<Vec<_>>(), "")
    }

    fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    fn trial(&self, steps: &str) -> Trial {
        small_load(steps)
            .set("bot.url=ws://matchmaker:7000/queue")
            .set(&format!("fleet.kubernetes.context={}", context()))
            .set(&format!("fleet.kubernetes.namespace={}", self.namespace))
            .set("fleet.kubernetes.workload=deployment/session-tier")
            .set("fleet.kubernetes.workers={count: 2, image: 'drainproof:dev'}")
    }

    /// A kubeconfig whose one context is the tests' own, as `change` leaves it.
    fn kubeconfig(change: impl FnOnce(&mut Value)) -> String {
        let text = kubectl(
            &["config", "view", "--minify", "--flatten", "-o", "json"],
            "",
        );
        let mut config = serde_json::from_str(&text).unwrap();
        change(&mut config);
        config.to_string()
    }

    /// The same for the service account that `deploy/` makes.
    fn least_privilege(&self) -> String {
        let token = self.kubectl("create token drainproof");
        Self::kubeconfig(|config| config["users"][0]["user"] = json!({"token": token.trim()}))
    }

    fn workers(&self) -> Vec<String> {
        let names = self.kubectl("get pods -l app.kubernetes.io/component=worker -o name");
        names.lines().map(str::to_owned).collect()
    }

    #[track_caller]
    fn assert_put_back(&self, replicas: u32) {
        assert_eq!(
            self.get("deployment/session-tier")["spec"]["replicas"],
            replicas
        );
        assert_eq!(self.get("jobs")["items"], json!([]));
        wait_for("the workers to go", || {
            self.workers().is_empty().then_some(())
        });
    }
}

impl Drop for Tier {
    fn drop(&mut self) {
        let _ = Command::new("kubectl")
            .args([
                "--context",
                &context(),
                "delete",
                "--wait=false",
                "namespace",
                &self.namespace,
            ])
            .output();
    }
}

fn with_kubeconfig(trial: Trial, text: &str) -> Trial {
    (trial.write("kubeconfig", text)).with(|command| command.env("KUBECONFIG", "kubeconfig"))
}

/// Runs the command that a refused run named.
#[track_caller]
fn undo_as_told(refused: &Run) -> Run {
    let refusal = refused.stderr();
    let (_, command) = refusal.trim().split_once("run: drainproof ").unwrap();
    let undo = Trial::command(&Vec::from_iter(command.split(' '))).run();
    undo.exits(0);
    undo
}

fn pod_spec(workload: &mut Value) -> &mut Value {
    &mut workload["spec"]["template"]["spec"]
}

/// A cluster shows when SIGTERM is sent, and not when a hook ends.
fn drain_on_sigterm(workload: &mut Value) {
    pod_spec(workload)["containers"][0]["lifecycle"] = Value::Null;
}

fn is_stopping(event: &Event) -> bool {
    matches!(
        event,
        Event::Pod {
            change: PodEvent::Stopping { .. },
            ..
        }
    )
}

/// The pods that were told to stop, in order.
fn stopped(run: &Run) -> Vec<(String, StoppedBy)> {
    let stop = |event| match event {
        Event::Pod {
            pod,
            change: PodEvent::Stopping { by, .. },
        } => Some((pod.to_string(), by)),
        _ => None,
    };
    run.history()
        .into_iter()
        .filter_map(|record| stop(record.event))
        .collect()
}

/// Asserts a failure whose every lost match has this cause.
#[track_caller]
fn assert_cause(run: &Run, cause: &str) {
    let report = run.exits(1).report();
    let lost = report["lost_matches"].as_array().unwrap();
    assert!(!lost.is_empty(), "{run}");
    assert!(
        lost.iter().all(|lost| lost["cause"] == cause),
        "expected {cause} in {run}"
    );
}

/// Asserts a pass in which each step that removes pods exposed a match.
#[track_caller]
fn assert_proven(run: &Run) {
    let report = run.exits(0).report();
    let steps = report["steps"].as_array().unwrap().iter();
    for step in steps.filter(|step| step["kind"] == "rollout" || step["kind"] == "removal") {
        assert!(step["exposed"].as_u64() > Some(0), "{step} in {run}");
    }
}
