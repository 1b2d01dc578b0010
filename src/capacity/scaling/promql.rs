//! The part of PromQL that needs no history, evaluated over the pods' own pages.
//!
//! Prometheus would add target labels (`namespace`, `job`, `pod`) by rules that we cannot see. So a
//! matcher on a label that a series does not carry is taken to select this workload, and the usual
//! names for a pod's identity all mean the same.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use promql_parser::label::{MatchOp, Matcher, Matchers};
use promql_parser::parser::token::*;
use promql_parser::parser::{
    self, BinaryExpr, Expr, LabelModifier, VectorMatchCardinality, VectorSelector,
};

use super::view::{Labels, PodMetrics, View};
use crate::scenario::{Gauge, Gauges};

/// The parser and the evaluator both recurse, so a query's length bounds the stack.
const MOST_BYTES: usize = 2000;
const MOST_OPERATORS: usize = 100;
const POD_LABELS: [&str; 5] = ["pod", "pod_name", "kubernetes_pod_name", "instance", "uid"];
/// Parts of the names of the labels that say where a pod runs, and not what it counts.
const TARGET_LABELS: &str = "app cluster container deployment env instance job kubernetes namespace pod region resource. service";
/// Series that other exporters keep about each pod.
const TERMINATING: &str = "kube_pod_deletion_timestamp";
const UP: &str = "up";

#[derive(Clone, Debug)]
pub struct Query(Expr);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    pod: Option<u64>,
    labels: Labels,
}

enum Value {
    Scalar(f64),
    Vector(Vec<(Key, f64)>),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the query is past the limit of {MOST_BYTES} bytes and {MOST_OPERATORS} operators")]
    TooLarge,
    #[error("not valid PromQL: {0}")]
    Invalid(String),
    #[error(
        "{0} is outside the PromQL that drainproof evaluates: selectors, sum, avg, min, max, count, arithmetic, comparisons, and, or, unless"
    )]
    Unsupported(String),
    #[error("the query gave {0} series, not one")]
    ManySeries(usize),
    #[error("several series on one side of `{0}` match the same labels, which Prometheus rejects")]
    ManyMatches(String),
}

/// Any valid PromQL, within our limit on size.
pub fn parse(text: &str) -> Result<Expr, Error> {
    let operators = text
        .matches(['(', '+', '-', '*', '/', '^', '%', '<', '>'])
        .count();
    if text.len() > MOST_BYTES || operators > MOST_OPERATORS {
        return Err(Error::TooLarge);
    }
    parser::parse(text).map_err(Error::Invalid)
}

/// The operands of `expr`.
pub fn inside(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Aggregate(aggregate) => vec![&aggregate.expr],
        Expr::Unary(unary) => vec![&unary.expr],
        Expr::Paren(paren) => vec![&paren.expr],
        Expr::Subquery(subquery) => vec![&subquery.expr],
        Expr::Binary(binary) => vec![&binary.lhs, &binary.rhs],
        Expr::Call(call) => call.args.args.iter().map(|arg| &**arg).collect(),
        _ => Vec::new(),
    }
}

/// `expr` and all that is inside it.
pub fn parts(expr: &Expr) -> Vec<&Expr> {
    let below = inside(expr).into_iter().flat_map(parts);
    [expr].into_iter().chain(below).collect()
}

/// The name of the metric that a selector reads.
pub fn metric_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::VectorSelector(selector) => selector.name.as_deref(),
        Expr::MatrixSelector(matrix) => matrix.vs.name.as_deref(),
        _ => None,
    }
}

