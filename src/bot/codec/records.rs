//! Protocols that put several records in one WebSocket message, as SignalR does.

use prost_reflect::prost;

use crate::net::{LONGEST_DATAGRAM, Length};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Records {
    /// A message is one record.
    #[default]
    Whole,
    /// Each record ends in this byte.
    Terminated(u8),
    /// Each record follows its length, as a varint.
    Varint,
    /// A message is one record of any bytes, which TCP frames with this length or a delimiter.
    Tcp(Option<Length>),
    /// The same in a datagram.
    Udp,
}

impl Records {
    /// The longest message, where the transport carries bytes and knows no text.
    pub fn room(self) -> Option<usize> {
        match self {
            Self::Tcp(length) => Some(length.map_or(usize::MAX, Length::most)),
            Self::Udp => Some(LONGEST_DATAGRAM),
            Self::Whole | Self::Terminated(_) | Self::Varint => None,
        }
    }

    pub(super) fn wrap(&self, mut record: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Whole | Self::Tcp(_) | Self::Udp => {}
            Self::Terminated(end) => record.push(*end),
            Self::Varint => {
                let mut length = Vec::new();
                prost::encoding::encode_varint(record.len() as u64, &mut length);
                record.splice(..0, length);
            }
        }
        record
    }

    /// The records of one message. What is not a whole record comes last, as it is.
    pub fn split(self, message: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut left = Some(message);
        std::iter::from_fn(move || {
            let all = left.take()?;
            let (record, rest) = self.first(all).unwrap_or((all, &[]));
            left = (!rest.is_empty()).then_some(rest);
            Some(record)
        })
    }

    fn first(self, mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        match self {
            Self::Whole | Self::Tcp(_) | Self::Udp => None,
            Self::Terminated(end) => {
                let at = bytes.iter().position(|byte| *byte == end)?;
                Some((&bytes[..at], &bytes[at + 1..]))
            }
            Self::Varint => {
                let length = prost::decode_length_delimiter(&mut bytes).ok()?;
                bytes.split_at_checked(length)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_apart_as_they_were_put_together() {
        let sent = [b"{}".to_vec(), vec![b'x'; 300], b"1".to_vec()];
        for records in [Records::Terminated(0x1e), Records::Varint] {
            let message = sent.clone().map(|record| records.wrap(record)).concat();
            assert_eq!(records.split(&message).collect::<Vec<_>>(), sent);
        }
        assert_eq!(Records::Whole.split(b"").count(), 1);
        assert_eq!(
            Records::Varint.split(b"\x09ab").last(),
            Some(&b"\x09ab"[..])
        );
    }
}
