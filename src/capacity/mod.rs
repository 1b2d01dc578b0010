//! How many pods a tier needs: the autoscalers' arithmetic, forecasts, and the review of manifests.

pub mod forecast;
pub mod lint;
pub mod scaling;
