//! JUnit XML: a case for the verdict, and one for each expectation, step and claim.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::digest::{self, CauseGroup, Check, Headline, Mark};
use crate::text::{counted, plain};
use crate::verdict::{Judgement, Verdict};

pub fn run(run: &Judgement) -> String {
    let mut evidence = String::new();
    for group in CauseGroup::all(run) {
        let (lost, worst) = (counted(group.matches, "match"), group.worst());
        evidence += &format!("{}: {lost} lost ({})\n", group.cause, group.pods(10));
        evidence += &format!("{}\nFix: {}\n\n", plain(&worst.what), plain(&worst.fix));
    }
    for (finding, what) in digest::findings(run) {
        evidence += &format!("{}: {what}\nFix: {}\n\n", finding.kind, plain(&finding.fix));
    }
    for gap in &run.not_tested {
        evidence += &format!("Not tested: {}\n", plain(gap));
    }
    let mut suite = Suite::new(&Headline::of(run), &evidence, run.duration_s);
    let passed = run.verdict == Verdict::Pass;
    for check in digest::expectations(run) {
        suite.add("expect", check, None, passed);
    }
    for (check, step) in digest::steps(run).into_iter().zip(&run.steps) {
        let took = step.ended_s.unwrap_or(run.duration_s) - step.started_s;
        // A search breaks the pod on purpose.
        suite.add("steps", check, Some(took), passed || run.ceiling.is_some());
    }
    for check in digest::claims(run) {
        suite.add("proof", check, None, passed);
    }
    suite.finish()
}

struct Suite {
    suite: TestSuite,
    class: String,
}

impl Suite {
    /// Begins with the case that carries the verdict, so that the file agrees with the exit code.
    fn new(headline: &Headline, evidence: &str, seconds: f64) -> Self {
        let class = format!("drainproof.{}", headline.name);
        let mut suite = TestSuite::new(&headline.name);
        suite.set_time(Duration::try_from_secs_f64(seconds).unwrap_or_default());
        let details = format!("{}\n\n{evidence}", headline.reasons.join("\n"));
        let message = headline.reasons.join("; ");
        let mut case = case("verdict", headline.mark, &message, details.trim_end());
        case.set_classname(&class);
        suite.add_test_case(case);
        Self { suite, class }
    }

    /// With `tolerated`, the run passed whatever this check says, so it may not fail the build.
    fn add(&mut self, group: &str, check: Check, seconds: Option<f64>, tolerated: bool) {
        let mark = if tolerated { Mark::Pass } else { check.mark };
        let mut case = case(&check.name, mark, &check.detail, &check.detail);
        case.set_classname(format!("{}.{group}", self.class));
        case.time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        self.suite.add_test_case(case);
    }

    fn finish(self) -> String {
        let mut report = Report::new("drainproof");
        report.time = self.suite.time;
        report.add_test_suite(self.suite);
        report.to_string().expect("writing to memory cannot fail")
    }
}

/// What proves nothing is an error: CI systems show a skipped case as green.
fn case(name: &str, mark: Mark, message: &str, details: &str) -> TestCase {
    let kind = match mark {
        Mark::Pass | Mark::Warning => {
            let mut case = TestCase::new(name, TestCaseStatus::success());
            case.set_system_out(details);
            return case;
        }
        Mark::Fail => NonSuccessKind::Failure,
        Mark::Error | Mark::Inconclusive => NonSuccessKind::Error,
    };
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(mark.word().to_lowercase());
    status.set_message(message).set_description(details);
    TestCase::new(name, status)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::fixture;

    #[test]
    fn the_counts_agree_with_the_verdict() {
        let mut judgement = fixture::pass();
        assert!(run(&judgement).contains(r#"failures="0""#));
        assert!(run(&judgement).contains(r#"errors="0""#));
        assert_eq!(run(&judgement).matches("<testcase ").count(), 5);
        assert!(run(&judgement).contains(r#"name="1. rollout: exposed""#));
        judgement.verdict = Verdict::Inconclusive;
        assert!(run(&judgement).contains(r#"<error message="none of"#));
        assert!(run(&fixture::failure()).contains(r#"failures="3""#));
    }

    #[test]
    fn server_text_stays_text() {
        let xml = run(&fixture::failure());
        assert!(
            xml.contains("&lt;script&gt;") && xml.contains(r"\u{1b}[2J"),
            "{xml}"
        );
        assert!(!xml.contains("<script") && !xml.contains(['\x1b', '\u{ffff}']));
    }
}
