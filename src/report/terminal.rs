//! The summary that ends a run: the verdict first, and one screen at most.

use std::path::Path;

use anstyle::{AnsiColor, Style};

use super::digest::{self, CauseGroup, Check, Headline, Mark};
use crate::text::{clip, count, counted, plain};
use crate::verdict::{Judgement, Level, standing};

/// The most of each list that is shown; the rest is counted.
const REASONS: usize = 4;
const ERROR_LINES: usize = 14;
const CAUSES: usize = 3;
const PODS: usize = 4;
const LOG_LINES: usize = 2;
const FINDINGS: usize = 2;
const CHECKS: usize = 5;
const MEASURES: usize = 3;
const LEVELS: usize = 20;
/// Longer lines are hard to read however wide the terminal is.
const WIDEST: usize = 110;

/// With `colour`, the text is also wrapped to the terminal. Without, lines stay whole for `grep`.
pub fn summary(run: &Judgement, folder: &Path, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    screen.headline(&Headline::of(run));
    if let Some(ceiling) = &run.ceiling {
        let levels = standing(&ceiling.levels).into_iter().map(Level::check);
        screen.checks("Levels", levels.collect(), LEVELS);
        screen.figures(ceiling.figures());
        return screen.finish(folder);
    }
    losses(&mut screen, run);
    let findings = digest::findings(run);
    if !findings.is_empty() {
        screen.heading("Findings");
    }
    for (finding, what) in findings.iter().take(FINDINGS) {
        let mark = Mark::from(*finding);
        screen.row(
            2,
            &format!("{} {}  ", mark.sign(), finding.kind),
            style(mark),
            what,
        );
        screen.row(4, "Fix: ", BOLD, &plain(&finding.fix));
    }
    screen.more(findings.len().saturating_sub(FINDINGS), "more finding");
    let mut steps = digest::steps(run);
    for (step, check) in steps.iter_mut().enumerate() {
        check.detail = format!("{}\n{}", check.detail, digest::claims_in_brief(run, step));
    }
    screen.checks("Steps", steps, CHECKS);
    screen.checks("Expectations", digest::expectations(run), CHECKS);
    screen.figures(digest::figures(run, MEASURES));
    screen.finish(folder)
}

fn losses(screen: &mut Screen, run: &Judgement) {
    let groups = CauseGroup::all(run);
    if !groups.is_empty() {
        screen.heading("Lost matches");
    }
    for (rank, group) in groups.iter().enumerate() {
        let label = format!("{} {}  ", count(group.matches), group.cause);
        screen.row(2, &label, style(Mark::Fail), &group.pods(PODS));
        if rank < CAUSES {
            let worst = group.worst();
            screen.row(4, "", PLAIN, &plain(&worst.what));
            for line in &worst.log_tail[worst.log_tail.len().saturating_sub(LOG_LINES)..] {
                screen.row(4, "| ", DIM, &clip(&plain(line), WIDEST - 6));
            }
            screen.row(4, "Fix: ", BOLD, &plain(&worst.fix));
        }
    }
}

const PLAIN: Style = Style::new();
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

fn style(mark: Mark) -> Style {
    let colour = match mark {
        Mark::Pass => AnsiColor::Green,
        Mark::Fail | Mark::Error => AnsiColor::Red,
        Mark::Inconclusive | Mark::Warning => AnsiColor::Yellow,
    };
    colour.on_default().bold()
}

/// Lays out text that is already plain.
pub(super) struct Screen {
    pub text: String,
    colour: bool,
    width: usize,
}

impl Screen {
    pub fn new(colour: bool) -> Self {
        let width = if colour {
            textwrap::termwidth().min(WIDEST)
        } else {
            usize::MAX
        };
        Self {
            text: String::new(),
            colour,
            width,
        }
    }

    /// A styled label, and text that wraps beneath its own beginning.
    fn row(&mut self, indent: usize, label: &str, style: Style, text: &str) {
        let style = if self.colour { style } else { PLAIN };
        let first = format!("{:indent$}{style}{label}{style:#}", "");
        let rest = " ".repeat(indent + label.chars().count());
        let options = textwrap::Options::new(self.width)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .break_words(false)
            .initial_indent(&first)
            .subsequent_indent(&rest);
        // The wrapper gives empty text no indent, and so no label.
        let filled = if text.is_empty() {
            first.clone()
        } else {
            textwrap::fill(text, options)
        };
        self.text += filled.trim_end();
        self.text.push('\n');
    }

    pub fn headline(&mut self, headline: &Headline) {
        let label = format!("{}  ", headline.mark.word());
        let mut reasons = headline.reasons.iter();
        let first = reasons
            .next()
            .map_or(String::new(), |reason| format!(": {reason}"));
        self.row(
            0,
            &label,
            style(headline.mark),
            &format!("{}{first}", headline.name),
        );
        // An error may quote a program's last output, which is no list to be cut short.
        let most = if headline.mark == Mark::Error {
            ERROR_LINES
        } else {
            REASONS
        };
        for reason in reasons.by_ref().take(most - 1) {
            self.row(label.len(), "", PLAIN, reason);
        }
        self.more(reasons.len(), "more reason");
    }

