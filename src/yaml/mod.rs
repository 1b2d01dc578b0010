//! YAML as a tree that remembers its lines, for scenarios and manifests.
//!
//! A scalar stays text until a type asks for it, so `1.10` is never rounded on its way to a
//! string, and a number may be written as people type it.

mod decode;
mod number;
mod parse;
mod text;
mod write;

use std::fmt;

pub use number::{NumberError, fraction, whole};
pub use parse::{Limits, documents};
pub use text::{printable, read_text};

/// Where a value was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Counted from 1.
    Line(usize),
    /// The override at this position on the command line.
    Override(usize),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub origin: Origin,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// `plain` if it had no quotes, so that it may be a null, a boolean or a number.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    /// In the order written, with no key twice.
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub origin: Origin,
    pub node: Node,
}

impl Node {
    pub fn plain(origin: Origin, text: &str) -> Self {
        let (text, plain) = (text.to_owned(), true);
        let value = Value::Scalar { text, plain };
        Self { origin, value }
    }

    /// A map of one entry.
    pub fn under(self, key: &str) -> Self {
        let (key, origin, node) = (key.to_owned(), self.origin, self);
        let value = Value::Map(vec![Entry { key, origin, node }]);
        Self { origin, value }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true }
            if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"))
    }

    /// The text of a scalar that is not null.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// Empty unless this is a list.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// Empty unless this is a map.
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The value at a dotted path of keys and list positions, unless it is absent or null.
    pub fn get(&self, path: &str) -> Option<&Node> {
        let found = (path.split('.')).try_fold(self, |node, part| Some(node.child(part)?.1));
        found.filter(|node| !node.is_null())
    }

    /// Where the last key of `path` is written or, if it is absent, the nearest one above it.
    pub fn locate(&self, path: &str) -> Origin {
        let mut here = (self.origin, self);
        for part in path.split('.') {
            match here.1.child(part) {
                Some(child) => here = child,
                None => break,
            }
        }
        here.0
    }

    fn child(&self, part: &str) -> Option<(Origin, &Node)> {
        if let Value::List(items) = &self.value {
            let item = items.get(part.parse::<usize>().ok()?)?;
            return Some((item.origin, item));
        }
        let entry = self.entries().iter().find(|entry| entry.key == part)?;
        Some((entry.origin, &entry.node))
    }

    /// An error about the value at `path`.
    pub fn error(&self, path: &str, message: impl fmt::Display) -> Error {
        Error::new(self.locate(path), message).within(path)
    }
}

/// What is wrong, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub origin: Option<Origin>,
    /// Dotted keys from the top of the document.
    pub path: String,
    pub message: String,
}

impl Error {
    pub fn new(origin: Origin, message: impl fmt::Display) -> Self {
        <Self as serde::de::Error>::custom(message).or_at(origin)
    }

    /// Puts `parent` before the path.
    pub fn within(mut self, parent: impl fmt::Display) -> Self {
        let path = format!("{parent}.{}", self.path);
        self.path = path.trim_matches('.').to_owned();
        self
    }

    fn or_at(mut self, origin: Origin) -> Self {
        self.origin.get_or_insert(origin);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Says that `word` is not a known `kind`, and offers the nearest of `known`.
pub fn unknown(kind: &str, word: &str, known: &[impl AsRef<str>]) -> String {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let typed: String = word.to_lowercase().chars().take(64).collect();
    let nearest = (known.iter())
        .map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, name)) if likeness > 0.8 => {
            format!("unknown {kind} `{word}`; did you mean `{name}`?")
        }
        _ => format!("unknown {kind} `{word}`; use one of {}", known.join(", ")),
    }
}
