//! Joins a scenario to the fleet that it names, and to the workers that come with that fleet.

use std::path::Path;

use super::Error;
use crate::fleet::Fleet;
use crate::fleet::local::LocalFleet;
use crate::history::Recorder;
use crate::scenario::{self, Scenario};
use crate::swarm::{Demand, Remote, Swarm};

pub enum Tier {
    /// A plain load test of `bot.url`.
    Unseen,
    Local(Box<LocalFleet>),
}

impl Tier {
    /// Refuses, before anything is made, a load that is known not to fit.
    pub fn check(scenario: &Scenario, demand: &Demand) -> Result<(), Error> {
        match &scenario.fleet {
            Some(scenario::Fleet::Kubernetes(_)) => Ok(()),
            _ => Ok(Swarm::check(demand)?),
        }
    }

    /// Starts nothing, and changes nothing.
    pub async fn new(scenario: &Scenario, recorder: Recorder, out: &Path) -> Result<Self, Error> {
        Ok(match &scenario.fleet {
            None => Self::Unseen,
            Some(scenario::Fleet::Local(_)) => {
                Self::Local(Box::new(LocalFleet::new(scenario, recorder, out)?))
            }
            Some(scenario::Fleet::Kubernetes(_)) => {
                return Err("this drainproof was built without the `kubernetes` feature".into());
            }
        })
    }

    pub fn fleet(&self) -> Option<&dyn Fleet> {
        match self {
            Self::Unseen => None,
            Self::Local(fleet) => Some(&**fleet),
        }
    }

    /// Starts the fleet. Gives the workers to use, or none if they are to run on this machine.
    pub async fn start(&self) -> Result<Vec<Remote>, Error> {
        if let Some(fleet) = self.fleet() {
            fleet.start().await?;
        }
        Ok(Vec::new())
    }
}
