//! Turns the evidence into the verdict: fail outranks inconclusive, which outranks pass.

use std::collections::BTreeMap;

use super::checks::causes::{self, CauseClassifier};
use super::checks::expectations::{self, Excuse};
use super::checks::forced_endings::force_ended;
use super::checks::seated_load::never_seated;
use super::checks::short_grace::only_luck;
use super::checks::steps::Drains;
use super::checks::{findings, steps};
use super::evidence::{ContainerRun, Evidence, PodLoad, TracedMatch};
use super::{
    Generator, Judgement, Loss, LostMatch, Matches, Players, PodReport, REPORT_FORMAT, Reconnects,
    Verdict, counted,
};
use crate::history::{Metric, RunEnd, Time};

/// Lost matches whose last frames are kept, for each cause on each pod.
const FRAMES_A_GROUP: usize = 3;

/// Everything but the verdict.
pub fn describe(evidence: &mut Evidence) -> Judgement {
    let mut cases = force_ended(evidence);
    cases.append(&mut evidence.troubled);
    cases.sort_by(|a, b| (a.game.over(), &a.game.id).cmp(&(b.game.over(), &b.game.id)));
    let evidence = &*evidence;
    let (unknown, lost): (Vec<TracedMatch>, Vec<TracedMatch>) =
        (cases.into_iter()).partition(|traced| {
            (evidence.health).excuses(&traced.game, evidence.is_short(&traced.game))
        });
    let (plan, measures) = (&evidence.plan, &evidence.measures);
    let matches = matches(evidence, &lost, &unknown);
    let (totals, sample) = (&measures.total, &measures.total.sample);
    let mut expectations = vec![expectations::lost_matches(
        matches.lost,
        plan.allowed_losses,
    )];
    let mut saturated = sample.saturation().is_some();
    for expectation in &plan.expectations {
        let finished = evidence.timeline.finished();
        let (checked, excuse) =
            expectations::check(*expectation, totals, &evidence.health, finished);
        saturated |= excuse == Some(Excuse::OwnLag);
        expectations.push(checked);
    }
    let (losses, lost_matches) = losses(evidence, &lost);
    let asked = evidence
        .timeline
        .loads
        .iter()
        .map(|(_, players, _)| *players);
    let peak_seated = measures.peak_seated.max(evidence.peak_seated);
    Judgement {
        format: REPORT_FORMAT,
        verdict: Verdict::Inconclusive,
        reasons: Vec::new(),
        error: match &evidence.timeline.end {
            Some(RunEnd::Error(error)) => Some(error.clone()),
            _ => None,
        },
        name: plan.name.clone(),
        started: plan.started.to_string(),
        duration_s: evidence.last.seconds(),
        version: plan.version.clone(),
        simulated: plan.simulated,
        seats: plan.seats,
        match_length_s: plan.length.as_secs_f64(),
        input_hz: plan.input_hz,
        players: Players {
            asked: asked.max().unwrap_or_default(),
            peak: measures.peak_players.max(peak_seated),
            peak_seated,
        },
        matches,
        losses,
        lost_matches,
        findings: findings::all(evidence, lost.iter().chain(&unknown)),
        steps: steps::reports(
            evidence,
            &lost,
            &unknown,
            matches.lost > plan.allowed_losses,
        ),
        rtt_ms: (&sample.rtt).into(),
        time_to_match_ms: (&sample.time_to_match).into(),
        connect_ms: (&sample.connect).into(),
        allocation_ms: (&evidence.timeline.allocations).into(),
        generator: Generator {
            workers: evidence.timeline.workers,
            lag_ms: (&sample.lag).into(),
            inputs_due: sample.inputs_due,
            inputs_sent: sample.inputs_sent,
            saturated,
        },
        expectations,
        uptime_percent: totals.measured(Metric::Uptime),
        disconnects: totals.disconnects.tallies(),
        refusals: totals.refusals.tallies(),
        reconnects: Reconnects {
            gap_ms: (&measures.reconnect_gaps).into(),
        },
        pods: pods(evidence, &lost),
        decisions: evidence.timeline.timed_decisions(),
        ceiling: None,
        forecast: evidence.timeline.outlook.clone(),
        scenario: plan.scenario.clone(),
        timeline: measures.timeline(),
        rtt: sample.rtt.clone(),
    }
}

