//! `drainproof worker`

use std::net::SocketAddr;
use std::time::Duration;

use super::{Error, Exit};
use crate::scenario::Span;
use crate::swarm::worker;

#[derive(clap::Args)]
pub struct Args {
    /// Wait for the coordinator here, and not on standard input. Whoever connects commands the
    /// worker, so keep it on loopback.
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Exit once no coordinator has spoken for this long.
    #[arg(long, value_name = "DURATION", requires = "listen")]
    expire: Option<Span>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Result<Exit, Error> {
    match args.listen {
        Some(address) => {
            worker::listen(address, args.expire.map_or(Duration::MAX, |span| span.0)).await?;
        }
        None => {
            crate::os::die_with_parent()?;
            worker::serve_parent().await?;
        }
    }
    Ok(Exit::Pass)
}
