//! A load curve: players over time, from a CSV file as a dashboard or a spreadsheet exports it.

mod counts;
mod times;
mod window;

use std::time::Duration;

use jiff::Timestamp;

use self::counts::looks_numeric;
use crate::history::Time;
use crate::scenario::Forecast;

pub const MOST_BYTES: usize = 32 << 20;
const PLAYER_WORDS: [&str; 6] = ["player", "ccu", "concurren", "connection", "online", "user"];
const SUMMARY_WORDS: [&str; 7] = ["total", "sum", "average", "avg", "mean", "min", "max"];
const GAPS: [&str; 7] = ["", "-", "null", "nan", "n/a", "na", "undefined"];

/// Straight lines between points.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    /// In time order, from time zero.
    pub points: Vec<(Time, f64)>,
    pub start: Start,
}

/// When the curve's first point is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Undated,
    At(Timestamp),
    /// Its dates can be read with the day or with the month first.
    Unclear,
}

/// A problem, with its line if it has one.
pub type Error = (Option<u64>, String);

/// A cell, with the line that it is on.
pub type Cell<'a> = (u64, &'a str);

struct Row {
    line: u64,
    cells: csv::StringRecord,
}

impl Row {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or("")
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether it has a number, and something else that has digits.
    fn is_data(&self) -> bool {
        let with_digits = self
            .cells
            .iter()
            .filter(|cell| cell.contains(|c: char| c.is_ascii_digit()));
        with_digits.count() >= 2 && self.cells.iter().any(looks_numeric)
    }
}

impl Curve {
    pub fn read(text: &str, options: &Forecast) -> Result<Self, Error> {
        let rows = rows(text);
        let first = rows.iter().position(Row::is_data);
        let first = first.ok_or((
            None,
            "it has no row with a time and a number of players".to_owned(),
        ))?;
        let header = rows[..first].iter().rfind(|row| {
            let dated = |cell: &str| cell.starts_with(char::is_numeric);
            row.filled() >= 2 && !row.cells.iter().any(dated)
        });
        let title = |column| header.map_or("", |header| header.cell(column));
        let is_footer = |row: &&Row| {
            let label = row
                .cells
                .iter()
                .find(|cell| !cell.is_empty())
                .unwrap_or("")
                .to_lowercase();
            let worded = !label.contains(|c: char| c.is_ascii_digit())
                || label.starts_with(char::is_alphabetic) && row.filled() < 2;
            let repeats_header = header.is_some_and(|header| header.cells == row.cells);
            repeats_header
                || SUMMARY_WORDS.iter().any(|word| label.starts_with(word))
                || (worded && row.filled() < 2)
        };
        // Rows that have a time and no readable count are data too, and must not pass for titles.
        let timed = |row: &&Row| {
            row.filled() >= 2
                && row
                    .cells
                    .iter()
                    .any(|cell| cell.starts_with(char::is_numeric))
        };
        let damaged = rows[..first].iter().rev().take_while(timed).count();
        let data: Vec<&Row> = rows[first - damaged..]
            .iter()
            .filter(|row| !is_footer(row))
            .collect();
        let sample = &rows[first];
        let columns = || 0..sample.cells.len();

        let titled_time = |&column: &usize| {
            let title = title(column).to_lowercase();
            title.contains("time") || title.contains("date")
        };
        let has_digit =
            |&column: &usize| sample.cell(column).contains(|c: char| c.is_ascii_digit());
        let no_number = |&column: &usize| has_digit(&column) && !looks_numeric(sample.cell(column));
        let mut timed = columns()
            .filter(has_digit)
            .filter(titled_time)
            .chain(columns().filter(no_number));
        let time = timed.next().or(columns().find(has_digit)).unwrap_or(0);
        // A date in one column, and the time of day in the next.
        let clock = Some(time + 1)
            .filter(|&next| sample.cell(next).contains(':') && !sample.cell(time).contains(':'));

        let holds_numbers = |&column: &usize| {
            column != time && data.iter().any(|row| looks_numeric(row.cell(column)))
        };
        let candidates: Vec<usize> = columns().filter(holds_numbers).collect();
        let players = choose_column(&candidates, &title, options.column.as_deref())?;
        let width = header.map_or(sample.cells.len(), |header| header.cells.len());
        if let Some(row) = data
            .iter()
            .find(|row| row.cells.iter().skip(width).any(|cell| !cell.is_empty()))
        {
            let why = "this row has more cells than the header; put quotes around a value that has a comma";
            return Err((Some(row.line), why.into()));
        }

        let data = data
            .into_iter()
            .filter(|row| !GAPS.contains(&row.cell(players).to_lowercase().as_str()));
        let data: Vec<&Row> = data.collect();
        let counts = counts::read(
            &data
                .iter()
                .map(|row| (row.line, row.cell(players)))
                .collect::<Vec<_>>(),
        )?;
        let stamp = |row: &&Row| {
            format!(
                "{} {}",
                row.cell(time),
                clock.map_or("", |clock| row.cell(clock))
            )
        };
        let stamps: Vec<String> = data.iter().map(stamp).collect();
        let cells: Vec<Cell> = data
            .iter()
            .zip(&stamps)
            .map(|(row, stamp)| (row.line, stamp.trim()))
            .collect();
        let (seconds, start) = times::read(&cells, title(time), options.time_format.as_deref())?;

        let factor = options.multiply.unwrap_or(1.0);
        let mut points: Vec<(f64, f64, u64)> = (seconds.into_iter().zip(counts).zip(&data))
            .map(|((at, count), row)| (at, count * factor, row.line))
            .collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points.dedup_by(|a, b| (a.0, a.1) == (b.0, b.1));
        if let Some(pair) = points.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            let why = format!(
                "its time is also on line {}, with another count; export one series, with times in UTC",
                pair[0].2
            );
            return Err((Some(pair[1].2), why));
        }
        let [(zero, ..), _, ..] = points[..] else {
            return Err((None, "a curve needs two points or more".into()));
        };
        let since_zero =
            |at: f64| Time::ZERO + Duration::from_millis(((at - zero) * 1e3).round() as u64);
        let points = points
            .into_iter()
            .map(|(at, count, _)| (since_zero(at), count))
            .collect();
        Ok(Self { points, start })
    }

    pub fn end(&self) -> Time {
        self.points.last().map_or(Time::ZERO, |point| point.0)
    }

    pub fn peak(&self) -> f64 {
        self.points.iter().map(|point| point.1).fold(0.0, f64::max)
    }

    /// Past the end, it stays level.
    pub fn at(&self, time: Time) -> f64 {
        let next = self.points.partition_point(|point| point.0 <= time);
        let (from, low) = self.points[next.saturating_sub(1)];
        match self.points.get(next) {
            Some(&(to, high)) => {
                low + (high - low) * time.since(from).div_duration_f64(to.since(from))
            }
            None => low,
        }
    }
}

