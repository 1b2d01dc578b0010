//! WebSocket messages (RFC 6455), for both the swarm and the reference tier.
//!
//! tungstenite reads and writes the frame headers. Its own socket is not used, because that keeps
//! its buffers while it is idle and rewrites close codes that browsers accept.

mod deflate;
pub mod server;
#[cfg(test)]
mod tests;
mod upgrade;

use std::future::poll_fn;
use std::io::Cursor;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite};
pub use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body as answer_upgrade;
pub use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};
pub use upgrade::connect;

pub use self::deflate::OFFER as DEFLATE_OFFER;

use self::deflate::Inflater;
use super::buffered::{Buffered, MOST_UNSENT};
use super::{Failure, Frame, Received, TOO_LONG};
use crate::history::Disconnect;

/// A peer that leaves more than this unread gets no more pongs.
const MOST_UNSENT_PONGS: usize = 64 << 10;
const LONGEST_HEADER: usize = 14;
pub const LONGEST_CONTROL: u64 = 125;
/// The code that stands for a close frame with none.
pub const NO_CODE: u16 = 1005;

pub struct WebSocket<S> {
    io: Buffered<S>,
    role: Role,
    /// The longest message that it accepts, in bytes.
    longest: u32,
    /// Where permessage-deflate has been agreed.
    inflater: Option<Box<Inflater>>,
    /// The kind and the bytes so far of a message that comes in fragments.
    partial: Option<Box<(Data, Vec<u8>)>>,
    sent_close: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> WebSocket<S> {
    /// Takes over a stream that has been upgraded. `early` is what was read past the upgrade.
    pub fn new(stream: S, role: Role, longest: usize, early: &[u8]) -> Self {
        Self {
            io: Buffered::new(stream, early),
            role,
            longest: longest.try_into().unwrap_or(u32::MAX),
            inflater: None,
            partial: None,
            sent_close: false,
        }
    }

    pub fn stream(&self) -> &S {
        &self.io.stream
    }

    /// Queues a message for the next flush or read.
    pub fn queue(&mut self, frame: &Frame) -> Result<(), Failure> {
        if self.io.output.len() > MOST_UNSENT {
            // A write that must wait is tried again by the flush, with a real waker.
            let _ = self.io.poll_flush(&mut Context::from_waker(Waker::noop()));
        }
        if self.sent_close || self.io.output.len() > MOST_UNSENT {
            return Err(Failure::protocol("the peer takes no more messages"));
        }
        let kind = match frame {
            Frame::Text(_) => Data::Text,
            Frame::Binary(_) => Data::Binary,
        };
        match self.inflater {
            Some(_) => self.write(OpCode::Data(kind), &deflate::stored(frame.bytes())),
            None => self.write(OpCode::Data(kind), frame.bytes()),
        }
        Ok(())
    }

    /// Queues a ping of up to 125 bytes, unless the peer has stopped reading.
    pub fn queue_ping(&mut self, payload: &[u8]) {
        if self.io.output.len() < MOST_UNSENT {
            self.write(OpCode::Control(Control::Ping), payload);
        }
    }

    /// Queues a close frame, unless there has been one.
    pub fn queue_close(&mut self, code: u16, reason: &str) {
        let payload = match code {
            NO_CODE => Vec::new(),
            _ => [&code.to_be_bytes(), reason.as_bytes()].concat(),
        };
        self.write(OpCode::Control(Control::Close), &payload);
        self.sent_close = true;
    }

    fn write(&mut self, opcode: OpCode, payload: &[u8]) {
        if self.sent_close {
            return;
        }
        let header = FrameHeader {
            opcode,
            rsv1: self.inflater.is_some() && matches!(opcode, OpCode::Data(_)),
            mask: (self.role == Role::Client).then(rand::random),
            ..FrameHeader::default()
        };
        let output = &mut self.io.output;
        output.reserve(LONGEST_HEADER + payload.len());
        header
            .format(payload.len() as u64, output)
            .expect("a vector takes any write");
        let start = output.len();
        output.extend_from_slice(payload);
        apply_mask(&mut output[start..], header.mask);
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.io.poll_flush(cx).map_err(Failure::from)
    }

    /// What came next, or how the socket ended. Pings and closes are answered.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Received, Failure>> {
        let next = self.poll_message(cx);
        // If the flush fails, so will a read, once it has given what had arrived.
        let _ = self.io.poll_flush(cx);
        next
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Received, Failure>> {
        loop {
            let Some((header, payload)) = self.take_frame()? else {
                ready!(self.io.poll_read(cx))?;
                continue;
            };
            match header.opcode {
                OpCode::Data(kind) => {
                    if let Some(frame) = self.assemble(kind, payload, &header)? {
                        return Poll::Ready(Ok(Received::Frame(frame)));
                    }
                }
                OpCode::Control(Control::Close) => {
                    let (code, reason) = parse_close(&payload)?;
                    self.queue_close(code, "");
                    return Poll::Ready(Err(Failure::Theirs(Disconnect::Close { code, reason })));
                }
                OpCode::Control(kind) => {
                    if kind == Control::Ping && self.io.output.len() < MOST_UNSENT_PONGS {
                        self.write(OpCode::Control(Control::Pong), &payload);
                    }
                    return Poll::Ready(Ok(Received::KeepAlive));
                }
            }
        }
    }

    /// Removes the first frame from the input, if all of it has come.
    fn take_frame(&mut self) -> Result<Option<(FrameHeader, Vec<u8>)>, Failure> {
        if self.io.input.is_empty() {
            return Ok(None);
        }
        let mut input = Cursor::new(&self.io.input[..]);
        let Some((header, length)) = FrameHeader::parse(&mut input).map_err(Failure::protocol)?
        else {
            return Ok(None);
        };
        self.check(&header, length)?;
        let start = input.position() as usize;
        let end = start + length as usize;
        let Some(mut payload) = self.io.input.get(start..end).map(<[u8]>::to_vec) else {
            return Ok(None);
        };
        self.io.consume(end);
        apply_mask(&mut payload, header.mask);
        Ok(Some((header, payload)))
    }

    fn check(&self, header: &FrameHeader, length: u64) -> Result<(), Failure> {
        let so_far = self.partial.as_ref().map_or(0, |partial| partial.1.len());
        let begins_message = matches!(header.opcode, OpCode::Data(Data::Text | Data::Binary));
        let may_be_compressed = self.inflater.is_some() && begins_message;
        Err(Failure::protocol(match header.opcode {
            _ if (header.rsv1 && !may_be_compressed) || header.rsv2 || header.rsv3 => {
                "a frame with reserved bits set"
            }
            _ if header.mask.is_some() != (self.role == Role::Server) => "a wrongly masked frame",
            _ if length > i64::MAX as u64 => "a frame with a negative length",
            OpCode::Control(_) if !header.is_final || length > LONGEST_CONTROL => {
                "a control frame in fragments, or of over 125 bytes"
            }
            OpCode::Data(kind) if (kind == Data::Continue) != self.partial.is_some() => {
                "a fragment out of order"
            }
            OpCode::Data(_) if length > (self.longest as usize - so_far) as u64 => {
                return Err(TOO_LONG);
            }
            _ => return Ok(()),
        }))
    }

    /// The message that this data frame completes, if it does.
    fn assemble(
        &mut self,
        kind: Data,
        payload: Vec<u8>,
        header: &FrameHeader,
    ) -> Result<Option<Frame>, Failure> {
        if let Some(inflater) = self.inflater.as_mut().filter(|_| kind != Data::Continue) {
            inflater.is_compressed = header.rsv1;
        }
        let (kind, mut bytes) = match self.partial.take() {
            Some(mut partial) => {
                partial.1.extend_from_slice(&payload);
                *partial
            }
            None => (kind, payload),
        };
        if !header.is_final {
            self.partial = Some(Box::new((kind, bytes)));
            return Ok(None);
        }
        if let Some(inflater) = self.inflater.as_mut().filter(|it| it.is_compressed) {
            bytes = inflater.inflate(bytes, self.longest as usize)?;
        }
        Ok(Some(match kind {
            Data::Text => Frame::Text(text(bytes)?),
            _ => Frame::Binary(bytes),
        }))
    }

    pub async fn flush(&mut self) -> Result<(), Failure> {
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    pub async fn send(&mut self, frame: &Frame) -> Result<(), Failure> {
        self.queue(frame)?;
        self.flush().await
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Result<Received, Failure> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// Closes, and reads on until the peer has too. Dropping a socket with input unread would reset
    /// it, and lose what the peer has yet to read. A client also waits for the server to end TCP.
    pub async fn close(&mut self, code: u16, reason: &str) {
        self.queue_close(code, reason);
        loop {
            match self.next().await {
                Ok(_) => {}
                Err(Failure::Theirs(Disconnect::Close { .. })) if self.role == Role::Client => {}
                Err(_) => return,
            }
        }
    }
}

fn apply_mask(bytes: &mut [u8], mask: Option<[u8; 4]>) {
    let Some(mask) = mask else { return };
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    for (byte, mask) in rest.iter_mut().zip(mask) {
        *byte ^= mask;
    }
}

fn text(bytes: Vec<u8>) -> Result<String, Failure> {
    String::from_utf8(bytes).map_err(|_| Failure::protocol("text that is not UTF-8"))
}

/// The valid codes are those that IANA lists for use in a frame, and those left to applications.
fn parse_close(payload: &[u8]) -> Result<(u16, String), Failure> {
    match payload {
        [] => Ok((NO_CODE, String::new())),
        [_] => Err(Failure::protocol("a close frame with half a code")),
        [high, low, reason @ ..] => match u16::from_be_bytes([*high, *low]) {
            code @ (1000..=1003 | 1007..=1014 | 3000..=4999) => Ok((code, text(reason.into())?)),
            code => Err(Failure::protocol(format!(
                "a close frame with the invalid code {code}"
            ))),
        },
    }
}
