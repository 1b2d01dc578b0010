//! What one player does, as a state machine that never touches a socket or a clock.
//!
//! The swarm feeds a [`Bot`] each [`Input`] and carries out the [`Action`]s that it asks for. The
//! swarm alone keeps the deadlines, paces the inputs, pairs them with their acknowledgements and
//! writes the history, so every kind of bot is held to the same rules.

pub mod client;
pub mod codec;
mod reference;
mod script;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::history::{Disconnect, FigureName, MatchId, PlayerId, PodName, Time};
use crate::net::{Dial, Frame};
use crate::scenario::{Client, Scenario, Script};

/// A bot's own number for one of its sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SocketId(pub u32);

/// A fault in the bot itself, never the server's. It stops the run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// All that a worker needs to make bots. It travels over the worker link, files included.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub seats: u32,
    pub length: Duration,
    pub input_hz: f64,
    pub kind: Kind,
    /// The user's own client, which some or all of the players are.
    pub client: Option<Arc<Client>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Kind {
    Reference { join_delay: Duration },
    Script(Arc<Script>),
}

impl Spec {
    pub fn new(scenario: &Scenario) -> Result<Self, Error> {
        let join_delay = scenario.bot.join_delay.0;
        let spec = Self {
            seats: scenario.rules.seats,
            length: scenario.rules.length.0,
            input_hz: scenario.bot.input_hz,
            kind: (scenario.bot.loaded.script.clone())
                .map_or(Kind::Reference { join_delay }, Kind::Script),
            client: scenario.bot.loaded.client.clone(),
        };
        spec.factory().map(|_| spec)
    }

    pub fn factory(&self) -> Result<Box<dyn Factory>, Error> {
        Ok(match &self.kind {
            _ if self
                .client
                .as_ref()
                .is_some_and(|it| it.witnesses.is_none()) =>
            {
                Box::new(client::NoBots)
            }
            Kind::Reference { join_delay } => {
                Box::new(reference::RacerFactory::new(self, *join_delay)?)
            }
            Kind::Script(script) => Box::new(script::Host::new(self, script)?),
        })
    }
}

/// Makes the bots of one shard.
pub trait Factory {
    /// A new bot, which begins at `url`.
    fn bot(&self, player: PlayerId, url: &str) -> Result<Box<dyn Bot>, Error>;

    /// The URLs that lead to a pod from now on, for the dials of bots that have already begun.
    fn set_endpoints(&self, _now: Time, _urls: &[String]) {}

    /// Has `alarm` called from another thread if a bot stops answering for good.
    fn watch(&self, _alarm: Box<dyn FnOnce(Error) + Send>) {}
}

pub trait Bot {
    fn handle(&mut self, now: Time, input: Input, actions: &mut Vec<Action>) -> Result<(), Error>;

    /// What the bot is waiting for and where, if it can say.
    fn waiting(&self) -> Option<String> {
        None
    }

    /// A binary message, decoded for people to read.
    fn describe(&self, message: &[u8]) -> String {
        codec::describe(message, [])
    }
}

#[derive(Debug)]
pub enum Input {
    /// Always the first.
    Begin,
    /// A `Connect` succeeded, with these response headers.
    Opened(SocketId, Box<http::HeaderMap>),
    /// Pings are answered without the bot.
    Message(SocketId, Frame),
    /// A socket ended, or never opened. One that the bot closed itself is not reported.
    Closed(SocketId, Disconnect),
    /// The answer to `Request`, whatever its status.
    Response(Result<Box<http::Response<Bytes>>, Disconnect>),
    /// The time given to `WakeAt` has come.
    Woke,
    /// Input number `seq` is due, counting from 1. The bot answers with one `Send`, or with `SkipInput`.
    #[expect(clippy::enum_variant_names, reason = "this is an input to the game")]
    InputDue { seq: u64 },
    /// The player is to go home, and has no match yet. The bot ends with `Left` or `Done`, at once
    /// or after telling the server. If a match has formed after all, it plays that.
    Leave,
    /// The answer to `NextMatch`. A bot that is not to play again may say goodbye, and then ends.
    NextMatch { again: bool },
}

#[derive(Debug)]
pub enum Action {
    /// Opens a connection. One `Connect` or `Request` is under way at a time.
    Connect(SocketId, Box<Dial>),
    Request(Box<http::Request<Bytes>>),
    Send(SocketId, Frame),
    /// Sends a WebSocket ping with this payload.
    Ping(SocketId, Vec<u8>),
    Close(SocketId),
    /// Sets the bot's one timer; `Time::NEVER` clears it.
    WakeAt(Time),
    /// Starts `InputDue` at the scenario's rate. Unless inputs are `acknowledged`, there is no RTT.
    Pace {
        acknowledged: bool,
    },
    /// The bot has no input this turn. The next turn's has the same number.
    SkipInput,
    Figure(Figure),
    /// A line that a script printed.
    Print(String),
    /// The server acknowledged input `seq`.
    Acked {
        seq: u64,
    },
    /// The server has taken the player into a queue or a lobby.
    Queued,
    /// A match has formed with a seat for this player.
    Assigned {
        id: MatchId,
        pod: Option<PodName>,
    },
    /// The match has begun, and is played on `socket`.
    Started {
        id: MatchId,
        pod: Option<PodName>,
        socket: SocketId,
    },
    /// The player is back in its match, on `socket`, after losing the one that it played on.
    Rejoined {
        socket: SocketId,
        pod: Option<PodName>,
    },
    /// The match's result came, and the bot would stay for another with the sockets that it has.
    NextMatch,
    End(End),
}

/// Something that a bot has timed or checked by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Measure(FigureName, Duration),
    Check(FigureName, bool),
    /// An HTTP step, named by its method and path.
    Request(FigureName, Duration),
}

/// How an attempt at a match ends. The swarm may end one too.
#[derive(Debug, PartialEq, Eq)]
pub enum End {
    /// The match's result came.
    Result { aborted: bool },
    /// A refusal before a match has formed, a lost seat after.
    Failed(Disconnect),
    /// The server confirmed that the player left its queue with no match.
    Left,
    /// The bot has nothing more to do, and has no result.
    Done,
    /// One of the swarm's deadlines passed.
    TimedOut,
    /// Our own side failed, which leaves the match unknown.
    Ours(String),
}
