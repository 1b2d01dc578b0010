//! The one integration test binary. Each module drives the real program over real sockets.

mod ceiling;
#[cfg(feature = "kubernetes")]
mod cluster;
#[allow(
    dead_code,
    reason = "some of it serves only the tests that are opt-in or behind a feature"
)]
mod harness;
mod knee;
mod layering;
mod local_fleet;
mod reference_tier;
mod reports;
