//! Life under PlayFab's game server SDK protocol, as Thundernetes speaks it: one match, then exit 0.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use smol_str::SmolStr;
use tokio::signal::unix::Signal;
use tokio::time::{self, MissedTickBehavior};

use super::SessionError;
use super::pod::Pod;
use crate::protocol::Session;
use crate::server::log::Entry;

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

pub(super) async fn live(
    pod: Arc<Pod>,
    client: reqwest::Client,
    config: GsdkConfig,
    mut sigterm: Signal,
) {
    let told = async {
        sigterm.recv().await;
        pod.faults.on_sigterm().await;
    };
    let life = async {
        tokio::select! {
            () = told => {}
            () = pod.spent() => {}
        }
        pod.stop_accepting();
        pod.finish().await;
    };
    tokio::select! {
        () = life => {}
        never = beat(&pod, &client, &config) => match never {},
    }
}

/// It reports Active to the last, because Thundernetes answers `Terminating` with an error.
async fn beat(pod: &Arc<Pod>, client: &reqwest::Client, config: &GsdkConfig) -> Infallible {
    let (agent, name) = (&config.heartbeat_endpoint, &config.session_host_id);
    let url = format!("http://{agent}/v1/sessionHosts/{name}");
    let mut beats = time::interval(HEARTBEAT);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut active = false;
    let mut first = true;
    loop {
        beats.tick().await;
        let players = pod.players().clone();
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
        let changed = pod.set_registered(reply.is_ok()) | std::mem::take(&mut first);
        match reply {
            Ok(reply) if reply.operation == "Active" && !active => {
                active = true;
                activate(pod, reply.session_config.unwrap_or_default());
                beats.reset_immediately();
            }
            Ok(reply) if reply.operation == "Terminate" => pod.stop_accepting(),
            Err(error) if changed => {
                let reason = &format!("the node agent: {error}");
                Entry::Unregistered { pod: name, reason }.log();
            }
            _ => {}
        }
    }
}

fn activate(pod: &Arc<Pod>, config: SessionConfig) {
    let players = config.initial_players.unwrap_or_default();
    let session = serde_json::from_str(&config.session_cookie).ok();
    match session.and_then(|session| pod.take_on(Session { players, ..session })) {
        Some(played) => drop(tokio::spawn(played)),
        None => {
            let reason = "the session cookie and the initial players do not describe a match";
            Entry::Unregistered {
                pod: &pod.name,
                reason,
            }
            .log();
            pod.stop_accepting();
        }
    }
}
