//! The WebSocket that each pod keeps open to the matchmaker.
//!
//! A pod is registered for exactly as long as its link lasts, so neither side needs service discovery, and a pod
//! that dies stops being a target at once. The pod answers every `reserve`, in order.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use url::Url;

use crate::protocol::Mode;

pub(super) const PATH: &str = "/pods";

/// Holds the tickets of the largest match.
pub(super) const LONGEST_FRAME: usize = 64 << 10;

/// How often each side speaks when it has nothing to say.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long a side may be silent before the link is dropped. Players whose match was offered to a frozen pod wait
/// this long for another.
pub(super) const SILENCE: Duration = Duration::from_secs(5);

/// The first frame from a pod. The matchmaker's first heartbeat confirms it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Registration {
    pub pod: SmolStr,
    /// Where players reach it.
    pub url: String,
    pub region: SmolStr,
    pub room: u32,
}

/// `room` is the number of seats that the pod would accept now: none while it drains.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum FromPod {
    /// Sent when the room changes, and as the heartbeat.
    Room { room: u32 },
    /// The answer to a `reserve`. Without a reservation, it is a refusal.
    Answer {
        reservation: Option<Reservation>,
        room: u32,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Reservation {
    #[serde(rename = "match")]
    pub match_id: SmolStr,
    /// One for each seat.
    pub tickets: Vec<SmolStr>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ToPod {
    Heartbeat,
    Reserve { region: SmolStr, mode: Mode },
}

/// Where a pod finds the matchmaker. Only the host and the port of the given URL count.
#[derive(Clone, Debug)]
pub struct MatchmakerUrl {
    /// As `host:port`.
    pub(super) authority: String,
}

impl FromStr for MatchmakerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let authority = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "ws" | "http"))
            .and_then(|url| Some(format!("{}:{}", url.host()?, url.port_or_known_default()?)))
            .ok_or("expected a URL such as ws://matchmaker:7000")?;
        Ok(Self { authority })
    }
}
