//! What is known of the workload at this moment, and what keeps it from being settled.

use std::collections::BTreeMap;

use super::pod;
use super::tracker::{TrackedPod, Tracker};
use super::workload::WorkloadState;
use crate::fleet::first_few;

pub struct View {
    pub tracker: Tracker,
    pub workload: WorkloadState,
    /// Whether the pods have been listed once.
    pub listed: bool,
    /// Whether observations go to the history. They wait until the workload has first settled, so
    /// that the pods of an earlier deploy, which no player meets, have no part in the verdict.
    pub recording: bool,
    /// Observations that have left the tracker and are not in the history yet.
    pub unrecorded: usize,
    /// What steps are waiting for besides pods, by subject.
    pub blockers: BTreeMap<String, String>,
    /// How many restarts have begun that leave the template alone. Each makes a revision of ours.
    pub restarts: u32,
}

impl View {
    pub fn new(tracker: Tracker, workload: WorkloadState) -> Self {
        Self {
            tracker,
            workload,
            listed: false,
            recording: false,
            unrecorded: 0,
            blockers: BTreeMap::new(),
            restarts: 0,
        }
    }

    /// Takes a new state of the workload, or none if it has been deleted.
    pub fn handle_workload(&mut self, state: Option<WorkloadState>) {
        let state = state.unwrap_or_else(|| WorkloadState {
            // It wants no pods, and no change to it is still to be seen.
            generation: i64::MAX,
            ..WorkloadState::default()
        });
        self.restarts +=
            u32::from(state.restart_at.is_some() && state.restart_at != self.workload.restart_at);
        self.workload = state;
    }

    /// The revision of a pod that is made now, whose controller calls it `own`.
    pub fn revision(&self, own: String) -> String {
        match self.restarts {
            0 => own,
            restarts => format!("{own}-restart-{restarts}"),
        }
    }

    pub fn replicas(&self) -> u32 {
        if self.workload.is_uncounted {
            self.active().len() as u32
        } else {
            self.workload.replicas
        }
    }

    /// The pods that the controller counts, the oldest first, as those have the most matches.
    pub fn active(&self) -> Vec<&TrackedPod> {
        let mut pods = (self.tracker.pods().filter(|pod| pod.is_active())).collect::<Vec<_>>();
        pods.sort_by_key(|pod| (pod.first_seen, &pod.name));
        pods
    }

    /// Whether the history has all that has been seen.
    pub fn is_recorded(&self) -> bool {
        !self.recording || (self.unrecorded == 0 && !self.tracker.has_observations())
    }

    /// Whether the asked pods are ready and no other is left. The controller's word is not
    /// enough: it calls a rollout done while old pods still drain.
    pub fn is_settled(&self) -> bool {
        // This is asked at every change of any pod, so a rollout is ruled out without visiting them.
        let is_done = self.listed && self.workload.unfinished.is_none();
        is_done && self.is_recorded() && self.unsettled().is_empty()
    }

    /// The likeliest to be the root of the problem first.
    fn unsettled(&self) -> Vec<String> {
        let active = self.active();
        let (mut failing, mut slow) = (Vec::new(), Vec::new());
        for pod in active.iter().filter(|pod| !pod.ready) {
            match pod::problem(&pod.object) {
                Some(problem) => failing.push(format!("{} is not ready: {problem}", pod.name)),
                None if pod.running.is_some() => {
                    slow.push(format!(
                        "{} runs but has not passed its readiness probe",
                        pod.name
                    ));
                }
                None => slow.push(format!("{} is starting", pod.name)),
            }
        }
        if self.workload.is_pool {
            return failing
                .into_iter()
                .chain(self.workload.unfinished.clone())
                .collect();
        }
        let stopping = self.tracker.pods().filter_map(|pod| {
            let (_, grace) = pod.stopping?;
            Some(match pod.running {
                Some(_) => format!("{} is stopping, with a grace of {grace:?}", pod.name),
                None => format!("{} has stopped but has not been removed", pod.name),
            })
        });
        let (have, want) = (active.len(), self.replicas() as usize);
        let count = (self.workload.unfinished.clone()).or_else(|| {
            (have != want).then(|| format!("{have} pods exist where {want} are wanted"))
        });
        (failing.into_iter().chain(slow).chain(stopping).chain(count)).collect()
    }

    pub fn waiting_for(&self) -> String {
        let blockers = (self.blockers.iter()).map(|(subject, why)| format!("{subject}: {why}"));
        let mut reasons = blockers.chain(self.unsettled()).collect::<Vec<_>>();
        if reasons.is_empty() {
            reasons.push("the controller has not acted on the step".to_owned());
        }
        first_few(reasons)
    }
}
