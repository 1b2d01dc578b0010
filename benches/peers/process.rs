//! A tool's processes, as the system accounts for them.

use std::fs::{read_dir, read_to_string};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// Keeps the calling thread, and all that it starts, on one core.
pub fn pin(core: usize) -> io::Result<()> {
    // SAFETY: zeros are an empty set, and the size that is passed is the set's own.
    let failed = unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(core, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    (failed == 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

/// A process and its descendants, which are killed when this is dropped.
pub struct Tree(pub Child);

impl Tree {
    pub fn spawn(mut command: Command, core: usize) -> io::Result<Self> {
        // SAFETY: `pin` makes one system call and allocates nothing.
        unsafe { command.pre_exec(move || pin(core)) };
        command.spawn().map(Self)
    }

    fn pids(&self) -> Vec<i32> {
        let entries = read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let parents: Vec<(i32, _)> = pids.map(|pid| (pid, status(pid, "PPid:"))).collect();
        let (mut tree, mut done) = (vec![self.0.id() as i32], 0);
        while let Some(&parent) = tree.get(done) {
            let children = parents.iter().filter(|(_, of)| *of == Some(parent as u64));
            tree.extend(children.map(|(pid, _)| *pid));
            done += 1;
        }
        tree
    }

    /// A reader of the user and system time that the processes alive now have used.
    pub fn cpu(&self) -> impl Fn() -> Duration + use<> {
        let pids = self.pids();
        move || pids.iter().map(|pid| cpu_time(*pid)).sum()
    }

    /// Resident memory that no file backs. The system's socket buffers are not in it.
    pub fn memory_bytes(&self) -> u64 {
        let kibibytes = self
            .pids()
            .into_iter()
            .filter_map(|pid| status(pid, "RssAnon:"));
        kibibytes.sum::<u64>() << 10
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            for pid in self.pids().into_iter().filter_map(Pid::from_raw) {
                let _ = kill_process(pid, Signal::KILL);
            }
            let _ = self.0.wait();
        }
    }
}

fn status(pid: i32, field: &str) -> Option<u64> {
    let text = read_to_string(format!("/proc/{pid}/status")).ok()?;
    text.split_once(field)?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

fn cpu_time(pid: i32) -> Duration {
    let mut clock = 0;
    // SAFETY: both calls write only to the locals that they are given, for which zeros are valid.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        if libc::clock_getcpuclockid(pid, &mut clock) == 0 {
            libc::clock_gettime(clock, &mut time);
        }
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
