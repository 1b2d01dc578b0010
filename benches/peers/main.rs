//! drainproof, k6, Artillery and raw epoll on the same work, side by side.
//!
//! The server has one core and the tool the other. Tools take turns, round after round, and each
//! figure is the median of its rounds. The server counts the round trips, and the system the CPU
//! and memory, so only the RTT is a tool's own word. `k6` and `artillery` must be on the path.

mod baseline;
mod process;
mod server;
mod tls;
mod tools;
mod wire;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, getrlimit, setrlimit};

use process::Tree;
use server::Server;
use tools::{Tool, Work};

const SERVER_CORE: usize = 0;
const TOOL_CORE: usize = 1;
/// The memory of a run with this few players is the tool's own, and is taken off.
const FEW: u64 = 100;
const SETTLE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Parser)]
struct Args {
    /// What to measure
    #[arg(default_values = ["cost", "connects", "rate"])]
    measures: Vec<Measure>,
    /// The tools to measure
    #[arg(long, value_delimiter = ',')]
    #[arg(default_value = "baseline-play,reference,baseline-echo,scripted,k6,artillery")]
    only: Vec<Tool>,
    #[arg(long, default_value_t = 5000)]
    players: u64,
    #[arg(long, default_value_t = 2.0)]
    hz: f64,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    #[arg(long, hide = true)]
    be_baseline: Option<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    /// CPU a round trip, memory a player, and RTT at p99, at a steady load
    Cost,
    /// Upgrades a second, with no ramp
    Connects,
    /// The most round trips a second of which 98% happen, to the nearest 3%
    Rate,
}

/// A tool at work, with every player connected.
struct Trial {
    tree: Tree,
    server: Server,
    _proxy: Option<tls::Proxy>,
    folder: tempfile::TempDir,
    /// Upgrades a second, from the first to the last.
    connects: f64,
}

impl Trial {
    fn start(tool: Tool, work: Work) -> io::Result<Self> {
        let (server, folder) = (
            Server::start(SERVER_CORE, work.length)?,
            tempfile::tempdir()?,
        );
        let proxy = (tool == Tool::Tls).then(|| tls::Proxy::start(server.address, folder.path()));
        let proxy = proxy.transpose().map_err(io::Error::other)?;
        let address = proxy.as_ref().map_or(server.address, |it| it.address);
        let command = tool.command(address, work, folder.path())?;
        let mut tree = Tree::spawn(command, TOOL_CORE)?;
        let (began, mut first) = (Instant::now(), None);
        while server.counts.players.load(Relaxed) < work.players {
            if tree.0.try_wait()?.is_some() || began.elapsed() > PATIENCE {
                let said = std::fs::read_to_string(folder.path().join("stderr"))?;
                return Err(io::Error::other(format!("it never connected: {said}")));
            }
            if server.counts.upgrades.load(Relaxed) > 0 {
                first.get_or_insert_with(Instant::now);
            }
            sleep(Duration::from_millis(2));
        }
        let took = first.unwrap_or(began).elapsed().as_secs_f64();
        let connects = server.counts.upgrades.load(Relaxed) as f64 / took;
        Ok(Self {
            tree,
            server,
            _proxy: proxy,
            folder,
            connects,
        })
    }

    /// Round trips a second, and microseconds of CPU for each, once the load has settled.
    fn watch(&self, window: Duration) -> (f64, f64) {
        sleep(SETTLE);
        let (cpu, done) = (self.tree.cpu(), &self.server.counts.round_trips);
        let before = (Instant::now(), done.load(Relaxed), cpu());
        sleep(window);
        let trips = (done.load(Relaxed) - before.1) as f64;
        let cpu_us = cpu().saturating_sub(before.2).as_secs_f64() * 1e6;
        (trips / before.0.elapsed().as_secs_f64(), cpu_us / trips)
    }
}

impl Measure {
    fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Cost => &[
                "CPU µs a round trip",
                "KB a player",
                "RTT p99 ms",
                "round trips/s",
            ],
            Self::Connects => &["connects/s"],
            Self::Rate => &["most round trips/s"],
        }
    }

    fn take(self, tool: Tool, work: Work) -> io::Result<Vec<f64>> {
        let ramp = Duration::ZERO;
        match self {
            Self::Cost => cost(tool, work),
            Self::Connects => Ok(vec![Trial::start(tool, Work { ramp, ..work })?.connects]),
            Self::Rate => Ok(vec![most_round_trips(tool, work)]),
        }
    }
}

