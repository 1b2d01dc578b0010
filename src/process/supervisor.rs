//! The process that stands in for a container runtime: it runs one command, and outlives all of it.
//!
//! A process group is not enough. Wrappers such as `timeout` and `dumb-init` leave theirs, and a
//! server that escaped SIGKILL that way would finish matches that a cluster would lose. So the
//! supervisor adopts every orphan, and ends them all when the command exits or when its own
//! standard input closes, which also happens when drainproof is killed.
//!
//! Standard input carries a [`Job`] on one line, then a byte for each SIGTERM to send. Standard
//! output carries each watched line as a JSON string, and then the [`Exit`].

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, mpsc};
use std::time::Duration;

use regex::{Regex, RegexSet};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use super::procfs::Tree;
use crate::scenario::Secrets;

/// A longer line is written in pieces, so that a server cannot make us hold it.
const LONGEST_LINE: u64 = 64 * 1024;
/// A log that reaches this size replaces `NAME.log.1` and starts again.
const LARGEST_LOG: u64 = 64 * 1024 * 1024;
/// How long the end of the output is waited for. A process that detached may never close it.
const OUTPUT_WAIT: Duration = Duration::from_millis(500);
/// Watched lines may be held up by their reader, and the last of them matter most.
const WATCHED_WAIT: Duration = Duration::from_secs(30);
/// The exit code that SIGKILL gives.
pub const KILLED: i32 = 137;
const TAIL_LINES: usize = 8;
/// How far above the end an error may stand, with its stack trace below it.
const TRACE_LINES: usize = 60;
/// A line of the tail is cut to this length.
pub const TAIL_CHARS: usize = 300;

/// The colours and other orders that a program may send to a terminal.
static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07]*\x07|[=>])").expect("the pattern is fixed")
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<String>,
    /// Later entries win.
    pub env: Vec<(String, String)>,
    /// Whether the command also gets drainproof's own variables.
    pub inherit_env: bool,
    /// Where its output is appended, with secrets masked.
    pub log: Option<PathBuf>,
    pub secrets: Secrets,
    /// Whether it is the user's own command, which is interrupted as by Ctrl-C and never killed.
    /// What it starts may live on after it.
    pub may_detach: bool,
    /// Lines that fit one of these patterns are passed on. The command then writes to a terminal,
    /// since most programs hold back what they write to a pipe. There is no log, and the reader
    /// must mask both those lines and the tail.
    pub watch: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exit {
    /// 128 plus the signal, if one ended the command; 127 if it could not be started.
    pub code: i32,
    /// Whether the command returned that code itself.
    pub returned: bool,
    /// The last lines of its output.
    pub tail: Vec<String>,
}

impl Exit {
    /// How the command failed, unless it exited with 0.
    pub fn failure(&self) -> Option<String> {
        (self.code != 0).then(|| self.summary() + &self.output())
    }

    /// The code and the line that best says why. It comes first, since a report cuts a long message.
    pub fn summary(&self) -> String {
        let why = self.tail.iter().rfind(|line| names_error(line));
        match why.or(self.tail.last()) {
            Some(why) => format!("exited with {}: {why}", self.code),
            None => format!("exited with {}", self.code),
        }
    }

    /// The last lines, each on a line of its own, unless the summary has them all.
    pub fn output(&self) -> String {
        match self.tail.len() {
            0 | 1 => String::new(),
            _ => format!("\nIts last output:\n  {}", self.tail.join("\n  ")),
        }
    }
}

/// Whether a line is the head of an error, as loggers and runtimes print them, and no stack frame.
fn names_error(line: &str) -> bool {
    let lower = line.to_lowercase();
    let marks = [
        "fatal",
        "panic",
        "error:",
        "error [",
        "exception:",
        "=error",
        "\"error\"",
    ];
    !line.starts_with([' ', '\t'])
        && (line.contains("ERROR") || marks.iter().any(|mark| lower.contains(mark)))
}

