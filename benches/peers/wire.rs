//! Just enough WebSocket for short frames, so that the server and the baseline cost next to nothing.

use std::io::{ErrorKind, Read};

use mio::net::TcpStream;

pub const TEXT: u8 = 1;
pub const CLOSE: u8 = 8;
pub const PING: u8 = 9;
pub const PONG: u8 = 10;

/// Appends a frame. A client's is masked, with a key of zeros.
pub fn put_frame(out: &mut Vec<u8>, opcode: u8, masked: bool, parts: &[&[u8]]) {
    let (length, mask) = (parts.iter().map(|p| p.len()).sum(), u8::from(masked) << 7);
    match length {
        0..126 => out.extend([0x80 | opcode, mask | length as u8]),
        _ => out.extend([0x80 | opcode, mask | 126, (length >> 8) as u8, length as u8]),
    }
    out.resize(out.len() + 4 * usize::from(masked), 0);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// The first whole frame in `bytes`: its opcode, its unmasked payload, and its length on the wire.
pub fn take_frame(bytes: &mut [u8]) -> Option<(u8, &[u8], usize)> {
    let (first, second) = (*bytes.first()?, *bytes.get(1)?);
    let (length, mut start): (usize, usize) = match second & 0x7f {
        126 => (
            u16::from_be_bytes([*bytes.get(2)?, *bytes.get(3)?]).into(),
            4,
        ),
        short => (short.into(), 2),
    };
    if second & 0x80 != 0 {
        let key: [u8; 4] = bytes.get(start..start + 4)?.try_into().ok()?;
        start += 4;
        let payload = bytes.get_mut(start..start + length)?.iter_mut();
        payload
            .zip(key.iter().cycle())
            .for_each(|(byte, key)| *byte ^= key);
    }
    let payload = bytes.get(start..start + length)?;
    Some((first & 0x0f, payload, start + length))
}

/// The digits of a JSON object's `seq`.
pub fn seq(json: &[u8]) -> Option<&[u8]> {
    let rest = &json[find(json, b"\"seq\":")? + 6..];
    rest.split(|byte| !byte.is_ascii_digit()).next()
}

pub fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

/// Adds what a socket has to `unread`, in one call if it fits `scratch`. False if it has ended.
pub fn receive(stream: &mut TcpStream, scratch: &mut [u8], unread: &mut Vec<u8>) -> bool {
    loop {
        match stream.read(scratch) {
            Ok(0) => return false,
            Ok(count) => {
                unread.extend_from_slice(&scratch[..count]);
                if count < scratch.len() {
                    return true;
                }
            }
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
    }
}
