//! What a player and the reference tier say to each other: JSON in WebSocket text frames, each with a `type`.
//!
//! A player opens two sockets for each match:
//!
//! ```text
//! matchmaker, /queue:  queue ->    <- queued    (cancel ->)    <- assigned | refused | cancelled
//! the assigned pod:    join ->     <- start     input ->  <- ack     <- state     <- result
//! ```
//!
//! On both, the server closes first, after its last frame has been flushed. Unknown fields are ignored.

mod fault;
mod game;
mod queue;
mod session;

pub use fault::Fault;
pub use game::{ClientFrame, FrameError, Input, PLAY_PATH, ServerFrame, close};
pub use queue::{Assignment, FromMatchmaker, Mode, Party, QUEUE_PATH, QueueRequest, ToMatchmaker};
pub use session::Session;

/// The region of a player or a pod that names none.
pub const DEFAULT_REGION: &str = "local";
