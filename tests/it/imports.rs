//! Which source file uses which, for the layering tests.
//!
//! A name is followed through re-exports to the file that defines it, so that importing a sibling's
//! type from `super` hides nothing. Tests and comments do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)(^|\s)//.*").unwrap());
static USE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^\s*(?:pub\S* )?use ([^;]+);").unwrap());
static PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\b(?:crate|super)(?:::\w+)+").unwrap());
static ITEM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^pub\S* (?:async |const )?(?:const|enum|fn|static|struct|trait|type) (\w+)")
        .unwrap()
});

struct File {
    text: String,
    /// Each path that it imports or writes out, with the name that an import gives it.
    paths: Vec<(String, Option<String>)>,
}

/// The files of a crate, by module path, such as `fleet::local`.
pub struct Sources(BTreeMap<String, File>);

impl Sources {
    pub fn read(src: &Path) -> Self {
        let mut files = Vec::new();
        let mut folders = vec![src.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                let stem = path.strip_prefix(src).unwrap().with_extension("");
                let stem = stem.to_str().unwrap();
                if stem.ends_with("tests") {
                    continue;
                } else if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|kind| kind == "rs") {
                    let module = stem.trim_end_matches("/mod").replace('/', "::");
                    files.push((module, std::fs::read_to_string(path).unwrap()));
                }
            }
        }
        Self::new(files)
    }

    pub fn new(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let parse = |(module, text): (String, String)| {
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let text = COMMENT.replace_all(code, "").into_owned();
            let mut paths = Vec::new();
            for import in USE.captures_iter(&text) {
                paths.extend(flatten(&import[1]));
            }
            let rest = USE.replace_all(&text, "");
            let written_out = PATH.find_iter(&rest);
            paths.extend(written_out.map(|path| (path.as_str().to_owned(), None)));
            (module, File { text, paths })
        };
        Self(files.into_iter().map(parse).collect())
    }

    /// The code of a module and of all below it.
    pub fn text_within(&self, module: &str) -> String {
        let within = self.0.iter().filter(|(path, _)| holds(module, path));
        within.map(|(_, file)| file.text.as_str()).collect()
    }

    /// The names that one file takes from another.
    pub fn imports(&self) -> BTreeMap<(String, String), BTreeSet<&str>> {
        let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
        for (module, file) in &self.0 {
            for (path, _) in &file.paths {
                let pair = (module.clone(), self.resolve(module, path));
                let name = path.rsplit("::").next().unwrap();
                imports.entry(pair).or_default().insert(name);
            }
        }
        imports
    }

    /// Each set of siblings that import each other in a circle, with the imports that make it.
    /// A file and those below it may use each other, and count as one for its siblings.
    pub fn cycles(&self) -> Vec<String> {
        let imports = self.imports();
        let mut edges = BTreeMap::<_, Vec<String>>::new();
        for ((from, to), names) in &imports {
            if let Some(siblings) = siblings(from, to) {
                let names = Vec::from_iter(names.iter().copied()).join(", ");
                let import = format!("{from} uses {to}: {names}");
                edges.entry(siblings).or_default().push(import);
            }
        }
        let reachable = |start: &str| {
            let mut seen = BTreeSet::new();
            let mut next = vec![start.to_owned()];
            while let Some(here) = next.pop() {
                for (_, to) in edges.keys().filter(|(from, _)| *from == here) {
                    next.extend(seen.insert(to.clone()).then(|| to.clone()));
                }
            }
            seen
        };
        // Those in one circle reach the same files.
        let mut cycles = BTreeMap::<_, Vec<String>>::new();
        for ((from, to), imports) in &edges {
            let reached = reachable(to);
            if reached.contains(from) {
                cycles.entry(reached).or_default().extend(imports.clone());
            }
        }
        cycles.values().map(|lines| lines.join("\n")).collect()
    }

    /// The file that defines what `path` means in `module`. For another crate's, it is `module`.
    fn resolve(&self, module: &str, path: &str) -> String {
        let mut here = module.to_owned();
        for (position, name) in path.split("::").enumerate() {
            let child = format!("{here}::{name}");
            let child = child.trim_start_matches(':');
            here = match name {
                "crate" => String::new(),
                "self" => here,
                "super" => here.rsplit_once("::").unwrap_or_default().0.to_owned(),
                _ if self.0.contains_key(child) => child.to_owned(),
                _ if position == 0 => break,
                _ => return self.definition(&here, name).unwrap_or(here),
            };
        }
        here
    }

    /// Where a name that `module` imports is defined.
    fn definition(&self, module: &str, name: &str) -> Option<String> {
        let defines = |file: &String| {
            let text = self.0.get(file).map_or("", |file| &file.text);
            ITEM.captures_iter(text).any(|item| &item[1] == name)
        };
        let mut paths = self.0.get(module)?.paths.iter();
        paths.find_map(|(path, given)| match given.as_deref()? {
            "*" => Some(self.resolve(module, path.strip_suffix("::*")?)).filter(defines),
            given => (given == name).then(|| self.resolve(module, path)),
        })
    }
}

fn holds(module: &str, path: &str) -> bool {
    let rest = path.strip_prefix(module);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// The two children of one module that hold these files, unless one file is above the other.
fn siblings(a: &str, b: &str) -> Option<(String, String)> {
    let parts = a.split("::").zip(b.split("::"));
    let shared = parts.take_while(|(a, b)| a == b).count();
    let child = |path: &str| Vec::from_iter(path.split("::").take(shared + 1)).join("::");
    (shared > 0 && !holds(a, b) && !holds(b, a)).then(|| (child(a), child(b)))
}

/// The paths in the tree of a `use`, each with the name that it gets.
fn flatten(tree: &str) -> Vec<(String, Option<String>)> {
    let mut paths = Vec::new();
    let mut prefixes = Vec::new();
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let text = piece.trim_end_matches(['{', '}', ',']).trim();
        if piece.ends_with('{') {
            prefixes.push(text);
        } else if !text.is_empty() {
            let (end, alias) = text.split_once(" as ").unzip();
            let path = prefixes.concat() + end.unwrap_or(text);
            let path = path.trim_end_matches("::self");
            let name = alias.or(path.rsplit("::").next());
            paths.push((path.to_owned(), name.map(String::from)));
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}
