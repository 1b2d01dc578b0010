//! The checks that come before a run changes anything, and the text of `--dry-run`.

use std::time::Duration;

use super::api::Connection;
use super::autoscaler::Autoscaler;
use super::permissions::{self, Permission, need};
use super::target::Target;
use super::workers::{WorkerJob, has_strays};
use super::workload::Workload;
use super::{kinds, pool, steps, undo};
use crate::fleet::Error;
use crate::manifest::workload::command_line;
use crate::scenario::{self, Action, Allocation, Scenario};

impl Target {
    /// Fails if the cluster is not named, a permission is missing or a step could not work.
    pub async fn inspect(
        scenario: &Scenario,
        section: &scenario::Kubernetes,
    ) -> Result<Self, Error> {
        Self::inspect_through(Connection::open(section), scenario, section).await
    }

    pub(super) async fn inspect_through(
        connecting: impl Future<Output = Result<Connection, Error>>,
        scenario: &Scenario,
        section: &scenario::Kubernetes,
    ) -> Result<Self, Error> {
        let (kind, platform) = kinds::named(section)?;
        let allocation = allocation(scenario, section, platform.is_some())?;
        let connection = connecting.await?;
        let workload = Workload::new(kind, section, connection.client.clone());
        let workers = section
            .workers
            .as_ref()
            .map(|it| WorkerJob::new(it, &workload));
        let steps = Vec::from_iter(scenario.steps.iter().filter_map(|step| match &step.action {
            Action::Disrupt(disruption) => Some(disruption.clone()),
            _ => None,
        }));

        let mut needs = needs_of_every_run(&workload);
        needs.extend(
            steps
                .iter()
                .flat_map(|it| steps::of(it).permissions(&workload)),
        );
        needs.extend(workers.iter().flat_map(WorkerJob::permissions));
        if let Some(platform) = platform {
            needs.extend(pool::permissions(platform, &workload, allocation.is_some()));
        }
        permissions::check(&needs, &connection, &workload.namespace).await?;

        let object = workload.read().await?;
        let found = kind.state(&object)?;
        let mut target = Self {
            game: found.game_container(section.container.as_deref())?,
            autoscaler: Autoscaler::find(&workload, false).await?,
            undo_command: undo_command(&connection, section),
            restore_image: section.restore_image,
            match_length: scenario.rules.length.0,
            connection,
            workload,
            platform,
            found,
            object,
            allocation,
            workers,
            steps,
        };
        target.refuse_other_runs(scenario, section).await?;
        if let (Some(platform), Some(how)) = (platform, &target.allocation)
            && let Some(why) = platform.cannot_allocate(how, &target.object)
        {
            return Err(format!("{}: {why}", target.workload).into());
        }
        for step in &target.steps {
            steps::of(step).check(&target).await?;
        }
        let longest = target.longest_run(scenario);
        if let Some(workers) = &mut target.workers {
            workers.lifetime = longest;
            workers.dry_run().await?;
        }
        Ok(target)
    }

    async fn refuse_other_runs(
        &self,
        scenario: &Scenario,
        section: &scenario::Kubernetes,
    ) -> Result<(), Error> {
        let (workload, is_shared) = (&self.workload, scenario.rules.shared);
        // Runs that only add players may share a workload with one that changes it.
        let only_joins = is_shared && self.steps.is_empty();
        let why = if undo::is_pending(&self.object) && !only_joins {
            format!("another run has changed {workload} and has not put it back")
        } else if !is_shared && has_strays(workload, section.workers_namespace()).await? {
            format!(
                "the workers of another run are playing on {workload}, and would take seats in this run's matches"
            )
        } else {
            return Ok(());
        };
        let command = &self.undo_command;
        Err(format!("{why}. Let that run end or, if it was killed, run: {command}").into())
    }

    fn longest_run(&self, scenario: &Scenario) -> Duration {
        let spans = scenario
            .steps
            .iter()
            .map(|step| match (&step.action, step.timeout) {
                (Action::Hold(span) | Action::Load { over: span, .. }, _) => span.0,
                (_, Some(limit)) => limit.0,
                (Action::Run(_), None) => crate::fleet::exec::PATIENCE,
                (Action::Disrupt(it), None) => steps::of(it).timeout(self, self.found.replicas),
            });
        spans.fold(scenario.load.ramp.0, Duration::saturating_add)
    }

    /// What a run would do to the cluster.
    pub fn describe(&self) -> String {
        let players = self.workers.as_ref().map(WorkerJob::describe);
        let mut lines = vec![players.unwrap_or("run the players on this machine".to_owned())];
        if self.allocation.is_some() {
            lines.push("allocate one of its servers for each match".to_owned());
        }
        let steps = Vec::from_iter(self.steps.iter().map(steps::of));
        lines.extend(steps.iter().map(|step| step.describe(self)));
        let removal = self.workers.iter().map(|_| "delete the workers".to_owned());
        for undo in removal.chain(steps.iter().filter_map(|step| step.describe_undo(self))) {
            let line = format!("at the end, {undo}");
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
        let lines = lines.join("\n  - ");
        format!("On {self}, with every permission in place, a run would:\n  - {lines}\n")
    }
}

/// How the run itself is to seat players, if it is: on a platform, when the scenario sends them nowhere else.
fn allocation(
    scenario: &Scenario,
    section: &scenario::Kubernetes,
    is_pool: bool,
) -> Result<Option<Allocation>, Error> {
    let bot = &scenario.bot;
    let allocates = is_pool && bot.url.is_none();
    Err(if allocates && section.workers.is_some() {
        "players in worker pods cannot reach this machine to be allocated a server. Remove \
         fleet.kubernetes.workers, or set bot.url to a matchmaker of your own"
    } else if allocates {
        return Ok(Some(section.allocation.clone().unwrap_or_default()));
    } else if section.allocation.is_some() {
        "fleet.kubernetes.allocation is for a fleet/NAME or a gameserverbuild/NAME, with no bot.url"
    } else if bot.url.is_none() && bot.script.is_none() {
        "on a cluster, bot.url must say where players go first, such as ws://matchmaker:7000/queue"
    } else {
        return Ok(None);
    }
    .into())
}

fn needs_of_every_run(workload: &Workload) -> Vec<Permission> {
    vec![
        workload.need(&["get", "list", "watch"], "follow the workload"),
        need(&["list", "watch"], "pods", "follow its pods"),
        need(&["list", "watch"], "events", "see failed hooks and probes"),
        need(&["get"], "pods/log", "quote a crashed server's last lines"),
        need(
            &["get"],
            "pods/proxy",
            "ask a stopping pod whether it drains",
        ),
    ]
}

/// It names the built-in scenario, so that it works on a machine that has none of the run's files.
fn undo_command(connection: &Connection, section: &scenario::Kubernetes) -> String {
    let mut settings = vec![
        connection.setting(),
        format!("namespace={}", section.namespace),
        format!("workload={}", section.workload),
    ];
    if section.workers_namespace() != section.namespace {
        settings.push(format!("workers.namespace={}", section.workers_namespace()));
    }
    let set = |setting| {
        format!(
            " --set {}",
            command_line(&[format!("fleet.kubernetes.{setting}")])
        )
    };
    String::from("drainproof undo kubernetes") + &settings.iter().map(set).collect::<String>()
}
