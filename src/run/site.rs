//! Joins a scenario to the fleet that it names, and to the workers that come with that fleet.

use std::path::Path;
use std::sync::Arc;

use super::Error;
use crate::fleet::Fleet;
#[cfg(feature = "kubernetes")]
use crate::fleet::kubernetes::{Cluster, KubernetesFleet, Unreachable, WorkerPod};
use crate::fleet::local::{LocalFleet, preflight};
use crate::history::Recorder;
use crate::scenario::{self, Scenario};
use crate::swarm::{Demand, Remote, Swarm};

/// Where a scenario will run, checked before anything is made.
pub enum Site {
    Here,
    #[cfg(feature = "kubernetes")]
    Cluster(Box<Cluster>),
}

impl Site {
    /// Refuses a load that is known not to fit, and a cluster that the steps could not work on.
    pub async fn check(scenario: &Scenario, demand: &Demand) -> Result<Self, Error> {
        let Some(scenario::Fleet::Kubernetes(section)) = &scenario.fleet else {
            if let Some(local) = scenario.local() {
                preflight::check(scenario, local)?;
            }
            Swarm::check(demand)?;
            return Ok(Self::Here);
        };
        if section.workers.is_none() {
            Swarm::check(demand)?;
        }
        #[cfg(feature = "kubernetes")]
        return match Cluster::inspect(scenario, section).await {
            Ok(target) => Ok(Self::Cluster(Box::new(target))),
            Err(error) => Err(scenario.secrets.scrub(&error.to_string()).into()),
        };
        #[cfg(not(feature = "kubernetes"))]
        Err("this drainproof was built without the `kubernetes` feature".into())
    }

    /// What a run would do.
    pub fn describe(&self, scenario: &Scenario) -> String {
        let text = match self {
            Self::Here => {
                let lines = preflight::describe(scenario, scenario.local());
                format!(
                    "On this machine, a run would:\n  - {}\n",
                    lines.join("\n  - ")
                )
            }
            #[cfg(feature = "kubernetes")]
            Self::Cluster(target) => {
                let steps = scenario.steps.iter().map(|step| &step.action);
                let runs = steps.filter(|action| matches!(action, scenario::Action::Run(_)));
                let commands = runs.map(preflight::describe_step);
                let client = preflight::describe_client(scenario);
                let client = client.map(|line| format!("Where the players run, {line}\n"));
                commands.fold(
                    target.describe() + &client.unwrap_or_default(),
                    |text, line| format!("{text}On this machine, {line}\n"),
                )
            }
        };
        scenario.secrets.scrub_output(&text)
    }

    /// Starts the fleet, if there is one, having first put it in `slot` so that it can be stopped
    /// at any point. Gives the workers to use, or none if they are to run on this machine.
    pub async fn start(
        self,
        scenario: &Scenario,
        recorder: Recorder,
        out: &Path,
        slot: &mut Option<Arc<dyn Fleet>>,
    ) -> Result<Vec<Remote>, Error> {
        match self {
            Self::Here if scenario.fleet.is_none() => Ok(Vec::new()),
            Self::Here => {
                let fleet = Arc::new(LocalFleet::new(scenario, recorder, out)?);
                slot.insert(fleet).start().await?;
                Ok(Vec::new())
            }
            #[cfg(feature = "kubernetes")]
            Self::Cluster(target) => {
                let fleet = Arc::new(KubernetesFleet::new(*target, scenario, recorder, out)?);
                slot.insert(fleet.clone()).start().await?;
                let pods = fleet.start_workers().await?;
                Ok(pods.into_iter().map(remote).collect())
            }
        }
    }
}

#[cfg(feature = "kubernetes")]
fn remote(pod: WorkerPod) -> Remote {
    use crate::swarm::{DialError, Stream};
    Remote {
        name: pod.name.clone(),
        dial: Box::new(move || {
            let pod = pod.clone();
            Box::pin(async move {
                match pod.dial().await {
                    Ok(stream) => Ok(Box::new(stream) as Box<dyn Stream>),
                    Err(Unreachable::ForNow(why)) => Err(DialError::Retry(why)),
                    Err(Unreachable::ForGood(why)) => Err(DialError::Gone(why)),
                }
            })
        }),
    }
}
