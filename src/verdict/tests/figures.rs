//! The bots' own measures and checks, and the figures that are taken unasked.

use super::*;

fn name(text: &str) -> FigureName {
    FigureName::new(text).unwrap()
}

/// Each of two shards has sampled this, at 2 s.
fn sampled(fill: impl Fn(&mut Sample)) -> Story {
    let mut sample = Sample {
        player_us: 2_000_000,
        ..Sample::default()
    };
    fill(&mut sample);
    let mut story = Story::new();
    for shard in 0..2 {
        story.saw(shard, 2.0, Event::Sample(Box::new(sample.clone())));
    }
    story
}

#[test]
fn a_measure_is_held_to_its_limit_and_a_misspelt_one_never_passes() {
    let story = sampled(|sample| {
        let moves = sample.measures.entry(name("move")).or_default();
        moves.record_many(span(0.002), 10);
    });
    let limited = |measure, limit| {
        let metric = Metric::Latency(Measure::Named(name(measure)), Stat::P95);
        story.clone().expects(metric, limit).clone()
    };
    let run = limited("move", 5.0).is(Verdict::Pass, "none of");
    assert_eq!(run.measures["move"].count, 20);
    let second = run.timeline.iter().find(|second| second.at_s == 2).unwrap();
    assert_eq!(
        (&run.charted[0][..], second.charted_p99_ms),
        ("move", [Some(2.0), None, None])
    );
    limited("move", 1.0).is(Verdict::Fail, "measures.move.p95 was 2 ms");
    limited("moves", 5.0).is(
        Verdict::Inconclusive,
        "no samples; the bot recorded only `move`",
    );
}

#[test]
fn one_failed_check_fails_the_run_unless_its_limit_allows_it() {
    let checked = |passed, failed| {
        sampled(|sample| {
            _ = sample
                .checks
                .insert(name("legal"), CheckCount { passed, failed })
        })
    };
    let limit = Metric::Check(name("legal"));
    checked(5, 0).is(Verdict::Pass, "none of");
    checked(10_000_000, 1).is(
        Verdict::Fail,
        "99.999%, and must be at least 100%: 2 of 20,000,002 failed",
    );
    checked(99, 1)
        .expects(limit, 99.0)
        .is(Verdict::Pass, "none of");
    checked(98, 2)
        .expects(limit, 99.0)
        .is(Verdict::Fail, "checks.legal was 98%");
    Story::new()
        .expects(limit, 0.0)
        .is(Verdict::Inconclusive, "checks.legal had no samples");
}

#[test]
fn traffic_is_limited_in_its_busiest_second_and_for_each_player() {
    let mut story = sampled(|sample| (sample.bytes_in, sample.bytes_out) = (1000, 10));
    let quiet = Sample {
        player_us: 1_000_000,
        bytes_in: 500,
        ..Sample::default()
    };
    story.saw(0, 3.0, Event::Sample(Box::new(quiet)));
    for (metric, measured) in [
        (Metric::BytesInPerS, 2000.0),
        (Metric::BytesOutPerS, 20.0),
        (Metric::BytesInPerPlayer, 500.0),
        (Metric::BytesOutPerPlayer, 4.0),
    ] {
        story
            .clone()
            .expects(metric, measured)
            .is(Verdict::Pass, "none of");
        let words = format!("{metric} was {measured} B/s");
        story
            .clone()
            .expects(metric, measured - 1.0)
            .is(Verdict::Fail, &words);
        sampled(|_| {})
            .expects(metric, 1e9)
            .is(Verdict::Inconclusive, "no samples");
    }
}
