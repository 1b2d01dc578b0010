//! What an autoscaler calls out to: a webhook or a registry, and a Wasm policy.

use serde_json::Value;

/// An HTTP server on loopback, which ends when it is dropped.
pub struct Stub {
    pub url: String,
    pub runtime: tokio::runtime::Runtime,
}

impl Stub {
    /// `answer` gets each request's body, as JSON if it is that.
    pub fn new(answer: impl Fn(Value) -> (u16, Vec<u8>) + Clone + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(move |body: bytes::Bytes| async move {
            let (status, body) = answer(serde_json::from_slice(&body).unwrap_or_default());
            (http::StatusCode::from_u16(status).unwrap(), body)
        });
        runtime.spawn(async { axum::serve(listener, routes).await });
        Self { url, runtime }
    }
}

pub fn module() -> Vec<u8> {
    wat::parse_str(include_str!("../data/buffer-policy.wat")).unwrap()
}
