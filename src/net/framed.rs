//! Messages on a byte stream, each after its length or before a delimiter.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::buffered::{Buffered, MOST_UNSENT};
use super::{Failure, Frame, LONGEST_MESSAGE, TOO_LONG};
use crate::history::{Disconnect, Ending};

/// How a message's length is written before it. The length does not count itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    U8,
    U16Le,
    U16Be,
    U32Le,
    U32Be,
    /// Seven bits to a byte, the lowest first, as in Protobuf.
    Varint,
}

impl Length {
    pub const NAMES: [(&str, Self); 6] = [
        ("u8", Self::U8),
        ("u16le", Self::U16Le),
        ("u16be", Self::U16Be),
        ("u32le", Self::U32Le),
        ("u32be", Self::U32Be),
        ("varint", Self::Varint),
    ];

    /// The longest message that it can stand for.
    pub fn most(self) -> usize {
        match self {
            Self::U8 => u8::MAX.into(),
            Self::U16Le | Self::U16Be => u16::MAX.into(),
            Self::U32Le | Self::U32Be | Self::Varint => u32::MAX as usize,
        }
    }

    fn write(self, mut length: u32, out: &mut Vec<u8>) {
        match self {
            Self::U8 => out.push(length as u8),
            Self::U16Le => out.extend((length as u16).to_le_bytes()),
            Self::U16Be => out.extend((length as u16).to_be_bytes()),
            Self::U32Le => out.extend(length.to_le_bytes()),
            Self::U32Be => out.extend(length.to_be_bytes()),
            Self::Varint => {
                while length >= 0x80 {
                    out.push(length as u8 | 0x80);
                    length >>= 7;
                }
                out.push(length as u8);
            }
        }
    }

    /// The bytes that the length takes, and its value, if all of it has come.
    fn read(self, bytes: &[u8]) -> Result<Option<(usize, u64)>, Failure> {
        const LONGEST_VARINT: usize = 5;
        Ok(match (self, bytes) {
            (Self::U8, &[a, ..]) => Some((1, a.into())),
            (Self::U16Le, &[a, b, ..]) => Some((2, u16::from_le_bytes([a, b]).into())),
            (Self::U16Be, &[a, b, ..]) => Some((2, u16::from_be_bytes([a, b]).into())),
            (Self::U32Le, &[a, b, c, d, ..]) => Some((4, u32::from_le_bytes([a, b, c, d]).into())),
            (Self::U32Be, &[a, b, c, d, ..]) => Some((4, u32::from_be_bytes([a, b, c, d]).into())),
            (Self::Varint, _) => match bytes.iter().take(LONGEST_VARINT).position(|b| *b < 0x80) {
                Some(last) => {
                    let highest_first = bytes[..=last].iter().rev();
                    let value = highest_first.fold(0, |sum, b| sum << 7 | u64::from(b & 0x7f));
                    Some((last + 1, value))
                }
                None if bytes.len() >= LONGEST_VARINT => {
                    return Err(Failure::protocol("a varint length of over 5 bytes"));
                }
                None => None,
            },
            _ => None,
        })
    }
}

/// One to [`Self::LONGEST`] bytes that end each message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delimiter {
    bytes: [u8; Self::LONGEST],
    count: u8,
}

impl Delimiter {
    pub const LONGEST: usize = 8;

