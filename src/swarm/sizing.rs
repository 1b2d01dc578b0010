//! What a load needs of descriptors, ports, memory and cores, and how it is spread to get them.

use std::fs::read_to_string;

use super::messages::{Assignment, Resources};
use super::rules::Rules;
use crate::bot::Kind;
use crate::history::ShardId;
use crate::net::Sources;

/// Descriptors that a worker needs for itself.
const OWN_DESCRIPTORS: u64 = 64;
/// Descriptors left for sockets that are closing as their players open the next.
const OVERLAP: u64 = 1500;
/// Two pipes to a client's supervisor, and a handle on that process.
const DESCRIPTORS_A_CLIENT: u64 = 3;
/// More local processes than this would be a sign of a limit that should be raised.
const MOST_WORKERS: u64 = 256;
/// A player and the system's two ends of its socket, with some room to spare.
const BYTES_A_PLAYER: u64 = 16 << 10;
/// A shard does about 60,000 round trips a second. At a third of that its lag stays low.
const INPUTS_A_SHARD: f64 = 20_000.0;
/// The size of Linux's default range of local ports.
const DEFAULT_PORTS: u64 = 28_232;

#[derive(Debug, thiserror::Error)]
pub enum TooSmall {
    #[error(
        "{host} allows {limit} file descriptors a process, too few for {players} players; \
         raise `ulimit -Hn`, use more workers or lower the load"
    )]
    Descriptors {
        host: String,
        players: u64,
        limit: u64,
    },
    #[error(
        "{players} players need about {needed_mib} MiB of memory, and {host} has {has_mib} MiB; \
         use more machines or lower the load"
    )]
    Memory {
        host: String,
        players: u64,
        needed_mib: u64,
        has_mib: u64,
    },
    #[error(
        "a worker outgrew its {limit_mib} MiB of memory (512 MiB, and 64 KiB a player): the server \
         sends more than the players can hold; lower the load, or have it send less"
    )]
    Outgrown { limit_mib: u64 },
}

/// The most that a run will ask of the swarm.
#[derive(Clone, Debug)]
pub struct Demand {
    pub rules: Rules,
    pub players: u64,
}

impl Resources {
    /// What this process has, after raising its descriptor limit as far as it may.
    pub fn here() -> Self {
        let cgroup_limits = [
            "/sys/fs/cgroup/memory.max",
            "/sys/fs/cgroup/memory/memory.limit_in_bytes",
        ];
        let memory = (cgroup_limits.iter())
            .filter_map(|path| read_to_string(path).ok()?.trim().parse().ok())
            .chain(kibibytes("/proc/meminfo", "MemAvailable:"));
        Self {
            cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            descriptors: crate::os::most_open_files(),
            memory_bytes: memory.min().unwrap_or(u64::MAX),
        }
    }

    fn too_few_descriptors(self, host: &str, players: u64) -> TooSmall {
        TooSmall::Descriptors {
            host: host.into(),
            players,
            limit: self.descriptors,
        }
    }

    fn check_memory(self, host: &str, players: u64) -> Result<(), TooSmall> {
        let needed = players.saturating_mul(BYTES_A_PLAYER);
        if needed <= self.memory_bytes {
            return Ok(());
        }
        Err(TooSmall::Memory {
            host: host.into(),
            players,
            needed_mib: needed >> 20,
            has_mib: self.memory_bytes >> 20,
        })
    }
}

/// In bytes, a field of a file in `/proc` that is given in KiB.
fn kibibytes(path: &str, field: &str) -> Option<u64> {
    let text = read_to_string(path).ok()?;
    let value = text.split_once(field)?.1.split_whitespace().next()?;
    Some(value.parse::<u64>().ok()? << 10)
}

impl Demand {
    /// How many players one process has descriptors for.
    pub(super) fn capacity(&self, resources: Resources) -> u64 {
        let spare = resources.descriptors.saturating_sub(OWN_DESCRIPTORS);
        let sockets = spare - OVERLAP.min(spare / 2);
        let only_clients = self
            .rules
            .bot
            .client
            .as_ref()
            .filter(|it| it.witnesses.is_none());
        if let Some(client) = only_clients {
            return (spare / DESCRIPTORS_A_CLIENT).saturating_mul(client.players_per_process);
        }
        match self.rules.bot.kind {
            Kind::Reference { .. } => sockets,
            // A script may keep a lobby socket or an HTTP connection beside its match.
            _ => sockets / 2,
        }
    }

    /// How many processes the load takes on a machine with these resources.
    pub(super) fn local_workers(&self, resources: Resources) -> Result<u64, TooSmall> {
        resources.check_memory("this machine", self.players)?;
        let room = self.capacity(resources).saturating_sub(self.slack());
        let workers = self.players.div_ceil(room.max(1)).max(1);
        if room == 0 || workers > MOST_WORKERS.min(resources.descriptors / 8) {
            return Err(resources.too_few_descriptors("this machine", self.players));
        }
        Ok(workers)
    }

    /// Players are dealt a match's worth at a time, so a shard may get that many over its share.
    fn slack(&self) -> u64 {
        self.rules.bot.seats.into()
    }

    /// How many shards each of `workers` like workers runs, with `cores` cores to itself.
    pub(super) fn shards(&self, workers: u64, cores: u32) -> u32 {
        let inputs = self.players as f64 * self.rules.bot.input_hz.max(1.0) / workers as f64;
        ((inputs / INPUTS_A_SHARD).ceil() as u32).clamp(1, cores.max(1))
    }

    /// Whether a worker on another machine can hold its share.
    pub(super) fn check(
        &self,
        name: &str,
        workers: u64,
        resources: Resources,
    ) -> Result<(), TooSmall> {
        let players = self.players.div_ceil(workers);
        if players + self.slack() > self.capacity(resources) {
            return Err(resources.too_few_descriptors(name, players));
        }
        resources.check_memory(name, players)
    }
}

/// How many loopback addresses a shard dials from. One source has ports for only so many
/// connections to one destination, and finding a free one slows once half are taken.
pub fn sources(shard: ShardId, assignment: &Assignment) -> Sources {
    let range = read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let ends: Vec<u64> = range.split_whitespace().flat_map(str::parse).collect();
    let ports = match ends[..] {
        [low, high] => high.saturating_sub(low) + 1,
        _ => DEFAULT_PORTS,
    };
    let per_source = ports.div_ceil(3);
    let count = if assignment.players > per_source {
        assignment.players_a_shard().div_ceil(per_source).min(250) as u8
    } else {
        0
    };
    Sources { shard, count }
}

/// Stops a worker whose memory has outgrown anything that its players need, which takes a server
/// that floods them with long messages.
pub fn check_growth(assignment: &Assignment) -> Result<(), TooSmall> {
    let players = assignment.players_a_shard() * assignment.shards.len() as u64;
    let limit = (512 << 20) + players * (64 << 10);
    match kibibytes("/proc/self/status", "VmRSS:") {
        Some(used) if used > limit => Err(TooSmall::Outgrown {
            limit_mib: limit >> 20,
        }),
        _ => Ok(()),
    }
}
