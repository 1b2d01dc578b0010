//! Drives the user's own client: starts its process, reads its events, and starts it again.
//!
//! A task has a block of the load's slots, and one process at a time to play them.

mod roster;
mod starvation;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use smol_str::format_smolstr;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::messages::{Assignment, Phase, Resources};
use super::shard::Shard;
use crate::bot::Error;
use crate::bot::client::EventReader;
use crate::history::{PlayerId, Time};
use crate::process::procfs::Vitals;
use crate::process::supervisor::{Exit, Job};
use crate::process::{Launcher, Process, expand_all};
use crate::scenario::Client;
use crate::text::{counted, plain, seconds};
use roster::{Life, Roster};
use starvation::Starvation;

/// How often a process is looked at, and its players' deadlines are kept.
const TICK: Duration = Duration::from_millis(250);
/// Clients that may be starting at once. An engine's start takes far more CPU than its play.
const STARTS: usize = 8;
/// A client that prints no event holds back others this long. The first is measured meanwhile.
const START: Duration = Duration::from_millis(500);
const FIRST_START: Duration = Duration::from_secs(2);
/// How long a client gets to exit after its last match, and again after SIGTERM.
const GOODBYE: Duration = Duration::from_secs(1);
/// A client that says `queued`, and has not this long after a match, is back at its menu.
const AT_THE_MENU: Duration = Duration::from_secs(2);
/// Starvation is noticed up to this long after it began.
const STARVED_FOR: Duration = Duration::from_secs(3);
/// The first wait after a failure, which doubles up to four times.
const BACKOFF: Duration = Duration::from_millis(250);
/// A command that has failed this often, with no event from any client, is wrong.
const MUTE_TRIES: u32 = 3;
/// The lines of each process that `probe` shows, besides its events.
const TRACED_LINES: u32 = 2000;

/// What the clients of one shard share.
pub struct Clients {
    pub client: Arc<Client>,
    /// The slots below this are to be clients, once the ramp is over.
    pub slots: Cell<u64>,
    all_players: u64,
    reader: EventReader,
    launcher: Launcher,
    /// It has one permit until a client has been measured.
    starts: Semaphore,
    /// This shard's share of the memory that was free before any client started.
    memory_bytes: u64,
    /// The most that a client has been seen to take.
    largest_bytes: Cell<u64>,
    running: Cell<u64>,
    measured: Cell<bool>,
    have_spoken: Cell<bool>,
    have_played: Cell<bool>,
}

impl Clients {
    pub fn new(client: Arc<Client>, assignment: &Assignment) -> Result<Self, Error> {
        let program = std::env::current_exe();
        let program = program.map_err(|why| Error(format!("cannot start clients: {why}")))?;
        let secrets = assignment.rules.secrets.clone();
        let sharers = match client.folder {
            Some(_) => assignment.all_shards.into(),
            None => assignment.shards.len() as u64,
        };
        let folder = client.folder.clone().unwrap_or_else(|| ".".into());
        Ok(Self {
            slots: Cell::new(0),
            all_players: assignment.players,
            reader: EventReader::new(&client)?,
            launcher: Launcher::in_folder(folder, secrets, &program),
            starts: Semaphore::new(1),
            memory_bytes: Resources::here().memory_bytes / sharers,
            largest_bytes: Cell::new(0),
            running: Cell::new(0),
            measured: Cell::new(false),
            have_spoken: Cell::new(false),
            have_played: Cell::new(false),
            client,
        })
    }

    /// The players of the process whose block begins at `slot`.
    fn count(&self, slot: u64) -> u64 {
        (self.slots.get().saturating_sub(slot)).min(self.client.players_per_process)
    }

    /// Whether another process fits. A first load that cannot fit stops the run, before it starts.
    fn has_room(&self, shard: &Shard) -> bool {
        let each = self.largest_bytes.get();
        let all = self.slots.get().div_ceil(self.client.players_per_process);
        let is_first_load = !self.have_played.get() && !shard.rules.arrivals;
        if is_first_load && all.saturating_mul(each) > self.memory_bytes {
            shard.fail(format!(
                "a client takes {} MiB of memory, so those of {} would not fit; lower the load, use worker \
                 pods, or keep a few as `bot.witnesses` beside a script",
                each >> 20,
                counted(self.all_players.min(self.client.witnesses.unwrap_or(u64::MAX)), "player"),
            ));
            return false;
        }
        let fits = (self.running.get() + 1).saturating_mul(each) <= self.memory_bytes;
        if !fits {
            shard.meter().record_shortage("memory for more clients");
        }
        fits
    }

