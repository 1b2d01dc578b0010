//! Runs under PlayFab's game server SDK protocol, as Thundernetes speaks it: one match, then exit 0.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use smol_str::SmolStr;
use tokio::signal::unix::Signal;
use tokio::time::{self, MissedTickBehavior};

use super::server::Server;
use super::{SessionError, game};
use crate::protocol::Session;

/// The protocol's own rate. After a gap of 5 s the node agent has the server deleted.
const HEARTBEAT: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(2);

/// What the file named by `GSDK_CONFIG_FILE` says.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GsdkConfig {
    /// As `host:port`.
    heartbeat_endpoint: String,
    pub(super) session_host_id: SmolStr,
    #[serde(default)]
    game_server_connection_info: ConnectionInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConnectionInfo {
    game_ports_configuration: Vec<GamePort>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct GamePort {
    server_listening_port: u16,
}

impl GsdkConfig {
    pub fn read(path: &Path) -> Result<Self, SessionError> {
        let read = || Ok(serde_json::from_slice(&std::fs::read(path)?)?);
        read().map_err(|source| SessionError::Gsdk(path.into(), source))
    }

    /// The first port that the platform exposes.
    pub fn port(&self) -> Option<u16> {
        let ports = &self.game_server_connection_info.game_ports_configuration;
        ports.first().map(|port| port.server_listening_port)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply {
    operation: String,
    session_config: Option<SessionConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SessionConfig {
    session_cookie: String,
    initial_players: Option<Vec<SmolStr>>,
}

pub(super) async fn run(
    server: Arc<Server>,
    client: reqwest::Client,
    config: GsdkConfig,
    mut sigterm: Signal,
) {
    let told_to_stop = async {
        sigterm.recv().await;
        server.faults.on_sigterm().await;
    };
    let lifecycle = async {
        tokio::select! {
            () = told_to_stop => {}
            () = server.unneeded() => {}
        }
        server.stop_accepting();
        server.finish().await;
    };
    tokio::select! {
        () = lifecycle => {}
        never = send_heartbeats(&server, &client, &config) => match never {},
    }
}

/// It reports Active to the last, because Thundernetes answers `Terminating` with an error.
async fn send_heartbeats(
    server: &Arc<Server>,
    client: &reqwest::Client,
    config: &GsdkConfig,
) -> Infallible {
    let (agent, name) = (&config.heartbeat_endpoint, &config.session_host_id);
    let url = format!("http://{agent}/v1/sessionHosts/{name}");
    let mut beats = time::interval(HEARTBEAT);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut active = false;
    let mut first = true;
    loop {
        beats.tick().await;
        let players = server.players().clone();
        let players = players.iter().map(|id| json!({"PlayerId": id}));
        let heartbeat = json!({
            "CurrentGameState": if active { "Active" } else { "StandingBy" },
            "CurrentGameHealth": "Healthy",
            "CurrentPlayers": players.collect::<Vec<_>>(),
        });
        let request = client.patch(&url).timeout(CALL_DEADLINE).json(&heartbeat);
        let reply = async {
            request
                .send()
                .await?
                .error_for_status()?
                .json::<Reply>()
                .await
        }
        .await;
        let changed = server.set_registered(reply.is_ok()) | std::mem::take(&mut first);
        match reply {
            Ok(reply) if reply.operation == "Active" && !active => {
                active = true;
                activate(server, reply.session_config.unwrap_or_default());
                beats.reset_immediately();
            }
            Ok(reply) if reply.operation == "Terminate" => server.stop_accepting(),
            Err(error) if changed => server.log_unregistered(&format!("the node agent: {error}")),
            _ => {}
        }
    }
}

fn activate(server: &Arc<Server>, config: SessionConfig) {
    let players = config.initial_players.unwrap_or_default();
    let session = serde_json::from_str(&config.session_cookie).ok();
    match session.and_then(|session| server.accept_allocation(Session { players, ..session })) {
        Some(booked) => drop(tokio::spawn(game::host(booked))),
        None => {
            let reason = "the session cookie and the initial players do not describe a match";
            server.log_unregistered(reason);
            server.stop_accepting();
        }
    }
}
