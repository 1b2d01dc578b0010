//! The words for a ceiling and its levels.

use super::digest::Check;
use crate::text::{count, counted, number, seconds};
use crate::verdict::{Ceiling, Level, Verdict};

impl Level {
    pub(super) fn check(&self) -> Check {
        let (mark, name) = (
            Verdict::from(self.outcome).into(),
            counted(self.players, "player"),
        );
        Check {
            mark,
            name,
            detail: self.result(),
        }
    }
}

impl Ceiling {
    pub(super) fn figures(&self) -> Vec<(&'static str, String)> {
        let Some(sizing) = &self.sizing else {
            return Vec::new();
        };
        let target = format!(
            "{} for each pod, {}% of what it held",
            counted(sizing.target_players, "player"),
            number(sizing.target_percent)
        );
        let peak = format!(
            "{} for {}",
            counted(sizing.peak_replicas, "replica"),
            counted(sizing.peak_players, "player")
        );
        let floor = format!(
            "{}: {} arrivals a second bring {} players in the {} that an autoscaler takes to notice{}",
            counted(sizing.min_replicas, "replica"),
            number(sizing.arrivals_per_s),
            count(sizing.buffer_players),
            seconds(sizing.reaction_s),
            sizing.startup_s.map_or(String::new(), |startup| format!(
                " and the {} that a pod takes to start",
                seconds(startup)
            )),
        );
        let mut figures = vec![("Target", target), ("Peak", peak), ("Floor", floor)];
        figures.extend(
            sizing
                .assumptions
                .iter()
                .map(|assumed| ("Assumed", assumed.clone())),
        );
        figures.push((
            "Manifests",
            "hpa.yaml, scaledobject.yaml (KEDA) and fleetautoscaler.yaml (Agones), beside the report".into(),
        ));
        figures
    }
}
