//! One pod's server: where it listens, and how it is started, probed and hooked.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;

use crate::fleet::process::{Launcher, Process};
use crate::fleet::root_cause;
use crate::scenario::{Hook, Probe, Secrets, Text};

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

/// What a probe found.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Yes,
    No(String),
    /// Nothing came within the probe's timeout.
    Silence,
}

pub struct Container {
    pub port: Port,
    pub command: Vec<Text>,
    pub env: Vec<(String, String)>,
    pub inherit_env: bool,
    pub log: PathBuf,
    pub launcher: Launcher,
    pub http: reqwest::Client,
}

impl Container {
    /// A client that asks as a kubelet does: directly, on a new connection each time.
    pub fn http_client() -> reqwest::Result<reqwest::Client> {
        reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .pool_max_idle_per_host(0)
            .redirect(reqwest::redirect::Policy::none())
            .build()
    }

    pub async fn start(&self) -> Process {
        self.spawn(&self.command, Some(self.log.clone())).await
    }

    async fn spawn(&self, command: &[Text], log: Option<PathBuf>) -> Process {
        let command = command.iter().map(|word| expand(&word.0, &self.env));
        let mut job = self.launcher.job(command.collect(), &self.env);
        // A probe runs every second, and the secrets may be the accounts of every player.
        if log.is_none() {
            job.secrets = Secrets::default();
        }
        (job.inherit_env, job.log) = (self.inherit_env, log);
        self.launcher.spawn(&job).await
    }

    async fn exec(&self, command: &[Text], log: Option<PathBuf>) -> Result<(), String> {
        let process = self.spawn(command, log).await;
        let mut exit = process.ended().await;
        for line in &mut exit.tail {
            *line = self.launcher.secrets.scrub_cut(line);
        }
        exit.failure().map_or(Ok(()), Err)
    }

    async fn get(&self, path: &str) -> Result<reqwest::Response, String> {
        let path = path.trim_start_matches('/');
        let request = self
            .http
            .get(format!("http://{}/{path}", self.port.address));
        (request.send().await).map_err(|error| format!("GET /{path}: {}", root_cause(&error)))
    }

    pub async fn ask(&self, probe: &Probe, default_path: &str) -> Answer {
        let asking = async {
            if let Some(command) = &probe.exec {
                return self.exec(command, None).await;
            }
            if probe.tcp {
                let connected = TcpStream::connect(self.port.address).await;
                return connected.map(drop).map_err(|error| error.to_string());
            }
            let path = probe.path.as_deref().unwrap_or(default_path);
            match self.get(path).await?.status().as_u16() {
                200..400 => Ok(()),
                status => Err(format!("GET {path} answered {status}")),
            }
        };
        match tokio::time::timeout(probe.timeout.0, asking).await {
            Ok(Ok(())) => Answer::Yes,
            Ok(Err(why)) => Answer::No(why),
            Err(_) => Answer::Silence,
        }
    }

    /// Runs a preStop hook, which has no timeout of its own.
    pub async fn run_hook(&self, hook: &Hook) -> Result<(), String> {
        match hook {
            Hook::Exec(command) => {
                let log = self.log.with_extension("hook.log");
                self.exec(command, Some(log)).await
            }
            // The kubelet does not wait for the body.
            Hook::HttpGet(path) => self.get(path).await.map(drop),
            Hook::Sleep(span) => {
                tokio::time::sleep(span.0).await;
                Ok(())
            }
        }
    }
}

/// Replaces each `$(NAME)` that `env` defines, as Kubernetes does in a container's command.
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
