//! Single steps of the scaling models against a file of cases: the one that `AUTOSCALER_CASES`
//! names, or else our own. Webhooks and modules are served over real HTTP.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::deletion::{Server, deletion_order};
use super::stub::{Stub, module};
use crate::capacity::scaling::agones::{self, Fleet};
use crate::capacity::scaling::hpa::{Counts, Hpa, Limit, PodValues};
use crate::fleet::local::Caller;
use crate::fleet::model::rollout::Strategy;
use crate::manifest::agones::FleetAutoscalerSpec;
use crate::manifest::autoscaling::{HpaSpec, MetricKind};
use crate::repository;
use crate::scenario::Local;
use crate::yaml::{self, Limits};

/// Late enough that any earlier event can be dated.
const NOW: Duration = Duration::from_secs(1_000_000);

/// As a manifest is read.
fn read<T: DeserializeOwned>(value: &Value) -> Result<T, yaml::Error> {
    let limits = Limits {
        depth: 32,
        copied_bytes: 0,
    };
    let text = if value.is_null() {
        "{}".into()
    } else {
        value.to_string()
    };
    yaml::documents(&text, limits)?[0].decode()
}

fn count(value: &Value) -> u32 {
    value.as_u64().unwrap_or(0) as u32
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |list| list)
}

fn fleet_policy(case: &Value) -> Value {
    let (state, module) = (&case["state"], module());
    let digest = ring::digest::digest(&ring::digest::SHA256, &module);
    let digest: String = digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let reply = state["webhookReply"].clone();
    let stub = Stub::new(move |review| {
        match (reply["body"].as_str(), review["request"]["uid"].as_str()) {
            (Some(body), Some(uid)) => (
                count(&reply["status"]) as u16,
                body.replace("${UID}", uid).into(),
            ),
            _ => (200, module.clone()),
        }
    });
    let spec = (case["spec"].to_string().replace("${STUB_URL}", &stub.url))
        .replace("${MODULE_SHA256}", &digest)
        .replace("${WRONG_SHA256}", &"0".repeat(64));
    let Ok(spec) = read::<FleetAutoscalerSpec>(&serde_json::from_str(&spec).unwrap()) else {
        return json!({"error": "invalid-value"});
    };
    let deletable = list(&state["gameServers"]).iter().filter(|server| {
        !matches!(
            server["state"].as_str(),
            Some("Allocated" | "Reserved" | "Shutdown")
        )
    });
    let deletable = deletable.map(|server| Server {
        name: server["name"].as_str().unwrap().into(),
        node: server["nodeName"]
            .as_str()
            .filter(|node| !node.is_empty())
            .map(|node| {
                let counts = &state["nodeCounts"][node];
                (
                    count(&counts["ready"]) + count(&counts["allocated"]),
                    node.into(),
                )
            }),
        ready: server["state"] == "Ready",
        stores: read(server).unwrap(),
    });
    let mut fleet = Fleet {
        spec: read(&state["fleetSpec"]).unwrap(),
        status: read(&state["fleetStatus"]).unwrap(),
        ..Fleet::default()
    };
    fleet.deletable = deletion_order(deletable.collect(), &read(&state["fleetSpec"]).unwrap());
    let now = case["now"]
        .as_str()
        .map_or_else(jiff::Timestamp::now, |now| now.parse().unwrap());
    let mut caller = stub
        .runtime
        .block_on(async { Caller::new(Some(stub.url.clone()), Default::default()) });
    match agones::evaluate(&spec.policy, &fleet, now, &mut caller) {
        Ok(outcome) => json!({"replicas": outcome.replicas, "limited": outcome.limited}),
        Err(failure) => {
            let name = format!("{failure:?}");
            let words = name
                .split('(')
                .next()
                .unwrap()
                .chars()
                .map(|c| match c.is_uppercase() {
                    true => format!("-{}", c.to_lowercase()),
                    false => c.into(),
                });
            json!({"error": words.collect::<String>()[1..]})
        }
    }
}