fn unsupported(expr: &Expr) -> Option<String> {
    const FUNCTIONS: [&str; 7] = [
        "abs",
        "ceil",
        "clamp_max",
        "clamp_min",
        "floor",
        "scalar",
        "vector",
    ];
    Some(match expr {
        Expr::Aggregate(a) if !matches!(a.op.id(), T_SUM | T_AVG | T_MAX | T_MIN | T_COUNT) => {
            format!("the aggregation `{}`", a.op)
        }
        Expr::Call(call) if !FUNCTIONS.contains(&call.func.name) => {
            format!("the function `{}`", call.func.name)
        }
        Expr::Binary(binary) if binary.op.id() == T_ATAN2 => "the operator `atan2`".into(),
        Expr::Binary(BinaryExpr {
            modifier: Some(m), ..
        }) if m.fill_values != Default::default() => "`fill`".into(),
        Expr::VectorSelector(s) if s.offset.is_some() || s.at.is_some() => "`offset` or `@`".into(),
        Expr::VectorSelector(s) if s.name.is_none() => "a selector with no metric name".into(),
        Expr::VectorSelector(s) if !s.matchers.or_matchers.is_empty() => {
            "`or` between matchers".into()
        }
        Expr::MatrixSelector(_) | Expr::Subquery(_) => "a range".into(),
        Expr::StringLiteral(_) | Expr::Extension(_) => "a string".into(),
        _ => return None,
    })
}

impl Query {
    pub fn new(text: &str) -> Result<Self, Error> {
        let expr = parse(text)?;
        match parts(&expr).into_iter().find_map(unsupported) {
            Some(what) => Err(Error::Unsupported(what)),
            None => Ok(Self(expr)),
        }
    }

    /// The series that an HPA's metric selects. Its name need not be PromQL.
    pub fn of_metric(name: &str, selector: &LabelSelector) -> Result<Self, Error> {
        let labels = selector.match_labels.iter().flatten();
        let equal = labels.map(|(label, value)| Matcher::new(MatchOp::Equal, label, value));
        let mut matchers: Vec<_> = equal.collect();
        for rule in selector.match_expressions.iter().flatten() {
            let op = match rule.operator.as_str() {
                "In" | "DoesNotExist" => T_EQL_REGEX,
                "NotIn" | "Exists" => T_NEQ_REGEX,
                other => return Err(Error::Unsupported(format!("the operator `{other}`"))),
            };
            let values = rule.values.iter().flatten().map(|it| regex::escape(it));
            let matcher =
                Matcher::new_matcher(op, rule.key.clone(), Vec::from_iter(values).join("|"));
            matchers.push(matcher.map_err(Error::Invalid)?);
        }
        let selector = VectorSelector::new(Some(name.into()), Matchers::new(matchers));
        Ok(Self(Expr::VectorSelector(selector)))
    }

    /// The metrics that the tier itself must export, each with its [`selection`].
    pub fn metrics(&self) -> impl Iterator<Item = (&str, String)> {
        let selectors = parts(&self.0).into_iter().filter_map(|part| match part {
            Expr::VectorSelector(selector) => Some((metric_name(part)?, selection(selector))),
            _ => None,
        });
        selectors.filter(|(name, _)| ![TERMINATING, UP].contains(name))
    }

    /// Each series that the query gives, with its pod if it has one.
    pub fn series(&self, view: &View, gauges: &Gauges) -> Result<Vec<(Option<u64>, f64)>, Error> {
        let series = Evaluator(view, gauges).eval(&self.0)?.into_vector();
        Ok(series
            .into_iter()
            .map(|(key, value)| (key.pod, value))
            .collect())
    }

    /// The one value that the query gives, or none for an empty result.
    pub fn value(&self, view: &View, gauges: &Gauges) -> Result<Option<f64>, Error> {
        match &self.series(view, gauges)?[..] {
            [] => Ok(None),
            [(_, value)] => Ok(Some(*value)),
            many => Err(Error::ManySeries(many.len())),
        }
    }
}

