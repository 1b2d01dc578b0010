//! Load generator and drain verifier for game servers.

pub mod bot;
pub mod ceiling;
pub mod cli;
pub mod fleet;
pub mod forecast;
pub mod history;
pub mod lint;
pub mod manifest;
mod os;
pub mod protocol;
pub mod report;
pub mod run;
pub mod scaling;
pub mod scenario;
pub mod server;
pub mod swarm;
pub mod verdict;
mod websocket;
pub mod yaml;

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
