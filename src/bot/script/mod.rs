//! Bots written in Lua: one VM for each shard, and a coroutine for each player.
//!
//! A script runs from top to bottom for each session of a player, and yields whenever it waits. It
//! hands its inputs, acknowledgements and heartbeats to the host as [`Shape`]s, so Lua runs a few
//! times in a match and not once for each message.

mod api;
mod bytes;
mod cookies;
mod exchange;
mod figures;
mod party;
mod request;
mod runner;
mod sandbox;
mod service;
mod socket;
mod state;
#[cfg(test)]
mod tests;
mod transport;
mod values;
mod watchdog;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use mlua::{Function, Table};
use prost_reflect::DescriptorPool;

use super::codec::{self, Shape};
use super::{Bot, Error, Factory, Spec};
use crate::history::{PlayerId, Time};
use crate::scenario::Script;
use party::Parties;
use runner::Runner;
use sandbox::Sandbox;
use service::Service;
use state::State;
use values::Values;

/// Makes the scripted bots of one shard.
pub struct Host(Rc<Vm>);

struct Vm {
    sandbox: Sandbox,
    main: Function,
    context: Rc<Context>,
    /// The first error. No script runs after it: each player would meet the same endless loop.
    failure: OnceCell<String>,
    /// The coroutine of the last handler. A new one for each would be most of Lua's garbage.
    spare: Cell<Option<mlua::Thread>>,
}

/// What the functions of the API work on.
struct Context {
    script: Arc<Script>,
    seats: u32,
    length: f64,
    input_hz: f64,
    values: Values,
    vars: Table,
    service: RefCell<Service>,
    parties: RefCell<Parties>,
    step_names: figures::StepNames,
    /// The player whose script is running.
    current: RefCell<Option<Rc<RefCell<State>>>>,
    /// Shapes in use. Most are the same for every player, and sharing them keeps them in the cache.
    shapes: RefCell<Vec<Rc<Shape>>>,
}

impl From<codec::Error> for mlua::Error {
    fn from(error: codec::Error) -> Self {
        Self::runtime(error)
    }
}

/// More than a script has, and few enough to search one by one.
const SHARED_SHAPES: usize = 32;

impl Context {
    fn share(&self, shape: Shape) -> Rc<Shape> {
        let mut shapes = self.shapes.borrow_mut();
        if let Some(known) = shapes.iter().find(|known| ***known == shape) {
            return known.clone();
        }
        if shapes.len() == SHARED_SHAPES {
            let rarest = (0..shapes.len()).min_by_key(|&n| Rc::strong_count(&shapes[n]));
            shapes.swap_remove(rarest.unwrap_or_default());
        }
        shapes.push_mut(Rc::new(shape)).clone()
    }
}

impl Host {
    /// Compiles the script. It fails with the file and line of a syntax error.
    pub fn new(spec: &Spec, script: &Arc<Script>) -> Result<Self, Error> {
        let sandbox = Sandbox::new(&script.name)?;
        let pool = DescriptorPool::decode(script.proto.as_slice())
            .map_err(|error| Error(format!("bot.proto: {error}")))?;
        let build = || {
            let lua = &sandbox.lua;
            let values = Values::new(lua, pool)?;
            let vars = lua.create_table()?;
            for (name, value) in &script.vars {
                let value = serde::Deserialize::deserialize(value).map_err(mlua::Error::runtime)?;
                vars.raw_set(name.as_str(), values.field(lua, &value)?)?;
            }
            let context = Rc::new(Context {
                script: script.clone(),
                seats: spec.seats,
                length: spec.length.as_secs_f64(),
                input_hz: spec.input_hz,
                values,
                vars,
                service: RefCell::default(),
                parties: Parties::new(spec.seats).into(),
                step_names: figures::StepNames::new(&script.source),
                current: RefCell::default(),
                shapes: RefCell::default(),
            });
            let main = sandbox.compile(&script.source, api::functions(lua, &context)?)?;
            Ok((main, context))
        };
        let (main, context) = build().map_err(|error| sandbox.explain(&error, &[]))?;
        Ok(Self(Rc::new(Vm {
            sandbox,
            main,
            context,
            failure: OnceCell::new(),
            spare: Cell::new(None),
        })))
    }
}

impl Factory for Host {
    fn bot(&self, player: PlayerId, url: &str) -> Result<Box<dyn Bot>, Error> {
        // Every player holds the VM once.
        self.0.sandbox.make_room(Rc::strong_count(&self.0))?;
        let state = State::new(player, url);
        Ok(Box::new(Runner::new(self.0.clone(), state)))
    }

    fn set_endpoints(&self, now: Time, urls: &[String]) {
        self.0.context.service.borrow_mut().set(now, urls);
    }

    fn watch(&self, alarm: Box<dyn FnOnce(Error) + Send>) {
        let name = self.0.context.script.name.clone();
        self.0.sandbox.watchdog.start(move |stuck| {
            alarm(Error(format!(
                "{name}: the script has been stuck for {stuck:?} in Lua's own library. Does a \
                 pattern given to find, match, gmatch or gsub backtrack without end?"
            )));
        });
    }
}