pub fn conclude(mut evidence: Evidence) -> Judgement {
    let mut judgement = describe(&mut evidence);
    let evidence = &evidence;
    let (mut failures, doubts) = (failures(&judgement), doubts(evidence, &judgement));
    (judgement.verdict, judgement.reasons) = if !failures.is_empty() {
        failures.extend(ending(evidence));
        (Verdict::Fail, failures)
    } else if !doubts.is_empty() {
        (Verdict::Inconclusive, doubts)
    } else {
        (Verdict::Pass, coverage(evidence, &judgement))
    };
    judgement
}

fn matches(evidence: &Evidence, lost: &[TracedMatch], unknown: &[TracedMatch]) -> Matches {
    let [lost, unknown] =
        [lost, unknown].map(|all| all.iter().map(|traced| traced.game.count).sum());
    let estimated: f64 = evidence.loads.iter().map(|l| l.exposed_share.0).sum();
    let exposed: u64 = evidence
        .loads
        .iter()
        .map(|l| l.exposed + l.exposed_spared)
        .sum();
    Matches {
        total: evidence.total,
        completed: evidence.total - lost - unknown,
        lost,
        unknown,
        exposed: exposed + estimated.round() as u64,
        exposed_inferred: estimated > 0.0,
    }
}

fn losses(evidence: &Evidence, lost: &[TracedMatch]) -> (Vec<Loss>, Vec<LostMatch>) {
    let classifier = CauseClassifier::new(evidence, lost);
    let mut groups: BTreeMap<_, (Vec<&TracedMatch>, usize)> = BTreeMap::new();
    let mut list = Vec::with_capacity(lost.len());
    for traced in lost {
        let (game, cause) = (&traced.game, classifier.cause(traced));
        let container = traced
            .container
            .map(|id| &evidence.timeline.pods.containers[id].name);
        let pod = container
            .or(game.place.pod.as_ref())
            .map(|name| name.as_str());
        let (cases, framed) = groups.entry((cause, traced.container, pod)).or_default();
        cases.push(traced);
        let failure = game.failure.as_ref().filter(|_| *framed < FRAMES_A_GROUP);
        let last_frames = failure.map_or_else(Vec::new, |failure| failure.frames.clone());
        *framed += usize::from(!last_frames.is_empty());
        list.push(LostMatch {
            id: game.id.0.to_string(),
            pod: pod.map(str::to_owned),
            cause,
            attribution: match (traced.container, pod) {
                (None, Some(_)) => super::Attribution::Named,
                _ => traced.attribution,
            },
            count: game.count,
            formed_s: game.formed.seconds(),
            lost_s: game.over().seconds(),
            seen: causes::seen(evidence, game),
            last_frames,
        });
    }
    let mut losses: Vec<_> = (groups.into_iter())
        .map(|((cause, _, pod), (cases, _))| causes::loss(evidence, cause, pod, &cases))
        .collect();
    losses.sort_by_key(|loss| std::cmp::Reverse(loss.matches));
    (losses, list)
}

fn pods(evidence: &Evidence, lost: &[TracedMatch]) -> Vec<PodReport> {
    let containers = evidence
        .timeline
        .pods
        .containers
        .iter()
        .zip(&evidence.loads);
    let mut pods: Vec<_> = containers
        .map(|(container, load)| pod(container, load))
        .collect();
    for traced in lost {
        if let Some(id) = traced.container {
            pods[id].lost += traced.game.count;
        }
    }
    pods
}

