//! What a session server holds: its matches, their tickets, and whether it takes more.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use smol_str::{SmolStr, format_smolstr};
use tokio::sync::{mpsc, watch};

use super::Settings;
use super::faults::Faults;
use crate::protocol::{Mode, Session};
use crate::server::link::Reservation;
use crate::server::log::Entry;
use crate::server::socket::Socket;

/// How long a player waits for the platform to tell the server of its match. A heartbeat comes only each second.
const PLATFORM_LAG: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Status {
    /// Matches, from their reservation until their last socket has closed.
    pub matches: u32,
    /// The seats of those matches.
    pub seats: u32,
    /// The seats whose player is connected.
    pub connections: u32,
    /// Whether matches can be placed here.
    pub registered: bool,
    pub draining: bool,
    /// Whether it has ever had a match.
    pub used: bool,
}

/// A player with a good ticket, on the way to its match.
pub(super) struct Arrival {
    pub seat: u16,
    pub socket: Socket,
}

/// A match that is ready to be hosted, and the channel by which its players come.
pub(super) type Booked = (Booking, mpsc::UnboundedReceiver<Arrival>);

struct Ticket {
    seat: u16,
    to_match: mpsc::UnboundedSender<Arrival>,
}

pub(super) struct Server {
    pub name: SmolStr,
    pub capacity: u32,
    pub ticket_ttl: Duration,
    pub state_hz: Option<f64>,
    rematch: bool,
    pub faults: Faults,
    pub status: watch::Sender<Status>,
    /// On Agones or Thundernetes, a player can arrive before the allocation of its match does.
    on_platform: bool,
    tickets: Mutex<HashMap<SmolStr, Ticket>>,
    players: Mutex<Vec<SmolStr>>,
}

impl Server {
    pub fn new(name: SmolStr, settings: &Settings, on_platform: bool) -> Self {
        Self {
            name,
            capacity: settings.capacity,
            ticket_ttl: settings.ticket_ttl,
            state_hz: settings.state_hz,
            rematch: settings.rematch,
            faults: Faults::new(settings.fault),
            status: watch::Sender::default(),
            on_platform,
            tickets: Mutex::default(),
            players: Mutex::default(),
        }
    }

    /// How many more seats a pod in this state accepts.
    pub fn room(&self, status: &Status) -> u32 {
        if status.draining && !self.faults.accepts_while_draining() {
            return 0;
        }
        self.capacity.saturating_sub(status.seats)
    }

