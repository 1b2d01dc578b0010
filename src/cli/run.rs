//! `drainproof run`

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::net::TcpListener;

use super::{Error, Exit, report};
use crate::report::metrics::Metrics;
use crate::run::{FinishedRun, Options, dry_run, play};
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

    /// As if `more` had been given with `--set` too.
    pub fn load_with<'a>(
        &self,
        more: impl Iterator<Item = &'a str>,
    ) -> Result<Scenario, scenario::Error> {
        let sets: Vec<_> = self
            .sets
            .iter()
            .cloned()
            .chain(more.map(Into::into))
            .collect();
        scenario::load(&self.scenario, &sets)
    }
}

/// Where a run's results go.
#[derive(clap::Args)]
pub struct OutputArgs {
    /// The run's own folder [default: a new one under reports/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Serve what the bots see at /metrics for Prometheus, as in 127.0.0.1:9464
    #[arg(long, value_name = "IP:PORT")]
    metrics: Option<SocketAddr>,
}

impl OutputArgs {
    pub async fn options(self) -> Result<Options, Error> {
        let mut options = Options {
            out: self.out,
            ..Options::default()
        };
        if let Some(address) = self.metrics {
            let listener = TcpListener::bind(address).await.map_err(|error| {
                format!(
                    "cannot serve metrics on {address}: {error}; give --metrics another address"
                )
            })?;
            tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
            let metrics = Metrics::default();
            tokio::spawn(metrics.clone().serve(listener));
            options
                .taps
                .push(Box::new(move |record| metrics.observe(record)));
        }
        Ok(options)
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: ScenarioArgs,
    #[command(flatten)]
    output: OutputArgs,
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
        let plan = dry_run(&scenario).await?;
        writeln!(std::io::stdout(), "{plan}Nothing was changed.")?;
        return Ok(Exit::Pass);
    }
    let options = Options {
        fail_fast: args.fail_fast,
        ..args.output.options().await?
    };
    let FinishedRun { folder, judgement } = play(&scenario, options).await?;
    report::publish(&folder, &judgement)
}
