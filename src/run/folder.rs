//! The folder that a run keeps its history and reports in.

use std::fs::{create_dir, create_dir_all};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Error;
use crate::{history, report};

const PARENT: &str = "reports";

/// Makes `out`, unless it holds a run already; or without `out`, a new folder named for the run.
pub fn create(out: Option<&Path>, name: &str) -> Result<PathBuf, Error> {
    let failed = |path: &Path, error: io::Error| -> Error {
        let path = path.display();
        format!("cannot create the folder {path}: {error}; choose another with --out").into()
    };
    if let Some(out) = out {
        let holds = |file: &&str| out.join(file).symlink_metadata().is_ok();
        let files = [history::FILE_NAME, report::JSON, report::HTML];
        if let Some(file) = files.into_iter().find(holds) {
            let out = out.display();
            return Err(format!("{out} already holds a run ({file}); choose another --out").into());
        }
        create_dir_all(out).map_err(|error| failed(out, error))?;
        return Ok(out.to_owned());
    }
    let parent = Path::new(PARENT);
    create_dir_all(parent).map_err(|error| failed(parent, error))?;
    let safe = |c: char| if c.is_alphanumeric() { c } else { '-' };
    let name: String = name.chars().take(48).map(safe).collect();
    let stem = format!(
        "{name}-{}",
        jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S")
    );
    let (mut folder, mut number) = (parent.join(&stem), 1);
    while let Err(error) = create_dir(&folder) {
        if error.kind() != ErrorKind::AlreadyExists {
            return Err(failed(&folder, error));
        }
        number += 1;
        folder = parent.join(format!("{stem}-{number}"));
    }
    Ok(folder)
}
