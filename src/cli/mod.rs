//! The command line: one file for each subcommand, with arguments in and an exit code out.

mod ceiling;
mod compare;
mod completions;
mod crash;
mod drain;
mod forecast;
mod init;
mod lint;
mod matchmaker;
mod probe;
mod report;
mod run;
mod serve;
mod supervise;
mod undo;
mod worker;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::verdict::Verdict;

/// Bad input or a set-up error. It is printed, and the exit code is 2.
type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Pass = 0,
    Fail = 1,
    Error = 2,
    Inconclusive = 3,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Pass,
            Verdict::Fail => Self::Fail,
            Verdict::Inconclusive => Self::Inconclusive,
        }
    }
}

/// Plays real matches through deploys and scale-ins, and says whether any match was lost.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 pass, 1 fail, 2 bad input or set-up error, 3 inconclusive."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Play a scenario, and say whether any match was lost
    Run(run::Args),
    /// Play one match, show its frames, and say where it stalled
    Probe(probe::Args),
    /// Put back what an interrupted run changed on a cluster
    Undo(undo::Args),
    /// Write a scenario and a bot to start from
    Init(init::Args),
    /// Find how many players one pod holds, and what to put in the autoscaler
    Ceiling(Box<ceiling::Args>),
    /// Set two runs or two ceilings side by side; exit 1 if the second is worse
    Compare(compare::Args),
    /// Judge a stored run again, and write its reports
    Report(report::Args),
    /// Play a scenario in virtual time, and say whether the autoscaler keeps up
    Forecast(forecast::Args),
    /// Review manifests for what would lose matches
    Lint(lint::Args),
    /// Run the reference session server
    Serve(Box<serve::Args>),
    /// Run the reference matchmaker
    Matchmaker(matchmaker::Args),
    /// Drain the reference session server in this pod, as a preStop hook
    Drain(drain::Args),
    /// Print the completion script for a shell
    Completions(completions::Args),
    #[command(hide = true)]
    Supervise,
    #[command(hide = true)]
    Crash(crash::Args),
    /// Play a share of a run's players; `run` starts these by itself
    Worker(worker::Args),
}

impl Command {
    fn run(self) -> Result<Exit, Error> {
        match self {
            Self::Run(args) => run::run(args),
            Self::Probe(args) => probe::run(args),
            Self::Undo(args) => undo::run(args),
            Self::Init(args) => init::run(args),
            Self::Ceiling(args) => ceiling::run(*args),
            Self::Compare(args) => compare::run(args),
            Self::Report(args) => report::run(args),
            Self::Forecast(args) => forecast::run(args),
            Self::Lint(args) => lint::run(args),
            Self::Serve(args) => serve::run(*args),
            Self::Matchmaker(args) => matchmaker::run(args),
            Self::Drain(args) => drain::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Crash(args) => crash::run(args),
            Self::Supervise => supervise::run(),
            Self::Worker(args) => worker::run(args),
        }
    }
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let filter = EnvFilter::try_from_env("DRAINPROOF_LOG");
    tracing_subscriber::fmt()
        .with_env_filter(filter.unwrap_or_else(|_| EnvFilter::new("drainproof=info")))
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // It would panic on a terminal that has hung up, in the middle of the clean-up.
        .log_internal_errors(false)
        .with_writer(|| crate::report::progress::Log)
        .init();
    install_crypto();
    let exit = cli.command.run().unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {error}");
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

/// Writes to standard output. A reader that has gone away changes no exit code.
fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// Must come before any HTTP client is built.
pub fn install_crypto() {
    // It fails only if a provider is installed already.
    #[expect(
        deprecated,
        reason = "ring is the provider that kube uses, and a far smaller C build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
