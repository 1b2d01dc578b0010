//! The reference tier: a small game backend that drains correctly, unless it is told not to.
//!
//! A [`session`] server runs races, the [`matchmaker`] fills and places them, and [`hook`] is the preStop hook.
//! Both servers are meant for a single-threaded runtime: a tier grows by processes, as the limit on open files
//! demands anyway.

pub mod hook;
mod link;
mod listener;
mod log;
pub mod matchmaker;
mod metrics;
pub mod session;

use crate::net::websocket::server as socket;
pub use link::MatchmakerUrl;
