//! What `drainproof lint` reads, and how it exits. Its rules are tested beside them.

use serde_json::{Value, json};

use crate::harness::{Trial, repository};
use crate::manifests::DEPLOYMENT;

#[test]
fn lint_reads_files_folders_and_pipes_and_exits_by_what_it_finds() {
    let lint = |arguments: &[&str]| {
        Trial::command(&[&["lint", "--match-length", "1m30s"], arguments].concat())
    };
    let saved = format!("\u{feff}{}", DEPLOYMENT.replace('\n', "\r\n"));
    let run = lint(&["k8s", "--format", "json"])
        .write("k8s/game/a.yml", &saved)
        .write("k8s/notes.yaml", "a: [")
        .run();
    let findings: Value = serde_json::from_str(&run.exits(1).stdout()).unwrap();
    let finding = &findings["findings"][0];
    let place = json!([
        finding["rule"],
        finding["severity"],
        finding["file"],
        finding["line"]
    ]);
    assert_eq!(
        place,
        json!(["grace-too-short", "error", "k8s/game/a.yml", 10])
    );
    let piped = std::fs::File::open(run.folder().join("k8s/game/a.yml")).unwrap();
    lint(&["-"])
        .with(|command| command.stdin(piped))
        .run()
        .exits(1)
        .says("<stdin>:10: error[grace-too-short]");
    lint(&["a.yaml"])
        .write(
            "a.yaml",
            "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease",
        )
        .run()
        .exits(0)
        .says("Skipped, with no pod template: 1 HelmRelease");
    lint(&["-"]).run().exits(2).says("is empty");
    lint(&["chart"])
        .write(
            "chart/templates/a.yaml",
            DEPLOYMENT.replace("20", "{{ .Values.grace }}"),
        )
        .run()
        .exits(2)
        .says("render it first");
    let deploy = repository("deploy");
    Trial::command(&["lint", deploy.to_str().unwrap(), "--match-length", "10s"])
        .run()
        .exits(0)
        .says("0 errors and 0 warnings");
}
