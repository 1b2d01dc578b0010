//! `drainproof lint`

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Error, Exit, print};
use crate::capacity::lint::{self, Finding, Options, Severity};
use crate::manifest::{self, Document, MOST_BYTES};
use crate::scenario::Span;
use crate::text::{counted, plain};
use crate::yaml::{read_text, whole};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests, folders of them, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The longest that a match lasts, as in 90s or 12m
    #[arg(long, value_name = "DURATION")]
    match_length: Span,
    /// The most players expected at once, to check the autoscaler's maximum against
    #[arg(long, value_name = "PLAYERS", value_parser = players)]
    peak: Option<u64>,
    /// The players that one pod holds [default: the autoscaler's target]
    #[arg(long, value_name = "PLAYERS", value_parser = players)]
    per_pod: Option<u64>,
    /// Review the drain of this workload only; may be repeated
    #[arg(long = "workload", value_name = "NAME")]
    workloads: Vec<String>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn players(text: &str) -> Result<u64, Error> {
    match whole(text)? {
        players @ 1.. => Ok(players as u64),
        _ => Err("must be above 0".into()),
    }
}

pub fn run(args: Args) -> Result<Exit, Error> {
    if args.match_length.0.is_zero() {
        return Err("--match-length must be above 0".into());
    }
    let mut documents = Vec::new();
    for path in &args.paths {
        documents.extend(read(path)?);
    }
    let workloads = documents.iter().filter(|document| document.is_workload());
    let absent = |name: &&String| !workloads.clone().any(|it| it.is_named(name));
    if let Some(name) = args.workloads.iter().find(absent) {
        return Err(format!(
            "--workload {}: these manifests hold no such workload",
            plain(name)
        )
        .into());
    }
    let options = Options {
        match_length: args.match_length.0,
        peak: args.peak,
        per_pod: args.per_pod,
        workloads: args.workloads,
        now: jiff::Timestamp::now(),
    };
    let findings = lint::review(&documents, &options);
    let (reviewed, skipped): (Vec<_>, Vec<_>) =
        documents.iter().partition(|it| lint::is_reviewed(it));
    print(&match args.format {
        Format::Text => render(&findings, reviewed.len()) + &render_skipped(&skipped),
        Format::Json => {
            let skipped = Vec::from_iter(skipped.into_iter().map(Document::title));
            let all = json!({"findings": findings, "reviewed": reviewed.len(), "skipped": skipped});
            format!("{all:#}\n")
        }
    });
    let fails = count(&findings, Severity::Error) > 0;
    Ok(if fails { Exit::Fail } else { Exit::Pass })
}

fn count(findings: &[Finding], severity: Severity) -> u64 {
    let severities = findings.iter().map(|finding| finding.severity);
    severities.filter(|each| *each == severity).count() as u64
}

fn read(path: &Path) -> Result<Vec<Document>, Error> {
    if path != Path::new("-") {
        return Ok(manifest::read_path(Path::new(""), path)?);
    }
    let text = read_text(io::stdin(), MOST_BYTES).map_err(|why| format!("cannot read -: {why}"))?;
    Ok(manifest::documents("<stdin>", &text)?)
}

fn render_skipped(skipped: &[&Document]) -> String {
    let mut kinds = BTreeMap::<_, u64>::new();
    for document in skipped {
        *kinds.entry(plain(document.kind_name())).or_default() += 1;
    }
    let kinds = Vec::from_iter(kinds.iter().map(|(kind, count)| format!("{count} {kind}")));
    if kinds.is_empty() {
        return String::new();
    }
    format!("Skipped, with no pod template: {}.\n", kinds.join(", "))
}

fn render(findings: &[Finding], reviewed: usize) -> String {
    if reviewed == 0 {
        return "Nothing to review: there is no workload or autoscaler in these files.\n".into();
    }
    let mut text = String::new();
    for finding in findings {
        let place = format!("{}:{}", plain(&finding.file), finding.line);
        let severity = format!("{:?}", finding.severity).to_lowercase();
        let what = format!("{}: {}", plain(&finding.object), plain(&finding.message));
        text += &format!("{place}: {severity}[{}]: {what}\n", finding.rule);
        text += &format!("  fix: {}\n", plain(&finding.fix));
    }
    let errors = counted(count(findings, Severity::Error), "error");
    let warnings = counted(count(findings, Severity::Warning), "warning");
    let objects = counted(reviewed as u64, "object");
    format!("{text}{errors} and {warnings} in {objects}.\n")
}
