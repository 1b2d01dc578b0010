//! Which load to try next, as a function of the levels so far.

use crate::history::Search;
use crate::verdict::{Level, Outcome, standing};

/// The search narrows until the load that broke is within this factor of the one that held.
const NARROW: f64 = 1.03;
/// A ceiling is still named with this much between them, if the generator gave out in the gap.
const WIDEST: f64 = 1.10;
/// The generator's own limit is not worth finding more closely than this.
const ROUGH: f64 = 1.25;
/// A search whose results keep contradicting each other ends here.
const MOST_LEVELS: usize = 40;
/// A generator that gives out this often in a row will do no better.
const MOST_UNMEASURED: usize = 4;

pub struct Bracket<'a> {
    /// The heaviest level that held, below every one that did not.
    pub held: Option<&'a Level>,
    /// The lightest level that did not hold.
    pub above: Option<&'a Level>,
    /// The lightest level that the pod itself failed.
    pub broke: Option<&'a Level>,
    levels: &'a [Level],
    /// Loads are whole matches.
    seats: u64,
}

impl<'a> Bracket<'a> {
    pub fn of(levels: &'a [Level], seats: u32) -> Self {
        let standing = standing(levels);
        let holding = standing
            .iter()
            .take_while(|level| level.outcome == Outcome::Held)
            .count();
        Self {
            held: standing[..holding].last().copied(),
            above: standing.get(holding).copied(),
            broke: standing
                .iter()
                .copied()
                .find(|level| level.outcome == Outcome::Broke),
            levels,
            seats: seats.max(1).into(),
        }
    }

    fn within(&self, upper: Option<&Level>, factor: f64) -> bool {
        let held = self.held.map_or(0, |held| held.players);
        upper.is_some_and(|upper| {
            upper.players <= (held + self.seats).max((held as f64 * factor) as u64)
        })
    }

    /// Whether a long hold succeeded, just below a load that broke the pod.
    pub fn is_closed(&self) -> bool {
        self.held.is_some_and(|held| held.confirming) && self.within(self.broke, WIDEST)
    }

    /// Whether the pod broke under a single match, with the generator sound at every level.
    pub fn is_empty(&self) -> bool {
        let measured = |level: &Level| level.outcome != Outcome::Unmeasured;
        self.held.is_none() && self.within(self.broke, 1.0) && self.levels.iter().all(measured)
    }

    /// Whether `above` has not been tried since the search first came up to `held`. If its failure was
    /// a bad moment, every load below it holds, and the search closes in on that moment's load.
    fn failed_only_before(&self, above: &Level, held: &Level) -> bool {
        let after = |level: &&Level| level.players != above.players;
        let since = || self.levels.iter().rev().take_while(after);
        let tried = |level: &&Level| level.players == held.players;
        self.levels.iter().filter(tried).count() == since().filter(tried).count()
    }

