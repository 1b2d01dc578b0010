//! The matchmaker's state: the queue, the pods, and the offers between them.
//!
//! Every player who joins gets exactly one answer. Until then it is either in the queue or in one offer.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

use super::placement::{Placement, PodId};
use super::queue::{Player, PlayerId, Queue};
use crate::protocol::{Assignment, FromMatchmaker, QueueRequest};
use crate::server::link::{Registration, Reservation, ToPod};

/// The longest that a player's, a party's or a region's name may be, in bytes.
const LONGEST_NAME: usize = 128;

struct Waiter {
    answer: oneshot::Sender<FromMatchmaker>,
    /// The answer to give if the offer that it is in falls through.
    withdrawn: Option<FromMatchmaker>,
}

struct Link {
    registration: Registration,
    /// Placement bounds the offers to one pod, and so this channel.
    outbox: mpsc::UnboundedSender<ToPod>,
    /// Oldest first, as the pod answers them.
    offers: VecDeque<Vec<Player>>,
}

#[derive(Default)]
pub(super) struct Lobby {
    queue: Queue,
    placement: Placement,
    waiters: HashMap<PlayerId, Waiter>,
    links: HashMap<PodId, Link>,
    capacity: usize,
    serial: u64,
}

impl Lobby {
    pub fn new(capacity: u32) -> Self {
        Self {
            capacity: capacity as usize,
            ..Self::default()
        }
    }

    pub fn packed(mut self, packed: bool) -> Self {
        self.placement.packed = packed;
        self
    }

    pub fn waiting(&self) -> usize {
        self.waiters.len()
    }

    pub fn open_pods(&self) -> usize {
        self.placement.open()
    }

    /// Queues a player, or says why not.
    pub fn join(
        &mut self,
        request: QueueRequest,
        since: Instant,
    ) -> Result<(PlayerId, oneshot::Receiver<FromMatchmaker>), String> {
        check(&request)?;
        if self.waiters.len() >= self.capacity {
            return Err("the queue is full".into());
        }
        self.serial += 1;
        let id = PlayerId(self.serial);
        let (answer, answered) = oneshot::channel();
        let withdrawn = None;
        self.waiters.insert(id, Waiter { answer, withdrawn });
        self.queue.add(Player { id, request, since });
        Ok((id, answered))
    }

    /// Takes a player out, with this answer. If a pod is accepting its match just now, it is assigned all the same.
    pub fn withdraw(&mut self, id: PlayerId, answer: FromMatchmaker) {
        if self.queue.remove(id) {
            self.answer(id, answer);
        } else if let Some(waiter) = self.waiters.get_mut(&id) {
            waiter.withdrawn = Some(answer);
        }
    }

    fn answer(&mut self, id: PlayerId, answer: FromMatchmaker) {
        if let Some(waiter) = self.waiters.remove(&id) {
            let _ = waiter.answer.send(answer);
        }
    }

    pub fn register(
        &mut self,
        registration: Registration,
    ) -> (PodId, mpsc::UnboundedReceiver<ToPod>) {
        self.serial += 1;
        let id = PodId(self.serial);
        let Registration { region, room, .. } = &registration;
        self.placement.add(id, region.clone(), *room);
        let (outbox, offers) = mpsc::unbounded_channel();
        let link = Link {
            registration,
            outbox,
            offers: VecDeque::new(),
        };
        self.links.insert(id, link);
        (id, offers)
    }

    pub fn unregister(&mut self, id: PodId) {
        self.placement.remove(id);
        let link = self.links.remove(&id);
        for players in link.into_iter().flat_map(|link| link.offers) {
            self.requeue(players);
        }
    }

    pub fn set_room(&mut self, id: PodId, room: u32) {
        self.placement.set_room(id, room);
    }

    /// Forms every match that a pod has room for, and offers it.
    pub fn offer_matches(&mut self, now: Instant) {
        let matches = self.queue.form(now, |needs| {
            let pod = self.placement.offer(needs)?;
            Some((pod, needs.clone()))
        });
        for ((pod, needs), players) in matches {
            let link = self.links.get_mut(&pod).expect("a target has a link");
            let (region, mode) = (needs.region, needs.mode);
            let _ = link.outbox.send(ToPod::Reserve { region, mode });
            link.offers.push_back(players);
        }
    }

    /// Takes a pod's answer to its oldest offer.
    pub fn handle_answer(&mut self, id: PodId, reservation: Option<Reservation>) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        let Some(players) = link.offers.pop_front() else {
            return;
        };
        self.placement.answered(id, players.len() as u32);
        let whole = |reservation: &Reservation| reservation.tickets.len() == players.len();
        let Some(Reservation { match_id, tickets }) = reservation.filter(whole) else {
            return self.requeue(players);
        };
        let Registration { pod, url, .. } = link.registration.clone();
        for (player, ticket) in players.iter().zip(tickets) {
            let assignment = Assignment {
                match_id: match_id.clone(),
                pod: pod.clone(),
                url: url.clone(),
                ticket,
            };
            self.answer(player.id, FromMatchmaker::Assigned(assignment));
        }
    }

    fn requeue(&mut self, players: Vec<Player>) {
        for player in players {
            let waiter = self.waiters.get_mut(&player.id);
            match waiter.and_then(|waiter| waiter.withdrawn.take()) {
                Some(answer) => self.answer(player.id, answer),
                None => self.queue.add(player),
            }
        }
    }
}

fn check(request: &QueueRequest) -> Result<(), String> {
    request.mode.check().map_err(|error| error.to_string())?;
    let (party, seats) = (request.party.as_ref(), request.mode.seats);
    if party.is_some_and(|party| !(1..=seats).contains(&party.size)) {
        return Err(format!("a party must have from 1 to {seats} players"));
    }
    let names = [&request.player, &request.region].into_iter();
    let mut names = names.chain(party.map(|party| &party.id));
    if names.any(|name| name.len() > LONGEST_NAME) {
        return Err(format!("a name must fit in {LONGEST_NAME} bytes"));
    }
    Ok(())
}
