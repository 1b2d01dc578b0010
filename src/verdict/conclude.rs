//! Turns the evidence into the verdict: fail outranks inconclusive, which outranks pass.

use std::collections::BTreeMap;

use super::cause::{Inquest, force_ended};
use super::judge::{Case, Evidence, Load};
use super::pods::Life;
use super::steps::Drains;
use super::{
    Judgement, Loss, LostMatch, Matches, Players, PodReport, REPORT_FORMAT, Reconnects, Verdict,
    counted, expect, explain, findings, secs, steps,
};
use crate::history::{RunEnd, Time};

/// Lost matches whose last frames are kept, for each cause on each pod.
const FRAMES_A_GROUP: usize = 3;

pub fn judgement(mut evidence: Evidence) -> Judgement {
    let mut cases = force_ended(&mut evidence);
    cases.append(&mut evidence.troubled);
    cases.sort_by(|a, b| (a.game.over(), &a.game.id).cmp(&(b.game.over(), &b.game.id)));
    let evidence = &evidence;
    let (unknown, lost): (Vec<Case>, Vec<Case>) = (cases.into_iter())
        .partition(|case| (evidence.ours).excuses(&case.game, evidence.is_short(&case.game)));
    let (plan, measures) = (&evidence.plan, &evidence.measures);
    let matches = matches(evidence, &lost, &unknown);
    let bounds = plan.expectations.iter();
    let expectations: Vec<_> = [expect::lost_matches(matches.lost, plan.allowed_losses)]
        .into_iter()
        .chain(bounds.map(|bound| expect::check(evidence, *bound)))
        .collect();
    let (losses, lost_matches) = losses(evidence, &lost);
    let asked = evidence
        .setting
        .loads
        .iter()
        .map(|(_, players, _)| *players);
    let peak_seated = measures.total.seated.max(evidence.peak_seated);
    let mut judgement = Judgement {
        format: REPORT_FORMAT,
        verdict: Verdict::Pass,
        reasons: Vec::new(),
        error: match &evidence.setting.end {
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
            peak: measures.total.players.max(peak_seated),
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
        rtt_ms: (&measures.total.rtt).into(),
        time_to_match_ms: (&measures.total.time_to_match).into(),
        connect_ms: (&measures.total.connect).into(),
        allocation_ms: (&evidence.setting.allocations).into(),
        generator: expect::generator(evidence, &expectations),
        expectations,
        uptime_percent: measures.uptime_percent(),
        disconnects: measures.disconnects.tallies(),
        refusals: measures.refusals.tallies(),
        reconnects: Reconnects {
            gap_ms: (&measures.reconnect_gaps).into(),
        },
        pods: pods(evidence, &lost),
        decisions: evidence.setting.timed_decisions(),
        ceiling: None,
        forecast: evidence.setting.outlook.clone(),
        scenario: plan.scenario.clone(),
        timeline: measures.timeline(),
        rtt: measures.total.rtt.clone(),
    };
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

fn matches(evidence: &Evidence, lost: &[Case], unknown: &[Case]) -> Matches {
    let [lost, unknown] = [lost, unknown].map(|all| all.iter().map(|case| case.game.count).sum());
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

fn losses(evidence: &Evidence, lost: &[Case]) -> (Vec<Loss>, Vec<LostMatch>) {
    let inquest = Inquest::new(evidence, lost);
    let mut groups: BTreeMap<_, (Vec<&Case>, usize)> = BTreeMap::new();
    let mut list = Vec::with_capacity(lost.len());
    for case in lost {
        let (game, cause) = (&case.game, inquest.cause(case));
        let life = case.life.map(|id| &evidence.setting.pods.lives[id].name);
        let pod = life.or(game.place.pod.as_ref()).map(|name| name.as_str());
        let (cases, framed) = groups.entry((cause, case.life, pod)).or_default();
        cases.push(case);
        let failure = game.failure.as_ref().filter(|_| *framed < FRAMES_A_GROUP);
        let last_frames = failure.map_or_else(Vec::new, |failure| failure.frames.clone());
        *framed += usize::from(!last_frames.is_empty());
        list.push(LostMatch {
            id: game.id.0.to_string(),
            pod: pod.map(str::to_owned),
            cause,
            attribution: match (case.life, pod) {
                (None, Some(_)) => super::Attribution::Named,
                _ => case.attribution,
            },
            count: game.count,
            formed_s: game.formed.seconds(),
            lost_s: game.over().seconds(),
            seen: explain::seen(evidence, game),
            last_frames,
        });
    }
    let mut losses: Vec<_> = (groups.into_iter())
        .map(|((cause, _, pod), (cases, _))| explain::loss(evidence, cause, pod, &cases))
        .collect();
    losses.sort_by_key(|loss| std::cmp::Reverse(loss.matches));
    (losses, list)
}

fn pods(evidence: &Evidence, lost: &[Case]) -> Vec<PodReport> {
    let lives = evidence.setting.pods.lives.iter().zip(&evidence.loads);
    let mut pods: Vec<_> = lives.map(|(life, load)| pod(life, load)).collect();
    for case in lost {
        if let Some(id) = case.life {
            pods[id].lost += case.game.count;
        }
    }
    pods
}

fn pod(life: &Life, load: &Load) -> PodReport {
    let seconds = || load.changes.keys().copied();
    let (first, last) = (seconds().next(), seconds().next_back());
    let live = (first.unwrap_or(1)..=last.unwrap_or(0)).scan(0, |live, second| {
        *live += load.changes.get(&second).unwrap_or(&0);
        Some(*live as u32)
    });
    PodReport {
        name: life.name.to_string(),
        revision: life.revision.clone(),
        node: life.node.clone(),
        created_s: life.created.seconds(),
        ready_s: life.ready.map(Time::seconds),
        stopping_s: life.stop.map(|stop| stop.at.seconds()),
        deadline_s: life.stop.map(|stop| stop.deadline().seconds()),
        gone_s: life.ended.map(Time::seconds),
        exit_code: life.code(),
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
    Some(match &evidence.setting.end {
        _ if evidence.setting.finished() => return None,
        Some(RunEnd::Finished) => "--fail-fast stopped the steps early".into(),
        Some(RunEnd::Interrupted) => "the run was interrupted".into(),
        Some(RunEnd::Error(error)) => format!("the run stopped on an error: {error}"),
        None => "the history is cut off before the run's end".into(),
    })
}

/// Every reason why the run proves nothing.
fn doubts(evidence: &Evidence, judgement: &Judgement) -> Vec<String> {
    let (matches, mut doubts) = (judgement.matches, Vec::from_iter(ending(evidence)));
    doubts.extend(evidence.ours.reasons());
    doubts.extend(evidence.measures.total.saturation());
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
    } else if evidence.setting.finished() {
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

/// How many of `asked` players must hold seats at once: `share` of them, in whole matches.
pub fn seats_needed(asked: u64, share: f64, seats: u32) -> u64 {
    let seats = u64::from(seats.max(1));
    (asked as f64 * share) as u64 / seats * seats
}

fn never_seated(evidence: &Evidence, players: Players) -> Option<String> {
    let (plan, taken) = (&evidence.plan, evidence.seats_taken);
    let needed = |asked| seats_needed(asked, plan.seated_share, plan.seats);
    // An arrival that is sent home from the queue leaves no event, but the samples counted it.
    let arrived = evidence.players_seen.max(players.peak);
    let (seated, of) = match players.asked {
        0 if taken < needed(arrived) => (taken, arrived),
        // A tier that is too small seats everyone in the end, once the arrivals have stopped.
        0 if players.peak_seated < needed(players.peak) => (players.peak_seated, players.peak),
        asked if players.peak_seated < needed(asked) => (players.peak_seated, asked),
        _ => return None,
    };
    Some(format!(
        "the asked load was never seated: {seated} of {of} players at most, and load.seated is {}%",
        plan.seated_share * 100.0
    ))
}

fn only_luck(evidence: &Evidence) -> Option<String> {
    // A platform that allocates servers stops only empty ones, unless something else makes it.
    let lives = &evidence.setting.pods.lives;
    let spares = lives.iter().any(|life| life.tenure.was_allocated());
    let at_risk = lives
        .iter()
        .zip(&evidence.loads)
        .filter(|(_, load)| !spares || load.exposed > 0);
    let stops = at_risk.filter_map(|(life, _)| life.stop);
    let grace = stops
        .filter(|stop| stop.is_drain())
        .map(|s| s.grace)
        .min()?;
    let length = evidence.plan.length;
    (grace < length).then(|| {
        format!(
            "pods are killed after {} and a match may last {}, so only luck lost nothing; set \
             terminationGracePeriodSeconds to at least {}",
            secs(grace),
            secs(length),
            explain::enough_grace(length)
        )
    })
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
