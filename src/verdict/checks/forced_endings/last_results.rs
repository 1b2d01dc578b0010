//! Tests the last results of each stopping pod, which is all that a few forced matches leave.
//!
//! A server that forces its matches after some delay holds none for longer. So its longest drain
//! ends at that delay, with matches of any age ending at one instant, as do its other pods' drains.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{AtRisk, at_risk};
use crate::history::Time;
use crate::verdict::checks::chance::surprise;
use crate::verdict::evidence::{ContainerId, ContainerRun, Evidence, Lengths};

/// Results this close were sent at one instant.
const TIE_S: f64 = 0.03;
/// Kubelets take up to this much longer than one another to signal a pod.
const KUBELET_S: f64 = 0.3;
/// A pod whose matches cannot be seen is taken to have exited within this long of the last.
const LINGER_S: f64 = 5.0;
/// Past this many pods times matches, the windows of the parent module have evidence enough.
const MOST_WORK: usize = 200_000;

/// The least likely way in which the longest drain may have ended.
#[derive(Default)]
pub struct LastResults {
    /// The matches that ended then, before they were due, as positions in `Evidence::disturbed`.
    pub early: BTreeSet<usize>,
    pub surprise: f64,
    /// The same by a stricter count, which a slow tick or a stall in the server cannot explain.
    pub firm_surprise: f64,
    /// Whether one of them was shorter than undisturbed matches are, or ended at SIGTERM.
    pub has_outlier: bool,
}

/// One pod's drain. Times are seconds since its stop.
struct Drain {
    id: ContainerId,
    matches: Vec<AtRisk>,
    /// Whether all of those are known to have been on it.
    is_named: bool,
    /// Its last result came between these.
    earliest: f64,
    latest: f64,
    /// Where its connections were counted: from when it held at most how many matches.
    held: Vec<(f64, usize)>,
    /// When it got SIGTERM, if that is known.
    signal: Option<f64>,
    /// How far its timing may be from another pod's.
    skew: f64,
}

impl Drain {
    fn of(evidence: &Evidence, id: ContainerId, pod: &ContainerRun) -> Option<Self> {
        let traced = |game: &AtRisk| &evidence.disturbed[game.position];
        let mut matches = at_risk(evidence, &[id], 0.0);
        matches.retain(|game| traced(game).game.resumed.is_none());
        let last = matches.iter().map(|game| game.ended).reduce(f64::max)?;
        let is_named = matches.iter().all(|game| traced(game).container.is_some());
        let since_stop = |at: Time| Some(at.since(pod.stop?.at).as_secs_f64());
        let (earliest, latest) = if is_named {
            (last - TIE_S, last)
        } else {
            let (finished, ended) = (since_stop(evidence.loads[id].finished?)?, pod.end());
            match pod.connections.is_empty() {
                true => (since_stop(ended)? - LINGER_S, since_stop(ended)? + 0.6),
                false => (finished - 0.5, finished + TIE_S),
            }
        };
        let held = pod
            .connections
            .iter()
            .filter(|_| !is_named)
            .filter_map(|(at, count)| {
                Some((
                    since_stop(*at)?,
                    count.div_ceil(evidence.plan.seats.max(1).into()) as usize,
                ))
            });
        Some(Self {
            id,
            held: held.collect(),
            signal: pod.sigterm().and_then(since_stop),
            matches,
            is_named,
            earliest,
            latest,
            skew: if pod.signalled.is_some() {
                TIE_S
            } else {
                KUBELET_S
            },
        })
    }

    /// When its last result may have come.
    fn possible_ends(&self) -> impl Iterator<Item = f64> {
        let ends = self.matches.iter().map(|game| game.ended);
        ends.filter(|end| (self.earliest..=self.latest).contains(end))
    }

    fn ended_at(&self, at: f64) -> impl Iterator<Item = &AtRisk> {
        let matches = self.matches.iter();
        matches.filter(move |game| (game.ended - at).abs() <= TIE_S)
    }
}

/// What undisturbed matches say of a match that ends at some age.
struct Ages<'a> {
    lengths: &'a Lengths,
    declared: f64,
    median: f64,
    /// The lengths of all but outliers, such as forfeits, begin here.
    least_usual: f64,
    shortest: f64,
    longest: f64,
    /// The span of natural ends that come out as one instant: the server's tick, if it has one.
    grain: f64,
}

