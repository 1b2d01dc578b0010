//! Two stored reports side by side, and whether the second is worse.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::digest::{Headline, Mark};
use super::terminal::Screen;
use crate::history::CheckCount;
use crate::text::{byte_rate, count, millis, number, or_dash, percent, plain};
use crate::verdict::{REPORT_FORMAT, Verdict};
use crate::yaml::{self, Limits};

/// A stored scenario has had its aliases expanded.
const LIMITS: Limits = Limits {
    depth: 128,
    copied_bytes: 0,
};

/// A percentile with fewer samples above it than this is as much chance as the maximum is.
const FEWEST_ABOVE: u64 = 5;

#[derive(Debug, thiserror::Error)]
#[error("cannot read the report {}: {why}; give the folder of a run or of a ceiling", path.display())]
pub struct Error {
    path: PathBuf,
    why: String,
}

/// A `report.json`.
pub struct Stored(Value);

impl Stored {
    /// Takes a run's folder, or the file itself.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let path = if path.is_file() {
            path.to_owned()
        } else {
            path.join(super::JSON)
        };
        let read = || {
            let text = std::fs::read(&path).map_err(|error| error.to_string())?;
            let json = without_lists(&text).map_err(|error| error.to_string())?;
            match json["format"].as_u64() {
                Some(format) if format > REPORT_FORMAT.into() => Err(format!(
                    "it has format {format}, which needs a newer drainproof"
                )),
                Some(_) if json["verdict"].is_string() && json["matches"]["lost"].is_u64() => {
                    Ok(Self(json))
                }
                _ => Err("drainproof did not write it".into()),
            }
        };
        read().map_err(|why| Error { path, why })
    }

    fn get(&self, pointer: &str) -> &Value {
        self.0.pointer(pointer).unwrap_or(&Value::Null)
    }

    fn is_ceiling(&self) -> bool {
        self.0["ceiling"].is_object()
    }

    fn verdict(&self) -> &str {
        self.0["verdict"].as_str().unwrap_or_default()
    }

    /// The arrival rate, which only the scenario's text has.
    fn arrivals(&self) -> Option<f64> {
        let scenario = yaml::documents(self.0["scenario"].as_str()?, LIMITS).ok()?;
        scenario.first()?.decode_at("load.arrivals").ok()?
    }

    /// What must be the same in two reports for their figures to be set against each other.
    fn setting(&self) -> Vec<(&'static str, String)> {
        let shown = |value: &Value| match value {
            Value::String(text) => plain(text),
            other => other
                .as_f64()
                .map_or_else(|| other.to_string(), |figure| figure.to_string()),
        };
        let each = |pointer, show: &dyn Fn(&Value) -> String| {
            let items = self.get(pointer).as_array().into_iter().flatten();
            format!("[{}]", items.map(show).collect::<Vec<_>>().join(", "))
        };
        let kind = match (self.is_ceiling(), self.0["simulated"] == true) {
            (true, _) => "a ceiling",
            (false, true) => "a forecast",
            (false, false) => "a run",
        };
        let mut setting = vec![
            ("kind", kind.to_owned()),
            ("bot.input_hz", shown(self.get("/input_hz"))),
            ("match.seats", shown(self.get("/seats"))),
            (
                "match.length in seconds",
                shown(self.get("/match_length_s")),
            ),
        ];
        if self.is_ceiling() {
            setting.push((
                "expect",
                each("/expectations", &|each| {
                    format!("{} {}", shown(&each["name"]), shown(&each["limit"]))
                }),
            ));
        } else {
            setting.push(("load.players", shown(self.get("/players/asked"))));
            setting.push(("load.arrivals", self.arrivals().unwrap_or(0.0).to_string()));
            setting.push(("steps", each("/steps", &|step| shown(&step["label"]))));
        }
        setting
    }
}

/// A report without the lists that grow with the run, which are nearly all of a large one.
fn without_lists(text: &[u8]) -> serde_json::Result<Value> {
    const LISTS: [&str; 4] = ["lost_matches", "losses", "pods", "decisions"];
    let fields: BTreeMap<String, &RawValue> = match serde_json::from_slice(text) {
        Err(error) if error.is_data() => BTreeMap::new(),
        other => other?,
    };
    (fields.into_iter())
        .filter(|(key, _)| !LISTS.contains(&key.as_str()))
        .map(|(key, raw)| Ok((key, serde_json::from_str::<Value>(raw.get())?)))
        .collect()
}