fn cost(tool: Tool, work: Work) -> io::Result<Vec<f64>> {
    let (players, ramp) = (FEW, SETTLE / 10);
    let idle = Trial::start(
        tool,
        Work {
            players,
            ramp,
            ..work
        },
    )?;
    sleep(SETTLE);
    let own_bytes = idle.tree.memory_bytes();
    drop(idle);
    let mut trial = Trial::start(tool, work)?;
    let (rate, cpu_us) = trial.watch(work.length - work.ramp - 3 * SETTLE);
    let bytes = trial.tree.memory_bytes().saturating_sub(own_bytes);
    let waiting = Instant::now();
    while trial.tree.0.try_wait()?.is_none() && waiting.elapsed() < PATIENCE {
        sleep(Duration::from_millis(100));
    }
    let p99 = tool.reported_p99(trial.folder.path()).unwrap_or(f64::NAN);
    let kilobytes = bytes as f64 / 1e3 / (work.players - FEW) as f64;
    Ok(vec![cpu_us, kilobytes, p99, rate])
}

fn most_round_trips(tool: Tool, work: Work) -> f64 {
    const LEAST: f64 = 3_000.0;
    let (mut sustained, mut too_many) = (LEAST, 200_000.0);
    while too_many > sustained * 1.06 {
        let rate = (sustained * too_many).sqrt();
        let (hz, ramp) = (rate / work.players as f64, 2 * SETTLE);
        let trial = Trial::start(tool, Work { hz, ramp, ..work });
        match trial.is_ok_and(|trial| trial.watch(3 * SETTLE).0 >= 0.98 * rate) {
            true => sustained = rate,
            false => too_many = rate,
        }
    }
    if sustained > LEAST {
        sustained
    } else {
        f64::NAN
    }
}

fn median(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    let shown = |value: f64| format!("{value:.*}", if value < 100.0 { 2 } else { 0 });
    let [least, middle, most] = [0, values.len() / 2, values.len() - 1].map(|at| values[at]);
    format!("{} ({} to {})", shown(middle), shown(least), shown(most))
}

fn table(measure: Measure, tools: &[Tool], rounds: &[Vec<Vec<f64>>]) {
    let columns = measure.columns();
    let cell = |tool: usize, column| median(rounds.iter().map(|r| r[tool][column]).collect());
    println!(
        "\n| Tool | {} | First column over its baseline's |",
        columns.join(" | ")
    );
    println!("{}|", "|---".repeat(columns.len() + 2));
    for (row, tool) in tools.iter().enumerate() {
        let cells: Vec<_> = (0..columns.len()).map(|column| cell(row, column)).collect();
        let baseline = tools.iter().position(|other| *other == tool.baseline());
        // Within each round, since a machine's speed drifts.
        let ratios = |baseline: usize| rounds.iter().map(move |r| r[row][0] / r[baseline][0]);
        let ratio = baseline.map_or_else(String::new, |it| median(ratios(it).collect()));
        println!("| {} | {} | {ratio} |", tool.name(), cells.join(" | "));
    }
}

fn main() -> io::Result<()> {
    let args = Args::parse();
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;
    if let Some(orders) = args.be_baseline {
        let (address, path, work): (_, String, _) = serde_json::from_str(&orders)?;
        return baseline::play(address, &path, work);
    }
    process::pin(SERVER_CORE)?;
    drainproof::internal::install_crypto();
    let tools = args.only;
    let work = Work {
        players: args.players.max(2 * FEW),
        hz: args.hz,
        ramp: 3 * SETTLE,
        length: 12 * SETTLE,
    };
    for measure in args.measures {
        let take = |tool: &Tool| {
            let figures = measure.take(*tool, work).unwrap_or_else(|error| {
                eprintln!("{} was not measured: {error}", tool.name());
                vec![f64::NAN; measure.columns().len()]
            });
            eprintln!("{}: {figures:.2?}", tool.name());
            figures
        };
        let round = |_| tools.iter().map(take).collect();
        table(
            measure,
            &tools,
            &(0..args.rounds.max(1)).map(round).collect::<Vec<_>>(),
        );
    }
    Ok(())
}
