//! Carries out a scenario's steps on the workload.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams, EvictParams, Preconditions};

use super::api::{Failure, insist, unless_gone};
use super::change::{Field, Object};
use super::tracker::Tracked;
use super::undo::Edit;
use super::view::View;
use super::{KubernetesFleet, Obstacle, pod};
use crate::fleet::{Error, exec};
use crate::scenario::{Disruption, Nodes};

/// The nearest that the API comes to a crash. With 0 the pod would vanish while its process lives
/// on for the same 2 to 3 s, and we would see neither its end nor its exit code.
const KILL_GRACE_S: u32 = 1;

/// A pod that a step removes.
struct Victim {
    uid: String,
    name: String,
}

impl From<&Tracked> for Victim {
    fn from(pod: &Tracked) -> Self {
        Self {
            uid: pod.uid.clone(),
            name: pod.name.to_string(),
        }
    }
}

impl Victim {
    /// Spares a later pod of the same name, should the request be repeated.
    fn only_this(&self) -> DeleteParams {
        DeleteParams::default().preconditions(Preconditions {
            uid: Some(self.uid.clone()),
            resource_version: None,
        })
    }
}

impl KubernetesFleet {
    pub(super) async fn carry_out(&self, step: &Disruption) -> Result<(), Error> {
        if let Some(pool) = &self.pool
            && self.carry_out_on(pool, step).await?
        {
            return Ok(());
        }
        let victims = match step {
            Disruption::Rollout(rollout) => self.roll(rollout.image.as_deref()).await?,
            Disruption::Scale(replicas) => self.scale(*replicas).await.map(|()| Vec::new())?,
            Disruption::AwaitScaleIn => self.await_scale_in().await.map(|()| Vec::new())?,
            Disruption::Kill(count) => self.kill(self.choose(*count)?).await?,
            Disruption::Evict(count) => self.evict(self.choose(*count)?).await?,
            Disruption::DrainNode(nodes) => self.drain(nodes).await?,
            Disruption::Exec(command) => self.exec(command).await?,
        };
        // The watches may lag behind what was just done, and show a settled workload.
        let workload = &self.target.workload;
        let object = (self
            .request(format!("reading {workload}"), || {
                workload.api.get(&workload.name)
            })
            .await)
            .map_err(|why| format!("cannot read {workload}: {why}"))?;
        let generation = object.metadata.generation.unwrap_or_default();
        self.until(|view| {
            view.shape.generation >= generation
                && victims
                    .iter()
                    .all(|victim| view.tracker.get(&victim.uid).is_none())
                && view.is_settled()
        })
        .await;
        Ok(())
    }

