//! What happened in a run, as typed events, and the file that stores them.
//!
//! The swarm and the fleet write events and never judge them. These types are the stored format:
//! a released version must keep opening, so add fields with defaults and never rename one.

mod event;
mod file;
mod histogram;
mod level;
mod outlook;
mod plan;
mod pod;
mod recorder;
mod seat;
mod time;

pub use event::{Event, Record, RunEnd, Sample, ShardId, StepId, StepKind, Trace};
pub use file::{Error, FILE_NAME, FORMAT, Reader, Writer};
pub use histogram::Latencies;
pub use level::{Search, Trial};
pub use outlook::{Floor, Headroom, Outlook, PreWarm};
pub use plan::{Expectation, Measure, Metric, Plan, Stat};
pub use pod::{PodEvent, PodExit, PodName, StoppedBy};
pub use recorder::Recorder;
pub use seat::{Disconnect, MatchId, Place, PlayerId, SeatEnd};
pub use time::{Clock, Time};
