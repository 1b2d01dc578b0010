//! One offline page. Its charts are inline SVG, and its only script adds a read-out to them.

mod ceiling;
mod chart;
mod lanes;
mod run;
mod svg;
mod table;
mod timeline;

use super::digest::{Headline, Mark};
use crate::text::{millis, plain, plain_lines, seconds};
use crate::verdict::{Checked, Judgement};
use chart::{Panel, Series};

pub fn page(run: &Judgement) -> String {
    match &run.ceiling {
        Some(ceiling) => ceiling::page(run, ceiling),
        None => run::page(run),
    }
}

/// What the base template shows around a page's own sections.
struct Frame {
    headline: Headline,
    tiles: Vec<Tile>,
    about: String,
    scenario: String,
}

impl Frame {
    fn new(run: &Judgement, headline: Headline, tiles: Vec<Tile>) -> Self {
        let started = match run.started.parse::<jiff::Timestamp>() {
            Ok(started) => started.strftime("%Y-%m-%d %H:%M UTC").to_string(),
            Err(_) => plain(&run.started),
        };
        let about = format!(
            "{started} · {} · drainproof {}",
            seconds(run.duration_s),
            plain(&run.version)
        );
        Self {
            headline,
            tiles,
            about,
            scenario: plain_lines(&run.scenario),
        }
    }
}

/// A headline figure.
struct Tile {
    label: &'static str,
    value: String,
    note: String,
    harm: bool,
}

impl Tile {
    fn new(label: &'static str, value: String, note: impl Into<String>) -> Self {
        Self {
            label,
            value,
            note: note.into(),
            harm: false,
        }
    }

    fn harm(self, harm: bool) -> Self {
        Self { harm, ..self }
    }
}

impl Mark {
    fn class(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail | Self::Error => "fail",
            Self::Inconclusive | Self::Warning => "doubt",
        }
    }
}

/// The expectations that bound RTT, as lines for a panel.
fn rtt_limits(run: &Judgement) -> Vec<(String, f64)> {
    let line = |checked: &Checked| {
        Some((
            format!("{} limit", checked.name.strip_prefix("rtt_")?),
            checked.limit,
        ))
    };
    run.expectations.iter().filter_map(line).collect()
}

fn lag_panel(lag: Series) -> Panel<'static> {
    Panel {
        title: "Generator lag",
        height: 44.0,
        show: millis,
        latency: true,
        limits: Vec::new(),
        series: vec![lag],
    }
}
