//! One of a script's sockets: its handlers and timers, and the messages that nothing has taken yet.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use mlua::Function;

use crate::bot::codec::{Records, Shape};
use crate::history::{Disconnect, Time};

/// Unread messages are kept up to this count and this many bytes; past either, the oldest go.
/// A match's state updates pile up here, for every player, unless the script takes them.
const KEPT: (usize, u32) = (128, 32 << 10);

/// What a handler, a timer or `ws:pace` does: a shape, which needs no Lua, or a function.
#[derive(Clone)]
pub enum Reaction {
    Shape(Rc<Shape>),
    Function(Function),
}

pub enum Status {
    Open,
    /// By the server or the network.
    Ended(Box<Disconnect>),
    /// By the script.
    Closed,
}

pub struct Timer {
    pub due: Time,
    pub period: Duration,
    pub reaction: Reaction,
}

pub struct Socket {
    pub status: Status,
    pub records: Records,
    /// What to do with each message that fits; with no reaction it is dropped.
    pub handlers: Vec<(Rc<Shape>, Option<Reaction>)>,
    /// Whether there is a handler that has not seen the unread messages.
    pub new_handler: bool,
    pub timers: Vec<Timer>,
    pub unread: Unread,
    /// How many handlers and timers it had when the match started. The rest end with the match.
    lasting: Option<(u8, u8)>,
}

impl Socket {
    pub fn new(records: Records) -> Self {
        Self {
            status: Status::Open,
            records,
            handlers: Vec::new(),
            new_handler: false,
            timers: Vec::new(),
            unread: Unread::default(),
            lasting: None,
        }
    }

    pub fn start_match(&mut self) {
        self.lasting = Some((self.handlers.len() as u8, self.timers.len() as u8));
    }

    pub fn end_match(&mut self) {
        let lasting = self.lasting.take();
        if !self.is_open() && self.unread.messages.is_empty() {
            self.handlers = Vec::new();
        } else if let Some((handlers, timers)) = lasting {
            self.handlers.truncate(handlers.into());
            self.timers.truncate(timers.into());
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.status, Status::Open)
    }

    pub fn end(&mut self, status: Status) {
        self.status = status;
        self.timers = Vec::new();
    }
}

/// Messages are numbered as they come, so that one of an earlier match can be told for what it is.
#[derive(Default)]
pub struct Unread {
    messages: VecDeque<(u32, Box<[u8]>)>,
    bytes: u32,
    /// The number of the latest message.
    latest: u32,
    /// That of the newest which a wait has taken.
    taken: u32,
    /// Those below this came before the start of a rematch.
    fresh: u32,
}

impl Unread {
    /// The newest message is kept whatever its size.
    pub fn keep(&mut self, message: &[u8]) {
        self.latest = self.latest.saturating_add(1);
        self.put_back(self.latest, message.into());
    }

    pub fn put_back(&mut self, number: u32, message: Box<[u8]>) {
        self.bytes += message.len() as u32;
        while (self.messages.len() >= KEPT.0 || self.bytes > KEPT.1)
            && let Some((_, oldest)) = self.messages.pop_front()
        {
            self.bytes -= oldest.len() as u32;
        }
        self.messages.push_back((number, message));
    }

    /// Notes that a wait took a message as it came.
    pub fn pass(&mut self) {
        self.latest = self.latest.saturating_add(1);
        self.taken = self.latest;
    }

    /// Removes the oldest message of which `read` makes something. Gives its number too.
    pub fn take<T>(&mut self, read: impl Fn(&[u8]) -> Option<T>) -> Option<(T, u32, Box<[u8]>)> {
        let mut messages = self.messages.iter().enumerate();
        let (position, value) = messages.find_map(|(n, (_, message))| Some((n, read(message)?)))?;
        let (number, message) = self.messages.remove(position)?;
        self.bytes -= message.len() as u32;
        self.taken = self.taken.max(number);
        Some((value, number, message))
    }

    pub fn take_all(&mut self) -> VecDeque<(u32, Box<[u8]>)> {
        self.bytes = 0;
        std::mem::take(&mut self.messages)
    }

    /// Drops what came before the result, which the script has just taken.
    pub fn drop_passed(&mut self) {
        while let Some((_, old)) = (self.messages).pop_front_if(|(number, _)| *number < self.taken)
        {
            self.bytes -= old.len() as u32;
        }
    }

    /// What came before the start of a rematch, which the script has just taken, is not its result.
    pub fn mark_start(&mut self) {
        self.fresh = self.taken;
    }

    pub fn is_fresh(&self, number: u32) -> bool {
        number >= self.fresh
    }
}
