//! Whether other work on this machine may be why a level of a search missed a latency limit.
//!
//! A search pushes a pod until it misses narrowly, so the pod's backlog magnifies any pause that
//! the machine imposes on it.

use crate::history::{Expectation, Metric, Sample, Stat};

/// An idle machine runs our timers up to 2 ms late. From here on, its cores are contended.
const BUSY_LAG_MS: f64 = 5.0;
/// Lag under the first share of a limit excuses no miss, and lag over the second is never trifling.
/// Near a knee every miss is a narrow one, and a little lag would otherwise leave them all in doubt.
const TRIFLING_LAG: (f64, f64) = (0.05, 0.2);
/// Lag of this share of a limit excuses any miss: the machine is too busy to measure on.
const RUINOUS_LAG: f64 = 0.5;
/// In between, lag excuses this many times itself. One RTT can hold a late send and a late read,
/// and as much again of a pod that shares the machine.
const LAGS_IN_AN_RTT: f64 = 4.0;
/// Or this many, if most samples met the limit. A pause leaves a backlog, which a pod at nine tenths
/// of its capacity takes ten times as long to clear.
const LAGS_IN_A_TAIL: f64 = 10.0;
/// A pod on a busy machine that used this many cores was computing, and did not get a whole core.
const STARVED_CORES: std::ops::Range<f64> = 0.1..0.9;

/// `pod_cores` is known only for a pod on this machine.
pub fn explains(sample: &Sample, missed: Expectation, pod_cores: Option<f64>) -> bool {
    let (Metric::Latency(measure, stat), limit) = (missed.metric, missed.limit) else {
        return false;
    };
    let measured = |stat| sample.latencies(measure).stat(stat).unwrap_or(0.0);
    let lag = sample.lag.stat(stat).unwrap_or(0.0);
    let busy = lag >= (limit * TRIFLING_LAG.1).min(BUSY_LAG_MS.max(limit * TRIFLING_LAG.0));
    let mostly_met = measured(Stat::P50) <= limit;
    let lags = if mostly_met {
        LAGS_IN_A_TAIL
    } else {
        LAGS_IN_AN_RTT
    };
    let starved = pod_cores.is_some_and(|cores| STARVED_CORES.contains(&cores));
    lag >= limit * RUINOUS_LAG || (busy && (starved || measured(stat) - limit <= lag * lags))
}
