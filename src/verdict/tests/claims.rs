//! Each claim: shown, and not. `endings` has `natural-endings`.

use super::*;
use ClaimStatus::{Assumed, Failed, NotShown, Shown};

impl Story {
    /// A rollout that exposes a young match, which finishes.
    pub(super) fn sound(grace: f64) -> Self {
        let mut story = Self::rollout(grace);
        story.drains("old", 20.1).completes("old", 19.0, 28.0);
        story.exits("old", 28.1, 0);
        story
    }

    /// Twelve matches that name no pod are live from 19 s to 28 s.
    fn unnamed(&mut self) -> &mut Self {
        (0..12).for_each(|_| _ = self.plays(&Place::default(), 19.0, 28.0, SeatEnd::Result));
        self
    }

    fn hook(&mut self, pod: &str, from: f64, to: f64, sleeps: bool) -> &mut Self {
        self.pod(pod, from, PodEvent::HookStarted);
        if sleeps {
            self.pod(
                pod,
                from,
                PodEvent::HookSleeps {
                    span: span(to - from),
                },
            );
        }
        self.pod(pod, to, PodEvent::HookEnded { error: None });
        self.pod(pod, to, PodEvent::Signalled)
            .exits(pod, to + 0.01, 143)
    }
}

#[test]
fn a_pass_shows_every_claim() {
    let judgement = Story::sound(30.0).is(Verdict::Pass, "none of 3 matches");
    let proof: Vec<_> = judgement
        .proof
        .iter()
        .map(|it| format!("{} {}", it.claim, it.status))
        .collect();
    assert_eq!(
        proof.join(", "),
        "as-named shown, exposed shown, waited shown, natural-endings shown, margin shown, \
         recovered shown, new-version shown"
    );
    let words = "1 match exposed on 1 pod; longest drain 8.0 s, with 22.0 s of grace to spare";
    assert_eq!(judgement.steps[0].detail, words);
    assert_eq!(
        judgement.not_tested,
        ["drains longer than 8.0 s, though a match may last 10.0 s"]
    );
    assert_eq!(
        Story::new().judged().not_tested,
        ["any drain, since no step removed pods"]
    );
}

#[test]
fn trust_stands_in_for_missing_evidence_and_never_for_contrary_evidence() {
    let mut story = Story::sound(9.5);
    story.claims(
        Claim::Margin,
        NotShown,
        "terminationGracePeriodSeconds to at least 13",
    );
    story.plan.assume.push(Claim::Margin);
    story.claims(Claim::Margin, Assumed, "only luck");
    story.is(Verdict::Pass, "taken on trust, and not shown: margin");
    story.completes("other", 1.0, 15.0);
    story.claims(Claim::Margin, Failed, "at least 18");
}

#[test]
fn a_step_that_exposes_no_young_match_proves_nothing_and_says_so_once() {
    let mut story = Story::rollout(30.0);
    story.exits("old", 21.0, 0);
    assert_eq!(
        story
            .claims(Claim::Exposed, NotShown, "exposed no match")
            .reasons
            .len(),
        1
    );
    story.completes("old", 12.0, 20.9);
    story.claims(Claim::Exposed, NotShown, "none with half of a match");
}

#[test]
fn a_share_of_the_pods_is_no_exposure_but_counted_connections_are() {
    let mut story = Story::rollout(30.0);
    story
        .unnamed()
        .exits("old", 28.1, 0)
        .plays(&Place::default(), 41.0, 49.0, SeatEnd::Result);
    (0..12).for_each(|_| _ = story.completes("new", 41.0, 49.0));
    story.claims(Claim::Exposed, NotShown, "give bot.started the pod's name");
    let counted = |count| {
        let mut story = story.clone();
        story.pod("old", 20.0, PodEvent::Connections(count)).pod(
            "old",
            28.05,
            PodEvent::Connections(0),
        );
        story
    };
    counted(0).claims(Claim::Exposed, NotShown, "affinity");
    counted(12).claims(Claim::Exposed, Shown, "about 4 matches");
}

#[test]
fn replacing_every_pod_exposes_only_matches_that_they_outlived_and_that_name_no_other() {
    let replaced = |exit, place: Place| {
        let mut story = Story::rollout(30.0);
        story
            .stop("other", 20.0, 30.0)
            .exits("old", exit, 0)
            .exits("other", exit, 0);
        story.plays(&place, 19.0, 28.0, SeatEnd::Result);
        story
    };
    replaced(28.1, Place::default()).claims(Claim::Exposed, Shown, "about 1 match");
    replaced(24.0, Place::default()).claims(Claim::Exposed, NotShown, "nothing shows");
    replaced(28.1, on("blue-1")).claims(Claim::Exposed, NotShown, "blue-1");
}

