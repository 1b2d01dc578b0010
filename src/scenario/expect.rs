//! The `expect` section.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{Percent, Span};
use crate::history::{Expectation, FigureName, Measure, Metric, Stat, Unit};
use crate::yaml::{Entry, Error, Node, Value, unknown};

const LOST_MATCHES: &str = "lost_matches";
const MEASURES: &str = "measures";
const CHECKS: &str = "checks";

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
            let read = match key {
                LOST_MATCHES => node.decode().map(|lost| expect.lost_matches = lost),
                MEASURES => each(node, "move: {p95: 100ms}", |entry| {
                    expect.read_measure(entry)
                }),
                CHECKS => each(node, "legal_move: 99%", |entry| {
                    expect.read_limit(Metric::Check(name(entry)?), &entry.node)
                }),
                _ => {
                    let Some(metric) = Metric::all().find(|metric| metric.to_string() == key)
                    else {
                        let mut known =
                            Vec::from([LOST_MATCHES, MEASURES, CHECKS].map(String::from));
                        known.extend(Metric::all().map(|metric| metric.to_string()));
                        return Err(Error::new(entry.origin, unknown("key", key, &known)));
                    };
                    expect.read_limit(metric, node)
                }
            };
            read.map_err(|error| error.within(key))?;
        }
        Ok(expect)
    }

    fn read_measure(&mut self, measure: &Entry) -> Result<(), Error> {
        let name = name(measure)?;
        each(&measure.node, "p95: 100ms", |entry| {
            let stats = Stat::ALL.map(|stat| stat.to_string());
            let stat = (stats.iter().position(|stat| *stat == entry.key)).ok_or_else(|| {
                Error::new(entry.origin, unknown("statistic", &entry.key, &stats))
            })?;
            self.read_limit(
                Metric::Latency(Measure::Named(name), Stat::ALL[stat]),
                &entry.node,
            )
        })
    }

    fn read_limit(&mut self, metric: Metric, node: &Node) -> Result<(), Error> {
        let limit = match metric.unit() {
            Unit::Millis => node.decode().map(|Span(span)| span.as_nanos() as f64 / 1e6),
            Unit::Percent => node.decode().map(|Percent(share)| share),
            Unit::Count | Unit::BytesPerS => node.decode().map(|count: u64| count as f64),
        }?;
        self.bounds.push(Expectation { metric, limit });
        Ok(())
    }
}

/// Reads each entry of a map. Anything else is refused, since a limit passed over would be a pass.
fn each(
    map: &Node,
    example: &str,
    mut read: impl FnMut(&Entry) -> Result<(), Error>,
) -> Result<(), Error> {
    let Value::Map(entries) = &map.value else {
        return Err(Error::new(
            map.origin,
            format!("expected a map, such as {{{example}}}"),
        ));
    };
    (entries.iter()).try_for_each(|entry| read(entry).map_err(|error| error.within(&entry.key)))
}

fn name(entry: &Entry) -> Result<FigureName, Error> {
    FigureName::new(&entry.key).map_err(|why| Error::new(entry.origin, why))
}

impl JsonSchema for Expect {
    fn schema_name() -> Cow<'static, str> {
        "Expect".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = |unit| match unit {
            Unit::Millis => generator.subschema_for::<Span>(),
            Unit::Percent => generator.subschema_for::<Percent>(),
            Unit::Count | Unit::BytesPerS => generator.subschema_for::<u64>(),
        };
        let mut properties = serde_json::Map::new();
        properties.insert(LOST_MATCHES.into(), schema(Unit::Count).into());
        for metric in Metric::all() {
            properties.insert(metric.to_string(), schema(metric.unit()).into());
        }
        let stats = Stat::ALL.map(|stat| (stat.to_string(), schema(Unit::Millis).into()));
        let stats = serde_json::Map::from_iter(stats);
        let measures = json_schema!({
            "description": "Limits on the bot's own timings and on its HTTP steps, by name.",
            "type": "object",
            "additionalProperties": {"type": "object", "properties": stats, "additionalProperties": false},
        });
        let checks = json_schema!({
            "description": "The share of each of the bot's checks that must pass. By default, all.",
            "type": "object",
            "additionalProperties": schema(Unit::Percent),
        });
        properties.insert(MEASURES.into(), measures.into());
        properties.insert(CHECKS.into(), checks.into());
        json_schema!({"type": "object", "properties": properties, "additionalProperties": false})
    }
}

#[cfg(test)]
mod tests {
    fn limits(expect: &str) -> Result<Vec<String>, String> {
        let text = format!("load: {{players: 3}}\nexpect: {expect}");
        let scenario = crate::scenario::parse(&text, "s.yaml", ".".as_ref(), &[]);
        let bounds = scenario.map_err(|error| error.to_string())?.expect.bounds;
        Ok(Vec::from_iter(
            bounds
                .iter()
                .map(|it| format!("{} {}", it.metric, it.limit)),
        ))
    }

    #[test]
    fn a_bots_own_figures_are_limited_by_name() {
        let expect = "{measures: {move: {p95: 0.1s, max: 1s}}, checks: {a.b: 99%}, bytes_in_per_player: 20k}";
        assert_eq!(
            limits(expect).unwrap(),
            [
                "measures.move.p95 100",
                "measures.move.max 1000",
                "checks.a.b 99",
                "bytes_in_per_player 20000"
            ]
        );
    }

    #[test]
    fn a_limit_in_the_wrong_shape_is_refused_and_not_passed_over() {
        for (expect, words) in [
            ("{measures: {move: 100ms}}", "such as {p95: 100ms}"),
            ("{measures: {move: }}", "such as {p95: 100ms}"),
            ("{measures: [move]}", "expected a map"),
            ("{measures: {move: {p96: 1s}}}", "unknown statistic `p96`"),
            ("{measures.move.p95: 1s}", "did you mean `measures`"),
            ("{checks: 99%}", "expected a map"),
            ("{checks: {'a\"': 99%}}", "cannot name"),
        ] {
            let error = limits(expect).unwrap_err();
            assert!(
                error.starts_with("s.yaml:2") && error.contains(words),
                "{error}"
            );
        }
    }
}
