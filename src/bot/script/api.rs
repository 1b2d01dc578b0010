//! The functions that scripts call. Each checks its arguments and changes the running player's
//! [`State`]; the prelude gives them their names, and yields after those that wait.

use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use mlua::{
    BString, Error, FromLua, FromLuaMulti, Function, IntoLua, IntoLuaMulti, Lua, Result, Table,
    Value, Variadic,
};
use smol_str::{SmolStr, ToSmolStr};

use super::socket::{Reaction, Status, Timer};
use super::state::{Pace, Route, State, Wait};
use super::values::{Options, kind};
use super::{Context, figures, request};
use crate::bot::codec::Shape;
use crate::bot::{Action, SocketId};
use crate::history::{MatchId, Time};
use crate::net::websocket::LONGEST_CONTROL;

/// Of sockets open at once, and of handlers and of timers on each. More means a loop gone wrong.
const MOST: usize = 64;
/// Ids are stored for every seat, so they are kept short.
const LONGEST_ID: usize = 256;
/// A timer any faster would starve the other players of the shard.
const SHORTEST_TIME: Duration = Duration::from_millis(1);

impl FromLua for SocketId {
    fn from_lua(value: Value, _: &Lua) -> Result<Self> {
        match value {
            Value::Table(table) if kind(&table).as_deref() == Some("socket") => {
                table.raw_get(1).map(Self)
            }
            _ => Err(Error::runtime(
                "a socket is needed, as in ws:send(...) or bot.started(ws, id)",
            )),
        }
    }
}

struct Seconds(Duration);

impl FromLua for Seconds {
    fn from_lua(value: Value, lua: &Lua) -> Result<Self> {
        match f64::from_lua(value, lua).map(Duration::try_from_secs_f64) {
            Ok(Ok(span)) => Ok(Self(span.max(SHORTEST_TIME))),
            _ => Err(Error::runtime("a time is a number of seconds, 0 or more")),
        }
    }
}

/// The name of a match or a pod.
struct Name(SmolStr);

impl FromLua for Name {
    fn from_lua(value: Value, _: &Lua) -> Result<Self> {
        match value {
            Value::Integer(number) => Ok(Self(number.to_smolstr())),
            Value::Number(number) => Ok(Self(number.to_smolstr())),
            Value::String(text) if (1..=LONGEST_ID).contains(&text.as_bytes().len()) => {
                let bytes = text.as_bytes();
                let escaped = |_| bytes.escape_ascii().to_smolstr();
                Ok(Self(
                    str::from_utf8(&bytes).map_or_else(escaped, SmolStr::from),
                ))
            }
            other => Err(Error::runtime(format!(
                "an id is a number or a string of 1 to {LONGEST_ID} bytes, not {}",
                if other.is_string() {
                    "this one"
                } else {
                    other.type_name()
                }
            ))),
        }
    }
}

struct Api<'a> {
    lua: &'a Lua,
    context: &'a Rc<Context>,
    table: Table,
}

impl Api<'_> {
    /// Adds a function that needs no player.
    fn pure<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        name: &'static str,
        function: impl Fn(&Lua, &Context, A) -> Result<R> + 'static,
    ) -> Result<()> {
        let context = self.context.clone();
        let function = move |lua: &Lua, arguments| function(lua, &context, arguments);
        self.table
            .raw_set(name, self.lua.create_function(function)?)
    }

    fn add<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        name: &'static str,
        function: impl Fn(&Context, &mut State, A) -> Result<R> + 'static,
    ) -> Result<()> {
        self.pure(name, move |_, context, arguments| {
            context.with_state(|state| function(context, state, arguments))
        })
    }

    /// Adds a function after which the script waits.
    fn waits<A: FromLuaMulti>(
        &self,
        name: &'static str,
        function: impl Fn(&Context, &mut State, A) -> Result<()> + 'static,
    ) -> Result<()> {
        self.add(name, move |context, state, arguments| {
            if state.in_handler {
                return Err(Error::runtime(format!(
                    "{name}() waits, which a function given to on, every or pace cannot do"
                )));
            }
            state.deadline = Time::NEVER;
            function(context, state, arguments)
        })
    }
}

