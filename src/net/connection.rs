//! An open connection to a server, over any transport.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use smol_str::SmolStr;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::stream::{self, Stream};
use super::websocket::WebSocket;
use super::{Failure, Frame, Received};
use crate::history::Disconnect;

/// How long a server gets to confirm our close.
const LINGER: Duration = Duration::from_secs(1);

pub enum Transport {
    WebSocket(WebSocket<Stream>),
}

pub struct Connection {
    transport: Transport,
    /// The `host:port` that was dialled.
    pub address: SmolStr,
    /// Whether the server has left more of our frames unread than we keep.
    clogged: bool,
}

impl Connection {
    pub(super) fn new(transport: Transport, address: SmolStr) -> Self {
        Self {
            transport,
            address,
            clogged: false,
        }
    }

    /// Queues a frame, which the next flush or read writes.
    pub fn send(&mut self, frame: Frame) {
        let Transport::WebSocket(socket) = &mut self.transport;
        let message = match frame {
            Frame::Text(text) => Message::text(text),
            Frame::Binary(bytes) => Message::binary(bytes),
        };
        self.clogged |= matches!(socket.feed(message), Err(Error::WriteBufferFull(_)));
    }

    /// Only reading decides how a connection ended, so a failed write is not reported.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) {
        let Transport::WebSocket(socket) = &mut self.transport;
        let _ = socket.poll_flush(cx);
    }

    /// What came next, or how the connection ended.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Received, Failure>> {
        let Transport::WebSocket(socket) = &mut self.transport;
        let next = socket.poll_next(cx);
        if next.is_pending() && self.clogged {
            return Poll::Ready(Err(Failure::protocol("the server stopped reading")));
        }
        Poll::Ready(match ready!(next)? {
            Message::Close(frame) => Err(Failure::Theirs(Disconnect::Close {
                code: frame.as_ref().map_or(1005, |frame| frame.code.into()),
                reason: frame.map_or_else(String::new, |frame| frame.reason.to_string()),
            })),
            Message::Text(text) => Ok(Received::Frame(Frame::Text(text.as_str().into()))),
            Message::Binary(bytes) => Ok(Received::Frame(Frame::Binary(bytes.into()))),
            _ => Ok(Received::KeepAlive),
        })
    }

    /// How long ago the latest frame arrived, or less.
    pub fn since_arrival(&self) -> Duration {
        let Transport::WebSocket(socket) = &self.transport;
        stream::since_arrival(socket.stream())
    }

    /// Closes politely, and leaves the end of TCP to the server so that our port is free at once.
    pub async fn close(mut self) {
        let Transport::WebSocket(socket) = &mut self.transport;
        let _ = tokio::time::timeout(LINGER, socket.finish(Message::Close(None))).await;
    }
}
