//! What was seen while one load was held, and whether the pod stood it.

use crate::history::{
    Event, Expectation, Measure, Metric, Plan, PodEvent, Record, SeatEnd, Stat, Time, Trial,
};
use crate::text::{count, counted, millis};
use crate::verdict::checks::expectations::{self, Excuse};
use crate::verdict::checks::{busy_machine, seated_load};
use crate::verdict::evidence::{GeneratorHealth, SATURATED_MS, Totals};
use crate::verdict::{Checked, Level, Outcome, Verdict};

/// What the shards said of one second.
#[derive(Clone, Copy, Default)]
pub struct LevelSecond {
    pub players: u64,
    pub seated: u64,
    /// Whether it has an RTT or, of a bot that times no input, any latency that has a limit.
    pub answered: bool,
    /// Whether a shard missed a limit on a latency, or was saturated.
    pub bad: bool,
}

pub struct LevelEvidence {
    pub trial: Trial,
    totals: Totals,
    health: GeneratorHealth,
    results: u64,
    failed_seats: u64,
    /// How the first of those ended.
    first_failure: Option<SeatEnd>,
    /// How our own side first failed a seat.
    unknown_seat: Option<String>,
    cpu_cores: Vec<f64>,
    memory_bytes: Option<u64>,
    crash: Option<String>,
}

/// Why a level did not hold.
struct Trouble {
    /// What broke in the pod. None if our own side gave out.
    broke: Option<String>,
    detail: String,
    /// Whether a second try may go better.
    fleeting: bool,
    /// Whether all that is wrong is that the limits had nothing to measure.
    blind: bool,
}

/// In percent, where the scenario sets no limit. A path that loses 2% each way stays under it.
const MOST_PACKET_LOSS: f64 = 10.0;

/// Whether a limit can show that a pod is overloaded before its players are cut off.
pub fn gauges_load(limit: &Expectation) -> bool {
    use Metric::{Disconnects, Latency, Refusals, Uptime};
    !matches!(
        limit.metric,
        Latency(Measure::Lag, _) | Uptime | Disconnects | Refusals
    )
}

impl LevelEvidence {
    pub fn new(trial: Trial) -> Self {
        Self {
            trial,
            totals: Totals::default(),
            health: GeneratorHealth::default(),
            results: 0,
            failed_seats: 0,
            first_failure: None,
            unknown_seat: None,
            cpu_cores: Vec::new(),
            memory_bytes: None,
            crash: None,
        }
    }

