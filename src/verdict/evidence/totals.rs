//! The figures that `expect` can limit, over the whole run or any window of it.

use std::collections::HashMap;

use crate::history::{
    Disconnect, Event, Latencies, Measure, Metric, Record, Sample, SeatEnd, Time,
};
use crate::verdict::Tally;

/// Reasons are a server's own text, so past this many kinds the rest share a row.
const ROWS: usize = 100;

#[derive(Default)]
pub struct Totals {
    /// When the window opens. An outage that began earlier counts from here.
    pub from: Time,
    /// The sum of the shards' samples.
    pub sample: Sample,
    outage_us: u64,
    pub disconnects: Counts,
    pub refusals: Counts,
}

impl Totals {
    /// Takes a record that falls in the window.
    pub fn observe(&mut self, record: &Record) {
        match &record.event {
            Event::Sample(sample) => self.sample.merge(sample),
            Event::SeatEnded {
                end: SeatEnd::Disconnected(why),
                ..
            }
            | Event::Reconnected { why, .. } => self.disconnects.add(why, 1),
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

    /// In the unit of an expectation's limit. None if there were no samples.
    pub fn measured(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Latency(measure, stat) => self.sample.latencies(measure).stat(stat),
            Metric::Uptime => {
                let (down, all) = (self.outage_us as f64, self.sample.player_us as f64);
                (all > 0.0).then(|| (100.0 * (1.0 - down / all)).max(0.0))
            }
            Metric::Disconnects => Some(self.disconnects.total as f64),
            Metric::Refusals => Some(self.refusals.total as f64),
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
        self.rtt.merge(&other.rtt);
        self.time_to_match.merge(&other.time_to_match);
        self.connect.merge(&other.connect);
        self.lag.merge(&other.lag);
    }

    pub fn latencies(&self, measure: Measure) -> &Latencies {
        match measure {
            Measure::Rtt => &self.rtt,
            Measure::TimeToMatch => &self.time_to_match,
            Measure::Connect => &self.connect,
            Measure::Lag => &self.lag,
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
