//! The swarm as a run sees it: workers to start, and orders to give them.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::messages::{Assignment, Orders, Phase, Ramp, Resources};
use super::sizing::{Demand, TooSmall};
use super::worker_link::{DialError, Link, Remote};
use crate::history::{Clock, Event, Recorder, ShardId};

/// How long workers get to send their last records once they have been told to abort.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    TooSmall(#[from] TooSmall),
    #[error("cannot start a worker process: {0}")]
    Spawn(#[from] std::io::Error),
    #[error("cannot use {name}: {why}")]
    Unreachable { name: String, why: DialError },
}

pub struct Swarm {
    recorder: Recorder,
    arrivals: bool,
    orders: watch::Sender<Orders>,
    failure: watch::Sender<Option<String>>,
    links: TaskTracker,
    give_up: CancellationToken,
    /// They are killed when dropped, and end by themselves if we are killed.
    _children: Vec<Child>,
}

impl Swarm {
    /// Refuses a load that this machine is known to be too small for.
    pub fn check(demand: &Demand) -> Result<(), Error> {
        demand.local_workers(Resources::here())?;
        Ok(())
    }

    /// Starts workers with no load: those in `remotes`, or with none, as many here as it takes.
    pub async fn start(
        demand: &Demand,
        remotes: Vec<Remote>,
        recorder: Recorder,
    ) -> Result<Self, Error> {
        let clock = recorder.clock();
        let (links, children, cores) = if remotes.is_empty() {
            let resources = Resources::here();
            let count = demand.local_workers(resources)?;
            let workers = try_join_all((0..count).map(|number| spawn(number, clock))).await?;
            let (links, children) = workers.into_iter().unzip();
            (links, children, resources.cores / count as u32)
        } else {
            let count = remotes.len() as u64;
            let reach = |remote| reach(remote, demand, count, clock);
            let links: Vec<Link> = try_join_all(remotes.into_iter().map(reach)).await?;
            let cores = links.iter().map(|link| link.resources.cores).min();
            (links, Vec::new(), cores.unwrap_or(1))
        };
        let swarm = Self {
            recorder,
            arrivals: demand.rules.arrivals,
            orders: watch::Sender::default(),
            failure: watch::Sender::default(),
            links: TaskTracker::new(),
            give_up: CancellationToken::new(),
            _children: children,
        };
        let each = demand.shards(links.len() as u64, cores);
        let all_shards = each * links.len() as u32;
        for (first, link) in (0..).step_by(each as usize).zip(links) {
            let assignment = Assignment {
                rules: demand.rules.clone(),
                shards: first..first + each,
                all_shards,
                capacity: demand.capacity(link.resources) / u64::from(each)
                    + u64::from(demand.rules.bot.seats),
                players: demand.players,
            };
            swarm.assign(link, assignment);
        }
        swarm.links.close();
        Ok(swarm)
    }

    fn assign(&self, mut link: Link, assignment: Assignment) {
        let mut open: BTreeSet<_> = assignment.shards.clone().map(ShardId).collect();
        let (name, recorder) = (link.name.clone(), self.recorder.clone());
        recorder.event(Event::WorkerStarted {
            name: name.clone(),
            shards: open.iter().copied().collect(),
        });
        let (mut orders, give_up) = (self.orders.subscribe(), self.give_up.clone());
        let failure = self.failure.clone();
        self.links.spawn(async move {
            let failed = |why| failure.send_modify(|first| _ = first.get_or_insert(why));
            let relay = link.relay(assignment, &mut open, &mut orders, &recorder, &failed);
            let relayed = give_up.run_until_cancelled(relay).await;
            let why = match relayed {
                Some(Ok(())) => return,
                Some(Err(why)) => why.to_string(),
                None => "it did not finish when told to".into(),
            };
            let shards = open.into_iter().collect();
            recorder.event(Event::WorkerLost { name, shards, why });
        });
    }

    /// Moves the load from where it is to `to`, in players or in arrivals a second.
    pub fn set_load(&self, to: f64, over: Duration) {
        let start = self.recorder.clock().now();
        self.orders.send_modify(|orders| {
            let from = orders.load.level(start);
            orders.load = Ramp {
                from,
                to,
                start,
                over,
            };
        });
        self.recorder.event(Event::LoadAsked {
            players: if self.arrivals { 0 } else { to as u64 },
            arrivals_per_s: if self.arrivals { to } else { 0.0 },
        });
    }

    /// Sets the URLs at which players begin.
    pub fn set_endpoints(&self, urls: Vec<String>) {
        self.orders.send_modify(|orders| orders.endpoints = urls);
    }

    pub fn enter(&self, phase: Phase) {
        self.orders
            .send_modify(|orders| orders.phase = orders.phase.max(phase));
    }

    /// Returns once a worker has met an error that ends the run, such as a fault in a script.
    pub async fn failure(&self) -> String {
        let mut failure = self.failure.subscribe();
        let first = failure.wait_for(Option::is_some).await;
        first.ok().and_then(|why| why.clone()).unwrap_or_default()
    }

    /// Returns once every worker has finished or been lost.
    pub async fn ended(&self) {
        self.links.wait().await;
    }

    /// Stops whoever is still playing, promptly.
    pub async fn stop(&self) {
        self.enter(Phase::Aborted);
        let _ = tokio::time::timeout(STOP_TIMEOUT, self.ended()).await;
        self.give_up.cancel();
        self.ended().await;
    }
}

async fn spawn(number: u64, clock: Clock) -> Result<(Link, Child), Error> {
    let mut command = Command::new(std::env::current_exe()?);
    // In a group of its own, a worker does not get the terminal's Ctrl-C before we do.
    command.arg("worker").process_group(0).kill_on_drop(true);
    let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
    let pipes = child.stdout.take().zip(child.stdin.take());
    let (from, to) = pipes.expect("both were asked for");
    let name = format!("worker-{number}");
    match Link::handshake(name.clone(), Box::new(tokio::io::join(from, to)), clock).await {
        Ok(link) => Ok((link, child)),
        Err(why) => Err(Error::Unreachable { name, why }),
    }
}

async fn reach(remote: Remote, demand: &Demand, count: u64, clock: Clock) -> Result<Link, Error> {
    let name = remote.name.clone();
    let link = Link::remote(remote, clock).await;
    let link = link.map_err(|why| Error::Unreachable { name, why })?;
    demand.check(&link.name, count, link.resources)?;
    Ok(link)
}
