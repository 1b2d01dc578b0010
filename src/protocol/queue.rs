//! Frames of the queue socket, between a player and the matchmaker.
//!
//! Every `queue` gets exactly one final answer: `assigned`, `refused` or `cancelled`. A `cancel` that comes after
//! the match has formed is answered with `assigned`, and the player is then expected to play.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// The path of the queue socket on the matchmaker.
pub const QUEUE_PATH: &str = "/queue";

/// What a player sends on the queue socket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToMatchmaker {
    /// The first frame, sent once.
    Queue(QueueRequest),
    Cancel,
}

/// One player's wish for a match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueRequest {
    pub player: SmolStr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub party: Option<Party>,
    /// Only players of one region meet, and only on a pod of that region.
    pub region: SmolStr,
    /// The player's round-trip time to that region.
    pub latency_ms: u32,
    pub rating: u32,
    pub mode: Mode,
}

/// Players who must share a match. Each queues on a socket of its own, with the same id and size.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Party {
    pub id: SmolStr,
    pub size: u16,
}

/// The kind of match that a player wants. Only equal modes are matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mode {
    pub seats: u16,
    /// The longest that the match may last. It lasts at least 70% of this.
    pub length_ms: u32,
    /// Inputs a second, in thousandths, so that modes compare exactly.
    pub input_millihz: u32,
}

/// Why the reference tier does not offer a mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModeError {
    #[error("a match must have from 1 to {} seats", Mode::MAX_SEATS)]
    Seats,
    #[error("a match must last from 100 ms to 24 hours")]
    Length,
    #[error("the input rate must be from 0.001 to 1000 a second")]
    InputRate,
}

impl Mode {
    /// Each state frame lists every seat, so a match's traffic grows with the square of this.
    pub const MAX_SEATS: u16 = 1000;

    /// A mode within the bounds that the reference tier offers.
    pub fn new(seats: usize, length: Duration, input_hz: f64) -> Result<Self, ModeError> {
        let mode = Self {
            seats: seats.try_into().map_err(|_| ModeError::Seats)?,
            length_ms: u32::try_from(length.as_millis()).map_err(|_| ModeError::Length)?,
            input_millihz: (input_hz * 1000.0).round() as u32,
        };
        mode.check().map(|()| mode)
    }

    /// Whether a mode that came off the wire is within bounds.
    pub fn check(self) -> Result<(), ModeError> {
        if !(1..=Self::MAX_SEATS).contains(&self.seats) {
            Err(ModeError::Seats)
        } else if !(100..=86_400_000).contains(&self.length_ms) {
            Err(ModeError::Length)
        } else if !(1..=1_000_000).contains(&self.input_millihz) {
            Err(ModeError::InputRate)
        } else {
            Ok(())
        }
    }

    pub fn length(self) -> Duration {
        Duration::from_millis(self.length_ms.into())
    }

    pub fn input_hz(self) -> f64 {
        f64::from(self.input_millihz) / 1000.0
    }
}

impl Default for Mode {
    /// Three seats, ten seconds, five inputs a second.
    fn default() -> Self {
        Self {
            seats: 3,
            length_ms: 10_000,
            input_millihz: 5_000,
        }
    }
}

/// What the matchmaker sends on the queue socket. All but `Queued` are followed by a close.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromMatchmaker {
    Queued,
    Assigned(Assignment),
    Refused { reason: String },
    Cancelled,
}

/// A seat that a pod has agreed to hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// Never repeats, across pods or restarts of the matchmaker.
    #[serde(rename = "match")]
    pub match_id: SmolStr,
    pub pod: SmolStr,
    /// The pod's game socket, as `ws://address:port/play`.
    pub url: String,
    /// A secret that opens the seat once.
    pub ticket: SmolStr,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_out_of_bounds_are_named() {
        let ten = Duration::from_secs(10);
        assert_eq!(Mode::new(3, ten, 5.0), Ok(Mode::default()));
        assert_eq!(Mode::new(1, ten, 0.25).unwrap().input_hz(), 0.25);
        assert_eq!(Mode::new(0, ten, 5.0), Err(ModeError::Seats));
        assert_eq!(Mode::new(70_000, ten, 5.0), Err(ModeError::Seats));
        assert_eq!(Mode::new(3, Duration::ZERO, 5.0), Err(ModeError::Length));
        assert_eq!(Mode::new(3, Duration::MAX, 5.0), Err(ModeError::Length));
        for hz in [0.0, -1.0, f64::NAN, f64::INFINITY] {
            assert_eq!(Mode::new(3, ten, hz), Err(ModeError::InputRate));
        }
    }
}
