//! Values that must reach no report or log.

use serde::{Deserialize, Serialize};

/// Shorter values are too common in ordinary text to hide, and too weak to be credentials.
const SHORTEST: usize = 4;
const MASK: &str = "[secret]";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets(Vec<String>);

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Secrets({})", self.0.len())
    }
}

impl Secrets {
    pub fn add(&mut self, value: &str) {
        if value.len() >= SHORTEST {
            self.0.push(value.to_owned());
        }
    }

    /// `text` with every secret masked.
    pub fn scrub(&self, text: &str) -> String {
        (self.0.iter()).fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }

    /// The same for text whose end was cut off, perhaps in the middle of a secret.
    pub fn scrub_cut(&self, text: &str) -> String {
        let mut text = self.scrub(text);
        let cut = (0..=text.len().saturating_sub(SHORTEST))
            .filter_map(|from| Some((from, text.get(from..)?)))
            .find(|(_, end)| {
                !end.is_empty() && self.0.iter().any(|secret| secret.starts_with(end))
            });
        if let Some((from, _)) = cut {
            text.replace_range(from.., MASK);
        }
        text
    }
}
