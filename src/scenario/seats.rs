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
                let expected = "expected a whole number, or a range such as {min: 2, max: 4}";
                let seats = root
                    .decode_at(PATH)
                    .map_err(|_| root.error(PATH, expected))?;
                seats.map(Self::Exactly)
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

#[cfg(test)]
mod tests {
    use crate::scenario::parse;

    fn read(seats: &str) -> Result<(u32, u32), String> {
        let text = format!("load: {{players: 3}}\nmatch:\n  seats: {seats}");
        let scenario = parse(&text, "s.yaml", ".".as_ref(), &[]).map_err(|it| it.to_string())?;
        Ok((scenario.rules.min_seats, scenario.rules.seats))
    }

    #[test]
    fn seats_are_a_number_or_a_range() {
        assert_eq!(read("2"), Ok((2, 2)));
        assert_eq!(read("{min: 2, max: 8}"), Ok((2, 8)));
        for (seats, expected) in [
            ("{min: 3, max: 2}", "`min` cannot be more than `max`"),
            ("{min: 0, max: 2}", "from 1 to"),
            ("{min: 2}", "max"),
            ("{min: 1, most: 2}", "most"),
            ("2-4", "{min: 2, max: 4}"),
            ("[2, 4]", "{min: 2, max: 4}"),
        ] {
            let error = read(seats).unwrap_err();
            assert!(
                error.starts_with("s.yaml:3") && error.contains(expected),
                "{error}"
            );
        }
    }
}
