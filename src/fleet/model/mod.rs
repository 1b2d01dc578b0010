//! A tier of pods as a pure model, with no clock, process or socket of its own.

pub mod rollout;
