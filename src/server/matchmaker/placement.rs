//! Which pod is offered a match. It does no I/O.
//!
//! Pods take turns, in proportion to their free seats. A new pod goes first, but is not flooded as it would be if
//! the emptiest pod always won: its matches would then all start, end and queue again together.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::queue::Needs;

/// The most offers that one pod may leave unanswered. It bounds the link's queue, and the players held up by a pod
/// that has frozen.
const OFFERS: u32 = 64;

/// One registration. A pod that registers again gets another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct PodId(pub u64);

struct Target {
    region: SmolStr,
    /// As the pod last reported it.
    room: u32,
    offers: u32,
    offered_seats: u32,
    /// When its next turn comes. The lowest goes first.
    turn: f64,
}

impl Target {
    fn free(&self) -> u32 {
        self.room.saturating_sub(self.offered_seats)
    }
}

#[derive(Default)]
pub(super) struct Placement {
    pods: BTreeMap<PodId, Target>,
    /// The fullest pod goes first, as Agones packs a Fleet, so that the others can empty.
    pub packed: bool,
}

impl Placement {
    pub fn add(&mut self, id: PodId, region: SmolStr, room: u32) {
        let target = Target {
            region,
            room,
            offers: 0,
            offered_seats: 0,
            turn: 0.0,
        };
        self.pods.insert(id, target);
    }

    pub fn remove(&mut self, id: PodId) {
        self.pods.remove(&id);
    }

    pub fn set_room(&mut self, id: PodId, room: u32) {
        if let Some(pod) = self.pods.get_mut(&id) {
            pod.room = room;
        }
    }

    /// How many pods have room.
    pub fn open(&self) -> usize {
        self.pods.values().filter(|pod| pod.room > 0).count()
    }

    /// Picks a pod, and counts the seats against it until it has [`answered`](Self::answered).
    pub fn offer(&mut self, needs: &Needs) -> Option<PodId> {
        let seats = u32::from(needs.mode.seats);
        let suits =
            |pod: &Target| pod.region == needs.region && pod.free() >= seats && pod.offers < OFFERS;
        // Of equals, the newest comes first.
        let candidates = self.pods.iter_mut().rev().filter(|(_, pod)| suits(pod));
        let (&id, pod) = candidates.min_by(|(_, a), (_, b)| match self.packed {
            true => a.free().cmp(&b.free()),
            false => a.turn.total_cmp(&b.turn),
        })?;
        let now = pod.turn;
        pod.turn += 1.0 / f64::from(pod.room);
        pod.offers += 1;
        pod.offered_seats += seats;
        // Turns count from the present one, so a pod that was passed over saves up no burst. Nor does one that was
        // nearly full wait out a long turn once it has room again.
        for pod in self
            .pods
            .values_mut()
            .filter(|pod| pod.region == needs.region)
        {
            pod.turn = (pod.turn - now).clamp(0.0, 1.0 / f64::from(pod.room.max(1)));
        }
        Some(id)
    }

    pub fn answered(&mut self, id: PodId, seats: u32) {
        if let Some(pod) = self.pods.get_mut(&id) {
            pod.offers -= 1;
            pod.offered_seats -= seats;
        }
    }
}
