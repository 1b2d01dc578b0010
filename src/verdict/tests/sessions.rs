//! Players who stay for a rematch, matches that resume, and rooms of varying size.

use super::*;
use crate::verdict::FindingKind;

/// The players who stay or resume, numbered clear of all others.
const ROOM: [u64; 3] = [900, 901, 902];

fn proxy() -> Place {
    let (pod, address) = (None, Some("proxy:80".into()));
    Place { pod, address }
}

impl Story {
    fn all(&mut self, seconds: f64, event: impl Fn(PlayerId) -> Event) -> &mut Self {
        for player in ROOM {
            self.saw(player as u32 % 3, seconds, event(PlayerId(player)));
        }
        self
    }

    /// On sockets that were dialled at 10 s, and always with the same id.
    fn begins(&mut self, place: &Place, seconds: f64) -> &mut Self {
        self.all(seconds, |player| Event::Started {
            player,
            id: MatchId("room".into()),
            place: place.clone(),
            dialled: at(10.0),
        })
    }

    fn ends(&mut self, seconds: f64, end: SeatEnd) -> &mut Self {
        self.all(seconds, |player| Event::SeatEnded {
            player,
            end: end.clone(),
            heard: at(seconds),
            frames: Vec::new(),
        })
    }

    fn rounds(&mut self, place: &Place, rounds: &[(f64, f64)]) -> &mut Self {
        for &(from, to) in rounds {
            self.begins(place, from);
            self.all(to, |player| Event::Stayed { player });
            self.ends(to, SeatEnd::Result);
        }
        self
    }

    fn stays_end(&mut self, seconds: f64, why: Option<Disconnect>) -> &mut Self {
        self.all(seconds, |player| Event::StayEnded {
            player,
            why: why.clone(),
        })
    }

    fn resumes(&mut self, cut: f64, back: f64, place: &Place) -> &mut Self {
        self.all(back, |player| Event::Reconnected {
            player,
            why: Disconnect::Reset,
            from: at(cut),
            place: place.clone(),
        })
    }
}

fn findings(judgement: &Judgement) -> Vec<FindingKind> {
    judgement.findings.iter().map(|it| it.kind).collect()
}

/// A round before the stop at 20 s, and one that is young then.
const ROUNDS: [(f64, f64); 2] = [(10.0, 17.0), (19.0, 26.0)];
const CLOSED: Option<Disconnect> = Some(Disconnect::Fin);

#[test]
fn a_server_that_sends_its_players_away_after_their_round_passes() {
    let mut story = Story::rollout(30.0);
    story.rounds(&on("old"), &ROUNDS).stays_end(26.1, CLOSED);
    let judgement = story.exits("old", 26.1, 0).is(Verdict::Pass, "");
    assert_eq!(
        (judgement.matches.completed, findings(&judgement)),
        (4, vec![])
    );
}

#[test]
fn a_rematch_on_a_draining_pod_is_late_though_its_socket_is_old() {
    // The second is within the routing allowance, but follows a result that came after SIGTERM.
    for rounds in [[(19.0, 26.0), (27.0, 34.0)], [(15.0, 22.0), (23.0, 30.0)]] {
        let mut story = Story::rollout(30.0);
        story
            .rounds(&on("old"), &rounds)
            .stays_end(rounds[1].1, CLOSED);
        story.exits("old", rounds[1].1, 0);
        story.is(
            Verdict::Fail,
            "old began 1 new match for players who stayed",
        );
    }
}

#[test]
fn a_rematch_that_was_under_way_at_the_signal_is_not_late() {
    let mut story = Story::rollout(30.0);
    story.rounds(&on("old"), &[(12.0, 19.5), (22.5, 30.0)]);
    story.stays_end(30.0, CLOSED).exits("old", 30.0, 0);
    assert_eq!(findings(&story.judged()), []);
}

#[test]
fn a_rematch_behind_a_long_sleep_is_laid_to_the_hook() {
    let mut story = Story::rollout(30.0);
    story.pod("old", 20.0, PodEvent::HookStarted);
    story.pod("old", 20.0, PodEvent::HookSleeps { span: span(10.0) });
    story.rounds(&on("old"), &[(19.0, 26.0), (27.0, 34.0)]);
    let judgement = story.exits("old", 34.0, 0).is(Verdict::Fail, "who stayed");
    assert!(judgement.findings[0].fix.contains("preStop hook sleeps"));
}

#[test]
fn the_gap_of_a_resume_can_be_limited() {
    for (limit, verdict) in [(2000.0, Verdict::Pass), (1000.0, Verdict::Fail)] {
        let mut story = Story::new();
        story
            .begins(&on("old"), 10.0)
            .resumes(12.0, 13.5, &on("old"));
        story.ends(18.0, SeatEnd::Result);
        story.expects(Metric::Latency(Measure::ReconnectGap, Stat::Max), limit);
        assert_eq!(story.judged().verdict, verdict);
    }
}

#[test]
fn a_lost_rematch_was_placed_while_draining() {
    let mut story = Story::rollout(30.0);
    story.rounds(&on("old"), &ROUNDS).begins(&on("old"), 28.0);
    story.ends(31.0, RESET).exits("old", 31.0, 0);
    let judgement = story.blames(Cause::PlacedWhileDraining);
    assert!(judgement.losses[0].fix.contains("start no other"));
}

