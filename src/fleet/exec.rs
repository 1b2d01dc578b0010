//! The `exec` step: the user's own deploy command, run while the fleet watches its pods.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Error;
use super::process::Launcher;
use crate::scenario::Scenario;

/// How long a deploy command may take, unless its step has a `timeout`: as long as helm waits.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// Where commands run, and where their output goes.
#[derive(Clone)]
pub struct Context {
    pub(super) launcher: Launcher,
    pub(super) out: PathBuf,
}

impl Context {
    /// Commands run in the scenario's folder, and their output goes to `exec.log` in `out`.
    pub fn new(scenario: &Scenario, out: &Path) -> Result<Self, Error> {
        Self::with_program(scenario, out, &std::env::current_exe()?)
    }

    pub(super) fn with_program(
        scenario: &Scenario,
        out: &Path,
        program: &Path,
    ) -> Result<Self, Error> {
        let out = std::path::absolute(out)?;
        let launcher = Launcher::new(scenario, &out, program);
        Ok(Self { launcher, out })
    }
}

/// Runs `command` to its end, and fails unless it exits with 0. Dropping the future kills it.
pub async fn run(
    command: &[String],
    env: Vec<(String, String)>,
    context: &Context,
) -> Result<(), Error> {
    let mut job = context.launcher.job(command.to_vec(), &env);
    job.log = Some(context.out.join("exec.log"));
    // A deploy script may start the new server. Ending that would be a loss of our own making.
    job.may_detach = true;
    let process = context.launcher.spawn(&job).await;
    let Some(failure) = process.ended().await.failure() else {
        return Ok(());
    };
    let program = job
        .secrets
        .scrub(command.first().map_or("", String::as_str));
    Err(format!("the exec step's `{program}` {failure}").into())
}
