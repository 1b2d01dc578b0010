//! The checks that come before a run changes anything, and the text of `--dry-run`.

use std::time::Duration;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::ListParams;

use super::api::{Connection, once};
use super::autoscaler::Autoscaler;
use super::permissions::{self, Permission, need};
use super::pool::Platform;
use super::services::Services;
use super::target::Target;
use super::workers::{WorkerJob, has_strays};
use super::workload::{Workload, WorkloadState};
use super::{kinds, pod, pool, steps, undo};
use crate::fleet::{Error, exec};
use crate::manifest::workload::command_line;
use crate::scenario::{self, Action, Allocation, Disruption, Scenario};

/// The cluster of a run, as it was before anything was changed.
pub struct Cluster {
    pub(super) connection: Connection,
    pub(super) section: scenario::Kubernetes,
    /// In the scenario's order. There is at least one.
    pub(super) targets: Vec<Target>,
    pub(super) workers: Option<WorkerJob>,
    /// Whether the workers' pods were validated, and not only their Job.
    tried_pods: bool,
    /// Each with the position of its workload.
    steps: Vec<(usize, Disruption)>,
    /// The command that puts back what the run changes.
    pub(super) undo_command: String,
}

impl Cluster {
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
        let connection = connecting.await?;
        let workloads = kinds::find_all(section, &connection.client).await?;
        let (first, platform) = &workloads[0];
        let mut allocation = allocation(scenario, section, platform.is_some())?;
        let workers = section.workers.as_ref().map(|it| WorkerJob::new(it, first));
        let steps = Vec::from_iter(scenario.steps.iter().filter_map(|step| match &step.action {
            Action::Disrupt(disruption) => Some((position(section, step), disruption.clone())),
            _ => None,
        }));

        let mut needs = Vec::from_iter(workers.iter().flat_map(WorkerJob::permissions));
        for (at, (workload, platform)) in workloads.iter().enumerate() {
            needs.extend(needs_of_every_run(workload));
            let allocates = at == 0 && allocation.is_some();
            needs.extend(
                platform
                    .iter()
                    .flat_map(|it| pool::permissions(*it, workload, allocates)),
            );
        }
        if workloads.len() > 1 {
            needs.push(need(
                &["list", "watch"],
                "services",
                "see which pods players pass through",
            ));
        }
        for (at, step) in &steps {
            needs.extend(steps::of(step).permissions(&workloads[*at].0));
        }
        permissions::check(&needs, &connection, &section.namespace).await?;

        let mut cluster = Self {
            undo_command: undo_command(&connection, section),
            connection,
            section: section.clone(),
            targets: Vec::new(),
            workers,
            tried_pods: false,
            steps,
        };
        for (workload, platform) in workloads {
            let target = cluster
                .target(scenario, workload, platform, allocation.take())
                .await?;
            cluster.targets.push(target);
        }
        cluster.list_services().await?;
        cluster.refuse_other_runs(scenario).await?;
        for (at, step) in &cluster.steps {
            steps::of(step).check(&cluster.targets[*at]).await?;
        }
        cluster.try_workers(scenario).await?;
        Ok(cluster)
    }

    async fn target(
        &self,
        scenario: &Scenario,
        workload: Workload,
        platform: Option<&'static dyn Platform>,
        allocation: Option<Allocation>,
    ) -> Result<Target, Error> {
        let object = workload.read().await?;
        let mut found = workload.kind.state(&object)?;
        fill_in_from_pods(&workload, &mut found).await?;
        if let (Some(platform), Some(how)) = (platform, &allocation)
            && let Some(why) = platform.cannot_allocate(how, &object)
        {
            return Err(format!("{workload}: {why}").into());
        }
        // It is the game's, so a later workload need not have it.
        let wanted = self.section.container.as_deref();
        let wanted = wanted.filter(|it| self.targets.is_empty() || found.container(it).is_some());
        Ok(Target {
            game: found.game_container(wanted)?,
            autoscaler: Autoscaler::find(&workload, false).await?,
            restore_image: self.section.restore_image,
            worker_image: self.section.workers.as_ref().map(|it| it.image.clone()),
            match_length: scenario.rules.length.0,
            connection: self.connection.clone(),
            services: None,
            workload,
            platform,
            found,
            object,
            allocation,
        })
    }

    async fn list_services(&mut self) -> Result<(), Error> {
        let labels_of = |it: &Target| it.found.template.metadata.clone()?.labels;
        let labels = Vec::from_iter(
            self.targets
                .iter()
                .map(|it| labels_of(it).unwrap_or_default()),
        );
        for (at, target) in self
            .targets
            .iter_mut()
            .enumerate()
            .filter(|_| labels.len() > 1)
        {
            let others = [&labels[..at], &labels[at + 1..]].concat();
            let listed = Services::list(&target.workload, others).await;
            target.services = Some(listed.map_err(|why| format!("cannot list Services: {why}"))?);
        }
        Ok(())
    }

    async fn try_workers(&mut self, scenario: &Scenario) -> Result<(), Error> {
        let longest = self.longest_run(scenario);
        let Some(workers) = &mut self.workers else {
            return Ok(());
        };
        workers.lifetime = longest;
        workers.dry_run().await?;
        let needs = [workers.permission_to_try_pods()];
        let allowed = permissions::check(&needs, &self.connection, &self.section.namespace).await;
        self.tried_pods = allowed.is_ok();
        if self.tried_pods {
            workers.dry_run_pods().await?;
        }
        Ok(())
    }

    /// Whether any step does more than wait.
    pub(super) fn changes_anything(&self) -> bool {
        let waits = |step: &_| matches!(step, Disruption::AwaitRollout | Disruption::AwaitScaleIn);
        !self.steps.iter().all(|(_, step)| waits(step))
    }

    async fn refuse_other_runs(&self, scenario: &Scenario) -> Result<(), Error> {
        let (first, is_shared) = (&self.targets[0].workload, scenario.rules.shared);
        // Runs that only add players may share a workload with one that changes it.
        let only_joins = is_shared && !self.changes_anything();
        let changed = self.targets.iter().find(|it| undo::is_pending(&it.object));
        let why = if let Some(Target { workload, .. }) = changed.filter(|_| !only_joins) {
            format!("another run has changed {workload} and has not put it back")
        } else if !is_shared && has_strays(first, self.section.workers_namespace()).await? {
            format!(
                "the workers of another run are playing on {first}, and would take seats in this run's matches"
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
                (Action::Run(_), None) => exec::PATIENCE,
                (Action::Disrupt(it), None) => {
                    let target = &self.targets[position(&self.section, step)];
                    steps::of(it).timeout(target, target.found.replicas)
                }
            });
        spans.fold(scenario.load.ramp.0, Duration::saturating_add)
    }

    /// What a run would do to the cluster.
    pub fn describe(&self) -> String {
        let players = self.workers.as_ref().map(WorkerJob::describe);
        let mut lines = vec![players.unwrap_or("run the players on this machine".to_owned())];
        if self.workers.is_some() && !self.tried_pods {
            lines[0] += " (not tried against quotas, which takes `create` on pods)";
        }
        if self.targets[0].allocation.is_some() {
            lines.push("allocate one of its servers for each match".to_owned());
        }
        let mut undos =
            Vec::from_iter(self.workers.iter().map(|_| "delete the workers".to_owned()));
        for (at, step) in &self.steps {
            let (target, step) = (&self.targets[*at], steps::of(step));
            let named = self.targets.len() > 1 && !step.reaches_all();
            let name = if named {
                format!("{}: ", target.workload)
            } else {
                String::new()
            };
            lines.push(format!("{name}{}", step.describe(target)));
            undos.extend(
                step.describe_undo(target)
                    .map(|undo| format!("{name}{undo}")),
            );
        }
        for undo in undos {
            let line = format!("at the end, {undo}");
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
        let lines = lines.join("\n  - ");
        let targets = Vec::from_iter(self.targets.iter().map(Target::to_string)).join(" and ");
        let place = self.connection.place(&self.section.namespace);
        format!(
            "On {targets} in {place}, with every permission in place, a run would:\n  - {lines}\n"
        )
    }
}

