//! Judgements for the tests of each format.

use std::time::Duration;

use crate::history::{CheckCount, Claim, Latencies, StepKind};
use crate::verdict::*;

/// A close reason that would break out of each format if it were not escaped.
pub const HOSTILE: &str = "\"'></title></svg><script>alert(1)</script>]]>\x1b[2J\n| `a`\u{ffff}";

pub fn pass() -> Judgement {
    let mut rtt = Latencies::default();
    (1..=1000).for_each(|n| rtt.record(Duration::from_micros(200 + n * n / 500)));
    let rtt_ms = Summary::from(&rtt);
    let pod = |n: u32| PodReport {
        name: format!("session-{n}"),
        ready_s: Some(0.2),
        stopping_s: Some(10.0),
        deadline_s: Some(25.0),
        gone_s: Some(20.0),
        live: vec![250; 20],
        ..PodReport::default()
    };
    let claim = |claim, status, detail: &str| Proof {
        step: Some(0),
        claim,
        status,
        detail: detail.into(),
        fix: None,
    };
    Judgement {
        format: REPORT_FORMAT,
        verdict: Verdict::Pass,
        reasons: vec!["none of 2,410 matches lost".into()],
        proof: vec![
            claim(Claim::Exposed, ClaimStatus::Shown, "1,500 matches exposed"),
            claim(
                Claim::Waited,
                ClaimStatus::Assumed,
                "a sleep would explain it",
            ),
        ],
        message_gap_ms: rtt_ms,
        measures: ["<move>", "POST /login"]
            .map(|name| (name.into(), rtt_ms))
            .into(),
        checks: [(
            "legal".into(),
            CheckCount {
                passed: 995,
                failed: 5,
            },
        )]
        .into(),
        traffic: Some(Traffic {
            bytes_in: 2_500_000,
            bytes_in_per_player: 1000.0,
            ..Traffic::default()
        }),
        not_tested: vec!["drains longer than 4.0 s".into()],
        name: "rolling-deploy".into(),
        started: "2027-01-02T05:00:00Z".into(),
        duration_s: 30.0,
        seats: 3,
        match_length_s: 10.0,
        input_hz: 5.0,
        players: Players {
            asked: 3000,
            peak: 3000,
            peak_seated: 3000,
        },
        matches: Matches {
            total: 2410,
            completed: 2410,
            exposed: 1500,
            ..Matches::default()
        },
        expectations: vec![Checked {
            name: "lost_matches".into(),
            limit: 0.0,
            measured: Some(0.0),
            unit: "",
            verdict: Verdict::Pass,
            detail: "0 lost, 0 allowed".into(),
        }],
        steps: vec![StepReport {
            label: "rollout".into(),
            kind: StepKind::Rollout,
            started_s: 10.0,
            ended_s: Some(20.0),
            verdict: Verdict::Pass,
            detail: "2 pods stopped".into(),
            pods_stopped: 2,
            exposed: 1500,
            lost: 0,
            longest_drain_s: Some(10.0),
            grace_margin_s: Some(5.0),
            rtt_before_ms: rtt_ms,
            rtt_during_ms: rtt_ms,
            rtt_after_ms: rtt_ms,
        }],
        rtt_ms,
        uptime_percent: Some(99.98),
        pods: vec![pod(0), pod(1)],
        timeline: (1..=30)
            .map(|at_s| Second {
                at_s,
                players: 3000,
                rtt_ms,
                ..Second::default()
            })
            .collect(),
        rtt,
        ..Judgement::default()
    }
}

pub fn failure() -> Judgement {
    let mut run = pass();
    run.verdict = Verdict::Fail;
    run.reasons = vec!["3 of 2,410 matches lost".into(), HOSTILE.into()];
    (run.matches.completed, run.matches.lost) = (2407, 3);
    for (pod, matches) in [("session-1", 2), ("session-0", 1)] {
        run.losses.push(Loss {
            cause: Cause::GraceTooShort,
            pod: Some(pod.into()),
            matches,
            what: format!("{pod} was killed; players saw {HOSTILE}"),
            fix: "Raise the grace period to 12 s.".into(),
            log_tail: vec![HOSTILE.into()],
        });
        run.lost_matches.push(LostMatch {
            id: HOSTILE.into(),
            pod: Some(pod.into()),
            cause: Cause::GraceTooShort,
            attribution: Attribution::Named,
            count: matches,
            formed_s: 9.0,
            lost_s: 18.0,
            seen: HOSTILE.into(),
            last_frames: vec![HOSTILE.into()],
        });
    }
    run.findings.push(Finding {
        kind: FindingKind::ThinMargin,
        fails: false,
        what: HOSTILE.into(),
        fix: HOSTILE.into(),
    });
    run.disconnects.push(Tally {
        what: HOSTILE.into(),
        count: 9,
    });
    run.pods.push(PodReport {
        name: HOSTILE.into(),
        revision: HOSTILE.into(),
        ..PodReport::default()
    });
    run.scenario = format!("name: {HOSTILE}");
    run.expectations[0].verdict = Verdict::Fail;
    run.steps[0].verdict = Verdict::Fail;
    run.steps[0].detail = HOSTILE.into();
    run
}

/// A long run, in which every pod is replaced `rollouts` times and one in 40 loses matches.
pub fn soak(replicas: u32, seconds: u64, rollouts: u32) -> Judgement {
    let mut run = failure();
    let (step, lost, second) = (
        run.steps[0].clone(),
        run.lost_matches[0].clone(),
        run.timeline[0],
    );
    run.duration_s = seconds as f64;
    run.timeline = (1..=seconds)
        .map(move |at_s| Second { at_s, ..second })
        .collect();
    (run.steps, run.pods, run.lost_matches) = Default::default();
    let begins = |rollout: u32| run.duration_s * f64::from(rollout) / f64::from(rollouts + 1);
    for revision in 0..=rollouts {
        for replica in 0..replicas {
            let name = format!("session-{revision}-{replica}");
            let turn = 60.0 * f64::from(replica) / f64::from(replicas);
            let created_s = if revision == 0 {
                0.0
            } else {
                begins(revision) + turn
            };
            let stopping_s = (revision < rollouts).then(|| begins(revision + 1) + turn + 3.0);
            let gone_s = stopping_s.map(|at| at + 10.0);
            let life = created_s as u32..gone_s.unwrap_or(run.duration_s) as u32;
            let losses = gone_s.filter(|_| replica % 40 == 7).map(|lost_s| {
                let pod = Some(name.clone());
                vec![
                    LostMatch {
                        pod,
                        formed_s: lost_s - 9.0,
                        lost_s,
                        count: 1,
                        ..lost.clone()
                    };
                    50
                ]
            });
            run.pods.push(PodReport {
                name,
                created_s,
                ready_s: Some(created_s + 3.0),
                stopping_s,
                deadline_s: stopping_s.map(|at| at + 30.0),
                gone_s,
                exposed: 80,
                lost: losses.as_ref().map_or(0, |losses| losses.len() as u64),
                live_from_s: life.start.into(),
                live: life.map(|at| 80 + at * replica % 7).collect(),
                ..PodReport::default()
            });
            run.lost_matches.extend(losses.into_iter().flatten());
        }
        if revision > 0 {
            let (started_s, ended_s) = (begins(revision), Some(begins(revision) + 75.0));
            run.steps.push(StepReport {
                started_s,
                ended_s,
                ..step.clone()
            });
        }
    }
    run
}
