//! A TCP load balancer over the servers that have entered their ports in a folder.

use std::collections::BTreeSet;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{copy, copy_bidirectional, sink};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::mock::Mock;
use crate::simulated_tiers::tier::{Fault, Tier};

struct Proxy {
    tier: Tier,
    registry: PathBuf,
    connections: AtomicUsize,
    /// The port to which affinity holds the players.
    favourite: AtomicUsize,
}

/// It runs until it is dropped.
pub fn start(tier: &Tier, registry: &Path) -> Mock {
    let proxy = Arc::new(Proxy {
        tier: tier.clone(),
        registry: registry.into(),
        connections: AtomicUsize::new(0),
        favourite: AtomicUsize::new(0),
    });
    Mock::tcp(move |player| proxy.clone().relay(player))
}

impl Proxy {
    fn choose(&self) -> Option<usize> {
        let entries = std::fs::read_dir(&self.registry).ok()?.flatten();
        let port = |entry: std::fs::DirEntry| entry.file_name().to_str()?.parse().ok();
        let ports: BTreeSet<usize> = entries.filter_map(port).collect();
        let favourite = self.favourite.load(Ordering::Relaxed);
        if self.tier.affinity && ports.contains(&favourite) {
            return Some(favourite);
        }
        let room = self.connections.fetch_add(1, Ordering::Relaxed) / self.tier.seats;
        let port = *ports.iter().nth(room.checked_rem(ports.len())?)?;
        self.favourite.store(port, Ordering::Relaxed);
        Some(port)
    }

    async fn relay(self: Arc<Self>, mut player: TcpStream) -> Option<()> {
        let port = self.choose()?;
        let entry = self.registry.join(port.to_string());
        let Ok(mut server) = TcpStream::connect(("127.0.0.1", port as u16)).await else {
            return std::fs::remove_file(entry).ok();
        };
        server.set_nodelay(true).ok()?;
        if self.tier.fault == Some(Fault::SilentDeath) {
            let ((mut inputs, mut to_player), (mut answers, mut to_server)) =
                (player.split(), server.split());
            tokio::select! {
                _ = copy(&mut inputs, &mut to_server) => {}
                _ = copy(&mut answers, &mut to_player) => {}
            }
            return copy(&mut inputs, &mut sink()).await.ok().map(drop);
        }
        tokio::select! {
            _ = copy_bidirectional(&mut player, &mut server) => None,
            () = self.cut_off(&entry) => None,
        }
    }

    /// Returns when a faulty proxy drops the connections of a server that has left the folder.
    async fn cut_off(&self, entry: &Path) {
        if self.tier.fault != Some(Fault::ProxyCut) {
            return pending().await;
        }
        while entry.exists() {
            sleep(Duration::from_millis(50)).await;
        }
        sleep(Duration::from_secs_f64(self.tier.limit)).await;
    }
}
