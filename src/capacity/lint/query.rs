//! The rules for the query of a prometheus trigger. A query that they suggest keeps all of the user's.

use promql_parser::parser::token::{T_AVG, T_COUNT, T_DIV, T_LAND, T_LUNLESS, T_MAX, T_MIN, T_SUM};
use promql_parser::parser::{Expr, LabelModifier};

use super::Review;
use crate::capacity::scaling::promql::{self, metric_name, parts};

/// Words by which a query shows that it tells draining pods from the rest.
const EXCLUDES: [&str; 6] = [
    "drain",
    "terminat",
    "deletion",
    "ready",
    "accepting",
    "serving",
];
/// Words in the names of metrics that no session pod exports.
const NOT_PER_POD: [&str; 7] = [
    "queue",
    "ticket",
    "matchmak",
    "waiting",
    "pending",
    "agones_",
    "thundernetes_",
];
const NOT_DRAINING: &str = "unless on (namespace, pod) kube_pod_deletion_timestamp";

impl Review<'_> {
    /// `per_pod` is whether the threshold is what each pod should hold.
    pub(super) fn query(&mut self, text: &str, per_pod: bool, path: &str) {
        let expr = match promql::parse(text) {
            Ok(expr) => expr,
            // Other servers take dialects of their own.
            Err(why) => {
                let fix = "try the query on the server itself";
                return self.warn("invalid-query", path, &why.to_string(), fix);
            }
        };
        let filters = |part: &&Expr| matches!(part, Expr::Binary(it) if matches!(it.op.id(), T_LAND | T_LUNLESS));
        if !parts(&expr).into_iter().any(is_pod_gauge) {
            return;
        }
        if is_for_each_pod(&expr) {
            let why = "the query gives a series for each pod, and KEDA fails on more than one";
            let fix = if per_pod {
                "put it inside sum()"
            } else {
                "put it inside avg()"
            };
            self.warn("query-gives-many-series", path, why, fix);
        } else if per_pod && is_share(&expr) {
            let why = "KEDA divides the result by `threshold` to get the replicas, so the query must give the total, not one pod's share";
            let fix = "set `metricType: Value` on the trigger, or give the total";
            self.warn("query-is-not-a-total", path, why, fix);
        } else if !parts(&expr).iter().any(filters) && !has_any(text, &EXCLUDES) {
            let why = "players on draining pods count as demand while those pods do not count as replicas, so each rollout and scale-in asks for extra pods";
            let fix = match without_draining(&expr) {
                Some(query) => format!("leave them out, as in {query}"),
                None => format!("leave them out with `{NOT_DRAINING}`"),
            };
            self.warn("query-counts-draining-pods", path, why, &fix);
        }
    }
}

fn has_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.to_lowercase().contains(word))
}

/// Whether a metric's name suggests that its unit is one player.
pub fn counts_players(name: &str) -> bool {
    has_any(name, &["connection", "player", "ccu", "client", "user"])
        && !has_any(name, &NOT_PER_POD)
}

/// A recording rule, which has a colon in its name, may hold anything.
fn is_pod_gauge(expr: &Expr) -> bool {
    metric_name(expr).is_some_and(|name| !name.contains(':') && !has_any(name, &NOT_PER_POD))
}

fn is_for_each_pod(expr: &Expr) -> bool {
    let lists_pod = |labels: &[String]| labels.iter().any(|it| it == "pod" || it == "instance");
    match expr {
        Expr::Aggregate(it) => {
            matches!(&it.modifier, Some(LabelModifier::Include(by)) if lists_pod(&by.labels))
        }
        Expr::Call(it) if ["scalar", "absent"].contains(&it.func.name) => false,
        Expr::Binary(it) if matches!(it.op.id(), T_LAND | T_LUNLESS) => is_for_each_pod(&it.lhs),
        _ => is_pod_gauge(expr) || promql::inside(expr).into_iter().any(is_for_each_pod),
    }
}

/// Whether it stays level when the players and the pods both double.
fn is_share(expr: &Expr) -> bool {
    let grows = |part: &Expr| {
        matches!(part, Expr::Aggregate(it) if matches!(it.op.id(), T_SUM | T_COUNT))
            || metric_name(part).is_some_and(|name| name.contains("replicas"))
    };
    match expr {
        Expr::Aggregate(it) => {
            matches!(it.op.id(), T_AVG | T_MAX | T_MIN) && is_for_each_pod(&it.expr)
        }
        Expr::Binary(it) if it.op.id() == T_DIV => {
            is_share(&it.lhs) || parts(&it.rhs).into_iter().any(grows)
        }
        // One factor that grows with the tier makes a total of it.
        Expr::Binary(it) if !it.op.is_set_operator() => {
            let sides = [&*it.lhs, &*it.rhs];
            sides.into_iter().any(is_share)
                && sides
                    .into_iter()
                    .all(|side| is_share(side) || !parts(side).into_iter().any(grows))
        }
        _ => promql::inside(expr).into_iter().any(is_share),
    }
}

/// The same query over the pods that are not terminating, if it has one place for that.
fn without_draining(expr: &Expr) -> Option<String> {
    let mut over_pods = parts(expr).into_iter().filter_map(|part| match part {
        Expr::Aggregate(it) if is_for_each_pod(&it.expr) => Some(it),
        _ => None,
    });
    let (Some(only), None) = (over_pods.next(), over_pods.next()) else {
        return None;
    };
    let mut changed = only.clone();
    *changed.expr = promql::parse(&format!("{} {NOT_DRAINING}", only.expr)).ok()?;
    // `or` binds more loosely than `unless`.
    let is_whole = matches!(&*changed.expr, Expr::Binary(it) if it.op.id() == T_LUNLESS);
    is_whole.then(|| {
        expr.to_string()
            .replacen(&only.to_string(), &changed.to_string(), 1)
    })
}
