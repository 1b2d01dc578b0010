//! Values that must reach no report or log.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use super::credentials::NamedValues;

/// Shorter values are too common in ordinary text to hide, and too weak to be credentials.
pub(super) const SHORTEST: usize = 4;
pub(super) const MASK: &str = "[secret]";

pub(super) static NAMED: LazyLock<NamedValues> = LazyLock::new(|| NamedValues::new(&[]));

/// What a scenario must keep to itself. Clones share the values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Secrets {
    /// Credentials, which are masked everywhere.
    pub known: SecretSet,
    /// Other values that the scenario hands to a server or a script. One may as well be the name of
    /// a node or a region, so they are masked only in what servers and commands write.
    pub possible: SecretSet,
}

impl Secrets {
    /// Adds a credential.
    pub fn add(&mut self, value: &str) {
        self.known.add(value);
    }

    /// Masks text of our own: an error, a label, an id.
    pub fn scrub(&self, text: &str) -> String {
        mask(text, self.known.find(text))
    }

    /// Masks what a server or a command wrote, which may hold credentials that no scenario lists.
    pub fn scrub_output(&self, text: &str) -> String {
        mask(text, self.find_in_output(text))
    }

    /// The same for output whose end was cut off, perhaps in the middle of a secret.
    pub fn scrub_cut(&self, text: &str) -> String {
        let cut = [&self.known, &self.possible].map(|set| set.find_cut(text));
        let spans = self.find_in_output(text).into_iter();
        mask(text, spans.chain(cut.into_iter().flatten()))
    }

    fn find_in_output(&self, text: &str) -> Vec<Range<usize>> {
        let parts_base64 = |letter: char| !letter.is_ascii_alphanumeric() && !"+/".contains(letter);
        // As part of a longer text, such as `name:password`, a secret has other letters in base64.
        let encoded = text.split(parts_base64).filter(|word| {
            let decoded = BASE64_STANDARD_NO_PAD.decode(word).unwrap_or_default();
            str::from_utf8(&decoded).is_ok_and(|text| self.known.find(text).next().is_some())
        });
        let found = SecretSet::from_iter(NAMED.find(text).chain(encoded));
        let sets = [&self.known, &self.possible, &found];
        sets.iter().flat_map(|set| set.find(text)).collect()
    }
}

/// `text` with these parts masked. Parts that overlap share one mask.
pub fn mask(text: &str, spans: impl IntoIterator<Item = Range<usize>>) -> String {
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|span| span.start);
    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for span in spans {
        if span.start >= done {
            masked.extend([&text[done..span.start], MASK]);
        }
        done = done.max(span.end);
    }
    masked + &text[done..]
}

/// Sorted, so that a search is as quick with a credentials file of a million cells as with one token.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SecretSet(Arc<BTreeSet<String>>);

impl std::fmt::Debug for SecretSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SecretSet({})", self.0.len())
    }
}

impl<'a> FromIterator<&'a str> for SecretSet {
    fn from_iter<I: IntoIterator<Item = &'a str>>(values: I) -> Self {
        let mut set = Self::default();
        values.into_iter().for_each(|value| set.add(value));
        set
    }
}

impl SecretSet {
    /// Adds `value`, also as it looks in a URL, in JSON, in base64 and among escaped bytes.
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

    /// Where the values are in `text`.
    pub fn find(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let searched = if self.0.is_empty() { "" } else { text };
        let starts = searched.char_indices();
        starts.filter_map(|(at, _)| Some(at..at + self.longest_at(&text[at..])?))
    }

    /// The end of `text`, if it is the beginning of a value.
    pub fn find_cut(&self, text: &str) -> Option<Range<usize>> {
        text.char_indices().find_map(|(at, _)| {
            let end = &text[at..];
            let later = (Bound::Excluded(end), Bound::Unbounded);
            let value = self.0.range::<str, _>(later).next()?;
            (end.len() >= SHORTEST && value.starts_with(end)).then_some(at..text.len())
        })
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

    #[test]
    fn a_password_is_masked_wherever_it_falls_in_base64() {
        let secrets = secrets(&["hunter2"]);
        for name in ["a", "an", "ann"] {
            let pair = base64::prelude::BASE64_STANDARD.encode(format!("{name}:hunter2"));
            let masked = secrets.scrub_output(&format!("login {pair}"));
            assert_eq!(masked.trim_end_matches('='), "login [secret]");
        }
    }

    #[test]
    fn output_loses_credentials_that_no_scenario_lists() {
        for line in [
            "cannot reach postgres://app:X@db/game",
            "HOME=/ DB_PASS=X",
            "{ password: 'X', port: 5432 }",
            "Authorization: Basic X",
            r#"{"authorization":"X"}"#,
            "GET /play?jwt=X&seat=1",
        ] {
            let masked = Secrets::default().scrub_output(&line.replace('X', "swordfish"));
            assert_eq!(masked, line.replace('X', MASK));
        }
        for line in [
            "sessions=1200 bypass=always require_auth=true",
            "Basic authentication failed: password rejected for ws://game:7777/play",
            r#"{"event":"match_started","match":"6f1c2a9e-0b7d-4c55-9a10-123456789012"}"#,
        ] {
            assert_eq!(Secrets::default().scrub_output(line), line);
        }
    }
}
