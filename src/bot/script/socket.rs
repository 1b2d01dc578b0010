//! One of a script's sockets: its handlers and timers, and the messages that nothing has taken yet.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use mlua::Function;

use crate::bot::codec::{Records, Shape};
use crate::history::{Disconnect, Time};

/// Unread messages are kept up to this count and this many bytes; past either, the oldest go.
/// A match's state updates pile up here, for every player, unless the script takes them.
const KEPT: (usize, usize) = (128, 32 << 10);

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

#[derive(Default)]
pub struct Unread {
    messages: VecDeque<Box<[u8]>>,
    bytes: usize,
}

impl Unread {
    /// The newest message is kept whatever its size.
    pub fn keep(&mut self, message: &[u8]) {
        self.bytes += message.len();
        while (self.messages.len() >= KEPT.0 || self.bytes > KEPT.1)
            && let Some(oldest) = self.messages.pop_front()
        {
            self.bytes -= oldest.len();
        }
        self.messages.push_back(message.into());
    }

    /// Removes the oldest message of which `read` makes something.
    pub fn take<T>(&mut self, read: impl Fn(&[u8]) -> Option<T>) -> Option<(T, Box<[u8]>)> {
        let mut messages = self.messages.iter().enumerate();
        let (position, value) = messages.find_map(|(n, message)| Some((n, read(message)?)))?;
        let message = self.messages.remove(position)?;
        self.bytes -= message.len();
        Some((value, message))
    }

    pub fn take_all(&mut self) -> VecDeque<Box<[u8]>> {
        std::mem::take(self).messages
    }
}