#[test]
fn a_sleep_that_outlasts_only_the_bots_matches_is_no_drain() {
    let behind = |hook_end, sleeps| {
        let mut story = Story::rollout(30.0);
        story
            .completes("old", 19.0, 27.0)
            .hook("old", 20.0, hook_end, sleeps);
        story
    };
    behind(27.5, true).claims(Claim::Waited, NotShown, "a fixed sleep would explain");
    behind(29.0, false).claims(Claim::Waited, NotShown, "a fixed sleep would explain");
    behind(27.5, false).claims(Claim::Waited, Shown, "until it had emptied");
    behind(30.0, true).claims(Claim::Waited, Shown, "the hook alone");

    // A script that sleeps gives itself away on a second pod.
    let mut story = behind(27.5, false);
    story
        .stop("other", 30.0, 30.0)
        .completes("other", 28.0, 36.0)
        .hook("other", 30.0, 37.5, false);
    story.claims(Claim::Waited, NotShown, "a fixed sleep would explain");
}

#[test]
fn a_timer_after_sigterm_is_no_drain_either() {
    let mut story = Story::rollout(30.0);
    story.plan.length = span(20.0);
    story.completes("old", 19.0, 27.0).exits("old", 32.0, 0);
    story.claims(Claim::Waited, NotShown, "stayed for 12.0 s");
}

#[test]
fn a_match_that_resumes_elsewhere_needs_no_margin() {
    let mut story = Story::rollout(2.0);
    let (player, why, from) = (PlayerId(story.players), Disconnect::Reset, at(20.1));
    story.completes("old", 19.0, 27.0).exits("old", 20.1, 0);
    story.saw(
        0,
        20.6,
        Event::Reconnected {
            player,
            why,
            from,
            place: Default::default(),
        },
    );
    let judgement = story.claims(Claim::Waited, Shown, "1 match resumed");
    assert!(
        judgement
            .proof
            .iter()
            .all(|proof| proof.claim != Claim::Margin)
    );
}

#[test]
fn a_tier_that_seats_far_fewer_has_not_recovered_unless_fewer_were_asked() {
    let mut story = Story::sound(30.0);
    story.ask(10.0, 33).note(19.5, Event::RampEnded);
    (0..10).for_each(|_| _ = story.completes("other", 18.0, 27.0));
    story.claims(
        Claim::Recovered,
        Failed,
        "only 3 players held seats after it, and 33 before",
    );
    story
        .clone()
        .ask(30.0, 3)
        .claims(Claim::Recovered, Shown, "3 players");
    (0..6).for_each(|_| _ = story.completes("new", 41.0, 49.0));
    story.claims(Claim::Recovered, NotShown, "only 21 players");
}

#[test]
fn a_new_version_that_ends_its_matches_at_once_has_not_recovered() {
    let mut story = Story::sound(30.0);
    for n in 0..12 {
        story.completes("other", 1.0, 9.0).completes(
            "new",
            41.0 + f64::from(n),
            41.1 + f64::from(n),
        );
    }
    story.claims(Claim::Recovered, Failed, "took 0.1 s, against 8.0 s before");
}

#[test]
fn a_new_pod_that_crashes_has_not_recovered_though_it_held_no_match() {
    let mut story = Story::sound(30.0);
    story.ready("newer", 20.0).exits("newer", 22.0, 1);
    story.claims(
        Claim::Recovered,
        Failed,
        "new pods crashed 1 time: first newer",
    );
}

#[test]
fn a_new_version_must_itself_be_drained() {
    let mut story = Story::sound(30.0);
    story.pod("new", 20.0, PodEvent::Version("v2".into()));
    let judgement = story.claims(
        Claim::NewVersion,
        NotShown,
        "only the outgoing version, v1, and never the new one, v2",
    );
    assert!(
        judgement.steps[0]
            .detail
            .contains("of the outgoing version")
    );
    story
        .step(StepKind::Rollout, 50.0, 60.0)
        .runs("newer", 50.0, "v2")
        .stop("new", 50.0, 30.0);
    story.completes("newer", 61.0, 69.0);
    let mut broken = story.clone();
    story.completes("new", 49.5, 57.5).exits("new", 57.6, 0);
    story.claims(
        Claim::NewVersion,
        Shown,
        "step 2 drained the new version, v2",
    );
    broken
        .loses("new", 49.5, 50.1)
        .exits("new", 50.1, 0)
        .blames(Cause::ExitedEarly);
}