impl Context {
    fn with_state<R>(&self, function: impl FnOnce(&mut State) -> Result<R>) -> Result<R> {
        let current = self.current.borrow().clone();
        let state = current
            .as_ref()
            .and_then(|state| state.try_borrow_mut().ok());
        function(
            &mut *state.ok_or_else(|| Error::runtime("a metamethod cannot act for the player"))?,
        )
    }

    fn pattern(&self, value: &Value) -> Result<Rc<Shape>> {
        Ok(self.share(self.values.shape(value)?))
    }

    /// Something to send later. It is encoded once now, so that a fault in it has a line.
    fn reaction(
        &self,
        state: &mut State,
        socket: SocketId,
        value: Value,
        seq: Option<u64>,
    ) -> Result<Reaction> {
        if let Value::Function(function) = value {
            return Ok(Reaction::Function(function));
        }
        let shape = self.pattern(&value)?;
        shape.frame(seq, &state.socket(socket)?.records)?;
        Ok(Reaction::Shape(shape))
    }

    /// A value for people to read.
    fn show(&self, value: &Value) -> Result<String> {
        match value {
            Value::Table(_) if let Ok(shape) = self.values.shape(value) => Ok(shape.to_string()),
            Value::String(text) => Ok(text.to_string_lossy()),
            _ => value.to_string(),
        }
    }
}

fn at_most(count: usize, what: &str) -> Result<()> {
    if count >= MOST {
        return Err(Error::runtime(format!(
            "more than {MOST} {what}. Is this call in a loop?"
        )));
    }
    Ok(())
}

/// The table that the prelude is given.
pub fn functions(lua: &Lua, context: &Rc<Context>) -> Result<Table> {
    let api = Api {
        lua,
        context,
        table: lua.create_table()?,
    };
    api.table.raw_set("NULL", &context.values.null)?;
    api.table.raw_set("List", &context.values.list)?;
    player(&api)?;
    reports(&api)?;
    sockets(&api)?;
    encodings(&api)?;
    super::bytes::add_functions(lua, &api.table)?;
    Ok(api.table)
}

fn player(api: &Api) -> Result<()> {
    api.pure("field", field)?;
    api.add("now", |_, state, ()| Ok(state.now.seconds()))?;
    api.waits(
        "connect",
        |context, state, (target, options): (String, _)| {
            let open = state.sockets.iter().filter(|socket| socket.is_open());
            at_most(open.count(), "open sockets")?;
            context.service.borrow_mut().route(state, context.seats);
            state.route = Route::Same;
            request::connect(state, &target, options)
        },
    )?;
    api.waits("http", |context, state, arguments| {
        (context.service.borrow_mut()).route_request(state, context.seats);
        request::http(state, context, arguments)
    })?;
    api.waits("sleep", |_, state, Seconds(span)| {
        (state.wait, state.deadline) = (Wait::Sleep, state.now + span);
        Ok(())
    })?;
    api.waits("try", |_, state, function: Function| {
        state.wait = Wait::Try(function);
        Ok(())
    })?;
    api.add("print", |context, state, values: Variadic<Value>| {
        let words: Result<Vec<_>> = values.iter().map(|value| context.show(value)).collect();
        state.act(Action::Print(words?.join(" ")))
    })
}

