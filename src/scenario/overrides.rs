//! What the command line and the environment put into a scenario: `--set` and `${NAME}`.

use super::{LIMITS, Secrets};
use crate::yaml::{self, Entry, Error, Node, Origin, Value};

/// The most text that the environment may add to a scenario.
const MOST_EXPANDED: usize = 4 << 20;

/// Applies `a.b=value`. A value of `null` removes the key.
pub(super) fn set(root: &mut Node, setting: &str, origin: Origin) -> Result<(), Error> {
    let fail = |message: &str| Error::new(origin, message);
    let (path, text) = (setting.split_once('='))
        .ok_or_else(|| fail("write it as key=value, as in load.players=500"))?;
    let path = path
        .trim()
        .replace("\\.", "\0")
        .replace('[', ".")
        .replace(']', "");
    let path: Vec<String> = path.split('.').map(|key| key.replace('\0', ".")).collect();
    if path.len() > LIMITS.depth || path.iter().any(String::is_empty) {
        return Err(fail("the key must be a path such as fleet.local.grace"));
    }
    let mut value = Node::plain(origin, text);
    if text.is_empty() {
        let (text, plain) = (String::new(), false);
        value.value = Value::Scalar { text, plain };
    } else if text.starts_with(['[', '{', '"', '\'']) {
        let documents = yaml::documents(text, LIMITS).map_err(|error| fail(&error.message))?;
        [value] = documents.try_into().map_err(|_| fail("give one value"))?;
        relocate(&mut value, origin);
    }
    place(root, &path, value).map_err(|message| fail(&message))
}

/// Adds to `node` whatever keys of `defaults` it lacks, at any depth.
pub(super) fn fill(node: &mut Node, defaults: &Node) {
    let Value::Map(entries) = &mut node.value else {
        return;
    };
    for default in defaults.entries() {
        match entries.iter_mut().find(|entry| entry.key == default.key) {
            Some(entry) if entry.node.is_null() => *entry = default.clone(),
            Some(entry) => fill(&mut entry.node, &default.node),
            None => entries.push(default.clone()),
        }
    }
}

pub(super) fn relocate(node: &mut Node, origin: Origin) {
    node.origin = origin;
    match &mut node.value {
        Value::Scalar { .. } => {}
        Value::List(items) => items.iter_mut().for_each(|item| relocate(item, origin)),
        Value::Map(entries) => entries.iter_mut().for_each(|entry| {
            entry.origin = origin;
            relocate(&mut entry.node, origin);
        }),
    }
}

fn place(node: &mut Node, path: &[String], value: Node) -> Result<(), String> {
    let Some((key, rest)) = path.split_first() else {
        *node = value;
        return Ok(());
    };
    let (origin, removes) = (value.origin, rest.is_empty() && value.is_null());
    let nothing = Node::plain(origin, "");
    if node.is_null() {
        node.value = match key.as_str() {
            "0" => Value::List(Vec::new()),
            _ => Value::Map(Vec::new()),
        };
    } else if let Some(name) = node.text() {
        // A bare name, as in `- rollout` or `fleet: local`, is a key with no value.
        *node = Node::plain(node.origin, "").under(name);
    }
    match &mut node.value {
        Value::Scalar { .. } => unreachable!("scalars became maps above"),
        Value::List(items) => {
            let count = items.len();
            let position =
                (key.parse().ok().filter(|&position| position <= count)).ok_or_else(|| {
                    format!("`{key}` is no position in a list of {count}, counted from 0")
                })?;
            items.extend((position == count).then_some(nothing));
            if removes {
                items.remove(position);
                return Ok(());
            }
            place(&mut items[position], rest, value)
        }
        Value::Map(entries) => {
            let found = entries.iter().position(|entry| entry.key == *key);
            if found.is_none() && value.is_null() {
                return Err(format!("the scenario has no `{key}` to remove"));
            }
            let position = found.unwrap_or_else(|| {
                let (key, node) = (key.clone(), nothing);
                entries.push(Entry { key, origin, node });
                entries.len() - 1
            });
            if removes {
                entries.remove(position);
                return Ok(());
            }
            if rest.is_empty() {
                entries[position].origin = origin;
            }
            place(&mut entries[position].node, rest, value)
        }
    }
}

/// Replaces `${NAME}` and `${NAME:-default}` in values. `$${` stands for a literal `${`.
pub(super) struct Expander<'a> {
    pub environment: &'a dyn Fn(&str) -> Option<String>,
    pub secrets: &'a mut Secrets,
    pub added: usize,
}

impl Expander<'_> {
    pub fn expand(&mut self, node: &mut Node) -> Result<(), Error> {
        match &mut node.value {
            Value::Scalar { text, plain } if text.contains("${") => {
                *text = (self.text(text)).map_err(|message| Error::new(node.origin, message))?;
                // A token of digits is still text.
                *plain = false;
                Ok(())
            }
            Value::Scalar { .. } => Ok(()),
            Value::List(items) => (items.iter_mut().enumerate())
                .try_for_each(|(at, item)| self.expand(item).map_err(|error| error.within(at))),
            Value::Map(entries) => entries.iter_mut().try_for_each(|entry| {
                (self.expand(&mut entry.node)).map_err(|error| error.within(&entry.key))
            }),
        }
    }

    fn text(&mut self, mut rest: &str) -> Result<String, String> {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            text.push_str(before);
            if before.ends_with('$') {
                text.push('{');
                rest = after;
                continue;
            }
            let (inside, after) = (after.split_once('}'))
                .ok_or("`${` is never closed; write `$${` to keep it as text")?;
            let (name, default) = match inside.split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (inside, None),
            };
            let value = (self.environment)(name);
            match (value.filter(|value| !value.is_empty()), default) {
                (Some(value), _) => {
                    self.added += value.len();
                    if self.added > MOST_EXPANDED {
                        return Err("the environment adds more than the limit of 4 MiB".into());
                    }
                    self.secrets.add(&value);
                    text.push_str(&value);
                }
                (None, Some(default)) => text.push_str(default),
                (None, None) => {
                    return Err(format!(
                        "the environment variable {name} is not set or is empty; set it, give a default with `${{{name}:-value}}`, or write `$${{{name}}}` to keep it as text"
                    ));
                }
            }
            rest = after;
        }
        Ok(text + rest)
    }
}
