//! From a file or a built-in name to a checked [`Scenario`].

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use serde::de::IgnoredAny;

use super::overrides::{self, Expander};
use super::stored;
use super::{Expect, Fleet, LIMITS, Manifests, Scenario, Secrets, Step};
use crate::manifest::{self, Document};
use crate::yaml::{self, Node, Origin};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

const MOST_BYTES: usize = 1 << 20;

/// A scenario that cannot be run. It says where, why and what to change, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{}", yaml::printable(.0))]
pub struct Error(String);

/// The JSON Schema of a scenario file.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Scenario)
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

impl Location {
    fn manifests(&self, path: &str) -> Result<Vec<Document>, manifest::Error> {
        let built_in = self.built_in.as_ref();
        match built_in.and_then(|folder| BUILT_IN.get_file(folder.join(path))?.contents_utf8()) {
            Some(text) => manifest::documents(path, text),
            None => manifest::read_path(&self.folder, path.as_ref()),
        }
    }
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
        let (manifests, defaults) = Manifests::read(&root, &|path| location.manifests(path))?;
        if let Some(defaults) = &defaults {
            overrides::fill(&mut root, defaults);
            overrides::fill(&mut written, defaults);
        }
        stored::find_secrets(&root, &mut secrets);
        let text = stored::text(written, &location.folder, &secrets);
        let scenario = Scenario {
            manifests,
            folder: location.folder.clone(),
            built_in: location.built_in.clone(),
            text,
            secrets: secrets.clone(),
            ..root.decode()?
        };
        scenario.complete(&root, name)
    });
    scenario.map_err(|error| {
        let place = match error.origin {
            Some(Origin::Line(line)) => format!("{name}:{line}"),
            Some(Origin::Override(at)) => {
                format!(
                    "--set {}",
                    sets[at].split(['=', ':', ' ']).next().unwrap_or("")
                )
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

impl Scenario {
    /// Reads what serde passed over, fills in the defaults that depend on other keys, and checks all.
    fn complete(mut self, root: &Node, file: &str) -> Result<Self, yaml::Error> {
        let name: Option<String> = root.decode_at("name")?;
        let stem = Path::new(file).file_stem().and_then(|stem| stem.to_str());
        self.name = self.secrets.scrub(name.as_deref().or(stem).unwrap_or(file));
        if let Some(seats) = super::seats::Seats::read(root)? {
            (self.rules.min_seats, self.rules.seats) = seats.bounds();
        } else {
            self.rules.seats = self.rules.min_seats;
        }
        // Each must be of the right shape, or it would pass for empty.
        root.decode_at::<Vec<IgnoredAny>>("steps")?;
        root.decode_at::<BTreeMap<String, IgnoredAny>>("expect")?;
        let steps = root.get("steps").map_or(&[][..], Node::items);
        for (at, step) in steps.iter().enumerate() {
            let step = Step::read(step, self.load.arrivals > 0.0);
            let step = step.map_err(|error| error.within(at).within("steps"))?;
            self.steps.push(step);
        }
        if let Some(section) = root.get("expect") {
            self.expect = Expect::read(section).map_err(|error| error.within("expect"))?;
        }
        if self.fleet.is_none() && self.bot.url.is_none() {
            self.fleet = Some(Fleet::Local(Box::default()));
        }
        let checked = self.check().and_then(|()| self.load_bot());
        checked.map_err(|invalid| root.error(&invalid.path, invalid.message))?;
        Ok(self)
    }

    /// The text of a file that the scenario names, which for a built-in one may be built in too.
    pub fn read(&self, path: &str, most_bytes: usize) -> io::Result<String> {
        let built_in = self.built_in.as_ref();
        match built_in.and_then(|folder| BUILT_IN.get_file(folder.join(path))) {
            Some(file) => yaml::read_text(file.contents(), most_bytes),
            None => yaml::read_text(std::fs::File::open(self.folder.join(path))?, most_bytes),
        }
    }
}
