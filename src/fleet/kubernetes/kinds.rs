//! The kinds of workload that a scenario may name.

use super::apps::{Deployments, StatefulSets};
use super::pool::{Builds, Fleets, Platform};
use super::workload::Kind;
use crate::fleet::Error;
use crate::scenario;

/// A kind, and the platform that allocates its pods, if one does.
type Entry = (&'static dyn Kind, Option<&'static dyn Platform>);

/// By the short name that kubectl has for each.
const KINDS: [(&str, Entry); 4] = [
    ("deploy", (&Deployments, None)),
    ("sts", (&StatefulSets, None)),
    ("flt", (&Fleets, Some(&Fleets))),
    ("gsb", (&Builds, Some(&Builds))),
];

pub fn named(section: &scenario::Kubernetes) -> Result<Entry, Error> {
    let (word, _) = section.kind_and_name().unwrap_or_default();
    let word = word.split('.').next().unwrap_or_default();
    let mut known = Vec::new();
    for (short, (kind, platform)) in KINDS {
        let singular = kind.resource().kind.to_lowercase();
        if [short, &singular, &kind.resource().plural].contains(&word) {
            return Ok((kind, platform));
        }
        known.push(singular);
    }
    let known = known.join(", ");
    Err(format!("fleet.kubernetes.workload: {word:?} is not a kind that drainproof can disrupt; use one of: {known}").into())
}
