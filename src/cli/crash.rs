//! `drainproof crash`: what a `kill` step runs inside a pod. It is not for users.

use super::{Error, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// The runtime's id of the container to kill
    container: String,
}

pub fn run(args: Args) -> Result<Exit, Error> {
    crate::fleet::crash::crash(&args.container)?;
    Ok(Exit::Pass)
}
