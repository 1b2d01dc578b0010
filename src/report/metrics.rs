//! What the bots see, for Prometheus to scrape while a run goes on.
//!
//! These are raw observations. Whether a match was lost is for the verdict to say.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::history::{Event, Latencies, Record, Sample, SeatEnd, ShardId, StepId};

/// The upper bounds of the histograms' buckets, in microseconds.
const BOUNDS: [u64; 17] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
];
const SEAT_ENDS: [&str; 7] = [
    "result",
    "aborted",
    "disconnected",
    "silent",
    "overdue",
    "unfinished",
    "unknown",
];

#[derive(Clone, Debug, Default)]
pub struct Metrics(Arc<Mutex<Seen>>);

#[derive(Debug, Default)]
struct Seen {
    asked: u64,
    /// Each shard's players, and those of them who are seated.
    shards: BTreeMap<ShardId, (u64, u64)>,
    total: Sample,
    seat_ends: [u64; SEAT_ENDS.len()],
    refusals: u64,
    steps: BTreeMap<StepId, (String, bool)>,
}

impl Metrics {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn observe(&self, record: &Record) {
        let seen = &mut *self.seen();
        match &record.event {
            Event::LoadAsked { players, .. } => seen.asked = *players,
            Event::Sample(sample) => {
                seen.shards.extend(
                    record
                        .shard
                        .map(|shard| (shard, (sample.players, sample.seated))),
                );
                seen.total.merge(sample);
            }
            Event::WorkerLost { shards, .. } => {
                seen.shards.retain(|shard, _| !shards.contains(shard))
            }
            Event::Refused { .. } => seen.refusals += 1,
            Event::SeatEnded { end, .. } => {
                let position = match end {
                    SeatEnd::Result => 0,
                    SeatEnd::Aborted => 1,
                    SeatEnd::Disconnected(_) => 2,
                    SeatEnd::Silent => 3,
                    SeatEnd::Overdue => 4,
                    SeatEnd::Unfinished => 5,
                    SeatEnd::Unknown(_) => 6,
                };
                seen.seat_ends[position] += 1;
            }
            Event::StepStarted { step, label, .. } => {
                // The encoder writes a label's value as it is given.
                let label = crate::text::plain(label).replace(['\\', '"'], "_");
                seen.steps
                    .insert(*step, (format!("{}. {label}", step.0 + 1), true));
            }
            Event::StepEnded { step, .. } | Event::StepFailed { step, .. } => {
                _ = seen
                    .steps
                    .entry(*step)
                    .and_modify(|(_, running)| *running = false)
            }
            _ => {}
        }
    }

    fn page(&self) -> String {
        let mut registry = Registry::with_prefix("drainproof");
        registry.register_collector(Box::new(self.clone()));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a string takes any write");
        text
    }

    /// Answers `GET /metrics` until it is dropped.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let format = [(
            http::header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )];
        let routes =
            axum::Router::new().route("/metrics", get(async move || (format, self.page())));
        axum::serve(listener, routes).await
    }
}

