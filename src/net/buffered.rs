//! A byte stream with its own buffers, which hold no memory while they are empty.
//!
//! Most players are idle at any moment. Giving the memory back after each message keeps a player
//! small, and the allocator hands the same block, still in the cache, to the next.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The most that one read takes. A player's stream zero-fills this much first.
const READ_SIZE: usize = 2048;
/// A peer that leaves more than this unread has stopped reading. It is twice what a script may
/// send at once.
pub const MOST_UNSENT: usize = 2 << 20;

pub struct Buffered<S> {
    pub stream: S,
    /// Read, and not yet consumed.
    pub input: BytesMut,
    /// Queued, and not yet written.
    pub output: Vec<u8>,
    /// Whether the stream itself may hold back what was written, as TLS does.
    unflushed: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Buffered<S> {
    pub fn new(stream: S, input: &[u8]) -> Self {
        Self {
            stream,
            input: input.into(),
            output: Vec::new(),
            unflushed: false,
        }
    }

    /// Adds to `input`. The end of the stream is `UnexpectedEof`.
    pub fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut space = [MaybeUninit::uninit(); READ_SIZE];
        let mut read = ReadBuf::uninit(&mut space);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut read))?;
        if read.filled().is_empty() {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        self.input.extend_from_slice(read.filled());
        Poll::Ready(Ok(()))
    }

    pub fn consume(&mut self, count: usize) {
        self.input.advance(count);
        if self.input.is_empty() {
            self.input = BytesMut::new();
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            self.unflushed = true;
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                all if all == self.output.len() => self.output = Vec::new(),
                some => drop(self.output.drain(..some)),
            }
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }
}
