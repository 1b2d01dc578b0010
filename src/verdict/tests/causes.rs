use super::*;
use crate::verdict::Attribution;

#[test]
fn a_short_grace_is_named_with_the_grace_that_was_needed() {
    let mut story = Story::rollout(3.0);
    story.drains("old", 20.1).exits("old", 23.0, 137);
    story.loses("old", 19.6, 23.0).loses("old", 17.0, 23.0);
    let judgement = story.blames(Cause::GraceTooShort);
    let loss = &judgement.losses[0];
    assert_eq!(
        loss.what,
        "old was killed 3.0 s after it was told to stop, with 2 matches live; \
         the longest needed up to 6.6 s more"
    );
    assert_eq!(loss.fix, "set terminationGracePeriodSeconds to at least 13");
    assert_eq!(judgement.lost_matches[0].last_frames, ["last words"]);
    assert_eq!(
        (judgement.steps[0].lost, judgement.steps[0].exposed),
        (2, 2)
    );
}

#[test]
fn a_kill_at_the_deadline_is_a_short_grace_unless_the_server_took_no_notice() {
    let mut story = Story::rollout(3.0);
    story.exits("old", 23.0, 137).loses("old", 19.0, 23.0);
    story.pod("old", 20.1, PodEvent::Asked { ready: true });
    let fix = &story.blames(Cause::GraceTooShort).losses[0].fix;
    assert!(
        fix.contains("handles SIGTERM") && fix.ends_with("at least 13"),
        "{fix}"
    );
    story
        .loses("old", 22.5, 23.0)
        .blames(Cause::DrainNeverBegan);
    story.pod("old", 20.0, PodEvent::HookStarted);
    story.blames(Cause::GraceTooShort);
    story.pod("old", 20.5, PodEvent::HookEnded { error: None });
    story.blames(Cause::DrainNeverBegan);
    story
        .pod("old", 21.0, PodEvent::Ready(false))
        .blames(Cause::GraceTooShort);
}

#[test]
fn an_early_knock_out_and_a_forfeit_hide_no_cause_and_the_advice_covers_the_longest_match() {
    let mut story = Story::rollout(4.0);
    story
        .completes("other", 1.0, 2.0)
        .completes("other", 1.0, 15.5);
    story.drains("old", 20.1).exits("old", 24.0, 137);
    for (ended, end) in [(21.0, SeatEnd::Result), (24.0, RESET), (24.0, RESET)] {
        story.seat("m", &on("old"), (19.0, true), ended, end);
    }
    assert!(
        story.blames(Cause::GraceTooShort).losses[0]
            .fix
            .ends_with("at least 19")
    );
}

#[test]
fn a_wrapper_that_swallows_the_signal_is_named() {
    for (exit, code) in [(20.01, 143), (23.0, 137)] {
        let mut story = Story::rollout(3.0);
        story.pod("old", 20.0, PodEvent::Wrapper("npm".into()));
        story.exits("old", exit, code).loses("old", 19.0, exit);
        assert!(
            story.blames(Cause::DrainNeverBegan).losses[0]
                .fix
                .contains("`npm`")
        );
    }
}

#[test]
fn a_pod_that_dies_in_silence_is_no_stall() {
    let mut story = Story::rollout(30.0);
    story
        .exits("old", 20.05, 0)
        .plays(&on("old"), 18.0, 19.9, SeatEnd::Silent);
    story.blames(Cause::ExitedEarly);
}

#[test]
fn sockets_that_end_before_their_stopping_pod_does_may_have_been_cut_by_a_proxy() {
    let mut story = Story::rollout(30.0);
    story
        .pod("old", 20.0, PodEvent::Signalled)
        .exits("old", 22.0, 0)
        .loses("old", 19.0, 21.0);
    let fix = &story.blames(Cause::ConnectionCut).losses[0].fix;
    assert!(
        fix.contains("sidecar") && fix.contains("the server must wait"),
        "{fix}"
    );
}

#[test]
fn with_no_path_the_server_is_the_place_to_look() {
    for (address, words) in [
        ("old.test:7777", "dialled the pod itself"),
        ("proxy:80", "look at the path"),
    ] {
        let place = Place {
            address: Some(address.into()),
            ..on("old")
        };
        let judgement = Story::new()
            .plays(&place, 1.0, 3.0, RESET)
            .blames(Cause::ConnectionCut);
        assert!(judgement.losses[0].fix.contains(words));
    }
}

#[test]
fn no_cause_is_stated_from_a_fleet_that_could_not_be_watched() {
    let mut story = Story::new();
    story
        .loses("old", 2.0, 5.0)
        .exits("old", 5.0, 0)
        .blames(Cause::Crashed);
    story.note(8.0, Event::FleetUnseen { from: at(3.0) });
    assert!(
        story.blames(Cause::Undetermined).losses[0]
            .fix
            .contains("could not be watched")
    );
}

