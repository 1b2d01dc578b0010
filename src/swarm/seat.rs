//! One player's attempts at a match, as the history will tell them: the deadlines that the server
//! must meet, and the events that say how each attempt went. It never touches a socket or a clock.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use smol_str::format_smolstr;

use super::meter::Meter;
use super::pacing::Pacer;
use super::redaction::Redaction;
use super::rules::Rules;
use crate::bot::End;
use crate::history::{Disconnect, Event, MatchId, Place, PlayerId, SeatEnd, Time, Trace};
use crate::net::Received;

/// How long a server gets to confirm that a player has left its queue.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
/// Text from a server is cut to this many bytes before it is stored.
const LONGEST_TEXT: usize = 256;
const FRAMES_KEPT: usize = 3;
const FRAME_BYTES: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Between attempts.
    Idle,
    Queuing,
    /// The bot has been asked to leave the queue.
    Leaving {
        timed_out: bool,
    },
    Assigned,
    Playing,
    /// The bot has had its last result, and may say goodbye.
    GoingHome,
}

pub struct Seat {
    player: PlayerId,
    stage: Stage,
    /// When the stage began.
    since: Time,
    /// When the attempt began.
    began: Time,
    /// The server's last sign of life, pings included.
    last_packet: Time,
    /// Its last message. A gateway may go on pinging for a server that has died.
    last_message: Time,
    /// Whether the server may know of this attempt, so that walking away could break a match.
    pub known: bool,
    /// Whether the player counts in `Sample::players`.
    admitted: bool,
    /// The failure since which the player has been out of play.
    outage: Option<Time>,
    pub pacer: Pacer,
    pub redaction: Redaction,
    /// A ring of lengths and beginnings.
    frames: [(u8, [u8; FRAME_BYTES]); FRAMES_KEPT],
    next_frame: usize,
}

impl Seat {
    pub fn new(player: PlayerId) -> Self {
        Self {
            player,
            stage: Stage::Idle,
            since: Time::ZERO,
            began: Time::ZERO,
            last_packet: Time::ZERO,
            last_message: Time::ZERO,
            known: false,
            admitted: false,
            outage: None,
            pacer: Pacer::default(),
            redaction: Redaction::default(),
            frames: [(0, [0; FRAME_BYTES]); FRAMES_KEPT],
            next_frame: 0,
        }
    }

    pub fn player(&self) -> PlayerId {
        self.player
    }

    pub fn begin(&mut self, now: Time) {
        *self = Self {
            stage: Stage::Queuing,
            since: now,
            began: now,
            last_packet: now,
            last_message: now,
            admitted: self.admitted,
            outage: self.outage,
            ..Self::new(self.player)
        };
    }

    /// Begins an attempt by a player who has stayed, and so still holds what the server gave it.
    pub fn begin_again(&mut self, now: Time) {
        let redaction = std::mem::take(&mut self.redaction);
        self.begin(now);
        (self.redaction, self.known) = (redaction, true);
    }

    pub fn go_home(&mut self, now: Time) {
        (self.stage, self.since) = (Stage::GoingHome, now);
        self.pacer.stop(now);
    }

    /// Ends the attempt of a player who stayed and has no match yet, with no blame on the server.
    pub fn excuse(&mut self) {
        if self.stage == Stage::Queuing {
            self.stage = Stage::GoingHome;
        }
    }

    pub fn has_match(&self) -> bool {
        matches!(self.stage, Stage::Assigned | Stage::Playing)
    }

    fn is_playing(&self) -> bool {
        self.stage == Stage::Playing
    }

    pub fn heard(&mut self, now: Time) {
        self.pacer.heard_after(now.since(self.last_message));
        self.last_packet = now;
        self.last_message = now;
    }

    /// Before play, the wait for the server begins again with each dial.
    pub fn dialling(&mut self, now: Time) {
        if !self.is_playing() {
            self.heard(now);
        }
    }

    pub fn received(&mut self, received: &Received, now: Time, meter: &mut Meter) {
        let Received::Frame(frame) = received else {
            self.last_packet = now;
            return;
        };
        self.record_gap(now, meter);
        self.heard(now);
        let frame = frame.bytes();
        let kept = &frame[..frame.len().min(FRAME_BYTES)];
        let (length, bytes) = &mut self.frames[self.next_frame];
        *length = kept.len() as u8;
        bytes[..kept.len()].copy_from_slice(kept);
        self.next_frame = (self.next_frame + 1) % FRAMES_KEPT;
    }

