//! `drainproof serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use jiff::SignedDuration;
use smol_str::SmolStr;

use super::{Error, Exit};
use crate::protocol::{DEFAULT_REGION, Fault};
use crate::server::MatchmakerUrl;
use crate::server::session::{self, GsdkConfig, Source};

/// Where the session server listens, which its hook must know too.
#[derive(clap::Args)]
pub(super) struct Address {
    /// The address that the session server listens on [default: 127.0.0.1; under Agones or the GSDK, 0.0.0.0]
    #[arg(long, env = "HOST")]
    host: Option<IpAddr>,
    /// Its port, for players, probes and metrics alike [default: 7777, or the GSDK's]
    #[arg(long, env = "PORT")]
    port: Option<u16>,
    #[arg(long, env = "AGONES_SDK_HTTP_PORT", hide = true)]
    agones_sdk_port: Option<u16>,
    #[arg(long, env = "GSDK_CONFIG_FILE", hide = true)]
    gsdk_config_file: Option<PathBuf>,
}

impl Address {
    /// The address, and the platform that the environment shows.
    pub fn resolve(self) -> Result<(SocketAddr, Option<Source>), Error> {
        let gsdk = self
            .gsdk_config_file
            .as_deref()
            .map(GsdkConfig::read)
            .transpose()?;
        let port = self.port.or(gsdk.as_ref().and_then(GsdkConfig::port));
        let agones = self
            .agones_sdk_port
            .map(|sdk_port| Source::Agones { sdk_port });
        let platform = agones.or(gsdk.map(Source::Gsdk));
        // A platform sends players to a port of the node, which loopback would not serve.
        let host = self.host.unwrap_or(match platform {
            Some(_) => Ipv4Addr::UNSPECIFIED.into(),
            None => Ipv4Addr::LOCALHOST.into(),
        });
        Ok((SocketAddr::new(host, port.unwrap_or(7777)), platform))
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    address: Address,
    /// The matchmaker to register with, such as ws://127.0.0.1:7000; unused under Agones or the GSDK
    #[arg(long, env = "MATCHMAKER_URL", value_name = "URL")]
    matchmaker_url: Option<MatchmakerUrl>,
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

/// The reference tier's programs all run on one thread.
pub(super) fn on_one_thread<E: Into<Error>>(
    program: impl Future<Output = Result<(), E>>,
) -> Result<Exit, Error> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(program);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome.map(|()| Exit::Pass).map_err(Into::into)
}

pub fn run(args: Args) -> Result<Exit, Error> {
    let (listen, platform) = args.address.resolve()?;
    let source = platform
        .or(args.matchmaker_url.map(Source::Matchmaker))
        .ok_or(
            "the server has nowhere to get matches from. Start `drainproof matchmaker`, \
         and give its URL with --matchmaker-url or MATCHMAKER_URL, such as ws://127.0.0.1:7000",
        )?;
    on_one_thread(session::run(session::Settings {
        listen,
        source,
        name: args.pod_name,
        ip: args.pod_ip,
        url: args.advertise_url.map(Into::into),
        region: args.region,
        capacity: args.capacity,
        ticket_ttl: args.ticket_ttl,
        state_hz: args.state_hz,
        fault: args.fault,
    }))
}
