//! Messages as scripts describe them.
//!
//! A [`Shape`] is literal bytes and encoded values in a row, such as `42`, an id, then JSON. The
//! same shape writes a message and recognises one, so a script states each framing once and the
//! work for every message is done here, without Lua.

mod data;
mod pattern;
mod protobuf;
mod records;

use std::fmt;
use std::io::Write;

use prost_reflect::MessageDescriptor;
use serde::de::DeserializeSeed;

pub use data::Data;
use data::Numbered;
use pattern::Pattern;
pub use records::Records;

use crate::net::Frame;

/// Values nest no deeper than this, so that neither a script nor a server can exhaust the stack.
pub const DEEPEST: usize = 100;

/// Why a shape cannot be sent, or could never fit.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("SEQ stands for an input's number, so it belongs in ws:pace")]
    MisplacedSeq,
    #[error("ANY belongs in a pattern, and cannot be sent")]
    MisplacedAny,
    #[error("either() belongs at the end of a pattern, outside any other, and cannot be sent")]
    MisplacedEither,
    #[error("this message is not UTF-8 text; write binary(...) to send bytes")]
    NotText,
    #[error("this message has {0} bytes, and one on this socket holds at most {1}")]
    TooLong(usize, usize),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    MessagePack(#[from] rmp_serde::encode::Error),
    /// The value does not suit its Protobuf type.
    #[error("{0}")]
    Protobuf(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// These very bytes.
    Literal(Vec<u8>),
    /// The same, in a message that is sent as binary.
    Binary(Vec<u8>),
    /// The input's number, in decimal digits.
    Seq,
    Json(Data),
    MessagePack(Data),
    /// It has no end of its own, so it takes the rest of the message.
    Protobuf(MessageDescriptor, Data),
    /// The first of these patterns that fits. It ends its shape.
    Either(Vec<Shape>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shape(pub Vec<Part>);

/// A message that fits a shape.
#[derive(Debug, PartialEq)]
pub struct Fit<'a> {
    /// The number that stood where the shape has `SEQ`.
    pub seq: Option<u64>,
    /// The last encoded value; if there is none, what follows the shape.
    last: (Option<&'a Part>, &'a [u8]),
}

impl Shape {
    pub fn has_seq(&self) -> bool {
        self.0.iter().any(|part| match part {
            Part::Seq => true,
            Part::Either(choices) => choices.iter().all(Self::has_seq),
            Part::Literal(_) | Part::Binary(_) => false,
            Part::Json(data) | Part::MessagePack(data) | Part::Protobuf(_, data) => data.has_seq(),
        })
    }

    /// The `Content-Type` of a request with this body, if it is one encoded value.
    pub fn media_type(&self) -> Option<&'static str> {
        match self.0[..] {
            [Part::Json(_)] => Some("application/json"),
            [Part::MessagePack(_)] => Some("application/msgpack"),
            [Part::Protobuf(..)] => Some("application/x-protobuf"),
            _ => None,
        }
    }

    /// The bytes of a message of this shape. `seq` is given for a paced input only.
    pub fn encode(&self, seq: Option<u64>) -> Result<Vec<u8>, Error> {
        let mut out = Vec::with_capacity(128);
        for part in &self.0 {
            match part {
                Part::Literal(bytes) | Part::Binary(bytes) => out.extend_from_slice(bytes),
                Part::Seq => _ = write!(out, "{}", seq.ok_or(Error::MisplacedSeq)?),
                Part::Json(data) => serde_json::to_writer(&mut out, &Numbered(data, seq))?,
                Part::MessagePack(data) => {
                    rmp_serde::encode::write(&mut out, &Numbered(data, seq))?
                }
                Part::Protobuf(kind, data) => protobuf::encode(kind, data, seq, &mut out)?,
                Part::Either(_) => return Err(Error::MisplacedEither),
            }
        }
        Ok(out)
    }

    /// The frame to send: text, unless a part is binary.
    pub fn frame(&self, seq: Option<u64>, records: &Records) -> Result<Frame, Error> {
        let bytes = records.wrap(self.encode(seq)?);
        if let Some(room) = records.room().filter(|room| bytes.len() > *room) {
            return Err(Error::TooLong(bytes.len(), room));
        }
        let is_text = |part: &Part| matches!(part, Part::Literal(_) | Part::Seq | Part::Json(_));
        if *records == Records::Varint || !self.0.iter().all(is_text) {
            return Ok(Frame::Binary(bytes));
        }
        match String::from_utf8(bytes) {
            Ok(text) => Ok(Frame::Text(text)),
            Err(error) if records.room().is_some() => Ok(Frame::Binary(error.into_bytes())),
            Err(_) => Err(Error::NotText),
        }
    }

    /// Whether `message` begins as this shape says. Its values may hold more than the shape's do.
    pub fn fit<'a>(&'a self, message: &'a [u8]) -> Option<Fit<'a>> {
        let (mut rest, mut seq, mut last) = (message, None, None);
        for part in &self.0 {
            let from = rest;
            match part {
                Part::Literal(bytes) | Part::Binary(bytes) => {
                    rest = rest.strip_prefix(bytes.as_slice())?;
                    continue;
                }
                Part::Either(choices) => {
                    let fit = choices.iter().find_map(|choice| choice.fit(rest))?;
                    let seq = fit.seq.or(seq);
                    return Some(Fit { seq, ..fit });
                }
                Part::Seq => {
                    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
                    seq = Some(str::from_utf8(&rest[..digits]).ok()?.parse().ok()?);
                    rest = &rest[digits..];
                    continue;
                }
                Part::Json(data) => {
                    let mut from = serde_json::Deserializer::from_slice(rest);
                    Pattern(data, &mut seq).deserialize(&mut from).ok()?;
                    rest = &rest[from.into_iter::<Data>().byte_offset()..];
                }
                Part::MessagePack(data) => {
                    let mut from = message_pack(&mut rest);
                    Pattern(data, &mut seq).deserialize(&mut from).ok()?;
                }
                Part::Protobuf(kind, data) => {
                    let decoded = protobuf::decode(kind, std::mem::take(&mut rest))?;
                    Pattern(data, &mut seq).deserialize(&decoded).ok()?;
                }
            }
            last = Some((Some(part), &from[..from.len() - rest.len()]));
        }
        let last = last.unwrap_or((None, rest));
        Some(Fit { seq, last })
    }

    /// What a script gets of a message, if it fits.
    pub fn read(&self, message: &[u8]) -> Option<Data> {
        self.fit(message)?.value()
    }

    /// Refuses a pattern that names a Protobuf field that does not exist: it could never fit.
    pub fn check(&self) -> Result<(), Error> {
        let mut parts = self.0.iter().rev().enumerate();
        parts.try_for_each(|(from_end, part)| match part {
            Part::Either(_) if from_end > 0 => Err(Error::MisplacedEither),
            Part::Protobuf(kind, data) => protobuf::check(kind, data),
            _ => Ok(()),
        })
    }
}

impl Fit<'_> {
    /// What a script gets of the message. None if a part that the shape passed over is malformed.
    pub fn value(&self) -> Option<Data> {
        match self.last {
            (Some(Part::Json(_)), bytes) => serde_json::from_slice(bytes).ok(),
            (Some(Part::MessagePack(_)), mut bytes) => {
                serde::Deserialize::deserialize(&mut message_pack(&mut bytes)).ok()
            }
            (Some(Part::Protobuf(kind, _)), bytes) => protobuf::decode(kind, bytes),
            (_, bytes) => Some(Data::string(bytes)),
        }
    }
}

