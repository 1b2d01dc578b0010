//! A client that outlasts what kubectl outlasts: credentials that expire, and throttling.

use std::sync::Arc;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use kube::client::Body;
use kube::{Client, Config};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

/// As many as kubectl makes.
const MOST_RETRIES: usize = 10;
/// Keeps credentials that are refused for good from running their plugin at every request.
const RENEWAL_PAUSE: Duration = Duration::from_secs(2);

struct Login {
    config: Config,
    client: Client,
    renewed: Instant,
}

pub fn new(mut config: Config) -> kube::Result<Client> {
    // kube would wait out every 429, and so hide a budget that forbids an eviction.
    config.default_retry = false;
    let namespace = config.default_namespace.clone();
    let login = Arc::new(Mutex::new(Login {
        client: Client::try_from(config.clone())?,
        config,
        renewed: Instant::now(),
    }));
    let service = tower::service_fn(move |request| send(login.clone(), request));
    Ok(Client::new(service, namespace))
}

async fn send(login: Arc<Mutex<Login>>, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let request = || Request::from_parts(head.clone(), body.clone().into());
    // Through the proxy, the status may be a pod's own.
    let is_proxied = head.uri.path().contains("/proxy/");
    // These are repeated by their callers, who report why.
    let is_repeated = head.uri.path().ends_with("/eviction")
        || head.uri.query().is_some_and(|it| it.contains("watch=true"));

    let mut client = login.lock().await.client.clone();
    let mut may_renew = true;
    for _ in 0..MOST_RETRIES {
        let response = client.send(request()).await?;
        match response.status() {
            _ if is_proxied => return Ok(response),
            StatusCode::UNAUTHORIZED if may_renew => {
                may_renew = false;
                client = renew(login.clone()).await.unwrap_or(client);
            }
            StatusCode::TOO_MANY_REQUESTS if !is_repeated => {
                let asked = response.headers().get(RETRY_AFTER);
                let seconds = asked.and_then(|it| it.to_str().ok()?.parse().ok());
                sleep(Duration::from_secs(seconds.unwrap_or(1))).await;
            }
            _ => return Ok(response),
        }
    }
    client.send(request()).await
}

/// Makes a new client, which runs the credential plugin and reads token and key files again.
async fn renew(login: Arc<Mutex<Login>>) -> Option<Client> {
    // The lock is held until the plugin ends, even if this request is given up first.
    let mut login = login.lock_owned().await;
    let renewal = tokio::task::spawn_blocking(move || {
        if login.renewed.elapsed() > RENEWAL_PAUSE {
            match Client::try_from(login.config.clone()) {
                Ok(client) => login.client = client,
                Err(error) => tracing::debug!(%error, "cannot renew the credentials"),
            }
            login.renewed = Instant::now();
        }
        login.client.clone()
    });
    renewal.await.ok()
}
