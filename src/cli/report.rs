//! `drainproof report`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use super::{Error, Exit, print};
use crate::report::{self, terminal};
use crate::text;
use crate::verdict::{Judgement, Verdict, judge_stored};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a run
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(args: Args) -> Result<Exit, Error> {
    publish(&args.folder, &judge_stored(&args.folder)?)
}

/// Whether standard output is a terminal whose user has not asked for no colour.
pub fn colour() -> bool {
    let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    std::io::stdout().is_terminal() && !refused
}

/// Writes a run's reports, prints its summary, and gives its exit code.
pub fn publish(folder: &Path, judgement: &Judgement) -> Result<Exit, Error> {
    let written = report::write_all(folder, judgement);
    print(&terminal::summary(judgement, folder, colour()));
    match &judgement.error {
        Some(error) if judgement.verdict != Verdict::Fail => {
            Err(text::plain_lines(error).trim_end().into())
        }
        _ => Ok(written.map(|()| judgement.verdict.into())?),
    }
}
