//! One run of a script, over one match or several: what the script has said, and what it waits for.
//!
//! The rules that keep a script from claiming a match that it did not see to its end are here.

use std::rc::Rc;

use mlua::{Error, Function, Result};
use smol_str::SmolStr;
use url::Url;

use super::cookies::Cookies;
use super::exchange::Exchange;
use super::socket::{Reaction, Socket};
use crate::bot::codec::{Records, Shape};
use crate::bot::{Action, End, Figure, SocketId};
use crate::history::{Disconnect, MatchId, PlayerId, PodName, Time};

/// What a script may ask for between two events: this many actions, and this many bytes to send.
/// They are outside Lua, where its memory limit does not see them. A socket buffers no more, and
/// would blame the server for the rest.
const MOST_PENDING: (usize, usize) = (100_000, 1 << 20);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Seeking,
    Assigned,
    Started,
    /// `bot.next_match()` has returned false.
    GoingHome,
    Over,
}

/// Where a player's next dial may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// To the same pod, while that is in service.
    Same,
    /// To the same pod whatever it is doing, if it is the upgrade that follows a request.
    AfterRequest,
    /// To any pod: the player lost its socket at this time, and a Service would not remember it.
    Any(Time),
}

pub enum Wait {
    Nothing,
    Connect {
        url: Box<Url>,
        records: Records,
    },
    Response(Box<Exchange>),
    Message(SocketId, Rc<Shape>),
    /// For the deadline, which the socket must live to see.
    Hold(SocketId),
    Sleep,
    Invitation,
    /// For the swarm to say whether the player stays.
    NextMatch,
    /// For this function to run as a `bot.try`.
    Try(Function),
}

/// The inputs, which go out on the match's socket.
pub struct Pace {
    pub send: Reaction,
    pub ack: Option<Reaction>,
    /// Whether an acknowledgement stands for all the inputs before it too.
    pub cumulative: bool,
}

pub struct State {
    pub player: PlayerId,
    pub url: SmolStr,
    pub route: Route,
    pub now: Time,
    pub stage: Stage,
    /// Whether the script has had a result before.
    stayed: bool,
    pub wait: Wait,
    pub deadline: Time,
    /// Whether the wait is new, and has yet to search the unread messages.
    pub search_unread: bool,
    /// Whether a handler is running, and not the script's main line.
    pub in_handler: bool,
    /// Indexed by `SocketId`.
    pub sockets: Vec<Socket>,
    /// The one that the match is played on.
    pub game: Option<SocketId>,
    pub pace: Option<Pace>,
    /// The last input that was sent, and the last that a cumulative acknowledgement covered.
    pub sent: u64,
    acked: u64,
    pub cookies: Cookies,
    /// Whether the running code has received something from the server since the start or the last
    /// failure. Only then may it report a result.
    pub heard: bool,
    /// The failure that `bot.try` last caught, until the player is past it.
    pub caught: Option<Box<Disconnect>>,
    /// The swarm's action buffer, borrowed for one event.
    pub actions: Vec<Action>,
    pub pending_bytes: usize,
}

impl State {
    pub fn new(player: PlayerId, url: &str) -> Self {
        Self {
            player,
            url: url.into(),
            now: Time::ZERO,
            route: Route::Same,
            stage: Stage::Seeking,
            stayed: false,
            wait: Wait::Nothing,
            deadline: Time::NEVER,
            search_unread: false,
            in_handler: false,
            sockets: Vec::new(),
            game: None,
            pace: None,
            sent: 0,
            acked: 0,
            cookies: Cookies::default(),
            heard: false,
            caught: None,
            actions: Vec::new(),
            pending_bytes: 0,
        }
    }

    pub fn socket(&mut self, id: SocketId) -> Result<&mut Socket> {
        let socket = self.sockets.get_mut(id.0 as usize);
        socket.ok_or_else(|| Error::runtime("this socket is not this player's"))
    }

    pub fn act(&mut self, action: Action) -> Result<()> {
        self.pending_bytes += match &action {
            Action::Send(_, frame) => frame.bytes().len(),
            Action::Print(text) => text.len(),
            _ => 0,
        };
        if self.actions.len() >= MOST_PENDING.0 || self.pending_bytes > MOST_PENDING.1 {
            return Err(Error::runtime(format!(
                "the script sent over {} messages or {} MiB without waiting",
                MOST_PENDING.0,
                MOST_PENDING.1 >> 20
            )));
        }
        self.actions.push(action);
        Ok(())
    }

    /// A message for a socket that has ended is dropped: the next wait on it says why.
    pub fn send(&mut self, id: SocketId, shape: &Shape, seq: Option<u64>) -> Result<()> {
        let socket = self.socket(id)?;
        let frame = shape.frame(seq, &socket.records)?;
        if socket.is_open() {
            self.act(Action::Send(id, frame))?;
        }
        Ok(())
    }

    /// Records how long the HTTP step under way has taken, if there is one.
    pub fn time_request(&mut self) {
        if let Wait::Response(exchange) = &self.wait {
            let figure = Figure::Request(exchange.name, self.now.since(exchange.began));
            self.actions.push(Action::Figure(figure));
        }
    }

