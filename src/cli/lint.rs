//! `drainproof lint`

use std::fs::{self, File};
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
        read(path, &mut documents)?;
    }
    let absent = |name: &&String| {
        !documents
            .iter()
            .any(|d| !d.kind.is_autoscaler() && d.is_named(name))
    };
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
    let reviewed = documents.len();
    print(&match args.format {
        Format::Text => render(&findings, reviewed),
        Format::Json => format!(
            "{:#}\n",
            json!({"findings": findings, "reviewed": reviewed})
        ),
    });
    let fails = count(&findings, Severity::Error) > 0;
    Ok(if fails { Exit::Fail } else { Exit::Pass })
}

fn count(findings: &[Finding], severity: Severity) -> u64 {
    let severities = findings.iter().map(|finding| finding.severity);
    severities.filter(|each| *each == severity).count() as u64
}

fn unreadable(path: &Path, error: io::Error) -> String {
    format!("cannot read {}: {error}", plain(&path.to_string_lossy()))
}

fn text_of(path: &Path) -> Result<String, String> {
    (File::open(path).and_then(|file| read_text(file, MOST_BYTES)))
        .map_err(|error| unreadable(path, error))
}

fn read(path: &Path, documents: &mut Vec<Document>) -> Result<(), Error> {
    if path.is_dir() {
        return read_folder(path, documents);
    }
    let (name, text) = match path == Path::new("-") {
        true => (
            "<stdin>".into(),
            read_text(io::stdin(), MOST_BYTES).map_err(|error| unreadable(path, error))?,
        ),
        false => (path.to_string_lossy(), text_of(path)?),
    };
    // What a failed `helm template` leaves in a pipe must not pass.
    if text.trim().is_empty() {
        return Err(format!("{} is empty", plain(&name)).into());
    }
    documents.extend(manifest::documents(&name, &text)?);
    Ok(())
}

/// Hidden entries and links to folders are passed over, and so is YAML that is no manifest.
fn read_folder(folder: &Path, documents: &mut Vec<Document>) -> Result<(), Error> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|error| unreadable(folder, error))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if entry.file_type()?.is_dir() {
            read_folder(&path, documents)?;
        } else if ["yaml", "yml", "json"]
            .iter()
            .any(|known| extension == *known)
            && path.is_file()
        {
            let text = text_of(&path)?;
            if text.contains("apiVersion") {
                documents.extend(manifest::documents(&path.to_string_lossy(), &text)?);
            }
        }
    }
    Ok(())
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
