//! Protobuf messages whose types are read from `.proto` files at run time.
//!
//! Fields go by their names in the file, enums by the names of their values. Unlike the JSON
//! mapping, 64-bit numbers stay numbers and bytes stay bytes.

use prost_reflect::prost::Message;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value,
};

use super::{Data, Error};

pub fn encode(
    kind: &MessageDescriptor,
    data: &Data,
    seq: Option<u64>,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let writer = Writer {
        seq,
        pattern: false,
    };
    let message = writer.message(kind, data).map_err(Error::Protobuf)?;
    message.encode(out).expect("a vector takes any write");
    Ok(())
}

/// Whether a message of this type could fit the pattern.
pub fn check(kind: &MessageDescriptor, pattern: &Data) -> Result<(), Error> {
    let writer = Writer {
        seq: Some(1),
        pattern: true,
    };
    let value = writer.value(&Kind::Message(kind.clone()), pattern);
    value.map(drop).map_err(Error::Protobuf)
}

pub fn decode(kind: &MessageDescriptor, bytes: &[u8]) -> Option<Data> {
    let message = DynamicMessage::decode(kind.clone(), bytes).ok()?;
    Some(read_message(&message))
}

/// A field that cannot tell unset from zero is always there, so a pattern can ask for zero.
fn read_message(message: &DynamicMessage) -> Data {
    let kind = message.descriptor();
    let fields = (kind.fields())
        .filter(|field| !field.supports_presence() || message.has_field(field))
        .map(|field| {
            let value = read(&field.kind(), &message.get_field(&field));
            (Data::Text(field.name().into()), value)
        });
    Data::Map(fields.collect())
}

fn read(kind: &Kind, value: &Value) -> Data {
    match value {
        Value::Bool(value) => Data::Bool(*value),
        Value::I32(value) => Data::Int((*value).into()),
        Value::I64(value) => Data::Int(*value),
        Value::U32(value) => Data::Int((*value).into()),
        Value::U64(value) => Data::unsigned(*value),
        Value::F32(value) => Data::Float((*value).into()),
        Value::F64(value) => Data::Float(*value),
        Value::String(text) => Data::Text(text.into()),
        Value::Bytes(bytes) => Data::Bytes(bytes.to_vec()),
        Value::EnumNumber(number) => (kind.as_enum().and_then(|kind| kind.get_value(*number)))
            .map_or(Data::Int((*number).into()), |v| Data::Text(v.name().into())),
        Value::Message(message) => read_message(message),
        Value::List(items) => Data::List(items.iter().map(|item| read(kind, item)).collect()),
        Value::Map(entries) => {
            let of_values = kind.as_message().map(|e| e.map_entry_value_field().kind());
            let kind = of_values.as_ref().unwrap_or(kind);
            let entry = |(key, value): (&prost_reflect::MapKey, _)| {
                (read(kind, &key.clone().into()), read(kind, value))
            };
            Data::Map(entries.iter().map(entry).collect())
        }
    }
}

struct Writer {
    seq: Option<u64>,
    pattern: bool,
}

impl Writer {
    fn message(&self, kind: &MessageDescriptor, data: &Data) -> Result<DynamicMessage, String> {
        let Data::Map(fields) = data else {
            return Err(format!(
                "a {} is a table of fields, not {data}",
                kind.name()
            ));
        };
        let mut message = DynamicMessage::new(kind.clone());
        for (key, data) in fields {
            let field = match key {
                Data::Text(name) => kind.get_field_by_name(name),
                _ => None,
            };
            let field = field.ok_or_else(|| {
                let names: Vec<_> = kind.fields().map(|field| field.name().to_owned()).collect();
                format!(
                    "{} has no field {key}; it has {}",
                    kind.name(),
                    names.join(", ")
                )
            })?;
            let value = (self.field(&field, data))
                .map_err(|error| format!("{}.{}: {error}", kind.name(), field.name()))?;
            (message.try_set_field(&field, value)).map_err(|error| error.to_string())?;
        }
        Ok(message)
    }

    fn field(&self, field: &FieldDescriptor, data: &Data) -> Result<Value, String> {
        match (field.kind(), data) {
            (_, Data::Any) if self.pattern => Ok(field.default_value()),
            (Kind::Message(entry), Data::Map(fields)) if field.is_map() => {
                let entries = fields.iter().map(|(key, value)| {
                    let key = self.value(&entry.map_entry_key_field().kind(), key)?;
                    let value = self.value(&entry.map_entry_value_field().kind(), value)?;
                    Ok((key.into_map_key().ok_or("not a valid key")?, value))
                });
                entries.collect::<Result<_, String>>().map(Value::Map)
            }
            (kind, Data::List(items)) if field.is_list() => {
                let items = items.iter().map(|item| self.value(&kind, item));
                items.collect::<Result<_, _>>().map(Value::List)
            }
            (_, Data::Map(none)) if field.is_list() && none.is_empty() => Ok(Value::List(vec![])),
            _ if field.is_list() || field.is_map() => Err(format!("needs a table, not {data}")),
            (kind, _) => self.value(&kind, data),
        }
    }

    fn value(&self, kind: &Kind, data: &Data) -> Result<Value, String> {
        use Kind::*;
        let value = match (kind, data) {
            (_, Data::Any) if self.pattern => Some(Value::default_value(kind)),
            (_, Data::Any) => return Err(Error::MisplacedAny.to_string()),
            (_, Data::Seq | Data::SeqText) => {
                let seq = self.seq.ok_or_else(|| Error::MisplacedSeq.to_string())?;
                return match kind {
                    String => Ok(Value::String(seq.to_string())),
                    _ => self.value(kind, &Data::unsigned(seq)),
                };
            }
            (Message(kind), _) => Some(Value::Message(self.message(kind, data)?)),
            (Bool, Data::Bool(value)) => Some(Value::Bool(*value)),
            (Double, Data::Float(value)) => Some(Value::F64(*value)),
            (Float, Data::Float(value)) => Some(Value::F32(*value as f32)),
            (Double | Float, Data::Int(n)) => return self.value(kind, &Data::Float(*n as f64)),
            (Int32 | Sint32 | Sfixed32, Data::Int(n)) => (*n).try_into().ok().map(Value::I32),
            (Int64 | Sint64 | Sfixed64, Data::Int(n)) => Some(Value::I64(*n)),
            (Uint32 | Fixed32, Data::Int(n)) => (*n).try_into().ok().map(Value::U32),
            (Uint64 | Fixed64, Data::Int(n)) => (*n).try_into().ok().map(Value::U64),
            (Uint64 | Fixed64, Data::Text(digits)) => digits.parse().ok().map(Value::U64),
            (String, Data::Text(text)) => Some(Value::String(text.to_string())),
            (Bytes, Data::Text(text)) => Some(Value::Bytes(text.to_string().into())),
            (Bytes, Data::Bytes(bytes)) => Some(Value::Bytes(bytes.clone().into())),
            (Enum(kind), Data::Text(name)) => {
                (kind.get_value_by_name(name)).map(|value| Value::EnumNumber(value.number()))
            }
            (Enum(kind), Data::Int(n)) => {
                let number = i32::try_from(*n).ok();
                match number.and_then(|number| kind.get_value(number)) {
                    Some(named) if self.pattern => {
                        return Err(format!("write \"{}\" for {n} in a pattern", named.name()));
                    }
                    _ => number.map(Value::EnumNumber),
                }
            }
            _ => None,
        };
        value.ok_or_else(|| format!("{data} is not a {kind:?}"))
    }
}
