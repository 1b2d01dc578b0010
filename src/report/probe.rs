//! One match as a timeline, and what to make of how it went.

use std::collections::BTreeMap;

use super::frames::FrameView;
use crate::history::{
    Disconnect, Event, Latencies, MatchId, PlayerId, Record, RunEnd, Sample, SeatEnd, Stat, Time,
    Trace,
};
use crate::scenario::Match;
use crate::text::{clip, counted, millis, plain, seconds, spelled_out};
use crate::verdict::{Checked, Judgement};

/// Enough to read a message's fields, and little enough to scroll past a map or an asset.
const LONGEST_FRAME: usize = 2000;

#[derive(Default)]
struct Seat {
    id: Option<MatchId>,
    started: Option<Time>,
    /// What the bot was waiting for when it could go no further.
    stalled: Option<String>,
    /// How long it played, or why it got no result.
    end: Option<Result<f64, String>>,
}

pub struct Probe {
    rules: Match,
    pub view: FrameView,
    first: Option<Time>,
    seats: BTreeMap<PlayerId, Seat>,
    sample: Sample,
    refused: bool,
    /// What to check in the scenario, if a seat ran into one of its deadlines.
    advice: Option<&'static str>,
    interrupted: bool,
    left_open: bool,
    would_compress: bool,
    /// Whether the player is the user's own client.
    pub is_client: bool,
}

impl Probe {
    pub fn new(rules: &Match, view: FrameView) -> Self {
        Self {
            rules: rules.clone(),
            view,
            first: None,
            seats: BTreeMap::new(),
            sample: Sample::default(),
            refused: false,
            advice: None,
            interrupted: false,
            left_open: false,
            would_compress: false,
            is_client: false,
        }
    }

    /// The record's line of the timeline, if it has one.
    pub fn observe(&mut self, record: &Record) -> Option<String> {
        if let Event::Trace {
            trace: Trace::Bytes(bytes),
            ..
        } = &record.event
        {
            return self.view.dump(bytes);
        }
        let (player, mark, text) = self.follow(record)?;
        let since = record.at.since(*self.first.get_or_insert(record.at));
        let text = spelled_out(&clip(text.trim_end(), LONGEST_FRAME));
        Some(format!(
            "{:8.3}  seat {}  {mark} {text}",
            since.as_secs_f64(),
            player.0 + 1
        ))
    }

    fn follow(&mut self, record: &Record) -> Option<(PlayerId, char, String)> {
        let (player, note) = match &record.event {
            Event::Trace { player, trace } => {
                let shown = match trace {
                    Trace::Sent(text) | Trace::Received(text) => {
                        self.view.shows_frame(*player, text)
                    }
                    _ => self.view.shows_seat(*player),
                };
                let seat = self.seats.entry(*player).or_default();
                return match trace {
                    Trace::Sent(text) => shown.then(|| (*player, '>', text.clone())),
                    Trace::Received(text) => shown.then(|| (*player, '<', text.clone())),
                    Trace::Note(text) => shown.then(|| (*player, '*', text.clone())),
                    Trace::Bytes(_) => None,
                    Trace::Stalled(what) => {
                        seat.stalled = Some(what.clone());
                        None
                    }
                };
            }
            Event::Assigned { player, id, .. } => {
                self.seats.entry(*player).or_default().id = Some(id.clone());
                (player, format!("assigned to match {}", id.0))
            }
            Event::Started { player, id, .. } => {
                let seat = self.seats.entry(*player).or_default();
                (seat.id, seat.started) = (Some(id.clone()), Some(record.at));
                (player, format!("started match {}", id.0))
            }
            Event::Reconnected { player, from, .. } => {
                let gap = millis(record.at.since(*from).as_secs_f64() * 1000.0);
                (player, format!("rejoined after {gap}"))
            }
            Event::SeatEnded { player, end, .. } => {
                let seat = self.seats.entry(*player).or_default();
                let played = record.at.since(seat.started.unwrap_or(record.at));
                let (outcome, note) = match end {
                    SeatEnd::Result => (Ok(played.as_secs_f64()), end.to_string()),
                    SeatEnd::Unknown(_) => (Err(end.to_string()), format!("unknown: {end}")),
                    _ => (Err(end.to_string()), format!("lost: {end}")),
                };
                seat.end = Some(outcome);
                if *end == SeatEnd::Overdue {
                    self.advice = Some("If matches do last this long, raise match.length.");
                }
                (player, note)
            }
            Event::Refused { player, why } => {
                self.seats.entry(*player).or_default().end = Some(Err(why.to_string()));
                self.refused = true;
                if matches!(why, Disconnect::TimedOut(_)) {
                    self.advice = Some(
                        "If a match needs more players, raise match.seats. If a load balancer spreads them over \
                         several pods, send more with --players.",
                    );
                }
                (player, format!("refused: {why}"))
            }
            Event::ClientFailed { player, why, .. } => (player, format!("the client {why}")),
            Event::LeftOpen { .. } => {
                self.left_open = true;
                return None;
            }
            Event::WouldCompress => {
                self.would_compress = true;
                return None;
            }
            Event::Sample(sample) => {
                self.sample.merge(sample);
                return None;
            }
            Event::RunEnded(end) => {
                self.interrupted = *end == RunEnd::Interrupted;
                return None;
            }
            _ => return None,
        };
        Some((*player, '*', note))
    }

