//! Agones: Fleets, their GameServers, and GameServerAllocation.

use http::{Request, StatusCode};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde::Deserialize;
use serde_json::{Value, json};

use super::inventory::{Server, Set, State};
use super::{AllocationRequest, Granted, Platform, Refusal, Watched};
use crate::fleet::Error;
use crate::fleet::kubernetes::permissions::{Permission, need};
use crate::fleet::kubernetes::workload::{Kind, WorkloadState, custom};
use crate::manifest::workload::DEFAULT_CONTAINER;
use crate::protocol::Session;
use crate::scenario::Allocation;

pub struct Fleets;

const FLEET_LABEL: &str = "agones.dev/fleet";
const SET_LABEL: &str = "agones.dev/gameserverset";

/// Kubernetes cuts a generated name at 63 characters, and a pod's name has two suffixes of 6.
const LONGEST_NAME: usize = 51;

fn of_fleet(kind: &str, fleet: &str) -> Watched {
    (
        custom("agones.dev", "v1", kind),
        format!("{FLEET_LABEL}={fleet}"),
    )
}

/// The spec that the Fleet gives each GameServer.
fn server_spec(fleet: &DynamicObject) -> &Value {
    &fleet.data["spec"]["template"]["spec"]
}

/// Whether Agones has given a server all of its Fleet's `allocationOverflow`. None if the Fleet has none.
fn is_surplus(fleet: &DynamicObject, server: &DynamicObject) -> Option<bool> {
    let overflow = &fleet.data["spec"]["allocationOverflow"];
    // A server may set the same label on itself, and that is not Agones asking it to leave.
    let controller = writer(server, "labels", SET_LABEL);
    [
        ("labels", server.labels()),
        ("annotations", server.annotations()),
    ]
    .into_iter()
    .flat_map(|(field, own)| {
        let marks = overflow[field].as_object().into_iter().flatten();
        marks.map(move |(key, value)| {
            own.get(key).is_some_and(|own| value == own) && writer(server, field, key) == controller
        })
    })
    .reduce(|all, this| all && this)
}

/// The client that last changed one of an object's labels or annotations.
fn writer<'a>(object: &'a DynamicObject, field: &str, key: &str) -> Option<&'a str> {
    let (field, key) = (format!("f:{field}"), format!("f:{key}"));
    let entry = object.managed_fields().iter().find(|entry| {
        (entry.fields_v1.as_ref()).is_some_and(|own| own.0["f:metadata"][&field][&key].is_object())
    });
    entry?.manager.as_deref()
}

impl Kind for Fleets {
    fn resource(&self) -> ApiResource {
        custom("agones.dev", "v1", "Fleet")
    }

    fn state(&self, fleet: &DynamicObject) -> Result<WorkloadState, Error> {
        if fleet.name_any().len() > LONGEST_NAME {
            return Err(format!(
                "the pods of a Fleet cannot be told by their names if its own is over {LONGEST_NAME} characters"
            )
            .into());
        }
        let spec = server_spec(fleet);
        let mut template = PodTemplateSpec::deserialize(&spec["template"])?;
        if let Some(game) = spec["container"].as_str().filter(|name| !name.is_empty()) {
            let annotations = template
                .metadata
                .get_or_insert_default()
                .annotations
                .get_or_insert_default();
            annotations.insert(DEFAULT_CONTAINER.to_owned(), game.to_owned());
        }
        Ok(WorkloadState {
            selector: "agones.dev/role=gameserver".to_owned(),
            replicas: fleet.data["spec"]["replicas"].as_u64().unwrap_or(0) as u32,
            template,
            generation: fleet.metadata.generation.unwrap_or_default(),
            is_pool: true,
            ..WorkloadState::default()
        })
    }

    /// A pod has no label of its Fleet or set, but is named `FLEET-SET-SERVER`.
    fn revision(&self, fleet: &str, pod: &Pod) -> Option<String> {
        let name = pod.name_any();
        let (set, server) = name
            .strip_prefix(fleet)?
            .strip_prefix('-')?
            .split_once('-')?;
        (set.len() == 5 && server.len() == 5).then(|| set.to_owned())
    }

    fn pod_path(&self) -> Vec<&'static str> {
        vec!["spec", "template", "spec", "template", "spec"]
    }
}

impl Platform for Fleets {
    fn servers(&self, fleet: &str) -> Watched {
        of_fleet("GameServer", fleet)
    }

    fn sets(&self, fleet: &str) -> Watched {
        of_fleet("GameServerSet", fleet)
    }