    fn job(&self, first: PlayerId, life: &Life, url: Option<&url::Url>, probe: bool) -> Job {
        let host = url.and_then(url::Url::host_str).unwrap_or_default();
        let port = url.and_then(url::Url::port_or_known_default);
        let own = [
            ("DRAINPROOF_URL", life.url.clone()),
            ("DRAINPROOF_HOST", host.trim_matches(['[', ']']).into()),
            (
                "DRAINPROOF_PORT",
                port.map(|it| it.to_string()).unwrap_or_default(),
            ),
            ("DRAINPROOF_PLAYER", first.0.to_string()),
            ("DRAINPROOF_PLAYERS", life.count.to_string()),
            ("TERM", "dumb".into()),
        ];
        let mut env = Vec::from(own.map(|(name, value)| (name.to_owned(), value)));
        env.extend(self.client.env.iter().cloned());
        let every_line = || vec![String::new()];
        Job {
            watch: Some(if probe {
                every_line()
            } else {
                self.reader.filter()
            }),
            ..self
                .launcher
                .job(expand_all(&self.client.command, &env), &env)
        }
    }
}

/// Gives a block's first slot back when its task ends, however it ends.
struct Occupant<'a>(&'a Shard, u64);

impl Drop for Occupant<'_> {
    fn drop(&mut self) {
        self.0.vacate(self.1);
    }
}

/// Plays the block that begins at `slot` until the shard no longer wants it.
pub async fn run(shard: Rc<Shard>, clients: Rc<Clients>, first: PlayerId, slot: u64) {
    let (shard, clients) = (&*shard, &*clients);
    let _occupant = Occupant(shard, slot);
    let per_process = clients.client.players_per_process;
    let mut roster = Roster::new(shard, first, per_process, clients.all_players);
    let (mut failures, mut has_tried, mut has_finished) = (0, false, false);
    loop {
        let permit = clients.starts.acquire().await.ok();
        if !shard.wants(slot) || clients.count(slot) == 0 {
            break;
        }
        roster.life.got_result = false;
        if clients.has_room(shard) {
            let driver = Driver {
                shard,
                clients,
                roster: &mut roster,
                slot,
                permit,
                starvation: Starvation::default(),
                traced: 0,
            };
            let failure = driver.play(first).await;
            has_tried = true;
            let is_hopeless = !clients.have_spoken.get() && failures + 1 >= MUTE_TRIES;
            if let Some(Failure { why, for_good }) = failure
                && (for_good || is_hopeless || shard.rules.probe)
            {
                shard.fail(why);
                return;
            }
        } else {
            drop(permit);
        }
        let got_result = roster.life.got_result;
        has_finished |= got_result;
        if shard.rules.probe || (got_result && shard.rules.arrivals) {
            return;
        } else if got_result {
            failures = 0;
        } else {
            let wait = (BACKOFF * (1 << failures)).mul_f64(rand::random_range(0.5..1.0));
            failures = (failures + 1).min(4);
            let _ = timeout(wait, shard.until(Phase::WindingDown)).await;
        }
    }
    // A few refused witnesses would hardly show among a script's many players.
    if clients.client.witnesses.is_some() && has_tried && !has_finished {
        shard.now();
        roster.blame(0, "never finished a match, and so witnessed nothing");
    }
}

/// A process that failed outside any match.
struct Failure {
    why: String,
    /// Whether no other try can go better.
    for_good: bool,
}

/// Why we stop following a process.
enum Ending {
    Exited,
    /// It has done all that is wanted of it, or all that it will do.
    Done,
    Stuck,
}

/// One process, from its start to its end.
struct Driver<'a, 'r> {
    shard: &'a Shard,
    clients: &'a Clients,
    roster: &'r mut Roster<'a>,
    slot: u64,
    /// Held while it starts.
    permit: Option<SemaphorePermit<'a>>,
    starvation: Starvation,
    traced: u32,
}

impl Driver<'_, '_> {
    async fn play(mut self, first: PlayerId) -> Option<Failure> {
        let (shard, clients) = (self.shard, self.clients);
        let (endpoint, count) = (shard.choose_endpoint(), clients.count(self.slot));
        let url = endpoint.as_deref().and_then(|it| url::Url::parse(it).ok());
        let pod = url.as_ref().filter(|_| clients.client.dials_pods);
        let address = pod.and_then(|url| url.host_str().zip(url.port_or_known_default()));
        self.roster.restart(Life {
            url: endpoint.as_deref().unwrap_or_default().into(),
            address: address.map(|(host, port)| format_smolstr!("{host}:{port}")),
            count,
            began: shard.now(),
            wanted: true,
            lobby: endpoint.map_or_else(Vec::new, |it| vec![it; count as usize]),
            ..Life::default()
        });
        if self.roster.life.lobby.is_empty() {
            self.roster.refuse_all("no pod is ready", shard.now());
            return None;
        }
        let job = clients.job(first, &self.roster.life, url.as_ref(), shard.rules.probe);
        let mut process = clients.launcher.spawn(&job).await;
        clients.running.update(|running| running + 1);
        let ending = self.follow(&mut process).await;
        self.started();
        let failure = self.end(ending, process).await;
        clients.running.update(|running| running - 1);
        failure
    }

