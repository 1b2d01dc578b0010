//! Text files as editors save them.

use std::io::{self, Read};

/// Reads UTF-8, or UTF-16 with a byte-order mark, and gives it with no mark and `\n` line ends.
pub fn read_text(source: impl Read, most_bytes: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(most_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > most_bytes {
        let message = format!("it is larger than the limit of {} MiB", most_bytes >> 20);
        return Err(io::Error::other(message));
    }
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok().filter(|_| odd.is_empty())
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text = (text.filter(|text| !text.contains('\0')))
        .ok_or_else(|| io::Error::other("its encoding is not UTF-8; save it as UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// One line for a terminal: control and invisible characters are spelled out, and the middle of
/// a long text is left out.
pub fn printable(text: &str) -> String {
    const END: usize = 400;
    let length = text.chars().count();
    let mut line = String::new();
    for (at, c) in text.chars().enumerate() {
        if at >= END && at + END < length {
            line.extend((at == END).then_some('…'));
        } else if matches!(c, '"' | '\'' | '\\') {
            line.push(c);
        } else {
            line.extend(c.escape_debug());
        }
    }
    line
}
