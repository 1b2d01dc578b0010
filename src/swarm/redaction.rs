//! Credentials that a server gives out during a run: tokens, tickets and cookies.
//!
//! Nothing lists them beforehand, so they are known by the name in front of them, by looking
//! random, or by having been seen in such a place earlier in the same try.

use std::sync::LazyLock;

use cookie::Cookie;
use http::HeaderMap;
use http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use regex::Regex;

use crate::bot::{Action, Input};
use crate::scenario::{CREDENTIALS, Secrets};

/// Each player remembers this many, the newest. A login and a ticket need a handful.
const KEPT: usize = 16;
/// No longer value fits in a cookie, or in a header of most servers.
const LONGEST: usize = 8192;
/// A value with no quotes may be prose, as in "token: expired". It needs this length, and a digit.
const SHORTEST_BARE: usize = 6;
/// Ten bytes in base64, and about the least that cannot be guessed.
const SHORTEST_RANDOM: usize = 14;

/// The one group that takes part in a match is the value.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    let name = format!(
        r"(?i-u:(?:{}|ticket|cookie|session|jwt|signature|credential|bearer|\bsid|\bsig)s?(?:[_-]?id)?)",
        CREDENTIALS.join("|")
    );
    let pattern = format!(
        r#"(?x)
          {name} "? \s* [:=] \s* (?: binary\( | [\[\{{] )? " ( (?: [^"\\] | \\. )* )
        | {name} \\" \s* : \s* \\" ( [^"\\]* )          # in JSON that is itself a string
        | {name} = ( [^\s&;"\\]+ )
        | :// [^/\s:@]* : ( [^/\s@"]+ ) @
        | (?: {name} "? [\s:=\x00-\x1f\x{{fffd}}]+       # with the framing of a binary message
            | (?: [?&] | \\u0026 ) [A-Za-z0-9_-]+ = )
          (?<bare> [A-Za-z_.~+/%-]* [0-9] [A-Za-z0-9_.~+/%=-]* )"#
    );
    Regex::new(&pattern).expect("the pattern is fixed")
});

/// A word, or the name of a match or a pod. Those are stored anyway, and people need them.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x)
          [A-Za-z_]{0,12} (?i-u: (?:match|room|game|pod) (?:_?id)? ) "? \s* [:=] \s* " [A-Za-z0-9_-]+ "
        | (?<word> [A-Za-z0-9_+-]+ )"#;
    Regex::new(pattern).expect("the pattern is fixed")
});

fn named(text: &str) -> impl Iterator<Item = &str> {
    NAMED.captures_iter(text).filter_map(|found| {
        let value = found.iter().skip(1).flatten().next()?.as_str();
        (found.name("bare").is_none() || value.len() >= SHORTEST_BARE).then_some(value)
    })
}

/// True of base64, hexadecimal and UUIDs, and not of numbers, camelCase or `game-server-eu-west-1`.
fn looks_random(word: &str) -> bool {
    let count = |class: fn(&u8) -> bool| word.bytes().filter(class).count();
    let (upper, lower) = (count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase));
    let has_digit = count(u8::is_ascii_digit) > 0;
    word.len() >= SHORTEST_RANDOM
        && match (upper, lower) {
            (0, 0) => false,
            // The last group of a UUID has this length.
            (0, _) | (_, 0) => has_digit && word.split(['-', '_']).any(|part| part.len() >= 12),
            _ => has_digit || upper * 4 >= word.len(),
        }
}

/// What one player has been given.
#[derive(Default)]
pub struct Redaction(Vec<Box<str>>);

impl Redaction {
    /// Learns from all but messages, which come too often to search.
    pub fn learn_from_input(&mut self, input: &Input) {
        match input {
            Input::Opened(_, headers) => self.learn_from_headers(headers),
            Input::Response(Ok(response)) => {
                self.learn_from_headers(response.headers());
                self.learn(&String::from_utf8_lossy(response.body()));
            }
            _ => {}
        }
    }

    pub fn learn_from_action(&mut self, action: &Action) {
        match action {
            Action::Connect(_, dial) => {
                self.learn_from_headers(&dial.headers);
                self.learn(&dial.url);
            }
            Action::Request(request) => self.learn_from_headers(request.headers()),
            _ => {}
        }
    }

    fn learn_from_headers(&mut self, headers: &HeaderMap) {
        for (name, value) in headers {
            let value = value.to_str().unwrap_or_default();
            let cookies = match *name {
                COOKIE => usize::MAX,
                // The pairs after the first are its attributes.
                SET_COOKIE => 1,
                _ => 0,
            };
            for cookie in Cookie::split_parse(value).take(cookies).flatten() {
                self.keep(cookie.value_trimmed());
            }
            if name == AUTHORIZATION || name.as_str().ends_with("token") {
                self.keep(value.rsplit(' ').next().unwrap_or(value));
            }
        }
    }

    /// Remembers each value that `text` names as a credential.
    pub fn learn(&mut self, text: &str) {
        named(text).for_each(|value| self.keep(value));
    }

    fn keep(&mut self, value: &str) {
        if value.len() <= LONGEST && !self.0.iter().any(|known| **known == *value) {
            self.0.push(value.into());
            self.0.drain(..self.0.len().saturating_sub(KEPT));
        }
    }

    /// `text` with the scenario's secrets masked, and the server's.
    pub fn scrub(&self, text: &str, known: &Secrets) -> String {
        let text = known.scrub(text);
        self.with_those_in(&text, known).scrub(&text)
    }

    /// The same for text whose end was cut off. Its last word goes, being too short to judge.
    pub fn scrub_cut(&self, text: &str, known: &Secrets) -> String {
        let is_word = |letter: char| letter.is_ascii_alphanumeric() || "_+-".contains(letter);
        let text = known.scrub_cut(text.trim_end_matches(is_word));
        self.with_those_in(&text, known).scrub_cut(&text) + "…"
    }

    fn with_those_in(&self, text: &str, known: &Secrets) -> Secrets {
        let mut all = Secrets::default();
        // A token may hold an account's name, which is masked in `text` already.
        (self.0.iter()).for_each(|value| all.add(&known.scrub(value)));
        let words =
            (WORD.captures_iter(text)).filter_map(|found| Some(found.name("word")?.as_str()));
        let random = words.filter(|word| looks_random(word));
        named(text).chain(random).for_each(|value| all.add(value));
        all
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    use proptest::prelude::*;

    use super::*;

    fn scrub(text: &str) -> String {
        Redaction::default().scrub(text, &Secrets::default())
    }

    #[test]
    fn a_credential_is_known_by_its_name_or_its_looks() {
        for (text, secret) in [
            (r#"200 OK {"access_token": "X","ttl":60}"#, r#"a b\"c"#),
            (r#"{"type":"auth","sessionId":"X"}"#, "swordfish"),
            (r#"{"tickets":["X"]}"#, "swordfish"),
            (r#"{"ticket":X,"seat":1}"#, "123456"),
            (r#"{"payload":"{\"token\":\"X\"}"}"#, "swordfish"),
            (r#"msgpack({ticket = binary("X")})"#, r"\xff\x01"),
            ("\u{fffd}ticket\u{fffd}X\u{fffd}seat", "t-12345"),
            ("connect ws://game/play?token=X&seat=1", "swordfish"),
            (r#"{"url":"ws://game/play?v=2\u0026t=X"}"#, "abc123"),
            ("connect ws://ann:X@game/play", "swordfish"),
            ("ws://game/play/X", "6f1c2a9e-0b7d-4c55-9a10-123456789012"),
            ("Authorization: Bearer X", "tok-123"),
            ("X.X.X", "eyJhbGciOiJIUzI1NiJ9"),
        ] {
            let masked = text.replace('X', "[secret]");
            assert_eq!(scrub(&text.replace('X', secret)), masked);
        }
    }

    #[test]
    fn what_people_need_to_read_stays() {
        for text in [
            r#"{"type":"auth","token":null,"reconnectionAllowed":true,"at":1800000000250000}"#,
            r#"{"match":"6f1c2a9e-0b7d-4c55-9a10-123456789012","processId":"kq3"}"#,
            "connect ws://game-server-eu-west-1:7777/socket.io/?EIO=4&transport=websocket",
            "invalid token: expired on session-tier-5d8f7c9b6-x2k4q",
        ] {
            assert_eq!(scrub(text), text);
        }
    }

    #[test]
    fn a_cookie_or_a_token_is_remembered_and_masked_with_no_name_or_cut_short() {
        let response = http::Response::builder().header(SET_COOKIE, "s=oatmeal; Path=/play");
        let response = response.body(r#"{"token":"ann-1 sword fish"}"#.into());
        let (mut redaction, mut known) = (Redaction::default(), Secrets::default());
        redaction.learn_from_input(&Input::Response(Ok(response.unwrap().into())));
        known.add("ann-1");
        let text = "oatmeal at /play for ann-1 sword fish";
        assert_eq!(
            redaction.scrub(text, &known),
            "[secret] at /play for [secret]"
        );
        assert_eq!(
            redaction.scrub_cut("is ann-1 sword fi", &known),
            "is [secret]…"
        );
        assert_eq!(redaction.scrub_cut("ws://a/9fA3", &known), "ws://a/…");
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn sixteen_random_bytes_are_masked_however_they_are_written(bytes in any::<[u8; 16]>()) {
            let uuid = uuid::Uuid::from_bytes(bytes);
            let forms = [uuid.to_string(), uuid.simple().to_string(), BASE64_URL_SAFE_NO_PAD.encode(bytes)];
            for token in forms {
                prop_assert_eq!(scrub(&format!("/join/{token}/0")), "/join/[secret]/0");
            }
        }
    }
}
