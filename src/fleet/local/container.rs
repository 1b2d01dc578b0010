//! One pod's server: where it listens, and how it is started, probed and hooked.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::net::TcpStream;

use super::http;
use super::port::Port;
use crate::fleet::process::{Launcher, Process, expand_all};
use crate::scenario::{Hook, Probe, Secrets};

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
    /// Its other ports, by their variables.
    pub more_ports: BTreeMap<String, Port>,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub inherit_env: bool,
    pub log: PathBuf,
    pub launcher: Launcher,
    pub http: reqwest::Client,
}

impl Container {
    pub async fn start(&self) -> Process {
        self.spawn(
            expand_all(&self.command, &self.env),
            &self.env,
            Some(self.log.clone()),
        )
        .await
    }

    /// Runs a command beside the server, with its variables and these.
    pub async fn run(
        &self,
        command: &[impl AsRef<str>],
        more: &[(String, String)],
    ) -> Result<(), Failure> {
        let env = [&self.env, more].concat();
        self.exec(expand_all(command, &env), &env, Some(self.hook_log()))
            .await
    }

    fn hook_log(&self) -> PathBuf {
        self.log.with_extension("hook.log")
    }

    fn address(&self, port: Option<&String>) -> SocketAddr {
        let named = port.and_then(|name| self.more_ports.get(name));
        named.unwrap_or(&self.port).address
    }

    async fn spawn(
        &self,
        command: Vec<String>,
        env: &[(String, String)],
        log: Option<PathBuf>,
    ) -> Process {
        let mut job = self.launcher.job(command, env);
        // A probe runs every second, and the secrets may be the accounts of every player.
        if log.is_none() {
            job.secrets = Secrets::default();
        }
        (job.inherit_env, job.log) = (self.inherit_env, log);
        self.launcher.spawn(&job).await
    }

    async fn exec(
        &self,
        command: Vec<String>,
        env: &[(String, String)],
        log: Option<PathBuf>,
    ) -> Result<(), Failure> {
        let process = self.spawn(command, env, log).await;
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
                return self
                    .exec(expand_all(command, &self.env), &self.env, None)
                    .await;
            }
            let address = self.address(probe.port.as_ref());
            if probe.tcp {
                TcpStream::connect(address).await?;
                return Ok(());
            }
            let get = probe.request(default_path);
            Ok(http::probe(&self.http, address, &get).await?)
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
                self.exec(command, &self.env, Some(self.hook_log())).await
            }
            Hook::HttpGet(get) => {
                Ok(http::hook(&self.http, self.address(get.port.as_ref()), get).await?)
            }
            Hook::Exec(_) | Hook::Sleep(_) => {
                tokio::time::sleep(hook.sleep().unwrap_or_default()).await;
                Ok(())
            }
        }
    }
}
