//! Opens a shard's connections: names, source addresses, TLS, the upgrade, and HTTP steps.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use smol_str::{SmolStr, format_smolstr};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::socket::{self, LONGEST_MESSAGE, Socket};
use super::transport::{Tcp, Transport, tls_failure};
use crate::bot::Dial;
use crate::history::{Clock, Disconnect, ShardId, Time};
use crate::scenario::Tls;
use crate::{os, websocket};

/// How long a name's addresses are reused: long enough to spare the resolver a lookup a player.
const NAME_LIFE: Duration = Duration::from_secs(5);
/// Names come from servers, so the cache has a bound. It is emptied when full.
const NAMES_KEPT: usize = 1024;

pub enum Failure {
    Theirs(Disconnect),
    /// We ran out of something, which is no fault of the server's.
    Ours(&'static str),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => {
                Self::Ours("file descriptors; raise `ulimit -Hn`, or use more workers")
            }
            Some(libc::EADDRNOTAVAIL | libc::EADDRINUSE) => {
                Self::Ours("local ports; widen net.ipv4.ip_local_port_range, or use more machines")
            }
            Some(libc::ENOBUFS | libc::ENOMEM) => Self::Ours("socket memory; use more machines"),
            Some(_) => Self::Theirs(Disconnect::DialFailed(error.kind().to_string())),
            None => Self::Theirs(Disconnect::DialFailed(error.to_string())),
        }
    }
}

fn failed(why: impl ToString) -> Failure {
    Failure::Theirs(Disconnect::DialFailed(why.to_string()))
}

type Addresses = Rc<[SocketAddr]>;

pub struct Dialler {
    clock: Clock,
    shard: ShardId,
    /// How many loopback addresses to dial from; with none, the system chooses.
    sources: u8,
    turn: Cell<u8>,
    names: RefCell<HashMap<String, (Time, Addresses)>>,
    tls: Tls,
    connector: OnceCell<Result<TlsConnector, String>>,
}

impl Dialler {
    pub fn new(clock: Clock, shard: ShardId, sources: u8, tls: Tls) -> Self {
        Self {
            clock,
            shard,
            sources,
            turn: Cell::new(0),
            names: RefCell::default(),
            tls,
            connector: OnceCell::new(),
        }
    }

    /// A WebSocket, with the headers of the server's answer to the upgrade.
    pub async fn connect(&self, dial: Dial) -> Result<(Socket, HeaderMap), Failure> {
        let dialled = self.clock.now();
        let mut request = dial.url.into_client_request().map_err(failed)?;
        request.headers_mut().extend(dial.headers);
        introduced(request.headers_mut());
        let (transport, address) = self.open(request.uri()).await?;
        let upgrade = websocket::connect(request, transport, LONGEST_MESSAGE).await;
        let (stream, headers) = upgrade.map_err(|e| Failure::Theirs(socket::disconnect(e)))?;
        Ok((Socket::new(stream, address, dialled), headers))
    }

    /// A stream to the server that `uri` names, and the `host:port` that was dialled.
    async fn open(&self, uri: &Uri) -> Result<(Transport, SmolStr), Failure> {
        let (secure, port) = match uri.scheme_str() {
            Some("ws" | "http") => (false, 80),
            Some("wss" | "https") => (true, 443),
            _ => return Err(failed("the URL must begin with ws:// or wss://")),
        };
        let host = uri.host().unwrap_or_default();
        let address = format_smolstr!("{host}:{}", uri.port_u16().unwrap_or(port));
        let tcp = Tcp::from(self.tcp(&address).await?);
        if !secure {
            return Ok((Transport::Left(tcp), address));
        }
        // Boxed, since a handshake's state is several times the size of a plain dial's.
        let tls = Box::pin(self.handshake(host, tcp)).await?;
        Ok((Transport::Right(tls), address))
    }

    async fn handshake(&self, host: &str, tcp: Tcp) -> Result<Box<TlsStream<Tcp>>, Failure> {
        let connector =
            (self.connector).get_or_init(|| Ok(Arc::new(self.tls.client_config()?).into()));
        let connector = connector.as_ref().map_err(failed)?;
        let name =
            ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(failed)?;
        let stream = connector.connect(name, tcp).await.map(Box::new);
        stream.map_err(|error| {
            failed(tls_failure(&error).unwrap_or_else(|| format!("TLS: {}", error.kind())))
        })
    }

