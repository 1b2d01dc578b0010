//! Drives one player: moves frames between its bot and its connections, and keeps its one timer.

mod session;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::{Sleep, timeout};

use super::connections::{Connections, Dialled};
use super::dial_limit::Permit;
use super::endpoints::Endpoint;
use super::messages::Phase;
use super::probe_trace;
use super::seat::Seat;
use super::shard::Shard;
use crate::bot::{Action, Bot, End, Input, SocketId};
use crate::history::{Disconnect, Place, PlayerId, Time, Trace};
use crate::net::Received;
use session::Dropped;

/// The first wait after a failure, which doubles up to four times.
const BACKOFF: Duration = Duration::from_millis(250);

/// Plays matches until the shard no longer wants this player. `slot` is its place in the load.
pub async fn run(shard: Rc<Shard>, id: PlayerId, slot: u64) {
    let mut player = Player::new(&shard, id, slot);
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let mut failures = 0;
    while shard.wants(slot) {
        let permit = shard.permit().await;
        if !shard.wants(slot) {
            return;
        }
        let end = match player.begin(permit) {
            Ok(()) => poll_fn(|cx| player.poll(cx, timer.as_mut())).await,
            Err(end) => end,
        };
        let game = player
            .attempt
            .game
            .filter(|_| end == End::Result { aborted: false });
        let got_result = player.end_attempt(end);
        if let Some(game) = game
            && (shard.rules.probe || !shard.is_playing())
        {
            Box::pin(player.see_if_left_open(game)).await;
        }
        player.disconnect();
        if shard.rules.probe || (got_result && shard.rules.arrivals) {
            return;
        } else if got_result {
            failures = 0;
        } else {
            let wait = (BACKOFF * (1 << failures)).mul_f64(rand::random_range(0.5..1.0));
            failures = (failures + 1).min(4);
            let _ = Box::pin(timeout(wait, shard.until(Phase::WindingDown))).await;
        }
    }
}

/// Its methods return `Err` with the end of the attempt as soon as there is one.
struct Player<'a> {
    shard: &'a Rc<Shard>,
    slot: u64,
    seat: Seat,
    /// The bot and the connections outlive an attempt, and last until `disconnect`.
    bot: Option<Box<dyn Bot>>,
    connections: Connections,
    /// Where the bot began.
    endpoint: Option<Weak<str>>,
    /// When the bot has asked to be woken.
    wake: Time,
    /// What the timer is set to. It may be early, but never late.
    armed: Time,
    attempt: Attempt,
}

/// What holds for one attempt at one match only.
#[derive(Default)]
struct Attempt {
    /// Until a match forms: where the player waits, and the order to stop waiting.
    lobby: Option<(Endpoint, LocalBoxFuture<'static, ()>)>,
    /// The socket that the match is played on.
    game: Option<SocketId>,
    /// When and how that socket was lost, while the bot tries to return.
    dropped: Option<Box<Dropped>>,
    /// Whether it follows a result, with the same bot.
    stayed: bool,
    /// Until a match starts: the last one's socket, while that is open.
    kept: Option<SocketId>,
    /// The answer to `Action::NextMatch`, until the bot's other actions have been carried out.
    again: Option<bool>,
    /// Whether the bot has asked for paced input.
    paced: bool,
    /// While the bot handles a frame: how long that lay unread.
    waited: Duration,
}

/// A player that is dropped in a match, when the run is aborted, leaves that match unknown.
impl Drop for Player<'_> {
    fn drop(&mut self) {
        self.end_attempt(End::Ours("the run was stopped".into()));
        let mut meter = self.shard.meter();
        self.seat.end_outage(&mut meter);
        meter.alive -= 1;
        self.shard.vacate(self.slot);
    }
}

