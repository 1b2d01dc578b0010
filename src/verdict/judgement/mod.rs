//! What the judge makes of a history. Serialized, it is `report.json`.
//!
//! Times are seconds since the run began. Strings may hold text from a server, as it came.

mod ceiling;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::history::{CheckCount, Claim, ForecastSummary, Latencies, Stat, StepKind};
use crate::text;
pub(crate) use ceiling::standing;
pub use ceiling::{Ceiling, Level, Outcome, Sizing};

/// The version of `report.json`.
pub const REPORT_FORMAT: u32 = 1;

/// The result of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Judgement {
    pub format: u32,
    pub verdict: Verdict,
    /// Why, most important first.
    pub reasons: Vec<String>,
    /// Each claim of each step that removes pods. In a pass, all are shown or assumed.
    pub proof: Vec<Proof>,
    /// What the run says nothing about, though a reader might think that it does.
    pub not_tested: Vec<String>,
    /// The failure of the tool or its set-up that stopped the run. The exit code is then 2,
    /// unless the run had already failed.
    pub error: Option<String>,
    pub name: String,
    /// When the run began, in RFC 3339.
    pub started: String,
    pub duration_s: f64,
    /// The version of drainproof that made the run.
    pub version: String,
    /// Whether the run was played in virtual time.
    pub simulated: bool,
    pub seats: u32,
    pub match_length_s: f64,
    pub input_hz: f64,
    pub players: Players,
    pub matches: Matches,
    /// The lost matches, grouped by cause and pod. The commonest cause comes first.
    pub losses: Vec<Loss>,
    /// Every lost match.
    pub lost_matches: Vec<LostMatch>,
    pub findings: Vec<Finding>,
    /// `lost_matches` first, then the rest of `expect`, then the bot's checks that have no limit.
    pub expectations: Vec<Checked>,
    pub steps: Vec<StepReport>,
    /// Of the inputs that were answered.
    pub rtt_ms: Summary,
    pub unanswered_inputs: UnansweredInputs,
    /// The share of inputs over UDP that got no answer. None if there were none to answer.
    pub packet_loss_percent: Option<f64>,
    pub time_to_match_ms: Summary,
    pub connect_ms: Summary,
    /// Of all HTTP requests. `measures` has each step's own.
    pub http_ms: Summary,
    /// From one message of a match to the next, as each seat got them.
    pub message_gap_ms: Summary,
    /// The bot's own timings, and each HTTP step's, in milliseconds.
    pub measures: BTreeMap<String, Summary>,
    /// The bot's own checks.
    pub checks: BTreeMap<String, CheckCount>,
    /// None if no bytes were counted.
    pub traffic: Option<Traffic>,
    /// How long Agones or Thundernetes took to answer a request for a server.
    pub allocation_ms: Summary,
    pub generator: Generator,
    /// None if no player spent any time in the run.
    pub uptime_percent: Option<f64>,
    /// Sockets that ended in a match before its result, most common first.
    pub disconnects: Vec<Tally>,
    /// Players turned away before a match had formed, most common first.
    pub refusals: Vec<Tally>,
    pub reconnects: Reconnects,
    /// One entry for each run of a container, in the order of their creation.
    pub pods: Vec<PodReport>,
    /// What autoscalers chose.
    pub decisions: Vec<Decision>,
    /// What `ceiling` found. The verdict and `expectations` are then of that answer, `steps` are
    /// the levels, and the other figures cover the whole search, overloads included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Ceiling>,
    /// The figures and the advice of a forecast.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<ForecastSummary>,
    /// The scenario as run, in YAML, with no secrets.
    pub scenario: String,
    /// The run second by second, for charts.
    #[serde(skip)]
    pub timeline: Vec<Second>,
    /// The names of the latencies that it holds beside RTT.
    #[serde(skip)]
    pub charted: Vec<String>,
    #[serde(skip)]
    pub rtt: Latencies,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    /// The run proves nothing.
    #[default]
    Inconclusive,
}