impl std::fmt::Display for Query {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A metric's name, with the matchers that pick among a pod's own series: `players{state="playing"}`.
fn selection(selector: &VectorSelector) -> String {
    let mut own = selector.clone();
    let is_target = |label: &str| TARGET_LABELS.split(' ').any(|part| label.contains(part));
    own.matchers.matchers.retain(|it| !is_target(&it.name));
    own.to_string()
}

impl PodMetrics {
    /// Whether a query on `name` would find this pod.
    pub fn has_gauge(&self, name: &str, gauge: Option<Gauge>) -> bool {
        self.page.iter().any(|series| series.name == name) || stand_in(self, name, gauge).is_some()
    }
}

/// For a metric that the pod's page lacks: what it would say, if we know what it counts.
fn stand_in(pod: &PodMetrics, name: &str, gauge: Option<Gauge>) -> Option<f64> {
    match gauge {
        Some(Gauge::Players) => pod.load.players,
        Some(Gauge::Matches) => pod.load.matches,
        Some(Gauge::Capacity) => pod.load.capacity,
        Some(Gauge::Draining) => pod.load.draining,
        _ => (name == TERMINATING && pod.terminating || name == UP && pod.running).then_some(1.0),
    }
}

impl Key {
    /// What is left under `by`, `without`, `on` or `ignoring`.
    fn under(&self, modifier: &LabelModifier) -> Self {
        let (names, listed_stay) = match modifier {
            LabelModifier::Include(names) => (&names.labels, true),
            LabelModifier::Exclude(names) => (&names.labels, false),
        };
        let lists_pod = names.iter().any(|name| POD_LABELS.contains(&name.as_str()));
        let stays = |label: &str| names.iter().any(|name| name == label) == listed_stay;
        Self {
            pod: self.pod.filter(|_| lists_pod == listed_stay),
            labels: self
                .labels
                .iter()
                .filter(|(label, _)| stays(label))
                .cloned()
                .collect(),
        }
    }
}

struct Evaluator<'a>(&'a View<'a>, &'a Gauges);

impl Evaluator<'_> {
    fn eval(&self, expr: &Expr) -> Result<Value, Error> {
        Ok(match expr {
            Expr::NumberLiteral(number) => Value::Scalar(number.val),
            Expr::Paren(paren) => self.eval(&paren.expr)?,
            Expr::Unary(minus) => self.eval(&minus.expr)?.map(|value| Some(-value)),
            Expr::VectorSelector(selector) => Value::Vector(self.select(selector)),
            Expr::Aggregate(aggregate) => {
                let mut series = self.eval(&aggregate.expr)?.into_vector();
                for (key, _) in &mut series {
                    *key = aggregate
                        .modifier
                        .as_ref()
                        .map_or(Key::default(), |m| key.under(m));
                }
                series.sort_by(|a, b| a.0.cmp(&b.0));
                let groups = series.chunk_by(|a, b| a.0 == b.0).map(|group| {
                    let values = group.iter().map(|one| one.1);
                    let value = match aggregate.op.id() {
                        T_SUM => values.sum(),
                        T_AVG => values.sum::<f64>() / group.len() as f64,
                        T_MAX => values.fold(f64::NAN, f64::max),
                        T_MIN => values.fold(f64::NAN, f64::min),
                        _ => group.len() as f64,
                    };
                    (group[0].0.clone(), value)
                });
                Value::Vector(groups.collect())
            }
            Expr::Call(call) => {
                let mut arguments = call.args.args.iter().map(|argument| self.eval(argument));
                let first = arguments.next().unwrap_or(Ok(Value::Scalar(f64::NAN)))?;
                let bound = arguments
                    .next()
                    .transpose()?
                    .map_or(f64::NAN, Value::into_scalar);
                match call.func.name {
                    "vector" => Value::Vector(first.into_vector()),
                    "scalar" => Value::Scalar(first.into_scalar()),
                    "abs" => first.map(|value| Some(value.abs())),
                    "ceil" => first.map(|value| Some(value.ceil())),
                    "floor" => first.map(|value| Some(value.floor())),
                    "clamp_min" => first.map(|value| Some(value.max(bound))),
                    _ => first.map(|value| Some(value.min(bound))),
                }
            }
            Expr::Binary(binary) => {
                combine(binary, self.eval(&binary.lhs)?, self.eval(&binary.rhs)?)?
            }
            _ => return Err(Error::Unsupported(format!("`{expr}`"))),
        })
    }

    fn select(&self, selector: &VectorSelector) -> Vec<(Key, f64)> {
        let name = selector.name.as_deref().unwrap_or("");
        let gauge = self.1.get(&selection(selector)).or(self.1.get(name));
        if gauge == Some(Gauge::Queued) {
            return self
                .0
                .queued
                .map(|queued| (Key::default(), queued))
                .into_iter()
                .collect();
        }
        let mut found = Vec::with_capacity(self.0.pods.len());
        for pod in self.0.pods {
            let key = |labels| Key {
                pod: Some(pod.id),
                labels,
            };
            let mut own = pod
                .page
                .iter()
                .filter(|series| series.name == name)
                .peekable();
            if own.peek().is_none() {
                // Another exporter has other target labels, so only `on` joins it to a pod's own.
                let job =
                    (name == TERMINATING).then(|| ("job".into(), "kube-state-metrics".into()));
                let labels = Labels::from_iter(job);
                found.extend(stand_in(pod, name, gauge).map(|value| (key(labels), value)));
            }
            for series in own {
                let mut labels = series.labels.clone();
                labels.retain(|(label, _)| !POD_LABELS.contains(&label.as_str()));
                let refuses = |m: &Matcher| {
                    labels
                        .iter()
                        .any(|(l, value)| *l == m.name && !m.is_match(value))
                };
                if !selector.matchers.matchers.iter().any(refuses) {
                    found.push((key(labels), series.value));
                }
            }
        }
        found
    }
}

