//! What passed between a player and the server, for `probe`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trace {
    Sent(String),
    Received(String),
    /// The frame just traced, byte for byte, in the form of [`Trace::of_bytes`].
    Bytes(String),
    Note(String),
    /// What the bot was waiting for when it could go no further.
    Stalled(String),
}

/// Where the bytes that are not UTF-8 are put, in a range that Unicode leaves for private use.
const STRAY_BYTES: u32 = 0xf700;

impl Trace {
    /// Keeps any text among the bytes as text, so that the secrets in it can be masked.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let stray = |byte: &u8| char::from_u32(STRAY_BYTES + u32::from(*byte));
        let mut text = String::new();
        for chunk in bytes.utf8_chunks() {
            for letter in chunk.valid().chars() {
                match stray_byte(letter) {
                    Some(_) => text.extend(letter.to_string().as_bytes().iter().filter_map(stray)),
                    None => text.push(letter),
                }
            }
            text.extend(chunk.invalid().iter().filter_map(stray));
        }
        Self::Bytes(text)
    }

    /// The bytes that the text of a [`Trace::Bytes`] stands for.
    pub fn bytes(text: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        for letter in text.chars() {
            match stray_byte(letter) {
                Some(byte) => bytes.push(byte),
                None => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        bytes
    }
}

fn stray_byte(letter: char) -> Option<u8> {
    u32::from(letter).checked_sub(STRAY_BYTES)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn any_bytes_come_back_as_they_were(before: Vec<u8>, after: Vec<u8>) {
            let bytes = [before, "é\u{f7ff}".into(), after].concat();
            let Trace::Bytes(text) = Trace::of_bytes(&bytes) else { unreachable!() };
            prop_assert_eq!(Trace::bytes(&text), bytes);
        }
    }
}