    /// Accepts a match from the matchmaker, unless the pod is full or draining. From here on, a drain waits for it.
    pub fn reserve(self: &Arc<Self>, mode: Mode) -> Option<(Reservation, Booked)> {
        if mode.check().is_err() || self.room(&self.status.borrow()) < mode.seats.into() {
            return None;
        }
        let match_id = new_match_id();
        let secret = |_| BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>());
        let tickets: Vec<SmolStr> = (0..mode.seats).map(secret).map(Into::into).collect();
        let booked = self.book(match_id.clone(), mode, tickets.clone(), Vec::new());
        Some((Reservation { match_id, tickets }, booked))
    }

    /// Accepts a match that a platform has allocated, even while draining: its players are on their way already.
    /// Gives nothing if the match cannot be played.
    pub fn accept_allocation(self: &Arc<Self>, session: Session) -> Option<Booked> {
        let (mode, tickets) = (session.mode, session.tickets());
        let is_sound = mode.check().is_ok() && tickets.len() == usize::from(mode.seats);
        is_sound.then(|| self.book(session.match_id, mode, tickets, session.players))
    }

    /// A rematch is a placement like any other, so a draining pod begins none.
    pub fn offers_rematch(&self) -> bool {
        (self.rematch && !self.status.borrow().draining) || self.faults.always_offers_rematch()
    }

    /// Books another match for the players of `last`, who are here already.
    pub fn book_rematch(self: &Arc<Self>, last: &Booking, players: Vec<Arrival>) -> Booked {
        let (booking, _) = self.book(new_match_id(), last.mode, Vec::new(), last.players.clone());
        let (to_match, arrivals) = mpsc::unbounded_channel();
        for player in players {
            let _ = to_match.send(player);
        }
        (booking, arrivals)
    }

    fn book(
        self: &Arc<Self>,
        id: SmolStr,
        mode: Mode,
        tickets: Vec<SmolStr>,
        players: Vec<SmolStr>,
    ) -> Booked {
        // Each ticket sends once, which bounds the channel.
        let (to_match, arrivals) = mpsc::unbounded_channel();
        for (seat, ticket) in (0..).zip(&tickets) {
            let to_match = to_match.clone();
            self.tickets()
                .insert(ticket.clone(), Ticket { seat, to_match });
        }
        self.status.send_modify(|status| {
            status.used = true;
            status.matches += 1;
            status.seats += u32::from(mode.seats);
        });
        let (r#match, seats) = (&*id, mode.seats);
        Entry::MatchReserved { r#match, seats }.log();
        let booking = Booking {
            server: self.clone(),
            id,
            mode,
            players,
            tickets,
        };
        (booking, arrivals)
    }

    /// Sends a player to its match, using up the ticket. The socket comes back if the ticket opens no seat.
    pub async fn admit(&self, ticket: &str, socket: Socket) -> Result<(), Socket> {
        if self.on_platform {
            let mut status = self.status.subscribe();
            let booked = status.wait_for(|_| self.tickets().contains_key(ticket));
            let _ = tokio::time::timeout(PLATFORM_LAG, booked).await;
        }
        let Some(Ticket { seat, to_match }) = self.tickets().remove(ticket) else {
            return Err(socket);
        };
        let arrival = Arrival { seat, socket };
        to_match.send(arrival).map_err(|unsent| unsent.0.socket)
    }

    /// Returns whether that was a change.
    pub fn set_registered(&self, to: bool) -> bool {
        let set = |status: &mut Status| std::mem::replace(&mut status.registered, to) != to;
        let changed = self.status.send_if_modified(set);
        if changed && to {
            Entry::Registered { pod: &self.name }.log();
        }
        changed
    }

    /// Logs why no match can be placed here.
    pub fn log_unregistered(&self, reason: &str) {
        let name = &self.name;
        Entry::Unregistered { pod: name, reason }.log();
    }

    /// Resolves when a platform has no more use for this server: it has had a match and emptied, or it drains.
    pub async fn unneeded(&self) {
        let is_finished = |status: &Status| status.draining || (status.used && status.matches == 0);
        let _ = self.status.subscribe().wait_for(is_finished).await;
    }

    /// The first step of a drain. There is no way back.
    pub fn stop_accepting(&self) {
        let begin = |status: &mut Status| !std::mem::replace(&mut status.draining, true);
        if self.status.send_if_modified(begin) {
            let matches = self.status.borrow().matches;
            Entry::Draining { matches }.log();
            self.faults.on_drain();
        }
    }

    /// The second step of a drain. When it returns, the process may exit.
    pub async fn finish(&self) {
        self.emptied().await;
        Entry::Drained.log();
        self.faults.before_exit().await;
    }

    pub async fn emptied(&self) {
        let mut status = self.status.subscribe();
        let _ = status.wait_for(|status| status.matches == 0).await;
    }

    /// The connected players that a platform has named.
    pub fn players(&self) -> MutexGuard<'_, Vec<SmolStr>> {
        self.players.lock().expect("nothing panics under this lock")
    }

    fn tickets(&self) -> MutexGuard<'_, HashMap<SmolStr, Ticket>> {
        self.tickets.lock().expect("nothing panics under this lock")
    }
}

fn new_match_id() -> SmolStr {
    format_smolstr!("{:016x}", rand::random::<u64>())
}

/// Counts a match on its server until it is dropped. A drain ends when the last of these has gone.
pub(super) struct Booking {
    pub server: Arc<Server>,
    pub id: SmolStr,
    pub mode: Mode,
    /// By seat, where a platform has named them.
    pub players: Vec<SmolStr>,
    tickets: Vec<SmolStr>,
}

impl Drop for Booking {
    fn drop(&mut self) {
        for ticket in &self.tickets {
            self.server.tickets().remove(ticket);
        }
        self.server.status.send_modify(|status| {
            status.matches -= 1;
            status.seats -= u32::from(self.mode.seats);
        });
    }
}

/// Counts a player as connected for as long as it lives.
pub(super) struct ConnectionGuard {
    server: Arc<Server>,
    player: Option<SmolStr>,
}

impl ConnectionGuard {
    pub fn new(booking: &Booking, seat: u16) -> Self {
        let server = booking.server.clone();
        let player = booking.players.get(usize::from(seat)).cloned();
        server.players().extend(player.clone());
        server.status.send_modify(|status| status.connections += 1);
        Self { server, player }
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.server
            .status
            .send_modify(|status| status.connections -= 1);
        let mut players = self.server.players();
        if let Some(index) = players
            .iter()
            .position(|id| Some(id) == self.player.as_ref())
        {
            players.swap_remove(index);
        }
    }
}
