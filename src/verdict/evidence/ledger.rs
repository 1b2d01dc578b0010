//! Puts seats together into matches, and hands each match over once, when its seats have ended.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::history::{
    Disconnect, Event, MatchId, Place, Plan, PlayerId, Record, SeatEnd, ShardId, Time,
};

/// How long a match whose known seats have all ended waits for the seats that it lacks.
const LINGER: Duration = Duration::from_secs(10);
/// The seats of one match learn of its start, and of its result, within this of each other.
const TOGETHER: Duration = Duration::from_secs(1);

/// What the first seat to go without a result saw.
#[derive(Clone, Debug)]
pub struct Failure {
    /// A silence is dated from the last frame.
    pub at: Time,
    /// When the server was last heard from.
    pub heard: Time,
    /// When the player gave up.
    pub noticed: Time,
    pub end: SeatEnd,
    pub frames: Vec<String>,
    /// Where and since when the seat was playing, if it had resumed.
    pub moved_to: Option<(Place, Time)>,
}

impl Failure {
    /// Whether a client said so, which it may have done long after the cause.
    pub fn is_reported(&self) -> bool {
        matches!(self.end, SeatEnd::Disconnected(Disconnect::Reported(_)))
    }

    /// Whether the player gave up waiting, with its socket still open.
    pub fn is_timeout(&self) -> bool {
        matches!(
            self.end,
            SeatEnd::Silent | SeatEnd::Overdue | SeatEnd::Disconnected(Disconnect::TimedOut(_))
        )
    }
}

/// A seat lost its socket at `cut`, and was `back` on another.
#[derive(Clone, Debug)]
pub struct Move {
    pub player: PlayerId,
    pub cut: Time,
    pub why: Disconnect,
    pub back: Time,
    pub place: Place,
}

/// A match that began on the socket, and at the place, of the one before.
#[derive(Clone, Copy, Debug)]
pub struct Rematch {
    pub dialled: Time,
    /// When the one before ended.
    pub after: Time,
}

#[derive(Clone, Debug)]
pub struct Match {
    pub id: MatchId,
    pub place: Place,
    pub formed: Time,
    /// When the last of its players was sent to its pod.
    pub placed: Time,
    pub started: Option<Time>,
    /// When its last seat ended.
    pub ended: Time,
    pub seats: u32,
    pub results: u32,
    pub last_result: Option<Time>,
    /// When a seat first lost a socket and went on with another.
    pub resumed: Option<Time>,
    pub moves: Vec<Move>,
    /// For one pod's part of a match: whether it ended by going on elsewhere.
    pub moved_on: bool,
    pub rematch: Option<Rematch>,
    pub failure: Option<Box<Failure>>,
    /// When our own side first failed one of its seats.
    pub unknown: Option<Time>,
    /// The last word from the first of its clients to crash, hang or starve.
    pub client_failed: Option<Time>,
    /// The shards that held its seats, as [`shard_bit`]s.
    pub shards: u64,
    /// More than 1 for a forecast's cohort.
    pub count: u64,
}

/// Shards share a bit past 64, which errs toward excusing a loss in a run that cannot pass.
pub fn shard_bit(shard: ShardId) -> u64 {
    1 << (shard.0 % 64)
}

impl Match {
    pub fn new(id: MatchId, place: Place, formed: Time) -> Self {
        Self {
            id,
            place,
            formed,
            placed: Time::ZERO,
            started: None,
            ended: formed,
            seats: 0,
            results: 0,
            last_result: None,
            resumed: None,
            moves: Vec::new(),
            moved_on: false,
            rematch: None,
            failure: None,
            unknown: None,
            client_failed: None,
            shards: 0,
            count: 1,
        }
    }

    /// When it ended, or for a lost match, when it was lost.
    pub fn over(&self) -> Time {
        self.failure.as_ref().map_or(self.ended, |first| first.at)
    }

    pub fn began(&self) -> Time {
        self.started.unwrap_or(self.formed)
    }

    pub fn length(&self) -> Duration {
        self.over().since(self.began())
    }

    fn is_at(&self, place: &Place) -> bool {
        match (&self.place, place) {
            (Place { pod: Some(a), .. }, Place { pod: Some(b), .. }) => a == b,
            (a, b) => a.address.is_none() || b.address.is_none() || a.address == b.address,
        }
    }

