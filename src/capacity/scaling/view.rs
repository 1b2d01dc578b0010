//! What an autoscaler can see of a tier at one moment, and what it chooses.

use std::time::Duration;

use jiff::Timestamp;
use smol_str::SmolStr;

use crate::scenario::{Autoscaling, Gauge, Gauges};

/// Sorted by name.
pub type Labels = Vec<(SmolStr, SmolStr)>;

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: SmolStr,
    pub labels: Labels,
    pub value: f64,
}

/// What a pod's gauges say, where it has them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub players: Option<f64>,
    pub matches: Option<f64>,
    pub capacity: Option<f64>,
    pub draining: Option<f64>,
}

impl Load {
    pub fn read(page: &[Series], gauges: &Gauges) -> Self {
        let total = |gauge| {
            let name = &page
                .iter()
                .find(|series| gauges.get(&series.name) == Some(gauge))?
                .name;
            Some(
                page.iter()
                    .filter(|series| series.name == *name)
                    .map(|series| series.value)
                    .sum(),
            )
        };
        Self {
            players: total(Gauge::Players),
            matches: total(Gauge::Matches),
            capacity: total(Gauge::Capacity),
            draining: total(Gauge::Draining),
        }
    }

    /// None if the pod has no gauge that tells.
    pub fn is_busy(&self) -> Option<bool> {
        let most = self
            .players
            .into_iter()
            .chain(self.matches)
            .reduce(f64::max);
        most.map(|count| count > 0.0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct PodMetrics {
    pub id: u64,
    /// False while it is pending.
    pub running: bool,
    pub ready: bool,
    pub terminating: bool,
    pub cpu_cores: Option<f64>,
    pub load: Load,
    /// Empty in a forecast, where `load` stands for it.
    pub page: Vec<Series>,
}

#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    /// The workload's `spec.replicas`.
    pub replicas: u32,
    /// Those that are terminating too, in the order of their ids.
    pub pods: &'a [PodMetrics],
    /// Players who wait for a match, where that is known.
    pub queued: Option<f64>,
}

impl View<'_> {
    /// The pods that a controller counts.
    pub fn live(&self) -> impl Iterator<Item = &PodMetrics> {
        self.pods.iter().filter(|pod| !pod.terminating)
    }
}

/// A moment on the autoscaler's own clock.
pub struct Moment<'a> {
    pub now: Duration,
    pub date: Timestamp,
    pub settings: &'a Autoscaling,
    pub warm_floor: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub replicas: u32,
    pub reason: String,
}

impl Choice {
    pub fn new(replicas: u32, reason: String) -> Self {
        Self { replicas, reason }
    }
}

/// Reads the Prometheus text format. A line that is no sample is skipped.
pub fn parse_page(text: &str) -> Vec<Series> {
    text.lines().filter_map(parse_line).collect()
}

fn parse_line(line: &str) -> Option<Series> {
    let line = line.trim_start();
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':';
    let (name, rest) = line.split_at(line.find(|c| !is_name(c)).filter(|&end| end > 0)?);
    let (mut labels, mut rest) = (Labels::new(), rest.trim_start());
    if let Some(inside) = rest.strip_prefix('{') {
        rest = inside;
        loop {
            rest = rest.trim_start_matches([' ', '\t', ',']);
            if let Some(after) = rest.strip_prefix('}') {
                rest = after;
                break;
            }
            let (label, quoted) = rest.split_once('=')?;
            let mut chars = quoted.trim_start().strip_prefix('"')?.chars();
            let mut value = String::new();
            loop {
                match chars.next()? {
                    '"' => break,
                    '\\' => value.push(chars.next().map(|c| if c == 'n' { '\n' } else { c })?),
                    c => value.push(c),
                }
            }
            labels.push((label.trim().into(), value.into()));
            rest = chars.as_str();
        }
    }
    labels.sort();
    let (name, value) = (name.into(), rest.split_whitespace().next()?.parse().ok()?);
    Some(Series {
        name,
        labels,
        value,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_read_with_its_escapes_and_special_values() {
        let text = "# HELP a text\na 3 1700000000\r\nb{z=\"}\\\"\\n\",k = \"v\",} +Inf\nc NaN\n<html>\nd{x=\"";
        let page = parse_page(text);
        assert_eq!(page.len(), 3);
        assert_eq!((&*page[0].name, page[0].value), ("a", 3.0));
        assert_eq!(
            page[1].labels,
            [("k".into(), "v".into()), ("z".into(), "}\"\n".into())]
        );
        assert!(page[1].value.is_infinite() && page[2].value.is_nan());
    }
}
