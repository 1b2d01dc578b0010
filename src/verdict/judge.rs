//! The second pass over a history: each match, as it ends, is set against its pod's life.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::{Failure, Ledger, Match};
use super::measures::Measures;
use super::ours::Ours;
use super::platform::{self, Spared, Stay};
use super::pods::{BLUR, Life, LifeId};
use super::sequence::Sequencer;
use super::setting::Setting;
use super::steps::Proof;
use super::{Attribution, Judgement, conclude};
use crate::history::{Disconnect, Event, MatchId, Place, Plan, Record, SeatEnd, Time};

/// Judges a history that is in memory. There is no judgement of one that lacks its first record.
pub fn judge(history: &[Record]) -> Option<Judgement> {
    let mut setting = Setting::default();
    history.iter().for_each(|record| setting.observe(record));
    let mut judge = Judge::new(setting)?;
    history.iter().for_each(|r| judge.observe(r.clone()));
    Some(judge.finish())
}

/// What the matches on one pod came to.
#[derive(Clone, Default)]
pub struct Load {
    pub matches: u64,
    pub exposed: u64,
    /// Its likely share of the matches whose pod is not known: all, and those not half over.
    pub exposed_share: (f64, f64),
    /// The age of the youngest exposed match when the pod was told to stop.
    pub youngest: Option<Duration>,
    /// When its last match ended.
    pub emptied: Option<Time>,
    /// Matches sent to it past the routing allowance, and when the last was.
    pub late: (u64, Time),
    /// The change in its live matches at each second.
    pub changes: BTreeMap<u64, i64>,
    /// Matches exposed by a platform that did not stop the pod: in all, and by step.
    pub exposed_spared: u64,
    pub spared: BTreeMap<Option<usize>, Spared>,
    /// Kept only where a platform counts the pod's players.
    pub stays: Vec<Stay>,
}

impl Load {
    /// Empty, but for what a forecast said of its pods' live matches.
    fn of_each(lives: &[Life]) -> Vec<Self> {
        /// A chart holds four bytes for each second of each pod, so later pods go without.
        const MOST_POD_SECONDS: f64 = 30e6;
        let mut pod_seconds = 0.0;
        let load = |life: &Life| {
            let (mut load, mut before) = (Self::default(), 0);
            let last = life.holds.last().map_or(life.created, |(at, _)| *at);
            pod_seconds += last.since(life.created).as_secs_f64();
            for &(at, matches) in life
                .holds
                .iter()
                .filter(|_| pod_seconds <= MOST_POD_SECONDS)
            {
                *load.changes.entry(at.0.div_ceil(1_000_000)).or_default() +=
                    matches as i64 - before;
                before = matches as i64;
            }
            load
        };
        lives.iter().map(load).collect()
    }
}

/// The lengths of the matches that completed with nothing to disturb them.
#[derive(Default)]
pub struct Lengths {
    count: u64,
    total_s: f64,
    pub shortest: Option<Duration>,
}

impl Lengths {
    pub fn add(&mut self, game: &Match) {
        let length = game.length();
        self.count += game.count;
        self.total_s += length.as_secs_f64() * game.count as f64;
        self.shortest = Some(self.shortest.map_or(length, |old| old.min(length)));
    }

    pub fn typical(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.total_s / self.count as f64).ok()
    }

    /// Whether a match this long is clearly shorter than any undisturbed one so far.
    pub fn stands_out(&self, length: Duration) -> bool {
        (self.shortest).is_none_or(|shortest| length < shortest.mul_f64(0.8))
    }
}

/// A match that is kept for a closer look.
pub struct Case {
    pub game: Match,
    pub life: Option<LifeId>,
    pub attribution: Attribution,
}

/// What the second pass gathers.
pub struct Evidence {
    pub plan: Box<Plan>,
    pub setting: Setting,
    pub measures: Measures,
    pub ours: Ours,
    /// One for each life of a pod.
    pub loads: Vec<Load>,
    pub lengths: Lengths,
    /// One for each step.
    pub proofs: Vec<Proof>,
    pub total: u64,
    /// Matches in which some seat had no result.
    pub troubled: Vec<Case>,
    /// Matches in which every seat had a result, but perhaps too soon.
    pub brief: Vec<Case>,
    pub peak_seated: u64,
    pub seats_taken: u64,
    /// How many players were heard of, given that they are numbered from 0.
    pub players_seen: u64,
    pub last: Time,
}

