//! Writes a tree as block YAML that reads back the same.

use std::fmt::{self, Write};

use super::{Node, Value};

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

impl Node {
    /// The first line continues the current one, and the rest are indented by `indent`.
    fn write(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        match &self.value {
            _ if self.is_null() => return writeln!(f, "null"),
            Value::Scalar { text, plain } => return writeln!(f, "{}", Scalar(text, *plain)),
            Value::List(items) if items.is_empty() => return writeln!(f, "[]"),
            Value::Map(entries) if entries.is_empty() => return writeln!(f, "{{}}"),
            _ => {}
        }
        let margin = |position: usize| " ".repeat(if position == 0 { 0 } else { indent });
        for (position, item) in self.items().iter().enumerate() {
            write!(f, "{}- ", margin(position))?;
            item.write(f, indent + 2)?;
        }
        for (position, entry) in self.entries().iter().enumerate() {
            write!(f, "{}{}:", margin(position), Scalar(&entry.key, true))?;
            match entry.node.items().is_empty() && entry.node.entries().is_empty() {
                true => f.write_char(' ')?,
                false => write!(f, "\n{}", " ".repeat(indent + 2))?,
            }
            entry.node.write(f, indent + 2)?;
        }
        Ok(())
    }
}

struct Scalar<'a>(&'a str, bool);

impl fmt::Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(text, plain) = *self;
        let harmless = |c: char| c.is_ascii_alphanumeric() || "._+-/%:".contains(c);
        let bare = text.chars().all(harmless)
            && text.contains(|c: char| c.is_ascii_alphanumeric())
            && !text.starts_with(['%', ':'])
            && !text.ends_with(':');
        if plain && bare {
            return f.write_str(text);
        }
        f.write_char('"')?;
        for c in text.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                '\n' => f.write_str("\\n")?,
                '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                    write!(f, "\\u{:04x}", c as u32)?
                }
                _ if c.is_control() => write!(f, "\\u{:04x}", c as u32)?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}
