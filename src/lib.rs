//! Load generator and drain verifier for game servers.
//!
//! drainproof is a program, and [`main`] runs it. As a library it opens the runs that the program
//! has stored: [`history`] reads what happened, and [`verdict`] judges it.
//!
//! ```no_run
//! // The folder of `drainproof run --out my-run`.
//! let judgement = drainproof::verdict::judge_stored("my-run".as_ref())?;
//! println!("{}: {} matches lost", judgement.verdict, judgement.matches.lost);
//! for loss in &judgement.losses {
//!     println!("{}: {}", loss.cause, loss.fix);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bot;
mod capacity;
mod ceiling;
mod cli;
mod fleet;
#[cfg(test)]
mod fuzz;
pub mod history;
mod manifest;
mod net;
mod os;
mod process;
mod protocol;
mod report;
mod run;
mod scenario;
mod server;
mod swarm;
mod text;
pub mod verdict;
mod yaml;

pub use cli::main;

/// What `benches/` and `tests/` need besides. Any of it may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use crate::bot::Spec as BotSpec;
    pub use crate::cli::install_crypto;
    pub use crate::fleet::{Fleet, local::LocalFleet};
    pub use crate::history::{recorder::Recorder, time::Clock};
    pub use crate::protocol::ClientFrame;
    pub use crate::report::write_all as write_reports;
    pub use crate::run::Journal;
    pub use crate::run::sequencer::{Condition, Driver, Next, Sequencer, Timing};
    pub use crate::scenario::{
        Disruption, Fleet as FleetSpec, Hook, HttpGet, Local, Probe, Rollout, Span, Text,
        built_in as built_in_scenarios, load as load_scenario, parse as parse_scenario,
    };
    pub use crate::swarm::{Demand, DialError, Remote, Rules, Stream, Swarm};
    pub use crate::verdict::LiveView;
}

/// A path in this repository.
#[cfg(test)]
fn repository(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Fails unless the file at `path` holds `schema`. `UPDATE_SCHEMA` writes it first.
#[cfg(test)]
fn assert_published(path: &str, schema: &schemars::Schema) {
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        let text = serde_json::to_string_pretty(schema).unwrap();
        std::fs::write(repository(path), text + "\n").unwrap();
    }
    let published = std::fs::read(repository(path)).unwrap();
    assert!(
        serde_json::from_slice::<schemars::Schema>(&published).unwrap() == *schema,
        "run `UPDATE_SCHEMA=1 cargo test schema` and commit {path}"
    );
}

/// The settings of a property test that tries the same `cases` every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
