//! The preStop hook and the probes of a local pod.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

use super::{Span, Text};
use crate::manifest::workload::plain_sleep;

/// What runs before SIGTERM.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    /// A command, run with the pod's variables. It fails unless it exits with 0. As in Kubernetes,
    /// `$(NAME)` is not replaced.
    Exec(Vec<Text>),
    /// A path to GET, or a whole request. As in Kubernetes, any status counts as success.
    HttpGet(
        #[serde(deserialize_with = "path_or_request")]
        #[schemars(schema_with = "path_or_request_schema")]
        HttpGet,
    ),
    /// A wait.
    Sleep(Span),
}

/// A GET request to the pod's port.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpGet {
    /// With its query, if any.
    pub path: String,
    /// As `httpHeaders`.
    pub headers: BTreeMap<String, Text>,
    /// As `scheme: HTTPS`. The certificate is not checked.
    pub https: bool,
    /// One of `fleet.local.ports`, in place of `PORT`.
    pub port: Option<String>,
}

/// A periodic check of a pod. Give at most one of `path`, `tcp` and `exec`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Probe {
    /// A path to GET. A status from 200 to 399 is a success.
    pub path: Option<String>,
    /// As `httpHeaders`.
    pub headers: BTreeMap<String, Text>,
    /// As `scheme: HTTPS`. The certificate is not checked.
    pub https: bool,
    /// One of `fleet.local.ports`, in place of `PORT`.
    pub port: Option<String>,
    /// Whether it is enough that the port accepts a connection.
    pub tcp: bool,
    /// A command that succeeds by exiting with 0.
    pub exec: Option<Vec<Text>>,
    /// As `initialDelaySeconds`.
    pub initial_delay: Span,
    /// As `periodSeconds`.
    pub period: Span,
    /// As `timeoutSeconds`.
    pub timeout: Span,
    /// As `failureThreshold`.
    pub failures: u32,
    /// As `successThreshold`.
    pub successes: u32,
}

impl Hook {
    /// How long it takes, if all that it does is sleep.
    pub fn sleep(&self) -> Option<Duration> {
        match self {
            Self::Sleep(span) => Some(span.0),
            Self::Exec(command) => plain_sleep(command),
            Self::HttpGet(_) => None,
        }
    }
}

impl HttpGet {
    /// None if a name or a value cannot stand in a header.
    pub fn header_map(&self) -> Option<HeaderMap> {
        let header = |(name, value): (&String, &Text)| {
            let name = HeaderName::try_from(name).ok()?;
            Some((name, HeaderValue::try_from(&value.0).ok()?))
        };
        self.headers.iter().map(header).collect()
    }
}

impl From<&str> for HttpGet {
    fn from(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            ..Self::default()
        }
    }
}

fn path_or_request<'de, D: Deserializer<'de>>(from: D) -> Result<HttpGet, D::Error> {
    struct Either;

    impl<'de> de::Visitor<'de> for Either {
        type Value = HttpGet;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a path, or a map with `path`, `headers` and `https`")
        }

        fn visit_str<E>(self, path: &str) -> Result<HttpGet, E> {
            Ok(path.into())
        }

        fn visit_map<M: de::MapAccess<'de>>(self, map: M) -> Result<HttpGet, M::Error> {
            HttpGet::deserialize(MapAccessDeserializer::new(map))
        }
    }

    from.deserialize_any(Either)
}

fn path_or_request_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<HttpGet>()]})
}

impl Default for Probe {
    fn default() -> Self {
        Self {
            path: None,
            headers: BTreeMap::new(),
            https: false,
            port: None,
            tcp: false,
            exec: None,
            initial_delay: Span::default(),
            // The least that Kubernetes allows. It makes a rollout stop old pods soonest.
            period: Span::seconds(1),
            timeout: Span::seconds(1),
            failures: 3,
            successes: 1,
        }
    }
}

pub(super) const BAD_HEADER: &str =
    "has a header with a space or a colon in its name, or a line break in its value";

impl Probe {
    /// What it asks, unless it has `tcp` or `exec`.
    pub fn request(&self, default_path: &str) -> HttpGet {
        HttpGet {
            path: self.path.as_deref().unwrap_or(default_path).to_owned(),
            headers: self.headers.clone(),
            https: self.https,
            port: self.port.clone(),
        }
    }

    /// Whether it leaves open what to ask of `PORT`, beyond that it takes players.
    pub fn asks_nothing(&self) -> bool {
        let http = self.path.is_some() || self.https || !self.headers.is_empty();
        !http && self.exec.is_none() && self.port.is_none()
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        let http = self.path.is_some() || self.https || !self.headers.is_empty();
        let kinds = [http, self.tcp, self.exec.is_some()];
        if kinds.into_iter().filter(|&given| given).count() > 1 {
            Some("takes only one of `path` (with `headers` and `https`), `tcp` and `exec`")
        } else if self.request("").header_map().is_none() {
            Some(BAD_HEADER)
        } else if self.exec.as_ref().is_some_and(Vec::is_empty) {
            Some("has an empty `exec`: give the program and its arguments")
        } else if self.period.0.is_zero() || self.timeout.0.is_zero() {
            Some("needs a `period` and a `timeout` above 0")
        } else if self.failures == 0 || self.successes == 0 {
            Some("needs `failures` and `successes` of at least 1")
        } else {
            None
        }
    }
}
