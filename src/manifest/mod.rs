//! Kubernetes, KEDA, Agones and Thundernetes manifests. Only the fields that we read are declared.

pub mod agones;
pub mod autoscaling;
mod quantity;
mod read;
pub mod tiers;
pub mod workload;

use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::yaml::{self, Node, Origin};

pub use quantity::Quantity;
pub use read::{MOST_BYTES, documents, read_path};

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
    /// Any other. It is a workload if it holds a pod template.
    Other,
}

impl Kind {
    /// Each with its name and its API group.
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

    /// One of ours that is misspelt must not pass for another.
    fn of(node: &Node) -> Result<Self, yaml::Error> {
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
                return Ok(kind);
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
        Ok(Self::Other)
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

/// One object. One that holds several pod templates is a document for each.
#[derive(Clone, Debug)]
pub struct Document {
    pub file: Arc<str>,
    pub kind: Kind,
    pub node: Arc<Node>,
    /// The path of the pod template's `spec`. Empty unless this is a workload.
    pub pod_path: String,
}

impl Document {
    pub fn text(&self, path: &str) -> Option<&str> {
        self.node.get(path)?.text()
    }

    pub fn name(&self) -> &str {
        let name = self.text("metadata.name");
        name.or(self.text("metadata.generateName")).unwrap_or("")
    }

    pub fn kind_name(&self) -> &str {
        self.text("kind").unwrap_or("")
    }

    pub fn is_workload(&self) -> bool {
        !self.pod_path.is_empty()
    }

    pub fn namespace(&self) -> &str {
        self.text("metadata.namespace").unwrap_or("default")
    }

    /// `Deployment/session-tier`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind_name(), self.name())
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
        self.target() == Some((workload.kind_name(), workload.name()))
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
