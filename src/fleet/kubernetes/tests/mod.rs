//! The fleet, against what real control planes said in recorded runs.

mod outages;
mod server;

use std::sync::{Arc, Mutex};

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::pool::{AllocationRequest, Builds, Fleets, Granted, Platform};
use super::{Cluster, KubernetesFleet};
use crate::fleet::{Error, Fleet};
use crate::history::{Clock, Event, PodEvent, Recorder};
use crate::protocol::Session;
use crate::scenario::{self, Action, Allocation, Scenario};
use server::{Replay, recording, soon};

struct Run {
    replay: Replay,
    scenario: Scenario,
    fleet: KubernetesFleet,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Run {
    /// A shipped scenario, on the recording of the same name.
    async fn inspect(name: &str, sets: &[&str]) -> Result<Self, Error> {
        let replay = Replay::start(name).await;
        let sets: Vec<String> = sets.iter().map(ToString::to_string).collect();
        let scenario = scenario::load(name, &sets).unwrap();
        let Some(scenario::Fleet::Kubernetes(section)) = &scenario.fleet else {
            panic!("{name} has no cluster");
        };
        let connecting = async { Ok(replay.connection()) };
        let target = Cluster::inspect_through(connecting, &scenario, section).await?;
        let events = Arc::new(Mutex::new(Vec::new()));
        let sink = events.clone();
        let recorder = Recorder::new(Clock::start(), move |record| {
            sink.lock().unwrap().push(record.event)
        });
        let fleet = KubernetesFleet::new(target, &scenario, recorder, &std::env::temp_dir())?;
        Ok(Self {
            replay,
            scenario,
            fleet,
            events,
        })
    }

    async fn start(name: &str, sets: &[&str]) -> Self {
        let run = Self::inspect(name, sets).await.unwrap();
        soon(run.fleet.start()).await.unwrap();
        run
    }

    /// Takes the scenario's step at `index`, and returns what was recorded until it ended.
    async fn step(&self, index: usize) -> Vec<Event> {
        let Action::Disrupt(step) = &self.scenario.steps[index].action else {
            panic!("step {index} is no disruption");
        };
        let before = self.events.lock().unwrap().len();
        let (done, ()) =
            soon(async { tokio::join!(biased; self.fleet.disrupt(step), self.replay.play()) })
                .await;
        done.unwrap();
        let events = self.events.lock().unwrap()[before..].to_vec();
        self.replay.parked().await;
        events
    }

    /// Checks that the fleet asked for exactly the changes that the recorded run did.
    async fn stop(self) {
        soon(self.fleet.stop()).await.unwrap();
        assert_eq!(self.replay.unasked(), Vec::<Value>::new());
    }

    /// The gateway's final answer to each of three players.
    async fn queue(&self) -> Vec<Value> {
        let url = self.fleet.endpoints().borrow()[0].clone();
        let player = async |player: &str| {
            let mode = json!({"seats": 3, "length_ms": 10_000, "input_millihz": 2000});
            let request = json!({"type": "queue", "player": player, "region": "local", "latency_ms": 1,
                                 "rating": 1, "mode": mode});
            let (mut socket, _) = tokio_tungstenite::connect_async(&url).await.unwrap();
            socket
                .send(Message::text(request.to_string()))
                .await
                .unwrap();
            if player == "leaves" {
                socket
                    .send(Message::text(r#"{"type":"cancel"}"#))
                    .await
                    .unwrap();
            }
            let last = socket.skip(1).next().await.unwrap().unwrap();
            serde_json::from_slice::<Value>(&last.into_data()).unwrap()
        };
        assert_eq!(soon(player("leaves")).await["type"], "cancelled");
        soon(futures_util::future::join_all(["a", "b", "c"].map(&player))).await
    }
}

fn pods(events: &[Event], wanted: impl Fn(&PodEvent) -> bool) -> Vec<&str> {
    let named = events.iter().filter_map(|event| match event {
        Event::Pod { pod, change } if wanted(change) => Some(pod.as_str()),
        _ => None,
    });
    named.collect()
}

/// Checks that a rollout exposed matches, and lasted until the pods that held them were gone.
#[track_caller]
fn assert_replaced(events: &[Event]) {
    let exposed = pods(events, |change| {
        *change == PodEvent::Outgoing { replaced: true }
    });
    let gone = pods(events, |change| *change == PodEvent::Gone);
    assert!(!exposed.is_empty());
    assert!(
        exposed.iter().all(|pod| gone.contains(pod)),
        "{exposed:?} outlived {gone:?}"
    );
}

#[track_caller]
fn assert_shrunk(events: &[Event]) {
    assert!(
        !pods(events, |change| *change
            == PodEvent::Outgoing { replaced: false })
        .is_empty()
    );
}

#[tokio::test]
async fn an_agones_fleet_is_rolled_scaled_and_put_back() {
    let run = Run::start("agones", &[]).await;
    let rollout = run.step(1).await;
    assert_replaced(&rollout);
    // Two more set the label themselves.
    assert_eq!(
        pods(&rollout, |change| *change == PodEvent::Surplus(true)),
        ["2jlrq", "h4v28", "kv5n7"].map(|server| format!("session-tier-llwlq-{server}"))
    );
    assert_shrunk(&run.step(3).await);
    run.stop().await;
}

#[tokio::test]
async fn agones_seats_a_match_and_then_refuses_one() {
    let run = Run::start("agones", &[]).await;
    let seats = run.queue().await;
    for seat in &seats {
        assert_eq!(
            (&seat["match"], &seat["pod"]),
            (&seats[0]["match"], &seats[0]["pod"])
        );
        assert!(
            seat["url"]
                .as_str()
                .unwrap()
                .starts_with("ws://10.200.0.11:7")
        );
    }
    assert_ne!(seats[0]["ticket"], seats[1]["ticket"]);
    assert_eq!(
        run.queue().await,
        vec![json!({"type": "refused", "reason": "allocation: UnAllocated"}); 3]
    );
    let events = run.events.lock().unwrap();
    let granted = events.iter().filter_map(|event| match event {
        Event::Allocation { pod, .. } => Some(json!(pod)),
        _ => None,
    });
    assert_eq!(
        granted.collect::<Vec<_>>(),
        [seats[0]["pod"].clone(), Value::Null]
    );
}

#[tokio::test]
async fn a_thundernetes_build_is_upgraded_scaled_and_put_back() {
    let run = Run::start("thundernetes", &[]).await;
    let rollout = run.step(1).await;
    assert_replaced(&rollout);
    assert!(
        !pods(
            &rollout,
            |change| matches!(change, PodEvent::Players { count: 3, ids } if ids.len() == 3)
        )
        .is_empty()
    );
    assert_eq!(run.fleet.replicas(), 5);
    assert_shrunk(&run.step(3).await);
    assert_eq!(run.fleet.replicas(), 3);
    run.stop().await;
}

#[tokio::test]
async fn keda_is_awaited_then_paused_and_put_back_in_charge() {
    let sets = [
        "fleet.kubernetes.workers=null",
        "steps=[{await: scale-in}, {scale: 1}]",
    ];
    let run = Run::start("keda", &sets).await;
    for (step, decisions) in [(0, 1), (1, 0)] {
        let events = run.step(step).await;
        let scaled = events
            .iter()
            .filter(|event| matches!(event, Event::Scaled { .. }));
        assert_eq!(scaled.count(), decisions);
        assert_eq!(pods(&events, |change| *change == PodEvent::Gone).len(), 1);
    }
    run.stop().await;
}

#[test]
fn allocations_are_the_requests_that_the_platforms_accepted() {
    let platforms: [(_, &dyn Platform); 2] = [("agones", &Fleets), ("thundernetes", &Builds)];
    for (name, platform) in platforms {
        let lines = recording(name);
        let workload = lines
            .iter()
            .find(|line| line["object"]["metadata"]["name"] == "session-tier");
        let workload = &serde_json::from_value(workload.unwrap()["object"].clone()).unwrap();
        let exchange = lines
            .iter()
            .find(|line| line["allocation"].is_string())
            .unwrap();
        let body = &exchange["body"];
        let text = (body["sessionCookie"].as_str())
            .or(body["spec"]["metadata"]["annotations"][Session::ANNOTATION].as_str());
        let mut session: Session = serde_json::from_str(text.unwrap()).unwrap();
        session.players = ["0", "1", "2"].map(Into::into).into();
        let Some(scenario::Fleet::Kubernetes(section)) = scenario::load(name, &[]).unwrap().fleet
        else {
            panic!("{name} has no cluster");
        };
        let (how, build_id) = (
            &section.allocation.unwrap_or_default(),
            body["buildID"].as_str().unwrap_or_default(),
        );
        let request = platform
            .request(&AllocationRequest {
                session: &session,
                how,
                workload,
                build_id,
            })
            .unwrap();
        assert_eq!(request.uri().path(), exchange["allocation"]);
        assert_eq!(
            &serde_json::from_slice::<Value>(request.body()).unwrap(),
            body
        );
        let answer = exchange["answer"].to_string();
        let Granted { host, .. } = platform
            .read_answer(how, http::StatusCode::OK, answer.as_bytes())
            .unwrap();
        assert_eq!(host, "10.200.0.11");
    }
    let empty = Builds.read_answer(
        &Allocation::default(),
        http::StatusCode::TOO_MANY_REQUESTS,
        b"",
    );
    assert_eq!(
        empty.unwrap_err().to_string(),
        "allocation: no server is standing by"
    );
}

#[tokio::test]
async fn what_could_not_work_is_refused_before_any_change() {
    for (name, set, words) in [
        (
            "agones",
            "fleet.kubernetes.allocation.counter=tables",
            "does not declare",
        ),
        (
            "agones",
            "fleet.kubernetes.allocation.port=voice",
            "does not name",
        ),
        (
            "agones",
            "fleet.kubernetes.workers={image: 'a:1'}",
            "cannot reach this machine",
        ),
        (
            "agones",
            "steps=[{await: scale-in}]",
            "no autoscaler owns fleet/session-tier",
        ),
        (
            "thundernetes",
            "fleet.kubernetes.allocation.list=players",
            "for Agones",
        ),
        (
            "thundernetes",
            "fleet.kubernetes.allocation.port=80",
            "portsToExpose",
        ),
        (
            "thundernetes",
            "bot.url=ws://matchmaker/queue",
            "`exec` step",
        ),
        (
            "keda",
            "fleet.kubernetes.allocation.counter=rooms",
            "is for a fleet/NAME",
        ),
    ] {
        let error = Run::inspect(name, &[set])
            .await
            .err()
            .expect(set)
            .to_string();
        assert!(error.contains(words), "{set}: {error}");
    }
}
