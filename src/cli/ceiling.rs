//! `drainproof ceiling`.

use std::time::Duration;

use super::run::{OutputArgs, ScenarioArgs};
use super::{Error, Exit, report};
use crate::ceiling::{self, Method};
use crate::history::{Expectation, Measure, Metric, Search};
use crate::scenario::{Fleet, Percent, Scenario, Span};

/// The limit for a scenario that sets none on RTT, if its bot times inputs.
const DEFAULT_LIMIT: &str = "expect.rtt_p99=100ms";
const DEFAULT_MAX: u64 = 50_000;
const MOST_PLAYERS: u64 = 1_000_000_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: ScenarioArgs,
    #[command(flatten)]
    output: OutputArgs,
    /// The most players to try [default: 50000, or twice load.players if that is more]
    #[arg(long, value_name = "PLAYERS", value_parser = clap::value_parser!(u64).range(1..=MOST_PLAYERS))]
    max: Option<u64>,
    /// How long each load is measured
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    hold: Span,
    /// How long the answer is measured [default: three holds, and at least a match and a hold]
    #[arg(long, value_name = "DURATION")]
    confirm: Option<Span>,
    /// On a cluster: scale the workload to one pod and replace it, which times its start-up
    #[arg(long)]
    replace: bool,
    /// The share of the ceiling to give each pod
    #[arg(
        long,
        value_name = "PERCENT",
        default_value = "70%",
        help_heading = "Sizing"
    )]
    target: Percent,
    /// The most players that the tier must hold [default: 50000]
    #[arg(long, value_name = "PLAYERS", value_parser = clap::value_parser!(u64).range(1..=MOST_PLAYERS), help_heading = "Sizing")]
    peak: Option<u64>,
    /// The most players who arrive in a second [default: the peak in ten minutes]
    #[arg(long, value_name = "RATE", value_parser = rate, help_heading = "Sizing")]
    arrivals: Option<f64>,
    /// How long a new pod takes to be ready [default: as measured]
    #[arg(long, value_name = "DURATION", help_heading = "Sizing")]
    startup: Option<Span>,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text
        .parse()
        .ok()
        .filter(|rate: &f64| *rate > 0.0 && rate.is_finite());
    rate.ok_or("expected a number above 0")
}

#[tokio::main(worker_threads = 2)]
pub async fn run(args: Args) -> Result<Exit, Error> {
    let given = args.scenario.load()?;
    let is_on_rtt = |bound: &Expectation| matches!(bound.metric, Metric::Latency(Measure::Rtt, _));
    let default_rtt_limit = !given.expect.bounds.iter().any(is_on_rtt);
    let scenario = one_pod(&args, &given, default_rtt_limit)?;
    let method = args.method(&scenario, default_rtt_limit)?;
    let outcome = ceiling::find(&scenario, &method, args.output.options().await?).await?;
    report::publish(&outcome.folder, &outcome.judgement)
}

/// Makes its changes as `--set` does, so that the report shows the scenario as it was run.
fn one_pod(args: &Args, given: &Scenario, default_rtt_limit: bool) -> Result<Scenario, Error> {
    if given.manifests.spares_busy_servers() {
        return Err("a ceiling is that of one pod, so leave the Fleet or GameServerBuild out of `fleet.local.manifests`".into());
    }
    if given.load.arrivals > 0.0 {
        return Err("a ceiling is a number of players held at once: give `load.players` in place of `load.arrivals`".into());
    }
    let sets = [
        (!given.steps.is_empty(), "steps=null"),
        (
            args.replace && matches!(given.fleet, Some(Fleet::Kubernetes(_))),
            "steps=[{scale: 1}, rollout]",
        ),
        (
            matches!(given.fleet, Some(Fleet::Local(_))),
            "fleet.local.replicas=1",
        ),
        (default_rtt_limit, DEFAULT_LIMIT),
    ];
    let mut scenario = args.scenario.load_with(
        sets.into_iter()
            .filter_map(|(needed, set)| needed.then_some(set)),
    )?;
    scenario.manifests.autoscaler = None;
    Ok(scenario)
}

impl Args {
    fn method(&self, scenario: &Scenario, default_rtt_limit: bool) -> Result<Method, Error> {
        let (hold, length, first_players) =
            (self.hold.0, scenario.rules.length, scenario.load.players);
        let confirm = self
            .confirm
            .map_or((hold * 3).max(length.0 + hold), |span| span.0);
        let max_players = self.max.unwrap_or(DEFAULT_MAX.max(first_players * 2));
        let cluster = match &scenario.fleet {
            Some(Fleet::Kubernetes(cluster)) => Some(cluster),
            _ => None,
        };
        let mistakes = [
            (
                hold < Duration::from_secs(1),
                "--hold must be at least 1s".to_owned(),
            ),
            (
                confirm <= length.0 || confirm < hold,
                format!(
                    "--confirm must be at least --hold, and longer than a match, which is {length}"
                ),
            ),
            (
                max_players < scenario.rules.seats.into(),
                "--max is less than one match".into(),
            ),
            (self.target.0 <= 0.0, "--target must be above 0%".into()),
            (
                self.replace && cluster.is_none(),
                "--replace is for `fleet.kubernetes`; a local pod is always new".into(),
            ),
        ];
        if let Some((_, mistake)) = mistakes.into_iter().find(|(made, _)| *made) {
            return Err(mistake.into());
        }
        let named = cluster.and_then(|cluster| cluster.kind_and_name());
        let is_stateful = named
            .as_ref()
            .is_some_and(|(kind, _)| kind.starts_with("st"));
        let search = Search {
            first_players,
            max_players,
            target_percent: self.target.0,
            peak_players: self.peak,
            arrivals_per_s: self.arrivals,
            startup_s: self.startup.map(|span| span.0.as_secs_f64()),
            default_rtt_limit,
            fresh_pods: cluster.is_none(),
            kind: if is_stateful {
                "StatefulSet"
            } else {
                "Deployment"
            }
            .into(),
            workload: named.map_or("session-tier", |(_, name)| name).into(),
            namespace: cluster.map(|cluster| cluster.namespace.clone()),
        };
        Ok(Method {
            search,
            hold,
            confirm,
        })
    }
}
