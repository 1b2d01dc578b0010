//! The page of a ceiling.

use askama::Template;

use super::chart::{Chart, GAP, Panel, Series, Style};
use super::svg::{Canvas, Path, Scale};
use super::table::{Cell, Table};
use super::timeline::{self, Timeline};
use super::{Frame, Tile};
use crate::report::digest::{Headline, input_rate};
use crate::text::{count, millis, number, or_dash, plain, plain_lines, seconds};
use crate::verdict::{Ceiling, Judgement, Level, Outcome, standing};

/// Limits past this many are only in the table of levels.
const OTHER_PANELS: usize = 4;

#[derive(Template)]
#[template(path = "ceiling.html")]
struct Page {
    frame: Frame,
    curve: Option<String>,
    curve_title: &'static str,
    sizing: Vec<(&'static str, String)>,
    manifests: Vec<(&'static str, String)>,
    levels: Table,
    timelines: Vec<Timeline>,
    has_pods: bool,
}

pub fn page(run: &Judgement, ceiling: &Ceiling) -> String {
    let manifests = ceiling.sizing.iter().flat_map(|sizing| &sizing.manifests);
    let manifests = manifests.map(|(name, text)| (*name, plain_lines(text)));
    let page = Page {
        frame: Frame::new(run, Headline::of(run), tiles(run, ceiling)),
        curve: curve(run, ceiling),
        curve_title: curve_title(run),
        sizing: ceiling.figures(),
        manifests: manifests.collect(),
        levels: levels(ceiling),
        timelines: timeline::all(run),
        has_pods: !run.pods.is_empty(),
    };
    page.render().expect("writing to memory cannot fail")
}

fn tiles(run: &Judgement, ceiling: &Ceiling) -> Vec<Tile> {
    let label = if ceiling.players.is_some() {
        "Ceiling"
    } else {
        "Holds at least"
    };
    let mut tiles = vec![
        Tile::new(
            label,
            or_dash(ceiling.at_least, count),
            input_rate(run).map_or("players".into(), |rate| format!("players {rate} each")),
        ),
        Tile::new(
            "Broke at",
            or_dash(ceiling.broke_at, count),
            plain(ceiling.broke_first.as_deref().unwrap_or("no level broke")),
        ),
    ];
    let rate = ceiling.inputs_per_s.filter(|rate| *rate > 0.0);
    tiles.extend(
        rate.map(|rate| Tile::new("Inputs a second", number(rate), "at the highest load held")),
    );
    if let Some(sizing) = &ceiling.sizing {
        tiles.extend([
            Tile::new(
                "Target",
                count(sizing.target_players),
                "players for each pod",
            ),
            Tile::new(
                "Replicas",
                format!(
                    "{} to {}",
                    count(sizing.min_replicas),
                    count(sizing.max_replicas)
                ),
                format!("for a peak of {}", count(sizing.peak_players)),
            ),
        ]);
    }
    tiles
}

fn curve_title(run: &Judgement) -> &'static str {
    match run.rtt_ms.count {
        0 => "Limits against players",
        _ => "RTT against players",
    }
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// RTT, the other figures that have limits, CPU, memory and generator lag against players.
fn curve(run: &Judgement, ceiling: &Ceiling) -> Option<String> {
    let levels = standing(&ceiling.levels);
    let most = Scale::counts(levels.last()?.players as f64, (0.0, 1.0)).high;
    let mut chart = Chart::new(0.0, most);
    chart.y = 30.0;
    let series = |name, class, value: fn(&Level) -> Option<f64>| Series {
        name,
        class,
        style: Style::Dotted,
        values: levels
            .iter()
            .map(|level| (level.players as f64, value(level)))
            .collect(),
    };
    let mut first = chart
        .panel(Panel {
            title: "RTT",
            height: 220.0,
            show: millis,
            latency: true,
            limits: super::rtt_limits(run),
            series: vec![
                series("p99", "third", |level| level.rtt_ms.p99),
                series("p95", "second", |level| level.rtt_ms.p95),
                series("p50", "ready", |level| level.rtt_ms.p50),
            ],
        })
        .map(|y| {
            (
                y,
                Vec::from_iter(levels.iter().map(|level| level.rtt_ms.p99)),
            )
        });
    for limit in levels[0].other_limits().take(OTHER_PANELS) {
        let measured = |level: &&Level| {
            level
                .checks
                .iter()
                .find(|it| it.name == limit.name)?
                .measured
        };
        let values: Vec<_> = levels.iter().map(measured).collect();
        let players = levels.iter().map(|level| level.players as f64);
        let y = chart.panel(Panel {
            title: &plain(limit.name.trim_start_matches("measures.")),
            height: if first.is_some() { 90.0 } else { 220.0 },
            show: limit.show(),
            latency: limit.unit == "ms",
            limits: vec![("limit".into(), limit.limit)],
            series: vec![Series {
                name: "measured",
                class: "ready",
                style: Style::Dotted,
                values: players.zip(values.iter().copied()).collect(),
            }],
        });
        first = first.or(y.map(|y| (y, values)));
    }
    // Levels that did not hold are marked on the first panel.
    for (at, level) in levels
        .iter()
        .enumerate()
        .filter(|(_, level)| level.outcome != Outcome::Held)
    {
        let y = first
            .as_ref()
            .and_then(|(y, values)| Some(y.at(values[at]?)))
            .unwrap_or(30.0);
        let at = (chart.x.at(level.players as f64), y);
        let check = level.check();
        chart.canvas.titled(
            &format!("{} {}", check.name, check.detail),
            |canvas| match level.outcome {
                Outcome::Broke => canvas.path("loss", Path::default().cross(at, 4.5)),
                _ => canvas.dot("ring doubt", at, 6.0),
            },
        );
    }
    let usage = |title, show, series| Panel {
        title,
        height: 56.0,
        show,
        latency: false,
        limits: Vec::new(),
        series: vec![series],
    };
    chart.panel(usage(
        "Pod CPU",
        |percent| format!("{}%", number(percent)),
        series("of one core", "draining", |level| {
            level.cpu_cores.map(|cores| cores * 100.0)
        }),
    ));
    chart.panel(usage(
        "Pod memory",
        |size| format!("{} MiB", number(size)),
        series("highest", "second", |level| {
            level.memory_bytes.map(mebibytes)
        }),
    ));
    chart.panel(super::lag_panel(series("p99", "starting", |level| {
        level.lag_ms.p99
    })));

    let (mut behind, floor) = (Canvas::default(), chart.y - GAP);
    if let Some(broke) = ceiling.broke_at {
        behind.rect(
            "band fail",
            (chart.x.at(broke as f64), 30.0),
            (chart.x.at(most), floor),
        );
    }
    let held = if ceiling.players.is_some() {
        "ceiling"
    } else {
        "at least"
    };
    let target = ceiling.sizing.as_ref().map(|sizing| sizing.target_players);
    for (name, players, side, shift) in [
        ("target", target, "end", -5.0),
        (held, ceiling.at_least, "", 5.0),
    ] {
        if let Some(players) = players {
            let x = chart.x.at(players as f64);
            behind.line(
                if name == held { "deadline" } else { "spare" },
                (x, 6.0),
                (x, floor),
            );
            behind.text(
                &format!("name {side}"),
                (x + shift, 12.0),
                &format!("{name} {}", count(players)),
            );
        }
    }
    let ticks = chart
        .x
        .ticks()
        .into_iter()
        .map(|tick| (tick, format!("{} players", number(tick))));
    Some(chart.finish(behind, 30.0, &ticks.collect::<Vec<_>>(), curve_title(run)))
}

fn levels(ceiling: &Ceiling) -> Table {
    let columns = [
        "", "Players", "Result", "From", "Inputs/s", "RTT p50", "p99", "CPU", "Memory", "Lag p99",
    ];
    Table::new(columns, &ceiling.levels, |level| {
        [
            Cell::mark(level.check().mark),
            Cell::figure(count(level.players)),
            Cell::text(level.result()),
            Cell::figure(seconds(level.from_s as f64)),
            Cell::figure(number(level.inputs_per_s)),
            Cell::figure(or_dash(level.rtt_ms.p50, millis)),
            Cell::figure(or_dash(level.rtt_ms.p99, millis)),
            Cell::figure(or_dash(level.cpu_cores, |cores| {
                format!("{:.0}%", cores * 100.0)
            })),
            Cell::figure(or_dash(level.memory_bytes, |bytes| {
                format!("{} MiB", number(mebibytes(bytes)))
            })),
            Cell::figure(or_dash(level.lag_ms.p99, millis)),
        ]
    })
}
