//! Opens TCP and UDP sockets: resolves names, spreads players over their addresses, and passes over
//! those that are dead.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

use super::Failure;
use crate::history::ShardId;
use crate::os;

/// How long a name's addresses are reused: long enough to spare the resolver a lookup a player.
const NAME_LIFE: Duration = Duration::from_secs(5);
/// Names come from servers, so the cache has a bound. It is emptied when full.
const NAMES_KEPT: usize = 1024;
/// How long an address has to itself before the next is dialled too, as RFC 8305 recommends.
const HEAD_START: Duration = Duration::from_millis(250);

/// The loopback addresses that a shard dials from. With a `count` of 0, the system chooses.
pub struct Sources {
    pub shard: ShardId,
    pub count: u8,
}

/// A name's addresses, by family.
struct Addresses {
    /// The family that the system put first.
    preferred: Vec<SocketAddr>,
    other: Vec<SocketAddr>,
}

impl Addresses {
    /// They are sorted, so that a resolver which rotates its answers moves no player.
    fn new(mut all: Vec<SocketAddr>) -> Self {
        let family = all.first().map(SocketAddr::is_ipv4);
        all.sort();
        all.dedup();
        let (preferred, other) = all
            .into_iter()
            .partition(|one| Some(one.is_ipv4()) == family);
        Self { preferred, other }
    }

    /// The order in which the players of `group` dial them: the families alternate.
    fn order(&self, group: u64) -> impl Iterator<Item = SocketAddr> {
        let nth = move |family: &[SocketAddr], n: usize| {
            (n < family.len()).then(|| family[(group as usize + n) % family.len()])
        };
        let pairs = 0..self.preferred.len().max(self.other.len());
        pairs
            .flat_map(move |n| [nth(&self.preferred, n), nth(&self.other, n)])
            .flatten()
    }
}

pub struct Connector {
    sources: Sources,
    next_source: Cell<u8>,
    names: RefCell<HashMap<String, (Instant, Rc<Addresses>)>>,
}

impl Connector {
    pub fn new(sources: Sources) -> Self {
        Self {
            sources,
            next_source: Cell::new(0),
            names: RefCell::default(),
        }
    }

    /// `address` is `host:port`. Players of one `group` always begin with the same of a name's
    /// addresses, as a browser goes on using the one that it first resolved.
    pub async fn connect(&self, address: &str, group: u64) -> Result<TcpStream, Failure> {
        if let Ok(address) = address.parse() {
            return self.connect_to(address).await.map_err(failure);
        }
        let addresses = self.resolve(address).await.map_err(failure)?;
        self.race(addresses.order(group)).await.map_err(failure)
    }

    /// The same for UDP, where a dial shows nothing of the server. IPv4 comes first, since a server
    /// that listens on one family mostly does on that.
    pub async fn connect_udp(&self, address: &str, group: u64) -> Result<UdpSocket, Failure> {
        if let Ok(address) = address.parse() {
            return self.open_udp(address).map_err(failure);
        }
        let addresses = self.resolve(address).await.map_err(failure)?;
        let to = addresses.order(group).min_by_key(SocketAddr::is_ipv6);
        let to = to.ok_or_else(|| Failure::dial("the name has no address"))?;
        self.open_udp(to).map_err(failure)
    }

    fn open_udp(&self, to: SocketAddr) -> io::Result<UdpSocket> {
        let socket = Socket::new(Domain::for_address(to), Type::DGRAM, None)?;
        socket.set_nonblocking(true)?;
        os::stamp_arrivals(&socket);
        if let Some(source) = self.next_source(to).filter(|_| os::HAS_LOOPBACK_RANGE) {
            socket.bind(&SocketAddr::from((source, 0)).into())?;
        }
        socket.connect(&to.into())?;
        UdpSocket::from_std(socket.into())
    }

