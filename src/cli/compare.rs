//! `drainproof compare`.

use std::path::PathBuf;

use super::{Error, Exit, print};
use crate::report::compare::{Comparison, Stored};
use crate::scenario::Percent;

#[derive(clap::Args)]
pub struct Args {
    /// The baseline: the folder of a run or of a ceiling, or its report.json
    a: PathBuf,
    /// The one to set against it
    b: PathBuf,
    /// How much worse a figure may get before it is a regression
    #[arg(long, value_name = "PERCENT", default_value = "10%")]
    tolerance: Percent,
}

pub fn run(args: Args) -> Result<Exit, Error> {
    let comparison = Comparison::of(
        &Stored::read(&args.a)?,
        &Stored::read(&args.b)?,
        args.tolerance.0,
    );
    print(&comparison.summary(&args.a, &args.b, super::report::colour()));
    Ok(comparison.verdict.into())
}