/// `bot.<name>`, for what is not a function.
fn field(lua: &Lua, context: &Context, name: String) -> Result<Value> {
    match name.as_str() {
        "id" => context.with_state(|state| state.player.0.into_lua(lua)),
        "url" => context.with_state(|state| {
            context.service.borrow_mut().route(state, context.seats);
            state.url.as_str().into_lua(lua)
        }),
        "is_host" => context.with_state(|state| {
            (context.parties.borrow().host_of(state.player) == state.player).into_lua(lua)
        }),
        "vars" => (&context.vars).into_lua(lua),
        "seats" => context.seats.into_lua(lua),
        "length" => context.length.into_lua(lua),
        "input_hz" => context.input_hz.into_lua(lua),
        "user" => {
            let missing =
                || Error::runtime("bot.user needs a CSV file: set bot.users in the scenario");
            let users = context.script.users.as_ref().ok_or_else(missing)?;
            let player = context.with_state(|state| Ok(state.player.0 as usize))?;
            let cells = users.rows[player % users.rows.len()]
                .iter()
                .map(String::as_str);
            lua.create_table_from(users.columns.iter().map(String::as_str).zip(cells))?
                .into_lua(lua)
        }
        _ => Err(Error::runtime(format!("there is no bot.{name}"))),
    }
}

fn reports(api: &Api) -> Result<()> {
    api.add("queued", |_, state, ()| state.queued())?;
    api.add(
        "assigned",
        |_, state, (Name(id), pod): (Name, Option<Name>)| {
            state.assigned(MatchId(id), pod.map(|pod| pod.0))
        },
    )?;
    api.add(
        "started",
        |context, state, (socket, Name(id), pod): (_, Name, Option<Name>)| {
            context.parties.borrow_mut().seated(state.player);
            state.started(socket, MatchId(id), pod.map(|pod| pod.0))
        },
    )?;
    api.add("rejoined", |_, state, (socket, pod): (_, Option<Name>)| {
        state.rejoined(socket, pod.map(|pod| pod.0))
    })?;
    api.waits("next_match", |_, state, ()| state.next_match())?;
    api.add("invite", |context, state, code| {
        context.parties.borrow_mut().invite(state, code)
    })?;
    api.waits("invitation", |context, state, ()| {
        if context.parties.borrow().host_of(state.player) == state.player {
            return Err(Error::runtime(
                "a host gets no invitation: call bot.invitation() unless bot.is_host",
            ));
        }
        state.wait = Wait::Invitation;
        Ok(())
    })?;
    api.add("result", |_, state, verdict: Option<Value>| {
        // `bot.result(false)` must not count as a completed match. As a handler, it gets a message.
        if matches!(verdict, Some(Value::Boolean(_))) {
            return Err(Error::runtime(
                "bot.result() takes nothing; for a bad result call bot.aborted()",
            ));
        }
        state.result()
    })?;
    api.add("measure", |_, state, (name, seconds): (Value, Value)| {
        state.act(Action::Figure(figures::measure(&name, &seconds)?))
    })?;
    api.add("check", |_, state, (name, outcome): (Value, Value)| {
        state.act(Action::Figure(figures::check(&name, &outcome)?))?;
        Ok(outcome)
    })?;
    api.add("aborted", |_, state, ()| {
        state.aborted();
        Ok(())
    })?;
    api.add("fail", |context, state, why: Option<Value>| {
        state.fail(why.map_or(Ok("no reason given".into()), |why| context.show(&why))?);
        Ok(())
    })
}

