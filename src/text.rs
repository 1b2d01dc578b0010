//! Text and numbers as the reports show them.

use indicatif::HumanCount;

/// Long enough for any sentence of ours with a close reason in it.
const LONGEST: usize = 600;

/// One line of at most 600 characters, in which anything that could steer a terminal, reorder
/// text or break XML is spelled out, as in `\u{1b}`.
pub fn plain(text: &str) -> String {
    spelled_out(&clip(text, LONGEST))
}

/// The same for text of any length that keeps its line breaks.
pub fn plain_lines(text: &str) -> String {
    text.lines().map(|line| spelled_out(line) + "\n").collect()
}

pub fn spelled_out(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let steers = matches!(
            c,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}'
        );
        if steers || c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// At most `most` characters, the last an ellipsis if any were dropped.
pub fn clip(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

pub fn count(n: u64) -> String {
    HumanCount(n).to_string()
}

/// As in "1 match" and "1,200 matches".
pub fn counted(n: u64, noun: &str) -> String {
    let ending = match n {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(n))
}

/// Three significant digits, or a whole number if it has more.
pub fn number(value: f64) -> String {
    match value.abs() {
        100.0.. => format!(
            "{}{}",
            if value < 0.0 { "-" } else { "" },
            count(value.abs().round() as u64)
        ),
        10.0.. => decimals(value, 1),
        1.0.. => decimals(value, 2),
        _ => decimals(value, 3),
    }
}

fn decimals(value: f64, places: i32) -> String {
    let scale = 10f64.powi(places);
    // Adding zero turns a negative zero into a plain one.
    ((value * scale).round() / scale + 0.0).to_string()
}

pub fn millis(ms: f64) -> String {
    match ms {
        1000.0.. => format!("{} s", number(ms / 1e3)),
        _ => format!("{} ms", number(ms)),
    }
}

/// In powers of 1,000, as networks are rated.
pub fn bytes(bytes: f64) -> String {
    match bytes {
        999_500_000.0.. => format!("{} GB", number(bytes / 1e9)),
        999_500.0.. => format!("{} MB", number(bytes / 1e6)),
        999.5.. => format!("{} kB", number(bytes / 1e3)),
        _ => format!("{} B", bytes.round()),
    }
}

pub fn byte_rate(bytes_per_s: f64) -> String {
    bytes(bytes_per_s) + "/s"
}

pub fn seconds(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        3600.. => format!("{} h {:02} min", whole / 3600, whole / 60 % 60),
        120.. => format!("{} min {:02} s", whole / 60, whole % 60),
        _ => format!("{} s", decimals(seconds, 1)),
    }
}

/// Rounded down, so that only a whole reads as 100%.
pub fn percent(percent: f64) -> String {
    // The nudge keeps 99.98, which is 99.97999... in binary, from losing a digit.
    let thousandths = (percent * 1e3 + 1e-7).floor();
    format!("{}%", thousandths / 1e3)
}

/// A dash stands for a figure that was not measured.
pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "–".to_owned(), show)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_as_people_write_them() {
        assert_eq!(
            [0.0004, 0.412, 2.1, 14.04, 1234.5, -250.0].map(number),
            ["0", "0.412", "2.1", "14", "1,235", "-250"]
        );
        assert_eq!([0.3, 1812.0].map(millis), ["0.3 ms", "1.81 s"]);
        assert_eq!([12.4, 999.7, 2.5e6].map(bytes), ["12 B", "1 kB", "2.5 MB"]);
        assert_eq!(
            [9.84, 125.0, 21_600.0].map(seconds),
            ["9.8 s", "2 min 05 s", "6 h 00 min"]
        );
        assert_eq!(
            [100.0, 99.99999, 99.98].map(percent),
            ["100%", "99.999%", "99.98%"]
        );
        assert_eq!(
            [1, 1200].map(|n| counted(n, "match")),
            ["1 match", "1,200 matches"]
        );
    }

    #[test]
    fn control_characters_are_spelled_out_and_long_text_is_cut() {
        assert_eq!(
            plain("é\x1b[2J\u{9b}\r\n\u{202e}"),
            r"é\u{1b}[2J\u{9b}\r\n\u{202e}"
        );
        assert_eq!(plain(&"é".repeat(5000)).chars().count(), LONGEST);
    }
}
