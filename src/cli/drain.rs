//! `drainproof drain`.

use super::serve::{Address, on_one_thread};
use super::{Error, Exit};
use crate::server::hook;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    request: hook::Request,
    #[command(flatten)]
    address: Address,
}

pub fn run(args: Args) -> Result<Exit, Error> {
    on_one_thread(hook::call(args.address.resolve()?.0, args.request))
}
