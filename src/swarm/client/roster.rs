//! The players of one client process: turns what it reports into their seats' events.
//!
//! Only the client's own word ends a match as complete or lost. When it crashes, hangs or is
//! starved, a `ClientFailed` event says since when it cannot be trusted, and the judge leaves the
//! match unknown.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use smol_str::SmolStr;

use crate::bot::End;
use crate::bot::client::{News, Report};
use crate::history::{Disconnect, Event, MatchId, Place, PlayerId, Time, Trace};
use crate::process::supervisor::TAIL_CHARS;
use crate::scenario::MOST_PLAYERS_A_PROCESS;
use crate::swarm::endpoints::Endpoint;
use crate::swarm::seat::Seat;
use crate::swarm::shard::Shard;
use crate::text::seconds;

/// A client says `heard` about once a second, so after this long it has stopped hearing.
const QUIET: Duration = Duration::from_secs(2);
/// A `failed` this soon after a match's end is that match's connection closing.
const PARTING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Between attempts, or before the first.
    Idle,
    Queued,
    Assigned,
    Playing {
        since: Time,
    },
    /// It is not to play again in this process.
    Home,
}

struct Player {
    seat: Seat,
    stage: Stage,
    label: Option<String>,
    game: Option<MatchId>,
    /// When it last ended an attempt, in this process.
    ended: Option<Time>,
    /// The earliest that it can have dialled its connection.
    dialled: Time,
    /// When the client last said anything of it.
    heard: Time,
    /// Whether the client says `heard` in this match.
    hears: bool,
    /// Whether it has kept its last match's connection.
    stayed: bool,
    /// Until then, one `failed` belongs to the attempt that has ended.
    parting: Time,
    /// Whether it is in `Roster::idle`.
    listed: bool,
}

impl Player {
    fn is_active(&self) -> bool {
        !matches!(self.stage, Stage::Idle | Stage::Home)
    }
}

/// What holds for one process only.
#[derive(Default)]
pub struct Life {
    pub url: String,
    /// That of the URL, if it leads straight to a pod.
    pub address: Option<SmolStr>,
    /// The players that it was asked to play.
    pub count: u64,
    pub began: Time,
    /// Whether the load still has a place for it, as it is.
    pub wanted: bool,
    /// When it last began or ended an attempt.
    pub progress: Option<Time>,
    pub says_queued: bool,
    /// Whether it goes on to another match by itself.
    pub loops: bool,
    pub got_result: bool,
    pub failed: bool,
    /// Whether we have given up on one of its players, which it may not know.
    pub abandoned: bool,
    /// A clone of the URL for each player who has yet to be seated, so that rooms fill.
    pub lobby: Vec<Endpoint>,
}

pub struct Roster<'a> {
    shard: &'a Shard,
    first: PlayerId,
    /// The players that a process is given at most, and the distance to the next free block of ids.
    block: (u64, u64),
    players: Vec<Player>,
    labels: HashMap<String, usize>,
    /// Players whose seats a new label may take.
    idle: VecDeque<usize>,
    pub life: Life,
}

