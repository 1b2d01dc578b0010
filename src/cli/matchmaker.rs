//! `drainproof matchmaker`.

use std::net::{IpAddr, SocketAddr};

use super::serve::on_one_thread;
use super::{Error, Exit};
use crate::server::matchmaker;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; 0.0.0.0 in a pod
    #[arg(long, env = "HOST", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port, for players, pods, probes and metrics alike
    #[arg(long, env = "PORT", default_value_t = 7000)]
    port: u16,
    /// Fill the fullest pod first, instead of spreading matches
    #[arg(long, env = "PACKED")]
    packed: bool,
}

pub fn run(args: Args) -> Result<Exit, Error> {
    on_one_thread(matchmaker::run(
        SocketAddr::new(args.host, args.port),
        args.packed,
    ))
}