    fn learn(&mut self, place: &Place) {
        let Place { pod, address } = &mut self.place;
        *pod = pod.take().or_else(|| place.pod.clone());
        *address = address.take().or_else(|| place.address.clone());
    }

    fn fail(&mut self, mut new: Box<Failure>) {
        let Some(old) = &mut self.failure else {
            self.failure = Some(new);
            return;
        };
        // A silence is dated back, but seats may have heard nothing because another was cut off.
        if new.noticed < old.noticed {
            std::mem::swap(old, &mut new);
        }
        if old.frames.is_empty() {
            old.frames = new.frames;
        }
    }

    /// A seat that never really got back was lost when its socket was, however often it tried.
    fn date_back(&mut self, player: PlayerId, failure: &mut Failure) {
        while let Some(last) = self.moves.iter().rposition(|step| step.player == player) {
            let lasted = if failure.is_timeout() {
                failure.heard
            } else {
                failure.at
            };
            if self.moves[last].back + TOGETHER < lasted {
                failure.moved_to = Some((self.moves[last].place.clone(), self.moves[last].back));
                return;
            }
            let Move { cut, why, .. } = self.moves.remove(last);
            (failure.at, failure.heard) = (cut, failure.heard.min(cut));
            failure.end = SeatEnd::Disconnected(why);
        }
    }

    fn absorb(&mut self, part: Self) {
        self.formed = self.formed.min(part.formed);
        self.ended = self.ended.max(part.ended);
        self.seats += part.seats;
        self.results += part.results;
        self.last_result = self.last_result.max(part.last_result);
        self.resumed = self.resumed.into_iter().chain(part.resumed).min();
        self.moves.extend(part.moves);
        self.shards |= part.shards;
        self.unknown = self.unknown.into_iter().chain(part.unknown).min();
        self.client_failed = self
            .client_failed
            .into_iter()
            .chain(part.client_failed)
            .min();
        if let Some(failure) = part.failure {
            // The pod that failed a seat is the one to ask about.
            if self
                .failure
                .as_ref()
                .is_none_or(|old| failure.noticed < old.noticed)
            {
                (self.place, self.placed) = (part.place, part.placed);
            }
            self.fail(failure);
        }
    }
}

struct Open {
    game: Match,
    /// Seats that have not ended.
    live: u32,
    /// While it lacks seats: the players who have had their result.
    finished: Vec<PlayerId>,
}

impl Open {
    /// A room keeps its id from round to round, so one that has given results takes only a seat
    /// that is slow to report the same start.
    fn takes_seat(&self, player: PlayerId, place: &Place, at: Time) -> bool {
        let game = &self.game;
        let is_slow = at < game.ended + TOGETHER
            && at < game.began() + 2 * TOGETHER
            && !self.finished.contains(&player);
        game.is_at(place) && (game.results == 0 || is_slow)
    }
}

type Key = u64;

pub struct Ledger {
    seats: u32,
    fewest_seats: u32,
    open: HashMap<Key, Open>,
    next_key: Key,
    /// The open matches that lack seats.
    short: HashMap<MatchId, Vec<Key>>,
    /// Those of them that have no live seat, by when that came about.
    lingering: VecDeque<(Time, Key)>,
    players: HashMap<PlayerId, (Key, ShardId)>,
    closed: Vec<Match>,
    /// Matches so far in which the server failed a seat before we did.
    pub failing: u64,
    /// Matches with a seat that has not ended.
    pub live: u64,
    /// When the youngest of the matches that have started was formed.
    pub newest_started: Time,
}

impl Ledger {
    pub fn new(plan: &Plan) -> Self {
        Self {
            seats: plan.seats.max(1),
            fewest_seats: plan.fewest_seats(),
            open: HashMap::new(),
            next_key: 0,
            short: HashMap::new(),
            lingering: VecDeque::new(),
            players: HashMap::new(),
            closed: Vec::new(),
            failing: 0,
            live: 0,
            newest_started: Time::ZERO,
        }
    }

    pub fn seated(&self) -> u64 {
        self.players.len() as u64
    }

