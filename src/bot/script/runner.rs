//! Runs one player's script: offers it each event, and resumes it when its wait is over.

use std::cell::{RefCell, RefMut};
use std::mem;
use std::rc::Rc;

use bytes::Bytes;
use mlua::{Error, Function, IntoLuaMulti, MultiValue, Result, Thread, Value};

use super::socket::{Reaction, Socket, Status};
use super::state::{Route, Stage, State, Wait};
use super::{Vm, party, request, sandbox};
use crate::bot::codec::{self, Data};
use crate::bot::{self, Action, Bot, End, Input, SocketId};
use crate::history::{Disconnect, Time};

/// `bot.try` nests no deeper than this.
const DEEPEST_TRY: usize = 16;

/// How a wait ended: with values for the script, or with a failure of the server.
type Resume = std::result::Result<MultiValue, Disconnect>;

pub struct Runner {
    vm: Rc<Vm>,
    state: Rc<RefCell<State>>,
    /// The script, then each `bot.try` that it is inside, then a handler while one runs.
    threads: Vec<Thread>,
    wake_at: Time,
}

impl Bot for Runner {
    fn handle(
        &mut self,
        now: Time,
        input: Input,
        actions: &mut Vec<Action>,
    ) -> std::result::Result<(), bot::Error> {
        if let Some(first) = self.vm.failure.get() {
            return Err(bot::Error(first.clone()));
        }
        self.vm.sandbox.begin_turn();
        {
            let mut state = self.state();
            (state.now, state.pending_bytes) = (now, 0);
            mem::swap(&mut state.actions, actions);
        }
        let handled = self
            .apply(input)
            .and_then(|resume| self.run_until_waiting(resume));
        mem::swap(&mut self.state().actions, actions);
        handled.map_err(|error| {
            let explain = || self.vm.sandbox.explain(&error, &self.threads).0;
            bot::Error(self.vm.failure.get_or_init(explain).clone())
        })
    }

    fn waiting(&self) -> Option<String> {
        let what = match &self.state().wait {
            Wait::Connect { .. } => "the socket to open".into(),
            Wait::Response(_) => "the HTTP response".into(),
            Wait::Message(_, pattern) => pattern.to_string(),
            Wait::Hold(_) | Wait::Sleep => "time to pass".into(),
            Wait::Invitation => "its host to call bot.invite".into(),
            Wait::Nothing | Wait::Try(_) | Wait::NextMatch => return None,
        };
        Some(format!(
            "{what} at {}",
            self.vm.sandbox.locate(&self.threads)
        ))
    }

    fn describe(&self, message: &[u8]) -> String {
        let shapes = self.vm.context.shapes.borrow();
        codec::describe(message, shapes.iter().map(|shape| &**shape))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let player = self.state().player;
        self.vm.context.parties.borrow_mut().withdraw(player);
    }
}

impl Runner {
    pub fn new(vm: Rc<Vm>, state: State) -> Self {
        Self {
            vm,
            state: Rc::new(state.into()),
            threads: Vec::new(),
            wake_at: Time::NEVER,
        }
    }

    /// The borrow must end before Lua runs.
    fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    fn is_over(&self) -> bool {
        self.state().stage == Stage::Over
    }

    /// Applies an event, and says if it ends the script's wait.
    fn apply(&mut self, input: Input) -> Result<Option<Resume>> {
        match input {
            Input::Begin => {
                self.threads = vec![self.vm.sandbox.lua.create_thread(self.vm.main.clone())?];
                return Ok(Some(Ok(MultiValue::new())));
            }
            Input::Opened(_, headers) => return self.opened(&headers).map(Some),
            Input::Response(Ok(response)) => return self.answered(&response),
            Input::Response(Err(why)) => {
                // Left out, the slowest requests would make the rest look good.
                if matches!(why, Disconnect::TimedOut(_)) {
                    self.state().time_request();
                }
                self.state().connection_failed();
                return Ok(Some(Err(why)));
            }
            Input::Closed(id, why) => {
                let mut state = self.state();
                if state.game == Some(id) || id.0 as usize >= state.sockets.len() {
                    state.connection_failed();
                }
                match state.sockets.get_mut(id.0 as usize) {
                    Some(socket) => socket.end(Status::Ended(why.into())),
                    None => return Ok(Some(Err(why))),
                }
            }
            Input::NextMatch { again } => {
                if !again {
                    self.state().stage = Stage::GoingHome;
                }
                return Ok(Some(Ok(again.into_lua_multi(&self.vm.sandbox.lua)?)));
            }
            Input::Message(id, frame) => {
                let records = self.state().socket(id)?.records;
                for record in records.split(frame.bytes()) {
                    self.receive(id, record)?;
                }
            }
            Input::Woke => self.woke()?,
            Input::InputDue { seq } => self.input_due(seq)?,
            Input::Leave => {
                self.state().time_request();
                self.state().end(End::Done);
            }
        }
        Ok(None)
    }

