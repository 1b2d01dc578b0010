//! `fleet.local.manifests`: the workload that the local fleet stands for, and its autoscaler.
//!
//! A manifest's settings become defaults for the keys of `fleet.local`, so a key that the scenario
//! or `--set` gives still wins, and the stored scenario shows what was in force.

mod handlers;

use serde_json::{Value, json};

use self::handlers::Handlers;
use super::{Autoscaling, LIMITS, Match, overrides};
use crate::manifest::agones::FleetSpec;
use crate::manifest::tiers::Tiers;
use crate::manifest::{self, Document, Kind};
use crate::yaml::{self, Error, Node};

const MANIFESTS: &str = "fleet.local.manifests";

#[derive(Clone, Debug, Default)]
pub struct Manifests {
    pub workload: Option<Document>,
    pub autoscaler: Option<Document>,
    /// Where busy servers are spared: the players that the platform gives to one server.
    pub places: Option<u32>,
    /// The hook and probes that the local fleet cannot take from the workload. A forecast needs none.
    pub refused: Vec<manifest::Error>,
}

/// What makes and replaces a workload's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Controller {
    #[default]
    Deployment,
    StatefulSet {
        parallel: bool,
    },
    /// Agones or Thundernetes, which spare a busy server.
    GameServers,
}

impl Manifests {
    pub fn kind(&self) -> Option<Kind> {
        Some(self.workload.as_ref().or(self.autoscaler.as_ref())?.kind)
    }

    pub fn spares_busy_servers(&self) -> bool {
        self.kind().is_some_and(Kind::spares_busy_servers)
    }

    pub fn controller(&self) -> Controller {
        let target = self.autoscaler.as_ref().and_then(Document::target);
        let policy = self
            .workload
            .as_ref()
            .and_then(|it| it.text("spec.podManagementPolicy"));
        if self.spares_busy_servers() {
            Controller::GameServers
        } else if self.kind() == Some(Kind::StatefulSet)
            || matches!(target, Some(("StatefulSet", _)))
        {
            Controller::StatefulSet {
                parallel: policy == Some("Parallel"),
            }
        } else {
            Controller::Deployment
        }
    }

