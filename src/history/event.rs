//! The events of a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    CheckCount, Disconnect, FigureName, Latencies, MatchId, Place, Plan, PlayerId, PodEvent,
    PodName, SeatEnd, Time, Trace,
};

/// One thread of one worker, unique within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ShardId(pub u32);

/// A step's position in the scenario, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StepId(pub usize);

/// One line of a history.
///
/// A shard's records are in time order. Those of different shards interleave in any way, and the
/// coordinator may date a pod's event in the past.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "at_us")]
    pub at: Time,
    /// The shard that saw it; none for the coordinator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<ShardId>,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Always the first record.
    RunStarted(Box<Plan>),
    /// The last record of a history that was not cut off.
    RunEnded(RunEnd),
    /// These shards will report. It comes before any record of theirs.
    WorkerStarted {
        name: String,
        shards: Vec<ShardId>,
    },
    /// A worker's shards will say no more, though they had not finished.
    WorkerLost {
        name: String,
        shards: Vec<ShardId>,
        why: String,
    },
    /// From here the asked load moves to `players` held at once, or to `arrivals_per_s`.
    LoadAsked {
        players: u64,
        arrivals_per_s: f64,
    },
    /// The ramp is over, and steps may begin.
    RampEnded,
    /// `--fail-fast` saw a loss, and no more steps are taken.
    StepsGivenUp,
    /// The steps are over, and players go home as their matches end.
    WindDown,
    StepStarted {
        step: StepId,
        kind: StepKind,
        label: String,
    },
    /// `unfinished` says what the step was still waiting for when it was given up.
    StepEnded {
        step: StepId,
        unfinished: Option<String>,
    },
    /// A `run` step's command exited with a code other than 0. No more steps are taken.
    StepFailed {
        step: StepId,
        why: String,
    },
    Pod {
        pod: PodName,
        change: PodEvent,
    },
    /// An autoscaler chose a replica count.
    Scaled {
        from: u32,
        to: u32,
        reason: String,
    },
    /// A platform was asked at `from_us` for a server for `players`, and has now given `pod` or none.
    Allocation {
        #[serde(rename = "from_us")]
        from: Time,
        pod: Option<PodName>,
        players: Vec<smol_str::SmolStr>,
    },
    /// A node was drained but for these pods, which belong to no workload of the run.
    PodsSpared {
        node: String,
        pods: Vec<String>,
    },
    /// The fleet could not see its pods from `from_us` until now.
    FleetUnseen {
        #[serde(rename = "from_us")]
        from: Time,
    },
    /// The run is a search for a pod's ceiling. It comes before any load.
    SearchStarted(Box<super::Search>),
    /// A level begins. It comes again once the seconds to measure are known.
    LevelStarted(super::Trial),
    /// The level was measured up to the record's time.
    LevelEnded,

    /// A matchmaker gave the player a seat in a match that has formed.
    Assigned {
        player: PlayerId,
        id: MatchId,
        place: Place,
    },
    /// The player's match began. Without `Assigned`, this is also when it formed.
    Started {
        player: PlayerId,
        id: MatchId,
        place: Place,
        /// When the player dialled the socket that it plays on.
        #[serde(rename = "dialled_us")]
        dialled: Time,
    },
    SeatEnded {
        player: PlayerId,
        end: SeatEnd,
        /// When the server was last heard from.
        #[serde(rename = "heard_us")]
        heard: Time,
        /// The beginnings of the last frames received, for a sample of the seats that ended badly.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        frames: Vec<String>,
    },
    /// The player lost its socket at `from_us` and, as its script asked, is back in its match.
    Reconnected {
        player: PlayerId,
        why: Disconnect,
        #[serde(rename = "from_us")]
        from: Time,
        /// Where it plays now.
        #[serde(default)]
        place: Place,
    },
    /// The user's own client crashed, hung or was starved, at some time after `from_us`. Any seat
    /// that the player holds ends next.
    ClientFailed {
        player: PlayerId,
        why: String,
        #[serde(rename = "from_us")]
        from: Time,
    },
    /// The last lines of a client that failed. `player` is the first that it played.
    ClientOutput {
        player: PlayerId,
        lines: Vec<String>,
    },
    /// The player lost its socket at `from_us`, and never got back. Its seat ends next.
    ResumeFailed {
        player: PlayerId,
        why: Disconnect,
        #[serde(rename = "from_us")]
        from: Time,
    },
    /// The player keeps its match's socket, to play again. Its result comes next.
    Stayed {
        player: PlayerId,
    },
    /// A player who stayed is rid of that socket, with no new match on it.
    StayEnded {
        player: PlayerId,
        /// How the server ended it; none if the player left.
        why: Option<Disconnect>,
    },
    /// The server left the player's socket open after the result, and the player did not stay.
    LeftOpen {
        player: PlayerId,
    },
    /// A server took the compression that a probe offered, and that its bot had not asked for.
    WouldCompress,
    /// The player was turned away before a match had formed.
    Refused {
        player: PlayerId,
        why: Disconnect,
    },
    /// The player left a queue of our own accord, without the server's word that it had no match.
    Withdrew {
        player: PlayerId,
    },
    /// The player had been out of play since a failure at `from_us`, until now.
    Outage {
        player: PlayerId,
        #[serde(rename = "from_us")]
        from: Time,
    },
    /// What passed between a player and the server, for `probe`. It is shown and never stored.
    Trace {
        player: PlayerId,
        trace: Trace,
    },
    /// Like matches of a forecast, the last of which formed at `formed_us` and ends now.
    Cohort {
        pod: PodName,
        matches: u64,
        #[serde(rename = "formed_us")]
        formed: Time,
        completed: bool,
    },
    /// In a forecast, since the last sample: the players who gave up on the queue, and the time that
    /// players spent out of play after a failure.
    TurnedAway {
        players: u64,
        outage_us: u64,
    },
    /// The figures and the advice of a forecast.
    #[serde(rename = "outlook")]
    ForecastSummary(Box<super::ForecastSummary>),
    Sample(Box<Sample>),
    /// This shard, or the coordinator, did not run from `from_us` until now.
    Stalled {
        #[serde(rename = "from_us")]
        from: Time,
    },
    /// Our own side ran out of something: descriptors, ports, room for more arrivals.
    Shortage(String),
    /// The shard has nothing more to say of earlier times.
    Mark,
    /// The shard's last record.
    ShardEnded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunEnd {
    Finished,
    /// By Ctrl-C, SIGTERM or SIGHUP.
    Interrupted,
    /// By a failure of the tool or its set-up.
    Error(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Hold,
    Load,
    /// A command that is not a deploy.
    Run,
    /// Adds pods and removes none.
    ScaleOut,
    /// Replaces every pod. An `exec` step counts as one.
    Rollout,
    /// Any other step that is meant to remove pods.
    Removal,
}

impl StepKind {
    pub fn removes_pods(self) -> bool {
        matches!(self, Self::Rollout | Self::Removal)
    }
}

/// One shard's measurements since its last sample. Shards sample on whole seconds of the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Players that the server has taken in, queued or seated, right now.
    pub players: u64,
    /// Players that hold a seat right now.
    pub seated: u64,
    /// Time spent by all players, in play or not.
    pub player_us: u64,
    /// The part of that in which we held players back from dialling.
    #[serde(default)]
    pub held_back_us: u64,
    pub inputs_due: u64,
    pub inputs_sent: u64,
    /// Inputs that got no answer during play. They are counted when their seat ends.
    #[serde(default)]
    pub inputs_unanswered: u64,
    /// Inputs that got no answer in a countdown before play, or between play and the result.
    #[serde(default)]
    pub inputs_ignored: u64,
    /// Inputs over UDP that got no answer during play. They are not among the unanswered.
    #[serde(default)]
    pub udp_lost: u64,
    /// Inputs over UDP that were answered.
    #[serde(default)]
    pub udp_answered: u64,
    /// Inputs that were sent with no answer expected.
    #[serde(default)]
    pub inputs_untimed: u64,
    /// The payloads of messages and the bodies of HTTP requests, uncompressed.
    #[serde(default)]
    pub bytes_in: u64,
    #[serde(default)]
    pub bytes_out: u64,
    /// From sending an input until its answer arrived.
    pub rtt: Latencies,
    /// From beginning to queue until a match has formed.
    pub time_to_match: Latencies,
    /// From dialling until the upgrade is done.
    pub connect: Latencies,
    /// How late our own sends and timers ran.
    pub lag: Latencies,
    /// From beginning an HTTP request until the end of its answer.
    #[serde(default)]
    pub http: Latencies,
    /// From one message of a match to the next, as each seat got them.
    #[serde(default)]
    pub message_gap: Latencies,
    /// From losing a match's socket until being back. The judge adds it up from `Reconnected`.
    #[serde(skip)]
    pub reconnect_gap: Latencies,
    /// The bots' own timings, and each HTTP step's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub measures: BTreeMap<FigureName, Latencies>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checks: BTreeMap<FigureName, CheckCount>,
}