    /// Takes the matches that have ended since the last call.
    pub fn closed(&mut self) -> std::vec::Drain<'_, Match> {
        self.closed.drain(..)
    }

    pub fn observe(&mut self, record: &Record) {
        let (at, shard) = (record.at, record.shard.unwrap_or(ShardId(0)));
        self.expire(at);
        match &record.event {
            Event::Assigned { player, id, place } => {
                self.join(*player, shard, id, place, at, at);
            }
            Event::Started {
                player,
                id,
                place,
                dialled,
            } => {
                let key = match self.players.get(player) {
                    Some(&(key, _)) if self.awaits_start(key, id, at) => key,
                    _ => self.join(*player, shard, id, place, at, *dialled),
                };
                if let Some(Open { game, .. }) = self.open.get_mut(&key) {
                    game.started.get_or_insert(at);
                    self.newest_started = self.newest_started.max(game.formed);
                    game.learn(place);
                }
            }
            Event::SeatEnded {
                player,
                end,
                heard,
                frames,
            } => {
                let failure = (*end != SeatEnd::Result).then(|| Failure {
                    at: if *end == SeatEnd::Silent { *heard } else { at },
                    heard: *heard,
                    noticed: at,
                    end: end.clone(),
                    frames: frames.clone(),
                    moved_to: None,
                });
                self.end(*player, at, failure);
            }
            Event::Reconnected {
                player, why, from, ..
            }
            | Event::ResumeFailed { player, why, from } => {
                let Some(game) = self.match_of(*player) else {
                    return;
                };
                // A failed resume is a move that is over at once, and the seat's end takes it back.
                let mut place = Place::default();
                if let Event::Reconnected { place: reached, .. } = &record.event {
                    game.resumed.get_or_insert(*from);
                    place.clone_from(reached);
                }
                game.moves.push(Move {
                    player: *player,
                    cut: *from,
                    why: why.clone(),
                    back: at,
                    place,
                });
            }
            Event::ClientFailed { player, from, .. } => {
                if let Some(game) = self.match_of(*player) {
                    game.client_failed = game.client_failed.into_iter().chain([*from]).min();
                }
            }
            Event::ShardEnded => self.abandon(&[shard], at),
            _ => {}
        }
    }

    fn match_of(&mut self, player: PlayerId) -> Option<&mut Match> {
        Some(&mut self.open.get_mut(&self.players.get(&player)?.0)?.game)
    }

    /// Where a seated player is playing, and since when.
    pub fn whereabouts(&self, player: PlayerId) -> Option<(&Place, Time)> {
        let game = &self.open.get(&self.players.get(&player)?.0)?.game;
        let moved = game.moves.iter().rfind(|step| step.player == player);
        Some(moved.map_or((&game.place, game.formed), |step| (&step.place, step.back)))
    }

    /// A player's match is on a socket that it kept from before, so it was placed as it formed.
    pub fn kept_socket(&mut self, player: PlayerId, rematch: Option<Rematch>) {
        if let Some(game) = self.match_of(player) {
            game.placed = game.placed.max(game.formed);
            game.rematch = game.rematch.or(rematch);
        }
    }

    /// A start belongs to the seat that its player holds, unless that match is plainly another.
    fn awaits_start(&self, key: Key, id: &MatchId, at: Time) -> bool {
        self.open.get(&key).is_some_and(|Open { game, .. }| {
            let over = game.results > 0 && game.ended + TOGETHER < at;
            !over && (game.id == *id || game.started.is_none_or(|t| at < t + TOGETHER))
        })
    }

    /// Ends as unknown the seats of shards that will say no more.
    pub fn abandon(&mut self, shards: &[ShardId], at: Time) {
        let theirs = self.players.iter().filter(|(_, (_, s))| shards.contains(s));
        let mut players: Vec<_> = theirs.map(|(player, _)| *player).collect();
        players.sort_unstable();
        for player in players {
            self.end_unseen(player, at);
        }
    }

    /// Closes every match that is still open.
    pub fn finish(&mut self, at: Time) {
        let shards: Vec<_> = self.players.values().map(|(_, shard)| *shard).collect();
        self.abandon(&shards, at);
        self.expire(Time::NEVER);
    }

    fn join(
        &mut self,
        player: PlayerId,
        shard: ShardId,
        id: &MatchId,
        place: &Place,
        at: Time,
        placed: Time,
    ) -> Key {
        self.end_unseen(player, at);
        let takes_seats = |key: &Key| self.open[key].takes_seat(player, place, at);
        let short = self.short.entry(id.clone()).or_default();
        let key = short.iter().copied().rfind(takes_seats).unwrap_or_else(|| {
            self.next_key += 1;
            short.push(self.next_key);
            self.next_key
        });
        let open = self.open.entry(key).or_insert_with(|| Open {
            game: Match::new(id.clone(), place.clone(), at),
            live: 0,
            finished: Vec::new(),
        });
        self.live += u64::from(open.live == 0);
        open.live += 1;
        open.game.seats += 1;
        open.game.shards |= shard_bit(shard);
        open.game.placed = open.game.placed.max(placed);
        open.game.learn(place);
        if open.game.seats == self.seats {
            self.no_longer_short(id, key);
        }
        self.players.insert(player, (key, shard));
        key
    }

    fn no_longer_short(&mut self, id: &MatchId, key: Key) {
        if let Entry::Occupied(mut keys) = self.short.entry(id.clone()) {
            keys.get_mut().retain(|short| *short != key);
            if keys.get().is_empty() {
                keys.remove();
            }
        }
    }

    fn end_unseen(&mut self, player: PlayerId, at: Time) {
        let failure = Failure {
            at,
            heard: at,
            noticed: at,
            end: SeatEnd::Unknown(String::new()),
            frames: Vec::new(),
            moved_to: None,
        };
        self.end(player, at, Some(failure));
    }

    fn end(&mut self, player: PlayerId, at: Time, failure: Option<Failure>) {
        let Some(Entry::Occupied(mut entry)) =
            (self.players.remove(&player)).map(|(key, _)| self.open.entry(key))
        else {
            return;
        };
        let Open {
            game,
            live,
            finished,
        } = entry.get_mut();
        game.ended = game.ended.max(at);
        match failure {
            None => {
                game.results += 1;
                finished.extend((game.seats < self.seats).then_some(player));
                game.last_result = game.last_result.max(Some(at));
            }
            Some(failure) if matches!(failure.end, SeatEnd::Unknown(_)) => {
                game.unknown.get_or_insert(at);
            }
            Some(mut failure) => {
                game.date_back(player, &mut failure);
                self.failing += u64::from(
                    game.failure.is_none() && game.unknown.or(game.client_failed).is_none(),
                );
                game.fail(Box::new(failure));
            }
        }
        *live -= 1;
        if *live == 0 {
            self.live -= 1;
            if game.seats == self.seats {
                self.closed.push(entry.remove().game);
            } else {
                self.lingering.push_back((at, *entry.key()));
            }
        }
    }

    fn expire(&mut self, now: Time) {
        let due = |(since, _): &mut (Time, Key)| now == Time::NEVER || *since + LINGER < now;
        while let Some((_, key)) = self.lingering.pop_front_if(due) {
            if let Some(mut game) = self.take_idle(key) {
                self.gather(&mut game);
                self.closed.push(game);
            }
        }
    }

    fn take_idle(&mut self, key: Key) -> Option<Match> {
        self.open.get(&key).filter(|open| open.live == 0)?;
        let game = self.open.remove(&key)?.game;
        self.no_longer_short(&game.id, key);
        Some(game)
    }

    /// Behind a shared backplane the seats of one match sit on several pods. Parts that have one
    /// id, began together, and make up a match but are not each one, are that match.
    fn gather(&mut self, game: &mut Match) {
        let together = |key: &Key| self.open[key].game.began().distance(game.began()) < TOGETHER;
        let others = self.short.get(&game.id).into_iter().flatten().copied();
        let parts: Vec<Key> = others.filter(together).collect();
        let seats = parts.iter().map(|key| self.open[key].game.seats);
        let idle = parts.iter().all(|key| self.open[key].live == 0);
        let smallest = seats.clone().fold(game.seats, u32::min);
        let whole = (self.fewest_seats..=self.seats).contains(&(game.seats + seats.sum::<u32>()));
        if idle && whole && smallest < self.fewest_seats {
            for part in parts.into_iter().filter_map(|key| self.take_idle(key)) {
                game.absorb(part);
            }
        }
    }
}
