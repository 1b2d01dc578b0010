//! Measures the judge on simulated tiers whose truth is known.
//!
//! `tier` draws a set-up from a seed, `world` plays it and writes its history, and the real judge
//! reads that. `truth` defines the right answer, and `table` counts.
//!
//! ```sh
//! cargo test --test it simulated_tiers -- --nocapture
//! TIERS=20000 FIRST_SEED=5000 cargo test --test it simulated_tiers -- --nocapture
//! SEED=17 cargo test --test it one_simulated_tier -- --ignored --nocapture
//! ```

pub mod table;
pub mod tier;
pub mod truth;
mod world;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use drainproof::history::Event;
use drainproof::verdict::judge;

use table::{Answer, Table};
use tier::Tier;
use truth::Truth;

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Calls `play` for `count` seeds, on this many threads.
pub fn for_each_seed(count: u64, threads: usize, play: impl Fn(u64) + Sync) {
    let (first, next) = (setting("FIRST_SEED", 0), AtomicU64::new(0));
    let turns = || std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
    let work = || {
        turns()
            .take_while(|turn| *turn < count)
            .for_each(|turn| play(first + turn))
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
}

#[test]
fn the_judge_meets_its_targets() {
    meets_targets(Tier::simulated, 3000);
}

#[test]
fn it_meets_them_where_players_stay_or_resume() {
    meets_targets(Tier::with_sessions, 1000);
}

fn meets_targets(draw: fn(u64) -> Tier, tiers: u64) {
    let table = Mutex::new(Table::default());
    let threads = setting("THREADS", 1) as usize;
    for_each_seed(setting("TIERS", tiers), threads, |seed| {
        let tier = draw(seed);
        let (history, account) = world::play(&tier);
        assert!(
            tier.fault.is_some() || account.harmed == 0,
            "sound tier {seed} lost a match"
        );
        let report = serde_json::to_value(judge(&history).unwrap()).unwrap();
        (table.lock().unwrap()).add(&tier, &account, &Answer::of(&report));
    });
    let table = table.into_inner().unwrap();
    for (seed, miss) in &table.misses {
        println!("SEED={seed} {miss}");
    }
    println!("\nSimulated:\n\n{table}");

    let unsound = table.sum(|truth| matches!(truth, Truth::Unsound(_)));
    let sound = table.sum(Truth::is_sound);
    let fair = table.sum(|truth| truth == Truth::FairlyTested);
    let all = table.sum(|_| true);
    let targets = [
        (
            "unsound tiers passed",
            unsound.pass,
            unsound.runs(),
            0.0..=0.0,
        ),
        ("sound tiers failed", sound.fail, sound.runs(), 0.0..=0.0001),
        (
            "fairly tested tiers passed",
            fair.pass,
            fair.runs(),
            0.97..=1.0,
        ),
        (
            "failures named the right cause first",
            all.right,
            all.fail,
            0.99..=1.0,
        ),
    ];
    let mut missed = Vec::new();
    for (what, count, of, target) in targets {
        let share = count as f64 / of as f64;
        println!("{count} of {of} {what} ({:.3}%)", share * 100.0);
        missed.extend((!target.contains(&share)).then_some(what));
    }
    assert!(missed.is_empty(), "off target: {missed:?}");
}

#[test]
fn a_seed_always_gives_the_same_history() {
    let history = |seed| world::play(&Tier::simulated(seed)).0;
    assert!(history(1) == history(1));
    assert!(history(1) != history(2));
}

#[test]
#[ignore = "prints the tier that SEED names; with SESSIONS=1, of those whose players stay or resume"]
fn one_simulated_tier() {
    let draw = if setting("SESSIONS", 0) == 1 {
        Tier::with_sessions
    } else {
        Tier::simulated
    };
    let tier = draw(setting("SEED", 0));
    let (history, account) = world::play(&tier);
    for record in history.iter().skip(1) {
        if !matches!(record.event, Event::Sample(_)) {
            println!("{:8.3} {:?}", record.at.seconds(), record.event);
        }
    }
    let judgement = judge(&history).unwrap();
    println!("{}", serde_json::to_string_pretty(&judgement).unwrap());
    println!("{tier:?}\n{account:?}\n{:?}", Truth::of(&tier, &account));
    let report = serde_json::to_value(&judgement).unwrap();
    let mut table = Table::default();
    table.add(&tier, &account, &Answer::of(&report));
    assert!(table.misses.is_empty(), "{:?}", table.misses);
}
