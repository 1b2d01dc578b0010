//! The server's end of a WebSocket: the upgrade, JSON frames, and a close that loses nothing.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Role, WebSocket, answer_upgrade};
use crate::net::{Failure, Frame, Received};

pub type Socket = WebSocket<TcpStream>;

/// The longest frame that a player may send, in bytes. An honest one is under 300.
pub const PLAYER_FRAME: usize = 4096;

/// How long a client has to send its first frame.
const GREETING: Duration = Duration::from_secs(10);

/// How long a client has to answer a close.
pub const LINGER: Duration = Duration::from_secs(2);

/// Answers an upgrade request, and hands the socket and its first frame to `greeted` in a task of its own.
pub fn upgrade<F: Future<Output = ()> + Send>(
    request: Request,
    longest_frame: usize,
    greeted: impl FnOnce(Socket, Frame) -> F + Send + 'static,
) -> Response {
    let response = match answer_upgrade(&request, Body::empty) {
        Ok(response) => response,
        Err(error) => return (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
    };
    let upgraded = hyper::upgrade::on(request);
    let greeting = Box::pin(timeout(GREETING, async move {
        // Taking the stream back frees hyper's 8 KiB buffer.
        let parts = upgraded.await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
        let (stream, early) = (parts.io.into_inner(), parts.read_buf);
        let mut socket = WebSocket::new(stream, Role::Server, longest_frame, &early);
        drop(early);
        let first = receive(&mut socket).await?;
        Some((socket, first))
    }));
    tokio::spawn(async move {
        if let Ok(Some((socket, first))) = greeting.await {
            greeted(socket, first).await;
        }
    });
    response
}

/// The next data frame, or `None` once the peer has gone. It is safe to cancel.
pub async fn receive(socket: &mut Socket) -> Option<Frame> {
    loop {
        if let Received::Frame(frame) = socket.next().await.ok()? {
            return Some(frame);
        }
    }
}

pub fn encode(frame: &impl Serialize) -> Frame {
    Frame::Text(serde_json::to_string(frame).expect("a frame is plain data"))
}

pub async fn send(socket: &mut Socket, frame: &impl Serialize) -> Result<(), Failure> {
    socket.queue(&encode(frame))?;
    socket.flush().await
}

/// Sends what is queued and a close, and waits for the client to close too.
pub async fn close(mut socket: Socket, code: u16, reason: &'static str) {
    let _ = timeout(LINGER, socket.close(code, reason)).await;
}
