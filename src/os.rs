//! All that differs between systems. Off Linux, what only Linux can do is left undone.

use rustix::process::{Resource, getrlimit, setrlimit};

pub use this::*;

/// Raises the limit on open files as far as it goes, and gives the limit that then holds.
pub fn most_open_files() -> u64 {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

#[cfg(target_os = "linux")]
mod this {
    use std::io;
    use std::net::Ipv4Addr;
    use std::os::fd::AsRawFd;

    use rustix::process::{self, Signal};
    use tokio::net::TcpSocket;

    /// From Linux 6.3.
    const IP_LOCAL_PORT_RANGE: libc::c_int = 51;

    /// Lets `connect` choose from every local port. By default it tries the even ones first, and
    /// slows 25-fold once those are taken.
    pub fn use_every_port(socket: &TcpSocket) {
        // The system narrows this to its own range.
        tune(socket, IP_LOCAL_PORT_RANGE, 0xffff_0001);
    }

    /// Dials from another loopback address, and so from another set of ports.
    pub fn dial_from(socket: &TcpSocket, source: Ipv4Addr) -> io::Result<()> {
        tune(socket, libc::IP_BIND_ADDRESS_NO_PORT, 1);
        socket.bind((source, 0).into())
    }

    /// Sets an IP option that only makes dialling faster, so a kernel that lacks it is no error.
    fn tune(socket: &TcpSocket, option: libc::c_int, value: u32) {
        let (pointer, size) = ((&raw const value).cast(), size_of::<u32>() as _);
        // SAFETY: the descriptor is open, and `pointer` is valid for `size` bytes during the call.
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, option, pointer, size) };
    }

    /// Has this process killed when its parent ends, even if it is stopped at the time.
    pub fn die_with_parent() -> io::Result<()> {
        Ok(process::set_parent_process_death_signal(Some(
            Signal::KILL,
        ))?)
    }

    /// Makes this process the parent of any descendant whose own parent ends.
    pub fn adopt_orphans() -> io::Result<()> {
        Ok(process::set_child_subreaper(Some(process::getpid()))?)
    }
}

#[cfg(not(target_os = "linux"))]
mod this {
    use std::io;
    use std::net::Ipv4Addr;

    use tokio::net::TcpSocket;

    pub fn use_every_port(_: &TcpSocket) {}

    /// Loopback has one address here.
    pub fn dial_from(_: &TcpSocket, _: Ipv4Addr) -> io::Result<()> {
        Ok(())
    }

    /// A worker still ends when its pipes close.
    pub fn die_with_parent() -> io::Result<()> {
        Ok(())
    }

    pub fn adopt_orphans() -> io::Result<()> {
        Ok(())
    }
}
