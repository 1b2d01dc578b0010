//! What the players of one thread share: the clock, the meter, the dialler and the run's phase.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt::Display;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::dial_limit::{DialLimit, Permit};
use super::endpoints::{Endpoint, Endpoints};
use super::figures::Figures;
use super::messages::{Assignment, Orders, Phase};
use super::meter::Meter;
use super::rules::Rules;
use super::{coalesce, sizing};
use crate::bot::{self, Action, End, Factory, Figure};
use crate::history::{Clock, Disconnect, ShardId, Time};
use crate::net::{Connection, Dialler, Failure};

/// With this many dials under way in a process, no listen queue overflowed.
const DIALS: usize = 256;
/// A dial that takes longer than this stops holding back others: its server is in trouble.
const LONGEST_PERMIT: Duration = Duration::from_millis(500);

pub struct Shard {
    pub clock: Clock,
    pub rules: Rules,
    pub bots: Box<dyn Factory>,
    pub dialler: Dialler,
    /// The one buffer that every bot writes its actions to.
    pub actions: Cell<Vec<Action>>,
    pub dial_limit: Rc<DialLimit>,
    /// Players in slots below this stay after a match.
    pub wanted: Cell<u64>,
    /// Under a held load, whether each slot has its player.
    pub filled: RefCell<Vec<bool>>,
    /// Connections that are waiting for the server to confirm their close.
    pub closing: RefCell<JoinSet<()>>,
    /// The first fault in the bot.
    pub failure: RefCell<Option<String>>,
    pub phase: watch::Sender<Phase>,
    meter: RefCell<Meter>,
    figures: RefCell<Figures>,
    endpoints: RefCell<Endpoints>,
}

impl Shard {
    pub fn new(id: ShardId, assignment: &Assignment, clock: Clock) -> Result<Self, bot::Error> {
        let rules = assignment.rules.clone();
        Ok(Self {
            clock,
            bots: rules.bot.factory()?,
            dialler: Dialler::new(sizing::sources(id, assignment), rules.tls.clone()),
            rules,
            actions: Cell::default(),
            dial_limit: DialLimit::new(DIALS.div_ceil(assignment.shards.len())),
            wanted: Cell::new(0),
            filled: RefCell::default(),
            closing: RefCell::default(),
            failure: RefCell::default(),
            phase: watch::Sender::default(),
            meter: RefCell::new(Meter::new(id, clock.now())),
            figures: RefCell::default(),
            endpoints: RefCell::default(),
        })
    }

    pub fn follow(&self, orders: &Orders) {
        self.endpoints.borrow_mut().set(&orders.endpoints);
        self.bots.set_endpoints(self.clock.now(), &orders.endpoints);
        if *self.phase.borrow() != orders.phase {
            self.phase.send_replace(orders.phase);
        }
    }

    pub fn meter(&self) -> RefMut<'_, Meter> {
        self.meter.borrow_mut()
    }

    pub fn now(&self) -> Time {
        let now = self.clock.now();
        self.meter().advance(now);
        now
    }

    /// Fails if the bot has used too many names.
    pub fn record_figure(&self, figure: Figure) -> Result<(), String> {
        let mut figures = self.figures.borrow_mut();
        figures.record(figure, &mut self.meter().sample, &self.rules.secrets)
    }

    pub fn wants(&self, slot: u64) -> bool {
        slot < self.wanted.get()
    }

    pub fn is_playing(&self) -> bool {
        *self.phase.borrow() == Phase::Playing
    }

    pub fn vacate(&self, slot: u64) {
        if let Some(filled) = self.filled.borrow_mut().get_mut(slot as usize) {
            *filled = false;
        }
    }

    pub fn choose_endpoint(&self) -> Option<Endpoint> {
        self.endpoints.borrow_mut().choose(self.rules.bot.seats)
    }

    pub fn is_endpoint(&self, url: &str) -> bool {
        self.endpoints.borrow().contains(url)
    }

    pub fn until(&self, phase: Phase) -> impl Future<Output = ()> + use<> {
        let mut now = self.phase.subscribe();
        async move { drop(now.wait_for(|now| *now >= phase).await) }
    }

    /// Waits for a permit to begin an attempt. The wait is ours, so it counts against no deadline.
    pub async fn permit(&self) -> Permit {
        self.now();
        self.meter().held_back += 1;
        let permit = self.dial_limit.permit().await;
        self.now();
        self.meter().held_back -= 1;
        permit
    }

    /// Runs a dial or a request. An attempt's first dial holds its permit.
    pub async fn dial<T>(
        &self,
        permit: Option<Permit>,
        dial: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let _no_pauses = coalesce::Suspension::begin();
        let mut dial = pin!(dial);
        if let Some(_permit) = permit
            && let Ok(done) = timeout(LONGEST_PERMIT, &mut dial).await
        {
            return done;
        }
        dial.await
    }

    pub fn close(&self, connection: Connection) {
        if *self.phase.borrow() < Phase::Aborted {
            self.closing.borrow_mut().spawn_local(connection.close());
        }
    }

    /// How the server ended a connection; or if the failure was ours, the end of the attempt.
    pub fn attribute(&self, failure: Failure) -> Result<Disconnect, End> {
        match failure {
            Failure::Theirs(why) => Ok(why),
            // A probe has no verdict to leave inconclusive.
            Failure::Ours(_) if self.rules.probe => Err(self.fail(failure)),
            Failure::Ours(what) => {
                self.meter().record_shortage(what);
                Err(End::Ours(failure.to_string()))
            }
        }
    }

    /// Stops the run for a fault in the bot, and gives the end of the attempt that met it.
    pub fn fail(&self, error: impl Display) -> End {
        let error = self.rules.secrets.scrub(&error.to_string());
        self.failure.borrow_mut().get_or_insert(error);
        End::Ours("the bot failed".into())
    }
}