    fn opened(&mut self, headers: &http::HeaderMap) -> Result<Resume> {
        let mut state = self.state();
        let Wait::Connect { url, records } = mem::replace(&mut state.wait, Wait::Nothing) else {
            return Err(Error::runtime("an unexpected socket opened"));
        };
        let lua = &self.vm.sandbox.lua;
        let socket = lua.create_sequence_from([state.sockets.len()])?;
        socket.raw_set("headers", request::header_table(lua, headers)?)?;
        state.cookies.keep(&url, headers);
        state.sockets.reserve_exact(1);
        state.sockets.push(Socket::new(records));
        socket.into_lua_multi(lua).map(Ok)
    }

    /// The wait goes on if the response is a redirect.
    fn answered(&mut self, response: &http::Response<Bytes>) -> Result<Option<Resume>> {
        let state = &mut *self.state();
        let Wait::Response(exchange) = &mut state.wait else {
            return Err(Error::runtime("an unexpected response came"));
        };
        state.cookies.keep(&exchange.url, response.headers());
        match exchange.follow(response) {
            Ok(false) => {}
            Ok(true) => {
                let (mut next, url) = (exchange.request()?, exchange.url.clone());
                request::add_cookies(next.headers_mut(), state, &url)?;
                state.actions.push(Action::Request(next.into()));
                return Ok(None);
            }
            Err(why) => return Ok(Some(Err(why))),
        }
        let status = response.status();
        let accepted = status.is_success() || exchange.any_status;
        state.time_request();
        if status.is_client_error() || status.is_server_error() {
            state.connection_failed();
        } else {
            state.route = Route::AfterRequest;
        }
        if !accepted {
            return Ok(Some(Err(Disconnect::Rejected(status.as_u16()))));
        }
        state.heard = true;
        let lua = &self.vm.sandbox.lua;
        let table = lua.create_table()?;
        table.raw_set("status", status.as_u16())?;
        table.raw_set("headers", request::header_table(lua, response.headers())?)?;
        table.raw_set("body", lua.create_string(response.body())?)?;
        if let Ok(json) = serde_json::from_slice(response.body()) {
            table.raw_set("json", self.vm.context.values.field(lua, &json)?)?;
        }
        Ok(Some(Ok(table.into_lua_multi(lua)?)))
    }

    fn input_due(&mut self, seq: u64) -> Result<()> {
        let mut state = self.state();
        let Some((socket, pace)) = state.game.zip(state.pace.as_ref()) else {
            return Ok(());
        };
        let send = pace.send.clone();
        state.sent = seq;
        match send {
            Reaction::Shape(shape) => state.send(socket, &shape, Some(seq)),
            Reaction::Function(function) => {
                drop(state);
                let input = self.call(&function, seq, false)?;
                if self.is_over() {
                    return Ok(());
                }
                if matches!(input, Value::Nil | Value::Boolean(false)) {
                    self.state().sent = seq - 1;
                    return self.state().act(Action::SkipInput);
                }
                let shape = self.vm.context.values.shape(&input);
                let sent = shape.and_then(|shape| self.state().send(socket, &shape, Some(seq)));
                sent.map_err(|error| {
                    let line = function.info().line_defined.unwrap_or_default();
                    let why = sandbox::message(&error);
                    Error::runtime(format!("the input from the function at line {line}: {why}"))
                })
            }
        }
    }

    /// Offers a message to the acknowledgement, the handlers and the wait. If none wants it, it is
    /// kept for a later wait.
    fn receive(&mut self, id: SocketId, message: &[u8]) -> Result<()> {
        if self.is_over() {
            return Ok(());
        }
        let taken = self.acknowledge(id, message)? | self.offer_to_handlers(id, message, true)?;
        let mut state = self.state();
        if let Wait::Message(socket, pattern) = &state.wait
            && *socket == id
            && let Some(value) = pattern.read(message)
        {
            state.heard = true;
            state.socket(id)?.unread.pass();
            drop(state);
            return self.run_until_waiting(Some(Ok(self.arguments(&value, message)?)));
        }
        if !taken {
            state.socket(id)?.unread.keep(message);
        }
        Ok(())
    }