pub struct Judge {
    sequencer: Sequencer,
    ledger: Ledger,
    /// When pods were told to stop, in order, each with its share of the fleet at that moment.
    stops: Vec<(Time, LifeId, f64)>,
    evidence: Evidence,
}

impl Judge {
    /// None if the history did not begin with its plan.
    pub fn new(mut setting: Setting) -> Option<Self> {
        let plan = setting.plan.take()?;
        let mut sequencer = Sequencer::default();
        for shard in &setting.shards {
            sequencer.expect(*shard);
        }
        let pods = &setting.pods;
        let mut stops: Vec<_> = (pods.lives.iter().enumerate())
            .filter(|(_, life)| life.ready.is_some())
            .filter_map(|(id, life)| Some((life.stop?.at, id)))
            .map(|(at, id)| (at, id, 1.0 / pods.serving(at).max(1) as f64))
            .collect();
        stops.sort_by_key(|(at, ..)| *at);
        Some(Self {
            sequencer,
            ledger: Ledger::new(plan.seats),
            stops,
            evidence: Evidence {
                measures: Measures::new(&setting, plan.routing_allowance),
                ours: Ours::default(),
                loads: Load::of_each(&pods.lives),
                lengths: Lengths::default(),
                proofs: Proof::wanted(&setting),
                total: 0,
                troubled: Vec::new(),
                brief: Vec::new(),
                peak_seated: 0,
                seats_taken: 0,
                players_seen: 0,
                last: Time::ZERO,
                plan,
                setting,
            },
        })
    }

    /// Takes every record of the history, in the order in which it was stored.
    pub fn observe(&mut self, record: Record) {
        self.evidence.last = self.evidence.last.max(record.at);
        if let Some(shard) = record.shard {
            self.sequencer.push(shard, record);
        } else {
            if let Event::WorkerLost { shards, .. } = &record.event {
                shards.iter().for_each(|shard| self.cut(*shard));
            }
            self.take(&record);
        }
        self.release();
    }

    pub fn finish(mut self) -> Judgement {
        for shard in self.sequencer.shards() {
            self.cut(shard);
        }
        self.release();
        self.ledger.finish(self.evidence.last);
        self.settle();
        self.evidence.measures.finish();
        conclude::judgement(self.evidence)
    }

    fn cut(&mut self, shard: crate::history::ShardId) {
        if let Some(at) = self.sequencer.cut(shard) {
            self.evidence.ours.cut(at);
        }
    }

    fn release(&mut self) {
        while let Some(record) = self.sequencer.pop() {
            self.take(&record);
        }
    }

    fn take(&mut self, record: &Record) {
        let evidence = &mut self.evidence;
        evidence.measures.observe(record);
        evidence.ours.observe(record);
        match &record.event {
            Event::Started { player, .. } | Event::Refused { player, .. } => {
                evidence.players_seen = evidence.players_seen.max(player.0.saturating_add(1));
            }
            Event::Cohort { .. } => return self.cohort(record),
            _ => {}
        }
        // The coordinator's clock runs ahead of the records that are still being put in order.
        if record.shard.is_some() {
            self.ledger.observe(record);
            evidence.peak_seated = evidence.peak_seated.max(self.ledger.seated());
            self.settle();
        }
    }

    fn cohort(&mut self, record: &Record) {
        let Event::Cohort {
            pod,
            matches,
            formed,
            completed,
        } = &record.event
        else {
            return;
        };
        let (pod, seats) = (Some(pod.clone()), self.evidence.plan.seats);
        let id = MatchId(smol_str::format_smolstr!("cohort-{}", formed.0 / 1000));
        let failure = Failure {
            at: record.at,
            noticed: record.at,
            end: SeatEnd::Disconnected(Disconnect::Reset),
            frames: Vec::new(),
        };
        let game = Match {
            placed: *formed,
            started: Some(*formed),
            ended: record.at,
            seats,
            results: if *completed { seats } else { 0 },
            failure: (!completed).then(|| Box::new(failure)),
            count: *matches,
            ..Match::new(id, Place { pod, address: None }, *formed)
        };
        self.evidence.weigh(game, &self.stops);
    }

    fn settle(&mut self) {
        for game in self.ledger.closed() {
            self.evidence.weigh(game, &self.stops);
        }
    }
}

impl Evidence {
    /// Whether a match lacks seats that should have been ours.
    pub fn is_short(&self, game: &Match) -> bool {
        !self.plan.shared && game.seats < self.plan.seats
    }

