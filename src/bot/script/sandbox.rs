//! A Lua VM with no files and no processes, and with limits on time and memory.

use std::cell::Cell;
use std::ffi::CStr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use mlua::chunk::ChunkMode;
use mlua::state::{GcIncParams, GcMode};
use mlua::{Function, HookTriggers, Lua, LuaOptions, StdLib, Table, Thread, VmState, ffi};
use rustix::time::{ClockId, clock_gettime};

use super::watchdog::Watchdog;
use crate::bot::Error;

/// CPU time that a script may use on one event. It is CPU time so that a busy machine does not
/// trip it, and thousands of times what a real script needs.
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// Reading the CPU clock is a system call, which this many instructions outweigh.
const INSTRUCTIONS_PER_CHECK: u32 = 2000;
/// Lua's memory is limited to this for the shard, and this for each of its players.
const MEMORY: (usize, usize) = (64 << 20, 64 << 10);
/// Garbage is collected when it is a third of the live data. Lua's default doubles the memory.
const COLLECT_AT_PERCENT: i32 = 133;
/// Lua cuts a longer file name in its messages.
const LONGEST_NAME: usize = 59;
const PRELUDE: &str = "=[prelude]";

pub struct Sandbox {
    pub lua: Lua,
    pub watchdog: Watchdog,
    /// The script's file name, as Lua puts it in messages.
    name: String,
    /// The thread's CPU time at the first check of this turn.
    turn_began: Rc<Cell<Option<Duration>>>,
    limit: Cell<usize>,
}

impl Sandbox {
    pub fn new(path: &str) -> Result<Self, Error> {
        let turn_began = Rc::<Cell<Option<Duration>>>::default();
        let watchdog = Watchdog::default();
        let (began, watching) = (turn_began.clone(), watchdog.clone());
        let check = move |_: &Lua, _: &mlua::debug::Debug| {
            watching.progress();
            let now = clock_gettime(ClockId::ThreadCPUTime)
                .try_into()
                .unwrap_or_default();
            let since = began.get().unwrap_or(now);
            began.set(Some(since));
            if now > since + LONGEST_TURN {
                return Err(mlua::Error::runtime(format!(
                    "the script ran for {LONGEST_TURN:?} without waiting. Is this an endless loop?"
                )));
            }
            Ok(VmState::Continue)
        };
        let start = || {
            let libraries =
                StdLib::COROUTINE | StdLib::MATH | StdLib::STRING | StdLib::TABLE | StdLib::UTF8;
            let lua = Lua::new_with(libraries, LuaOptions::new())?;
            let every = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK);
            lua.set_global_hook(every, check)?;
            let pause = GcIncParams::default().pause(COLLECT_AT_PERCENT);
            lua.gc_set_mode(GcMode::Incremental(pause));
            mlua::Result::Ok(lua)
        };
        let name = Path::new(path)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        Ok(Self {
            lua: start().map_err(|error| Error(format!("cannot start Lua: {error}")))?,
            name: name[..name.floor_char_boundary(LONGEST_NAME)].into(),
            watchdog,
            turn_began,
            limit: Cell::new(0),
        })
    }

    /// The script as a function that sees only the globals which the prelude builds from `host`.
    pub fn compile(&self, source: &str, host: Table) -> mlua::Result<Function> {
        let prelude = self.lua.load(include_str!("prelude.lua")).set_name(PRELUDE);
        let colyseus = self.lua.load(include_str!("colyseus.lua"));
        let colyseus = colyseus.set_name(PRELUDE).into_function()?;
        (self.lua.load(source).set_name(format!("={}", self.name)))
            .set_mode(ChunkMode::Text)
            .set_environment(prelude.call((host, colyseus))?)
            .into_function()
    }

    /// The limit never falls: players who are between matches will be back.
    pub fn make_room(&self, players: usize) -> Result<(), Error> {
        self.limit
            .update(|limit| limit.max(MEMORY.0 + MEMORY.1 * players));
        let limit = self.lua.set_memory_limit(self.limit.get());
        limit.map(drop).map_err(|error| self.explain(&error, &[]))
    }

    pub fn begin_turn(&self) {
        self.turn_began.set(None);
    }

    /// `file:line` of the innermost call that the script has made. `threads` are outermost first.
    pub fn locate(&self, threads: &[Thread]) -> String {
        match threads.iter().rev().find_map(line) {
            Some(line) => format!("{}:{line}", self.name),
            None => self.name.clone(),
        }
    }

    /// The error as one line that begins with the script's file and line.
    pub fn explain(&self, error: &mlua::Error, threads: &[Thread]) -> Error {
        let message = message(error);
        if message.starts_with(&format!("{}:", self.name)) {
            return Error(message);
        }
        let in_prelude = message
            .strip_prefix(&PRELUDE[1..])
            .and_then(|m| m.split_once(": "));
        let message = in_prelude.map_or(message.as_str(), |(_, message)| message);
        Error(format!("{}: {message}", self.locate(threads)))
    }
}

/// The error without mlua's wrapping.
pub fn message(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => message(cause),
        mlua::Error::BadArgument { pos, cause, .. } => {
            format!("argument {pos}: {}", message(cause))
        }
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => message
            .split("\nstack traceback:")
            .next()
            .unwrap_or_default()
            .into(),
        mlua::Error::FromLuaConversionError { from, to, .. } => {
            let wanted = if to.starts_with(['V', '[']) {
                "list"
            } else {
                to
            };
            format!("{from} where a {} is needed", wanted.to_lowercase())
        }
        mlua::Error::MemoryError(_) => format!(
            "the script ran out of memory: it may use {} MiB, and {} KiB for each player",
            MEMORY.0 >> 20,
            MEMORY.1 >> 10
        ),
        other => other.to_string(),
    }
}

/// Lua keeps the call stack of a coroutine that has yielded or failed, but mlua cannot read it.
fn line(thread: &Thread) -> Option<i32> {
    // SAFETY: `thread` keeps its state alive and is not running. `lua_Debug` is plain data that
    // `lua_getstack` fills; "Sl" pushes nothing, cannot raise, and sets `source` to a C string.
    unsafe {
        let mut frame: ffi::lua_Debug = std::mem::zeroed();
        let mut level = 0;
        while ffi::lua_getstack(thread.state(), level, &mut frame) != 0 {
            ffi::lua_getinfo(thread.state(), c"Sl".as_ptr(), &mut frame);
            let source = CStr::from_ptr(frame.source).to_bytes();
            if frame.currentline > 0 && source != PRELUDE.as_bytes() {
                return Some(frame.currentline);
            }
            level += 1;
        }
    }
    None
}