    fn acknowledge(&mut self, id: SocketId, message: &[u8]) -> Result<bool> {
        let state = self.state();
        let pace = state.pace.as_ref().filter(|_| state.game == Some(id));
        let ack = pace.and_then(|pace| pace.ack.clone());
        drop(state);
        let seq = match ack {
            None => None,
            Some(Reaction::Shape(pattern)) => pattern.fit(message).and_then(|fit| fit.seq),
            Some(Reaction::Function(function)) => {
                let seq =
                    self.call(&function, self.vm.sandbox.lua.create_string(message)?, true)?;
                let seq = self.vm.sandbox.lua.coerce_integer(seq)?;
                seq.and_then(|seq| seq.try_into().ok())
            }
        };
        if let Some(seq) = seq.filter(|_| !self.is_over()) {
            self.state().acknowledged(seq);
        }
        Ok(seq.is_some())
    }

    /// Only a `fresh` message can be this match's result.
    fn offer_to_handlers(&mut self, id: SocketId, message: &[u8], fresh: bool) -> Result<bool> {
        let mut taken = false;
        let count = self.state().socket(id)?.handlers.len();
        for n in 0..count {
            let (pattern, reaction) = self.state().socket(id)?.handlers[n].clone();
            let Some(fit) = pattern.fit(message).filter(|_| !self.is_over()) else {
                continue;
            };
            taken = true;
            match reaction {
                Some(Reaction::Shape(reply)) => self.state().send(id, &reply, None)?,
                Some(Reaction::Function(function)) if let Some(value) = fit.value() => {
                    self.call(&function, self.arguments(&value, message)?, fresh)?;
                }
                _ => {}
            }
        }
        Ok(taken)
    }

    /// What `expect` returns and a handler is called with.
    fn arguments(&self, value: &Data, message: &[u8]) -> Result<MultiValue> {
        let lua = &self.vm.sandbox.lua;
        (
            self.vm.context.values.lua(lua, value)?,
            lua.create_string(message)?,
        )
            .into_lua_multi(lua)
    }

    fn woke(&mut self) -> Result<()> {
        self.wake_at = Time::NEVER;
        let mut state = self.state();
        let (now, mut due) = (state.now, Vec::new());
        for (id, socket) in (0..).zip(&mut state.sockets) {
            for timer in socket.timers.iter_mut().filter(|timer| timer.due <= now) {
                timer.due = now + timer.period;
                due.push((SocketId(id), timer.reaction.clone()));
            }
        }
        drop(state);
        for (id, reaction) in due {
            match reaction {
                _ if self.is_over() => break,
                Reaction::Shape(shape) => self.state().send(id, &shape, None)?,
                Reaction::Function(function) => drop(self.call(&function, (), false)?),
            }
        }
        Ok(())
    }

    /// Runs a function of the script's beside its main line, on a coroutine of its own so that it
    /// can end the attempt. If it has `heard` a message it may report a result; the main line may not.
    fn call(
        &mut self,
        function: &Function,
        arguments: impl IntoLuaMulti,
        heard: bool,
    ) -> Result<Value> {
        self.threads.push(match self.vm.spare.take() {
            Some(spare) => spare.reset(function.clone()).map(|()| spare)?,
            None => self.vm.sandbox.lua.create_thread(function.clone())?,
        });
        let before = mem::replace(&mut self.state().heard, heard);
        self.state().in_handler = true;
        let mut returned = self.resume(arguments)?;
        self.vm
            .spare
            .set(self.threads.pop().filter(Thread::is_finished));
        let mut state = self.state();
        (state.in_handler, state.heard) = (false, before);
        Ok(returned.pop_front().unwrap_or(Value::Nil))
    }

    fn resume(&self, arguments: impl IntoLuaMulti) -> Result<MultiValue> {
        let thread = self.threads.last().ok_or(Error::CoroutineUnresumable)?;
        self.vm.context.current.replace(Some(self.state.clone()));
        let returned = self.vm.sandbox.watchdog.during(|| thread.resume(arguments));
        self.vm.context.current.take();
        returned
    }

    /// Resumes the script for as long as its waits are over, starting with `resume` if there is
    /// one. Then sets the timer.
    fn run_until_waiting(&mut self, mut resume: Option<Resume>) -> Result<()> {
        while !self.is_over() {
            if resume.is_none() {
                resume = self.poll()?;
            }
            resume = match resume.filter(|_| !self.is_over()) {
                None => break,
                Some(Ok(values)) => self.step(values)?,
                Some(Err(why)) => self.unwind(why)?,
            };
        }
        let mut state = self.state.borrow_mut();
        let timers = state.sockets.iter().flat_map(|socket| &socket.timers);
        let next = timers
            .map(|timer| timer.due)
            .fold(state.deadline, Time::min);
        if next != self.wake_at && state.stage != Stage::Over {
            self.wake_at = next;
            state.actions.push(Action::WakeAt(next));
        }
        Ok(())
    }

