//! One tree of values for every codec.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::{SmolStr, ToSmolStr};

use super::Error;

#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(SmolStr),
    Bytes(Vec<u8>),
    List(Vec<Data>),
    Map(Vec<(Data, Data)>),
    /// In a pattern, whatever is there.
    Any,
    /// The input's number.
    Seq,
    /// The input's number, written as a string.
    SeqText,
}

impl Data {
    /// Text if it is UTF-8.
    pub fn string(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.into()), |s| Self::Text(s.into()))
    }

    /// A number too large for Lua's integers keeps its digits, as text.
    pub(super) fn unsigned(number: u64) -> Self {
        i64::try_from(number).map_or_else(|_| Self::Text(number.to_smolstr()), Self::Int)
    }

    pub(super) fn has_seq(&self) -> bool {
        match self {
            Self::Seq | Self::SeqText => true,
            Self::List(items) => items.iter().any(Self::has_seq),
            Self::Map(fields) => fields.iter().any(|(_, value)| value.has_seq()),
            _ => false,
        }
    }
}

/// As a script would write it.
impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |n| if n == 0 { "" } else { ", " };
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Bytes(bytes) => write!(f, "binary(\"{}\")", bytes.escape_ascii()),
            Self::List(items) => {
                f.write_str("{")?;
                for (n, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(n))?;
                }
                f.write_str("}")
            }
            Self::Map(fields) => {
                f.write_str("{")?;
                for (n, (key, value)) in fields.iter().enumerate() {
                    match key {
                        Self::Text(key) => {
                            write!(f, "{}{} = {value}", comma(n), key.escape_debug())
                        }
                        key => write!(f, "{}[{key}] = {value}", comma(n)),
                    }?;
                }
                f.write_str("}")
            }
            Self::Any => f.write_str("ANY"),
            Self::Seq => f.write_str("SEQ"),
            Self::SeqText => f.write_str("SEQ_TEXT"),
        }
    }
}

/// Data to write, and the number that `SEQ` stands for in it.
pub(super) struct Numbered<'a>(pub &'a Data, pub Option<u64>);

impl Serialize for Numbered<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let inner = |data| Numbered(data, self.1);
        let seq = || self.1.ok_or_else(|| S::Error::custom(Error::MisplacedSeq));
        match self.0 {
            Data::Null => to.serialize_unit(),
            Data::Bool(value) => to.serialize_bool(*value),
            Data::Int(value) => to.serialize_i64(*value),
            Data::Float(value) => to.serialize_f64(*value),
            Data::Text(text) => to.serialize_str(text),
            Data::Bytes(bytes) => to.serialize_bytes(bytes),
            Data::List(items) => to.collect_seq(items.iter().map(inner)),
            Data::Map(fields) => to.collect_map(fields.iter().map(|(k, v)| (inner(k), inner(v)))),
            Data::Any => Err(S::Error::custom(Error::MisplacedAny)),
            Data::Seq => to.serialize_u64(seq()?),
            Data::SeqText => to.collect_str(&seq()?),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Builder)
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Data, E> {
        Ok(Data::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Data, E> {
        Ok(Data::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Data, E> {
        Ok(Data::Int(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Data, E> {
        Ok(Data::unsigned(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Data, E> {
        Ok(Data::Float(value))
    }

    fn visit_str<E>(self, text: &str) -> Result<Data, E> {
        Ok(Data::Text(text.into()))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Data, E> {
        Ok(Data::Bytes(bytes.into()))
    }

    /// A MessagePack extension, which becomes a list of its type and its bytes.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Data, D::Error> {
        from.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Data, A::Error> {
        let items = std::iter::from_fn(|| from.next_element().transpose());
        items.collect::<Result<_, _>>().map(Data::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Data, A::Error> {
        let fields = std::iter::from_fn(|| from.next_entry().transpose());
        fields.collect::<Result<_, _>>().map(Data::Map)
    }
}

/// Lets a pattern read a decoded Protobuf message as it reads JSON.
impl<'de> Deserializer<'de> for &'de Data {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        match self {
            Data::Null | Data::Any | Data::Seq | Data::SeqText => visitor.visit_unit(),
            Data::Bool(value) => visitor.visit_bool(*value),
            Data::Int(value) => visitor.visit_i64(*value),
            Data::Float(value) => visitor.visit_f64(*value),
            Data::Text(text) => visitor.visit_str(text),
            Data::Bytes(bytes) => visitor.visit_bytes(bytes),
            Data::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter())),
            Data::Map(fields) => {
                visitor.visit_map(MapDeserializer::new(fields.iter().map(|(k, v)| (k, v))))
            }
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de> for &'de Data {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
