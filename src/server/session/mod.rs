//! The session server: one pod of the reference tier.
//!
//! It keeps the drain contract, in this order:
//!
//! 1. Stop being a placement target. The pod itself refuses reservations, so placement cannot race the drain.
//! 2. Finish every match, those that are reserved but not yet joined included.
//! 3. Only then exit.
//!
//! Whatever breaks the contract on purpose is in `faults.rs`.

mod agones;
mod faults;
mod game;
mod gsdk;
mod pod;
mod race;
mod registration;
mod routes;
mod seat;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use smol_str::{SmolStr, format_smolstr};

pub use self::gsdk::GsdkConfig;
use self::pod::Pod;
use super::hook::plain_client;
use super::link::{MatchmakerUrl, Registration};
use super::listener::{ListenError, Listener, players_that_fit};
use super::log::Entry;
use crate::protocol::{Fault, PLAY_PATH};

/// Where a server's matches come from.
#[derive(Clone, Debug)]
pub enum Source {
    Matchmaker(MatchmakerUrl),
    Agones { sdk_port: u16 },
    Gsdk(GsdkConfig),
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub source: Source,
    /// By default, the platform's name for the server, or one made from the port.
    pub name: Option<SmolStr>,
    /// The address that the matchmaker sends players to. By default, the one listened on.
    pub ip: Option<IpAddr>,
    /// The whole URL that it sends them to, instead.
    pub url: Option<String>,
    pub region: SmolStr,
    /// In players.
    pub capacity: u32,
    /// How long a reserved match waits for its players.
    pub ticket_ttl: Duration,
    /// By default, half of each match's input rate.
    pub state_hz: Option<f64>,
    pub fault: Option<Fault>,
}

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("players cannot be sent to {0}. Give the pod's own address with --pod-ip or POD_IP")]
    NoAddress(IpAddr),
    #[error("cannot read {0}, which GSDK_CONFIG_FILE names: {1}")]
    Gsdk(PathBuf, #[source] std::io::Error),
    #[error("cannot make an HTTP client: {0}")]
    Client(#[from] reqwest::Error),
}

/// Serves matches until it has been told to stop, or a platform has used it up, and the last of them is over.
pub async fn run(mut settings: Settings) -> Result<(), SessionError> {
    let ip = settings.ip.unwrap_or(settings.listen.ip());
    let is_matchmade = matches!(settings.source, Source::Matchmaker(_));
    if is_matchmade && ip.is_unspecified() && settings.url.is_none() {
        return Err(SessionError::NoAddress(ip));
    }
    let (listener, mut sigterm) = Listener::bind(settings.listen)?;
    let address = listener.address;
    let capacity = settings.capacity.min(players_that_fit());
    settings.capacity = capacity;
    Entry::Listening { address, capacity }.log();

    let name = settings.name.take().or_else(|| match &settings.source {
        Source::Matchmaker(_) => None,
        Source::Agones { .. } => std::env::var("HOSTNAME").ok().map(Into::into),
        Source::Gsdk(config) => Some(config.session_host_id.clone()),
    });
    let name = name.unwrap_or_else(|| format_smolstr!("pod-{}", address.port()));
    let pod = Arc::new(Pod::new(name, &settings));
    tokio::spawn(listener.serve(routes::all(pod.clone())));
    match settings.source {
        Source::Agones { sdk_port } => agones::live(pod, plain_client()?, sdk_port, sigterm).await,
        Source::Gsdk(config) => gsdk::live(pod, plain_client()?, config, sigterm).await,
        Source::Matchmaker(matchmaker) => {
            let own_url = format!("ws://{}{PLAY_PATH}", SocketAddr::new(ip, address.port()));
            let registration = Registration {
                pod: pod.name.clone(),
                url: settings.url.unwrap_or(own_url),
                region: settings.region,
                room: capacity,
            };
            tokio::spawn(registration::keep(pod.clone(), matchmaker, registration));
            sigterm.recv().await;
            pod.faults.on_sigterm().await;
            pod.stop_accepting();
            pod.finish().await;
        }
    }
    Ok(())
}
