//! The published scenario schema, and a fuzzer for each parser that reads a user's or a server's text.

use std::path::Path;
use std::time::Duration;

use drainproof::forecast::Curve;
use drainproof::scaling::autoscaler::Autoscaler;
use drainproof::scaling::promql::Query;
use drainproof::scaling::view::{Pod, View, parse_page};
use drainproof::scenario::{self, Percent, Pods, Span};
use drainproof::{lint, manifest, yaml};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::repository;

const SCHEMA: &str = "docs/scenario.schema.json";

#[test]
fn the_published_scenario_schema_is_current() {
    let current = format!("{:#}\n", scenario::schema().as_value());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(repository(SCHEMA), &current).unwrap();
    }
    let published = std::fs::read_to_string(repository(SCHEMA)).unwrap();
    assert!(
        published == current,
        "run `UPDATE_SCHEMA=1 cargo test schema` and commit {SCHEMA}"
    );
}

/// What parsers trip over.
const PIECES: &[&str] = &[
    "0",
    "-1",
    "1e308",
    "1e-320",
    "4294967295",
    "9223372036854775807",
    "99999999999999999999",
    "NaN",
    "inf",
    ".",
    ",",
    ";",
    "%",
    "100%",
    "\"",
    "'",
    "\\",
    "\n",
    "\r",
    "\t",
    " ",
    ": ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    "#",
    "&a ",
    "*a",
    "<<: ",
    "? ",
    "|",
    "---\n",
    "!!str ",
    "~",
    "null",
    "${",
    "$${X}",
    "${X:-1}",
    "{{",
    "\u{feff}",
    "\u{85}",
    "\u{2028}",
    "é",
    "💥",
    "\u{1b}",
    "366d",
    "1ns",
    "9999-12-31T23:59:59Z",
    "-009999-01-02T02:00:00Z",
    "/0",
    "*/",
    "31 2",
    " or ",
    " unless ",
    " by (pod) ",
    "=~",
];

/// Calls `check` with changed copies of `samples`. `FUZZ_CASES` and `FUZZ_SEED` make it go further.
fn fuzz(samples: &[String], cases: u64, check: impl Fn(&str)) {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|number| number.parse().unwrap())
    };
    let mut rng = StdRng::seed_from_u64(setting("FUZZ_SEED").unwrap_or(1));
    for _ in 0..setting("FUZZ_CASES").unwrap_or(cases) {
        let mut text = samples.choose(&mut rng).unwrap().clone();
        for _ in 0..rng.random_range(1..4) {
            let span = |rng: &mut StdRng, text: &str| {
                let from = text.floor_char_boundary(rng.random_range(0..=text.len()));
                from..text.floor_char_boundary(from + rng.random_range(0..12))
            };
            let (mut range, other) = (span(&mut rng, &text), samples.choose(&mut rng).unwrap());
            let mut piece = *PIECES.choose(&mut rng).unwrap();
            match (
                rng.random_range(0..6),
                text[range.start..].find(|c: char| c.is_ascii_digit()),
            ) {
                (0, _) => piece = "",
                (1, _) => piece = &other[span(&mut rng, other)],
                (2, _) => range.end = range.start,
                // A changed number leaves the rest readable, and so reaches the deepest code.
                (3.., Some(offset)) => {
                    let from = range.start + offset;
                    range = from..text[from..]
                        .find(|c: char| !c.is_ascii_digit())
                        .map_or(text.len(), |end| from + end);
                    piece = PIECES[..9].choose(&mut rng).unwrap();
                }
                _ => {}
            }
            text.replace_range(range, piece);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&text)));
        assert!(outcome.is_ok(), "on the input {text:?}");
    }
}

