//! `drainproof drain`.

use super::serve::{Address, on_one_thread};
use super::{Error, Exit};
use crate::server::hook;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("steps").required(true).multiple(true))]
pub struct Args {
    /// Make the server unready, and have it refuse new matches for good
    #[arg(long, group = "steps")]
    stop_accepting: bool,
    /// Return only once the server has no match left
    #[arg(long, group = "steps")]
    wait_for_empty: bool,
    #[command(flatten)]
    address: Address,
}

pub fn run(args: Args) -> Result<Exit, Error> {
    let request = hook::Request {
        stop_accepting: args.stop_accepting,
        wait_for_empty: args.wait_for_empty,
    };
    on_one_thread(hook::call(args.address.resolve()?.0, request))
}
