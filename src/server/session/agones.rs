//! Runs as an Agones GameServer, through the SDK sidecar's REST interface.
//!
//! Agones never stops an Allocated server, so the server must leave by itself: when it has emptied, when its Fleet
//! marks it as surplus, or on SIGTERM. An allocation can land at any moment before that. So the server first sets
//! the label [`ACCEPTING`] to `false`, which allocations select on, and waits to see the label come back. Agones
//! orders the label and every allocation on one object, so by then the server knows of all its matches.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;
use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::game;
use super::server::Server;
use crate::protocol::Session;

/// The SDK puts this prefix on every label that a server sets.
const ACCEPTING: &str = "agones.dev/sdk-accepting";

/// Allocations add to these, and the server takes each match out again. A GameServer need not declare them.
const ROOMS: &str = "rooms";
const PLAYERS: &str = "players";

/// Agones expects a ping every 5 s by default.
const HEALTH: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(250);
const CALL_DEADLINE: Duration = Duration::from_secs(5);

/// How long a change may take to come back on the watch, before the server goes on without it.
const WATCH_LAG: Duration = Duration::from_secs(10);

#[derive(Default, Deserialize)]
#[serde(default)]
struct GameServer {
    object_meta: Meta,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Meta {
    labels: HashMap<String, String>,
    annotations: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    state: String,
    lists: HashMap<String, List>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct List {
    values: Vec<String>,
}

impl GameServer {
    fn is_withdrawn(&self) -> bool {
        let accepting = self.object_meta.labels.get(ACCEPTING);
        accepting.is_some_and(|value| value == "false") || self.is_shut_down()
    }

    fn is_shut_down(&self) -> bool {
        matches!(&*self.status.state, "Shutdown" | "Unhealthy")
    }

    /// The annotation holds only the latest allocation, so a server of many matches needs the list.
    fn sessions(&self) -> Vec<&String> {
        match self.status.lists.get(Session::LIST) {
            Some(list) => list.values.iter().collect(),
            None => Vec::from_iter(self.object_meta.annotations.get(Session::ANNOTATION)),
        }
    }
}

struct Sdk {
    client: reqwest::Client,
    port: u16,
    server: Arc<Server>,
    seen: watch::Sender<GameServer>,
}

pub(super) async fn run(
    server: Arc<Server>,
    client: reqwest::Client,
    port: u16,
    mut sigterm: Signal,
) {
    let seen = watch::Sender::default();
    let sdk = Arc::new(Sdk {
        client,
        port,
        server,
        seen,
    });
    let server = &sdk.server;
    let told_to_stop = async {
        tokio::select! {
            _ = sigterm.recv() => {}
            () = sdk.until(|object| object.is_withdrawn() && !server.status.borrow().draining) => {}
        }
        server.faults.on_sigterm().await;
    };
    let ready = async {
        sdk.call_until_ok(Method::POST, "ready", json!({})).await;
        server.set_registered(true);
        server.unneeded().await;
    };
    let lifecycle = async {
        tokio::select! {
            () = told_to_stop => {}
            () = ready => {}
        }
        server.stop_accepting();
        let label = json!({"key": "accepting", "value": "false"});
        let _ = timeout(WATCH_LAG, async {
            sdk.call_until_ok(Method::PUT, "metadata/label", label)
                .await;
            sdk.until(GameServer::is_withdrawn).await;
        })
        .await;
        server.finish().await;
        // The SDK only queues the call. With an exit first, the server could be marked Unhealthy.
        let _ = timeout(WATCH_LAG, async {
            sdk.call_until_ok(Method::POST, "shutdown", json!({})).await;
            sdk.until(GameServer::is_shut_down).await;
        })
        .await;
    };
    tokio::select! {
        () = lifecycle => {}
        never = sdk.ping() => match never {},
        never = sdk.watch() => match never {},
    }
}

impl Sdk {
    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let url = format!("http://localhost:{}/{path}", self.port);
        self.client.request(method, url)
    }

    async fn call(&self, method: Method, path: &str, body: &Value) -> reqwest::Result<()> {
        let request = self.request(method, path).timeout(CALL_DEADLINE).json(body);
        request.send().await?.error_for_status().map(drop)
    }

    /// The sidecar may start after the game does.
    async fn call_until_ok(&self, method: Method, path: &str, body: Value) {
        let mut logged = false;
        while let Err(error) = self.call(method.clone(), path, &body).await {
            if !std::mem::replace(&mut logged, true) {
                self.server
                    .log_unregistered(&format!("the Agones SDK: {error}"));
            }
            sleep(RETRY).await;
        }
    }

    async fn until(&self, condition: impl FnMut(&GameServer) -> bool) {
        let _ = self.seen.subscribe().wait_for(condition).await;
    }

    async fn ping(&self) -> Infallible {
        loop {
            let _ = self.call(Method::POST, "health", &json!({})).await;
            sleep(HEALTH).await;
        }
    }

    async fn watch(self: &Arc<Self>) -> Infallible {
        loop {
            let _ = self.read_watch().await;
            sleep(RETRY).await;
        }
    }

    async fn read_watch(self: &Arc<Self>) -> reqwest::Result<()> {
        #[derive(Deserialize)]
        struct Line {
            result: GameServer,
        }
        let mut response = self.request(Method::GET, "watch/gameserver").send().await?;
        let mut unread = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            unread.extend(chunk);
            while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
                if let Ok(Line { result }) = serde_json::from_slice(&unread[..end]) {
                    self.handle(result);
                }
                unread.drain(..=end);
            }
        }
        Ok(())
    }

    /// Accepts new matches first, so that a drain which waits for its label has counted them.
    fn handle(self: &Arc<Self>, object: GameServer) {
        let before = self.seen.borrow();
        let known: HashSet<&String> = before.sessions().into_iter().collect();
        for text in object
            .sessions()
            .into_iter()
            .filter(|text| !known.contains(text))
        {
            let Ok(session) = serde_json::from_str::<Session>(text) else {
                continue;
            };
            let (sdk, text, players) = (self.clone(), text.clone(), session.players.clone());
            let Some(booked) = self.server.accept_allocation(session) else {
                continue;
            };
            tokio::spawn(async move {
                game::host(booked).await;
                sdk.release(&text, &players).await;
            });
        }
        drop(before);
        self.seen.send_replace(object);
    }

    /// Gives a finished match's room back. The SDK refuses a counter or list that is not declared, to no harm.
    async fn release(&self, session: &str, players: &[SmolStr]) {
        let path = format!("v1beta1/counters/{ROOMS}");
        let _ = self
            .call(Method::PATCH, &path, &json!({"countDiff": "-1"}))
            .await;
        let players = players.iter().map(|player| (PLAYERS, player.as_str()));
        for (list, value) in players.chain([(Session::LIST, session)]) {
            let path = format!("v1beta1/lists/{list}:removeValue");
            let _ = self
                .call(Method::POST, &path, &json!({"value": value}))
                .await;
        }
    }
}