    /// A field that makes a rollout go otherwise than the local fleet's would.
    pub fn unmodelled_rollout(&self) -> Option<&'static str> {
        let usual = [
            ("spec.paused", "false"),
            ("spec.updateStrategy.type", "RollingUpdate"),
            ("spec.updateStrategy.rollingUpdate.partition", "0"),
            ("spec.updateStrategy.rollingUpdate.maxUnavailable", "1"),
        ];
        let workload = self.workload.as_ref()?;
        let differs = |&(path, usual): &(_, _)| workload.text(path).is_some_and(|it| it != usual);
        Some(usual.into_iter().find(differs)?.0)
    }

    /// Whether a server ends with its first match, as on Thundernetes.
    pub fn is_single_use(&self) -> bool {
        self.kind() == Some(Kind::GameServerBuild)
    }

    /// Whether matches go to the fullest server that has room, which is Agones' default.
    pub fn is_packed(&self) -> bool {
        let scheduling = self
            .workload
            .as_ref()
            .and_then(|fleet| fleet.text("spec.scheduling"));
        self.spares_busy_servers() && scheduling != Some("Distributed")
    }

    /// A GameServerBuild is its own autoscaler.
    pub fn is_autoscaled(&self) -> bool {
        self.autoscaler.is_some() || self.is_single_use()
    }

    /// Reads the manifests that `root` names, and gives the defaults for `fleet.local` with them.
    pub(super) fn read(
        root: &Node,
        read: &dyn Fn(&str) -> Result<Vec<Document>, manifest::Error>,
    ) -> Result<(Self, Option<Node>), Error> {
        let files: Vec<String> = root.decode_at(MANIFESTS)?.unwrap_or_default();
        if files.is_empty() {
            return Ok((Self::default(), None));
        }
        let at_manifests = |error: manifest::Error| root.error(MANIFESTS, error.0);
        let mut documents = Vec::new();
        for file in &files {
            documents.extend(read(file).map_err(at_manifests)?);
        }
        let name: Option<String> = root.decode_at("fleet.local.workload")?;
        let mut manifests =
            Self::choose(&documents, name.as_slice()).map_err(|why| root.error(MANIFESTS, why))?;
        if manifests.spares_busy_servers() {
            let rules: Match = root.decode_at("match")?.unwrap_or_default();
            let autoscaling = root.decode_at("autoscaler")?.unwrap_or_default();
            manifests.places = Some(
                manifests
                    .count_places(rules.seats, &autoscaling)
                    .map_err(at_manifests)?,
            );
        }
        let given = |key: &str| root.get(&format!("fleet.local.{key}")).is_some();
        let settings = manifests.settings(&given).map_err(at_manifests)?;
        let mut defaults = yaml::documents(&settings.to_string(), LIMITS)?.pop();
        if let Some(defaults) = &mut defaults {
            overrides::relocate(defaults, root.locate(MANIFESTS));
        }
        Ok((
            manifests,
            defaults.map(|keys| keys.under("local").under("fleet")),
        ))
    }

    fn choose(documents: &[Document], names: &[String]) -> Result<Self, String> {
        let titles = |found: &[&Document]| {
            found
                .iter()
                .map(|d| d.title())
                .collect::<Vec<_>>()
                .join(", ")
        };
        let mut autoscalers = Vec::from_iter(documents.iter().filter(|it| it.kind.is_autoscaler()));
        let all = Vec::from_iter(documents.iter().filter(|it| it.is_workload()));
        let tiers = Tiers::of(documents, names);
        let workload = match Vec::from_iter(all.iter().filter(|it| tiers.contains(it)))[..] {
            [] if all.is_empty() && autoscalers.is_empty() => {
                return Err("these files hold no workload and no autoscaler".into());
            }
            [] if all.is_empty() => None,
            [only] if only.kind == Kind::Other => {
                return Err(format!(
                    "{}: drainproof models a Deployment or a StatefulSet of apps/v1, a Fleet and a GameServerBuild; \
                     leave this one out, and give its settings in `fleet.local`",
                    only.title()
                ));
            }
            [only] => Some(*only),
            [one, other, ..] if one.title() == other.title() => {
                return Err(format!(
                    "{} is in both {} and {}; give the one that is applied, or the output of `kustomize build`",
                    one.title(),
                    one.file,
                    other.file
                ));
            }
            _ => {
                return Err(format!(
                    "set `fleet.local.workload` to the one that holds matches: {}",
                    titles(&all)
                ));
            }
        };
        if let Some(workload) = workload {
            let stray = |a: &&&Document| !documents.iter().any(|other| a.scales(other));
            let stray = autoscalers.iter().find(stray).copied();
            autoscalers.retain(|autoscaler| autoscaler.scales(workload));
            if let (Some(stray), []) = (stray, &autoscalers[..]) {
                return Err(format!(
                    "{} does not name {} as its target",
                    stray.title(),
                    workload.title()
                ));
            }
        }
        if autoscalers.len() > 1 {
            return Err(format!(
                "only one autoscaler can manage a workload: {}",
                titles(&autoscalers)
            ));
        }
        Ok(Self {
            workload: workload.cloned(),
            autoscaler: autoscalers.pop().cloned(),
            ..Self::default()
        })
    }

    /// Empty unless the workload is a Fleet.
    pub fn fleet_spec(&self) -> Result<FleetSpec, manifest::Error> {
        match &self.workload {
            Some(fleet) if fleet.kind == Kind::Fleet => fleet.read_spec(),
            _ => Ok(FleetSpec::default()),
        }
    }

    /// A server with no counter or list holds one match.
    fn count_places(&self, seats: u32, autoscaling: &Autoscaling) -> Result<u32, manifest::Error> {
        let stores = self.fleet_spec()?.template.spec;
        let places = stores.all().map(|(store, key, fill)| {
            let free = u32::try_from(fill.capacity - fill.count).unwrap_or(0);
            match autoscaling.gauges.counts_players(store, key) {
                true => free,
                false => free.saturating_mul(seats),
            }
        });
        Ok(places
            .filter(|&places| places > 0)
            .min()
            .unwrap_or(seats)
            .max(seats))
    }

    /// The keys of `fleet.local` that the manifests decide.
    fn settings(&mut self, given: &dyn Fn(&str) -> bool) -> Result<Value, manifest::Error> {
        let floor = ["spec.minReplicas", "spec.minReplicaCount"]
            .into_iter()
            .find_map(|path| self.autoscaler.as_ref()?.text(path));
        let mut settings = json!({
            "replicas": floor,
            "capacity": self.places.filter(|_| !given("command")),
        });
        if let Some(workload) = &self.workload {
            let text = |path| workload.text(path);
            let pod = workload.pod().map_err(|error| workload.explain(error))?;
            settings["replicas"] = json!(
                text("spec.replicas")
                    .or(text("spec.standingBy"))
                    .or(floor)
                    .unwrap_or("1")
            );
            settings["grace"] = json!(format!("{}s", pod.grace()));
            settings["min_ready"] = seconds(text("spec.minReadySeconds"));
            settings["max_surge"] = json!(text("spec.strategy.rollingUpdate.maxSurge"));
            settings["max_unavailable"] = json!(text("spec.strategy.rollingUpdate.maxUnavailable"));
            settings["recreate"] = json!(text("spec.strategy.type").map(|kind| kind == "Recreate"));
            let handlers = Handlers::new(workload, &pod, given);
            for (key, setting) in handlers.iter().flat_map(Handlers::settings) {
                match setting {
                    Ok(setting) => settings[key] = setting,
                    Err(refusal) => self.refused.push(refusal),
                }
            }
        }
        if let Value::Object(keys) = &mut settings {
            keys.retain(|_, value| !value.is_null());
        }
        Ok(settings)
    }
}

fn seconds(number: Option<&str>) -> Value {
    json!(number.map(|number| format!("{number}s")))
}