    async fn tcp(&self, address: &str) -> io::Result<TcpStream> {
        if let Ok(address) = address.parse() {
            return self.socket(address)?.connect(address).await;
        }
        let mut failure = io::Error::other("the name has no address");
        for &address in self.resolve(address).await?.iter() {
            match async { self.socket(address)?.connect(address).await }.await {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn resolve(&self, name: &str) -> io::Result<Addresses> {
        let now = self.clock.now();
        if let Some((until, addresses)) = self.names.borrow().get(name)
            && now < *until
        {
            return Ok(addresses.clone());
        }
        let mut addresses: Vec<_> = tokio::net::lookup_host(name).await?.collect();
        // The last failure is the one reported, and a host without IPv6 fails in a way of its own.
        addresses.sort_by_key(SocketAddr::is_ipv4);
        let addresses = Addresses::from(addresses);
        let mut names = self.names.borrow_mut();
        if names.len() >= NAMES_KEPT {
            names.clear();
        }
        names.insert(name.to_owned(), (now + NAME_LIFE, addresses.clone()));
        Ok(addresses)
    }

    fn socket(&self, to: SocketAddr) -> io::Result<TcpSocket> {
        let socket = match to {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_nodelay(true)?;
        os::use_every_port(&socket);
        os::stamp_arrivals(&socket);
        if self.sources > 0 && to.is_ipv4() && to.ip().is_loopback() {
            let turn = self.turn.replace((self.turn.get() + 1) % self.sources);
            let [.., high, low] = (self.shard.0 + 1).to_be_bytes();
            os::dial_from(&socket, Ipv4Addr::new(127, high, low, turn + 1))?;
        }
        Ok(socket)
    }

    /// The answer to an HTTP request, whatever its status.
    ///
    /// Each has a connection of its own. Through a shared one, a load balancer would send every
    /// player to one pod, and go on doing so while that pod drains.
    pub async fn request(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
        let (transport, _) = self.open(request.uri()).await?;
        let mut request = request.map(Full::new);
        let uri = std::mem::take(request.uri_mut());
        let host = uri
            .authority()
            .and_then(|all| all.as_str().rsplit('@').next());
        let host = HeaderValue::try_from(host.unwrap_or_default()).map_err(failed)?;
        *request.uri_mut() = uri
            .path_and_query()
            .cloned()
            .map_or_else(Uri::default, Uri::from);
        let headers = introduced(request.headers_mut());
        headers.entry(HOST).or_insert(host);
        // The side that closes first keeps the port for a minute, and we have the fewer.
        headers
            .entry(CONNECTION)
            .or_insert(HeaderValue::from_static("close"));
        let exchange = async {
            let (mut sender, connection) = http1::handshake(TokioIo::new(transport)).await?;
            let answer = async move {
                let (head, body) = sender.send_request(request).await?.into_parts();
                let body = Limited::new(body, LONGEST_MESSAGE).collect().await?;
                Ok(Response::from_parts(head, body.to_bytes()))
            };
            tokio::join!(answer, connection).0
        };
        exchange
            .await
            .map_err(|error: Box<dyn Error + Send + Sync>| Failure::Theirs(broken(&*error)))
    }
}

/// Many firewalls in front of game servers turn away a request that names no client.
fn introduced(headers: &mut HeaderMap) -> &mut HeaderMap {
    let name = concat!("drainproof/", env!("CARGO_PKG_VERSION"));
    headers
        .entry(USER_AGENT)
        .or_insert(HeaderValue::from_static(name));
    headers
}

/// How an HTTP exchange ended early.
fn broken(error: &(dyn Error + 'static)) -> Disconnect {
    let mut causes = std::iter::successors(Some(error), |error| (*error).source());
    let io = causes.find_map(|cause| cause.downcast_ref::<io::Error>());
    match (
        io.map(io::Error::kind),
        error.downcast_ref::<hyper::Error>(),
    ) {
        _ if let Some(why) = io.and_then(tls_failure) => Disconnect::Protocol(why),
        (Some(io::ErrorKind::ConnectionReset), _) => Disconnect::Reset,
        (Some(io::ErrorKind::UnexpectedEof), _) => Disconnect::Fin,
        (_, Some(error)) if error.is_incomplete_message() || error.is_canceled() => Disconnect::Fin,
        (_, Some(error)) => Disconnect::Protocol(format!("HTTP: {error}")),
        (_, None) => Disconnect::Protocol(format!("an HTTP body of over {LONGEST_MESSAGE} bytes")),
    }
}
