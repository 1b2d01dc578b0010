//! The cluster and workload of a run, looked at and found fit before anything is changed.

use std::fmt::Write;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, DynamicObject};

use super::access::Needs;
use super::api::{Connection, once, quoted};
use super::autoscaler::Autoscaler;
use super::workers::{Crew, has_strays};
use super::workload::{Shape, Workload};
use super::{pool, undo};
use crate::fleet::{Error, exec};
use crate::scenario::{self, Action, Allocation, Disruption, Nodes, Scenario};

/// For a pod to be scheduled, pull its image and turn ready.
pub(super) const START_UP: Duration = Duration::from_secs(60);
/// What each further wave of a rollout may add, with the image on the nodes.
const WAVE: Duration = Duration::from_secs(15);
/// The kubelet may kill 2 s after the deadline, and takes a while to report it.
const OVERRUN: Duration = Duration::from_secs(5);

/// A workload that has only been read.
pub struct Target {
    pub(super) connection: Connection,
    pub(super) workload: Workload,
    /// The workload as it was found.
    pub(super) found: Shape,
    pub(super) object: DynamicObject,
    pub(super) autoscaler: Option<Autoscaler>,
    /// Set when the run itself seats players, through the workload's platform.
    pub(super) allocation: Option<Allocation>,
    match_length: Duration,
    /// The name of the game container.
    pub(super) game: String,
    pub(super) crew: Option<Crew>,
    pub(super) restore_image: bool,
    pub(super) steps: Vec<Disruption>,
    /// The command that puts back what the run changes.
    pub(super) undo_command: String,
}

impl Target {
    /// Fails if the cluster is not named, a permission is missing or a step could not work.
    pub async fn inspect(
        scenario: &Scenario,
        section: &scenario::Kubernetes,
    ) -> Result<Self, Error> {
        let allocation = pool::allocation(scenario, section, Workload::kind_named(section)?)?;
        let connection = Connection::open(section).await?;
        Self::inspect_through(connection, scenario, section, allocation).await
    }

    pub(super) async fn inspect_through(
        connection: Connection,
        scenario: &Scenario,
        section: &scenario::Kubernetes,
        allocation: Option<Allocation>,
    ) -> Result<Self, Error> {
        let steps = (scenario.steps.iter())
            .filter_map(|step| match &step.action {
                Action::Disrupt(disruption) => Some(disruption.clone()),
                _ => None,
            })
            .collect::<Vec<_>>();
        let workload = Workload::named(section, &connection)?;
        let crew =
            (section.workers.as_ref()).map(|workers| Crew::new(workers, &workload, &connection));
        let mut needs = needs(&workload, &steps, crew.as_ref());
        pool::add_needs(&mut needs, &workload, &steps, allocation.is_some());
        needs.check(&connection).await?;
        let object = workload.read().await?;
        let undo_command = undo_command(&connection, section);
        // Runs that only add players may share a workload with one that changes it.
        let only_joins = scenario.rules.shared && steps.is_empty();
        if undo::is_pending(&object) && !only_joins {
            return Err(format!(
                "another run has changed {workload} and has not put it back. Let that run end \
                 or, if it was killed, run: {undo_command}"
            )
            .into());
        }
        let found = workload.kind.shape(&object)?;
        let autoscaler = Autoscaler::inspect(&connection, &workload, &steps).await?;
        let mut target = Self {
            game: found.game_container(section.container.as_deref())?,
            restore_image: section.restore_image,
            connection,
            workload,
            found,
            object,
            autoscaler,
            allocation,
            match_length: scenario.rules.length.0,
            crew,
            steps,
            undo_command,
        };
        pool::check(&target)?;
        for step in &target.steps {
            target.check(step).await?;
        }
        let held = (scenario.steps.iter()).map(|step| match &step.action {
            Action::Hold(span) | Action::Load { over: span, .. } => span.0,
            Action::Disrupt(it) => {
                (step.timeout).map_or(target.patience(it, target.most_pods()), |span| span.0)
            }
        });
        let longest = held.fold(scenario.load.ramp.0, Duration::saturating_add);
        let (client, workload) = (&target.connection.client, &target.workload);
        if !scenario.rules.shared
            && has_strays(client, workload, section.workers_namespace()).await?
        {
            return Err(format!(
                "the workers of another run are playing on {workload}, and would take seats in \
                 this run's matches. Let that run end or, if it was killed, run: {}",
                target.undo_command
            )
            .into());
        }
        if let Some(crew) = &mut target.crew {
            crew.lifetime = longest;
            crew.rehearse().await?;
        }
        Ok(target)
    }

