//! Adds the bots' own figures to a shard's sample, under a bounded number of names.

use std::collections::BTreeMap;

use crate::bot::Figure;
use crate::history::{FigureName, Sample};
use crate::scenario::Secrets;

/// Of measures, of checks and of HTTP steps. Each name is a histogram in every second of the
/// history, and a series in Prometheus.
const MOST_NAMES: usize = 50;

#[derive(Default)]
pub struct Figures {
    measures: Names,
    checks: Names,
    requests: Names,
}

/// Each name as the bot gave it, and as it is stored.
#[derive(Default)]
struct Names(BTreeMap<FigureName, FigureName>);

impl Names {
    fn stored(&mut self, name: FigureName, secrets: &Secrets) -> Result<FigureName, String> {
        if let Some(stored) = self.0.get(&name) {
            return Ok(*stored);
        }
        if self.0.len() == MOST_NAMES {
            return Err(format!(
                "`{name}` is one more than the {MOST_NAMES} names that measures, or checks, may have; \
                 keep ids and other changing text out of a name"
            ));
        }
        let stored = FigureName::clipped(&secrets.scrub(name.as_str()))?;
        self.0.insert(name, stored);
        Ok(stored)
    }
}

impl Figures {
    /// Fails on a name too many. An HTTP step was not asked for, so it only goes unnamed.
    pub fn record(
        &mut self,
        figure: Figure,
        sample: &mut Sample,
        secrets: &Secrets,
    ) -> Result<(), String> {
        match figure {
            Figure::Measure(name, span) => {
                let name = self.measures.stored(name, secrets)?;
                sample.measures.entry(name).or_default().record(span);
            }
            Figure::Check(name, passed) => {
                let name = self.checks.stored(name, secrets)?;
                let count = sample.checks.entry(name).or_default();
                count.passed += u64::from(passed);
                count.failed += u64::from(!passed);
            }
            Figure::Request(name, span) => {
                sample.http.record(span);
                if let Ok(name) = self.requests.stored(name, secrets) {
                    sample.measures.entry(name).or_default().record(span);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn names_are_bounded_and_hold_no_secret() {
        let (mut figures, mut sample, mut secrets) = <(Figures, Sample, Secrets)>::default();
        secrets.add("hunter22");
        let name = |n| FigureName::new(&format!("{n} hunter22")).unwrap();
        let mut record = |figure| figures.record(figure, &mut sample, &secrets);
        for n in 0..=MOST_NAMES {
            assert_eq!(record(Figure::Check(name(n), true)).is_ok(), n < MOST_NAMES);
            record(Figure::Request(name(n), Duration::ZERO)).unwrap();
        }
        record(Figure::Check(name(0), false)).unwrap();
        assert_eq!((sample.http.count(), sample.measures.len()), (51, 50));
        let (first, count) = sample.checks.first_key_value().unwrap();
        assert_eq!(
            (first.as_str(), count.passed, count.failed),
            ("0 [secret]", 1, 1)
        );
    }
}
