//! `drainproof probe`

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::mpsc;

use super::run::ScenarioArgs;
use super::{Error, Exit, print};
use crate::history::Record;
use crate::report::frames::FrameView;
use crate::report::probe::{Probe, own_figures};
use crate::run::{Options, conduct};
use crate::scenario::{Fleet, Scenario};
use crate::text::plain_lines;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: ScenarioArgs,
    /// Show the frames of every seat, and not only those of the first
    #[arg(long)]
    all_seats: bool,
    /// Show the bytes of each frame too
    #[arg(long)]
    hex: bool,
    /// Leave out each frame whose line holds this text; give it once for each kind
    #[arg(long, value_name = "TEXT")]
    hide: Vec<String>,
    /// Send this many players, so that one room fills behind a load balancer [default: match.seats]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    players: Option<u32>,
    /// Keep the history and the pods' logs in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// The scenario with the probe's own load and no steps, so that it needs no more accounts than play.
fn one_match(args: &Args) -> Result<(Scenario, u32), Error> {
    let without_accounts = args.scenario.load_with(["bot.users=null"].into_iter());
    let given = without_accounts.or_else(|_| args.scenario.load())?;
    let players = given.rules.seats.max(args.players.unwrap_or(0));
    let load = format!("load={{players: {players}}}");
    let scenario = args
        .scenario
        .load_with([load.as_str(), "steps=[]"].into_iter())?;
    Ok((scenario, players))
}

#[tokio::main(worker_threads = 2)]
pub async fn run(args: Args) -> Result<Exit, Error> {
    let (scenario, players) = one_match(&args)?;
    let scratch = tempfile::Builder::new().prefix("drainproof-").tempdir()?;
    // Each player tries once, which bounds what can queue here. A slow reader of the output must not hold up the run.
    let (records, mut inbox) = mpsc::unbounded_channel();
    let (over, mut is_over) = mpsc::unbounded_channel();
    let view = FrameView::new(args.all_seats, args.hex, args.hide);
    let mut probe = Probe::new(&scenario.rules, view);
    probe.is_client = scenario.bot.command.is_some();
    let printer = tokio::task::spawn_blocking(move || {
        while let Some(record) = inbox.blocking_recv() {
            if let Some(line) = probe.observe(&record) {
                print(&format!("{line}\n"));
            }
            if probe.is_over() {
                let _ = over.send(());
            }
        }
        probe
    });
    let options = Options {
        out: Some(args.out.clone().unwrap_or_else(|| scratch.path().into())),
        taps: vec![Box::new(move |record: &Record| {
            drop(records.send(record.clone()))
        })],
        probe: true,
        ..Options::default()
    };
    let outcome = conduct(&scenario, options, async |session| {
        session.swarm.set_load(players.into(), Duration::ZERO);
        let _ = tokio::time::timeout(session.rules.longest_attempt(), is_over.recv()).await;
        Ok(())
    });
    let outcome = outcome.await?;
    let probe = printer.await?;
    let (completed, conclusion) = probe.conclusion();
    let has_logs = matches!(scenario.fleet, Some(Fleet::Local(_)));
    let logs = (has_logs && !completed).then(|| args.out.unwrap_or_else(|| scratch.keep()));
    if let Some(error) = &outcome.judgement.error {
        return Err(plain_lines(error).into());
    }
    print(&format!("\n{conclusion}\n"));
    let (checks_passed, lines) = own_figures(&outcome.judgement);
    for line in lines.into_iter().chain(probe.view.footnote()) {
        print(&format!("{line}\n"));
    }
    if let Some(logs) = logs {
        print(&format!("The pods' logs are under {}.\n", logs.display()));
    }
    Ok(match completed {
        true if checks_passed => Exit::Pass,
        true => Exit::Fail,
        false if probe.was_interrupted() => Exit::Inconclusive,
        false => Exit::Fail,
    })
}
