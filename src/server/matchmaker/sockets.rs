//! The matchmaker's two kinds of socket: a player's place in the queue, and a pod's link.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::response::Response;
use tokio::sync::mpsc;
use tokio::time::{self, MissedTickBehavior};

use super::Matchmaker;
use super::placement::PodId;
use crate::protocol::{FromMatchmaker, QueueRequest, ToMatchmaker, close};
use crate::server::link::{self, FromPod, Registration, ToPod};
use crate::server::log::Entry;
use crate::server::socket::{self, Socket};

fn refused(reason: impl Into<String>) -> FromMatchmaker {
    let reason = reason.into();
    FromMatchmaker::Refused { reason }
}

pub(super) async fn player(State(shared): State<Arc<Matchmaker>>, request: Request) -> Response {
    socket::upgrade(
        request,
        socket::PLAYER_FRAME,
        async move |mut socket, first| {
            let _counted = shared.players.token();
            let answer = match serde_json::from_slice(first.bytes()) {
                Ok(ToMatchmaker::Queue(request)) => wait(&shared, &mut socket, request).await,
                Ok(ToMatchmaker::Cancel) => FromMatchmaker::Cancelled,
                Err(error) => refused(format!("not a queue request: {error}")),
            };
            if socket.queue(&socket::encode(&answer)).is_ok() {
                socket::close(socket, close::FINISHED, "").await;
            }
        },
    )
}

async fn wait(shared: &Matchmaker, socket: &mut Socket, request: QueueRequest) -> FromMatchmaker {
    let joined = shared.lobby().join(request, Instant::now());
    let (id, mut answered) = match joined {
        Ok(joined) => joined,
        Err(reason) => return refused(reason),
    };
    shared.changed.notify_one();
    let next_frame = async {
        socket::send(socket, &FromMatchmaker::Queued).await.ok()?;
        socket::receive(socket).await
    };
    let withdrawal = tokio::select! {
        biased;
        frame = next_frame => match frame.map(|frame| serde_json::from_slice(frame.bytes())) {
            None | Some(Ok(ToMatchmaker::Cancel)) => FromMatchmaker::Cancelled,
            Some(_) => refused("only a cancel may follow a queue request"),
        },
        Ok(answer) = &mut answered => return answer,
        () = shared.closing.cancelled() => refused("the matchmaker is shutting down"),
    };
    shared.lobby().withdraw(id, withdrawal);
    answered.await.expect("the lobby answers every player")
}

pub(super) async fn pod(State(shared): State<Arc<Matchmaker>>, request: Request) -> Response {
    socket::upgrade(request, link::LONGEST_FRAME, async move |socket, first| {
        let Ok(registration) = serde_json::from_slice::<Registration>(first.bytes()) else {
            return socket::close(socket, close::BAD_FRAME, "expected a registration").await;
        };
        let pod = &registration.pod.clone();
        let (id, offers) = shared.lobby().register(registration);
        Entry::Registered { pod }.log();
        shared.changed.notify_one();
        let Err(reason) = relay(&shared, id, socket, offers).await;
        shared.lobby().unregister(id);
        shared.changed.notify_one();
        Entry::Unregistered { pod, reason }.log();
    })
}

/// Carries offers to a pod and its answers back, until the link ends for the reason returned.
async fn relay(
    shared: &Matchmaker,
    id: PodId,
    mut socket: Socket,
    mut offers: mpsc::UnboundedReceiver<ToPod>,
) -> Result<Infallible, &'static str> {
    const CLOSED: &str = "it closed the link";
    let mut heartbeat = time::interval(link::HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let next_frame = time::timeout(link::SILENCE, async {
            loop {
                let frame = tokio::select! {
                    frame = socket::receive(&mut socket) => return frame,
                    Some(offer) = offers.recv() => offer,
                    _ = heartbeat.tick() => ToPod::Heartbeat,
                };
                socket::send(&mut socket, &frame).await.ok()?;
            }
        });
        let frame = next_frame
            .await
            .map_err(|_| "it went silent")?
            .ok_or(CLOSED)?;
        let frame = serde_json::from_slice(frame.bytes()).map_err(|_| "it sent a bad frame")?;
        let mut lobby = shared.lobby();
        let room = match frame {
            FromPod::Room { room } => room,
            FromPod::Answer { reservation, room } => {
                lobby.handle_answer(id, reservation);
                room
            }
        };
        lobby.set_room(id, room);
        shared.changed.notify_one();
    }
}
