//! The least change of each kind that would have met the load, found by playing it again.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::play::{Mode, Results, play, settled};
use super::setup::InitialFleet;
use super::{Log, Setup};
use crate::history::{Floor, ForecastSummary, Headroom, PreWarm, Time};

/// In percent. A target of a twentieth keeps so many pods idle that a floor is the better advice.
const MOST_HEADROOM: u32 = 1900;

pub fn summary(setup: &Setup, results: &Results) -> ForecastSummary {
    let mut base = setup.start.clone();
    let places = (setup.rooms * u64::from(setup.scenario.rules.seats)) as f64;
    let maximum_too_low = (base.autoscaler.as_mut())
        .is_some_and(|autoscaler| autoscaler.lift_maximum(setup.pods_needed));
    let first_wait = results
        .summary
        .first_wait_s
        .map(|at| Time::ZERO + Duration::from_secs_f64(at));
    let (floor, headroom, pre_warm) = std::thread::scope(|scope| {
        let headroom = scope.spawn(|| first_wait.and_then(|_| headroom(setup, &base)));
        let pre_warm = scope.spawn(|| pre_warm(setup, &base, first_wait?));
        let floor = floor(setup, &base);
        (
            floor,
            headroom.join().expect("a trial does not panic"),
            pre_warm.join().expect("a trial does not panic"),
        )
    });
    ForecastSummary {
        ceiling: places as u64,
        ceiling_is_at_least: setup.at_least,
        window: setup.window.clone(),
        startup_s: setup.startup.as_secs_f64(),
        pods_needed: setup.pods_needed,
        maximum_too_low,
        floor,
        headroom,
        pre_warm,
        ..results.summary.clone()
    }
}

/// The pod-hours of a trial in which nobody waits.
fn pod_hours_without_waits(setup: &Setup, initial: InitialFleet) -> Option<f64> {
    let summary = play(setup, initial, Mode::Trial, &mut Log(None))
        .ok()?
        .summary;
    summary.first_wait_s.is_none().then_some(summary.pod_hours)
}

/// The least value of `range` for which `trial` gives something, given that more never hurts.
fn least<T>(range: RangeInclusive<u32>, trial: impl Fn(u32) -> Option<T>) -> Option<(u32, T)> {
    let (mut low, mut high) = range.into_inner();
    let mut best = None;
    while low <= high {
        let middle = low + (high - low) / 2;
        match trial(middle) {
            Some(result) if middle == low => return Some((middle, result)),
            Some(result) => (best, high) = (Some((middle, result)), middle - 1),
            None => low = middle + 1,
        }
    }
    best
}

fn floor(setup: &Setup, base: &InitialFleet) -> Option<Floor> {
    // A rollout or a kill takes pods out of service, so the peak's own count may not do.
    let (pods, pod_hours) = least(1..=setup.pods_needed * 2 + 1, |pods| {
        let mut initial = base.clone();
        let keeps_start = initial.autoscaler.is_some() && setup.curve.is_some();
        initial.replicas = if keeps_start {
            initial.replicas.max(pods)
        } else {
            pods
        };
        if let Some(autoscaler) = &mut initial.autoscaler {
            autoscaler.set_floor(pods);
        }
        pod_hours_without_waits(setup, initial)
    })?;
    Some(Floor { pods, pod_hours })
}

fn headroom(setup: &Setup, base: &InitialFleet) -> Option<Headroom> {
    let trial = |percent| {
        let mut initial = base.clone();
        let setting = initial.autoscaler.as_mut()?.add_headroom(percent)?;
        Some((
            setting,
            pod_hours_without_waits(setup, settled(setup, initial).ok()?)?,
        ))
    };
    // Trials with much headroom run many pods, so the bracket is found from below.
    let (mut low, mut high) = (0, 25);
    while high < MOST_HEADROOM && trial(high).is_none() {
        (low, high) = (high + 1, (high * 2).min(MOST_HEADROOM));
    }
    let (percent, (setting, pod_hours)) = least(low..=high, trial)?;
    Some(Headroom {
        percent,
        setting,
        pod_hours,
    })
}

fn pre_warm(setup: &Setup, base: &InitialFleet, first_wait: Time) -> Option<PreWarm> {
    let autoscaler = base.autoscaler.as_ref()?;
    let from = |lead_s: u32| first_wait - Duration::from_secs(lead_s.into());
    let trial = |pods, lead_s| {
        let mut initial = base.clone();
        let autoscaler = initial.autoscaler.as_mut()?;
        autoscaler.lift_maximum(pods);
        autoscaler.pre_warm = Some((from(lead_s), pods));
        pod_hours_without_waits(setup, initial)
    };
    let longest = first_wait.seconds().ceil() as u32;
    // An HPA stops within its tolerance of a floor, and a rollout takes a quarter out of service.
    let counts = [100, 112, 150].map(|percent| (setup.pods_needed * percent).div_ceil(100));
    let pods = counts
        .into_iter()
        .find(|&pods| trial(pods, longest).is_some())?;
    let (lead_s, _) = least(0..=longest, |lead_s| trial(pods, lead_s))?;
    let date = autoscaler
        .date_at(from(lead_s))
        .strftime("%Y-%m-%dT%H:%M:%SZ");
    Some(PreWarm {
        pods,
        lead_s: lead_s.into(),
        from: setup.dated.then(|| date.to_string()),
    })
}
