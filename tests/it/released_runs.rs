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
        let (mut then, mut now) = judged_again(name);
        // A pass used to repeat its steps here, and to write 2,600 as 2600.
        let first_reason =
            |report: &mut Value| report["reasons"].take()[0].to_string().replace(',', "");
        assert_eq!(first_reason(&mut then), first_reason(&mut now));
        assert_kept(&then, &now, name);
    }
}

/// Every value is as it was. Keys may have been added.
fn assert_kept(then: &Value, now: &Value, path: &str) {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            for (key, value) in then {
                assert_kept(value, &now[key], &format!("{path}.{key}"));
            }
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            then.iter()
                .zip(now)
                .for_each(|(then, now)| assert_kept(then, now, path));
        }
        _ => assert_eq!(then, now, "{path}"),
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
