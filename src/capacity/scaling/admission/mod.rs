//! What a platform would reject in a manifest, or accept and then be unable to act on.

mod agones;
mod horizontal;

use jiff::Timestamp;

use crate::manifest::agones::FleetAutoscalerSpec;
use crate::manifest::{Document, Kind};
use crate::yaml::{self, Node};

pub use agones::missing_key;

#[derive(Clone, Debug)]
pub struct Problem {
    /// The name under which `lint` reports it.
    pub rule: &'static str,
    pub error: yaml::Error,
    pub fix: String,
}

/// Everything that is wrong with an autoscaler, or with the bounds of a GameServerBuild.
pub fn problems(document: &Document, now: Timestamp) -> Vec<Problem> {
    let mut review = Review {
        node: &document.node,
        now,
        problems: Vec::new(),
    };
    if document.kind.is_autoscaler() && document.target().is_none() {
        let path = if document.kind == Kind::FleetAutoscaler {
            "spec.fleetName"
        } else {
            "spec.scaleTargetRef.name"
        };
        review.refuse(path, "is missing", "name the workload to scale");
    }
    let read = match document.kind {
        Kind::HorizontalPodAutoscaler => document.spec().map(|spec| review.hpa(&spec)),
        Kind::ScaledObject => document.spec().map(|spec| review.scaled_object(&spec)),
        Kind::FleetAutoscaler => (document.spec())
            .map(|spec: FleetAutoscalerSpec| review.policy(&spec.policy, "spec.policy", &[])),
        Kind::GameServerBuild => review.build(),
        _ => Ok(()),
    };
    if let Err(error) = read {
        review.problems.push(Problem {
            rule: "invalid-policy",
            error,
            fix: "correct the value".into(),
        });
    }
    review.problems
}

struct Review<'a> {
    node: &'a Node,
    now: Timestamp,
    problems: Vec<Problem>,
}

impl Review<'_> {
    fn report(&mut self, rule: &'static str, path: &str, why: &str, fix: &str) {
        let (error, fix) = (self.node.error(path, why), fix.to_owned());
        self.problems.push(Problem { rule, error, fix });
    }

    fn refuse(&mut self, path: &str, why: &str, fix: &str) {
        self.report("invalid-policy", path, why, fix);
    }

    fn require(&mut self, holds: bool, path: &str, key: &str, why: &str, fix: &str) {
        if !holds {
            self.refuse(&format!("{path}.{key}"), why, fix);
        }
    }

    fn accept<T>(&mut self, result: Result<T, String>, path: &str, key: &str) {
        if let Err(why) = result {
            self.refuse(&format!("{path}.{key}"), &why, "correct the value");
        }
    }

    fn range(&mut self, (min, max): (i64, i64), path: &str, keys: [&str; 2]) {
        let [min_key, max_key] = keys;
        self.require(
            max >= 1,
            path,
            max_key,
            "must be given, and at least 1",
            &format!("set {max_key}"),
        );
        let why = format!("{min} is more than {max_key}, which is {max}");
        self.require(
            min <= max || max < 1,
            path,
            min_key,
            &why,
            &format!("raise {max_key}"),
        );
    }

    fn build(&mut self) -> Result<(), yaml::Error> {
        let number = |path| Ok::<u32, yaml::Error>(self.node.decode_at(path)?.unwrap_or(0));
        let (standing_by, max) = (number("spec.standingBy")?, number("spec.max")?);
        self.require(
            standing_by <= max,
            "spec",
            "standingBy",
            &format!("{standing_by} is more than max, which is {max}"),
            "raise max",
        );
        Ok(())
    }
}
