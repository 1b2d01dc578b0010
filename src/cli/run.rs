//! `drainproof run`

use std::path::PathBuf;

use super::{Error, Exit, report};
use crate::run::{Options, Outcome, play};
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
}

#[tokio::main(worker_threads = 2)]
pub async fn run(args: Args) -> Result<Exit, Error> {
    let scenario = args.scenario.load()?;
    let options = Options {
        out: args.out,
        fail_fast: args.fail_fast,
        ..Options::default()
    };
    let Outcome { folder, judgement } = play(&scenario, options).await?;
    report::publish(&folder, &judgement)
}
