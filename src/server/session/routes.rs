//! What a session server serves on its port.

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use http::{HeaderMap, StatusCode};

use super::server::Server;
use crate::protocol::{ClientFrame, PLAY_PATH, close};
use crate::server::listener::SameHost;
use crate::server::{hook, metrics, socket};

/// A request with one of these was relayed by a proxy in the pod, or made by a web page, for someone else.
const RELAYED: [&str; 5] = ["forwarded", "x-forwarded-for", "x-real-ip", "via", "origin"];

pub(super) fn all(server: Arc<Server>) -> Router {
    Router::new()
        .route(PLAY_PATH, get(play))
        .route("/ready", get(ready))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(gauges))
        .route(hook::PATH, post(drain))
        .with_state(server)
}

async fn play(State(server): State<Arc<Server>>, request: Request) -> Response {
    socket::upgrade(request, socket::PLAYER_FRAME, async move |socket, first| {
        let Ok(ClientFrame::Join { ticket }) = ClientFrame::decode(first.bytes()) else {
            return socket::close(socket, close::BAD_FRAME, "expected a join").await;
        };
        if let Err(socket) = server.admit(&ticket, socket).await {
            socket::close(socket, close::BAD_TICKET, "unknown, used or expired ticket").await;
        }
    })
}

/// A full pod is still ready: Kubernetes scales in unready pods first, and would pick the busiest.
async fn ready(State(server): State<Arc<Server>>) -> (StatusCode, &'static str) {
    let status = *server.status.borrow();
    if status.draining {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if !status.registered {
        (StatusCode::SERVICE_UNAVAILABLE, "not registered\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn gauges(State(server): State<Arc<Server>>) -> Response {
    let status = *server.status.borrow();
    metrics::page(&[
        (
            "game_session_connections",
            "Players connected to a match",
            status.connections,
        ),
        (
            "game_session_matches",
            "Matches reserved or in play",
            status.matches,
        ),
        (
            "game_session_capacity",
            "Players that the pod can hold",
            server.capacity,
        ),
        (
            "game_session_draining",
            "1 once the pod has stopped accepting matches",
            status.draining.into(),
        ),
    ])
}

async fn drain(
    State(server): State<Arc<Server>>,
    Extension(SameHost(same_host)): Extension<SameHost>,
    headers: HeaderMap,
    Query(request): Query<hook::Request>,
) -> (StatusCode, &'static str) {
    if !same_host || RELAYED.iter().any(|&name| headers.contains_key(name)) {
        return (StatusCode::FORBIDDEN, "only the pod itself may drain it\n");
    }
    if request.stop_accepting {
        server.stop_accepting();
    }
    if request.wait_for_empty {
        server.emptied().await;
    }
    (StatusCode::OK, "ok\n")
}
