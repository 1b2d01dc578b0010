//! The players: workers, pacing and histograms. The swarm records what players saw, and
//! never judges it.
//!
//! The coordinator holds a [`Swarm`], which is linked to each worker by a byte stream. A worker is
//! a process with one or more shards. A shard is a thread that runs a task for each player.

mod client;
mod coalesce;
mod connections;
mod coordinator;
mod dial_limit;
mod endpoints;
mod figures;
mod messages;
mod meter;
mod pacing;
mod player;
mod probe_trace;
mod redaction;
mod rules;
mod seat;
mod shard;
mod shard_thread;
mod sizing;
mod spawner;
#[cfg(test)]
mod tests;
pub mod worker;
mod worker_link;

pub use coordinator::Swarm;
pub use messages::{Phase, Ramp};
pub use rules::Rules;
pub use sizing::Demand;
pub use worker_link::{DialError, Remote, Stream};