    /// The address to dial from, if it is ours to choose.
    fn next_source(&self, to: SocketAddr) -> Option<Ipv4Addr> {
        let Sources { shard, count } = self.sources;
        (count > 0 && to.is_ipv4() && to.ip().is_loopback()).then(|| {
            let source = self.next_source.get() % count + 1;
            self.next_source.set(source);
            let [.., high, low] = (shard.0 + 1).to_be_bytes();
            Ipv4Addr::new(127, high, low, source)
        })
    }

    /// Dials the next address whenever one fails or is slow, and keeps the first to connect.
    async fn race(&self, mut addresses: impl Iterator<Item = SocketAddr>) -> io::Result<TcpStream> {
        let mut dials = FuturesUnordered::new();
        let mut reported = None;
        loop {
            dials.extend(
                addresses
                    .next()
                    .map(|to| async move { (to, self.connect_to(to).await) }),
            );
            match tokio::time::timeout(HEAD_START, dials.next()).await {
                Ok(Some((_, Ok(stream)))) => return Ok(stream),
                // A host without IPv6 fails in a way that says nothing of the server.
                Ok(Some((to, Err(error)))) if to.is_ipv4() || reported.is_none() => {
                    reported = Some(error);
                }
                Ok(None) => break,
                _ => {}
            }
        }
        Err(reported.unwrap_or_else(|| io::Error::other("the name has no address")))
    }

    async fn resolve(&self, name: &str) -> io::Result<Rc<Addresses>> {
        if let Some((resolved, addresses)) = self.names.borrow().get(name)
            && resolved.elapsed() < NAME_LIFE
        {
            return Ok(addresses.clone());
        }
        let addresses = Rc::new(Addresses::new(
            tokio::net::lookup_host(name).await?.collect(),
        ));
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
        if let Some(source) = self.next_source(to) {
            os::dial_from(&socket, source)?;
        }
        socket.connect(to).await
    }
}

fn failure(error: io::Error) -> Failure {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => {
            Failure::Ours("file descriptors; raise `ulimit -Hn`, or use more workers")
        }
        // EAGAIN is how a UDP socket says it.
        Some(libc::EADDRNOTAVAIL | libc::EADDRINUSE | libc::EAGAIN) => {
            Failure::Ours("local ports; widen net.ipv4.ip_local_port_range, or use more machines")
        }
        Some(libc::ENOBUFS | libc::ENOMEM) => Failure::Ours("socket memory; use more machines"),
        Some(_) => Failure::dial(error.kind()),
        None => Failure::dial(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_begin_at_each_address_in_turn_whatever_the_resolvers_order() {
        let order = |resolved: &[&str], group| {
            let all = resolved
                .iter()
                .map(|ip| SocketAddr::new(ip.parse().unwrap(), 1));
            let addresses = Addresses::new(all.collect());
            Vec::from_iter(addresses.order(group).map(|to| to.ip().to_string()))
        };
        let [a, b, c, six] = ["127.0.0.1", "127.0.0.2", "127.0.0.3", "::1"];
        assert_eq!(order(&[c, a, b], 0), [a, b, c]);
        assert_eq!(order(&[a, b, c, a], 1), [b, c, a]);
        assert_eq!(order(&[b, c, a], 5), [c, a, b]);
        assert_eq!(order(&[six, a, b], 1), [six, b, a]);
        assert_eq!(order(&[a, b, six], 0), [a, six, b]);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn an_address_that_refuses_or_drops_packets_is_passed_over() {
        let sockets = [(); 3].map(|()| TcpSocket::new_v4().unwrap());
        let [dead, refusing, live] = sockets.each_ref().map(|socket| {
            socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            socket.local_addr().unwrap()
        });
        let [dropping, _not_listening, listening] = sockets;
        let _listeners = (dropping.listen(0).unwrap(), listening.listen(8).unwrap());
        // With its queue full, a listener drops every SYN.
        let _queued = TcpStream::connect(dead).await.unwrap();
        let connector = Connector::new(Sources {
            shard: ShardId(0),
            count: 0,
        });
        let stream = connector.race([dead, refusing, live].into_iter()).await;
        assert_eq!(stream.unwrap().peer_addr().unwrap(), live);
        let error = connector.race([refusing; 2].into_iter()).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
