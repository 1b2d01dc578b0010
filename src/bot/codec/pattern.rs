//! Compares a message with a pattern while it is being read.
//!
//! Nothing is built, and the first difference ends the reading as an error, so the state updates
//! that a script does not care about cost little however large they are.

use std::fmt;

use serde::Deserializer;
use serde::de::{Deserialize, DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Data;

/// What is wanted, and where to put the number that stands in the place of `SEQ`.
pub struct Pattern<'a>(pub &'a Data, pub &'a mut Option<u64>);

fn require<E: Error>(fits: bool) -> Result<(), E> {
    if fits { Ok(()) } else { Err(E::custom("")) }
}

impl Pattern<'_> {
    fn wants_seq(&self) -> bool {
        matches!(self.0, Data::Seq | Data::SeqText)
    }

    fn capture<E: Error>(self, seq: Option<u64>) -> Result<(), E> {
        *self.1 = seq;
        require(seq.is_some())
    }
}

impl<'de> DeserializeSeed<'de> for Pattern<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        match self.0 {
            Data::Any => IgnoredAny::deserialize(from).map(drop),
            _ => from.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Pattern<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        require(*self.0 == Data::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        require(*self.0 == Data::Bool(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        match self.0 {
            _ if self.wants_seq() => self.capture(value.try_into().ok()),
            Data::Float(wanted) => require(*wanted == value as f64),
            wanted => require(*wanted == Data::Int(value)),
        }
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => require(*self.0 == Data::unsigned(value)),
        }
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        if value == value as i64 as f64 {
            return self.visit_i64(value as i64);
        }
        require(*self.0 == Data::Float(value))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        if self.wants_seq() {
            return self.capture(text.parse().ok());
        }
        self.visit_bytes(text.as_bytes())
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<(), E> {
        require(is_string(self.0, bytes))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<(), A::Error> {
        match self.0 {
            Data::List(items) => {
                for item in items {
                    require(from.next_element_seed(Pattern(item, self.1))?.is_some())?;
                }
            }
            // Lua writes an empty list and an empty map alike.
            Data::Map(fields) => require(fields.is_empty())?,
            _ => require(false)?,
        }
        IgnoredAny.visit_seq(from).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<(), A::Error> {
        let Data::Map(fields) = self.0 else {
            return require(false);
        };
        // Fields may come in any order, or twice. Only an oversized pattern needs the list.
        let (mut seen, mut seen_later) = (0_u64, Vec::new());
        while let Some(position) = from.next_key_seed(Key(fields))? {
            let Some(position) = position else {
                from.next_value::<IgnoredAny>()?;
                continue;
            };
            from.next_value_seed(Pattern(&fields[position].1, self.1))?;
            if position < 64 {
                seen |= 1 << position;
            } else if !seen_later.contains(&position) {
                seen_later.push(position);
            }
        }
        require(seen.count_ones() as usize + seen_later.len() == fields.len())
    }
}

fn is_string(data: &Data, bytes: &[u8]) -> bool {
    match data {
        Data::Text(text) => text.as_bytes() == bytes,
        Data::Bytes(own) => own == bytes,
        _ => false,
    }
}

/// Finds a key among a pattern's fields.
struct Key<'a>(&'a [(Data, Data)]);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_i64<E>(self, key: i64) -> Result<Self::Value, E> {
        Ok(self.0.iter().position(|(own, _)| *own == Data::Int(key)))
    }

    fn visit_u64<E: Error>(self, key: u64) -> Result<Self::Value, E> {
        key.try_into().map_or(Ok(None), |key| self.visit_i64(key))
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<Self::Value, E> {
        self.visit_bytes(key.as_bytes())
    }

    fn visit_bytes<E>(self, key: &[u8]) -> Result<Self::Value, E> {
        Ok(self.0.iter().position(|(own, _)| is_string(own, key)))
    }
}
