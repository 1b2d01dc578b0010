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
mod race;
mod registration;
mod routes;
mod seat;
mod server;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use smol_str::{SmolStr, format_smolstr};

pub use self::gsdk::GsdkConfig;
use self::server::Server;
use super::hook::plain_client;
use super::link::{MatchmakerUrl, Registration};
use super::listener::{ListenError, Listener, players_that_fit};
use super::log::Entry;
use crate::protocol::{DEFAULT_REGION, Fault, PLAY_PATH};

/// Where a server's matches come from.
#[derive(Clone, Debug)]
pub enum Source {
    Matchmaker(MatchmakerUrl),
    Agones { sdk_port: u16 },
    Gsdk(GsdkConfig),
}

#[derive(clap::Args)]
pub struct Settings {
    /// The name that players are told [default: pod-PORT]
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    pod_name: Option<SmolStr>,
    /// The address that players are sent to [default: the host]
    #[arg(long, env = "POD_IP", value_name = "IP")]
    pod_ip: Option<IpAddr>,
    /// The whole URL that players are sent to instead, such as a proxy's
    #[arg(long, env = "ADVERTISE_URL", value_name = "URL")]
    advertise_url: Option<url::Url>,
    /// The region whose matches it takes
    #[arg(long, env = "REGION", default_value = DEFAULT_REGION)]
    region: SmolStr,
    /// The most players at once; the limit on open files may lower it
    #[arg(
        long,
        env = "CAPACITY",
        value_name = "PLAYERS",
        default_value_t = 10_000
    )]
    capacity: u32,
    /// How long a reserved match waits for its players
    #[arg(long, env = "TICKET_TTL", value_name = "DURATION", default_value = "15s", value_parser = ticket_ttl)]
    ticket_ttl: Duration,
    /// State frames a second [default: half the match's input rate]
    #[arg(long, env = "STATE_HZ", value_name = "HZ", value_parser = state_hz)]
    state_hz: Option<f64>,
    /// Keep a match's players after its result, and start another for them
    #[arg(long, env = "REMATCH", value_parser = clap::builder::BoolishValueParser::new())]
    rematch: bool,
    /// Break the server on purpose
    #[arg(long, env = "FAULT")]
    fault: Option<Fault>,
}

fn ticket_ttl(text: &str) -> Result<Duration, &'static str> {
    let ttl = text.parse::<SignedDuration>().ok();
    ttl.filter(|&ttl| ttl.is_positive() && ttl <= SignedDuration::from_hours(1))
        .map(SignedDuration::unsigned_abs)
        .ok_or("expected a duration such as 15s, of an hour at most")
}

fn state_hz(text: &str) -> Result<f64, &'static str> {
    let hz = text.parse().ok();
    hz.filter(|hz| (0.001..=1000.0).contains(hz))
        .ok_or("expected a number from 0.001 to 1000")
}

/// How a match came to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    /// The race ran its length.
    Finished,
    /// A result is declared before its time.
    CutShort,
    /// The sockets are closed with this code and reason, and no result.
    Aborted(u16, &'static str),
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
pub async fn run(
    listen: SocketAddr,
    source: Source,
    mut settings: Settings,
) -> Result<(), SessionError> {
    let ip = settings.pod_ip.unwrap_or(listen.ip());
    let is_matchmade = matches!(source, Source::Matchmaker(_));
    if is_matchmade && ip.is_unspecified() && settings.advertise_url.is_none() {
        return Err(SessionError::NoAddress(ip));
    }
    let (listener, mut sigterm) = Listener::bind(listen)?;
    let address = listener.address;
    let capacity = settings.capacity.min(players_that_fit());
    settings.capacity = capacity;
    Entry::Listening { address, capacity }.log();

    let name = settings.pod_name.take().or_else(|| match &source {
        Source::Matchmaker(_) => None,
        Source::Agones { .. } => std::env::var("HOSTNAME").ok().map(Into::into),
        Source::Gsdk(config) => Some(config.session_host_id.clone()),
    });
    let name = name.unwrap_or_else(|| format_smolstr!("pod-{}", address.port()));
    let server = Arc::new(Server::new(name, &settings, !is_matchmade));
    tokio::spawn(listener.serve(routes::all(server.clone())));
    match source {
        Source::Agones { sdk_port } => {
            agones::run(server, plain_client()?, sdk_port, sigterm).await
        }
        Source::Gsdk(config) => gsdk::run(server, plain_client()?, config, sigterm).await,
        Source::Matchmaker(matchmaker) => {
            let own_url = format!("ws://{}{PLAY_PATH}", SocketAddr::new(ip, address.port()));
            let registration = Registration {
                pod: server.name.clone(),
                url: settings.advertise_url.map_or(own_url, String::from),
                region: settings.region,
                room: capacity,
            };
            tokio::spawn(registration::stay_registered(
                server.clone(),
                matchmaker,
                registration,
            ));
            sigterm.recv().await;
            server.faults.on_sigterm().await;
            server.stop_accepting();
            server.finish().await;
        }
    }
    Ok(())
}
