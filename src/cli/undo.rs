//! `drainproof undo`

use std::io::Write;

use super::run::ScenarioArgs;
use super::{Error, Exit};
use crate::scenario::Fleet;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: ScenarioArgs,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Result<Exit, Error> {
    let scenario = args.scenario.load()?;
    let done: Vec<String> = match &scenario.fleet {
        #[cfg(feature = "kubernetes")]
        Some(Fleet::Kubernetes(section)) => crate::fleet::kubernetes::undo(section)
            .await
            .map_err(|error| scenario.secrets.scrub(&error.to_string()))?,
        #[cfg(not(feature = "kubernetes"))]
        Some(Fleet::Kubernetes(_)) => {
            return Err("this drainproof was built without the `kubernetes` feature".into());
        }
        Some(Fleet::Local(_)) | None => Vec::new(),
    };
    let text = if done.is_empty() {
        "There is nothing to put back.".to_owned()
    } else {
        scenario.secrets.scrub(&done.join("\n"))
    };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(Exit::Pass)
}
