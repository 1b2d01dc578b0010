//! A judgement, rendered for people and for machines.
//!
//! Every format takes its words from `digest`, so that they agree. Any string of a judgement may
//! hold text from a server: each format passes it through `text::plain` and its own escaping.

mod ceiling;
pub mod compare;
mod digest;
#[cfg(test)]
mod fixture;
mod forecast_summary;
pub mod frames;
mod hlog;
mod html;
mod junit;
mod markdown;
pub mod metrics;
pub mod probe;
pub mod progress;
pub mod terminal;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::history;
use crate::verdict::Judgement;

pub const JSON: &str = "report.json";
pub const HTML: &str = "report.html";
pub const JUNIT: &str = "junit.xml";
pub const MARKDOWN: &str = "summary.md";
pub const HISTOGRAMS: &str = "latency.hlog";

#[derive(Debug, thiserror::Error)]
#[error("cannot write the report {}: {source}; free some space or choose another --out", path.display())]
pub struct Error {
    path: PathBuf,
    source: io::Error,
}

/// Writes every report of a run into its folder, replacing any that are there.
pub fn write_all(folder: &Path, judgement: &Judgement) -> Result<(), Error> {
    write(folder, JSON, json(judgement))?;
    write(folder, HTML, html::page(judgement))?;
    write(folder, JUNIT, junit::run(judgement))?;
    write(folder, MARKDOWN, markdown::run(judgement))?;
    let sizing = judgement.ceiling.iter().flat_map(|it| &it.sizing);
    for (name, text) in sizing.flat_map(|sizing| &sizing.manifests) {
        write(folder, name, text)?;
    }
    if judgement.rtt_ms.count + judgement.connect_ms.count == 0
        || !folder.join(history::FILE_NAME).exists()
    {
        return Ok(());
    }
    let path = folder.join(HISTOGRAMS);
    let started = judgement
        .started
        .parse::<jiff::Timestamp>()
        .unwrap_or_default();
    let log = || {
        let mut file = BufWriter::new(File::create(&path)?);
        hlog::write(folder, started.into(), &mut file).map_err(io::Error::other)?;
        file.flush()
    };
    log().map_err(|source| Error { path, source })
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports are plain data") + "\n"
}

fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> Result<(), Error> {
    let path = folder.join(name);
    std::fs::write(&path, content).map_err(|source| Error { path, source })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_has_the_promised_keys_and_server_text_as_it_came() {
        let folder = tempfile::tempdir().unwrap();
        write_all(folder.path(), &fixture::failure()).unwrap();
        let text = std::fs::read_to_string(folder.path().join(JSON)).unwrap();
        let json: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(json["format"], 1);
        assert_eq!(json["verdict"], "fail");
        assert_eq!(json["players"]["peak"], 3000);
        assert_eq!(json["matches"]["lost"], 3);
        assert_eq!(json["lost_matches"][0]["cause"], "grace-too-short");
        assert_eq!(json["lost_matches"][0]["seen"], fixture::HOSTILE);
        assert_eq!(json["rtt_ms"]["count"], 1000);
        assert_eq!(json["uptime_percent"], 99.98);
        assert!(!text.contains('\x1b'));
    }

    #[test]
    fn the_published_report_schema_is_current() {
        let settings = schemars::generate::SchemaSettings::default().for_serialize();
        let mut schema = settings
            .into_generator()
            .into_root_schema_for::<Judgement>();
        // A released report of the same format lacks these keys, and is still valid.
        let added = [
            (
                "/$defs/ForecastSummary/required",
                "ceiling_is_at_least window",
            ),
            (
                "/required",
                "proof not_tested unanswered_inputs packet_loss_percent http_ms message_gap_ms measures checks traffic",
            ),
            ("/$defs/Matches/required", "short_handed"),
            ("/$defs/Reconnects/required", "moves"),
            ("/$defs/PodReport/required", "workload container version"),
            ("/$defs/Level/required", "expectations"),
        ];
        for (list, keys) in added {
            let required = schema.pointer_mut(list).unwrap().as_array_mut().unwrap();
            required.retain(|key| !keys.split(' ').any(|added| key == added));
        }
        crate::assert_published("docs/report.schema.json", &schema);
    }

    #[test]
    fn a_folder_that_is_not_there_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let error = write_all(&folder.path().join("gone"), &fixture::pass()).unwrap_err();
        assert!(error.to_string().contains("gone/report.json"), "{error}");
    }
}
