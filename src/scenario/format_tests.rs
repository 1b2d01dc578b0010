//! The published schema, and the parsers under a fuzzer.

use std::path::Path;

use crate::fuzz::{files, fuzz, owned};
use crate::scenario::{self, Percent, Pods, Span};
use crate::{repository, yaml};

#[test]
fn the_published_scenario_schema_is_current() {
    crate::assert_published("docs/scenario.schema.json", &scenario::schema());
}

#[test]
fn fuzz_scenarios_which_read_back_from_their_stored_text() {
    let folder = repository("scenarios/scaling");
    let samples = ["scenarios", "scenarios/faults", "scenarios/scaling"]
        .map(|folder| files(folder, "yaml"))
        .concat();
    fuzz(&samples, 1500, |text| {
        match scenario::parse(text, "fuzz", &folder, &[]) {
            Ok(read) if !read.text.contains("[secret]") => {
                let again = scenario::parse(&read.text, "fuzz", &folder, &[]).unwrap();
                let meaning = |s: &scenario::Scenario| {
                    format!(
                        "{:?}",
                        (&s.name, &s.load, &s.rules, &s.fleet, &s.steps, &s.expect)
                    )
                };
                assert_eq!(meaning(&again), meaning(&read));
            }
            Ok(_) => {}
            Err(error) => assert!(!error.to_string().contains(char::is_control)),
        }
    });
}

#[test]
fn fuzz_overrides_and_quantities() {
    let sets = owned(&[
        "load.players=52,000",
        "steps[0].rollout.env={A: \"b\"}",
        "steps.1=null",
        "match.length=1m30.5s",
        "expect.uptime=99.9%",
        "a\\.b.0=[1]",
    ]);
    fuzz(&sets, 2000, |set| {
        let base = "load: {players: 3}\nsteps: [rollout, {scale: 1}]";
        if let Err(error) = scenario::parse(base, "fuzz", Path::new("."), &[set.to_owned()]) {
            assert!(!error.to_string().contains(char::is_control));
        }
        let value = set.rsplit('=').next().unwrap();
        assert!(
            value
                .parse::<Span>()
                .ok()
                .is_none_or(|span| span.to_string().parse() == Ok(span))
        );
        assert!(
            value
                .parse::<Percent>()
                .ok()
                .is_none_or(|share| (0.0..=100.0).contains(&share.0))
        );
        assert!(
            value
                .parse::<Pods>()
                .ok()
                .is_none_or(|pods| pods.to_string().parse() == Ok(pods))
        );
        assert!(
            yaml::whole(value)
                .ok()
                .is_none_or(|number| yaml::whole(&number.to_string()) == Ok(number))
        );
    });
}
