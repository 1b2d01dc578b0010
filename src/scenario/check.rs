//! What the types cannot say: ranges, and sections that must agree with one another.

use std::time::Duration;

use super::{Action, Disruption, Fleet, Nodes, Scenario};

/// Far past any one tier, and small enough that no product of counts overflows.
const MOST_PLAYERS: u64 = 100_000_000;
const MOST_PODS: u32 = 100_000;
const MOST_SEATS: u32 = 1000;

/// A value that is refused. The loader finds the line from the dotted path.
pub(super) struct Invalid {
    pub path: String,
    pub message: String,
}

/// Refuses the value at `path` unless `holds`.
pub(super) fn require(holds: bool, path: &str, message: impl Into<String>) -> Result<(), Invalid> {
    holds.then_some(()).ok_or_else(|| Invalid {
        path: path.to_owned(),
        message: message.into(),
    })
}

fn require_load(amount: f64, path: &str) -> Result<(), Invalid> {
    let holds = (0.0..=MOST_PLAYERS as f64).contains(&amount);
    require(holds, path, format!("must be from 0 to {MOST_PLAYERS}"))
}

impl Scenario {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        self.check_match()?;
        self.check_load()?;
        self.check_scaling()?;
        let hz = (0.001..=1000.0).contains(&self.bot.input_hz);
        require(hz, "bot.input_hz", "must be from 0.001 to 1000")?;
        if let Some(Fleet::Local(local)) = &self.fleet {
            local.check(&self.steps)?;
            let both = self.bot.url.is_some() && local.services.iter().any(|it| it.entry);
            let message = "players go to the service that has `entry: true`; remove one of the two";
            require(!both, "bot.url", message)?;
        }
        if let Some(Fleet::Kubernetes(section)) = &self.fleet {
            section.check()?;
        }
        for (at, step) in self.steps.iter().enumerate() {
            let path = format!("steps.{at}");
            let timeout = step.timeout.is_none_or(|span| !span.0.is_zero());
            require(timeout, &format!("{path}.timeout"), "must be above 0")?;
            if let Some(name) = &step.workload {
                self.check_workload(name, &step.action, &format!("{path}.workload"))?;
            }
            match &step.action {
                Action::Hold(_) => {}
                Action::Load { to, .. } => require_load(*to, &format!("{path}.load"))?,
                Action::Run(command) => {
                    let program = command.first().is_some_and(|word| !word.is_empty());
                    require(program, &path, "`run` needs a program to run")?;
                }
                Action::Disrupt(disruption) => self.check_disruption(disruption, &path)?,
            }
        }
        Ok(())
    }

    fn check_workload(&self, name: &str, action: &Action, path: &str) -> Result<(), Invalid> {
        let (Some(Fleet::Kubernetes(section)), Action::Disrupt(_)) = (&self.fleet, action) else {
            return require(
                false,
                path,
                "this is for a step that acts on a cluster's pods",
            );
        };
        let known = section.workloads().join(", ");
        let message = format!("give one of `fleet.kubernetes.workloads`: {known}");
        require(section.position(name).is_some(), path, message)
    }

    fn check_match(&self) -> Result<(), Invalid> {
        let rules = &self.rules;
        let seats = rules.min_seats >= 1 && rules.seats <= MOST_SEATS;
        require(
            seats,
            "match.seats",
            format!("must be from 1 to {MOST_SEATS}"),
        )?;
        let message = "`min` cannot be more than `max`";
        require(rules.min_seats <= rules.seats, "match.seats", message)?;
        for (span, path) in [
            (rules.length, "match.length"),
            (rules.silence, "match.silence"),
            (rules.queue_timeout, "match.queue_timeout"),
        ] {
            require(
                span.0 >= Duration::from_millis(1),
                path,
                "must be 1ms or more",
            )?;
        }
        let message = format!(
            "cannot be more than match.length, which is {}",
            rules.length
        );
        require(
            rules.min_length <= rules.length,
            "match.min_length",
            message,
        )
    }

    fn check_load(&self) -> Result<(), Invalid> {
        let (load, seats) = (&self.load, self.rules.min_seats);
        require_load(load.players as f64, "load.players")?;
        require_load(load.arrivals, "load.arrivals")?;
        let (held, arriving) = (load.players > 0, load.arrivals > 0.0);
        require(
            held || arriving || self.forecast.curve.is_some(),
            "load",
            "give `players` or `arrivals`, above 0",
        )?;
        require(
            !(held && arriving),
            "load.arrivals",
            "give `players` or `arrivals`, not both",
        )?;
        require(
            !held || self.rules.shared || load.players >= seats.into(),
            "load.players",
            format!("too few to fill a match of {seats} seats"),
        )
    }

    fn check_disruption(&self, disruption: &Disruption, path: &str) -> Result<(), Invalid> {
        let cluster = matches!(self.fleet, Some(Fleet::Kubernetes(_)));
        require(
            self.fleet.is_some() || matches!(disruption, Disruption::Exec(_)),
            path,
            "this step acts on pods; add a `fleet`, or deploy with an `exec` step",
        )?;
        match disruption {
            Disruption::Rollout(rollout) => {
                let local =
                    rollout.command.is_some() || rollout.fault.is_some() || !rollout.env.is_empty();
                let message = "`command`, `env` and `fault` are for the local fleet; on a cluster give `image`";
                require(!(cluster && local), path, message)?;
                let message =
                    "`image` is for a cluster; on the local fleet give `command` or `env`";
                require(cluster || rollout.image.is_none(), path, message)?;
                let program = rollout
                    .command
                    .as_ref()
                    .is_none_or(|words| !words.is_empty());
                require(program, path, "`command` needs a program to run")
            }
            Disruption::Scale(pods) => require(
                *pods <= MOST_PODS,
                path,
                format!("the limit is {MOST_PODS} pods"),
            ),
            Disruption::Kill(pods) | Disruption::Evict(pods) => {
                require(*pods > 0, path, "give 1 pod or more")
            }
            Disruption::DrainNode(nodes) => {
                require(cluster, path, "only a cluster has nodes to drain")?;
                require(
                    !matches!(nodes, Nodes::Count(0)),
                    path,
                    "give 1 node or more",
                )
            }
            Disruption::AwaitScaleIn => require(
                cluster || self.manifests.is_autoscaled(),
                path,
                "this fleet has no autoscaler; add its manifest to `fleet.local.manifests`",
            ),
            Disruption::AwaitRollout => require(
                cluster,
                path,
                "only a cluster is deployed to by others; use `rollout` or `exec`",
            ),
            Disruption::Exec(command) => {
                let blank = command.first().is_none_or(String::is_empty);
                require(!blank, path, "`exec` needs a program to run")
            }
        }
    }
}
