//! Numbers as people type them. A spelling that has two readings is refused.

/// Whole numbers up to here are exact as `f64`.
const EXACT: f64 = (1u64 << 53) as f64;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NumberError {
    #[error("`{0}` is not a number")]
    NotANumber(String),
    #[error("`{0}` is not a whole number")]
    NotWhole(String),
    #[error("`{0}` is too large")]
    TooLarge(String),
    #[error("`{0}` has two readings; if it is {digits}, write that", digits = .0.replace('.', ""))]
    Dots(String),
    #[error(
        "`{0}` has a comma, which has two readings; write 1.5 for a fraction and 1500 for thousands"
    )]
    Comma(String),
}

/// Reads `52000`, `52_000`, `52,000`, `52 000`, `5.2e4` or `52k`.
pub fn whole(text: &str) -> Result<i64, NumberError> {
    let text = text.trim();
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    if grouped(text, '.') {
        return Err(NumberError::Dots(text.into()));
    }
    let number = match grouped(text, ',') {
        true => fraction(&text.replace(',', ""))?,
        false => fraction(text)?,
    };
    if number.abs() > EXACT {
        return Err(NumberError::TooLarge(text.into()));
    }
    if number.fract() != 0.0 {
        return Err(NumberError::NotWhole(text.into()));
    }
    Ok(number as i64)
}

/// Reads a finite number that may have a decimal point.
pub fn fraction(text: &str) -> Result<f64, NumberError> {
    let text = text.trim();
    if text.contains(',') {
        return Err(NumberError::Comma(text.into()));
    }
    let separator = [' ', '\u{a0}', '\u{202f}', '\'']
        .into_iter()
        .find(|&s| grouped(text, s));
    let digits = text.replace(['_', separator.unwrap_or('_')], "");
    let digits = match (digits.strip_suffix(['k', 'K']), digits.strip_suffix('M')) {
        (Some(thousands), _) => format!("{thousands}e3"),
        (_, Some(millions)) => format!("{millions}e6"),
        _ => digits,
    };
    (digits.parse().ok())
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| NumberError::NotANumber(text.into()))
}

/// Whether `text` is digits in groups of three.
fn grouped(text: &str, separator: char) -> bool {
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once(separator).is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && digits(first)
            && !first.starts_with('0')
            && (rest.split(separator)).all(|group| group.len() == 3 && digits(group))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_number_agree() {
        for text in [
            "52000", "+52000", "52_000", "52,000", "52 000", "5.2e4", "52k", "52000.0",
        ] {
            assert_eq!(whole(text), Ok(52_000), "{text}");
        }
        assert_eq!(whole("1.1k"), Ok(1100));
        assert_eq!(fraction(".5"), Ok(0.5));
    }

    #[test]
    fn doubtful_spellings_are_refused() {
        for text in [
            "52.000", "5,2", "1.5", "1e30", "", "nan", "inf", "5 2", "0,500", "1m",
        ] {
            assert!(whole(text).is_err(), "{text}");
        }
        assert_eq!(fraction("1,500"), Err(NumberError::Comma("1,500".into())));
    }
}
