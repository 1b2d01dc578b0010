//! Calls the user's own scaling code, as Agones does: a webhook, or a Wasm module that it fetches.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Certificate, Client, RequestBuilder, Response};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::capacity::scaling::agones::{Failure, Remote};
use crate::fleet::root_cause;
use crate::manifest::agones::{Endpoint, Wasm};

/// Agones' own limit on a call.
const TIMEOUT: Duration = Duration::from_secs(15);
const DEFAULT_PORT: u16 = 8000;
const MOST_REPLY_BYTES: usize = 1 << 20;

/// Its calls block, so they are made outside the runtime's own threads.
pub struct Caller {
    runtime: Handle,
    /// Takes the place of each URL's scheme, host and port.
    origin: Option<String>,
    stopped: CancellationToken,
    /// Agones keeps one client and one module for an autoscaler, whatever later entries name.
    client: Option<Client>,
    #[cfg(feature = "wasm")]
    plugin: Option<super::wasm::Plugin>,
}

pub(super) async fn body(mut response: Response, most_bytes: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if body.len() > most_bytes {
            return Err(format!(
                "the reply is past the limit of {} MiB",
                most_bytes >> 20
            ));
        }
    }
    Ok(body)
}

/// The root cause, and no URL, which may hold a credential.
fn describe(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

impl Caller {
    /// Must be made within a runtime.
    pub fn new(origin: Option<String>, stopped: CancellationToken) -> Self {
        Self {
            runtime: Handle::current(),
            origin,
            stopped,
            client: None,
            #[cfg(feature = "wasm")]
            plugin: None,
        }
    }

    fn client(&mut self, endpoint: &Endpoint) -> Result<Client, Failure> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let mut builder = Client::builder().no_proxy().timeout(TIMEOUT);
        if let Some(bundle) = &endpoint.ca_bundle {
            let pem = STANDARD
                .decode(bundle.split_whitespace().collect::<String>())
                .unwrap_or_default();
            let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            if roots.is_empty() {
                return Err(Failure::InvalidValue(
                    "caBundle is not PEM certificates in base64".into(),
                ));
            }
            builder = builder.tls_certs_only(roots);
        }
        let client = builder
            .build()
            .map_err(|error| Failure::InvalidValue(describe(error)))?;
        Ok(self.client.insert(client).clone())
    }

    fn url(&self, endpoint: &Endpoint) -> Result<Url, Failure> {
        let parse = |text: &str| {
            Url::parse(text).map_err(|why| Failure::InvalidValue(format!("not a URL: {why}")))
        };
        let mut url = match (&endpoint.url, &endpoint.service, &self.origin) {
            (Some(url), ..) => parse(url)?,
            (_, Some(service), Some(_)) => parse(&format!(
                "http://localhost/{}",
                service.path.trim_start_matches('/')
            ))?,
            (_, Some(service), None) => {
                let (name, port) = (&service.name, service.port.unwrap_or(DEFAULT_PORT));
                return Err(Failure::Unreachable(format!(
                    "the Service {name}:{port} exists only in a cluster; set `autoscaler.endpoint` to where it runs here"
                )));
            }
            _ => {
                return Err(Failure::InvalidValue(
                    "it has neither `url` nor `service`".into(),
                ));
            }
        };
        if let Some(origin) = &self.origin {
            let own = std::mem::replace(&mut url, parse(origin)?);
            url.set_path(own.path());
            url.set_query(own.query());
        }
        Ok(url)
    }

    fn send(&self, request: RequestBuilder, most_bytes: usize) -> Result<Vec<u8>, Failure> {
        let exchange = async {
            let unreachable = |why| Failure::Unreachable(format!("the request failed: {why}"));
            let response = request
                .send()
                .await
                .map_err(describe)
                .map_err(unreachable)?;
            match response.status().as_u16() {
                200 => body(response, most_bytes).await.map_err(unreachable),
                status => Err(Failure::WebhookStatus(status)),
            }
        };
        let done = self
            .runtime
            .block_on(self.stopped.run_until_cancelled(exchange));
        done.unwrap_or_else(|| Err(Failure::Unreachable("the run ended".into())))
    }
}

impl Remote for Caller {
    fn webhook(&mut self, endpoint: &Endpoint, review: &[u8]) -> Result<Vec<u8>, Failure> {
        let request = self.client(endpoint)?.post(self.url(endpoint)?);
        let request = request
            .header("content-type", "application/json")
            .body(review.to_vec());
        self.send(request, MOST_REPLY_BYTES)
    }

    #[cfg(feature = "wasm")]
    fn wasm(&mut self, policy: &Wasm, review: &[u8]) -> Result<Vec<u8>, Failure> {
        let plugin = match self.plugin.take() {
            Some(plugin) => plugin,
            None => {
                let request = self
                    .client(&policy.from.url)?
                    .get(self.url(&policy.from.url)?);
                super::wasm::Plugin::new(&self.send(request, super::wasm::MOST_BYTES)?, policy)?
            }
        };
        (self.plugin.insert(plugin)).call(policy.function.as_deref().unwrap_or("scale"), review)
    }

    #[cfg(not(feature = "wasm"))]
    fn wasm(&mut self, _: &Wasm, _: &[u8]) -> Result<Vec<u8>, Failure> {
        Err(Failure::InvalidValue(
            "this drainproof was built without the `wasm` feature".into(),
        ))
    }
}
