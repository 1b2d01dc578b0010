//! Results that were forced, and results that only look so.

use super::*;
use ClaimStatus::{Failed, NotShown, Shown};

/// Twenty undisturbed matches take 8 s, and one is forfeited. Ten of different ages are on `old`
/// as it is told to stop, and `end` gives the end of each from its start.
fn tier(place: &Place, end: impl Fn(f64) -> f64) -> Story {
    let mut story = Story::rollout(30.0);
    story
        .completes("other", 2.0, 3.0)
        .pod("old", 20.0, PodEvent::Connections(30));
    (0..20).for_each(|_| _ = story.completes("new", 41.0, 49.0));
    let starts = (0..10).map(|n| 17.0 + 0.3 * f64::from(n));
    starts
        .clone()
        .for_each(|start| _ = story.plays(place, start, end(start), SeatEnd::Result));
    let last = starts.map(end).fold(0.0, f64::max);
    story
        .pod("old", last + 0.05, PodEvent::Connections(0))
        .exits("old", last + 0.1, 0);
    story
}

#[test]
fn matches_of_different_ages_that_end_together_were_forced_with_or_without_pod_names() {
    for place in [on("old"), Place::default()] {
        for forced_at in [20.01, 23.0] {
            let story = tier(&place, |_| forced_at);
            story.claims(Claim::NaturalEndings, Failed, "10 matches cut short");
            assert_eq!(
                story.blames(Cause::CutShort).lost_matches[0].pod.as_deref(),
                Some("old")
            );
        }
        tier(&place, |start| start + 8.0).claims(Claim::NaturalEndings, Shown, "23 undisturbed");
    }
}

#[test]
fn two_knock_outs_are_chance() {
    let story = tier(
        &on("old"),
        |start| if start < 17.5 { 21.0 } else { start + 8.0 },
    );
    story.claims(Claim::NaturalEndings, Shown, "no sooner");
}

#[test]
fn too_few_early_endings_to_convict_still_prove_nothing() {
    let mut story = Story::rollout(30.0);
    (0..20).for_each(|_| _ = story.completes("new", 41.0, 49.9));
    story.completes("old", 19.9, 26.0).exits("old", 26.1, 0);
    story.claims(Claim::NaturalEndings, NotShown, "1 match ended early");
}

#[test]
fn a_match_that_looks_short_because_we_read_its_start_late_is_not_cut_short() {
    let mut story = tier(&on("old"), |start| start + 6.0);
    (0..3).for_each(|_| {
        (0..10).for_each(|n| {
            _ = story.completes("old", 17.0 + 0.3 * f64::from(n), 23.0 + 0.3 * f64::from(n))
        })
    });
    story.blames(Cause::CutShort);
    for second in 17..=20 {
        story.measures(0, second.into(), &[], &[(2000, 1)]);
    }
    assert_eq!(story.judged().matches.lost, 0);
}

/// Twenty undisturbed matches take from 4 s to 10 s, and these are the last on `old`.
fn spread_tier(last: &[(f64, f64)]) -> Story {
    let mut story = Story::rollout(30.0);
    for n in (0..20).map(f64::from) {
        story.completes("new", 41.0 + 0.1 * n, 45.0 + 0.4 * n);
    }
    last.iter()
        .for_each(|(from, to)| _ = story.completes("old", *from, *to));
    story.exits("old", last[last.len() - 1].1 + 0.1, 0);
    story
}

#[test]
fn three_last_matches_of_ordinary_lengths_that_end_at_one_instant_prove_nothing() {
    let together = spread_tier(&[(17.5, 25.0), (18.5, 25.0), (19.9, 25.0)]);
    together.claims(Claim::NaturalEndings, NotShown, "3 matches ended early");
    let apart = spread_tier(&[(17.5, 24.2), (18.5, 24.6), (19.9, 25.0)]);
    apart.claims(Claim::NaturalEndings, Shown, "no sooner");
}

#[test]
fn a_lone_last_match_is_in_doubt_if_it_is_shorter_than_all_but_forfeits() {
    let mut story = Story::rollout(30.0);
    (0..4).for_each(|_| _ = story.completes("new", 41.0, 49.0));
    story.completes("new", 41.0, 42.0);
    story.completes("old", 19.9, 27.0).exits("old", 27.1, 0);
    story.claims(Claim::NaturalEndings, NotShown, "1 match ended early");
}

#[test]
fn a_run_of_forfeits_that_end_one_after_another_is_not_a_failure() {
    let mut story = Story::rollout(30.0);
    (0..35).for_each(|_| _ = story.completes("new", 41.0, 51.0));
    (0..17).for_each(|_| _ = story.completes("old", 19.9, 29.9));
    (1..=9).for_each(|n| _ = story.completes("old", 19.9, 19.9 + 0.8 * f64::from(n)));
    assert_eq!(story.exits("old", 30.0, 0).judged().matches.lost, 0);
}
