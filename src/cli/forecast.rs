//! `drainproof forecast`

use std::path::PathBuf;

use super::run::ScenarioArgs;
use super::{Error, Exit, report};
use crate::capacity::forecast::{forecast, prepare};
use crate::history::Writer;
use crate::run::create_folder;
use crate::verdict::judge_stored;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: ScenarioArgs,
    /// The forecast's own folder [default: a new one under reports/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Exit, Error> {
    let scenario = args.scenario.load()?;
    let setup = prepare(&scenario)?;
    let folder = create_folder(args.out.as_deref(), &format!("{}-forecast", scenario.name))?;
    let (mut writer, mut stored) = (Writer::create(&folder)?, Ok(()));
    let played = forecast(&setup, &mut |record| {
        if stored.is_ok() {
            stored = writer.append(&record);
        }
    });
    stored.and(writer.flush())?;
    played?;
    report::publish(&folder, &judge_stored(&folder)?)
}
