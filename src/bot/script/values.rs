//! Lua's values as the codecs' values, and back.

use mlua::{BorrowedBytes, Error, FromLua, Lua, Result, Table, Value};
use prost_reflect::{DescriptorPool, MessageDescriptor};

use super::sandbox::message;
use crate::bot::codec::{self, DEEPEST, Data, Part, Shape};

/// Bytes that one message may take once converted. Tables that share their parts can be far larger
/// as a tree than they are in Lua, where the memory limit sees them.
const LARGEST: usize = 16 << 20;

pub struct Values {
    pool: DescriptorPool,
    pub null: Table,
    /// The metatable of tables that are lists even when empty.
    pub list: Table,
}

/// The `__name` of a table's metatable, by which the prelude marks its own tables.
pub fn kind(table: &Table) -> Option<String> {
    table.metatable()?.raw_get("__name").ok()?
}

/// An optional table of named arguments, in which an unknown name is an error.
pub struct Options(Option<Table>);

impl Options {
    pub fn new(table: Option<Table>, known: &[&str]) -> Result<Self> {
        for pair in table.iter().flat_map(Table::pairs::<Value, Value>) {
            let name = pair?.0.to_string()?;
            if !known.contains(&name.as_str()) {
                let known = known.join(", ");
                return Err(Error::runtime(format!(
                    "there is no option '{name}'; there are {known}"
                )));
            }
        }
        Ok(Self(table))
    }

    pub fn get<T: FromLua>(&self, name: &str) -> Result<Option<T>> {
        let value = self
            .0
            .as_ref()
            .map_or(Ok(None), |table| table.raw_get(name));
        value.map_err(|error| Error::runtime(format!("option '{name}': {}", message(&error))))
    }
}

impl Values {
    pub fn new(lua: &Lua, pool: DescriptorPool) -> Result<Self> {
        let named = |name| lua.create_table_from([("__name", name)]);
        let null = lua.create_table()?;
        null.set_metatable(Some(named("NULL")?))?;
        Ok(Self {
            pool,
            null,
            list: named("list")?,
        })
    }

    /// By its full name, or by its own if no other type has that.
    pub fn message_type(&self, name: &str) -> Result<MessageDescriptor> {
        let mut namesakes = self.pool.all_messages().filter(|kind| kind.name() == name);
        let only = || namesakes.next().filter(|_| namesakes.next().is_none());
        self.pool
            .get_message_by_name(name)
            .or_else(only)
            .ok_or_else(|| {
                let names = self
                    .pool
                    .all_messages()
                    .map(|kind| kind.full_name().to_owned());
                let nearest = names.min_by_key(|known| strsim::levenshtein(known, name));
                Error::runtime(match nearest {
                    Some(known) => {
                        format!("bot.proto has no message '{name}'; the nearest is '{known}'")
                    }
                    None => "protobuf() needs a .proto file: set bot.proto in the scenario".into(),
                })
            })
    }

    /// A string stands for itself, and a plain table for its JSON.
    pub fn shape(&self, value: &Value) -> Result<Shape> {
        let mut room = LARGEST;
        self.shape_within(value, &mut room, false)
    }

    fn shape_within(&self, value: &Value, room: &mut usize, in_either: bool) -> Result<Shape> {
        let parts = match value {
            Value::Table(parts) if kind(parts).as_deref() == Some("shape") => parts
                .sequence_values()
                .map(|part| self.part(&part?, room, in_either))
                .collect::<Result<_>>()?,
            Value::Table(_) => vec![Part::Json(data(value, 0, room)?)],
            Value::String(_) => vec![self.part(value, room, in_either)?],
            other => {
                return Err(Error::runtime(format!(
                    "a message is a table, a string or a shape such as msgpack(...), not {}",
                    other.type_name()
                )));
            }
        };
        let shape = Shape(parts);
        shape.check()?;
        Ok(shape)
    }

    fn part(&self, part: &Value, room: &mut usize, in_either: bool) -> Result<Part> {
        let cannot =
            || Error::runtime("only strings, integers, SEQ and shapes can be joined with ..");
        match part {
            Value::String(text) => Ok(Part::Literal(spend(room, text.as_bytes())?.to_vec())),
            Value::Integer(number) => Ok(Part::Literal(number.to_string().into())),
            Value::Table(table) => match kind(table).as_deref() {
                Some("SEQ" | "SEQ_TEXT") => Ok(Part::Seq),
                Some("either") if in_either => Err(codec::Error::MisplacedEither.into()),
                Some("either") => {
                    let choices = table.sequence_values();
                    let choices = choices.map(|choice| self.shape_within(&choice?, room, true));
                    choices.collect::<Result<_>>().map(Part::Either)
                }
                Some(_) => Err(cannot()),
                None => {
                    let codec: String = table.raw_get(1).map_err(|_| cannot())?;
                    match (codec.as_str(), data(&table.raw_get(2)?, 0, room)?) {
                        ("json", value) => Ok(Part::Json(value)),
                        ("msgpack", value) => Ok(Part::MessagePack(value)),
                        ("binary", Data::Text(text)) => Ok(Part::Binary(text.as_bytes().into())),
                        ("binary", Data::Bytes(bytes)) => Ok(Part::Binary(bytes)),
                        ("binary", _) => Err(Error::runtime("binary() needs a string")),
                        (name, value) => {
                            let kind = self.pool.get_message_by_name(name).ok_or_else(cannot)?;
                            Ok(Part::Protobuf(kind, value))
                        }
                    }
                }
            },
            _ => Err(cannot()),
        }
    }

