//! Which of a probe's frames are shown, and how.

use crate::history::{PlayerId, Trace};
use crate::text::counted;

/// Enough for a header and the first fields, and little enough to scroll past.
const MOST_BYTES: usize = 512;
const BYTES_A_ROW: usize = 16;

#[derive(Default)]
pub struct FrameView {
    all_seats: bool,
    hex: bool,
    /// A frame that holds any of these is left out.
    hide: Vec<String>,
    hidden: u64,
    last_was_shown: bool,
}

impl FrameView {
    pub fn new(all_seats: bool, hex: bool, hide: Vec<String>) -> Self {
        Self {
            all_seats,
            hex,
            hide,
            ..Self::default()
        }
    }

    pub fn shows_seat(&self, player: PlayerId) -> bool {
        self.all_seats || player.0 == 0
    }

    pub fn shows_frame(&mut self, player: PlayerId, text: &str) -> bool {
        let is_hidden =
            self.shows_seat(player) && self.hide.iter().any(|noise| text.contains(noise));
        self.hidden += u64::from(is_hidden);
        self.last_was_shown = self.shows_seat(player) && !is_hidden;
        self.last_was_shown
    }

    /// The rows that go beneath the last frame, if any do.
    pub fn dump(&self, traced: &str) -> Option<String> {
        if !self.hex || !self.last_was_shown || traced.is_empty() {
            return None;
        }
        let bytes = Trace::bytes(traced);
        let (shown, rest) = bytes.split_at(bytes.len().min(MOST_BYTES));
        let row = |(n, bytes): (usize, &[u8])| {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
            let letter = |&byte: &u8| {
                if matches!(byte, b' '..=b'~') {
                    char::from(byte)
                } else {
                    '.'
                }
            };
            let letters: String = bytes.iter().map(letter).collect();
            format!("{:20}{:04x}  {hex:48} {letters}", "", n * BYTES_A_ROW)
        };
        let mut rows: Vec<_> = shown.chunks(BYTES_A_ROW).enumerate().map(row).collect();
        if !rest.is_empty() {
            rows.push(format!(
                "{:20}and {}",
                "",
                counted(rest.len() as u64, "more byte")
            ));
        }
        Some(rows.join("\n"))
    }

    pub fn footnote(&self) -> Option<String> {
        (!self.hide.is_empty())
            .then(|| format!("--hide left out {}.", counted(self.hidden, "frame")))
    }
}
