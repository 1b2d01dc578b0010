//! A figure of panels that are stacked over one horizontal axis.

use super::svg::{Canvas, Path, Point, Scale};

pub const WIDTH: f64 = 1120.0;
/// Names stand to the left of this, and outcomes and keys to the right of `RIGHT`.
pub const LEFT: f64 = 184.0;
pub const RIGHT: f64 = 964.0;
/// The most points in a series. Each is the worst of the seconds that it stands for.
pub const COLUMNS: f64 = 390.0;
/// What fits on a line of a title, beside the ticks.
const TITLE_LETTERS: usize = 15;
/// Between panels.
pub const GAP: f64 = 22.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Line,
    Area,
    /// Each covers the stretch that ends at its value's position.
    Bars,
    /// A line with a dot at each value.
    Dotted,
}

pub struct Series {
    pub name: &'static str,
    pub class: &'static str,
    pub style: Style,
    /// A value that is missing breaks the line.
    pub values: Vec<(f64, Option<f64>)>,
}

pub struct Panel<'a> {
    pub title: &'a str,
    pub height: f64,
    pub show: fn(f64) -> String,
    pub latency: bool,
    /// Levels to draw across the panel, where they are within its range.
    pub limits: Vec<(String, f64)>,
    pub series: Vec<Series>,
}

pub struct Chart {
    pub canvas: Canvas,
    pub x: Scale,
    /// Where the next panel begins.
    pub y: f64,
}

impl Chart {
    pub fn new(low: f64, high: f64) -> Self {
        Self {
            canvas: Canvas::default(),
            x: Scale::linear(low, high, (LEFT, RIGHT)),
            y: 0.0,
        }
    }

    /// Draws a panel, unless it has no values, and returns its vertical scale.
    pub fn panel(&mut self, panel: Panel) -> Option<Scale> {
        let values = || {
            (panel.series.iter())
                .flat_map(|series| &series.values)
                .filter_map(|value| value.1)
        };
        let most = values().reduce(f64::max)?;
        let (top, floor) = (self.y, self.y + panel.height);
        let y = if panel.latency {
            Scale::latencies(values(), (floor, top))
        } else {
            Scale::counts(most, (floor, top))
        };
        for (line, row) in textwrap::wrap(panel.title, TITLE_LETTERS).iter().zip(0..3) {
            self.canvas
                .text("name", (0.0, top + 4.0 + f64::from(row) * 16.0), line);
        }
        for tick in y.ticks() {
            self.canvas
                .line("grid", (LEFT, y.at(tick)), (RIGHT, y.at(tick)));
            self.canvas
                .text("tick end", (LEFT - 8.0, y.at(tick)), &(panel.show)(tick));
        }
        let mut key = top + 4.0;
        let mut add_key = |canvas: &mut Canvas, class: &str, name: &str| {
            canvas.line(class, (RIGHT + 14.0, key), (RIGHT + 28.0, key));
            canvas.text("tick", (RIGHT + 34.0, key), name);
            key += 16.0;
        };
        for series in panel
            .series
            .iter()
            .filter(|series| series.values.iter().any(|value| value.1.is_some()))
        {
            self.series(series, y, floor);
            add_key(
                &mut self.canvas,
                &format!("key {}", series.class),
                series.name,
            );
        }
        for (name, limit) in panel
            .limits
            .iter()
            .filter(|(_, limit)| (y.low..=y.high).contains(limit))
        {
            self.canvas
                .line("limit", (LEFT, y.at(*limit)), (RIGHT, y.at(*limit)));
            add_key(&mut self.canvas, "limit", name);
        }
        self.y = floor + GAP;
        Some(y)
    }

    fn series(&mut self, series: &Series, y: Scale, floor: f64) {
        let (mut stroke, mut fill) = (Path::default(), Path::default());
        let width = ((RIGHT - LEFT) / series.values.len() as f64).clamp(2.0, 30.0);
        for unbroken in series.values.split(|value| value.1.is_none()) {
            let points: Vec<Point> = (unbroken.iter())
                .filter_map(|&(at, value)| Some((self.x.at(at), y.at(value?))))
                .collect();
            for &(x, top) in &points {
                match series.style {
                    // The least count still shows beside the greatest.
                    Style::Bars => {
                        _ = fill.rect(
                            (x - width * 0.9, top.min(floor - 2.0)),
                            (x - width * 0.1, floor),
                        )
                    }
                    Style::Dotted => {
                        self.canvas
                            .dot(&format!("solid {}", series.class), (x, top), 2.5)
                    }
                    Style::Line | Style::Area => {}
                }
            }
            if series.style == Style::Area {
                fill.area(&points, floor);
            }
            if series.style != Style::Bars {
                stroke.line(points);
            }
        }
        let paint = if series.style == Style::Bars {
            "solid"
        } else {
            "wash"
        };
        self.canvas
            .path(&format!("{paint} {}", series.class), &fill);
        self.canvas
            .path(&format!("stroke {}", series.class), &stroke);
    }

    /// Labels the axis below the last panel, and lays the panels over its grid and `behind`.
    pub fn finish(
        self,
        mut behind: Canvas,
        top: f64,
        ticks: &[(f64, String)],
        label: &str,
    ) -> String {
        let floor = self.y - GAP;
        for (tick, name) in ticks {
            let x = self.x.at(*tick);
            behind.line("grid", (x, top), (x, floor + 4.0));
            behind.text("tick middle", (x, floor + 14.0), name);
        }
        behind.add(self.canvas);
        behind.finish((WIDTH, floor + 26.0), label)
    }
}
