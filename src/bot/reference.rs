//! The bot that plays the reference tier: queue, take the ticket to its pod, race.

use std::time::Duration;

use smol_str::{SmolStr, ToSmolStr};

use super::{Action, Bot, End, Error, Factory, Input, SocketId, Spec};
use crate::history::{Disconnect, MatchId, PlayerId, Time};
use crate::net::{Dial, Frame};
use crate::protocol::{
    self, ClientFrame, DEFAULT_REGION, FromMatchmaker, Mode, QUEUE_PATH, QueueRequest, ServerFrame,
    ToMatchmaker,
};

const QUEUE: SocketId = SocketId(0);
const GAME: SocketId = SocketId(1);

#[derive(Clone, Copy)]
pub struct RacerFactory {
    mode: Mode,
    join_delay: Duration,
}

impl RacerFactory {
    pub fn new(spec: &Spec, join_delay: Duration) -> Result<Self, Error> {
        let mode = Mode::new(spec.seats as usize, spec.length, spec.input_hz);
        let mode = mode.map_err(|error| Error(format!("for the reference bot, {error}")))?;
        Ok(Self { mode, join_delay })
    }
}

impl Factory for RacerFactory {
    fn bot(&self, player: PlayerId, url: &str) -> Result<Box<dyn Bot>, Error> {
        let has_path = (url.split_once("://")).is_some_and(|(_, rest)| rest.contains('/'));
        let path = if has_path { "" } else { QUEUE_PATH };
        Ok(Box::new(Racer {
            player,
            settings: *self,
            url: [url, path].concat(),
            ticket: SmolStr::default(),
            in_queue: false,
        }))
    }
}

struct Racer {
    player: PlayerId,
    settings: RacerFactory,
    /// The next URL to dial.
    url: String,
    ticket: SmolStr,
    in_queue: bool,
}

impl Bot for Racer {
    fn handle(&mut self, now: Time, input: Input, actions: &mut Vec<Action>) -> Result<(), Error> {
        let action = match input {
            Input::InputDue { seq } => {
                let throttle = 50 + (self.player.0.wrapping_add(seq) % 51) as u8;
                let frame = protocol::Input { seq, throttle };
                let mut text = String::with_capacity(64);
                let _ = std::fmt::Write::write_fmt(&mut text, format_args!("{frame}"));
                Action::Send(GAME, Frame::Text(text))
            }
            Input::Message(socket, frame) => {
                let handled = match socket {
                    GAME => on_game_frame(frame.bytes(), actions),
                    _ => self.on_matchmaker_frame(now, frame.bytes(), actions),
                };
                let Err(error) = handled else { return Ok(()) };
                fail(Disconnect::Protocol(error.to_string()))
            }
            Input::Begin => self.connect(QUEUE),
            Input::Woke => self.connect(GAME),
            Input::Opened(QUEUE, _) => {
                self.in_queue = true;
                send(QUEUE, &ToMatchmaker::Queue(self.request()))
            }
            Input::Opened(..) => {
                let ticket = std::mem::take(&mut self.ticket);
                send(GAME, &ClientFrame::Join { ticket })
            }
            Input::Closed(_, why) => fail(why),
            Input::Leave if self.in_queue => send(QUEUE, &ToMatchmaker::Cancel),
            Input::Leave => Action::End(End::Left),
            Input::NextMatch { again: false } => Action::End(End::Done),
            Input::NextMatch { again: true } | Input::Response(_) => return Ok(()),
        };
        actions.push(action);
        Ok(())
    }
}

impl Racer {
    fn connect(&mut self, socket: SocketId) -> Action {
        let dial = Dial {
            url: std::mem::take(&mut self.url),
            ..Dial::default()
        };
        Action::Connect(socket, Box::new(dial))
    }

    /// Players differ enough to exercise the matchmaker, and little enough that any three can meet.
    fn request(&self) -> QueueRequest {
        QueueRequest {
            player: self.player.0.to_smolstr(),
            party: None,
            region: DEFAULT_REGION.into(),
            latency_ms: 10 + (self.player.0 % 10) as u32,
            rating: 1480 + (self.player.0.wrapping_mul(7) % 40) as u32,
            mode: self.settings.mode,
        }
    }

    fn on_matchmaker_frame(
        &mut self,
        now: Time,
        frame: &[u8],
        actions: &mut Vec<Action>,
    ) -> Result<(), protocol::FrameError> {
        let action = match serde_json::from_slice(frame)? {
            FromMatchmaker::Queued => Action::Queued,
            FromMatchmaker::Cancelled => Action::End(End::Left),
            FromMatchmaker::Refused { reason } => fail(Disconnect::TurnedAway(reason)),
            FromMatchmaker::Assigned(seat) => {
                (self.url, self.ticket, self.in_queue) = (seat.url, seat.ticket, false);
                let (id, pod) = (MatchId(seat.match_id), Some(seat.pod));
                actions.extend([Action::Assigned { id, pod }, Action::Close(QUEUE)]);
                Action::WakeAt(now + self.settings.join_delay)
            }
        };
        actions.push(action);
        Ok(())
    }
}

fn on_game_frame(frame: &[u8], actions: &mut Vec<Action>) -> Result<(), protocol::FrameError> {
    match ServerFrame::decode(frame)? {
        ServerFrame::Ack { seq } => actions.push(Action::Acked { seq }),
        ServerFrame::State { .. } => {}
        ServerFrame::Start { match_id, pod, .. } => {
            let (id, pod, socket) = (MatchId(match_id), Some(pod), GAME);
            actions.push(Action::Started { id, pod, socket });
            actions.push(Action::Pace { acknowledged: true });
        }
        ServerFrame::Result { rematch: true, .. } => actions.push(Action::NextMatch),
        ServerFrame::Result { .. } => actions.push(Action::End(End::Result { aborted: false })),
    }
    Ok(())
}

fn fail(why: Disconnect) -> Action {
    Action::End(End::Failed(why))
}

fn send(socket: SocketId, frame: &impl serde::Serialize) -> Action {
    let text = serde_json::to_string(frame).expect("frames are plain data");
    Action::Send(socket, Frame::Text(text))
}
