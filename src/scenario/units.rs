//! Quantities as people write them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, SpanRelativeTo};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::yaml::{NumberError, fraction, whole};

/// Keeps every sum of spans far from overflowing a clock.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnitError {
    #[error(transparent)]
    Number(#[from] NumberError),
    #[error("`{0}` needs a unit, as in {0}s or {0}ms")]
    NoUnit(String),
    /// The text, and what is wrong with it.
    #[error("`{0}` {1}")]
    Refused(String, &'static str),
}

/// A length of time, such as `90s` or `1m30s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let text = text.trim();
        let refuse = |why| UnitError::Refused(text.into(), why);
        match text.parse::<f64>() {
            Ok(0.0) => return Ok(Self::default()),
            Ok(number) if number.is_finite() => return Err(UnitError::NoUnit(text.into())),
            _ => {}
        }
        if text.contains(',') {
            return Err(refuse(
                "has a comma, which has two readings; write 1.5s or 1500ms",
            ));
        }
        let zero = if text.starts_with('.') { "0" } else { "" };
        let span = format!("{zero}{}", text.to_lowercase().replace('_', ""))
            .parse::<jiff::Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .map_err(|_| refuse("is not a duration such as 500ms, 90s or 1m30s"))?;
        match Duration::try_from(span) {
            Ok(span) if span <= LONGEST => Ok(Self(span)),
            Ok(_) => Err(refuse("is longer than the limit of a year")),
            Err(_) => Err(refuse("cannot be negative")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        match self.0.as_secs() {
            0..120 if !self.0.is_zero() => write!(f, "{:?}", self.0),
            _ => f.write_str(&format!("{span:#}").replace(' ', "")),
        }
    }
}

/// A share from 0 to 100, such as `99.9%`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let text = text.trim();
        let refuse = |why| UnitError::Refused(text.into(), why);
        let signed = text.strip_suffix('%');
        let number = fraction(signed.unwrap_or(text))?;
        if !(0.0..=100.0).contains(&number) {
            return Err(refuse("is not from 0% to 100%"));
        }
        if signed.is_none() && number > 0.0 && number <= 1.0 {
            return Err(refuse(
                "could be a fraction or a percentage; write it with %, as in 99.9%",
            ));
        }
        Ok(Self(number))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

/// A number of pods, or a percentage of the replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pods {
    Count(u32),
    Percent(u32),
}

impl FromStr for Pods {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let refuse = |why| UnitError::Refused(text.into(), why);
        let share = text.trim().strip_suffix('%');
        let number = u32::try_from(whole(share.unwrap_or(text))?)
            .map_err(|_| refuse("is not a count such as 2 or a share such as 25%"))?;
        Ok(share.map_or(Self::Count(number), |_| Self::Percent(number)))
    }
}

impl fmt::Display for Pods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}

/// A string that may be written as any YAML scalar, as in `env: {MATCH_MS: 3000}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text(pub String);

impl FromStr for Text {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        Ok(Self(text.to_owned()))
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Reads any scalar through `FromStr`.
struct Scalar<T>(&'static str, PhantomData<T>);

impl<T: FromStr<Err = UnitError>> de::Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

macro_rules! written_as_text {
    ($($name:ident, $what:literal, $schema:tt;)*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_str(Scalar($what, PhantomData))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

written_as_text! {
    Span, "a duration such as 90s", {"anyOf": [{"type": "string"}, {"const": 0}], "examples": ["500ms", "90s", "1m30s"]};
    Percent, "a percentage such as 99.9%", {"type": ["string", "number"], "examples": ["99.9%"]};
    Pods, "a count such as 2 or a share such as 25%", {"type": ["string", "integer"], "examples": [2, "25%"]};
    Text, "a single value", {"type": ["string", "number", "boolean"]};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_duration_agree() {
        for text in [
            "90s",
            "1m30s",
            "1m 30s",
            "1.5m",
            "90 seconds",
            "90S",
            "90_000ms",
            "00:01:30",
            "PT1M30S",
        ] {
            assert_eq!(text.parse(), Ok(Span::seconds(90)), "{text}");
        }
        assert_eq!(".5s".parse(), Ok(Span(Duration::from_millis(500))));
        assert_eq!("0".parse(), Ok(Span::default()));
    }

    #[test]
    fn doubtful_quantities_are_refused_with_the_cause() {
        for (text, cause) in [
            ("30", "unit"),
            ("1,500ms", "comma"),
            ("-5s", "negative"),
            ("1:30", "not a duration"),
            ("9999d", "limit"),
        ] {
            assert!(
                text.parse::<Span>()
                    .unwrap_err()
                    .to_string()
                    .contains(cause),
                "{text}"
            );
        }
        assert!(
            "0.999"
                .parse::<Percent>()
                .unwrap_err()
                .to_string()
                .contains("fraction")
        );
        assert_eq!("99.9".parse(), Ok(Percent(99.9)));
        assert_eq!("0.5 %".parse(), Ok(Percent(0.5)));
    }
}
