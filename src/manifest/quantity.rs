//! A Kubernetes quantity, such as `500m`, `2k` or `1Gi`.

use serde::Deserialize;

/// In thousandths, rounded up, as the HPA counts.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Quantity(pub f64);

impl TryFrom<String> for Quantity {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let thousandths = match &text[digits.len()..] {
            "n" => 1e-6,
            "u" => 1e-3,
            "m" => 1.0,
            "" => 1e3,
            "k" => 1e6,
            "M" => 1e9,
            "G" => 1e12,
            "T" => 1e15,
            "Ki" => 1e3 * 1024.0,
            "Mi" => 1e3 * 1024f64.powi(2),
            "Gi" => 1e3 * 1024f64.powi(3),
            "Ti" => 1e3 * 1024f64.powi(4),
            _ => f64::NAN,
        };
        // The small allowance keeps 1.1, which is a hair over in binary, from becoming 1101m.
        let milli = (digits.parse().unwrap_or(f64::NAN) * thousandths - 1e-6).ceil();
        match milli.is_finite() {
            true => Ok(Self(milli)),
            false => Err(format!(
                "`{text}` is not a quantity such as 700, 0.5 or 500m"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_scale_to_thousandths() {
        let read = |text: &str| Quantity::try_from(text.to_owned()).ok().map(|q| q.0);
        let texts = ["500m", "1.1", "2k", "1e3", "1Ki", "70%", "2K"];
        let milli = [
            Some(500.0),
            Some(1100.0),
            Some(2e6),
            Some(1e6),
            Some(1_024_000.0),
            None,
            None,
        ];
        assert_eq!(texts.map(read), milli);
    }
}
