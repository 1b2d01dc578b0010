//! The Counter and List policies, which keep free capacity across a Fleet.

use std::cmp::Ordering;

use super::{Decision, Failure, Fleet, spare};
use crate::manifest::agones::{Capacity, Fill, Size, Store};

pub(super) fn evaluate(
    policy: &Capacity,
    store: Store,
    fleet: &Fleet,
) -> Result<Decision, Failure> {
    let key = &policy.key;
    let totals = match store {
        Store::Counter => fleet.status.counters.get(key),
        Store::List => fleet.status.lists.get(key),
    };
    let (totals, template) = (totals.zip(fleet.spec.template.spec.get(store, key)))
        .ok_or_else(|| Failure::KeyMissing(key.clone()))?;
    let size = policy.buffer_size;
    let idle = matches!(size, Size::Percent(_)) && totals.allocated_count <= 0;
    let (replicas, limited) = if idle && template.capacity >= policy.min_capacity {
        (1, true)
    } else {
        let sizing = Sizing {
            policy,
            template,
            buffer: spare(size, totals.allocated_count)?,
            replicas: fleet.status.replicas,
            capacity: totals.capacity,
            count: totals.count,
        };
        sizing.settle(fleet.deletable.iter().map(|server| server.get(store, key)))?
    };
    let why = format!(
        "{} of {} {key} in use and a buffer of {size}",
        totals.count, totals.capacity
    );
    Ok(Decision {
        replicas,
        limited,
        why,
    })
}

struct Sizing<'a> {
    policy: &'a Capacity,
    /// What a new server brings.
    template: Fill,
    buffer: i64,
    replicas: i64,
    capacity: i64,
    count: i64,
}

fn servers_for(amount: i64, each: i64) -> Result<i64, Failure> {
    match each > 0 {
        true => Ok((amount as f64 / each as f64).ceil() as i64),
        false => Err(Failure::InvalidValue(
            "a new server has no free capacity".into(),
        )),
    }
}

impl Sizing<'_> {
    fn free(&self) -> i64 {
        self.capacity - self.count
    }

    fn settle(
        mut self,
        mut victims: impl Iterator<Item = Option<Fill>>,
    ) -> Result<(i64, bool), Failure> {
        let (min, max, each) = (
            self.policy.min_capacity,
            self.policy.max_capacity,
            self.template.capacity,
        );
        if self.capacity < min {
            return Ok((
                self.replicas
                    .saturating_add(servers_for(min - self.capacity, each)?),
                true,
            ));
        }
        if self.capacity > max && self.free() <= self.buffer {
            while let Some(victim) = victims.next().filter(|_| self.capacity > max) {
                self.replicas -= 1;
                self.capacity -= victim.map_or(0, |fill| fill.capacity);
            }
            return Ok((self.replicas.max(1), true));
        }
        match self.free().cmp(&self.buffer) {
            Ordering::Equal => Ok((self.replicas, false)),
            Ordering::Less => {
                let more = servers_for(self.buffer - self.free(), each - self.template.count)?;
                let room = (max - self.capacity) / each;
                Ok((self.replicas + more.min(room), more > room))
            }
            Ordering::Greater if self.capacity == min => Ok((self.replicas, true)),
            Ordering::Greater => Ok(self.shrink(victims)),
        }
    }

    fn shrink(mut self, victims: impl Iterator<Item = Option<Fill>>) -> (i64, bool) {
        for victim in victims {
            self.replicas -= 1;
            let Some(fill) = victim else { continue };
            self.capacity -= fill.capacity;
            self.count -= fill.count;
            match (
                self.free().cmp(&self.buffer),
                self.capacity.cmp(&self.policy.min_capacity),
            ) {
                (Ordering::Less, _) => return (self.replicas + 1, false),
                (_, Ordering::Less) => return (self.replicas + 1, true),
                (Ordering::Equal, _) => return (self.replicas, false),
                (_, Ordering::Equal) => return (self.replicas, true),
                _ => {}
            }
        }
        (self.replicas.max(1), false)
    }
}
