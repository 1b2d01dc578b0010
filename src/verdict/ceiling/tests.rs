//! Written searches, judged from their records.

use std::time::Duration;

use super::bracket::Bracket;
use super::bracket::tests::{knee, searched};
use super::conclude;
use super::sizing::tests::search;
use super::tracker::LevelTracker;
use crate::history::*;
use crate::verdict::{Judgement, Level, Outcome, Verdict};

fn at(second: u64) -> Time {
    Time(second * 1_000_000 + 500)
}

fn tracker() -> LevelTracker {
    tracker_of("", false)
}

/// `limits` are beside the one on RTT.
fn tracker_of(limits: &str, default_rtt_limit: bool) -> LevelTracker {
    let text = format!("load: {{players: 300}}\nexpect: {{rtt_p99: 100ms, {limits}}}");
    let scenario = crate::scenario::parse(&text, "s.yaml", ".".as_ref(), &[]).unwrap();
    let mut tracker = LevelTracker::default();
    tell(
        &mut tracker,
        0,
        Event::RunStarted(Box::new(scenario.plan(jiff::Timestamp::UNIX_EPOCH))),
    );
    tell(
        &mut tracker,
        0,
        Event::SearchStarted(Box::new(Search {
            default_rtt_limit,
            ..search(300, 9000)
        })),
    );
    tracker
}

fn tell(tracker: &mut LevelTracker, second: u64, event: Event) {
    tracker.observe(&Record {
        at: at(second),
        shard: Some(ShardId(0)),
        event,
    });
}

fn sample(seated: u64, rtt_ms: u64, lag_ms: u64) -> Sample {
    let mut sample = Sample {
        players: 300,
        seated,
        inputs_due: 100,
        inputs_sent: 100,
        ..Sample::default()
    };
    sample.rtt.record_many(Duration::from_millis(1), 50);
    sample.rtt.record_many(Duration::from_millis(rtt_ms), 50);
    sample.lag.record_many(Duration::from_millis(lag_ms), 100);
    sample
}

/// 300 players, asked for at 2 s and measured from 5 s to 15 s, with `event` at 8 s.
fn level(samples: impl Fn(u64) -> Sample, event: Event) -> Level {
    held(tracker(), false, samples, event).levels.remove(0)
}

fn held(
    mut tracker: LevelTracker,
    confirming: bool,
    samples: impl Fn(u64) -> Sample,
    event: Event,
) -> LevelTracker {
    let trial = Trial {
        players: 300,
        confirming,
        asked: at(2),
        from_s: 5,
        to_s: 15,
    };
    tell(&mut tracker, 2, Event::LevelStarted(trial));
    tell(&mut tracker, 8, event);
    (3..=16).for_each(|second| {
        tell(
            &mut tracker,
            second,
            Event::Sample(Box::new(samples(second))),
        )
    });
    tell(&mut tracker, 15, Event::LevelEnded);
    tracker
}

fn steady(seated: u64, rtt_ms: u64, lag_ms: u64) -> Level {
    level(|_| sample(seated, rtt_ms, lag_ms), Event::Mark)
}

#[test]
fn only_the_steady_seconds_are_measured() {
    let level = level(
        |second| sample(300, if (6..=15).contains(&second) { 2 } else { 900 }, 1),
        Event::Mark,
    );
    assert_eq!(
        (level.outcome, level.rtt_ms.count, level.inputs_per_s),
        (Outcome::Held, 1000, 100.0)
    );
}

#[test]
fn a_miss_is_the_pods_unless_our_own_lag_may_explain_it() {
    for (rtt, lag, outcome) in [
        (150, 1, Outcome::Broke),
        (103, 4, Outcome::Broke),
        (500, 30, Outcome::Broke),
        (136, 19, Outcome::Unmeasured),
        (180, 9, Outcome::Unmeasured),
        (200, 30, Outcome::Unmeasured),
        (400, 60, Outcome::Unmeasured),
        (130, 60, Outcome::Unmeasured),
        (900, 200, Outcome::Unmeasured),
        (2, 200, Outcome::Unmeasured),
    ] {
        assert_eq!(
            steady(300, rtt, lag).outcome,
            outcome,
            "RTT {rtt}, lag {lag}"
        );
    }
}

