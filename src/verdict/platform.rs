//! Platforms that allocate servers and spare those in use: what is exposed there, and what can be wrong.

use std::collections::BTreeSet;
use std::time::Duration;

use smol_str::SmolStr;

use super::findings::{and_others, finding};
use super::judge::{Evidence, Load};
use super::ledger::Match;
use super::pods::{BLUR, Life};
use super::setting::Setting;
use super::{Finding, FindingKind, counted, secs};
use crate::history::{PodEvent, Time};

/// How long a server may stay allocated with no match, to close its sockets and tell the platform.
const LINGER: Duration = Duration::from_secs(10);
/// How long a change of players may take to show: a heartbeat of 1 s, a patch and a watch.
const SETTLE: Duration = Duration::from_secs(4);
const SECOND: Duration = Duration::from_secs(1);

/// What a platform said of one server.
#[derive(Clone, Debug, Default)]
pub struct Tenure {
    /// From when to when it was allocated.
    spells: Vec<(Time, Time)>,
    /// When its set was shrunk, or replaced.
    outgoing: Vec<(Time, bool)>,
    /// When it was marked as surplus, which may be never. None where the platform has no such mark.
    marked: Option<Time>,
    /// When the platform's count of its players changed, and to what.
    reports: Vec<(Time, u64, Vec<SmolStr>)>,
    /// When we last asked for a server and got this one, and for whom.
    granted: Option<(Time, Vec<SmolStr>)>,
}

impl Tenure {
    pub fn observe(&mut self, at: Time, change: &PodEvent) {
        match (change, self.spells.last_mut()) {
            (PodEvent::Allocated(true), _) => self.spells.push((at, Time::NEVER)),
            (PodEvent::Allocated(false), Some((_, until))) => *until = at,
            (PodEvent::Outgoing { replaced }, _) => self.outgoing.push((at, *replaced)),
            (PodEvent::Surplus(is_marked), _) => {
                let since = if *is_marked { at } else { Time::NEVER };
                self.marked = Some(self.marked.map_or(since, |before| before.min(since)));
            }
            (PodEvent::Players { count, ids }, _) => self.reports.push((at, *count, ids.clone())),
            _ => {}
        }
    }

    pub fn grant(&mut self, asked: Time, players: &[SmolStr]) {
        self.granted = Some((asked, players.to_vec()));
    }

    pub fn was_allocated(&self) -> bool {
        !self.spells.is_empty()
    }

    /// The moments at which the platform turned against it.
    pub fn outgoing(&self) -> impl Iterator<Item = Time> + Clone {
        let marked = self.marked.filter(|at| *at != Time::NEVER);
        self.outgoing.iter().map(|(at, _)| *at).chain(marked)
    }
}

/// The matches that one step exposed on one server without stopping it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spared {
    pub matches: u64,
    /// The most that any of them still had to play.
    pub longest: Duration,
    /// The most that any played once the server was marked as surplus, where servers are marked.
    pub longest_marked: Option<Duration>,
}

/// When a match's players were connected, at the least and at the most.
#[derive(Clone, Debug)]
pub struct Stay {
    surely: (Time, Time),
    perhaps: (Time, Time),
    seats: u64,
}

/// Counts a match on a platform's server, and says whether its set was replaced or shrunk under it.
pub fn carry(setting: &Setting, life: &Life, load: &mut Load, game: &Match, by_stop: bool) -> bool {
    if !life.tenure.reports.is_empty() {
        load.stays.push(Stay {
            surely: (
                game.started.map_or(Time::NEVER, |at| at + SETTLE),
                game.over(),
            ),
            perhaps: (game.formed - SETTLE, game.ended + SETTLE),
            seats: game.seats.into(),
        });
    }
    // A loss that comes with the news may be seen just before it.
    let until = if game.failure.is_some() {
        game.over() + BLUR
    } else {
        game.ended
    };
    let mut steps = BTreeSet::new();
    for &(at, replaced) in &life.tenure.outgoing {
        if at <= until
            && (replaced || game.formed <= at)
            && steps.insert(setting.step_at(at))
            && !by_stop
        {
            let spared = load.spared.entry(setting.step_at(at)).or_default();
            spared.matches += game.count;
            spared.longest = spared.longest.max(game.over().since(at.max(game.formed)));
            let marked = (life.tenure.marked).map(|mark| game.over().since(mark.max(game.formed)));
            spared.longest_marked = spared.longest_marked.max(marked);
        }
    }
    if !steps.is_empty() && !by_stop {
        load.exposed_spared += game.count;
    }
    !steps.is_empty()
}

/// Whether a server whose set was on its way out left of its own accord, as this match was lost.
pub fn left_early(life: &Life, lost: Time) -> bool {
    (life.tenure.outgoing.iter()).any(|(at, _)| *at <= lost + BLUR)
        && life.code() == Some(0)
        && life.end() <= lost + LINGER
        && life.stop.is_none_or(|stop| lost <= stop.at + BLUR)
        && !life.killed
}

pub fn findings(evidence: &Evidence) -> Vec<Finding> {
    let servers: Vec<(&Life, &Load)> = (evidence.setting.pods.lives.iter().zip(&evidence.loads))
        .filter(|(life, _)| life.tenure.was_allocated())
        .collect();
    let mut found = Vec::from_iter(allocated_while_stopping(&servers));
    // With other players about, or some of ours unaccounted for, we do not know who is on a server.
    if !evidence.plan.shared && evidence.ours.reasons().is_empty() {
        found.extend(stays_allocated(&servers, evidence.last));
        found.extend(player_counts(&servers, evidence.last));
    }
    found
}

