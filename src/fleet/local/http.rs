//! The GET of a hook or a probe, sent as a kubelet sends it.

use std::net::SocketAddr;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, USER_AGENT};
use reqwest::redirect::Policy;
use reqwest::{Client, Response};

use crate::fleet::root_cause;
use crate::scenario::HttpGet;

/// A kubelet reads no more of a body than this.
const MOST_BODY_BYTES: usize = 10 * 1024;
/// A kubelet gives up when this many requests in a row have been redirected.
const MOST_REDIRECTS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("GET {0}: {why}", why = root_cause(.1))]
    Unanswered(String, reqwest::Error),
    #[error("GET {0} answered {1}")]
    Status(String, u16),
}

/// It asks directly, on a new connection each time, trusts any certificate, and follows redirects
/// only on the same host.
pub fn client() -> reqwest::Result<Client> {
    let redirects = Policy::custom(|attempt| {
        if attempt.url().host() != attempt.previous()[0].host() {
            attempt.stop()
        } else if attempt.previous().len() >= MOST_REDIRECTS {
            attempt.error(format!("stopped after {MOST_REDIRECTS} redirects"))
        } else {
            attempt.follow()
        }
    });
    Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .pool_max_idle_per_host(0)
        .redirect(redirects)
        .build()
}

/// Succeeds on a status from 200 to 399, once the body has come.
pub async fn probe(client: &Client, address: SocketAddr, get: &HttpGet) -> Result<(), Error> {
    let unanswered = |error| Error::Unanswered(get.path.clone(), error);
    let response = send(
        client,
        address,
        get,
        get.https,
        headers(get, "kube-probe/1.34"),
    );
    let response = response.await.map_err(unanswered)?;
    let status = response.status().as_u16();
    read_body(response).await.map_err(unanswered)?;
    match status {
        200..400 => Ok(()),
        _ => Err(Error::Status(get.path.clone(), status)),
    }
}

/// Succeeds on any answer, once its body has come or broken off.
pub async fn hook(client: &Client, address: SocketAddr, get: &HttpGet) -> Result<(), Error> {
    let mut headers = headers(get, "kube-lifecycle/1.34");
    let mut answer = send(client, address, get, get.https, headers.clone()).await;
    // A kubelet tries again in plain text if the server turns out not to speak TLS.
    if get.https && answer.as_ref().is_err_and(reqwest::Error::is_connect) {
        headers.remove(AUTHORIZATION);
        answer = send(client, address, get, false, headers).await;
    }
    let response = answer.map_err(|error| Error::Unanswered(get.path.clone(), error))?;
    // It does not begin a body that is announced as too long.
    if response.content_length() <= Some(MOST_BODY_BYTES as u64) {
        let _ = read_body(response).await;
    }
    Ok(())
}

/// Some servers know a kubelet by its `User-Agent`.
fn headers(get: &HttpGet, agent: &'static str) -> HeaderMap {
    let mut headers = get.header_map().unwrap_or_default();
    let agent = HeaderValue::from_static(agent);
    headers.entry(USER_AGENT).or_insert(agent);
    headers
}

async fn send(
    client: &Client,
    address: SocketAddr,
    get: &HttpGet,
    https: bool,
    headers: HeaderMap,
) -> reqwest::Result<Response> {
    let scheme = if https { "https" } else { "http" };
    let path = get.path.strip_prefix('/').unwrap_or(&get.path);
    let url = format!("{scheme}://{address}/{path}");
    client.get(url).headers(headers).send().await
}

async fn read_body(mut response: Response) -> reqwest::Result<()> {
    let mut read = 0;
    while read < MOST_BODY_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        read += chunk.len();
    }
    Ok(())
}
