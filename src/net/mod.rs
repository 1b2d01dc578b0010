//! Connections to a server: dialling, TLS, WebSocket, framed TCP, UDP and HTTP requests.
//!
//! Bots and the swarm see only a [`Connection`] that carries [`Frame`]s, whatever the transport.

mod buffered;
mod connection;
mod connector;
mod dial;
mod framed;
pub mod gzip;
mod request;
mod stream;
mod tls;
mod udp;
pub mod websocket;

use std::io;
use std::time::Duration;

pub use connection::Connection;
pub use connector::Sources;
pub use dial::{Dial, Dialler, RequestOptions, url_credentials};
pub use framed::{Delimiter, Framing, Length};
pub use tls::{Tls, TlsError, check_tls_name};
pub use udp::LONGEST_DATAGRAM;

use crate::history::{Disconnect, Ending};

/// The longest message or HTTP body that a player accepts, in bytes.
const LONGEST_MESSAGE: usize = 16 << 20;
const TOO_LONG: Failure = Failure::Ours(
    "room for a message of over 16 MiB, which is drainproof's own limit; have the server send several shorter ones",
);

/// One whole message, however the transport split it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Text(String),
    Binary(Vec<u8>),
}

impl Frame {
    /// For a transport that does not say. Only `probe` tells the two apart, so this is a quick guess.
    fn of_bytes(bytes: &[u8]) -> Self {
        match bytes.first().filter(|first| first.is_ascii_graphic()) {
            Some(_) if let Ok(text) = str::from_utf8(bytes) => Self::Text(text.into()),
            _ => Self::Binary(bytes.into()),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Received {
    Frame(Frame),
    /// A sign of life with nothing in it for a bot, such as a ping.
    KeepAlive,
}

/// Why a connection ended, or never opened.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The server or the network is the cause.
    #[error("{0}")]
    Theirs(Disconnect),
    /// We ran out of something, which is no fault of the server's.
    #[error("we ran out of {0}")]
    Ours(&'static str),
}

impl Failure {
    fn dial(why: impl ToString) -> Self {
        Self::Theirs(Disconnect::DialFailed(why.to_string()))
    }

    fn ended(how: Ending) -> Self {
        Self::Theirs(Disconnect::Ended(how))
    }

    fn protocol(why: impl ToString) -> Self {
        Self::Theirs(Disconnect::Protocol(why.to_string()))
    }
}

/// Fails for the server if `work` takes longer than `limit`. It timed out `doing` this.
pub async fn within<T>(
    limit: Duration,
    doing: &str,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let done = tokio::time::timeout(limit, work).await;
    done.unwrap_or_else(|_| Err(Failure::Theirs(Disconnect::TimedOut(doing.into()))))
}

/// For an error on an open stream.
impl From<&io::Error> for Failure {
    fn from(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Theirs(Disconnect::Fin),
            io::ErrorKind::ConnectionReset => Self::Theirs(Disconnect::Reset),
            _ => {
                Self::protocol(tls::explain(error).unwrap_or_else(|| format!("IO error: {error}")))
            }
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}
