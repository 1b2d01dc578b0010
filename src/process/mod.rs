//! A command that runs under a supervisor, from drainproof's side.

pub mod procfs;
pub mod supervisor;

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::{mpsc, watch};
use tokio_util::task::TaskTracker;

use crate::scenario::{Scenario, Secrets};
use supervisor::{Exit, Job, KILLED};

/// In a scenario's commands, this name means the running program, installed or not.
pub const OWN_NAME: &str = "drainproof";

/// Watched lines that may wait to be read. Past this the command's output is held up.
const LINES_QUEUED: usize = 64;

/// Starts commands in the scenario's folder.
#[derive(Clone)]
pub struct Launcher {
    program: PathBuf,
    folder: PathBuf,
    out: Option<PathBuf>,
    pub secrets: Secrets,
    supervisors: TaskTracker,
}

/// Dropping it kills the command and all that it started.
pub struct Process {
    /// The supervisor's process id.
    pub supervisor: u32,
    orders: Option<ChildStdin>,
    exit: watch::Receiver<Option<Exit>>,
    lines: mpsc::Receiver<String>,
}

impl Launcher {
    /// `program` is the drainproof binary.
    pub fn new(scenario: &Scenario, out: &Path, program: &Path) -> Self {
        let folder = Path::new(".").join(&scenario.folder);
        Self {
            out: Some(out.to_owned()),
            ..Self::in_folder(folder, scenario.secrets.clone(), program)
        }
    }

    /// For a worker, which has neither the scenario nor the run's folder.
    pub fn in_folder(folder: PathBuf, secrets: Secrets, program: &Path) -> Self {
        Self {
            program: program.to_owned(),
            folder,
            out: None,
            secrets,
            supervisors: TaskTracker::new(),
        }
    }

    /// A job whose output is kept only in its exit.
    pub fn job(&self, mut command: Vec<String>, env: &[(String, String)]) -> Job {
        if let Some(name) = command.first_mut().filter(|name| *name == OWN_NAME) {
            *name = self.program.display().to_string();
        }
        // Last on the path, so that a shell finds us too and no other program is shadowed.
        let path = std::env::var("PATH").unwrap_or_default();
        let own_folder = self.program.parent().unwrap_or(&self.program).display();
        let path = ("PATH".to_owned(), format!("{path}:{own_folder}"));
        let out =
            (self.out.iter()).map(|out| ("DRAINPROOF_OUT".to_owned(), out.display().to_string()));
        Job {
            command,
            env: [path]
                .into_iter()
                .chain(out)
                .chain(env.iter().cloned())
                .collect(),
            inherit_env: true,
            log: None,
            secrets: self.secrets.clone(),
            may_detach: false,
            watch: None,
        }
    }

    /// A failure to start shows as the exit, as it does for a container.
    pub async fn spawn(&self, job: &Job) -> Process {
        self.try_spawn(job).await.unwrap_or_else(|error| {
            let folder = self.folder.display();
            let tail = vec![format!("cannot start a process in {folder}: {error}")];
            Process {
                supervisor: u32::MAX,
                orders: None,
                exit: watch::channel(Some(Exit {
                    code: 127,
                    returned: false,
                    tail,
                }))
                .1,
                lines: mpsc::channel(1).1,
            }
        })
    }

    async fn try_spawn(&self, job: &Job) -> io::Result<Process> {
        let mut line = serde_json::to_vec(job)?;
        line.push(b'\n');
        let mut command = Command::new(&self.program);
        command
            .arg("supervise")
            .current_dir(&self.folder)
            // Ctrl-C is for us alone: the pods must not take it for a shutdown.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        // This waits until the child has had a core, which would hold up a shard's players.
        let mut child = tokio::task::spawn_blocking(move || command.spawn()).await??;
        let (ended, exit) = watch::channel(None);
        let (watched, lines) = mpsc::channel(LINES_QUEUED);
        let mut process = Process {
            supervisor: child.id().unwrap_or(u32::MAX),
            orders: child.stdin.take(),
            exit,
            lines,
        };
        let said = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        self.supervisors.spawn(async move {
            let mut said = BufReader::new(said).lines();
            while let Ok(Some(line)) = said.next_line().await {
                let Ok(line) = serde_json::from_str::<String>(&line) else {
                    ended.send_replace(serde_json::from_str(&line).ok());
                    break;
                };
                let _ = watched.send(line).await;
            }
        });
        process.order(&line).await?;
        Ok(process)
    }

    /// Returns when every process that was started has ended.
    pub async fn all_ended(&self) {
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}

impl Process {
    async fn order(&mut self, bytes: &[u8]) -> io::Result<()> {
        let orders = self.orders.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        orders.write_all(bytes).await
    }

    /// The next line that the job watches for. None once the command has ended.
    pub async fn next_line(&mut self) -> Option<String> {
        self.lines.recv().await
    }

    /// Lets the command end with its lines unread.
    pub fn ignore_lines(&mut self) {
        self.lines.close();
    }

    /// Sends SIGTERM to the command alone, as a container runtime does.
    pub async fn terminate(&mut self) {
        // It fails only if the command has ended.
        let _ = self.order(b"T").await;
    }

    /// Sends SIGKILL to the command and all that it started.
    pub fn kill(&mut self) {
        self.orders = None;
    }

    pub fn ended(&self) -> impl Future<Output = Exit> + use<> {
        let mut exit = self.exit.clone();
        async move {
            let told = exit.wait_for(Option::is_some).await;
            // A supervisor that is killed says nothing, and takes its command with it.
            told.ok().and_then(|told| told.clone()).unwrap_or(Exit {
                code: KILLED,
                returned: false,
                tail: Vec::new(),
            })
        }
    }
}

/// Replaces each `$(NAME)` that `env` defines, as Kubernetes does in the command of a container or
/// a probe.
pub fn expand(word: &str, env: &[(String, String)]) -> String {
    let mut pieces = word.split("$(");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let defined = piece.split_once(')').and_then(|(name, rest)| {
            let (_, value) = env.iter().rfind(|(key, _)| key == name)?;
            Some([value, rest])
        });
        expanded.extend(defined.unwrap_or(["$(", piece]));
    }
    expanded
}

pub fn expand_all(command: &[impl AsRef<str>], env: &[(String, String)]) -> Vec<String> {
    let words = command.iter().map(|word| expand(word.as_ref(), env));
    words.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_defined_names_are_expanded() {
        let env = [
            ("PORT".into(), "1".into()),
            ("PORT".into(), "$(PORT)".into()),
        ];
        assert_eq!(expand("-p$(PORT)/", &env[..1]), "-p1/");
        assert_eq!(expand("$(PORT) $(date) $(", &env), "$(PORT) $(date) $(");
    }
}
