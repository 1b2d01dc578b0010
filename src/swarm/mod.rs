//! The players: workers, sockets, pacing and histograms. The swarm records what players saw, and
//! never judges it.
//!
//! The coordinator holds a [`Swarm`], which is linked to each worker by a byte stream. A worker is
//! a process with one or more shards. A shard is a thread that runs a task for each player.

mod budget;
mod coordinator;
mod dial;
mod door;
mod gate;
mod link;
mod meter;
mod orders;
mod pace;
mod player;
mod redaction;
mod rest;
mod seat;
mod shard;
mod socket;
#[cfg(test)]
mod tests;
mod trace;
mod transport;
pub mod worker;

pub use budget::Demand;
pub use coordinator::Swarm;
pub use link::{DialError, Remote, Stream};
pub use orders::{Phase, Rules};
