//! Reviews manifests against a match length. It reads no cluster and runs nothing.
//!
//! An error will lose matches or be rejected by the platform. A warning is likely to hurt. What
//! could be sound, given a server that we cannot see, gets no finding.

mod autoscaler;
mod index;
mod query;
mod service;
#[cfg(test)]
mod tests;
mod workload;

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::capacity::scaling::admission;
use crate::manifest::tiers::{HOLDS_MATCHES, Tiers};
use crate::manifest::{Document, line_of};
use crate::yaml;
use index::Index;

pub struct Options {
    /// The longest that a match lasts.
    pub match_length: Duration,
    /// The most players expected at once.
    pub peak: Option<u64>,
    /// The players that one pod holds, where the manifests do not tell.
    pub per_pod: Option<u64>,
    /// The names of the workloads that hold matches. With none, that is guessed.
    pub workloads: Vec<String>,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub rule: &'static str,
    pub severity: Severity,
    pub file: String,
    pub line: usize,
    /// Such as `Deployment/session-tier`.
    pub object: String,
    pub message: String,
    pub fix: String,
}

pub fn is_reviewed(document: &Document) -> bool {
    document.is_workload() || document.kind.is_autoscaler()
}

/// The findings, in the order of the documents and then of their lines.
pub fn review(documents: &[Document], options: &Options) -> Vec<Finding> {
    let (index, mut findings) = (Index::of(documents), Vec::new());
    let tiers = Tiers::of(documents, &options.workloads);
    let tier_documents = Vec::from_iter(documents.iter().filter(|it| tiers.contains(it)));
    let has_tier = !tier_documents.is_empty();
    // It gives a request to each container that has none.
    let has_limit_range = documents.iter().any(|it| it.kind_name() == "LimitRange");
    let is_service =
        |it: &Document| it.kind_name() == "Service" && it.text("apiVersion") == Some("v1");
    for document in documents
        .iter()
        .filter(|it| is_reviewed(it) || is_service(it))
    {
        let mut review = Review {
            document,
            options,
            findings: Vec::new(),
        };
        if is_reviewed(document) && !document.is_patch() {
            for problem in admission::problems(document, options.now) {
                review.rejected(problem);
            }
        }
        if is_service(document) {
            review.service(tier_documents.iter().copied());
        } else if document.is_workload() {
            let is_tier = tiers.contains(document);
            review.workload(is_tier);
            if !is_tier {
                review.passed_over(has_tier);
            }
        } else {
            let workload = index.workload(document);
            let is_tier = workload.map(|workload| tiers.contains(workload));
            review.autoscaler(is_tier, index.rival(document));
            let mismatch = workload.and_then(|it| admission::mismatch(document, it));
            if let Some(problem) = mismatch.filter(|it| {
                is_tier == Some(true) && !(has_limit_range && it.rule == "missing-request")
            }) {
                review.rejected(problem);
            }
        }
        review.findings.sort_by_key(|finding| finding.line);
        findings.append(&mut review.findings);
    }
    findings
}

/// The review of one document.
struct Review<'a> {
    document: &'a Document,
    options: &'a Options,
    findings: Vec<Finding>,
}

impl Review<'_> {
    fn add(&mut self, severity: Severity, rule: &'static str, error: &yaml::Error, fix: String) {
        self.findings.push(Finding {
            rule,
            severity,
            file: self.document.file.to_string(),
            line: line_of(error),
            object: self.document.title(),
            message: error.to_string(),
            fix,
        });
    }

    fn rejected(&mut self, problem: admission::Problem) {
        self.add(Severity::Error, problem.rule, &problem.error, problem.fix);
    }

    fn at(&self, path: &str, why: impl fmt::Display) -> yaml::Error {
        yaml::Error::new(self.document.node.locate(path), why)
    }

    fn error(&mut self, rule: &'static str, path: &str, why: &str, fix: &str) {
        self.add(Severity::Error, rule, &self.at(path, why), fix.into());
    }

    fn warn(&mut self, rule: &'static str, path: &str, why: &str, fix: &str) {
        self.add(Severity::Warning, rule, &self.at(path, why), fix.into());
    }

    /// Names a workload that only a guess left out. With no tier at all, that guess is in doubt.
    fn passed_over(&mut self, has_tier: bool) {
        let said = self.document.annotation("metadata", HOLDS_MATCHES);
        if said.is_none() && self.options.workloads.is_empty() {
            let severity = if has_tier {
                Severity::Note
            } else {
                Severity::Warning
            };
            let why = "this does not look as if it holds matches, so its drain was not reviewed";
            let fix = format!("if it does, pass --workload {}", self.document.name());
            self.add(
                severity,
                "not-a-session-tier",
                &self.at("metadata", why),
                fix,
            );
        }
    }
}
