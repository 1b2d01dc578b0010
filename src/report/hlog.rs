//! The latencies of a stored run in HdrHistogram's interval log format.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::history::{Event, Latencies, Reader, Sample};

/// How many seconds wait for a late shard. One that is later still gets a line of its own.
const OPEN_SECONDS: usize = 10;

/// RTT has no tag, since that is what the format's tools read unless told otherwise.
fn tagged(sample: &Sample) -> impl Iterator<Item = (Option<String>, &Latencies)> {
    let built_in = [
        (None, &sample.rtt),
        (Some("time_to_match"), &sample.time_to_match),
        (Some("connect"), &sample.connect),
        (Some("lag"), &sample.lag),
        (Some("http"), &sample.http),
        (Some("message_gap"), &sample.message_gap),
    ];
    let named = sample.measures.iter().map(|(name, latencies)| {
        let tag = format!("measures.{name}").replace([' ', ','], "_");
        (Some(tag), latencies)
    });
    let built_in = built_in.map(|(tag, latencies)| (tag.map(String::from), latencies));
    built_in.into_iter().chain(named)
}

/// Writes a line for each second and measure, with the shards merged.
pub fn write(
    folder: &Path,
    started: SystemTime,
    to: &mut impl Write,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Values are microseconds, and each maximum is milliseconds. Lines without a tag are RTT.")
        .with_start_time(started)
        .with_base_time(started)
        .with_max_value_divisor(1e3)
        .begin_log_with(to, &mut serializer)?;
    let mut close = |(end, all): (u64, Sample)| {
        let (from, span) = (
            Duration::from_secs(end.saturating_sub(1)),
            Duration::from_secs(1),
        );
        let mut measured = tagged(&all).filter(|(_, latencies)| latencies.count() > 0);
        measured.try_for_each(|(tag, latencies)| {
            log.write_histogram(
                latencies.histogram(),
                from,
                span,
                tag.as_deref().and_then(Tag::new),
            )
        })
    };
    let mut open: BTreeMap<u64, Sample> = BTreeMap::new();
    for record in Reader::open(folder)?.samples() {
        let record = record?;
        let Event::Sample(sample) = record.event else {
            continue;
        };
        let second = open.entry(record.at.seconds().round() as u64).or_default();
        second.merge(&sample);
        if open.len() > OPEN_SECONDS {
            open.pop_first().map(&mut close).transpose()?;
        }
    }
    Ok(open.into_iter().try_for_each(close)?)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use hdrhistogram::Histogram;
    use hdrhistogram::serialization::Deserializer;
    use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

    use super::*;
    use crate::history::{Record, Sample, ShardId, Time, Writer};

    #[test]
    fn each_second_is_one_line_that_holds_every_shards_samples() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::create(folder.path()).unwrap();
        for (second, shard) in (1..=30).flat_map(|second| [(second, 0), (second, 1)]) {
            let mut sample = Sample::default();
            sample
                .rtt
                .record(Duration::from_micros(second + 1000 * u64::from(shard)));
            let (at, shard) = (Time(second * 1_000_000 + 900), Some(ShardId(shard)));
            for event in [Event::Sample(Box::new(sample)), Event::Mark] {
                writer.append(&Record { at, shard, event }).unwrap();
            }
        }
        writer.flush().unwrap();
        let mut log = Vec::new();
        write(folder.path(), SystemTime::UNIX_EPOCH, &mut log).unwrap();
        let lines = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(line) => {
                let bytes =
                    base64::engine::general_purpose::STANDARD.decode(line.encoded_histogram());
                let rtt: Histogram<u64> = Deserializer::new()
                    .deserialize(&mut &bytes.unwrap()[..])
                    .unwrap();
                Some((line.start_timestamp().as_secs(), rtt.min(), rtt.max()))
            }
            _ => None,
        });
        assert!(lines.eq((1..=30).map(|second| (second - 1, second, second + 1000))));
    }
}
