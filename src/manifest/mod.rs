//! Kubernetes, KEDA, Agones and Thundernetes manifests. Only the fields that we read are declared.

pub mod agones;
pub mod autoscaling;
mod quantity;
pub mod workload;

use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::yaml::{self, Limits, Node, Origin};

pub use quantity::Quantity;

/// The largest file of manifests. Charts that carry their CRDs render to a few MiB.
pub const MOST_BYTES: usize = 32 << 20;
/// The schemas in CRDs nest deeply.
const LIMITS: Limits = Limits {
    depth: 128,
    copied_bytes: 32 << 20,
};

/// It begins with the file and the line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", yaml::printable(.0))]
pub struct Error(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Deployment,
    StatefulSet,
    Fleet,
    GameServer,
    GameServerBuild,
    HorizontalPodAutoscaler,
    ScaledObject,
    FleetAutoscaler,
}

impl Kind {
    /// Each with its name and its API group, in the order of their declaration.
    const ALL: [(Self, &str, &str); 8] = [
        (Self::Deployment, "Deployment", "apps"),
        (Self::StatefulSet, "StatefulSet", "apps"),
        (Self::Fleet, "Fleet", "agones.dev"),
        (Self::GameServer, "GameServer", "agones.dev"),
        (Self::GameServerBuild, "GameServerBuild", "mps.playfab.com"),
        (
            Self::HorizontalPodAutoscaler,
            "HorizontalPodAutoscaler",
            "autoscaling",
        ),
        (Self::ScaledObject, "ScaledObject", "keda.sh"),
        (
            Self::FleetAutoscaler,
            "FleetAutoscaler",
            "autoscaling.agones.dev",
        ),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// None for a kind that is not ours. One of ours that is misspelt must not be skipped as that.
    fn of(node: &Node) -> Result<Option<Self>, yaml::Error> {
        let text = |path| node.get(path).and_then(Node::text).unwrap_or("");
        let (name, group) = (
            text("kind"),
            text("apiVersion")
                .split_once('/')
                .map_or("", |(group, _)| group),
        );
        let letters = |text: &str| {
            text.replace(|c: char| !c.is_ascii_alphabetic(), "")
                .to_lowercase()
        };
        for (kind, own_name, own_group) in Self::ALL {
            if (name, group) == (own_name, own_group) {
                return Ok(Some(kind));
            }
            // Other projects have kinds of the same names, in groups of their own.
            let near_group = letters(group) == letters(own_group)
                || (group.is_empty() && node.get("apiVersion").is_some());
            if near_group && letters(name) == letters(own_name) {
                return Err(node.error(
                    "kind",
                    format!(
                        "a cluster knows this only as `{own_name}`, in the API group `{own_group}`"
                    ),
                ));
            }
        }
        Ok(None)
    }

    pub fn is_autoscaler(self) -> bool {
        matches!(
            self,
            Self::HorizontalPodAutoscaler | Self::ScaledObject | Self::FleetAutoscaler
        )
    }

    /// Whether the platform leaves a busy server alone when it scales in or rolls out.
    pub fn spares_busy_servers(self) -> bool {
        matches!(
            self,
            Self::Fleet | Self::GameServer | Self::GameServerBuild | Self::FleetAutoscaler
        )
    }
}

/// One object of a kind that we know.
#[derive(Clone, Debug)]
pub struct Document {
    pub file: Arc<str>,
    pub kind: Kind,
    pub node: Node,
}

impl Document {
    pub fn text(&self, path: &str) -> Option<&str> {
        self.node.get(path)?.text()
    }

    pub fn name(&self) -> &str {
        self.text("metadata.name").unwrap_or("")
    }

    pub fn namespace(&self) -> &str {
        self.text("metadata.namespace").unwrap_or("default")
    }

    /// `Deployment/session-tier`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind.name(), self.name())
    }

    /// Whether `name` is its name or its title.
    pub fn is_named(&self, name: &str) -> bool {
        self.name() == name || self.title().eq_ignore_ascii_case(name)
    }

