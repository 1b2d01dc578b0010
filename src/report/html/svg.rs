//! Inline SVG. Colours and fonts come from the page's style sheet, by class.

use std::fmt::Write;

use askama::filters::{Html, escape};

pub type Point = (f64, f64);

/// Shapes in the order of their painting. All text is escaped as it comes in.
#[derive(Default)]
pub struct Canvas(String);

impl Canvas {
    pub fn path(&mut self, class: &str, path: &Path) {
        if !path.0.is_empty() {
            self.0 += &format!(r#"<path class="{class}" d="{}"/>"#, path.0);
        }
    }

    pub fn rect(&mut self, class: &str, from: Point, to: Point) {
        self.path(class, Path::default().rect(from, to));
    }

    pub fn line(&mut self, class: &str, from: Point, to: Point) {
        self.path(class, Path::default().line([from, to]));
    }

    pub fn dot(&mut self, class: &str, (x, y): Point, radius: f64) {
        self.0 += &format!(r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="{radius}"/>"#);
    }

    /// `at` is level with the middle of the letters.
    pub fn text(&mut self, class: &str, (x, y): Point, text: &str) {
        let (y, text) = (y + 4.0, escaped(text));
        self.0 += &format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{text}</text>"#);
    }

    /// Gives whatever `draw` adds a tooltip.
    pub fn titled(&mut self, title: &str, draw: impl FnOnce(&mut Self)) {
        self.0 += &format!("<g><title>{}</title>", escaped(title));
        draw(self);
        self.0 += "</g>";
    }

    pub fn add(&mut self, above: Self) {
        self.0 += &above.0;
    }

    pub fn finish(self, (width, height): Point, label: &str) -> String {
        let (label, shapes) = (escaped(label), self.0);
        format!(
            r#"<svg viewBox="0 0 {width} {height:.0}" role="img" aria-label="{label}">{shapes}</svg>"#
        )
    }
}

fn escaped(text: &str) -> String {
    let Ok(escaped) = escape(text, Html);
    escaped.to_string()
}

/// Many shapes of one class in one element, which keeps large runs small.
#[derive(Default)]
pub struct Path(String);

impl Path {
    /// A point alone shows as a dot, given round line caps.
    pub fn line(&mut self, points: impl IntoIterator<Item = Point>) -> &mut Self {
        let mut drawn = 0;
        for (x, y) in points {
            let command = if drawn == 0 { 'M' } else { ' ' };
            let _ = write!(self.0, "{command}{x:.1},{y:.1}");
            drawn += 1;
        }
        if drawn == 1 {
            self.0 += "h0";
        }
        self
    }

    /// What lies between `points` and the level `floor`.
    pub fn area(&mut self, points: &[Point], floor: f64) -> &mut Self {
        if let (Some(first), Some(last)) = (points.first(), points.last()) {
            self.line([&[(first.0, floor)], points, &[(last.0, floor)]].concat());
            self.0.push('z');
        }
        self
    }

    pub fn rect(&mut self, (left, top): Point, (right, bottom): Point) -> &mut Self {
        let _ = write!(
            self.0,
            "M{left:.1},{top:.2}H{right:.1}V{bottom:.2}H{left:.1}z"
        );
        self
    }

    pub fn cross(&mut self, (x, y): Point, arm: f64) -> &mut Self {
        self.line([(x - arm, y - arm), (x + arm, y + arm)])
            .line([(x - arm, y + arm), (x + arm, y - arm)])
    }
}

/// Maps values to a coordinate. A value beyond either end is drawn at that end.
#[derive(Clone, Copy)]
pub struct Scale {
    pub low: f64,
    pub high: f64,
    pixels: (f64, f64),
    logarithmic: bool,
}

impl Scale {
    pub fn linear(low: f64, high: f64, pixels: (f64, f64)) -> Self {
        Self {
            low,
            high,
            pixels,
            logarithmic: false,
        }
    }

    /// From zero to a round number, at least 2, that is no less than `most`.
    pub fn counts(most: f64, pixels: (f64, f64)) -> Self {
        Self::linear(0.0, 2.0 * round_up(most.max(2.0) / 2.0).ceil(), pixels)
    }

    /// Logarithmic if the values are too far apart for the least to be seen otherwise.
    pub fn latencies(values: impl Iterator<Item = f64>, pixels: (f64, f64)) -> Self {
        let (least, most) = (values.map(|ms| ms.max(0.01)))
            .fold((f64::MAX, 0.01_f64), |(least, most), ms| {
                (least.min(ms), most.max(ms))
            });
        if most < 30.0 * least {
            return Self::linear(0.0, 2.0 * round_up(most / 2.0), pixels);
        }
        let (low, high) = (
            10f64.powf(least.log10().floor()),
            10f64.powf(most.log10().ceil()),
        );
        Self {
            low,
            high,
            pixels,
            logarithmic: true,
        }
    }

    pub fn at(&self, value: f64) -> f64 {
        let value = value.clamp(self.low, self.high);
        let share = if self.logarithmic {
            (value / self.low).ln() / (self.high / self.low).ln()
        } else {
            (value - self.low) / (self.high - self.low)
        };
        self.pixels.0 + share * (self.pixels.1 - self.pixels.0)
    }

    /// Round values whose labels have room.
    pub fn ticks(&self) -> Vec<f64> {
        let room = ((self.pixels.1 - self.pixels.0).abs() / 18.0).max(1.0);
        if self.logarithmic {
            let (low, high) = (self.low.log10().round(), self.high.log10().round());
            let stride = ((high - low) / room).ceil() as usize;
            return (low as i32..=high as i32)
                .step_by(stride)
                .map(|power| 10f64.powi(power))
                .collect();
        }
        let parts = if room >= 8.0 { 4 } else { 2 };
        (0..=parts)
            .map(|part| self.high * f64::from(part) / f64::from(parts))
            .collect()
    }
}

fn round_up(value: f64) -> f64 {
    let unit = 10f64.powf(value.log10().floor());
    let steps = [1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0];
    unit * steps
        .into_iter()
        .find(|step| unit * step >= value)
        .unwrap_or(10.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_scale_holds_every_value_and_keeps_their_order(a in 0.0..1e8, b in 0.0..1e2) {
            for scale in [Scale::latencies([a, b].into_iter(), (0.0, 90.0)), Scale::counts(f64::max(a, b), (0.0, 90.0))] {
                prop_assert!(scale.high >= a && scale.high >= b);
                prop_assert!(scale.at(a.min(b)) <= scale.at(a.max(b)));
                prop_assert!(scale.ticks().iter().all(|tick| (0.0..90.01).contains(&scale.at(*tick))));
            }
        }
    }
}