    fn record_gap(&self, now: Time, meter: &mut Meter) {
        if self.is_playing() {
            let gap_us = now.0.saturating_sub(self.last_message.0);
            meter.sample.message_gap.record_micros(gap_us, 1);
        }
    }

    /// `listening` says whether the player is waiting on a socket, which must not fall silent.
    pub fn deadline(&self, rules: &Rules, listening: bool) -> Time {
        let silent = self.last_packet + rules.silence;
        match self.stage {
            Stage::Idle => Time::NEVER,
            Stage::Queuing => self.since + rules.queue_timeout,
            Stage::Leaving { .. } | Stage::GoingHome => self.since + LEAVE_TIMEOUT,
            Stage::Assigned if listening => silent.min(self.since + rules.start_timeout()),
            Stage::Assigned => self.since + rules.start_timeout(),
            Stage::Playing => silent.min(self.since + rules.overdue()),
        }
    }

    /// How long an HTTP request may take. Before play it may be a long poll, which the stage's own
    /// deadline ends.
    pub fn answer_timeout(&self, rules: &Rules) -> Duration {
        match self.stage {
            Stage::Playing => rules.silence,
            _ => rules.longest_attempt(),
        }
    }

    /// Starts to leave the queue. False if the player is not simply waiting in one.
    pub fn leave(&mut self, timed_out: bool, now: Time) -> bool {
        let queuing = self.stage == Stage::Queuing;
        if queuing {
            (self.stage, self.since) = (Stage::Leaving { timed_out }, now);
        }
        queuing
    }

    pub fn set_admitted(&mut self, admitted: bool, meter: &mut Meter) {
        meter.sample.players += u64::from(admitted);
        meter.sample.players -= u64::from(self.admitted);
        self.admitted = admitted;
    }

    /// The player has a match, which has started if `dialled` is given. False if that is not news.
    pub fn seated(
        &mut self,
        id: &MatchId,
        place: Place,
        dialled: Option<Time>,
        rules: &Rules,
        meter: &mut Meter,
    ) -> bool {
        let (now, player) = (meter.now(), self.player);
        if self.is_playing() || (self.has_match() && dialled.is_none()) {
            return false;
        }
        if !self.has_match() {
            self.set_admitted(true, meter);
            meter.sample.seated += 1;
            meter.sample.time_to_match.record(now.since(self.began));
        }
        self.since = now;
        self.heard(now);
        let id = stored_id(id, rules);
        if let Some(dialled) = dialled {
            self.stage = Stage::Playing;
            meter.record(Event::Started {
                player,
                id,
                place,
                dialled,
            });
            self.end_outage(meter);
        } else {
            self.stage = Stage::Assigned;
            meter.record(Event::Assigned { player, id, place });
        }
        true
    }

    /// Records how the attempt ended, and says whether the player got a result.
    pub fn end(&mut self, end: End, rules: &Rules, meter: &mut Meter) -> bool {
        let got_result = end == End::Result { aborted: false } || self.stage == Stage::GoingHome;
        if !got_result {
            self.set_admitted(false, meter);
        }
        match self.stage {
            Stage::Idle | Stage::GoingHome => {}
            Stage::Assigned | Stage::Playing => self.end_match(end, rules, meter),
            Stage::Queuing | Stage::Leaving { .. } => self.end_queuing(end, rules, meter),
        }
        self.stage = Stage::Idle;
        got_result
    }

    fn end_queuing(&mut self, end: End, rules: &Rules, meter: &mut Meter) {
        let player = self.player;
        if self.known && matches!(end, End::Done | End::TimedOut | End::Ours(_)) {
            meter.record(Event::Withdrew { player });
        }
        let why = match (self.stage, end) {
            (Stage::Leaving { timed_out: false }, _) | (_, End::Ours(_)) => return,
            (Stage::Leaving { .. }, _) => Disconnect::TimedOut("waiting for a match".into()),
            (_, End::Failed(why)) => self.cleaned(why, rules),
            _ => Disconnect::Protocol("the bot stopped before it had a match".into()),
        };
        meter.record(Event::Refused { player, why });
        self.outage.get_or_insert(meter.now());
    }

