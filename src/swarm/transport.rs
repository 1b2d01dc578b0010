//! The byte streams under a player's sockets and requests: TCP, with or without TLS.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

/// TLS is boxed so that a plain socket does not pay for its size.
pub type Transport = Either<Tcp, Box<TlsStream<Tcp>>>;

/// What went wrong and what to do, if `error` is a failure of TLS.
pub fn tls_failure(error: &io::Error) -> Option<String> {
    use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};
    let why = match error.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(Certificate::UnknownIssuer) => {
            "the server's certificate is from an unknown authority; name it in bot.tls.ca".into()
        }
        // These hold the time of day, and failures are counted by their text.
        Error::InvalidCertificate(Certificate::ExpiredContext { .. }) => {
            "the server's certificate has expired".into()
        }
        Error::InvalidCertificate(Certificate::NotValidYetContext { .. }) => {
            "the server's certificate is not valid yet".into()
        }
        Error::AlertReceived(Alert::CertificateRequired) => {
            "the server needs a client certificate; set bot.tls.cert and bot.tls.key".into()
        }
        Error::InvalidMessage(_) => {
            "the server does not speak it; is the URL meant to be ws://?".into()
        }
        other => other.to_string(),
    };
    Some(format!("TLS: {why}"))
}

/// A TCP stream on which writes never fail. A result may lie unread behind a reset, so only
/// reading decides how a socket ended.
pub struct Tcp {
    stream: TcpStream,
    /// The system reports a reset once, and a write got that report.
    reset: bool,
}

impl From<TcpStream> for Tcp {
    fn from(stream: TcpStream) -> Self {
        let reset = false;
        Self { stream, reset }
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if self.reset && buffer.filled().len() == before {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes));
        Poll::Ready(Ok(written.unwrap_or_else(|error| {
            self.reset |= error.kind() == io::ErrorKind::ConnectionReset;
            bytes.len()
        })))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
