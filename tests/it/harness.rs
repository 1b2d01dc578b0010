//! Runs the real binary in a folder of its own, and reads what it leaves behind.
//!
//! ```ignore
//! let run = Trial::yaml("load: {players: 30}\nfleet: {local: {}}").set("match.length=2s").run();
//! run.exits(0);
//! assert_eq!(run.report()["matches"]["lost"], 0);
//! ```

use std::fmt;
use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use drainproof::history::{Event, PodEvent, Reader, Record};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_drainproof");

/// Far beyond what anything here takes on a loaded machine. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Polls until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Checks several cases at once, since a run mostly waits, and fails after the last if any did.
pub fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    const AT_ONCE: usize = 5;
    // The lanes are shared by all tests: ten runs at once starve each other on two cores.
    static LANES: [Mutex<()>; AT_ONCE] = [const { Mutex::new(()) }; AT_ONCE];
    let cases = Mutex::new(Vec::from_iter(cases).into_iter());
    let next = || cases.lock().unwrap().next();
    let failures = |lane: &Mutex<()>| {
        let outcomes = std::iter::from_fn(next).map(|case| {
            let _mine = lane.lock().unwrap();
            catch_unwind(AssertUnwindSafe(|| check(case)))
        });
        outcomes.filter(Result::is_err).count()
    };
    let failed: usize = std::thread::scope(|scope| {
        let lanes = LANES
            .each_ref()
            .map(|lane| scope.spawn(move || failures(lane)));
        lanes.into_iter().map(|lane| lane.join().unwrap()).sum()
    });
    assert_eq!(failed, 0, "some cases failed, as shown above");
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Every live process whose working folder is within `folder`, with its command line.
pub fn processes_in(folder: &Path) -> Vec<(u32, String)> {
    let folder = folder.canonicalize().unwrap();
    let process = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let within = fs::read_link(entry.path().join("cwd")).ok()?;
        within.strip_prefix(&folder).ok()?;
        let words = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        Some((pid, words.replace('\0', " ")))
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(process).collect()
}

/// A command that has not started. It will run in a new temporary folder.
pub struct Trial {
    command: Command,
    folder: TempDir,
    out: PathBuf,
}

impl Trial {
    /// `drainproof` with these arguments.
    pub fn command(arguments: &[&str]) -> Self {
        Self::through(&[], arguments)
    }

    /// The same, as the last arguments of `wrapper`.
    pub fn through(wrapper: &[&str], arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let words = [wrapper, &[BINARY], arguments].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&folder);
        command.stdin(Stdio::null());
        command.stdout(File::create(folder.path().join("stdout")).unwrap());
        command.stderr(File::create(folder.path().join("stderr")).unwrap());
        let out = folder.path().join("out");
        Self {
            command,
            folder,
            out,
        }
    }

    /// `drainproof SUBCOMMAND scenario.yaml --out out`, on a scenario with this text.
    pub fn subcommand(subcommand: &str, yaml: &str) -> Self {
        Self::command(&[subcommand, "scenario.yaml", "--out", "out"]).write("scenario.yaml", yaml)
    }

    /// `drainproof run` on a scenario with this text.
    pub fn yaml(yaml: &str) -> Self {
        Self::subcommand("run", yaml)
    }

    /// `drainproof run` on a scenario in the repository.
    pub fn file(path: &str) -> Self {
        Self::command(&["run", repository(path).to_str().unwrap(), "--out", "out"])
    }

    /// Adds `--set ASSIGNMENT`.
    pub fn set(self, assignment: &str) -> Self {
        self.with(|command| command.args(["--set", assignment]))
    }

    /// Changes the command in any other way.
    pub fn with(mut self, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        change(&mut self.command);
        self
    }

    /// Puts a file in the folder that the command runs in.
    pub fn write(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub fn spawn(mut self) -> Run {
        Run {
            child: self.command.spawn().unwrap(),
            folder: self.folder,
            out: self.out,
            code: None,
        }
    }

    /// Runs to the end.
    #[track_caller]
    pub fn run(self) -> Run {
        self.spawn().finish()
    }
}

/// A command that has started. Dropping it kills it and removes its folder, which a failing test keeps.
pub struct Run {
    child: Child,
    folder: TempDir,
    /// The run's own folder.
    pub out: PathBuf,
    /// None until it has finished, or if a signal ended it.
    pub code: Option<i32>,
}

impl Run {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The folder that the command runs in.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    #[track_caller]
    pub fn finish(mut self) -> Self {
        self.code = wait_for("the command to end", || self.child.try_wait().unwrap()).code();
        self
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts a pass in which matches were played and all of them completed.
    #[track_caller]
    pub fn loses_nothing(&self) -> &Self {
        let matches = &self.exits(0).report()["matches"];
        assert!(matches["completed"].as_u64() > Some(0), "{self}");
        assert_eq!(matches["lost"], 0, "{self}");
        self
    }

    /// Asserts that standard output or standard error holds `text`, however its lines were wrapped.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let said = flat(&(self.stdout() + &self.stderr()));
        assert!(said.contains(&flat(text)), "expected {text:?} from {self}");
        self
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join("stdout")).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join("stderr")).unwrap()).into()
    }

    /// A file in the run's own folder.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        let text = fs::read_to_string(self.out.join(name));
        text.unwrap_or_else(|error| panic!("cannot read {name}: {error}, after {self}"))
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.read("report.json")).unwrap()
    }

    /// The history as far as it has been written.
    pub fn history(&self) -> Vec<Record> {
        let records = Reader::open(&self.out).into_iter().flatten();
        records.map_while(Result::ok).collect()
    }

    /// What one pod did, without its usage.
    pub fn pod_events(&self, name: &str) -> Vec<PodEvent> {
        let of_pod = |record: Record| match record.event {
            Event::Pod { pod, change } if pod == name => Some(change),
            _ => None,
        };
        let events = self.history().into_iter().filter_map(of_pod);
        (events.filter(|event| !matches!(event, PodEvent::Usage { .. }))).collect()
    }

    /// Waits until the stored history, which lags by a second or so, holds such an event.
    #[track_caller]
    pub fn wait_for_event(&mut self, wanted: impl Fn(&Event) -> bool) -> Record {
        let found = wait_for("an event in the history", || {
            let ended = self.child.try_wait().unwrap().is_some();
            let found = self.history().into_iter().find(|r| wanted(&r.event));
            (ended || found.is_some()).then_some(found)
        });
        found.unwrap_or_else(|| panic!("the event never came, in {self}"))
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (folder, stderr, stdout) = (self.folder().display(), self.stderr(), self.stdout());
        write!(f, "the run in {folder}:\n{stderr}\n{stdout}")
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.folder.disable_cleanup(std::thread::panicking());
    }
}
