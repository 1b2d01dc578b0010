//! The run on one time axis: steps, pods, players, RTT, disconnects and generator lag.

use super::chart::{COLUMNS, Chart, GAP, LEFT, Panel, RIGHT, Series, Style};
use super::lanes;
use super::svg::Canvas;
use crate::report::digest::Mark;
use crate::text::{clip, millis, number, plain, seconds};
use crate::verdict::{Judgement, Second, StepReport, Verdict};

/// A step that takes less of the run than this is too narrow to read, and gets a close-up.
const NARROW: f64 = 1.0 / 12.0;
const CLOSE_UPS: usize = 3;
const STEP_ROWS: usize = 4;

pub struct Timeline {
    pub title: String,
    pub svg: String,
    /// JSON for the pointer's read-out: each column's position and its lines of text.
    pub readout: String,
}

/// The whole run, then its close-ups.
pub fn all(run: &Judgement) -> Vec<Timeline> {
    let end = run.duration_s.max(1.0);
    let ended = |step: &StepReport| step.ended_s.unwrap_or(end);
    let mut narrow: Vec<_> = (run.steps.iter().zip(1..))
        .filter(|(step, _)| {
            step.kind.removes_pods() && end > 120.0 && ended(step) - step.started_s < end * NARROW
        })
        .collect();
    narrow.sort_by_key(|(step, _)| (step.verdict != Verdict::Fail, step.verdict == Verdict::Pass));
    narrow.truncate(CLOSE_UPS);
    narrow.sort_by_key(|(_, number)| *number);
    let close_ups = narrow.into_iter().map(|(step, number)| {
        let margin = ((ended(step) - step.started_s) / 4.0).max(5.0);
        let title = format!("Close-up of step {number}, {}", plain(&step.label));
        draw(
            run,
            title,
            (step.started_s - margin).max(0.0),
            ended(step) + margin,
        )
    });
    [draw(run, "Timeline".into(), 0.0, end)]
        .into_iter()
        .chain(close_ups)
        .collect()
}

fn draw(run: &Judgement, title: String, from: f64, to: f64) -> Timeline {
    let mut chart = Chart::new(from, to.max(from + 1.0));
    chart.y = 24.0;
    steps(&mut chart, run);
    lanes::draw(&mut chart, run);
    let columns = columns(run, from, to);
    panels(&mut chart, run, &columns);

    let mut behind = Canvas::default();
    for step in run
        .steps
        .iter()
        .filter(|step| step.kind.removes_pods())
        .take(COLUMNS as usize)
    {
        let (left, right) = (
            chart.x.at(step.started_s),
            chart.x.at(step.ended_s.unwrap_or(to)),
        );
        behind.rect("band", (left, 24.0), (right, chart.y - GAP));
    }
    let ticks = ticks(from, to);
    for (tick, name) in &ticks {
        behind.text("tick middle", (chart.x.at(*tick), 8.0), name);
    }
    let readout: Vec<_> = (columns.iter())
        .map(|second| (chart.x.at(second.at_s as f64).round(), readout(run, second)))
        .collect();
    Timeline {
        svg: chart.finish(behind, 18.0, &ticks, &title),
        readout: serde_json::json!(readout).to_string(),
        title,
    }
}

