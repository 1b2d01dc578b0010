//! From what one pod holds to the numbers of an autoscaler.

use std::time::Duration;

use askama::Template;

use crate::history::Search;
use crate::text::{count, number};
use crate::verdict::Sizing;

/// A scrape and an HPA sync, at 15 s each; also Agones' default sync interval.
const REACTION_S: f64 = 30.0;
/// The stand-in for a peak that was not given.
const PEAK: u64 = 50_000;
/// With no arrival rate given, the whole peak is taken to arrive in this long.
const RUSH_S: f64 = 600.0;
/// One pod must be left to take players while another drains.
const FEWEST_REPLICAS: u64 = 2;
/// Kubernetes' default for the scale-down stabilization window, and the most that it accepts.
const WINDOW_S: (u64, u64) = (300, 3600);

#[derive(Template)]
#[template(path = "scaledobject.yaml", escape = "none")]
struct ScaledObject<'a> {
    search: &'a Search,
    sizing: &'a Sizing,
    window_s: u64,
}

#[derive(Template)]
#[template(path = "hpa.yaml", escape = "none")]
struct Hpa<'a> {
    search: &'a Search,
    sizing: &'a Sizing,
    window_s: u64,
}

#[derive(Template)]
#[template(path = "fleetautoscaler.yaml", escape = "none")]
struct FleetAutoscaler<'a> {
    search: &'a Search,
    sizing: &'a Sizing,
}

pub fn size(
    held: u64,
    search: &Search,
    measured_startup_s: Option<f64>,
    match_length: Duration,
) -> Sizing {
    let mut assumptions = Vec::new();
    let peak_players = search.peak_players.unwrap_or_else(|| {
        assumptions.push(format!(
            "a peak of {} players; give yours with --peak",
            count(PEAK)
        ));
        PEAK
    });
    let arrivals_per_s = search.arrivals_per_s.unwrap_or_else(|| {
        let rate = peak_players as f64 / RUSH_S;
        assumptions.push(format!(
            "{} arrivals a second, the peak in ten minutes; give yours with --arrivals",
            number(rate)
        ));
        rate
    });
    let startup_s = search.startup_s.or(measured_startup_s);
    if startup_s.is_none() {
        assumptions.push(
            "no time for a pod to start, since none started in this run; give it with --startup"
                .into(),
        );
    }
    let target_players = ((held as f64 * search.target_percent / 100.0) as u64).max(1);
    let lead_s = REACTION_S + startup_s.unwrap_or(0.0);
    let buffer_players = ((arrivals_per_s * lead_s).ceil() as u64).clamp(1, peak_players);
    let min_replicas = buffer_players.div_ceil(target_players).max(FEWEST_REPLICAS);
    let peak_replicas = peak_players.div_ceil(target_players);
    let sizing = Sizing {
        target_players,
        target_percent: search.target_percent,
        peak_players,
        peak_replicas,
        arrivals_per_s,
        startup_s,
        reaction_s: REACTION_S,
        buffer_players,
        min_replicas,
        max_replicas: peak_replicas.max(min_replicas),
        assumptions,
        ..Sizing::default()
    };
    let window_s = match_length.as_secs().clamp(WINDOW_S.0, WINDOW_S.1);
    let manifests = manifests(search, &sizing, window_s);
    Sizing {
        manifests,
        ..sizing
    }
}

fn manifests(search: &Search, sizing: &Sizing, window_s: u64) -> Vec<(&'static str, String)> {
    let hpa = Hpa {
        search,
        sizing,
        window_s,
    };
    let keda = ScaledObject {
        search,
        sizing,
        window_s,
    };
    let agones = FleetAutoscaler { search, sizing };
    let files = [
        ("hpa.yaml", hpa.render()),
        ("scaledobject.yaml", keda.render()),
        ("fleetautoscaler.yaml", agones.render()),
    ];
    files
        .map(|(name, text)| (name, text.expect("writing to memory cannot fail")))
        .into()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::capacity::lint;
    use crate::manifest;

    pub fn search(first_players: u64, max_players: u64) -> Search {
        Search {
            default_rtt_limit: false,
            first_players,
            max_players,
            target_percent: 70.0,
            peak_players: None,
            arrivals_per_s: None,
            startup_s: None,
            fresh_pods: true,
            kind: "Deployment".into(),
            workload: "session-tier".into(),
            namespace: None,
        }
    }

    #[test]
    fn the_numbers_follow_from_the_ceiling_the_peak_and_the_start_up_time() {
        let mut search = search(1, 1);
        (search.peak_players, search.arrivals_per_s) = (Some(100_000), Some(200.0));
        let sizing = size(1000, &search, Some(45.0), Duration::from_secs(600));
        assert_eq!(
            (sizing.target_players, sizing.buffer_players),
            (700, 15_000)
        );
        assert_eq!((sizing.min_replicas, sizing.max_replicas), (22, 143));
        assert!(sizing.assumptions.is_empty());
        for line in [
            "threshold: \"700\"",
            "minReplicaCount: 22",
            "maxReplicaCount: 143",
            "WindowSeconds: 600",
        ] {
            assert!(sizing.manifests[1].1.contains(line), "{line}");
        }
        for line in [
            "averageValue: \"700\"",
            "minReplicas: 22",
            "maxReplicas: 143",
        ] {
            assert!(sizing.manifests[0].1.contains(line), "{line}");
        }
        for line in [
            "bufferSize: 15000",
            "minCapacity: 15400",
            "maxCapacity: 100100",
        ] {
            assert!(sizing.manifests[2].1.contains(line), "{line}");
        }
    }

    #[test]
    fn lint_finds_no_error_in_the_manifests_whatever_the_numbers() {
        for (held, peak, arrivals) in [(3, 1, 1e6), (1000, 100_000, 0.01), (60_000, 50_000, 80.0)] {
            let mut search = search(1, 1);
            (search.peak_players, search.arrivals_per_s) = (Some(peak), Some(arrivals));
            let match_length = Duration::from_secs(7200);
            let sizing = size(held, &search, Some(5.0), match_length);
            for (_, text) in &sizing.manifests {
                let documents = manifest::documents("a.yaml", text).unwrap();
                assert_eq!(documents.len(), 1);
                let (peak, per_pod, now) = (Some(peak), Some(held), jiff::Timestamp::UNIX_EPOCH);
                let options = lint::Options {
                    match_length,
                    peak,
                    per_pod,
                    workloads: Vec::new(),
                    now,
                };
                let findings = lint::review(&documents, &options);
                assert!(
                    findings
                        .iter()
                        .all(|found| found.severity != lint::Severity::Error),
                    "{findings:?}"
                );
            }
        }
    }

    #[test]
    fn each_input_that_was_not_given_is_named() {
        let sizing = size(60_000, &search(1, 1), None, Duration::ZERO);
        for flag in ["--peak", "--arrivals", "--startup"] {
            assert!(
                sizing
                    .assumptions
                    .iter()
                    .any(|assumed| assumed.contains(flag))
            );
        }
        assert_eq!((sizing.min_replicas, sizing.max_replicas), (2, 2));
    }
}