    async fn follow(&mut self, process: &mut Process) -> Ending {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let line = tokio::select! {
                biased;
                _ = ticks.tick() => None,
                line = process.next_line() => match line {
                    None => return Ending::Exited,
                    line => line,
                },
            };
            let (now, life) = (self.shard.now(), &mut self.roster.life);
            life.wanted =
                self.shard.wants(self.slot) && self.clients.count(self.slot) == life.count;
            let ending = match line {
                Some(line) => self.read(&line, process, now),
                None => self.tick(process, now),
            };
            if let Some(ending) = ending {
                return ending;
            }
        }
    }

    fn read(&mut self, line: &str, process: &Process, now: Time) -> Option<Ending> {
        let (shard, clients) = (self.shard, self.clients);
        let report = clients.reader.read(line);
        if shard.rules.probe && (self.traced < TRACED_LINES || !matches!(report, Ok(None))) {
            self.traced += 1;
            self.roster.trace(line);
        }
        let handled = report.and_then(|report| {
            let Some(report) = report else { return Ok(()) };
            clients.have_spoken.set(true);
            if self.permit.is_some() {
                self.look(process, now);
                self.started();
            }
            self.roster.handle(report, now)
        });
        if let Err(why) = handled {
            let (line, why) = (self.roster.scrub(line), self.roster.scrub(&why));
            shard.fail(plain(&format!("the client printed `{line}`: {why}")));
            return Some(Ending::Done);
        }
        if self.roster.life.got_result {
            clients.have_played.set(true);
        }
        (self.roster.life.loops && self.roster.is_home()).then_some(Ending::Done)
    }

    /// Lets the next client start.
    fn started(&mut self) {
        if self.permit.take().is_some() && !self.clients.measured.replace(true) {
            self.clients.starts.add_permits(STARTS - 1);
        }
    }

    fn look(&mut self, process: &Process, now: Time) {
        let vitals = Vitals::of_family(process.supervisor);
        let largest = &self.clients.largest_bytes;
        largest.update(|bytes| bytes.max(vitals.private_bytes));
        if !self.roster.has_match() {
            self.starvation = Starvation::default();
        } else if let Some(did) = self.starvation.observe(now, vitals) {
            self.roster.give_up_matches(did, now - STARVED_FOR, now);
        }
    }

    fn tick(&mut self, process: &Process, now: Time) -> Option<Ending> {
        self.look(process, now);
        let start = if self.clients.measured.get() {
            START
        } else {
            FIRST_START
        };
        if self.roster.life.began + start <= now {
            self.started();
        }
        self.roster.keep_deadlines(now);
        let (shard, roster, life) = (self.shard, &*self.roster, &self.roster.life);
        let idle_for = |span| {
            shard
                .meter()
                .postpone(life.progress.unwrap_or(life.began) + span)
                <= now
        };
        if roster.has_match() {
            None
        } else if *shard.phase.borrow() >= Phase::Dismissed && !roster.is_home() {
            Some(Ending::Done)
        } else if roster.is_home() {
            (life.abandoned || idle_for(GOODBYE)).then_some(Ending::Done)
        } else if roster.is_active() {
            (!life.wanted && idle_for(shard.rules.queue_timeout)).then_some(Ending::Done)
        } else if life.abandoned || roster.is_stale() || life.says_queued && idle_for(AT_THE_MENU) {
            Some(Ending::Done)
        } else {
            idle_for(shard.rules.queue_timeout).then_some(Ending::Stuck)
        }
    }

    /// Settles the players of a process that has ended or is to end, and sees it gone.
    async fn end(&mut self, ending: Ending, mut process: Process) -> Option<Failure> {
        let (shard, roster) = (self.shard, &mut *self.roster);
        let exit = match ending {
            Ending::Exited => Some(process.ended().await),
            Ending::Done | Ending::Stuck => None,
        };
        let now = shard.now();
        if let Some(exit) = &exit {
            roster.give_up_matches(&format!("exited with {} in a match", exit.code), now, now);
        }
        let (was_queued, life) = (roster.dismiss(now), &roster.life);
        let did = match (ending, &exit) {
            _ if life.failed => None,
            (_, Some(exit)) if was_queued || life.progress.is_none() => {
                Some(format!("exited with {} before it had a match", exit.code))
            }
            (Ending::Stuck, _) if shard.is_playing() => Some(format!(
                "neither joined a match nor exited for {}; have it print `queued`, and exit when it is done",
                seconds(shard.rules.queue_timeout.as_secs_f64())
            )),
            _ => None,
        };
        let why = did.map(|did| roster.blame(0, &did));
        let exit = match exit {
            Some(exit) => exit,
            None => stop(&mut process).await,
        };
        if roster.life.failed {
            shard.now();
            roster.quote(&exit.tail);
        }
        let mut why = why?;
        if !exit.tail.is_empty() {
            why += ". Its last output:";
            why.extend(
                exit.tail
                    .iter()
                    .map(|line| format!("\n  {}", roster.scrub(line))),
            );
        }
        Some(Failure {
            why,
            for_good: matches!(exit.code, 126 | 127) && !self.clients.have_spoken.get(),
        })
    }
}

async fn stop(process: &mut Process) -> Exit {
    process.ignore_lines();
    process.terminate().await;
    let _ = timeout(GOODBYE, process.ended()).await;
    process.kill();
    process.ended().await
}
