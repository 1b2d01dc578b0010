//! `match.seats`: a number, or a range.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::yaml::{Error, Node};

#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum Seats {
    Exactly(u32),
    Range(SeatRange),
}

/// Rooms of varying size.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SeatRange {
    /// The fewest players with whom a match starts.
    min: u32,
    /// The most that a room holds.
    max: u32,
}

impl Seats {
    /// None if the scenario does not say.
    pub fn read(root: &Node) -> Result<Option<Self>, Error> {
        const PATH: &str = "match.seats";
        Ok(
            if root.get(PATH).is_none_or(|node| node.entries().is_empty()) {
                root.decode_at(PATH)?.map(Self::Exactly)
            } else {
                root.decode_at(PATH)?.map(Self::Range)
            },
        )
    }

    /// The fewest and the most.
    pub fn bounds(self) -> (u32, u32) {
        match self {
            Self::Exactly(seats) => (seats, seats),
            Self::Range(SeatRange { min, max }) => (min, max),
        }
    }
}