    /// Repeats a request through passing failures, which `waiting_for` shows meanwhile.
    pub(super) async fn request<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
        &self,
        subject: String,
        request: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let obstacle = self.obstacle(subject);
        let outcome = insist(request, |failure| obstacle.is(failure)).await;
        obstacle.clear();
        outcome
    }

    /// Changes an object, with the undo stored first.
    pub(super) async fn set(&self, object: &Object, edits: &[Edit]) -> Result<(), Error> {
        let name = self.undo.name(object);
        let change = || self.undo.set(object, edits);
        let outcome = self.request(format!("changing {name}"), change).await;
        Ok(outcome.map_err(|why| format!("cannot change {name}: {why}"))?)
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(
            self.target.connection.client.clone(),
            &self.target.workload.namespace,
        )
    }

    fn victims(&self, wanted: impl Fn(&Tracked) -> bool) -> Vec<Victim> {
        let view = self.view.borrow();
        (view.active().into_iter().filter(|pod| wanted(pod)))
            .map(Victim::from)
            .collect()
    }

    fn choose(&self, count: u32) -> Result<Vec<Victim>, Error> {
        let mut victims = self.victims(|pod| pod.running.is_some());
        if let Some(pool) = &self.pool {
            victims.sort_by_key(|victim| !pool.is_busy(&victim.name));
        }
        if victims.len() < count as usize {
            let (workload, running) = (&self.target.workload, victims.len());
            return Err(
                format!("a step would remove {count} pods, but {workload} runs {running}").into(),
            );
        }
        victims.truncate(count as usize);
        Ok(victims)
    }

    async fn roll(&self, image: Option<&str>) -> Result<Vec<Victim>, Error> {
        let old = self.victims(|_| true);
        self.restart(image).await?;
        Ok(old)
    }

    /// Changes the template, as `kubectl rollout restart` does.
    pub(super) async fn restart(&self, image: Option<&str>) -> Result<(), Error> {
        // Finer than kubectl's whole seconds, so that two rollouts in a row are two.
        let stamp = jiff::Timestamp::now().to_string();
        let mut edits = vec![Edit::new(Field::RestartedAt, stamp).stays(true)];
        if let Some(image) = image {
            let field = Field::Image(self.target.game.clone());
            edits.push(Edit::new(field, image).stays(!self.target.restore_image));
        }
        self.set(&Object::Workload, &edits).await
    }

    async fn kill(&self, victims: Vec<Victim>) -> Result<Vec<Victim>, Error> {
        let pods = self.pods();
        try_join_all(victims.iter().map(async |victim| {
            self.view
                .send_modify(|view| view.tracker.mark_for_kill(&victim.uid));
            let (name, how) = (&victim.name, victim.only_this().grace_period(KILL_GRACE_S));
            unless_gone(
                self.request(format!("killing {name}"), || pods.delete(name, &how))
                    .await,
            )
            .map_err(|why| format!("cannot kill {name}: {why}"))
        }))
        .await?;
        Ok(victims)
    }

    /// Asks for all at once, as `kubectl drain` does, and leaves the pace to the budgets.
    async fn evict(&self, victims: Vec<Victim>) -> Result<Vec<Victim>, Error> {
        let pods = self.pods();
        try_join_all(victims.iter().map(async |victim| {
            let name = &victim.name;
            let how = EvictParams {
                delete_options: Some(victim.only_this()),
                ..Default::default()
            };
            let subject = format!("evicting {name}");
            let outcome = loop {
                match self
                    .request(subject.clone(), || pods.evict(name, &how))
                    .await
                {
                    // Two evictions raced for one budget. A replaced pod gives the same status.
                    Err(failure)
                        if failure.status == Some(409)
                            && self.view.borrow().tracker.get(&victim.uid).is_some() =>
                    {
                        tokio::time::sleep(super::api::RETRY_PAUSE).await;
                    }
                    outcome => break outcome,
                }
            };
            unless_gone(outcome).map_err(|why| format!("cannot evict {name}: {why}"))
        }))
        .await?;
        Ok(victims)
    }

    async fn drain(&self, which: &Nodes) -> Result<Vec<Victim>, Error> {
        let names = match which {
            Nodes::Named(node) => vec![node.clone()],
            Nodes::Count(count) => busiest(&self.view.borrow(), *count as usize)?,
        };
        for node in &names {
            tracing::info!("cordoning {node}");
            let cordon = Edit::new(Field::Unschedulable, true);
            self.set(&Object::Node(node.clone()), &[cordon]).await?;
        }
        let is_there = |pod: &Tracked| {
            names
                .iter()
                .any(|node| pod::node(&pod.object) == Some(node))
        };
        self.evict(self.victims(is_there)).await
    }

    /// Returns what shows, from then on, that the step waits for the command's effect.
    pub(super) async fn run_command(&self, command: &[String]) -> Result<Obstacle<'_>, Error> {
        let env = (self.target.connection).aim(&self.target.workload.namespace, &self.out)?;
        let obstacle = self.obstacle(format!(
            "`{}`",
            command.first().map_or("", |program| program)
        ));
        obstacle.is("it is still running");
        exec::run(command, env, &self.exec).await?;
        Ok(obstacle)
    }

    async fn exec(&self, command: &[String]) -> Result<Vec<Victim>, Error> {
        let before = self.victims(|_| true);
        let obstacle = self.run_command(command).await?;
        // A command may only ask for a deploy, as a push to a GitOps repository does.
        obstacle.is("it has ended, and no pod has been told to stop");
        let is_stopping = |view: &View, victim: &Victim| {
            (view.tracker.get(&victim.uid)).is_none_or(|pod| !pod.is_active())
        };
        self.until(|view| before.iter().any(|victim| is_stopping(view, victim)))
            .await;
        obstacle.clear();
        Ok(Vec::new())
    }
}

/// The `count` nodes that run the most of the workload's pods.
fn busiest(view: &View, count: usize) -> Result<Vec<String>, Error> {
    let mut pods_on = BTreeMap::<&str, usize>::new();
    for node in view
        .active()
        .into_iter()
        .filter_map(|pod| pod::node(&pod.object))
    {
        *pods_on.entry(node).or_default() += 1;
    }
    let mut nodes = pods_on.into_iter().collect::<Vec<_>>();
    if nodes.len() < count {
        let used = nodes.len();
        return Err(
            format!("a step would drain {count} nodes, but the workload runs on {used}").into(),
        );
    }
    nodes.sort_by_key(|(_, pods)| std::cmp::Reverse(*pods));
    Ok(nodes[..count]
        .iter()
        .map(|(node, _)| (*node).to_owned())
        .collect())
}
