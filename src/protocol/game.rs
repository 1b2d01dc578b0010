//! Frames of the game socket, between a player and a session server.
//!
//! Inputs, acknowledgements and states are nearly all the traffic, so each direction is decoded through one flat
//! struct, which allocates nothing for them. An internally tagged enum would buffer every frame first.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// The path of the game socket on a session server.
pub const PLAY_PATH: &str = "/play";

/// The close codes of the game socket. Only a `result` frame says that a match was completed.
pub mod close {
    /// Follows the result.
    pub const FINISHED: u16 = 1000;
    /// The server is leaving with the match unfinished, which a sound one never does.
    pub const GOING_AWAY: u16 = 1001;
    /// The client broke the protocol.
    pub const BAD_FRAME: u16 = 1008;
    /// The ticket is unknown, used or expired.
    pub const BAD_TICKET: u16 = 4001;
    /// The match will not start, because a seat stayed empty until its ticket expired.
    pub const ABANDONED: u16 = 4002;
}

/// Why a frame could not be read.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("not a frame of the reference protocol: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the frame has no `{0}`")]
    Missing(&'static str),
}

/// One move. `Display` writes the whole frame, without allocating.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Input {
    /// Comes back in the `ack`.
    pub seq: u64,
    /// From 0 to 100, held until the next input. Speed grows with it, and fuel burns with its square.
    pub throttle: u8,
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seq, throttle } = self;
        write!(f, r#"{{"type":"input","seq":{seq},"throttle":{throttle}}}"#)
    }
}

/// What a player sends on the game socket. Write it with `serde_json`, or an [`Input`] with `Display`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ClientFrame {
    /// The first frame, sent once.
    Join {
        ticket: SmolStr,
    },
    Input(Input),
}

impl ClientFrame {
    pub fn decode(frame: &[u8]) -> Result<Self, FrameError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Kind {
            Join,
            Input,
        }
        #[derive(Deserialize)]
        struct Flat {
            r#type: Kind,
            ticket: Option<SmolStr>,
            seq: Option<u64>,
            throttle: Option<u8>,
        }
        let flat: Flat = serde_json::from_slice(frame)?;
        Ok(match flat.r#type {
            Kind::Join => Self::Join {
                ticket: required(flat.ticket, "ticket")?,
            },
            Kind::Input => Self::Input(Input {
                seq: required(flat.seq, "seq")?,
                throttle: required(flat.throttle, "throttle")?,
            }),
        })
    }
}

/// What a session server sends on the game socket. Write it with `serde_json`.
///
/// `P` holds the cars' positions in metres, by seat. [`ServerFrame::decode`] leaves them as unparsed JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ServerFrame<P> {
    /// Every seat has joined. Seats count from 0.
    Start {
        #[serde(rename = "match")]
        match_id: SmolStr,
        pod: SmolStr,
        seat: u16,
    },
    Ack {
        seq: u64,
    },
    State {
        tick: u64,
        positions: P,
    },
    /// The race is over, and `winner` is the seat that got furthest.
    Result {
        #[serde(rename = "match")]
        match_id: SmolStr,
        winner: u16,
        positions: P,
        /// Whether the socket stays open, for another `Start` if every player stays.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        rematch: bool,
    },
}

impl<'a> ServerFrame<&'a str> {
    pub fn decode(frame: &'a [u8]) -> Result<Self, FrameError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Kind {
            Start,
            Ack,
            State,
            Result,
        }
        #[derive(Deserialize)]
        struct Flat<'a> {
            r#type: Kind,
            r#match: Option<SmolStr>,
            pod: Option<SmolStr>,
            seat: Option<u16>,
            seq: Option<u64>,
            tick: Option<u64>,
            winner: Option<u16>,
            rematch: Option<bool>,
            #[serde(borrow)]
            positions: Option<&'a serde_json::value::RawValue>,
        }
        let flat: Flat = serde_json::from_slice(frame)?;
        Ok(match flat.r#type {
            Kind::Start => Self::Start {
                match_id: required(flat.r#match, "match")?,
                pod: required(flat.pod, "pod")?,
                seat: required(flat.seat, "seat")?,
            },
            Kind::Ack => Self::Ack {
                seq: required(flat.seq, "seq")?,
            },
            Kind::State => Self::State {
                tick: required(flat.tick, "tick")?,
                positions: required(flat.positions, "positions")?.get(),
            },
            Kind::Result => Self::Result {
                match_id: required(flat.r#match, "match")?,
                winner: required(flat.winner, "winner")?,
                rematch: flat.rematch.unwrap_or(false),
                positions: required(flat.positions, "positions")?.get(),
            },
        })
    }
}

fn required<T>(field: Option<T>, name: &'static str) -> Result<T, FrameError> {
    field.ok_or(FrameError::Missing(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_input_encoder_agrees_with_serde() {
        let input = Input {
            seq: u64::MAX,
            throttle: 100,
        };
        let frame = ClientFrame::Input(input);
        assert_eq!(input.to_string(), serde_json::to_string(&frame).unwrap());
        let decoded = ClientFrame::decode(input.to_string().as_bytes());
        assert_eq!(decoded.unwrap(), frame);
    }

    #[test]
    fn a_result_survives_the_wire() {
        fn result<P>(positions: P) -> ServerFrame<P> {
            ServerFrame::Result {
                match_id: "m-1".into(),
                winner: 1,
                rematch: true,
                positions,
            }
        }
        let sent = serde_json::to_vec(&result([3, 9])).unwrap();
        assert_eq!(ServerFrame::decode(&sent).unwrap(), result("[3,9]"));
    }

    #[test]
    fn a_missing_field_is_named() {
        let error = ServerFrame::decode(br#"{"type":"ack"}"#).unwrap_err();
        assert_eq!(error.to_string(), "the frame has no `seq`");
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_mangled_frame_is_read_or_refused(at: proptest::sample::Index, junk: Vec<u8>, cut in 0..9usize, serving: bool) {
            let input = br#"{"type":"input","seq":12,"throttle":75}"#.as_slice();
            let result = br#"{"type":"result","match":"m","winner":1,"positions":[3,9]}"#;
            let mut frame = if serving { input } else { result }.to_vec();
            let at = at.index(frame.len());
            frame.splice(at..frame.len().min(at + cut), junk.into_iter().take(cut));
            let is_read = ClientFrame::decode(&frame).is_ok() || ServerFrame::decode(&frame).is_ok();
            let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&frame).is_ok();
            proptest::prop_assert!((is_read || cut > 0) && (is_json || !is_read));
        }
    }
}