#[test]
fn a_step_must_do_what_it_says() {
    let removal = |intent| {
        let mut story = Story::new();
        story
            .step(StepKind::Removal, 20.0, 40.0)
            .completes("old", 19.0, 28.0)
            .completes("other", 41.0, 49.0);
        story.plan.intents[0] = intent;
        story
    };
    let drained = |intent| {
        let mut story = removal(intent);
        story.stop("old", 20.0, 30.0).exits("old", 28.1, 0);
        story
    };
    drained(Intent::Deploy).claims(Claim::AsNamed, NotShown, "deployed nothing");
    drained(Intent::Scale(1)).claims(Claim::AsNamed, Shown, "1 pod");
    drained(Intent::Scale(1))
        .ready("again", 25.0)
        .claims(Claim::AsNamed, NotShown, "left 2");
    let (grace, by) = (Duration::ZERO, StoppedBy::Kill);
    let mut warned = removal(Intent::Kill);
    warned
        .pod("old", 20.0, PodEvent::Stopping { grace, by })
        .exits("old", 28.1, 0);
    warned.claims(Claim::AsNamed, Shown, "no notice");
    warned
        .pod("old", 20.0, PodEvent::Signalled)
        .claims(Claim::AsNamed, NotShown, "got SIGTERM");
}

#[test]
fn losses_that_the_scenario_allows_are_taken_on_trust() {
    let mut story = Story::rollout(30.0);
    story.loses("old", 19.0, 20.1).exits("old", 20.1, 0);
    story.claims(Claim::Waited, Failed, "left with 1 match live");
    story.plan.allowed_losses = 1;
    story.claims(Claim::Waited, Assumed, "as expect.lost_matches allows");
}

#[test]
fn pods_that_left_by_a_timer_show_no_unnamed_match_to_have_been_on_them() {
    let exits_at = |seconds, code| {
        let mut story = Story::rollout(15.0);
        story
            .stop("other", 20.0, 15.0)
            .plays(&Place::default(), 19.0, 27.0, SeatEnd::Result);
        story
            .exits("old", seconds, code)
            .exits("other", seconds, code);
        story
    };
    exits_at(27.2, 0).claims(Claim::Exposed, ClaimStatus::Shown, "about 1 match");
    exits_at(35.0, 137).claims(Claim::Exposed, ClaimStatus::NotShown, "the pod's name");
}

#[test]
fn arrivals_that_had_not_built_up_before_a_step_still_need_seats_after_it() {
    let mut story = Story::rollout(30.0);
    story.completes("old", 19.0, 27.0).exits("old", 27.1, 0);
    let (players, arrivals_per_s) = (0, 3.0);
    story.note(
        0.5,
        Event::LoadAsked {
            players,
            arrivals_per_s,
        },
    );
    story.claims(Claim::Recovered, Failed, "only 3 players");
}

/// Two pods get SIGTERM at 20 s and both exit at 28.2 s. A match on `old` ends at 28 s.
fn exits_alike(other_emptied: f64) -> Story {
    let mut story = Story::rollout(30.0);
    story.stop("other", 20.0, 30.0);
    story
        .completes("old", 19.9, 28.0)
        .completes("other", other_emptied - 8.0, other_emptied);
    story.exits("old", 28.2, 0).exits("other", 28.2, 0);
    story
}

#[test]
fn a_pod_that_sat_empty_for_as_long_as_another_drained_shows_a_timer() {
    exits_alike(23.0).claims(Claim::Waited, ClaimStatus::NotShown, "a fixed sleep");
}

#[test]
fn exits_that_a_cluster_dates_to_one_second_show_no_timer() {
    let mut story = exits_alike(27.1);
    story
        .pod("old", 20.0, PodEvent::HookStarted)
        .pod("other", 20.0, PodEvent::HookStarted);
    story.claims(Claim::Waited, ClaimStatus::Shown, "until it had emptied");
}

#[test]
fn a_match_that_finished_as_its_pod_was_being_killed_was_not_exposed() {
    let mut story = Story::new();
    let (grace, by) = (span(0.0), StoppedBy::Kill);
    story
        .step(StepKind::Removal, 20.0, 21.0)
        .pod("old", 20.0, PodEvent::Stopping { grace, by });
    story
        .completes("old", 17.0, 20.01)
        .exits("old", 20.1, 137)
        .completes("other", 22.0, 30.0);
    story.claims(Claim::Exposed, ClaimStatus::NotShown, "");
}
