//! An API server that plays a recording: `tests/recorded/README.md` describes its lines.
//!
//! It shows each change to objects in the recorded order, and stops at each request of the recorded run until the
//! fleet has made the same request.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::stream;
use http::{Method, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::fleet::kubernetes::api::Connection;
use crate::fleet::kubernetes::change::put;
use crate::fleet::kubernetes::patch::merge;

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(Duration::from_secs(60), future).await;
    result.expect("it never happened")
}

pub fn recording(name: &str) -> Vec<Value> {
    let path = format!("{}/tests/recorded/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

struct Tape {
    lines: Vec<Value>,
    /// How many lines have been played. It serves as the resource version.
    played: usize,
    /// The fleet's patches so far, by path. A recorded object holds only the fields that are watched.
    patches: Vec<(String, Value)>,
}

impl Tape {
    fn is_parked(&self) -> bool {
        (self.lines.get(self.played)).is_none_or(|line| line["request"].is_string())
    }

    fn objects(&self, plural: &str) -> serde_json::Map<String, Value> {
        let mut objects = serde_json::Map::new();
        for line in self.lines[..self.played]
            .iter()
            .filter(|line| line["of"] == plural)
        {
            let name = line["object"]["metadata"]["name"].as_str().unwrap();
            match line["type"] == "DELETED" {
                true => objects.remove(name),
                false => objects.insert(name.to_owned(), line["object"].clone()),
            };
        }
        for (name, object) in &mut objects {
            let is_its =
                |(path, _): &&(String, Value)| path.ends_with(&format!("/{plural}/{name}"));
            for (_, patch) in self.patches.iter().filter(is_its) {
                merge(object, patch);
            }
        }
        objects
    }
}

pub struct Replay {
    tape: watch::Sender<Tape>,
    url: String,
}

impl Replay {
    /// The cluster is as it was just before the recorded run's first step.
    pub async fn start(name: &str) -> Self {
        let lines = recording(name);
        let played = lines
            .iter()
            .position(|line| line["steps"] == "begin")
            .unwrap();
        let tape = watch::Sender::new(Tape {
            lines,
            played,
            patches: Vec::new(),
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().fallback(answer).with_state(tape.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { tape, url }
    }

    pub fn connection(&self) -> Connection {
        crate::cli::install_crypto();
        Connection::with(kube::Config::new(self.url.parse().unwrap()), None).unwrap()
    }

    /// Sets the tape running, up to the next request that has not been made.
    pub async fn play(&self) {
        let tape = self.tape.clone();
        tokio::spawn(async move {
            while tape
                .subscribe()
                .wait_for(|tape| !tape.is_parked())
                .await
                .is_ok()
            {
                tape.send_if_modified(|tape| {
                    !tape.is_parked() && {
                        tape.played += 1;
                        true
                    }
                });
                // Slow enough that a step which ends too soon ends before the events that it should have seen.
                tokio::time::sleep(Duration::from_millis(3)).await;
            }
        });
    }

    pub async fn parked(&self) {
        soon(self.tape.subscribe().wait_for(Tape::is_parked))
            .await
            .unwrap();
    }

    pub fn unasked(&self) -> Vec<Value> {
        let lines = self.tape.borrow().lines.clone();
        lines
            .into_iter()
            .filter(|line| line["request"].is_string())
            .collect()
    }
}

/// Without the values that differ from run to run.
fn steady(mut body: Value) -> Value {
    for volatile in [
        "/spec/buildID",
        "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt",
    ] {
        body.pointer_mut(volatile).map(Value::take);
    }
    put(&mut body, &["metadata", "resourceVersion"], &Value::Null);
    body
}

async fn answer(
    State(tape): State<watch::Sender<Tape>>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> Response {
    let (path, body): (_, Value) = (
        uri.path(),
        serde_json::from_slice(&body).unwrap_or_default(),
    );
    if method == Method::GET {
        return read(tape, &uri);
    }
    if path.ends_with("/selfsubjectaccessreviews") {
        return Json(json!({"spec": {}, "status": {"allowed": true}})).into_response();
    }
    if method == Method::PATCH {
        // No recording has the undo, which only sets and removes an annotation of the workload.
        let is_undo = !path.contains("/scaledobjects/") && body["spec"].is_null();
        let was_stored = tape
            .borrow()
            .patches
            .iter()
            .any(|(_, it)| it.to_string().contains("drainproof/undo"));
        assert!(is_undo || was_stored, "a change came before its undo");
        tape.send_modify(|tape| tape.patches.push((path.to_owned(), body.clone())));
        if is_undo {
            return Json(json!({"metadata": {}})).into_response();
        }
    }
    let (request, body) = (format!("{method} {path}"), steady(body));
    let is_it = |line: &&mut Value| {
        line["allocation"] == path
            || (line["request"] == request && steady(line["body"].clone()) == body)
    };
    let mut recorded = None;
    tape.send_modify(|tape| recorded = tape.lines.iter_mut().find(is_it).map(Value::take));
    match recorded {
        Some(line) => Json(&line["answer"]).into_response(),
        None => (
            StatusCode::BAD_REQUEST,
            format!("not in the recording: {request} {body}"),
        )
            .into_response(),
    }
}

fn read(tape: watch::Sender<Tape>, uri: &Uri) -> Response {
    let query: Vec<_> =
        url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let parameter = |name| Some(query.iter().find(|(key, _)| key == name)?.1.to_string());
    let only = parameter("fieldSelector")
        .and_then(|fields| Some(fields.strip_prefix("metadata.name=")?.to_owned()));
    let is_selected = move |object: &Value| {
        only.as_ref()
            .is_none_or(|name| object["metadata"]["name"] == **name)
    };
    let within = uri.path().split("/namespaces/").nth(1).unwrap_or_default();
    match within.split('/').collect::<Vec<_>>()[..] {
        [_, plural] if parameter("watch").is_some() => {
            let (plural, from) = (plural.to_owned(), parameter("resourceVersion").unwrap());
            let lines = stream::unfold(from.parse().unwrap(), move |next: usize| {
                let (mut tape, plural, is_selected) =
                    (tape.subscribe(), plural.clone(), is_selected.clone());
                async move {
                    let mut line =
                        tape.wait_for(|tape| tape.played > next).await.ok()?.lines[next].clone();
                    let mut text = String::new();
                    if line["of"] == plural && is_selected(&line["object"]) {
                        line["object"]["metadata"]["resourceVersion"] =
                            json!((next + 1).to_string());
                        text = format!(
                            "{}\n",
                            json!({"type": line["type"], "object": line["object"]})
                        );
                    }
                    Some((Ok::<_, Infallible>(text), next + 1))
                }
            });
            Body::from_stream(lines).into_response()
        }
        [_, plural] => {
            let tape = tape.borrow();
            let items: Vec<Value> = tape
                .objects(plural)
                .into_values()
                .filter(is_selected)
                .collect();
            Json(json!({"metadata": {"resourceVersion": tape.played.to_string()}, "items": items}))
                .into_response()
        }
        [_, plural, name] => Json(tape.borrow().objects(plural).remove(name)).into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}
