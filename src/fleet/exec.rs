//! The commands of `exec` and `run` steps, which run while the fleet watches its pods.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Error;
use super::process::{Launcher, expand_all};
use crate::scenario::Scenario;

/// How long a deploy command may take, unless its step has a `timeout`: as long as helm waits.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// A command that takes this long to end after SIGINT is worth a word to the user.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);

/// The commands that have not ended. One outlives its step if that is given up.
static RUNNING: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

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

/// Runs a deploy command to its end, and fails unless it exits with 0.
pub async fn run(
    command: &[String],
    env: Vec<(String, String)>,
    context: &Context,
) -> Result<(), Error> {
    let Some(failure) = failure(command, env, context, "exec.log").await else {
        return Ok(());
    };
    let program = command.first().map_or("", String::as_str);
    let program = context.launcher.secrets.scrub(program);
    Err(format!("the exec step's `{program}` {failure}").into())
}

/// Runs `command` to its end, and says how it failed unless it exits with 0.
///
/// Dropping the future interrupts the command as Ctrl-C would. It is never killed: Helm, for one,
/// would leave its release locked against the next deploy.
pub async fn failure(
    command: &[String],
    env: Vec<(String, String)>,
    context: &Context,
    log: &str,
) -> Option<String> {
    let mut job = context.launcher.job(expand_all(command, &env), &env);
    job.log = Some(context.out.join(log));
    // A deploy script may start the new server. Ending that would be a loss of our own making.
    job.may_detach = true;
    let process = context.launcher.spawn(&job).await;
    let (given_up, ended) = (CancellationToken::new(), process.ended());
    let unless_it_ends = given_up.clone().drop_guard();
    RUNNING.spawn(async move {
        let code = ended.await.code;
        if given_up.is_cancelled() {
            tracing::warn!("the exec step's command was interrupted, and exited with {code}");
        }
    });
    let exit = process.ended().await;
    unless_it_ends.disarm();
    exit.failure()
}

/// Gives the commands that were interrupted time to clean up, and leaves running any that take more.
pub async fn wait_for_interrupted() {
    RUNNING.close();
    if timeout(EXPLAIN_AFTER, RUNNING.wait()).await.is_ok() {
        return;
    }
    tracing::info!("the exec step's command got SIGINT; waiting up to {PATIENCE:?} for it to end");
    if timeout(PATIENCE, RUNNING.wait()).await.is_err() {
        tracing::warn!("the exec step's command has not ended, and is left running");
    }
}
