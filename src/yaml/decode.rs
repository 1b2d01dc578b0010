//! Reads typed values from the tree. Every error gets the line and the path at which it arose.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::{Entry, Error, Node, Value, fraction, unknown, whole};

impl Node {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(self).map_err(|error| error.or_at(self.origin))
    }

    /// The value at `path`, unless it is absent or null.
    pub fn decode_at<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        let decoded = self.get(path).map(Node::decode).transpose();
        decoded.map_err(|error| error.within(path))
    }

    fn expected(&self, what: &str) -> Error {
        let found = match &self.value {
            _ if self.is_null() => "nothing".to_owned(),
            Value::Scalar { text, .. } => format!("`{text}`"),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "keys and values".to_owned(),
        };
        Error::new(self.origin, format!("expected {what}, found {found}"))
    }

    fn scalar(&self, what: &str) -> Result<&str, Error> {
        self.text().ok_or_else(|| self.expected(what))
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self {
            origin: None,
            path: String::new(),
            message: message.to_string(),
        }
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        if field.starts_with(|c: char| c.is_ascii_digit()) {
            return Self::custom(format!(
                "unknown key `{field}`; inside {{ }} a comma ends a value, so write numbers without one"
            ));
        }
        Self::custom(unknown("key", field, known))
    }

    fn unknown_variant(variant: &str, known: &'static [&'static str]) -> Self {
        Self::custom(unknown("name", variant, known))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom(format!("`{field}` is missing"))
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let text = self.scalar("a whole number")?;
            let number = whole(text).map_err(|why| Error::new(self.origin, why))?;
            visitor.$visit(<$type>::try_from(number).map_err(|_| {
                let why = if number < 0 { "cannot be negative" } else { "is too large" };
                Error::new(self.origin, format!("`{text}` {why}"))
            })?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &Node {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = match &self.value {
            _ if self.is_null() => return visitor.visit_unit(),
            Value::List(_) => return self.deserialize_seq(visitor),
            Value::Map(_) => return self.deserialize_map(visitor),
            Value::Scalar { text, plain: false } => return visitor.visit_str(text),
            Value::Scalar { text, .. } => text.as_str(),
        };
        // JSON's grammar leaves `007` as text. So is an id too long for an integer to hold.
        let number = text.parse::<serde_json::Number>().ok();
        let number = number.filter(|number| !number.is_f64() || text.contains(['.', 'e', 'E']));
        match (text, number) {
            ("true" | "True" | "TRUE", _) => visitor.visit_bool(true),
            ("false" | "False" | "FALSE", _) => visitor.visit_bool(false),
            (_, Some(number)) => number.deserialize_any(visitor).map_err(de::Error::custom),
            _ => visitor.visit_str(text),
        }
    }

    whole_numbers!(
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
        deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64
    );

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = fraction(self.scalar("a number")?);
        visitor.visit_f64(number.map_err(|why| Error::new(self.origin, why))?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text().map(str::to_lowercase).as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ => Err(self.expected("true or false")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let what = (&visitor as &dyn de::Expected).to_string();
        visitor.visit_str(self.scalar(&what)?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.is_null() {
            true => visitor.visit_none(),
            false => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !matches!(self.value, Value::List(_)) && !self.is_null() {
            return Err(self.expected("a list such as [a, b]"));
        }
        visitor.visit_seq(Items(self.items().iter().enumerate()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !matches!(self.value, Value::Map(_)) && !self.is_null() {
            return Err(self.expected("`key: value` pairs"));
        }
        visitor.visit_map(Entries(self.entries()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // A bare name is a key with no value.
        let bare = self
            .text()
            .map(|name| Node::plain(self.origin, "").under(name));
        match bare.as_ref().unwrap_or(self).entries() {
            one @ [_] => visitor.visit_enum(MapAccessDeserializer::new(Entries(one))),
            [first, second, ..] => {
                let stray = self.entries().iter().find(|e| !names.contains(&&*e.key));
                Err(match stray {
                    Some(entry) => Error::new(entry.origin, unknown("key", &entry.key, names)),
                    None => Error::new(
                        second.origin,
                        format!("give `{}` or `{}`, not both", first.key, second.key),
                    ),
                })
            }
            _ => Err(self.expected(&format!("one of {}", names.join(", ")))),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !self.is_null() {
            return Err(self.expected("no value"));
        }
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 char bytes byte_buf unit_struct tuple tuple_struct identifier
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some((position, item)) = self.0.next() else {
            return Ok(None);
        };
        let value = seed.deserialize(item).map(Some);
        value.map_err(|error| error.or_at(item.origin).within(position))
    }
}

/// The entries whose values have not been read.
struct Entries<'a>(&'a [Entry]);

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(entry) = self.0.first() else {
            return Ok(None);
        };
        let key = seed.deserialize(entry.key.as_str().into_deserializer());
        key.map(Some)
            .map_err(|error: Error| error.or_at(entry.origin))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let Entry { key, node, .. } = self.0.split_off_first().expect("a key was read");
        let value = seed.deserialize(node);
        value.map_err(|error| error.or_at(node.origin).within(key))
    }
}
