//! Builds the tree from the parser's events, within limits.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError};

use super::{Entry, Error, Node, Origin, Value};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How deep maps and lists may nest.
    pub depth: usize,
    /// How much anchors and aliases may copy: bytes of text, and `NODE_BYTES` for each value.
    pub copied_bytes: usize,
}

const NODE_BYTES: usize = 64;

/// A finished value, with what a copy of it costs.
#[derive(Clone)]
struct Built {
    node: Node,
    bytes: usize,
    height: usize,
}

struct Open {
    origin: Origin,
    is_map: bool,
    anchor: usize,
    children: Vec<Built>,
}

/// Every document of `text` that is not empty.
pub fn documents(text: &str, limits: Limits) -> Result<Vec<Node>, Error> {
    let mut documents = Vec::new();
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Built> = HashMap::new();
    let mut copied = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax(text, &error))?;
        let origin = Origin::Line(span.start.line());
        let mut copy = |built: &Built| {
            copied += built.bytes;
            if copied > limits.copied_bytes {
                let most = limits.copied_bytes >> 20;
                let message = format!("anchors and aliases expand past the limit of {most} MiB");
                return Err(Error::new(origin, message));
            }
            Ok(built.clone())
        };
        let too_deep = || {
            let message = format!("nested deeper than the limit of {} levels", limits.depth);
            Error::new(origin, message)
        };
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let message = format!(
                "the tag `{}` is not supported; a value that starts with `!` needs quotes",
                tag.original()
            );
            return Err(Error::new(origin, message));
        }
        let (built, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let plain = style == ScalarStyle::Plain && !is_text;
                let (bytes, height) = (NODE_BYTES + text.len(), 0);
                let text = text.into_owned();
                let value = Value::Scalar { text, plain };
                let node = Node { origin, value };
                (
                    Built {
                        node,
                        bytes,
                        height,
                    },
                    anchor,
                )
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                if open.len() >= limits.depth {
                    return Err(too_deep());
                }
                let is_map = matches!(event, Event::MappingStart(..));
                let children = Vec::new();
                open.push(Open {
                    origin,
                    is_map,
                    anchor,
                    children,
                });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(ended) = open.pop() else { continue };
                let anchor = ended.anchor;
                (ended.close()?, anchor)
            }
            Event::Alias(anchor) => {
                let built = (anchors.get(&anchor)).ok_or_else(|| {
                    Error::new(origin, "an alias cannot be inside its own anchor")
                })?;
                if open.len() + built.height > limits.depth {
                    return Err(too_deep());
                }
                (copy(built)?, 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, copy(&built)?);
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(built),
            None if built.node.is_null() => {}
            None => documents.push(built.node),
        }
    }
    Ok(documents)
}

impl Open {
    fn close(self) -> Result<Built, Error> {
        let bytes = NODE_BYTES + self.children.iter().map(|c| c.bytes).sum::<usize>();
        let height = 1 + self.children.iter().map(|c| c.height).max().unwrap_or(0);
        let children = self.children.into_iter().map(|child| child.node);
        let value = match self.is_map {
            true => Value::Map(entries(children)?),
            false => Value::List(children.collect()),
        };
        let origin = self.origin;
        let node = Node { origin, value };
        Ok(Built {
            node,
            bytes,
            height,
        })
    }
}

/// Pairs keys with values, and applies merge keys (`<<`).
fn entries(mut children: impl Iterator<Item = Node>) -> Result<Vec<Entry>, Error> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    while let (Some(Node { origin, value }), Some(mut node)) = (children.next(), children.next()) {
        let Value::Scalar { text: key, plain } = value else {
            let message = "a key must be text; a value that starts with `{` needs quotes";
            return Err(Error::new(origin, message));
        };
        if plain && key == "<<" {
            let sources = match node.value {
                Value::List(sources) => sources,
                _ => vec![node],
            };
            for source in sources {
                let Value::Map(inherited) = source.value else {
                    return Err(Error::new(origin, "`<<` takes a map or a list of maps"));
                };
                merged.extend(inherited);
            }
            continue;
        }
        if !seen.insert(key.clone()) {
            let message = format!("`{key}` is given twice; keep one");
            return Err(Error::new(origin, message));
        }
        if node.is_null() {
            // The parser places a missing value at whatever comes next.
            node.origin = origin;
        }
        entries.push(Entry { key, origin, node });
    }
    entries.extend((merged.into_iter()).filter(|entry| seen.insert(entry.key.clone())));
    Ok(entries)
}

fn syntax(text: &str, error: &ScanError) -> Error {
    let number = error.marker().line();
    let line = text.lines().nth(number.saturating_sub(1)).unwrap_or("");
    let hint = if line.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if line.starts_with("```") {
        "; remove the ``` lines around it"
    } else if text.contains('\u{a0}') {
        "; the file has non-breaking spaces, as from a web page: replace them with plain ones"
    } else if line.contains("${") {
        "; inside [ ] or { }, put quotes around \"${NAME}\""
    } else {
        ""
    };
    let message = format!("not valid YAML: {}{hint}", error.info());
    Error::new(Origin::Line(number), message)
}