/// The rows, split by the separator that gives most of them a time and a number.
fn rows(text: &str) -> Vec<Row> {
    let split = |separator: u8| {
        let mut reader = csv::ReaderBuilder::new();
        reader
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All);
        let records = reader
            .from_reader(text.as_bytes())
            .into_records()
            .map_while(Result::ok);
        records.filter_map(|cells| {
            // The reader dates a record from the blank lines before it.
            let position = cells.position()?;
            let blank = text.as_bytes()[position.byte() as usize..]
                .iter()
                .take_while(|&&byte| byte == b'\n');
            let line = position.line() + blank.count() as u64;
            Some(Row { line, cells })
                .filter(|row| row.filled() > 0 && !row.cell(0).starts_with('#'))
        })
    };
    // Of equals the last wins, since a comma may be part of a number.
    let score = |&separator: &u8| split(separator).take(200).filter(Row::is_data).count();
    split(b",|\t;".iter().copied().max_by_key(score).unwrap_or(b',')).collect()
}

fn choose_column<'a>(
    candidates: &[usize],
    title: &dyn Fn(usize) -> &'a str,
    named: Option<&str>,
) -> Result<usize, Error> {
    let fits = |&&column: &&usize| match named {
        Some(name) => title(column).eq_ignore_ascii_case(name.trim()),
        None => {
            candidates.len() == 1
                || PLAYER_WORDS
                    .iter()
                    .any(|word| title(column).to_lowercase().contains(word))
        }
    };
    if let [&only] = candidates.iter().filter(fits).collect::<Vec<_>>()[..] {
        return Ok(only);
    }
    let titles: Vec<_> = candidates
        .iter()
        .map(|&column| title(column))
        .filter(|title| !title.is_empty())
        .collect();
    Err((None, match titles.is_empty() {
        true => "it is not clear which column holds the players; add a header row that names it `players`".into(),
        false => format!("set `forecast.column` to the column that holds the players: {}", titles.join(", ")),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{files, fuzz, owned};

    fn read(text: &str) -> Result<Curve, Error> {
        Curve::read(
            &crate::yaml::read_text(text.as_bytes(), MOST_BYTES).unwrap(),
            &Forecast::default(),
        )
    }

    fn points(text: &str) -> Vec<(u64, f64)> {
        let curve = read(text).unwrap_or_else(|error| panic!("{error:?} in {text}"));
        curve
            .points
            .iter()
            .map(|&(at, count)| (at.0 / 1_000_000, count))
            .collect()
    }

    #[test]
    fn exports_of_one_curve_read_the_same() {
        for text in [
            "time,players\n2027-03-16T23:59:00Z,900\n2027-03-17T00:00:00Z,52000\n",
            "\u{feff}sep=,\r\n\"Time\",\"sum(x)\"\r\n2027-03-16 23:59:00,900\r\n\r\n2027-03-17 00:00:00,52 K\r\n",
            "Launch night 2027\n\nZeit;Spieler\n16.03.2027 23:59;900,0\n17.03.2027;52.000,0\nTotal;52900\n",
            "Date,Time,Errors,CCU\n3/16/2027,11:59 PM,1,900\n3/17/2027,12:00 AM,2,\"52,000\"\n",
            "time\tplayers\n17 Mar 2027 01:00 +01:00\t52000\n16 Mar 2027 23:59 UTC\t900\n",
            "\"Mar 16, 2027 23:59\",900\n\"Mar 16, 2027 23:59:30\",null\n\"Mar 17, 2027 00:00\",5.2e4\n",
            "timestamp,value\n1805241540000,900\n1805241600000,52000\n",
            "players,time\n900,1805241540\n52000,1805241600\n",
        ] {
            assert_eq!(points(text), [(0, 900.0), (60, 52_000.0)], "{text}");
            assert_eq!(
                read(text).unwrap().start,
                Start::At("2027-03-16T23:59:00Z".parse().unwrap()),
                "{text}"
            );
        }
        for text in [
            "0,900\n60,52000",
            "minutes,players\n0,900\n1,52000",
            "t,n\n0s,900\n1m,52k",
            "t,n\n23:59,900\n0:00,52000",
        ] {
            assert_eq!(points(text), [(0, 900.0), (60, 52_000.0)], "{text}");
        }
    }

    #[test]
    fn what_has_two_readings_is_refused_with_its_line() {
        for (text, line, cause) in [
            ("t;n\n0;900\n\n60;52.000", Some(4), "two readings"),
            (
                "t,n\n01/02/2027 10:00,1\n02/02/2027 10:00,2",
                Some(2),
                "time_format",
            ),
            ("t,eu,us\n0,1,2\n60,3,4", None, "forecast.column"),
            ("t,n\n0,900\n60,52,000", Some(3), "more cells"),
            ("t,n\n0,1\n60,many\n90,2", Some(3), "not a number"),
            ("t,n\n0,many\n60,1\n90,2", Some(2), "not a number"),
            ("t,n\n0,1\n60,-4", Some(3), "not a number"),
            (
                "t,n\n2027-01-01 10:00,1\n2027-01-01 25:00,2",
                Some(3),
                "not a time",
            ),
            ("t,n\n0,1\n60,2\n60,3", Some(4), "also on line 3"),
            ("t,n\n0,1", None, "two points"),
        ] {
            let (at, why) = read(text).unwrap_err();
            assert!(at == line && why.contains(cause), "{at:?} {why} in {text}");
        }
        assert_eq!(
            read("t,n\n01/02/2027 10:00,1\n01/02/2027 11:00,2")
                .unwrap()
                .start,
            Start::Unclear
        );
    }

    #[test]
    fn it_runs_straight_between_points() {
        let curve = read("0,100\n10,200\n20,0").unwrap();
        assert_eq!(
            [0, 5, 15, 99].map(|s| curve.at(Time(s * 1_000_000))),
            [100.0, 150.0, 100.0, 0.0]
        );
    }

    #[test]
    fn fuzz_load_curves() {
        let mut samples = files("scenarios/scaling/inputs", "csv");
        samples.extend(owned(&[
            "Launch\nDatum;Zeit;Spieler\n16.03.2027;23:59;1.200,5\n17.03.2027;00:01;1,2 K\n",
            "\"Mar 6, 2027 5:55 PM +01:00\",9\n\"Mar 6, 2027 6:00 PM +01:00\",\"1,200\"\n",
            "t\tccu\n1805241540000\t1\n1805241600000\t2\n",
            "minutes,n\n0,1\n5,2\n",
            "0s,1\n1m30s,2\n",
            "23:59,1\n00:01,2\n",
        ]));
        fuzz(&samples, 1500, |text| {
            if let Ok(curve) = Curve::read(text, &Default::default()) {
                assert!(curve.points.is_sorted_by_key(|point| point.0) && curve.peak().is_finite());
                assert!(curve.points.iter().all(|&(at, _)| curve.at(at) >= 0.0));
            }
        });
    }
}
