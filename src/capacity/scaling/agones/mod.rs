//! The seven policies of an Agones FleetAutoscaler. They have no tolerance, window or rate limit.

mod capacity;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;

use super::calendar::{self, Cron};
use crate::manifest::agones::{
    Buffer, Endpoint, FleetSpec, FleetStatus, Policy, Schedule, Size, Store, Stores, Wasm,
};

/// Agones opens a schedule's window this long before its cron time.
const EARLY: SignedDuration = SignedDuration::from_secs(90);

/// Why a policy chose nothing. The Fleet then keeps its size.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    InvalidValue(String),
    #[error("`{0}` is not a policy type")]
    UnknownPolicyType(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("the webhook answered with status {0}")]
    WebhookStatus(u16),
    #[error("the reply is not the JSON that Agones expects: {0}")]
    WebhookBody(String),
    #[error("the reply has no `response`")]
    MissingResponse,
    #[error("the module's SHA-256 is {0}, which is not the policy's `hash`")]
    #[cfg_attr(
        not(feature = "wasm"),
        expect(dead_code, reason = "only a Wasm policy needs it")
    )]
    HashMismatch(String),
    #[error("the Fleet has no counter or list `{0}`")]
    KeyMissing(String),
    #[error("the schedule is not active")]
    ScheduleInactive,
}

/// The user's own code. Each call takes the review as JSON, and gives it back with a response.
pub trait Remote {
    fn webhook(&mut self, endpoint: &Endpoint, review: &[u8]) -> Result<Vec<u8>, Failure>;
    fn wasm(&mut self, policy: &Wasm, review: &[u8]) -> Result<Vec<u8>, Failure>;
}

/// For a forecast, which has refused any policy that would call out.
pub struct Offline;

impl Remote for Offline {
    fn webhook(&mut self, _: &Endpoint, _: &[u8]) -> Result<Vec<u8>, Failure> {
        Err(Failure::Unreachable("a forecast calls no webhook".into()))
    }

    fn wasm(&mut self, _: &Wasm, _: &[u8]) -> Result<Vec<u8>, Failure> {
        Err(Failure::Unreachable("a forecast runs no module".into()))
    }
}

/// A Fleet as its autoscaler finds it.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub name: String,
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: FleetSpec,
    pub status: FleetStatus,
    /// The servers that may be deleted, in the order in which they would be.
    pub deletable: Vec<Stores>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub replicas: i64,
    /// Whether a minimum or a maximum changed the count.
    pub limited: bool,
    pub why: String,
}

pub fn evaluate(
    policy: &Policy,
    fleet: &Fleet,
    now: Timestamp,
    remote: &mut dyn Remote,
) -> Result<Decision, Failure> {
    fn block<'a, T>(block: &'a Option<T>, kind: &str) -> Result<&'a T, Failure> {
        (block.as_ref())
            .ok_or_else(|| Failure::InvalidValue(format!("the {kind} policy has no settings")))
    }
    let kind = policy.kind.as_str();
    let mut decision = match kind {
        "Buffer" => buffer(
            block(&policy.buffer, kind)?,
            fleet.status.allocated_replicas,
        )?,
        "Counter" => capacity::evaluate(block(&policy.counter, kind)?, Store::Counter, fleet)?,
        "List" => capacity::evaluate(block(&policy.list, kind)?, Store::List, fleet)?,
        "Webhook" => read_reply(
            &remote.webhook(block(&policy.webhook, kind)?, &review(fleet, now))?,
            fleet,
        )?,
        "Wasm" => read_reply(
            &remote.wasm(block(&policy.wasm, kind)?, &review(fleet, now))?,
            fleet,
        )?,
        "Schedule" => {
            let schedule = block(&policy.schedule, kind)?;
            if !is_active(schedule, now).map_err(|why| Failure::InvalidValue(why.to_string()))? {
                return Err(Failure::ScheduleInactive);
            }
            evaluate(&schedule.policy, fleet, now, remote)?
        }
        "Chain" => {
            let mut result = Err(Failure::InvalidValue("the chain is empty".into()));
            for entry in &policy.chain {
                result = evaluate(entry, fleet, now, remote);
                if let Ok(decision) = &mut result {
                    decision.why = format!("{}: {}", entry.id, decision.why);
                    break;
                }
            }
            result?
        }
        _ => return Err(Failure::UnknownPolicyType(policy.kind.clone())),
    };
    decision.why = format!("{kind}: {}", decision.why);
    Ok(decision)
}

