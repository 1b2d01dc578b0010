//! What a forecast adds to the figures of a report.

use crate::history::ForecastSummary;
use crate::text::{count, counted, number, plain, seconds};

pub fn figures(summary: &ForecastSummary) -> Vec<(&'static str, String)> {
    let pods = |pods: u32| counted(pods.into(), "pod");
    let hours = |hours: f64| format!("{} pod-hours", number(hours));
    let (ceiling, startup) = (count(summary.ceiling), seconds(summary.startup_s));
    let bound = if summary.ceiling_is_at_least {
        "at least "
    } else {
        ""
    };
    let mut figures = vec![
        (
            "Simulated",
            format!("with sound pods that hold {bound}{ceiling} players and start in {startup}"),
        ),
        (
            "Pods",
            format!(
                "{} at the peak; {}",
                count(summary.peak_pods),
                hours(summary.pod_hours)
            ),
        ),
    ];
    if let Some(window) = &summary.window {
        let (length, rows) = (seconds(window.length_s), counted(window.rows, "row"));
        let mut played = format!(
            "{length} of the curve from {}, with {rows}",
            plain(&window.from)
        );
        if window.around_peak {
            played += "; its peak is there, and `forecast.from` picks another part";
        }
        figures.push(("Played", played));
    }
    let floor = (summary.floor.as_ref())
        .map(|floor| format!("{} ({})", pods(floor.pods), hours(floor.pod_hours)));
    let Some(first) = summary.first_wait_s else {
        figures.push(("Waiting", "nobody waited for a pod".into()));
        figures.extend(floor.map(|floor| {
            (
                "Floor",
                format!("the least with which nobody waits is {floor}"),
            )
        }));
        return figures;
    };
    let waiting = format!(
        "up to {} players at once, from {} in; {} player-minutes in all; turned away {}",
        count(summary.peak_waiting),
        seconds(first),
        number(summary.waiting_player_s / 60.0),
        counted(summary.turned_away, "time"),
    );
    figures.push(("Waiting", waiting));
    if summary.maximum_too_low {
        figures.push((
            "Maximum",
            format!(
                "too low: the peak fills {}. Raise it first",
                pods(summary.pods_needed)
            ),
        ));
    }
    let headroom = summary.headroom.as_ref().map(|more| {
        format!(
            "{}% more, which is {} ({})",
            more.percent,
            plain(&more.setting),
            hours(more.pod_hours)
        )
    });
    let pre_warm = summary.pre_warm.as_ref().map(|warm| {
        let from = warm
            .from
            .as_ref()
            .map_or(String::new(), |from| format!(", at {}", plain(from)));
        format!(
            "{}, {} before the first wait{from}",
            pods(warm.pods),
            seconds(warm.lead_s)
        )
    });
    for (label, remedy) in [
        ("Floor", floor),
        ("Headroom", headroom),
        ("Pre-warm", pre_warm),
    ] {
        figures.push((
            label,
            remedy.map_or("would not meet the load by itself".into(), |remedy| {
                format!("nobody waits with {remedy}")
            }),
        ));
    }
    figures
}
