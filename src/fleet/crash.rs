//! Kills a container's processes with no notice, from an ephemeral container that shares them.
//!
//! The Kubernetes API cannot: every delete sends SIGTERM first. Nor is SIGKILL enough, as a
//! container's PID 1 ignores it from within its own namespace. It cannot ignore the SIGKILL that
//! the kernel sends for going over a limit on CPU time, which takes no privilege to lower.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

/// Comes before `UID:GID`, in the error that says whom to run as.
pub const RUNS_AS: &str = "the container runs as ";

/// Kills the processes of the container with this id, and no others.
pub fn crash(container: &str) -> io::Result<()> {
    let folders = fs::read_dir("/proc")?.flatten();
    let processes = folders.filter_map(|folder| {
        let pid = Pid::from_raw(folder.file_name().to_str()?.parse().ok()?)?;
        let groups = fs::read_to_string(folder.path().join("cgroup")).ok()?;
        is_within(&groups, container).then_some((pid, folder.metadata().ok()?))
    });
    let processes = Vec::from_iter(processes);
    let Some((first, owner)) = processes.first() else {
        return Err(io::Error::other("no process of the container is in sight"));
    };
    if crate::os::allow_no_cpu(*first) == Err(Errno::PERM) {
        let (user, group) = (owner.uid(), owner.gid());
        return Err(io::Error::other(format!("{RUNS_AS}{user}:{group}")));
    }
    for (pid, _) in &processes {
        // The rest end with the first, so one that is out of our reach does no harm.
        let _ = kill_process(*pid, Signal::KILL);
    }
    Ok(())
}

/// Every runtime names a container's control group by its whole id.
fn is_within(groups: &str, container: &str) -> bool {
    let mut words = groups.split(|c: char| !c.is_ascii_hexdigit());
    container.len() == 64 && words.any(|word| word == container)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_id_names_a_container() {
        let id = "0123abcd".repeat(8);
        for groups in [
            format!("4:memory:/kubepods/besteffort/pod1/{id}\n"),
            format!("0::/../cri-containerd-{id}.scope\n"),
        ] {
            assert!(is_within(&groups, &id));
            for other in ["", "0", &id[..12], &"f".repeat(64)] {
                assert!(!is_within(&groups, other), "{other:?}");
            }
        }
    }
}
