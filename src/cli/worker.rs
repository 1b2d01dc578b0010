//! `drainproof worker`

use std::net::SocketAddr;
use std::path::PathBuf;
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
    /// Copy this program to a file, for a container of another image to run, and exit.
    #[arg(long, value_name = "FILE", conflicts_with = "listen")]
    copy_to: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Result<Exit, Error> {
    if let Some(file) = args.copy_to {
        let copied = std::fs::copy(std::env::current_exe()?, &file);
        copied.map_err(|why| format!("cannot write {}: {why}", file.display()))?;
        return Ok(Exit::Pass);
    }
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
