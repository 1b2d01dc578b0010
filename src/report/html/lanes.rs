//! A lane for each pod: its states, its live matches, its grace deadline and its losses.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::chart::{COLUMNS, Chart, GAP, LEFT, RIGHT, WIDTH};
use super::svg::{Path, Point, Scale};
use crate::text::{clip, count, counted, plain, seconds};
use crate::verdict::{Judgement, LostMatch, PodReport};

/// With more pods than this, only `CHOSEN` get a full lane, and every pod gets a thin one.
const FULL_LANES: usize = 24;
const CHOSEN: usize = 8;
/// Past this, thin lanes are far below a pixel, and an even sample draws the same picture.
const THIN_LANES: usize = 1000;
/// Losses nearer than this many pixels share a mark.
const MARK_WIDTH: f64 = 10.0;

struct Lane<'a> {
    pod: &'a PodReport,
    lost: Vec<&'a LostMatch>,
}

pub fn draw(chart: &mut Chart, run: &Judgement) {
    let (mut lanes, homeless) = lanes(run);
    let (from, to) = (chart.x.low, chart.x.high);
    lanes
        .retain(|lane| lane.pod.created_s <= to && lane.pod.gone_s.is_none_or(|gone| gone >= from));
    let mut full: Vec<_> = lanes.iter().enumerate().collect();
    if lanes.len() > FULL_LANES {
        full.sort_by_key(|(_, Lane { pod, .. })| {
            let spare = spare(pod).map_or(i64::MAX, |spare| (spare * 1e3) as i64);
            let stopped_here = pod.stopping_s.or(pod.gone_s).is_some_and(|at| at <= to);
            (!stopped_here, Reverse(pod.lost), pod.exposed == 0, spare)
        });
        full.truncate(CHOSEN);
        full.sort_by_key(|(position, _)| *position);
    }
    let most = full
        .iter()
        .flat_map(|(_, lane)| &lane.pod.live)
        .max()
        .map_or(1, |most| (*most).max(1));
    if !full.is_empty() {
        let which = match lanes.len() > full.len() {
            true => format!("The {CHOSEN} pods that lost most or had least grace to spare."),
            false => String::new(),
        };
        let scale = format!(
            "{which} A full lane is {}.",
            counted(most.into(), "live match")
        );
        heading(chart, "Pods", &scale);
    }
    let height = (420.0 / full.len() as f64).clamp(24.0, 40.0);
    full.sort_by_key(|(_, lane)| &lane.pod.workload);
    let mut named = None;
    for (_, lane) in &full {
        let workload = lane.pod.workload.as_ref();
        if let Some(name) = workload.filter(|_| workload != named) {
            chart.y += 6.0;
            chart
                .canvas
                .text("tick", (0.0, chart.y + 4.0), &plain(name));
            chart.y += 10.0;
        }
        named = workload;
        lane.full(chart, run.duration_s, height, most);
    }
    if !homeless.is_empty() {
        chart
            .canvas
            .text("pod", (0.0, chart.y + 16.0), "pod not known");
        marks(chart, &homeless, chart.y + 16.0);
        let lost = count(homeless.iter().map(|lost| lost.count).sum());
        chart.canvas.text(
            "note fail",
            (RIGHT + 14.0, chart.y + 16.0),
            &format!("{lost} lost"),
        );
        chart.y += 28.0;
    }
    if lanes.len() > full.len() {
        chart.y += GAP / 2.0;
        heading(
            chart,
            &format!("All {} pods", count(lanes.len() as u64)),
            "In the order of their creation.",
        );
        thin(chart, &lanes, run.duration_s);
    }
    if !lanes.is_empty() || !homeless.is_empty() {
        chart.y += GAP;
    }
}

fn heading(chart: &mut Chart, name: &str, note: &str) {
    chart.canvas.text("name", (0.0, chart.y + 4.0), name);
    chart.canvas.text("tick halo", (LEFT, chart.y + 4.0), note);
    chart.y += 16.0;
}

/// Also gives the lost matches that belong to no known pod.
fn lanes(run: &Judgement) -> (Vec<Lane<'_>>, Vec<&LostMatch>) {
    let mut lanes: Vec<_> = run
        .pods
        .iter()
        .map(|pod| Lane {
            pod,
            lost: Vec::new(),
        })
        .collect();
    let mut lives: HashMap<&str, Vec<usize>> = HashMap::new();
    for (position, pod) in run.pods.iter().enumerate() {
        lives.entry(&pod.name).or_default().push(position);
    }
    let mut homeless = Vec::new();
    for lost in &run.lost_matches {
        match lost.pod.as_deref().and_then(|pod| lives.get(pod)) {
            Some(lives) => {
                let born = lives.partition_point(|life| run.pods[*life].created_s <= lost.formed_s);
                lanes[lives[born.saturating_sub(1)]].lost.push(lost);
            }
            None => homeless.push(lost),
        }
    }
    (lanes, homeless)
}

