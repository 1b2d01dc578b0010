//! Opens a shard's connections: names, source addresses, the upgrade, and HTTP steps.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use smol_str::format_smolstr;
use tokio::net::{TcpSocket, TcpStream};
use tokio_tungstenite::client_async_with_config;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::socket::{self, LONGEST_MESSAGE, Socket, Tcp};
use crate::bot::Dial;
use crate::history::{Clock, Disconnect, ShardId, Time};

/// How long a name's addresses are reused: long enough to spare the resolver a lookup a player.
const NAME_LIFE: Duration = Duration::from_secs(5);
/// Names come from servers, so the cache has a bound. It is emptied when full.
const NAMES_KEPT: usize = 1024;
/// From Linux 6.3. Without it, `connect` slows 25-fold once half of the ports are taken.
const IP_LOCAL_PORT_RANGE: libc::c_int = 51;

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
    http: OnceCell<reqwest::Result<reqwest::Client>>,
}

impl Dialler {
    pub fn new(clock: Clock, shard: ShardId, sources: u8) -> Self {
        Self {
            clock,
            shard,
            sources,
            turn: Cell::new(0),
            names: RefCell::default(),
            http: OnceCell::new(),
        }
    }

    /// A WebSocket, with the headers of the server's answer to the upgrade.
    pub async fn connect(&self, dial: Dial) -> Result<(Box<Socket>, http::HeaderMap), Failure> {
        let dialled = self.clock.now();
        let mut request = dial.url.into_client_request().map_err(failed)?;
        request.headers_mut().extend(dial.headers);
        let uri = request.uri();
        if uri.scheme_str() != Some("ws") {
            return Err(failed("the URL must begin with ws://"));
        }
        let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80));
        let address = format_smolstr!("{host}:{port}");
        let tcp = Tcp::from(self.tcp(&address).await?);
        let upgrade = client_async_with_config(request, tcp, Some(socket::config())).await;
        let (stream, response) = upgrade.map_err(|e| Failure::Theirs(socket::disconnect(e)))?;
        let socket = Box::new(Socket::new(stream, address, dialled));
        Ok((socket, response.into_parts().0.headers))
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
        // Every port, which the system narrows to its own range.
        tune(&socket, IP_LOCAL_PORT_RANGE, 0xffff_0001);
        if self.sources > 0 && to.is_ipv4() && to.ip().is_loopback() {
            let turn = self.turn.replace((self.turn.get() + 1) % self.sources);
            let [.., high, low] = (self.shard.0 + 1).to_be_bytes();
            tune(&socket, libc::IP_BIND_ADDRESS_NO_PORT, 1);
            socket.bind((Ipv4Addr::new(127, high, low, turn + 1), 0).into())?;
        }
        Ok(socket)
    }

    /// The answer to an HTTP request, whatever its status.
    pub async fn request(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, Failure> {
        let client = (self.http).get_or_init(|| reqwest::Client::builder().no_proxy().build());
        let client = client.as_ref().map_err(failed)?;
        let hidden = |error: reqwest::Error| failed(error.without_url());
        let request = request.try_into().map_err(hidden)?;
        let mut answer = client.execute(request).await.map_err(hidden)?;
        let mut body = BytesMut::new();
        while let Some(chunk) = answer.chunk().await.map_err(hidden)? {
            body.extend_from_slice(&chunk);
            if body.len() > LONGEST_MESSAGE {
                let why = format!("an HTTP body of over {LONGEST_MESSAGE} bytes");
                return Err(Failure::Theirs(Disconnect::Protocol(why)));
            }
        }
        Ok(http::Response::from(answer).map(|_| body.freeze()))
    }
}

/// Sets an IP option that only makes dialling faster, so a system that lacks it is no error.
fn tune(socket: &TcpSocket, option: libc::c_int, value: u32) {
    let (pointer, size) = ((&raw const value).cast(), size_of::<u32>() as _);
    // SAFETY: the descriptor is open, and `pointer` is valid for `size` bytes during the call.
    unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, option, pointer, size) };
}