/// Every input takes `rtt_ms`.
fn overloaded(rtt_ms: u64, lag_ms: u64, event: Event) -> Outcome {
    let slow = |_| {
        let mut sample = sample(300, rtt_ms, lag_ms);
        sample.rtt.record_many(Duration::from_millis(rtt_ms), 100);
        sample
    };
    level(slow, event).outcome
}

#[test]
fn a_busy_machine_excuses_less_when_most_inputs_are_slow() {
    assert_eq!(overloaded(180, 9, Event::Mark), Outcome::Broke);
    assert_eq!(overloaded(130, 9, Event::Mark), Outcome::Unmeasured);
}

#[test]
fn a_local_pod_that_a_busy_machine_kept_from_a_core_has_not_broken() {
    for (cpu_cores, lag, outcome) in [
        (0.4, 12, Outcome::Unmeasured),
        (0.4, 2, Outcome::Broke),
        (1.0, 12, Outcome::Broke),
        (0.02, 12, Outcome::Broke),
    ] {
        let change = PodEvent::Usage {
            cpu_cores,
            memory_bytes: 1,
        };
        let pod = "a".into();
        let found = overloaded(2000, lag, Event::Pod { pod, change });
        assert_eq!(found, outcome, "{cpu_cores} cores, lag {lag}");
    }
}

#[test]
fn a_search_that_a_busy_machine_ended_gives_a_lower_bound_and_says_why() {
    let mut tracker = tracker();
    let (held, disturbed) = (steady(300, 31, 12), steady(300, 136, 19));
    while let Some((players, confirming)) = Bracket::of(&tracker.levels, 3).next(&search(300, 9000))
    {
        let like = if players <= 300 { &held } else { &disturbed };
        tracker.levels.push(Level {
            players,
            confirming,
            ..like.clone()
        });
    }
    let run = conclude(Judgement::default(), tracker);
    let ceiling = run.ceiling.unwrap();
    assert_eq!(
        (
            run.verdict,
            ceiling.players,
            ceiling.at_least,
            ceiling.broke_at
        ),
        (Verdict::Inconclusive, None, Some(300), None)
    );
    assert!(run.reasons[1].contains("too busy"), "{:?}", run.reasons);
}

#[test]
fn one_bad_second_is_fleeting_and_ten_are_not() {
    assert!(
        level(
            |second| sample(300, if second == 9 { 900 } else { 2 }, 1),
            Event::Mark
        )
        .fleeting
    );
    assert!(!steady(300, 900, 1).fleeting);
}

#[test]
fn a_pod_that_is_quick_but_fails_its_players_has_broken() {
    let broke = |event| level(|_| sample(300, 2, 1), event).broke;
    let silent = |heard| Event::SeatEnded {
        player: PlayerId(0),
        end: SeatEnd::Silent,
        heard,
        frames: Vec::new(),
    };
    assert_eq!(broke(silent(at(3))).as_deref(), Some("lost_matches"));
    assert_eq!(
        broke(silent(at(1))),
        None,
        "it went quiet under the level before"
    );
    let change = PodEvent::Exited(PodExit::default());
    assert_eq!(
        broke(Event::Pod {
            pod: "a".into(),
            change
        })
        .as_deref(),
        Some("crashed")
    );
    assert_eq!(steady(150, 2, 1).broke.as_deref(), Some("seated"));
    let mute = |_| Sample {
        rtt: Latencies::default(),
        ..sample(300, 2, 1)
    };
    assert_eq!(level(mute, Event::Mark).broke.as_deref(), Some("answered"));
}

#[test]
fn a_shortage_of_ours_is_not_blamed_on_the_pod() {
    let level = level(|_| sample(150, 2, 1), Event::Shortage("ports".into()));
    assert_eq!(level.outcome, Outcome::Unmeasured);
}

#[test]
fn an_overload_has_cleared_after_two_good_seconds_under_the_next_load() {
    let mut tracker = tracker();
    let calm = [900, 2, 2].into_iter().zip(1..).map(|(rtt, second)| {
        tell(
            &mut tracker,
            second,
            Event::Sample(Box::new(sample(300, rtt, 1))),
        );
        tracker.is_calm(300)
    });
    assert!(calm.eq([false, false, true]));
    assert!(!tracker.is_calm(200));
}

