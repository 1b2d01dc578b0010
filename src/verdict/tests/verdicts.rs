use super::*;
use crate::verdict::FindingKind;

const RTT_P99: Metric = Metric::Latency(Measure::Rtt, Stat::P99);

fn findings(story: &Story) -> Vec<FindingKind> {
    story.judged().findings.iter().map(|f| f.kind).collect()
}

#[test]
fn a_run_with_no_evidence_never_passes() {
    Story::empty().is(Verdict::Inconclusive, "no match completed");
    (Story::new().expects(RTT_P99, 1.0)).is(Verdict::Inconclusive, "rtt_p99 had no samples");
    (Story::new().ask(1.0, 300)).is(Verdict::Inconclusive, "never seated: 3 of 300");
    assert_eq!(judge(&Story::new().history()[1..]), None);
}

#[test]
fn a_step_or_a_run_that_did_not_finish_proves_nothing() {
    let mut story = Story::sound(30.0);
    let (step, unfinished) = (StepId(0), Some("ImagePullBackOff".into()));
    (story
        .clone()
        .note(41.0, Event::StepEnded { step, unfinished }))
    .is(Verdict::Inconclusive, "ImagePullBackOff");
    (story.clone().note(41.0, Event::StepsGivenUp)).is(Verdict::Inconclusive, "--fail-fast");
    for (end, words) in [
        (None, "cut off"),
        (Some(RunEnd::Interrupted), "interrupted"),
    ] {
        story.end = end;
        story.is(Verdict::Inconclusive, words);
        story
            .clone()
            .loses("other", 2.0, 4.0)
            .is(Verdict::Fail, words);
    }
}

#[test]
fn after_a_rollout_a_new_pod_must_complete_a_match() {
    let mut story = Story::new();
    story.step(StepKind::Rollout, 20.0, 40.0).ready("new", 20.0);
    story
        .stop("old", 20.0, 30.0)
        .completes("old", 19.0, 28.0)
        .exits("old", 28.1, 0);
    story.completes("other", 41.0, 49.0);
    story.is(Verdict::Fail, "no new match completed on a new pod");
    story
        .completes("new", 41.0, 49.0)
        .is(Verdict::Pass, "none of");
}

#[test]
fn steps_that_overlap_share_the_pods_that_were_stopped() {
    let mut story = Story::rollout(30.0);
    story.step(StepKind::Removal, 20.0, 40.0);
    story.exits("old", 27.1, 0).completes("old", 19.0, 27.0);
    let steps = story.is(Verdict::Pass, "none of").steps;
    assert_eq!((steps[0].exposed, steps[1].exposed), (1, 1));
}

#[test]
fn losses_within_the_allowance_pass() {
    let mut story = Story::new();
    story.plan.allowed_losses = 1;
    story
        .loses("old", 1.0, 2.0)
        .is(Verdict::Pass, "1 of 2 matches lost, as allowed");
    story
        .loses("old", 1.0, 2.0)
        .is(Verdict::Fail, "2 of 3 matches lost");
}

#[test]
fn ids_may_be_used_again_and_seats_may_sit_on_several_pods() {
    let mut story = Story::new();
    for (pod, from) in [("old", 1.0), ("other", 1.0), ("old", 10.0)] {
        (0..3)
            .for_each(|_| story.seat("room", &on(pod), (from, true), from + 8.0, SeatEnd::Result));
    }
    for pod in ["old", "other", "other"] {
        story.seat("spread", &on(pod), (2.0, true), 10.0, SeatEnd::Result);
    }
    story.is(Verdict::Pass, "none of 5 matches");
}

#[test]
fn a_short_handed_match_completes_unless_most_are_so() {
    let mut story = Story::new();
    story.seat("m", &on("old"), (1.0, true), 9.0, SeatEnd::Result);
    assert_eq!(story.is(Verdict::Pass, "none of 2").matches.short_handed, 1);
    story.seat("n", &on("old"), (1.0, true), 9.0, SeatEnd::Result);
    story.is(
        Verdict::Inconclusive,
        "2 of 3 matches had fewer than 3 seats",
    );
    story.plan.shared = true;
    story.is(Verdict::Pass, "none of 3");
}