impl<'a> Ages<'a> {
    fn new(evidence: &Evidence, lengths: &'a Lengths) -> Self {
        let declared = evidence.plan.length;
        let median = lengths.quantile(0.5).unwrap_or(declared);
        let shortest = lengths.quantile(0.0).unwrap_or(declared);
        let outliers = lengths.shorter_than(median.saturating_sub(lengths.deviation() * 4));
        let least_usual = lengths.nth(outliers).unwrap_or(declared);
        Self {
            lengths,
            declared: declared.as_secs_f64(),
            median: median.as_secs_f64(),
            least_usual: least_usual.as_secs_f64(),
            shortest: shortest.as_secs_f64(),
            longest: lengths.quantile(1.0).unwrap_or(declared).as_secs_f64(),
            grain: grain(evidence),
        }
    }

    /// How many lasted to within `reach` of `age`, and how many of those ended within it.
    fn around(&self, age: f64, reach: f64) -> (f64, f64) {
        let shorter = |age: f64| (self.lengths).shorter_than(Duration::from_secs_f64(age.max(0.0)));
        let over = shorter(age - reach);
        let alive = self.lengths.count() - over;
        (alive as f64, (shorter(age + reach) - over) as f64)
    }

    /// Lengths drift with load, and are measured by players who may be late to read.
    fn tolerance(age: f64) -> f64 {
        (0.01 * age).max(0.2)
    }

    /// The chance that a match of this age ends at a given instant. None if it is due.
    fn chance(&self, age: f64) -> Option<f64> {
        let (alive, ended) = self.around(age, Self::tolerance(age));
        let is_due = (ended >= 2.0f64.min(self.lengths.count() as f64).max(1.0)
            && ended * 2.0 > alive)
            || age + Self::tolerance(age) >= self.declared;
        let reach = (0.15 * self.median).max(self.grain);
        let (alive, ended) = self.around(age, reach);
        (!is_due).then(|| (ended + 0.5) / (alive + 1.0) * self.grain / (2.0 * reach))
    }

    /// Among matches that may be another pod's, a forfeit is no outlier.
    fn is_outlier(&self, age: f64, is_named: bool) -> bool {
        let least = if is_named {
            self.least_usual
        } else {
            self.shortest
        };
        let (_, alike) = self.around(age, Self::tolerance(age));
        alike == 0.0 && age + Self::tolerance(age).max(0.75 * self.grain) < least
    }
}

/// Of the undisturbed matches that ended within a second of one another on a pod, and had begun at
/// different times, the share that ended at one instant gives the span that an instant stands for.
fn grain(evidence: &Evidence) -> f64 {
    /// With no pairs to go by, a tick of a tenth of a second is assumed.
    const PRIOR: (f64, f64) = (0.2, 4.0);
    const NEIGHBOURS: usize = 50;
    let mut by_pod: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for game in evidence.completed.iter().filter(|game| !game.disturbed) {
        let ends = by_pod.entry(game.container).or_default();
        ends.push((game.ended.seconds(), game.length.as_secs_f64()));
    }
    let (mut ties, mut pairs) = PRIOR;
    for ends in by_pod.values_mut() {
        ends.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (index, (end, length)) in ends.iter().enumerate() {
            let later = ends[index + 1..].iter().take(NEIGHBOURS);
            for (other, other_length) in later.take_while(|(other, _)| other - end < 1.0) {
                let differ = (other_length - length).abs() > TIE_S;
                pairs += f64::from(differ);
                ties += f64::from(differ && other - end <= TIE_S);
            }
        }
    }
    (2.0 * ties / pairs).clamp(2.0 * TIE_S, 1.0)
}

/// Tests the longest drain of `pods`, with any other in the run that took as long.
pub fn test(evidence: &Evidence, pods: &[ContainerId], lengths: &Lengths) -> LastResults {
    let containers = evidence.timeline.pods.containers.iter().enumerate();
    let stopped = containers.filter(|(id, pod)| pod.drain().is_some() || pods.contains(id));
    if stopped.clone().count() * evidence.disturbed.len() > MOST_WORK {
        return LastResults::default();
    }
    let drains: Vec<_> = stopped
        .filter_map(|(id, pod)| Drain::of(evidence, id, pod))
        .collect();
    let own = drains.iter().filter(|drain| pods.contains(&drain.id));
    let longest = own
        .clone()
        .map(|drain| drain.earliest - drain.skew)
        .fold(f64::MIN, f64::max);
    let mut instants = Vec::new();
    for drain in own {
        let mut ends: Vec<_> = drain
            .possible_ends()
            .filter(|end| *end >= longest)
            .collect();
        ends.sort_by(f64::total_cmp);
        ends.dedup_by(|next, kept| *next - *kept <= TIE_S);
        instants.extend(ends.into_iter().map(|at| (drain, at)));
    }
    let ages = Ages::new(evidence, lengths);
    let searched = instants
        .iter()
        .filter(|(drain, _)| !drain.is_named)
        .count()
        .max(1);
    let tested = instants
        .iter()
        .map(|(drain, at)| test_instant(drain, *at, &drains, &ages));
    let rank = |it: &LastResults| it.surprise + f64::from(it.has_outlier) * 100.0;
    let mut worst = tested
        .max_by(|a, b| rank(a).total_cmp(&rank(b)))
        .unwrap_or_default();
    worst.surprise -= (searched as f64).ln();
    worst.firm_surprise -= (searched as f64).ln();
    worst
}

