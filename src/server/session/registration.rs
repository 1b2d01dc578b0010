//! The pod's end of its link to the matchmaker.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{self, MissedTickBehavior};

use super::game;
use super::server::Server;
use crate::net::{Failure, websocket};
use crate::server::link::{self, FromPod, MatchmakerUrl, Registration, ToPod};
use crate::server::socket::{self, Socket};

/// Short, because players wait for as long as a restarted matchmaker has no pods.
const RETRY: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
enum LinkError {
    #[error(transparent)]
    Dial(#[from] std::io::Error),
    #[error(transparent)]
    Url(#[from] http::uri::InvalidUri),
    #[error(transparent)]
    Socket(#[from] Failure),
    #[error("it is not a matchmaker of this version: {0}")]
    Frame(#[from] serde_json::Error),
    #[error("it does not answer")]
    Silent(#[from] time::error::Elapsed),
    #[error("it closed the link")]
    Closed,
}

/// Registers the pod, and again whenever the link is lost. Matches do not depend on the link.
pub(super) async fn stay_registered(
    server: Arc<Server>,
    matchmaker: MatchmakerUrl,
    mut registration: Registration,
) -> Infallible {
    let mut logged = String::new();
    loop {
        let Err(error) = serve_link(&server, &matchmaker, &mut registration).await;
        let reason = format!("matchmaker at {}: {error}", matchmaker.authority);
        if server.set_registered(false) || reason != logged {
            server.log_unregistered(&reason);
            logged = reason;
        }
        time::sleep(RETRY).await;
    }
}

async fn dial(matchmaker: &MatchmakerUrl) -> Result<Socket, LinkError> {
    let stream = TcpStream::connect(&matchmaker.authority).await?;
    stream.set_nodelay(true)?;
    let url = format!("ws://{}{}", matchmaker.authority, link::PATH);
    let upgrade = websocket::connect(
        url.parse()?,
        http::HeaderMap::new(),
        stream,
        link::LONGEST_FRAME,
    );
    Ok(upgrade.await?.0)
}

async fn serve_link(
    server: &Arc<Server>,
    matchmaker: &MatchmakerUrl,
    registration: &mut Registration,
) -> Result<Infallible, LinkError> {
    let mut socket = time::timeout(link::SILENCE, dial(matchmaker)).await??;
    let mut status = server.status.subscribe();
    let room = || server.room(&server.status.borrow());
    registration.room = room();
    socket::send(&mut socket, registration).await?;

    let mut told = registration.room;
    let mut heartbeat = time::interval(link::HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // Each turn ends with a frame from the matchmaker, and has a deadline.
        let turn = async {
            let frame = loop {
                tokio::select! {
                    frame = socket::receive(&mut socket) => break frame.ok_or(LinkError::Closed)?,
                    _ = status.wait_for(|status| server.room(status) != told) => {}
                    _ = heartbeat.tick() => {}
                }
                told = room();
                socket::send(&mut socket, &FromPod::Room { room: told }).await?;
            };
            server.set_registered(true);
            if let ToPod::Reserve { region, mode } = serde_json::from_slice(frame.bytes())? {
                let suits = region == registration.region;
                let (reservation, booked) = suits.then(|| server.reserve(mode)).flatten().unzip();
                if let Some(booked) = booked {
                    tokio::spawn(game::host(booked));
                }
                told = room();
                let room = told;
                socket::send(&mut socket, &FromPod::Answer { reservation, room }).await?;
            }
            Ok::<(), LinkError>(())
        };
        time::timeout(link::SILENCE, turn).await??;
    }
}
