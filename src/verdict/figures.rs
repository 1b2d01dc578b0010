//! Everything in a judgement but its verdict: the figures, and what each check made of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::checks::expectations::{self, Excuse};
use super::checks::losses::{Losses, Lost};
use super::checks::removal::Removal;
use super::checks::{causes, claims, findings, not_tested, steps};
use super::evidence::{ContainerRun, Evidence, PodLoad, TracedMatch};
use super::{
    Attribution, Generator, Judgement, Loss, LostMatch, Matches, Players, PodReport, REPORT_FORMAT,
    Reconnects, SeatMoves, UnansweredInputs, Verdict,
};
use crate::history::{Metric, RunEnd, Time};

/// Lost matches whose last frames are kept, for each cause on each pod.
const FRAMES_A_GROUP: usize = 3;

pub fn describe(evidence: &Evidence) -> Judgement {
    let removals = Removal::all(evidence);
    let losses = Losses::of(evidence, &removals);
    let proof = claims::proof(evidence, &removals, &losses);
    let (plan, measures) = (&evidence.plan, &evidence.measures);
    let matches = matches(evidence, &losses);
    let (totals, sample) = (&measures.total, &measures.total.sample);
    let mut expectations = vec![expectations::lost_matches(
        matches.lost,
        plan.allowed_losses,
    )];
    let mut saturated = sample.saturation().is_some();
    for expectation in expectations::all(&plan.expectations, sample) {
        let finished = evidence.timeline.finished();
        let (checked, excuse) =
            expectations::check(expectation, totals, &evidence.health, finished);
        saturated |= excuse == Some(Excuse::OwnLag);
        expectations.push(checked);
    }
    let (groups, lost_matches) = group_losses(evidence, &removals, &losses);
    let asked = evidence
        .timeline
        .loads
        .iter()
        .map(|(_, players, _)| *players);
    let peak_seated = measures
        .peak_seated
        .max(evidence.occupancy.peak(Time::ZERO, Time::NEVER));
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
        losses: groups,
        lost_matches,
        findings: findings::all(evidence, losses.unfinished()),
        steps: steps::reports(evidence, &removals, &losses, &proof),
        proof,
        not_tested: not_tested::all(evidence, &removals),
        unanswered_inputs: UnansweredInputs {
            in_play: sample.inputs_unanswered,
            outside_play: sample.inputs_ignored,
        },
        packet_loss_percent: totals.measured(Metric::PacketLoss),
        rtt_ms: (&sample.rtt).into(),
        time_to_match_ms: (&sample.time_to_match).into(),
        connect_ms: (&sample.connect).into(),
        http_ms: (&sample.http).into(),
        message_gap_ms: (&sample.message_gap).into(),
        measures: (sample.measures.iter())
            .map(|(name, it)| (name.to_string(), it.into()))
            .collect(),
        checks: (sample.checks.iter())
            .map(|(name, it)| (name.to_string(), *it))
            .collect(),
        traffic: totals.traffic(),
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
            gap_ms: (&sample.reconnect_gap).into(),
            moves: moves(evidence),
        },
        pods: pods(evidence, &losses),
        decisions: evidence.timeline.timed_decisions(),
        ceiling: None,
        forecast: evidence.timeline.forecast.clone(),
        scenario: plan.scenario.clone(),
        timeline: measures.timeline(),
        charted: measures.charted.iter().map(ToString::to_string).collect(),
        rtt: sample.rtt.clone(),
    }
}

fn moves(evidence: &Evidence) -> Vec<SeatMoves> {
    let name = |id: usize| evidence.timeline.pods.containers[id].name.to_string();
    let all = evidence.moves.iter().map(|((from, to), seats)| SeatMoves {
        from: from.map(name),
        to: to.map(name),
        seats: *seats,
    });
    all.collect()
}

fn matches(evidence: &Evidence, losses: &Losses) -> Matches {
    let lost = losses.lost.iter().map(|lost| lost.traced.game.count).sum();
    let unknown = losses.unknown.iter().map(|traced| traced.game.count).sum();
    let loads = || evidence.loads.iter();
    let inferred: f64 = loads().map(|load| load.exposed_inferred).sum();
    let exposed: u64 = loads().map(|load| load.exposed + load.exposed_spared).sum();
    Matches {
        total: evidence.total,
        completed: evidence.total - lost - unknown,
        lost,
        unknown,
        short_handed: evidence.short_handed,
        exposed: exposed + inferred.round() as u64,
        exposed_inferred: inferred > 0.0,
    }
}

/// By cause and pod, and one by one.
fn group_losses(
    evidence: &Evidence,
    removals: &[Removal],
    losses: &Losses,
) -> (Vec<Loss>, Vec<LostMatch>) {
    let mut groups: BTreeMap<_, (Vec<&TracedMatch>, usize)> = BTreeMap::new();
    let mut list = Vec::with_capacity(losses.lost.len());
    for &Lost {
        ref traced, cause, ..
    } in &losses.lost
    {
        let game = &traced.game;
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
                (None, Some(_)) => Attribution::Named,
                _ => traced.attribution,
            },
            count: game.count,
            formed_s: game.formed.seconds(),
            lost_s: game.over().seconds(),
            seen: causes::seen(game),
            last_frames,
        });
    }
    let deploys = removals
        .iter()
        .filter(|removal| removal.outgoing_version(evidence).is_some());
    let outgoing: BTreeSet<_> = deploys.flat_map(|removal| &removal.stopped).collect();
    let mut groups: Vec<_> = (groups.into_iter())
        .map(|((cause, container, pod), (cases, _))| {
            let mut loss = causes::loss(evidence, cause, pod, &cases);
            if container.is_some_and(|id| outgoing.contains(&id)) {
                loss.what += "; it ran the outgoing version, so a fix in the new one shows only in the next deploy";
            }
            loss
        })
        .collect();
    let mut by_cause: BTreeMap<_, u64> = BTreeMap::new();
    for loss in &groups {
        *by_cause.entry(loss.cause).or_default() += loss.matches;
    }
    // In a tie, what happened to a pod comes before what a seat saw.
    groups.sort_by_key(|loss| {
        (
            Reverse(by_cause[&loss.cause]),
            loss.cause == super::Cause::NoResult,
            loss.cause,
            Reverse(loss.matches),
        )
    });
    (groups, list)
}

fn pods(evidence: &Evidence, losses: &Losses) -> Vec<PodReport> {
    let containers = evidence
        .timeline
        .pods
        .containers
        .iter()
        .zip(&evidence.loads);
    let mut pods: Vec<_> = containers
        .map(|(container, load)| pod(container, load))
        .collect();
    for Lost { traced, .. } in &losses.lost {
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
        workload: Some(container.workload.clone()).filter(|it| !it.is_empty()),
        container: Some(container.container.clone()).filter(|it| !it.is_empty()),
        revision: container.revision.clone(),
        version: container.version.clone(),
        node: container.node.clone(),
        created_s: container.created.seconds(),
        ready_s: container.ready.map(Time::seconds),
        stopping_s: container.stop.map(|stop| stop.at.seconds()),
        deadline_s: container.stop.map(|stop| stop.deadline().seconds()),
        gone_s: container.ended.map(Time::seconds),
        exit_code: container.code(),
        matches: load.matches,
        exposed: load.exposed + load.exposed_spared + load.exposed_inferred.round() as u64,
        lost: 0,
        live: live.collect(),
        live_from_s: first.unwrap_or_default(),
    }
}