    pub fn acknowledged(&mut self, seq: u64) {
        if self.pace.as_ref().is_some_and(|pace| pace.cumulative) {
            let last = seq.min(self.sent);
            // The first stands for itself alone: those before it may have fallen in a countdown.
            let first = if self.acked == 0 {
                last.max(1)
            } else {
                self.acked + 1
            };
            self.acked = self.acked.max(last);
            self.actions
                .extend((first..=last).map(|seq| Action::Acked { seq }));
        } else {
            self.actions.push(Action::Acked { seq });
        }
    }

    pub fn queued(&mut self) -> Result<()> {
        self.advance("queued", Stage::Seeking, Stage::Seeking)?;
        self.act(Action::Queued)
    }

    pub fn assigned(&mut self, id: MatchId, pod: Option<PodName>) -> Result<()> {
        self.advance("assigned", Stage::Seeking, Stage::Assigned)?;
        self.act(Action::Assigned { id, pod })
    }

    pub fn started(&mut self, socket: SocketId, id: MatchId, pod: Option<PodName>) -> Result<()> {
        self.advance("started", Stage::Assigned, Stage::Started)?;
        (self.game, self.heard) = (Some(socket), false);
        self.sockets.iter_mut().for_each(Socket::start_match);
        if self.stayed {
            self.socket(socket)?.unread.mark_start();
        }
        self.act(Action::Started { id, pod, socket })
    }

    pub fn rejoined(&mut self, socket: SocketId, pod: Option<PodName>) -> Result<()> {
        self.require_start("bot.rejoined")?;
        (self.game, self.caught) = (Some(socket), None);
        self.socket(socket)?.start_match();
        self.act(Action::Rejoined { socket, pod })
    }

    pub fn result(&mut self) -> Result<()> {
        if self.stage == Stage::GoingHome {
            self.end(End::Done);
            return Ok(());
        }
        self.require_result("bot.result")?;
        self.end(End::Result { aborted: false });
        Ok(())
    }

    /// Reports the result, and forgets all that belonged to its match.
    pub fn next_match(&mut self) -> Result<()> {
        self.require_result("bot.next_match")?;
        if let Some(game) = self.game.take() {
            self.socket(game)?.unread.drop_passed();
        }
        self.sockets.iter_mut().for_each(Socket::end_match);
        (self.stage, self.wait, self.stayed) = (Stage::Seeking, Wait::NextMatch, true);
        (self.pace, self.sent, self.acked) = (None, 0, 0);
        (self.heard, self.caught) = (false, None);
        self.act(Action::NextMatch)
    }

    /// A socket has ended, or a dial or a request has failed.
    pub fn connection_failed(&mut self) {
        self.route = match self.stage {
            Stage::Started => Route::Any(self.now),
            _ => Route::Same,
        };
    }

    fn require_result(&self, call: &str) -> Result<()> {
        self.require_start(call)?;
        if !self.heard {
            return Err(Error::runtime(format!(
                "{call}() reports a result that the server sent, but this code has not waited for \
                 a message that came after the start and the last failure. Wait for the result \
                 with ws:expect, or in an endless world for any message. If an earlier match's \
                 result is sent again, drop it with ws:on"
            )));
        }
        Ok(())
    }

    pub fn aborted(&mut self) {
        self.end(match self.stage {
            Stage::Seeking => End::Failed(Disconnect::TurnedAway("aborted".into())),
            _ => End::Result { aborted: true },
        });
    }

    /// If `why` is the text that `bot.try` returned, the original failure is reported.
    pub fn fail(&mut self, why: String) {
        let caught = self
            .caught
            .take()
            .filter(|caught| caught.to_string() == why);
        self.end(End::Failed(
            caught.map_or(Disconnect::TurnedAway(why), |caught| *caught),
        ));
    }

    /// The script has returned.
    pub fn returned(&mut self) {
        let caught = self.caught.take();
        self.end(caught.map_or(End::Done, |caught| End::Failed(*caught)));
    }

    pub fn end(&mut self, end: End) {
        self.stage = Stage::Over;
        self.actions.push(Action::End(end));
    }

    fn advance(&mut self, call: &str, latest: Stage, to: Stage) -> Result<()> {
        if self.stage == Stage::GoingHome {
            return Err(Error::runtime(format!(
                "bot.{call}() came after bot.next_match() returned false. Leave the loop then, as \
                 in `until not bot.next_match()`"
            )));
        }
        if self.stage > latest {
            return Err(Error::runtime(format!(
                "bot.{call}() is out of order. A match goes: queued, assigned, started, and then \
                 result or next_match"
            )));
        }
        (self.stage, self.caught) = (to, None);
        Ok(())
    }

    fn require_start(&self, call: &str) -> Result<()> {
        match self.stage {
            Stage::Started => Ok(()),
            _ => Err(Error::runtime(format!(
                "{call}() must come after bot.started()"
            ))),
        }
    }
}
