//! An open connection to a server, over any transport.

use std::task::{Context, Poll};
use std::time::Duration;

use smol_str::SmolStr;
use tokio::time::timeout;

use super::framed::Framed;
use super::stream::{self, Stream};
use super::udp::Udp;
use super::websocket::{NO_CODE, WebSocket};
use super::{Failure, Frame, Received};

/// How long a server gets to confirm our close.
const LINGER: Duration = Duration::from_secs(1);

pub enum Transport {
    WebSocket(WebSocket<Stream>),
    Tcp(Framed<Stream>),
    Udp(Udp),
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

    /// Whether a frame may be lost on the way.
    pub fn is_lossy(&self) -> bool {
        matches!(self.transport, Transport::Udp(_))
    }

    /// Queues a frame, which the next flush or read writes.
    pub fn send(&mut self, frame: &Frame) {
        match &mut self.transport {
            Transport::WebSocket(socket) => self.clogged |= socket.queue(frame).is_err(),
            Transport::Tcp(socket) => self.clogged |= socket.queue(frame.bytes()).is_err(),
            Transport::Udp(socket) => socket.send(frame.bytes()),
        }
    }

    /// Only WebSocket has pings.
    pub fn ping(&mut self, payload: &[u8]) {
        if let Transport::WebSocket(socket) = &mut self.transport {
            socket.queue_ping(payload);
        }
    }

    /// Only reading decides how a connection ended, so a failed write is not reported.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) {
        match &mut self.transport {
            Transport::WebSocket(socket) => _ = socket.poll_flush(cx),
            Transport::Tcp(socket) => socket.poll_flush(cx),
            Transport::Udp(socket) => socket.poll_flush(cx),
        }
    }

    /// What came next, or how the connection ended.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Received, Failure>> {
        let next = match &mut self.transport {
            Transport::WebSocket(socket) => socket.poll_next(cx),
            Transport::Tcp(socket) => socket.poll_next(cx).map_ok(Received::Frame),
            Transport::Udp(socket) => socket.poll_next(cx).map_ok(Received::Frame),
        };
        if next.is_pending() && self.clogged {
            return Poll::Ready(Err(Failure::protocol("the server stopped reading")));
        }
        next
    }

    /// How long ago the latest frame arrived, or less.
    pub fn since_arrival(&self) -> Duration {
        match &self.transport {
            Transport::WebSocket(socket) => stream::since_arrival(socket.stream()),
            Transport::Tcp(socket) => stream::since_arrival(socket.stream()),
            Transport::Udp(socket) => socket.since_arrival(),
        }
    }

    /// Closes politely. A WebSocket leaves the end of TCP to the server, so our port is free at once.
    pub async fn close(mut self) {
        match &mut self.transport {
            Transport::WebSocket(socket) => _ = timeout(LINGER, socket.close(NO_CODE, "")).await,
            Transport::Tcp(socket) => _ = timeout(LINGER, socket.close()).await,
            Transport::Udp(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_transport_makes_a_websocket_player_larger() {
        assert_eq!(size_of::<Transport>(), size_of::<WebSocket<Stream>>());
    }
}
