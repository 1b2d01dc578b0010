//! A player's own connected UDP socket, on which each datagram is a message.

use std::cell::RefCell;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::{Failure, Frame};
use crate::history::Ending;
use crate::os;

/// The most that a datagram holds over IPv4.
pub const LONGEST_DATAGRAM: usize = 65_507;

thread_local! {
    /// A datagram is read whole or cut, so a thread's players share room for the longest.
    static SPACE: RefCell<Vec<u8>> = RefCell::new(vec![0; 1 << 16]);
}

pub struct Udp {
    socket: UdpSocket,
    /// Whether the far end has said that nothing listens. The system reports that once, to a send
    /// or a read, and ahead of the datagrams that wait: the result may be among those.
    unreachable: bool,
    /// Whether this machine has had no room for a datagram, which the server must not be blamed for.
    overflowed: bool,
    /// When the latest datagram reached this machine, if the system says.
    arrived: Option<SystemTime>,
}

impl From<UdpSocket> for Udp {
    fn from(socket: UdpSocket) -> Self {
        Self {
            socket,
            unreachable: false,
            overflowed: false,
            arrived: None,
        }
    }
}

impl Udp {
    /// Sends at once. Any failure but those noted here loses the datagram, as the path might.
    pub fn send(&mut self, message: &[u8]) {
        let Err(error) = rustix::io::write(&self.socket, message) else {
            return;
        };
        match io::Error::from(error) {
            error if error.kind() == io::ErrorKind::ConnectionRefused => self.unreachable = true,
            error if error.kind() == io::ErrorKind::WouldBlock => self.overflowed = true,
            _ => {}
        }
    }

    /// Has the player read again if a send has found something out.
    pub fn poll_flush(&self, cx: &mut Context<'_>) {
        if self.unreachable || self.overflowed {
            cx.waker().wake_by_ref();
        }
    }

    /// The next datagram, or that no more will come.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, Failure>> {
        if self.overflowed {
            return Poll::Ready(Err(Failure::Ours("room to send UDP; use more machines")));
        }
        loop {
            let read = if self.unreachable {
                self.receive()
            } else {
                ready!(self.socket.poll_recv_ready(cx))?;
                self.socket.try_io(Interest::READABLE, || self.receive())
            };
            match read {
                Ok((frame, arrived)) => {
                    self.arrived = arrived;
                    return Poll::Ready(Ok(frame));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    self.unreachable = true;
                }
                // Such as word that one packet was too large for the path.
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Err(_) if self.unreachable => {
                    return Poll::Ready(Err(Failure::ended(Ending::Unreachable)));
                }
                Err(_) => {}
            }
        }
    }

    fn receive(&self) -> io::Result<(Frame, Option<SystemTime>)> {
        SPACE.with_borrow_mut(|space| {
            let (count, arrived) = os::receive(&self.socket, space)?;
            Ok((Frame::of_bytes(&space[..count]), arrived))
        })
    }

    pub fn since_arrival(&self) -> Duration {
        let since = self.arrived.and_then(|arrived| arrived.elapsed().ok());
        since.unwrap_or_default()
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[tokio::test]
    async fn what_a_server_sent_before_it_went_is_read_before_its_going() {
        for sends in [1, 2] {
            let server = UdpSocket::bind("127.0.0.1:0").await.unwrap();
            let ours = UdpSocket::bind("127.0.0.1:0").await.unwrap();
            ours.connect(server.local_addr().unwrap()).await.unwrap();
            let last_words = [&b""[..], &[0xff; LONGEST_DATAGRAM], b"result"];
            for message in last_words {
                server
                    .send_to(message, ours.local_addr().unwrap())
                    .await
                    .unwrap();
            }
            // A socket that is connected elsewhere refuses us as a closed one does, and keeps the port.
            server.connect(server.local_addr().unwrap()).await.unwrap();
            let mut ours = Udp::from(ours);
            (0..sends).for_each(|_| ours.send(b"input"));
            for message in last_words {
                assert!(poll_fn(|cx| ours.poll_next(cx)).await.unwrap().bytes() == message);
            }
            let end = poll_fn(|cx| ours.poll_next(cx)).await;
            assert_eq!(end, Err(Failure::ended(Ending::Unreachable)));
        }
    }
}
