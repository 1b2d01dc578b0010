//! Properties of matchmaking and placement, over generated queues and pods.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use smol_str::format_smolstr;

use super::lobby::Lobby;
use super::placement::{Placement, PodId};
use super::queue::{Needs, Player, PlayerId, Queue};
use crate::protocol::{FromMatchmaker, Mode, Party, QueueRequest};
use crate::server::link::{Registration, Reservation, ToPod};

const REGIONS: [&str; 2] = ["eu", "us"];

fn needs(region: usize, seats: u16) -> Needs {
    Needs {
        region: REGIONS[region].into(),
        mode: Mode {
            seats,
            ..Mode::default()
        },
    }
}

/// A party whose members are all alike.
#[derive(Clone, Copy, Debug)]
struct Friends {
    size: u16,
    seats: u16,
    region: usize,
    latency_ms: u32,
    rating: u32,
}

const SOLO: Friends = Friends {
    size: 1,
    seats: 3,
    region: 0,
    latency_ms: 20,
    rating: 1500,
};

impl Friends {
    fn request(self, party: usize) -> QueueRequest {
        let Needs { region, mode } = needs(self.region, self.seats);
        let (id, size) = (format_smolstr!("{party}"), self.size);
        QueueRequest {
            player: id.clone(),
            party: (size > 1).then_some(Party { id, size }),
            region,
            latency_ms: self.latency_ms,
            rating: self.rating,
            mode,
        }
    }
}

fn friends() -> impl Strategy<Value = Friends> {
    let seats = prop_oneof![Just(3), Just(6)];
    let latency = prop_oneof![0..50u32, 50..100u32];
    (1..=3u16, seats, 0..2usize, latency, 0..1500u32).prop_map(
        |(size, seats, region, latency_ms, rating)| Friends {
            size,
            seats,
            region,
            latency_ms,
            rating,
        },
    )
}

fn queue_of(parties: &[Friends], since: Instant) -> Queue {
    let mut queue = Queue::default();
    for (party, friends) in parties.iter().enumerate() {
        for member in 0..friends.size {
            let id = PlayerId(party as u64 * 10 + u64::from(member));
            let request = friends.request(party);
            queue.add(Player { id, request, since });
        }
    }
    queue
}

/// Each match, as the parties of its players.
fn form(queue: &mut Queue, now: Instant) -> Vec<Vec<usize>> {
    let parties = |players: Vec<Player>| players.iter().map(|p| p.id.0 as usize / 10).collect();
    let matches = queue.form(now, |_| Some(())).into_iter();
    matches.map(|((), players)| parties(players)).collect()
}

#[derive(Clone, Debug)]
enum Move {
    Join(Friends),
    Cancel(usize),
    Register { region: usize, room: u32 },
    Answer { pod: usize, accept: bool },
    Lose(usize),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let any_move = prop_oneof![
        8 => friends().prop_map(Move::Join),
        2 => (0..99usize).prop_map(Move::Cancel),
        1 => (0..2usize, 0..20u32).prop_map(|(region, room)| Move::Register { region, room }),
        3 => (0..9usize, any::<bool>()).prop_map(|(pod, accept)| Move::Answer { pod, accept }),
        1 => (0..9usize).prop_map(Move::Lose),
    ];
    vec(any_move, 0..150)
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn a_match_holds_whole_parties_that_suit_each_other(parties in vec(friends(), 0..80), waited_ms in 0..2000u32) {
        let since = Instant::now();
        let now = since + Duration::from_millis(waited_ms.into());
        let mut seen = BTreeSet::new();
        for players in form(&mut queue_of(&parties, since), now) {
            let anchor = parties[players[0]];
            prop_assert_eq!(players.len(), usize::from(anchor.seats));
            for party in BTreeSet::from_iter(players.clone()) {
                let friends = parties[party];
                prop_assert!(seen.insert(party));
                prop_assert_eq!(players.iter().filter(|&&p| p == party).count(), usize::from(friends.size));
                prop_assert_eq!((friends.region, friends.seats), (anchor.region, anchor.seats));
                prop_assert_eq!(friends.latency_ms < 50, anchor.latency_ms < 50);
                prop_assert!(friends.rating.abs_diff(anchor.rating) <= 100 + waited_ms * 2 / 5);
            }
        }
    }

    #[test]
    fn after_a_long_wait_those_left_could_fill_no_match(parties in vec(friends(), 0..80)) {
        let since = Instant::now();
        let matched = form(&mut queue_of(&parties, since), since + Duration::from_secs(10)).concat();
        // Bit n is set if some of a pool's remaining parties add up to n players.
        let mut totals = BTreeMap::new();
        for (_, left) in parties.iter().enumerate().filter(|(party, _)| !matched.contains(party)) {
            let totals = totals.entry((left.region, left.seats, left.latency_ms < 50)).or_insert(1u64);
            *totals |= *totals << left.size;
            prop_assert_eq!(*totals >> left.seats & 1, 0);
        }
    }

