//! Random runs in bulk: sound ones must pass, and faulty ones must fail. `.ci/long-runs` runs them.
//!
//! `SEED` repeats an earlier set of runs, and `RUNS` sets how many there are of each kind.

use rand::prelude::*;

use crate::drains::matches_in_logs;
use crate::harness::{Run, Trial, side_by_side};
use crate::tally::{Excuse, Tally};

const HOOK: &str = "pre_stop: {exec: [drainproof, drain, --stop-accepting, --wait-for-empty]}";
const FAULTS: [&str; 11] = [
    "fault: crashes",
    "fault: force-ends",
    "fault: drops-results",
    "fault: freezes",
    "fault: ignores-sigterm",
    "fault: keeps-accepting",
    "fault: forgets-reservations",
    "fault: exits-early",
    "fault: never-starts",
    "fault: exits-early, pre_stop: {exec: [/app/missing-hook]}",
    SHORT_GRACE,
];
const SHORT_GRACE: &str = "grace: 2s";

/// A scenario with at least one step that removes pods. `local` goes into `fleet.local`.
fn scenario(random: &mut StdRng, local: &str) -> String {
    let players = random.random_range(10..200) * 3 + random.random_range(1..3);
    let mut replicas = random.random_range(1..=6);
    let length = random.random_range(3000..6000);
    let ramp = random.random_range(0..4000);
    let input_hz = [0.5, 1.0, 2.0, 5.0].choose(random).unwrap();
    // Only players who are on their way can be forgotten.
    let join_delay = match local.contains("forgets") || random.random_ratio(1, 5) {
        true => random.random_range(1000..2000),
        false => 0,
    };
    let grace = match local {
        SHORT_GRACE => String::new(),
        _ => format!(
            "grace: {}ms, ",
            length + join_delay + random.random_range(2000..5000)
        ),
    };
    let (surge, unavailable) = (random.random_range(1..=3), random.random_range(0..replicas));
    let fleet = format!(
        "replicas: {replicas}, max_surge: {surge}, max_unavailable: {unavailable}, {grace}{local}"
    );
    let mut steps = Vec::new();
    for _ in 0..random.random_range(1..=2) {
        steps.push(format!("hold: {}ms", random.random_range(1..3000)));
        let kind = random.random_range(0..if replicas > 1 { 5 } else { 3 });
        match kind {
            0 => steps.push("rollout".into()),
            1 => steps.push("evict".into()),
            2 => {
                replicas += 1;
                steps.extend([format!("scale: {replicas}"), "rollout".into()]);
            }
            _ => {
                steps.extend((kind == 3).then(|| "{rollout: {}, wait: false}".into()));
                replicas = random.random_range(1..replicas);
                steps.push(format!("scale: {replicas}"));
            }
        }
    }
    format!(
        "load: {{players: {players}, ramp: {ramp}ms}}\nmatch: {{length: {length}ms, silence: 6s}}\n\
         bot: {{input_hz: {input_hz}, join_delay: {join_delay}ms}}\nfleet: {{local: {{{fleet}}}}}\nsteps: [{}]\n",
        steps.join(", ")
    )
}

/// Makes the runs, each with the next of `variants`, and checks those that were decided.
fn run_all(variants: &[&str], code: i32, check: impl Fn(&Run) + Sync) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
    let seed: u64 = setting("SEED").unwrap_or_else(rand::random);
    let mut random = StdRng::seed_from_u64(seed);
    println!("SEED={seed}");
    let cases = (0..setting("RUNS").unwrap_or(50)).zip(variants.iter().cycle());
    let cases = cases.map(|(_, variant)| (variant, scenario(&mut random, variant)));
    // A scale-in during a rollout may remove only a new and empty pod.
    let tally = Tally::allowing(&[Excuse::Starved, Excuse::NothingExposed]);
    side_by_side(cases, |(variant, yaml)| {
        let run = Trial::yaml(&yaml).run();
        let report = run.report();
        println!("{} [{variant}] {}", report["verdict"], report["reasons"][0]);
        if tally.decided(&run, code) {
            check(&run);
        }
    });
    tally.finish();
}

#[test]
#[ignore = "needs five minutes"]
fn sound_runs_pass() {
    run_all(&["", HOOK], 0, |run| {
        let total = &run.report()["matches"]["total"];
        assert_eq!(*total, matches_in_logs(run).len(), "{run}");
    });
}

#[test]
#[ignore = "needs five minutes"]
fn faulty_runs_fail() {
    run_all(&FAULTS, 1, |_| {});
}
