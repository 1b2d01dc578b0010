//! How autoscalers choose a replica count, as pure arithmetic.

pub mod admission;
pub mod agones;
pub mod autoscaler;
mod calendar;
pub mod horizontal;
pub mod hpa;
pub mod promql;
pub mod signal;
#[cfg(test)]
mod tests;
mod tuning;
pub mod view;
