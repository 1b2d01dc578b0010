//! One TCP port that serves both HTTP and WebSocket upgrades.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The kernel cuts this down to `net.core.somaxconn`. The usual 128 or 1024 overflows when a crowd arrives.
const BACKLOG: u32 = 65_535;

/// Files kept from players, for probes, scrapes, links between pods and the matchmaker, and the hook.
const SPARE_FILES: u64 = 512;

/// The pause after a failed `accept`, which nearly always means that no file is free.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}. Choose another address with --host and --port")]
pub struct ListenError {
    address: SocketAddr,
    source: io::Error,
}

/// Attached to every request: whether its connection comes from the host that serves it.
#[derive(Clone, Copy)]
pub(super) struct SameHost(pub bool);

pub(super) struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// Binds the port and catches SIGTERM, so that a process that can be reached can also be stopped in good order.
    pub fn bind(address: SocketAddr) -> Result<(Self, Signal), ListenError> {
        let bind = || {
            let sigterm = signal(SignalKind::terminate())?;
            let socket = match address {
                SocketAddr::V4(_) => TcpSocket::new_v4()?,
                SocketAddr::V6(_) => TcpSocket::new_v6()?,
            };
            socket.set_reuseaddr(true)?;
            // Accepted sockets inherit it.
            socket.set_nodelay(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            let address = socket.local_addr()?;
            Ok((Self { socket, address }, sigterm))
        };
        bind().map_err(|source| ListenError { address, source })
    }

    pub async fn serve(self, routes: Router) -> Infallible {
        loop {
            let Ok((stream, peer)) = self.socket.accept().await else {
                tokio::time::sleep(ACCEPT_BACKOFF).await;
                continue;
            };
            let peer = peer.ip().to_canonical();
            let is_peer = |own: SocketAddr| own.ip().to_canonical() == peer;
            let same_host = SameHost(peer.is_loopback() || stream.local_addr().is_ok_and(is_peer));
            let routes = TowerToHyperService::new(routes.clone());
            let service = service_fn(move |mut request: http::Request<_>| {
                request.extensions_mut().insert(same_host);
                routes.call(request)
            });
            // With a timer, hyper drops a client that takes over 30 s to send a request's head.
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(connection.with_upgrades());
        }
    }
}

/// Raises the limit on open files as far as it goes, and returns how many players fit under it.
pub(super) fn players_that_fit() -> u32 {
    let files = crate::os::most_open_files();
    u32::try_from(files - SPARE_FILES.min(files / 2)).unwrap_or(u32::MAX)
}
