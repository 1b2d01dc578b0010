//! The second pass over a history: puts its records in order, and hands each to what gathers it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::{Failure, Ledger, Match};
use super::merge::ShardMerger;
use super::{Evidence, GeneratorHealth, MeanLength, Measures, Occupancy, PodLoad, Timeline};
use crate::history::{Disconnect, Event, MatchId, Place, Record, SeatEnd, Time};

pub struct Collector {
    merger: ShardMerger,
    ledger: Ledger,
    /// When pods were told to stop, in order.
    stops: Vec<Time>,
    evidence: Evidence,
}

impl Collector {
    /// None if the history did not begin with its plan.
    pub fn new(mut timeline: Timeline) -> Option<Self> {
        let plan = timeline.plan.take()?;
        let mut merger = ShardMerger::default();
        for shard in &timeline.shards {
            merger.expect(*shard);
        }
        let pods = &timeline.pods;
        let served = pods.containers.iter().filter(|it| it.ready.is_some());
        let mut stops: Vec<_> = served.filter_map(|it| Some(it.stop?.at)).collect();
        stops.sort_unstable();
        Some(Self {
            merger,
            ledger: Ledger::new(&plan),
            stops,
            evidence: Evidence {
                measures: Measures::new(&timeline, &plan),
                health: GeneratorHealth::default(),
                loads: PodLoad::of_each(&pods.containers),

                total: 0,
                troubled: Vec::new(),
                completed: Vec::new(),
                disturbed: Vec::new(),
                has_several: pods.are_of_several(),
                beside_stops: Vec::new(),
                game_workloads: Default::default(),
                mean_length: MeanLength::default(),
                short_handed: 0,
                stays: Default::default(),
                moves: BTreeMap::new(),
                occupancy: Occupancy::default(),
                versions: pods.versions(),
                longest_by_version: BTreeMap::new(),
                seats_taken: 0,
                players_seen: 0,
                last: Time::ZERO,
                plan,
                timeline,
            },
        })
    }

    /// Takes every record of the history, in the order in which it was stored.
    pub fn observe(&mut self, record: Record) {
        self.evidence.last = self.evidence.last.max(record.at);
        if let Some(shard) = record.shard {
            self.merger.push(shard, record);
        } else {
            if let Event::WorkerLost { shards, .. } = &record.event {
                shards.iter().for_each(|shard| self.cut(*shard));
            }
            self.take(&record);
        }
        self.release();
    }

    pub fn finish(mut self) -> Evidence {
        for shard in self.merger.shards() {
            self.cut(shard);
        }
        self.release();
        self.ledger.finish(self.evidence.last);
        self.settle();
        let mut evidence = self.evidence;
        evidence.measures.finish();
        evidence.infer_exposure();
        evidence.find_switches();
        evidence.infer_late_rematches();
        let mut longest: BTreeMap<_, Duration> = BTreeMap::new();
        for game in &evidence.completed {
            let length = longest.entry(evidence.version_of(game)).or_default();
            *length = game.length.max(*length);
        }
        let longest = longest
            .into_iter()
            .map(|(version, length)| (version.map(str::to_owned), length));
        evidence.longest_by_version = longest.collect();
        evidence
    }

    fn cut(&mut self, shard: crate::history::ShardId) {
        if let Some(at) = self.merger.cut(shard) {
            self.evidence.health.cut(at);
        }
    }

    fn release(&mut self) {
        while let Some(record) = self.merger.pop() {
            self.take(&record);
        }
    }

    fn take(&mut self, record: &Record) {
        let evidence = &mut self.evidence;
        evidence.measures.observe(record);
        evidence.health.observe(record);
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
            evidence.observe_stay(record, &mut self.ledger);
        }
        evidence.occupancy.observe(record, self.ledger.seated());
        self.settle();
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
            heard: record.at,
            noticed: record.at,
            end: SeatEnd::Disconnected(Disconnect::Reset),
            frames: Vec::new(),
            moved_to: None,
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