    pub fn new(given: &[u8]) -> Option<Self> {
        let mut bytes = [0; Self::LONGEST];
        bytes.get_mut(..given.len())?.copy_from_slice(given);
        let count = given.len() as u8;
        (count > 0).then_some(Self { bytes, count })
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes[..self.count.into()]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(Length),
    Delimiter(Delimiter),
}

pub struct Framed<S> {
    io: Buffered<S>,
    framing: Framing,
    /// No delimiter begins before this offset, so a long message is searched only once.
    searched: u32,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Framed<S> {
    pub fn new(stream: S, framing: Framing) -> Self {
        Self {
            io: Buffered::new(stream, &[]),
            framing,
            searched: 0,
        }
    }

    pub fn stream(&self) -> &S {
        &self.io.stream
    }

    /// Queues a message for the next flush or read. The bot has checked it against [`Length::most`].
    pub fn queue(&mut self, message: &[u8]) -> Result<(), Failure> {
        if self.io.output.len() > MOST_UNSENT {
            // A write that must wait is tried again by the flush, with a real waker.
            self.poll_flush(&mut Context::from_waker(Waker::noop()));
        }
        let output = &mut self.io.output;
        if output.len() > MOST_UNSENT {
            return Err(Failure::protocol("the peer takes no more messages"));
        }
        output.reserve(message.len() + Delimiter::LONGEST);
        match &self.framing {
            Framing::Length(length) => {
                length.write(message.len() as u32, output);
                output.extend_from_slice(message);
            }
            Framing::Delimiter(end) => {
                output.extend_from_slice(message);
                output.extend_from_slice(end.bytes());
            }
        }
        Ok(())
    }

    /// If it fails, so will a read, once that has given what had arrived.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) {
        let _ = self.io.poll_flush(cx);
    }

    /// The next message, or how the stream ended.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, Failure>> {
        self.poll_flush(cx);
        loop {
            if let Some(frame) = self.take()? {
                return Poll::Ready(Ok(frame));
            }
            ready!(self.io.poll_read(cx)).map_err(|error| match error.into() {
                Failure::Theirs(Disconnect::Fin) => Failure::ended(Ending::Closed),
                Failure::Theirs(Disconnect::Reset) => Failure::ended(Ending::Reset),
                other => other,
            })?;
        }
    }

    /// Removes the first message from the input, if all of it has come.
    fn take(&mut self) -> Result<Option<Frame>, Failure> {
        let input = &self.io.input[..];
        let (message, used) = match &self.framing {
            Framing::Length(length) => match length.read(input)? {
                Some((_, length)) if length > LONGEST_MESSAGE as u64 => return Err(WRONG_LENGTH),
                Some((start, length)) => {
                    let end = start + length as usize;
                    (input.get(start..end), end)
                }
                None => (None, 0),
            },
            Framing::Delimiter(end) => {
                let (end, from) = (end.bytes(), self.searched as usize);
                let mut places = input[from..].windows(end.len());
                let found = places.position(|place| place[0] == end[0] && place == end);
                let length =
                    found.map_or((input.len() + 1).saturating_sub(end.len()), |at| from + at);
                if length > LONGEST_MESSAGE {
                    return Err(TOO_LONG);
                }
                self.searched = if found.is_some() { 0 } else { length as u32 };
                (found.map(|_| &input[..length]), length + end.len())
            }
        };
        let Some(frame) = message.map(Frame::of_bytes) else {
            return Ok(None);
        };
        self.io.consume(used);
        Ok(Some(frame))
    }

    /// Ends our half, and reads on until the peer ends its own. Dropping a socket with input unread
    /// would reset it, and lose what the peer has yet to read.
    pub async fn close(&mut self) {
        let _ = poll_fn(|cx| self.io.poll_flush(cx)).await;
        let _ = self.io.stream.shutdown().await;
        while poll_fn(|cx| self.io.poll_read(cx)).await.is_ok() {
            self.io.consume(self.io.input.len());
        }
    }
}