impl Value {
    fn map(self, change: impl Fn(f64) -> Option<f64>) -> Self {
        match self {
            Self::Scalar(value) => Self::Scalar(change(value).unwrap_or(f64::NAN)),
            Self::Vector(series) => {
                let changed = series
                    .into_iter()
                    .filter_map(|(key, value)| Some((key, change(value)?)));
                Self::Vector(changed.collect())
            }
        }
    }

    fn into_vector(self) -> Vec<(Key, f64)> {
        match self {
            Self::Scalar(value) => vec![(Key::default(), value)],
            Self::Vector(series) => series,
        }
    }

    fn into_scalar(self) -> f64 {
        match self.into_vector()[..] {
            [(_, value)] => value,
            _ => f64::NAN,
        }
    }
}

/// A comparison that holds gives `kept`, and one that does not gives nothing.
fn apply(binary: &BinaryExpr, left: f64, right: f64, kept: f64) -> Option<f64> {
    let holds = match binary.op.id() {
        T_ADD => return Some(left + right),
        T_SUB => return Some(left - right),
        T_MUL => return Some(left * right),
        T_DIV => return Some(left / right),
        T_MOD => return Some(left % right),
        T_POW => return Some(left.powf(right)),
        T_EQLC => left == right,
        T_NEQ => left != right,
        T_LSS => left < right,
        T_LTE => left <= right,
        T_GTR => left > right,
        _ => left >= right,
    };
    match binary.return_bool() {
        true => Some(f64::from(u8::from(holds))),
        false => holds.then_some(kept),
    }
}

