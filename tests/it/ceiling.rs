//! `drainproof ceiling`, against a server whose knee is known and against the reference server.

use std::time::{Duration, Instant};

use drainproof::history::Event;
use rustix::process::Signal;

use crate::harness::{Run, Trial, processes_in, signal};
use crate::knee::Knee;

/// A search with the shortest holds and matches.
fn quick(yaml: &str) -> Trial {
    (Trial::subcommand("ceiling", yaml)
        .set("match.length=2s")
        .set("load.ramp=200ms"))
    .with(|command| command.args(["--hold", "2s", "--confirm", "3s"]))
}

fn again(run: &Run, subcommand: &str, folders: usize) -> Run {
    let folder = run.out.to_str().unwrap();
    Trial::command(&[subcommand, folder, folder][..=folders]).run()
}

#[test]
fn a_known_knee_is_found_and_the_stored_search_gives_the_same_answer() {
    // Three players send 30 inputs a second and six send 60.
    let server = Knee::start(42.0, None);
    let url = &server.url;
    let run = quick(&format!(
        "load: {{players: 3}}\nbot: {{url: '{url}', input_hz: 10}}\nexpect: {{rtt_p95: 400ms}}"
    ))
    .run();
    run.exits(0)
        .says("one pod holds 3 players at 10 Hz")
        .says("broke at 6");
    let report = run.report();
    assert_eq!(report["ceiling"]["players"], 3);
    assert_eq!(report["ceiling"]["broke_first"], "rtt_p95");
    assert!(run.read("scaledobject.yaml").contains(r#"threshold: "2""#));
    assert!(run.read("junit.xml").contains(r#"failures="0""#));
    assert!(run.read("report.html").contains("RTT against players"));
    again(&run, "report", 1).exits(0);
    assert_eq!(run.report(), report);
    again(&run, "compare", 2).exits(0);
}

#[test]
fn reaching_the_maximum_gives_at_least_and_no_ceiling() {
    let run = quick("load: {players: 12}\nfleet: {local: {replicas: 3}}\nsteps: [rollout]\nexpect: {rtt_p50: 2s}")
        .with(|command| command.args(["--max", "12"]))
        .run();
    run.exits(3).says("at least 12 players").says("raise --max");
    let report = run.report();
    assert!(report["ceiling"]["players"].is_null());
    assert_eq!(report["pods"].as_array().unwrap().len(), 1);
    assert!(report["ceiling"]["levels"][0]["memory_bytes"].as_u64() > Some(0));
    assert!(report["ceiling"]["sizing"]["startup_s"].as_f64() > Some(0.0));
}

#[test]
fn a_starved_generator_names_no_ceiling() {
    let server = Knee::start(42.0, None);
    let scenario = format!(
        "load: {{players: 3}}\nbot: {{url: '{}', input_hz: 10}}",
        server.url
    );
    let mut run = quick(&scenario)
        .with(|command| command.args(["--max", "30"]))
        .spawn();
    run.wait_for_event(|event| matches!(event, Event::WorkerStarted { .. }));
    let mut processes = processes_in(run.folder()).into_iter();
    let (worker, _) = processes
        .find(|(_, command)| command.contains(" worker"))
        .unwrap();
    while !run
        .history()
        .iter()
        .any(|record| record.event == Event::WindDown)
    {
        signal(worker, Signal::STOP);
        std::thread::sleep(Duration::from_millis(400));
        signal(worker, Signal::CONT);
        std::thread::sleep(Duration::from_millis(20));
    }
    let run = run.finish();
    run.exits(3).says("generator");
    let ceiling = &run.report()["ceiling"];
    assert!(
        ceiling["players"].is_null() && ceiling["broke_at"].is_null(),
        "{run}"
    );
}

#[test]
fn a_search_that_cannot_work_is_refused_before_it_starts() {
    for (load, flag, reason) in [
        ("arrivals: 5", "--max=9", "in place of `load.arrivals`"),
        ("players: 9", "--confirm=10s", "longer than a match"),
        ("players: 9", "--max=2", "less than one match"),
        ("players: 9", "--target=0%", "above 0%"),
        ("players: 9", "--replace", "is for `fleet.kubernetes`"),
    ] {
        let run = Trial::subcommand("ceiling", &format!("load: {{{load}}}"))
            .with(|command| command.arg(flag))
            .run();
        assert!(!run.exits(2).says(reason).out.exists());
    }
}

#[test]
#[ignore = "needs five minutes of a quiet machine"]
fn the_default_search_lands_within_five_percent_of_the_knee_from_either_side() {
    const KNEE: f64 = 300.0;
    let search = |players: u32| {
        let (server, began) = (Knee::start(KNEE * 5.0, None), Instant::now());
        let scenario = format!(
            "load: {{players: {players}}}\nbot: {{url: '{}'}}",
            server.url
        );
        let mut run = Trial::subcommand("ceiling", &scenario).spawn();
        while !run.out.join("report.json").exists() && began.elapsed().as_secs() < 900 {
            std::thread::sleep(Duration::from_secs(1));
        }
        run = run.finish();
        println!(
            "from {players}, in {:.0?}:\n{}",
            began.elapsed(),
            run.stdout()
        );
        run.exits(0).report()["ceiling"]["players"]
            .as_f64()
            .unwrap()
    };
    let found = std::thread::scope(|scope| {
        [90, 90, 90, 1050]
            .map(|players| scope.spawn(move || search(players)))
            .map(|search| search.join().unwrap())
    });
    assert!(
        found
            .iter()
            .all(|players| (players / KNEE - 1.0).abs() <= 0.05),
        "{found:?}"
    );
    assert!(
        found.iter().all(|a| found.iter().all(|b| a / b <= 1.05)),
        "{found:?}"
    );
}
