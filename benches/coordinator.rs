//! Feeds one core of the coordinator the events of 1,000,000 players from 50 synthetic workers, as
//! fast as it takes them. Then times judging and rendering the million matches that they played.
//!
//! No player is real. The links, the history, the live view, the judge and the reports are.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use drainproof::history::{
    Event, MatchId, Place, PlayerId, Record, RunEnd, Sample, SeatEnd, ShardId, Time,
};
use drainproof::internal::{
    BotSpec, Demand, DialError, Journal, Remote, Rules, Stream, Swarm, parse_scenario,
    write_reports,
};
use futures_util::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const WORKERS: u64 = 50;
const PLAYERS: u64 = 1_000_002;
/// Each player plays this many matches of 30 s, which is 150 batches.
const ROUNDS: u64 = 3;
const BATCHES_A_MATCH: u64 = 150;
const BATCH_US: u64 = 200_000;

/// What one worker sends in one batch. The seats of a match are on three workers.
fn batch(worker: u64, number: u64) -> Vec<Record> {
    let (at, round) = (Time(number * BATCH_US), number / BATCHES_A_MATCH);
    let tables = |batch: u64| PLAYERS / 3 * batch / BATCHES_A_MATCH * 3;
    let slot = number % BATCHES_A_MATCH;
    let mut events = Vec::new();
    for player in (tables(slot)..tables(slot + 1)).filter(|player| player % WORKERS == worker) {
        let (table, player) = (player / 3, PlayerId(player));
        if round > 0 {
            let (end, heard, frames) = (SeatEnd::Result, at, Vec::new());
            events.push(Event::SeatEnded {
                player,
                end,
                heard,
                frames,
            });
        }
        if round < ROUNDS {
            let name = (table * ROUNDS + round).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let id = MatchId(format!("{name:016x}").into());
            let mut place = Place {
                pod: Some(format!("session-{}", table % 200).into()),
                address: None,
            };
            events.push(Event::Assigned {
                player,
                id: id.clone(),
                place: place.clone(),
            });
            place.address = Some(format!("10.0.0.{}:7777", table % 200).into());
            events.push(Event::Started {
                player,
                id,
                place,
                dialled: at,
            });
        }
    }
    if number.is_multiple_of(5) {
        let mut sample = Sample::default();
        for micros in (200..20_000).step_by(20).map(Duration::from_micros) {
            sample.rtt.record_many(micros, 10);
            sample.lag.record_many(micros / 10, 10);
        }
        events.push(Event::Sample(Box::new(sample)));
    }
    let last = number + 1 == (ROUNDS + 1) * BATCHES_A_MATCH;
    events.push(if last { Event::ShardEnded } else { Event::Mark });
    let shard = Some(ShardId(worker as u32));
    (events.into_iter().map(|event| Record { at, shard, event })).collect()
}

/// Answers the coordinator's greetings until it gives the order to begin.
fn greet(mut link: &UnixStream) -> Outcome {
    let hello = json!({"Hello": {
        "version": env!("CARGO_PKG_VERSION"),
        "uptime": Duration::ZERO,
        "means": {"cores": 1, "descriptors": 1 << 20, "memory_bytes": u64::MAX},
    }});
    for line in BufReader::new(link).lines() {
        match line?.as_str() {
            "\"Hail\"" => link.write_all(format!("{hello}\n").as_bytes())?,
            _ => break,
        }
    }
    Ok(())
}

fn be_the_workers(links: &[UnixStream]) -> Outcome {
    std::thread::scope(|scope| {
        for link in links {
            scope.spawn(|| greet(link));
        }
    });
    for number in 0..(ROUNDS + 1) * BATCHES_A_MATCH {
        for (worker, mut link) in (0..).zip(links) {
            let records = serde_json::to_string(&batch(worker, number))?;
            link.write_all(format!("{{\"Batch\":{records}}}\n").as_bytes())?;
        }
    }
    Ok(())
}

fn remote(link: UnixStream) -> Outcome<Remote> {
    link.set_nonblocking(true)?;
    let stream: Box<dyn Stream> = Box::new(tokio::net::UnixStream::from_std(link)?);
    let once = Mutex::new(Some(stream));
    let dial = move || {
        let stream = once.lock().ok().and_then(|mut stream| stream.take());
        std::future::ready(stream.ok_or(DialError::Gone("it has ended".into()))).boxed()
    };
    let (name, dial) = ("synthetic".into(), Box::new(dial));
    Ok(Remote { name, dial })
}

fn peak_memory() -> Outcome<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    Ok(peak.unwrap_or_default().trim().to_owned())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let text = format!(
        "{{load: {{players: {PLAYERS}}}, match: {{length: 30s}}, bot: {{url: 'ws://tier'}}}}"
    );
    let scenario = parse_scenario(&text, "synthetic", ".".as_ref(), &[])?;
    let folder = tempfile::tempdir()?;
    let journal = Journal::begin(
        folder.path(),
        scenario.plan(jiff::Timestamp::now()),
        Vec::new(),
    )?;
    let pairs = (0..WORKERS).map(|_| UnixStream::pair());
    let (ours, theirs): (Vec<_>, Vec<_>) = pairs.collect::<Result<_, _>>()?;
    let remotes = ours.into_iter().map(remote).collect::<Outcome<_>>()?;
    let workers = std::thread::spawn(move || be_the_workers(&theirs).map(|()| theirs));
    let demand = Demand {
        rules: Rules::new(&scenario, BotSpec::new(&scenario)?),
        players: PLAYERS,
    };
    (Swarm::start(&demand, remotes, journal.recorder()).await?)
        .ended()
        .await;
    journal.end(RunEnd::Finished)?;
    drop(journal);
    workers.join().map_err(|_| "the workers panicked")??;
    let cpu_s = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))?.as_secs_f64();
    let played_s = (ROUNDS * BATCHES_A_MATCH * BATCH_US) as f64 / 1e6;
    let bytes = folder
        .path()
        .join(drainproof::history::FILE_NAME)
        .metadata()?
        .len();
    println!(
        "coordinator: {cpu_s:.1} s of CPU for {played_s} s at full load, or {:.0}% of a core; \
         peak memory {}; history {} MB",
        100.0 * cpu_s / played_s,
        peak_memory()?,
        bytes / 1_000_000
    );

    let began = Instant::now();
    let judgement = drainproof::verdict::judge_stored(folder.path())?;
    println!(
        "judging: {:.1?} for {:?}",
        began.elapsed(),
        judgement.matches
    );
    let began = Instant::now();
    write_reports(folder.path(), &judgement)?;
    println!(
        "rendering: {:.1?}; peak memory {}",
        began.elapsed(),
        peak_memory()?
    );
    Ok(())
}