    /// Whether there is no more to learn. A match cannot form without a player that was refused.
    pub fn is_over(&self) -> bool {
        let ended = self.seats.values().filter(|seat| seat.end.is_some());
        let is_playing = |seat: &Seat| seat.id.is_some() && seat.end.is_none();
        let ended = ended.count();
        self.refused
            || ended >= self.rules.seats as usize
            || (ended >= self.rules.min_seats as usize && !self.seats.values().any(is_playing))
    }

    pub fn was_interrupted(&self) -> bool {
        self.interrupted
    }

    /// Whether the match was completed, and a few lines that say so or say what went wrong.
    pub fn conclusion(&self) -> (bool, String) {
        let ends = self.seats.values().filter_map(|seat| seat.end.as_ref());
        let played: Vec<f64> = ends.flatten().copied().collect();
        let is_lost = |seat: &Seat| seat.id.is_some() && !matches!(seat.end, Some(Ok(_)));
        if played.len() < self.rules.min_seats as usize || self.seats.values().any(is_lost) {
            return (false, self.failures().join("\n"));
        }
        let mut ids = BTreeMap::<_, u32>::new();
        for id in self.seats.values().flat_map(|seat| &seat.id) {
            *ids.entry(id).or_default() += 1;
        }
        // Several rooms may have one id.
        let fills_rooms =
            |seats: &u32| seats.div_ceil(self.rules.seats) * self.rules.min_seats <= *seats;
        if !ids.values().all(fills_rooms) && !self.rules.shared {
            return (
                false,
                format!(
                    "Not completed: the {} seats named {} different matches.\n\
                 Give bot.started the id that a match's players share, and set match.seats to their \
                 number, or to {{min, max}}. If other people play on this server too, set match.shared.",
                    played.len(),
                    ids.len()
                ),
            );
        }
        let longest = played.iter().copied().fold(0.0, f64::max);
        if longest < self.rules.min_length.0.as_secs_f64() {
            let (longest, least) = (seconds(longest), self.rules.min_length);
            return (
                false,
                format!(
                    "Not completed: the result came after {longest}, and match.min_length is {least}."
                ),
            );
        }
        let mut lines = vec![format!(
            "Completed: {} had the result after {}.",
            counted(played.len() as u64, "seat"),
            seconds(longest)
        )];
        lines.push(match self.sample.rtt.stat(Stat::P50) {
            Some(_) if self.sample.inputs_unanswered + self.sample.udp_lost > self.sample.rtt.count() => {
                "Most inputs went unanswered. Check `ack` in ws:pace.".into()
            }
            Some(ms) => {
                let inputs = counted(self.sample.inputs_sent, "input");
                format!("{inputs} sent, with a median RTT of {}.", millis(ms))
            }
            None if self.is_client => "The client printed no `rtt` event, so a run will have no RTT.".into(),
            None if !self.sample.times_inputs() && self.has_measures() => "No input is timed, so a run will have the bot's own measures and no RTT.".into(),
            None if !self.sample.times_inputs() => "No input is timed, so a run will have no RTT. Give ws:pace an `ack`, or time moves with bot.measure.".into(),
            None => "No input was acknowledged, so a run will have no RTT. Check `ack` in ws:pace.".into(),
        });
        if longest > self.rules.length.0.as_secs_f64() * 1.1 + 0.5 {
            let length = self.rules.length;
            lines.push(format!(
                "match.length is {length}: raise it to the longest that a match lasts."
            ));
        }
        if self.would_compress {
            lines.push(
                "The server takes permessage-deflate, which browsers offer. A run offers it only with \
                 `deflate = true` in bot.connect, and a ceiling found without it may be too high."
                    .into(),
            );
        }
        if self.left_open {
            lines.push(
                "The server left the socket open after the result, and the bot left at once, so players \
                 who stay were not tested. Keep them with bot.next_match()."
                    .into(),
            );
        }
        (true, lines.join("\n"))
    }

