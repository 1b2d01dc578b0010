//! What was seen while one load was held, and whether the pod stood it.

use super::gauge::Beat;
use crate::history::{
    Event, Expectation, Measure, Metric, Plan, PodEvent, Record, Sample, SeatEnd, Stat, Time, Trial,
};
use crate::report::text::{count, counted, millis};
use crate::verdict::{self, Checked, Level, Outcome, Verdict};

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
/// Past this lag at p99, the bursts in which we catch up can overload a pod by themselves.
pub const BURSTY_MS: f64 = 100.0;

pub struct Window {
    pub trial: Trial,
    total: Sample,
    results: u64,
    /// Seats that the server failed, and how the first of them ended.
    failed: (u64, Option<String>),
    disconnects: u64,
    refusals: u64,
    outage_us: u64,
    cpu_cores: Vec<f64>,
    memory_bytes: Option<u64>,
    crash: Option<String>,
    /// A failure of our own side, and whether it may pass.
    ours: Option<(String, bool)>,
}

impl Window {
    pub fn new(trial: Trial) -> Self {
        Self {
            trial,
            total: Sample::default(),
            results: 0,
            failed: (0, None),
            disconnects: 0,
            refusals: 0,
            outage_us: 0,
            cpu_cores: Vec::new(),
            memory_bytes: None,
            crash: None,
            ours: None,
        }
    }

    /// Measurements count from the end of the warm-up, and harm from the start of it.
    pub fn observe(&mut self, Record { at, event, .. }: &Record) {
        let Trial {
            asked,
            from_s,
            to_s,
            ..
        } = self.trial;
        let second = at.seconds() as u64;
        // A sample is dated at the end of the second that it covers.
        let (sampled, steady) = (
            from_s < second && second <= to_s,
            (from_s..to_s).contains(&second),
        );
        match event {
            Event::Sample(sample) if sampled => self.total.merge(sample),
            // A seat that had gone quiet before this load was asked belongs to the last one.
            Event::SeatEnded { end, heard, .. } if *heard >= asked => match end {
                SeatEnd::Result => self.results += 1,
                SeatEnd::Unknown(why) => _ = self.ours.get_or_insert((why.clone(), true)),
                _ => {
                    self.failed.0 += 1;
                    self.failed.1.get_or_insert_with(|| end.to_string());
                    self.disconnects += u64::from(matches!(end, SeatEnd::Disconnected(_)));
                }
            },
            Event::Reconnected { .. } if steady => self.disconnects += 1,
            Event::Refused { .. } if steady => self.refusals += 1,
            Event::Outage { from, .. } if steady => {
                self.outage_us +=
                    at.since((*from).max(Time(from_s * 1_000_000))).as_micros() as u64;
            }
            Event::Shortage(what) => {
                self.ours = Some((format!("the generator ran short: {what}"), false))
            }
            Event::Stalled { .. } => {
                _ = self
                    .ours
                    .get_or_insert(("the generator stalled".into(), true))
            }
            Event::Pod {
                change:
                    PodEvent::Usage {
                        cpu_cores,
                        memory_bytes,
                    },
                ..
            } if steady => {
                self.cpu_cores.push(*cpu_cores);
                self.memory_bytes = self.memory_bytes.max(Some(*memory_bytes));
            }
            Event::Pod {
                pod,
                change: PodEvent::Exited(exit),
            } if *at >= asked => {
                let how = exit
                    .reason
                    .clone()
                    .or(exit.code.map(|code| format!("exit code {code}")));
                self.crash = Some(format!(
                    "{pod} died{}",
                    how.map_or(String::new(), |how| format!(" ({how})"))
                ));
            }
            _ => {}
        }
    }

    fn check(&self, bound: Expectation) -> Checked {
        let player_us = self.total.player_us as f64;
        bound.check(match bound.metric {
            Metric::Latency(measure, stat) => self.total.latencies(measure).stat(stat),
            Metric::Uptime => (player_us > 0.0)
                .then(|| (1.0 - self.outage_us as f64 / player_us).max(0.0) * 100.0),
            Metric::Disconnects => Some(self.disconnects as f64),
            Metric::Refusals => Some(self.refusals as f64),
        })
    }

    /// Whether the generator, or other work on its machine, may be why `bound` was missed.
    fn is_our_doing(&self, bound: &Expectation, pod_cores: Option<f64>) -> bool {
        let (Metric::Latency(measure, stat), limit) = (bound.metric, bound.limit) else {
            return false;
        };
        let measured = |stat| self.total.latencies(measure).stat(stat).unwrap_or(0.0);
        let lag = self.total.lag.stat(stat).unwrap_or(0.0);
        let busy = lag >= (limit * TRIFLING_LAG.1).min(BUSY_LAG_MS.max(limit * TRIFLING_LAG.0));
        let lags = match measured(Stat::P50) <= limit {
            true => LAGS_IN_A_TAIL,
            false => LAGS_IN_AN_RTT,
        };
        // Only a pod on this machine has its CPU read.
        let starved = pod_cores.is_some_and(|cores| STARVED_CORES.contains(&cores));
        measure == Measure::Lag
            || lag >= limit * RUINOUS_LAG
            || (busy && (starved || measured(stat) - limit <= lag * lags))
    }

