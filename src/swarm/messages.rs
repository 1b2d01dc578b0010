//! What the coordinator and a worker say to each other, as lines of JSON.
//!
//! Orders are a state and not a series of commands, and records travel in numbered batches that
//! are kept until acknowledged. So a broken link resumes with nothing lost and nothing repeated.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rules::Rules;
use crate::history::{Record, Time};

/// The load of the whole swarm, moving in a straight line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ramp {
    pub from: f64,
    pub to: f64,
    pub start: Time,
    pub over: Duration,
}

impl Ramp {
    pub fn level(&self, now: Time) -> f64 {
        let elapsed = now.since(self.start);
        if elapsed >= self.over {
            return self.to;
        }
        self.from + (self.to - self.from) * elapsed.div_duration_f64(self.over)
    }
}

/// A run goes through these in order, and may skip some.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Playing,
    /// Players go home as their matches end. Those in a queue stay, since a match may be forming.
    WindingDown,
    /// Players who are still queued leave.
    Dismissed,
    /// Everyone stops at once, and live matches become unknown.
    Aborted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub load: Ramp,
    /// The URLs at which a player may begin.
    pub endpoints: Vec<String>,
    pub phase: Phase,
}

/// One worker's share of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub rules: Rules,
    /// Its shards, of `all_shards` numbered from 0.
    pub shards: std::ops::Range<u32>,
    pub all_shards: u32,
    /// The most players that each of its shards has descriptors for.
    pub capacity: u64,
    /// The most players that the whole swarm is expected to hold.
    pub players: u64,
}

impl Assignment {
    pub fn players_a_shard(&self) -> u64 {
        self.players.div_ceil(self.all_shards.into())
    }
}

/// What a worker has to work with.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Resources {
    pub cores: u32,
    pub descriptors: u64,
    pub memory_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToWorker {
    /// Asks for a `Hello`. Every version must know this one, so that a mismatch can be named.
    #[serde(rename = "Hail")]
    Ping,
    /// `at` is the run's time when the worker's own clock read `uptime`.
    Begin {
        assignment: Box<Assignment>,
        uptime: Duration,
        at: Time,
    },
    /// Asks for the batches after this many. It follows `Begin`, and opens each later connection.
    Resume(u64),
    /// This many batches are stored, and the worker may forget them.
    Stored(u64),
    Orders(Orders),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromWorker {
    Hello {
        version: String,
        uptime: Duration,
        resources: Resources,
    },
    Batch(Vec<Record>),
    /// The worker cannot go on, for a reason that stops the run.
    Failed(String),
    /// The answer to `Resume` from a process that never began.
    Restarted,
}

/// A message as one line, without its end.
pub fn line(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("messages are plain data")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ramp_moves_in_a_straight_line_and_then_holds() {
        let ramp = Ramp {
            from: 100.0,
            to: 50.0,
            start: Time(1_000_000),
            over: Duration::from_secs(2),
        };
        let levels = [0, 1, 2, 3, 9].map(|second| ramp.level(Time(second * 1_000_000)));
        assert_eq!(levels, [100.0, 100.0, 75.0, 50.0, 50.0]);
        let over = Duration::ZERO;
        assert_eq!(Ramp { over, ..ramp }.level(Time::ZERO), 50.0);
    }
}
