//! The `expect` section.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{Percent, Span};
use crate::history::{Expectation, Metric};
use crate::yaml::{Error, Node, unknown};

const LOST_MATCHES: &str = "lost_matches";

/// What a run must achieve.
#[derive(Clone, Debug, Default)]
pub struct Expect {
    pub lost_matches: u64,
    pub bounds: Vec<Expectation>,
}

impl Expect {
    pub(super) fn read(section: &Node) -> Result<Self, Error> {
        let mut expect = Self::default();
        for entry in section.entries() {
            let (key, node) = (entry.key.as_str(), &entry.node);
            if key == LOST_MATCHES {
                expect.lost_matches = node.decode().map_err(|error| error.within(key))?;
                continue;
            }
            let Some(metric) = Metric::all().find(|metric| metric.to_string() == key) else {
                let mut known = vec![LOST_MATCHES.to_owned()];
                known.extend(Metric::all().map(|metric| metric.to_string()));
                return Err(Error::new(entry.origin, unknown("key", key, &known)));
            };
            let limit = match metric {
                Metric::Latency(..) => node.decode().map(|Span(span)| span.as_nanos() as f64 / 1e6),
                Metric::Uptime => node.decode().map(|Percent(share)| share),
                _ => node.decode().map(|count: u64| count as f64),
            };
            let limit = limit.map_err(|error| error.within(key))?;
            expect.bounds.push(Expectation { metric, limit });
        }
        Ok(expect)
    }
}

impl JsonSchema for Expect {
    fn schema_name() -> Cow<'static, str> {
        "Expect".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut properties = serde_json::Map::new();
        properties.insert(LOST_MATCHES.into(), generator.subschema_for::<u64>().into());
        for metric in Metric::all() {
            let schema = match metric {
                Metric::Latency(..) => generator.subschema_for::<Span>(),
                Metric::Uptime => generator.subschema_for::<Percent>(),
                _ => generator.subschema_for::<u64>(),
            };
            properties.insert(metric.to_string(), schema.into());
        }
        json_schema!({"type": "object", "properties": properties, "additionalProperties": false})
    }
}