    /// Measurements count from the end of the warm-up, and harm from the start of it.
    pub fn observe(&mut self, record: &Record) {
        let Trial {
            asked,
            from_s,
            to_s,
            ..
        } = self.trial;
        let second = record.at.seconds() as u64;
        let steady = (from_s..to_s).contains(&second);
        self.health.observe(record);
        match &record.event {
            Event::LevelStarted(trial) => {
                self.trial = *trial;
                self.totals.from = Time(trial.from_s.saturating_mul(1_000_000));
            }
            // A sample is dated at the end of the second that it covers.
            Event::Sample(_) if from_s < second && second <= to_s => self.totals.observe(record),
            // A seat that had gone quiet before this load was asked belongs to the last one.
            Event::SeatEnded { end, heard, .. } if *heard >= asked => {
                self.totals.observe(record);
                match end {
                    SeatEnd::Result => self.results += 1,
                    SeatEnd::Unknown(why) => _ = self.unknown_seat.get_or_insert(why.clone()),
                    _ => {
                        self.failed_seats += 1;
                        self.first_failure.get_or_insert_with(|| end.clone());
                    }
                }
            }
            Event::Reconnected { .. } | Event::Refused { .. } | Event::Outage { .. } if steady => {
                self.totals.observe(record)
            }
            Event::Pod { pod, change } => match change {
                PodEvent::Usage {
                    cpu_cores,
                    memory_bytes,
                } if steady => {
                    self.cpu_cores.push(*cpu_cores);
                    self.memory_bytes = self.memory_bytes.max(Some(*memory_bytes));
                }
                PodEvent::Exited(exit) if record.at >= asked => {
                    let code = exit.code.map(|code| format!("exit code {code}"));
                    let how = exit.reason.clone().or(code).map(|how| format!(" ({how})"));
                    self.crash = Some(format!("{pod} died{}", how.unwrap_or_default()));
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// `seconds` are those measured, and `whole` says that every shard reported them all.
    pub fn level(
        &self,
        plan: &Plan,
        limits: &[Expectation],
        seconds: &[LevelSecond],
        to_s: u64,
        whole: bool,
    ) -> Level {
        let (trial, sample) = (self.trial, &self.totals.sample);
        // The fewest matches that these seats can have been in.
        let lost = self.failed_seats.div_ceil(plan.seats.max(1).into());
        let mut checks = vec![expectations::lost_matches(lost, plan.allowed_losses)];
        let mut excuses = Vec::new();
        for expectation in expectations::all(limits, sample) {
            let (checked, excuse) =
                expectations::check(expectation, &self.totals, &self.health, true);
            checks.push(checked);
            excuses.push((expectation, excuse));
        }
        let seated = seconds.iter().map(|second| second.seated).max();
        let mut level = Level {
            players: trial.players,
            seated: seated.unwrap_or(0).min(trial.players),
            confirming: trial.confirming,
            from_s: trial.from_s,
            to_s,
            inputs_per_s: (sample.inputs_sent as f64 / seconds.len().max(1) as f64).round(),
            rtt_ms: (&sample.rtt).into(),
            lag_ms: (&sample.lag).into(),
            cpu_cores: (!self.cpu_cores.is_empty())
                .then(|| self.cpu_cores.iter().sum::<f64>() / self.cpu_cores.len() as f64),
            memory_bytes: self.memory_bytes,
            checks,
            ..Level::default()
        };
        let brief = seconds.iter().filter(|second| second.bad).count() * 2 < seconds.len();
        let trouble = self.trouble(plan, &level, &excuses, whole, brief);
        if let Some(trouble) = trouble.or_else(|| lack_of_samples(limits, &level)) {
            level.outcome = Outcome::Broke;
            if trouble.broke.is_none() {
                level.outcome = Outcome::Unmeasured;
                for check in &mut level.checks {
                    check.verdict = Verdict::Inconclusive;
                }
            }
            level.broke = trouble.broke;
            level.detail = trouble.detail;
            level.fleeting = trouble.fleeting;
            level.blind = trouble.blind;
        }
        level
    }

    /// The first thing wrong, in an order that never blames the pod for our own failure.
    fn trouble(
        &self,
        plan: &Plan,
        level: &Level,
        excuses: &[(Expectation, Option<Excuse>)],
        whole: bool,
        brief: bool,
    ) -> Option<Trouble> {
        let pod = |what: &str, detail, fleeting| Trouble {
            broke: Some(what.into()),
            detail,
            fleeting,
            blind: false,
        };
        let ours = |detail, fleeting| Trouble {
            broke: None,
            detail,
            fleeting,
            blind: false,
        };
        let sample = &self.totals.sample;
        if let Some(crash) = &self.crash {
            return Some(pod("crashed", crash.clone(), false));
        }
        let own_failure = (self.health.reasons().into_iter().next())
            .or(self.unknown_seat.clone())
            .or((!whole).then(|| "a worker stopped reporting".into()));
        if let Some(why) = own_failure {
            return Some(ours(why, !self.health.ran_short()));
        }
        let saturated = sample.saturation().map(|why| ours(why, brief));
        let lag = sample.lag.stat(Stat::P99).unwrap_or(0.0);
        // The bursts in which we catch up can overload a pod by themselves.
        if lag > SATURATED_MS {
            return saturated;
        }
        let mut excused = None;
        for ((expectation, excuse), check) in excuses.iter().zip(&level.checks[1..]) {
            if excuse.is_some() {
                excused.get_or_insert(check.detail.clone());
            } else if check.verdict != Verdict::Fail {
                continue;
            } else if busy_machine::explains(sample, *expectation, level.cpu_cores) {
                excused.get_or_insert(format!(
                    "{}, but the generator's machine was too busy to blame the pod: its own lag was {} at p99",
                    check.detail,
                    millis(lag)
                ));
            } else {
                let fleeting = brief && matches!(expectation.metric, Metric::Latency(..));
                return Some(pod(&check.name, check.detail.clone(), fleeting));
            }
        }
        if let (Verdict::Fail, Some(first)) = (level.checks[0].verdict, &self.first_failure) {
            let seats = counted(self.failed_seats, "seat");
            let detail = format!("{seats} got no result, the first with {first}");
            return Some(pod("lost_matches", detail, false));
        }
        if let Some(trouble) = excused.map(|detail| ours(detail, brief)).or(saturated) {
            return Some(trouble);
        }
        if level.seated
            < seated_load::seats_needed(level.players, plan.seated_share, plan.seats).max(1)
        {
            let (seated, players) = (count(level.seated), counted(level.players, "player"));
            return Some(pod(
                "seated",
                format!("only {seated} of {players} got a seat"),
                false,
            ));
        }
        let mut rtt_limits =
            plan.expectations
                .iter()
                .filter_map(|expectation| match expectation.metric {
                    Metric::Latency(Measure::Rtt, stat) => Some((stat, expectation.limit)),
                    _ => None,
                });
        // A countdown's inputs are counted as its match ends, which may be in another level.
        if sample.inputs_unanswered > 0
            && rtt_limits.any(|(stat, limit)| !expectations::meets_rtt_limit(sample, stat, limit))
        {
            let detail = format!(
                "{} went unanswered",
                counted(sample.inputs_unanswered, "input")
            );
            return Some(pod("answered", detail, false));
        }
        // A full UDP server drops packets, and may answer the rest as quickly as ever.
        let is_limited = (plan.expectations.iter()).any(|it| it.metric == Metric::PacketLoss);
        if let Some(loss) = self.totals.measured(Metric::PacketLoss)
            && loss > MOST_PACKET_LOSS
            && !is_limited
        {
            let detail =
                format!("{loss:.1}% of inputs were lost; `expect.packet_loss` sets the limit");
            return Some(pod("answered", detail, false));
        }
        if sample.times_inputs() && level.rtt_ms.count == 0 {
            return Some(pod("answered", "no input was acknowledged".into(), false));
        }
        (level.confirming && self.results == 0).then(|| {
            let detail = "no match ended in a hold longer than `match.length`";
            pod("lost_matches", detail.into(), false)
        })
    }
}

/// The long hold, which gives the answer, needs samples for every limit. A short one only steers
/// the search, and may be over before any match is, so one limit with samples will do.
fn lack_of_samples(limits: &[Expectation], level: &Level) -> Option<Trouble> {
    let is_empty = |check: &&Checked| check.measured.is_none();
    let checks = limits.iter().zip(&level.checks[1..]);
    let mut gauges = checks.filter_map(|(limit, check)| gauges_load(limit).then_some(check));
    let detail = match level.checks.iter().find(is_empty) {
        _ if !limits.iter().any(gauges_load) => {
            "the bot times no input, so nothing shows when the pod is too slow; give ws:pace an \
             `ack`, or in `expect` limit a bot.measure or message_gap_p99"
                .into()
        }
        Some(check) if level.confirming || gauges.all(|it| is_empty(&it)) => check.detail.clone(),
        _ => return None,
    };
    Some(Trouble {
        broke: None,
        detail,
        fleeting: false,
        blind: true,
    })
}