/// What must be free beside `used`. A percentage is a share of the result, not of `used`.
fn spare(size: Size, used: i64) -> Result<i64, Failure> {
    match size {
        Size::Count(count) => Ok(count),
        Size::Percent(share @ 0..100) => {
            Ok((used as f64 * 100.0 / (100 - share) as f64).ceil() as i64 - used)
        }
        Size::Percent(_) => Err(Failure::InvalidValue(format!(
            "a buffer of {size} leaves no room for players"
        ))),
    }
}

fn buffer(policy: &Buffer, allocated: i64) -> Result<Decision, Failure> {
    let asked = allocated + spare(policy.buffer_size, allocated)?;
    let replicas = asked
        .max(policy.min_replicas.into())
        .min(policy.max_replicas.into());
    let why = format!(
        "{allocated} allocated and a buffer of {}",
        policy.buffer_size
    );
    Ok(Decision {
        replicas,
        limited: replicas != asked,
        why,
    })
}

fn is_active(schedule: &Schedule, now: Timestamp) -> Result<bool, calendar::Error> {
    let (between, period) = (&schedule.between, &schedule.active_period);
    if between.start.is_some_and(|start| now < start) || between.end.is_some_and(|end| now > end) {
        return Ok(false);
    }
    // With no duration a window lasts 290 years, so one is always open.
    if period.start_cron.is_empty() || period.duration.is_empty() {
        return Ok(true);
    }
    let cron = Cron::new(&period.start_cron, calendar::zone(&period.timezone)?)?;
    let since = now.checked_sub(calendar::go_duration(&period.duration)?);
    let start = cron.after(since.map_err(|_| calendar::Error::Duration(period.duration.clone()))?);
    Ok(start.is_some_and(|start| now.duration_until(start) < EARLY))
}

fn review(fleet: &Fleet, now: Timestamp) -> Vec<u8> {
    let uid = format!(
        "00000000-0000-4000-8000-{:012x}",
        now.as_millisecond() & 0xffff_ffff_ffff
    );
    let request = json!({
        "uid": uid,
        "name": fleet.name,
        "namespace": fleet.namespace,
        "status": fleet.status,
        "labels": fleet.labels,
        "annotations": fleet.annotations,
    });
    json!({"request": request, "response": null})
        .to_string()
        .into_bytes()
}

fn read_reply(body: &[u8], fleet: &Fleet) -> Result<Decision, Failure> {
    #[derive(Deserialize)]
    struct Review {
        #[serde(alias = "Response")]
        response: Option<Response>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Response {
        #[serde(alias = "Scale")]
        scale: bool,
        #[serde(alias = "Replicas")]
        replicas: i32,
    }
    let review: Review =
        serde_json::from_slice(body).map_err(|error| Failure::WebhookBody(error.to_string()))?;
    let response = review.response.ok_or(Failure::MissingResponse)?;
    let (replicas, why) = match response.scale {
        true => (
            response.replicas.into(),
            format!("it asked for {}", response.replicas),
        ),
        false => (fleet.status.replicas, "it asked for no change".to_owned()),
    };
    Ok(Decision {
        replicas,
        limited: false,
        why,
    })
}

impl Policy {
    /// This policy and every one inside it.
    pub fn all(&self) -> Vec<&Self> {
        let inside = match (self.kind.as_str(), &self.schedule) {
            ("Schedule", Some(schedule)) => std::slice::from_ref(&schedule.policy),
            ("Chain", _) => &self.chain,
            _ => &[],
        };
        [self]
            .into_iter()
            .chain(inside.iter().flat_map(Self::all))
            .collect()
    }

    /// Applies `change` to this policy and to every one inside it.
    pub fn edit(&mut self, change: &mut impl FnMut(&mut Self)) {
        change(self);
        let scheduled = self.schedule.as_mut().map(|schedule| &mut schedule.policy);
        for policy in self.chain.iter_mut().chain(scheduled) {
            policy.edit(change);
        }
    }
}
