//! The figures of a run that `expect` can limit, and their names.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::{clip, plain, spelled_out};

/// A bound on a metric: a floor where [`Metric::is_floor`] says so, and otherwise a ceiling.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub metric: Metric,
    /// In the metric's [`Unit`].
    pub limit: f64,
}

/// Displays as its key under `expect`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Latency(Measure, Stat),
    Uptime,
    /// Sockets that ended in a match, before its result.
    Disconnects,
    Refusals,
    /// The share of inputs over UDP that got no answer.
    PacketLoss,
    /// What all players received in the busiest second.
    BytesInPerS,
    BytesOutPerS,
    /// What one player received in a second, on average.
    BytesInPerPlayer,
    BytesOutPerPlayer,
    /// The share of a bot's own checks of this name that passed.
    Check(FigureName),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Percent,
    Count,
    BytesPerS,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Millis => "ms",
            Self::Percent => "%",
            Self::Count => "",
            Self::BytesPerS => "B/s",
        }
    }
}

impl Metric {
    /// The metrics that are no latency and have a fixed key.
    const OTHERS: &[(Self, &str, Unit)] = &[
        (Self::Uptime, "uptime", Unit::Percent),
        (Self::Disconnects, "disconnects", Unit::Count),
        (Self::Refusals, "refusals", Unit::Count),
        (Self::PacketLoss, "packet_loss", Unit::Percent),
        (Self::BytesInPerS, "bytes_in_per_s", Unit::BytesPerS),
        (Self::BytesOutPerS, "bytes_out_per_s", Unit::BytesPerS),
        (
            Self::BytesInPerPlayer,
            "bytes_in_per_player",
            Unit::BytesPerS,
        ),
        (
            Self::BytesOutPerPlayer,
            "bytes_out_per_player",
            Unit::BytesPerS,
        ),
    ];

    /// Those that have a fixed key.
    pub fn all() -> impl Iterator<Item = Self> {
        let stats = |&(measure, _)| Stat::ALL.map(|stat| Self::Latency(measure, stat));
        let latencies = Measure::BUILT_IN.iter().flat_map(stats);
        latencies.chain(Self::OTHERS.iter().map(|(metric, ..)| *metric))
    }

    fn key_and_unit(self) -> (&'static str, Unit) {
        let row = Self::OTHERS.iter().find(|(metric, ..)| *metric == self);
        let (_, key, unit) = row.expect("every other metric has a row");
        (key, *unit)
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Latency(..) => Unit::Millis,
            Self::Check(_) => Unit::Percent,
            _ => self.key_and_unit().1,
        }
    }

    /// Whether more is better.
    pub fn is_floor(self) -> bool {
        matches!(self, Self::Uptime | Self::Check(_))
    }

    /// The name that the bot must record for this to have samples.
    pub fn figure_name(self) -> Option<FigureName> {
        match self {
            Self::Latency(Measure::Named(name), _) | Self::Check(name) => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latency(Measure::Named(name), stat) => write!(f, "measures.{name}.{stat}"),
            Self::Latency(measure, stat) => write!(f, "{measure}_{stat}"),
            Self::Check(name) => write!(f, "checks.{name}"),
            _ => f.write_str(self.key_and_unit().0),
        }
    }
}

/// Something that is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Rtt,
    TimeToMatch,
    Connect,
    Lag,
    Http,
    MessageGap,
    ReconnectGap,
    /// A bot's own, or one of its HTTP steps.
    Named(FigureName),
}

impl Measure {
    const BUILT_IN: &[(Self, &str)] = &[
        (Self::Rtt, "rtt"),
        (Self::TimeToMatch, "time_to_match"),
        (Self::Connect, "connect"),
        (Self::Lag, "lag"),
        (Self::Http, "http"),
        (Self::MessageGap, "message_gap"),
        (Self::ReconnectGap, "reconnect_gap"),
    ];
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Named(name) = self {
            return name.fmt(f);
        }
        let row = Self::BUILT_IN.iter().find(|(measure, _)| measure == self);
        f.write_str(row.expect("every other measure has a row").1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stat {
    Mean,
    P50,
    P90,
    P95,
    P99,
    P999,
    Max,
}

impl Stat {
    pub const ALL: [Self; 7] = [
        Self::Mean,
        Self::P50,
        Self::P90,
        Self::P95,
        Self::P99,
        Self::P999,
        Self::Max,
    ];

    /// None for the mean.
    pub fn quantile(self) -> Option<f64> {
        match self {
            Self::Mean => None,
            Self::P50 => Some(0.5),
            Self::P90 => Some(0.9),
            Self::P95 => Some(0.95),
            Self::P99 => Some(0.99),
            Self::P999 => Some(0.999),
            Self::Max => Some(1.0),
        }
    }
}

impl fmt::Display for Stat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The name of a measure or a check. It needs no escaping in a terminal or a Prometheus label.
///
/// It is held in place, padded with zeros, so that recording a figure allocates nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FigureName([u8; Self::LONGEST]);

impl FigureName {
    /// In bytes.
    pub const LONGEST: usize = 64;

    pub fn new(text: &str) -> Result<Self, String> {
        let is_simple = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        if !(1..=Self::LONGEST).contains(&text.len())
            || text.contains(['"', '\\'])
            || !(is_simple || spelled_out(text) == text)
        {
            return Err(format!(
                "`{}` cannot name a measure or a check: use 1 to {} bytes, with no double quote, backslash or control character",
                plain(&clip(text, 24)),
                Self::LONGEST
            ));
        }
        let mut bytes = [0; Self::LONGEST];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        Ok(Self(bytes))
    }

    /// As much of `text` as a name can hold.
    pub fn clipped(text: &str) -> Result<Self, String> {
        Self::new(&text[..text.floor_char_boundary(Self::LONGEST)])
    }

    pub fn as_str(&self) -> &str {
        let text = str::from_utf8(&self.0).expect("it was made from text");
        text.trim_end_matches('\0')
    }
}

impl fmt::Display for FigureName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for FigureName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for FigureName {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for FigureName {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

/// How often one of a bot's own checks passed and failed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct CheckCount {
    pub passed: u64,
    pub failed: u64,
}

impl CheckCount {
    pub fn total(self) -> u64 {
        self.passed.saturating_add(self.failed)
    }

    /// None if it was never made.
    pub fn passed_percent(self) -> Option<f64> {
        (self.total() > 0).then(|| 100.0 * self.passed as f64 / self.total() as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_short_and_needs_no_escaping() {
        for name in ["move", "POST /login", "ход", &"n".repeat(64)] {
            assert_eq!(FigureName::new(name).unwrap().as_str(), name);
        }
        for name in [
            "",
            "a\"b",
            "a\\b",
            "a\nb",
            "a\0",
            "\u{202e}",
            &"n".repeat(65),
        ] {
            assert!(FigureName::new(name).is_err(), "{name:?}");
        }
        let clipped = FigureName::clipped(&format!("a{}", "é".repeat(40))).unwrap();
        assert_eq!(clipped.as_str().len(), 63);
    }
}
