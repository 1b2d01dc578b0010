//! The second pass over a history: puts its records in order, and hands each to what gathers it.

use super::ledger::{Failure, Ledger, Match};
use super::merge::ShardMerger;
use super::{
    ContainerId, Evidence, GeneratorHealth, Lengths, Measures, NewMatchSearch, PodLoad, Timeline,
};
use crate::history::{Disconnect, Event, MatchId, Place, Record, SeatEnd, Time};

pub struct Collector {
    merger: ShardMerger,
    ledger: Ledger,
    /// When pods were told to stop, in order, each with its share of the fleet at that moment.
    stops: Vec<(Time, ContainerId, f64)>,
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
        let mut stops: Vec<_> = (pods.containers.iter().enumerate())
            .filter(|(_, container)| container.ready.is_some())
            .filter_map(|(id, container)| Some((container.stop?.at, id)))
            .map(|(at, id)| (at, id, 1.0 / pods.serving(at).max(1) as f64))
            .collect();
        stops.sort_by_key(|(at, ..)| *at);
        Some(Self {
            merger,
            ledger: Ledger::new(plan.seats),
            stops,
            evidence: Evidence {
                measures: Measures::new(&timeline, plan.routing_allowance),
                health: GeneratorHealth::default(),
                loads: PodLoad::of_each(&pods.containers),
                lengths: Lengths::default(),
                proofs: NewMatchSearch::for_each_step(&timeline),
                total: 0,
                troubled: Vec::new(),
                brief: Vec::new(),
                peak_seated: 0,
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
        self.evidence.measures.finish();
        self.evidence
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
