//! All that differs between systems. Off Linux, what only Linux can do is left undone.

use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

use rustix::process::{Resource, getrlimit, setrlimit};

pub use platform::*;

/// Whether [`receive`] can say when bytes arrived.
pub const STAMPS_ARRIVALS: bool = cfg!(target_os = "linux");

/// Whether every address of 127.0.0.0/8 can be dialled from.
pub const HAS_LOOPBACK_RANGE: bool = cfg!(target_os = "linux");

/// Raises the limit on open files as far as it goes, and gives the limit that then holds.
pub fn most_open_files() -> u64 {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// A pseudo-terminal: the end to read, and the end that a program writes to.
pub fn terminal() -> std::io::Result<(OwnedFd, OwnedFd)> {
    // So wide that no logger wraps a line.
    let mut size = libc::winsize {
        ws_row: 50,
        ws_col: 4096,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let (mut ours, mut theirs) = (-1, -1);
    // SAFETY: the pointers are null or to locals, and on success both descriptors are new and ours.
    let ends = unsafe {
        if libc::openpty(
            &mut ours,
            &mut theirs,
            null_mut(),
            null_mut(),
            &raw mut size,
        ) != 0
        {
            return Err(std::io::Error::last_os_error());
        }
        (OwnedFd::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
    };
    for end in [&ends.0, &ends.1] {
        rustix::io::fcntl_setfd(end, rustix::io::FdFlags::CLOEXEC)?;
    }
    Ok(ends)
}

#[cfg(target_os = "linux")]
mod platform {
    use std::io;
    use std::net::Ipv4Addr;
    use std::os::fd::AsRawFd;
    use std::time::{Duration, SystemTime};

    use rustix::process::{self, Signal};
    use tokio::net::TcpSocket;

    /// From Linux 6.3.
    const IP_LOCAL_PORT_RANGE: libc::c_int = 51;

    /// Lets `connect` choose from every local port. By default it tries the even ones first, and
    /// slows 25-fold once those are taken.
    pub fn use_every_port(socket: &TcpSocket) {
        // The system narrows this to its own range.
        set_option(socket, libc::IPPROTO_IP, IP_LOCAL_PORT_RANGE, 0xffff_0001);
    }

    /// Dials from another loopback address, and so from another set of ports.
    pub fn dial_from(socket: &TcpSocket, source: Ipv4Addr) -> io::Result<()> {
        set_option(socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1);
        socket.bind((source, 0).into())
    }

    /// Asks the kernel to timestamp incoming bytes, for [`receive`].
    pub fn stamp_arrivals(socket: &impl AsRawFd) {
        set_option(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, 1);
    }

    /// Reads without waiting. Gives the count, and when the last of those bytes arrived.
    pub fn receive(
        stream: &impl AsRawFd,
        bytes: &mut [u8],
    ) -> io::Result<(usize, Option<SystemTime>)> {
        /// The one control message that a socket of ours can get.
        #[repr(C)]
        struct Stamp(libc::cmsghdr, libc::timespec);
        let mut part = io::IoSliceMut::new(bytes);
        // SAFETY: zeros are valid for these C structs, and `IoSliceMut` is laid out as an `iovec`.
        // The kernel writes only within the lengths given, to locals that outlive the call.
        let (count, Stamp(header, time)) = unsafe {
            let (mut stamp, mut message): (Stamp, libc::msghdr) = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = ((&raw mut part).cast(), 1);
            message.msg_control = (&raw mut stamp).cast();
            message.msg_controllen = size_of::<Stamp>() as _;
            (libc::recvmsg(stream.as_raw_fd(), &mut message, 0), stamp)
        };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        let since_epoch = Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
        let is_stamped = header.cmsg_type == libc::SCM_TIMESTAMPNS;
        Ok((
            count,
            SystemTime::UNIX_EPOCH
                .checked_add(since_epoch)
                .filter(|_| is_stamped),
        ))
    }

    /// Sets an option that the swarm can do without, so a kernel that lacks it is no error.
    fn set_option(socket: &impl AsRawFd, level: libc::c_int, option: libc::c_int, value: u32) {
        let (pointer, size) = ((&raw const value).cast(), size_of::<u32>() as _);
        // SAFETY: the descriptor is open, and `pointer` is valid for `size` bytes during the call.
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, pointer, size) };
    }

    /// Asks the kernel to kill this process when its parent ends, even if it is stopped at the time.
    pub fn die_with_parent() -> io::Result<()> {
        Ok(process::set_parent_process_death_signal(Some(
            Signal::KILL,
        ))?)
    }

    /// Has the kernel kill a process the next time that it is found running.
    pub fn allow_no_cpu(pid: process::Pid) -> rustix::io::Result<()> {
        let (current, maximum) = (Some(0), Some(0));
        let none = process::Rlimit { current, maximum };
        process::prlimit(Some(pid), process::Resource::Cpu, none).map(drop)
    }

    /// Makes this process the parent of any descendant whose own parent ends.
    pub fn adopt_orphans() -> io::Result<()> {
        Ok(process::set_child_subreaper(Some(process::getpid()))?)
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;
    use std::net::Ipv4Addr;
    use std::os::fd::AsFd;
    use std::time::SystemTime;

    use tokio::net::TcpSocket;

    pub fn use_every_port(_: &TcpSocket) {}

    pub fn stamp_arrivals(_: &impl AsFd) {}

    pub fn receive(
        stream: &impl AsFd,
        bytes: &mut [u8],
    ) -> io::Result<(usize, Option<SystemTime>)> {
        Ok((rustix::io::read(stream, bytes)?, None))
    }

    /// Loopback has one address here.
    pub fn dial_from(_: &TcpSocket, _: Ipv4Addr) -> io::Result<()> {
        Ok(())
    }

    /// A worker still ends when its pipes close.
    pub fn die_with_parent() -> io::Result<()> {
        Ok(())
    }

    pub fn allow_no_cpu(_: rustix::process::Pid) -> rustix::io::Result<()> {
        Ok(())
    }

    pub fn adopt_orphans() -> io::Result<()> {
        Ok(())
    }
}
