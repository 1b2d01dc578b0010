//! Platforms that allocate servers, and autoscalers.

use super::*;
use crate::verdict::FindingKind;

impl Story {
    /// In a rollout from 20 s to 40 s, the set of `old` is replaced, and `new` then completes a match.
    fn replacement() -> Self {
        let mut story = Self::new();
        story.pod("old", 18.0, PodEvent::Allocated(true));
        story.step(StepKind::Rollout, 20.0, 40.0).ready("new", 20.0);
        story.pod("old", 20.0, PodEvent::Outgoing { replaced: true });
        story.completes("new", 41.0, 49.0);
        story
    }

    fn shuts_down(&mut self, seconds: f64) -> &mut Self {
        self.pod("old", seconds, PodEvent::Allocated(false));
        self.exits("old", seconds + 0.2, 0)
            .stop("old", seconds + 0.3, 2.0)
    }

    /// `old` is allocated for a, b and c at 10 s, and they play from 11 s to 20 s.
    fn counted(reports: &[(f64, &[&str])], exit: f64) -> Self {
        let mut story = Self::new();
        story
            .allocates(10.0)
            .pod("old", 10.0, PodEvent::Allocated(true));
        for (seconds, ids) in [(10.0, [].as_slice())].iter().chain(reports) {
            let (count, ids) = (ids.len() as u64, ids.iter().map(|&id| id.into()).collect());
            story.pod("old", *seconds, PodEvent::Players { count, ids });
        }
        story.completes("old", 11.0, 20.0).exits("old", exit, 0);
        story
    }

    fn allocates(&mut self, seconds: f64) -> &mut Self {
        let (from, pod) = (at(seconds - 0.5), Some("old".into()));
        let players = ["a", "b", "c"].map(Into::into).into();
        self.note(seconds, Event::Allocation { from, pod, players })
    }

    fn findings(&self) -> Vec<FindingKind> {
        let findings = self.judged().findings;
        findings.iter().map(|finding| finding.kind).collect()
    }
}

#[test]
fn a_replaced_server_exposes_its_matches_and_those_it_gets_later() {
    let mut story = Story::replacement();
    story
        .completes("old", 19.0, 27.0)
        .completes("old", 26.0, 35.0)
        .shuts_down(35.5);
    // Neither the late match nor the short grace counts against a pod that nothing stopped.
    let judgement = story.claims(
        Claim::Exposed,
        ClaimStatus::Shown,
        "2 matches exposed on 1 allocated server",
    );
    assert_eq!(
        (judgement.matches.exposed, judgement.findings.len()),
        (2, 0)
    );
}

#[test]
fn a_shrunk_set_exposes_only_live_matches_and_each_once() {
    let mut story = Story::new();
    story.step(StepKind::Removal, 20.0, 22.0);
    for seconds in [20.0, 21.0] {
        story.pod("old", seconds, PodEvent::Outgoing { replaced: false });
    }
    story
        .completes("old", 19.0, 27.0)
        .completes("old", 23.0, 31.0);
    assert_eq!(story.is(Verdict::Pass, "none of").matches.exposed, 1);
}

#[test]
fn replacing_a_server_whose_match_is_nearly_over_proves_nothing() {
    let mut story = Story::replacement();
    story.completes("old", 13.0, 21.0).shuts_down(21.5);
    story.is(Verdict::Inconclusive, "half of a match");
}

#[test]
fn where_servers_are_marked_a_rollout_must_mark_one_in_the_middle_of_a_match() {
    let marked_at = |seconds: Option<f64>| {
        let mut story = Story::replacement();
        story.pod("old", 18.0, PodEvent::Surplus(false));
        if let Some(seconds) = seconds {
            story.pod("old", seconds, PodEvent::Surplus(true));
        }
        story.completes("old", 19.0, 27.0).shuts_down(27.5);
        story
    };
    let steps = marked_at(Some(21.0)).is(Verdict::Pass, "none of").steps;
    assert!(steps[0].detail.ends_with("1 marked as surplus"));
    for late in [None, Some(26.0), Some(27.2)] {
        marked_at(late).is(Verdict::Inconclusive, "no server was marked as surplus");
    }
}

#[test]
fn a_replaced_server_that_leaves_its_match_exited_early_and_one_that_dies_crashed() {
    let mut story = Story::replacement();
    story.loses("old", 19.0, 21.0);
    let judgement = story.clone().shuts_down(23.0).blames(Cause::ExitedEarly);
    assert!(judgement.losses[0].what.contains("left by itself"));
    story.exits("old", 21.0, 139).blames(Cause::Crashed);
}

#[test]
fn a_server_that_stays_allocated_while_empty_is_found() {
    let mut story = Story::replacement();
    story.completes("old", 19.0, 27.0);
    assert_eq!(story.clone().shuts_down(30.0).findings(), []);
    assert_eq!(story.findings(), [FindingKind::StaysAllocated]);
    story.plan.shared = true;
    assert_eq!(story.findings(), []);
}

#[test]
fn an_allocation_onto_a_terminating_pod_is_found_and_timed() {
    for (told, findings) in [
        (9.0, vec![FindingKind::AllocatedWhileStopping]),
        (9.8, vec![]),
    ] {
        let mut story = Story::counted(&[(12.0, &["a", "b", "c"])], 20.5);
        assert_eq!(story.stop("old", told, 30.0).findings(), findings);
        assert_eq!(
            story.judged().allocation_ms.max.map(f64::round),
            Some(500.0)
        );
    }
}

#[test]
fn a_wrong_player_count_is_told_from_a_stale_one() {
    use FindingKind::{PlayerDrift, StalePlayers};
    let all: (f64, &[&str]) = (12.0, &["a", "b", "c"]);
    let findings = |reports: &[_], exit| Story::counted(reports, exit).findings();
    assert_eq!(findings(&[all], 20.5), []);
    assert_eq!(findings(&[all, (20.5, &["c"])], 28.0), [StalePlayers]);
    assert_eq!(findings(&[], 20.5), [PlayerDrift]);
    assert_eq!(findings(&[(12.0, &["a", "b"])], 20.5), [PlayerDrift]);
    assert_eq!(findings(&[(12.0, &["a", "b", "x"])], 20.5), [PlayerDrift]);
    assert_eq!(findings(&[all, (25.0, &["a"])], 28.0), [PlayerDrift]);
}

#[test]
fn an_autoscaler_is_timed_from_the_load_that_it_answers() {
    let mut story = Story::new();
    story.ask(10.0, 9).ready("new", 25.0).ask(50.0, 3);
    story
        .records
        .iter_mut()
        .for_each(|record| match &record.event {
            Event::Pod {
                pod,
                change: PodEvent::Ready(true),
            } if pod == "new" => record.at = at(28.0),
            _ => {}
        });
    for (seconds, from, to) in [(24.0, 2, 3), (39.0, 3, 4), (90.0, 4, 2)] {
        let reason = "scaledobject/tier".into();
        story.note(seconds, Event::Scaled { from, to, reason });
    }
    let decisions = story.judged().decisions;
    let reactions: Vec<_> = decisions.iter().map(|it| it.reaction_s).collect();
    assert_eq!(reactions, [Some(18.0), None, Some(40.0)]);
}