#[test]
fn a_second_pod_spoils_the_search() {
    let mut tracker = tracker();
    tracker.levels.push(steady(300, 2, 1));
    let change = PodEvent::Created {
        revision: "1".into(),
        node: None,
    };
    tell(
        &mut tracker,
        20,
        Event::Pod {
            pod: "b".into(),
            change,
        },
    );
    let run = conclude(Judgement::default(), tracker);
    assert!(run.verdict == Verdict::Inconclusive && run.reasons[1].contains("autoscaler"));
}

#[test]
fn only_a_closed_bracket_names_a_ceiling() {
    let judged = |fares: &dyn Fn(u64) -> (Outcome, bool), most_levels| {
        let mut tracker = tracker();
        tracker.levels = searched(&search(300, 9000), |players, _| fares(players));
        tracker.levels.truncate(most_levels);
        let run = conclude(Judgement::default(), tracker);
        let ceiling = run.ceiling.unwrap();
        (
            run.verdict,
            ceiling.players,
            ceiling.sizing.is_some(),
            run.reasons.join("; "),
        )
    };
    let (verdict, players, sized, _) = judged(&|players| knee(players, 1200), 99);
    assert_eq!((verdict, players, sized), (Verdict::Pass, Some(1200), true));
    let (verdict, players, _, why) = judged(&|players| knee(players, 20_000), 99);
    assert_eq!((verdict, players), (Verdict::Inconclusive, None));
    assert!(
        why.contains("at least 9,000") && why.contains("--max"),
        "{why}"
    );
    let (verdict, players, sized, why) = judged(&|players| knee(players, 1200), 5);
    assert_eq!(
        (verdict, players, sized),
        (Verdict::Inconclusive, None, false),
        "{why}"
    );
    assert_eq!(
        judged(&|_| (Outcome::Unmeasured, false), 99).0,
        Verdict::Inconclusive
    );
    assert_eq!(judged(&|players| knee(players, 0), 99).0, Verdict::Fail);
}

/// A level of a bot whose inputs get no answer by design, and whose moves take `move_ms`.
fn turn_based(
    limits: &str,
    default_rtt_limit: bool,
    confirming: bool,
    move_ms: u64,
) -> LevelTracker {
    let samples = |_| {
        let mut sample = Sample {
            rtt: Latencies::default(),
            inputs_untimed: 100,
            ..sample(300, 1, 1)
        };
        let moves = sample.measures.entry(FigureName::new("move").unwrap());
        moves.or_default().record(Duration::from_millis(move_ms));
        sample
    };
    let result = Event::SeatEnded {
        player: PlayerId(0),
        end: SeatEnd::Result,
        heard: at(8),
        frames: Vec::new(),
    };
    held(
        tracker_of(limits, default_rtt_limit),
        confirming,
        samples,
        result,
    )
}

const MOVE: &str = "measures: {move: {p95: 50ms}}";

#[test]
fn a_bot_that_times_no_input_is_held_to_its_own_measure() {
    let quick = turn_based(MOVE, true, true, 2);
    assert_eq!(
        quick.levels[0].result(),
        "held for 10 s: measures.move.p95 2 ms"
    );
    assert!(quick.is_calm(300));
    let slow = turn_based(MOVE, true, true, 80);
    assert_eq!(slow.levels[0].broke.as_deref(), Some("measures.move.p95"));
    assert!(!slow.levels[0].fleeting && !slow.is_calm(300));
}

#[test]
fn a_limit_with_no_samples_gives_no_ceiling_and_ends_the_search() {
    let also_login = "measures: {move: {p95: 50ms}, login: {max: 1s}}";
    assert_eq!(
        turn_based(also_login, true, false, 2).levels[0].outcome,
        Outcome::Held
    );
    for (limits, default_rtt_limit, confirming, why) in [
        (also_login, true, true, "measures.login.max had no samples"),
        (
            "measures: {mvoe: {p95: 50ms}}",
            true,
            false,
            "recorded only `move`",
        ),
        (MOVE, false, true, "rtt_p99 had no samples"),
        ("refusals: 0", true, false, "the bot times no input"),
    ] {
        let tracker = turn_based(limits, default_rtt_limit, confirming, 2);
        assert_eq!(tracker.levels[0].outcome, Outcome::Unmeasured, "{limits}");
        assert!(tracker.spoiled.is_some(), "{limits}");
        let run = conclude(Judgement::default(), tracker);
        assert!(
            run.verdict == Verdict::Inconclusive && run.reasons[1].contains(why),
            "{:?}",
            run.reasons
        );
    }
}
