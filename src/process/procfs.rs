//! The process tree and the open connections, as `/proc` shows them at one moment.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub pid: u32,
    /// Used by the process and by the children that it has reaped.
    pub cpu: Duration,
    pub resident_bytes: u64,
}

/// Every process, by its parent.
pub struct Tree(HashMap<u32, Vec<Entry>>);

impl Tree {
    pub fn read() -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        let folders = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let processes = folders.filter_map(|folder| {
            let pid = folder.file_name().to_str()?.parse().ok()?;
            let stat = std::fs::read(folder.path().join("stat")).ok()?;
            parse(pid, &String::from_utf8_lossy(&stat))
        });
        for (parent, entry) in processes {
            children.entry(parent).or_default().push(entry);
        }
        Self(children)
    }

    pub fn children(&self, pid: u32) -> &[Entry] {
        self.0.get(&pid).map_or(&[], Vec::as_slice)
    }

    /// Parents come before their children.
    pub fn descendants(&self, pid: u32) -> Vec<Entry> {
        let mut found = self.children(pid).to_vec();
        let mut next = 0;
        while let Some(&entry) = found.get(next) {
            found.extend(self.children(entry.pid));
            next += 1;
        }
        found
    }
}

/// How a process and its descendants are faring.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vitals {
    /// The memory that another such family would need again.
    pub private_bytes: u64,
    /// The longest that any of their main threads has waited for a core, in all.
    pub waited: Duration,
    /// Whether a signal has stopped any of them.
    pub stopped: bool,
}

impl Vitals {
    /// Reads only this family's files, so it costs the same however many others there are.
    pub fn of_family(pid: u32) -> Self {
        let (mut vitals, mut family) = (Self::default(), vec![pid]);
        while let Some(pid) = family.pop() {
            let read = |name: &str| {
                let bytes = std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
                String::from_utf8_lossy(&bytes).into_owned()
            };
            let status = read("status");
            let field = |name| status.split_once(name)?.1.split_whitespace().next();
            let number = |text: Option<&str>| text.and_then(|it| it.parse().ok()).unwrap_or(0u64);
            vitals.private_bytes += number(field("\nRssAnon:")) << 10;
            vitals.stopped |= field("\nState:") == Some("T");
            let waited_ns = number(read("schedstat").split_whitespace().nth(1));
            vitals.waited = vitals.waited.max(Duration::from_nanos(waited_ns));
            let children = read(&format!("task/{pid}/children"));
            family.extend(children.split_whitespace().flat_map(str::parse::<u32>));
        }
        vitals
    }
}

/// A process's arguments, with a NUL after each. Empty if it has ended.
pub fn command_line(pid: u32) -> String {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).into_owned()
}

/// Whether any socket is bound to this UDP port.
pub fn is_udp_bound(port: u16) -> bool {
    sockets("udp")
        .iter()
        .any(|it| port_of(&it.local) == Some(port))
}

struct Socket {
    local: String,
    peer: String,
    is_connected: bool,
}

/// The sockets of `tcp` or `udp`, in both families.
fn sockets(protocol: &str) -> Vec<Socket> {
    const ESTABLISHED: &str = "01";
    let socket = |row: &str| {
        let mut columns = row.split_whitespace().skip(1);
        Some(Socket {
            local: columns.next()?.to_owned(),
            peer: columns.next()?.to_owned(),
            is_connected: columns.next()? == ESTABLISHED,
        })
    };
    let read = |family| std::fs::read_to_string(format!("/proc/net/{protocol}{family}"));
    let tables = ["", "6"].map(read);
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    rows.filter_map(socket).collect()
}

fn port_of(address: &str) -> Option<u16> {
    u16::from_str_radix(address.rsplit(':').next()?, 16).ok()
}

/// The clients that are connected to each port.
pub struct Connections(HashMap<u16, HashSet<String>>);

impl Connections {
    /// A UDP server has one socket for everyone, so there it is the clients' sockets that tell.
    pub fn read(udp: bool) -> Self {
        let mut peers = HashMap::<_, HashSet<_>>::new();
        for socket in sockets(if udp { "udp" } else { "tcp" }) {
            let (server, client) = if udp {
                (socket.peer, socket.local)
            } else {
                (socket.local, socket.peer)
            };
            if let Some(port) = port_of(&server).filter(|_| socket.is_connected) {
                peers.entry(port).or_default().insert(client);
            }
        }
        Self(peers)
    }

    pub fn take(&mut self, port: u16) -> HashSet<String> {
        self.0.remove(&port).unwrap_or_default()
    }
}

/// Reads a `stat` file into the parent's id and the entry. Fields are numbered as in proc(5).
fn parse(pid: u32, stat: &str) -> Option<(u32, Entry)> {
    // The second field is the program's name, which may hold spaces and brackets.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let ticks: u64 = (14..=17).map(field).sum::<Option<_>>()?;
    let entry = Entry {
        pid,
        cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
        resident_bytes: field(24)? * rustix::param::page_size() as u64,
    };
    Some((field(4)?.try_into().ok()?, entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let stat = "7 (a) S 9 (b) S 5 7 7 0 -1 0 0 0 0 0 100 50 30 20 20 0 1 0 1 4096 3 0";
        let (parent, entry) = parse(7, stat).unwrap();
        assert_eq!((parent, entry.cpu), (5, Duration::from_secs(2)));
        assert_eq!(parse(7, "7 (cut) S 5"), None);
    }

    #[test]
    fn a_udp_server_is_seen_by_its_port_and_its_players_by_their_sockets() {
        let [server, player] = [(); 2].map(|()| std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let address = server.local_addr().unwrap();
        player.connect(address).unwrap();
        assert!(is_udp_bound(address.port()) && !is_udp_bound(0));
        assert_eq!(Connections::read(true).take(address.port()).len(), 1);
    }

    #[test]
    fn this_process_is_under_its_parent() {
        let family = Tree::read().descendants(std::os::unix::process::parent_id());
        let own = family.iter().find(|entry| entry.pid == std::process::id());
        assert!(own.unwrap().resident_bytes > 0);
    }
}
