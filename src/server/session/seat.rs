//! One player's socket during a match.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use futures_util::SinkExt;
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::Message;

use super::pod::{Arrival, Booking, Presence};
use crate::protocol::{ClientFrame, Input, ServerFrame, close};
use crate::server::socket::{self, Socket};

/// Frames are encoded once, for all seats.
#[derive(Clone)]
pub(super) enum Phase {
    Waiting,
    Racing { state: Option<Message> },
    Over { result: Option<Message> },
}

/// What a match shares with its seats.
pub(super) struct Table {
    pub booking: Booking,
    /// Each seat's latest input, which the next tick applies.
    pub throttles: Box<[AtomicU8]>,
    pub phase: watch::Sender<Phase>,
}

/// A player who stayed until the match was over.
pub(super) struct Finisher {
    pub has_result: bool,
    socket: Socket,
    presence: Presence,
}

impl Finisher {
    pub async fn close(self, code: u16, reason: &'static str) {
        socket::close(self.socket, code, reason).await;
        drop(self.presence);
    }
}

/// Acknowledges inputs and passes on the match's frames. While a write is blocked nothing is read, so the only
/// buffers that a slow client can fill are the kernel's.
pub(super) async fn play(table: Arc<Table>, arrival: Arrival) -> Option<Finisher> {
    let Arrival { seat, mut socket } = arrival;
    let Booking { pod, id, .. } = &table.booking;
    let presence = Presence::new(&table.booking, seat);
    let mut phases = table.phase.subscribe();
    phases.mark_changed();
    let mut start = Some(ServerFrame::<()>::Start {
        match_id: id.clone(),
        pod: pod.name.clone(),
        seat,
    });
    loop {
        let phase = tokio::select! {
            biased;
            _ = phases.changed() => phases.borrow_and_update().clone(),
            frame = socket::receive(&mut socket) => {
                let Ok(ClientFrame::Input(Input { seq, throttle })) = ClientFrame::decode(&frame?) else {
                    socket::close(socket, close::BAD_FRAME, "expected an input").await;
                    return None;
                };
                table.throttles[usize::from(seat)].store(throttle, Ordering::Relaxed);
                socket::send(&mut socket, &ServerFrame::<()>::Ack { seq }).await.ok()?;
                continue;
            }
        };
        let began = matches!(
            phase,
            Phase::Racing { .. } | Phase::Over { result: Some(_) }
        );
        if let Some(start) = start.take_if(|_| began) {
            socket::send(&mut socket, &start).await.ok()?;
        }
        match phase {
            Phase::Waiting | Phase::Racing { state: None } => {}
            Phase::Racing { state: Some(state) } => socket.send(state).await.ok()?,
            Phase::Over { result } => {
                let has_result = match result.filter(|_| !pod.faults.drops_result(seat)) {
                    Some(result) => socket.send(result).await.is_ok(),
                    None => false,
                };
                return Some(Finisher {
                    has_result,
                    socket,
                    presence,
                });
            }
        }
    }
}