/// One claim about one step, and what the history says of it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Proof {
    /// A position in `steps`, from 0. None for pods that something other than a step stopped.
    pub step: Option<usize>,
    pub claim: Claim,
    pub status: ClaimStatus,
    /// The evidence, or what is missing.
    pub detail: String,
    /// What to change, unless the claim holds or a loss or a finding says so already.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClaimStatus {
    /// The evidence contradicts it, and the run fails.
    Failed,
    /// There is no evidence either way, and the run cannot pass.
    NotShown,
    /// The scenario takes it on trust.
    Assumed,
    Shown,
}

impl From<ClaimStatus> for Verdict {
    fn from(status: ClaimStatus) -> Self {
        match status {
            ClaimStatus::Failed => Self::Fail,
            ClaimStatus::NotShown => Self::Inconclusive,
            ClaimStatus::Assumed | ClaimStatus::Shown => Self::Pass,
        }
    }
}

/// What players received and sent: payloads and HTTP bodies, uncompressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Traffic {
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Of all players, in the busiest second.
    pub bytes_in_per_s: f64,
    pub bytes_out_per_s: f64,
    /// Of one player in a second, on average.
    pub bytes_in_per_player: f64,
    pub bytes_out_per_player: f64,
}

/// Inputs that got no answer, and so have no RTT.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct UnansweredInputs {
    /// Each counts as slower than any limit on RTT.
    pub in_play: u64,
    /// In a countdown, or once play was over.
    pub outside_play: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Players {
    /// The most that the scenario asked to hold at once; 0 under an arrival rate.
    pub asked: u64,
    /// The most that the server had taken in at once, queued or seated.
    pub peak: u64,
    /// The most that held a seat at once.
    pub peak_seated: u64,
}

/// `total` is `completed` plus `lost` plus `unknown`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Matches {
    pub total: u64,
    pub completed: u64,
    pub lost: u64,
    pub unknown: u64,
    /// Completed with fewer players than `match.seats` allows.
    pub short_handed: u64,
    /// Live on a pod at the moment when it was told to stop.
    pub exposed: u64,
    /// Whether `exposed` includes an estimate for matches whose pod is not known.
    pub exposed_inferred: bool,
}

/// Why a match was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Crashed,
    CutShort,
    NoResult,
    WentSilent,
    DrainNeverBegan,
    PlacedWhileDraining,
    SeatNeverJoined,
    HookFailed,
    ExitedEarly,
    GraceTooShort,
    ConnectionCut,
    FlowMoved,
    Undetermined,
}

/// How a match was tied to its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Attribution {
    /// The bot captured the pod's name.
    Named,
    /// The bot dialled the pod's address.
    Dialled,
    /// The match ended when the pod did.
    Inferred,
    Unknown,
}

/// Matches lost on one pod for one cause.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Loss {
    pub cause: Cause,
    pub pod: Option<String>,
    pub matches: u64,
    /// What happened, with the evidence.
    pub what: String,
    /// What to change.
    pub fix: String,
    /// The end of the pod's log, if it died badly.
    pub log_tail: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LostMatch {
    pub id: String,
    pub pod: Option<String>,
    pub cause: Cause,
    pub attribution: Attribution,
    /// More than 1 only in a forecast, where an entry stands for a cohort of like matches.
    pub count: u64,
    pub formed_s: f64,
    pub lost_s: f64,
    /// What the first seat to go without a result saw.
    pub seen: String,
    /// The beginnings of that seat's last frames, kept for a sample of the lost matches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub last_frames: Vec<String>,
}

/// Something wrong that needs no lost match.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Finding {
    pub kind: FindingKind,
    /// Whether it fails the run. Otherwise it is a warning.
    pub fails: bool,
    pub what: String,
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    LatePlacement,
    NoNewMatch,
    DrainNeverEnds,
    /// A pod with no match left stayed for players who waited for another.
    IdlePlayers,
    ThinMargin,
    RoutingLag,
    CapacityHole,
    /// Inputs waited during a step, though it left as many pods as before.
    DrainStall,
    /// A platform's server stayed allocated with no match.
    StaysAllocated,
    /// A platform gave a match to a server whose pod was terminating.
    AllocatedWhileStopping,
    /// A server told its platform of other players than it had.
    PlayerDrift,
    /// Thundernetes kept the last count of a server that had emptied.
    StalePlayers,
}