/// Which change of a figure is a regression.
#[derive(Clone, Copy)]
enum Worse {
    /// It is only shown.
    Never,
    AnyRise,
    /// A rise past the tolerance, and by more than this much, below which runs differ by chance.
    Rise(f64),
    Fall,
    /// For a percentage whose distance from 100 is what counts: as `Rise`, of that distance.
    Shortfall(f64),
}

struct Figure(&'static str, &'static str, fn(f64) -> String, Worse);

fn whole(figure: f64) -> String {
    count(figure as u64)
}

const OF_RUNS: &[Figure] = &[
    Figure("Matches lost", "/matches/lost", whole, Worse::AnyRise),
    Figure(
        "Matches completed",
        "/matches/completed",
        whole,
        Worse::Never,
    ),
    Figure("Matches exposed", "/matches/exposed", whole, Worse::Never),
    Figure("Uptime", "/uptime_percent", percent, Worse::Shortfall(0.05)),
    Figure("Packet loss", "/packet_loss_percent", percent, Worse::Never),
    Figure("RTT p50", "/rtt_ms/p50", millis, Worse::Rise(1.0)),
    Figure("RTT p95", "/rtt_ms/p95", millis, Worse::Rise(2.0)),
    Figure("RTT p99", "/rtt_ms/p99", millis, Worse::Rise(5.0)),
    Figure("RTT max", "/rtt_ms/max", millis, Worse::Never),
    Figure(
        "Time to match p95",
        "/time_to_match_ms/p95",
        millis,
        Worse::Rise(250.0),
    ),
    Figure("Connect p95", "/connect_ms/p95", millis, Worse::Rise(25.0)),
    Figure(
        "Generator lag p99",
        "/generator/lag_ms/p99",
        millis,
        Worse::Never,
    ),
];

const OF_CEILINGS: &[Figure] = &[
    Figure("Ceiling", "/ceiling/players", whole, Worse::Fall),
    Figure("Held at least", "/ceiling/at_least", whole, Worse::Never),
    Figure("Broke at", "/ceiling/broke_at", whole, Worse::Never),
    Figure(
        "Inputs a second",
        "/ceiling/inputs_per_s",
        number,
        Worse::Never,
    ),
    Figure(
        "Replicas at the peak",
        "/ceiling/sizing/peak_replicas",
        whole,
        Worse::Never,
    ),
];

impl Worse {
    fn holds(self, a: f64, b: f64, tolerance: f64) -> bool {
        match self {
            Self::Never => false,
            Self::AnyRise => b > a,
            Self::Rise(noise) => b > a * (1.0 + tolerance) && b - a > noise,
            Self::Fall => b < a * (1.0 - tolerance),
            Self::Shortfall(noise) => Self::Rise(noise).holds(100.0 - a, 100.0 - b, tolerance),
        }
    }
}

/// One figure, as each report has it.
struct Pair {
    label: String,
    before: Option<f64>,
    after: Option<f64>,
    show: fn(f64) -> String,
    worse: Worse,
    /// Whether the reports cannot be compared if only one has it.
    needs_both: bool,
}

impl Pair {
    fn new(
        label: String,
        [before, after]: [Option<f64>; 2],
        show: fn(f64) -> String,
        worse: Worse,
    ) -> Self {
        Self {
            label,
            before,
            after,
            show,
            worse,
            needs_both: false,
        }
    }

    /// A percentile of a summary. It is only shown unless a few samples lie above it in both.
    fn percentile(name: &str, summaries: [&Value; 2], percent: u64, noise_ms: f64) -> Self {
        let stat = format!("p{percent}");
        let above = |summary: &Value| {
            summary["count"].as_u64() >= Some(FEWEST_ABOVE * 100 / (100 - percent))
        };
        let worse = if summaries.into_iter().all(above) {
            Worse::Rise(noise_ms)
        } else {
            Worse::Never
        };
        let values = summaries.map(|summary| summary[&stat].as_f64());
        Self::new(format!("{} {stat}", plain(name)), values, millis, worse)
    }

