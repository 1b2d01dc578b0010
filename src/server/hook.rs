//! The preStop hook: asks the session server in the same pod to drain.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::Deserialize;

pub(super) const PATH: &str = "/drain";

/// The query of `POST /drain`, and the flags of `drainproof drain`.
#[derive(Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[group(required = true)]
pub struct Request {
    /// Make the server unready, and have it refuse new matches for good
    #[arg(long)]
    pub(super) stop_accepting: bool,
    /// Return only once the server has no match left
    #[arg(long)]
    pub(super) wait_for_empty: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error(
        "no session server answered at {0}. The hook must run in the server's pod, with its HOST and PORT"
    )]
    Unreachable(SocketAddr),
    #[error("the server at {0} went away before it answered")]
    Gone(SocketAddr),
    #[error("the server at {0} would not drain: HTTP {1}")]
    Refused(SocketAddr, http::StatusCode),
    #[error("cannot make an HTTP client: {0}")]
    Client(#[from] reqwest::Error),
}

/// Calls the server that listens on `address`. It has no deadline of its own: the pod's grace period is one.
pub async fn call(mut address: SocketAddr, request: Request) -> Result<(), HookError> {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    let Request {
        stop_accepting,
        wait_for_empty,
    } = request;
    let query = format!("stop_accepting={stop_accepting}&wait_for_empty={wait_for_empty}");
    let call = plain_client()?.post(format!("http://{address}{PATH}?{query}"));
    match call.send().await {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(HookError::Refused(address, response.status())),
        Err(error) if error.is_connect() => Err(HookError::Unreachable(address)),
        Err(_) => Err(HookError::Gone(address)),
    }
}

/// A client for plain HTTP within a pod or a node. It needs no root certificates, which an empty image lacks.
pub(super) fn plain_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
}
