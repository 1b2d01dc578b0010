//! Finds the matches that stopping pods ended early, with results that look ordinary.
//!
//! A server that forces its matches does so a fixed time after it is told to stop, whatever their
//! ages. So the pods of a step are laid over one another at their stops, and each window of time is
//! tested: did more matches end in it than the lengths of undisturbed matches allow? Pod names only
//! narrow down which matches are at risk.

mod last_results;

use std::collections::BTreeSet;
use std::time::Duration;

use super::chance::{CERTAIN, surprise};
use crate::history::Time;
use crate::verdict::evidence::{ContainerId, Evidence, INSTANT, Lengths, ROUTING_LAG};

/// A surprise past this, which allows for the windows tried, leaves the endings in doubt.
const SUSPECT: f64 = 1.5;
/// The narrowest window. Each next one is four times as wide.
const NARROWEST_S: f64 = 0.25;
/// No width is tried at more than this many places.
const MOST_WINDOWS: f64 = 1000.0;
/// Past this many matches at risk, an even sample of them decides which window was forced.
const MOST_AT_RISK: usize = 8000;
/// With fewer undisturbed matches of the stopped version, those of other versions are used too.
const ENOUGH_OF_A_VERSION: usize = 8;
/// The last results of a drain are in doubt past this surprise: chance gives it once in 50.
const SUSPECT_LAST: f64 = 3.9;
/// In a wider window than this, a run of forfeits looks like force, so it must be twice as surprising.
const WIDE_S: f64 = 1.0;

#[derive(Default)]
pub struct Endings {
    /// Positions in `Evidence::disturbed`.
    pub forced: BTreeSet<usize>,
    /// How many results look forced, and may yet be chance.
    pub suspect: usize,
    /// The undisturbed matches that they were set against.
    pub compared_with: usize,
}

/// One match under one stop. Times are seconds since that stop.
#[derive(Clone, Copy)]
struct AtRisk {
    position: usize,
    began: f64,
    ended: f64,
}

/// How long matches last when nothing disturbs them.
struct Usual {
    lengths: Lengths,
    declared: f64,
    same_version: bool,
}

impl Usual {
    fn of(evidence: &Evidence, version: &str) -> Self {
        let undisturbed = evidence.completed.iter().filter(|game| !game.disturbed);
        let own = undisturbed
            .clone()
            .filter(|game| evidence.version_of(game) == Some(version));
        let (own, all): (Lengths, Lengths) = (own.collect(), undisturbed.collect());
        let same_version = own.count() >= ENOUGH_OF_A_VERSION.min(all.count());
        let lengths = if same_version { own } else { all };
        Self {
            lengths,
            declared: evidence.plan.length.as_secs_f64(),
            same_version,
        }
    }

    /// The chance that a match of age `from` ends by age `to`. None if it is about due by then, since
    /// such an end says nothing: lengths drift with load.
    fn chance(&self, from: f64, to: f64) -> Option<f64> {
        let shorter = |age: f64| {
            self.lengths
                .shorter_than(Duration::from_secs_f64(age.max(0.0)))
        };
        let slack = (0.1 + 0.01 * to).max((to - from).min(2.0) / 2.0);
        let over = shorter(from - slack);
        let alive = self.lengths.count() - over;
        let due = to >= 0.9 * self.declared
            || 2 * (shorter(1.1 * to + 0.2) - over) > alive
            || (alive == 0 && over > 0);
        (!due).then(|| (shorter(to + slack) - over + 1) as f64 / (alive + 2) as f64)
    }
}

/// What happened from `from` to `to` after the stops.
#[derive(Default)]
struct Window {
    from: f64,
    to: f64,
    /// The matches that ended in it before they were due.
    ended: Vec<AtRisk>,
    expected: f64,
    surprise: f64,
}

impl Window {
    fn test(from: f64, to: f64, matches: &[AtRisk], usual: &Usual) -> Self {
        let (mut window, mut tries) = (
            Self {
                from,
                to,
                ..Self::default()
            },
            0,
        );
        for game in matches
            .iter()
            .filter(|game| game.began < to && game.ended >= from)
        {
            if let Some(chance) = usual.chance(from - game.began, to - game.began) {
                tries += 1;
                window.expected += chance;
                window.ended.extend((game.ended < to).then_some(*game));
            }
        }
        // The chances all come from one sample of lengths, which may itself be off.
        let (hits, sample) = (window.ended.len(), usual.lengths.count() + 2);
        let trust = sample as f64 / (sample + hits) as f64;
        if hits as f64 >= 2.0 * window.expected {
            window.surprise = trust * surprise(hits, tries, window.expected / tries.max(1) as f64);
        }
        window
    }

    fn excess(&self) -> f64 {
        self.ended.len() as f64 - self.expected
    }

    fn has_different_ages(&self) -> bool {
        let starts = self.ended.iter().map(|game| game.began);
        starts.clone().fold(f64::MIN, f64::max) - starts.fold(f64::MAX, f64::min)
            > 2.0 * (self.to - self.from)
    }
}

