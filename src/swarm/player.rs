//! Drives one player: moves bytes between its bot and its sockets, and keeps its one timer.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::Sleep;
use tokio_tungstenite::tungstenite::Message;

use super::dial::Failure;
use super::dial_limit::Permit;
use super::endpoints::Endpoint;
use super::messages::Phase;
use super::probe_trace;
use super::seat::{End, Seat};
use super::shard::Shard;
use super::socket::Socket;
use crate::bot::{Action, Bot, Input, SocketId};
use crate::history::{Disconnect, Event, Place, PlayerId, Time, Trace};

/// The first wait after a failure, which doubles up to four times.
const BACKOFF: Duration = Duration::from_millis(250);

/// Plays matches until the shard no longer wants this player. `slot` is its place in the load.
pub async fn run(shard: Rc<Shard>, id: PlayerId, slot: u64) {
    let mut player = Player::new(shard, id, slot);
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let mut failures = 0;
    while player.shard.wants(slot) {
        let turn = player.shard.permit().await;
        if !player.shard.wants(slot) {
            return;
        }
        let end = match Attempt::begin(&mut player, turn) {
            Ok(mut attempt) => poll_fn(|cx| attempt.poll(cx, timer.as_mut())).await,
            Err(end) => end,
        };
        let got_result = player.end(end);
        if player.shard.rules.probe {
            return;
        } else if got_result {
            if player.shard.rules.arrivals {
                return;
            }
            failures = 0;
        } else {
            let wait = (BACKOFF * (1 << failures)).mul_f64(rand::random_range(0.5..1.0));
            failures = (failures + 1).min(4);
            let shard = &player.shard;
            Box::pin(tokio::time::timeout(wait, shard.until(Phase::WindingDown)))
                .await
                .ok();
        }
    }
}

struct Player {
    shard: Rc<Shard>,
    seat: Seat,
    slot: u64,
}

impl Player {
    fn new(shard: Rc<Shard>, id: PlayerId, slot: u64) -> Self {
        shard.meter().alive += 1;
        let seat = Seat::new(id);
        Self { shard, seat, slot }
    }

    fn end(&mut self, end: End) -> bool {
        let shard = &self.shard;
        self.seat.end(end, &shard.rules, &mut shard.meter())
    }
}

/// A player that is dropped in a match, when the run is aborted, leaves that match unknown.
impl Drop for Player {
    fn drop(&mut self) {
        self.end(End::Ours("the run was stopped".into()));
        let mut meter = self.shard.meter();
        self.seat.end_outage(&mut meter);
        meter.alive -= 1;
        self.shard.vacate(self.slot);
    }
}

/// What a `Connect` or a `Request` came to.
enum Arrival {
    Socket(SocketId, Result<(Socket, http::HeaderMap), Failure>),
    Response(Result<http::Response<Bytes>, Failure>),
}

/// One try at one match. Its methods return `Err` with the end of the try as soon as there is one.
struct Attempt<'a> {
    shard: &'a Rc<Shard>,
    seat: &'a mut Seat,
    bot: Box<dyn Bot>,
    sockets: Vec<(SocketId, Socket)>,
    pending: Option<LocalBoxFuture<'static, Arrival>>,
    /// Only while the bot begins.
    turn: Option<Permit>,
    /// Until a match forms: where the player waits, and the order to stop waiting.
    lobby: Option<(Endpoint, LocalBoxFuture<'static, ()>)>,
    /// The socket that the match is played on.
    game: Option<SocketId>,
    /// When and how that socket was lost, while the bot tries to return.
    dropped: Option<Box<(Time, Disconnect)>>,
    /// Whether the bot has asked for paced input.
    paced: bool,
    /// While the bot has a message: how long that lay unread.
    waited: Duration,
    wake: Time,
    /// What the timer is set to. It may be early, but never late.
    armed: Time,
}

