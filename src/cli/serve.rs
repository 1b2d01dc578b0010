//! `drainproof serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::{Error, Exit};
use crate::server::MatchmakerUrl;
use crate::server::session::{self, GsdkConfig, Settings, Source};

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
    #[command(flatten)]
    settings: Settings,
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
    on_one_thread(session::run(listen, source, args.settings))
}