fn steps(chart: &mut Chart, run: &Judgement) {
    let mut rows: Vec<f64> = Vec::new();
    let in_view = |step: &StepReport| {
        step.started_s < chart.x.high && step.ended_s.is_none_or(|end| end > chart.x.low)
    };
    let shown: Vec<_> = run
        .steps
        .iter()
        .zip(1..)
        .filter(|(step, _)| in_view(step))
        .take(COLUMNS as usize)
        .collect();
    for (step, position) in shown {
        let ended = step.ended_s.unwrap_or(run.duration_s);
        let free = rows.iter().position(|busy| *busy <= step.started_s + 0.05);
        let row = free.unwrap_or(rows.len().min(STEP_ROWS - 1));
        rows.resize(rows.len().max(row + 1), 0.0);
        rows[row] = ended;
        let (left, top) = (chart.x.at(step.started_s), chart.y + row as f64 * 24.0);
        let right = (chart.x.at(ended) - 1.5).max(left + 2.0);
        let label = format!("{position}. {}", plain(&step.label));
        let quiet = step.verdict == Verdict::Pass && !step.kind.removes_pods();
        let class = if quiet {
            "starting"
        } else {
            Mark::from(step.verdict).class()
        };
        chart
            .canvas
            .titled(&format!("{label}: {}", plain(&step.detail)), |canvas| {
                canvas.rect(&format!("step {class}"), (left, top), (right, top + 21.0));
                let letters = ((right - left - 6.0) / 6.4) as usize;
                if letters >= 3 {
                    canvas.text("note", (left + 5.0, top + 10.5), &clip(&label, letters));
                }
            });
    }
    if !rows.is_empty() {
        chart.canvas.text("name", (0.0, chart.y + 10.5), "Steps");
        chart.y += rows.len() as f64 * 24.0 + 4.0;
    }
    chart.y += 8.0;
}

/// Merges seconds so that no spike, and no dip in the players, is lost.
fn columns(run: &Judgement, from: f64, to: f64) -> Vec<Second> {
    let before = |at: f64| {
        run.timeline
            .partition_point(|second| (second.at_s as f64) < at)
    };
    let seconds = &run.timeline[before(from)..before(to + 0.01).max(before(from))];
    let worse = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(f64::max);
    let merge = |mut all: Second, next: Second| {
        all.at_s = next.at_s;
        all.players = all.players.max(next.players);
        all.seated = all.seated.min(next.seated);
        all.rtt_ms.p50 = worse(all.rtt_ms.p50, next.rtt_ms.p50);
        all.rtt_ms.p95 = worse(all.rtt_ms.p95, next.rtt_ms.p95);
        all.rtt_ms.p99 = worse(all.rtt_ms.p99, next.rtt_ms.p99);
        all.lag_p99_ms = worse(all.lag_p99_ms, next.lag_p99_ms);
        for (all, next) in all.charted_p99_ms.iter_mut().zip(next.charted_p99_ms) {
            *all = worse(*all, next);
        }
        all.disconnects += next.disconnects;
        all.refusals += next.refusals;
        all
    };
    (seconds.chunks(seconds.len().div_ceil(COLUMNS as usize).max(1)))
        .filter_map(|column| column.iter().copied().reduce(merge))
        .collect()
}

