//! The column of players of a load curve. One decimal mark must fit the whole column.

use super::{Cell, Error};
use crate::yaml::fraction;

/// The digits with their marks, and the factor of a suffix such as Grafana's `K` or `Mil`.
fn split_suffix(cell: &str) -> (&str, f64) {
    let digits = cell.trim_end_matches(char::is_alphabetic);
    match &cell[digits.len()..] {
        "k" | "K" => (digits.trim_end(), 1e3),
        "M" | "Mil" => (digits.trim_end(), 1e6),
        _ => (cell, 1.0),
    }
}

pub fn looks_numeric(cell: &str) -> bool {
    let digits = split_suffix(cell).0;
    let is_date = digits.split('.').count() == 3
        && digits.split('.').skip(1).any(|part| part.len() != 3)
        && !digits.contains(',');
    !is_date && fraction(&digits.replace(['.', ',', ' ', '\u{a0}', '\u{202f}', '\''], "")).is_ok()
}

/// Reads the column with one decimal mark throughout: the one that its own cells give away.
pub fn read(cells: &[Cell]) -> Result<Vec<f64>, Error> {
    let read = |cell: &str, decimal: char, group: char| {
        let (digits, factor) = split_suffix(cell);
        let (whole, part) = digits.split_once(decimal).unwrap_or((digits, ""));
        let mut groups = whole.split([group, ' ', '\u{a0}', '\u{202f}', '\'']);
        let first = groups.next()?;
        let in_threes = groups.all(|digits| {
            digits.len() == 3
                && digits.bytes().all(|byte| byte.is_ascii_digit())
                && (1..=3).contains(&first.len())
                && first != "0"
        });
        let whole: String = whole
            .chars()
            .filter(|&c| c.is_ascii_alphanumeric() || c == '-')
            .collect();
        let number: f64 = if part.is_empty() {
            whole
        } else {
            format!("{whole}.{part}")
        }
        .parse()
        .ok()?;
        (in_threes && number.is_finite() && number >= 0.0).then_some(number * factor)
    };
    let all = |decimal, group| -> Result<Vec<f64>, Cell> {
        cells
            .iter()
            .map(|cell| read(cell.1, decimal, group).ok_or(*cell))
            .collect()
    };
    match (all('.', ','), all(',', '.')) {
        (Ok(point), Ok(comma)) => {
            // Players are whole, so 52,000 is thousands. But 52.125 may be an average.
            let doubtful = cells
                .iter()
                .zip(point.iter().zip(&comma))
                .find(|(_, (a, b))| a < b);
            match doubtful.filter(|(cell, _)| split_suffix(cell.1).1 == 1.0) {
                Some(((line, cell), _)) => Err((
                    Some(*line),
                    format!(
                        "`{cell}` has two readings; export the counts with no thousands separator"
                    ),
                )),
                None => Ok(point),
            }
        }
        (Ok(counts), _) | (_, Ok(counts)) => Ok(counts),
        (Err(first), Err(second)) => {
            let (line, cell) = first.max(second);
            Err((Some(line), format!("`{cell}` is not a number of players")))
        }
    }
}
