//! A WebSocket that holds no buffer between messages, for both the swarm and the reference tier.
//!
//! tungstenite's codec has no state of its own when no frame is partly read or written. So the
//! sockets of a thread share one codec, which stays in the processor's cache, and a socket keeps
//! it only while something is in flight.

mod upgrade;

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};
use tokio_tungstenite::tungstenite::{Error, Message};

pub use upgrade::connect;

use super::{Failure, LONGEST_MESSAGE};
use crate::history::Disconnect;

/// tungstenite zero-fills this much before every read. A longer frame grows the buffer.
const READ_BUFFER: usize = 2048;

thread_local! {
    /// A codec at rest for each role.
    static SPARE: [Cell<Option<Box<Codec>>>; 2] = const { [Cell::new(None), Cell::new(None)] };
}

struct Codec {
    context: WebSocketContext,
    longest: usize,
    /// Bytes read, less the fewest that the messages so far can have taken. At zero, nothing is
    /// buffered. Fragments take more than the fewest, so their socket keeps its codec.
    unexplained: usize,
    unflushed: bool,
    failed: bool,
}

impl Codec {
    fn new(role: Role, longest: usize, early: Vec<u8>) -> Box<Self> {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .write_buffer_size(READ_BUFFER)
            .max_write_buffer_size(2 * longest + (256 << 10))
            .max_message_size(Some(longest))
            .max_frame_size(Some(longest));
        Box::new(Self {
            unexplained: early.len(),
            context: WebSocketContext::from_partially_read(early, role, Some(config)),
            longest,
            unflushed: false,
            failed: false,
        })
    }

    fn is_at_rest(&self) -> bool {
        self.unexplained == 0 && !self.unflushed && !self.failed && self.context.can_write()
    }
}

pub struct WebSocket<S> {
    stream: S,
    role: Role,
    /// The longest message that it accepts, in bytes.
    longest: usize,
    kept: Option<Box<Codec>>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> WebSocket<S> {
    /// Takes over a stream that has been upgraded. `early` is what was read past the upgrade.
    pub fn new(stream: S, role: Role, longest: usize, early: &[u8]) -> Self {
        Self {
            stream,
            role,
            longest,
            kept: (!early.is_empty()).then(|| Codec::new(role, longest, early.to_vec())),
        }
    }

    pub fn stream(&self) -> &S {
        &self.stream
    }

    fn with_codec<T>(
        &mut self,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Codec, &mut Polled<S>) -> Result<T, Error>,
    ) -> Poll<Result<T, Error>> {
        let (role, longest) = (self.role, self.longest);
        let spare = || SPARE.with(|spare| spare[role as usize].take());
        let codec = (self.kept.take()).or_else(|| spare().filter(|c| c.longest == longest));
        let mut codec = codec.unwrap_or_else(|| Codec::new(role, longest, Vec::new()));
        let (stream, read) = (&mut self.stream, 0);
        let mut polled = Polled { stream, cx, read };
        let done = match work(&mut codec, &mut polled) {
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            done => Poll::Ready(done),
        };
        codec.unexplained = codec.unexplained.wrapping_add(polled.read);
        codec.failed |= matches!(done, Poll::Ready(Err(_)));
        match codec.is_at_rest() {
            true => SPARE.with(|spare| spare[role as usize].set(Some(codec))),
            false => self.kept = Some(codec),
        }
        done
    }

    /// Queues a message for the next flush. Fails if the peer has left too much unread.
    pub fn feed(&mut self, message: Message) -> Result<(), Error> {
        // A write that must wait is tried again by the flush, with a real waker.
        let fed = self.with_codec(&mut Context::from_waker(Waker::noop()), |codec, stream| {
            codec.unflushed = true;
            codec.context.write(stream, message)
        });
        match fed {
            Poll::Ready(fed) => fed,
            Poll::Pending => Ok(()),
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if !self.kept.as_ref().is_some_and(|codec| codec.unflushed) {
            return Poll::Ready(Ok(()));
        }
        self.with_codec(cx, |codec, stream| {
            codec.context.flush(stream)?;
            codec.unflushed = false;
            Ok(())
        })
    }

    /// The next message of any kind. Pings and closes are answered.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message, Error>> {
        // If the flush fails, so will the read, once it has given what had arrived.
        let _ = self.poll_flush(cx);
        let mask = if self.role == Role::Server { 4 } else { 0 };
        self.with_codec(cx, |codec, stream| {
            let message = codec.context.read(stream)?;
            let header = match message.len() {
                0..126 => 2,
                126..65_536 => 4,
                _ => 10,
            };
            codec.unexplained = codec
                .unexplained
                .wrapping_sub(header + mask + message.len());
            codec.unflushed |= message.is_ping() || message.is_close();
            Ok(message)
        })
    }

    pub async fn send(&mut self, message: Message) -> Result<(), Error> {
        self.feed(message)?;
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Result<Message, Error> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// Sends `close` unless a close has been sent, and reads on until the conversation is over.
    /// Dropping a socket with input unread would reset it, and lose what the peer has yet to read.
    pub async fn finish(&mut self, close: Message) {
        let _ = self.feed(close);
        while self.next().await.is_ok() {}
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => {
                Self::Theirs(Disconnect::Fin)
            }
            Error::Io(error) => (&error).into(),
            Error::Capacity(_) => {
                Self::protocol(format!("a message of over {LONGEST_MESSAGE} bytes"))
            }
            Error::Protocol(error) => Self::protocol(error),
            error => Self::protocol(error),
        }
    }
}

