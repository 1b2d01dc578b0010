//! An open connection to a server, over any transport.

use std::task::{Context, Poll};
use std::time::Duration;

use smol_str::SmolStr;

use super::stream::{self, Stream};
use super::websocket::{NO_CODE, WebSocket};
use super::{Failure, Frame, Received};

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
    pub fn send(&mut self, frame: &Frame) {
        let Transport::WebSocket(socket) = &mut self.transport;
        self.clogged |= socket.queue(frame).is_err();
    }

    pub fn ping(&mut self, payload: &[u8]) {
        let Transport::WebSocket(socket) = &mut self.transport;
        socket.queue_ping(payload);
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
        next
    }

    /// How long ago the latest frame arrived, or less.
    pub fn since_arrival(&self) -> Duration {
        let Transport::WebSocket(socket) = &self.transport;
        stream::since_arrival(socket.stream())
    }

    /// Closes politely, and leaves the end of TCP to the server so that our port is free at once.
    pub async fn close(mut self) {
        let Transport::WebSocket(socket) = &mut self.transport;
        let _ = tokio::time::timeout(LINGER, socket.close(NO_CODE, "")).await;
    }
}
