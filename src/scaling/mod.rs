//! How platforms choose and replace pods, as pure arithmetic.

pub mod rollout;