/// An asynchronous stream as the non-blocking one that tungstenite expects.
struct Polled<'a, 'b, S> {
    stream: &'a mut S,
    cx: &'a mut Context<'b>,
    read: usize,
}

fn now<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Ready(done) => done,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

impl<S: AsyncRead + Unpin> io::Read for Polled<'_, '_, S> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(bytes);
        now(Pin::new(&mut *self.stream).poll_read(self.cx, &mut buffer))?;
        self.read += buffer.filled().len();
        Ok(buffer.filled().len())
    }
}

impl<S: AsyncWrite + Unpin> io::Write for Polled<'_, '_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        now(Pin::new(&mut *self.stream).poll_write(self.cx, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        now(Pin::new(&mut *self.stream).poll_flush(self.cx))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio_tungstenite::tungstenite::protocol::frame::Frame;
    use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

    use super::*;

    /// A message's length, and whether it is a ping, whole, or in two fragments.
    fn messages() -> impl Strategy<Value = Vec<(usize, u8)>> {
        let length = prop_oneof![8 => 0..130usize, 2 => 130..5000usize, 1 => 65_530..65_540usize];
        prop::collection::vec((length, 0..8u8), 1..8)
    }

    /// The bytes that a peer in `role` sends, and the messages that they stand for.
    fn encoded(role: Role, fill: u8, messages: &[(usize, u8)]) -> (Vec<u8>, Vec<Message>) {
        let (mut wire, mut peer) = (
            io::Cursor::new(Vec::new()),
            WebSocketContext::new(role, None),
        );
        let part = |length, kind, last| {
            Message::Frame(Frame::message(vec![fill; length], OpCode::Data(kind), last))
        };
        let mut meant = Vec::new();
        for &(length, form) in messages {
            meant.push(match form {
                0 => Message::Ping(vec![fill; length % 126].into()),
                _ => Message::binary(vec![fill; length]),
            });
            let frames = match form {
                1 => vec![
                    part(length / 2, Data::Binary, false),
                    part(length - length / 2, Data::Continue, true),
                ],
                _ => vec![meant[meant.len() - 1].clone()],
            };
            frames
                .into_iter()
                .for_each(|frame| peer.write(&mut wire, frame).unwrap());
        }
        peer.flush(&mut wire).unwrap();
        (wire.into_inner(), meant)
    }

    proptest! {
        #![proptest_config(crate::seeded(48))]

        #[test]
        fn sockets_that_share_a_codec_never_get_each_others_bytes(
            talks in prop::collection::vec(messages(), 2..4),
            cuts in prop::collection::vec(1..3000usize, 1..20),
            serving: bool,
        ) {
            let (ours, theirs) = if serving { (Role::Server, Role::Client) } else { (Role::Client, Role::Server) };
            let mut links: Vec<_> = (0..).zip(&talks).map(|(fill, talk)| {
                let (near, far) = duplex(1 << 20);
                (WebSocket::new(near, ours, 1 << 20, &[]), far, encoded(theirs, fill, talk), Vec::new())
            }).collect();
            let mut cuts = cuts.iter().cycle();
            while links.iter().any(|(_, _, (wire, _), _)| !wire.is_empty()) {
                for (socket, far, (wire, _), got) in &mut links {
                    let cut = wire.len().min(*cuts.next().unwrap());
                    far.write_all(wire.drain(..cut).as_slice()).now_or_never().unwrap().unwrap();
                    got.extend(std::iter::from_fn(|| socket.next().now_or_never()).map(Result::unwrap));
                }
            }
            for ((socket, mut far, (_, meant), got), talk) in links.into_iter().zip(&talks) {
                prop_assert_eq!(got, meant);
                prop_assert_eq!(socket.kept.is_some(), talk.iter().any(|(_, form)| *form == 1));
                let answered = far.read_u8().now_or_never().is_some();
                prop_assert_eq!(answered, talk.iter().any(|(_, form)| *form == 0));
            }
        }
    }

    #[tokio::test]
    async fn a_write_that_must_wait_stays_with_its_own_socket() {
        let pair = |room| {
            let (near, far) = duplex(room);
            (
                WebSocket::new(near, Role::Client, 99, &[]),
                WebSocket::new(far, Role::Server, 99, &[]),
            )
        };
        let ((mut slow, mut slow_peer), (mut quick, mut quick_peer)) = (pair(4), pair(99));
        assert!(slow.send(Message::text("slow")).now_or_never().is_none());
        quick.send(Message::text("quick")).await.unwrap();
        assert_eq!(quick_peer.next().await.unwrap(), Message::text("quick"));
        let (_, heard) = tokio::join!(poll_fn(|cx| slow.poll_flush(cx)), slow_peer.next());
        assert_eq!(heard.unwrap(), Message::text("slow"));
    }
}