/// Serves one job on standard input and output.
pub fn supervise() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line)?;
    let (exit, copying) = run(&job).unwrap_or_else(|error| {
        let program = job.command.first().map_or("", String::as_str);
        let tail = vec![
            job.secrets
                .scrub(&format!("cannot run `{program}`: {error}")),
        ];
        (
            Exit {
                code: 127,
                returned: false,
                tail,
            },
            mpsc::channel().1,
        )
    });
    // The reader is gone if drainproof was killed.
    let _ = writeln!(io::stdout(), "{}", serde_json::to_string(&exit)?);
    // What has detached may still write to the log, and a closed pipe would kill it.
    let _ = copying.recv();
    Ok(())
}

/// The receiver is disconnected when the output has ended.
fn run(job: &Job) -> io::Result<(Exit, mpsc::Receiver<()>)> {
    crate::os::adopt_orphans()?;
    // A container may open as many files as its hard limit allows.
    crate::os::most_open_files();

    let watch = job.watch.as_ref().map(RegexSet::new).transpose();
    let watch = watch.map_err(io::Error::other)?;
    let output_wait = watch.as_ref().map_or(OUTPUT_WAIT, |_| WATCHED_WAIT);
    let (output, main) = start(job)?;
    let (log, secrets) = (job.log.clone(), job.secrets.clone());
    let tail = Arc::new(Tail::default());
    let (copier, copying) = mpsc::channel();
    let kept = tail.clone();
    std::thread::spawn(move || {
        copy(output, log.as_deref(), &secrets, &kept, watch.as_ref());
        drop(copier);
    });
    static EXITED: AtomicBool = AtomicBool::new(false);
    let may_detach = job.may_detach;
    std::thread::spawn(move || {
        let mut order = [0];
        while io::stdin().read_exact(&mut order).is_ok() && !EXITED.load(SeqCst) {
            let _ = process::kill_process(main, Signal::TERM);
        }
        if EXITED.load(SeqCst) {
            return;
        }
        if may_detach {
            let _ = process::kill_process_group(main, Signal::INT);
            // One that tried to prompt at the terminal has been stopped.
            let _ = process::kill_process_group(main, Signal::CONT);
        } else {
            let _ = process::kill_process_group(main, Signal::KILL);
            // It may have left its group. Whatever else has is found once it has ended.
            let _ = process::kill_process(main, Signal::KILL);
        }
    });
    let (code, returned) = loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == main => {
                let signalled = status.terminating_signal().map(|signal| 128 + signal);
                break (
                    signalled.or(status.exit_status()).unwrap_or(1),
                    signalled.is_none(),
                );
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    };
    EXITED.store(true, SeqCst);
    if !may_detach {
        end_descendants();
    }
    let _ = copying.recv_timeout(output_wait);
    let tail = tail.lines();
    Ok((
        Exit {
            code,
            returned,
            tail,
        },
        copying,
    ))
}

fn start(job: &Job) -> io::Result<(File, Pid)> {
    let (program, arguments) = job.command.split_first().ok_or(io::ErrorKind::NotFound)?;
    let (output, writer): (OwnedFd, OwnedFd) = match job.watch {
        Some(_) => crate::os::terminal()?,
        None => io::pipe().map(|(output, writer)| (output.into(), writer.into()))?,
    };
    let mut command = Command::new(program);
    if !job.inherit_env {
        command.env_clear();
    }
    command.args(arguments).envs(job.env.iter().cloned());
    command.stdin(Stdio::null()).process_group(0);
    command.stdout(writer.try_clone()?).stderr(writer);
    let die_with_us = || crate::os::die_with_parent();
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(die_with_us) };
    Ok((output.into(), Pid::from_child(&command.spawn()?)))
}

/// Reading the process tree costs every pod a look at every other, so it is the last resort.
fn end_descendants() {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return,
            Ok(Some(_)) => continue,
            _ => {}
        }
        let family = Tree::read().descendants(std::process::id());
        for pid in family.iter().filter_map(|e| Pid::from_raw(e.pid as i32)) {
            let _ = process::kill_process(pid, Signal::KILL);
        }
        let _ = process::wait(WaitOptions::empty());
    }
}

/// The last lines of a command's output.
#[derive(Default)]
struct Tail(Mutex<VecDeque<String>>);

impl Tail {
    fn push(&self, line: &str) {
        let mut lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !line.trim().is_empty() {
            lines.push_back(line.trim_end().chars().take(TAIL_CHARS).collect());
        }
        if lines.len() > TRACE_LINES {
            lines.pop_front();
        }
    }