fn files(folder: &str, extension: &str) -> Vec<String> {
    let mut paths: Vec<_> = std::fs::read_dir(repository(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    paths
        .iter()
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect()
}

fn owned(samples: &[&str]) -> Vec<String> {
    samples.iter().map(|&sample| sample.to_owned()).collect()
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

#[test]
fn fuzz_manifests_through_lint_and_the_autoscalers() {
    struct Silent;
    impl drainproof::scaling::agones::Remote for Silent {
        fn webhook(
            &mut self,
            _: &manifest::agones::Endpoint,
            review: &[u8],
        ) -> Result<Vec<u8>, drainproof::scaling::agones::Failure> {
            Ok(review.to_vec())
        }
        fn wasm(
            &mut self,
            _: &manifest::agones::Wasm,
            review: &[u8],
        ) -> Result<Vec<u8>, drainproof::scaling::agones::Failure> {
            Ok(review.to_vec())
        }
    }
    let workload =
        std::fs::read_to_string(repository("scenarios/scaling/inputs/session-tier.yaml")).unwrap();
    let mut samples = files("scenarios/scaling/inputs", "yaml");
    samples.retain(|sample| *sample != workload);
    samples
        .iter_mut()
        .for_each(|sample| *sample += &format!("---\n{workload}"));
    let fleet = std::fs::read_to_string(repository("tests/data/fleet.yaml")).unwrap();
    samples.extend([fleet.clone(), fleet]);
    let now = "2027-03-06T17:00:00Z".parse().unwrap();
    let options = lint::Options {
        match_length: Duration::from_secs(60),
        peak: Some(9000),
        per_pod: None,
        workloads: Vec::new(),
        now,
    };
    let folder = tempfile::tempdir().unwrap();
    let page = parse_page("game_session_connections 9\ngame_session_matches 3");
    let load = drainproof::scaling::view::Load::read(&page, &Default::default());
    let pods = [Pod {
        running: true,
        ready: true,
        cpu_cores: Some(0.5),
        load,
        page,
        ..Pod::default()
    }];
    fuzz(&samples, 500, |text| {
        for finding in lint::review(
            &manifest::documents("fuzz", text).unwrap_or_default(),
            &options,
        ) {
            assert!(finding.line >= 1 && !finding.fix.is_empty());
        }
        std::fs::write(folder.path().join("tier.yaml"), text).unwrap();
        let scenario = scenario::parse(
            "load: {players: 3}\nfleet: {local: {manifests: [tier.yaml]}}",
            "fuzz",
            folder.path(),
            &[],
        );
        if let Ok(Ok(Some(mut autoscaler))) =
            scenario.map(|scenario| Autoscaler::new(&scenario, now))
        {
            for replicas in [0, 3, 3, 40] {
                let due = autoscaler.due();
                let _ = autoscaler.step(
                    &View {
                        replicas,
                        pods: &pods,
                        queued: None,
                    },
                    &mut Silent,
                );
                assert!(autoscaler.due() > due);
            }
        }
    });
}

#[test]
fn fuzz_queries_and_metrics_pages() {
    let page = "# TYPE a gauge\na{mode=\"x\\\"y\",pod=\"p\"} 1.5e3 17\na{mode=\"z\"} 2\nb -Inf\n";
    let queries = owned(&[
        "sum(a{mode=~\"x.*\"} unless on(pod) b == 1) or vector(0)",
        "clamp_min(avg by (mode) (a) * 2 ^ -3, scalar(count(b))) > bool 4",
        "max(a / ignoring(mode) group_left b)",
    ]);
    let value = |query: &str, page: &str| {
        let pods = [1, 2].map(|id| Pod {
            id,
            page: parse_page(page),
            ..Pod::default()
        });
        Query::new(query)?.value(
            &View {
                replicas: 2,
                pods: &pods,
                queued: None,
            },
            &Default::default(),
        )
    };
    fuzz(&queries, 1500, |query| {
        assert!(value(query, page).err().is_none_or(|why| !why.is_empty()))
    });
    fuzz(&owned(&[page]), 1500, |page| {
        assert!(parse_page(page).len() <= page.lines().count());
        assert!(value("sum(a)", page).is_ok());
    });
}

#[test]
fn fuzz_load_curves() {
    let mut samples = files("scenarios/scaling/inputs", "csv");
    samples.extend(owned(&[
        "Launch\nDatum;Zeit;Spieler\n16.03.2027;23:59;1.200,5\n17.03.2027;00:01;1,2 K\n",
        "\"Mar 6, 2027 5:55 PM +01:00\",9\n\"Mar 6, 2027 6:00 PM +01:00\",\"1,200\"\n",
        "t\tccu\n1805241540000\t1\n1805241600000\t2\n",
        "minutes,n\n0,1\n5,2\n",
        "0s,1\n1m30s,2\n",
        "23:59,1\n00:01,2\n",
    ]));
    fuzz(&samples, 1500, |text| {
        if let Ok(curve) = Curve::read(text, &Default::default()) {
            assert!(curve.points.is_sorted_by_key(|point| point.0) && curve.peak().is_finite());
            assert!(curve.points.iter().all(|&(at, _)| curve.at(at) >= 0.0));
        }
    });
}
