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

/// A process's arguments, with a NUL after each. Empty if it has ended.
pub fn command_line(pid: u32) -> String {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).into_owned()
}

/// The far ends of the established TCP connections, by local port.
pub struct Connections(HashMap<u16, HashSet<String>>);

impl Connections {
    pub fn read() -> Self {
        const ESTABLISHED: &str = "01";
        let connection = |row: &str| {
            let mut columns = row.split_whitespace().skip(1);
            let (local, peer, state) = (columns.next()?, columns.next()?, columns.next()?);
            let port = u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?;
            (state == ESTABLISHED).then(|| (port, peer.to_owned()))
        };
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
        let rows = tables.iter().flatten().flat_map(|table| table.lines());
        let mut peers = HashMap::<_, HashSet<_>>::new();
        for (port, peer) in rows.filter_map(connection) {
            peers.entry(port).or_default().insert(peer);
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
    fn this_process_is_under_its_parent() {
        let family = Tree::read().descendants(std::os::unix::process::parent_id());
        let own = family.iter().find(|entry| entry.pid == std::process::id());
        assert!(own.unwrap().resident_bytes > 0);
    }
}
