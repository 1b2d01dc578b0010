//! Adds up the shards' samples: for the whole run, for each second, and around each step.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::setting::Setting;
use super::{Second, Summary, Tally};
use crate::history::{Disconnect, Event, Latencies, Record, Sample, SeatEnd, Stat, Time};

/// Reasons are a server's own text, so past this many kinds the rest share a row.
const ROWS: usize = 100;
/// A sample covers the second before it, and counts as of the middle of that.
const HALF_A_SAMPLE: Duration = Duration::from_millis(500);

impl Sample {
    pub fn merge(&mut self, other: &Self) {
        self.players += other.players;
        self.seated += other.seated;
        self.player_us = self.player_us.saturating_add(other.player_us);
        self.held_back_us = self.held_back_us.saturating_add(other.held_back_us);
        self.inputs_due += other.inputs_due;
        self.inputs_sent += other.inputs_sent;
        self.rtt.merge(&other.rtt);
        self.time_to_match.merge(&other.time_to_match);
        self.connect.merge(&other.connect);
        self.lag.merge(&other.lag);
    }
}

#[derive(Default)]
pub struct Counts {
    rows: HashMap<Disconnect, u64>,
    pub total: u64,
}

impl Counts {
    fn add(&mut self, why: &Disconnect, times: u64) {
        self.total += times;
        if let Some(count) = self.rows.get_mut(why) {
            *count += times;
        } else if self.rows.len() < ROWS {
            self.rows.insert(why.clone(), times);
        }
    }

    /// Most common first.
    pub fn tallies(&self) -> Vec<Tally> {
        let others = self.total - self.rows.values().sum::<u64>();
        let rows = self
            .rows
            .iter()
            .map(|(why, count)| (why.to_string(), *count));
        let rows = rows.chain((others > 0).then(|| ("other reasons".into(), others)));
        let mut tallies: Vec<_> = rows.map(|(what, count)| Tally { what, count }).collect();
        tallies.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.what.cmp(&b.what)));
        tallies
    }
}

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
    /// Its `players` and `seated` are the peaks.
    pub total: Sample,
    pub outage_us: u64,
    pub disconnects: Counts,
    pub refusals: Counts,
    /// Dials that failed just after a pod was told to stop.
    pub misrouted: u64,
    pub reconnect_gaps: Latencies,
    /// One for each step.
    pub during: Vec<Stretch>,
    /// The stretches in which no step was changing the fleet.
    pub quiet: Vec<Stretch>,
    seconds: BTreeMap<u64, Second>,
    /// The second whose samples are coming in, and their sum.
    current: Option<(Time, Sample)>,
    /// When pods were taken out of service, in order, and how long routing may lag.
    drains: (Vec<Time>, Duration),
}

impl Measures {
    pub fn new(setting: &Setting, routing_allowance: Duration) -> Self {
        let (mut quiet, mut from) = (Vec::new(), Time::ZERO);
        for step in setting.steps.iter().filter(|step| step.changes_fleet()) {
            quiet.push(Stretch::new(from, step.started));
            from = from.max(step.end());
        }
        quiet.push(Stretch::new(from, Time::NEVER));
        let stops = setting.pods.lives.iter().filter_map(|life| life.stop);
        let mut drains: Vec<_> = stops.filter(|s| s.is_drain()).map(|s| s.at).collect();
        drains.sort_unstable();
        // Players who are seated by allocation pass through no routing that could lag.
        if setting.allocations.count() > 0 {
            drains.clear();
        }
        let steps = setting.steps.iter();
        Self {
            during: steps.map(|s| Stretch::new(s.started, s.end())).collect(),
            quiet,
            drains: (drains, routing_allowance),
            ..Self::default()
        }
    }

    /// Records must come in time order.
    pub fn observe(&mut self, record: &Record) {
        let at = record.at;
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
                end: SeatEnd::Disconnected(why),
                ..
            } => self.disconnected(at, why),
            Event::Reconnected { why, from, .. } => {
                self.disconnected(*from, why);
                self.reconnect_gaps.record(at.since(*from));
            }
            Event::Refused { why, .. } => self.refused(at, why),
            &Event::TurnedAway { players, outage_us } => {
                self.outage_us = self.outage_us.saturating_add(outage_us);
                // It belongs to the sample that it comes with.
                self.second(Time(at.0 - at.0 % 1_000_000)).refusals += players;
                if players > 0 {
                    (self.refusals).add(&Disconnect::TimedOut("no pod had room".into()), players);
                }
            }
            Event::Outage { from, .. } => {
                self.outage_us = self.outage_us.saturating_add(at.0.saturating_sub(from.0));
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

    fn disconnected(&mut self, at: Time, why: &Disconnect) {
        self.disconnects.add(why, 1);
        self.second(at).disconnects += 1;
    }

    fn refused(&mut self, at: Time, why: &Disconnect) {
        self.refusals.add(why, 1);
        self.second(at).refusals += 1;
        let (drains, allowance) = &self.drains;
        let latest = drains[..drains.partition_point(|told| *told <= at)].last();
        let at_the_door = !matches!(why, Disconnect::TimedOut(_) | Disconnect::Close { .. });
        if at_the_door && latest.is_some_and(|told| at <= *told + *allowance) {
            self.misrouted += 1;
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
        let second = self.second(at);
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
        let peaks = (self.total.players, self.total.seated);
        self.total.merge(&sum);
        self.total.players = peaks.0.max(sum.players);
        self.total.seated = peaks.1.max(sum.seated);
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

    pub fn uptime_percent(&self) -> Option<f64> {
        let (down, all) = (self.outage_us as f64, self.total.player_us as f64);
        (all > 0.0).then(|| (100.0 * (1.0 - down / all)).max(0.0))
    }
}
