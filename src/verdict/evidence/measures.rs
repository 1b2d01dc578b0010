//! Adds up the shards' samples: for the whole run, for each second, and around each step.

use std::collections::BTreeMap;
use std::time::Duration;

use super::timeline::Timeline;
use super::totals::Totals;
use crate::history::{
    Disconnect, Event, Measure, Metric, Plan, Record, Sample, SeatEnd, Stat, Time,
};
use crate::verdict::{Second, Summary};

/// A sample covers the second before it, and counts as of the middle of that.
const HALF_A_SAMPLE: Duration = Duration::from_millis(500);

/// What players met in one stretch of the run.
#[derive(Clone, Default)]
pub struct Stretch {
    pub from: Time,
    pub to: Time,
    /// Dropped when the stretch is over, since a histogram is large.
    open: Option<Box<Sample>>,
    pub rtt: Summary,
    pub time_to_match: Summary,
    pub lag: Summary,
    /// Players who gave up on a queue or were turned away, apart from routing lag.
    pub refusals: u64,
}

impl Stretch {
    fn new(from: Time, to: Time) -> Self {
        Self {
            from,
            to,
            ..Self::default()
        }
    }

    fn holds(&self, at: Time) -> bool {
        self.from <= at && at < self.to
    }

    fn close(&mut self) {
        if let Some(sum) = self.open.take() {
            self.rtt = (&sum.rtt).into();
            self.time_to_match = (&sum.time_to_match).into();
            self.lag = (&sum.lag).into();
        }
    }
}

#[derive(Default)]
pub struct Measures {
    pub total: Totals,
    /// The most that any second's samples counted.
    pub peak_players: u64,
    pub peak_seated: u64,
    /// Dials that nobody answered just after a pod was told to stop.
    pub misrouted: u64,
    /// The longest after a stop that one of them came.
    pub routing_lag: Duration,
    /// One for each step.
    pub during: Vec<Stretch>,
    /// The stretches in which no step was changing the fleet.
    pub quiet: Vec<Stretch>,
    /// What `Second::charted_p99_ms` holds.
    pub charted: Vec<Measure>,
    seconds: BTreeMap<u64, Second>,
    /// The second whose samples are coming in, and their sum.
    current: Option<(Time, Sample)>,
    /// When pods were taken out of service, in order, and how long routing may lag.
    drains: (Vec<Time>, Duration),
}

/// The first few of the game's own latencies that have a limit.
fn charted(plan: &Plan) -> Vec<Measure> {
    let mut charted = Vec::new();
    for limit in &plan.expectations {
        if let Metric::Latency(measure, _) = limit.metric
            && matches!(
                measure,
                Measure::Named(_) | Measure::Http | Measure::MessageGap
            )
            && !charted.contains(&measure)
        {
            charted.push(measure);
        }
    }
    charted.truncate(Second::default().charted_p99_ms.len());
    charted
}

impl Measures {
    pub fn new(timeline: &Timeline, plan: &Plan) -> Self {
        let (mut quiet, mut from) = (Vec::new(), Time::ZERO);
        for step in timeline.steps.iter().filter(|step| step.changes_fleet()) {
            quiet.push(Stretch::new(from, step.started));
            from = from.max(step.end());
        }
        quiet.push(Stretch::new(from, Time::NEVER));
        let stops = timeline
            .pods
            .containers
            .iter()
            .filter_map(|container| container.stop);
        let mut drains: Vec<_> = stops.filter(|s| s.is_drain()).map(|s| s.at).collect();
        drains.sort_unstable();
        // Players who are seated by allocation pass through no routing that could lag.
        if timeline.allocations.count() > 0 {
            drains.clear();
        }
        let steps = timeline.steps.iter();
        Self {
            during: steps.map(|s| Stretch::new(s.started, s.end())).collect(),
            quiet,
            drains: (drains, plan.routing_allowance),
            charted: charted(plan),
            ..Self::default()
        }
    }

