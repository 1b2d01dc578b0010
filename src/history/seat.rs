//! What one player can see of a match.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::PodName;

/// A bot, unique within a run. It holds one seat at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PlayerId(pub u64);

/// The server's name for a match. Servers may use one again later, or on another pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MatchId(pub SmolStr);

/// What a player knows of where its match runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// A pod's name that the bot captured from the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodName>,
    /// The `host:port` that the bot dialled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<SmolStr>,
}

/// How a socket ended, or failed to open, against the player's wish.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Disconnect {
    /// A close frame; 1005 stands for one without a code.
    Close {
        code: u16,
        reason: String,
    },
    /// TCP ended in good order, with no close frame.
    Fin,
    Reset,
    /// The end of a socket that is no WebSocket, and so has no close frame to miss.
    Ended(Ending),
    /// No connection came about, for the reason that the system gave.
    DialFailed(String),
    /// The upgrade, or an HTTP step, was answered with this status.
    Rejected(u16),
    /// The server said no in its own protocol.
    TurnedAway(String),
    /// The server did not do the named thing in time.
    TimedOut(String),
    /// The server broke the protocol, or a limit of ours.
    Protocol(String),
    /// The user's own client said that it failed, in these words.
    Reported(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Closed,
    Reset,
    /// ICMP said that nothing listens on the UDP port.
    Unreachable,
}

impl Disconnect {
    /// Whether the transport itself ended, with no word from the server.
    pub fn is_wordless(&self) -> bool {
        matches!(self, Self::Fin | Self::Reset | Self::Ended(_))
    }
}

impl fmt::Display for Disconnect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Close { code, reason } if reason.is_empty() => write!(f, "close {code}"),
            Self::Close { code, reason } => write!(f, "close {code} \"{reason}\""),
            Self::Fin => f.write_str("1006, TCP closed with no close frame"),
            Self::Reset => f.write_str("1006, TCP reset"),
            Self::Ended(Ending::Closed) => f.write_str("TCP closed"),
            Self::Ended(Ending::Reset) => f.write_str("TCP reset"),
            Self::Ended(Ending::Unreachable) => f.write_str("nothing listens on the UDP port"),
            Self::DialFailed(why) => write!(f, "dial failed: {why}"),
            Self::Rejected(status @ (401 | 403)) => {
                write!(f, "authentication failed: HTTP {status}")
            }
            Self::Rejected(status) => write!(f, "rejected: HTTP {status}"),
            Self::TurnedAway(why) => write!(f, "turned away: {why}"),
            Self::TimedOut(what) => write!(f, "timed out: {what}"),
            Self::Protocol(what) => write!(f, "protocol error: {what}"),
            Self::Reported(why) => write!(f, "the client said: {why}"),
        }
    }
}

/// How a seat in a formed match ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SeatEnd {
    /// The only good end.
    Result,
    /// A result came, and the bot knows it for an abort.
    Aborted,
    Disconnected(Disconnect),
    /// Nothing came for `match.silence`.
    Silent,
    /// The match outlasted `match.length` and its allowance.
    Overdue,
    /// The bot's script ended without a result.
    Unfinished,
    /// Our own side failed, in the way described.
    Unknown(String),
}

impl fmt::Display for SeatEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Result => f.write_str("result"),
            Self::Aborted => f.write_str("the result was an abort"),
            Self::Disconnected(how) => how.fmt(f),
            Self::Silent => f.write_str("silence"),
            Self::Overdue => f.write_str("overdue"),
            Self::Unfinished => f.write_str("the bot's script ended without a result"),
            Self::Unknown(why) => f.write_str(why),
        }
    }
}
