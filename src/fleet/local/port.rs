//! Ports that stay ours while a server starts, restarts or lies dead.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::LazyLock;

use rand::seq::IndexedRandom;
use socket2::{Domain, Socket, Type};

/// How often a row of ports is looked for. A try fails only if one of them is taken.
const TRIES: usize = 200;
/// Servers often have a fixed port below this.
const LOWEST: u16 = 20_000;

/// The ports that the system gives to no one who asks for any free one. A UDP port cannot be held
/// for another process, so this alone keeps our own players off it.
static UNASSIGNED: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let range = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range");
    let range = range.unwrap_or_default();
    let mut ends = range.split_whitespace().flat_map(str::parse::<u16>);
    let assigned = ends.next().unwrap_or(49_152)..=ends.next().unwrap_or(u16::MAX);
    let all = LOWEST..=u16::MAX;
    all.filter(|port| !assigned.contains(port)).collect()
});

/// The socket is bound and never listens. Linux then gives the port to no one who asks for any free
/// one, and to no outgoing connection, yet lets a server that sets `SO_REUSEADDR` listen on it.
pub struct Port {
    pub address: SocketAddr,
    _held: Socket,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        Ok(Self::reserve_row(1)?.remove(0))
    }

    /// Fails if a program listens there.
    pub fn reserve_at(number: u16) -> io::Result<Self> {
        // Connections of an earlier run may linger on it.
        Self::bind(number, true)
    }

    /// Consecutive ports, since some servers work one out from another.
    pub fn reserve_row(count: usize) -> io::Result<Vec<Self>> {
        let row = |attempt| {
            // Where the system assigns nearly every port, the later tries take any.
            let choice = UNASSIGNED.choose(&mut rand::rng());
            let first = Self::bind(*choice.filter(|_| attempt < TRIES / 2).unwrap_or(&0), false)?;
            let numbers = first.address.port()..=u16::MAX;
            let rest = numbers.take(count).skip(1).map(|n| Self::bind(n, false));
            let row: Vec<_> = [Ok(first)]
                .into_iter()
                .chain(rest)
                .collect::<Result<_, _>>()?;
            for port in &row {
                UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port.address.port()))?;
            }
            io::Result::Ok(row)
        };
        for attempt in 0..TRIES {
            match row(attempt) {
                Ok(row) if row.len() == count => return Ok(row),
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => return Err(error),
                _ => {}
            }
        }
        Err(io::ErrorKind::AddrInUse.into())
    }

    /// `shared` takes a port that is bound already, so long as nothing listens on it.
    fn bind(number: u16, shared: bool) -> io::Result<Self> {
        let held = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        held.set_reuse_address(shared)?;
        held.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, number)).into())?;
        held.set_reuse_address(true)?;
        let bound = held.local_addr()?.as_socket();
        let port = bound.ok_or(io::ErrorKind::AddrNotAvailable)?.port();
        Ok(Self {
            address: (Ipv4Addr::LOCALHOST, port).into(),
            _held: held,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_reserved_port_refuses_until_a_server_listens_and_is_never_given_twice() {
        let rows: Vec<_> = (0..100).map(|_| Port::reserve_row(4).unwrap()).collect();
        let distinct: HashSet<_> = rows.iter().flatten().map(|port| port.address).collect();
        assert_eq!(distinct.len(), 400);
        let address = rows[0][3].address;
        assert_eq!(address.port(), rows[0][0].address.port() + 3);
        for _restart in 0..2 {
            assert!(TcpStream::connect(address).is_err());
            let _server = TcpListener::bind(address).unwrap();
            TcpStream::connect(address).unwrap();
            assert!(Port::reserve_at(address.port()).is_err());
        }
    }
}
