//! What every format says of a run, as plain text.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::text::{
    byte_rate, bytes, count, counted, millis, number, or_dash, percent, plain, seconds,
};
use crate::verdict::{
    Cause, ClaimStatus, Finding, Judgement, Loss, Proof, Summary, Tally, Verdict,
};

/// The word that a report leads with. The first four stand for the four exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Pass,
    Fail,
    Error,
    Inconclusive,
    Warning,
}

impl From<Verdict> for Mark {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Pass,
            Verdict::Fail => Self::Fail,
            Verdict::Inconclusive => Self::Inconclusive,
        }
    }
}

impl From<&Finding> for Mark {
    fn from(finding: &Finding) -> Self {
        if finding.fails {
            Self::Fail
        } else {
            Self::Warning
        }
    }
}

impl Mark {
    pub fn word(self) -> &'static str {
        match self {
            Self::Pass => "PASS",
            Self::Fail => "FAIL",
            Self::Error => "ERROR",
            Self::Inconclusive => "INCONCLUSIVE",
            Self::Warning => "WARNING",
        }
    }

    pub fn sign(self) -> char {
        match self {
            Self::Pass => '✓',
            Self::Fail | Self::Error => '✗',
            Self::Inconclusive => '?',
            Self::Warning => '!',
        }
    }
}

/// The top of every report.
pub struct Headline {
    pub mark: Mark,
    pub name: String,
    /// Most important first.
    pub reasons: Vec<String>,
}

impl Headline {
    pub fn of(run: &Judgement) -> Self {
        let mut mark = Mark::from(run.verdict);
        let repeats_error = |reason: &&String| {
            run.error
                .as_ref()
                .is_some_and(|error| reason.contains(error))
        };
        let reasons = run.reasons.iter().filter(|reason| !repeats_error(reason));
        let mut reasons: Vec<_> = reasons.map(|reason| plain(reason)).collect();
        if let Some(error) = &run.error {
            let lines: Vec<_> = error.lines().map(plain).collect();
            if mark == Mark::Fail {
                reasons.push(format!("the run then stopped: {}", lines.join(" ")));
            } else {
                mark = Mark::Error;
                reasons.splice(0..0, lines);
            }
        }
        let simulated = if run.simulated { " (simulated)" } else { "" };
        let name = plain(&run.name) + simulated;
        Self {
            mark,
            name,
            reasons,
        }
    }
}

/// The matches that one cause lost, on all pods.
pub struct CauseGroup<'a> {
    pub cause: Cause,
    pub matches: u64,
    /// Largest first, and never empty.
    pub losses: Vec<&'a Loss>,
}

impl<'a> CauseGroup<'a> {
    /// The cause that lost most comes first.
    pub fn all(run: &'a Judgement) -> Vec<Self> {
        let mut losses: Vec<_> = run.losses.iter().collect();
        losses.sort_by_key(|loss| (loss.cause, Reverse(loss.matches)));
        let mut groups: Vec<_> = (losses.chunk_by(|a, b| a.cause == b.cause))
            .map(|losses| Self {
                cause: losses[0].cause,
                matches: losses.iter().map(|loss| loss.matches).sum(),
                losses: losses.to_vec(),
            })
            .collect();
        groups.sort_by_key(|group| Reverse(group.matches));
        groups
    }

    /// The pod that lost most, whose evidence stands for the rest.
    pub fn worst(&self) -> &'a Loss {
        self.losses[0]
    }

    /// As in "12 on session-1, 9 on session-0, 4 on 2 more pods".
    pub fn pods(&self, most: usize) -> String {
        let (named, rest) = self.losses.split_at(most.min(self.losses.len()));
        let mut parts: Vec<_> = (named.iter())
            .map(|loss| format!("{} on {}", count(loss.matches), pod_name(&loss.pod)))
            .collect();
        if !rest.is_empty() {
            let matches = count(rest.iter().map(|loss| loss.matches).sum());
            parts.push(format!(
                "{matches} on {}",
                counted(rest.len() as u64, "more pod")
            ));
        }
        parts.join(", ")
    }
}

pub fn pod_name(pod: &Option<String>) -> String {
    plain(pod.as_deref().unwrap_or("an unknown pod"))
}

/// The first finding of each kind, failures first, with how many more there are like it.
pub fn findings(run: &Judgement) -> Vec<(&Finding, String)> {
    let mut kinds: Vec<(&Finding, u64)> = Vec::new();
    for finding in &run.findings {
        let alike = |first: &Finding| (first.kind, first.fails) == (finding.kind, finding.fails);
        match kinds.iter_mut().find(|(first, _)| alike(first)) {
            Some((_, more)) => *more += 1,
            None => kinds.push((finding, 0)),
        }
    }
    kinds.sort_by_key(|(finding, _)| !finding.fails);
    let what = |first: &Finding, more| match more {
        0 => plain(&first.what),
        _ => format!("{} (and {} more like it)", plain(&first.what), count(more)),
    };
    (kinds
        .into_iter()
        .map(|(first, more)| (first, what(first, more))))
    .collect()
}

