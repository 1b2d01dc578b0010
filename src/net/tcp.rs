//! Opens TCP connections: names, and the addresses to dial from.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::{TcpSocket, TcpStream};

use super::Failure;
use crate::history::ShardId;
use crate::os;

/// How long a name's addresses are reused: long enough to spare the resolver a lookup a player.
const NAME_LIFE: Duration = Duration::from_secs(5);
/// Names come from servers, so the cache has a bound. It is emptied when full.
const NAMES_KEPT: usize = 1024;

/// The loopback addresses that a shard dials from. With a `count` of 0, the system chooses.
pub struct Sources {
    pub shard: ShardId,
    pub count: u8,
}

type Addresses = Rc<[SocketAddr]>;

pub struct Connector {
    sources: Sources,
    next_source: Cell<u8>,
    names: RefCell<HashMap<String, (Instant, Addresses)>>,
}

impl Connector {
    pub fn new(sources: Sources) -> Self {
        Self {
            sources,
            next_source: Cell::new(0),
            names: RefCell::default(),
        }
    }

    /// `address` is `host:port`.
    pub async fn connect(&self, address: &str) -> Result<TcpStream, Failure> {
        if let Ok(address) = address.parse() {
            return self.connect_to(address).await.map_err(failure);
        }
        let mut last = io::Error::other("the name has no address");
        for &address in self.resolve(address).await.map_err(failure)?.iter() {
            match self.connect_to(address).await {
                Ok(stream) => return Ok(stream),
                Err(error) => last = error,
            }
        }
        Err(failure(last))
    }

    async fn resolve(&self, name: &str) -> io::Result<Addresses> {
        if let Some((resolved, addresses)) = self.names.borrow().get(name)
            && resolved.elapsed() < NAME_LIFE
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
        names.insert(name.to_owned(), (Instant::now(), addresses.clone()));
        Ok(addresses)
    }

    async fn connect_to(&self, to: SocketAddr) -> io::Result<TcpStream> {
        let socket = match to {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_nodelay(true)?;
        os::use_every_port(&socket);
        os::stamp_arrivals(&socket);
        let Sources { shard, count } = self.sources;
        if count > 0 && to.is_ipv4() && to.ip().is_loopback() {
            let source = self.next_source.get() % count + 1;
            self.next_source.set(source);
            let [.., high, low] = (shard.0 + 1).to_be_bytes();
            os::dial_from(&socket, Ipv4Addr::new(127, high, low, source))?;
        }
        socket.connect(to).await
    }
}

fn failure(error: io::Error) -> Failure {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => {
            Failure::Ours("file descriptors; raise `ulimit -Hn`, or use more workers")
        }
        Some(libc::EADDRNOTAVAIL | libc::EADDRINUSE) => {
            Failure::Ours("local ports; widen net.ipv4.ip_local_port_range, or use more machines")
        }
        Some(libc::ENOBUFS | libc::ENOMEM) => Failure::Ours("socket memory; use more machines"),
        Some(_) => Failure::dial(error.kind()),
        None => Failure::dial(error),
    }
}