type MessagePackReader<'a, 'b> =
    rmp_serde::Deserializer<rmp_serde::decode::ReadReader<&'a mut &'b [u8]>>;

/// Reads from the front of `bytes`, and leaves the rest there.
fn message_pack<'a, 'b>(bytes: &'a mut &'b [u8]) -> MessagePackReader<'a, 'b> {
    let mut reader = rmp_serde::Deserializer::new(bytes);
    reader.set_max_depth(DEEPEST);
    reader
}

/// As a script would write it.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (n, part) in self.0.iter().enumerate() {
            f.write_str(if n == 0 { "" } else { " .. " })?;
            match part {
                Part::Literal(bytes) | Part::Binary(bytes) => {
                    write!(f, "\"{}\"", bytes.escape_ascii())?;
                }
                Part::Seq => f.write_str("SEQ")?,
                Part::Either(choices) => {
                    let choices: Vec<_> = choices.iter().map(Self::to_string).collect();
                    write!(f, "either({})", choices.join(", "))?;
                }
                Part::Json(data) => write!(f, "json({data})")?,
                Part::MessagePack(data) => write!(f, "msgpack({data})")?,
                Part::Protobuf(kind, data) => write!(f, "{}({data})", kind.name())?,
            }
        }
        Ok(())
    }
}

