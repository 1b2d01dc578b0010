//! A seeded fuzzer for the tests of each parser that reads a user's or a server's text.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::repository;

/// What parsers trip over.
const PIECES: &[&str] = &[
    "0",
    "-1",
    "1e308",
    "1e-320",
    "4294967295",
    "9223372036854775807",
    "99999999999999999999",
    "NaN",
    "inf",
    ".",
    ",",
    ";",
    "%",
    "100%",
    "\"",
    "'",
    "\\",
    "\n",
    "\r",
    "\t",
    " ",
    ": ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    "#",
    "&a ",
    "*a",
    "<<: ",
    "? ",
    "|",
    "---\n",
    "!!str ",
    "~",
    "null",
    "${",
    "$${X}",
    "${X:-1}",
    "{{",
    "\u{feff}",
    "\u{85}",
    "\u{2028}",
    "é",
    "💥",
    "\u{1b}",
    "366d",
    "1ns",
    "9999-12-31T23:59:59Z",
    "-009999-01-02T02:00:00Z",
    "/0",
    "*/",
    "31 2",
    " or ",
    " unless ",
    " by (pod) ",
    "=~",
];

/// Calls `check` with changed copies of `samples`. `FUZZ_CASES` and `FUZZ_SEED` make it go further.
pub fn fuzz(samples: &[String], cases: u64, check: impl Fn(&str)) {
    let mut rng = StdRng::seed_from_u64(setting("FUZZ_SEED").unwrap_or(1));
    for _ in 0..setting("FUZZ_CASES").unwrap_or(cases) {
        let mut text = samples.choose(&mut rng).unwrap().clone();
        for _ in 0..rng.random_range(1..4) {
            let span = |rng: &mut StdRng, text: &str| {
                let from = text.floor_char_boundary(rng.random_range(0..=text.len()));
                from..text.floor_char_boundary(from + rng.random_range(0..12))
            };
            let (mut range, other) = (span(&mut rng, &text), samples.choose(&mut rng).unwrap());
            let mut piece = *PIECES.choose(&mut rng).unwrap();
            match (
                rng.random_range(0..6),
                text[range.start..].find(|c: char| c.is_ascii_digit()),
            ) {
                (0, _) => piece = "",
                (1, _) => piece = &other[span(&mut rng, other)],
                (2, _) => range.end = range.start,
                // A changed number leaves the rest readable, and so reaches the deepest code.
                (3.., Some(offset)) => {
                    let from = range.start + offset;
                    range = from..text[from..]
                        .find(|c: char| !c.is_ascii_digit())
                        .map_or(text.len(), |end| from + end);
                    piece = PIECES[..9].choose(&mut rng).unwrap();
                }
                _ => {}
            }
            text.replace_range(range, piece);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&text)));
        assert!(outcome.is_ok(), "on the input {text:?}");
    }
}

pub fn files(folder: &str, extension: &str) -> Vec<String> {
    let mut paths: Vec<_> = std::fs::read_dir(repository(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    paths
        .iter()
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect()
}

pub fn owned(samples: &[&str]) -> Vec<String> {
    samples.iter().map(|&sample| sample.to_owned()).collect()
}

/// For a property test of a parser of bytes, which `FUZZ_CASES` and `FUZZ_SEED` steer likewise.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let mut config = crate::seeded(setting("FUZZ_CASES").map_or(cases, |cases| cases as u32));
    if let Some(seed) = setting("FUZZ_SEED") {
        config.rng_seed = proptest::test_runner::RngSeed::Fixed(seed);
    }
    config
}

fn setting(name: &str) -> Option<u64> {
    let number = std::env::var(name).ok()?;
    Some(number.parse().unwrap())
}