#[test]
fn behind_a_proxy_a_rematch_is_late_if_it_was_on_every_pod_that_it_could_be_on() {
    let mut story = Story::rollout(30.0);
    story.rounds(&proxy(), &[(19.0, 26.0), (27.0, 34.0)]);
    story.exits("old", 34.5, 0);
    assert_eq!(findings(&story.judged()), []);
    story.stop("other", 20.0, 30.0).exits("other", 34.5, 0);
    assert_eq!(findings(&story.judged()), [FindingKind::LatePlacement]);
    // A socket that outlives them all leads to a gateway, which may have put the match anywhere.
    story.rounds(&proxy(), &[(35.0, 42.0)]);
    assert_eq!(findings(&story.judged()), []);
}

#[test]
fn a_timer_that_runs_out_in_a_break_shows_no_drain() {
    let ending_at = |end| {
        let mut story = Story::rollout(30.0);
        story.completes("other", 2.0, 9.0);
        story.rounds(&on("old"), &[(10.0, 13.0), (19.0, 26.0)]);
        story.stays_end(end, CLOSED).exits("old", end, 0);
        story
    };
    ending_at(31.0).claims(Claim::Waited, ClaimStatus::NotShown, "between two rounds");
    // No break is this long, so the server had stopped starting rounds.
    ending_at(36.0).claims(Claim::Waited, ClaimStatus::Shown, "");
}

#[test]
fn idle_players_who_hold_a_drain_open_are_a_finding() {
    for (why, end, code) in [(CLOSED, 35.0, 137), (None, 33.0, 0)] {
        let mut story = Story::rollout(15.0);
        story.rounds(&on("old"), &ROUNDS).stays_end(end, why);
        let judgement = story.exits("old", end, code).is(Verdict::Pass, "");
        assert_eq!(findings(&judgement), [FindingKind::IdlePlayers]);
        assert!(judgement.findings[0].what.contains("3 idle players"));
    }
}

#[test]
fn sockets_that_were_left_open_are_said_to_be_untested() {
    let mut story = Story::rollout(30.0);
    story.completes("old", 19.0, 27.0).exits("old", 27.0, 0);
    let untested = |story: &Story| {
        story
            .judged()
            .not_tested
            .concat()
            .contains("players who stay")
    };
    assert!(!untested(&story));
    assert!(untested(
        story.all(49.0, |player| Event::LeftOpen { player })
    ));
}

#[test]
fn each_pod_that_a_match_resumes_on_answers_for_its_own_part() {
    let mut story = Story::rollout(2.0);
    story.begins(&on("old"), 19.0).exits("old", 21.9, 0);
    story.resumes(20.0, 20.5, &on("other"));
    story.stop("other", 23.0, 2.0).exits("other", 23.1, 0);
    let mut lost = story.clone();
    story
        .resumes(23.1, 23.5, &on("new"))
        .ends(27.0, SeatEnd::Result);
    let judgement = story.claims(Claim::Waited, ClaimStatus::Shown, "resumed elsewhere");
    let moves = judgement.reconnects.moves.iter();
    let moves: Vec<_> = moves
        .map(|it| (it.from.as_deref(), it.to.as_deref(), it.seats))
        .collect();
    assert_eq!(
        moves,
        [
            (Some("old"), Some("other"), 3),
            (Some("other"), Some("new"), 3)
        ]
    );
    assert_eq!(judgement.matches.exposed, 2);

    let judgement = lost.ends(23.1, RESET).blames(Cause::ExitedEarly);
    assert_eq!(judgement.losses[0].pod.as_deref(), Some("other"));
}

#[test]
fn a_seat_that_comes_back_to_the_same_pod_has_not_resumed_elsewhere() {
    let mut story = Story::rollout(9.0);
    story
        .begins(&on("old"), 19.0)
        .resumes(21.0, 21.5, &on("old"));
    story.ends(27.0, SeatEnd::Result).exits("old", 27.0, 0);
    story.claims(Claim::Margin, ClaimStatus::NotShown, "only luck");
}

#[test]
fn retries_do_not_hide_why_the_socket_was_lost() {
    let mut story = Story::rollout(30.0);
    story.begins(&on("old"), 19.0).exits("old", 20.1, 0);
    let mut let_in = story.clone();
    let (why, from) = (Disconnect::Reset, at(20.1));
    story.all(30.0, |player| Event::ResumeFailed {
        player,
        why: why.clone(),
        from,
    });
    story.ends(30.0, RESET);
    // Another pod accepts each socket, and closes it since it knows of no such match.
    for (cut, back) in [(20.1, 22.0), (22.1, 24.0), (24.1, 26.0)] {
        let_in.resumes(cut, back, &on("other"));
    }
    let_in.ends(26.1, RESET);
    for story in [story, let_in] {
        let lost = &story.blames(Cause::ExitedEarly).lost_matches[0];
        assert_eq!((lost.pod.as_deref(), lost.lost_s), (Some("old"), 20.1));
    }
}

#[test]
fn rounds_of_a_room_that_is_not_full_are_separate_matches() {
    let mut story = Story::new();
    story.plan.seats = 8;
    story.rounds(&on("old"), &[(10.0, 11.0), (11.0, 18.0), (18.0, 25.0)]);
    story.is(Verdict::Inconclusive, "{min, max}");
    story.plan.min_seats = Some(2);
    let matches = story.is(Verdict::Pass, "").matches;
    assert_eq!((matches.completed, matches.short_handed), (4, 0));
}
