//! What a forecast takes from a scenario, checked before anything is played.

use std::time::Duration;

use super::Error;
use super::curve::{self, Curve, Start};
use crate::capacity::scaling::autoscaler::Autoscaler;
use crate::history::{CurveWindow, Time};
use crate::scenario::{self, Action, Gauges, Local, Scenario};
use crate::yaml::{printable, whole};

pub const MOST_PODS: u32 = crate::scenario::Local::MAX_SIMULATED;
/// Ticks are made as short as these two allow: so many in all, and so many times pods.
const TICKS: f64 = 5_000.0;
const POD_TICKS: f64 = 10e6;
const TICK_S: (f64, f64) = (0.05, 5.0);
/// Past this, a forecast would take minutes.
const MOST_POD_TICKS: f64 = 400e6;
/// About how many records of live matches a history holds.
const LANE_RECORDS: f64 = 100_000.0;

pub struct Setup<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) local: &'a Local,
    pub(super) curve: Option<Curve>,
    pub(super) window: Option<CurveWindow>,
    pub(super) start: InitialFleet,
    /// Whether the autoscaler's calendar stands for a date that the user gave.
    pub(super) dated: bool,
    /// The matches that one pod holds.
    pub(super) rooms: u64,
    /// Whether the search that found that ended before the pod broke.
    pub(super) at_least: bool,
    /// The cores that one player takes.
    pub(super) cpu: Option<f64>,
    pub(super) startup: Duration,
    pub(super) packed: bool,
    pub(super) spares_busy: bool,
    pub(super) pods_needed: u32,
    pub(super) tick: Duration,
    pub(super) ticks_a_match: u32,
    /// How often each pod's matches are recorded.
    pub(super) lane_period: Duration,
}

/// The fleet at time zero.
#[derive(Clone)]
pub struct InitialFleet {
    pub replicas: u32,
    pub autoscaler: Option<Autoscaler>,
}

impl<'a> Setup<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Result<Self, Error> {
        let local = scenario.local().ok_or(
            "a forecast needs `fleet.local`; give it your manifests in `fleet.local.manifests`",
        )?;
        let faulty = |step: &scenario::Step| matches!(&step.action, Action::Disrupt(scenario::Disruption::Rollout(new)) if new.fault.is_some());
        if local.fault.is_some() || scenario.steps.iter().any(faulty) {
            return Err("a forecast takes the server to be sound; try a `fault` with `run`".into());
        }
        let mut curve = read_curve(scenario)?;
        let window = curve.as_mut().map(|curve| curve.cut(&scenario.forecast));
        let window = window.transpose()?.flatten();
        let (autoscaler, dated) = autoscaler(scenario, curve.as_ref())?;
        let (options, seats) = (&scenario.forecast, u64::from(scenario.rules.seats));
        let (ceiling, at_least) = ceiling(scenario, local)?;
        let rooms = ceiling / seats;
        if rooms == 0 {
            return Err(format!(
                "a pod that holds {ceiling} players has no room for a match of {seats}"
            )
            .into());
        }
        let length = scenario.rules.length.0;
        let loads = scenario.steps.iter().filter_map(|step| match step.action {
            Action::Load { to, .. } => Some(to),
            _ => None,
        });
        let stay = if scenario.load.arrivals > 0.0 {
            length.as_secs_f64()
        } else {
            1.0
        };
        let peak = curve.as_ref().map_or(
            loads.fold(scenario.first_load(), f64::max) * stay,
            Curve::peak,
        );
        let pods_needed = ((peak / seats as f64).floor() / rooms as f64)
            .ceil()
            .max(1.0);
        if pods_needed > MOST_PODS.into() {
            return Err(format!(
                "the peak fills {pods_needed:.0} pods, past the limit of {MOST_PODS}; forecast one region, or a share with `forecast.multiply`"
            )
            .into());
        }

        let spans = scenario.steps.iter().map(|step| match step.action {
            Action::Hold(span) | Action::Load { over: span, .. } => span.0,
            Action::Run(_) => Duration::ZERO,
            Action::Disrupt(_) => length * 4,
        });
        let asked = curve
            .as_ref()
            .map_or(scenario.load.ramp.0, |curve| curve.end().since(Time::ZERO));
        let span_s = (spans.sum::<Duration>() + asked + length).as_secs_f64();
        let pods = pods_needed.max(local.replicas.into());
        let wanted_s = (span_s / TICKS)
            .max(span_s * pods / POD_TICKS)
            .clamp(TICK_S.0, TICK_S.1);
        let ticks_a_match = (length.as_secs_f64() / wanted_s).ceil() as u32;
        let tick = Duration::from_micros(length.as_micros() as u64 / u64::from(ticks_a_match));
        let most_s = MOST_POD_TICKS / pods.max(1000.0) * tick.as_secs_f64();
        if span_s > most_s {
            return Err(format!(
                "{:.0} hours is past the limit of {:.0} for {pods} pods; shorten `forecast.length` or the steps",
                (span_s / 3600.0).ceil(),
                (most_s / 3600.0).floor()
            )
            .into());
        }
        Ok(Self {
            scenario,
            local,
            curve,
            window,
            start: InitialFleet {
                replicas: local.replicas,
                autoscaler,
            },
            dated,
            rooms,
            at_least,
            cpu: options.cpu.map(|cores| cores / ceiling as f64),
            startup: options.startup.map_or(
                local.startup_delay.0 + local.readiness.initial_delay.0,
                |span| span.0,
            ),
            packed: scenario.manifests.is_packed(),
            spares_busy: scenario.manifests.spares_busy_servers(),
            pods_needed: pods_needed as u32,
            tick,
            ticks_a_match,
            lane_period: Duration::from_secs_f64((span_s * pods / LANE_RECORDS).max(1.0)),
        })
    }

    /// Time zero, if there is no curve.
    pub(super) fn curve_end(&self) -> Time {
        self.curve.as_ref().map_or(Time::ZERO, Curve::end)
    }
}

