//! One offline page. Its charts are inline SVG, and its only script adds a read-out to them.

mod lanes;
mod run;
mod sheet;
mod svg;
mod table;
mod timeline;

pub use run::page as run;

use super::digest::{Headline, Mark};
use super::text::{millis, plain, plain_lines, seconds};
use crate::verdict::Judgement;
use sheet::{Panel, Series};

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

/// Of expectations by name, those that bound RTT, as lines for a panel.
fn rtt_limits<'a>(expectations: impl Iterator<Item = (&'a str, f64)>) -> Vec<(String, f64)> {
    expectations
        .filter_map(|(name, limit)| Some((format!("{} limit", name.strip_prefix("rtt_")?), limit)))
        .collect()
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
