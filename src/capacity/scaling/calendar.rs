//! Cron expressions, time zones and durations, in the dialect of KEDA and Agones.

use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not a time zone such as Europe/Berlin")]
    Zone(String),
    #[error("`{text}` is not a five-field cron expression: {why}")]
    Cron { text: String, why: String },
    #[error("`{0}` is not a duration such as 90m or 48h")]
    Duration(String),
}

#[derive(Clone, Debug)]
pub struct Cron {
    pattern: croner::Cron,
    zone: TimeZone,
}

/// An empty name is UTC.
pub fn zone(name: &str) -> Result<TimeZone, Error> {
    TimeZone::get(if name.is_empty() { "UTC" } else { name }).map_err(|_| Error::Zone(name.into()))
}

/// A duration as Go reads it, such as `1h30m`.
pub fn go_duration(text: &str) -> Result<SignedDuration, Error> {
    let mut units = text.split(|c: char| c.is_ascii_digit() || c == '.');
    let is_go = units.all(|unit| ["", "ns", "us", "µs", "ms", "s", "m", "h"].contains(&unit));
    (text.parse().ok().filter(|_| is_go)).ok_or_else(|| Error::Duration(text.into()))
}

impl Cron {
    pub fn new(text: &str, zone: TimeZone) -> Result<Self, Error> {
        let refuse = |why: &dyn std::fmt::Display| Error::Cron {
            text: text.into(),
            why: why.to_string(),
        };
        if text.len() > 500 || !text.is_ascii() {
            return Err(refuse(&"it is too long, or not ASCII"));
        }
        // The parser takes these, and the platforms do not.
        let fields: Vec<_> = text.split_whitespace().collect();
        if let [_, _, days, _, weekdays] = fields[..] {
            if days.contains(['L', 'l', 'W', 'w']) || weekdays.contains(['L', 'l', '#', '+']) {
                return Err(refuse(&"L, W, # and + are not supported"));
            }
            let ends_on_sunday = weekdays.to_lowercase().contains("-sun")
                || weekdays
                    .split([',', '/'])
                    .any(|range| range.ends_with("-0"));
            if ends_on_sunday
                || weekdays
                    .split([',', '-'])
                    .any(|day| day == "7" || day.starts_with("7/"))
            {
                return Err(refuse(
                    &"Sunday is 0 and begins the week, as in fri-sat,sun",
                ));
            }
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed);
        let pattern = parser
            .sloppy_ranges(true)
            .build()
            .parse(text)
            .map_err(|error| refuse(&error))?;
        Ok(Self { pattern, zone })
    }

    /// The first time strictly after `time`, if there is one.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole = Timestamp::from_second(time.as_second()).ok()?;
        let next = self
            .pattern
            .find_next_occurrence(&whole.to_zoned(self.zone.clone()), false);
        Some(next.ok()?.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_time_follows_daylight_saving() {
        let evening = Cron::new("0 18 * * *", zone("America/New_York").unwrap()).unwrap();
        let after = |time: &str| evening.after(time.parse().unwrap()).unwrap().to_string();
        assert_eq!(after("2027-03-13T12:00:00.5Z"), "2027-03-13T23:00:00Z");
        assert_eq!(after("2027-03-13T23:00:00Z"), "2027-03-14T22:00:00Z");
    }

    #[test]
    fn other_dialects_are_refused() {
        for text in [
            "0 0 18 * * *",
            "0 18 L * *",
            "0 18 * * 7",
            "0 18 * * FRI-SUN",
            "0 18 * * 5-0",
            "0 18 * * sat-mon",
            "0 22-2 * * *",
            "0 0 1 nov-feb *",
            "61 * * * *",
            "",
        ] {
            assert!(Cron::new(text, TimeZone::UTC).is_err(), "{text}");
        }
        assert!(Cron::new("0/10 9-17 ? jul mon-fri", TimeZone::UTC).is_ok());
    }
}
