//! One check to a file. Each is a function of the evidence.

pub mod busy_machine;
pub mod causes;
pub mod expectations;
pub mod findings;
pub mod forced_endings;
pub mod seated_load;
pub mod short_grace;
pub mod steps;