impl<'a> Player<'a> {
    fn new(shard: &'a Rc<Shard>, id: PlayerId, slot: u64) -> Self {
        shard.meter().alive += 1;
        Self {
            shard,
            slot,
            seat: Seat::new(id),
            bot: None,
            connections: Connections::new(id, shard.rules.bot.seats),
            endpoint: None,
            wake: Time::NEVER,
            armed: Time::NEVER,
            attempt: Attempt::default(),
        }
    }

    /// Begins an attempt with a new bot.
    fn begin(&mut self, permit: Permit) -> Result<(), End> {
        let (shard, now) = (self.shard, self.shard.now());
        self.seat.begin(now);
        let no_pod = || End::Failed(Disconnect::DialFailed("no pod is ready".into()));
        let endpoint = shard.choose_endpoint().ok_or_else(no_pod)?;
        let bot = shard.bots.bot(self.seat.player(), &endpoint);
        self.bot = Some(bot.map_err(|error| shard.fail(error))?);
        self.endpoint = Some(Rc::downgrade(&endpoint));
        self.enter_lobby(endpoint);
        self.connections.permit = Some(permit);
        let begun = self.feed(now, Input::Begin);
        self.connections.permit = None;
        begun
    }

    fn enter_lobby(&mut self, endpoint: Endpoint) {
        self.attempt.lobby = Some((endpoint, self.shard.until(Phase::Dismissed).boxed_local()));
    }

    /// Says whether the player got a result.
    fn end_attempt(&mut self, end: End) -> bool {
        self.end_stay(None);
        if self.attempt.stayed && session::is_parting(&end) {
            self.seat.excuse();
        }
        let end = self.end_resume(end);
        self.attempt = Attempt::default();
        self.seat
            .end(end, &self.shard.rules, &mut self.shard.meter())
    }