    /// A null in a list stays `NULL`, so that the list keeps its length.
    pub fn lua(&self, lua: &Lua, data: &Data) -> Result<Value> {
        Ok(match data {
            Data::Null | Data::Any | Data::Seq | Data::SeqText => Value::Table(self.null.clone()),
            Data::Bool(value) => Value::Boolean(*value),
            Data::Int(value) => Value::Integer(*value),
            Data::Float(value) => Value::Number(*value),
            Data::Text(text) => Value::String(lua.create_string(text.as_bytes())?),
            Data::Bytes(bytes) => Value::String(lua.create_string(bytes)?),
            Data::List(items) => {
                let table = lua.create_table_with_capacity(items.len(), 0)?;
                for item in items {
                    table.raw_push(self.lua(lua, item)?)?;
                }
                table.set_metatable(Some(self.list.clone()))?;
                Value::Table(table)
            }
            Data::Map(fields) => {
                let table = lua.create_table_with_capacity(0, fields.len())?;
                for (key, value) in fields {
                    // A Lua table cannot have this key.
                    if !matches!(key, Data::Float(key) if key.is_nan()) {
                        table.raw_set(self.lua(lua, key)?, self.field(lua, value)?)?;
                    }
                }
                Value::Table(table)
            }
        })
    }

    /// A null field is nil, so that `if message.error then` means what it says.
    pub fn field(&self, lua: &Lua, data: &Data) -> Result<Value> {
        match data {
            Data::Null => Ok(Value::Nil),
            data => self.lua(lua, data),
        }
    }
}

fn take(room: &mut usize, bytes: usize) -> Result<()> {
    let too_large = || Error::runtime(format!("a message is over {} MiB", LARGEST >> 20));
    *room = room.checked_sub(bytes).ok_or_else(too_large)?;
    Ok(())
}

fn spend(room: &mut usize, bytes: BorrowedBytes) -> Result<BorrowedBytes> {
    take(room, bytes.len())?;
    Ok(bytes)
}

fn data(value: &Value, depth: usize, room: &mut usize) -> Result<Data> {
    take(room, size_of::<Data>())?;
    let table = match value {
        Value::Nil => return Ok(Data::Null),
        Value::Boolean(value) => return Ok(Data::Bool(*value)),
        Value::Integer(value) => return Ok(Data::Int(*value)),
        // In Lua 4 / 2 is a float, which a server would not take for an integer.
        Value::Number(value) if *value == *value as i64 as f64 => {
            return Ok(Data::Int(*value as i64));
        }
        Value::Number(value) => return Ok(Data::Float(*value)),
        Value::String(text) => return Ok(Data::string(&spend(room, text.as_bytes())?)),
        Value::Table(table) if depth < DEEPEST => table,
        Value::Table(_) => {
            return Err(Error::runtime(
                "a table is nested too deeply, or holds itself",
            ));
        }
        other => {
            return Err(Error::runtime(format!(
                "a {} cannot be encoded",
                other.type_name()
            )));
        }
    };
    let kind = kind(table);
    match kind.as_deref() {
        Some("NULL") => return Ok(Data::Null),
        Some("ANY") => return Ok(Data::Any),
        Some("SEQ") => return Ok(Data::Seq),
        Some("SEQ_TEXT") => return Ok(Data::SeqText),
        Some("shape") => return bytes(table, room),
        _ => {}
    }
    let mut fields = Vec::new();
    table.for_each(|key: Value, value: Value| {
        fields.push((data(&key, depth + 1, room)?, data(&value, depth + 1, room)?));
        Ok(())
    })?;
    // Lua's order differs from run to run.
    fields.sort_by_key(|(key, _)| match key {
        Data::Int(number) => (Some(*number), None),
        Data::Text(text) => (None, Some(text.clone())),
        _ => (None, None),
    });
    let counts_up = (1..).zip(&fields).all(|(n, (key, _))| *key == Data::Int(n));
    if counts_up && (!fields.is_empty() || kind.as_deref() == Some("list")) {
        return Ok(Data::List(
            fields.into_iter().map(|(_, value)| value).collect(),
        ));
    }
    fields.shrink_to_fit();
    Ok(Data::Map(fields))
}

/// `binary(...)` as a value inside a table.
fn bytes(shape: &Table, room: &mut usize) -> Result<Data> {
    let part = shape
        .raw_get::<Table>(1)
        .ok()
        .filter(|_| shape.raw_len() == 1);
    match part.filter(|part| {
        part.raw_get::<String>(1)
            .is_ok_and(|codec| codec == "binary")
    }) {
        Some(part) => Ok(Data::Bytes(spend(room, part.raw_get(2)?)?.to_vec())),
        None => Err(Error::runtime(
            "a shape cannot be a value in a table; use the table itself, or its codec's encode()",
        )),
    }
}
