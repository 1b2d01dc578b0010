//! One check to a file. Each is a function of the evidence.

pub mod busy_machine;
pub mod causes;
mod chance;
pub mod claims;
pub mod expectations;
pub mod findings;
mod forced_endings;
pub mod losses;
pub mod not_tested;
pub mod removal;
pub mod seated_load;
pub mod steps;