/// As in "deployment/arena (container game), deployment/proxy (container nginx)".
fn watched(run: &Judgement) -> Option<String> {
    let named = run
        .pods
        .iter()
        .filter_map(|pod| pod.workload.as_ref().zip(pod.container.as_ref()));
    let named = std::collections::BTreeSet::from_iter(named);
    let names = named
        .iter()
        .map(|(workload, container)| format!("{workload} (container {container})"));
    (!named.is_empty()).then(|| plain(&Vec::from_iter(names).join(", ")))
}

/// The run's main figures, each with its label. What was not measured is left out, and so are the
/// named measures past `most_measures`.
pub fn figures(run: &Judgement, most_measures: usize) -> Vec<(&'static str, String)> {
    let matches = &run.matches;
    let mut played = format!(
        "{} completed, {} lost",
        count(matches.completed),
        count(matches.lost)
    );
    if matches.unknown > 0 {
        played += &format!(", {} unknown", count(matches.unknown));
    }
    if matches.short_handed > 0 {
        played += &format!("; {} started short of players", count(matches.short_handed));
    }
    if matches.exposed > 0 {
        played += &format!("; {} live on a pod on its way out", exposed(run));
    }
    let players = format!(
        "{} at the peak{}; the run took {}",
        count(run.players.peak),
        input_rate(run).map_or(String::new(), |rate| format!(", {rate}")),
        seconds(run.duration_s)
    );
    let reconnects = &run.reconnects.gap_ms;
    [
        ("Matches", Some(played)),
        ("Players", Some(players)),
        ("Watched", watched(run)),
        ("RTT", spread(&run.rtt_ms)),
        ("Inputs", unanswered(run)),
        ("Packet loss", run.packet_loss_percent.map(percent)),
        ("Message gap", spread(&run.message_gap_ms)),
        ("HTTP", spread(&run.http_ms)),
        ("Measures", measures(run, most_measures)),
        ("Checks", checks(run)),
        ("Traffic", traffic(run)),
        ("Uptime", run.uptime_percent.map(percent)),
        ("Disconnects", tallies(&run.disconnects)),
        ("Refusals", tallies(&run.refusals)),
        (
            "Reconnects",
            spread(reconnects)
                .map(|gap| format!("{}; gap {gap}{}", count(reconnects.count), moved_to(run))),
        ),
        ("Generator", generator(run)),
    ]
    .into_iter()
    .filter_map(|(label, figure)| Some((label, figure?)))
    .chain(run.not_tested.iter().map(|gap| ("Not tested", plain(gap))))
    .chain(
        run.forecast
            .iter()
            .flat_map(super::forecast_summary::figures),
    )
    .collect()
}

fn moved_to(run: &Judgement) -> String {
    let moves = run.reconnects.moves.iter().filter(|it| it.from != it.to);
    let pods: BTreeSet<_> = moves.filter_map(|it| it.to.as_deref()).collect();
    match (pods.first(), pods.len() as u64) {
        (None, _) => String::new(),
        (Some(pod), 1) => format!("; moved to {}", plain(pod)),
        (_, pods) => format!("; moved to {}", counted(pods, "pod")),
    }
}

