//! The `fleet.kubernetes` section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Text;
use super::check::{Invalid, require};

/// The pods under test on a cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// The kubeconfig context to act on. The current one is never assumed.
    pub context: Option<String>,
    /// In place of `context`: act as the service account of the pod that drainproof runs in.
    pub in_cluster: bool,
    /// The namespace of the workload.
    pub namespace: String,
    /// `KIND/NAME` of any resource with a `scale` subresource, such as `deployment/arena`.
    pub workload: String,
    /// In place of `workload`: several to watch, with the game first.
    pub workloads: Vec<String>,
    /// The game's pods by label, whatever owns them, such as `app=arena`.
    pub selector: Option<String>,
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
    /// The image that holds `bot.command`. The workers run in it, with drainproof copied from `image`.
    pub client_image: Option<String>,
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
            client_image: None,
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
    /// Each `KIND/NAME`. There is none if the pods are named by `selector` alone.
    pub fn workloads(&self) -> Vec<&str> {
        if self.workloads.is_empty() && !self.workload.is_empty() {
            return vec![&self.workload];
        }
        self.workloads.iter().map(String::as_str).collect()
    }

    /// The position of the workload that a step names: in full, or by its name if that is unique.
    pub fn position(&self, wanted: &str) -> Option<usize> {
        let is_it = |(_, it): &(usize, &str)| {
            it.eq_ignore_ascii_case(wanted) || kind_and_name(it).is_some_and(|it| it.1 == wanted)
        };
        let mut found = self.workloads().into_iter().enumerate().filter(is_it);
        Some(found.next().filter(|_| found.next().is_none())?.0)
    }

    /// The first workload's kind and name.
    pub fn kind_and_name(&self) -> Option<(String, &str)> {
        kind_and_name(self.workloads().first()?)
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
        let all = self.workloads();
        let message = "give KIND/NAME, such as deployment/session-tier, or else a `selector`";
        require(
            !all.is_empty() || self.selector.is_some(),
            "workload",
            message,
        )?;
        let one_first = self.workload.is_empty() || all.first() == Some(&&*self.workload);
        require(
            one_first,
            "workloads",
            "give `workload` or `workloads`, not both",
        )?;
        let key = if self.workloads.is_empty() {
            "workload"
        } else {
            "workloads"
        };
        for (at, workload) in all.iter().enumerate() {
            require(kind_and_name(workload).is_some(), key, message)?;
            let message = format!("{workload} is listed twice");
            require(!all[..at].contains(workload), key, &message)?;
        }
        let selects = self
            .selector
            .as_ref()
            .is_none_or(|it| !it.trim().is_empty());
        require(selects, "selector", "give labels, such as app=arena")?;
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

/// The kind, in lower case, and the name in `KIND/NAME`.
pub fn kind_and_name(workload: &str) -> Option<(String, &str)> {
    let (kind, name) = workload.split_once('/')?;
    is_name(name).then(|| (kind.to_lowercase(), name))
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
    fn a_step_picks_a_workload_that_is_watched() {
        let pick = |name: &str| {
            let sets = [
                "fleet.kubernetes.workloads=[Deployment/tier, deploy/proxy, sts/tier]".into(),
                format!("steps=[{{rollout: {{}}, workload: {name}}}]"),
            ];
            parse(SOUND, "test", Path::new("."), &sets).is_ok()
        };
        assert_eq!(
            ["proxy", "deployment/tier", "tier", "deploy/other"].map(pick),
            [true, true, false, false]
        );
    }

    #[test]
    fn each_mistake_names_its_key() {
        assert!(parse(SOUND, "test", Path::new("."), &[]).is_ok());
        for (set, words) in [
            ("context=a", "not both"),
            ("namespace=null", "workload's namespace"),
            ("workload=tier", "KIND/NAME"),
            ("workload=deployment/a/../b", "KIND/NAME"),
            ("workload=deployment/", "KIND/NAME"),
            ("workload=null", "or else a `selector`"),
            ("workloads=[deployment/other]", "not both"),
            ("workloads=[Deployment/tier, Deployment/tier]", "twice"),
            ("selector=' '", "give labels"),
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
