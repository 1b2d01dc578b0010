//! The time column of a load curve. One spelling must fit the whole column.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::strtime;

use super::{Cell, Error, Start};
use crate::scenario::Span;

const DAY: f64 = 86_400.0;
/// In seconds since 1970. Anything from 2001 on is a date, and anything less is elapsed time.
const EPOCHS: std::ops::Range<f64> = 1e9..1e10;
/// The years 2000 to 2099 as a spreadsheet counts days, and 1970 in that count.
const SERIAL_DAYS: std::ops::Range<f64> = 36_526.0..73_051.0;
const SERIAL_1970: f64 = 25_569.0;

/// After `-`, `/`, `.` and `,` have become spaces.
const DATES: [&str; 12] = [
    "%Y %m %d",
    "%m %d %Y",
    "%d %m %Y",
    "%m %d %y",
    "%d %m %y",
    "%b %d %Y",
    "%d %b %Y",
    "%B %d %Y",
    "%d %B %Y",
    "%d %b %y",
    "%a %d %b %Y",
    "%a %b %d %Y",
];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"];

/// Each cell in seconds from some origin, and the date of the earliest. With no zone it is UTC.
pub fn read(cells: &[Cell], title: &str, format: Option<&str>) -> Result<(Vec<f64>, Start), Error> {
    let mut furthest = 0;
    let mut column = |read: &dyn Fn(&str) -> Option<f64>| {
        let values: Vec<f64> = cells.iter().map_while(|cell| read(cell.1)).collect();
        furthest = furthest.max(values.len());
        (values.len() == cells.len()).then_some(values)
    };
    if let Some(format) = format {
        if let Some(seconds) = column(&|cell| as_formatted(cell, format)) {
            return Ok(dated(seconds));
        }
    } else if let Some(numbers) = column(&|cell| {
        cell.replace(',', ".")
            .parse()
            .ok()
            .filter(|n: &f64| n.abs() < 1e19)
    }) {
        return Ok(of_numbers(numbers, &title.to_lowercase()));
    } else if let Some(clocks) = column(&|cell| clock(&cell.replace(' ', ""))) {
        return Ok((past_midnight(clocks), Start::Undated));
    } else if let Some(spans) = column(&|cell| Some(cell.parse::<Span>().ok()?.0.as_secs_f64())) {
        return Ok((spans, Start::Undated));
    } else {
        let mut readings: Vec<_> = DATES
            .iter()
            .filter_map(|date| column(&|cell| date_and_clock(cell, date)))
            .collect();
        // Nobody writes the month first with dots.
        if readings.len() == 2
            && cells[0]
                .1
                .split([' ', ':'])
                .next()
                .is_some_and(|date| date.contains('.'))
        {
            readings.remove(0);
        }
        readings.dedup();
        let shape = |seconds: &[f64]| seconds.iter().map(|at| at - seconds[0]).collect::<Vec<_>>();
        match &readings[..] {
            [] => {}
            [_] => return Ok(dated(readings.remove(0))),
            [one, other, ..] if shape(one) == shape(other) => {
                return Ok((readings.remove(0), Start::Unclear));
            }
            _ => {
                let (line, cell) = cells[0];
                let why = format!(
                    "`{cell}` may have the day or the month first; set `forecast.time_format`, as in \"%d/%m/%Y %H:%M\""
                );
                return Err((Some(line), why));
            }
        }
    }
    let (line, cell) = cells[furthest];
    let expected = format.map_or(
        "one such as 2027-03-06 18:00:00, or set `forecast.time_format`".into(),
        |format| format!("it as {format}"),
    );
    Err((
        Some(line),
        format!("`{cell}` is not a time that fits the column; write {expected}"),
    ))
}

fn dated(seconds: Vec<f64>) -> (Vec<f64>, Start) {
    let earliest = seconds.iter().copied().fold(f64::INFINITY, f64::min);
    let start = Timestamp::from_second(earliest.round() as i64).map_or(Start::Undated, Start::At);
    (seconds, start)
}

fn of_numbers(numbers: Vec<f64>, title: &str) -> (Vec<f64>, Start) {
    let scaled = |unit: f64, origin: f64| {
        numbers
            .iter()
            .map(|number| (number - origin) * unit)
            .collect::<Vec<_>>()
    };
    for unit in [1.0, 1e-3, 1e-6, 1e-9] {
        if numbers
            .iter()
            .all(|number| EPOCHS.contains(&(number * unit)))
        {
            return dated(scaled(unit, 0.0));
        }
    }
    if numbers.iter().all(|number| SERIAL_DAYS.contains(number))
        && numbers.iter().any(|number| number.fract() != 0.0)
    {
        return dated(
            scaled(DAY, SERIAL_1970)
                .into_iter()
                .map(f64::round)
                .collect(),
        );
    }
    let unit = title
        .split(|c: char| !c.is_alphabetic())
        .find_map(|word| match word {
            "ms" | "millis" | "milliseconds" => Some(1e-3),
            "m" | "min" | "mins" | "minute" | "minutes" => Some(60.0),
            "h" | "hour" | "hours" => Some(3600.0),
            "day" | "days" => Some(DAY),
            _ => None,
        });
    (scaled(unit.unwrap_or(1.0), 0.0), Start::Undated)
}

/// Times of day, in which a step back of over half a day is a new day.
fn past_midnight(mut clocks: Vec<f64>) -> Vec<f64> {
    for at in 1..clocks.len() {
        clocks[at] += ((clocks[at - 1] - clocks[at]) / DAY).round() * DAY;
    }
    clocks
}

fn clock(text: &str) -> Option<f64> {
    let time = CLOCKS
        .iter()
        .find_map(|format| Time::strptime(format, text).ok())?;
    Some(time.duration_since(Time::midnight()).as_secs_f64())
}

fn seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

fn midnight(date: Date) -> Option<f64> {
    Some(seconds(date.in_tz("UTC").ok()?.timestamp()))
}

fn as_formatted(cell: &str, format: &str) -> Option<f64> {
    let parsed = strtime::parse(format, cell).ok()?;
    let in_utc = || Some(parsed.to_datetime().ok()?.in_tz("UTC").ok()?.timestamp());
    parsed.to_timestamp().ok().or_else(in_utc).map(seconds)
}

fn date_and_clock(cell: &str, date_format: &str) -> Option<f64> {
    // A spreadsheet leaves the time out at midnight.
    let hours = cell.find(':').map_or(cell.len(), |colon| {
        cell[..colon]
            .trim_end_matches(|c: char| c.is_ascii_digit())
            .len()
    });
    let (date, rest) = cell.split_at(hours);
    let words = date
        .strip_suffix('T')
        .unwrap_or(date)
        .split([' ', '-', '/', '.', ',']);
    let date = words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    let date = Date::strptime(date_format, date)
        .ok()
        .filter(|date| date.year() >= 1970)?;
    let rest = rest
        .split_whitespace()
        .collect::<String>()
        .to_uppercase()
        .replace("UTC", "")
        .replace("GMT", "");
    let (time, zone) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
    let offset = match zone {
        "" | "Z" => 0.0,
        _ => seconds(format!("1970-01-01T00:00:00{zone}").parse().ok()?),
    };
    Some(midnight(date)? + if time.is_empty() { 0.0 } else { clock(time)? } + offset)
}
