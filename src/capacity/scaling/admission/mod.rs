//! What a platform would reject in a manifest, or accept and then be unable to act on.

mod agones;
mod horizontal;

use jiff::Timestamp;

use crate::manifest::agones::FleetAutoscalerSpec;
use crate::manifest::workload::BuildSpec;
use crate::manifest::{Document, Kind};
use crate::yaml::{self, Node};

/// Versions of our kinds that no supported cluster serves, each with the one that took its place.
const REMOVED: [(&str, &str); 6] = [
    ("extensions/v1beta1", "apps/v1"),
    ("apps/v1beta1", "apps/v1"),
    ("apps/v1beta2", "apps/v1"),
    ("autoscaling/v2beta1", "autoscaling/v2"),
    ("autoscaling/v2beta2", "autoscaling/v2"),
    ("stable.agones.dev/v1alpha1", "agones.dev/v1"),
];

#[derive(Clone, Debug)]
pub struct Problem {
    /// The name under which `lint` reports it.
    pub rule: &'static str,
    pub error: yaml::Error,
    pub fix: String,
}

/// What an autoscaler reads, and its workload lacks.
pub fn mismatch(autoscaler: &Document, workload: &Document) -> Option<Problem> {
    match autoscaler.kind {
        _ if workload.is_patch() => None,
        Kind::FleetAutoscaler => agones::missing_key(autoscaler, workload),
        _ => horizontal::missing_request(autoscaler, workload),
    }
}

/// Everything that is wrong with an autoscaler, or with a workload's version or bounds.
pub fn problems(document: &Document, now: Timestamp) -> Vec<Problem> {
    let mut review = Review {
        node: &document.node,
        now,
        problems: Vec::new(),
    };
    let version = document.text("apiVersion").unwrap_or("");
    if let Some((_, current)) = REMOVED.iter().find(|(removed, _)| *removed == version) {
        let why = format!("clusters no longer serve {version}");
        review.report(
            "removed-api",
            "apiVersion",
            &why,
            &format!("rewrite it for {current}"),
        );
        return review.problems;
    }
    if document.kind.is_autoscaler() && document.target().is_none() {
        let path = if document.kind == Kind::FleetAutoscaler {
            "spec.fleetName"
        } else {
            "spec.scaleTargetRef.name"
        };
        review.refuse(path, "is missing", "name the workload to scale");
    }
    let read = match document.kind {
        Kind::HorizontalPodAutoscaler => document.spec().map(|spec| review.hpa(&spec, version)),
        Kind::ScaledObject => document.spec().map(|spec| review.scaled_object(&spec)),
        Kind::FleetAutoscaler => (document.spec())
            .map(|spec: FleetAutoscalerSpec| review.policy(&spec.policy, "spec.policy", &[])),
        Kind::GameServerBuild => document.spec().map(|spec| review.build(spec)),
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

    fn accept<T>(&mut self, result: Result<T, impl ToString>, path: &str, key: &str) {
        if let Err(why) = result {
            self.refuse(
                &format!("{path}.{key}"),
                &why.to_string(),
                "correct the value",
            );
        }
    }

    fn range(&mut self, (min, max): (i64, i64), path: &str, keys: [&str; 2]) {
        let [min_key, max_key] = keys;
        if max < 1 {
            let (path, fix) = (format!("{path}.{max_key}"), format!("set {max_key}"));
            self.refuse(&path, "must be given, and at least 1", &fix);
        } else if min > max {
            let why = format!("{min} is more than {max_key}, which is {max}");
            self.refuse(
                &format!("{path}.{min_key}"),
                &why,
                &format!("raise {max_key}"),
            );
        }
    }

    fn build(&mut self, BuildSpec { standing_by, max }: BuildSpec) {
        if standing_by > max {
            let why = format!("{standing_by} is more than max, which is {max}");
            self.refuse("spec.standingBy", &why, "raise max");
        }
    }
}
