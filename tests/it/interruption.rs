//! What becomes of the user's deploy command, and of the run, when the run is cut short.

use drainproof::history::{Event, RunEnd};
use rustix::process::Signal;

use crate::harness::{Run, Trial, processes_in, signal, wait_for};

/// Like Helm, it needs a moment after SIGINT to release its lock.
const DEPLOY: &str = "trap 'sleep 2; rm lock; exit 1' INT; touch lock; while :; do sleep 0.1; done";

fn scenario(steps: &str) -> String {
    format!(
        "load: {{players: 6, ramp: 1s}}\nmatch: {{length: 2s}}\nfleet: {{local: {{replicas: 1}}}}\nsteps: {steps}"
    )
}

/// Returns once the deploy command holds its lock.
fn deploying(steps: &str, flags: &[&str]) -> Run {
    let trial = Trial::yaml(&scenario(steps)).write("deploy.sh", DEPLOY);
    let run = trial.with(|command| command.args(flags)).spawn();
    wait_for("the deploy to begin", || is_locked(&run).then_some(()));
    run
}

fn is_locked(run: &Run) -> bool {
    run.folder().join("lock").exists()
}

#[test]
fn a_signal_interrupts_the_deploy_command_and_waits_for_it() {
    for how in [Signal::INT, Signal::HUP] {
        let run = deploying("[exec: [sh, deploy.sh]]", &[]);
        signal(run.pid(), how);
        let run = run.finish();
        assert!(!is_locked(run.exits(3)), "{run}");
        run.says("was interrupted, and exited with 1");
        let end = run.history().pop().unwrap().event;
        assert_eq!(end, Event::RunEnded(RunEnd::Interrupted));
    }
}

#[test]
fn so_do_a_timeout_and_fail_fast() {
    let run = deploying("[{exec: sh deploy.sh; true, timeout: 3s}]", &[]).finish();
    assert!(!is_locked(run.exits(3)), "{run}");

    let steps = "[{exec: [sh, deploy.sh], wait: false}, hold: 1s, kill]";
    let run = deploying(steps, &["--fail-fast"]).finish();
    assert!(!is_locked(run.exits(1)), "{run}");
}

#[test]
fn the_deploy_command_cleans_up_even_if_the_run_is_killed() {
    let run = deploying("[exec: [sh, deploy.sh]]", &[]);
    signal(run.pid(), Signal::KILL);
    wait_for("the lock to go", || (!is_locked(&run)).then_some(()));
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let trial = Trial::through(&["nohup"], &["run", "scenario.yaml", "--out", "out"]);
    let mut run = trial.write("scenario.yaml", scenario("[hold: 3s]")).spawn();
    run.wait_for_event(|event| matches!(event, Event::RampEnded));
    signal(run.pid(), Signal::HUP);
    let end = run.finish().history().pop().unwrap().event;
    assert_eq!(end, Event::RunEnded(RunEnd::Finished));
}

#[test]
fn a_run_whose_terminal_closes_still_cleans_up_and_reports() {
    let in_terminal = ["sh", "-c", r#"exec script -qc "exec $*" /dev/null"#, "sh"];
    let terminal = Trial::through(&in_terminal, &["run", "scenario.yaml", "--out", "out"])
        .write("scenario.yaml", scenario("[exec: [sh, deploy.sh]]"))
        .write("deploy.sh", DEPLOY)
        .with(|command| command.env("TERM", "xterm"))
        .spawn();
    wait_for("the deploy to begin", || is_locked(&terminal).then_some(()));
    signal(terminal.pid(), Signal::KILL);
    let has_ended = || processes_in(terminal.folder()).is_empty();
    wait_for("the run to end", || has_ended().then_some(()));
    assert!(!is_locked(&terminal));
    assert_eq!(terminal.report()["verdict"], "inconclusive");
}
