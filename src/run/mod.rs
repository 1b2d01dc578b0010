//! Conducts a run: wires the fleet and the swarm to one history, takes the steps, and cleans up.
//!
//! Every run ends in bounded time and is judged from its stored history, however it ended.

mod folder;
mod journal;
pub mod sequencer;
mod session;
mod signals;
mod site;
mod steps;

use std::path::PathBuf;

use crate::scenario::Scenario;
use crate::verdict::Judgement;

pub use folder::create as create_folder;
pub use journal::{Journal, Tap};
pub use session::{Session, conduct, dry_run};

/// A failure of the tool or its set-up. It says what was attempted, on what, and what to do next.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Default)]
pub struct Options {
    /// The run's own folder; by default a new one under `reports`.
    pub out: Option<PathBuf>,
    /// Whether to take no more steps once more matches are lost than the scenario allows.
    pub fail_fast: bool,
    /// The most players that will be asked for, if that is more than the scenario says.
    pub most_players: u64,
    /// Each sees every record as it is stored.
    pub taps: Vec<Tap>,
    /// Whether each player tries once and tells the taps all it sees, with no progress display.
    pub probe: bool,
}

pub struct FinishedRun {
    pub folder: PathBuf,
    pub judgement: Judgement,
}

/// Plays a scenario's ramp and steps.
pub async fn play(scenario: &Scenario, options: Options) -> Result<FinishedRun, Error> {
    let fail_fast = options.fail_fast;
    conduct(scenario, options, async |session| {
        steps::play(session, fail_fast).await
    })
    .await
}