/// Supposes that `anchor` ended its matches by force at `at`, and that the other pods did likewise.
fn test_instant(anchor: &Drain, at: f64, drains: &[Drain], ages: &Ages) -> LastResults {
    /// How much coarser than it seems the server's tick may be, for the firm count.
    const COARSER: f64 = 4.0;
    let mut found = LastResults::default();
    let (mut all, mut young) = (Tally::default(), Tally::default());
    let mut leeway = 0.0;
    let mut overlong = None;
    for drain in drains {
        let reach = if drain.id == anchor.id {
            0.0
        } else {
            drain.skew
        };
        let near = drain
            .possible_ends()
            .filter(|end| (end - at).abs() <= reach);
        let Some(at) = near.max_by_key(|end| drain.ended_at(*end).count()) else {
            continue;
        };
        // Counted connections tie the only result that fits them to the pod.
        let is_own =
            drain.is_named || (!drain.held.is_empty() && drain.possible_ends().count() == 1);
        let (mut own, mut own_young) = (Tally::default(), Tally::default());
        let live = drain
            .matches
            .iter()
            .filter(|game| game.began < at && game.ended >= at - TIE_S);
        for game in live {
            let age = at - game.began;
            let Some(chance) = ages.chance(age) else {
                continue;
            };
            let ended = game.ended <= at + TIE_S;
            // Matches that began together end together if their lengths have drifted up.
            if ended
                && age > ages.longest
                && overlong
                    .replace(age)
                    .is_some_and(|other: f64| (other - age).abs() <= TIE_S)
            {
                continue;
            }
            // An unnamed match is at risk under several stops, and ends only once.
            if ended && !found.early.insert(game.position) {
                continue;
            }
            let at_the_signal = drain
                .signal
                .is_some_and(|signal| (signal..=signal + drain.skew + TIE_S).contains(&at));
            found.has_outlier |= ended
                && (ages.is_outlier(age, is_own)
                    || (is_own && at_the_signal && drain.id == anchor.id));
            own.add(chance, ended);
            // A stall makes matches end together too, but late.
            if age + ages.grain < 0.9 * ages.median {
                own_young.add((chance * COARSER).min(0.9), ended);
            }
        }
        let held = drain.held.iter().rfind(|(from, _)| *from < at - TIE_S);
        let most = held.map_or(usize::MAX, |(_, matches)| *matches);
        all.merge(&own, most);
        young.merge(&own_young, most);
        if own.ended > 0 {
            leeway += (2.0 * reach / ages.grain).max(1.0).ln();
        }
    }
    (found.surprise, found.firm_surprise) = (all.surprise() - leeway, young.surprise() - leeway);
    found
}

/// Matches that were live at an instant, and how many ended at it.
#[derive(Default)]
struct Tally {
    live: usize,
    ended: usize,
    expected: f64,
}

impl Tally {
    fn add(&mut self, chance: f64, ended: bool) {
        self.live += 1;
        self.ended += usize::from(ended);
        self.expected += chance;
    }

    /// Adds the matches that may have been on one pod, which held no more than `most` of them.
    fn merge(&mut self, pod: &Self, most: usize) {
        let live = pod.live.min(most);
        self.live += live;
        self.ended += pod.ended.min(most);
        self.expected += pod.expected * live as f64 / pod.live.max(1) as f64;
    }

    /// One match had to be the last. The others had to end with it.
    fn surprise(&self) -> f64 {
        let chance = self.expected / self.live.max(1) as f64;
        surprise(
            self.ended.saturating_sub(1),
            self.live.saturating_sub(1),
            chance,
        )
    }
}
