//! `drainproof run`

use std::io::Write;
use std::path::PathBuf;

use super::{Error, Exit, report};
use crate::run::{Options, Outcome, play, rehearse};
use crate::scenario::{self, Scenario};

/// A scenario as the command line names it.
#[derive(clap::Args)]
pub struct ScenarioArgs {
    /// A YAML file, or the name of a built-in scenario such as rolling-deploy
    scenario: String,
    /// Change one value of the scenario, as in load.players=6000
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

impl ScenarioArgs {
    pub fn load(&self) -> Result<Scenario, scenario::Error> {
        scenario::load(&self.scenario, &self.sets)
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: ScenarioArgs,
    /// The run's own folder [default: a new one under reports/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Take no more steps once a match is lost, beyond those that the scenario allows
    #[arg(long)]
    fail_fast: bool,
    /// Check the scenario, and on a cluster the permissions, then print what a run would do
    #[arg(long)]
    dry_run: bool,
}

#[tokio::main(worker_threads = 2)]
pub async fn run(args: Args) -> Result<Exit, Error> {
    let scenario = args.scenario.load()?;
    if args.dry_run {
        let plan = rehearse(&scenario).await?;
        writeln!(std::io::stdout(), "{plan}Nothing was changed.")?;
        return Ok(Exit::Pass);
    }
    let options = Options {
        out: args.out,
        fail_fast: args.fail_fast,
        ..Options::default()
    };
    let Outcome { folder, judgement } = play(&scenario, options).await?;
    report::publish(&folder, &judgement)
}
