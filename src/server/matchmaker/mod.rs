//! The matchmaker: forms matches and places each on a pod.
//!
//! It stores nothing, and running matches do not need it. After a restart, pods register again and players queue
//! again.

mod lobby;
mod placement;
#[cfg(test)]
mod properties;
mod queue;
mod sockets;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use tokio::sync::Notify;
use tokio::time;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::lobby::Lobby;
use super::listener::{ListenError, Listener, players_that_fit};
use super::log::Entry;
use super::{link, metrics, socket};
use crate::protocol::QUEUE_PATH;

/// The least time between passes over the queue. Whoever arrives meanwhile is matched in one batch.
const PASS_GAP: Duration = Duration::from_millis(5);

/// The most time between passes, since rating windows widen even when nothing happens.
const IDLE_GAP: Duration = Duration::from_millis(100);

struct Matchmaker {
    lobby: Mutex<Lobby>,
    /// Signals that another match may be possible.
    changed: Notify,
    closing: CancellationToken,
    players: TaskTracker,
}

impl Matchmaker {
    fn lobby(&self) -> MutexGuard<'_, Lobby> {
        self.lobby.lock().expect("nothing panics under this lock")
    }

    async fn make_matches(&self) -> Infallible {
        loop {
            let _ = time::timeout(IDLE_GAP, self.changed.notified()).await;
            self.lobby().offer_matches(Instant::now());
            time::sleep(PASS_GAP).await;
        }
    }
}

/// Serves until SIGTERM. It then hands out the matches that pods have accepted, and refuses everyone else.
pub async fn run(listen: SocketAddr, packed: bool) -> Result<(), ListenError> {
    let (listener, mut sigterm) = Listener::bind(listen)?;
    let (address, capacity) = (listener.address, players_that_fit());
    Entry::Listening { address, capacity }.log();
    let matchmaker = Arc::new(Matchmaker {
        lobby: Mutex::new(Lobby::new(capacity).packed(packed)),
        changed: Notify::new(),
        closing: CancellationToken::new(),
        players: TaskTracker::new(),
    });
    let routes = Router::new()
        .route(QUEUE_PATH, get(sockets::player))
        .route(link::PATH, get(sockets::pod))
        .route("/ready", get(async || "ready\n"))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(gauges))
        .with_state(matchmaker.clone());
    tokio::select! {
        never = listener.serve(routes) => match never {},
        never = matchmaker.make_matches() => match never {},
        _ = sigterm.recv() => {}
    }
    matchmaker.closing.cancel();
    matchmaker.players.close();
    let _ = time::timeout(link::SILENCE + socket::LINGER, matchmaker.players.wait()).await;
    Ok(())
}

async fn gauges(State(matchmaker): State<Arc<Matchmaker>>) -> Response {
    let lobby = matchmaker.lobby();
    metrics::page(&[
        (
            "matchmaker_pods",
            "Registered pods that have room and are not draining",
            lobby.open_pods() as u32,
        ),
        (
            "matchmaker_queued_players",
            "Players waiting for a match",
            lobby.waiting() as u32,
        ),
    ])
}
