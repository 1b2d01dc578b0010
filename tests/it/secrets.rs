//! Nothing that a scenario hands to a server, a script or a command is in any file of its run.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::{Run, Trial};

/// The server prints all that it was given, and so does the deploy command before it kills a pod.
const SCENARIO: &str = "
load: {players: 6, ramp: 0s}
match: {length: 2s}
bot: {input_hz: 1, vars: {odd: canary-1}}
fleet:
  local:
    replicas: 1
    command: [sh, server.sh, --api-key=canary-2, --odd, canary-3]
    env:
      DATABASE_URL: postgres://app:canary-4@127.0.0.1/game
      DB_PASS: canary-5
      FROM_CI: ${FROM_CI}
    readiness: {path: '/ready?jwt=canary-6', period: 100ms}
steps:
  - exec: echo deploying --set db.password=canary-7 https://ci:canary-8@127.0.0.1
    wait: false
  - kill
";

fn trial(server: &str) -> Trial {
    Trial::yaml(SCENARIO)
        .write("server.sh", server)
        .set("fleet.local.env.ODD=canary-9")
        .with(|command| {
            command
                .env("FROM_CI", "canary-10")
                .env("INHERITED_TOKEN", "canary-11")
        })
}

const PRINTS_ALL: &str =
    "echo \"given $*\"; env | grep canary; echo \"using $DB_PASS $ODD $FROM_CI\"
echo \"login $(printf 'ann:%s' \"$DB_PASS\" | base64)\"";

fn all_files(folder: &Path) -> String {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        if path.is_dir() {
            return all_files(&path);
        }
        let bytes = fs::read(&path).unwrap();
        let bytes = zstd::decode_all(&*bytes).unwrap_or(bytes);
        format!("\n{}:\n{}", path.display(), String::from_utf8_lossy(&bytes))
    };
    fs::read_dir(folder).unwrap().map(read).collect()
}

#[track_caller]
fn leaks_nothing(run: &Run, files: &str) {
    let login = BASE64_STANDARD.encode("ann:canary-5");
    let all = run.stdout() + &run.stderr() + files;
    let leaks = |line: &&str| line.contains("canary") || line.contains(&login);
    assert_eq!(Vec::from_iter(all.lines().filter(leaks)), [""; 0], "{run}");
}

#[test]
fn a_failed_run_keeps_the_keys_and_quotes_the_pod_with_no_secret() {
    let run = trial(&format!("{PRINTS_ALL}\nexec drainproof serve")).run();
    leaks_nothing(run.exits(1), &all_files(&run.out));
    let page = run.read("report.html");
    for kept in [
        "DATABASE_URL",
        "--api-key=",
        "?jwt=",
        "db.password=",
        "server.sh",
    ] {
        assert!(page.contains(kept), "{kept} is not in the page of {run}");
    }
    let log = run.read("pods/session-1.log");
    assert!(
        log.contains("postgres://app:[secret]@127.0.0.1/game"),
        "{log}"
    );
    assert!(run.read("exec.log").contains("deploying"));

    let out = run.out.to_str().unwrap();
    Trial::command(&["report", out]).run().exits(1);
    Trial::command(&["compare", out, out]).run().exits(0);
}

#[test]
fn a_server_that_cannot_start_is_quoted_with_no_secret() {
    let run = trial(&format!("{PRINTS_ALL}\nexit 1")).run();
    run.exits(2).says("using [secret] [secret] [secret]");
    leaks_nothing(&run, &all_files(&run.out));
}

#[test]
fn a_dry_run_shows_no_credential() {
    let run = trial("").with(|command| command.arg("--dry-run")).run();
    run.says("sh server.sh --api-key=[secret] --odd [secret]");
    leaks_nothing(run.exits(0), "");
}