    /// The next load, and whether to hold it long. None when the search is over.
    pub fn next(&self, search: &Search) -> Option<(u64, bool)> {
        let whole =
            |players: u64| (players.min(search.max_players) / self.seats).max(1) * self.seats;
        let Some(last) = self.levels.last() else {
            return Some((whole(search.first_players), false));
        };
        let unmeasured = self
            .levels
            .iter()
            .rev()
            .take_while(|level| level.outcome == Outcome::Unmeasured);
        if self.levels.len() >= MOST_LEVELS || unmeasured.count() >= MOST_UNMEASURED {
            return None;
        }
        let alike =
            |level: &&Level| (level.players, level.confirming) == (last.players, last.confirming);
        if last.fleeting && self.levels.iter().filter(alike).count() == 1 {
            return Some((last.players, last.confirming));
        }
        // Once a long hold has failed where a short one passed, short ones prove nothing.
        let long = standing(self.levels)
            .iter()
            .any(|level| level.confirming && level.outcome != Outcome::Held);
        let precision = if self.within(self.broke, ROUGH) {
            NARROW
        } else {
            ROUGH
        };
        match (self.held, self.above) {
            (None, Some(above)) => {
                (above.players > self.seats).then(|| (whole(above.players / 2), long))
            }
            (Some(held), None) if held.players < whole(u64::MAX) => {
                Some((whole(held.players * 2), long))
            }
            (Some(held), Some(above)) if !self.within(self.above, precision) => {
                let middle = (held.players as f64 * above.players as f64).sqrt() as u64;
                Some((whole(middle).max(held.players + self.seats), long))
            }
            (Some(held), Some(above)) if self.failed_only_before(above, held) => {
                Some((above.players, long))
            }
            (held, _) => held
                .filter(|held| !held.confirming)
                .map(|held| (held.players, true)),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::verdict::ceiling::sizing::tests::search;

    /// Runs a search against a pod that `fares` stands for.
    pub fn searched(
        search: &Search,
        mut fares: impl FnMut(u64, bool) -> (Outcome, bool),
    ) -> Vec<Level> {
        let mut levels = Vec::new();
        while let Some((players, confirming)) = Bracket::of(&levels, 3).next(search) {
            let (outcome, fleeting) = fares(players, confirming);
            levels.push(Level {
                players,
                seated: players,
                confirming,
                outcome,
                fleeting,
                ..Level::default()
            });
        }
        levels
    }

    pub fn knee(players: u64, knee: u64) -> (Outcome, bool) {
        (
            if players <= knee {
                Outcome::Held
            } else {
                Outcome::Broke
            },
            false,
        )
    }

    fn found(levels: &[Level]) -> Option<u64> {
        let bracket = Bracket::of(levels, 3);
        bracket.is_closed().then(|| bracket.held.unwrap().players)
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_knee_is_found_within_three_percent_from_any_start(first in 1..60_000u64, at in 3..50_000u64) {
            let levels = searched(&search(first, 100_000), |players, _| knee(players, at));
            let found = found(&levels).unwrap();
            prop_assert!(found <= at && at as f64 <= (found as f64 * NARROW).max(found as f64 + 3.0));
        }

        #[test]
        fn a_generator_that_gives_out_well_below_the_knee_yields_no_ceiling(first in 1..9000u64, most in 0..4000u64) {
            let fares = |players, _| if players > most { (Outcome::Unmeasured, false) } else { knee(players, 5000) };
            prop_assert_eq!(found(&searched(&search(first, 100_000), fares)), None);
        }
    }

    #[test]
    fn a_knee_that_only_a_long_hold_shows_is_the_one_reported() {
        let fares = |players, long| knee(players, if long { 700 } else { 1000 });
        assert!((680..=700).contains(&found(&searched(&search(300, 9000), fares)).unwrap()));
    }

    #[test]
    fn one_hiccup_does_not_lower_the_answer() {
        let mut hiccup = Some((Outcome::Broke, true));
        let levels = searched(&search(300, 9000), |players, _| {
            hiccup.take().unwrap_or(knee(players, 1000))
        });
        assert!(found(&levels).unwrap() > 970);
    }

    #[test]
    fn a_bad_minute_early_in_the_search_does_not_bound_it() {
        for trouble in [Outcome::Broke, Outcome::Unmeasured] {
            let mut tries = 0;
            let levels = searched(&search(90, 9000), |players, _| {
                tries += 1;
                match tries {
                    2 | 3 => (trouble, true),
                    _ => knee(players, 300),
                }
            });
            assert!(found(&levels) > Some(290), "{levels:?}");
        }
    }

    #[test]
    fn a_knee_below_the_generators_limit_is_found_though_the_search_overshot_both() {
        let fares = |players, _| {
            if players > 1500 {
                (Outcome::Unmeasured, false)
            } else {
                knee(players, 1000)
            }
        };
        assert!(found(&searched(&search(900, 9000), fares)).unwrap() > 970);
    }
}
