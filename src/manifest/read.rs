//! From files, folders and text to [`Document`]s.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Document, Error, Kind, line_of, locate};
use crate::yaml::{self, Limits, Node, Origin};

/// The largest file of manifests. Charts that carry their CRDs render to a few MiB.
pub const MOST_BYTES: usize = 32 << 20;
/// The schemas in CRDs nest deeply.
const LIMITS: Limits = Limits {
    depth: 128,
    copied_bytes: 32 << 20,
};

/// The objects of the file or the folder at `path`, which starts from `base`. In a folder, hidden
/// entries and links to folders are passed over, and so is YAML that is no manifest.
pub fn read_path(base: &Path, path: &Path) -> Result<Vec<Document>, Error> {
    let unreadable = |path: &Path, why| Error(format!("cannot read {}: {why}", path.display()));
    let text_of = |path: &Path| {
        let text = File::open(base.join(path)).and_then(|file| yaml::read_text(file, MOST_BYTES));
        text.map_err(|why| unreadable(path, why))
    };
    if !base.join(path).is_dir() {
        return documents(&path.to_string_lossy(), &text_of(path)?);
    }
    let entries = fs::read_dir(base.join(path)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|why| unreadable(path, why))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut found = Vec::new();
    for entry in entries {
        let path = path.join(entry.file_name());
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_known = matches!(extension.to_str(), Some("yaml" | "yml" | "json"));
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(read_path(base, &path)?);
        } else if is_known && entry.path().is_file() {
            let text = text_of(&path)?;
            if text.contains("apiVersion") {
                found.extend(documents(&path.to_string_lossy(), &text)?);
            }
        }
    }
    Ok(found)
}

/// The objects in `text`, those inside `List`s included.
pub fn documents(file: &str, text: &str) -> Result<Vec<Document>, Error> {
    // What a failed `helm template` leaves in a pipe must not pass.
    if text.trim().is_empty() {
        return Err(Error(format!("{file} is empty")));
    }
    let unrendered = |line: usize| {
        Error(format!(
            "{file}:{line}: this is a template; render it first, as in `helm template CHART | drainproof lint -`"
        ))
    };
    let mut nodes = yaml::documents(text, LIMITS).map_err(|error| {
        let is_template = |line: &str| line.contains("{{") && !line.trim_start().starts_with('#');
        // A ConfigMap may hold templates of its own, far from an ordinary mistake.
        let near = |at: usize| at.abs_diff(line_of(&error)) <= 2;
        let mut lines = (1..).zip(text.lines());
        match lines.find(|&(at, line)| is_template(line) && (near(at) || is_helm(line))) {
            Some((at, _)) => unrendered(at),
            None => locate(file, &error),
        }
    })?;
    nodes.reverse();
    let (file, mut documents) = (Arc::<str>::from(file), Vec::new());
    while let Some(node) = nodes.pop() {
        let kind = node.get("kind").and_then(Node::text).unwrap_or("");
        if let Some(items) = node.get("items").filter(|_| kind.ends_with("List")) {
            nodes.extend(items.items().iter().rev().cloned());
        } else if !kind.is_empty() {
            let kind = Kind::of(&node).map_err(|error| locate(&file, &error))?;
            let mut paths = match kind {
                Kind::Other => pod_paths(&node),
                Kind::Fleet => vec!["spec.template.spec.template.spec".into()],
                _ if kind.is_autoscaler() => vec![String::new()],
                _ => vec!["spec.template.spec".into()],
            };
            if paths.is_empty() {
                paths.push(String::new());
            } else if let Some(Origin::Line(line)) = find_helm(&node) {
                return Err(unrendered(line));
            }
            let node = Arc::new(node);
            documents.extend(paths.into_iter().map(|pod_path| Document {
                file: file.clone(),
                kind,
                node: node.clone(),
                pod_path,
            }));
        }
    }
    Ok(documents)
}

/// The paths, below `node`, of each `spec` that lists containers.
fn pod_paths(node: &Node) -> Vec<String> {
    let entries = node.entries().iter().map(|it| (it.key.clone(), &it.node));
    let items = (0..).map(|at: usize| at.to_string()).zip(node.items());
    let below = entries.chain(items).flat_map(|(key, child)| {
        if key == "spec"
            && child
                .get("containers.0")
                .is_some_and(|it| it.text().is_none())
        {
            return vec![key];
        }
        let paths = pod_paths(child).into_iter();
        paths.map(|path| format!("{key}.{path}")).collect()
    });
    below.collect()
}

fn is_helm(text: &str) -> bool {
    let marks = [".Values", ".Release", ".Chart", "include \""];
    text.split_once("{{")
        .is_some_and(|(_, rest)| marks.iter().any(|mark| rest.contains(mark)))
}

/// A chart whose actions are all inside quotes is valid YAML.
fn find_helm(node: &Node) -> Option<Origin> {
    if node.text().is_some_and(is_helm) {
        return Some(node.origin);
    }
    let values = node.entries().iter().map(|entry| &entry.node);
    values.chain(node.items()).find_map(find_helm)
}
