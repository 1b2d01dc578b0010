//! What `/proc` shows of the pods: their CPU and memory, their connections, and what wraps them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::sleep;

use super::{Cluster, Runtime};
use crate::fleet::procfs::{self, Connections, Tree};
use crate::history::{PodEvent, Time};
use crate::manifest::workload::SCRIPT_RUNNERS;
use crate::scenario::Protocol;

const USAGE_PERIOD: Duration = Duration::from_secs(1);
/// CPU time comes in ticks of 10 ms, too coarse for a shorter stretch than this.
const SHORTEST_STRETCH: Duration = Duration::from_millis(200);
const CONNECTIONS_PERIOD: Duration = Duration::from_millis(100);
/// Reading a large table of connections may take one part in so many of a core.
const CONNECTIONS_SHARE: u32 = 20;
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "zsh", "ksh"];

/// The connections to one pod's port.
#[derive(Default)]
pub struct Peers {
    seen: HashSet<String>,
    /// How many were in the last two samples, which a probe's never is.
    pub lasting: u64,
    /// While a hook runs, any new connection may be its own.
    pub hook_is_running: bool,
}

impl Peers {
    /// Says whether the count has changed.
    fn sample(&mut self, mut peers: HashSet<String>) -> bool {
        if self.hook_is_running {
            peers.retain(|peer| self.seen.contains(peer));
        }
        let lasting = peers.intersection(&self.seen).count() as u64;
        self.seen = peers;
        std::mem::replace(&mut self.lasting, lasting) != lasting
    }
}

impl Cluster {
    /// Records what each running pod uses, until the fleet stops.
    pub async fn watch_usage(self: Arc<Self>) {
        while let Ok(tree) = spawn_blocking(Tree::read).await {
            let now = self.now();
            self.change(|state| {
                for (&id, runtime) in &mut state.runtimes {
                    if let Some(usage) = runtime.measure(&tree, now) {
                        self.record(id, usage);
                    }
                }
            });
            sleep(USAGE_PERIOD).await;
        }
    }

    pub async fn connections(&self) -> Result<Connections, JoinError> {
        let udp = self.spec.protocol == Protocol::Udp;
        spawn_blocking(move || Connections::read(udp)).await
    }

    /// Counts each pod's connections, and records each change once the pod is told to stop.
    pub async fn watch_connections(self: Arc<Self>) {
        let udp = self.spec.protocol == Protocol::Udp;
        loop {
            // By CPU time: on a busy machine a read waits long, and the counts would go stale.
            let read = move || {
                let began = thread_cpu_time();
                (Connections::read(udp), thread_cpu_time() - began)
            };
            let Ok((mut connections, cost)) = spawn_blocking(read).await else {
                return;
            };
            self.change(|state| {
                for (&id, runtime) in &mut state.runtimes {
                    let changed = runtime
                        .peers
                        .sample(connections.take(runtime.address.port()));
                    if changed && runtime.stop.borrow().is_some() {
                        self.record(id, PodEvent::Connections(runtime.peers.lasting));
                    }
                }
            });
            sleep(CONNECTIONS_PERIOD.max(cost * CONNECTIONS_SHARE)).await;
        }
    }
}

impl Runtime {
    /// What it has used since the last call.
    fn measure(&mut self, tree: &Tree, at: Time) -> Option<PodEvent> {
        let family = tree.descendants(self.supervisor?);
        let main = family.first()?.pid;
        let has_child = !tree.children(main).is_empty();
        self.wrapper = has_child
            .then(|| wrapper(&procfs::command_line(main)))
            .flatten();

        let (since, before) = self.cpu_used;
        let stretch = Some(at.since(since)).filter(|&stretch| stretch >= SHORTEST_STRETCH)?;
        let used: Duration = family.iter().map(|process| process.cpu).sum();
        self.cpu_used = (at, used);
        self.cpu_cores = used.saturating_sub(before).div_duration_f64(stretch);
        Some(PodEvent::Usage {
            cpu_cores: (self.cpu_cores * 1000.0).round() / 1000.0,
            memory_bytes: family.iter().map(|process| process.resident_bytes).sum(),
        })
    }
}

fn thread_cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}

/// The shell or script runner that a command line starts, which may not pass SIGTERM on.
fn wrapper(command_line: &str) -> Option<&'static str> {
    let mut programs = command_line.split(['\0', ' ']).map(|word| {
        let file = word.rsplit('/').next().unwrap_or(word);
        file.split('.').next().unwrap_or(file)
    });
    let program = match programs.next()? {
        "node" | "busybox" => programs.next()?.trim_end_matches("-cli"),
        program => program,
    };
    SHELLS
        .into_iter()
        .chain(SCRIPT_RUNNERS)
        .find(|&name| name == program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapper_is_known_by_its_command_line() {
        for (line, name) in [
            ("/bin/bash\0./start.sh\0", Some("bash")),
            ("npm start\0\0", Some("npm")),
            ("node\0/opt/yarn/bin/yarn.js\0start\0", Some("yarn")),
            ("node\0server.js\0", None),
            ("tini\0--\0sh\0", None),
            ("", None),
        ] {
            assert_eq!(wrapper(line), name, "{line:?}");
        }
    }

    #[test]
    fn neither_a_probe_nor_a_hook_counts_as_a_connection() {
        let mut peers = Peers::default();
        let mut count = |hook_is_running, seen: &[&str]| {
            peers.hook_is_running = hook_is_running;
            peers.sample(seen.iter().map(ToString::to_string).collect());
            peers.lasting
        };
        assert_eq!(count(false, &["player", "probe"]), 0);
        assert_eq!(count(false, &["player", "next probe"]), 1);
        assert_eq!(count(true, &["player", "hook"]), 1);
        assert_eq!(count(true, &["player", "hook"]), 1);
        assert_eq!(count(true, &["hook"]), 0);
    }
}
