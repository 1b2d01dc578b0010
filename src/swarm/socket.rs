//! An open WebSocket, and the ways in which it can end.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use smol_str::SmolStr;
use tokio_tungstenite::tungstenite::error::{ProtocolError, SubProtocolError};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::transport::{self, Transport};
use crate::history::{Disconnect, Time};
use crate::websocket::WebSocket;

/// The longest message, frame or HTTP body that a player accepts.
pub const LONGEST_MESSAGE: usize = 1 << 20;
/// How long a server gets to answer our close frame.
const LINGER: Duration = Duration::from_secs(1);

pub struct Socket {
    stream: WebSocket<Transport>,
    /// The `host:port` that was dialled, and when.
    pub address: SmolStr,
    pub dialled: Time,
    /// Whether the server has left more of our messages unread than we keep.
    clogged: bool,
}

impl Socket {
    pub fn new(stream: WebSocket<Transport>, address: SmolStr, dialled: Time) -> Self {
        Self {
            stream,
            address,
            dialled,
            clogged: false,
        }
    }

    /// Queues a message, which the next flush or read writes.
    pub fn send(&mut self, message: Message) {
        self.clogged |= matches!(self.stream.feed(message), Err(Error::WriteBufferFull(_)));
    }

    /// Only reading decides how a socket ended, so a failure here is none.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) {
        let _ = self.stream.poll_flush(cx);
    }

    /// The next message, pings and pongs included, or how the socket ended.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message, Disconnect>> {
        Poll::Ready(match self.stream.poll_next(cx) {
            Poll::Pending if self.clogged => {
                Err(Disconnect::Protocol("the server stopped reading".into()))
            }
            Poll::Pending => return Poll::Pending,
            Poll::Ready(Ok(Message::Close(frame))) => Err(Disconnect::Close {
                code: frame.as_ref().map_or(1005, |frame| frame.code.into()),
                reason: frame.map_or_else(String::new, |frame| frame.reason.to_string()),
            }),
            Poll::Ready(message) => message.map_err(disconnect),
        })
    }

    /// How long ago the latest message arrived, or less.
    pub fn since_arrival(&self) -> Duration {
        transport::since_arrival(self.stream.stream())
    }

    /// Closes politely, and leaves the end of TCP to the server so that our port is free at once.
    pub async fn close(mut self) {
        let _ = tokio::time::timeout(LINGER, self.stream.finish(Message::Close(None))).await;
    }
}

pub fn disconnect(error: Error) -> Disconnect {
    match error {
        Error::Http(response) => Disconnect::Rejected(response.status().as_u16()),
        Error::Protocol(
            ProtocolError::ResetWithoutClosingHandshake | ProtocolError::HandshakeIncomplete,
        ) => Disconnect::Fin,
        Error::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => Disconnect::Fin,
        Error::Io(error) if error.kind() == io::ErrorKind::ConnectionReset => Disconnect::Reset,
        Error::AttackAttempt => Disconnect::Protocol("an endless answer to the upgrade".into()),
        Error::Capacity(_) => {
            Disconnect::Protocol(format!("a message of over {LONGEST_MESSAGE} bytes"))
        }
        Error::Protocol(ProtocolError::SecWebSocketSubProtocolError(error)) => {
            Disconnect::Protocol(String::from(match error {
                SubProtocolError::NoSubProtocol => {
                    "the server chose none of the subprotocols offered"
                }
                _ => "the server chose a subprotocol that was not offered",
            }))
        }
        Error::Io(error) if let Some(why) = transport::tls_failure(&error) => {
            Disconnect::Protocol(why)
        }
        Error::Protocol(error) => Disconnect::Protocol(error.to_string()),
        error => Disconnect::Protocol(error.to_string()),
    }
}