/// How much of its grace period the pod had left when it went.
fn spare(pod: &PodReport) -> Option<f64> {
    Some(pod.deadline_s? - pod.gone_s?)
}

/// When the pod was starting, ready and draining.
fn states(pod: &PodReport, run_end: f64) -> [(&'static str, f64, f64); 3] {
    let gone = pod.gone_s.unwrap_or(run_end);
    let stopping = pod.stopping_s.unwrap_or(gone).min(gone);
    let ready = pod.ready_s.unwrap_or(stopping).min(stopping);
    [
        ("starting", pod.created_s, ready),
        ("ready", ready, stopping),
        ("draining", stopping, gone),
    ]
}

/// The pixels that a stretch of time covers, if it is in view.
fn span(x: Scale, from: f64, to: f64) -> Option<(f64, f64)> {
    (from < to && to > x.low && from < x.high).then(|| (x.at(from), x.at(to).max(x.at(from) + 1.0)))
}

impl Lane<'_> {
    fn full(&self, chart: &mut Chart, run_end: f64, height: f64, most: u32) {
        let (pod, x, top) = (self.pod, chart.x, chart.y);
        let (floor, middle) = (top + height - 6.0, top + height / 2.0);
        let y = Scale::linear(0.0, most.into(), (floor, top + 2.0));
        chart.canvas.titled(&self.story(), |canvas| {
            canvas.rect("hover", (0.0, top), (WIDTH, top + height));
            canvas.text("pod", (0.0, middle), &short_name(&pod.name));
            for (state, from, to) in states(pod, run_end) {
                if let Some((left, right)) = span(x, from, to) {
                    let live = self.live(from.max(x.low), to.min(x.high), x, y);
                    canvas.path(&format!("live {state}"), Path::default().area(&live, floor));
                    canvas.rect(
                        &format!("solid {state}"),
                        (left, floor),
                        (right, floor + 3.0),
                    );
                }
            }
            if let Some(deadline) = pod.deadline_s {
                if let Some((left, right)) = pod.gone_s.and_then(|gone| span(x, gone, deadline)) {
                    canvas.line("spare", (left, floor + 1.5), (right, floor + 1.5));
                }
                if (x.low..=x.high).contains(&deadline) {
                    canvas.line(
                        "deadline",
                        (x.at(deadline), top + 3.0),
                        (x.at(deadline), floor + 4.0),
                    );
                }
            }
            let (class, outcome) = self.outcome();
            canvas.text(class, (RIGHT + 14.0, middle), &outcome);
        });
        marks(chart, &self.lost, middle);
        chart.y += height;
    }

    /// The outline of the live matches between two times, with the highest count of each column.
    fn live(&self, from: f64, to: f64, x: Scale, y: Scale) -> Vec<Point> {
        let (live, first) = (&self.pod.live, self.pod.live_from_s as f64);
        let index = |at: f64| ((at - first).floor() + 1.0).clamp(0.0, live.len() as f64) as usize;
        let held = |at: f64| match index(at).checked_sub(1) {
            Some(last) if at < first + live.len() as f64 => live[last],
            _ => 0,
        };
        let stride = ((x.high - x.low) / COLUMNS).ceil().max(1.0) as usize;
        let within = (live[index(from)..index(to)]
            .chunks(stride)
            .zip((index(from)..).step_by(stride)))
        .map(|(column, second)| {
            (
                first + second as f64,
                column.iter().copied().fold(0, u32::max),
            )
        })
        .filter(|(at, _)| *at < to);
        // Or the outline would climb all the way from `from` to the first match.
        let empty_until = (from..to)
            .contains(&(first - 1.0))
            .then_some((first - 1.0, 0));
        // A count is of one instant, so one at the very end may already be without a killed pod.
        ([(from, held(from))]
            .into_iter()
            .chain(empty_until)
            .chain(within)
            .chain([(to, held(to - 1e-6))]))
        .map(|(at, live)| (x.at(at), y.at(live.into())))
        .collect()
    }

    fn outcome(&self) -> (&'static str, String) {
        let pod = self.pod;
        match (pod.lost, pod.stopping_s, pod.gone_s) {
            (1.., ..) => ("note fail", format!("{} lost", count(pod.lost))),
            (_, Some(_), None) => ("tick", "still draining".into()),
            (_, Some(_), _) if pod.exposed == 0 => ("tick", "stopped with no match".into()),
            (_, Some(from), Some(to)) => (
                "tick",
                format!("{} done in {}", count(pod.exposed), seconds(to - from)),
            ),
            (_, None, Some(_)) => ("tick", "exited unasked".into()),
            (_, None, None) => ("tick", counted(pod.matches, "match")),
        }
    }

    fn story(&self) -> String {
        let pod = self.pod;
        let mut story = format!("{}, revision {}", plain(&pod.name), plain(&pod.revision));
        let times = [
            ("ready", pod.ready_s),
            ("told to stop", pod.stopping_s),
            ("gone", pod.gone_s),
            ("grace deadline", pod.deadline_s),
        ];
        for (what, at) in times {
            story.extend(at.map(|at| format!("\n{what} at {}", seconds(at))));
        }
        story.extend(pod.exit_code.map(|code| format!("\nexit code {code}")));
        let (exposed, lost) = (count(pod.exposed), count(pod.lost));
        story
            + &format!(
                "\n{}, {exposed} exposed, {lost} lost",
                counted(pod.matches, "match")
            )
    }
}