#[test]
fn an_exit_before_the_deadline_is_the_servers_or_its_hooks() {
    let mut story = Story::rollout(30.0);
    story.exits("old", 20.2, 0).loses("old", 19.0, 20.1);
    story.loses("old", 11.0, 20.1);
    story.blames(Cause::ExitedEarly);
    let error = Some("no such program".into());
    story.pod("old", 20.05, PodEvent::HookEnded { error });
    let judgement = story.blames(Cause::HookFailed);
    assert!(judgement.losses[0].what.contains("no such program"));
}

#[test]
fn a_crash_is_charged_to_the_life_that_ended_and_not_to_its_restart() {
    let mut story = Story::new();
    story.exits("old", 5.0, 134).loses("old", 2.0, 5.0);
    story.pod("old", 5.01, PodEvent::Running { addresses: vec![] });
    story.loses("old", 5.02, 5.03).completes("old", 6.0, 14.0);
    let pods = story.blames(Cause::Crashed).pods;
    let counts: Vec<_> = pods.iter().map(|pod| (pod.matches, pod.lost)).collect();
    assert_eq!(counts, [(2, 2), (1, 0), (1, 0)]);
}

#[test]
fn a_dial_that_a_live_pod_never_answers_is_a_silence() {
    let unanswered = SeatEnd::Disconnected(Disconnect::TimedOut("connecting".into()));
    for (exit, cause) in [(39.0, Cause::WentSilent), (20.1, Cause::SeatNeverJoined)] {
        let mut story = Story::rollout(30.0);
        story.exits("old", exit, 0);
        (0..3).for_each(|_| story.seat("m", &on("old"), (19.9, false), 29.9, unanswered.clone()));
        story.blames(cause);
    }
}

#[test]
fn seats_that_wait_in_vain_for_one_that_was_cut_off_are_no_silence() {
    let mut story = Story::new();
    story.seat("m", &on("old"), (12.0, false), 12.1, SeatEnd::Silent);
    story.seat("m", &on("old"), (12.0, false), 12.1, SeatEnd::Silent);
    story.seat("m", &on("old"), (12.0, false), 12.2, RESET);
    story.blames(Cause::ConnectionCut);
}

#[test]
fn an_abort_or_a_result_under_the_least_length_is_cut_short() {
    let mut story = Story::new();
    story.plan.min_length = span(8.5);
    story.plays(&on("old"), 1.0, 10.0, SeatEnd::Aborted);
    assert_eq!(story.blames(Cause::CutShort).matches.lost, 2);
}

#[test]
fn a_seat_without_its_result_loses_the_match() {
    for ends in [
        vec![SeatEnd::Result, RESET, SeatEnd::Result],
        vec![SeatEnd::Overdue; 3],
        vec![RESET; 3],
    ] {
        let mut story = Story::new();
        for end in ends {
            story.seat("m", &on("old"), (1.0, true), 10.0, end);
        }
        assert_eq!(story.blames(Cause::NoResult).matches.lost, 1);
    }
}

#[test]
fn a_silence_is_dated_from_the_last_frame() {
    let mut story = Story::rollout(19.0);
    story.exits("old", 39.0, 137);
    story.plays(&on("old"), 18.0, 19.9, SeatEnd::Silent);
    let judgement = story.blames(Cause::WentSilent);
    assert_eq!(judgement.lost_matches[0].lost_s, 19.9);
    assert_eq!(judgement.matches.exposed, 1);
}

#[test]
fn a_match_placed_past_the_allowance_is_named_whether_or_not_it_survives() {
    let mut story = Story::rollout(15.0);
    story.drains("old", 20.1).exits("old", 35.0, 137);
    story
        .completes("old", 19.0, 27.0)
        .completes("old", 24.9, 33.0);
    story.is(Verdict::Pass, "none of");
    story.completes("old", 26.0, 34.5);
    story.is(Verdict::Fail, "old got 1 new match up to 6.0 s after");
    story.loses("old", 30.0, 35.0);
    story.blames(Cause::PlacedWhileDraining);
}

#[test]
fn a_pod_that_leaves_before_its_players_arrive_forgot_their_seats() {
    let mut story = Story::rollout(30.0);
    story.drains("old", 20.1).exits("old", 20.2, 0);
    (0..3).for_each(|_| story.seat("m", &on("old"), (19.5, false), 21.0, RESET));
    story.blames(Cause::SeatNeverJoined);
    story.loses("old", 18.0, 20.2).blames(Cause::ExitedEarly);
}

#[test]
fn sockets_that_end_while_the_pod_lives_were_cut() {
    let mut story = Story::rollout(30.0);
    story.loses("other", 20.0, 24.0).loses("other", 15.0, 24.0);
    story.exits("old", 24.1, 0).loses("old", 19.0, 24.0);
    for (ended, end) in [
        (24.0, RESET),
        (31.0, SeatEnd::Result),
        (31.0, SeatEnd::Result),
    ] {
        story.seat("partly", &on("other"), (23.0, true), ended, end);
    }
    story.blames(Cause::ConnectionCut);
}

#[test]
fn with_no_sight_of_the_pods_a_loss_counts_and_has_no_cause() {
    let mut story = Story::empty();
    story.plays(&Place::default(), 1.0, 3.0, RESET);
    assert_eq!(story.blames(Cause::Undetermined).lost_matches[0].pod, None);
}