fn panels(chart: &mut Chart, run: &Judgement, columns: &[Second]) {
    let series = |name, class, style, value: &dyn Fn(&Second) -> Option<f64>| Series {
        name,
        class,
        style,
        values: columns
            .iter()
            .map(|second| (second.at_s as f64, value(second)))
            .collect(),
    };
    let counts = |title, height, series| Panel {
        title,
        height,
        show: number,
        latency: false,
        limits: Vec::new(),
        series,
    };
    let some = |count: u64| (count > 0).then_some(count as f64);
    if !run.decisions.is_empty() {
        let ready = |second: &Second| {
            let by_now = |at: Option<f64>| at.is_some_and(|at| at <= second.at_s as f64);
            let ready = run
                .pods
                .iter()
                .filter(|pod| by_now(pod.ready_s) && !by_now(pod.stopping_s.or(pod.gone_s)));
            Some(ready.count() as f64)
        };
        let chosen = |second: &Second| {
            let made = run
                .decisions
                .partition_point(|decision| decision.at_s <= second.at_s as f64);
            Some(
                made.checked_sub(1)
                    .map_or(run.decisions[0].from, |last| run.decisions[last].to)
                    .into(),
            )
        };
        chart.panel(counts(
            "Replicas",
            56.0,
            vec![
                series("ready", "ready", Style::Area, &ready),
                series("autoscaler's choice", "third", Style::Line, &chosen),
            ],
        ));
    }
    chart.panel(counts(
        "Players",
        56.0,
        vec![
            series("queued or seated", "starting", Style::Line, &|second| {
                Some(second.players as f64)
            }),
            series("seated", "ready", Style::Area, &|second| {
                Some(second.seated as f64)
            }),
        ],
    ));
    chart.panel(Panel {
        title: "RTT",
        height: 96.0,
        show: millis,
        latency: true,
        limits: super::rtt_limits(run),
        series: vec![
            series("p99", "third", Style::Line, &|second| second.rtt_ms.p99),
            series("p95", "second", Style::Line, &|second| second.rtt_ms.p95),
            series("p50", "ready", Style::Line, &|second| second.rtt_ms.p50),
        ],
    });
    for (n, name) in run.charted.iter().enumerate() {
        chart.panel(Panel {
            title: &plain(name),
            height: 56.0,
            show: millis,
            latency: true,
            limits: Vec::new(),
            series: vec![series("p99", "third", Style::Bars, &|second| {
                second.charted_p99_ms[n]
            })],
        });
    }
    let failures = counts(
        "Disconnects",
        44.0,
        vec![
            series("refusals", "draining", Style::Bars, &|second| {
                some(second.refusals)
            }),
            series("disconnects", "fail", Style::Bars, &|second| {
                some(second.disconnects)
            }),
        ],
    );
    if chart.panel(failures).is_none() {
        chart
            .canvas
            .text("name", (0.0, chart.y + 4.0), "Disconnects");
        chart
            .canvas
            .line("grid", (LEFT, chart.y + 4.0), (RIGHT, chart.y + 4.0));
        chart
            .canvas
            .text("tick", (RIGHT + 14.0, chart.y + 4.0), "none");
        chart.y += 8.0 + GAP;
    }
    chart.panel(super::lag_panel(series(
        "p99",
        "starting",
        Style::Area,
        &|second| second.lag_p99_ms,
    )));
}

fn readout(run: &Judgement, second: &Second) -> String {
    let mut text = format!(
        "{}\n{} seated",
        seconds(second.at_s as f64),
        number(second.seated as f64)
    );
    let rtt = &second.rtt_ms;
    for (name, ms) in [
        ("RTT p50", rtt.p50),
        ("RTT p99", rtt.p99),
        ("lag p99", second.lag_p99_ms),
    ] {
        text.extend(ms.map(|ms| format!("\n{name} {}", millis(ms))));
    }
    for (name, ms) in run.charted.iter().zip(second.charted_p99_ms) {
        text.extend(ms.map(|ms| format!("\n{} p99 {}", plain(name), millis(ms))));
    }
    for (name, count) in [
        ("disconnects", second.disconnects),
        ("refusals", second.refusals),
    ] {
        text.extend((count > 0).then(|| format!("\n{name}: {}", number(count as f64))));
    }
    text
}

/// Round times, about ten at most.
fn ticks(from: f64, to: f64) -> Vec<(f64, String)> {
    let round = [
        1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200,
    ];
    let least = ((to - from) / 10.0).ceil() as u64;
    let stride = round
        .into_iter()
        .find(|stride| *stride >= least)
        .unwrap_or(least.next_multiple_of(86_400));
    let name = |at: u64| match (to as u64, stride) {
        (..180, _) => format!("{at} s"),
        (_, 3600..) => format!("{} h", at / 3600),
        (..7200, 60..) => format!("{} min", at / 60),
        (..3600, _) => format!("{}:{:02}", at / 60, at % 60),
        _ => format!("{}:{:02}:{:02}", at / 3600, at / 60 % 60, at % 60),
    };
    ((from as u64).next_multiple_of(stride)..=to as u64)
        .step_by(stride as usize)
        .map(|at| (at as f64, name(at)))
        .collect()
}