    fn disconnect(&mut self) {
        self.bot = None;
        self.wake = Time::NEVER;
        self.connections.close_all(self.shard);
    }

    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<End> {
        loop {
            let next = match self.advance(cx) {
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

    /// Does all that can be done, and says when there will be more. Connections come before
    /// deadlines, so that a frame which has arrived always counts.
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<Time, End> {
        let shard = self.shard;
        loop {
            self.poll_connections(cx)?;
            if let Some(dialled) = self.connections.poll_dial(cx) {
                self.on_dialled(dialled)?;
                continue;
            }
            let (now, was_dialling) = (shard.now(), self.connections.is_dialling());
            while let Some(seq) = self.input_due() {
                self.feed(now, Input::InputDue { seq })?;
            }
            if self.wake <= now {
                self.wake = Time::NEVER;
                self.feed(now, Input::Woke)?;
            }
            let listening = self.connections.is_listening();
            let deadline = shard
                .meter()
                .postpone(self.seat.deadline(&shard.rules, listening));
            let timed_out = deadline <= now;
            // Once the others are going home, a player who finds no match has not been refused.
            // An arrival has been: it never played, and must count as load that was not seated.
            let refused = timed_out && (shard.is_playing() || shard.rules.arrivals);
            if (timed_out || self.is_dismissed(cx)) && self.seat.leave(refused, now) {
                self.attempt.lobby = None;
                self.feed(now, Input::Leave)?;
            } else if timed_out {
                self.trace(|bot| bot.waiting().map(Trace::Stalled));
                return Err(End::TimedOut);
            } else if was_dialling || !self.connections.is_dialling() {
                for open in &mut self.connections.open {
                    open.connection.poll_flush(cx);
                }
                return Ok(deadline.min(self.wake).min(self.seat.pacer.due()));
            }
        }
    }

    fn input_due(&mut self) -> Option<u64> {
        self.seat.pacer.poll(&mut self.shard.meter())
    }

    fn is_dismissed(&mut self, cx: &mut Context<'_>) -> bool {
        let lobby = self.attempt.lobby.as_mut();
        lobby.is_some_and(|(_, dismissal)| dismissal.poll_unpin(cx).is_ready())
    }

    fn poll_connections(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        let mut index = 0;
        while let Some(open) = self.connections.open.get_mut(index) {
            let Poll::Ready(next) = open.connection.poll_next(cx) else {
                index += 1;
                continue;
            };
            // In this order, a pause between the two readings can only lengthen an RTT.
            let waited = open.connection.since_arrival();
            let now = self.shard.now();
            let (id, count) = (open.id, self.connections.open.len());
            match next {
                Ok(received) => {
                    if self.attempt.game.is_none_or(|game| game == id) {
                        self.seat.received(&received, now, &mut self.shard.meter());
                    }
                    if let Received::Frame(frame) = received {
                        self.shard.meter().sample.bytes_in += frame.bytes().len() as u64;
                        self.attempt.waited = waited;
                        self.feed(now, Input::Message(id, frame))?;
                        self.attempt.waited = Duration::ZERO;
                    }
                }
                Err(failure) => {
                    self.close(id);
                    let why = self.shard.attribute(failure)?;
                    if self.attempt.game == Some(id) {
                        self.attempt.dropped = Some(Dropped::new(now, why.clone()));
                    } else if self.attempt.kept == Some(id) {
                        self.end_stay(Some(why.clone()));
                    }
                    self.feed(now, Input::Closed(id, why))?;
                }
            }
            if self.connections.open.len() != count {
                index = 0;
            }
        }
        Ok(())
    }

    fn on_dialled(&mut self, dialled: Dialled) -> Result<(), End> {
        let (shard, now) = (self.shard, self.shard.now());
        if let Some(dropped) = &mut self.attempt.dropped {
            dropped.on_dialled(&dialled);
        }
        let input = match dialled {
            Dialled::Opened(open, headers) => {
                shard.meter().sample.connect.record(now.since(open.dialled));
                self.seat.known = true;
                self.connections.open.reserve_exact(1);
                Input::Opened(self.connections.open.push_mut(open).id, Box::new(headers))
            }
            Dialled::NotOpened(id, failure) => Input::Closed(id, shard.attribute(failure)?),
            Dialled::Response(Ok(response)) => {
                shard.meter().sample.bytes_in += response.body().len() as u64;
                // With the match's socket gone, this is how a bot polls for its result.
                if !self.is_game_open() {
                    self.seat.heard(now);
                }
                Input::Response(Ok(Box::new(response)))
            }
            Dialled::Response(Err(failure)) => Input::Response(Err(shard.attribute(failure)?)),
        };
        self.feed(now, input)
    }

    /// Gives the bot an input, and carries out what it asks for.
    fn feed(&mut self, now: Time, input: Input) -> Result<(), End> {
        self.seat.redaction.learn_from_input(&input);
        self.trace(|bot| probe_trace::input(bot, &input));
        let Some(bot) = &mut self.bot else {
            return Ok(());
        };
        let mut actions = self.shard.actions.take();
        let handled = bot.handle(now, input, &mut actions);
        for action in &actions {
            self.seat.redaction.learn_from_action(action);
        }
        for action in &actions {
            self.trace(|bot| probe_trace::action(bot, action));
        }
        let (shard, redaction) = (self.shard, &self.seat.redaction);
        handled.map_err(|error| shard.fail(redaction.scrub(&error.0, &shard.rules.secrets)))?;
        let acted = actions
            .drain(..)
            .try_for_each(|action| self.act(now, action));
        self.shard.actions.set(actions);
        acted?;
        match self.attempt.again.take() {
            Some(again) => self.feed(now, Input::NextMatch { again }),
            None => Ok(()),
        }
    }

    fn trace<T: IntoIterator<Item = Trace>>(&mut self, describe: impl FnOnce(&dyn Bot) -> T) {
        if self.shard.rules.probe
            && let Some(traces) = self.bot.as_deref().map(describe)
        {
            for trace in traces {
                self.seat
                    .trace(trace, &self.shard.rules, &mut self.shard.meter());
            }
        }
    }

    fn act(&mut self, now: Time, action: Action) -> Result<(), End> {
        let (shard, rules) = (self.shard, &self.shard.rules);
        match action {
            Action::Send(id, frame) => {
                if let Some(open) = self.connections.get(id) {
                    shard.meter().sample.bytes_out += frame.bytes().len() as u64;
                    open.connection.send(&frame);
                }
            }
            Action::Ping(id, payload) => {
                if let Some(open) = self.connections.get(id) {
                    open.connection.ping(&payload);
                }
            }
            Action::Acked { seq } => {
                self.seat
                    .pacer
                    .acked(seq, self.attempt.waited, &mut shard.meter())
            }
            Action::Connect(id, dial) => {
                self.seat.dialling(now);
                self.connections.connect(shard, id, *dial);
            }
            Action::Request(request) => {
                self.seat.dialling(now);
                shard.meter().sample.bytes_out += request.body().len() as u64;
                // A matchmaker may seat a player whose long poll it has yet to answer.
                self.seat.known = true;
                let limit = self.seat.answer_timeout(rules);
                self.connections.request(shard, *request, limit);
            }
            Action::Close(id) => {
                if self.attempt.kept == Some(id) {
                    self.end_stay(None);
                }
                self.close(id);
            }
            Action::WakeAt(time) => self.wake = time,
            Action::Pace { acknowledged } => {
                self.seat.pacer.acknowledged = acknowledged;
                let game = self.attempt.game.and_then(|id| self.connections.get(id));
                self.seat.pacer.lossy = game.is_some_and(|open| open.connection.is_lossy());
                self.attempt.paced = true;
                // A socket may end before its script, still reading what came, asks for inputs.
                if self.attempt.game.is_none() || self.is_game_open() {
                    self.seat
                        .pacer
                        .start(now, rules.bot.input_hz, rand::random());
                }
            }
            Action::SkipInput => self.seat.pacer.skip(&mut shard.meter()),
            Action::Figure(figure) => shard
                .record_figure(figure)
                .map_err(|why| shard.fail(self.seat.redaction.scrub(&why, &rules.secrets)))?,
            Action::Print(_) => {}
            Action::Queued => self.seat.set_admitted(true, &mut shard.meter()),
            Action::Assigned { id, pod } => {
                let place = Place { pod, address: None };
                self.seat
                    .seated(&id, place, None, rules, &mut shard.meter());
                self.attempt.lobby = None;
            }
            Action::Started { id, pod, socket } => {
                if self.attempt.kept.take_if(|kept| *kept == socket).is_none() {
                    self.end_stay(None);
                }
                let open = self.connections.get(socket);
                let dialled = Some(open.as_ref().map_or(now, |open| open.dialled));
                let address = open.map(|open| open.connection.address.clone());
                let place = Place { pod, address };
                if self
                    .seat
                    .seated(&id, place, dialled, rules, &mut shard.meter())
                {
                    self.attempt.game = Some(socket);
                    self.attempt.lobby = None;
                }
            }
            Action::Rejoined { socket, pod } => {
                // A socket that has ended already brought nobody back.
                if self.connections.get(socket).is_none() {
                    return Ok(());
                }
                self.rejoin(socket, pod);
                if self.attempt.paced {
                    self.seat
                        .pacer
                        .start(now, rules.bot.input_hz, rand::random());
                }
            }
            Action::End(End::Result { .. }) | Action::NextMatch if !self.seat.has_match() => {
                return Err(shard.fail("the bot gave a result before it had a match"));
            }
            Action::NextMatch => self.next_match(now),
            Action::End(end) => return Err(end),
        }
        Ok(())
    }

    fn is_game_open(&mut self) -> bool {
        let game = self.attempt.game;
        game.and_then(|id| self.connections.get(id)).is_some()
    }

    fn close(&mut self, id: SocketId) {
        if self.attempt.game == Some(id) {
            self.seat.pacer.stop(self.shard.meter().now());
        }
        self.connections.close(self.shard, id);
    }
}
