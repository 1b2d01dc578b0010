//! The one integration test binary. Each module drives the real program over real sockets.

mod advice;
#[cfg(feature = "wasm")]
mod autoscaling;
mod built_in;
mod ceiling;
mod client_targets;
mod clients;
#[cfg(feature = "kubernetes")]
mod cluster;
mod connections;
mod drains;
mod fifty_runs;
mod figures;
mod forecast;
mod gallery;
#[allow(
    dead_code,
    reason = "some of it serves only the tests that are opt-in or behind a feature"
)]
mod harness;
mod imports;
mod interruption;
mod knee;
mod layering;
mod lint;
mod local_fleet;
mod manifests;
mod mock;
mod neighbours;
mod own_failures;
mod random_runs;
mod reference_platforms;
mod reference_tier;
mod released_runs;
mod reports;
mod scripts;
mod secrets;
mod sessions;
mod simulated_tiers;
mod starters;
#[cfg(feature = "wasm")]
#[expect(dead_code, reason = "the unit tests of `scaling` use the rest")]
mod stub;
mod tally;
mod targets;
mod transports;
mod unanswered;
mod unruly_servers;