    /// The share that passed. It must fall by more than three standard errors.
    fn check(name: &str, counts: [&Value; 2]) -> Self {
        let [a, b] = counts.map(|count| CheckCount::deserialize(count).unwrap_or_default());
        let (made_a, made_b) = (a.total() as f64, b.total() as f64);
        let failed = (a.failed as f64 + b.failed as f64) / (made_a + made_b);
        let error = (failed * (1.0 - failed) * (1.0 / made_a + 1.0 / made_b)).sqrt();
        let (label, worse) = (
            format!("{} passed", plain(name)),
            Worse::Shortfall(300.0 * error),
        );
        Self::new(
            label,
            [a, b].map(CheckCount::passed_percent),
            percent,
            worse,
        )
    }

    /// Bytes a player. A quicker server gets through more turns a second, so they must also have
    /// risen for each match.
    fn traffic(way: &str, reports: [&Stored; 2], tolerance: f64) -> Self {
        let read =
            |report: &Stored, key: &str| report.0["traffic"][format!("bytes_{way}{key}")].as_f64();
        let [a, b] = reports.map(|it| Some(read(it, "")? / it.get("/matches/total").as_f64()?));
        let per_match = a
            .zip(b)
            .is_some_and(|(a, b)| Worse::Rise(0.0).holds(a, b, tolerance));
        let worse = if per_match {
            Worse::Rise(100.0)
        } else {
            Worse::Never
        };
        let rates = reports.map(|report| read(report, "_per_player"));
        Self::new(format!("Bytes {way}, a player"), rates, byte_rate, worse)
    }
}

/// `tolerance` is a share.
fn pairs(a: &Stored, b: &Stored, tolerance: f64) -> Vec<Pair> {
    let both = |pointer: &str| [a, b].map(|report| report.get(pointer));
    let required = |&Figure(label, pointer, show, worse): &Figure| Pair {
        needs_both: !matches!(worse, Worse::Never),
        ..Pair::new(label.into(), both(pointer).map(Value::as_f64), show, worse)
    };
    if a.is_ceiling() {
        return OF_CEILINGS.iter().map(required).collect();
    }
    let mut pairs: Vec<_> = OF_RUNS.iter().map(required).collect();
    // The rest depend on what the bot does, and an older report lacks them.
    pairs.push(Pair::percentile(
        "Message gap",
        both("/message_gap_ms"),
        99,
        25.0,
    ));
    pairs.push(Pair::percentile("HTTP", both("/http_ms"), 95, 25.0));
    pairs.extend(["in", "out"].map(|way| Pair::traffic(way, [a, b], tolerance)));
    let by_name = |pointer: &str| {
        let maps = both(pointer);
        let names = BTreeSet::from_iter(
            maps.into_iter()
                .filter_map(Value::as_object)
                .flat_map(|map| map.keys()),
        );
        names
            .into_iter()
            .map(move |name| (name, maps.map(|map| &map[name])))
    };
    for (name, summaries) in by_name("/measures") {
        pairs.push(Pair::percentile(name, summaries, 50, 5.0));
        pairs.push(Pair::percentile(name, summaries, 95, 25.0));
    }
    pairs.extend(by_name("/checks").map(|(name, counts)| Pair::check(name, counts)));
    pairs
}

pub struct Comparison {
    /// Fail for a regression, and inconclusive for reports that cannot be compared.
    pub verdict: Verdict,
    reasons: Vec<String>,
    /// A label, A, B and the change, and whether that is a regression.
    rows: Vec<([String; 4], bool)>,
}

impl Comparison {
    /// `tolerance` is a percentage of A's figure.
    pub fn of(a: &Stored, b: &Stored, tolerance: f64) -> Self {
        let mut obstacles = obstacles(a, b);
        let mut regressions = Vec::new();
        let failed = (a.verdict(), b.verdict()) == ("pass", "fail");
        if failed {
            regressions.push("A passed and B failed".to_owned());
        }
        let mut rows = vec![(["Verdict", a.verdict(), b.verdict(), ""].map(plain), failed)];
        for pair in pairs(a, b, tolerance / 100.0) {
            let Pair {
                label,
                before,
                after,
                show,
                worse,
                ..
            } = pair;
            let (from, to) = (or_dash(before, show), or_dash(after, show));
            let (change, regressed) = match (before, after) {
                (None, None) => continue,
                (Some(a), Some(b)) => (change(a, b), worse.holds(a, b, tolerance / 100.0)),
                _ => {
                    if obstacles.is_empty() && !failed && pair.needs_both {
                        obstacles.push(format!("only one of them measured {label}"));
                    }
                    (String::new(), false)
                }
            };
            if regressed {
                regressions.push(format!("{label} went from {from} to {to}"));
            }
            rows.push(([label, from, to, change], regressed));
        }
        let (verdict, reasons) = if !obstacles.is_empty() {
            rows.iter_mut()
                .for_each(|(_, regressed)| *regressed = false);
            (Verdict::Inconclusive, obstacles)
        } else if !regressions.is_empty() {
            (Verdict::Fail, regressions)
        } else {
            let mut reasons = vec![format!("no regression past {}%", number(tolerance))];
            reasons.extend((b.verdict() == "fail").then(|| "B failed, as A did".into()));
            (Verdict::Pass, reasons)
        };
        Self {
            verdict,
            reasons,
            rows,
        }
    }