/// Keeps the end, which is what tells the pods of a workload apart.
fn short_name(name: &str) -> String {
    let backwards: String = plain(name).chars().rev().collect();
    clip(&backwards, 25).chars().rev().collect()
}

fn marks(chart: &mut Chart, lost: &[&LostMatch], y: f64) {
    let x = chart.x;
    let mut marks: BTreeMap<u32, (&LostMatch, u64)> = BTreeMap::new();
    for lost in lost
        .iter()
        .filter(|lost| (x.low..=x.high).contains(&lost.lost_s))
    {
        marks
            .entry((x.at(lost.lost_s) / MARK_WIDTH) as u32)
            .or_insert((lost, 0))
            .1 += lost.count;
    }
    for (first, matches) in marks.into_values() {
        let title = format!(
            "{} lost at {}: {}",
            counted(matches, "match"),
            seconds(first.lost_s),
            first.cause
        );
        chart.canvas.titled(&title, |canvas| {
            let mut cross = Path::default();
            cross.cross((x.at(first.lost_s), y), 4.5);
            canvas.path("loss under", &cross);
            canvas.path("loss", &cross);
        });
    }
}

fn thin(chart: &mut Chart, lanes: &[Lane], run_end: f64) {
    let (x, top) = (chart.x, chart.y);
    let height = (360.0 / lanes.len() as f64).min(6.0);
    let stride = lanes.len().div_ceil(THIN_LANES);
    let thickness = if height > 2.5 {
        height - 1.0
    } else {
        height * stride as f64
    };
    let mut paths: BTreeMap<&str, Path> = BTreeMap::new();
    let mut losses = BTreeMap::new();
    for (position, lane) in lanes.iter().enumerate() {
        let y = top + position as f64 * height;
        for lost in lane
            .lost
            .iter()
            .filter(|lost| (x.low..=x.high).contains(&lost.lost_s))
        {
            let at = (x.at(lost.lost_s), y + height / 2.0);
            losses.insert(((at.0 / 6.0) as u32, (at.1 / 6.0) as u32), at);
        }
        if position % stride != 0 {
            continue;
        }
        let unused = lane
            .pod
            .gone_s
            .zip(lane.pod.deadline_s)
            .map(|(gone, deadline)| ("unused", gone, deadline));
        for (state, from, to) in states(lane.pod, run_end).into_iter().chain(unused) {
            if let Some((left, right)) = span(x, from, to) {
                paths
                    .entry(state)
                    .or_default()
                    .rect((left, y), (right, y + thickness));
            }
        }
    }
    for (state, path) in &paths {
        chart.canvas.path(&format!("thin {state}"), path);
    }
    let mut crosses = Path::default();
    for at in losses.into_values() {
        crosses.cross(at, 2.5);
    }
    chart.canvas.path("loss small", &crosses);
    chart.y += height * lanes.len() as f64;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_is_empty_until_its_first_match() {
        let pod = PodReport {
            live: vec![2, 0],
            live_from_s: 6,
            ..PodReport::default()
        };
        let (pod, lost) = (&pod, Vec::new());
        let same = Scale::linear(0.0, 8.0, (0.0, 8.0));
        let outline = Lane { pod, lost }.live(0.0, 8.0, same, same);
        assert_eq!(outline[..3], [(0.0, 0.0), (5.0, 0.0), (6.0, 2.0)]);
    }
}
