//! The reference server under Agones' SDK and the GSDK, against stand-ins that give recorded answers.

use std::convert::Infallible;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::IntoResponse;
use futures_util::future::join_all;
use futures_util::stream;
use http::{Method, Uri};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::harness::repository;
use crate::reference_tier::{Client, Process, soon};

fn recorded(name: &str) -> Value {
    let text = std::fs::read_to_string(repository(&format!("tests/recorded/{name}.json")));
    serde_json::from_str(&text.unwrap()).unwrap()
}

/// Notes each call, and answers with what it has been told to show: as a stream on Agones' watch path.
struct StandIn {
    port: u16,
    shown: watch::Sender<Value>,
    calls: watch::Sender<Vec<(String, Value)>>,
}

impl StandIn {
    async fn showing(first: &Value) -> Self {
        let (shown, calls) = (
            watch::Sender::new(first.clone()),
            watch::Sender::new(Vec::new()),
        );
        let (state, log) = (shown.clone(), calls.clone());
        let answer = async move |method: Method, uri: Uri, body: Bytes| {
            let call = (
                format!("{method} {uri}"),
                serde_json::from_slice(&body).unwrap_or_default(),
            );
            log.send_modify(|calls| calls.push(call));
            if uri != "/watch/gameserver" {
                return state.borrow().to_string().into_response();
            }
            let mut states = state.subscribe();
            states.mark_changed();
            let lines = stream::unfold(states, async |mut states| {
                states.changed().await.ok()?;
                let line = format!("{}\n", *states.borrow_and_update());
                Some((Ok::<_, Infallible>(line), states))
            });
            Body::from_stream(lines).into_response()
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { port, shown, calls }
    }

    async fn hears(&self, call: &str, body: Value) {
        let (mut calls, wanted) = (self.calls.subscribe(), (call.to_owned(), body));
        soon(calls.wait_for(|calls| calls.contains(&wanted)))
            .await
            .unwrap();
    }

    fn has_heard(&self, call: &str) -> bool {
        self.calls.borrow().iter().any(|(heard, _)| heard == call)
    }
}

async fn join(server: &Process, ticket: &str) -> Client {
    let url = format!("ws://{}/play", server.address);
    Client::open(&url, json!({"type": "join", "ticket": ticket})).await
}

async fn both_get_results(players: [Client; 2]) {
    assert_eq!(
        join_all(players.map(Client::outcome)).await,
        [(true, 1000); 2]
    );
}

async fn under_agones(ready: &Value) -> (StandIn, Process) {
    let sdk = StandIn::showing(ready).await;
    let port = sdk.port.to_string();
    let env = [
        ("AGONES_SDK_HTTP_PORT", &*port),
        ("HOST", "127.0.0.1"),
        ("TICKET_TTL", "10m"),
    ];
    let server = Process::start("serve", &env).await;
    sdk.hears("POST /ready", json!({})).await;
    sdk.hears("POST /health", json!({})).await;
    sdk.hears("GET /watch/gameserver", Value::Null).await;
    (sdk, server)
}

fn withdrawal() -> Value {
    json!({"key": "accepting", "value": "false"})
}

#[tokio::test]
async fn on_agones_a_server_plays_gives_its_room_back_and_shuts_down() {
    let watch = recorded("agones-sdk");
    let (sdk, mut server) = under_agones(&watch["ready"]).await;
    // This player is quicker than the news of its match.
    let ann = join(&server, "key.0.ann").await;
    sdk.shown.send_replace(watch["allocated"].clone());
    both_get_results([ann, join(&server, "key.1.bo").await]).await;
    sdk.hears("PATCH /v1beta1/counters/rooms", json!({"countDiff": "-1"}))
        .await;
    sdk.hears(
        "POST /v1beta1/lists/players:removeValue",
        json!({"value": "bo"}),
    )
    .await;
    sdk.hears("PUT /metadata/label", withdrawal()).await;
    sdk.shown.send_replace(watch["withdrawn"].clone());
    sdk.hears("POST /shutdown", json!({})).await;
    sdk.shown.send_replace(watch["shut_down"].clone());
    assert!(server.exit().await.success());
}

#[tokio::test]
async fn on_agones_an_allocation_that_beats_the_withdrawal_is_played() {
    let watch = recorded("agones-sdk");
    let (sdk, mut server) = under_agones(&watch["ready"]).await;
    server.signal(Signal::TERM);
    sdk.hears("PUT /metadata/label", withdrawal()).await;
    let mut both = watch["allocated"].clone();
    both["result"]["object_meta"]["labels"] =
        watch["withdrawn"]["result"]["object_meta"]["labels"].clone();
    sdk.shown.send_replace(both);
    server.logged("match_reserved").await;
    assert_eq!(server.status("/ready").await, 503);
    assert!(!sdk.has_heard("POST /shutdown"));
    both_get_results([
        join(&server, "key.0.ann").await,
        join(&server, "key.1.bo").await,
    ])
    .await;
    sdk.hears("POST /shutdown", json!({})).await;
}

#[tokio::test]
async fn on_agones_the_overflow_label_starts_the_drain() {
    let watch = recorded("agones-sdk");
    let (sdk, mut server) = under_agones(&watch["ready"]).await;
    sdk.shown.send_replace(watch["withdrawn"].clone());
    server.logged("draining").await;
}

#[tokio::test]
async fn under_the_gsdk_a_server_reports_and_admits_only_its_initial_players() {
    let mut agent_said = recorded("gsdk");
    let agent = StandIn::showing(&agent_said["standing_by"]).await;
    agent_said["config"]["heartbeatEndpoint"] = json!(format!("127.0.0.1:{}", agent.port));
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, agent_said["config"].to_string()).unwrap();
    let path = config.path().to_str().unwrap();
    let env = [
        ("GSDK_CONFIG_FILE", path),
        ("HOST", "127.0.0.1"),
        ("TICKET_TTL", "10m"),
    ];
    let mut server = Process::start("serve", &env).await;

    let call = format!(
        "PATCH /v1/sessionHosts/{}",
        agent_said["config"]["sessionHostId"].as_str().unwrap()
    );
    let heartbeat = |state, players| json!({"CurrentGameState": state, "CurrentGameHealth": "Healthy", "CurrentPlayers": players});
    agent.hears(&call, heartbeat("StandingBy", json!([]))).await;
    agent.shown.send_replace(agent_said["allocated"].clone());
    let stranger = join(&server, "key.1.eve").await;
    let ann = join(&server, "key.0.ann").await;
    agent
        .hears(&call, heartbeat("Active", json!([{"PlayerId": "ann"}])))
        .await;
    assert_eq!(stranger.outcome().await, (false, 4001));
    server.signal(Signal::TERM);
    both_get_results([ann, join(&server, "key.1.bo").await]).await;
    assert!(server.exit().await.success());
}
