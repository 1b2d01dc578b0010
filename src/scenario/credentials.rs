//! Guesses which parts of a text are credentials: by the name in front of them, or by their looks.

use std::sync::LazyLock;

use regex::Regex;

/// How the name of a credential ends. The short ones must stand alone, as `bypass` is none.
const NAMES: &str = r"token|secret|passw(?:or)?d|passphrase|(?:\b|_)(?:pass|pw)|pwd|key|auth|authorization|jwt|credential|cookie|bearer";
/// A value with no quotes may be prose, as in "token: expired". It needs this length, and a digit.
const SHORTEST_BARE: usize = 6;
/// Ten bytes in base64, and about the least that cannot be guessed.
const SHORTEST_RANDOM: usize = 14;

static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?i-u:(?:{NAMES})s?)$")).expect("the pattern is fixed"));

/// Whether a variable, a key or an option of this name holds a credential.
pub(super) fn names_credential(name: &str) -> bool {
    NAME.is_match(name)
}

/// Finds the values that a text itself calls credentials, and the passwords in URLs.
pub struct NamedValues(Regex);

impl NamedValues {
    /// `more` are further names, as regular expressions.
    pub fn new(more: &[&str]) -> Self {
        let names = [&[NAMES], more].concat().join("|");
        let name = format!(r"(?i-u:(?:{names})s?(?:[_-]?id)?)");
        // The one group that takes part in a match is the value.
        let pattern = format!(
            r#"(?x)
              {name} "? \s* [:=] \s* (?: binary\( | [\[\{{] )? " ( (?: [^"\\] | \\. )* )
            | {name} '? \s* [:=] \s* ' ( [^']* )            # as Node and Python print it
            | {name} \\" \s* : \s* \\" ( [^"\\]* )          # in JSON that is itself a string
            | {name} = ( [^\s&;"\\]+ )
            | :// [^/\s:@]* : ( [^/\s"]+ ) @
            | {name} "? [\s:=]+ (?i-u: basic | bearer ) \s+ ( [A-Za-z0-9_.~+/=-]+ )
            | (?: {name} "? [\s:=\x00-\x1f\x{{fffd}}]+       # with the framing of a binary message
                | (?: [?&] | \\u0026 ) [A-Za-z0-9_-]+ = )
              (?<bare> [A-Za-z_.~+/%-]* [0-9] [A-Za-z0-9_.~+/%=-]* )"#
        );
        Self(Regex::new(&pattern).expect("the pattern is fixed"))
    }

    pub fn find<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.captures_iter(text).filter_map(|found| {
            let value = found.iter().skip(1).flatten().next()?.as_str();
            let is_prose = found.name("bare").is_some() && value.len() < SHORTEST_BARE;
            (!is_prose && !is_boolean(value)).then_some(value)
        })
    }
}

/// `REQUIRE_AUTH: true` is a setting, whatever its name.
pub(super) fn is_boolean(value: &str) -> bool {
    value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false")
}

/// The words of `text` that look like base64, hexadecimal or a UUID.
pub fn random_words(text: &str) -> impl Iterator<Item = &str> {
    let parts_words = |letter: char| !letter.is_ascii_alphanumeric() && !"_+-".contains(letter);
    text.split(parts_words).filter(|word| looks_random(word))
}

/// False for numbers, for `CaUsedAsEndEntity` and for `game-server-eu-west-1`.
fn looks_random(word: &str) -> bool {
    let count = |class: fn(&u8) -> bool| word.bytes().filter(class).count();
    let upper = count(u8::is_ascii_uppercase);
    let lower = count(u8::is_ascii_lowercase);
    let digits = count(u8::is_ascii_digit);
    if word.len() < SHORTEST_RANDOM || upper + lower == 0 {
        return false;
    }
    if upper == 0 || lower == 0 {
        // The last group of a UUID has this length.
        return digits > 0 && word.split(['-', '_']).any(|part| part.len() >= 12);
    }
    let begins_a_word = |pair: &&[u8]| pair[0].is_ascii_uppercase() && pair[1].is_ascii_lowercase();
    let words = word.as_bytes().windows(2).filter(begins_a_word).count();
    // The reasons that rustls gives are in camel case, and a few name a version of TLS.
    let is_letters = upper + lower == word.len() || word.contains("Tls1");
    let is_camel_case = is_letters && words == upper && upper * 3 <= word.len();
    !is_camel_case && (digits > 0 || upper * 4 >= word.len())
}
