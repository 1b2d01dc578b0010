//! The ways to run it from a pipeline: the stage's script, and a Job inside the cluster.

use super::*;

const SCENARIO: &str = "load: {players: 48, ramp: 4s}
match: {length: 6s, routing_allowance: 30s}
bot: {url: 'ws://matchmaker:7000/queue', input_hz: 2}
fleet: {kubernetes: {namespace: games, workload: deployment/session-tier}}
steps: [rollout]";

#[test]
#[ignore = "needs a cluster"]
fn a_job_runs_the_scenario_in_the_cluster_and_its_log_holds_the_report() {
    let tier = Tier::new("job", drain_on_sigterm);
    let scenario = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "drainproof"},
                          "data": {"scenario.yaml": SCENARIO}});
    let apply = ["-n", &tier.namespace, "apply", "-f", "-"];
    kubectl(&apply, &scenario.to_string());
    kubectl(
        &apply,
        &fs::read_to_string(repository("deploy/job.yaml")).unwrap(),
    );
    tier.kubectl(
        "wait job/drainproof --timeout=180s --for=jsonpath={.status.conditions[0].status}=True",
    );
    let log = tier.kubectl("logs job/drainproof");
    assert_eq!(
        tier.get("job/drainproof")["status"]["succeeded"],
        1,
        "{log}"
    );

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("log"), log).unwrap();
    let unpack = "sed -n 's/^report: //p' log | base64 -d | tar xz";
    let status = Command::new("sh")
        .args(["-c", unpack])
        .current_dir(&folder)
        .status();
    assert!(status.unwrap().success());
    let report = fs::read(folder.path().join("report/report.json")).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&report).unwrap()["verdict"],
        "pass"
    );
}

#[test]
#[ignore = "needs a cluster"]
fn long_the_stage_passes_then_fails_a_version_that_breaks_the_drain_and_leaves_a_summary_of_each() {
    let tier = Tier::within(format!("dp-stage-{}", std::process::id()));
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let copy =
        |name: &str| fs::read_to_string(repository(&format!("deploy/base/{name}.yaml"))).unwrap();
    let servers = copy("session-tier").replace("replicas: 4", "replicas: 2");
    let (hook, probes) = (servers.find("lifecycle:"), servers.find("readinessProbe:"));
    let servers = [&servers[..hook.unwrap()], &servers[probes.unwrap()..]].concat();
    let game = servers + "---\n" + &copy("matchmaker");
    fs::write(file("scenario.yaml"), SCENARIO).unwrap();
    let stage = |manifests: &str, out: &str| {
        fs::write(file("game.yaml"), manifests).unwrap();
        let output = Command::new(repository("deploy/ci/stage"))
            .args(["scenario.yaml", "--manifests", "game.yaml", "--out", out])
            .args(["--context", &context(), "--namespace", &tier.namespace])
            .args([
                "--set",
                "fleet.kubernetes.workers={count: 1, image: 'drainproof:dev'}",
            ])
            .env("DRAINPROOF", env!("CARGO_BIN_EXE_drainproof"))
            .env("GITHUB_STEP_SUMMARY", file(&format!("{out}.md")))
            .current_dir(&folder)
            .output()
            .unwrap();
        (
            output.status.code(),
            fs::read_to_string(file(&format!("{out}.md"))).unwrap(),
        )
    };
    let (code, summary) = stage(&game, "sound");
    assert_eq!(code, Some(0), "{summary}");
    assert!(summary.contains("exposed"), "{summary}");
    let (code, summary) = stage(&game.replace("Seconds: 40", "Seconds: 1"), "broken");
    assert_eq!(code, Some(1), "{summary}");
    assert!(summary.contains("grace-too-short"), "{summary}");
    let (code, summary) = stage("kind: Nonsense", "invalid");
    assert_eq!(code, Some(2), "{summary}");
    assert!(summary.contains("apply the manifests"), "{summary}");
}
