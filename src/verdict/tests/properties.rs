use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

/// A match: its name, pod, start in tenths of a second, whether it is assigned first, and ends.
type Game = (u8, u8, u16, bool, Vec<SeatEnd>);

fn games(end: impl Strategy<Value = SeatEnd>) -> impl Strategy<Value = Vec<Game>> {
    let ends = prop::collection::vec(end, 3);
    prop::collection::vec((0..4u8, 0..3u8, 10..600u16, any::<bool>(), ends), 1..30)
}

fn any_end() -> impl Strategy<Value = SeatEnd> {
    let bad = [
        RESET,
        SeatEnd::Silent,
        SeatEnd::Overdue,
        SeatEnd::Aborted,
        SeatEnd::Unfinished,
        SeatEnd::Unknown("ours".into()),
    ];
    prop_oneof![6 => Just(SeatEnd::Result), 1 => prop::sample::select(bad.to_vec())]
}

/// Three matches go well by design. The rest share four ids, and some have no known pod.
fn story(games: &[Game]) -> Story {
    let mut story = Story::rollout(30.0);
    story.completes("old", 19.0, 28.0).exits("old", 28.1, 0);
    for (number, (id, pod, from, assigned, ends)) in games.iter().enumerate() {
        let place = [on("other"), on("elsewhere"), Place::default()][*pod as usize].clone();
        let from = f64::from(*from) / 10.0 + number as f64 / 1000.0;
        for end in ends {
            let (player, id) = (PlayerId(story.players), format!("room-{id}"));
            if *assigned {
                let (id, place) = (MatchId(id.as_str().into()), place.clone());
                story.saw(
                    (player.0 % 3) as u32,
                    from,
                    Event::Assigned { player, id, place },
                );
            }
            story.seat(&id, &place, (from, true), from + 8.0, end.clone());
        }
    }
    story
}

/// The same history, with the shards' records arriving in another order.
fn reshuffled(history: Vec<Record>, picks: &[Index]) -> Vec<Record> {
    let mut lanes = vec![VecDeque::new(); 4];
    for record in history {
        lanes[record.shard.map_or(3, |shard| shard.0 as usize)].push_back(record);
    }
    let (mut mixed, mut picks) = (Vec::new(), picks.iter().cycle());
    while !lanes.is_empty() {
        let lane = picks.next().unwrap().index(lanes.len());
        match lanes[lane].pop_front() {
            Some(record) => mixed.push(record),
            None => _ = lanes.remove(lane),
        }
    }
    mixed
}

proptest! {
    #![proptest_config(crate::seeded(96))]

    #[test]
    fn every_match_is_counted_exactly_once(games in games(any_end())) {
        let judgement = story(&games).judged();
        let whole = games.iter().filter(|game| game.4.iter().all(|end| *end == SeatEnd::Result));
        let matches = judgement.matches;
        prop_assert_eq!(matches.total, games.len() as u64 + 3);
        prop_assert_eq!(matches.completed, whole.count() as u64 + 3);
        prop_assert_eq!(matches.completed + matches.lost + matches.unknown, matches.total);
        prop_assert_eq!(judgement.lost_matches.len() as u64, matches.lost);
        prop_assert_eq!(judgement.losses.iter().map(|loss| loss.matches).sum::<u64>(), matches.lost);
    }

    #[test]
    fn the_order_of_arrival_does_not_matter(games in games(any_end()), picks in prop::collection::vec(any::<Index>(), 1..50)) {
        let history = story(&games).history();
        prop_assert_eq!(judge(&history), judge(&reshuffled(history, &picks)));
    }

    #[test]
    fn taking_away_a_result_never_leaves_a_pass(games in games(Just(SeatEnd::Result)), pick: Index, instead in any_end()) {
        let mut history = story(&games).history();
        prop_assert_eq!(judge(&history).unwrap().verdict, Verdict::Pass);
        let is_end = |at: &usize| matches!(history[*at].event, Event::SeatEnded { .. });
        let at = *pick.get(&(0..history.len()).filter(is_end).collect::<Vec<_>>());
        match &mut history[at].event {
            Event::SeatEnded { end, .. } if instead != SeatEnd::Result => *end = instead,
            _ => _ = history.remove(at),
        }
        prop_assert_ne!(judge(&history).unwrap().verdict, Verdict::Pass);
    }

    #[test]
    fn a_history_cut_off_anywhere_never_passes_and_invents_no_loss(games in games(Just(SeatEnd::Result)), picks in prop::collection::vec(any::<Index>(), 1..50)) {
        let mut history = story(&games).history();
        let (head, _) = (history.drain(..2).collect::<Vec<_>>(), history.pop());
        let mut rest = reshuffled(history, &picks);
        rest.truncate(picks[0].index(rest.len()));
        prop_assert_eq!(judge(&[head, rest].concat()).unwrap().verdict, Verdict::Inconclusive);
    }
}