const WRONG_LENGTH: Failure = Failure::Ours(
    "room for a message of over 16 MiB, which is drainproof's own limit; check the width and the byte order of `length`",
);

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    fn ending(text: &str) -> Framing {
        Framing::Delimiter(Delimiter::new(text.as_bytes()).unwrap())
    }

    fn framings() -> impl Strategy<Value = Framing> {
        let lengths = Length::NAMES.map(|(_, length)| Framing::Length(length));
        let ends = ["\n", "\r\n", "\0\0\n"].map(ending);
        prop::sample::select([&lengths[..], &ends].concat())
    }

    fn written(framing: Framing, messages: &[Vec<u8>]) -> Vec<u8> {
        let (near, mut far) = duplex(1 << 20);
        let mut framed = Framed::new(near, framing);
        messages.iter().for_each(|it| framed.queue(it).unwrap());
        assert!(framed.close().now_or_never().is_none());
        let mut bytes = Vec::new();
        far.read_to_end(&mut bytes).now_or_never().unwrap().unwrap();
        bytes
    }

    /// The messages in `bytes` when those come in pieces of these sizes, and how the stream ended.
    fn read(framing: Framing, mut bytes: &[u8], cuts: &[usize]) -> (Vec<Vec<u8>>, String) {
        let (near, far) = duplex(1 << 25);
        let (mut framed, mut far) = (Framed::new(near, framing), Some(far));
        let (mut messages, mut cuts) = (Vec::new(), cuts.iter().cycle());
        loop {
            match poll_fn(|cx| framed.poll_next(cx)).now_or_never() {
                Some(Ok(frame)) => messages.push(frame.bytes().to_vec()),
                Some(Err(end)) => return (messages, end.to_string()),
                None if bytes.is_empty() => far = None,
                None => {
                    let piece = bytes.split_off(..bytes.len().min(*cuts.next().unwrap()));
                    let writing = far.as_mut().unwrap().write_all(piece.unwrap());
                    writing.now_or_never().unwrap().unwrap();
                }
            }
        }
    }

    #[test]
    fn each_length_is_written_as_its_name_says() {
        let heads: [&[u8]; 6] = [
            b"\x82",
            b"\x82\0",
            b"\0\x82",
            b"\x82\0\0\0",
            b"\0\0\0\x82",
            b"\x82\x01",
        ];
        for ((name, length), head) in Length::NAMES.into_iter().zip(heads) {
            let bytes = written(Framing::Length(length), &[vec![7; 130]]);
            assert_eq!(bytes, [head, &[7; 130]].concat(), "{name}");
        }
    }

    #[test]
    fn a_length_is_refused_before_its_bytes_come_and_a_line_once_it_is_too_long() {
        let endless = vec![b'x'; LONGEST_MESSAGE + 1];
        for (framing, bytes, words) in [
            (
                Framing::Length(Length::U32Be),
                &b"\x01\0\0\x01"[..],
                "byte order",
            ),
            (Framing::Length(Length::U32Be), b"\x01\0\0\0", "TCP closed"),
            (
                Framing::Length(Length::Varint),
                b"\xff\xff\xff\xff\x7f",
                "byte order",
            ),
            (
                Framing::Length(Length::Varint),
                b"\x80\x80\x80\x80\x80",
                "over 5 bytes",
            ),
            (ending("\n"), b"half a line", "TCP closed"),
            (ending("\n"), &endless, "over 16 MiB"),
        ] {
            let (messages, end) = read(framing, bytes, &[usize::MAX]);
            assert!(messages.is_empty() && end.contains(words), "{end}");
        }
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded(256))]

        #[test]
        fn fuzz_messages_come_apart_as_they_were_sent_however_they_are_split(
            framing in framings(),
            sizes in prop::collection::vec(prop_oneof![0..4usize, 120..260usize, 0..5000usize], 0..6),
            cuts in prop::collection::vec(prop_oneof![1..6usize, 1..3000usize], 1..9),
        ) {
            let most = match framing {
                Framing::Length(length) => length.most(),
                Framing::Delimiter(_) => usize::MAX,
            };
            // These bytes begin each delimiter, and finish none.
            let message = |&size: &usize| b"\r\0\0x\xff".iter().copied().cycle().take(size.min(most)).collect();
            let messages: Vec<Vec<u8>> = sizes.iter().map(message).collect();
            let got = read(framing, &written(framing, &messages), &cuts);
            prop_assert_eq!(got, (messages, "TCP closed".to_owned()));
        }

        #[test]
        fn fuzz_any_bytes_give_the_same_messages_however_they_are_split(
            framing in framings(),
            bytes in prop::collection::vec(prop_oneof![3 => 0..3u8, 1 => 10..14u8, 1 => any::<u8>()], 0..300),
            cuts in prop::collection::vec(1..9usize, 1..9),
        ) {
            prop_assert_eq!(read(framing, &bytes, &cuts), read(framing, &bytes, &[usize::MAX]));
        }
    }
}