fn sockets(api: &Api) -> Result<()> {
    api.add("send", |context, state, (socket, message)| {
        state.send(socket, &context.values.shape(&message)?, None)
    })?;
    api.waits(
        "expect",
        |context, state, (socket, pattern, limit): (_, _, Option<Seconds>)| {
            state.wait = Wait::Message(socket, context.pattern(&pattern)?);
            state.deadline = limit.map_or(Time::NEVER, |limit| state.now + limit.0);
            Ok(())
        },
    )?;
    api.waits("hold", |_, state, (socket, Seconds(span))| {
        (state.wait, state.deadline) = (Wait::Hold(socket), state.now + span);
        Ok(())
    })?;
    api.add(
        "on",
        |context, state, (id, pattern, then): (_, _, Option<Value>)| {
            let reaction = then
                .map(|then| context.reaction(state, id, then, None))
                .transpose()?;
            let socket = state.socket(id)?;
            at_most(socket.handlers.len(), "handlers on a socket")?;
            socket.handlers.push((context.pattern(&pattern)?, reaction));
            socket.new_handler = true;
            Ok(())
        },
    )?;
    api.add("every", |context, state, (id, Seconds(period), what)| {
        let timer = Timer {
            due: state.now + period,
            period,
            reaction: context.reaction(state, id, what, None)?,
        };
        let socket = state.socket(id)?;
        at_most(socket.timers.len(), "timers on a socket")?;
        socket.timers.extend(socket.is_open().then_some(timer));
        Ok(())
    })?;
    api.add("ping", |_, state, (id, payload): (_, Option<BString>)| {
        let payload = Vec::from(payload.unwrap_or_default());
        if payload.len() as u64 > LONGEST_CONTROL {
            return Err(Error::runtime(format!(
                "a ping holds at most {LONGEST_CONTROL} bytes"
            )));
        }
        if state.socket(id)?.records.room().is_some() {
            return Err(Error::runtime(
                "only a WebSocket has pings; send a message of your game's",
            ));
        }
        state.act(Action::Ping(id, payload))
    })?;
    api.add("pace", pace)?;
    api.add("close", |_, state, id| {
        let socket = state.socket(id)?;
        if !socket.is_open() {
            return Ok(());
        }
        socket.end(Status::Closed);
        state.act(Action::Close(id))
    })
}

fn pace(context: &Context, state: &mut State, (socket, options): (SocketId, Table)) -> Result<()> {
    if state.game != Some(socket) {
        return Err(Error::runtime(
            "ws:pace must come after bot.started(ws, id), for the same socket",
        ));
    }
    let options = Options::new(Some(options), &["send", "ack", "cumulative"])?;
    let missing = || Error::runtime("ws:pace needs `send`, the input to send");
    let send = options.get("send")?.ok_or_else(missing)?;
    let send = context.reaction(state, socket, send, Some(1))?;
    let ack = match options.get("ack")? {
        None => None,
        Some(Value::Function(function)) => Some(Reaction::Function(function)),
        Some(pattern) => Some(Reaction::Shape(context.pattern(&pattern)?)),
    };
    let lacks_seq =
        |reaction: &Reaction| matches!(reaction, Reaction::Shape(shape) if !shape.has_seq());
    if ack
        .as_ref()
        .is_some_and(|ack| lacks_seq(ack) || lacks_seq(&send))
    {
        return Err(Error::runtime(
            "`send` and `ack` must both hold SEQ, by which they are paired",
        ));
    }
    let acknowledged = ack.is_some();
    let cumulative = options.get("cumulative")?.unwrap_or(false);
    state.pace = Some(Pace {
        send,
        ack,
        cumulative,
    });
    state.act(Action::Pace { acknowledged })
}

fn encodings(api: &Api) -> Result<()> {
    api.pure("encode", |lua, context, shape| {
        lua.create_string(context.values.shape(&shape)?.encode(None)?)
    })?;
    api.pure("decode", |lua, context, (shape, bytes): (_, BString)| {
        let value = context.values.shape(&shape)?.read(&bytes);
        value
            .map(|value| context.values.lua(lua, &value))
            .transpose()
    })?;
    api.pure("message_type", |_, context, name: String| {
        Ok(context.values.message_type(&name)?.full_name().to_owned())
    })?;
    api.pure("base64_encode", |_, _, bytes: BString| {
        Ok(BASE64_STANDARD.encode(bytes))
    })?;
    api.pure("base64_decode", |_, _, text: String| {
        let text = text
            .trim_end_matches('=')
            .replace('-', "+")
            .replace('_', "/");
        Ok(BASE64_STANDARD_NO_PAD.decode(text).ok().map(BString::from))
    })?;
    api.pure("urlencode", |_, _, bytes: BString| {
        let encoded: String = url::form_urlencoded::byte_serialize(&bytes).collect();
        Ok(encoded.replace('+', "%20"))
    })?;
    api.pure("uuid", |_, _, ()| {
        Ok(uuid::Builder::from_random_bytes(rand::random())
            .into_uuid()
            .to_string())
    })
}
