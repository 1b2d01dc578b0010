//! Short written histories go in, and the judgement is checked. Times are in seconds.

mod causes;
mod claims;
mod endings;
mod figures;
mod platforms;
mod properties;
mod sessions;
mod verdicts;
mod workloads;

use std::time::Duration;

use super::{Cause, ClaimStatus, Judgement, Verdict, judge};
use crate::history::*;

fn at(seconds: f64) -> Time {
    Time((seconds * 1e6).round() as u64)
}

fn span(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn on(pod: &str) -> Place {
    let (pod, address) = (Some(pod.into()), None);
    Place { pod, address }
}

const RESET: SeatEnd = SeatEnd::Disconnected(Disconnect::Reset);

/// A run of three-seat matches of up to ten seconds. Each seat of a match is on its own shard.
#[derive(Clone, Debug)]
struct Story {
    plan: Plan,
    records: Vec<Record>,
    players: u64,
    steps: usize,
    end: Option<RunEnd>,
}

impl Story {
    fn empty() -> Self {
        let text = "load: {players: 3}";
        let scenario = crate::scenario::parse(text, "story", ".".as_ref(), &[]).unwrap();
        let mut story = Self {
            plan: scenario.plan(jiff::Timestamp::UNIX_EPOCH),
            records: Vec::new(),
            players: 0,
            steps: 0,
            end: Some(RunEnd::Finished),
        };
        let (name, shards) = ("worker".into(), (0..3).map(ShardId).collect());
        story.note(0.0, Event::WorkerStarted { name, shards });
        story.ask(0.0, 3);
        story
    }

    /// The pods `old` and `other` are ready, and a match has gone well on `other`.
    fn new() -> Self {
        let mut story = Self::empty();
        story.ready("old", 0.0).ready("other", 0.0);
        story.completes("other", 1.0, 9.0);
        story
    }

    /// In a rollout from 20 s to 40 s, `old` is told to stop, and `new` then completes a match.
    fn rollout(grace: f64) -> Self {
        let mut story = Self::new();
        story.step(StepKind::Rollout, 20.0, 40.0).ready("new", 20.0);
        story.stop("old", 20.0, grace).completes("new", 41.0, 49.0);
        story
    }

    fn note(&mut self, seconds: f64, event: Event) -> &mut Self {
        let (at, shard) = (at(seconds), None);
        self.records.push(Record { at, shard, event });
        self
    }

    fn saw(&mut self, shard: u32, seconds: f64, event: Event) -> &mut Self {
        self.note(seconds, event);
        self.records.last_mut().unwrap().shard = Some(ShardId(shard));
        self
    }

    fn ask(&mut self, seconds: f64, players: u64) -> &mut Self {
        let arrivals_per_s = 0.0;
        self.note(
            seconds,
            Event::LoadAsked {
                players,
                arrivals_per_s,
            },
        )
    }

    fn pod(&mut self, pod: &str, seconds: f64, change: PodEvent) -> &mut Self {
        let pod = pod.into();
        self.note(seconds, Event::Pod { pod, change })
    }

    fn ready(&mut self, pod: &str, seconds: f64) -> &mut Self {
        self.runs(pod, seconds, "v1")
    }

    /// Pods that are created at the same time have the same revision.
    fn runs(&mut self, pod: &str, seconds: f64, version: &str) -> &mut Self {
        let (revision, node) = (seconds.to_string(), None);
        let addresses = vec![format!("{pod}.test").into()];
        self.pod(pod, seconds, PodEvent::Created { revision, node });
        self.pod(pod, seconds, PodEvent::Version(version.into()));
        self.pod(pod, seconds, PodEvent::Running { addresses });
        self.pod(pod, seconds, PodEvent::Ready(true))
    }

    fn stop(&mut self, pod: &str, seconds: f64, grace: f64) -> &mut Self {
        let (grace, by) = (span(grace), StoppedBy::Deletion);
        self.pod(pod, seconds, PodEvent::Stopping { grace, by })
    }

    fn drains(&mut self, pod: &str, seconds: f64) -> &mut Self {
        self.pod(pod, seconds, PodEvent::Asked { ready: false })
    }

    fn exits(&mut self, pod: &str, seconds: f64, code: i32) -> &mut Self {
        let code = Some(code);
        self.pod(
            pod,
            seconds,
            PodEvent::Exited(PodExit {
                code,
                ..PodExit::default()
            }),
        )
    }

    fn step(&mut self, kind: StepKind, from: f64, to: f64) -> &mut Self {
        let (step, label, unfinished) = (StepId(self.steps), format!("{kind:?}"), None);
        self.steps += 1;
        self.plan.intents.push(if kind == StepKind::Rollout {
            Intent::Deploy
        } else {
            Intent::Other
        });
        self.note(from, Event::StepStarted { step, kind, label });
        self.note(to, Event::StepEnded { step, unfinished })
    }

    /// One seat of the match `id`. A silence is noticed ten seconds after `ended`.
    fn seat(
        &mut self,
        id: &str,
        place: &Place,
        (formed, started): (f64, bool),
        ended: f64,
        end: SeatEnd,
    ) {
        let (player, shard) = (PlayerId(self.players), (self.players % 3) as u32);
        self.players += 1;
        let (id, place, dialled) = (MatchId(id.into()), place.clone(), at(formed));
        let event = match started {
            true => Event::Started {
                player,
                id,
                place,
                dialled,
            },
            false => Event::Assigned { player, id, place },
        };
        self.saw(shard, formed, event);
        let noticed = ended + if end == SeatEnd::Silent { 10.0 } else { 0.0 };
        let (heard, frames) = (at(ended), vec!["last words".into()]);
        self.saw(
            shard,
            noticed,
            Event::SeatEnded {
                player,
                end,
                heard,
                frames,
            },
        );
    }

    fn plays(&mut self, place: &Place, from: f64, to: f64, end: SeatEnd) -> &mut Self {
        let id = format!("m{}", self.players);
        (0..3).for_each(|_| self.seat(&id, place, (from, true), to, end.clone()));
        self
    }

    fn completes(&mut self, pod: &str, from: f64, to: f64) -> &mut Self {
        self.plays(&on(pod), from, to, SeatEnd::Result)
    }

    fn loses(&mut self, pod: &str, from: f64, to: f64) -> &mut Self {
        self.plays(&on(pod), from, to, RESET)
    }

    /// A second in which RTT and lag were these many milliseconds, so many times each.
    fn measures(
        &mut self,
        shard: u32,
        seconds: f64,
        rtt: &[(u64, u64)],
        lag: &[(u64, u64)],
    ) -> &mut Self {
        let mut sample = Sample {
            player_us: 3_000_000,
            ..Sample::default()
        };
        for (latencies, values) in [(&mut sample.rtt, rtt), (&mut sample.lag, lag)] {
            for (ms, count) in values {
                latencies.record_many(Duration::from_millis(*ms), *count);
            }
        }
        self.saw(shard, seconds, Event::Sample(Box::new(sample)))
    }

    fn expects(&mut self, metric: Metric, limit: f64) -> &mut Self {
        self.plan.expectations.push(Expectation { metric, limit });
        self
    }

    fn history(&self) -> Vec<Record> {
        let mut all = self.clone();
        all.records.sort_by_key(|record| record.at);
        all.note(0.0, Event::RunStarted(Box::new(self.plan.clone())));
        all.records.rotate_right(1);
        if let Some(end) = self.end.clone() {
            let last = all.records.last().unwrap().at.seconds();
            (0..3).for_each(|shard| _ = all.saw(shard, last, Event::ShardEnded));
            all.note(last, Event::RunEnded(end));
        }
        all.records
    }

    fn judged(&self) -> Judgement {
        judge(&self.history()).unwrap()
    }

    /// Checks the verdict, and that one of its reasons has these words.
    #[track_caller]
    fn is(&self, verdict: Verdict, words: &str) -> Judgement {
        let judgement = self.judged();
        let reasons = &judgement.reasons;
        assert_eq!(judgement.verdict, verdict, "{reasons:?}");
        assert!(
            reasons.iter().any(|reason| reason.contains(words)),
            "{reasons:?}"
        );
        judgement
    }

    /// Checks one claim of the first step, the verdict that follows from it, and its words.
    #[track_caller]
    fn claims(&self, claim: Claim, status: ClaimStatus, words: &str) -> Judgement {
        let judgement = self.judged();
        let proof = judgement
            .proof
            .iter()
            .find(|proof| proof.claim == claim)
            .unwrap();
        assert_eq!(proof.status, status, "{proof:?}");
        assert!(
            format!("{} {:?}", proof.detail, proof.fix).contains(words),
            "{proof:?}"
        );
        assert_eq!(judgement.verdict, status.into(), "{:?}", judgement.reasons);
        judgement
    }

    /// Checks that the run fails, and that every loss has this cause.
    #[track_caller]
    fn blames(&self, cause: Cause) -> Judgement {
        let judgement = self.is(Verdict::Fail, "lost");
        let losses = &judgement.losses;
        assert!(losses.iter().all(|loss| loss.cause == cause), "{losses:?}");
        judgement
    }
}
