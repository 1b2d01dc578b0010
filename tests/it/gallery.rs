//! Each scenario in `scenarios/faults` must show the cause or finding that it is named for.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::advice;
use crate::drains::matches_in_logs;
use crate::harness::{Run, Trial, repository, side_by_side};
use crate::tally::Tally;

const CAUSES: [&str; 10] = [
    "crashed",
    "cut-short",
    "no-result",
    "went-silent",
    "drain-never-began",
    "placed-while-draining",
    "seat-never-joined",
    "hook-failed",
    "exited-early",
    "grace-too-short",
];
/// These are played in `sessions`.
const WITH_REMATCHES: [&str; 2] = ["keeps-rematching", "idle-players"];
const NEEDS_NGINX: &str = "connection-cut";
const FAILING_FINDINGS: [&str; 2] = ["late-placement", "no-new-match"];
const WARNINGS: [&str; 4] = [
    "routing-lag",
    "drain-never-ends",
    "thin-margin",
    "capacity-hole",
];

/// As shipped, and with more pods and three times the players. Few inputs spare a debug build.
fn both_sizes<'a>(names: &[&'a str]) -> Vec<(&'a str, Trial)> {
    let sizes = |&name: &&'a str| {
        let shipped =
            || Trial::file(&format!("scenarios/faults/{name}.yaml")).set("bot.input_hz=1");
        let mut large = shipped()
            .set("load.players=181")
            .set("fleet.local.replicas=3");
        if name == "capacity-hole" {
            large = large.set("fleet.local.capacity=72");
        }
        [(name, shipped()), (name, large)]
    };
    names.iter().flat_map(sizes).collect()
}

fn distinct(list: &Value, key: &str) -> BTreeSet<String> {
    let items = list.as_array().unwrap().iter();
    items
        .map(|item| item[key].as_str().unwrap().to_owned())
        .collect()
}

fn name_their_causes(causes: &[&str]) {
    let tally = Tally::default();
    side_by_side(both_sizes(causes), |(cause, trial)| {
        let run = trial.run();
        if tally.decided(&run, 1) {
            names_its_cause(cause, &run);
            its_advice_is_tested(cause, &run);
        }
    });
    tally.finish();
}

fn names_its_cause(cause: &str, run: &Run) {
    let report = run.says(cause).report();
    assert_eq!(report["losses"][0]["cause"], cause, "{run}");
    let logged = matches_in_logs(run);
    let all = report["lost_matches"].as_array().unwrap();
    let is_stray = |lost: &&Value| {
        let [pod, id, named] = ["pod", "id", "cause"].map(|key| lost[key].as_str().unwrap());
        // Any fault may catch a match in the instant of its start or of its results.
        let caught = match named {
            "seat-never-joined" => lost["seen"].as_str().unwrap().ends_with("before the start"),
            "no-result" => logged[&(pod.into(), id.into())] == "match_ending",
            _ => false,
        };
        named != cause && !caught
    };
    let strays: Vec<_> = all.iter().filter(is_stray).collect();
    assert!(strays.is_empty(), "{strays:?} in {run}");
    assert!(
        !distinct(&report["findings"], "kind").contains("no-new-match"),
        "{run}"
    );
}

fn its_advice_is_tested(name: &str, run: &Run) {
    let is_tested = advice::MENDABLE.iter().any(|(tested, _)| *tested == name);
    assert_eq!(!advice::settings(run).is_empty(), is_tested, "{run}");
}

#[track_caller]
fn finds(run: &Run, kind: &str) {
    assert!(
        distinct(&run.report()["findings"], "kind").contains(kind),
        "no {kind} in {run}"
    );
}

#[test]
fn every_scenario_in_the_gallery_is_tested_and_documented() {
    let tested = [
        &CAUSES[..],
        &[NEEDS_NGINX],
        &WITH_REMATCHES,
        &FAILING_FINDINGS,
        &WARNINGS,
    ]
    .concat();
    let built_in = drainproof::internal::built_in_scenarios().into_iter();
    let shipped: BTreeSet<_> = built_in
        .filter_map(|name| name.strip_prefix("faults/"))
        .collect();
    let local = shipped
        .iter()
        .copied()
        .filter(|name| !name.starts_with("cluster-"));
    assert_eq!(local.collect::<BTreeSet<_>>(), tested.into_iter().collect());
    let page = std::fs::read_to_string(repository("docs/faults.md")).unwrap();
    for name in shipped {
        assert!(page.contains(&format!("| `{name}` |")), "{name}");
    }
}

#[test]
fn each_cause_is_named() {
    name_their_causes(&CAUSES);
}

#[test]
#[ignore = "needs nginx"]
fn a_reload_of_nginx_is_a_cut_connection() {
    name_their_causes(&[NEEDS_NGINX]);
}

#[test]
fn each_finding_is_named() {
    let names = [&FAILING_FINDINGS[..], &WARNINGS].concat();
    let tally = Tally::default();
    side_by_side(both_sizes(&names), |(kind, trial)| {
        let run = trial.run();
        if tally.decided(&run, FAILING_FINDINGS.contains(&kind).into()) {
            finds(&run, kind);
            its_advice_is_tested(kind, &run);
        }
    });
    tally.finish();
}
