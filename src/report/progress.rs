//! A run's progress on standard error: live in a terminal, and plain lines elsewhere.
//!
//! It is drawn by a thread of its own, so an output that nobody reads holds up nothing.

use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::text::{count, millis, or_dash, plain};
use crate::verdict::Snapshot;

const REDRAW: Duration = Duration::from_millis(200);
/// How often a log gets a line, besides one for each phase.
const LINE_EVERY: Duration = Duration::from_secs(5);
/// How long the end of a run waits for the display to be cleared.
const CLEARING: Duration = Duration::from_millis(500);

/// What is drawn on the terminal, if anything is.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Standard error, written above the display, whose next redraw would otherwise erase the text.
pub struct Log;

impl Write for Log {
    fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
        // indicatif's `suspend` would panic on a terminal that has hung up.
        let mut stderr = std::io::stderr().lock();
        SCREEN.clear()?;
        stderr.write_all(text)?;
        Ok(text.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Shows progress until it is dropped.
pub struct Progress {
    messages: Option<Sender<&'static str>>,
    cleared: mpsc::Receiver<()>,
}

impl Progress {
    pub fn start(look: impl Fn() -> Snapshot + Send + 'static) -> Self {
        let (messages, inbox) = mpsc::channel();
        let (clearing, cleared) = mpsc::channel();
        std::thread::spawn(move || {
            let mut display = Display::new();
            loop {
                match inbox.recv_timeout(REDRAW) {
                    Ok(message) => display.print(message),
                    Err(RecvTimeoutError::Timeout) => display.show(&look()),
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
            let _stderr = std::io::stderr().lock();
            display.bar.finish_and_clear();
            drop(clearing);
        });
        let messages = Some(messages);
        Self { messages, cleared }
    }

    pub fn say(&self, message: &'static str) {
        let _ = self.messages.as_ref().map(|sender| sender.send(message));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.messages = None;
        let _ = self.cleared.recv_timeout(CLEARING);
    }
}

struct Display {
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
    began: Instant,
    /// The phase of the last plain line, and when it was printed.
    last: (String, Instant),
}

impl Display {
    fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner:.cyan} {prefix:.bold} {elapsed:.dim}\n{msg}");
        let bar = match std::io::stderr().is_terminal() {
            true => SCREEN
                .add(ProgressBar::new_spinner().with_style(style.expect("the template is valid"))),
            false => ProgressBar::hidden(),
        };
        let began = Instant::now();
        let last = (String::new(), began);
        Self { bar, began, last }
    }

    fn print(&self, line: &str) {
        let _ = Log.write_all(format!("{line}\n").as_bytes());
    }

    fn show(&mut self, run: &Snapshot) {
        let (phase, rows) = (plain(&run.phase), rows(run));
        if !self.bar.is_hidden() {
            let rows = rows.iter().map(|(name, row)| format!("  {name:8} {row}"));
            // Nothing is drawn between a log's clearing of the screen and its text.
            let _stderr = std::io::stderr().lock();
            self.bar.set_prefix(phase);
            self.bar.set_message(rows.collect::<Vec<_>>().join("\n"));
            self.bar.tick();
        } else if phase != self.last.0 || self.last.1.elapsed() >= LINE_EVERY {
            let rows: String =
                (rows.iter().map(|(name, row)| format!(" | {name} {row}"))).collect();
            let seconds = self.began.elapsed().as_secs();
            self.print(&format!("[{seconds:4}s] {phase}{rows}"));
            self.last = (phase, Instant::now());
        }
    }
}

/// The counts that are not zero, or the first if all are.
fn listed(counts: &[(u64, &str)]) -> String {
    let shown = counts.iter().enumerate();
    let shown = shown.filter(|(index, (number, _))| *index == 0 || *number > 0);
    let words = shown.map(|(_, (number, what))| format!("{} {what}", count(*number)));
    words.collect::<Vec<_>>().join(", ")
}

fn rows(run: &Snapshot) -> Vec<(&'static str, String)> {
    let queued = run.players.saturating_sub(run.seated);
    let players = [
        (run.seated, "seated"),
        (queued, "queued"),
        (run.refusals, "refusals"),
    ];
    let matches = [
        (run.live, "live"),
        (run.completed, "completed"),
        (run.lost, "LOST"),
    ];
    let pods = [
        (run.pods_ready, "ready"),
        (run.pods_starting, "starting"),
        (run.pods_draining, "draining"),
    ];
    let [p50, p99, lag] =
        [run.rtt_ms.p50, run.rtt_ms.p99, run.lag_p99_ms].map(|ms| or_dash(ms, millis));
    let mut rows = vec![
        ("players", listed(&players)),
        ("matches", listed(&matches)),
        ("RTT", format!("p50 {p50}, p99 {p99}, own lag {lag}")),
    ];
    if pods.iter().any(|(number, _)| *number > 0) {
        rows.push(("pods", listed(&pods)));
    }
    rows
}
