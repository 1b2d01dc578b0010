//! The `/metrics` page.

use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// Renders gauges, each given as its name, its help text and its value.
pub(super) fn page(gauges: &[(&str, &str, u32)]) -> Response {
    let mut registry = Registry::default();
    for &(name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(i64::from(value)));
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a string takes any write");
    let format = "text/plain; version=0.0.4; charset=utf-8";
    ([(http::header::CONTENT_TYPE, format)], text).into_response()
}