/// A binary message for people to read: as the first of `shapes` that it fits would decode it,
/// else as MessagePack values in a row if it is that, else as escaped bytes.
pub fn describe<'a>(message: &[u8], shapes: impl IntoIterator<Item = &'a Shape>) -> String {
    let protobuf = shapes.into_iter().find_map(|shape| {
        let fit = shape.fit(message)?;
        let Some(Part::Protobuf(kind, _)) = fit.last.0 else {
            return None;
        };
        Some(format!("{}({})", kind.name(), fit.value()?))
    });
    let values = || {
        let (mut rest, mut values) = (message, Vec::<Data>::new());
        while !rest.is_empty() {
            values.push(serde::Deserialize::deserialize(&mut message_pack(&mut rest)).ok()?);
        }
        // Any ASCII reads as a row of small numbers, which would hide it.
        let numbers = values.iter().filter(|value| matches!(value, Data::Int(_)));
        (numbers.count() * 2 <= values.len()).then(|| {
            let values: Vec<_> = values.iter().map(Data::to_string).collect();
            format!("msgpack({})", values.join(", "))
        })
    };
    let escaped = || format!("binary(\"{}\")", message.escape_ascii());
    protobuf.or_else(values).unwrap_or_else(escaped)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn data(json: &str) -> Data {
        serde_json::from_str(json).unwrap()
    }

    fn seq_field() -> Data {
        Data::Map(vec![(Data::Text("seq".into()), Data::Seq)])
    }

    #[test]
    fn a_pattern_asks_for_some_fields_and_allows_others() {
        let fits = |pattern: &str, message: &str| {
            let shape = Shape(vec![Part::Json(data(pattern))]);
            shape.fit(message.as_bytes()).is_some()
        };
        assert!(fits(r#"{"a":1}"#, r#" {"b":[{}], "\u0061":1.0}"#));
        assert!(fits(r#"["start"]"#, r#"["start",{"match":1}]"#));
        assert!(fits("{}", "[1]"));
        assert!(!fits(r#"{"a":1}"#, r#"{"a":"1"}"#));
        assert!(!fits(r#"{"a":1,"b":2}"#, r#"{"a":1,"a":1}"#));
        assert!(!fits(r#"{"a":1}"#, r#"{"b":{"a":1}}"#));
        assert!(!fits(r#"{"a":1}"#, r#"{"a":1"#));
        assert!(!fits(r#"["a","b"]"#, r#"["a"]"#));
        assert!(!fits("{}", "1"));
    }

    #[test]
    fn an_id_in_the_prefix_is_written_and_read() {
        let body = Part::Json(data("[]"));
        let shape = Shape(vec![Part::Literal(b"43".into()), Part::Seq, body]);
        assert_eq!(shape.encode(Some(17)).unwrap(), b"4317[]");
        assert_eq!(shape.fit(br#"43209[{"x":1}]"#).unwrap().seq, Some(209));
        assert_eq!(shape.fit(b"43[]"), None);
        assert!(matches!(shape.encode(None), Err(Error::MisplacedSeq)));
    }

    #[test]
    fn message_pack_values_in_a_row_are_decoded_and_not_compared() {
        let parts = [Data::Int(13), Data::Text("ack".into()), seq_field()];
        let shape = Shape(parts.map(Part::MessagePack).into());
        assert_eq!(
            shape.encode(Some(1)).unwrap(),
            b"\x0d\xa3ack\x81\xa3seq\x01"
        );
        let map16 = b"\x0d\xa3ack\xde\x00\x01\xa3seq\xcd\x01\x00";
        let fit = shape.fit(map16).unwrap();
        assert_eq!(fit.seq, Some(256));
        assert_eq!(fit.value(), Some(data(r#"{"seq":256}"#)));
        assert_eq!(describe(map16, []), r#"msgpack(13, "ack", {seq = 256})"#);
    }

    #[test]
    fn either_takes_the_first_choice_that_fits() {
        let literal = |text: &str| Part::Literal(text.into());
        let choices = Part::Either(vec![
            Shape(vec![literal("2"), Part::Json(data("[1]"))]),
            Shape(vec![literal("2"), Part::Seq]),
        ]);
        let shape = Shape(vec![literal("4"), choices.clone()]);
        assert_eq!(shape.read(b"42[1,2]"), Some(data("[1,2]")));
        assert_eq!(shape.fit(b"427[]").unwrap().seq, Some(7));
        assert_eq!(shape.fit(b"42[2]"), None);
        assert!(!shape.has_seq() && shape.encode(Some(1)).is_err());
        assert!(Shape(vec![choices, literal("4")]).check().is_err());
    }

    #[test]
    fn endless_nesting_fits_nothing() {
        let any = |part: fn(Data) -> Part| Shape(vec![part(Data::Any)]);
        assert_eq!(any(Part::MessagePack).fit(&[0x91; 1_000_000]), None);
        assert_eq!(any(Part::Json).fit(&[b'['; 1_000_000]), None);
    }

    fn values() -> impl Strategy<Value = Data> {
        let leaf = prop_oneof![
            Just(Data::Null),
            any::<bool>().prop_map(Data::Bool),
            any::<i64>().prop_map(Data::Int),
            ".{0,8}".prop_map(|text| Data::Text(text.into())),
        ];
        leaf.prop_recursive(3, 24, 4, |inner| {
            let key = ".{0,4}".prop_map(|text| text.into());
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Data::List),
                prop::collection::btree_map(key, inner, 0..4).prop_map(|map| {
                    Data::Map(map.into_iter().map(|(k, v)| (Data::Text(k), v)).collect())
                }),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn what_a_shape_writes_fits_it(value in values(), seq in 1..u64::MAX >> 1) {
            for part in [Part::Json, Part::MessagePack] {
                let end = Part::Literal(b"\x1e".into());
                let shape = Shape(vec![part(seq_field()), part(Data::List(vec![value.clone()])), end]);
                let bytes = shape.encode(Some(seq)).unwrap();
                let fit = shape.fit(&bytes).unwrap();
                prop_assert_eq!(fit.seq, Some(seq));
                prop_assert_eq!(fit.value(), Some(Data::List(vec![value.clone()])));
                prop_assert_eq!(shape.fit(&bytes[..bytes.len() - 1]), None);
            }
        }

        #[test]
        fn any_bytes_can_be_described(bytes in any::<Vec<u8>>()) {
            prop_assert!(describe(&bytes, []).ends_with(')'));
        }
    }
}
