//! An open WebSocket, and the ways in which it can end.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use smol_str::SmolStr;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::{ProtocolError, SubProtocolError};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::transport::{self, Transport};
use crate::history::{Disconnect, Time};

/// The longest message, frame or HTTP body that a player accepts.
pub const LONGEST_MESSAGE: usize = 1 << 20;
/// tungstenite zero-fills this much before every read, and holds it for every socket. Game frames
/// are small, and a larger one grows the buffer.
const READ_BUFFER: usize = 1024;
/// How long a server gets to answer our close frame.
const LINGER: Duration = Duration::from_secs(1);

pub fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .write_buffer_size(0)
        .max_write_buffer_size(2 * LONGEST_MESSAGE)
        .max_message_size(Some(LONGEST_MESSAGE))
        .max_frame_size(Some(LONGEST_MESSAGE))
}

pub struct Socket {
    stream: WebSocketStream<Transport>,
    /// The `host:port` that was dialled, and when.
    pub address: SmolStr,
    pub dialled: Time,
    unflushed: bool,
    /// Whether the server has left more of our messages unread than we keep.
    clogged: bool,
}

impl Socket {
    pub fn new(stream: WebSocketStream<Transport>, address: SmolStr, dialled: Time) -> Self {
        Self {
            stream,
            address,
            dialled,
            unflushed: false,
            clogged: false,
        }
    }

    /// Writes at once, or buffers what the system will not take.
    pub fn send(&mut self, message: Message) {
        let sent = self.stream.start_send_unpin(message);
        self.clogged |= matches!(sent, Err(Error::WriteBufferFull(_)));
        self.unflushed = true;
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) {
        if self.unflushed {
            self.unflushed = self.stream.poll_flush_unpin(cx).is_pending();
        }
    }

    /// The next message, pings and pongs included, or how the socket ended.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message, Disconnect>> {
        Poll::Ready(match self.stream.poll_next_unpin(cx) {
            Poll::Pending if self.clogged => {
                Err(Disconnect::Protocol("the server stopped reading".into()))
            }
            Poll::Pending => return Poll::Pending,
            Poll::Ready(Some(Ok(Message::Close(frame)))) => Err(Disconnect::Close {
                code: frame.as_ref().map_or(1005, |frame| frame.code.into()),
                reason: frame.map_or_else(String::new, |frame| frame.reason.to_string()),
            }),
            Poll::Ready(Some(message)) => message.map_err(disconnect),
            Poll::Ready(None) => Err(Disconnect::Fin),
        })
    }

    /// Closes politely, and leaves the end of TCP to the server so that our port is free at once.
    pub async fn close(mut self: Box<Self>) {
        let stream = &mut self.stream;
        let _ = tokio::time::timeout(LINGER, async {
            let _ = stream.close(None).await;
            while let Some(Ok(_)) = stream.next().await {}
        })
        .await;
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
