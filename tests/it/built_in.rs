//! The built-in scenarios and the starter, unchanged, give the verdicts that the manual says.
//!
//! The faults are in `gallery.rs`, the lessons on scaling in `forecast.rs`, the starters for other
//! servers in `targets.rs`, and those that need a cluster in `cluster/`.

use crate::harness::{Run, Trial, side_by_side};

/// Asserts a pass with no warning, in which each step that stopped pods showed all its claims.
#[track_caller]
pub fn passes_cleanly(run: &Run) {
    let report = run.loses_nothing().report();
    assert_eq!(report["findings"].as_array().unwrap().len(), 0, "{run}");
    let proof = report["proof"].as_array().unwrap();
    assert!(proof.iter().any(|line| line["claim"] == "waited"), "{run}");
    assert!(proof.iter().all(|line| line["status"] == "shown"), "{run}");
}

/// `drainproof run` on what `init` has written.
pub fn starter(init: &Run) -> Trial {
    let scenario = init.exits(0).folder().join("scenario.yaml");
    Trial::command(&["run", scenario.to_str().unwrap(), "--out", "out"])
}

fn built_in(name: &str) -> Trial {
    Trial::command(&["run", name, "--out", "out"])
}

#[test]
fn smoke_and_the_starter_pass_and_the_starter_fails_with_a_short_grace() {
    let init = Trial::command(&["init"]).run();
    let cases = [
        (built_in("smoke"), true),
        (starter(&init), true),
        (starter(&init).set("fleet.local.grace=1s"), false),
    ];
    side_by_side(cases, |(trial, is_sound)| {
        let run = trial.run();
        if is_sound {
            passes_cleanly(&run);
        } else {
            assert_eq!(
                run.exits(1).report()["losses"][0]["cause"],
                "grace-too-short",
                "{run}"
            );
        }
    });
}

#[test]
#[ignore = "needs a release build and a quiet machine"]
fn rolling_deploy_passes_at_its_full_size() {
    passes_cleanly(&built_in("rolling-deploy").run());
}
