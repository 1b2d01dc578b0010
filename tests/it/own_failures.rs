//! When drainproof itself is interrupted, starved or short of something, it neither passes nor blames the server.

use std::io::Write;
use std::time::Duration;

use drainproof::history::Event;
use rustix::process::Signal;

use crate::harness::{Run, Trial, processes_in, side_by_side, signal, wait_for};

const SCENARIO: &str = "
load: {players: 18, ramp: 1s}
match: {length: 2s, silence: 4s}
bot: {input_hz: 1}
steps: [hold: 1h]
";

fn under_way(trial: Trial) -> Run {
    let mut run = trial.spawn();
    run.wait_for_event(|event| matches!(event, Event::SeatEnded { .. }));
    run
}

/// `drainproof run` after a line of shell.
fn limited(limits: &str) -> Trial {
    let script = format!("{limits}; exec \"$@\"");
    let arguments = ["run", "scenario.yaml", "--out", "out"];
    Trial::through(&["sh", "-c", &script, "sh"], &arguments).write("scenario.yaml", SCENARIO)
}

fn workers(run: &Run) -> Vec<u32> {
    let processes = processes_in(run.folder()).into_iter();
    let workers = processes.filter(|(_, command)| command.contains("drainproof worker"));
    workers.map(|(pid, _)| pid).collect()
}

#[track_caller]
fn leaves_no_process(run: &Run) {
    wait_for("every child to end", || {
        processes_in(run.folder()).is_empty().then_some(())
    });
}

#[track_caller]
fn blames_nobody(run: &Run) {
    let report = run.report();
    assert_eq!(report["verdict"], "inconclusive", "{run}");
    assert_eq!(report["matches"]["lost"], 0, "{run}");
}

#[test]
fn ctrl_c_and_sigterm_leave_an_inconclusive_report_and_no_process() {
    side_by_side([Signal::INT, Signal::TERM], |stop| {
        use std::os::unix::process::CommandExt;
        let run = under_way(Trial::yaml(SCENARIO).with(|command| command.process_group(0)));
        // A terminal signals the whole group.
        let group = rustix::process::Pid::from_raw(run.pid() as i32).unwrap();
        rustix::process::kill_process_group(group, stop).unwrap();
        let run = run.finish();
        blames_nobody(run.exits(3).says("interrupted"));
        assert!(run.report()["matches"]["completed"].as_u64() > Some(0));
        leaves_no_process(&run);
    });
}

#[test]
fn a_run_that_has_failed_still_fails_when_interrupted() {
    let mut run = Trial::yaml(SCENARIO).set("steps=[kill, hold: 1h]").spawn();
    run.wait_for_event(|event| matches!(event, Event::StepEnded { .. }));
    signal(run.pid(), Signal::INT);
    run.finish().exits(1).says("crashed");
}

#[test]
fn a_second_interrupt_does_not_wait_for_matches() {
    let mut run = Trial::yaml(SCENARIO).set("match.length=1h").spawn();
    run.wait_for_event(|event| matches!(event, Event::Started { .. }));
    signal(run.pid(), Signal::INT);
    signal(run.pid(), Signal::TERM);
    leaves_no_process(run.finish().exits(3));
}

#[test]
fn after_kill_9_no_child_lives_on_and_the_cut_off_history_is_judged() {
    let escaping = "fleet.local.command=[sh, -c, 'setsid sleep 999 & drainproof serve']";
    let run = under_way(Trial::yaml(SCENARIO).set(escaping));
    assert!(processes_in(run.folder()).len() > 6);
    signal(run.pid(), Signal::KILL);
    let run = run.finish();
    leaves_no_process(&run);
    Trial::command(&["report", run.out.to_str().unwrap()])
        .run()
        .exits(3);
    blames_nobody(&run);
}

#[test]
fn a_killed_worker_makes_its_matches_unknown() {
    let run = under_way(Trial::yaml(SCENARIO).set("steps=[hold: 8s]"));
    signal(workers(&run)[0], Signal::KILL);
    let run = run.finish();
    blames_nobody(run.exits(3).says("worker"));
    assert!(
        run.report()["matches"]["unknown"].as_u64() > Some(0),
        "{run}"
    );
}

#[test]
fn a_stall_longer_than_every_deadline_loses_no_match() {
    side_by_side(["workers", "drainproof", "machine"], |who| {
        let scenario = Trial::yaml(SCENARIO).set("expect.rtt_p99=2s");
        let run = under_way(scenario.set("steps=[hold: 12s]"));
        let stopped = match who {
            "workers" => workers(&run),
            "drainproof" => [workers(&run), vec![run.pid()]].concat(),
            _ => processes_in(run.folder())
                .into_iter()
                .map(|(pid, _)| pid)
                .collect(),
        };
        stopped.iter().for_each(|&pid| signal(pid, Signal::STOP));
        std::thread::sleep(Duration::from_secs(8));
        stopped.iter().for_each(|&pid| signal(pid, Signal::CONT));
        blames_nobody(run.finish().exits(3));
    });
}

#[test]
fn output_that_nobody_reads_does_not_hold_up_the_players() {
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while writer.write(b".").is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    let trial = Trial::yaml(SCENARIO).set("steps=[hold: 4s, rollout]");
    let run =
        (trial.with(|command| command.stdout(writer.try_clone().unwrap()).stderr(writer))).spawn();
    wait_for("the report", || {
        run.out.join("report.json").exists().then_some(())
    });
    std::io::copy(&mut reader, &mut std::io::sink()).unwrap();
    run.finish().loses_nothing();
}

#[test]
fn too_few_descriptors_are_named_before_anything_starts() {
    let run = limited("ulimit -n 40").set("load.players=50000").run();
    run.exits(2).says("file descriptors");
    assert!(!run.out.join("pods/session-1.log").exists());
}

#[test]
fn a_disk_that_fills_is_a_clear_error() {
    // A limit on the size of files fails writes as a full disk does, and needs no privilege.
    let run = limited("trap '' XFSZ; ulimit -f 8").run();
    run.exits(2).says("cannot write the history");
    leaves_no_process(&run);
}

#[test]
fn the_folder_of_an_earlier_run_is_never_overwritten() {
    for file in ["history.jsonl.zst", "report.json"] {
        let run = Trial::yaml(SCENARIO)
            .write(&format!("out/{file}"), "kept")
            .run();
        run.exits(2).says("--out");
        assert_eq!(run.read(file), "kept");
        assert_eq!(std::fs::read_dir(&run.out).unwrap().count(), 1);
    }
}
