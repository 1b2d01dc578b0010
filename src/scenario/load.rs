//! From a file or a built-in name to a checked [`Scenario`].

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::overrides::{self, Expander};
use super::stored;
use super::{
    Autoscaling, Bot, Expect, Fleet, Forecast, LIMITS, Load, Manifests, Match, Scenario, Secrets,
    Step,
};
use crate::yaml::{self, Node, Origin};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

const MOST_BYTES: usize = 1 << 20;

/// A scenario that cannot be run. It says where, why and what to change, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{}", yaml::printable(.0))]
pub struct Error(String);

/// The load, the fleet, the steps and the expectations of a drainproof run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "drainproof scenario")]
struct File {
    /// Names the run in reports. By default, the file's name.
    name: Option<String>,
    #[serde(default)]
    load: Load,
    #[serde(default, rename = "match")]
    rules: Match,
    #[serde(default)]
    bot: Bot,
    /// The pods under test. With neither this nor `bot.url`, a local fleet of reference servers.
    fleet: Option<Fleet>,
    /// What is done once the ramp is over, in order.
    #[serde(default, rename = "steps")]
    #[schemars(with = "Vec<Step>")]
    _steps: Vec<IgnoredAny>,
    /// What the run must achieve. `lost_matches` is 0 unless given.
    #[serde(default, rename = "expect")]
    #[schemars(with = "Expect")]
    _expect: BTreeMap<String, IgnoredAny>,
    /// Claims to take on trust where the run has no evidence either way. Every report says so.
    #[serde(default)]
    assume: Vec<crate::history::Claim>,
    #[serde(default)]
    autoscaler: Autoscaling,
    #[serde(default)]
    forecast: Forecast,
}

/// The JSON Schema of a scenario file.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(File)
}

/// The names of the scenarios that are part of the program, sorted.
pub fn built_in() -> Vec<&'static str> {
    let mut names = Vec::new();
    let mut folders = vec![&BUILT_IN];
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs().filter(|dir| !dir.path().ends_with("inputs")));
        let paths = folder.files().filter_map(|file| file.path().to_str());
        names.extend(paths.filter_map(|path| path.strip_suffix(".yaml")));
    }
    names.sort_unstable();
    names
}

/// Reads the file at `source` or, if there is none, the built-in scenario of that name.
pub fn load(source: &str, sets: &[String]) -> Result<Scenario, Error> {
    let path = Path::new(source);
    let names = built_in();
    if !path.is_file() && names.contains(&source) {
        let file = BUILT_IN.get_file(format!("{source}.yaml"));
        let text = file.and_then(|file| file.contents_utf8()).unwrap_or("");
        let location = Location {
            folder: ".".into(),
            built_in: path.parent().map(Path::to_owned),
        };
        return parse_in(&variable, text, source, &location, sets);
    }
    let text = std::fs::File::open(path).and_then(|file| yaml::read_text(file, MOST_BYTES));
    let text = text.map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            let advice = yaml::unknown("built-in scenario", source, &names);
            Error(format!("there is no such file, and it is an {advice}"))
        }
        _ => Error(format!("cannot read the scenario {source}: {error}")),
    })?;
    let folder = path.parent().filter(|parent| *parent != Path::new(""));
    parse(&text, source, folder.unwrap_or(Path::new(".")), sets)
}

