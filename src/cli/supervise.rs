//! `drainproof supervise`: the parent of each command that a fleet runs. It is not for users.

use super::{Error, Exit};

pub fn run() -> Result<Exit, Error> {
    crate::fleet::supervise()?;
    Ok(Exit::Pass)
}
