#[cfg(feature = "wasm")]
mod autoscaler_cases;
mod deletion;
mod parsers;
mod recorded;
#[cfg(feature = "wasm")]
#[path = "../../../../tests/it/stub.rs"]
mod stub;
