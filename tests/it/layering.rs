//! The shape of the source: who may import whom, and which parts never touch the outside.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::repository;
use crate::imports::Sources;

/// A module imports only from its own row and the rows below. The parts of `capacity` count as
/// modules: a forecast drives a fleet's model, and the local fleet drives the autoscalers.
const ROWS: &[&[&str]] = &[
    &["cli"],
    &["run", "ceiling", "forecast"],
    &["swarm", "fleet", "server"],
    &["report"],
    &["bot", "process"],
    &["verdict"],
    &["scaling", "lint"],
    &["scenario", "manifest", "history", "protocol", "net"],
    &["os", "text", "yaml"],
];

type Imports = BTreeMap<&'static str, BTreeSet<&'static str>>;

fn row(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

fn imports() -> Imports {
    let known = |path: &str| {
        let path = path.trim_start_matches("capacity::");
        let mut modules = ROWS.iter().copied().flatten().copied();
        modules.find(|module| path.split("::").next() == Some(module))
    };
    let modules = ROWS.iter().copied().flatten();
    let mut imports: Imports = modules.map(|&module| (module, [].into())).collect();
    for (from, to) in Sources::read(&repository("src")).imports().keys() {
        if let (Some(from), Some(to)) = (known(from), known(to))
            && from != to
        {
            imports.entry(from).or_default().insert(to);
        }
    }
    imports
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
fn no_files_of_a_module_import_each_other_in_a_circle() {
    let cycles = Sources::read(&repository("src")).cycles();
    assert!(cycles.is_empty(), "\n{}", cycles.join("\n\n"));
}

#[test]
fn a_circle_of_files_is_found_however_its_imports_are_written() {
    let cycles = |last: &str| {
        let parent = "pub use a::A as First;\npub use b::*;\npub struct Shared;";
        let files = [
            ("m", parent),
            ("m::a", "use super::{B, Shared};\npub struct A;"),
            ("m::b", "use super::c::{self, inner::C};\npub struct B;"),
            ("m::c", ""),
            ("m::c::inner", last),
        ];
        Sources::new(files.map(|(module, text)| (module.into(), text.into()))).cycles()
    };
    for sound in [
        "use crate::m::Shared;",
        "// As crate::m::a does.",
        "#[cfg(test)]\nmod tests {\n    use crate::m::a::A;\n}",
    ] {
        assert_eq!(cycles(sound), [""; 0], "{sound}");
    }
    for circular in [
        "use crate::m::a::A;",
        "pub(crate) use crate::{\n    m::{First, Shared},\n};",
        "fn f() -> super::super::First {}",
    ] {
        let found = cycles(circular).concat();
        for import in ["m::a uses m::b", "m::b uses m::c", "m::c::inner uses m::a"] {
            assert!(found.contains(import), "{circular}: {found}");
        }
    }
}

#[test]
fn the_judge_and_the_scaling_arithmetic_touch_no_socket_file_or_clock() {
    let sources = Sources::read(&repository("src"));
    let impure = |module: &str| {
        let text = sources.text_within(module);
        ["tokio::", "std::fs", "TcpStream", "::now()"]
            .into_iter()
            .find(|word| text.contains(word))
    };
    assert_eq!(
        ["verdict", "capacity::scaling", "fleet::model"].map(impure),
        [None; 3]
    );
    assert!(impure("run").is_some());
}

#[test]
fn bots_and_the_swarm_leave_the_websocket_library_to_net() {
    let sources = Sources::read(&repository("src"));
    let names_it = |module| sources.text_within(module).contains("tungstenite");
    assert_eq!(
        ["bot", "swarm", "server", "net"].map(names_it),
        [false, false, false, true]
    );
}
