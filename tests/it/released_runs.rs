//! Runs that version 0.1.0 stored, each with the `report.json` that it wrote. They must open, whole,
//! in every later version. Never make these files again.

use serde_json::Value;

use crate::harness::repository;

fn judged_again(name: &str) -> (Value, Value) {
    let folder = repository("tests/released").join(name);
    let then = std::fs::read(folder.join("report.json")).unwrap();
    let now = serde_json::to_vec(&drainproof::verdict::judge_stored(&folder).unwrap()).unwrap();
    let [then, now] = [then, now].map(|json| serde_json::from_slice(&json).unwrap());
    (then, now)
}

#[test]
fn a_released_history_gives_the_report_that_it_gave() {
    for name in ["pass", "failure", "forecast", "ceiling"] {
        let (then, now) = judged_again(name);
        assert_eq!(then, now, "{name}");
    }
}

#[test]
fn a_search_is_judged_alike_from_memory_and_from_its_folder() {
    let folder = repository("tests/released/ceiling");
    let reader = drainproof::history::Reader::open(&folder).unwrap();
    let records: Vec<_> = reader.map(Result::unwrap).collect();
    let judgement = drainproof::verdict::judge(&records).unwrap();
    assert_eq!(judgement.ceiling.as_ref().unwrap().players, Some(18));
    assert_eq!(
        judgement,
        drainproof::verdict::judge_stored(&folder).unwrap()
    );
}