    pub fn summary(&self, a: &Path, b: &Path, colour: bool) -> String {
        let mut screen = Screen::new(colour);
        let name = match self.verdict {
            Verdict::Pass => "B is no worse than A",
            Verdict::Fail => "B is worse than A",
            Verdict::Inconclusive => "not comparable",
        };
        screen.headline(&Headline {
            mark: self.verdict.into(),
            name: name.into(),
            reasons: self.reasons.clone(),
        });
        let labels = self.rows.iter().map(|(row, _)| row[0].chars().count());
        let width = labels.fold(22, usize::max);
        screen.heading(&format!(
            "  {:width$}{:>13}{:>14}{:>10}",
            "", "A", "B", "change"
        ));
        for ([label, a, b, change], regressed) in &self.rows {
            screen.line(
                regressed.then_some(Mark::Fail),
                &format!("{label:width$}{a:>13}{b:>14}{change:>10}"),
            );
        }
        screen.figures(
            [("A", a), ("B", b)]
                .map(|(label, path)| (label, plain(&path.to_string_lossy())))
                .into(),
        );
        screen.text
    }
}

fn obstacles(a: &Stored, b: &Stored) -> Vec<String> {
    let mut obstacles = Vec::new();
    for (name, report) in [("A", a), ("B", b)] {
        if report.verdict() == "inconclusive" {
            let why = plain(report.get("/reasons/0").as_str().unwrap_or_default());
            obstacles.push(format!("{name} is inconclusive: {why}"));
        }
    }
    let differences = (a.setting().into_iter().zip(b.setting()))
        .filter(|((key, a), (other, b))| key == other && a != b)
        .map(|((key, a), (_, b))| format!("{key}: {a} in A, {b} in B"));
    obstacles.extend(differences);
    obstacles
}

