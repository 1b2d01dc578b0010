//! One pod's server: where it listens, and how it is started, probed and hooked.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;

use super::http;
use crate::fleet::process::{Launcher, Process};
use crate::scenario::{Hook, Probe, Secrets};

/// A port that stays ours while a server starts, restarts or lies dead.
///
/// The socket is bound and never listens. Linux then gives the port to no one who asks for any free
/// one, and to no outgoing connection, yet lets a server that sets `SO_REUSEADDR` listen on it.
pub struct Port {
    pub address: SocketAddr,
    _held: Socket,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        let held = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        held.set_reuse_address(true)?;
        held.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into())?;
        let bound = held.local_addr()?.as_socket();
        let port = bound.ok_or(io::ErrorKind::AddrNotAvailable)?.port();
        Ok(Self {
            address: (Ipv4Addr::LOCALHOST, port).into(),
            _held: held,
        })
    }
}

/// Why a hook or a probe failed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The exit code and the last output.
    #[error("{0}")]
    Exited(String),
    #[error(transparent)]
    Http(#[from] http::Error),
    #[error(transparent)]
    Tcp(#[from] io::Error),
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
}

pub struct Container {
    pub port: Port,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub inherit_env: bool,
    pub log: PathBuf,
    pub launcher: Launcher,
    pub http: reqwest::Client,
}

impl Container {
    pub async fn start(&self) -> Process {
        self.spawn(self.expand(&self.command), Some(self.log.clone()))
            .await
    }

    fn expand(&self, command: &[impl AsRef<str>]) -> Vec<String> {
        let words = command.iter().map(|word| expand(word.as_ref(), &self.env));
        words.collect()
    }

    async fn spawn(&self, command: Vec<String>, log: Option<PathBuf>) -> Process {
        let mut job = self.launcher.job(command, &self.env);
        // A probe runs every second, and the secrets may be the accounts of every player.
        if log.is_none() {
            job.secrets = Secrets::default();
        }
        (job.inherit_env, job.log) = (self.inherit_env, log);
        self.launcher.spawn(&job).await
    }

    async fn exec(&self, command: Vec<String>, log: Option<PathBuf>) -> Result<(), Failure> {
        let process = self.spawn(command, log).await;
        let mut exit = process.ended().await;
        for line in &mut exit.tail {
            *line = self.launcher.secrets.scrub_cut(line);
        }
        exit.failure()
            .map_or(Ok(()), |how| Err(Failure::Exited(how)))
    }

    pub async fn ask(&self, probe: &Probe, default_path: &str) -> Result<(), Failure> {
        let asking = async {
            if let Some(command) = &probe.exec {
                return self.exec(self.expand(command), None).await;
            }
            if probe.tcp {
                TcpStream::connect(self.port.address).await?;
                return Ok(());
            }
            let get = probe.request(default_path);
            Ok(http::probe(&self.http, self.port.address, &get).await?)
        };
        let answer = tokio::time::timeout(probe.timeout.0, asking).await;
        answer.unwrap_or(Err(Failure::TimedOut(probe.timeout.0)))
    }

    /// Runs a preStop hook, which has no timeout of its own.
    pub async fn run_hook(&self, hook: &Hook) -> Result<(), Failure> {
        match hook {
            // A kubelet replaces no `$(NAME)` here.
            Hook::Exec(command) if hook.sleep().is_none() => {
                let command = command.iter().map(|word| word.0.clone()).collect();
                let log = self.log.with_extension("hook.log");
                self.exec(command, Some(log)).await
            }
            Hook::HttpGet(get) => Ok(http::hook(&self.http, self.port.address, get).await?),
            Hook::Exec(_) | Hook::Sleep(_) => {
                tokio::time::sleep(hook.sleep().unwrap_or_default()).await;
                Ok(())
            }
        }
    }
}

/// Replaces each `$(NAME)` that `env` defines, as Kubernetes does in the command of a container or
/// a probe.
fn expand(word: &str, env: &[(String, String)]) -> String {
    let mut pieces = word.split("$(");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let defined = piece.split_once(')').and_then(|(name, rest)| {
            let (_, value) = env.iter().rfind(|(key, _)| key == name)?;
            Some([value, rest])
        });
        expanded.extend(defined.unwrap_or(["$(", piece]));
    }
    expanded
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_defined_names_are_expanded() {
        let env = [
            ("PORT".into(), "1".into()),
            ("PORT".into(), "$(PORT)".into()),
        ];
        assert_eq!(expand("-p$(PORT)/", &env[..1]), "-p1/");
        assert_eq!(expand("$(PORT) $(date) $(", &env), "$(PORT) $(date) $(");
    }

    #[test]
    fn a_reserved_port_refuses_until_a_server_listens_and_is_never_given_twice() {
        let ports: Vec<_> = (0..400).map(|_| Port::reserve().unwrap()).collect();
        let distinct: std::collections::HashSet<_> = ports.iter().map(|p| p.address).collect();
        assert_eq!(distinct.len(), ports.len());
        let address = ports[0].address;
        for _restart in 0..2 {
            assert!(TcpStream::connect(address).is_err());
            let _server = TcpListener::bind(address).unwrap();
            TcpStream::connect(address).unwrap();
        }
    }
}