/// Tests the matches that were on `pods`, which one step stopped or turned against.
pub fn endings(evidence: &Evidence, pods: &[ContainerId]) -> Endings {
    let containers = &evidence.timeline.pods.containers;
    let Some(first) = pods
        .iter()
        .map(|id| &containers[*id])
        .find(|pod| !pod.killed)
    else {
        return Endings::default();
    };
    let usual = Usual::of(evidence, first.version());
    let signal = first
        .sigterm()
        .zip(first.stop)
        .map_or(0.0, |(at, stop)| at.since(stop.at).as_secs_f64());
    let all = at_risk(evidence, pods, NARROWEST_S);
    let last = all.iter().map(|game| game.ended).fold(0.0, f64::max);
    let widths = std::iter::successors(Some(NARROWEST_S), |width| {
        (*width < last).then_some(width * 4.0)
    });
    let tried = widths.clone().count() as f64;
    let mut best = Window::default();
    for width in widths.filter(|width| last / width <= MOST_WINDOWS) {
        let matches = at_risk(evidence, pods, width);
        let sample: Vec<_> = matches
            .iter()
            .copied()
            .step_by(matches.len() / MOST_AT_RISK + 1)
            .collect();
        let places = (2.0 * last / width) as usize + 2;
        let windows: Vec<_> = (0..places)
            .map(|place| {
                let from = (place as f64 - 1.0) * width / 2.0;
                let mut window = Window::test(from, from + width, &sample, &usual);
                // The stop and the signal are where we would look first, so they cost no search.
                let at_notice = [0.0, signal]
                    .iter()
                    .any(|at| (from - NARROWEST_S..from + width).contains(at));
                window.surprise -= (tried * if at_notice { 4.0 } else { places as f64 }).ln();
                window
            })
            .collect();
        let Some(top) = windows
            .iter()
            .max_by(|a, b| a.surprise.total_cmp(&b.surprise))
        else {
            continue;
        };
        // A server that ends matches on a slow tick bunches them again and again.
        let is_like_it = |other: &&Window| {
            (other.from - top.from).abs() > 1.5 * width && other.excess() > top.excess() / 2.0
        };
        if top.surprise > best.surprise && windows.iter().filter(is_like_it).count() < 2 {
            best = Window {
                surprise: top.surprise,
                ..Window::test(top.from, top.to, &matches, &usual)
            };
        }
    }
    let mut endings = Endings {
        compared_with: usual.lengths.count(),
        ..Endings::default()
    };
    let bar = CERTAIN
        * if best.to - best.from > WIDE_S {
            2.0
        } else {
            1.0
        };
    let last = last_results::test(evidence, pods, &usual.lengths);
    // Matches of one age may all be short because another version's are longer.
    if best.surprise > bar && (usual.same_version || best.has_different_ages()) {
        endings.forced = best.ended.iter().map(|game| game.position).collect();
    } else if last.firm_surprise > CERTAIN && usual.same_version {
        endings.forced = last.early;
    } else if last.surprise > SUSPECT_LAST || last.has_outlier {
        endings.suspect = last.early.len();
    } else if best.surprise > SUSPECT {
        endings.suspect = best.ended.len();
    }
    endings
}

/// A match whose pod is not known is at risk under every stop, but of those within `apart` seconds
/// of each other only under the first, so that no window counts its end twice.
fn at_risk(evidence: &Evidence, pods: &[ContainerId], apart: f64) -> Vec<AtRisk> {
    let containers = &evidence.timeline.pods.containers;
    let pods: BTreeSet<_> = pods
        .iter()
        .copied()
        .filter(|id| !containers[*id].killed)
        .collect();
    let mut stops: Vec<_> = pods
        .iter()
        .filter_map(|id| Some(containers[*id].stop?.at))
        .collect();
    stops.sort_unstable();
    stops.dedup_by(|next, kept| next.since(*kept).as_secs_f64() < apart);
    let mut matches = Vec::new();
    for (position, traced) in evidence.disturbed.iter().enumerate() {
        let game = &traced.game;
        // A start that we read late makes a match look shorter than it was.
        let began = game.began() - evidence.measures.lag_near(game.began());
        let under = |stop: Time| AtRisk {
            position,
            began: began.seconds() - stop.seconds(),
            ended: game.ended.seconds() - stop.seconds(),
        };
        match traced.container {
            Some(id) if pods.contains(&id) => {
                let pod = &containers[id];
                let notices = pod.platform.outgoing().chain(pod.stop.map(|stop| stop.at));
                matches.extend(
                    notices
                        .filter(|at| *at <= game.ended + INSTANT / 5)
                        .max()
                        .map(under),
                );
            }
            Some(_) => {}
            None => {
                let first = stops.partition_point(|at| *at + ROUTING_LAG < game.formed);
                let during = stops[first..].iter().take_while(|at| **at <= game.ended);
                matches.extend(during.copied().map(under));
            }
        }
    }
    matches
}
