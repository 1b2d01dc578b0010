//! Load generator and drain verifier for game servers.

pub mod bot;
pub mod cli;
pub mod fleet;
pub mod history;
pub mod protocol;
pub mod report;
pub mod scaling;
pub mod scenario;
pub mod server;
pub mod verdict;
pub mod yaml;