fn horizontal(kind: &str, case: &Value) -> Value {
    let (spec, state): (HpaSpec, _) = (read(&case["spec"]).unwrap(), &case["state"]);
    let at = |entry: &Value| NOW - Duration::from_secs_f64(entry["ageSeconds"].as_f64().unwrap());
    let hpa = Hpa {
        min: spec.min_replicas.unwrap_or(1),
        max: spec.max_replicas,
        behavior: spec.behavior,
        proposals: (list(&state["history"])
            .iter()
            .map(|entry| (at(entry), count(&entry["replicas"]))))
        .collect(),
        changes: (list(&state["scaleEvents"])
            .iter()
            .map(|entry| (at(entry), entry["change"].as_i64().unwrap())))
        .collect(),
    };
    let (wanted, proposal) = (count(&state["currentReplicas"]), count(&state["proposal"]));
    match kind {
        "hpa-stabilize" => json!({"replicas": hpa.stabilize(NOW, wanted, proposal)}),
        "hpa-limit" => {
            let (replicas, limit) = hpa.limit(NOW, wanted, proposal);
            json!({"replicas": replicas, "limited": limit != Limit::DesiredWithinRange, "reason": format!("{limit:?}")})
        }
        _ => {
            let (metric, ready) = (&spec.metrics[0], count(&state["readyPods"]));
            let values: Vec<f64> = read(&state["milliValues"]).unwrap();
            let amount = metric.target;
            let replicas = if metric.kind == MetricKind::Pods {
                let missing = ready.saturating_sub(values.len() as u32);
                hpa.propose_per_pod(
                    &PodValues {
                        values,
                        missing,
                        set_aside: 0,
                    },
                    amount,
                    amount,
                    wanted,
                )
            } else {
                let counts = Counts {
                    wanted,
                    existing: wanted,
                    ready,
                };
                Some(hpa.propose_total(values.iter().sum(), metric.target_kind, amount, counts))
            };
            json!({"replicas": replicas})
        }
    }
}

fn deployment(case: &Value) -> Value {
    let (bounds, state) = (&case["spec"]["strategy"]["rollingUpdate"], &case["state"]);
    let mut strategy = Strategy::from(&Local::default());
    for (field, key) in [
        (&mut strategy.max_surge, "maxSurge"),
        (&mut strategy.max_unavailable, "maxUnavailable"),
    ] {
        if !bounds[key].is_null() {
            let Ok(given) = read(&bounds[key]) else {
                return json!({"error": "invalid-value"});
            };
            *field = given;
        }
    }
    let replicas = count(&case["spec"]["replicas"]);
    let (surge, unavailable) = strategy.bounds(replicas);
    let [new, all] = ["newSetReplicas", "allSetsReplicas"].map(|key| count(&state[key]).into());
    json!({"maxSurge": surge, "maxUnavailable": unavailable, "replicas": strategy.grown(replicas, new, all)})
}

#[test]
fn autoscaler_cases() {
    crate::cli::install_crypto();
    let own = repository("tests/data/autoscaler-cases.json");
    let named = std::env::var_os("AUTOSCALER_CASES").filter(|path| !path.is_empty());
    let mut wrong = Vec::new();
    for path in [own].into_iter().chain(named.map(Into::into)) {
        let file: Value = serde_json::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        let cases = list(&file["cases"]);
        assert!(!cases.is_empty(), "{} has no cases", path.display());
        for case in cases {
            let got = match case["kind"].as_str().unwrap() {
                "agones" => fleet_policy(case),
                kind @ ("hpa-metric" | "hpa-stabilize" | "hpa-limit") => horizontal(kind, case),
                "deployment-bounds" | "deployment-new-set" => deployment(case),
                kind => panic!("{kind} is no kind of case"),
            };
            let expected = &case["expect"];
            let differs = |(key, value): (&String, &Value)| !value.is_null() && got[key] != *value;
            if got["error"] != expected["error"]
                || expected.as_object().unwrap().iter().any(differs)
            {
                wrong.push(format!("{}: expected {expected}, got {got}", case["name"]));
            }
        }
        println!("{} cases in {}", cases.len(), path.display());
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
