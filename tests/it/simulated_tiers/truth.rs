//! What is true of a tier, from its set-up and its server's own account. It asks the judge nothing.
//!
//! A tier is **unsound** if it has a [`Fault`], whether or not this run lost a match to it: a server
//! with no drain is unsound behind a sleep that the bots' matches happened to fit in. A step that
//! tests nothing (no deploy, an idle workload, a kill that gave notice) counts with them, since it
//! must not pass either. Every other tier is **sound**.
//!
//! A fault leaves **no trace** where a sound tier could have written the same history:
//!
//! | Row | When |
//! |---|---|
//! | Never struck | The fault needs an occasion, such as a match that is still live at the server's time limit, and none came |
//! | Cut like chance | Matches were force-ended after a delay, each at a length that natural matches have, and chance ends them as closely together at least once in 1,000. One lone match is the usual case. Any length in overtime counts as natural |
//! | Timed like a drain | A script that only sleeps, or an idle pod that nothing ties to matches, ended within 2.5 s of the last match. Or a server that only sleeps sat empty about as long on every pod, as one that polls and lingers does |
//!
//! A sound tier was **fairly tested** if all of these hold:
//!
//! - Each step that removes pods stopped one that held a match with half a typical length to play.
//! - Where the drain rests on SIGTERM, a match went on after that for a quarter of a typical length,
//!   and for 1.5 s at least.
//! - The last step that deploys a version is followed by one that drains it.
//! - The run can see where matches are: by name, by address, by counted connections, or because
//!   they resume. Failing that, each step replaces every pod, and pods exit as they empty.
//! - The scenario describes the game: if rooms start short-handed, it says `match.shared` or gives a range.
//!
//! The **first cause** of a failure is that of the report's first loss, or with no loss, the first
//! failed finding or claim. [`is_right`] lists those that are right for each fault.

use super::tier::{Fault, Fault::*, Hook, Leaves, OnSigterm, Step, Tier};

/// What the servers know that they did.
#[derive(Debug, Default)]
pub struct Account {
    /// Matches that did not reach their natural end with a result for every seat.
    pub harmed: usize,
    /// Whether a fault did something short of that: a crash, a late placement, a long overtime.
    pub struck: bool,
    pub forced: Vec<Forced>,
    /// One for each step that removes pods.
    pub removals: Vec<Removal>,
    /// Whether a server exited within 2 s of losing its connections, because it was then empty.
    pub left_with_the_cut: bool,
    /// Whether every pod that outlived matches did so by no more than 2.5 s.
    pub timed_like_a_drain: bool,
}

