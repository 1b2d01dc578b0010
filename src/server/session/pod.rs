//! What a pod holds: its matches, their tickets, and whether it takes more.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use smol_str::{SmolStr, format_smolstr};
use tokio::sync::{mpsc, watch};

use super::faults::Faults;
use super::{Settings, Source, game};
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

struct Ticket {
    seat: u16,
    door: mpsc::UnboundedSender<Arrival>,
}

pub(super) struct Pod {
    pub name: SmolStr,
    pub capacity: u32,
    pub ticket_ttl: Duration,
    pub state_hz: Option<f64>,
    pub faults: Faults,
    pub status: watch::Sender<Status>,
    /// Whether a player can arrive before the news of its match.
    hears_late: bool,
    tickets: Mutex<HashMap<SmolStr, Ticket>>,
    players: Mutex<Vec<SmolStr>>,
}

impl Pod {
    pub fn new(name: SmolStr, settings: &Settings) -> Self {
        Self {
            name,
            capacity: settings.capacity,
            ticket_ttl: settings.ticket_ttl,
            state_hz: settings.state_hz,
            faults: Faults::new(settings.fault),
            status: watch::Sender::default(),
            hears_late: !matches!(settings.source, Source::Matchmaker(_)),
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

    /// Takes on a match for the matchmaker, unless the pod is full or draining. From here on, a drain waits for it.
    pub fn reserve(self: &Arc<Self>, mode: Mode) -> Option<Reservation> {
        if mode.check().is_err() || self.room(&self.status.borrow()) < mode.seats.into() {
            return None;
        }
        let match_id = format_smolstr!("{:016x}", rand::random::<u64>());
        let secret = |_| BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>());
        let tickets: Vec<SmolStr> = (0..mode.seats).map(secret).map(Into::into).collect();
        tokio::spawn(self.book(match_id.clone(), mode, tickets.clone(), Vec::new()));
        Some(Reservation { match_id, tickets })
    }

    /// Takes on a match that a platform has already given to this server, whose players are on their way whatever
    /// the server thinks. The future plays it. There is none if the match cannot be played.
    pub fn take_on(self: &Arc<Self>, session: Session) -> Option<impl Future<Output = ()> + use<>> {
        let (mode, tickets) = (session.mode, session.tickets());
        let is_sound = mode.check().is_ok() && tickets.len() == usize::from(mode.seats);
        is_sound.then(|| self.book(session.match_id, mode, tickets, session.players))
    }

    fn book(
        self: &Arc<Self>,
        id: SmolStr,
        mode: Mode,
        tickets: Vec<SmolStr>,
        players: Vec<SmolStr>,
    ) -> impl Future<Output = ()> + use<> {
        // Each ticket sends once, which bounds the channel.
        let (door, arrivals) = mpsc::unbounded_channel();
        for (seat, ticket) in (0..).zip(&tickets) {
            let door = door.clone();
            self.tickets().insert(ticket.clone(), Ticket { seat, door });
        }
        self.status.send_modify(|status| {
            status.used = true;
            status.matches += 1;
            status.seats += u32::from(mode.seats);
        });
        let (r#match, seats) = (&*id, mode.seats);
        Entry::MatchReserved { r#match, seats }.log();
        let pod = self.clone();
        game::host(
            Booking {
                pod,
                id,
                mode,
                players,
                tickets,
            },
            arrivals,
        )
    }

    /// Sends a player to its match, using up the ticket. The socket comes back if the ticket opens no seat.
    pub async fn admit(&self, ticket: &str, socket: Socket) -> Result<(), Socket> {
        if self.hears_late {
            let mut status = self.status.subscribe();
            let booked = status.wait_for(|_| self.tickets().contains_key(ticket));
            let _ = tokio::time::timeout(PLATFORM_LAG, booked).await;
        }
        let Some(Ticket { seat, door }) = self.tickets().remove(ticket) else {
            return Err(socket);
        };
        let arrival = Arrival { seat, socket };
        door.send(arrival).map_err(|unsent| unsent.0.socket)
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

    /// Resolves when a platform has no more use for this server: it has had a match and emptied, or it drains.
    pub async fn spent(&self) {
        let is_spent = |status: &Status| status.draining || (status.used && status.matches == 0);
        let _ = self.status.subscribe().wait_for(is_spent).await;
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

/// A match's hold on its pod. The pod is empty when the last of these has been dropped.
pub(super) struct Booking {
    pub pod: Arc<Pod>,
    pub id: SmolStr,
    pub mode: Mode,
    /// By seat, where a platform has named them.
    pub players: Vec<SmolStr>,
    tickets: Vec<SmolStr>,
}

impl Drop for Booking {
    fn drop(&mut self) {
        for ticket in &self.tickets {
            self.pod.tickets().remove(ticket);
        }
        self.pod.status.send_modify(|status| {
            status.matches -= 1;
            status.seats -= u32::from(self.mode.seats);
        });
    }
}

/// Counts a player as connected for as long as it lives.
pub(super) struct Presence {
    pod: Arc<Pod>,
    player: Option<SmolStr>,
}

impl Presence {
    pub fn new(booking: &Booking, seat: u16) -> Self {
        let pod = booking.pod.clone();
        let player = booking.players.get(usize::from(seat)).cloned();
        pod.players().extend(player.clone());
        pod.status.send_modify(|status| status.connections += 1);
        Self { pod, player }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.pod
            .status
            .send_modify(|status| status.connections -= 1);
        let mut players = self.pod.players();
        if let Some(index) = players
            .iter()
            .position(|id| Some(id) == self.player.as_ref())
        {
            players.swap_remove(index);
        }
    }
}
