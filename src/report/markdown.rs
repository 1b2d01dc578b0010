//! GitHub-flavoured Markdown, for a CI job's summary.

use super::digest::{self, CauseGroup, Check, Headline, Mark};
use crate::text::{counted, plain};
use crate::verdict::{Judgement, Level, standing};

/// GitHub drops a job summary of over 1 MiB.
const ROWS: usize = 100;

pub fn run(run: &Judgement) -> String {
    let mut page = Page::new(&Headline::of(run));
    if let Some(ceiling) = &run.ceiling {
        page.figures(ceiling.figures());
        page.checks(
            "Level",
            standing(&ceiling.levels)
                .into_iter()
                .map(Level::check)
                .collect(),
        );
        return page.text;
    }
    for group in CauseGroup::all(run) {
        let worst = group.worst();
        page.heading(&format!(
            "{} lost: {}",
            counted(group.matches, "match"),
            group.cause
        ));
        page.text += &format!("\n{}.\n", escape(&group.pods(10)));
        page.advice(&plain(&worst.what), &worst.fix);
    }
    for (finding, what) in digest::findings(run) {
        let effect = if finding.fails { "Failure" } else { "Warning" };
        page.heading(&format!("{effect}: {}", finding.kind));
        page.advice(&what, &finding.fix);
    }
    page.figures(digest::figures(run, ROWS));
    page.checks("Step", digest::steps(run));
    page.checks("Claim", digest::claims(run));
    page.checks("Expectation", digest::expectations(run));
    page.text
}

/// Takes text that is already plain, and escapes it.
struct Page {
    text: String,
}

impl Page {
    fn new(headline: &Headline) -> Self {
        let (mark, name) = (headline.mark, escape(&headline.name));
        let mut text = format!("## {} {}: {name}\n\n", emoji(mark), mark.word());
        for reason in headline.reasons.iter().take(ROWS) {
            text += &format!("- {}\n", escape(reason));
        }
        Self { text }
    }

    fn heading(&mut self, heading: &str) {
        self.text += &format!("\n### {}\n", escape(heading));
    }

    fn advice(&mut self, what: &str, fix: &str) {
        self.text += &format!("\n{}\n\n**Fix:** {}\n", escape(what), escape(&plain(fix)));
    }

    fn figures(&mut self, figures: Vec<(&str, String)>) {
        if !figures.is_empty() {
            self.text += "\n| Figure | Value |\n|---|---|\n";
        }
        for (label, figure) in figures {
            for line in figure.lines() {
                self.text += &format!("| {label} | {} |\n", escape(line));
            }
        }
    }

    fn checks(&mut self, noun: &str, checks: Vec<Check>) {
        if !checks.is_empty() {
            self.text += &format!("\n| | {noun} | Result |\n|---|---|---|\n");
        }
        for Check { mark, name, detail } in checks.iter().take(ROWS) {
            self.text += &format!(
                "| {} | {} | {} |\n",
                emoji(*mark),
                escape(name),
                escape(detail)
            );
        }
        if checks.len() > ROWS {
            self.text += &format!("\n{} more are in report.json.\n", checks.len() - ROWS);
        }
    }
}

fn emoji(mark: Mark) -> &'static str {
    match mark {
        Mark::Pass => "✅",
        Mark::Fail | Mark::Error => "❌",
        Mark::Inconclusive | Mark::Warning => "⚠️",
    }
}

/// Leaves no markup, HTML or web link.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if "\\`*_[]<>|&~$#@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::fixture;

    #[test]
    fn a_failure_gives_the_verdict_then_the_cause_and_its_fix() {
        let text = run(&fixture::failure());
        assert!(text.starts_with("## ❌ FAIL: rolling-deploy\n\n- 3 of 2,410 matches lost\n"));
        assert!(
            text.contains("### 3 matches lost: grace-too-short\n\n2 on session-1, 1 on session-0.")
        );
        assert!(text.contains("**Fix:** Raise the grace period"));
        assert!(text.contains("| ⚠️ | 1. rollout: waited | assumed: a sleep would explain it |"));
    }

    #[test]
    fn server_text_stays_text() {
        assert_eq!(escape("<b>![a](http://x)|`"), r"\<b\>!\[a\](http\://x)\|\`");
        let text = run(&fixture::failure());
        assert!(
            text.contains(r"\<script\>") && !text.contains("<script>") && !text.contains('\x1b')
        );
    }
}
