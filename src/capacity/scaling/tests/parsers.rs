//! Manifests, queries and metrics pages under a fuzzer.

use std::time::Duration;

use crate::capacity::lint;
use crate::capacity::scaling::agones::{Failure, Remote};
use crate::capacity::scaling::autoscaler::Autoscaler;
use crate::capacity::scaling::promql::Query;
use crate::capacity::scaling::view::{Load, PodMetrics, View, parse_page};
use crate::fuzz::{files, fuzz, owned};
use crate::{manifest, repository, scenario};

#[test]
fn fuzz_manifests_through_lint_and_the_autoscalers() {
    struct Silent;
    impl Remote for Silent {
        fn webhook(
            &mut self,
            _: &manifest::agones::Endpoint,
            review: &[u8],
        ) -> Result<Vec<u8>, Failure> {
            Ok(review.to_vec())
        }
        fn wasm(&mut self, _: &manifest::agones::Wasm, review: &[u8]) -> Result<Vec<u8>, Failure> {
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
    let load = Load::read(&page, &Default::default());
    let pods = [PodMetrics {
        running: true,
        ready: true,
        cpu_cores: Some(0.5),
        load,
        page,
        ..PodMetrics::default()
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
        let pods = [1, 2].map(|id| PodMetrics {
            id,
            page: parse_page(page),
            ..PodMetrics::default()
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
        assert!(
            value(query, page)
                .err()
                .is_none_or(|why| !why.to_string().is_empty())
        )
    });
    fuzz(&owned(&[page]), 1500, |page| {
        assert!(parse_page(page).len() <= page.lines().count());
        assert!(value("sum(a)", page).is_ok());
    });
}
