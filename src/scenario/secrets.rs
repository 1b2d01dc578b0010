//! Values that must reach no report or log.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

/// Shorter values are too common in ordinary text to hide, and too weak to be credentials.
const SHORTEST: usize = 4;
const MASK: &str = "[secret]";

/// Sorted, so that masking is as quick with a credentials file of a million cells as with one token.
/// Clones share the values.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets(Arc<BTreeSet<String>>);

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Secrets({})", self.0.len())
    }
}

impl Secrets {
    /// Hides `value`, also as it looks in a URL, in JSON, in base64 and among escaped bytes.
    pub fn add(&mut self, value: &str) {
        if value.len() < SHORTEST {
            return;
        }
        // Logs are masked a line at a time, and a token read from a file often ends in a break.
        if value.contains('\n') {
            value.lines().for_each(|line| self.add(line.trim()));
        }
        let in_query: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
        let in_json = serde_json::Value::from(value).to_string();
        Arc::make_mut(&mut self.0).extend([
            value.to_owned(),
            in_query.replace('+', "%20"),
            in_query,
            in_json[1..in_json.len() - 1].to_owned(),
            value.as_bytes().escape_ascii().to_string(),
            BASE64_STANDARD_NO_PAD.encode(value),
        ]);
    }

    /// `text` with every secret masked. Secrets that overlap share one mask.
    pub fn scrub(&self, text: &str) -> String {
        let mut scrubbed = String::with_capacity(text.len());
        let mut masked_to = 0;
        for (at, letter) in text.char_indices() {
            match self.longest_at(&text[at..]) {
                Some(length) => {
                    scrubbed.push_str(if at >= masked_to { MASK } else { "" });
                    masked_to = masked_to.max(at + length);
                }
                None if at >= masked_to => scrubbed.push(letter),
                None => {}
            }
        }
        scrubbed
    }

    /// The same for text whose end was cut off, perhaps in the middle of a secret.
    pub fn scrub_cut(&self, text: &str) -> String {
        // Completed, it is masked together with any secret that it overlaps.
        let completed = text.char_indices().find_map(|(at, _)| {
            let (before, end) = text.split_at(at);
            let later = (Bound::Excluded(end), Bound::Unbounded);
            let secret = self.0.range::<str, _>(later).next()?;
            (end.len() >= SHORTEST && secret.starts_with(end)).then(|| [before, secret].concat())
        });
        self.scrub(completed.as_deref().unwrap_or(text))
    }

    /// The length of the longest secret that `text` begins with.
    fn longest_at(&self, mut text: &str) -> Option<usize> {
        while text.len() >= SHORTEST {
            let up_to = (Bound::Unbounded, Bound::Included(text));
            let nearest = self.0.range::<str, _>(up_to).next_back()?;
            if text.starts_with(nearest.as_str()) {
                return Some(nearest.len());
            }
            // Any secret that fits is a beginning that the two share.
            let shared = nearest
                .bytes()
                .zip(text.bytes())
                .take_while(|(a, b)| a == b);
            text = &text[..text.floor_char_boundary(shared.count())];
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(values: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        values.iter().for_each(|value| secrets.add(value));
        secrets
    }

    #[test]
    fn no_part_of_a_secret_survives_beside_another() {
        let secrets = secrets(&["pass", "password1", "passage", "word1-é", "no"]);
        assert_eq!(secrets.scrub("a password1-é, no"), "a [secret], no");
        assert_eq!(secrets.scrub("passé passed"), "[secret]é [secret]ed");
    }

    #[test]
    fn a_secret_is_masked_in_its_encoded_forms() {
        let secrets = secrets(&["a b/\"c"]);
        let text = r#"?t=a+b%2F%22c a%20b%2F%22c {"t":"a b/\"c"} YSBiLyJj"#;
        let masked = r#"?t=[secret] [secret] {"t":"[secret]"} [secret]"#;
        assert_eq!(secrets.scrub(text), masked);
    }

    #[test]
    fn each_line_of_a_secret_is_masked_alone() {
        let secrets = secrets(&["hunter2\n", "MIIEv\r\nAQAB="]);
        assert_eq!(secrets.scrub("hunter2, AQAB="), "[secret], [secret]");
    }

    #[test]
    fn a_secret_that_was_cut_short_is_masked() {
        let secrets = secrets(&["hunter", "hunter2hunter2"]);
        assert_eq!(
            secrets.scrub_cut("hunter: hunter2hun"),
            "[secret]: [secret]"
        );
        assert_eq!(secrets.scrub_cut("a hut"), "a hut");
    }
}
