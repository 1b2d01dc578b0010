//! The judge: a pure fold from a history to a [`Judgement`].
//!
//! It reads a history twice. The first pass takes only the coordinator's records, which give the
//! `Setting`: the pods and the steps. In the second, a `Judge` sets each match against that as
//! the match ends, and keeps it only if it may have been lost. So memory does not grow with the
//! matches that went well.

mod cause;
mod ceiling;
mod conclude;
mod expect;
mod explain;
mod findings;
mod judge;
mod judgement;
mod ledger;
mod measures;
mod ours;
mod platform;
mod pods;
mod sequence;
mod setting;
mod steps;
#[cfg(test)]
mod tests;
mod watch;

pub(crate) use ceiling::standing;
pub use ceiling::{Ceiling, Level, Outcome, Sizing};
pub(crate) use conclude::seats_needed;
pub(crate) use expect::lost_matches;
pub(crate) use judge::Judge;
pub use judge::judge;
pub use judgement::*;
pub(crate) use setting::Setting;
pub(crate) use watch::{Snapshot, Watch};

/// `count` of a thing, as in "1 match" and "3 matches".
fn counted(count: u64, one: &str) -> String {
    match (count, one.ends_with("ch")) {
        (1, _) => format!("1 {one}"),
        (_, true) => format!("{count} {one}es"),
        (_, false) => format!("{count} {one}s"),
    }
}

/// A span in the words of a report.
fn secs(span: std::time::Duration) -> String {
    format!("{:.1} s", span.as_secs_f64())
}
