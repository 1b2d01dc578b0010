//! The specs of an Agones FleetAutoscaler, and what it reads of a Fleet.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize)]
pub struct FleetAutoscalerSpec {
    pub policy: Policy,
    #[serde(default)]
    sync: Sync,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sync {
    fixed_interval: Interval,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Interval {
    seconds: u32,
}

impl FleetAutoscalerSpec {
    pub fn interval_seconds(&self) -> u32 {
        match self.sync.fixed_interval.seconds {
            0 => 30,
            seconds => seconds,
        }
    }
}

/// `kind` names the block that counts.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// Only in a chain.
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub buffer: Option<Buffer>,
    pub counter: Option<Capacity>,
    pub list: Option<Capacity>,
    pub webhook: Option<Endpoint>,
    pub wasm: Option<Wasm>,
    pub schedule: Option<Box<Schedule>>,
    pub chain: Vec<Policy>,
}

impl Policy {
    /// The settings of a Counter or a List policy.
    pub fn capacity(&self) -> Option<(Store, &Capacity)> {
        match self.kind.as_str() {
            "Counter" => Some((Store::Counter, self.counter.as_ref()?)),
            "List" => Some((Store::List, self.list.as_ref()?)),
            _ => None,
        }
    }
}

/// A count or a percentage.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Size {
    Count(i64),
    Percent(i64),
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let share = text.strip_suffix('%');
        let number = (share.unwrap_or(&text).parse::<i32>().map(i64::from))
            .map_err(|_| format!("`{text}` is not a count such as 5 or a share such as 20%"))?;
        Ok(share.map_or(Self::Count(number), |_| Self::Percent(number)))
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Buffer {
    pub buffer_size: Size,
    #[serde(default)]
    pub min_replicas: u32,
    pub max_replicas: u32,
}

/// A Counter or a List policy.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub key: String,
    pub buffer_size: Size,
    #[serde(default)]
    pub min_capacity: i64,
    pub max_capacity: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub url: Option<String>,
    pub service: Option<Service>,
    /// PEM, in base64.
    pub ca_bundle: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub name: String,
    pub namespace: Option<String>,
    pub path: String,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(
    not(feature = "wasm"),
    expect(dead_code, reason = "only a Wasm policy needs it")
)]
pub struct Wasm {
    pub function: Option<String>,
    #[serde(default)]
    pub config: BTreeMap<String, String>,
    pub from: WasmSource,
    pub hash: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct WasmSource {
    pub url: Endpoint,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    #[serde(default)]
    pub between: Between,
    #[serde(default)]
    pub active_period: ActivePeriod,
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Between {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ActivePeriod {
    pub timezone: String,
    pub start_cron: String,
    pub duration: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct FleetSpec {
    pub template: ServerTemplate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Store {
    Counter,
    List,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServerTemplate {
    pub spec: Stores,
}

/// A server's counters and lists.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Stores {
    pub counters: BTreeMap<String, Fill>,
    pub lists: BTreeMap<String, Fill>,
}

impl Stores {
    pub fn get(&self, store: Store, key: &str) -> Option<Fill> {
        match store {
            Store::Counter => self.counters.get(key).copied(),
            Store::List => self.lists.get(key).copied(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (Store, &str, Fill)> {
        let stores = [(Store::Counter, &self.counters), (Store::List, &self.lists)];
        (stores.into_iter())
            .flat_map(|(store, fills)| fills.iter().map(move |(key, fill)| (store, &**key, *fill)))
    }
}

/// How full a counter or a list is.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "WrittenFill")]
pub struct Fill {
    pub count: i64,
    pub capacity: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenFill {
    count: u32,
    values: Vec<String>,
    capacity: Option<u64>,
}

impl From<WrittenFill> for Fill {
    fn from(written: WrittenFill) -> Self {
        Self {
            count: i64::from(written.count) + written.values.len() as i64,
            // The CRD's default. The bound keeps a whole fleet's sum from overflowing.
            capacity: written.capacity.unwrap_or(1000).min(u32::MAX.into()) as i64,
        }
    }
}

/// As a webhook is sent it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FleetStatus {
    pub replicas: i64,
    pub ready_replicas: i64,
    pub reserved_replicas: i64,
    pub allocated_replicas: i64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, Aggregate>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<String, Aggregate>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Aggregate {
    pub allocated_count: i64,
    pub allocated_capacity: i64,
    pub count: i64,
    pub capacity: i64,
}