    /// Records must come in time order.
    pub fn observe(&mut self, record: &Record) {
        let at = record.at;
        self.total.observe(record);
        match &record.event {
            Event::Sample(sample) => {
                let second = Time(at.0 - at.0 % 1_000_000);
                if self
                    .current
                    .as_ref()
                    .is_some_and(|(open, _)| *open != second)
                {
                    self.close_second();
                }
                let (_, sum) = (self.current).get_or_insert_with(|| (second, Sample::default()));
                sum.merge(sample);
            }
            Event::SeatEnded {
                end: SeatEnd::Disconnected(_),
                ..
            } => self.second(at).disconnects += 1,
            Event::Reconnected { from, .. } => self.second(*from).disconnects += 1,
            Event::Refused { why, .. } => self.refused(at, why),
            // It belongs to the sample that it comes with.
            Event::TurnedAway { players, .. } => {
                self.second(Time(at.0 - at.0 % 1_000_000)).refusals += players
            }
            _ => {}
        }
    }

    fn second(&mut self, at: Time) -> &mut Second {
        let at_s = at.0.div_ceil(1_000_000);
        self.seconds.entry(at_s).or_insert_with(|| Second {
            at_s,
            ..Second::default()
        })
    }

    fn refused(&mut self, at: Time, why: &Disconnect) {
        self.second(at).refusals += 1;
        let (drains, allowance) = &self.drains;
        let latest = drains[..drains.partition_point(|told| *told <= at)].last();
        if let Some(&told) = latest.filter(|told| at <= **told + *allowance) {
            // A pod that says no, in its protocol or with a 503, is draining as it should.
            use Disconnect::{DialFailed, Rejected};
            if why.is_wordless() || matches!(why, DialFailed(_) | Rejected(502 | 504)) {
                self.misrouted += 1;
                self.routing_lag = self.routing_lag.max(at.since(told));
            }
            return;
        }
        for stretch in self.during.iter_mut().chain(&mut self.quiet) {
            stretch.refusals += u64::from(stretch.holds(at));
        }
    }

    fn close_second(&mut self) {
        let Some((at, sum)) = self.current.take() else {
            return;
        };
        let p99 = |n: usize| sum.latencies(*self.charted.get(n)?).stat(Stat::P99);
        let charted_p99_ms = std::array::from_fn(p99);
        let second = self.second(at);
        second.charted_p99_ms = charted_p99_ms;
        (second.players, second.seated) = (sum.players, sum.seated);
        (second.rtt_ms, second.lag_p99_ms) = ((&sum.rtt).into(), sum.lag.stat(Stat::P99));
        let middle = at - HALF_A_SAMPLE;
        for stretch in self.during.iter_mut().chain(&mut self.quiet) {
            if stretch.holds(middle) {
                stretch.open.get_or_insert_default().merge(&sum);
            } else {
                stretch.close();
            }
        }
        self.peak_players = self.peak_players.max(sum.players);
        self.peak_seated = self.peak_seated.max(sum.seated);
    }

    pub fn finish(&mut self) {
        self.close_second();
        let stretches = self.during.iter_mut().chain(&mut self.quiet);
        stretches.for_each(Stretch::close);
        self.quiet
            .retain(|stretch| stretch.lag.count + stretch.rtt.count > 0);
    }

    /// Our own lag, at p99, in the second that holds `at` and in the one before.
    pub fn lag_near(&self, at: Time) -> Duration {
        let second = at.0.div_ceil(1_000_000);
        let near = self.seconds.range(second.saturating_sub(1)..=second);
        let lag_ms = near.filter_map(|(_, second)| second.lag_p99_ms);
        Duration::from_secs_f64(lag_ms.fold(0.0, f64::max) / 1e3)
    }

    /// The fewest players that held seats at any sample from `from` to `to`.
    pub fn fewest_seated(&self, from: Time, to: Time) -> Option<u64> {
        let seconds = self.seconds.range(from.0.div_ceil(1_000_000)..);
        let within = seconds.take_while(|(at_s, _)| **at_s <= to.0.div_ceil(1_000_000));
        within.map(|(_, second)| second.seated).min()
    }

    pub fn timeline(&self) -> Vec<Second> {
        self.seconds.values().copied().collect()
    }

    /// The quiet stretches before and after a step.
    pub fn around(&self, step: usize) -> (Stretch, Stretch) {
        let Stretch { from, to, .. } = self.during[step];
        let before = self.quiet.iter().rfind(|quiet| quiet.to <= from);
        let after = self.quiet.iter().find(|quiet| quiet.from >= to);
        let or_empty = |stretch: Option<&Stretch>| stretch.cloned().unwrap_or_default();
        (or_empty(before), or_empty(after))
    }
}
