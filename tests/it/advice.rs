//! Following the advice works: a fault that a setting can mend passes once its report's fix is applied.

use regex::Regex;
use serde_json::Value;

use crate::harness::{Run, Trial, side_by_side};
use crate::tally::Tally;

/// The faults of the gallery whose fix names a setting, each with its exit code before the fix.
/// `gallery.rs` checks that no other does.
pub const MENDABLE: [(&str, i32); 7] = [
    ("grace-too-short", 1),
    ("hook-failed", 1),
    ("exited-early", 1),
    ("late-placement", 1),
    ("thin-margin", 0),
    ("routing-lag", 0),
    ("capacity-hole", 0),
];

/// How a user reads a fix as a key of `fleet.local`. Every number is the report's.
const READINGS: [(&str, &str); 5] = [
    (
        r"terminationGracePeriodSeconds to at least (\d+)",
        "grace=${1}s",
    ),
    (r"a preStop sleep of (\d+) s", "pre_stop={sleep: ${1}s}"),
    (r"set maxUnavailable to (\d+)", "max_unavailable=$1"),
    (r"set maxSurge to (\d+)", "max_surge=$1"),
    (
        "repair the hook|or in preStop|withdraw a pod from placement as soon as",
        "pre_stop={exec: [drainproof, drain, --stop-accepting, --wait-for-empty]}",
    ),
];

/// The `--set` arguments that the first fix in a run's report asks for.
pub fn settings(run: &Run) -> Vec<String> {
    let report = run.report();
    let fixes = [&report["losses"][0]["fix"], &report["findings"][0]["fix"]];
    let fix = fixes.into_iter().find_map(Value::as_str).unwrap();
    let read = |(words, template): &(&str, &str)| {
        let mut setting = String::from("fleet.local.");
        let found = Regex::new(words).unwrap().captures(fix)?;
        found.expand(template, &mut setting);
        Some(setting)
    };
    READINGS.iter().filter_map(read).collect()
}

#[test]
fn a_fault_passes_with_no_warning_once_its_reports_fix_is_applied() {
    let tally = Tally::default();
    side_by_side(MENDABLE, |(name, code)| {
        let shipped =
            || Trial::file(&format!("scenarios/faults/{name}.yaml")).set("bot.input_hz=1");
        let faulty = shipped().run();
        if !tally.decided(&faulty, code) {
            return;
        }
        let settings = settings(&faulty);
        assert!(!settings.is_empty(), "no setting is named in {faulty}");
        println!("{name}: {settings:?}");
        let mended = settings.iter().fold(shipped(), |trial, set| trial.set(set));
        let mended = mended.run();
        if tally.decided(&mended, 0) {
            let findings = &mended.loses_nothing().report()["findings"];
            assert_eq!(
                *findings,
                Value::Array(Vec::new()),
                "{settings:?}: {mended}"
            );
        }
    });
    tally.finish();
}
