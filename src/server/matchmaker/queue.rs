//! Who plays with whom. It does no I/O, and is given the time.
//!
//! A match holds whole parties of one region, mode and latency band. It forms around the party that has waited
//! longest, from the parties nearest to it in rating, within a window that widens as it waits. A lone player is a
//! party of one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};
use std::time::{Duration, Instant};

use smol_str::SmolStr;

use crate::protocol::{Mode, Party, QueueRequest};

/// Where each latency band but the last ends, in milliseconds.
const BANDS: [u32; 3] = [50, 100, 200];

/// The rating window at first, and its growth each second. A spread of 1,000 is crossed in about two seconds.
const WINDOW: u32 = 100;
const WIDENING: f64 = 400.0;

/// How many parties of one size may find no match before a pass gives up on the rest. Those tried have the widest
/// windows, and the cap keeps a pass short however long the queue is.
const MISSES: u32 = 32;

/// Lower ids queued earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct PlayerId(pub u64);

#[derive(Clone, Debug)]
pub(super) struct Player {
    pub id: PlayerId,
    pub request: QueueRequest,
    pub since: Instant,
}

/// What a match needs of its pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Needs {
    pub region: SmolStr,
    pub mode: Mode,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct PoolKey {
    needs: Needs,
    band: usize,
}

/// A party whose members have all queued. It goes by the id of the first.
struct Group {
    members: Vec<Player>,
    rating: u32,
}

/// Groups of one size.
#[derive(Default)]
struct Class {
    by_age: BTreeMap<PlayerId, Group>,
    by_rating: BTreeSet<(u32, PlayerId)>,
}

/// Groups that may meet, by size. No class is empty.
#[derive(Default)]
struct Pool {
    classes: BTreeMap<usize, Class>,
    players: usize,
}

type PartyKey = (Needs, Party);

enum Place {
    Gathering(PartyKey),
    Pooled(PoolKey, usize, PlayerId),
}

#[derive(Default)]
pub(super) struct Queue {
    pools: HashMap<PoolKey, Pool>,
    gathering: HashMap<PartyKey, Vec<Player>>,
    places: HashMap<PlayerId, Place>,
}

fn band(latency_ms: u32) -> usize {
    BANDS.partition_point(|&end| end <= latency_ms)
}

fn window(waited: Duration) -> u32 {
    WINDOW.saturating_add((waited.as_secs_f64() * WIDENING) as u32)
}

impl Queue {
    /// A player who comes back, because a pod refused its match, keeps its place in the line.
    pub fn add(&mut self, player: Player) {
        let needs = Needs {
            region: player.request.region.clone(),
            mode: player.request.mode,
        };
        let Some(party) = player.request.party.clone() else {
            return self.pool(needs, vec![player]);
        };
        let size = usize::from(party.size);
        let key = (needs, party);
        self.places.insert(player.id, Place::Gathering(key.clone()));
        let mut members = self.gathering.remove(&key).unwrap_or_default();
        members.push(player);
        if members.len() < size {
            self.gathering.insert(key, members);
        } else {
            self.pool(key.0, members);
        }
    }

    /// A party plays in the band of its slowest member, at its mean rating.
    fn pool(&mut self, needs: Needs, mut members: Vec<Player>) {
        members.sort_by_key(|member| member.id);
        let (id, size) = (members[0].id, members.len());
        let requests = || members.iter().map(|member| &member.request);
        let ratings: u64 = requests().map(|request| u64::from(request.rating)).sum();
        let rating = (ratings / size as u64) as u32;
        let band = requests().fold(0, |worst, request| worst.max(band(request.latency_ms)));
        let key = PoolKey { needs, band };
        for member in &members {
            let place = Place::Pooled(key.clone(), size, id);
            self.places.insert(member.id, place);
        }
        let pool = self.pools.entry(key).or_default();
        pool.players += size;
        let class = pool.classes.entry(size).or_default();
        class.by_rating.insert((rating, id));
        class.by_age.insert(id, Group { members, rating });
    }

    /// Returns whether the player was in the queue. The rest of its party wait for it to come back.
    pub fn remove(&mut self, id: PlayerId) -> bool {
        match self.places.remove(&id) {
            None => return false,
            Some(Place::Gathering(key)) => {
                let mut members = self.gathering.remove(&key).unwrap_or_default();
                members.retain(|member| member.id != id);
                if !members.is_empty() {
                    self.gathering.insert(key, members);
                }
            }
            Some(Place::Pooled(key, size, group)) => {
                let members = self.take(&key, size, group).into_iter();
                let others = members.filter(|member| member.id != id);
                others.for_each(|member| self.add(member));
            }
        }
        true
    }