    async fn check(&self, step: &Disruption) -> Result<(), Error> {
        let workload = &self.workload;
        match step {
            Disruption::Rollout(_) => {
                if let Some(why) = self.found.cannot_roll {
                    return Err(format!(
                        "a rollout would not replace every pod of {workload}: {why}"
                    )
                    .into());
                }
            }
            Disruption::DrainNode(Nodes::Named(node)) => {
                let nodes = Api::<Node>::all(self.connection.client.clone());
                (once(nodes.get(node)).await)
                    .map_err(|why| format!("cannot drain node {node}: {why}"))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn most_pods(&self) -> u32 {
        let asked = self.steps.iter().filter_map(|step| match step {
            Disruption::Scale(replicas) => Some(*replicas),
            _ => None,
        });
        asked.fold(self.found.replicas, u32::max)
    }

    /// The longest that `step` should take on `replicas` pods.
    pub(super) fn patience(&self, step: &Disruption, replicas: u32) -> Duration {
        let drain = self.found.grace() + OVERRUN;
        let in_turn = self.workload.kind.drains_in_turn();
        let (pods, in_turn, extra) = match step {
            Disruption::Rollout(_) => (replicas, in_turn, Duration::ZERO),
            Disruption::Exec(_) => (replicas, in_turn, exec::PATIENCE),
            Disruption::Scale(to) => (to.abs_diff(replicas), in_turn, Duration::ZERO),
            Disruption::AwaitScaleIn => {
                let delay = self.autoscaler.as_ref().map(Autoscaler::patience);
                (
                    replicas,
                    in_turn,
                    delay.unwrap_or_default() + self.match_length,
                )
            }
            Disruption::Kill(_) => (1, false, Duration::ZERO),
            // A budget may let only one go at a time.
            Disruption::Evict(pods) => (*pods, true, Duration::ZERO),
            Disruption::DrainNode(_) => (replicas, true, Duration::ZERO),
        };
        // A pool waits for a match to end, and for the last one that it let in meanwhile.
        let extra = extra + self.match_length * if self.found.is_pool { 2 } else { 0 };
        let wave = WAVE + self.found.min_ready + if in_turn { drain } else { Duration::ZERO };
        (START_UP + drain + extra).saturating_add(wave.saturating_mul(pods))
    }

    pub(super) fn image(&self) -> Option<String> {
        self.found.container(&self.game)?.image.clone()
    }

    /// What is about to be disrupted, in one line.
    pub(super) fn headline(&self) -> String {
        format!(
            "{} ({} replicas, grace {:?}) in namespace {} of {} ({})",
            self.workload,
            self.found.replicas,
            self.found.grace(),
            self.workload.namespace,
            self.connection.name(),
            self.connection.url
        )
    }

    /// What a step would do, and how it is undone, where an autoscaler or builds make that differ.
    fn describe_on_platform(&self, step: &Disruption) -> Option<(String, Option<String>)> {
        let replicas = self.found.replicas;
        let (line, back) = match (step, &self.autoscaler) {
            (Disruption::Scale(to), Some(owner)) => (
                format!("pin {owner} at {to}"),
                format!("put {owner} back in charge"),
            ),
            (Disruption::Rollout(_), _) if self.has_builds() => (
                "create a new build, allocate from that, and set the old one's standingBy to 0"
                    .to_owned(),
                format!("delete the new builds, and set standingBy back to {replicas}"),
            ),
            _ => return None,
        };
        Some((line, Some(back)))
    }

    pub(super) fn has_builds(&self) -> bool {
        (self.workload.kind.platform()).is_some_and(|platform| platform.has_builds())
    }

    /// What a run would do to the cluster.
    pub fn describe(&self) -> String {
        let mut text = format!(
            "On {}, with every permission in place, a run would:\n",
            self.headline()
        );
        let mut would = |line: String| {
            let _ = writeln!(text, "  - {line}");
        };
        would(match &self.crew {
            Some(crew) => crew.describe(),
            None => "run the players on this machine".to_owned(),
        });
        if self.allocation.is_some() {
            would("allocate one of its servers for each match".to_owned());
        }
        let mut kept = Vec::new();
        let mut restored =
            Vec::from_iter(self.crew.as_ref().map(|_| "delete the workers".to_owned()));
        for step in &self.steps {
            let (line, afterwards) = match step {
                _ if let Some(told) = self.describe_on_platform(step) => told,
                Disruption::AwaitScaleIn => {
                    ("wait for its autoscaler to scale it in".to_owned(), None)
                }
                Disruption::Rollout(scenario::Rollout {
                    image: Some(image), ..
                }) => {
                    let back =
                        format!("set the image back to {}", self.image().unwrap_or_default());
                    if !self.restore_image {
                        kept = vec![format!(
                            "leave the image at {image}, as `restore_image` is not set"
                        )];
                    }
                    let line = format!("set the image of container {} to {image}", self.game);
                    (line, self.restore_image.then_some(back))
                }
                Disruption::Rollout(_) => (
                    "restart every pod, as `kubectl rollout restart` does".to_owned(),
                    None,
                ),
                Disruption::Scale(to) => (
                    format!("scale it to {to}"),
                    Some(format!("scale it back to {}", self.found.replicas)),
                ),
                Disruption::Kill(pods) => (
                    format!("delete {pods} of its pods with no time to drain"),
                    None,
                ),
                Disruption::Evict(pods) => (
                    format!("evict {pods} of its pods, within disruption budgets"),
                    None,
                ),
                Disruption::DrainNode(nodes) => {
                    let nodes = match nodes {
                        Nodes::Count(count) => format!("the {count} node(s) with most of its pods"),
                        Nodes::Named(node) => format!("node {node}"),
                    };
                    let line = format!("cordon {nodes} and evict its pods there, and no others");
                    (line, Some("uncordon the nodes that it cordoned".to_owned()))
                }
                Disruption::Exec(command) => {
                    let line = command
                        .iter()
                        .map(|word| super::api::quoted(word))
                        .collect::<Vec<_>>();
                    (
                        format!("run `{}`, whose changes stay", line.join(" ")),
                        None,
                    )
                }
            };
            would(line);
            restored.extend(afterwards.filter(|it| !restored.contains(it)));
        }
        for line in restored.into_iter().chain(kept) {
            would(format!("at the end, {line}"));
        }
        text
    }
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
    let set = |setting| format!(" --set {}", quoted(&format!("fleet.kubernetes.{setting}")));
    String::from("drainproof undo kubernetes") + &settings.iter().map(set).collect::<String>()
}

fn needs(workload: &Workload, steps: &[Disruption], crew: Option<&Crew>) -> Needs {
    let mut needs = Needs::default();
    let (here, name) = (
        Some(workload.namespace.as_str()),
        Some(workload.name.as_str()),
    );
    let resource = workload.resource();
    needs.add(
        &["get", "list", "watch"],
        &resource,
        here,
        name,
        "follow the workload",
    );
    needs.add(&["list", "watch"], "pods", here, None, "follow its pods");
    needs.add(
        &["list", "watch"],
        "events",
        here,
        None,
        "see failed hooks and probes",
    );
    needs.add(
        &["get"],
        "pods/log",
        here,
        None,
        "quote a crashed server's last lines",
    );
    needs.add(
        &["get"],
        "pods/proxy",
        here,
        None,
        "ask a stopping pod whether it drains",
    );
    for step in steps {
        if matches!(step, Disruption::Scale(_) | Disruption::AwaitScaleIn) {
            let purpose = "see whether an autoscaler owns the workload";
            needs.add(
                &["list"],
                "horizontalpodautoscalers.autoscaling",
                here,
                None,
                purpose,
            );
        }
        match step {
            Disruption::Rollout(_) => needs.add(&["patch"], &resource, here, name, "roll it"),
            Disruption::Scale(_) => needs.add(&["patch"], &resource, here, name, "scale it"),
            Disruption::Kill(_) => needs.add(&["delete"], "pods", here, None, "kill pods"),
            Disruption::Evict(_) | Disruption::DrainNode(_) => {
                needs.add(&["create"], "pods/eviction", here, None, "evict pods");
            }
            Disruption::Exec(_) | Disruption::AwaitScaleIn => {}
        }
        if let Disruption::DrainNode(nodes) = step {
            let node = match nodes {
                Nodes::Named(node) => Some(node.as_str()),
                Nodes::Count(_) => None,
            };
            needs.add(&["get", "patch"], "nodes", None, node, "cordon a node");
            needs.add(
                &["patch"],
                &resource,
                here,
                name,
                "store the undo of a cordon",
            );
        }
    }
    if let Some(crew) = crew {
        crew.add_needs(&mut needs);
    }
    needs
}