    /// Runs the innermost coroutine to its next wait or its end.
    fn step(&mut self, values: MultiValue) -> Result<Option<Resume>> {
        self.state().wait = Wait::Nothing;
        let mut returned = self.resume(values)?;
        if self.threads.pop_if(|thread| thread.is_finished()).is_none() {
            self.state().search_unread = true;
            return Ok(None);
        }
        if self.threads.is_empty() {
            self.state().returned();
        }
        returned.push_front(Value::Boolean(true));
        Ok(Some(Ok(returned)))
    }

    /// A failure ends the innermost `bot.try`, or else the player's attempt at the match.
    fn unwind(&mut self, why: Disconnect) -> Result<Option<Resume>> {
        if self.threads.len() == 1 {
            self.state().end(End::Failed(why));
            return Ok(None);
        }
        self.threads.pop();
        let values = (false, why.to_string()).into_lua_multi(&self.vm.sandbox.lua)?;
        let mut state = self.state();
        (state.heard, state.caught) = (false, Some(why.into()));
        Ok(Some(Ok(values)))
    }

    /// Whether the script's wait is over, by what has happened so far.
    fn poll(&mut self) -> Result<Option<Resume>> {
        self.catch_up_handlers()?;
        let state = &mut *self.state.borrow_mut();
        let is_late = state.now >= state.deadline;
        let done = || Some(Ok(MultiValue::new()));
        let (id, pattern) = match &state.wait {
            Wait::Nothing | Wait::Connect { .. } | Wait::Response(_) => return Ok(None),
            Wait::NextMatch => return Ok(None),
            Wait::Sleep => return Ok(done().filter(|_| is_late)),
            Wait::Invitation => {
                state.deadline = state.now + party::LOOK_EVERY;
                let code = self.vm.context.parties.borrow().accept(state);
                return Ok(code.map(|code| Ok(MultiValue::from_vec(vec![code]))));
            }
            Wait::Try(_) if self.threads.len() > DEEPEST_TRY => {
                return Err(Error::runtime("bot.try is nested too deeply"));
            }
            Wait::Try(function) => {
                self.threads
                    .push(self.vm.sandbox.lua.create_thread(function.clone())?);
                return Ok(done());
            }
            Wait::Hold(id) => (*id, None),
            Wait::Message(id, pattern) => (*id, Some(pattern.clone())),
        };
        if mem::take(&mut state.search_unread)
            && let Some(pattern) = &pattern
            && let Some((value, number, message)) =
                state.socket(id)?.unread.take(|m| pattern.read(m))
        {
            state.heard = state.socket(id)?.unread.is_fresh(number);
            return Ok(Some(Ok(self.arguments(&value, &message)?)));
        }
        Ok(match (&state.socket(id)?.status, pattern) {
            (Status::Ended(why), _) => Some(Err((**why).clone())),
            (Status::Closed, _) => return Err(Error::runtime("the script has closed this socket")),
            (Status::Open, _) if !is_late => None,
            (Status::Open, None) => done(),
            // The pattern may differ for each player, and failures are counted by their text.
            (Status::Open, Some(_)) => Some(Err(Disconnect::TimedOut(format!(
                "the message expected at {}",
                self.vm.sandbox.locate(&self.threads)
            )))),
        })
    }

    /// A handler also gets the messages that came before it was set.
    fn catch_up_handlers(&mut self) -> Result<()> {
        loop {
            let mut state = self.state();
            let mut sockets = (0..).zip(&mut state.sockets);
            let Some((id, socket)) = sockets.find(|(_, socket)| socket.new_handler) else {
                return Ok(());
            };
            socket.new_handler = false;
            let (id, backlog) = (SocketId(id), socket.unread.take_all());
            drop(state);
            for (number, message) in backlog {
                let fresh = self.state().socket(id)?.unread.is_fresh(number);
                let taken = self.offer_to_handlers(id, &message, fresh)?;
                let mut state = self.state();
                let wanted = matches!(&state.wait, Wait::Message(socket, pattern)
                    if *socket == id && pattern.fit(&message).is_some());
                if wanted || !taken {
                    state.socket(id)?.unread.put_back(number, message);
                }
            }
        }
    }
}
