//! Sets each expectation against what was measured, and says whether we were fit to measure it.

use super::judge::Evidence;
use super::{Checked, Generator, Verdict};
use crate::history::{Expectation, Latencies, Measure, Metric, Sample, Stat};

/// Past this lag at p99, the generator is saturated.
const SATURATED_MS: f64 = 100.0;
/// It is also saturated if it sent less than this share of the inputs that were due.
const SENT_SHARE: f64 = 0.98;
/// Or if it held players back from dialling for more than this share of their time.
const HELD_BACK: f64 = 0.1;
/// A timer fires up to this late on an idle machine, which delays no read.
const TIMER_MS: f64 = 2.0;

impl Sample {
    pub fn latencies(&self, measure: Measure) -> &Latencies {
        match measure {
            Measure::Rtt => &self.rtt,
            Measure::TimeToMatch => &self.time_to_match,
            Measure::Connect => &self.connect,
            Measure::Lag => &self.lag,
        }
    }

    /// Why the generator was saturated, if it was.
    pub fn saturation(&self) -> Option<String> {
        let (sent, due) = (self.inputs_sent as f64, self.inputs_due as f64);
        let held_back = self.held_back_us as f64 / self.player_us as f64;
        let sign = match self.lag.stat(Stat::P99) {
            Some(lag) if lag > SATURATED_MS => format!("its own lag was {lag:.0} ms at p99"),
            _ if sent < due * SENT_SHARE => format!("it sent {sent} of {due} inputs"),
            _ if held_back > HELD_BACK => format!(
                "its players spent {:.0}% of their time waiting to dial",
                held_back * 100.0
            ),
            _ => return None,
        };
        Some(format!(
            "the generator was saturated: {sign}; lower the load or give it more cores"
        ))
    }

    /// Whether our own lag is enough to explain a latency that is over its limit.
    pub fn lag_explains(&self, measure: Measure, stat: Stat, limit_ms: f64) -> bool {
        let latencies = self.latencies(measure);
        let excess = latencies.stat(stat).unwrap_or_default() - limit_ms;
        let lag = self.lag.stat(stat).unwrap_or_default() - TIMER_MS;
        // Lag comes and goes, so it does not explain a limit that even the best samples miss.
        let attainable = latencies
            .quantile(0.01)
            .is_some_and(|best| best <= limit_ms);
        // Once saturated, we delay both ends of a measurement, and slow a server on this machine too.
        let worst = 2.0 * self.lag.stat(Stat::Max).unwrap_or_default();
        let saturated = self.saturation().is_some();
        measure == Measure::Lag || (lag >= excess && attainable) || (saturated && worst >= excess)
    }
}

pub fn generator(evidence: &Evidence, checks: &[Checked]) -> Generator {
    let total = &evidence.measures.total;
    let explained = |check: &Checked| check.detail.ends_with(OUR_LAG);
    Generator {
        workers: evidence.setting.workers,
        lag_ms: (&total.lag).into(),
        inputs_due: total.inputs_due,
        inputs_sent: total.inputs_sent,
        saturated: total.saturation().is_some() || checks.iter().any(explained),
    }
}

const OUR_LAG: &str = "the generator's own lag is enough to explain it";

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

pub fn check(evidence: &Evidence, expectation: Expectation) -> Checked {
    let (measures, Expectation { metric, limit }) = (&evidence.measures, expectation);
    let mut checked = expectation.check(match metric {
        Metric::Latency(measure, stat) => measures.total.latencies(measure).stat(stat),
        Metric::Uptime => measures.uptime_percent(),
        Metric::Disconnects => Some(measures.disconnects.total as f64),
        Metric::Refusals => Some(measures.refusals.total as f64),
    });
    if let (Verdict::Fail, Some(excuse)) = (checked.verdict, excuse(evidence, metric, limit)) {
        checked.verdict = Verdict::Inconclusive;
        checked.detail += &format!(", but {excuse}");
    }
    checked
}

impl Expectation {
    /// Sets a measurement against the limit, with no regard to whose fault a miss is.
    pub fn check(self, measured: Option<f64>) -> Checked {
        let Self { metric, limit } = self;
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
                let detail =
                    format!("{metric} was {shown}{unit}, and must be {bound} {limit}{unit}");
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
}

/// Why a missed expectation may not be the server's fault.
fn excuse(evidence: &Evidence, metric: Metric, limit: f64) -> Option<&'static str> {
    let (total, ours) = (&evidence.measures.total, &evidence.ours);
    let stall_ms = ours.longest_stall().as_secs_f64() * 1e3;
    let could_recover = match metric {
        Metric::Latency(measure, stat) => {
            let excess = total.latencies(measure).stat(stat)? - limit;
            if total.lag_explains(measure, stat, limit) || stall_ms >= excess {
                return Some(OUR_LAG);
            }
            stat != Stat::Max
        }
        _ if !ours.reasons().is_empty() => return Some("our own side failed too"),
        other => other == Metric::Uptime,
    };
    (could_recover && !evidence.setting.finished()).then_some("the run did not reach its end")
}