impl<'a> Attempt<'a> {
    fn begin(player: &'a mut Player, turn: Permit) -> Result<Self, End> {
        let Player { shard, seat, .. } = player;
        let now = shard.now();
        seat.begin(now);
        let no_pod = || End::Failed(Disconnect::DialFailed("no pod is ready".into()));
        let entrance = shard.choose_endpoint().ok_or_else(no_pod)?;
        let bot = shard.bots.bot(seat.player(), &entrance);
        let mut attempt = Self {
            bot: bot.map_err(|error| shard.fail(error))?,
            lobby: Some((entrance, shard.until(Phase::Dismissed).boxed_local())),
            shard,
            seat,
            sockets: Vec::new(),
            pending: None,
            turn: Some(turn),
            game: None,
            dropped: None,
            paced: false,
            waited: Duration::ZERO,
            wake: Time::NEVER,
            armed: Time::NEVER,
        };
        attempt.feed(now, Input::Begin)?;
        attempt.turn = None;
        Ok(attempt)
    }

    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<End> {
        loop {
            let next = match self.turn(cx) {
                Ok(next) => next,
                Err(end) => return Poll::Ready(end),
            };
            if next < self.armed || timer.is_elapsed() {
                self.armed = next;
                timer.as_mut().reset(self.shard.clock.instant(next).into());
            }
            if timer.as_mut().poll(cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    /// Does all that can be done, and says when there will be more. Sockets come before deadlines,
    /// so that a frame which has arrived always counts.
    fn turn(&mut self, cx: &mut Context<'_>) -> Result<Time, End> {
        loop {
            self.poll_sockets(cx)?;
            if let Some(pending) = &mut self.pending
                && let Poll::Ready(arrival) = pending.poll_unpin(cx)
            {
                self.pending = None;
                self.arrive(arrival)?;
                continue;
            }
            let (now, was_reaching) = (self.shard.now(), self.pending.is_some());
            while let Some(seq) = self.input_due() {
                self.feed(now, Input::InputDue { seq })?;
            }
            if self.wake <= now {
                self.wake = Time::NEVER;
                self.feed(now, Input::Woke)?;
            }
            let listening = self.pending.is_some() || !self.sockets.is_empty();
            let deadline = self.seat.deadline(&self.shard.rules, listening);
            let deadline = self.shard.meter().fair(deadline);
            let timed_out = deadline <= now;
            // Once the others are going home, a player who finds no match has not been refused.
            // An arrival has been: it never played, and must count as load that was not seated.
            let refused = timed_out && (self.shard.is_playing() || self.shard.rules.arrivals);
            if (timed_out || self.is_dismissed(cx)) && self.seat.leave(refused, now) {
                self.lobby = None;
                self.feed(now, Input::Leave)?;
            } else if timed_out {
                self.trace_stall();
                return Err(End::TimedOut);
            } else if was_reaching || self.pending.is_none() {
                for (_, socket) in &mut self.sockets {
                    socket.poll_flush(cx);
                }
                return Ok(deadline.min(self.wake).min(self.seat.pacer.due()));
            }
        }
    }

    fn input_due(&mut self) -> Option<u64> {
        self.seat.pacer.poll(&mut self.shard.meter())
    }

    fn is_dismissed(&mut self, cx: &mut Context<'_>) -> bool {
        (self.lobby.as_mut()).is_some_and(|(_, dismissal)| dismissal.poll_unpin(cx).is_ready())
    }

    fn poll_sockets(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        let mut index = 0;
        while let Some((id, socket)) = self.sockets.get_mut(index) {
            let Poll::Ready(next) = socket.poll_next(cx) else {
                index += 1;
                continue;
            };
            // In this order, a pause between the two readings can only lengthen an RTT.
            let (id, waited, now) = (*id, socket.since_arrival(), self.shard.now());
            let count = self.sockets.len();
            match next {
                Ok(message) => {
                    let data = message.is_text() || message.is_binary();
                    if self.game.is_none_or(|game| game == id) {
                        self.seat.heard(now);
                        match &message {
                            Message::Text(text) => self.seat.saw(text.as_bytes()),
                            Message::Binary(bytes) => self.seat.saw(bytes),
                            _ => {}
                        }
                    }
                    if data {
                        self.waited = waited;
                        self.feed(now, Input::Message(id, message))?;
                        self.waited = Duration::ZERO;
                    }
                }
                Err(why) => {
                    self.close(id);
                    if self.game == Some(id) {
                        self.dropped = Some(Box::new((now, why.clone())));
                    }
                    self.feed(now, Input::Closed(id, why))?;
                }
            }
            if self.sockets.len() != count {
                index = 0;
            }
        }
        Ok(())
    }

    fn arrive(&mut self, arrival: Arrival) -> Result<(), End> {
        let now = self.shard.now();
        let theirs = |failure| match failure {
            Failure::Theirs(why) => Ok(why),
            Failure::Ours(what) => {
                self.shard.meter().short_of(what);
                Err(End::Ours(format!("we ran out of {what}")))
            }
        };
        let input = match arrival {
            Arrival::Socket(id, Ok((socket, headers))) => {
                (self.shard.meter().sample.connect).record(now.since(socket.dialled));
                self.seat.known = true;
                self.sockets.reserve_exact(1);
                self.sockets.push((id, socket));
                Input::Opened(id, Box::new(headers))
            }
            Arrival::Socket(id, Err(failure)) => Input::Closed(id, theirs(failure)?),
            Arrival::Response(Ok(response)) => {
                self.seat.known = true;
                // With the match's socket gone, this is how a bot polls for its result.
                if self
                    .game
                    .is_none_or(|game| self.sockets.iter().all(|(id, _)| *id != game))
                {
                    self.seat.heard(now);
                }
                Input::Response(Ok(Box::new(response)))
            }
            Arrival::Response(Err(failure)) => Input::Response(Err(theirs(failure)?)),
        };
        self.feed(now, input)
    }

    fn feed(&mut self, now: Time, input: Input) -> Result<(), End> {
        let mut actions = self.shard.actions.take();
        let probe = self.shard.rules.probe;
        self.seat.redaction.learn_from_input(&input);
        if probe {
            self.trace(probe_trace::input(&*self.bot, &input));
        }
        let handled = self.bot.handle(now, input, &mut actions);
        for action in &actions {
            self.seat.redaction.learn_from_action(action);
        }
        if probe {
            self.trace_actions(&actions);
        }
        let (shard, redaction) = (self.shard, &self.seat.redaction);
        handled.map_err(|error| shard.fail(redaction.scrub(&error.0, &shard.rules.secrets)))?;
        let acted = actions
            .drain(..)
            .try_for_each(|action| self.act(now, action));
        self.shard.actions.set(actions);
        acted
    }

    fn trace(&mut self, trace: Option<Trace>) {
        if let Some(mut trace) = trace {
            let (Trace::Sent(text)
            | Trace::Received(text)
            | Trace::Note(text)
            | Trace::Stalled(text)) = &mut trace;
            self.seat.redaction.learn(text);
            *text = self.seat.redaction.scrub(text, &self.shard.rules.secrets);
            let player = self.seat.player();
            self.shard.meter().record(Event::Trace { player, trace });
        }
    }

    fn trace_actions(&mut self, actions: &[Action]) {
        for action in actions {
            self.trace(probe_trace::action(&*self.bot, action));
            if matches!(action, Action::Failed(_) | Action::Done) {
                self.trace_stall();
            }
        }
    }

    fn trace_stall(&mut self) {
        if self.shard.rules.probe {
            self.trace(self.bot.waiting().map(Trace::Stalled));
        }
    }

    fn act(&mut self, now: Time, action: Action) -> Result<(), End> {
        let shard = self.shard;
        match action {
            Action::Send(id, message) => {
                if let Some(socket) = self.socket(id) {
                    socket.send(message);
                }
            }
            Action::Acked { seq } => self.seat.pacer.acked(seq, self.waited, &mut shard.meter()),
            Action::Connect(id, dial) => self.reach(now, async move |shard, turn| {
                let socket = shard.dial(turn, shard.dialler.connect(*dial));
                Arrival::Socket(id, socket.await)
            }),
            Action::Request(request) => self.reach(now, async move |shard, turn| {
                Arrival::Response(shard.dial(turn, shard.dialler.request(*request)).await)
            }),
            Action::Close(id) => self.close(id),
            Action::WakeAt(time) => self.wake = time,
            Action::Pace | Action::PaceUnanswered => {
                self.seat.pacer.answered = matches!(action, Action::Pace);
                self.paced = true;
                // A socket may end before its script, still reading what came, asks for inputs.
                if self.game.is_none_or(|game| self.socket(game).is_some()) {
                    self.pace(now);
                }
            }
            Action::Print(_) => {}
            Action::Queued => self.seat.set_admitted(true, &mut shard.meter()),
            Action::Assigned { id, pod } => {
                let place = Place { pod, address: None };
                (self.seat).seated(&id, place, None, &shard.rules, &mut shard.meter());
                self.lobby = None;
            }
            Action::Started { id, pod, socket } => {
                let open = self.socket(socket);
                let dialled = Some(open.as_ref().map_or(now, |open| open.dialled));
                let address = open.map(|open| open.address.clone());
                let place = Place { pod, address };
                if (self.seat).seated(&id, place, dialled, &shard.rules, &mut shard.meter()) {
                    (self.game, self.lobby) = (Some(socket), None);
                }
            }
            Action::Rejoined { socket } => {
                self.game = Some(socket);
                if let Some(dropped) = self.dropped.take() {
                    let (from, why) = *dropped;
                    (self.seat).rejoined(from, why, &shard.rules, &mut shard.meter());
                }
                if self.paced {
                    self.pace(now);
                }
            }
            Action::Result { .. } if !self.seat.has_match() => {
                return Err(shard.fail("the bot gave a result before it had a match"));
            }
            Action::Result { aborted } => return Err(End::Result { aborted }),
            Action::Failed(why) => return Err(End::Failed(why)),
            Action::Left => return Err(End::Left),
            Action::Done => return Err(End::Done),
        }
        Ok(())
    }

    fn pace(&mut self, now: Time) {
        (self.seat.pacer).start(now, self.shard.rules.bot.input_hz, rand::random());
    }

    /// Begins a `Connect` or a `Request`. It is boxed, being far larger than a player in a match.
    fn reach(
        &mut self,
        now: Time,
        work: impl AsyncFnOnce(&Shard, Option<Permit>) -> Arrival + 'static,
    ) {
        if !self.seat.is_playing() {
            self.seat.heard(now);
        }
        let (shard, turn) = (self.shard.clone(), self.turn.take());
        self.pending = Some(async move { work(&shard, turn).await }.boxed_local());
    }

    fn socket(&mut self, id: SocketId) -> Option<&mut Socket> {
        let found = self.sockets.iter_mut().find(|(open, _)| *open == id);
        found.map(|(_, socket)| socket)
    }

    fn close(&mut self, id: SocketId) {
        if self.game == Some(id) {
            self.seat.pacer.stop();
        }
        for (_, socket) in self.sockets.extract_if(.., |(open, _)| *open == id) {
            self.shard.close(socket);
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        for (_, socket) in mem::take(&mut self.sockets) {
            self.shard.close(socket);
        }
    }
}