fn read_curve(scenario: &Scenario) -> Result<Option<Curve>, Error> {
    let Some(path) = &scenario.forecast.curve else {
        return Ok(None);
    };
    let refuse = |text: String| printable(&scenario.secrets.scrub(&text));
    let text = (scenario.read(path, curve::MOST_BYTES))
        .map_err(|why| refuse(format!("cannot read the curve {path}: {why}")))?;
    let curve = Curve::read(&text, &scenario.forecast).map_err(|(line, why)| match line {
        Some(line) => refuse(format!("{path}:{line}: {why}")),
        None => refuse(format!("{path}: {why}")),
    })?;
    Ok(Some(curve))
}

fn autoscaler(
    scenario: &Scenario,
    curve: Option<&Curve>,
) -> Result<(Option<Autoscaler>, bool), Error> {
    let (start, given) = (curve.map(|curve| curve.start), scenario.autoscaling.date);
    let of_curve = match start {
        Some(Start::At(date)) => Some(date),
        _ => None,
    };
    let Some(autoscaler) =
        Autoscaler::new(scenario, of_curve.unwrap_or_else(jiff::Timestamp::now))?
    else {
        return Ok((None, false));
    };
    let gauges = &scenario.autoscaling.gauges;
    // A simulated pod has no labels to select by. Nor has a reference server.
    let is_unknown = |(name, selection): &(&str, String)| {
        gauges
            .get(selection)
            .or(Gauges::default().get(name))
            .is_none()
    };
    if let Some((_, metric)) = autoscaler.metrics().find(is_unknown) {
        let key = if metric.contains('{') {
            format!("'{metric}'")
        } else {
            metric.clone()
        };
        let advice =
            format!("say what it counts under `autoscaler.gauges`, as in {{{key}: players}}");
        return Err(printable(&format!("the autoscaler reads `{metric}`; {advice}")).into());
    }
    if autoscaler.reads_cpu() && scenario.forecast.cpu.is_none() {
        return Err("the autoscaler reads CPU; set `forecast.cpu` to the cores that a pod uses at its ceiling".into());
    }
    if autoscaler.calls_out() {
        return Err(
            "a Webhook or Wasm policy is your own code, which a forecast does not call; use `run`"
                .into(),
        );
    }
    if autoscaler.has_calendar() && start == Some(Start::Unclear) && given.is_none() {
        return Err("the curve's dates may have the day or the month first, and a schedule depends on which; \
                    set `forecast.time_format`, as in \"%d/%m/%Y %H:%M\"".into());
    }
    Ok((Some(autoscaler), given.or(of_curve).is_some()))
}

/// The players that one pod holds, and whether that is only a lower bound.
fn ceiling(scenario: &Scenario, local: &Local) -> Result<(u64, bool), Error> {
    let measured = |given: &str| {
        if !given.contains(|c: char| c.is_alphabetic() || c == '/') || whole(given).is_ok() {
            let players = whole(given).map_err(|error| error.to_string())?;
            return Ok((
                u64::try_from(players).or(Err("it cannot be negative"))?,
                false,
            ));
        }
        let path = if given.ends_with(".json") {
            given.to_owned()
        } else {
            format!("{given}/report.json")
        };
        let text = scenario
            .read(&path, 64 << 20)
            .map_err(|why| format!("cannot read {path}: {why}"))?;
        let report: serde_json::Value =
            serde_json::from_str(&text).map_err(|why| format!("{path}: {why}"))?;
        let figure = |key, at_least| Some((report["ceiling"][key].as_u64()?, at_least));
        let found = figure("players", false).or(figure("at_least", true));
        found.ok_or(format!("{path} names no load that a pod held"))
    };
    let given = scenario
        .forecast
        .ceiling
        .as_ref()
        .map(|given| measured(&given.0))
        .transpose();
    let given = given.map_err(|why| printable(&format!("forecast.ceiling: {why}")))?;
    let exact = |players: Option<u32>| Some((u64::from(players?), false));
    let bounds = [
        given.or(exact(local.capacity)),
        exact(scenario.manifests.places),
    ];
    let missing = "set `forecast.ceiling` to the players that one pod holds, or to the folder of a `ceiling` run";
    let (players, at_least) = bounds.into_iter().flatten().min().ok_or(missing)?;
    Ok((players.min(u32::MAX.into()), at_least))
}
