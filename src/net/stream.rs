//! The byte streams under a player's sockets and requests: TCP, with or without TLS.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use crate::os;

/// TLS is boxed so that a plain socket does not pay for its size.
pub type Stream = Either<Tcp, Box<TlsStream<Tcp>>>;

/// How long ago the bytes that were last read reached this machine; zero if that is not known.
pub fn since_arrival(stream: &Stream) -> Duration {
    let tcp = match stream {
        Either::Left(tcp) => tcp,
        Either::Right(tls) => tls.get_ref().0,
    };
    (tcp.arrived.and_then(|arrived| arrived.elapsed().ok())).unwrap_or_default()
}

/// A TCP stream on which writes never fail. A result may lie unread behind a reset, so only
/// reading decides how a socket ended.
pub struct Tcp {
    stream: TcpStream,
    /// The system reports a reset once, and a write got that report.
    reset: bool,
    /// When the bytes of the latest read reached this machine, if the system says.
    arrived: Option<SystemTime>,
}

impl From<TcpStream> for Tcp {
    fn from(stream: TcpStream) -> Self {
        Self {
            stream,
            reset: false,
            arrived: None,
        }
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (stream, mut read) = (&self.stream, None);
        let (count, arrived) = loop {
            ready!(stream.poll_read_ready(cx))?;
            let tried = stream.try_io(Interest::READABLE, || {
                let (count, _) = *read.insert(os::receive(stream, buffer.initialize_unfilled())?);
                // A short read has emptied the socket. Saying so spares the read that would find out.
                if (1..buffer.remaining()).contains(&count) {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                Ok(())
            });
            match (read, tried) {
                (Some(read), _) => break read,
                (_, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                _ => {}
            }
        };
        if self.reset && count == 0 {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        self.arrived = arrived;
        buffer.advance(count);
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn bytes_are_dated_by_their_arrival_and_not_by_their_reading() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        os::stamp_arrivals(&socket);
        let stream = socket.connect(listener.local_addr().unwrap());
        let mut ours = Tcp::from(stream.await.unwrap());
        let (mut theirs, _) = listener.accept().await.unwrap();
        // The kernel begins to stamp a moment after it is first asked.
        let stamped = async {
            loop {
                let written = SystemTime::now();
                theirs.write_all(b"ack").await.unwrap();
                ours.stream.peek(&mut [0]).await.unwrap();
                let waiting = SystemTime::now();
                assert_eq!(ours.read(&mut [0; 9]).await.unwrap(), 3);
                if let Some(arrived) = ours.arrived {
                    break assert!((written..=waiting).contains(&arrived));
                }
            }
        };
        let limit = Duration::from_secs(30);
        tokio::time::timeout(limit, stamped).await.unwrap();
    }
}
