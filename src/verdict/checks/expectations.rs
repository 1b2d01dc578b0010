//! Sets each expectation against what was measured, in a run or in a level of a search.

use crate::history::{Expectation, Measure, Metric, Sample, Stat, Unit};
use crate::text::{count, counted};
use crate::verdict::evidence::{GeneratorHealth, Totals};
use crate::verdict::{Checked, Verdict};

pub fn lost_matches(lost: u64, allowed: u64) -> Checked {
    Checked {
        name: "lost_matches".into(),
        limit: allowed as f64,
        measured: Some(lost as f64),
        unit: "",
        verdict: if lost > allowed {
            Verdict::Fail
        } else {
            Verdict::Pass
        },
        detail: format!("{lost} lost, with {allowed} allowed"),
    }
}

/// The scenario's limits, and for each of the bot's checks that has none, that it never fails.
pub fn all(limits: &[Expectation], sample: &Sample) -> Vec<Expectation> {
    let unlimited = (sample.checks.keys().map(|name| Metric::Check(*name)))
        .filter(|check| limits.iter().all(|it| it.metric != *check))
        .map(|metric| Expectation {
            metric,
            limit: 100.0,
        });
    limits.iter().copied().chain(unlimited).collect()
}

/// Why a missed expectation may not be the server's fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Excuse {
    OwnLag,
    OwnFailure,
    /// The figure might have come back within its limit.
    Unfinished,
}

/// `finished` says whether the measuring went to its end.
pub fn check(
    expectation: Expectation,
    totals: &Totals,
    health: &GeneratorHealth,
    finished: bool,
) -> (Checked, Option<Excuse>) {
    let mut checked = compare(expectation, totals.measured(expectation.metric));
    checked.detail += &explanation(expectation.metric, &totals.sample);
    let missed = checked.verdict == Verdict::Fail;
    let excuse = excuse(expectation, totals, health, finished).filter(|_| missed);
    if let Some(excuse) = excuse {
        checked.verdict = Verdict::Inconclusive;
        checked.detail += match excuse {
            Excuse::OwnLag => ", but the generator's own lag is enough to explain it",
            Excuse::OwnFailure => ", but our own side failed too",
            Excuse::Unfinished => ", but the run did not reach its end",
        };
    }
    if let (Verdict::Pass, Metric::Latency(Measure::Rtt, stat)) =
        (checked.verdict, expectation.metric)
        && !meets_rtt_limit(&totals.sample, stat, expectation.limit)
    {
        let unanswered = totals.sample.inputs_unanswered + totals.sample.inputs_ignored;
        checked.verdict = Verdict::Inconclusive;
        checked.detail += &format!(
            ", but that leaves out {} of {}; if the server answers only its newest, set `cumulative` in ws:pace",
            counted(unanswered, "unanswered input"),
            count(unanswered + totals.sample.rtt.count())
        );
    }
    (checked, excuse)
}

/// A check's counts, or for a name with no samples, the names that had some.
fn explanation(metric: Metric, sample: &Sample) -> String {
    let names: Vec<_> = match metric {
        Metric::Check(name) if let Some(it) = sample.checks.get(&name) => {
            return format!(": {} of {} failed", count(it.failed), count(it.total()));
        }
        Metric::PacketLoss if sample.udp_lost == 0 && sample.udp_answered == 0 => {
            return "; it is of inputs over UDP that have an `ack` in ws:pace".into();
        }
        Metric::Check(_) => sample.checks.keys().collect(),
        Metric::Latency(Measure::Named(name), _) if !sample.measures.contains_key(&name) => {
            sample.measures.keys().collect()
        }
        _ => return String::new(),
    };
    let names: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
    match names.len() {
        0 => "; the bot never recorded that name".into(),
        _ => format!("; the bot recorded only {}", names.join(", ")),
    }
}

fn excuse(
    Expectation { metric, limit }: Expectation,
    totals: &Totals,
    health: &GeneratorHealth,
    finished: bool,
) -> Option<Excuse> {
    let could_recover = match metric {
        Metric::Latency(measure, stat) => {
            let excess = totals.measured(metric)? - limit;
            let stall_ms = health.longest_stall().as_secs_f64() * 1e3;
            if totals.sample.lag_explains(measure, stat, limit) || stall_ms >= excess {
                return Some(Excuse::OwnLag);
            }
            stat != Stat::Max
        }
        _ if health.has_failed() => return Some(Excuse::OwnFailure),
        Metric::Uptime
        | Metric::PacketLoss
        | Metric::BytesInPerPlayer
        | Metric::BytesOutPerPlayer => true,
        Metric::Check(_) => limit < 100.0,
        _ => false,
    };
    (could_recover && !finished).then_some(Excuse::Unfinished)
}

/// Sets a measurement against the limit, with no regard to whose fault a miss is.
fn compare(expectation: Expectation, measured: Option<f64>) -> Checked {
    let Expectation { metric, limit } = expectation;
    let unit = metric.unit().symbol();
    let (verdict, detail) = match measured {
        None => (Verdict::Inconclusive, format!("{metric} had no samples")),
        Some(measured) => {
            let (met, bound) = if metric.is_floor() {
                (measured >= limit, "at least")
            } else {
                (measured <= limit, "at most")
            };
            // Rounded away from the limit, a miss never reads as a hit.
            let round = match (met, metric.is_floor()) {
                (true, _) => f64::round,
                (false, true) => f64::floor,
                (false, false) => f64::ceil,
            };
            let shown = round((measured * 1e9).round() / 1e6) / 1e3;
            let (shown, unit) = match metric.unit() {
                Unit::Millis => (shown, " ms"),
                Unit::BytesPerS => (round(shown), " B/s"),
                Unit::Percent | Unit::Count => (shown, unit),
            };
            let detail = format!("{metric} was {shown}{unit}, and must be {bound} {limit}{unit}");
            (if met { Verdict::Pass } else { Verdict::Fail }, detail)
        }
    };
    Checked {
        name: metric.to_string(),
        limit,
        measured,
        unit,
        verdict,
        detail,
    }
}

/// Whether RTT meets a limit, with each input that went unanswered in play taken as slower than it.
pub fn meets_rtt_limit(sample: &Sample, stat: Stat, limit_ms: f64) -> bool {
    /// A mean has no room for an endless wait, so it is allowed this share of them.
    const BESIDE_A_MEAN: f64 = 0.01;
    let (answered, unanswered) = (sample.rtt.count() as f64, sample.inputs_unanswered as f64);
    let within = |ms: Option<f64>| ms.is_none_or(|ms| ms <= limit_ms);
    let met = match stat.quantile() {
        _ if unanswered == 0.0 => within(sample.rtt.stat(stat)),
        Some(quantile) => {
            let among_answered = quantile * (answered + unanswered) / answered;
            among_answered <= 1.0 && within(sample.rtt.quantile(among_answered))
        }
        None => unanswered <= answered * BESIDE_A_MEAN && within(sample.rtt.stat(stat)),
    };
    met && sample.inputs_ignored <= sample.rtt.count()
}
