//! Pods whose traffic was switched away before they were stopped, as blue's is to green.
//!
//! No match on them can be younger than the switch, so their wait is counted from it.

use super::Evidence;

/// Fewer matches than this may all go elsewhere by chance.
const MOVED: usize = 3;

impl Evidence {
    pub(super) fn find_switches(&mut self) {
        let (timeline, containers) = (&self.timeline, &self.timeline.pods.containers);
        for (index, step) in timeline.steps.iter().enumerate() {
            let mut retired = timeline.stopped_in(index);
            retired.retain(|id| timeline.retired_in(index, &containers[*id]));
            retired.retain(|id| {
                let mut made = timeline.created_in(index);
                !made.any(|new| new.workload == containers[*id].workload)
            });
            let last_placed = retired.iter().map(|id| self.loads[*id].last_placed).max();
            let stopped = retired
                .iter()
                .filter_map(|id| containers[*id].stop)
                .map(|it| it.at)
                .min();
            let (Some(last_placed), Some(stopped)) = (last_placed, stopped) else {
                continue;
            };
            let switched = last_placed.max(step.started);
            let later = self
                .completed
                .iter()
                .filter(|game| switched < game.formed && game.formed < stopped);
            if later.count() >= MOVED {
                for id in retired {
                    let load = &mut self.loads[id];
                    if load.exposed > 0 {
                        load.switched_away = stopped.since(switched);
                    }
                }
            }
        }
    }
}