/// One expectation, set against what was measured.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Checked {
    /// Its key under `expect`.
    pub name: String,
    pub limit: f64,
    /// None if there were no samples.
    pub measured: Option<f64>,
    /// `ms`, `%`, `B/s`, or empty for a count.
    pub unit: &'static str,
    pub verdict: Verdict,
    /// The comparison in words.
    pub detail: String,
}

impl Checked {
    /// How a figure in its unit is written.
    pub(crate) fn show(&self) -> fn(f64) -> String {
        match self.unit {
            "ms" => text::millis,
            "%" => text::percent,
            "B/s" => text::byte_rate,
            _ => text::number,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StepReport {
    pub label: String,
    pub kind: StepKind,
    pub started_s: f64,
    /// None if the run ended first.
    pub ended_s: Option<f64>,
    pub verdict: Verdict,
    /// What the step covered, or what went wrong in it.
    pub detail: String,
    pub pods_stopped: u64,
    pub exposed: u64,
    pub lost: u64,
    /// The longest time from telling a pod to stop until its last match ended.
    pub longest_drain_s: Option<f64>,
    /// The least of the grace period that any pod had left when its last match ended.
    pub grace_margin_s: Option<f64>,
    /// RTT in the last stretch before the step in which no step was changing the fleet.
    pub rtt_before_ms: Summary,
    pub rtt_during_ms: Summary,
    /// RTT in the next such stretch after it.
    pub rtt_after_ms: Summary,
}

/// A distribution. Its statistics are none when `count` is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Summary {
    pub count: u64,
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
}

impl From<&Latencies> for Summary {
    fn from(latencies: &Latencies) -> Self {
        Self {
            count: latencies.count(),
            mean: latencies.stat(Stat::Mean),
            p50: latencies.stat(Stat::P50),
            p95: latencies.stat(Stat::P95),
            p99: latencies.stat(Stat::P99),
            max: latencies.stat(Stat::Max),
        }
    }
}

/// How our own side coped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Generator {
    pub workers: u64,
    pub lag_ms: Summary,
    pub inputs_due: u64,
    pub inputs_sent: u64,
    pub saturated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Tally {
    pub what: String,
    pub count: u64,
}

/// Returns to a match that a script asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Reconnects {
    /// From losing the socket until being back.
    pub gap_ms: Summary,
    /// Where the seats went, as far as that is known.
    pub moves: Vec<SeatMoves>,
}

/// Seats that lost their socket on one pod, and played on at another or the same.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SeatMoves {
    pub from: Option<String>,
    pub to: Option<String>,
    pub seats: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct PodReport {
    pub name: String,
    /// On a cluster: what it belongs to, and the container that was judged.
    pub workload: Option<String>,
    pub container: Option<String>,
    pub revision: String,
    /// Equal for pods that run the same thing. None in a history that does not record it.
    pub version: Option<String>,
    pub node: Option<String>,
    pub created_s: f64,
    pub ready_s: Option<f64>,
    /// When it was told to stop.
    pub stopping_s: Option<f64>,
    /// When its grace period ran out, or would have.
    pub deadline_s: Option<f64>,
    /// When its process ended.
    pub gone_s: Option<f64>,
    pub exit_code: Option<i32>,
    pub matches: u64,
    pub exposed: u64,
    pub lost: u64,
    /// Live matches at each whole second from `live_from_s` on, for charts.
    #[serde(skip)]
    pub live: Vec<u32>,
    #[serde(skip)]
    pub live_from_s: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Decision {
    pub at_s: f64,
    pub from: u32,
    pub to: u32,
    pub reason: String,
    /// From the change of load that it answers: until its first pod was ready, or for a scale-in, until now.
    pub reaction_s: Option<f64>,
}

/// The second that ends at `at_s`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Second {
    pub at_s: u64,
    pub players: u64,
    pub seated: u64,
    pub rtt_ms: Summary,
    pub lag_p99_ms: Option<f64>,
    /// In the order of `Judgement::charted`.
    pub charted_p99_ms: [Option<f64>; 3],
    pub disconnects: u64,
    pub refusals: u64,
}

/// Displays each of these as it is spelled in `report.json`.
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialized!(Verdict, Cause, FindingKind, Attribution, Claim, ClaimStatus);