fn combine(binary: &BinaryExpr, left: Value, right: Value) -> Result<Value, Error> {
    let (left, right) = match (left, right) {
        (left, Value::Scalar(right)) => {
            return Ok(left.map(|left| apply(binary, left, right, left)));
        }
        (Value::Scalar(left), right) => {
            return Ok(right.map(|right| apply(binary, left, right, right)));
        }
        (Value::Vector(left), Value::Vector(right)) => (left, right),
    };
    let modifier = binary.modifier.as_ref();
    let matching = modifier.and_then(|modifier| modifier.matching.as_ref());
    let signature =
        |key: &Key| matching.map_or_else(|| key.clone(), |matching| key.under(matching));
    let cardinality = modifier.map_or(&VectorMatchCardinality::OneToOne, |modifier| &modifier.card);
    let op = binary.op.id();
    let swapped = op == T_LOR || matches!(cardinality, VectorMatchCardinality::OneToMany(_));
    let (mut many, one) = if swapped {
        (right, left)
    } else {
        (left, right)
    };
    let mut index: Vec<_> = one
        .iter()
        .map(|(key, value)| (signature(key), *value))
        .collect();
    index.sort_by(|a, b| a.0.cmp(&b.0));
    let partner = |key: &Key| {
        let signature = signature(key);
        Some(index[index.binary_search_by(|one| one.0.cmp(&signature)).ok()?].1)
    };
    if binary.op.is_set_operator() {
        many.retain(|(key, _)| partner(key).is_some() == (op == T_LAND));
        many.extend(one.into_iter().filter(|_| op == T_LOR));
        return Ok(Value::Vector(many));
    }
    let joined = many.into_iter().filter_map(|(key, value)| {
        let other = partner(&key)?;
        let (left, right) = if swapped {
            (other, value)
        } else {
            (value, other)
        };
        let one_to_one = *cardinality == VectorMatchCardinality::OneToOne;
        Some((
            if one_to_one { signature(&key) } else { key },
            apply(binary, left, right, left)?,
        ))
    });
    let mut joined: Vec<_> = joined.collect();
    joined.sort_by(|a, b| a.0.cmp(&b.0));
    let repeats = |sorted: &[(Key, f64)]| sorted.windows(2).any(|pair| pair[0].0 == pair[1].0);
    if repeats(&index) || repeats(&joined) {
        return Err(Error::ManyMatches(binary.op.to_string()));
    }
    Ok(Value::Vector(joined))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::scaling::view::parse_page;

    fn value(query: &str) -> Result<Option<f64>, Error> {
        let pods = [(1, 10, 0), (2, 30, 0), (3, 5, 1)].map(|(id, players, draining)| PodMetrics {
            id,
            terminating: draining == 1,
            page: parse_page(&format!(
                "players {players}\ndraining {draining}\nrooms{{mode=\"duel\"}} 1\nrooms{{mode=\"race\"}} {id}"
            )),
            ..PodMetrics::default()
        });
        let view = View {
            replicas: 2,
            pods: &pods,
            queued: None,
        };
        Query::new(query)?.value(&view, &Gauges::default())
    }

    #[test]
    fn queries_give_what_prometheus_would() {
        for (query, expected) in [
            ("sum(players{namespace=\"games\", pod=~\"tier-.*\"})", 45.0),
            (
                "avg(players) * 2 - count(players) + max(players) / -min(players)",
                21.0,
            ),
            ("sum(players unless on(pod) draining == 1)", 40.0),
            ("sum(players and draining == 0)", 40.0),
            ("sum(players * (1 - draining))", 40.0),
            ("sum(players * on(pod) (draining == bool 0))", 40.0),
            (
                "sum(players unless on(namespace, pod) kube_pod_deletion_timestamp)",
                40.0,
            ),
            ("sum(players unless kube_pod_deletion_timestamp)", 45.0),
            ("sum(rooms{mode!=\"duel\"})", 6.0),
            ("max(sum by (mode) (rooms))", 6.0),
            ("max(sum without (mode) (rooms))", 4.0),
            ("sum(rooms * on(pod) group_left draining)", 4.0),
            ("sum(draining - on(pod) group_right rooms)", -7.0),
            ("sum(absent_gauge) or vector(7)", 7.0),
            ("sum(players) or vector(7)", 45.0),
            ("clamp_min(ceil(sum(players) / 10), 2)", 5.0),
        ] {
            assert_eq!(value(query), Ok(Some(expected)), "{query}");
        }
        assert_eq!(value("sum(absent_gauge)"), Ok(None));
        assert_eq!(value("players"), Err(Error::ManySeries(3)));
        let rejected = Err(Error::ManyMatches("*".into()));
        assert_eq!(value("sum(rooms * on(pod) draining)"), rejected);
    }

    #[test]
    fn a_metrics_selector_picks_among_a_pods_series() {
        let page = parse_page("a{state=\"x.y\"} 1\na{state=\"x-y\"} 2");
        let pods = [PodMetrics {
            page,
            ..PodMetrics::default()
        }];
        let view = View {
            replicas: 1,
            pods: &pods,
            queued: None,
        };
        let rule = |op| serde_json::json!({"matchExpressions": [{"key": "state", "operator": op, "values": ["x.y"]}]});
        let labels = serde_json::json!({"matchLabels": {"state": "x-y"}});
        for (selector, expected) in [(labels, 2.0), (rule("In"), 1.0), (rule("NotIn"), 2.0)] {
            let query = Query::of_metric("a", &serde_json::from_value(selector).unwrap()).unwrap();
            assert_eq!(query.value(&view, &Gauges::default()), Ok(Some(expected)));
        }
    }

    #[test]
    fn the_rest_is_refused_by_name() {
        let long = format!("{}1{}", "(".repeat(500), ")".repeat(500));
        for (query, name) in [
            ("sum(rate(players[1m]))", "`rate`"),
            ("topk(1, players)", "`topk`"),
            ("sum(players offset 5m)", "`offset`"),
            ("sum(", "not valid"),
            (&long, "limit"),
        ] {
            assert!(
                value(query).unwrap_err().to_string().contains(name),
                "{query}"
            );
        }
    }
}
