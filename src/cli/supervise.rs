//! `drainproof supervise`: the parent of each command that a run starts. It is not for users.

use super::{Error, Exit};

pub fn run() -> Result<Exit, Error> {
    crate::process::supervisor::supervise()?;
    Ok(Exit::Pass)
}