#[test]
fn unanswered_inputs_are_no_rtt_and_pass_no_limit_on_it() {
    for (inputs_ignored, inputs_unanswered, verdict, words) in [
        (300, 5, Verdict::Pass, "none of"),
        (
            0,
            20,
            Verdict::Inconclusive,
            "leaves out 20 unanswered inputs",
        ),
        (
            2000,
            0,
            Verdict::Inconclusive,
            "leaves out 2,000 unanswered inputs",
        ),
    ] {
        let sample = Sample {
            inputs_ignored,
            inputs_unanswered,
            ..Sample::default()
        };
        let mut story = Story::new();
        story
            .measures(0, 2.0, &[(1, 1000)], &[])
            .saw(1, 2.0, Event::Sample(Box::new(sample)));
        story.expects(RTT_P99, 100.0).is(verdict, words);
    }
}

#[test]
fn a_loss_that_we_may_have_caused_is_unknown() {
    let stall =
        |story: &mut Story, from, to| _ = story.saw(0, to, Event::Stalled { from: at(from) });
    let mut story = Story::new();
    story.loses("old", 1.0, 8.0);
    stall(&mut story, 2.0, 3.5);
    story.is(Verdict::Fail, "1 of 2");
    stall(&mut story, 6.0, 7.9);
    assert_eq!(
        story
            .is(Verdict::Inconclusive, "stalled 2 times")
            .matches
            .unknown,
        1
    );

    let mut story = Story::new();
    (0..2).for_each(|_| story.seat("m", &on("old"), (5.0, false), 9.0, RESET));
    story.is(Verdict::Fail, "1 of 2");
    story.saw(
        2,
        5.0,
        Event::Withdrew {
            player: PlayerId(9),
        },
    );
    story.is(Verdict::Inconclusive, "unknown");
}

#[test]
fn a_lost_worker_makes_its_matches_unknown_but_hides_no_earlier_loss() {
    let mut story = Story::new();
    let (name, shards, why) = ("worker".into(), vec![ShardId(1)], "killed".into());
    story.loses("old", 1.0, 8.0).saw(1, 5.0, Event::Mark);
    story.note(5.1, Event::WorkerLost { name, shards, why });
    assert_eq!(story.is(Verdict::Inconclusive, "killed").matches.unknown, 2);
    story.loses("old", 1.0, 3.0).is(Verdict::Fail, "1 of 3");
}

#[test]
fn percentiles_come_from_merged_histograms() {
    let mut story = Story::new();
    story
        .measures(0, 2.0, &[(1, 9900)], &[])
        .measures(1, 2.0, &[(1000, 100)], &[]);
    let rtt = story.judged().rtt;
    assert_eq!(
        [0.95, 0.995].map(|q| rtt.quantile(q).unwrap().round()),
        [1.0, 1000.0]
    );
}

#[test]
fn a_missed_expectation_fails_unless_our_own_lag_explains_it() {
    for (rtt, lag, verdict, words) in [
        (90, 1, Verdict::Pass, "none of"),
        (150, 1, Verdict::Fail, "must be at most 100 ms"),
        (
            150,
            70,
            Verdict::Inconclusive,
            "lag is enough to explain it",
        ),
        (90, 200, Verdict::Inconclusive, "saturated"),
        (2100, 1500, Verdict::Inconclusive, "lag is enough"),
        (5000, 200, Verdict::Fail, "rtt_p99"),
    ] {
        let mut story = Story::new();
        story.measures(0, 2.0, &[(1, 50), (rtt, 50)], &[(lag, 100)]);
        story.expects(RTT_P99, 100.0).is(verdict, words);
    }
}

