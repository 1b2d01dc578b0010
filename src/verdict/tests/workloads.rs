//! Several workloads: a proxy in front of the game, and blue beside green.

use super::*;

/// A match on `pod`, whose players dialled the Service `entry`.
fn through(pod: &str) -> Place {
    let address = Some("entry:8080".into());
    Place { address, ..on(pod) }
}

impl Story {
    /// A pod of `workload`, to which `services` lead.
    fn member(&mut self, pod: &str, seconds: f64, workload: &str, services: &[&str]) -> &mut Self {
        let (workload, container) = (workload.to_owned(), "main".into());
        self.runs(pod, seconds, &workload);
        self.pod(
            pod,
            seconds,
            PodEvent::PartOf {
                workload,
                container,
            },
        );
        let services = services.iter().map(|it| (*it).into()).collect();
        self.pod(pod, seconds, PodEvent::Services(services))
    }

    /// The game is on `game-1`. From 20 s, a rollout stops `side-1`, to which `services` lead.
    fn beside_the_game(services: &[&str]) -> Self {
        let mut story = Self::empty();
        story
            .member("game-1", 0.0, "game", &[])
            .member("side-1", 0.0, "side", services);
        story.plays(&through("game-1"), 1.0, 10.0, SeatEnd::Result);
        story
            .step(StepKind::Rollout, 20.0, 40.0)
            .member("side-2", 20.0, "side", services);
        story.stop("side-1", 20.0, 30.0);
        story.plays(&through("game-1"), 41.0, 50.0, SeatEnd::Result);
        story
    }
}

#[test]
fn a_proxy_that_outlasts_its_matches_passes_and_an_idle_workload_that_stays_as_long_does_not() {
    let story = |services| {
        let mut story = Story::beside_the_game(services);
        story.plays(&through("game-1"), 19.0, 28.0, SeatEnd::Result);
        story.exits("side-1", 28.3, 0);
        story
    };
    story(&["entry"]).claims(Claim::Exposed, ClaimStatus::Shown, "side: about 1 match");
    story(&["*:8080"]).claims(Claim::Waited, ClaimStatus::Shown, "after SIGTERM");
    story(&["preview"]).claims(Claim::Exposed, ClaimStatus::NotShown, "another workload");
}

#[test]
fn a_match_that_outlives_every_proxy_pod_did_not_pass_through_them() {
    let mut story = Story::beside_the_game(&["entry"]);
    story.plays(&through("game-1"), 15.0, 24.0, SeatEnd::Result);
    story.plays(&through("game-1"), 19.0, 28.0, SeatEnd::Result);
    story.exits("side-1", 24.3, 0);
    story.claims(Claim::Exposed, ClaimStatus::NotShown, "another workload");
}

#[test]
fn a_cut_is_tied_to_the_proxy_pod_that_ended_then_and_to_no_other() {
    let blamed = |cut: f64| {
        let mut story = Story::beside_the_game(&["entry"]);
        story
            .plays(&through("game-1"), 19.0, cut, RESET)
            .exits("side-1", 20.3, 0);
        story.blames(Cause::ConnectionCut).losses[0]
            .pod
            .clone()
            .unwrap()
    };
    assert_eq!([blamed(20.1), blamed(24.0)], ["side-1", "game-1"]);
}

#[test]
fn a_sound_proxy_does_not_prove_the_game_that_was_rolled_with_it() {
    let mut story = Story::beside_the_game(&["entry"]);
    story
        .member("game-0", 0.0, "game", &[])
        .stop("game-0", 20.0, 30.0)
        .exits("game-0", 20.1, 0);
    story
        .plays(&through("game-1"), 19.0, 28.0, SeatEnd::Result)
        .exits("side-1", 28.3, 0);
    story.claims(
        Claim::Exposed,
        ClaimStatus::NotShown,
        "game: it exposed no match",
    );
}

#[test]
fn a_switch_to_green_is_a_deploy_only_if_all_of_blue_goes() {
    let mut story = Story::empty();
    story
        .member("blue-1", 0.0, "blue", &[])
        .member("green-1", 0.0, "green", &[]);
    story
        .completes("blue-1", 1.0, 10.0)
        .step(StepKind::Rollout, 20.0, 40.0);
    story
        .stop("blue-1", 20.0, 30.0)
        .completes("blue-1", 19.0, 28.0)
        .exits("blue-1", 28.2, 0);
    story.completes("green-1", 41.0, 50.0);
    let judgement = story.claims(
        Claim::AsNamed,
        ClaimStatus::Shown,
        "every pod of a revision",
    );
    assert!(
        judgement
            .not_tested
            .concat()
            .contains("took over from blue")
    );

    story.member("blue-2", 0.0, "blue", &[]);
    story.claims(Claim::AsNamed, ClaimStatus::NotShown, "deployed nothing");
}

#[test]
fn blue_has_waited_from_the_switch_only_if_new_matches_went_to_green_meanwhile() {
    let mut story = Story::empty();
    story
        .member("blue-1", 0.0, "blue", &[])
        .member("green-1", 0.0, "green", &[]);
    story
        .completes("blue-1", 1.0, 10.0)
        .step(StepKind::Rollout, 20.0, 40.0);
    story
        .completes("blue-1", 19.5, 28.5)
        .stop("blue-1", 25.0, 30.0)
        .exits("blue-1", 28.7, 0);
    story.completes("green-1", 41.0, 50.0);
    story.claims(
        Claim::Waited,
        ClaimStatus::NotShown,
        "no match played on for more than 3.5 s",
    );

    for from in [21.0, 22.0, 23.0] {
        story.completes("green-1", from, from + 9.0);
    }
    story.claims(Claim::Waited, ClaimStatus::Shown, "3.5 s after SIGTERM");
}
