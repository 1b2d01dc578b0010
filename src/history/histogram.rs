//! A latency distribution that merges without loss.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
use serde::{Deserialize, Serialize, de, ser};

use super::Stat;

/// Longer latencies are recorded as this: a day, in microseconds.
const LONGEST: u64 = 86_400_000_000;

/// Latencies in microseconds, to three significant digits. Stored as base64 of HdrHistogram V2.
#[derive(Clone, Debug, PartialEq)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are within the library's range"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        self.record_many(latency, 1);
    }

    pub fn record_many(&mut self, latency: Duration, count: u64) {
        self.record_micros(latency.as_micros().min(LONGEST.into()) as u64, count);
    }

    pub fn record_micros(&mut self, micros: u64, count: u64) {
        self.0
            .record_n(micros.min(LONGEST), count)
            .expect("the histogram grows to hold a day");
    }

    pub fn merge(&mut self, other: &Self) {
        if other.count() > 0 {
            self.0
                .add(&other.0)
                .expect("the histogram grows to hold a day");
        }
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// In milliseconds; nothing if there are no samples.
    pub fn stat(&self, stat: Stat) -> Option<f64> {
        match stat.quantile() {
            Some(quantile) => self.quantile(quantile),
            None => (self.count() > 0).then(|| self.0.mean().round() / 1e3),
        }
    }

    /// In milliseconds; nothing if there are no samples.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        (self.count() > 0).then(|| self.0.value_at_quantile(quantile) as f64 / 1e3)
    }

    /// The values are microseconds.
    pub fn histogram(&self) -> &Histogram<u64> {
        &self.0
    }
}

impl Serialize for Latencies {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        if self.count() > 0 {
            V2Serializer::new()
                .serialize(&self.0, &mut bytes)
                .map_err(ser::Error::custom)?;
        }
        to.serialize_str(&STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Latencies {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = STANDARD
            .decode(String::deserialize(from)?)
            .map_err(de::Error::custom)?;
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let mut histogram: Histogram<u64> = Deserializer::new()
            .deserialize(&mut bytes.as_slice())
            .map_err(de::Error::custom)?;
        if histogram.max() > 2 * LONGEST {
            return Err(de::Error::custom("a latency of more than a day"));
        }
        histogram.auto(true);
        Ok(Self(histogram))
    }
}