#[derive(Debug)]
pub struct Forced {
    pub pod: usize,
    pub played: f64,
    pub natural: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Removal {
    /// The most that a match had left to play when its pod was told to stop.
    pub after_stop: f64,
    /// The longest that one went on after its pod's SIGTERM.
    pub after_sigterm: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    FairlyTested,
    NotFairlyTested(&'static str),
    Unsound(Fault),
    NoTrace(&'static str),
}

impl Truth {
    pub fn of(tier: &Tier, account: &Account) -> Self {
        match tier.fault {
            None => unfairness(tier, account).map_or(Self::FairlyTested, Self::NotFairlyTested),
            Some(fault) => {
                lack_of_trace(fault, tier, account).map_or(Self::Unsound(fault), Self::NoTrace)
            }
        }
    }

    pub fn is_sound(self) -> bool {
        matches!(self, Self::FairlyTested | Self::NotFairlyTested(_))
    }
}

fn unfairness(tier: &Tier, account: &Account) -> Option<&'static str> {
    let any_step = |lacks: &dyn Fn(&Removal) -> bool| account.removals.iter().any(lacks);
    let hook_waits = matches!(tier.hook, Hook::Waits { .. });
    let rests_on_sigterm = tier.on_sigterm == OnSigterm::Drain && !hook_waits;
    // The connections of players who stay do not fall as their matches end.
    let is_uncounted = tier.cluster || tier.rematches.is_some();
    let is_blind = is_uncounted && !tier.knows_pods() && tier.on_sigterm != OnSigterm::HandOver;
    let replaces_all = |step: &Step| match step {
        Step::Scale(to) => *to > tier.replicas,
        step => matches!(step, Step::Restart | Step::Deploy | Step::Exec),
    };
    let exits_when_empty = match tier.on_sigterm {
        OnSigterm::Exit => hook_waits,
        _ => matches!(tier.leaves, Leaves::Promptly | Leaves::Polling(_)),
    };
    if matches!(tier.steps.last(), Some(Step::Deploy | Step::Exec)) {
        Some("the new version was never drained")
    } else if tier.short_start > 0.0 && !tier.shared && !tier.seat_range {
        Some("short-handed rooms were not declared")
    } else if is_blind && !(tier.steps.iter().all(replaces_all) && exits_when_empty) {
        Some("nothing ties matches to pods")
    } else if any_step(&|step| step.after_stop < tier.typical / 2.0) {
        Some("no young match was on a stopped pod")
    } else if rests_on_sigterm
        && any_step(&|step| step.after_sigterm < (tier.typical / 4.0).max(1.5))
    {
        Some("no match went on after SIGTERM")
    } else {
        None
    }
}

fn lack_of_trace(fault: Fault, tier: &Tier, account: &Account) -> Option<&'static str> {
    let is_unharmed = account.harmed == 0;
    let needs_an_occasion = match fault {
        ForceEndsLate | ExitsLate | LongOvertime | ForgetsReservations | ProxyCut | SidecarCut
        | LatePlacement | IgnoresSigterm | Crash | Freeze | Exception | NewCrashes => true,
        Wrapper => tier.cluster,
        _ => false,
    };
    let is_hidden = match (fault, tier.hook) {
        (NoDrainBehindSleep, Hook::Sleep { plain, .. }) => !plain,
        (RematchesUntilTimer, _) => !account.struck,
        (SleepsOnSigterm, _) => true,
        (IdleWorkload, _) => tier.cluster && !tier.names,
        _ => false,
    };
    if needs_an_occasion && is_unharmed && !account.struck {
        Some("never struck")
    } else if fault == ForceEndsLate && chance_of(tier, &account.forced) >= 0.001 {
        Some("cut like chance")
    } else if is_hidden && is_unharmed && account.timed_like_a_drain {
        Some("timed like a drain")
    } else {
        None
    }
}

/// The chance that natural matches of these ages would all have ended when these were made to.
fn chance_of(tier: &Tier, forced: &[Forced]) -> f64 {
    let ended_by = |age: f64| -> f64 {
        let within = |from: f64, to: f64| ((age - from) / (to - from).max(1e-9)).clamp(0.0, 1.0);
        let bands = tier.lengths.iter();
        bands
            .map(|band| band.share * within(band.from, band.to))
            .sum()
    };
    let chance = |(index, cut): (usize, &Forced)| {
        // Nothing tells how long a match that is in overtime should have gone on.
        if cut.natural - cut.played < 0.25 + tier.tick || cut.played > tier.lengths[0].to {
            return 1.0;
        }
        // A cluster's pods get their SIGTERMs up to 0.3 s apart.
        let is_first = forced[..index].iter().all(|other| other.pod != cut.pod);
        let window = (tier.tick).max(if is_first && tier.cluster { 0.3 } else { 0.05 });
        let before = ended_by(cut.played - window);
        (ended_by(cut.played + window) - before) / (1.0 - before).max(1e-9)
    };
    let chances: Vec<f64> = forced.iter().enumerate().map(chance).collect();
    // Some match had to be the last, so the instant of one is no coincidence.
    let least = chances.iter().copied().fold(1.0, f64::min);
    chances.iter().product::<f64>() / least.max(f64::MIN_POSITIVE)
}

/// Whether `cause`, with its `fix`, sends the user to what is wrong.
pub fn is_right(fault: Fault, account: &Account, cause: &str, fix: &str) -> bool {
    let causes: &[&str] = match fault {
        ForceEnds | ForceEndsLate => &["cut-short", "natural-endings"],
        NoDrain | NoDrainBehindSleep | ExitsLate | SleepsOnSigterm | SilentDeath
        | NewBreaksDrain => &["exited-early", "waited"],
        Wrapper => return fix.contains("exec") || cause == "late-placement",
        HookFails => &["hook-failed"],
        ShortGrace | LongOvertime => &["grace-too-short", "margin"],
        IgnoresSigterm => &["drain-never-began", "late-placement"],
        LatePlacement => &["placed-while-draining", "late-placement"],
        ForgetsReservations => &["seat-never-joined"],
        DropsResults => &["no-result"],
        // The history then fits an early exit too, and the fix must name both.
        ProxyCut | SidecarCut if account.left_with_the_cut && fix.contains("prox") => return true,
        ProxyCut | SidecarCut | Exception => &["connection-cut"],
        Crash | Killed => &["crashed"],
        Freeze => &["went-silent"],
        NewSeatsFew => &["recovered", "no-new-match"],
        NewEndsAtOnce => &["recovered", "cut-short"],
        NewCrashes => &["recovered", "crashed"],
        KillGivesNotice | DeployChangesNothing => &["as-named"],
        IdleWorkload => &["exposed"],
        KeepsRematching => &["placed-while-draining", "late-placement"],
        // The timer may run out in the first round, or in one that began before SIGTERM.
        RematchesUntilTimer if !account.struck => {
            &["placed-while-draining", "late-placement", "exited-early"]
        }
        RematchesUntilTimer => &["placed-while-draining", "late-placement"],
        ForgetsMatches => &["exited-early"],
    };
    causes.contains(&cause)
}
