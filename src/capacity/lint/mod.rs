//! Reviews manifests against a match length. It reads no cluster and runs nothing.
//!
//! An error will lose matches or be rejected by the platform. A warning is likely to hurt. What
//! could be sound, given a server that we cannot see, gets no finding.

mod autoscaler;
mod index;
#[cfg(test)]
mod tests;
mod workload;

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::capacity::scaling::admission;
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

impl Options {
    fn is_session_tier(&self, document: &Document) -> bool {
        match self.workloads.is_empty() {
            true => document.holds_matches(),
            false => {
                !document.kind.is_autoscaler()
                    && self.workloads.iter().any(|name| document.is_named(name))
            }
        }
    }
}

/// The findings, in the order of the documents and then of their lines.
pub fn review(documents: &[Document], options: &Options) -> Vec<Finding> {
    let (index, mut findings) = (Index::of(documents), Vec::new());
    for document in documents {
        let mut review = Review {
            document,
            options,
            findings: Vec::new(),
        };
        if !document.is_patch() {
            for problem in admission::problems(document, options.now) {
                review.add(Severity::Error, problem.rule, &problem.error, problem.fix);
            }
        }
        if document.kind.is_autoscaler() {
            review.autoscaler(index.workload(document), index.rival(document));
        } else {
            review.workload();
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

    fn report(
        &mut self,
        severity: Severity,
        rule: &'static str,
        path: &str,
        why: impl fmt::Display,
        fix: impl Into<String>,
    ) {
        let error = yaml::Error::new(self.document.node.locate(path), why);
        self.add(severity, rule, &error, fix.into());
    }
}
