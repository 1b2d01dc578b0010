//! Five-field cron expressions in a time zone, in the dialect of KEDA and Agones.

use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

#[derive(Clone, Debug)]
pub struct Cron {
    pattern: croner::Cron,
    zone: TimeZone,
}

/// An empty name is UTC.
pub fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(if name.is_empty() { "UTC" } else { name })
        .map_err(|_| format!("`{name}` is not a time zone such as Europe/Berlin"))
}

impl Cron {
    pub fn new(text: &str, zone: TimeZone) -> Result<Self, String> {
        let refuse = |why: &dyn std::fmt::Display| {
            format!("`{text}` is not a five-field cron expression: {why}")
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
            if weekdays.split([',', '-']).any(|day| day == "7") {
                return Err(refuse(&"Sunday is 0, not 7"));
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
        for text in ["0 0 18 * * *", "0 18 L * *", "0 18 * * 7", "61 * * * *", ""] {
            assert!(Cron::new(text, TimeZone::UTC).is_err(), "{text}");
        }
        assert!(Cron::new("0/10 9-17 ? jul mon-fri", TimeZone::UTC).is_ok());
    }
}
