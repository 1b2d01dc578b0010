//! The figures that `expect` can limit, over the whole run or any window of it.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use crate::history::{
    Disconnect, Event, Latencies, Measure, Metric, Record, Sample, SeatEnd, Time,
};
use crate::verdict::{Tally, Traffic};

/// Reasons are a server's own text, so past this many kinds the rest share a row.
const ROWS: usize = 100;

#[derive(Default)]
pub struct Totals {
    /// When the window opens. An outage that began earlier counts from here.
    pub from: Time,
    /// The sum of the shards' samples.
    pub sample: Sample,
    outage_us: u64,
    /// Bytes in and out, by the second of the run.
    bytes: BTreeMap<u64, (u64, u64)>,
    pub disconnects: Counts,
    pub refusals: Counts,
}

impl Totals {
    /// Takes a record that falls in the window.
    pub fn observe(&mut self, record: &Record) {
        match &record.event {
            Event::Sample(sample) => {
                self.sample.merge(sample);
                if sample.bytes_in > 0 || sample.bytes_out > 0 {
                    let second = self.bytes.entry(record.at.seconds() as u64).or_default();
                    second.0 = second.0.saturating_add(sample.bytes_in);
                    second.1 = second.1.saturating_add(sample.bytes_out);
                }
            }
            Event::SeatEnded {
                end: SeatEnd::Disconnected(why),
                ..
            } => self.disconnects.add(why, 1),
            Event::Reconnected { why, from, .. } => {
                self.disconnects.add(why, 1);
                self.sample.reconnect_gap.record(record.at.since(*from));
            }
            Event::Refused { why, .. } => self.refusals.add(why, 1),
            &Event::TurnedAway { players, outage_us } => {
                self.outage_us = self.outage_us.saturating_add(outage_us);
                if players > 0 {
                    let why = Disconnect::TimedOut("no pod had room".into());
                    self.refusals.add(&why, players);
                }
            }
            Event::Outage { from, .. } => {
                let outage_us = record.at.0.saturating_sub(self.from.max(*from).0);
                self.outage_us = self.outage_us.saturating_add(outage_us);
            }
            _ => {}
        }
    }

    pub fn traffic(&self) -> Option<Traffic> {
        Some(Traffic {
            bytes_in: self.sample.bytes_in,
            bytes_out: self.sample.bytes_out,
            bytes_in_per_s: self.measured(Metric::BytesInPerS)?,
            bytes_out_per_s: self.measured(Metric::BytesOutPerS)?,
            bytes_in_per_player: self.measured(Metric::BytesInPerPlayer)?,
            bytes_out_per_player: self.measured(Metric::BytesOutPerPlayer)?,
        })
    }

    /// In the unit of an expectation's limit. None if there were no samples.
    pub fn measured(&self, metric: Metric) -> Option<f64> {
        let player_s = self.sample.player_us as f64 / 1e6;
        let is_counted = !self.bytes.is_empty() && player_s > 0.0;
        let per_player = |bytes: u64| is_counted.then(|| bytes as f64 / player_s);
        match metric {
            Metric::Latency(measure, stat) => self.sample.latencies(measure).stat(stat),
            Metric::Uptime => {
                let (down, all) = (self.outage_us as f64, self.sample.player_us as f64);
                (all > 0.0).then(|| (100.0 * (1.0 - down / all)).max(0.0))
            }
            Metric::Disconnects => Some(self.disconnects.total as f64),
            Metric::Refusals => Some(self.refusals.total as f64),
            Metric::PacketLoss => {
                let (lost, answered) =
                    (self.sample.udp_lost as f64, self.sample.udp_answered as f64);
                (lost + answered > 0.0).then(|| 100.0 * lost / (lost + answered))
            }
            Metric::BytesInPerS => self.bytes.values().map(|it| it.0 as f64).reduce(f64::max),
            Metric::BytesOutPerS => self.bytes.values().map(|it| it.1 as f64).reduce(f64::max),
            Metric::BytesInPerPlayer => per_player(self.sample.bytes_in),
            Metric::BytesOutPerPlayer => per_player(self.sample.bytes_out),
            Metric::Check(name) => self.sample.checks.get(&name)?.passed_percent(),
        }
    }
}

impl Sample {
    pub fn merge(&mut self, other: &Self) {
        self.players += other.players;
        self.seated += other.seated;
        self.player_us = self.player_us.saturating_add(other.player_us);
        self.held_back_us = self.held_back_us.saturating_add(other.held_back_us);
        self.inputs_due += other.inputs_due;
        self.inputs_sent += other.inputs_sent;
        self.inputs_ignored += other.inputs_ignored;
        self.inputs_unanswered += other.inputs_unanswered;
        self.udp_lost = self.udp_lost.saturating_add(other.udp_lost);
        self.udp_answered = self.udp_answered.saturating_add(other.udp_answered);
        self.inputs_untimed = self.inputs_untimed.saturating_add(other.inputs_untimed);
        self.bytes_in = self.bytes_in.saturating_add(other.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(other.bytes_out);
        self.rtt.merge(&other.rtt);
        self.time_to_match.merge(&other.time_to_match);
        self.connect.merge(&other.connect);
        self.lag.merge(&other.lag);
        self.http.merge(&other.http);
        self.message_gap.merge(&other.message_gap);
        for (name, latencies) in &other.measures {
            self.measures.entry(*name).or_default().merge(latencies);
        }
        for (name, count) in &other.checks {
            let sum = self.checks.entry(*name).or_default();
            sum.passed = sum.passed.saturating_add(count.passed);
            sum.failed = sum.failed.saturating_add(count.failed);
        }
    }

    /// Whether any input was sent that the server should have answered.
    pub fn times_inputs(&self) -> bool {
        self.inputs_sent > self.inputs_untimed
    }

    pub fn latencies(&self, measure: Measure) -> &Latencies {
        static NONE: LazyLock<Latencies> = LazyLock::new(Latencies::default);
        match measure {
            Measure::Rtt => &self.rtt,
            Measure::TimeToMatch => &self.time_to_match,
            Measure::Connect => &self.connect,
            Measure::Lag => &self.lag,
            Measure::Http => &self.http,
            Measure::MessageGap => &self.message_gap,
            Measure::ReconnectGap => &self.reconnect_gap,
            Measure::Named(name) => self.measures.get(&name).unwrap_or(&NONE),
        }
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