/// Clients that are dropped in a match, when the run is aborted, leave that match unknown.
impl Drop for Roster<'_> {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl<'a> Roster<'a> {
    pub fn new(shard: &'a Shard, first: PlayerId, per_process: u64, all_players: u64) -> Self {
        Self {
            shard,
            first,
            block: (per_process, all_players.next_multiple_of(per_process)),
            players: Vec::new(),
            labels: HashMap::new(),
            idle: VecDeque::new(),
            life: Life::default(),
        }
    }

    /// Takes on a new process. The seats stay, so that an outage lasts across a restart.
    pub fn restart(&mut self, life: Life) {
        self.labels.clear();
        self.life = life;
        self.resize(self.life.count as usize);
        self.idle = (0..self.players.len()).collect();
        for player in &mut self.players {
            (player.stage, player.label, player.listed) = (Stage::Idle, None, true);
            (player.game, player.ended, player.parting) = (None, None, Time::ZERO);
            player.dialled = self.life.began;
        }
    }

    fn resize(&mut self, count: usize) {
        let shard = self.shard;
        shard.now();
        for mut player in self.players.drain(count.min(self.players.len())..) {
            let (meter, end) = (&mut shard.meter(), End::Ours("the run was stopped".into()));
            player.seat.end(end, &shard.rules, meter);
            player.seat.end_outage(meter);
            meter.alive -= 1;
        }
        let (size, stride) = self.block;
        for at in self.players.len() as u64..count as u64 {
            shard.meter().alive += 1;
            self.players.push(Player {
                seat: Seat::new(PlayerId(self.first.0 + at / size * stride + at % size)),
                stage: Stage::Idle,
                label: None,
                game: None,
                ended: None,
                dialled: self.life.began,
                heard: Time::ZERO,
                hears: false,
                stayed: false,
                parting: Time::ZERO,
                listed: false,
            });
        }
    }

    /// Whether anyone waits for a match or is in one.
    pub fn is_active(&self) -> bool {
        self.players.iter().any(|it| it.is_active() || it.stayed)
    }

    pub fn has_match(&self) -> bool {
        self.players.iter().any(|player| player.seat.has_match())
    }

    pub fn is_home(&self) -> bool {
        self.players.iter().all(|it| it.stage == Stage::Home)
    }

    /// Whether its URL no longer leads to a pod that takes players.
    pub fn is_stale(&self) -> bool {
        !self.shard.is_endpoint(&self.life.url)
    }

    /// Fails on a report that no sound client makes.
    pub fn handle(&mut self, Report { player, news }: Report, now: Time) -> Result<(), String> {
        let shard = self.shard;
        if let News::Rtt(rtt) = news {
            let sample = &mut shard.meter().sample;
            sample.rtt.record(rtt);
            sample.inputs_due += 1;
            sample.inputs_sent += 1;
        }
        let begins = matches!(
            news,
            News::Queued | News::Assigned(..) | News::Started(..) | News::Failed(_)
        );
        let at = match (player, &news) {
            (_, News::Figure(figure)) => return shard.record_figure(*figure),
            (Some(label), _) => self.find(label, begins)?,
            (None, _) if self.life.count == 1 => Some(0),
            (None, News::Rtt(_)) => None,
            (None, _) => return Err("with several players to a process, add `player`".into()),
        };
        let Some(at) = at else {
            return Ok(());
        };
        match news {
            News::Queued => {
                self.life.says_queued = true;
                self.leave_match(at, now);
                if self.begin(at, now, now) {
                    let seat = &mut self.players[at].seat;
                    seat.set_admitted(true, &mut shard.meter());
                }
            }
            News::Assigned(id, place) => self.seat(at, id, place, false, now),
            News::Started(id, place) => self.seat(at, id, place, true, now),
            News::Rejoined(place) => self.rejoin(at, place, now),
            News::Result { id, aborted, stay } => {
                let player = &self.players[at];
                if player.stage != Stage::Home && player.game.is_none() && !aborted {
                    return Err("it gave a result before it had a match".into());
                }
                let is_its_own = id.is_none() || id == player.game;
                if player.seat.has_match() && is_its_own && (aborted || self.hear(at, now)) {
                    self.finish(at, aborted, stay, now);
                } else if aborted && self.players[at].stage == Stage::Queued {
                    self.fail(at, "aborted".into(), now);
                }
            }
            News::Failed(why) => self.fail(at, why, now),
            News::Heard => {
                self.hear(at, now);
                self.players[at].hears = true;
            }
            News::Rtt(_) | News::Figure(_) => _ = self.hear(at, now),
        }
        Ok(())
    }

    /// A label keeps its seat until another needs it, so labels may be numbers, names or tickets.
    fn find(&mut self, label: String, begins: bool) -> Result<Option<usize>, String> {
        if let Some(at) = self.labels.get(&label) {
            return Ok(Some(*at));
        } else if !begins {
            return Ok(None);
        }
        let players = &mut self.players;
        let free = std::iter::from_fn(|| self.idle.pop_front()).find(|at| {
            players[*at].listed = false;
            players[*at].stage == Stage::Idle && !players[*at].stayed
        });
        let at = free.unwrap_or(self.players.len());
        if free.is_none() {
            if self.players.iter().any(|it| it.stage == Stage::Home) {
                self.withdraw(0);
                return Ok(None);
            } else if self.shard.rules.arrivals || at as u64 >= MOST_PLAYERS_A_PROCESS {
                return Err(format!("one process may have {at} in play at once"));
            }
            self.resize(at + 1);
        }
        if let Some(old) = self.players[at].label.replace(label.clone()) {
            self.labels.remove(&old);
            self.players[at].parting = Time::ZERO;
        }
        self.labels.insert(label, at);
        Ok(Some(at))
    }

    /// The server knows of a player whom we will not follow.
    fn withdraw(&mut self, at: usize) {
        let player = self.players[at].seat.player();
        self.shard.meter().record(Event::Withdrew { player });
        self.life.loops = true;
    }

    /// Begins an attempt, unless one is under way. False if the player has gone home.
    fn begin(&mut self, at: usize, began: Time, now: Time) -> bool {
        let player = &mut self.players[at];
        if player.stage == Stage::Home {
            self.withdraw(at);
            return false;
        } else if player.stage == Stage::Idle {
            player.seat.begin(began);
            (player.stage, player.seat.known, player.hears) = (Stage::Queued, true, false);
            player.heard = now;
            self.life.loops |= player.ended.is_some();
            self.life.progress = Some(now);
        }
        true
    }

    /// The client has gone on to something else, and never said how the player's match ended.
    fn leave_match(&mut self, at: usize, now: Time) {
        if matches!(self.players[at].stage, Stage::Playing { .. }) {
            let why = "left a match with no `result`, `aborted` or `failed`";
            self.give_up(at, why, now);
        }
    }

    fn seat(&mut self, at: usize, id: MatchId, place: Place, started: bool, now: Time) {
        if self.players[at].game.as_ref() != Some(&id) {
            self.leave_match(at, now);
        }
        let ready = self.players[at].ended.unwrap_or(self.life.began);
        if !self.begin(at, ready, now) {
            return;
        }
        let (shard, place) = (self.shard, self.located(place));
        let player = &mut self.players[at];
        let dialled = started.then_some(player.dialled);
        let meter = &mut shard.meter();
        if player.seat.seated(&id, place, dialled, &shard.rules, meter) {
            (player.game, player.heard, player.stayed) = (Some(id), now, false);
            player.stage = match dialled {
                Some(_) => Stage::Playing { since: now },
                None => Stage::Assigned,
            };
            self.life.lobby.pop();
        }
    }

    fn located(&self, mut place: Place) -> Place {
        let secrets = &self.shard.rules.secrets;
        place.pod = place.pod.map(|pod| secrets.scrub(&pod).as_str().into());
        let address = place.address.map(|address| secrets.scrub(&address).into());
        place.address = address.or_else(|| self.life.address.clone());
        place
    }

    fn rejoin(&mut self, at: usize, place: Place, now: Time) {
        let (shard, place) = (self.shard, self.located(place));
        let player = &mut self.players[at];
        if player.seat.has_match() {
            let from = if player.hears { player.heard } else { now };
            let why = Disconnect::Reported("rejoined".into());
            let meter = &mut shard.meter();
            player.seat.rejoined(from, why, place, &shard.rules, meter);
            player.heard = now;
        }
    }

    /// Notes a sign of the server. False if it came after a silence that has ended the seat.
    fn hear(&mut self, at: usize, now: Time) -> bool {
        let (shard, player) = (self.shard, &mut self.players[at]);
        let silent = shard.meter().postpone(player.heard + shard.rules.silence);
        if player.hears && matches!(player.stage, Stage::Playing { .. }) && silent <= now {
            self.time_out(at, now);
            return false;
        }
        player.heard = now;
        player.seat.heard(now);
        true
    }

    fn finish(&mut self, at: usize, aborted: bool, stay: bool, now: Time) {
        let stays = stay && !aborted && self.life.wanted && !self.plays_once(true);
        if stays {
            let player = self.players[at].seat.player();
            self.shard.meter().record(Event::Stayed { player });
        }
        self.players[at].stayed = stays;
        self.life.got_result |= !aborted;
        self.end(at, End::Result { aborted }, now);
        self.players[at].parting = now + PARTING;
    }

    fn fail(&mut self, at: usize, why: String, now: Time) {
        let (stayed, is_stale) = (self.players[at].stayed, self.is_stale());
        self.end_stay(at, Some(Disconnect::Reported(why.clone())));
        let player = &mut self.players[at];
        let (stage, ready) = (player.stage, player.ended.unwrap_or(self.life.began));
        let is_parting = now <= std::mem::take(&mut player.parting) && stage == Stage::Idle;
        let end = if stage == Stage::Home || is_parting {
            return;
        } else if stayed || (stage == Stage::Idle && is_stale) {
            // A session may end between matches, and a URL that has gone out of date is our doing.
            End::Ours(why)
        } else if player.seat.has_match() && player.hears && player.heard + QUIET < now {
            End::Failed(Disconnect::TimedOut(why))
        } else {
            End::Failed(Disconnect::Reported(why))
        };
        let had_match = player.seat.has_match();
        self.begin(at, ready, now);
        self.players[at].seat.known &= had_match;
        self.end(at, end, now);
        if had_match {
            self.players[at].parting = now + PARTING;
        }
    }

    fn end_stay(&mut self, at: usize, why: Option<Disconnect>) {
        let (shard, Player { seat, stayed, .. }) = (self.shard, &mut self.players[at]);
        if std::mem::take(stayed) {
            let (player, why) = (
                seat.player(),
                why.map(|why| seat.cleaned(why, &shard.rules)),
            );
            shard.meter().record(Event::StayEnded { player, why });
        }
    }

    fn plays_once(&self, got_result: bool) -> bool {
        self.shard.rules.probe || (self.shard.rules.arrivals && got_result)
    }

    fn end(&mut self, at: usize, end: End, now: Time) {
        let (shard, is_stale) = (self.shard, self.is_stale());
        let seat = &mut self.players[at].seat;
        let got_result = seat.end(end, &shard.rules, &mut shard.meter());
        let goes_home = !self.life.wanted || self.plays_once(got_result);
        let player = &mut self.players[at];
        (player.stage, player.ended) = (Stage::Idle, Some(now));
        if !player.stayed {
            player.dialled = now;
        }
        if goes_home || (is_stale && !player.stayed) {
            player.stage = Stage::Home;
        } else if !std::mem::replace(&mut player.listed, true) {
            self.idle.push_back(at);
        }
        self.life.progress = Some(now);
    }

    /// Records that the client, which `did` this, cannot be trusted about a player since it last spoke.
    pub fn blame(&mut self, at: usize, did: &str) -> String {
        let (shard, Player { seat, heard, .. }) = (self.shard, &self.players[at]);
        let why = seat.redaction.scrub(did, &shard.rules.secrets);
        let said = format!("the client {why}");
        let (player, from) = (seat.player(), *heard);
        shard
            .meter()
            .record(Event::ClientFailed { player, why, from });
        self.life.failed = true;
        said
    }

    fn give_up(&mut self, at: usize, did: &str, now: Time) {
        let why = self.blame(at, did);
        self.end(at, End::Ours(why), now);
    }

    /// Leaves every live match unknown, since the client `did` this at some time after `from`.
    pub fn give_up_matches(&mut self, did: &str, from: Time, now: Time) {
        for at in 0..self.players.len() {
            let player = &mut self.players[at];
            if player.seat.has_match() {
                (player.heard, player.parting) = (player.heard.min(from), Time::NEVER);
                self.life.abandoned = true;
                self.give_up(at, did, now);
            }
        }
    }

    /// Ends a seat of which the client says nothing. It may have hung, or its server may be silent.
    fn time_out(&mut self, at: usize, now: Time) {
        let silence = now.since(self.players[at].heard);
        if silence > QUIET {
            let did = format!(
                "said nothing of its match for {}; it hung, or it must print `failed` when its server is silent",
                seconds(silence.as_secs_f64())
            );
            self.blame(at, &did);
        }
        self.abandon(at, now);
    }

    fn abandon(&mut self, at: usize, now: Time) {
        self.end_stay(at, None);
        self.end(at, End::TimedOut, now);
        (self.players[at].parting, self.life.abandoned) = (Time::NEVER, true);
    }

    pub fn keep_deadlines(&mut self, now: Time) {
        let (shard, rules) = (self.shard, &self.shard.rules);
        for at in 0..self.players.len() {
            let player = &mut self.players[at];
            let deadline = match player.stage {
                // The client's own timeout may be longer than ours, and its word is worth the wait.
                Stage::Playing { since } if player.heard + QUIET < now => {
                    (since + rules.overdue()).max(player.heard + rules.silence)
                }
                Stage::Playing { since } => since + rules.overdue(),
                _ => player.seat.deadline(rules, false),
            };
            if now < shard.meter().postpone(deadline) {
                continue;
            } else if player.seat.leave(shard.is_playing() || rules.arrivals, now) {
                self.abandon(at, now);
            } else {
                self.time_out(at, now);
            }
        }
    }

    /// With no pod to send it to, each player is refused.
    pub fn refuse_all(&mut self, why: &str, now: Time) {
        for at in 0..self.players.len() {
            self.begin(at, now, now);
            self.end(at, End::Failed(Disconnect::DialFailed(why.into())), now);
        }
    }

    /// Takes everyone out of the queue, as the process ends. Says whether anyone was in it.
    pub fn dismiss(&mut self, now: Time) -> bool {
        let queued = self.players.iter().any(|it| it.stage == Stage::Queued);
        for at in 0..self.players.len() {
            let stayed = self.players[at].stayed;
            self.end_stay(at, None);
            let player = &self.players[at];
            if player.is_active() {
                self.end(at, End::Ours("the client was stopped".into()), now);
            } else if player.stage == Stage::Idle && (stayed || !self.life.says_queued) {
                let player = player.seat.player();
                self.shard.meter().record(Event::Withdrew { player });
            }
        }
        self.life.lobby = Vec::new();
        queued
    }

    /// Records the last lines of a client that failed.
    pub fn quote(&self, lines: &[String]) {
        let lines = lines.iter().map(|line| self.scrub(line)).collect();
        let player = self.first;
        self.shard
            .meter()
            .record(Event::ClientOutput { player, lines });
    }

    /// Masks the scenario's secrets in a line of output, and whatever looks like a credential.
    pub fn scrub(&self, line: &str) -> String {
        let (redaction, secrets) = (&self.players[0].seat.redaction, &self.shard.rules.secrets);
        match line.char_indices().nth(TAIL_CHARS - 1) {
            Some((end, _)) => redaction.scrub_cut(&line[..end], secrets),
            None => redaction.scrub(line, secrets),
        }
    }

    /// Records a line of output for `probe`.
    pub fn trace(&mut self, line: &str) {
        let (shard, trace) = (self.shard, Trace::Received(line.into()));
        let seat = &mut self.players[0].seat;
        seat.trace(trace, &shard.rules, &mut shard.meter());
    }
}