/// The position of the workload that a step acts on.
fn position(section: &scenario::Kubernetes, step: &scenario::Step) -> usize {
    let named = step.workload.as_ref().and_then(|it| section.position(it));
    named.unwrap_or_default()
}

/// Takes from a workload's pods what it does not say itself: their template, and their count.
async fn fill_in_from_pods(workload: &Workload, found: &mut WorkloadState) -> Result<(), Error> {
    let has_template = found
        .template
        .spec
        .iter()
        .any(|it| !it.containers.is_empty());
    if has_template && !found.is_uncounted {
        return Ok(());
    }
    let (selector, namespace) = (&found.selector, &workload.namespace);
    let listed = once(
        workload
            .pods()
            .list(&ListParams::default().labels(selector)),
    )
    .await;
    let mut pods = listed
        .map_err(|why| format!("cannot list the pods of {workload}: {why}"))?
        .items;
    pods.retain(|it| {
        let is_ours = workload.kind.revision(&workload.name, it).is_some();
        is_ours && !pod::is_over(it) && it.metadata.deletion_timestamp.is_none()
    });
    if found.is_uncounted {
        found.replicas = pods.len().try_into()?;
    }
    if !has_template {
        let none = || format!("no pod in namespace {namespace} has the labels {selector}");
        let pod = pods.pop().ok_or_else(none)?;
        found.template = PodTemplateSpec {
            metadata: Some(pod.metadata),
            spec: pod.spec,
        };
    }
    Ok(())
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
    } else if bot.url.is_none() && scenario.has_reference_bots() {
        "on a cluster, bot.url must say where players go first, such as ws://matchmaker:7000/queue"
    } else {
        return Ok(None);
    }
    .into())
}

fn needs_of_every_run(workload: &Workload) -> Vec<Permission> {
    let own = workload.need(&["get", "list", "watch"], "follow the workload");
    let mut needs = vec![
        need(&["list", "watch"], "pods", "follow its pods"),
        need(&["list", "watch"], "events", "see failed hooks and probes"),
        need(&["get"], "pods/log", "quote a crashed server's last lines"),
    ];
    needs.extend(workload.kind.has_object().then_some(own));
    needs
}

/// It names the built-in scenario, so that it works on a machine that has none of the run's files.
fn undo_command(connection: &Connection, section: &scenario::Kubernetes) -> String {
    let mut settings = vec![
        connection.setting(),
        format!("namespace={}", section.namespace),
    ];
    let workloads = section.workloads();
    settings.push(format!("workload={}", workloads.first().unwrap_or(&"null")));
    if workloads.len() > 1 {
        settings.push(format!("workloads=[{}]", workloads.join(",")));
    }
    settings.extend(section.selector.iter().map(|it| format!("selector={it}")));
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