    fn end_match(&mut self, end: End, rules: &Rules, meter: &mut Meter) {
        let silent = self.last_packet + rules.silence <= meter.now();
        let end = match end {
            End::Result { aborted: false } => SeatEnd::Result,
            End::Result { aborted: true } => SeatEnd::Aborted,
            End::Failed(why) => SeatEnd::Disconnected(self.cleaned(why, rules)),
            End::Left | End::Done => SeatEnd::Unfinished,
            End::Ours(why) => SeatEnd::Unknown(why),
            End::TimedOut if silent => SeatEnd::Silent,
            End::TimedOut if self.is_playing() => SeatEnd::Overdue,
            End::TimedOut => {
                SeatEnd::Disconnected(Disconnect::TimedOut("waiting for the start".into()))
            }
        };
        meter.sample.seated -= 1;
        let with_result = matches!(end, SeatEnd::Result | SeatEnd::Aborted);
        self.pacer.end(with_result, rules.bot.length, meter);
        // A seat that ends by waiting has been out of play since it last heard anything.
        let quiet_since = match end {
            SeatEnd::Silent => Some(self.last_packet),
            SeatEnd::Overdue | SeatEnd::Disconnected(Disconnect::TimedOut(_)) => {
                Some(self.last_message)
            }
            _ => None,
        };
        if quiet_since.is_some() {
            self.record_gap(meter.now(), meter);
        }
        let mut frames = Vec::new();
        if !matches!(end, SeatEnd::Result | SeatEnd::Unknown(_)) {
            self.outage
                .get_or_insert(quiet_since.unwrap_or(meter.now()));
            if meter.keeps_frames() {
                frames = self.last_frames(rules);
            }
        }
        meter.record(Event::SeatEnded {
            player: self.player,
            end,
            heard: quiet_since.unwrap_or(self.last_packet),
            frames,
        });
    }

    fn last_frames(&self, rules: &Rules) -> Vec<String> {
        let oldest_first = self.frames.iter().cycle().skip(self.next_frame);
        let shown = |(length, bytes): &(u8, [u8; FRAME_BYTES])| {
            let text = String::from_utf8_lossy(&bytes[..usize::from(*length)]);
            match usize::from(*length) {
                0 => None,
                FRAME_BYTES => Some(self.redaction.scrub_cut(&text, &rules.secrets)),
                _ => Some(self.redaction.scrub(&text, &rules.secrets)),
            }
        };
        oldest_first.take(FRAMES_KEPT).filter_map(shown).collect()
    }

    /// `why` as it may be stored: short, and with no secret in it.
    pub fn cleaned(&self, mut why: Disconnect, rules: &Rules) -> Disconnect {
        match &mut why {
            Disconnect::Close { reason: text, .. }
            | Disconnect::DialFailed(text)
            | Disconnect::TurnedAway(text)
            | Disconnect::Reported(text)
            | Disconnect::TimedOut(text)
            | Disconnect::Protocol(text) => {
                *text = short(self.redaction.scrub(text, &rules.secrets))
            }
            Disconnect::Fin
            | Disconnect::Reset
            | Disconnect::Ended(_)
            | Disconnect::Rejected(_) => {}
        }
        why
    }

    /// The player is back in its match after losing its socket at `from`.
    pub fn rejoined(
        &mut self,
        from: Time,
        why: Disconnect,
        place: Place,
        rules: &Rules,
        meter: &mut Meter,
    ) {
        let (player, why) = (self.player, self.cleaned(why, rules));
        self.heard(meter.now());
        meter.record(Event::Reconnected {
            player,
            why,
            from,
            place,
        });
        meter.record(Event::Outage { player, from });
    }

    /// The player lost its socket at `from`, and has stopped trying to get back.
    pub fn resume_failed(&mut self, from: Time, why: Disconnect, rules: &Rules, meter: &mut Meter) {
        let (player, why) = (self.player, self.cleaned(why, rules));
        self.outage.get_or_insert(from);
        meter.record(Event::ResumeFailed { player, why, from });
    }

    /// Records a line for `probe`, with no secret in it.
    pub fn trace(&mut self, mut trace: Trace, rules: &Rules, meter: &mut Meter) {
        let (Trace::Sent(text)
        | Trace::Received(text)
        | Trace::Bytes(text)
        | Trace::Note(text)
        | Trace::Stalled(text)) = &mut trace;
        self.redaction.learn(text);
        *text = self.redaction.scrub(text, &rules.secrets);
        let player = self.player;
        meter.record(Event::Trace { player, trace });
    }

    pub fn end_outage(&mut self, meter: &mut Meter) {
        if let Some(from) = self.outage.take() {
            let player = self.player;
            meter.record(Event::Outage { player, from });
        }
    }
}

fn short(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(LONGEST_TEXT));
    text
}

/// Ids that differ must still differ once they are masked or cut, or two matches would become one.
fn stored_id(id: &MatchId, rules: &Rules) -> MatchId {
    let text = short(rules.secrets.scrub(&id.0));
    if text == id.0 {
        return id.clone();
    }
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(id);
    MatchId(format_smolstr!("{text}#{:08x}", digest as u32))
}