    pub fn heading(&mut self, heading: &str) {
        self.text.push('\n');
        self.row(0, heading, BOLD, "");
    }

    /// A row of a table, which is never wrapped.
    pub fn line(&mut self, mark: Option<Mark>, line: &str) {
        let sign = mark.map_or(' ', Mark::sign);
        self.row(
            0,
            &format!("{sign} {}", line.trim_end()),
            mark.map_or(PLAIN, style),
            "",
        );
    }

    fn more(&mut self, hidden: usize, noun: &str) {
        if hidden > 0 {
            let label = format!("and {} in the report", counted(hidden as u64, noun));
            self.row(2, &label, DIM, "");
        }
    }

    /// Where there are more than `most`, those that passed make room for the others.
    pub fn checks(&mut self, heading: &str, checks: Vec<Check>, most: usize) {
        if checks.is_empty() {
            return;
        }
        self.heading(heading);
        let mut shown: Vec<_> = checks.iter().enumerate().collect();
        shown.sort_by_key(|(_, check)| (check.mark != Mark::Fail, check.mark == Mark::Pass));
        shown.truncate(most);
        shown.sort_by_key(|(position, _)| *position);
        let widest = shown
            .iter()
            .map(|(_, check)| check.name.chars().count())
            .max();
        let width = widest.unwrap_or(0).min(30);
        for (_, check) in &shown {
            let label = format!("{} {:width$}  ", check.mark.sign(), clip(&check.name, 30));
            self.row(2, &label, style(check.mark), check.detail.trim_end());
        }
        self.more(checks.len() - shown.len(), "other");
    }

    pub fn figures(&mut self, figures: Vec<(&str, String)>) {
        self.text.push('\n');
        for (label, figure) in figures {
            self.row(0, &format!("{label:13}"), DIM, &figure);
        }
    }

    pub fn finish(mut self, folder: &Path) -> String {
        // A wrapped path could not be clicked or copied.
        self.width = usize::MAX;
        let page = plain(&folder.join(super::HTML).to_string_lossy());
        self.row(0, &format!("{:13}", "Report"), DIM, &page);
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::fixture;
    use crate::verdict::Verdict;

    fn shown(run: &Judgement) -> String {
        summary(run, Path::new("out"), false)
    }

    #[test]
    fn a_pass_leads_with_the_verdict_and_says_what_it_covered() {
        let text = shown(&fixture::pass());
        assert!(
            text.starts_with("PASS  rolling-deploy: none of 2,410 matches lost\n"),
            "{text}"
        );
        assert!(
            text.contains("1,500 live on a pod on its way out"),
            "{text}"
        );
        assert!(
            text.contains("  assumed: waited; shown: exposed\n"),
            "{text}"
        );
        assert!(
            text.contains("Not tested   drains longer than 4.0 s\n"),
            "{text}"
        );
        assert_eq!(text.matches("2 pods stopped").count(), 1, "{text}");
        assert!(text.ends_with("out/report.html\n"), "{text}");
    }

    #[test]
    fn a_failure_lists_its_losses_by_cause_and_pod() {
        let text = shown(&fixture::failure());
        assert!(
            text.contains("3 grace-too-short  2 on session-1, 1 on session-0\n"),
            "{text}"
        );
        assert!(text.contains("\nLost matches\n"), "{text}");
        assert!(text.contains("Fix: Raise the grace period"), "{text}");
    }

    #[test]
    fn server_text_cannot_steer_the_terminal() {
        let text = shown(&fixture::failure());
        assert!(text.contains(r"\u{1b}[2J"), "{text}");
        assert!(!text.chars().any(|c| c.is_control() && c != '\n'));
        assert!(!summary(&fixture::failure(), Path::new("out"), true).contains("\x1b[2J"));
    }

    #[test]
    fn an_error_leads_unless_the_run_had_failed() {
        let mut run = fixture::failure();
        run.error = Some("the disk is full".into());
        assert!(shown(&run).starts_with("FAIL"));
        assert!(shown(&run).contains("the run then stopped: the disk is full"));
        run.verdict = Verdict::Inconclusive;
        assert!(shown(&run).starts_with("ERROR  rolling-deploy: the disk is full\n"));
    }

    #[test]
    fn a_huge_failure_fits_one_screen_and_keeps_the_step_that_failed() {
        let mut run = fixture::failure();
        run.losses = vec![run.losses[0].clone(); 200];
        run.findings = vec![run.findings[0].clone(); 200];
        run.steps
            .splice(0..0, vec![fixture::pass().steps[0].clone(); 50]);
        let text = shown(&run);
        assert!(text.lines().count() <= 40, "{text}");
        assert!(
            text.contains("392 on 196 more pods") && text.contains("✗ 51. rollout"),
            "{text}"
        );
    }
}
