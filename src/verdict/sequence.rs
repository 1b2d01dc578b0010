//! Merges the shards' records into one order, whatever order they arrived in.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use crate::history::{Event, Record, ShardId, Time};

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Record>,
    last: Time,
    ended: bool,
}

/// A record is released once every shard that may yet speak has spoken of a later time.
#[derive(Default)]
pub struct Sequencer {
    lanes: BTreeMap<ShardId, Lane>,
    /// The first waiting record of each lane that has one.
    heads: BinaryHeap<Reverse<(Time, ShardId)>>,
    /// Lanes that have not ended and have nothing waiting.
    awaited: usize,
}

impl Sequencer {
    pub fn expect(&mut self, shard: ShardId) -> &mut Self {
        self.lanes.entry(shard).or_insert_with(|| {
            self.awaited += 1;
            Lane::default()
        });
        self
    }

    pub fn push(&mut self, shard: ShardId, record: Record) {
        let lane = self.expect(shard).lanes.get_mut(&shard);
        let Some(lane) = lane.filter(|lane| !lane.ended) else {
            return;
        };
        (lane.last, lane.ended) = (record.at, matches!(record.event, Event::ShardEnded));
        let head = lane.waiting.is_empty().then_some((record.at, shard));
        lane.waiting.push_back(record);
        if let Some(head) = head {
            self.heads.push(Reverse(head));
            self.awaited -= 1;
        }
    }

    /// Ends a shard that did not end itself, and says when it was last heard of.
    pub fn cut(&mut self, shard: ShardId) -> Option<Time> {
        let at = self.lanes.get(&shard).filter(|lane| !lane.ended)?.last;
        let last = Record {
            at,
            shard: Some(shard),
            event: Event::ShardEnded,
        };
        self.push(shard, last);
        Some(at)
    }

    pub fn shards(&self) -> Vec<ShardId> {
        self.lanes.keys().copied().collect()
    }

    pub fn pop(&mut self) -> Option<Record> {
        if self.awaited > 0 {
            return None;
        }
        let Reverse((_, shard)) = self.heads.pop()?;
        let lane = self.lanes.get_mut(&shard)?;
        let record = lane.waiting.pop_front();
        match lane.waiting.front() {
            Some(next) => self.heads.push(Reverse((next.at, shard))),
            None => self.awaited += usize::from(!lane.ended),
        }
        record
    }
}