fn change(a: f64, b: f64) -> String {
    match (b - a) / a * 100.0 {
        change if change.is_finite() && change.abs() >= 0.05 => format!("{change:+.1}%"),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::fixture;

    fn stored(changes: &[(&str, Value)]) -> Stored {
        let mut json = json!(fixture::pass());
        json["ceiling"] = Value::Null;
        for (pointer, value) in changes {
            *json.pointer_mut(pointer).unwrap() = value.clone();
        }
        Stored(json)
    }

    fn compared(a: &[(&str, Value)], b: &[(&str, Value)]) -> (Verdict, String) {
        let comparison = Comparison::of(&stored(a), &stored(b), 10.0);
        (
            comparison.verdict,
            comparison.summary(Path::new("a"), Path::new("b"), false),
        )
    }

    #[test]
    fn a_figure_regresses_only_past_the_tolerance_and_the_noise() {
        for (pointer, a, b, verdict) in [
            ("/rtt_ms/p99", 100.0, 109.0, Verdict::Pass),
            ("/rtt_ms/p99", 100.0, 111.0, Verdict::Fail),
            ("/rtt_ms/p99", 111.0, 50.0, Verdict::Pass),
            ("/rtt_ms/p99", 0.5, 1.5, Verdict::Pass),
            ("/uptime_percent", 100.0, 99.99, Verdict::Pass),
            ("/uptime_percent", 99.9, 99.0, Verdict::Fail),
            ("/measures/POST ~1login/p95", 100.0, 120.0, Verdict::Pass),
            ("/measures/POST ~1login/p95", 100.0, 130.0, Verdict::Fail),
            ("/message_gap_ms/p99", 50.0, 200.0, Verdict::Fail),
            ("/matches/lost", 100.0, 101.0, Verdict::Fail),
        ] {
            let (found, text) = compared(&[(pointer, json!(a))], &[(pointer, json!(b))]);
            assert_eq!(found, verdict, "{text}");
        }
        assert_eq!(
            compared(&[], &[("/verdict", json!("fail"))]).0,
            Verdict::Fail
        );
    }

    #[test]
    fn a_check_regresses_and_a_figure_that_only_one_bot_took_is_just_shown() {
        let (verdict, text) = compared(&[], &[("/checks/legal/failed", json!(50))]);
        assert!(
            verdict == Verdict::Fail && text.contains("legal passed went from 99.5%"),
            "{text}"
        );
        let older =
            ["/measures", "/checks", "/traffic", "/message_gap_ms"].map(|key| (key, Value::Null));
        let (verdict, text) = compared(&older, &[]);
        assert!(
            verdict == Verdict::Pass && text.contains("POST /login p95"),
            "{text}"
        );
    }

    #[test]
    fn chance_and_a_quicker_game_are_no_regression() {
        let slower = ("/measures/<move>/p95", json!(900));
        let chattier = ("/traffic/bytes_in_per_player", json!(2000));
        for (changes, verdict) in [
            (vec![("/checks/legal/failed", json!(10))], Verdict::Pass),
            (vec![slower.clone()], Verdict::Fail),
            (
                vec![slower, ("/measures/<move>/count", json!(99))],
                Verdict::Pass,
            ),
            (vec![chattier.clone()], Verdict::Pass),
            (
                vec![chattier, ("/traffic/bytes_in", json!(5e6))],
                Verdict::Fail,
            ),
        ] {
            let (found, text) = compared(&[], &changes);
            assert_eq!(found, verdict, "{text}");
        }
    }

    #[test]
    fn a_ceiling_regresses_when_it_falls() {
        let ceiling = |players| [("/ceiling", json!({ "players": players }))];
        assert_eq!(compared(&ceiling(1000), &ceiling(950)).0, Verdict::Pass);
        let (verdict, text) = compared(&ceiling(1000), &ceiling(800));
        assert_eq!(verdict, Verdict::Fail);
        assert!(
            text.contains("Ceiling went from 1,000 to 800") && text.contains("-20.0%"),
            "{text}"
        );
    }

    #[test]
    fn unlike_reports_are_not_comparable_and_the_difference_is_named() {
        for (pointer, value, named) in [
            (
                "/players/asked",
                json!(30),
                "load.players: 3000 in A, 30 in B",
            ),
            ("/scenario", json!("load: {arrivals: 5}"), "load.arrivals"),
            ("/input_hz", json!(20), "bot.input_hz: 5 in A, 20 in B"),
            (
                "/steps/0/label",
                json!(fixture::HOSTILE),
                "steps: [rollout] in A",
            ),
            ("/simulated", json!(true), "a run in A, a forecast in B"),
            ("/ceiling", json!({}), "a run in A, a ceiling in B"),
            ("/verdict", json!("inconclusive"), "B is inconclusive"),
            (
                "/rtt_ms/p99",
                Value::Null,
                "only one of them measured RTT p99",
            ),
        ] {
            let (verdict, text) = compared(&[], &[(pointer, value)]);
            assert!(
                verdict == Verdict::Inconclusive && text.contains(named) && !text.contains('\x1b'),
                "{text}"
            );
        }
    }

    #[test]
    fn an_arrival_rate_is_the_same_however_it_was_written() {
        let rate = |text| [("/scenario", json!(format!("load: {{arrivals: {text}}}")))];
        assert_eq!(compared(&rate("1k"), &rate("1000")).0, Verdict::Pass);
        assert_eq!(compared(&rate("0"), &rate("null")).0, Verdict::Pass);
    }

    #[test]
    fn a_file_that_is_no_report_is_refused_with_the_reason() {
        let folder = tempfile::tempdir().unwrap();
        for (text, why) in [
            ("{", "EOF"),
            ("[]", "did not write it"),
            (r#"{"format":99}"#, "newer"),
        ] {
            std::fs::write(folder.path().join("report.json"), text).unwrap();
            assert!(
                Stored::read(folder.path())
                    .err()
                    .unwrap()
                    .to_string()
                    .contains(why)
            );
        }
    }
}
