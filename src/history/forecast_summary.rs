//! What a forecast found, beyond what the judge reads from its events. All of it is simulated.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ForecastSummary {
    /// The players that one pod was taken to hold.
    pub ceiling: u64,
    /// Whether that is a load that held, from a search that ended before the pod broke.
    #[serde(default)]
    pub ceiling_is_at_least: bool,
    /// The part of the curve that was played. None if it was played whole.
    #[serde(default)]
    pub window: Option<CurveWindow>,
    /// How long a new pod was taken to need before it takes players.
    pub startup_s: f64,
    /// The most pods at once, starting and draining ones included.
    pub peak_pods: u64,
    pub pod_hours: f64,
    /// The most players at once for whom no pod had room.
    pub peak_waiting: u64,
    /// The time that they spent waiting, added up.
    pub waiting_player_s: f64,
    /// When a player first had to wait. None if the load was met throughout.
    pub first_wait_s: Option<f64>,
    /// Times that a player gave up on the queue after `match.queue_timeout`.
    pub turned_away: u64,
    /// The pods that the peak fills.
    pub pods_needed: u32,
    /// Whether the autoscaler's maximum is below that. The remedies then assume that it is raised.
    pub maximum_too_low: bool,
    /// The least floor with which nobody waits.
    pub floor: Option<Floor>,
    /// The least headroom with which nobody waits. None if nobody did, or if none would do.
    pub headroom: Option<Headroom>,
    /// The latest pre-warm with which nobody waits. None if nobody did, or if none would do.
    pub pre_warm: Option<PreWarm>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CurveWindow {
    /// A date in RFC 3339, or the time since the curve's first row.
    pub from: String,
    pub length_s: f64,
    /// The curve's rows within it.
    pub rows: u64,
    /// Whether it was put around the peak, and not chosen by the user.
    pub around_peak: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Floor {
    pub pods: u32,
    pub pod_hours: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Headroom {
    /// How much more than now.
    pub percent: u32,
    /// The value to put in the manifest.
    pub setting: String,
    pub pod_hours: f64,
}

/// A calendar floor that holds from some time on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreWarm {
    pub pods: u32,
    /// How long before `first_wait_s` it must begin.
    pub lead_s: f64,
    /// That moment on the autoscaler's calendar, in RFC 3339, if the forecast has a date.
    pub from: Option<String>,
}