    /// The last few, after the error that a stack trace has pushed out of them, if any.
    fn lines(&self) -> Vec<String> {
        let lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let first = lines.len().saturating_sub(TAIL_LINES);
        let error = lines.iter().rposition(|line| names_error(line));
        let above = error.filter(|&at| at < first).into_iter();
        above
            .chain(first..lines.len())
            .map(|at| lines[at].clone())
            .collect()
    }
}

/// Copies `output` to the log until it ends.
/// A log that cannot be written is given up, since a blocked pipe would stall the server.
fn copy(
    output: impl Read,
    log: Option<&Path>,
    secrets: &Secrets,
    tail: &Tail,
    watch: Option<&RegexSet>,
) {
    let open = || File::options().create(true).append(true).open(log?).ok();
    let mut file = open();
    let mut size = log
        .and_then(|log| log.metadata().ok())
        .map_or(0, |m| m.len());
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    loop {
        // A terminal's output ends with an error, which may follow part of a line.
        let _ = (&mut output)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line);
        if line.is_empty() {
            return;
        }
        let mut text = String::from_utf8_lossy(&line);
        if let Some(watch) = watch {
            if text.contains('\x1b') {
                text = ESCAPES.replace_all(&text, "").into_owned().into();
            }
            if watch.is_match(text.trim_end()) {
                // The reader is gone if drainproof was killed.
                let _ = writeln!(io::stdout(), "{}", serde_json::Value::from(text.trim_end()));
            }
            tail.push(&text);
            line.clear();
            continue;
        }
        let text = match text.ends_with('\n') {
            true => secrets.scrub_output(&text),
            false => secrets.scrub_cut(&text),
        };
        line.clear();
        if let Some(log) = log.filter(|_| size >= LARGEST_LOG) {
            let _ = fs::rename(log, log.with_added_extension("1"));
            (file, size) = (open(), 0);
        }
        size += text.len() as u64;
        file.take_if(|file| file.write_all(text.as_bytes()).is_err());
        tail.push(&text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_reach_neither_the_log_nor_its_tail() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("pod.log");
        let mut secrets = Secrets::default();
        secrets.add("hunter22");
        let tail = Tail::default();
        copy(
            &b"token=hunter22\n\n\xff end"[..],
            Some(&log),
            &secrets,
            &tail,
            None,
        );
        assert_eq!(tail.lines(), ["token=[secret]", "\u{fffd} end"]);
        let written = fs::read_to_string(log).unwrap();
        assert_eq!(written, "token=[secret]\n\n\u{fffd} end");
    }

    #[test]
    fn the_line_that_says_why_leads_whatever_surrounds_it() {
        let summary = |output: String| {
            let tail = Tail::default();
            output.lines().for_each(|line| tail.push(line));
            let tail = tail.lines();
            Exit {
                code: 1,
                returned: true,
                tail,
            }
            .summary()
        };
        let noise = format!("{}\n", "x".repeat(200)).repeat(6);
        assert_eq!(summary(format!("{noise}no port")), "exited with 1: no port");
        assert_eq!(
            summary(format!("FATAL: in use\n{noise}")),
            "exited with 1: FATAL: in use"
        );
        let trace = "    at emitError: (node:net)\n".repeat(20);
        let node = format!("Error: in use\n{trace}Emitted 'error' event\n\nNode.js v20");
        assert_eq!(summary(node), "exited with 1: Error: in use");
    }

    #[test]
    fn an_endless_line_is_bounded_on_disk_and_in_the_tail() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("pod.log");
        File::create(&log).unwrap().set_len(LARGEST_LOG).unwrap();
        let flood = io::repeat(b'x').take(20 * LONGEST_LINE);
        let tail = Tail::default();
        copy(flood, Some(&log), &Secrets::default(), &tail, None);
        assert_eq!(tail.lines(), vec!["x".repeat(TAIL_CHARS); TAIL_LINES]);
        assert_eq!(log.metadata().unwrap().len(), 20 * LONGEST_LINE);
        assert!(folder.path().join("pod.log.1").exists());
    }
}
