//! The HorizontalPodAutoscaler's arithmetic: a proposal for each metric, stabilised, then limited.
//!
//! Times count from when the autoscaler first ran.

use std::time::Duration;

use crate::manifest::autoscaling::{Behavior, Rate, RateUnit, Rules, Select, TargetKind};

pub const SYNC: Duration = Duration::from_secs(15);
const TOLERANCE: f64 = 0.1;
const DOWN_WINDOW_SECONDS: u32 = 300;
/// No window or period may be longer, so nothing older is kept.
const MEMORY: Duration = Duration::from_secs(3600);
const DEFAULT_UP: [Rate; 2] = [rate(RateUnit::Pods, 4), rate(RateUnit::Percent, 100)];
const DEFAULT_DOWN: [Rate; 1] = [rate(RateUnit::Percent, 100)];

const fn rate(unit: RateUnit, value: u32) -> Rate {
    Rate {
        unit,
        value,
        period_seconds: 15,
    }
}

/// The target's pods, as one sync finds them.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// `spec.replicas`.
    pub wanted: u32,
    /// `status.replicas`, which includes a rollout's surge.
    pub existing: u32,
    pub ready: u32,
}

/// One value for each pod that is not terminating, in the unit of the target.
#[derive(Clone, Debug, Default)]
pub struct PodValues {
    pub values: Vec<f64>,
    /// Pods that have no sample.
    pub missing: u32,
    /// Pods that are pending or, for CPU, not ready.
    pub set_aside: u32,
}

/// The reason of the `ScalingLimited` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(
    clippy::enum_variant_names,
    reason = "these are the names in Kubernetes"
)]
pub enum Limit {
    DesiredWithinRange,
    ScaleUpLimit,
    ScaleDownLimit,
    TooManyReplicas,
    TooFewReplicas,
}

#[derive(Clone, Debug, Default)]
pub struct Hpa {
    pub min: u32,
    pub max: u32,
    /// Its absence selects older rules, not the defaults.
    pub behavior: Option<Behavior>,
    /// Raw proposals, oldest first.
    pub proposals: Vec<(Duration, u32)>,
    /// This autoscaler's own changes, oldest first.
    pub changes: Vec<(Duration, i64)>,
}

impl Hpa {
    fn tolerates(&self, ratio: f64) -> bool {
        let given = |rules: &Rules| Some(rules.tolerance?.0 / 1e3);
        let behavior = self.behavior.as_ref();
        let down = behavior
            .and_then(|b| given(&b.scale_down))
            .unwrap_or(TOLERANCE);
        let up = behavior
            .and_then(|b| given(&b.scale_up))
            .unwrap_or(TOLERANCE);
        (1.0 - down..=1.0 + up).contains(&ratio)
    }

    /// For an External metric.
    pub fn propose_total(&self, total: f64, kind: TargetKind, target: f64, pods: Counts) -> u32 {
        let (ratio, hold, proposal) = match kind {
            TargetKind::Value => (
                total / target,
                pods.wanted,
                total / target * f64::from(pods.ready),
            ),
            _ => (
                total / (target * f64::from(pods.existing)),
                pods.existing,
                total / target,
            ),
        };
        if self.tolerates(ratio) {
            hold
        } else {
            proposal.ceil() as u32
        }
    }

    /// For a Pods or Resource metric. On the way down, a pod with no sample counts as `assumed`.
    pub fn propose_per_pod(
        &self,
        pods: &PodValues,
        target: f64,
        assumed: f64,
        wanted: u32,
    ) -> Option<u32> {
        if pods.values.is_empty() {
            return None;
        }
        let (mut sum, mut count) = (pods.values.iter().sum::<f64>(), pods.values.len() as f64);
        let first = (sum / count).floor() / target;
        let corrected = pods.missing > 0 || (pods.set_aside > 0 && first > 1.0);
        if first > 1.0 {
            count += f64::from(pods.missing + pods.set_aside);
        } else if first < 1.0 {
            count += f64::from(pods.missing);
            sum += f64::from(pods.missing) * assumed;
        }
        let ratio = (sum / count).floor() / target;
        let proposal = (ratio * count).ceil() as u32;
        let reverses = (first < 1.0) != (ratio < 1.0) || (ratio < 1.0) == (proposal > wanted);
        Some(if self.tolerates(ratio) || (corrected && reverses) {
            wanted
        } else {
            proposal
        })
    }

    /// How long a fall in demand may take to lower the count.
    pub fn down_window(&self) -> Duration {
        let given =
            (self.behavior.as_ref()).and_then(|b| b.scale_down.stabilization_window_seconds);
        Duration::from_secs(given.unwrap_or(DOWN_WINDOW_SECONDS).into())
    }

    pub fn stabilize(&self, now: Duration, wanted: u32, proposal: u32) -> u32 {
        let within = |window: Duration| {
            let recent = self
                .proposals
                .iter()
                .filter(move |(at, _)| *at + window > now);
            recent.map(|&(_, replicas)| replicas)
        };
        let highest = within(self.down_window()).fold(proposal, u32::max);
        let Some(behavior) = &self.behavior else {
            return highest;
        };
        let up_window = behavior.scale_up.stabilization_window_seconds.unwrap_or(0);
        let lowest = within(Duration::from_secs(up_window.into())).fold(proposal, u32::min);
        wanted.clamp(lowest, highest)
    }