impl Collector for Metrics {
    fn encode(&self, mut to: DescriptorEncoder) -> fmt::Result {
        let seen = self.seen();
        let (shards, total) = (seen.shards.values(), &seen.total);
        for (name, help, value) in [
            (
                "players_asked",
                "Players that the scenario asks for",
                seen.asked,
            ),
            (
                "players",
                "Players who are queued or seated",
                shards.clone().map(|shard| shard.0).sum(),
            ),
            (
                "players_seated",
                "Players who hold a seat",
                shards.map(|shard| shard.1).sum(),
            ),
        ] {
            to.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&(value as i64))?;
        }
        let mut steps = to.encode_descriptor(
            "step_running",
            "1 while a step runs",
            None,
            MetricType::Gauge,
        )?;
        for (step, running) in seen.steps.values() {
            steps
                .encode_family(&[("step", step.as_str())])?
                .encode_gauge(&i64::from(*running))?;
        }
        for (name, help, value) in [
            (
                "inputs_due",
                "Inputs that were due to be sent",
                total.inputs_due,
            ),
            ("inputs_sent", "Inputs that were sent", total.inputs_sent),
            (
                "udp_inputs_lost",
                "Inputs over UDP that got no answer",
                total.udp_lost,
            ),
            (
                "udp_inputs_answered",
                "Inputs over UDP that were answered",
                total.udp_answered,
            ),
            (
                "bytes_in",
                "Payload bytes that players received",
                total.bytes_in,
            ),
            (
                "bytes_out",
                "Payload bytes that players sent",
                total.bytes_out,
            ),
            (
                "refusals",
                "Players turned away before a match had formed",
                seen.refusals,
            ),
        ] {
            (to.encode_descriptor(name, help, None, MetricType::Counter)?)
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        let mut ends = to.encode_descriptor(
            "seats_ended",
            "Seats that ended, by how",
            None,
            MetricType::Counter,
        )?;
        for (end, seats) in SEAT_ENDS.into_iter().zip(&seen.seat_ends) {
            ends.encode_family(&[("end", end)])?
                .encode_counter::<NoLabelSet, _, u64>(seats, None)?;
        }
        for (name, help, latencies) in [
            (
                "rtt_seconds",
                "From an input to its acknowledgement",
                &total.rtt,
            ),
            (
                "time_to_match_seconds",
                "From queueing until a match has formed",
                &total.time_to_match,
            ),
            (
                "connect_seconds",
                "From dialling until the upgrade is done",
                &total.connect,
            ),
            (
                "http_seconds",
                "From beginning an HTTP request until the end of its answer",
                &total.http,
            ),
            (
                "message_gap_seconds",
                "From one message of a match to the next",
                &total.message_gap,
            ),
            (
                "generator_lag_seconds",
                "How late the generator's own work ran",
                &total.lag,
            ),
        ] {
            histogram(
                to.encode_descriptor(name, help, None, MetricType::Histogram)?,
                latencies,
            )?;
        }
        let help = "The bot's own timings, and each HTTP step's";
        let mut measures =
            to.encode_descriptor("measure_seconds", help, None, MetricType::Histogram)?;
        for (name, latencies) in &total.measures {
            histogram(
                measures.encode_family(&[("name", name.as_str())])?,
                latencies,
            )?;
        }
        let mut checks =
            to.encode_descriptor("checks", "The bot's own checks", None, MetricType::Counter)?;
        for (name, count) in &total.checks {
            for (result, times) in [("passed", count.passed), ("failed", count.failed)] {
                checks
                    .encode_family(&[("name", name.as_str()), ("result", result)])?
                    .encode_counter::<NoLabelSet, _, u64>(&times, None)?;
            }
        }
        Ok(())
    }
}

fn histogram(mut to: MetricEncoder, latencies: &Latencies) -> fmt::Result {
    let count = latencies.count();
    let sum = latencies.histogram().mean() * count as f64 / 1e6;
    to.encode_histogram::<NoLabelSet>(sum, count, &buckets(latencies), None)
}

/// Each bound in seconds, with the count between it and the one before. The encoder adds `+Inf`.
fn buckets(latencies: &Latencies) -> Vec<(f64, u64)> {
    let mut buckets = BOUNDS.map(|micros| (micros as f64 / 1e6, 0)).to_vec();
    for bin in latencies.histogram().iter_recorded() {
        let least = latencies
            .histogram()
            .lowest_equivalent(bin.value_iterated_to());
        if let Some(bucket) = buckets.get_mut(BOUNDS.partition_point(|bound| *bound < least)) {
            bucket.1 += bin.count_at_value();
        }
    }
    buckets
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::history::{FigureName, StepKind, Time};

    #[test]
    fn gauges_hold_each_shards_latest_and_the_rest_add_up() {
        let metrics = Metrics::default();
        let observe = |shard, event| {
            metrics.observe(&Record {
                at: Time::ZERO,
                shard: Some(ShardId(shard)),
                event,
            })
        };
        for (shard, seated, ms) in [(0, 5, 1), (1, 7, 3), (0, 6, 60_000)] {
            let mut sample = Sample {
                seated,
                inputs_sent: 10,
                bytes_in: 100,
                ..Sample::default()
            };
            sample.rtt.record(Duration::from_millis(ms));
            let name = FigureName::new("GET /a").unwrap();
            sample.measures.insert(name, sample.rtt.clone());
            sample.checks.entry(name).or_default().failed = 2;
            observe(shard, Event::Sample(Box::new(sample)));
        }
        observe(
            0,
            Event::StepStarted {
                step: StepId(0),
                kind: StepKind::Rollout,
                label: "exec \"a\"\n".into(),
            },
        );
        let page = metrics.page();
        for line in [
            "drainproof_players_seated 13",
            "drainproof_inputs_sent_total 30",
            "drainproof_bytes_in_total 300",
            r#"drainproof_measure_seconds_count{name="GET /a"} 3"#,
            r#"drainproof_checks_total{name="GET /a",result="failed"} 6"#,
            r#"drainproof_rtt_seconds_bucket{le="0.001"} 1"#,
            r#"drainproof_rtt_seconds_bucket{le="30"} 2"#,
            r#"drainproof_rtt_seconds_bucket{le="+Inf"} 3"#,
            r#"drainproof_step_running{step="1. exec _a__n"} 1"#,
        ] {
            assert!(
                page.lines().any(|found| found == line),
                "{line} is not in\n{page}"
            );
        }
    }
}