    /// `beats` are the seconds measured, and `whole` says that every shard reported them all.
    pub fn level(&self, plan: &Plan, beats: &[Beat], to_s: u64, whole: bool) -> Level {
        let (trial, total) = (self.trial, &self.total);
        // The fewest matches that these seats can have been in.
        let lost = self.failed.0.div_ceil(plan.seats.max(1).into());
        let mut checks = vec![verdict::lost_matches(lost, plan.allowed_losses)];
        checks.extend(plan.expectations.iter().map(|bound| self.check(*bound)));
        let mut level = Level {
            players: trial.players,
            seated: beats
                .iter()
                .map(|beat| beat.seated)
                .fold(0, u64::max)
                .min(trial.players),
            confirming: trial.confirming,
            from_s: trial.from_s,
            to_s,
            inputs_per_s: (total.inputs_sent as f64 / beats.len().max(1) as f64).round(),
            rtt_ms: (&total.rtt).into(),
            lag_ms: (&total.lag).into(),
            cpu_cores: (!self.cpu_cores.is_empty())
                .then(|| self.cpu_cores.iter().sum::<f64>() / self.cpu_cores.len() as f64),
            memory_bytes: self.memory_bytes,
            checks,
            ..Level::default()
        };
        let brief = beats.iter().filter(|beat| beat.bad).count() * 2 < beats.len();
        match self.trouble(plan, &level, whole, brief) {
            None => {}
            Some(Trouble::Pod(what, detail, fleeting)) => {
                (level.outcome, level.broke, level.detail, level.fleeting) =
                    (Outcome::Broke, Some(what), detail, fleeting);
            }
            Some(Trouble::Ours(detail, fleeting)) => {
                (level.outcome, level.detail, level.fleeting) =
                    (Outcome::Unmeasured, detail, fleeting);
                level
                    .checks
                    .iter_mut()
                    .for_each(|check| check.verdict = Verdict::Inconclusive);
            }
        }
        level
    }

    /// The first thing wrong, in an order that never blames the pod for our own failure.
    fn trouble(&self, plan: &Plan, level: &Level, whole: bool, brief: bool) -> Option<Trouble> {
        let pod = |what: &str, detail| Some(Trouble::Pod(what.into(), detail, false));
        if let Some(crash) = &self.crash {
            return pod("crashed", crash.clone());
        }
        if let Some((why, fleeting)) = self
            .ours
            .clone()
            .or((!whole).then(|| ("a worker stopped reporting".into(), true)))
        {
            return Some(Trouble::Ours(why, fleeting));
        }
        let saturated = self.total.saturation().map(|why| Trouble::Ours(why, brief));
        let lag = self.total.lag.stat(Stat::P99).unwrap_or(0.0);
        if lag > BURSTY_MS && saturated.is_some() {
            return saturated;
        }
        let missed = (plan.expectations.iter().zip(&level.checks[1..]))
            .filter(|(_, check)| check.verdict == Verdict::Fail);
        let (ours, theirs): (Vec<_>, Vec<_>) =
            missed.partition(|(bound, _)| self.is_our_doing(bound, level.cpu_cores));
        if let Some((bound, check)) = theirs.first() {
            let fleeting = brief && matches!(bound.metric, Metric::Latency(..));
            return Some(Trouble::Pod(
                check.name.clone(),
                check.detail.clone(),
                fleeting,
            ));
        }
        if let (Verdict::Fail, (seats, Some(first))) = (level.checks[0].verdict, &self.failed) {
            return pod(
                "lost_matches",
                format!(
                    "{} got no result, the first with {first}",
                    counted(*seats, "seat")
                ),
            );
        }
        if let Some((_, check)) = ours.first() {
            return Some(Trouble::Ours(
                format!(
                    "{}, but the generator's machine was too busy to blame the pod: its own lag was {} at p99",
                    check.detail,
                    millis(lag)
                ),
                brief,
            ));
        }
        if saturated.is_some() {
            return saturated;
        }
        if level.seated < verdict::seats_needed(level.players, plan.seated_share, plan.seats).max(1)
        {
            return pod(
                "seated",
                format!(
                    "only {} of {} got a seat",
                    count(level.seated),
                    counted(level.players, "player")
                ),
            );
        }
        match (self.total.inputs_sent, level.rtt_ms.count, self.results) {
            (0, ..) => Some(Trouble::Ours("the bot sent no input".into(), false)),
            (_, 0, _) => pod("answered", "no input was acknowledged".into()),
            (.., 0) if level.confirming => pod(
                "lost_matches",
                "no match ended in a hold longer than `match.length`".into(),
            ),
            _ => None,
        }
    }
}

/// Each ends with whether a second try may go better.
enum Trouble {
    /// What broke, and how.
    Pod(String, String, bool),
    Ours(String, bool),
}