/// Reads a scenario's text. `name` is the file's, for messages; relative paths start at `folder`.
pub fn parse(text: &str, name: &str, folder: &Path, sets: &[String]) -> Result<Scenario, Error> {
    let location = Location {
        folder: folder.to_owned(),
        built_in: None,
    };
    parse_in(&variable, text, name, &location, sets)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Where the files that a scenario names are.
#[derive(Default)]
pub(super) struct Location {
    folder: PathBuf,
    built_in: Option<PathBuf>,
}

pub(super) fn parse_in(
    environment: &dyn Fn(&str) -> Option<String>,
    text: &str,
    name: &str,
    location: &Location,
    sets: &[String],
) -> Result<Scenario, Error> {
    let text = yaml::read_text(text.as_bytes(), MOST_BYTES)
        .map_err(|error| Error(format!("cannot read the scenario {name}: {error}")))?;
    let mut secrets = Secrets::default();
    let scenario = tree(&text, sets).and_then(|mut root| {
        let mut written = root.clone();
        let mut expander = Expander {
            environment,
            secrets: &mut secrets,
            added: 0,
        };
        expander.expand(&mut root)?;
        let (built_in, most) = (location.built_in.as_deref(), crate::manifest::MOST_BYTES);
        let (manifests, defaults) =
            Manifests::read(&root, &|path| read(&location.folder, built_in, path, most))?;
        if let Some(defaults) = &defaults {
            overrides::fill(&mut root, defaults);
            overrides::fill(&mut written, defaults);
        }
        stored::find_secrets(&root, &mut secrets);
        let text = stored::text(written, &location.folder, &secrets);
        assemble(&root, name, location, manifests, text, secrets.clone())
    });
    scenario.map_err(|error| {
        let place = match error.origin {
            Some(Origin::Line(line)) => format!("{name}:{line}"),
            Some(Origin::Override(at)) => {
                format!("--set {}", sets[at].split('=').next().unwrap_or(""))
            }
            None => name.to_owned(),
        };
        Error(format!("{place}: {}", secrets.scrub(&error.to_string())))
    })
}

fn tree(text: &str, sets: &[String]) -> Result<Node, yaml::Error> {
    let mut documents = yaml::documents(text, LIMITS)?.into_iter();
    let mut root = (documents.next()).unwrap_or_else(|| Node::plain(Origin::Line(1), ""));
    if let Some(second) = documents.next() {
        let message = "a second document starts here; a file holds one scenario";
        return Err(yaml::Error::new(second.origin, message));
    }
    for (at, setting) in sets.iter().enumerate() {
        overrides::set(&mut root, setting, Origin::Override(at))?;
    }
    Ok(root)
}

fn assemble(
    root: &Node,
    name: &str,
    location: &Location,
    manifests: Manifests,
    text: String,
    secrets: Secrets,
) -> Result<Scenario, yaml::Error> {
    let file: File = root.decode()?;
    let steps = root.get("steps").map_or(&[][..], Node::items);
    let steps = (steps.iter().enumerate())
        .map(|(at, step)| {
            Step::read(step, file.load.arrivals > 0.0).map_err(|e| e.within(at).within("steps"))
        })
        .collect::<Result<_, _>>()?;
    let expect = root.get("expect").map(Expect::read).transpose();
    let stem = Path::new(name).file_stem().and_then(|stem| stem.to_str());
    let embedded = || file.bot.url.is_none().then(|| Fleet::Local(Box::default()));
    let mut scenario = Scenario {
        name: secrets.scrub(file.name.as_deref().or(stem).unwrap_or(name)),
        load: file.load,
        rules: file.rules,
        fleet: file.fleet.or_else(embedded),
        bot: file.bot,
        steps,
        expect: expect.map_err(|e| e.within("expect"))?.unwrap_or_default(),
        assume: file.assume,
        autoscaling: file.autoscaler,
        forecast: file.forecast,
        manifests,
        folder: location.folder.clone(),
        built_in: location.built_in.clone(),
        text,
        secrets,
    };
    match scenario.check().and_then(|()| scenario.load_bot()) {
        Ok(()) => Ok(scenario),
        Err(invalid) => Err(root.error(&invalid.path, invalid.message)),
    }
}

impl Scenario {
    /// The text of a file that the scenario names, which for a built-in one may be built in too.
    pub fn read(&self, path: &str, most_bytes: usize) -> io::Result<String> {
        read(&self.folder, self.built_in.as_deref(), path, most_bytes)
    }
}

fn read(
    folder: &Path,
    built_in: Option<&Path>,
    path: &str,
    most_bytes: usize,
) -> io::Result<String> {
    match built_in.and_then(|folder| BUILT_IN.get_file(folder.join(path))) {
        Some(file) => yaml::read_text(file.contents(), most_bytes),
        None => yaml::read_text(std::fs::File::open(folder.join(path))?, most_bytes),
    }
}
