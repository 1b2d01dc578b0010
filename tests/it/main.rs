//! The one integration test binary. Each module drives the real program over real sockets.

mod reference_tier;
