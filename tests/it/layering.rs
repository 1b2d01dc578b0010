//! The shape of the source: who may import whom, and which parts never touch the outside.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::harness::repository;

/// A module imports only from its own row and the rows below. The parts of `capacity` count as
/// modules: a forecast drives a fleet's model, and the local fleet drives the autoscalers.
const ROWS: &[&[&str]] = &[
    &["cli"],
    &["run", "ceiling", "forecast"],
    &["swarm", "fleet", "server"],
    &["report"],
    &["bot"],
    &["verdict"],
    &["scaling", "lint"],
    &["scenario", "manifest", "history", "protocol"],
    &["os", "websocket", "yaml"],
];

type Imports = BTreeMap<&'static str, BTreeSet<&'static str>>;

fn row(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

fn folder(module: &str) -> PathBuf {
    match module {
        "forecast" | "scaling" | "lint" => repository("src/capacity").join(module),
        _ => repository("src").join(module),
    }
}

/// The source of a module, without its tests.
fn source(path: &Path) -> String {
    if path.file_stem().is_some_and(|stem| stem == "tests") {
        return String::new();
    }
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| source(&entry.unwrap().path()))
            .collect(),
        Err(_) => {
            let text = std::fs::read_to_string(path).unwrap_or_default();
            text.split("#[cfg(test)]\nmod tests {")
                .next()
                .unwrap()
                .to_owned()
        }
    }
}

fn imports() -> Imports {
    let modules = || ROWS.iter().copied().flatten().copied();
    let of = |module: &'static str| {
        let text = source(&folder(module)).replace("crate::capacity::", "crate::");
        let paths = text
            .split("crate::")
            .skip(1)
            .map(|rest| match rest.strip_prefix('{') {
                Some(group) => group.split(';').next().unwrap(),
                None => rest.split(|c: char| !c.is_alphanumeric()).next().unwrap(),
            });
        let words: BTreeSet<_> = paths
            .flat_map(|path| path.split(|c: char| !c.is_alphanumeric()))
            .collect();
        (
            module,
            modules()
                .filter(|other| *other != module && words.contains(other))
                .collect(),
        )
    };
    modules().map(of).collect()
}

fn breaches(imports: &Imports) -> Vec<String> {
    fn reaches(imports: &Imports, from: &str, to: &str, depth: usize) -> bool {
        let peers = imports[from].iter().filter(|next| row(next) == row(to));
        depth > 0
            && peers
                .into_iter()
                .any(|next| *next == to || reaches(imports, next, to, depth - 1))
    }
    let pairs = imports
        .iter()
        .flat_map(|(from, all)| all.iter().map(move |to| (*from, *to)));
    let wrong = pairs.filter(|(from, to)| {
        let drivers = row(from) == row("swarm") && row(to) == row("swarm");
        row(to) < row(from) || drivers || reaches(imports, to, from, 4)
    });
    wrong
        .map(|(from, to)| format!("{from} imports {to}"))
        .collect()
}

#[test]
fn every_module_has_a_row() {
    let folders = ["src", "src/capacity"].map(|path| std::fs::read_dir(repository(path)).unwrap());
    for entry in folders.into_iter().flatten() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(
            row(name).is_some() || ["lib", "main", "fuzz", "capacity", "mod"].contains(&name),
            "{name}"
        );
    }
}

#[test]
fn nothing_imports_upward_or_in_a_circle() {
    let sound = imports();
    assert!(sound["run"].contains("swarm"));
    assert_eq!(breaches(&sound), [""; 0]);
    for (from, to) in [
        ("verdict", "run"),
        ("swarm", "fleet"),
        ("history", "scenario"),
    ] {
        let mut broken = sound.clone();
        broken.get_mut(from).unwrap().insert(to);
        assert!(breaches(&broken).contains(&format!("{from} imports {to}")));
    }
}

#[test]
fn the_judge_and_the_scaling_arithmetic_touch_no_socket_file_or_clock() {
    let impure = |module: &str| {
        let text = source(&folder(module));
        ["tokio::", "std::fs", "TcpStream", "::now()"]
            .into_iter()
            .find(|word| text.contains(word))
    };
    assert_eq!(["verdict", "scaling", "fleet/model"].map(impure), [None; 3]);
    assert!(impure("run").is_some());
}