    /// Whether the bot timed anything but its HTTP steps, which are measures too.
    fn has_measures(&self) -> bool {
        let timed: u64 = self.sample.measures.values().map(Latencies::count).sum();
        timed > self.sample.http.count()
    }

    fn failures(&self) -> Vec<String> {
        let mut alike = BTreeMap::<_, Vec<String>>::new();
        for (player, seat) in &self.seats {
            let why = match &seat.end {
                Some(Ok(_)) => continue,
                Some(Err(why)) => why.as_str(),
                None => "was called away",
            };
            let seats = alike
                .entry((seat.end.is_none(), why, &seat.stalled))
                .or_default();
            seats.push((player.0 + 1).to_string());
        }
        let mut lines = vec!["Not completed.".to_owned()];
        for ((_, why, stalled), seats) in alike {
            let noun = if seats.len() == 1 { "Seat" } else { "Seats" };
            lines.push(plain(&format!("{noun} {}: {why}", seats.join(", "))));
            lines.extend(
                stalled
                    .iter()
                    .map(|what| plain(&format!("  stalled waiting for {what}"))),
            );
        }
        lines.extend(self.advice.map(String::from));
        lines
    }
}

/// Whether the bot's checks would let a run pass, and a line for each that failed and for each limit
/// on a name that the bot did not record.
pub fn own_figures(run: &Judgement) -> (bool, Vec<String>) {
    let named = |it: &&Checked| it.name.starts_with("checks.") || it.name.starts_with("measures.");
    // One match is too few to hold to a share, or to a percentile.
    let fails = |it: &Checked| {
        it.unit == "%" && it.limit >= 100.0 && it.measured.is_some_and(|share| share < 100.0)
    };
    let limits = || run.expectations.iter().filter(named);
    let notable = limits().filter(|it| fails(it) || it.measured.is_none());
    (
        !limits().any(fails),
        notable.map(|it| plain(&it.detail) + ".").collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_frame_is_shown_up_to_the_probes_own_limit_and_stays_text() {
        let scenario = crate::scenario::parse("load: {players: 3}", "s", ".".as_ref(), &[]);
        let event = Event::Trace {
            player: PlayerId(0),
            trace: Trace::Received(format!("\x1b{}", "z".repeat(5000))),
        };
        let (at, shard) = (Time::ZERO, None);
        let mut probe = Probe::new(&scenario.unwrap().rules, FrameView::default());
        let line = probe.observe(&Record { at, shard, event }).unwrap();
        assert_eq!(line.matches('z').count(), LONGEST_FRAME - 2);
        assert!(line.ends_with('…') && !line.contains('\x1b'));
    }
}
