//! Credentials that a server gives out during a run: tokens, tickets and cookies.
//!
//! Nothing lists them beforehand, so they are known by the name in front of them, by looking
//! random, or by having been seen in such a place earlier in the same attempt.

use std::ops::Range;
use std::sync::LazyLock;

use cookie::Cookie;
use http::HeaderMap;
use http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use regex::Regex;

use crate::bot::{Action, Input};
use crate::history::MatchId;
use crate::net::url_credentials;
use crate::scenario::{NamedValues, SecretSet, Secrets, mask, random_words};

/// Each player remembers this many, the newest. A login and a ticket need a handful.
const KEPT: usize = 16;
/// No longer value fits in a cookie, or in a header of most servers.
const LONGEST: usize = 8192;

static NAMED: LazyLock<NamedValues> =
    LazyLock::new(|| NamedValues::new(&["ticket", "session", "signature", r"\bsid", r"\bsig"]));

/// The name of a match or a pod. Those are stored anyway, and people need them. Nakama's have a dot.
static PUBLIC: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r#"(?i-u:(?:match|room|game|pod)(?:_?id)?)\\?"?\s*[:=]\s*\\?"?[A-Za-z0-9_.:-]{1,64}"#;
    Regex::new(pattern).expect("the pattern is fixed")
});

/// What one player has been given.
#[derive(Default)]
pub struct Redaction {
    issued: Vec<Box<str>>,
    /// Its match, whose id is no secret however random it looks.
    id: Option<MatchId>,
}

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
                url_credentials(&dial.url).inspect(|basic| self.keep(basic));
            }
            Action::Request(request) => {
                self.learn_from_headers(request.headers());
                url_credentials(&request.uri().to_string()).inspect(|basic| self.keep(basic));
            }
            Action::Assigned { id, .. } | Action::Started { id, .. } => self.id = Some(id.clone()),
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
        NAMED.find(text).for_each(|value| self.keep(value));
    }

    fn keep(&mut self, value: &str) {
        if value.len() <= LONGEST && !self.issued.iter().any(|known| **known == *value) {
            self.issued.push(value.into());
            self.issued.drain(..self.issued.len().saturating_sub(KEPT));
        }
    }

    /// `text` with the scenario's secrets masked, and the server's.
    pub fn scrub(&self, text: &str, secrets: &Secrets) -> String {
        self.mask(text, secrets, |set| set.find(text).collect())
    }

    /// The same for text whose end was cut off. Its last word goes, being too short to judge.
    pub fn scrub_cut(&self, text: &str, secrets: &Secrets) -> String {
        let is_word = |letter: char| letter.is_ascii_alphanumeric() || "_+-".contains(letter);
        let text = text.trim_end_matches(is_word);
        let find = |set: &SecretSet| set.find(text).chain(set.find_cut(text)).collect();
        self.mask(text, secrets, find) + "…"
    }

    fn mask(
        &self,
        text: &str,
        secrets: &Secrets,
        find: impl Fn(&SecretSet) -> Vec<Range<usize>>,
    ) -> String {
        let issued = self.issued.iter().map(|value| &**value);
        let issued = SecretSet::from_iter(issued.chain(NAMED.find(text)).chain(random_words(text)));
        let mut public = Vec::from_iter(PUBLIC.find_iter(text).map(|name| name.range()));
        public.extend(find(&self.id.iter().map(|id| id.0.as_str()).collect()));
        let mut guessed = [find(&issued), find(&secrets.possible)].concat();
        guessed.retain(|span| {
            let holds = |name: &Range<usize>| name.start <= span.start && span.end <= name.end;
            !public.iter().any(holds)
        });
        mask(text, [find(&secrets.known), guessed].concat())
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
            "invalid peer certificate: Other(OtherError(CaUsedAsEndEntity))",
            "invalid peer certificate: NotValidForName",
            "peer is incompatible: Tls12NotOffered, NoKxGroupsInCommon",
            r#"{"match_id":"6f1c2a9e-0b7d-4c55-9a10-123456789012.nakama1"}"#,
            r#"{"payload":"{\"matchId\":\"6f1c2a9e-0b7d-4c55-9a10-123456789012.\"}"}"#,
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

    #[test]
    fn the_id_of_a_players_match_stays_under_any_name() {
        let id = "6f1c2a9e-0b7d-4c55-9a10-123456789012.nakama1";
        let (mut redaction, mut secrets) = (Redaction::default(), Secrets::default());
        secrets.possible.add("nakama1");
        let text = format!("{id} ended on nakama1");
        let masked = "[secret].[secret] ended on [secret]";
        assert_eq!(redaction.scrub(&text, &secrets), masked);
        let (id, pod) = (MatchId(id.into()), None);
        redaction.learn_from_action(&Action::Assigned { id, pod });
        let masked = text.replace(" nakama1", " [secret]");
        assert_eq!(redaction.scrub(&text, &secrets), masked);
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