#[test]
fn unsent_inputs_and_shortages_are_our_own_failures() {
    let sample = Sample {
        inputs_due: 100,
        inputs_sent: 97,
        ..Sample::default()
    };
    (Story::new().saw(0, 2.0, Event::Sample(Box::new(sample))))
        .is(Verdict::Inconclusive, "sent 97 of 100");
    (Story::new().saw(0, 2.0, Event::Shortage("ports".into())))
        .is(Verdict::Inconclusive, "ran out of ports");
}

#[test]
fn uptime_is_the_share_of_player_time_in_play() {
    let mut story = Story::new();
    let (player, from) = (PlayerId(0), at(1.0));
    story
        .measures(0, 2.0, &[], &[])
        .saw(0, 1.3, Event::Outage { player, from });
    story
        .clone()
        .expects(Metric::Uptime, 90.0)
        .is(Verdict::Pass, "none of");
    story
        .expects(Metric::Uptime, 99.0)
        .is(Verdict::Fail, "uptime was 90%");
}

#[test]
fn warnings_need_no_lost_match() {
    let mut thin = Story::rollout(10.0);
    thin.completes("old", 19.5, 28.5).exits("old", 28.6, 0);
    assert_eq!(findings(&thin), [FindingKind::ThinMargin]);

    let mut stuck = Story::rollout(15.0);
    stuck.completes("old", 19.0, 28.0).exits("old", 35.0, 137);
    assert_eq!(findings(&stuck), [FindingKind::DrainNeverEnds]);

    let refused = |why: Disconnect| {
        let mut story = Story::sound(30.0);
        for player in (0..3).map(PlayerId) {
            story.saw(
                0,
                20.5,
                Event::Refused {
                    player,
                    why: why.clone(),
                },
            );
        }
        story
    };
    let lagging = refused(Disconnect::DialFailed("refused".into()));
    assert_eq!(findings(&lagging), [FindingKind::RoutingLag]);
    assert_eq!(findings(&refused(Disconnect::Rejected(503))), []);

    let slow = |rtt| {
        let mut story = Story::sound(30.0);
        story
            .measures(0, 10.0, &[(2, 99)], &[(1, 99)])
            .measures(0, 25.0, &[(rtt, 99)], &[(1, 99)]);
        story
    };
    assert_eq!(findings(&slow(80)), []);
    assert_eq!(findings(&slow(900)), [FindingKind::DrainStall]);
    let mut tight = slow(80);
    tight.stop("other", 20.0, 30.0).exits("other", 20.1, 0);
    assert_eq!(findings(&tight), [FindingKind::CapacityHole]);
    let stall = Event::Stalled { from: at(22.0) };
    assert_eq!(findings(tight.clone().saw(0, 24.0, stall)), []);
    for story in [thin, stuck, lagging, tight] {
        story.is(Verdict::Pass, "none of");
    }
}

#[test]
fn players_that_we_held_back_are_load_that_was_not_sent() {
    for (held_back_us, verdict, words) in [
        (9, Verdict::Pass, "none of"),
        (11, Verdict::Inconclusive, "11% of their time"),
    ] {
        let sample = Sample {
            player_us: 100,
            held_back_us,
            ..Sample::default()
        };
        (Story::new().saw(0, 2.0, Event::Sample(Box::new(sample)))).is(verdict, words);
    }
}

#[test]
fn arrivals_left_in_the_queue_are_load_that_was_never_seated() {
    for (players, verdict, words) in [
        (3, Verdict::Pass, "none of"),
        (300, Verdict::Inconclusive, "never seated: 3 of 300"),
    ] {
        let mut story = Story::new();
        story
            .records
            .retain(|record| !matches!(record.event, Event::LoadAsked { .. }));
        let sample = Sample {
            players,
            ..Sample::default()
        };
        story.note(
            0.0,
            Event::LoadAsked {
                players: 0,
                arrivals_per_s: 100.0,
            },
        );
        story
            .saw(0, 5.0, Event::Sample(Box::new(sample)))
            .is(verdict, words);
    }
}
