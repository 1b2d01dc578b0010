//! Merges the shards' records into one order, whatever order they arrived in.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use crate::history::{Event, Record, ShardId, Time};

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Record>,
    last: Time,
    ended: bool,
}

/// A record is released once every shard that may yet speak has spoken of a later time.
#[derive(Default)]
pub struct ShardMerger {
    queues: BTreeMap<ShardId, Queue>,
    /// The first waiting record of each lane that has one.
    heads: BinaryHeap<Reverse<(Time, ShardId)>>,
    /// Lanes that have not ended and have nothing waiting.
    awaited: usize,
}

impl ShardMerger {
    pub fn expect(&mut self, shard: ShardId) -> &mut Self {
        self.queues.entry(shard).or_insert_with(|| {
            self.awaited += 1;
            Queue::default()
        });
        self
    }

    pub fn push(&mut self, shard: ShardId, record: Record) {
        let queue = self.expect(shard).queues.get_mut(&shard);
        let Some(queue) = queue.filter(|queue| !queue.ended) else {
            return;
        };
        (queue.last, queue.ended) = (record.at, matches!(record.event, Event::ShardEnded));
        let head = queue.waiting.is_empty().then_some((record.at, shard));
        queue.waiting.push_back(record);
        if let Some(head) = head {
            self.heads.push(Reverse(head));
            self.awaited -= 1;
        }
    }

    /// Ends a shard that did not end itself, and says when it was last heard of.
    pub fn cut(&mut self, shard: ShardId) -> Option<Time> {
        let at = self.queues.get(&shard).filter(|queue| !queue.ended)?.last;
        let last = Record {
            at,
            shard: Some(shard),
            event: Event::ShardEnded,
        };
        self.push(shard, last);
        Some(at)
    }

    pub fn shards(&self) -> Vec<ShardId> {
        self.queues.keys().copied().collect()
    }

    pub fn pop(&mut self) -> Option<Record> {
        if self.awaited > 0 {
            return None;
        }
        let Reverse((_, shard)) = self.heads.pop()?;
        let queue = self.queues.get_mut(&shard)?;
        let record = queue.waiting.pop_front();
        match queue.waiting.front() {
            Some(next) => self.heads.push(Reverse((next.at, shard))),
            None => self.awaited += usize::from(!queue.ended),
        }
        record
    }
}
