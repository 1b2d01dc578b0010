//! Ports that stay ours while a server starts, restarts or lies dead.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// How often a row of ports is looked for. A try fails only if a neighbour is taken.
const TRIES: usize = 200;

/// The socket is bound and never listens. Linux then gives the port to no one who asks for any free
/// one, and to no outgoing connection, yet lets a server that sets `SO_REUSEADDR` listen on it.
pub struct Port {
    pub address: SocketAddr,
    _held: Socket,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        Self::bind(0, false)
    }

    /// Fails if a program listens there.
    pub fn reserve_at(number: u16) -> io::Result<Self> {
        // Connections of an earlier run may linger on it.
        Self::bind(number, true)
    }

    /// Consecutive ports, since some servers work one out from another.
    pub fn reserve_row(count: usize) -> io::Result<Vec<Self>> {
        let row = || {
            let first = Self::reserve()?;
            let numbers = first.address.port()..=u16::MAX;
            let rest = numbers.take(count).skip(1).map(|n| Self::bind(n, false));
            let row: io::Result<Vec<_>> = [Ok(first)].into_iter().chain(rest).collect();
            row
        };
        for _ in 0..TRIES {
            match row() {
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