#[test]
fn a_pod_is_found_by_its_address_or_else_by_timing() {
    for (address, how) in [
        ("old.test:7777", Attribution::Dialled),
        ("service:80", Attribution::Inferred),
    ] {
        let mut story = Story::rollout(3.0);
        let (pod, address) = (None, Some(address.into()));
        story.drains("old", 20.1).exits("old", 23.0, 137);
        story.plays(&Place { pod, address }, 19.0, 23.2, RESET);
        let lost = &story.blames(Cause::GraceTooShort).lost_matches[0];
        assert_eq!((lost.pod.as_deref(), lost.attribution), (Some("old"), how));
    }
}

#[test]
fn udp_that_stops_as_its_pod_leaves_the_service_was_moved_unless_the_pod_was_dialled_or_died() {
    for (address, exit, is_udp, cause) in [
        ("service:7777", 26.0, true, Cause::FlowMoved),
        ("service:7777", 45.0, true, Cause::FlowMoved),
        ("service:7777", 20.6, true, Cause::ExitedEarly),
        ("old.test:7777", 45.0, true, Cause::WentSilent),
        ("service:7777", 45.0, false, Cause::WentSilent),
    ] {
        let mut story = Story::rollout(30.0);
        story.plan.udp_address = is_udp;
        story.pod("old", 20.2, PodEvent::Ready(false));
        let place = Place {
            address: Some(address.into()),
            ..on("old")
        };
        story.exits("old", exit, 0);
        story
            .plays(&place, 18.0, 20.5, SeatEnd::Silent)
            .blames(cause);
    }
}

#[test]
fn a_tcp_server_that_hangs_up_at_the_signal_left_early_however_slowly_it_exits() {
    let closed = crate::history::Disconnect::Ended(crate::history::Ending::Closed);
    for (address, cause) in [
        ("old.test:7777", Cause::ExitedEarly),
        ("proxy:80", Cause::ConnectionCut),
    ] {
        let place = Place {
            address: Some(address.into()),
            ..on("old")
        };
        let mut story = Story::rollout(30.0);
        story
            .pod("old", 20.0, PodEvent::Signalled)
            .exits("old", 24.0, 0);
        story
            .plays(&place, 18.0, 20.1, SeatEnd::Disconnected(closed.clone()))
            .blames(cause);
    }
}

#[test]
fn a_seat_that_fell_silent_in_mid_match_went_silent_though_it_was_overdue_first() {
    let mut story = Story::new();
    story.plays(&on("other"), 10.0, 25.0, SeatEnd::Overdue);
    let mut heard_at = |seconds| {
        for record in &mut story.records {
            if let Event::SeatEnded {
                end: SeatEnd::Overdue,
                heard,
                ..
            } = &mut record.event
            {
                *heard = at(seconds);
            }
        }
        story.clone()
    };
    heard_at(16.0).blames(Cause::WentSilent);
    heard_at(19.9).blames(Cause::NoResult);
}

#[test]
fn a_shell_that_outlived_the_signal_did_not_die_of_it() {
    let exits_at = |seconds, code| {
        let mut story = Story::rollout(30.0);
        story.pod("old", 20.0, PodEvent::Signalled).pod(
            "old",
            20.0,
            PodEvent::Wrapper("sh".into()),
        );
        story
            .loses("old", 19.0, seconds)
            .exits("old", seconds, code);
        story
    };
    exits_at(20.01, 143).blames(Cause::DrainNeverBegan);
    let mut trapped = exits_at(20.01, 143);
    for record in &mut trapped.records {
        if let Event::Pod {
            change: PodEvent::Exited(exit),
            ..
        } = &mut record.event
        {
            exit.returned = true;
        }
    }
    trapped.blames(Cause::ExitedEarly);
    let judgement = exits_at(23.0, 0).blames(Cause::ExitedEarly);
    assert!(judgement.losses[0].fix.contains("`exec`"));
}

#[test]
fn an_unnamed_loss_goes_to_the_pod_that_died_and_not_to_one_that_left_empty() {
    let mut story = Story::rollout(30.0);
    story.plays(&Place::default(), 19.0, 23.0, RESET);
    story.exits("old", 23.0, 0).exits("other", 23.3, 1);
    assert_eq!(
        story.blames(Cause::Crashed).losses[0].pod.as_deref(),
        Some("other")
    );
}

#[test]
fn a_match_that_one_seat_saw_end_at_the_signal_as_it_began_was_cut_short() {
    let mut story = Story::rollout(30.0);
    let (code, reason) = (4001, "expired ticket".into());
    let refused = SeatEnd::Disconnected(Disconnect::Close { code, reason });
    for end in [SeatEnd::Result, refused.clone(), refused] {
        story.seat(
            "late",
            &on("old"),
            (19.85, end == SeatEnd::Result),
            20.01,
            end,
        );
    }
    story.exits("old", 20.1, 0).blames(Cause::CutShort);
}