    pub fn limit(&self, now: Duration, wanted: u32, proposal: u32) -> (u32, Limit) {
        let (floor, ceiling) = match &self.behavior {
            None => (0, wanted.saturating_mul(2).max(4)),
            Some(behavior) => (
                self.furthest(now, wanted, &behavior.scale_down, -1)
                    .min(wanted),
                self.furthest(now, wanted, &behavior.scale_up, 1)
                    .max(wanted),
            ),
        };
        match proposal {
            _ if proposal < self.min && self.min >= floor => (self.min, Limit::TooFewReplicas),
            _ if proposal < floor => (floor, Limit::ScaleDownLimit),
            _ if proposal > self.max && self.max <= ceiling => (self.max, Limit::TooManyReplicas),
            _ if proposal > ceiling => (ceiling, Limit::ScaleUpLimit),
            _ => (proposal, Limit::DesiredWithinRange),
        }
    }

    /// How far the policies let the count go in the direction of `sign`.
    fn furthest(&self, now: Duration, wanted: u32, rules: &Rules, sign: i64) -> u32 {
        let policies = match &rules.policies[..] {
            [] if sign > 0 => &DEFAULT_UP[..],
            [] => &DEFAULT_DOWN,
            given => given,
        };
        let reaches = policies.iter().map(|policy| {
            let period = Duration::from_secs(policy.period_seconds.into());
            let recent = self.changes.iter().filter(|(at, _)| *at + period > now);
            let start = i64::from(wanted) - recent.map(|(_, change)| change).sum::<i64>();
            let step = sign * i64::from(policy.value);
            let scaled = start as f64 * (1.0 + step as f64 / 100.0);
            let reach = match policy.unit {
                RateUnit::Pods => start + step,
                RateUnit::Percent if sign > 0 => scaled.ceil() as i64,
                RateUnit::Percent => scaled as i64,
            };
            reach.clamp(0, u32::MAX.into())
        });
        let chosen = match rules.select_policy {
            Select::Max => reaches.max_by_key(|reach| reach * sign),
            Select::Min => reaches.min_by_key(|reach| reach * sign),
            Select::Disabled => None,
        };
        chosen.map_or(wanted, |reach| reach as u32)
    }

    /// The rest of a sync, from the largest proposal: the stabilised count, the final one, and
    /// what limited it.
    pub fn decide(&mut self, now: Duration, wanted: u32, proposal: u32) -> (u32, u32, Limit) {
        if self.proposals.is_empty() {
            self.proposals.push((now, wanted));
        }
        let stable = self.stabilize(now, wanted, proposal);
        let (replicas, limit) = self.limit(now, wanted, stable);
        self.proposals.retain(|(at, _)| *at + MEMORY > now);
        self.changes.retain(|(at, _)| *at + MEMORY > now);
        self.proposals.push((now, proposal));
        self.note_change(now, wanted, replicas);
        (stable, replicas, limit)
    }

    pub fn note_change(&mut self, now: Duration, from: u32, to: u32) {
        if from != to {
            self.changes.push((now, i64::from(to) - i64::from(from)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn hpa(behavior: Option<Behavior>) -> Hpa {
        Hpa {
            min: 1,
            max: 100,
            behavior,
            ..Hpa::default()
        }
    }

    /// The count after each sync.
    fn play(mut hpa: Hpa, mut replicas: u32, proposals: &[u32]) -> Vec<u32> {
        let sync = |(at, &proposal)| {
            replicas = hpa.decide(SYNC * at, replicas, proposal).1;
            replicas
        };
        (0..).zip(proposals).map(sync).collect()
    }

    #[test]
    fn the_two_code_paths_grow_at_different_rates() {
        assert_eq!(play(hpa(None), 1, &[30; 4]), [4, 8, 16, 30]);
        assert_eq!(
            play(hpa(Some(Behavior::default())), 1, &[30; 4]),
            [5, 10, 20, 30]
        );
    }

    #[test]
    fn the_starting_count_is_held_for_the_down_window() {
        let counts = play(hpa(None), 8, &[2; 21]);
        assert_eq!((counts[19], counts[20]), (8, 2));
    }

    #[test]
    fn a_hold_during_a_surge_raises_the_count() {
        let pods = Counts {
            wanted: 4,
            existing: 5,
            ready: 4,
        };
        assert_eq!(
            hpa(None).propose_total(470.0, TargetKind::AverageValue, 100.0, pods),
            5
        );
    }

    #[test]
    fn pods_with_no_sample_damp_both_directions() {
        let propose = |value, missing, set_aside| {
            let pods = PodValues {
                values: vec![value; 2],
                missing,
                set_aside,
            };
            hpa(None).propose_per_pod(&pods, 100.0, 100.0, 4)
        };
        assert_eq!(propose(150.0, 0, 2), Some(4));
        assert_eq!(propose(300.0, 0, 2), Some(6));
        assert_eq!(propose(10.0, 2, 0), Some(3));
        assert_eq!(propose(10.0, 0, 2), Some(1));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_count_stays_in_range_and_never_moves_against_the_proposal(
            start in 1..=100u32,
            proposals in prop::collection::vec(0..300u32, 1..60),
        ) {
            let counts = play(hpa(Some(Behavior::default())), start, &proposals);
            let mut before = start;
            for (count, proposal) in counts.into_iter().zip(proposals) {
                prop_assert!((1..=100).contains(&count));
                prop_assert!((before.min(proposal)..=before.max(proposal)).contains(&count));
                before = count;
            }
        }
    }
}
