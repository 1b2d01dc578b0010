//! A run as it stands, for the progress display and for deciding when a step may begin.
//!
//! It takes records as they arrive, and forgets each match that has ended. Its counts are
//! provisional: the verdict comes from the stored history alone.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use smol_str::SmolStr;

use super::Summary;
use super::checks::claims::AS_MANY;
use super::checks::seated_load::seats_needed;
use super::evidence::{Ledger, MeanLength, Occupancy};
use crate::history::{Event, Place, Plan, PodEvent, PodName, Record, Sample, ShardId, Stat, Time};

/// With fewer live matches a pod than this, young ones on every pod at once may never come about.
const CROWD: u64 = 3;

/// A player who was refused queues again within this long.
const RETRY: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub phase: String,
    pub players: u64,
    pub seated: u64,
    pub live: u64,
    pub completed: u64,
    /// Matches in which the server has failed a seat.
    pub lost: u64,
    pub refusals: u64,
    /// Over the last second or so.
    pub rtt_ms: Summary,
    pub lag_p99_ms: Option<f64>,
    pub pods_starting: u64,
    pub pods_ready: u64,
    pub pods_draining: u64,
}

#[derive(Default)]
struct LivePod {
    workload: String,
    ready: bool,
    stopping: bool,
    addresses: Vec<SmolStr>,
    /// When its latest match began.
    newest: Option<Time>,
}

pub struct LiveView {
    length: Duration,
    seats: u32,
    fewest_seats: u32,
    seated_share: f64,
    ledger: Ledger,
    mean_length: MeanLength,
    occupancy: Occupancy,
    samples: HashMap<ShardId, Box<Sample>>,
    pods: HashMap<PodName, LivePod>,
    phase: String,
    asked: u64,
    has_demand: bool,
    completed: u64,
    refusals: u64,
    /// When the latest match began.
    newest: Option<Time>,
    /// When a player last took a seat or left one.
    last_seat_change: Time,
}

impl LiveView {
    pub fn new(plan: &Plan) -> Self {
        Self {
            length: plan.length,
            seats: plan.seats,
            fewest_seats: plan.fewest_seats(),
            seated_share: plan.seated_share,
            ledger: Ledger::new(plan),
            mean_length: MeanLength::default(),
            occupancy: Occupancy::default(),
            samples: HashMap::new(),
            pods: HashMap::new(),
            phase: "starting".into(),
            asked: 0,
            has_demand: false,
            completed: 0,
            refusals: 0,
            newest: None,
            last_seat_change: Time::ZERO,
        }
    }

    pub fn observe(&mut self, record: &Record) {
        let at = record.at;
        self.ledger.observe(record);
        self.occupancy.observe(record, self.ledger.seated());
        match &record.event {
            Event::Sample(sample) => {
                (self.samples).insert(record.shard.unwrap_or(ShardId(0)), sample.clone());
            }
            Event::Started { place, .. } => self.started(place, at),
            Event::Assigned { .. } | Event::SeatEnded { .. } => {
                self.last_seat_change = self.last_seat_change.max(at)
            }
            Event::Refused { .. } => self.refusals += 1,
            Event::Pod { pod, change } => self.pod(pod, change),
            Event::WorkerLost { shards, .. } => {
                self.ledger.abandon(shards, at);
                self.samples.retain(|shard, _| !shards.contains(shard));
            }
            Event::LoadAsked {
                players,
                arrivals_per_s,
            } => {
                self.asked = *players;
                self.has_demand = *players >= self.fewest_seats.into() || *arrivals_per_s > 0.0;
                if self.phase == "starting" {
                    self.phase = "ramp".into();
                }
            }
            Event::StepStarted { label, .. } => self.phase = label.clone(),
            Event::WindDown => self.phase = "winding down".into(),
            _ => {}
        }
        for game in self.ledger.closed().filter(|g| g.results == g.seats) {
            self.completed += 1;
            self.mean_length.add(&game);
        }
    }

    fn started(&mut self, place: &Place, at: Time) {
        self.last_seat_change = self.last_seat_change.max(at);
        self.newest = self.newest.max(Some(at));
        let pod = match (&place.pod, &place.address) {
            (Some(name), _) if self.pods.contains_key(name) => self.pods.get_mut(name),
            (_, Some(address)) => {
                let host = address.rsplit_once(':').map_or("", |(host, _)| host);
                let is_here = |own: &SmolStr| own == address || own == host;
                (self.pods.values_mut()).find(|pod| pod.addresses.iter().any(is_here))
            }
            _ => None,
        };
        if let Some(pod) = pod {
            pod.newest = pod.newest.max(Some(at));
        }
    }

