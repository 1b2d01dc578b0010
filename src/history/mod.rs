//! What happened in a run, as typed events, and the file that stores them.
//!
//! The swarm and the fleet write events and never judge them. These types are the stored format:
//! a released version must keep opening, so add fields with defaults and never rename one.

mod event;
mod figure;
mod file;
mod forecast_summary;
mod histogram;
mod level;
mod plan;
mod pod;
pub(crate) mod recorder;
mod seat;
pub(crate) mod time;
mod trace;

pub use event::{Event, Record, RunEnd, Sample, ShardId, StepId, StepKind};
pub use figure::{CheckCount, Expectation, FigureName, Measure, Metric, Stat, Unit};
pub(crate) use file::Writer;
pub use file::{Error, FILE_NAME, FORMAT, Reader};
pub use forecast_summary::{CurveWindow, Floor, ForecastSummary, Headroom, PreWarm};
pub use histogram::Latencies;
pub use level::{Search, Trial};
pub use plan::{Claim, Intent, Plan};
pub use pod::{PodEvent, PodExit, PodName, StoppedBy};
pub use seat::{Disconnect, Ending, MatchId, Place, PlayerId, SeatEnd};
pub use time::Time;
pub use trace::Trace;
pub(crate) use {recorder::Recorder, time::Clock};
