//! The names of the ways in which the reference server can be broken on purpose.

use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A deliberate defect in the reference server.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Aborts two seconds after its first match starts.
    Crashes,
    /// On SIGTERM, declares a winner in every match and exits 0.
    ForceEnds,
    /// While draining, closes one seat of each match without its result.
    DropsResults,
    /// Stops dead on SIGTERM, with its sockets open.
    Freezes,
    /// Carries on as if SIGTERM had never come.
    IgnoresSigterm,
    /// Turns unready when told to drain, but still takes matches.
    KeepsAccepting,
    /// Offers rematches, and goes on starting them while it drains.
    KeepsRematching,
    /// Offers rematches. While it drains it starts none, but waits for their players to leave.
    HoldsIdlePlayers,
    /// Drains by counting sockets, so it leaves while players are on their way to it.
    ForgetsReservations,
    /// On SIGTERM, closes every socket with 1001 and exits 0.
    ExitsEarly,
    /// Drains, and then sits empty until it is killed.
    NeverExits,
    /// Is ready and lets players in, but never starts a match.
    NeverStarts,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scenarios_and_flags_use_the_same_names() {
        for fault in Fault::value_variants() {
            assert_eq!(serde_json::to_value(fault).unwrap(), fault.to_string());
        }
    }
}
