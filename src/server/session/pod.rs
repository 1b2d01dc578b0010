//! What a pod holds: its matches, their tickets, and whether it takes more.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use smol_str::{SmolStr, format_smolstr};
use tokio::sync::{mpsc, watch};

use super::faults::Faults;
use super::{Settings, game};
use crate::protocol::Mode;
use crate::server::link::Reservation;
use crate::server::log::Entry;
use crate::server::socket::Socket;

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
    tickets: Mutex<HashMap<SmolStr, Ticket>>,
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
            tickets: Mutex::default(),
        }
    }

    /// How many more seats a pod in this state accepts.
    pub fn room(&self, status: &Status) -> u32 {
        if status.draining && !self.faults.accepts_while_draining() {
            return 0;
        }
        self.capacity.saturating_sub(status.seats)
    }

    /// Takes on a match, unless the pod is full or draining. From here on, a drain waits for it.
    pub fn reserve(self: &Arc<Self>, mode: Mode) -> Option<Reservation> {
        mode.check().ok()?;
        let fits = self.status.send_if_modified(|status| {
            let fits = self.room(status) >= mode.seats.into();
            if fits {
                status.matches += 1;
                status.seats += u32::from(mode.seats);
            }
            fits
        });
        if !fits {
            return None;
        }
        let match_id = format_smolstr!("{:016x}", rand::random::<u64>());
        let secret = |_| BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>());
        let tickets: Vec<SmolStr> = (0..mode.seats).map(secret).map(Into::into).collect();
        // Each ticket sends once, which bounds the channel.
        let (door, arrivals) = mpsc::unbounded_channel();
        for (seat, ticket) in (0..).zip(&tickets) {
            let door = door.clone();
            self.tickets().insert(ticket.clone(), Ticket { seat, door });
        }
        let booking = Booking {
            pod: self.clone(),
            id: match_id.clone(),
            mode,
            tickets: tickets.clone(),
        };
        let (r#match, seats) = (&*match_id, mode.seats);
        Entry::MatchReserved { r#match, seats }.log();
        tokio::spawn(game::host(booking, arrivals));
        Some(Reservation { match_id, tickets })
    }

    /// Sends a player to its match, using up the ticket. The socket comes back if the ticket opens no seat.
    pub fn admit(&self, ticket: &str, socket: Socket) -> Result<(), Socket> {
        let Some(Ticket { seat, door }) = self.tickets().remove(ticket) else {
            return Err(socket);
        };
        let arrival = Arrival { seat, socket };
        door.send(arrival).map_err(|unsent| unsent.0.socket)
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

    /// The second step of a drain.
    pub async fn emptied(&self) {
        let mut status = self.status.subscribe();
        let _ = status.wait_for(|status| status.matches == 0).await;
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
pub(super) struct Presence(Arc<Pod>);

impl Presence {
    pub fn new(pod: Arc<Pod>) -> Self {
        pod.status.send_modify(|status| status.connections += 1);
        Self(pod)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.status.send_modify(|status| status.connections -= 1);
    }
}