fn pod(container: &ContainerRun, load: &PodLoad) -> PodReport {
    let seconds = || load.changes.keys().copied();
    let (first, last) = (seconds().next(), seconds().next_back());
    let live = (first.unwrap_or(1)..=last.unwrap_or(0)).scan(0, |live, second| {
        *live += load.changes.get(&second).unwrap_or(&0);
        Some(*live as u32)
    });
    PodReport {
        name: container.name.to_string(),
        revision: container.revision.clone(),
        node: container.node.clone(),
        created_s: container.created.seconds(),
        ready_s: container.ready.map(Time::seconds),
        stopping_s: container.stop.map(|stop| stop.at.seconds()),
        deadline_s: container.stop.map(|stop| stop.deadline().seconds()),
        gone_s: container.ended.map(Time::seconds),
        exit_code: container.code(),
        matches: load.matches,
        exposed: load.exposed + load.exposed_spared + load.exposed_share.0.round() as u64,
        lost: 0,
        live: live.collect(),
        live_from_s: first.unwrap_or_default(),
    }
}

fn failures(judgement: &Judgement) -> Vec<String> {
    let Matches { lost, total, .. } = judgement.matches;
    let (losses, bounds) = judgement.expectations.split_at(1);
    let lost = format!("{lost} of {} lost", counted(total, "match"));
    let findings = judgement.findings.iter().filter(|finding| finding.fails);
    let missed = bounds.iter().filter(|check| check.verdict == Verdict::Fail);
    ((losses[0].verdict == Verdict::Fail)
        .then_some(lost)
        .into_iter())
    .chain(findings.map(|finding| finding.what.clone()))
    .chain(missed.map(|check| check.detail.clone()))
    .collect()
}

/// How the run ended, if not in the ordinary way.
fn ending(evidence: &Evidence) -> Option<String> {
    Some(match &evidence.timeline.end {
        _ if evidence.timeline.finished() => return None,
        Some(RunEnd::Finished) => "--fail-fast stopped the steps early".into(),
        Some(RunEnd::Interrupted) => "the run was interrupted".into(),
        Some(RunEnd::Error(error)) => format!("the run stopped on an error: {error}"),
        None => "the history is cut off before the run's end".into(),
    })
}

/// Every reason why the run proves nothing.
fn doubts(evidence: &Evidence, judgement: &Judgement) -> Vec<String> {
    let (matches, mut doubts) = (judgement.matches, Vec::from_iter(ending(evidence)));
    doubts.extend(evidence.health.reasons());
    doubts.extend(evidence.measures.total.sample.saturation());
    if matches.unknown > 0 {
        let unknown = counted(matches.unknown, "match");
        doubts.push(format!(
            "the fate of {unknown} is unknown, through no fault of the server's"
        ));
    }
    if matches.completed == 0 {
        let refusal = judgement.refusals.first();
        let why = refusal.map(|most| format!("; players were refused: {}", most.what));
        doubts.push(format!("no match completed{}", why.unwrap_or_default()));
    } else if evidence.timeline.finished() {
        doubts.extend(never_seated(evidence, judgement.players));
    }
    let checks = judgement.expectations.iter();
    let checks = checks.filter(|check| check.verdict == Verdict::Inconclusive);
    doubts.extend(checks.map(|check| check.detail.clone()));
    let steps = judgement.steps.iter();
    let steps = steps.filter(|step| step.verdict == Verdict::Inconclusive);
    doubts.extend(steps.map(|step| format!("{}: {}", step.label, step.detail)));
    doubts.extend(only_luck(evidence).filter(|_| matches.lost == 0));
    doubts
}

/// What a pass covered.
fn coverage(evidence: &Evidence, judgement: &Judgement) -> Vec<String> {
    let Matches { lost, total, .. } = judgement.matches;
    let mut covered = vec![match lost {
        0 => format!("none of {} was lost", counted(total, "match")),
        _ => format!("{lost} of {} lost, as allowed", counted(total, "match")),
    }];
    let removals = judgement.steps.iter().filter(|s| s.kind.removes_pods());
    covered.extend(removals.map(|step| format!("{}: {}", step.label, step.detail)));
    if covered.len() == 1 {
        let drains = Drains::of(evidence, 0..evidence.loads.len());
        covered.push(match drains.exposed {
            0.0 => "no step removed pods, so no drain was tested".into(),
            _ => format!(
                "no step removed pods, but others did: {}",
                drains.describe()
            ),
        });
    }
    covered
}
