//! The session server: one pod of the reference tier.
//!
//! It keeps the drain contract, in this order:
//!
//! 1. Stop being a placement target. The pod itself refuses reservations, so placement cannot race the drain.
//! 2. Finish every match, those that are reserved but not yet joined included.
//! 3. Only then exit.
//!
//! Whatever breaks the contract on purpose is in `faults.rs`.

mod faults;
mod game;
mod pod;
mod race;
mod registration;
mod routes;
mod seat;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use smol_str::{SmolStr, format_smolstr};
use tokio::signal::unix::Signal;

use self::pod::Pod;
use super::link::{MatchmakerUrl, Registration};
use super::listener::{ListenError, Listener, players_that_fit};
use super::log::Entry;
use crate::protocol::{Fault, PLAY_PATH};

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub matchmaker: MatchmakerUrl,
    /// By default, made from the port.
    pub name: Option<SmolStr>,
    /// The address that players are sent to. By default, the one listened on.
    pub ip: Option<IpAddr>,
    /// The whole URL that players are sent to, instead.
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
}

/// Serves matches until SIGTERM has come and the last of them is over.
pub async fn run(mut settings: Settings) -> Result<(), SessionError> {
    let ip = settings.ip.unwrap_or(settings.listen.ip());
    if ip.is_unspecified() && settings.url.is_none() {
        return Err(SessionError::NoAddress(ip));
    }
    let (listener, sigterm) = Listener::bind(settings.listen)?;
    let address = listener.address;
    let capacity = settings.capacity.min(players_that_fit());
    settings.capacity = capacity;
    Entry::Listening { address, capacity }.log();

    let name = settings.name.take();
    let name = name.unwrap_or_else(|| format_smolstr!("pod-{}", address.port()));
    let public = SocketAddr::new(ip, address.port());
    let url = settings.url.take();
    let registration = Registration {
        pod: name.clone(),
        url: url.unwrap_or_else(|| format!("ws://{public}{PLAY_PATH}")),
        region: settings.region.clone(),
        room: capacity,
    };
    let pod = Arc::new(Pod::new(name, &settings));
    tokio::spawn(listener.serve(routes::all(pod.clone())));
    tokio::spawn(registration::keep(
        pod.clone(),
        settings.matchmaker,
        registration,
    ));
    drain_on(sigterm, &pod).await;
    Ok(())
}

async fn drain_on(mut sigterm: Signal, pod: &Pod) {
    sigterm.recv().await;
    pod.faults.on_sigterm().await;
    pod.stop_accepting();
    pod.emptied().await;
    Entry::Drained.log();
    pod.faults.before_exit().await;
}