fn allocated_while_stopping(servers: &[(&Life, &Load)]) -> Option<Finding> {
    let lateness = |life: &Life| {
        let stop = life.stop.filter(|stop| stop.is_drain())?;
        let seen = life.tenure.spells.last().map(|(from, _)| *from);
        let allocated = (life.tenure.granted.as_ref())
            .map(|(asked, _)| *asked)
            .or(seen)?;
        (allocated > stop.at).then(|| allocated.since(stop.at))
    };
    let late = servers
        .iter()
        .filter_map(|(life, _)| Some((lateness(life)?, *life)));
    let (after, worst) = late.clone().max_by_key(|(after, _)| *after)?;
    let what = format!(
        "the platform gave a match to {} up to {} after the pod was told to stop",
        and_others(worst, late.count()),
        secs(after)
    );
    let fix = "the platform does not know that a pod is terminating: on SIGTERM, shut an idle server down \
               at once, and take a busy one out of allocation with a label";
    Some(finding(FindingKind::AllocatedWhileStopping, what, fix))
}

/// The longest that a server was allocated with no match of ours.
fn idle_for(life: &Life, load: &Load, last: Time) -> Duration {
    let mut empty = vec![(Time::ZERO, Time::NEVER)];
    let mut live = 0;
    for (&second, change) in &load.changes {
        let at = Time(second * 1_000_000);
        match (live, live + change, empty.last_mut()) {
            (0, 1.., Some((_, until))) => *until = at,
            (1.., 0, _) => empty.push((at, Time::NEVER)),
            _ => {}
        }
        live += change;
    }
    let overlaps = life.tenure.spells.iter().flat_map(|&(from, to)| {
        let to = to.min(life.end()).min(last);
        (empty.iter()).map(move |&(since, until)| to.min(until).since(from.max(since)))
    });
    overlaps.max().unwrap_or_default()
}

fn stays_allocated(servers: &[(&Life, &Load)], last: Time) -> Option<Finding> {
    let idle = servers
        .iter()
        .map(|(life, load)| (idle_for(life, load, last), *life));
    let idle = idle.filter(|(idle, _)| *idle > LINGER);
    let (longest, worst) = idle.clone().max_by_key(|(idle, _)| *idle)?;
    let what = format!(
        "{} stayed allocated with no match for up to {}",
        and_others(worst, idle.count()),
        secs(longest)
    );
    let fix = "shut a server down, or hand it back, once it has emptied: no rollout or scale-in removes it \
               while it is allocated";
    Some(finding(FindingKind::StaysAllocated, what, fix))
}

enum Drift {
    /// The platform's own doing: it never writes a count of zero.
    Stale(u64),
    Wrong(String),
}

/// Sets the platform's word against the players', at each second of a server's life.
fn drift(life: &Life, load: &Load, last: Time) -> Option<Drift> {
    let Tenure {
        reports, granted, ..
    } = &life.tenure;
    let seconds = std::iter::successors(Some(reports.first()?.0), |at| Some(*at + SECOND));
    let mut stale = None;
    for at in seconds.take_while(|at| *at < life.end().min(last)) {
        let (since, count, ids) = &reports[reports.partition_point(|(made, ..)| *made <= at) - 1];
        let seats = |span: fn(&Stay) -> (Time, Time)| -> u64 {
            let within = |stay: &&Stay| (span(stay).0..span(stay).1).contains(&at);
            load.stays
                .iter()
                .filter(within)
                .map(|stay| stay.seats)
                .sum()
        };
        let (least, most) = (seats(|stay| stay.surely), seats(|stay| stay.perhaps));
        let was_true_once = load
            .stays
            .iter()
            .any(|stay| *since <= stay.perhaps.1 && *count <= stay.seats);
        let stranger =
            (granted.as_ref()).and_then(|(_, named)| ids.iter().find(|id| !named.contains(id)));
        if most == 0 && *count > 0 && was_true_once {
            stale = Some(Drift::Stale(*count));
        } else if !(least..=most).contains(count) {
            let (shown, real) = (counted(*count, "player"), (*count).clamp(least, most));
            return Some(Drift::Wrong(format!(
                "{shown} where {real} of ours were connected"
            )));
        } else if let Some(id) = stranger {
            return Some(Drift::Wrong(format!(
                "the player {id:?}, who was not allocated to it"
            )));
        }
    }
    stale
}

fn player_counts(servers: &[(&Life, &Load)], last: Time) -> Vec<Finding> {
    let (mut wrong, mut stale) = (Vec::new(), Vec::new());
    for &(life, load) in servers {
        match drift(life, load, last) {
            Some(Drift::Wrong(shown)) => wrong.push((life, shown)),
            Some(Drift::Stale(count)) => stale.push((life, count)),
            None => {}
        }
    }
    let wrong = wrong.first().map(|(life, shown)| {
        let what = format!(
            "{} reported players wrongly, such as {shown}",
            and_others(life, wrong.len())
        );
        let fix =
            "give the GSDK the connected players, by their allocated ids, at every join and leave";
        finding(FindingKind::PlayerDrift, what, fix)
    });
    let stale = stale.first().map(|(life, count)| {
        let what = format!(
            "{} had emptied, and the GameServerDetail still showed {}",
            and_others(life, stale.len()),
            counted(*count, "player")
        );
        let fix = "this is Thundernetes, which never writes a count of zero, and not the server: scale on the \
                   gauge thundernetes_connected_players instead";
        finding(FindingKind::StalePlayers, what, fix)
    });
    wrong.into_iter().chain(stale).collect()
}
