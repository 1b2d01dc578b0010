//! Sets each expectation against what was measured, in a run or in a level of a search.

use crate::history::{Expectation, Measure, Metric, Sample, Stat};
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
        other => other == Metric::Uptime,
    };
    (could_recover && !finished).then_some(Excuse::Unfinished)
}

/// Sets a measurement against the limit, with no regard to whose fault a miss is.
fn compare(expectation: Expectation, measured: Option<f64>) -> Checked {
    let Expectation { metric, limit } = expectation;
    let unit = match metric {
        Metric::Latency(..) => "ms",
        Metric::Uptime => "%",
        Metric::Disconnects | Metric::Refusals => "",
    };
    let (verdict, detail) = match measured {
        None => (Verdict::Inconclusive, format!("{metric} had no samples")),
        Some(measured) => {
            let (met, bound) = match metric {
                Metric::Uptime => (measured >= limit, "at least"),
                _ => (measured <= limit, "at most"),
            };
            // Rounded away from the limit, a miss never reads as a hit.
            let round = match (met, metric) {
                (true, _) => f64::round,
                (false, Metric::Uptime) => f64::floor,
                (false, _) => f64::ceil,
            };
            let shown = round((measured * 1e9).round() / 1e6) / 1e3;
            let unit = if unit == "ms" { " ms" } else { unit };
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
