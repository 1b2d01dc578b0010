//! The page of a run or a forecast.

use std::cmp::Reverse;

use askama::Template;

use super::chart::{Chart, Panel, Series, Style};
use super::svg::Canvas;
use super::table::{Cell, Table};
use super::timeline::{self, Timeline};
use super::{Frame, Tile};
use crate::history::Latencies;
use crate::report::digest::{self, CauseGroup, Check, Headline, Mark, pod_name};
use crate::text::{clip, count, counted, millis, or_dash, percent, plain, seconds};
use crate::verdict::{Judgement, Summary, Tally, Verdict};

#[derive(Template)]
#[template(path = "run.html")]
struct Page {
    frame: Frame,
    advice: Vec<Advice>,
    timelines: Vec<Timeline>,
    has_pods: bool,
    steps: Table,
    proof: Table,
    not_tested: Vec<String>,
    unanswered: Option<String>,
    packet_loss: Option<String>,
    expectations: Table,
    forecast: Table,
    distribution: Option<String>,
    latencies: Table,
    generator: Option<String>,
    checks: Table,
    traffic: Option<String>,
    disconnects: Table,
    /// Long lists, folded away.
    lists: Vec<(&'static str, Table)>,
}

/// A cause or a finding, with what to change.
struct Advice {
    mark: Mark,
    title: String,
    kind: String,
    pods: String,
    what: String,
    fix: String,
    /// Titled excerpts, folded away.
    evidence: Vec<(String, String)>,
}

pub fn page(run: &Judgement) -> String {
    let page = Page {
        frame: Frame::new(run, Headline::of(run), tiles(run)),
        advice: advice(run),
        timelines: timeline::all(run),
        has_pods: !run.pods.is_empty(),
        steps: steps(run),
        forecast: Table::new(
            ["Figure", "Result"],
            run.forecast
                .iter()
                .flat_map(crate::report::forecast_summary::figures),
            |(label, figure)| [Cell::name(label), Cell::text(figure)],
        ),
        proof: checks("Claim", digest::claims(run)),
        not_tested: run.not_tested.iter().map(|gap| plain(gap)).collect(),
        unanswered: digest::unanswered(run),
        packet_loss: run.packet_loss_percent.map(crate::text::percent),
        expectations: checks("Expectation", digest::expectations(run)),
        distribution: distribution(&run.rtt),
        latencies: latencies(run),
        generator: digest::generator(run),
        checks: bot_checks(run),
        traffic: digest::traffic(run),
        disconnects: disconnects(run),
        lists: lists(run),
    };
    page.render().expect("writing to memory cannot fail")
}

fn checks(noun: &'static str, checks: Vec<Check>) -> Table {
    Table::new(["", noun, "Result"], checks, |check| {
        [
            Cell::mark(check.mark),
            Cell::name(check.name),
            Cell::text(check.detail),
        ]
    })
}

fn tiles(run: &Judgement) -> Vec<Tile> {
    let matches = &run.matches;
    let unknown = match matches.unknown {
        0 => String::new(),
        unknown => format!(", {} unknown", count(unknown)),
    };
    let mut tiles = vec![
        Tile::new(
            "Matches lost",
            count(matches.lost),
            format!("of {}{unknown}", count(matches.total)),
        )
        .harm(matches.lost > 0),
        Tile::new(
            "Matches exposed",
            digest::exposed(run),
            "live on a pod on its way out",
        ),
        Tile::new(
            "Players",
            count(run.players.peak),
            digest::input_rate(run).map_or("at the peak".into(), |rate| rate + " each"),
        ),
    ];
    let missed = |name: &str| {
        (run.expectations.iter())
            .any(|checked| checked.name == name && checked.verdict == Verdict::Fail)
    };
    let beside = match run.generator.saturated {
        true => "generator saturated".to_owned(),
        false => format!("p50 {}", or_dash(run.rtt_ms.p50, millis)),
    };
    tiles.extend(
        (run.rtt_ms.p99)
            .map(|p99| Tile::new("RTT p99", millis(p99), beside).harm(missed("rtt_p99"))),
    );
    let disconnects = counted(
        run.disconnects.iter().map(|tally| tally.count).sum(),
        "disconnect",
    );
    tiles
        .extend(run.uptime_percent.map(|uptime| {
            Tile::new("Uptime", percent(uptime), disconnects).harm(missed("uptime"))
        }));
    let longest = run
        .steps
        .iter()
        .filter_map(|step| step.longest_drain_s)
        .reduce(f64::max);
    let margin = run
        .steps
        .iter()
        .filter_map(|step| step.grace_margin_s)
        .reduce(f64::min);
    tiles
        .extend(longest.map(|longest| Tile::new("Longest drain", seconds(longest), spare(margin))));
    tiles
}

fn spare(margin: Option<f64>) -> String {
    margin.map_or(String::new(), |margin| {
        format!("{} of grace left", seconds(margin.max(0.0)))
    })
}

fn advice(run: &Judgement) -> Vec<Advice> {
    let lines = |lines: &[String]| {
        lines
            .iter()
            .take(40)
            .map(|line| plain(line) + "\n")
            .collect::<String>()
    };
    let losses = CauseGroup::all(run).into_iter().map(|group| {
        let worst = group.worst();
        let log = (group.losses.iter().find(|loss| !loss.log_tail.is_empty())).map(|loss| {
            (
                format!("End of the log of {}", pod_name(&loss.pod)),
                lines(&loss.log_tail),
            )
        });
        let frames = (run
            .lost_matches
            .iter()
            .find(|lost| lost.cause == group.cause && !lost.last_frames.is_empty()))
        .map(|lost| {
            (
                format!("Last frames of match {}", plain(&lost.id)),
                lines(&lost.last_frames),
            )
        });
        Advice {
            mark: Mark::Fail,
            title: format!("{} lost", counted(group.matches, "match")),
            kind: group.cause.to_string(),
            pods: group.pods(6),
            what: plain(&worst.what),
            fix: plain(&worst.fix),
            evidence: log.into_iter().chain(frames).collect(),
        }
    });
    let findings = digest::findings(run)
        .into_iter()
        .map(|(finding, what)| Advice {
            mark: finding.into(),
            title: if finding.fails { "Failure" } else { "Warning" }.into(),
            kind: finding.kind.to_string(),
            pods: String::new(),
            what,
            fix: plain(&finding.fix),
            evidence: Vec::new(),
        });
    losses.chain(findings).collect()
}

fn steps(run: &Judgement) -> Table {
    let rtt = |rtt: &Summary| {
        Cell::figure(or_dash(rtt.p99, millis)).note(
            rtt.p50
                .map_or(String::new(), |p50| format!("p50 {}", millis(p50))),
        )
    };
    let columns = [
        "",
        "Step",
        "Took",
        "Exposed",
        "Lost",
        "Longest drain",
        "RTT p99 before",
        "during",
        "after",
    ];
    Table::new(
        columns,
        digest::steps(run).into_iter().zip(&run.steps),
        |(check, step)| {
            [
                Cell::mark(check.mark),
                Cell::text(check.name).note(check.detail),
                Cell::figure(or_dash(step.ended_s, |end| seconds(end - step.started_s)))
                    .note(format!("from {}", seconds(step.started_s))),
                Cell::figure(count(step.exposed)),
                Cell::harm(step.lost),
                Cell::figure(or_dash(step.longest_drain_s, seconds))
                    .note(spare(step.grace_margin_s)),
                rtt(&step.rtt_before_ms),
                rtt(&step.rtt_during_ms),
                rtt(&step.rtt_after_ms),
            ]
        },
    )
}

/// RTT by percentile, with each further nine given the same width.
fn distribution(rtt: &Latencies) -> Option<String> {
    let nines = (rtt.count().max(10) as f64).log10().ceil().min(6.0);
    let values = (0..=240)
        .map(|step| f64::from(step) / 240.0 * nines)
        .map(|at| (at, rtt.quantile(1.0 - 10f64.powf(-at))));
    let mut chart = Chart::new(0.0, nines);
    chart.y = 10.0;
    chart.panel(Panel {
        title: "RTT by percentile",
        height: 150.0,
        show: millis,
        latency: true,
        limits: Vec::new(),
        series: vec![Series {
            name: "whole run",
            class: "ready",
            style: Style::Area,
            values: values.collect(),
        }],
    })?;
    let names = [
        "min", "p90", "p99", "p99.9", "p99.99", "p99.999", "p99.9999",
    ];
    let mut ticks: Vec<_> = (0..=nines as usize)
        .map(|at| (at as f64, names[at].to_owned()))
        .collect();
    ticks.push((2f64.log10(), "p50".into()));
    Some(chart.finish(Canvas::default(), 10.0, &ticks, "RTT by percentile"))
}

fn latencies(run: &Judgement) -> Table {
    let all = [
        ("RTT", &run.rtt_ms),
        ("Time to match", &run.time_to_match_ms),
        ("Allocation", &run.allocation_ms),
        ("Connect", &run.connect_ms),
        ("Message gap", &run.message_gap_ms),
        ("HTTP", &run.http_ms),
        ("Reconnect gap", &run.reconnects.gap_ms),
        ("Generator lag", &run.generator.lag_ms),
    ];
    let measured = all.into_iter().filter(|(_, summary)| summary.count > 0);
    let named = run
        .measures
        .iter()
        .map(|(name, of)| (Cell::name(plain(name)), of));
    Table::new(
        ["", "Samples", "Mean", "p50", "p95", "p99", "Max"],
        measured
            .map(|(name, of)| (Cell::text(name), of))
            .chain(named),
        |(name, of)| {
            let [mean, p50, p95, p99, max] = [of.mean, of.p50, of.p95, of.p99, of.max]
                .map(|ms| Cell::figure(or_dash(ms, millis)));
            [
                name,
                Cell::figure(count(of.count)),
                mean,
                p50,
                p95,
                p99,
                max,
            ]
        },
    )
}

fn bot_checks(run: &Judgement) -> Table {
    Table::new(
        ["Check", "Passed", "Failed", "Share that passed"],
        &run.checks,
        |(name, of)| {
            [
                Cell::name(plain(name)),
                Cell::figure(count(of.passed)),
                Cell::harm(of.failed),
                Cell::figure(or_dash(of.passed_percent(), percent)),
            ]
        },
    )
}

fn disconnects(run: &Judgement) -> Table {
    let in_match = run.disconnects.iter().map(|tally| ("in a match", tally));
    let before = run.refusals.iter().map(|tally| ("before a match", tally));
    Table::new(
        ["What players saw", "When", "Times"],
        in_match.chain(before),
        |(when, tally): (_, &Tally)| {
            [
                Cell::text(brief(&tally.what)),
                Cell::text(when),
                Cell::figure(count(tally.count)),
            ]
        },
    )
}

/// A close reason has 123 bytes at most.
fn brief(text: &str) -> String {
    clip(&plain(text), 160)
}

fn lists(run: &Judgement) -> Vec<(&'static str, Table)> {
    let time = |at| Cell::figure(or_dash(at, seconds));
    let lost = Table::new(
        [
            "Match",
            "Pod",
            "Cause",
            "Formed",
            "Lost",
            "What a player saw",
        ],
        &run.lost_matches,
        |lost| {
            let cohort = if lost.count > 1 {
                counted(lost.count, "match")
            } else {
                String::new()
            };
            [
                Cell::name(clip(&plain(&lost.id), 40)).note(cohort),
                Cell::name(brief(&pod_name(&lost.pod))),
                Cell::name(lost.cause.to_string()),
                time(Some(lost.formed_s)),
                time(Some(lost.lost_s)),
                Cell::text(brief(&lost.seen)),
            ]
        },
    );
    let mut pods: Vec<_> = run.pods.iter().collect();
    pods.sort_by_key(|pod| Reverse(pod.lost));
    let columns = [
        "Pod",
        "Revision",
        "Ready",
        "Told to stop",
        "Gone",
        "Deadline",
        "Exit code",
        "Matches",
        "Exposed",
        "Lost",
    ];
    let pods = Table::new(columns, pods, |pod| {
        [
            Cell::name(brief(&pod.name)).note(brief(pod.node.as_deref().unwrap_or(""))),
            Cell::name(brief(&pod.revision)),
            time(pod.ready_s),
            time(pod.stopping_s),
            time(pod.gone_s),
            time(pod.deadline_s),
            Cell::figure(or_dash(pod.exit_code, |code| code.to_string())),
            Cell::figure(count(pod.matches)),
            Cell::figure(count(pod.exposed)),
            Cell::harm(pod.lost),
        ]
    });
    let decisions = Table::new(
        ["At", "Replicas", "Reaction", "Why"],
        &run.decisions,
        |decision| {
            [
                time(Some(decision.at_s)),
                Cell::figure(format!("{} → {}", decision.from, decision.to)),
                time(decision.reaction_s),
                Cell::text(plain(&decision.reason)),
            ]
        },
    );
    let mut lists = vec![
        ("Lost matches", lost),
        ("Pods", pods),
        ("Autoscaler decisions", decisions),
    ];
    lists.retain(|(_, table)| !table.is_empty());
    lists
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::fixture;

    #[test]
    fn the_verdict_and_the_fix_come_before_the_picture() {
        let html = page(&fixture::failure());
        let body = &html[html.find("<body").unwrap()..];
        let order = [
            "FAIL",
            "3 of 2,410 matches lost",
            "Raise the grace",
            "<svg",
            "2 matches lost at 18 s",
            "Scenario",
        ];
        assert!(order.map(|text| body.find(text).expect(text)).is_sorted());
    }

    #[test]
    fn server_text_stays_text() {
        let html = page(&fixture::failure());
        assert!(html.contains("alert(1)") && !html.contains("<script>alert"));
        assert!(!html.contains('\x1b'));
    }

    #[test]
    fn the_bots_own_figures_are_on_the_page_as_text() {
        let html = page(&fixture::pass());
        for text in ["POST /login", "legal", "Message gap", "2.5 MB in"] {
            assert!(html.contains(text), "{text}");
        }
        assert!(!html.contains("<move>"));
    }

    #[test]
    fn a_run_with_nothing_in_it_has_a_page() {
        let html = page(&Judgement::default());
        assert!(html.contains("INCONCLUSIVE") && !html.contains("NaN"));
    }

    #[test]
    fn six_hours_of_200_pods_stay_under_two_megabytes_and_keep_a_spike_of_one_second() {
        let mut run = fixture::soak(200, 6 * 3600, 5);
        run.timeline[12_345].rtt_ms.p99 = Some(4321.0);
        let html = page(&run);
        assert!(html.len() < 2_000_000, "{} bytes", html.len());
        assert!(html.contains("RTT p99 4.32 s") && html.contains("Close-up of step"));
    }
}
