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
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};
use tokio_tungstenite::tungstenite::{Bytes, Error, Message};

use crate::net::websocket::WebSocket;

pub(super) type Socket = WebSocket<TcpStream>;

/// The longest frame that a player may send, in bytes. An honest one is under 300.
pub(super) const PLAYER_FRAME: usize = 4096;

/// How long a client has to send its first frame.
const GREETING: Duration = Duration::from_secs(10);

/// How long a client has to answer a close.
pub(super) const LINGER: Duration = Duration::from_secs(2);

/// Answers an upgrade request, and hands the socket and its first frame to `greeted` in a task of its own.
pub(super) fn upgrade<F: Future<Output = ()> + Send>(
    request: Request,
    longest_frame: usize,
    greeted: impl FnOnce(Socket, Bytes) -> F + Send + 'static,
) -> Response {
    let response = match create_response_with_body(&request, Body::empty) {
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
pub(super) async fn receive(socket: &mut Socket) -> Option<Bytes> {
    loop {
        let message = socket.next().await.ok()?;
        if message.is_text() || message.is_binary() {
            return Some(message.into_data());
        }
    }
}

pub(super) fn encode(frame: &impl Serialize) -> Message {
    Message::text(serde_json::to_string(frame).expect("a frame is plain data"))
}

pub(super) async fn send(socket: &mut Socket, frame: &impl Serialize) -> Result<(), Error> {
    socket.send(encode(frame)).await
}

pub(super) fn closing(code: u16, reason: &'static str) -> Message {
    Message::Close(Some(CloseFrame {
        code: code.into(),
        reason: reason.into(),
    }))
}

/// Sends what is queued and a close, and waits for the client to close too.
pub(super) async fn close(mut socket: Socket, code: u16, reason: &'static str) {
    let _ = timeout(LINGER, socket.finish(closing(code, reason))).await;
}
