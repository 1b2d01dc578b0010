//! One player's socket during a match.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use tokio::sync::watch;

use super::server::{Arrival, Booking, ConnectionGuard};
use crate::net::Frame;
use crate::protocol::{ClientFrame, Input, ServerFrame, close};
use crate::server::socket::{self, Socket};

/// Frames are encoded once, for all seats.
#[derive(Clone)]
pub(super) enum Phase {
    Waiting,
    Racing {
        state: Option<Arc<Frame>>,
    },
    Over {
        result: Option<Arc<Frame>>,
        rematch: bool,
    },
}

/// What a match shares with its seats.
pub(super) struct MatchState {
    pub booking: Booking,
    /// Each seat's latest input, which the next tick applies.
    pub throttles: Box<[AtomicU8]>,
    pub phase: watch::Sender<Phase>,
}

/// A player who stayed until the match was over.
pub(super) struct FinishedSeat {
    pub has_result: bool,
    seat: u16,
    socket: Socket,
    connection: ConnectionGuard,
}

impl FinishedSeat {
    /// Resolves when the player leaves. Its last inputs may still be on their way.
    pub async fn left(&mut self) {
        acknowledge(&mut self.socket, &AtomicU8::new(0)).await;
    }

    pub fn play_again(self) -> Arrival {
        let Self { seat, socket, .. } = self;
        Arrival { seat, socket }
    }

    pub async fn close(self, code: u16, reason: &'static str) {
        socket::close(self.socket, code, reason).await;
        drop(self.connection);
    }
}

/// Acknowledges inputs and passes on the match's frames. While a write is blocked nothing is read, so the only
/// buffers that a slow client can fill are the kernel's.
pub(super) async fn play(shared: Arc<MatchState>, arrival: Arrival) -> Option<FinishedSeat> {
    let Arrival { seat, mut socket } = arrival;
    let Booking { server, id, .. } = &shared.booking;
    let connection = ConnectionGuard::new(&shared.booking, seat);
    let throttle = &shared.throttles[usize::from(seat)];
    let mut phases = shared.phase.subscribe();
    phases.mark_changed();
    let mut start = Some(ServerFrame::<()>::Start {
        match_id: id.clone(),
        pod: server.name.clone(),
        seat,
    });
    loop {
        tokio::select! {
            biased;
            _ = phases.changed() => {}
            is_connected = acknowledge(&mut socket, throttle) => {
                if is_connected {
                    socket::close(socket, close::BAD_FRAME, "expected an input").await;
                }
                return None;
            }
        }
        let phase = phases.borrow_and_update().clone();
        let began = matches!(
            phase,
            Phase::Racing { .. }
                | Phase::Over {
                    result: Some(_),
                    ..
                }
        );
        if let Some(start) = start.take_if(|_| began) {
            socket::send(&mut socket, &start).await.ok()?;
        }
        match phase {
            Phase::Waiting | Phase::Racing { state: None } => {}
            Phase::Racing { state: Some(state) } => socket.send(&state).await.ok()?,
            Phase::Over { result, rematch } => {
                let has_result = match result.filter(|_| !server.faults.drops_result(seat)) {
                    Some(result) => {
                        let queued = socket.queue(&result).is_ok();
                        if !rematch {
                            socket.queue_close(close::FINISHED, "");
                        }
                        queued && socket.flush().await.is_ok()
                    }
                    None => false,
                };
                return Some(FinishedSeat {
                    has_result,
                    seat,
                    socket,
                    connection,
                });
            }
        }
    }
}

/// Answers inputs until something else comes, and says whether the player is still there. It is safe to cancel: an
/// answer that was not yet written stays queued.
async fn acknowledge(socket: &mut Socket, held: &AtomicU8) -> bool {
    while let Some(frame) = socket::receive(socket).await {
        let Ok(ClientFrame::Input(Input { seq, throttle })) = ClientFrame::decode(frame.bytes())
        else {
            return true;
        };
        drop(frame);
        held.store(throttle, Ordering::Relaxed);
        if socket::send(socket, &ServerFrame::<()>::Ack { seq })
            .await
            .is_err()
        {
            break;
        }
    }
    false
}