    fn take(&mut self, key: &PoolKey, size: usize, id: PlayerId) -> Vec<Player> {
        const INDEXED: &str = "a pooled group is in every index";
        let pool = self.pools.get_mut(key).expect(INDEXED);
        let class = pool.classes.get_mut(&size).expect(INDEXED);
        let group = class.by_age.remove(&id).expect(INDEXED);
        class.by_rating.remove(&(group.rating, id));
        pool.players -= size;
        if class.by_age.is_empty() {
            pool.classes.remove(&size);
        }
        if pool.classes.is_empty() {
            self.pools.remove(key);
        }
        for member in &group.members {
            self.places.remove(&member.id);
        }
        group.members
    }

    /// Forms matches, longest wait first, for as long as `place` finds somewhere for them.
    pub fn form<T>(
        &mut self,
        now: Instant,
        mut place: impl FnMut(&Needs) -> Option<T>,
    ) -> Vec<(T, Vec<Player>)> {
        let full = |(key, pool): &(&PoolKey, &Pool)| pool.players >= key.needs.mode.seats.into();
        let pools = self.pools.iter().filter(full);
        let keys: Vec<PoolKey> = pools.map(|(key, _)| key.clone()).collect();
        // One cursor for each class walks its groups from the oldest.
        let mut cursors = BinaryHeap::new();
        for (index, key) in keys.iter().enumerate() {
            let sizes = self.pools[key].classes.keys();
            cursors.extend(sizes.map(|&size| Reverse((PlayerId(0), index, size, 0))));
        }
        let mut matches = Vec::new();
        while let Some(Reverse((from, index, size, mut misses))) = cursors.pop() {
            let key = &keys[index];
            let Some((pool, (&id, anchor))) = self.pools.get(key).and_then(|pool| {
                let oldest = pool.classes.get(&size)?.by_age.range(from..).next()?;
                Some((pool, oldest))
            }) else {
                continue;
            };
            if id != from {
                cursors.push(Reverse((id, index, size, misses)));
                continue;
            }
            if let Some(others) = pool.opponents(anchor, key.needs.mode.seats.into(), now) {
                let Some(target) = place(&key.needs) else {
                    continue;
                };
                let groups = [(size, id)].into_iter().chain(others);
                let players = groups.flat_map(|(size, id)| self.take(key, size, id));
                matches.push((target, players.collect()));
            } else {
                misses += 1;
            }
            if misses < MISSES {
                cursors.push(Reverse((PlayerId(id.0 + 1), index, size, misses)));
            }
        }
        matches
    }
}

impl Pool {
    /// The nearest groups, by size and id, that fill exactly the seats that `anchor` leaves.
    fn opponents(
        &self,
        anchor: &Group,
        seats: usize,
        now: Instant,
    ) -> Option<Vec<(usize, PlayerId)>> {
        let first = &anchor.members[0];
        let free = seats.checked_sub(anchor.members.len())?;
        let window = window(now.saturating_duration_since(first.since));
        let lowest = (anchor.rating.saturating_sub(window), PlayerId(0));
        let highest = (anchor.rating.saturating_add(window), PlayerId(u64::MAX));
        let middle = (anchor.rating, PlayerId(0));

        let mut near = Vec::new();
        for (&size, class) in self.classes.range(..=free) {
            let below = class.by_rating.range(lowest..middle).rev();
            let above = class.by_rating.range(middle..=highest);
            let above = above.filter(|&&(_, id)| id != first.id);
            let nearest = below.take(free / size).chain(above.take(free / size));
            near.extend(nearest.map(|&(rating, id)| (rating.abs_diff(anchor.rating), id, size)));
        }
        near.sort_unstable();

        // Taking groups greedily can miss the only mix of sizes that fits. `last[n]` is the group that first made a
        // total of n seats possible.
        let mut last = vec![None; free + 1];
        let mut reach = 0;
        for &(_, id, size) in &near {
            reach = free.min(reach + size);
            for total in (size..=reach).rev() {
                if last[total].is_none() && (total == size || last[total - size].is_some()) {
                    last[total] = Some((size, id));
                }
            }
            if last[free].is_some() {
                break;
            }
        }
        let mut chosen = Vec::new();
        let mut left = free;
        while left > 0 {
            let (size, id) = last[left]?;
            chosen.push((size, id));
            left -= size;
        }
        Some(chosen)
    }
}