    fn weigh(&mut self, game: Match, stops: &[(Time, LifeId, f64)]) {
        self.total += game.count;
        self.seats_taken += game.count * u64::from(game.seats);
        let whole = game.results == game.seats && !self.is_short(&game);
        let pods = &self.setting.pods;
        let inferred = || Some((pods.infer(game.over())?, Attribution::Inferred));
        let known = pods.find(&game);
        let suspect = !whole || self.lengths.stands_out(game.length());
        let found = known.or_else(|| suspect.then(inferred)?);
        let disturbed = match (known, found) {
            (Some((life, _)), _) => self.carry(life, &game),
            (None, Some((life, _))) if game.failure.is_some() => self.carry(life, &game),
            _ => self.share_out(&game, stops) || found.is_some(),
        };
        let forced = game.length() < self.plan.min_length;
        if whole && !forced {
            let life = known.map(|(life, _)| &self.setting.pods.lives[life]);
            for proof in &mut self.proofs {
                proof.offer(&game, life);
            }
            if !disturbed {
                return self.lengths.add(&game);
            }
        }
        let case = Case {
            game,
            life: found.map(|(life, _)| life),
            attribution: found.map_or(Attribution::Unknown, |(_, how)| how),
        };
        if !whole || forced {
            self.troubled.push(case);
        } else if suspect && case.life.is_some() {
            self.brief.push(case);
        }
    }

    /// Counts a match on its pod, and says whether the pod was on its way out before the match ended.
    fn carry(&mut self, id: LifeId, game: &Match) -> bool {
        let exposed = self.loads[id].exposed;
        let stopping = self.carry_stop(id, game);
        let (life, load) = (&self.setting.pods.lives[id], &mut self.loads[id]);
        let by_stop = load.exposed > exposed;
        platform::carry(&self.setting, life, load, game, by_stop) || stopping
    }

    /// Says whether the pod was stopping before the match ended.
    fn carry_stop(&mut self, id: LifeId, game: &Match) -> bool {
        let (life, load) = (&self.setting.pods.lives[id], &mut self.loads[id]);
        load.matches += game.count;
        let live_until = if game.results > 0 {
            game.ended
        } else {
            game.over()
        };
        let seconds = [game.formed, live_until.max(game.formed)].map(|at| at.0.div_ceil(1_000_000));
        // A forecast's cohorts are merged, so it says itself what was live.
        if !self.plan.simulated {
            *load.changes.entry(seconds[0]).or_default() += game.count as i64;
            *load.changes.entry(seconds[1]).or_default() -= game.count as i64;
        }
        let Some(stop) = life.stop else { return false };
        // A loss that comes with the order to stop may be seen, or dated, just before it.
        let until = game.failure.as_ref().map_or(game.ended, |failure| {
            let with_the_order = game.results == 0 && failure.at + BLUR >= stop.at;
            game.ended
                .max(if with_the_order { stop.at } else { failure.at })
        });
        if until < stop.at {
            return false;
        }
        load.emptied = load.emptied.max(Some(live_until.min(life.end())));
        if game.formed <= stop.at {
            load.exposed += game.count;
            let age = stop.at.since(game.began());
            load.youngest = Some(load.youngest.map_or(age, |youngest| youngest.min(age)));
        }
        if self.is_late(id, game) {
            let late = &mut self.loads[id].late;
            *late = (late.0 + game.count, late.1.max(game.placed));
        }
        true
    }

    /// Whether players were sent to a pod past the routing allowance.
    pub fn is_late(&self, life: LifeId, game: &Match) -> bool {
        let stop = self.setting.pods.lives[life].stop;
        stop.is_some_and(|s| s.is_drain() && game.placed > s.at + self.plan.routing_allowance)
            && !self.ours.stalled(game.shards, game.placed, game.placed)
    }

    /// Spreads a match whose pod is not known over the pods that were told to stop while it was
    /// live, and that lasted as long as it did. Says whether any was told.
    fn share_out(&mut self, game: &Match, stops: &[(Time, LifeId, f64)]) -> bool {
        let first = stops.partition_point(|(at, ..)| *at < game.formed);
        let told = stops[first..]
            .iter()
            .take_while(|(at, ..)| *at <= game.ended);
        let mut left = 1.0_f64;
        for &(at, id, share) in told.clone() {
            if self.setting.pods.lives[id].end() + BLUR / 3 >= game.ended {
                let share = share.min(left);
                left -= share;
                let (all, young) = &mut self.loads[id].exposed_share;
                *all += share;
                if game.ended.since(at) >= game.length() / 2 {
                    *young += share;
                }
            }
        }
        told.count() > 0
    }
}
