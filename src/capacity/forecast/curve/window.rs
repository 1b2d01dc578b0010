//! The part of a load curve that is played.

use std::time::Duration;

use super::{Curve, Start, times};
use crate::history::{CurveWindow, Time};
use crate::scenario::{Forecast, Span};

const DAY: Duration = Duration::from_secs(86_400);

impl Curve {
    /// Cuts it to `forecast.from` and `forecast.length`. Says what is left, unless that is all of it.
    pub fn cut(&mut self, options: &Forecast) -> Result<Option<CurveWindow>, String> {
        let length = options.length.map_or(DAY, |length| length.0);
        let from = match &options.from {
            Some(given) => self.time_of(&given.0).ok_or_else(|| {
                let (first, last) = (self.label(Time::ZERO), self.label(self.end()));
                format!("`forecast.from` must be a time from {first} to before {last}")
            })?,
            None if self.end() <= Time::ZERO + length => return Ok(None),
            None => {
                let points = self.points.iter().copied();
                let (peak, _) = points
                    .max_by(|a, b| a.1.total_cmp(&b.1))
                    .unwrap_or_default();
                (peak - length / 2).min(self.end() - length)
            }
        };
        let to = (from + length).min(self.end());
        let rows = self
            .points
            .iter()
            .filter(|(at, _)| (from..=to).contains(at));
        let window = CurveWindow {
            from: self.label(from),
            length_s: to.since(from).as_secs_f64(),
            rows: rows.clone().count() as u64,
            around_peak: options.from.is_none(),
        };
        let mut times = Vec::from_iter([from].into_iter().chain(rows.map(|row| row.0)).chain([to]));
        times.dedup();
        let moved = |at: Time| (Time::ZERO + at.since(from), self.at(at));
        self.points = times.into_iter().map(moved).collect();
        self.start = self.date_of(from).map_or(self.start, Start::At);
        Ok(Some(window))
    }

    fn time_of(&self, text: &str) -> Option<Time> {
        let since_first = match (text.parse::<Span>(), self.start) {
            (Ok(span), _) if !text.contains(':') => span.0,
            (_, Start::At(first)) => match times::read(&[(0, text)], "", None).ok()? {
                (_, Start::At(date)) => date.duration_since(first).try_into().ok()?,
                _ => return None,
            },
            _ => return None,
        };
        Some(Time::ZERO + since_first).filter(|&at| at < self.end())
    }

    fn date_of(&self, time: Time) -> Option<jiff::Timestamp> {
        match self.start {
            Start::At(first) => first.checked_add(time.since(Time::ZERO)).ok(),
            _ => None,
        }
    }

    /// As `forecast.from` takes it.
    fn label(&self, time: Time) -> String {
        let since_first = Span(time.since(Time::ZERO)).to_string();
        self.date_of(time).map_or(since_first, |it| it.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_curve_is_cut_around_its_peak_or_where_the_user_says() {
        let cut = |from: Option<&str>, hours: Option<u64>| {
            let options = Forecast {
                from: from.map(|from| from.parse().unwrap()),
                length: hours.map(|hours| Span::seconds(hours * 3600)),
                ..Forecast::default()
            };
            let text = "2027-03-01,100\n2027-03-02,500\n2027-03-03,300\n2027-03-04,0";
            let mut curve = Curve::read(text, &options).unwrap();
            let from = curve.cut(&options)?.map(|window| window.from);
            assert!(
                from.iter()
                    .all(|from| curve.start == Start::At(from.parse().unwrap()))
            );
            let counts = Vec::from_iter(curve.points.iter().map(|point| point.1));
            Ok::<_, String>(format!("{} {counts:?}", from.unwrap_or_default()))
        };
        assert_eq!(
            cut(None, None).unwrap(),
            "2027-03-01T12:00:00Z [300.0, 500.0, 400.0]"
        );
        assert_eq!(cut(None, Some(72)).unwrap(), " [100.0, 500.0, 300.0, 0.0]");
        for from in ["2027-03-03", "2027-03-03T01:00+01:00", "2d"] {
            assert_eq!(
                cut(Some(from), Some(99)).unwrap(),
                "2027-03-03T00:00:00Z [300.0, 0.0]"
            );
        }
        for from in ["2027-02-28", "2027-03-04", "soon"] {
            assert!(
                cut(Some(from), None)
                    .unwrap_err()
                    .contains("from 2027-03-01")
            );
        }
    }
}
