//! The `fleet.kubernetes` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Text;
use super::check::{Invalid, require};

/// A workload on a cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// The kubeconfig context to act on. The current one is never assumed.
    pub context: Option<String>,
    /// In place of `context`: act as the service account of the pod that drainproof runs in.
    pub in_cluster: bool,
    /// The namespace of the workload.
    pub namespace: String,
    /// `deployment/NAME`, `statefulset/NAME`, `fleet/NAME` (Agones) or `gameserverbuild/NAME` (Thundernetes).
    pub workload: String,
    /// The container that runs the game. By default, the one that `lint` takes for it.
    pub container: Option<String>,
    /// Whether to put the image back after a `rollout` step changed it, which is another rollout.
    pub restore_image: bool,
    /// Runs the players in pods. Without it they run on this machine.
    pub workers: Option<Workers>,
    /// How to ask Agones or Thundernetes for a server, when there is no `bot.url`.
    pub allocation: Option<Allocation>,
}

/// How players are seated on a platform. Without a counter or a list, each match gets a server of its own.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Allocation {
    /// Agones: a counter of matches. Each takes 1, on a server that is in use already if one has room.
    pub counter: Option<String>,
    /// Agones: a list of players. Each match adds its own, on a server that has room for them.
    pub list: Option<String>,
    /// Agones: labels that a server must have to be given a match.
    pub labels: BTreeMap<String, Text>,
    /// The port that players dial: its name on Agones, its container port on Thundernetes. By default, the first.
    pub port: Option<String>,
}

/// The pods that the players run in.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Workers {
    /// How many pods share the players.
    pub count: u32,
    /// An image whose entry point is this version of drainproof.
    pub image: String,
    /// Where they run. By default, in the workload's namespace.
    pub namespace: Option<String>,
    /// The CPU that each requests. It has no limit, since throttling would distort RTT.
    pub cpu: Text,
    /// The memory that each requests, and its limit.
    pub memory: Text,
    /// Merged into their pod template: labels, `nodeSelector`, `tolerations`, `imagePullSecrets`.
    pub template: serde_json::Map<String, serde_json::Value>,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            count: 2,
            image: String::new(),
            namespace: None,
            cpu: Text("100m".into()),
            memory: Text("512Mi".into()),
            template: serde_json::Map::new(),
        }
    }
}

/// Each worker costs the API server one forwarded connection.
const MOST_WORKERS: u32 = 200;

impl Kubernetes {
    /// The workload's kind, in lower case, and its name.
    pub fn kind_and_name(&self) -> Option<(String, &str)> {
        let (kind, name) = self.workload.split_once('/')?;
        is_name(name).then(|| (kind.to_lowercase(), name))
    }

    pub fn workers_namespace(&self) -> &str {
        let own = self.workers.as_ref().and_then(|it| it.namespace.as_ref());
        own.unwrap_or(&self.namespace)
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let require = |holds, key: &str, message: &str| {
            require(holds, &format!("fleet.kubernetes.{key}"), message)
        };
        let one_cluster = !(self.context.is_some() && self.in_cluster);
        require(
            one_cluster,
            "in_cluster",
            "give `context` or `in_cluster`, not both",
        )?;
        require(
            is_name(&self.namespace),
            "namespace",
            "give the name of the workload's namespace",
        )?;
        let message = "give KIND/NAME, such as deployment/session-tier";
        require(self.kind_and_name().is_some(), "workload", message)?;
        let Some(workers) = &self.workers else {
            return Ok(());
        };
        let named = workers.namespace.as_deref().is_none_or(is_name);
        require(named, "workers.namespace", "give the name of a namespace")?;
        let named = !workers.image.trim().is_empty();
        require(
            named,
            "workers.image",
            "give an image of drainproof that the cluster can pull",
        )?;
        let message = format!("must be from 1 to {MOST_WORKERS}");
        require(
            (1..=MOST_WORKERS).contains(&workers.count),
            "workers.count",
            &message,
        )?;
        workers.template.keys().try_for_each(|key| {
            let message = "a pod template has only `metadata` and `spec`";
            require(
                key == "metadata" || key == "spec",
                &format!("workers.template.{key}"),
                message,
            )
        })
    }
}

/// Whether Kubernetes could have given an object this name.
fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::scenario::parse;

    const SOUND: &str = "load: {players: 3}\nbot: {url: 'ws://a/'}\nfleet:\n  kubernetes:
    {namespace: games, workload: Deployment/tier, in_cluster: true, workers: {image: 'a:1'}}";

    #[test]
    fn each_mistake_names_its_key() {
        assert!(parse(SOUND, "test", Path::new("."), &[]).is_ok());
        for (set, words) in [
            ("context=a", "not both"),
            ("namespace=null", "workload's namespace"),
            ("workload=tier", "KIND/NAME"),
            ("workload=deployment/a/../b", "KIND/NAME"),
            ("workload=deployment/", "KIND/NAME"),
            ("workers.image=null", "an image"),
            ("workers.count=0", "from 1 to"),
            ("workers.template.nodeSelector.pool=a", "`spec`"),
        ] {
            let sets = [format!("fleet.kubernetes.{set}")];
            let error = parse(SOUND, "test", Path::new("."), &sets)
                .unwrap_err()
                .to_string();
            assert!(error.contains(words), "{set}: {error}");
        }
    }
}