    fn server(&self, fleet: &DynamicObject, server: &DynamicObject) -> Option<Server> {
        let state = match server.data["status"]["state"].as_str() {
            _ if server.metadata.deletion_timestamp.is_some() => State::Leaving,
            Some("Shutdown" | "Unhealthy" | "Error") => State::Leaving,
            Some("Allocated") => State::Busy,
            Some("Ready" | "Reserved") => State::Idle,
            _ => State::Starting,
        };
        let set = server.labels().get(SET_LABEL)?.clone();
        Some(Server {
            set,
            state,
            session: None,
            surplus: is_surplus(fleet, server),
        })
    }

    fn set(&self, _: &str, set: &DynamicObject) -> Option<Set> {
        Some(Set::of(set, set.name_any(), "replicas"))
    }

    fn cannot_allocate(&self, how: &Allocation, fleet: &DynamicObject) -> Option<String> {
        let spec = server_spec(fleet);
        // Agones would allocate all the same, and put every match on one server.
        for (key, plural, name) in [
            ("counter", "counters", &how.counter),
            ("list", "lists", &how.list),
        ] {
            if let Some(name) = name.as_ref().filter(|&name| spec[plural][name].is_null()) {
                return Some(format!(
                    "allocation.{key} is {name:?}, which the Fleet's template does not declare"
                ));
            }
        }
        let has_port = |port: &&String| {
            (spec["ports"].as_array().into_iter().flatten()).any(|it| it["name"] == **port)
        };
        let missing = how.port.as_ref().filter(|port| !has_port(port));
        missing.map(|port| {
            format!("allocation.port is {port:?}, which the Fleet's template does not name")
        })
    }

    fn is_udp(&self, how: &Allocation, workload: &DynamicObject) -> bool {
        let ports = workload.data["spec"]["template"]["spec"]["ports"].as_array();
        let mut ports = ports.into_iter().flatten();
        let port = ports.find(|port| how.port.as_ref().is_none_or(|name| port["name"] == **name));
        port.is_some_and(|port| port["protocol"].as_str().is_none_or(|it| it == "UDP"))
    }

    fn allocation_permission(&self) -> Permission {
        let resource = "gameserverallocations.allocation.agones.dev";
        need(&["create"], resource, "seat players")
    }

    fn request(&self, order: &AllocationRequest) -> Result<Request<Vec<u8>>, http::Error> {
        let AllocationRequest {
            session,
            how,
            workload,
            ..
        } = order;
        let described = json!(session).to_string();
        let mut ready =
            json!({"gameServerState": "Ready", "matchLabels": {FLEET_LABEL: workload.name_any()}});
        let mut spec = json!({"metadata": {"annotations": {Session::ANNOTATION: described}}});
        for (label, value) in &how.labels {
            ready["matchLabels"][label] = json!(value.0);
        }
        if let Some(counter) = &how.counter {
            ready["counters"][counter] = json!({"minAvailable": 1});
            spec["counters"][counter] = json!({"action": "Increment", "amount": 1});
        }
        if let Some(list) = &how.list {
            ready["lists"][list] = json!({"minAvailable": session.players.len()});
            spec["lists"][list] = json!({"addValues": session.players});
        }
        if !server_spec(workload)["lists"][Session::LIST].is_null() {
            ready["lists"][Session::LIST] = json!({"minAvailable": 1});
            spec["lists"][Session::LIST] = json!({"addValues": [described]});
        }
        // A server that is in use and has room comes before a fresh one.
        let mut in_use = ready.clone();
        in_use["gameServerState"] = json!("Allocated");
        let holds_many = how.counter.is_some() || how.list.is_some();
        spec["selectors"] = if holds_many {
            json!([in_use, ready])
        } else {
            json!([ready])
        };
        let body = json!({"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "spec": spec});
        let namespace = workload.namespace().unwrap_or_default();
        let path =
            format!("/apis/allocation.agones.dev/v1/namespaces/{namespace}/gameserverallocations");
        Request::post(path)
            .header(http::header::ACCEPT, "application/json")
            .body(body.to_string().into())
    }

    fn read_answer(
        &self,
        how: &Allocation,
        code: StatusCode,
        body: &[u8],
    ) -> Result<Granted, Refusal> {
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        if !code.is_success() {
            let message = answer["message"].as_str().unwrap_or_default();
            return Err(Refusal::http(code, message));
        }
        // The status code is 201 even when nothing was allocated.
        let status = &answer["status"];
        match status["state"].as_str() {
            Some("Allocated") => {}
            Some(state) => return Err(Refusal::NoServer(state.to_owned())),
            None => return Err(Refusal::Failed("the answer has no state".to_owned())),
        }
        let mut ports = status["ports"].as_array().into_iter().flatten();
        let port = ports.find(|port| how.port.as_ref().is_none_or(|name| port["name"] == **name));
        let granted = || {
            Some(Granted {
                server: Some(status["gameServerName"].as_str()?.into()),
                host: status["address"].as_str()?.to_owned(),
                port: port?["port"].as_u64()?.try_into().ok()?,
            })
        };
        granted().ok_or(Refusal::NoAddress)
    }
}