    fn pod(&mut self, name: &PodName, change: &PodEvent) {
        if let PodEvent::Created { .. } = change {
            self.pods.insert(name.clone(), LivePod::default());
        }
        let Some(pod) = self.pods.get_mut(name) else {
            return;
        };
        match change {
            PodEvent::Running { addresses } => {
                pod.addresses.clone_from(addresses);
                pod.stopping = false;
            }
            PodEvent::PartOf { workload, .. } => pod.workload.clone_from(workload),
            PodEvent::Ready(ready) => pod.ready = *ready,
            PodEvent::Stopping { .. } => pod.stopping = true,
            PodEvent::Exited(_) => pod.ready = false,
            PodEvent::Gone => _ = self.pods.remove(name),
            _ => {}
        }
    }

    fn serving(&self) -> impl Iterator<Item = &LivePod> + Clone {
        self.pods.values().filter(|pod| pod.ready && !pod.stopping)
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut sum = Sample::default();
        self.samples.values().for_each(|sample| sum.merge(sample));
        let draining = self.pods.values().filter(|pod| pod.stopping).count();
        let ready = self.serving().count();
        Snapshot {
            phase: self.phase.clone(),
            players: sum.players,
            seated: self.ledger.seated(),
            live: self.ledger.live,
            completed: self.completed,
            lost: self.lost(),
            refusals: self.refusals,
            rtt_ms: (&sum.rtt).into(),
            lag_p99_ms: sum.lag.stat(Stat::P99),
            pods_starting: (self.pods.len() - ready - draining) as u64,
            pods_ready: ready as u64,
            pods_draining: draining as u64,
        }
    }

    pub fn lost(&self) -> u64 {
        self.ledger.failing
    }

    /// Whether enough of the asked load holds seats.
    pub fn is_seated(&self) -> bool {
        self.seats_at_least(self.seated_share)
    }

    /// Whether everyone who has others to play with holds a seat.
    pub fn is_full(&self) -> bool {
        self.seats_at_least(1.0)
    }

    fn seats_at_least(&self, share: f64) -> bool {
        let seated = self.ledger.seated();
        seated > 0 && seated >= seats_needed(self.asked, share, self.seats)
    }

    /// Whether the server has seated or refused anyone.
    pub fn has_had_answers(&self) -> bool {
        self.last_seat_change > Time::ZERO || self.refusals > 0
    }

    /// Whether stopping a pod now would expose a match that has most of its length to play.
    pub fn has_young_matches(&self, now: Time) -> bool {
        let since = now - self.mean_length.get().unwrap_or(self.length).mul_f64(0.3);
        let young = |newest: Option<Time>| newest.is_some_and(|began| began >= since);
        let played_on = self.pods.values().filter(|pod| pod.newest.is_some());
        let games = HashSet::<_>::from_iter(played_on.map(|pod| &pod.workload));
        let mut servers = self.serving().filter(|pod| games.contains(&pod.workload));
        let crowded = self.ledger.live >= CROWD * servers.clone().count() as u64;
        match (!games.is_empty(), crowded) {
            (true, true) => servers.all(|pod| young(pod.newest)),
            (true, false) => servers.any(|pod| young(pod.newest)),
            (false, _) => young(self.newest),
        }
    }

    /// Whether the evidence is in for the claim `recovered` of a step that ran from `started` to
    /// `ended`: a new match has started, and as many players are seated as before or have had time to be.
    pub fn has_recovered(&self, started: Time, ended: Time, now: Time) -> bool {
        // Short matches end first, so the mean so far is a little low.
        let typical = self.mean_length.get().unwrap_or(self.length).mul_f64(1.2);
        let usual = self.occupancy.usual(started, now, self.length, typical);
        // The judge sees the records in another order, so this asks for a little more than it does.
        let seated = self.occupancy.peak(ended, now)
            >= seats_needed(usual.round() as u64, AS_MANY + 0.05, self.seats);
        let had_time = now >= ended + self.length * 2 + RETRY;
        !self.has_demand || (self.ledger.newest_started > ended && (seated || had_time))
    }

    /// Whether no match has been live for `quiet`.
    pub fn is_idle(&self, now: Time, quiet: Duration) -> bool {
        self.ledger.live == 0 && self.last_seat_change + quiet <= now
    }
}