    /// The annotation `key`, where `metadata` is the path of an object's metadata.
    pub fn annotation(&self, metadata: &str, key: &str) -> Option<&str> {
        let annotations = self.node.get(&format!("{metadata}.annotations"))?.entries();
        annotations
            .iter()
            .find(|entry| entry.key == key)?
            .node
            .text()
    }

    pub fn spec<T: DeserializeOwned>(&self) -> Result<T, yaml::Error> {
        (self.node.decode_at("spec")?).ok_or_else(|| self.node.error("spec", "is missing"))
    }

    /// The same, with the file and the line in its error.
    pub fn read_spec<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.spec().map_err(|error| self.explain(error))
    }

    /// The kind and the name of the workload that this autoscaler manages.
    pub fn target(&self) -> Option<(&str, &str)> {
        if self.kind == Kind::FleetAutoscaler {
            return Some(("Fleet", self.text("spec.fleetName")?));
        }
        let kind = self
            .text("spec.scaleTargetRef.kind")
            .unwrap_or("Deployment");
        Some((kind, self.text("spec.scaleTargetRef.name")?))
    }

    /// A namespace that is left out is decided when the file is applied, so it matches any.
    pub fn scales(&self, workload: &Self) -> bool {
        let namespaces = (self.text("metadata.namespace")).zip(workload.text("metadata.namespace"));
        self.target() == Some((workload.kind.name(), workload.name()))
            && namespaces.is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Puts the file and the line before an error that arose in this document.
    pub fn explain(&self, error: yaml::Error) -> Error {
        locate(&self.file, &error)
    }

    pub fn error(&self, path: &str, message: impl std::fmt::Display) -> Error {
        self.explain(self.node.error(path, message))
    }
}

/// The line of an error that arose in a file.
pub fn line_of(error: &yaml::Error) -> usize {
    match error.origin {
        Some(Origin::Line(line)) => line,
        _ => 1,
    }
}

fn locate(file: &str, error: &yaml::Error) -> Error {
    Error(format!("{file}:{}: {error}", line_of(error)))
}

/// The objects in `text`, those inside `List`s included. Other kinds are skipped.
pub fn documents(file: &str, text: &str) -> Result<Vec<Document>, Error> {
    let unrendered = |line: usize| {
        Error(format!(
            "{file}:{line}: this is a template; render it first, as in `helm template CHART | drainproof lint -`"
        ))
    };
    let mut nodes = yaml::documents(text, LIMITS).map_err(|error| {
        let is_template = |line: &str| line.contains("{{") && !line.trim_start().starts_with('#');
        // A ConfigMap may hold templates of its own, far from an ordinary mistake.
        let near = |at: usize| at.abs_diff(line_of(&error)) <= 2;
        let mut lines = (1..).zip(text.lines());
        match lines.find(|&(at, line)| is_template(line) && (near(at) || is_helm(line))) {
            Some((at, _)) => unrendered(at),
            None => locate(file, &error),
        }
    })?;
    nodes.reverse();
    let (file, mut documents) = (Arc::<str>::from(file), Vec::new());
    while let Some(node) = nodes.pop() {
        let kind = node.get("kind").and_then(Node::text).unwrap_or("");
        if let Some(items) = node.get("items").filter(|_| kind.ends_with("List")) {
            nodes.extend(items.items().iter().rev().cloned());
        } else if let Some(kind) = Kind::of(&node).map_err(|error| locate(&file, &error))? {
            if let Some(Origin::Line(line)) = find_helm(&node) {
                return Err(unrendered(line));
            }
            let file = file.clone();
            documents.push(Document { file, kind, node });
        }
    }
    Ok(documents)
}

fn is_helm(text: &str) -> bool {
    let marks = [".Values", ".Release", ".Chart", "include \""];
    text.split_once("{{")
        .is_some_and(|(_, rest)| marks.iter().any(|mark| rest.contains(mark)))
}

/// A chart whose actions are all inside quotes is valid YAML.
fn find_helm(node: &Node) -> Option<Origin> {
    if node.text().is_some_and(is_helm) {
        return Some(node.origin);
    }
    let values = node.entries().iter().map(|entry| &entry.node);
    values.chain(node.items()).find_map(find_helm)
}
