//! Thundernetes: GameServerBuilds, their GameServers and details, and the allocation API.

use http::{Request, StatusCode};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde::Deserialize;
use serde_json::{Value, json};

use super::inventory::{Server, Set, State};
use super::{AllocationRequest, Granted, Platform, Refusal, Watched, uuid};
use crate::fleet::Error;
use crate::fleet::kubernetes::change::put;
use crate::fleet::kubernetes::permissions::{Permission, need};
use crate::fleet::kubernetes::workload::{Kind, OUR_BUILD, WorkloadState, custom};
use crate::history::PodEvent;
use crate::protocol::Session;
use crate::scenario::Allocation;

pub struct Builds;

const BUILD_LABEL: &str = "BuildName";

/// The allocation API, which is reached through the API server's proxy.
const SYSTEM_NAMESPACE: &str = "thundernetes-system";
const SERVICE: &str = "thundernetes-controller-manager:5000";

fn resource(kind: &str) -> ApiResource {
    custom("mps.playfab.com", "v1alpha1", kind)
}

fn is_of(workload: &str, build: &str) -> bool {
    (build.strip_prefix(workload))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(OUR_BUILD))
}

/// A copy of `build` under a new name and id.
pub fn successor(
    build: &DynamicObject,
    name: &str,
    game: &str,
    image: Option<&str>,
) -> DynamicObject {
    let mut spec = build.data["spec"].clone();
    spec["buildID"] = json!(uuid());
    if let Some(image) = image {
        let path = ["template", "spec", "containers", game, "image"];
        put(&mut spec, &path, &json!(image));
    }
    DynamicObject::new(name, &Builds.resource()).data(json!({"spec": spec}))
}

/// What a GameServerDetail says.
pub fn players(detail: &DynamicObject) -> PodEvent {
    let spec = &detail.data["spec"];
    PodEvent::Players {
        count: spec["connectedPlayersCount"].as_u64().unwrap_or(0),
        ids: Vec::deserialize(&spec["connectedPlayers"]).unwrap_or_default(),
    }
}

impl Kind for Builds {
    fn resource(&self) -> ApiResource {
        resource("GameServerBuild")
    }

    fn state(&self, build: &DynamicObject) -> Result<WorkloadState, Error> {
        let spec = &build.data["spec"];
        let has_stopped = build.data["status"]["health"] == "Unhealthy";
        Ok(WorkloadState {
            selector: BUILD_LABEL.to_owned(),
            replicas: spec["standingBy"].as_u64().unwrap_or(0) as u32,
            template: PodTemplateSpec::deserialize(&spec["template"])?,
            generation: build.metadata.generation.unwrap_or_default(),
            unfinished: has_stopped
                .then(|| "the build is Unhealthy after too many crashes".to_owned()),
            is_pool: true,
            ..WorkloadState::default()
        })
    }

    fn revision(&self, workload: &str, pod: &Pod) -> Option<String> {
        pod.labels()
            .get(BUILD_LABEL)
            .filter(|build| is_of(workload, build))
            .cloned()
    }

    fn has_builds(&self) -> bool {
        true
    }

    fn replicas_path(&self) -> Vec<&str> {
        vec!["spec", "standingBy"]
    }
}

impl Platform for Builds {
    fn servers(&self, _: &str) -> Watched {
        (resource("GameServer"), BUILD_LABEL.to_owned())
    }

    fn sets(&self, _: &str) -> Watched {
        (self.resource(), String::new())
    }

    fn details(&self) -> Option<Watched> {
        Some((resource("GameServerDetail"), String::new()))
    }

    fn server(&self, workload: &DynamicObject, server: &DynamicObject) -> Option<Server> {
        let set = server
            .labels()
            .get(BUILD_LABEL)
            .filter(|build| is_of(&workload.name_any(), build))?
            .clone();
        let status = &server.data["status"];
        let state = match status["state"].as_str() {
            _ if server.metadata.deletion_timestamp.is_some() => State::Leaving,
            Some("GameCompleted" | "Crashed") => State::Leaving,
            Some("Active") => State::Busy,
            Some("StandingBy") => State::Idle,
            _ => State::Starting,
        };
        let session = status["sessionID"].as_str().map(str::to_owned);
        Some(Server {
            set,
            state,
            session,
            surplus: None,
        })
    }

    fn set(&self, workload: &str, build: &DynamicObject) -> Option<Set> {
        let id = build.data["spec"]["buildID"].as_str()?.to_owned();
        is_of(workload, &build.name_any()).then(|| Set::of(build, id, "standingBy"))
    }

    fn cannot_allocate(&self, how: &Allocation, build: &DynamicObject) -> Option<String> {
        if how.counter.is_some() || how.list.is_some() || !how.labels.is_empty() {
            return Some("allocation.counter, list and labels are for Agones".to_owned());
        }
        let exposed = build.data["spec"]["portsToExpose"].as_array()?;
        let is_exposed = |port: &String| exposed.iter().any(|it| it.as_u64() == port.parse().ok());
        let missing = how.port.as_ref().filter(|port| !is_exposed(port));
        missing.map(|port| {
            format!("allocation.port is {port:?}, which is not among the build's portsToExpose")
        })
    }

    fn is_udp(&self, how: &Allocation, workload: &DynamicObject) -> bool {
        let spec = &workload.data["spec"];
        let exposed = spec["portsToExpose"].as_array().into_iter().flatten();
        let is_chosen = |number: &&Value| {
            let chosen = how.port.as_ref();
            chosen.is_none_or(|port| port.parse().ok() == number.as_u64())
        };
        let numbers = Vec::from_iter(exposed.filter(is_chosen));
        let containers = spec["template"]["spec"]["containers"].as_array();
        let ports = containers
            .into_iter()
            .flatten()
            .flat_map(|it| it["ports"].as_array());
        let port = ports
            .flatten()
            .find(|port| numbers.contains(&&port["containerPort"]));
        port.is_some_and(|port| port["protocol"] == "UDP")
    }

    fn allocation_permission(&self) -> Permission {
        let proxy = need(&["create"], "services/proxy", "seat players");
        proxy.in_namespace(SYSTEM_NAMESPACE).named(SERVICE)
    }

    fn request(&self, order: &AllocationRequest) -> Result<Request<Vec<u8>>, http::Error> {
        let session = order.session;
        let cookie = Session {
            players: Vec::new(),
            ..session.clone()
        };
        let body = json!({
            "buildID": order.build_id,
            "sessionID": session.match_id,
            "sessionCookie": json!(cookie).to_string(),
            "initialPlayers": session.players,
        });
        let path = format!(
            "/api/v1/namespaces/{SYSTEM_NAMESPACE}/services/{SERVICE}/proxy/api/v1/allocate"
        );
        Request::post(path).body(body.to_string().into())
    }

    fn read_answer(
        &self,
        how: &Allocation,
        code: StatusCode,
        body: &[u8],
    ) -> Result<Granted, Refusal> {
        match code.as_u16() {
            200 => {}
            429 => return Err(Refusal::NoServer("no server is standing by".to_owned())),
            _ => return Err(Refusal::http(code, &String::from_utf8_lossy(body))),
        }
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        let granted = || {
            let mut pairs = answer["Ports"]
                .as_str()?
                .split(',')
                .filter_map(|pair| pair.split_once(':'));
            let (_, port) =
                pairs.find(|(inner, _)| how.port.as_ref().is_none_or(|port| port == inner))?;
            Some(Granted {
                server: None,
                host: answer["IPV4Address"].as_str()?.to_owned(),
                port: port.parse().ok()?,
            })
        };
        granted().ok_or(Refusal::NoAddress)
    }
}