    #[test]
    fn every_player_gets_one_answer_and_every_reserved_seat_a_player(moves in moves()) {
        let mut now = Instant::now();
        let mut lobby = Lobby::new(1000);
        let (mut players, mut pods, mut reserved) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (turn, next) in moves.into_iter().enumerate() {
            match next {
                Move::Join(friends) => {
                    players.extend((0..friends.size).map(|_| lobby.join(friends.request(turn), now).unwrap()));
                }
                Move::Cancel(player) => if let Some((id, _)) = players.get(player) {
                    lobby.withdraw(*id, FromMatchmaker::Cancelled);
                }
                Move::Register { region, room } => {
                    let (pod, url) = Default::default();
                    let (id, offers) = lobby.register(Registration { pod, url, region: REGIONS[region].into(), room });
                    pods.push((id, offers, REGIONS[region], room));
                }
                Move::Answer { pod, accept } => if !pods.is_empty() {
                    let pod = pod % pods.len();
                    let (id, offers, own_region, room) = &mut pods[pod];
                    if let Ok(ToPod::Reserve { region, mode }) = offers.try_recv() {
                        prop_assert_eq!(region, *own_region);
                        prop_assert!(u32::from(mode.seats) <= *room);
                        let tickets: Vec<_> = (0..mode.seats).map(|seat| format_smolstr!("{turn}-{seat}")).collect();
                        if accept {
                            reserved.extend(tickets.clone());
                            *room -= u32::from(mode.seats);
                        }
                        lobby.handle_answer(*id, accept.then_some(Reservation { match_id: "m".into(), tickets }));
                        lobby.set_room(*id, *room);
                    }
                }
                Move::Lose(pod) => if pod < pods.len() {
                    lobby.unregister(pods.remove(pod).0);
                }
            }
            now += Duration::from_millis(200);
            lobby.offer_matches(now);
        }
        players.iter().for_each(|(id, _)| lobby.withdraw(*id, FromMatchmaker::Cancelled));
        pods.iter().for_each(|(id, ..)| lobby.unregister(*id));
        prop_assert_eq!(lobby.waiting(), 0);
        for (_, mut answer) in players {
            if let FromMatchmaker::Assigned(seat) = answer.try_recv().unwrap() {
                prop_assert!(reserved.remove(&seat.ticket));
            }
        }
        prop_assert!(reserved.is_empty());
    }

    #[test]
    fn a_new_pod_goes_first_and_then_all_share_by_room(rooms in vec(3..10_000u32, 2..8), before in 0..50) {
        let mut placement = Placement::default();
        let place = |placement: &mut Placement| {
            let pod = placement.offer(&needs(0, 3)).unwrap();
            placement.answered(pod, 3);
            pod.0 as usize
        };
        for (pod, &room) in rooms.iter().enumerate() {
            placement.add(PodId(pod as u64), "eu".into(), room);
            prop_assert_eq!(place(&mut placement), pod);
            (0..before).for_each(|_| _ = place(&mut placement));
        }
        let placed: Vec<usize> = (0..500).map(|_| place(&mut placement)).collect();
        for (pod, &room) in rooms.iter().enumerate() {
            let share = 500.0 * f64::from(room) / f64::from(rooms.iter().sum::<u32>());
            let got = placed.iter().filter(|&&p| p == pod).count() as f64;
            prop_assert!((got - share).abs() <= rooms.len() as f64, "{got} of a share of {share}");
        }
    }
}

#[test]
fn the_rating_window_widens_with_waiting() {
    let since = Instant::now();
    let mut queue = queue_of(
        &[
            SOLO,
            SOLO,
            Friends {
                rating: 2000,
                ..SOLO
            },
        ],
        since,
    );
    assert!(form(&mut queue, since + Duration::from_millis(990)).is_empty());
    assert_eq!(form(&mut queue, since + Duration::from_secs(1)).len(), 1);
}

#[test]
fn a_long_queue_of_parties_that_fit_nowhere_blocks_nobody() {
    let mut parties = vec![Friends { size: 2, ..SOLO }; 5_000];
    parties.extend([Friends { size: 3, ..SOLO }, SOLO]);
    let since = Instant::now();
    let matches = form(&mut queue_of(&parties, since), since);
    assert_eq!(matches, [[0, 0, 5_001], [5_000; 3]]);
}

#[test]
fn scarce_room_goes_to_the_longest_wait_in_any_pool() {
    let far = Friends {
        latency_ms: 150,
        ..SOLO
    };
    let since = Instant::now();
    let mut queue = queue_of(&[far, SOLO, SOLO, SOLO, far, far], since);
    let mut room = Some(());
    let matches = queue.form(since, |_| room.take());
    let ids = matches
        .iter()
        .flat_map(|((), players)| players)
        .map(|player| player.id.0);
    assert_eq!(BTreeSet::from_iter(ids), [0, 40, 50].into());
}

#[test]
fn a_full_queue_refuses() {
    let mut lobby = Lobby::new(1);
    let mut join = || lobby.join(SOLO.request(0), Instant::now()).map(drop);
    assert_eq!([join(), join()], [Ok(()), Err("the queue is full".into())]);
}
