//! Rebuilds when a built-in scenario is added or removed.

fn main() {
    println!("cargo::rerun-if-changed=scenarios");
}
