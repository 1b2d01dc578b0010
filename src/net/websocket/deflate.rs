//! permessage-deflate (RFC 7692), as a client.

use flate2::{Decompress, FlushDecompress, Status};

use crate::net::{Failure, TOO_LONG};

/// What Chrome offers. Some servers refuse an offer without the parameter.
pub const OFFER: &str = "permessage-deflate; client_max_window_bits";
/// The end of every message's data, which the sender leaves out.
const TAIL: [u8; 4] = [0, 0, 0xff, 0xff];

pub struct Inflater {
    /// About 45 KB, so it is made for the first compressed message.
    window: Option<Decompress>,
    /// Whether a message may refer to those before it.
    keeps_window: bool,
    /// Whether the message that is coming in is compressed.
    pub is_compressed: bool,
}

impl Inflater {
    /// For the extension that a server chose. None if that is not a valid answer to [`OFFER`].
    pub fn agreed(extension: &[u8]) -> Option<Self> {
        let mut parts = str::from_utf8(extension).ok()?.split(';').map(str::trim);
        parts.next().filter(|name| *name == "permessage-deflate")?;
        let mut keeps_window = true;
        for part in parts {
            match part.split_once('=').map(|(name, bits)| (name.trim(), bits)) {
                None if part == "server_no_context_takeover" => keeps_window = false,
                None if part == "client_no_context_takeover" => {}
                Some(("server_max_window_bits" | "client_max_window_bits", bits)) => {
                    let bits = bits.trim_matches([' ', '"']).parse::<u8>().ok();
                    bits.filter(|bits| (8..=15).contains(bits))?;
                }
                _ => return None,
            }
        }
        Some(Self {
            window: None,
            keeps_window,
            is_compressed: false,
        })
    }

    /// It stops just past `longest` bytes, however far the message would expand.
    pub fn inflate(&mut self, mut packed: Vec<u8>, longest: usize) -> Result<Vec<u8>, Failure> {
        packed.extend(TAIL);
        let mut window = self.window.take().unwrap_or_else(|| Decompress::new(false));
        let (mut rest, mut bytes) = (&packed[..], Vec::new());
        loop {
            let (filled, before) = (bytes.len(), window.total_in());
            if filled == bytes.capacity() {
                bytes.reserve_exact(filled.max(packed.len() * 4).min(longest + 1 - filled));
            }
            let status = window.decompress_vec(rest, &mut bytes, FlushDecompress::Sync);
            let status =
                status.map_err(|_| Failure::protocol("a message that does not inflate"))?;
            let used = (window.total_in() - before) as usize;
            rest = &rest[used..];
            if bytes.len() > longest {
                return Err(TOO_LONG);
            }
            // After a final block, the next message begins a new stream.
            if status == Status::StreamEnd {
                return Ok(bytes);
            }
            // The inflater may hold output back until it is asked again.
            if used == 0 && bytes.len() == filled {
                self.window = self.keeps_window.then_some(window);
                return Ok(bytes);
            }
        }
    }
}

/// `message` as deflate's stored blocks. The server inflates it as it would a browser's, and we are
/// spared a compressor's 300 KB for each player.
pub fn stored(message: &[u8]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(message.len() + 6);
    for block in message.chunks(u16::MAX.into()) {
        let length = block.len() as u16;
        packed.push(0);
        packed.extend(length.to_le_bytes());
        packed.extend((!length).to_le_bytes());
        packed.extend_from_slice(block);
    }
    // The empty block that `TAIL` ends.
    packed.push(0);
    packed
}

#[cfg(test)]
mod tests {
    use flate2::{Compress, Compression, FlushCompress};
    use proptest::prelude::*;

    use super::*;

    fn inflater() -> Inflater {
        Inflater::agreed(b"permessage-deflate").unwrap()
    }

    fn deflated(compressor: &mut Compress, message: &[u8]) -> Vec<u8> {
        let mut packed = Vec::with_capacity(message.len() * 2 + 99);
        let (before, flush) = (compressor.total_in(), FlushCompress::Sync);
        compressor
            .compress_vec(message, &mut packed, flush)
            .unwrap();
        assert_eq!(compressor.total_in() - before, message.len() as u64);
        packed.strip_suffix(&TAIL).unwrap().to_vec()
    }

    /// From RFC 7692, section 7.2.3. The second refers to the first, and the fourth is a final block.
    #[test]
    fn the_examples_of_the_standard_inflate() {
        let mut inflater = inflater();
        for packed in [
            &b"\xf2\x48\xcd\xc9\xc9\x07\x00"[..],
            b"\xf2\x00\x11\x00\x00",
            b"\x00\x05\x00\xfa\xffHello\x00",
            b"\xf3\x48\xcd\xc9\xc9\x07\x00\x00",
            b"\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00",
        ] {
            assert_eq!(inflater.inflate(packed.into(), 5).unwrap(), b"Hello");
        }
        assert_eq!(stored(b"Hello"), b"\x00\x05\x00\xfa\xffHello\x00");
        assert_eq!(inflater.inflate(stored(b""), 5).unwrap(), b"");
    }

    #[test]
    fn a_message_that_expands_past_the_limit_is_refused() {
        let packed = deflated(
            &mut Compress::new(Compression::fast(), false),
            &[7; 100_000],
        );
        assert_eq!(
            inflater().inflate(packed.clone(), 100_000).unwrap().len(),
            100_000
        );
        assert_eq!(inflater().inflate(packed, 99_999), Err(TOO_LONG));
    }

    #[test]
    fn only_an_answer_to_our_offer_is_agreed_to() {
        let agrees = |rest: &str| Inflater::agreed(format!("permessage-deflate{rest}").as_bytes());
        assert!(agrees("; server_max_window_bits=\"10\";client_max_window_bits=8").is_some());
        let mut forgetful = agrees("; server_no_context_takeover").unwrap();
        forgetful.inflate(stored(b"a"), 9).unwrap();
        assert!(forgetful.window.is_none());
        for wrong in [
            "2",
            "; server_max_window_bits=16",
            "; client_max_window_bits",
            "; x",
        ] {
            assert!(agrees(wrong).is_none(), "{wrong}");
        }
    }

    fn messages() -> impl Strategy<Value = Vec<Vec<u8>>> {
        let times = prop_oneof![9 => 0..9usize, 1 => 0..3000usize];
        let message = (prop::collection::vec(any::<u8>(), 0..40), times);
        prop::collection::vec(message.prop_map(|(bytes, times)| bytes.repeat(times)), 1..5)
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded(128))]

        #[test]
        fn fuzz_messages_inflate_to_what_was_deflated(messages in messages()) {
            let mut compressor = Compress::new(Compression::default(), false);
            let (mut theirs, mut ours) = (inflater(), inflater());
            for message in messages.iter().chain(&messages) {
                let packed = deflated(&mut compressor, message);
                prop_assert!(theirs.inflate(packed, message.len()).unwrap() == *message);
                prop_assert!(ours.inflate(stored(message), message.len()).unwrap() == *message);
            }
        }

        #[test]
        fn fuzz_damaged_messages_never_outgrow_the_limit(
            messages in messages(),
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
            longest in 0..5000usize,
        ) {
            let (mut compressor, mut inflater) = (Compress::new(Compression::fast(), false), inflater());
            for message in messages {
                let mut packed = deflated(&mut compressor, &message);
                damage.iter().for_each(|(at, byte)| *at.get_mut(&mut packed) = *byte);
                if let Ok(bytes) = inflater.inflate(packed, longest) {
                    prop_assert!(bytes.capacity() <= longest + 1);
                }
            }
        }
    }
}
