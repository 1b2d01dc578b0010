//! The session server, the matchmaker and the hook, as processes on real sockets.
//! This file starts them and plays their clients.

mod faults;
mod matchmaking;
mod sessions;

use std::net::SocketAddr;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

/// A match that no test waits out.
const LONG: u32 = 600_000;
const SHORT: u32 = 300;

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(Duration::from_secs(60), future).await;
    outcome.expect("it never happened")
}

fn drainproof(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_drainproof"));
    command.args(args).env_clear().kill_on_drop(true);
    command
}

pub struct Process {
    child: Child,
    pub address: SocketAddr,
    log: watch::Receiver<Vec<Value>>,
}

impl Process {
    pub async fn start(subcommand: &str, env: &[(&str, &str)]) -> Self {
        let mut command = drainproof(&[subcommand]);
        command.env("PORT", "0").envs(env.iter().copied());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let first = soon(lines.next_line()).await.unwrap().unwrap();
        let first: Value = serde_json::from_str(&first).unwrap();
        let (writer, log) = watch::channel(Vec::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                writer.send_modify(|log| log.push(serde_json::from_str(&line).unwrap()));
            }
        });
        let address = first["address"].as_str().unwrap().parse().unwrap();
        Self {
            child,
            address,
            log,
        }
    }

    /// A session server, once it has registered with this matchmaker.
    async fn pod(&self, env: &[(&str, &str)]) -> Self {
        let url = format!("ws://{}", self.address);
        let mut pod = Self::start("serve", &[&[("MATCHMAKER_URL", &*url)], env].concat()).await;
        pod.logged("registered").await;
        pod
    }

    pub async fn logged(&mut self, event: &str) -> Value {
        let find = |log: &Vec<Value>| log.iter().find(|line| line["event"] == event).cloned();
        let log = soon(self.log.wait_for(|log| find(log).is_some())).await;
        find(&log.expect(event)).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.id().unwrap() as i32).unwrap();
        kill_process(pid, signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        soon(self.child.wait()).await.unwrap()
    }

    async fn http(&self, request: &str, headers: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        let request = format!("{request} HTTP/1.0\r\n{headers}\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        soon(stream.read_to_string(&mut response)).await.unwrap();
        (response[9..12].parse().unwrap(), response)
    }

    pub async fn status(&self, path: &str) -> u16 {
        self.http(&format!("GET {path}"), "").await.0
    }

    async fn gauge_reaches(&self, name: &str, value: u32) {
        let line = format!("\n{name} {value}\n");
        soon(async {
            while !self.http("GET /metrics", "").await.1.contains(&line) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        })
        .await;
    }

    fn hook(&self) -> Command {
        let mut hook = drainproof(&["drain", "--stop-accepting", "--wait-for-empty"]);
        hook.env("PORT", self.address.port().to_string());
        hook
    }

    async fn ask(&self, request: Value) -> Client {
        Client::open(&format!("ws://{}/queue", self.address), request).await
    }

    async fn queue(&self, request: Value) -> Client {
        let mut client = self.ask(request).await;
        assert_eq!(client.next().await["type"], "queued");
        client
    }

    /// The three assignments of one match.
    async fn formed(&self, length_ms: u32) -> Vec<Value> {
        let player = async |_| self.queue(request(3, length_ms)).await.next().await;
        join_all((0..3).map(player)).await
    }
}

fn request(seats: u16, length_ms: u32) -> Value {
    json!({
        "type": "queue", "player": "p", "region": "local", "latency_ms": 20, "rating": 1500,
        "mode": {"seats": seats, "length_ms": length_ms, "input_millihz": 40_000},
    })
}

pub struct Client(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Client {
    pub async fn open(url: &str, first: Value) -> Self {
        let mut client = Self(soon(connect_async(url)).await.unwrap().0);
        client.send(first).await;
        client
    }

    async fn join(assignment: &Value) -> Self {
        let join = json!({"type": "join", "ticket": assignment["ticket"]});
        Self::open(assignment["url"].as_str().unwrap(), join).await
    }

    async fn send(&mut self, frame: Value) {
        self.0.send(Message::text(frame.to_string())).await.unwrap();
    }

    /// The next frame. The end of the socket is given as its close code, 1006 if there was none.
    pub async fn next(&mut self) -> Value {
        match soon(self.0.next()).await {
            Some(Ok(Message::Text(text))) => serde_json::from_str(&text).unwrap(),
            Some(Ok(Message::Close(Some(frame)))) => json!(u16::from(frame.code)),
            _ => json!(1006),
        }
    }

    async fn next_but_states(&mut self) -> Value {
        loop {
            let frame = self.next().await;
            if frame["type"] != "state" {
                return frame;
            }
        }
    }

    /// Reads to the end: whether a result came, and the close code.
    pub async fn outcome(mut self) -> (bool, u64) {
        let mut result = false;
        loop {
            let frame = self.next().await;
            result |= frame["type"] == "result";
            if let Some(code) = frame.as_u64() {
                return (result, code);
            }
        }
    }
}

async fn tier(env: &[(&str, &str)]) -> (Process, Process) {
    let matchmaker = Process::start("matchmaker", &[]).await;
    let pod = matchmaker.pod(env).await;
    (matchmaker, pod)
}

async fn started(assignments: &[Value]) -> Vec<Client> {
    let mut clients = join_all(assignments.iter().map(Client::join)).await;
    for client in &mut clients {
        assert_eq!(client.next().await["type"], "start");
    }
    clients
}

async fn outcomes(clients: Vec<Client>) -> Vec<(bool, u64)> {
    join_all(clients.into_iter().map(Client::outcome)).await
}
