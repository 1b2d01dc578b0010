//! What a platform that allocates servers, and spares those in use, said of one server.

use std::time::Duration;

use smol_str::SmolStr;

use crate::history::{PodEvent, Time};

/// How long a server may stay allocated with no match, to close its sockets and tell the platform.
pub const LINGER: Duration = Duration::from_secs(10);
/// How long a change of players may take to show: a heartbeat of 1 s, a patch and a watch.
pub const SETTLE: Duration = Duration::from_secs(4);

/// What a platform said of one server.
#[derive(Clone, Debug, Default)]
pub struct PlatformState {
    /// From when to when it was allocated.
    pub allocated: Vec<(Time, Time)>,
    /// When its set was shrunk, or replaced.
    pub outgoing: Vec<(Time, bool)>,
    /// When it was marked as surplus, which may be never. None where the platform has no such mark.
    pub marked: Option<Time>,
    /// When the platform's count of its players changed, and to what.
    pub reports: Vec<(Time, u64, Vec<SmolStr>)>,
    /// When we last asked for a server and got this one, and for whom.
    pub granted: Option<(Time, Vec<SmolStr>)>,
}

impl PlatformState {
    pub fn observe(&mut self, at: Time, change: &PodEvent) {
        match (change, self.allocated.last_mut()) {
            (PodEvent::Allocated(true), _) => self.allocated.push((at, Time::NEVER)),
            (PodEvent::Allocated(false), Some((_, until))) => *until = at,
            (PodEvent::Outgoing { replaced }, _) => self.outgoing.push((at, *replaced)),
            (PodEvent::Surplus(is_marked), _) => {
                let since = if *is_marked { at } else { Time::NEVER };
                self.marked = Some(self.marked.map_or(since, |before| before.min(since)));
            }
            (PodEvent::Players { count, ids }, _) => self.reports.push((at, *count, ids.clone())),
            _ => {}
        }
    }

    pub fn grant(&mut self, asked: Time, players: &[SmolStr]) {
        self.granted = Some((asked, players.to_vec()));
    }

    pub fn was_allocated(&self) -> bool {
        !self.allocated.is_empty()
    }

    /// The moments at which the platform turned against it.
    pub fn outgoing(&self) -> impl Iterator<Item = Time> + Clone {
        let marked = self.marked.filter(|at| *at != Time::NEVER);
        self.outgoing.iter().map(|(at, _)| *at).chain(marked)
    }
}
