//! Matches that ran on one workload's pod, and whose sockets passed through another's.

use super::Evidence;
use super::ledger::Match;
use super::pods::{BLUR, ContainerId, ContainerRun};
use crate::history::Time;

impl Evidence {
    /// Whether any match has been found on a workload's pods by what its players knew.
    pub fn holds_matches(&self, workload: &str) -> bool {
        self.game_workloads.contains(workload)
    }

    /// The pod of another workload that ended, or was told to, as a socket to `server` was cut at
    /// `at`. None if `server` itself may have done it.
    pub(super) fn cut_by(
        &self,
        server: ContainerId,
        game: &Match,
        at: Time,
    ) -> Option<ContainerId> {
        let containers = &self.timeline.pods.containers;
        let server = &containers[server];
        if !self.has_several || server.end() <= at + BLUR || server.was_dialled(&game.place) {
            return None;
        }
        let server_stops = server.stop.is_some_and(|stop| stop.at <= at + BLUR);
        let gap = |pod: &ContainerRun| {
            let ended = Some(pod.end().distance(at)).filter(|gap| *gap <= BLUR);
            let told = !server_stops && pod.was_told_near(at, BLUR);
            ended.or(told.then_some(BLUR))
        };
        let others = containers.iter().enumerate().filter(|(_, pod)| {
            let fronts = pod.fronts(server, &game.place);
            pod.ready.is_some() && !self.holds_matches(&pod.workload) && (fronts || !server_stops)
        });
        // One that the players dialled comes before one that may be further along the path.
        let rank = |(id, pod): (ContainerId, &ContainerRun)| {
            Some((!pod.fronts(server, &game.place), gap(pod)?, id))
        };
        others.filter_map(rank).min().map(|(.., id)| id)
    }
}
