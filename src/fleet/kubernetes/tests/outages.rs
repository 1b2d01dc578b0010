//! An API server that throttles, refuses credentials, or lies behind a proxy.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, EvictParams, ListParams};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::server::soon;
use crate::fleet::kubernetes::api::{Connection, once, retry};
use crate::fleet::kubernetes::apps::Deployments;
use crate::fleet::kubernetes::watches::Watches;
use crate::fleet::kubernetes::workers::WorkerJob;
use crate::fleet::kubernetes::workload::Workload;
use crate::history::{Clock, Event, Recorder};

async fn serve(answer: impl Fn(Request) -> Response + Clone + Send + Sync + 'static) -> Config {
    crate::cli::install_crypto();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = Router::new().fallback(move |request| std::future::ready(answer(request)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Config::new(url.parse().unwrap())
}

fn client(config: Config) -> Client {
    Connection::with(config, None).unwrap().client
}

fn list(items: Value) -> Response {
    Json(json!({"metadata": {"resourceVersion": "1"}, "items": items})).into_response()
}

#[tokio::test]
async fn throttling_is_waited_out_but_a_refused_eviction_is_told() {
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let config = serve(move |_| match count.fetch_add(1, SeqCst) {
        3 => list(json!([])),
        _ => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response(),
    });
    let pods = Api::<Pod>::default_namespaced(client(config.await));
    once(pods.list(&ListParams::default())).await.unwrap();
    let refused = once(pods.evict("a", &EvictParams::default())).await;
    assert_eq!(refused.unwrap_err().status, Some(429));
    assert_eq!(requests.load(SeqCst), 5);
}

#[tokio::test]
async fn a_credential_plugin_runs_again_when_its_token_is_refused() {
    let mut config = serve(
        |request| match request.headers()["authorization"].as_bytes() {
            b"Bearer second" => list(json!([])),
            _ => StatusCode::UNAUTHORIZED.into_response(),
        },
    )
    .await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let issue = |token| {
        let credential = json!({"status": {"token": token}});
        std::fs::write(&file, credential.to_string()).unwrap();
    };
    let plugin = json!({"command": "cat", "args": [file.path()], "interactiveMode": "Never"});
    config.auth_info.exec = serde_json::from_value(plugin).unwrap();
    issue("first");
    let (pods, all) = (Api::<Pod>::all(client(config)), ListParams::default());
    assert_eq!(once(pods.list(&all)).await.unwrap_err().status, Some(401));
    issue("second");
    soon(retry(|| pods.list(&all), |_| true)).await.unwrap();
}

#[tokio::test]
async fn the_api_server_may_lie_behind_a_socks_proxy() {
    let mut config = serve(|_| list(json!([]))).await;
    let server = config.cluster_url.authority().unwrap().to_string();
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("socks5://{}", proxy.local_addr().unwrap());
    config.proxy_url = url.parse().ok();
    let relay = async {
        let (mut near, _) = proxy.accept().await.unwrap();
        near.read_exact(&mut [0; 3]).await.unwrap();
        near.write_all(&[5, 0]).await.unwrap();
        near.read_exact(&mut [0; 10]).await.unwrap();
        near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
            .await
            .unwrap();
        let mut far = TcpStream::connect(server).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
    };
    let (pods, all) = (Api::<Pod>::all(client(config)), ListParams::default());
    let (_, listed) = soon(async { tokio::join!(relay, pods.list(&all)) }).await;
    listed.unwrap();
}

#[tokio::test]
async fn the_fleet_is_unseen_for_as_long_as_a_watch_fails() {
    let is_refused = Arc::new(AtomicBool::new(true));
    let refuses = is_refused.clone();
    let config = serve(move |request| {
        let pod = json!({"type": "ADDED", "object": {"metadata": {"resourceVersion": "2"}}});
        if !request.uri().query().unwrap().contains("watch=true") {
            list(json!([]))
        } else if refuses.load(SeqCst) {
            StatusCode::UNAUTHORIZED.into_response()
        } else {
            format!("{pod}\n").into_response()
        }
    });
    let pods = Api::<Pod>::all(client(config.await));
    let (clock, records) = (Clock::start(), Arc::new(Mutex::new(Vec::new())));
    let sink = records.clone();
    let watches = Watches::new(Recorder::new(clock, move |it| {
        sink.lock().unwrap().push(it)
    }));
    let until = async |is_unseen| {
        while watches.failure().is_some() != is_unseen {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let outage = async {
        until(true).await;
        let during = clock.now();
        is_refused.store(false, SeqCst);
        until(false).await;
        during
    };
    let during = tokio::select! {
        () = watches.follow(pods, Default::default(), drop) => panic!("the watch ended"),
        during = soon(outage) => during,
    };
    let [record] = &records.lock().unwrap()[..] else {
        panic!("expected one record");
    };
    assert!(matches!(record.event, Event::FleetUnseen { from } if from < during));
    assert!(during < record.at);
}

#[tokio::test]
async fn workers_wait_out_a_race_for_a_quota_but_not_a_refusal() {
    let start = async |message: &'static str| {
        let config = serve(
            move |request| match request.uri().path().rsplit('/').next() {
                Some("events") => {
                    list(json!([{"metadata": {}, "involvedObject": {}, "message": message}]))
                }
                _ => list(json!([])),
            },
        );
        let workload = Workload::new(&Deployments, "a", "games", client(config.await));
        let workers = WorkerJob::new(&Default::default(), &workload);
        workers.start().await.err().unwrap().to_string()
    };
    assert!(
        soon(start("exceeded quota: team"))
            .await
            .contains("exceeded quota")
    );
    let race = start(r#"Operation cannot be fulfilled on resourcequotas "team": it was modified"#);
    assert!(timeout(Duration::from_secs(2), race).await.is_err());
}