/// One to a line: first those that have a limit, then the slowest.
fn measures(run: &Judgement, most: usize) -> Option<String> {
    let is_limited = |name: &str| {
        let key = format!("measures.{name}.");
        run.expectations.iter().any(|it| it.name.starts_with(&key))
    };
    let mut measures: Vec<_> = run.measures.iter().collect();
    measures.sort_by_key(|(name, of)| (!is_limited(name), Reverse(of.p99.map(|ms| ms as u64))));
    let (shown, rest) = measures.split_at(most.min(measures.len()));
    let line = |(name, of): &(&String, &Summary)| Some(format!("{}: {}", plain(name), spread(of)?));
    let mut lines: Vec<_> = shown.iter().filter_map(line).collect();
    if !rest.is_empty() {
        lines.push(format!("and {} more in the report", rest.len()));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn checks(run: &Judgement) -> Option<String> {
    let passed: u64 = run.checks.values().map(|it| it.passed).sum();
    let failed = run.checks.iter().filter(|(_, it)| it.failed > 0);
    let mut failed: Vec<_> = (failed.map(|(name, it)| Tally {
        what: name.clone(),
        count: it.failed,
    }))
    .collect();
    failed.sort_by_key(|tally| Reverse(tally.count));
    let failed =
        tallies(&failed).map_or("none failed".into(), |failed| format!("failed: {failed}"));
    (!run.checks.is_empty()).then(|| format!("{} passed; {failed}", count(passed)))
}

pub fn traffic(run: &Judgement) -> Option<String> {
    let it = run.traffic?;
    Some(format!(
        "{} in and {} out; {} and {} a player; {} and {} at the peak",
        bytes(it.bytes_in as f64),
        bytes(it.bytes_out as f64),
        byte_rate(it.bytes_in_per_player),
        byte_rate(it.bytes_out_per_player),
        byte_rate(it.bytes_in_per_s),
        byte_rate(it.bytes_out_per_s),
    ))
}

/// As in "at 5 Hz". None if the bot paces no input.
pub fn input_rate(run: &Judgement) -> Option<String> {
    let is_paced = run.simulated || run.generator.inputs_due > 0;
    is_paced.then(|| format!("at {} Hz", number(run.input_hz)))
}

pub fn unanswered(run: &Judgement) -> Option<String> {
    let (inputs, answered) = (run.unanswered_inputs, run.rtt_ms.count);
    let all = inputs.in_play + inputs.outside_play;
    (all > 0).then(|| match answered {
        0 => format!(
            "none of {} was acknowledged; check `ack` in ws:pace",
            count(all)
        ),
        _ => format!(
            "{} of {} unanswered: {} in play, {} in a countdown or after play",
            count(all),
            count(all + answered),
            count(inputs.in_play),
            count(inputs.outside_play)
        ),
    })
}

pub fn generator(run: &Judgement) -> Option<String> {
    let generator = &run.generator;
    let coped = if generator.saturated {
        "SATURATED: "
    } else {
        ""
    };
    let (sent, due) = (count(generator.inputs_sent), count(generator.inputs_due));
    let lag = millis(generator.lag_ms.p99?);
    Some(match generator.inputs_due {
        0 => format!("{coped}lag p99 {lag}"),
        _ => format!("{coped}lag p99 {lag}, {sent} of {due} inputs sent"),
    })
}

pub fn exposed(run: &Judgement) -> String {
    let about = if run.matches.exposed_inferred {
        "about "
    } else {
        ""
    };
    format!("{about}{}", count(run.matches.exposed))
}

fn spread(summary: &Summary) -> Option<String> {
    let [p50, p95, p99, max] =
        [summary.p50, summary.p95, summary.p99, summary.max].map(|ms| or_dash(ms, millis));
    (summary.count > 0).then(|| format!("p50 {p50}, p95 {p95}, p99 {p99}, max {max}"))
}

fn tallies(tallies: &[Tally]) -> Option<String> {
    let (named, rest) = tallies.split_at(tallies.len().min(2));
    let mut parts: Vec<_> = (named.iter())
        .map(|tally| format!("{} × {}", count(tally.count), plain(&tally.what)))
        .collect();
    if !rest.is_empty() {
        parts.push(counted(rest.iter().map(|tally| tally.count).sum(), "other"));
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// An expectation or a step, with how it went.
pub struct Check {
    pub mark: Mark,
    pub name: String,
    pub detail: String,
}

pub fn expectations(run: &Judgement) -> Vec<Check> {
    (run.expectations.iter())
        .map(|checked| Check {
            mark: checked.verdict.into(),
            name: plain(&checked.name),
            detail: plain(
                checked
                    .detail
                    .strip_prefix(&checked.name)
                    .map_or(&checked.detail, str::trim_start),
            ),
        })
        .collect()
}

/// Their names are numbered, since two steps may have one label.
pub fn steps(run: &Judgement) -> Vec<Check> {
    (run.steps.iter().zip(1..))
        .map(|(step, number)| Check {
            mark: step.verdict.into(),
            name: format!("{number}. {}", plain(&step.label)),
            detail: plain(&step.detail),
        })
        .collect()
}

/// Every claim of every step, with its evidence.
pub fn claims(run: &Judgement) -> Vec<Check> {
    let check = |proof: &Proof| {
        let step = proof
            .step
            .map(|step| format!("{}. {}: ", step + 1, plain(&run.steps[step].label)));
        let (mark, status) = match proof.status {
            ClaimStatus::Assumed => (Mark::Warning, "assumed: "),
            ClaimStatus::NotShown => (Mark::Inconclusive, "not shown: "),
            ClaimStatus::Failed => (Mark::Fail, ""),
            ClaimStatus::Shown => (Mark::Pass, ""),
        };
        Check {
            mark,
            name: format!("{}{}", step.unwrap_or_default(), proof.claim),
            detail: format!("{status}{}", plain(&proof.detail)),
        }
    };
    run.proof.iter().map(check).collect()
}

/// A step's claims by name alone, as in "not shown: waited; shown: exposed, margin".
pub fn claims_in_brief(run: &Judgement, step: usize) -> String {
    let words = [
        (ClaimStatus::Failed, "failed"),
        (ClaimStatus::NotShown, "not shown"),
        (ClaimStatus::Assumed, "assumed"),
        (ClaimStatus::Shown, "shown"),
    ];
    let lists = words.into_iter().filter_map(|(status, word)| {
        let own = run
            .proof
            .iter()
            .filter(|proof| (proof.step, proof.status) == (Some(step), status));
        let names: Vec<_> = own.map(|proof| proof.claim.to_string()).collect();
        (!names.is_empty()).then(|| format!("{word}: {}", names.join(", ")))
    });
    lists.collect::<Vec<_>>().join("; ")
}
