//! The autoscaler models, against what real KEDA and Agones chose for recorded load curves.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::deletion::{Server, deletion_order};
use crate::capacity::scaling::agones::{self, Fleet, Offline};
use crate::capacity::scaling::hpa::{Counts, Hpa, SYNC};
use crate::manifest::autoscaling::TargetKind;
use crate::repository;

/// The autoscaler's settings, and a sample about each second.
fn curve(name: &str) -> (Value, Vec<Value>) {
    let text =
        std::fs::read_to_string(repository(&format!("tests/recorded/curve-{name}.jsonl"))).unwrap();
    let mut lines = text.lines().map(|line| serde_json::from_str(line).unwrap());
    (lines.next().unwrap(), lines.collect())
}

fn read<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

/// Each new count, and when it was first seen.
fn changes(samples: &[Value]) -> Vec<(f64, u32)> {
    let changed = samples
        .windows(2)
        .filter(|pair| pair[0]["replicas"] != pair[1]["replicas"]);
    changed
        .map(|pair| (read(&pair[1]["at_s"]), read(&pair[1]["replicas"])))
        .collect()
}

#[test]
fn keda_chose_the_counts_that_the_model_does_at_the_same_syncs() {
    let (settings, samples) = curve("keda");
    let (min, max, behavior) = (
        read(&settings["min"]),
        read(&settings["max"]),
        read(&settings["behavior"]),
    );
    let mut hpa = Hpa {
        min,
        max,
        behavior,
        ..Hpa::default()
    };
    let (real, sync) = (changes(&samples), SYNC.as_secs_f64());
    let (mut replicas, mut modelled) = (read(&samples[0]["replicas"]), Vec::new());
    // The controller's first change shows when it syncs.
    for nth in 0.. {
        let at = real[0].0 % sync + sync * f64::from(nth);
        let Some(sample) = samples
            .iter()
            .find(|sample| read::<f64>(&sample["at_s"]) >= at - 0.5)
        else {
            break;
        };
        let pods = Counts {
            wanted: replicas,
            existing: replicas,
            ready: replicas,
        };
        let (total, target) = (read(&sample["value"]), read(&settings["threshold"]));
        let proposal = hpa.propose_total(total, TargetKind::AverageValue, target, pods);
        let (_, next, _) = hpa.decide(Duration::from_secs_f64(sync) * nth, replicas, proposal);
        modelled.extend((next != replicas).then_some((at, next)));
        replicas = next;
    }
    let agree = |(a, b): (&(f64, u32), &(f64, u32))| a.1 == b.1 && (a.0 - b.0).abs() <= sync;
    assert!(
        real.len() >= 3 && real.len() == modelled.len(),
        "{real:?} {modelled:?}"
    );
    assert!(
        real.iter().zip(&modelled).all(agree),
        "{real:?} {modelled:?}"
    );
}

/// Allows for the gap between samples, and for a controller that ran late on a busy machine.
const SLACK_S: f64 = 2.0;

#[test]
fn agones_chose_only_counts_that_the_model_does_within_a_sync() {
    for name in ["buffer", "counter"] {
        let (settings, samples) = curve(name);
        let modelled = |sample: &Value| {
            let mut fleet = Fleet {
                spec: read(&settings["fleet"]),
                status: read(&sample["status"]),
                ..Fleet::default()
            };
            // Agones 1.56 counts Allocated servers too as ones that it could delete. From 1.59 it does not, and
            // neither do the model's callers.
            let servers = sample["servers"].as_array().into_iter().flatten();
            // A server that is starting goes before a Ready one, but not before an Allocated one.
            let any_ready = servers.clone().any(|server| server["state"] == "Ready");
            let mut deletable = Vec::new();
            for server in servers {
                let has_started =
                    ["Ready", "Allocated", "Shutdown"].map(|it| server["state"] == it);
                deletable.push(Server {
                    name: read(&server["name"]),
                    node: (server["placed"] == true).then(Default::default),
                    ready: !any_ready || has_started.contains(&true),
                    stores: read(&json!({"counters": {"rooms": server["rooms"]}})),
                });
            }
            fleet.deletable = deletion_order(deletable, &read(&settings["fleet"]));
            let outcome = agones::evaluate(
                &read(&settings["policy"]),
                &fleet,
                jiff::Timestamp::UNIX_EPOCH,
                &mut Offline,
            );
            json!(outcome.unwrap().replicas)
        };
        let modelled: Vec<Value> = samples.iter().map(modelled).collect();
        let (at, sync) = (
            |index: usize| read::<f64>(&samples[index]["at_s"]),
            read::<f64>(&settings["sync_s"]) + SLACK_S,
        );
        assert!(changes(&samples).len() >= 5);
        for (index, sample) in samples
            .iter()
            .enumerate()
            .filter(|(index, _)| at(*index) > sync)
        {
            // From the last sample before the period began.
            let from = (0..index)
                .rfind(|&earlier| at(earlier) < at(index) - sync)
                .unwrap_or(0);
            let recent = &modelled[from..=index];
            assert!(
                recent.contains(&sample["replicas"]),
                "{name}: {sample}, where the model has {recent:?}"
            );
        }
    }
}
