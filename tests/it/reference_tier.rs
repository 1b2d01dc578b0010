//! The session server, the matchmaker and the hook, as processes on real sockets.

use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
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

/// A pod with this fault that was sent SIGTERM during a match that has far to go.
async fn stopped_mid_match(fault: &str) -> (Process, Process, Vec<Client>) {
    let (matchmaker, pod) = tier(&[("FAULT", fault)]).await;
    let clients = started(&matchmaker.formed(LONG).await).await;
    pod.signal(Signal::TERM);
    (matchmaker, pod, clients)
}

#[tokio::test]
async fn the_only_player_who_drives_wins_the_race() {
    let (matchmaker, mut pod) = tier(&[("POD_NAME", "session-0")]).await;
    let seats = matchmaker.formed(SHORT).await;
    let mut driver = Client::join(&seats[2]).await;
    driver
        .send(json!({"type": "input", "seq": 7, "throttle": 80}))
        .await;
    assert_eq!(driver.next().await, json!({"type": "ack", "seq": 7}));
    pod.gauge_reaches("game_session_connections", 1).await;
    pod.gauge_reaches("game_session_matches", 1).await;

    let others = started(&seats[..2]).await;
    let start = driver.next().await;
    assert_eq!(start["pod"], "session-0");
    assert_eq!(start["match"], seats[0]["match"]);
    let result = driver.next_but_states().await;
    assert_eq!(result["winner"], start["seat"]);
    let positions = result["positions"].as_array().unwrap().iter();
    let metres: u64 = positions.filter_map(Value::as_u64).sum();
    assert!(
        (15..=22).contains(&metres),
        "72 m/s for 70-100% of 0.3 s: {result}"
    );
    assert_eq!(driver.outcome().await, (false, 1000));
    assert_eq!(outcomes(others).await, [(true, 1000); 2]);
    assert_eq!(pod.logged("match_finished").await["match"], start["match"]);
    pod.gauge_reaches("game_session_connections", 0).await;
}

#[tokio::test]
async fn sigterm_withdraws_the_pod_and_waits_for_a_match_that_nobody_has_joined() {
    let (matchmaker, mut pod) = tier(&[("TICKET_TTL", "10m")]).await;
    assert_eq!(pod.status("/ready").await, 200);
    let seats = matchmaker.formed(SHORT).await;
    pod.signal(Signal::TERM);
    pod.gauge_reaches("game_session_draining", 1).await;
    assert_eq!(pod.status("/ready").await, 503);
    assert_eq!(pod.status("/healthz").await, 200);

    let mut late = matchmaker.queue(request(1, SHORT)).await;
    let _next = matchmaker.pod(&[("POD_NAME", "next")]).await;
    assert_eq!(late.next().await["pod"], "next");
    assert_eq!(outcomes(started(&seats).await).await, [(true, 1000); 3]);
    assert!(pod.exit().await.success());
}

#[tokio::test]
async fn the_hook_returns_once_the_pod_is_empty_and_leaves_it_running() {
    let (matchmaker, mut pod) = tier(&[("TICKET_TTL", "10m")]).await;
    let seats = matchmaker.formed(SHORT).await;
    let mut hook = pod.hook().spawn().unwrap();
    matchmaker.gauge_reaches("matchmaker_pods", 0).await;
    let clients = started(&seats).await;
    assert!(hook.try_wait().unwrap().is_none());
    assert_eq!(outcomes(clients).await, [(true, 1000); 3]);
    assert!(soon(hook.wait()).await.unwrap().success());
    assert_eq!(pod.status("/healthz").await, 200);
    pod.signal(Signal::TERM);
    assert!(pod.exit().await.success());
}

#[tokio::test]
async fn a_drain_that_a_proxy_relays_is_refused() {
    let (_matchmaker, pod) = tier(&[]).await;
    let relayed = "X-Forwarded-For: 192.0.2.1\r\n";
    assert_eq!(
        pod.http("POST /drain?stop_accepting=true", relayed).await.0,
        403
    );
    assert_eq!(pod.status("/drain?stop_accepting=true").await, 405);
    assert_eq!(pod.status("/ready").await, 200);
}

#[tokio::test]
async fn a_ticket_opens_its_seat_once() {
    let (matchmaker, _pod) = tier(&[("TICKET_TTL", "10m")]).await;
    let mut seats = matchmaker.formed(LONG).await;
    let mut clients = started(&seats).await;
    assert_eq!(Client::join(&seats[0]).await.next().await, 4001);
    seats[0]["ticket"] = json!("made-up");
    assert_eq!(Client::join(&seats[0]).await.next().await, 4001);
    clients[0].send(json!({"type": "input"})).await;
    assert_eq!(clients[0].next_but_states().await, 1008);
}

#[tokio::test]
async fn tickets_expire_and_give_their_seats_back() {
    let (matchmaker, mut pod) = tier(&[("TICKET_TTL", "200ms"), ("CAPACITY", "3")]).await;
    let seats = matchmaker.formed(SHORT).await;
    assert_eq!(
        pod.logged("match_aborted").await["match"],
        seats[0]["match"]
    );
    assert_eq!(Client::join(&seats[0]).await.next().await, 4001);
    assert_ne!(
        matchmaker.formed(SHORT).await[0]["match"],
        seats[0]["match"]
    );
}

#[tokio::test]
async fn a_full_pod_stays_ready_and_players_wait_for_room() {
    let (matchmaker, pod) = tier(&[("CAPACITY", "3")]).await;
    let clients = started(&matchmaker.formed(LONG).await).await;
    let mut waiting = matchmaker.queue(request(1, SHORT)).await;
    let mut leaving = matchmaker.queue(request(1, SHORT)).await;
    assert_eq!(pod.status("/ready").await, 200);
    leaving.send(json!({"type": "cancel"})).await;
    assert_eq!(leaving.next().await["type"], "cancelled");
    matchmaker
        .gauge_reaches("matchmaker_queued_players", 1)
        .await;
    drop(clients);
    assert_eq!(waiting.next().await["type"], "assigned");
}

#[tokio::test]
async fn a_client_that_never_reads_holds_up_nobody() {
    let (matchmaker, _pod) = tier(&[]).await;
    let mut clients = started(&matchmaker.formed(LONG).await).await;
    let mut deaf = clients.pop().unwrap();
    let MaybeTlsStream::Plain(stream) = deaf.0.get_ref() else {
        panic!("not plain TCP");
    };
    let buffers = socket2::SockRef::from(stream);
    buffers.set_send_buffer_size(4096).unwrap();
    buffers.set_recv_buffer_size(4096).unwrap();
    // The server stops reading once its own writes block, and so in the end ours block too.
    let input = json!({"type": "input", "seq": u64::MAX, "throttle": 1}).to_string();
    let input = Message::text(input);
    let patience = Duration::from_millis(300);
    let mut sent = 0;
    while let Ok(written) = tokio::time::timeout(patience, deaf.0.send(input.clone())).await {
        written.unwrap();
        sent += 1;
        assert!(sent < 2_000_000, "the server buffers without bound");
    }
    clients[0]
        .send(json!({"type": "input", "seq": 1, "throttle": 100}))
        .await;
    assert_eq!(clients[0].next_but_states().await["seq"], 1);
    let moving = |car: &Value| car.as_u64() > Some(100);
    while !clients[1].next().await["positions"]
        .as_array()
        .unwrap()
        .iter()
        .any(moving)
    {}
}

#[tokio::test]
async fn matches_outlive_the_matchmaker_and_pods_register_with_the_next() {
    let (mut matchmaker, mut pod) = tier(&[("TICKET_TTL", "10m")]).await;
    let seats = matchmaker.formed(SHORT).await;
    let mut waiting = matchmaker.queue(request(2, SHORT)).await;
    // Holds the port, so that no other test takes it between the two matchmakers.
    let hold = tokio::net::TcpSocket::new_v4().unwrap();
    hold.set_reuseaddr(true).unwrap();
    matchmaker.signal(Signal::TERM);
    assert_eq!(waiting.next().await["type"], "refused");
    soon(async {
        while hold.bind(matchmaker.address).is_err() {
            tokio::task::yield_now().await;
        }
    })
    .await;
    drop(waiting);
    assert!(matchmaker.exit().await.success());
    pod.logged("unregistered").await;
    assert_eq!(pod.status("/ready").await, 503);
    assert_eq!(outcomes(started(&seats).await).await, [(true, 1000); 3]);

    let port = matchmaker.address.port().to_string();
    let matchmaker = Process::start("matchmaker", &[("PORT", &port)]).await;
    assert_eq!(matchmaker.formed(SHORT).await[0]["type"], "assigned");
    assert_eq!(pod.status("/ready").await, 200);
}

#[tokio::test]
async fn a_match_offered_to_a_pod_that_dies_goes_to_another() {
    let (matchmaker, frozen) = tier(&[]).await;
    frozen.signal(Signal::STOP);
    let mut player = matchmaker.queue(request(1, SHORT)).await;
    let _other = matchmaker.pod(&[("POD_NAME", "other")]).await;
    frozen.signal(Signal::KILL);
    assert_eq!(player.next().await["pod"], "other");
}

#[tokio::test]
async fn a_party_meets_on_a_pod_of_its_region() {
    let (matchmaker, _local) = tier(&[]).await;
    let _eu = matchmaker
        .pod(&[("POD_NAME", "eu-0"), ("REGION", "eu")])
        .await;
    let mut solo = request(2, SHORT);
    solo["region"] = json!("eu");
    let mut friend = solo.clone();
    friend["party"] = json!({"id": "friends", "size": 2});
    let mut first = matchmaker.queue(friend.clone()).await;
    let _stranger = matchmaker.queue(solo).await;
    let mut second = matchmaker.queue(friend).await;
    let (first, second) = (first.next().await, second.next().await);
    assert_eq!(first["pod"], "eu-0");
    assert_eq!(first["match"], second["match"]);
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_reason() {
    let matchmaker = Process::start("matchmaker", &[]).await;
    let mut crowd = request(3, SHORT);
    crowd["party"] = json!({"id": "crowd", "size": 4});
    for (request, reason) in [
        (crowd, "a party must have from 1 to 3 players"),
        (request(0, SHORT), "from 1 to 1000 seats"),
        (json!({"type": "queue"}), "missing field `player`"),
    ] {
        let answer = matchmaker.ask(request).await.next().await;
        assert!(
            answer["reason"].as_str().unwrap().contains(reason),
            "{answer}"
        );
    }
}

#[tokio::test]
async fn bad_settings_exit_2_and_say_what_to_do() {
    let matchmaker = Process::start("matchmaker", &[]).await;
    let url = format!("ws://{}", matchmaker.address);
    let taken = matchmaker.address.port().to_string();
    for (name, value, advice) in [
        ("PORT", &*taken, "--port"),
        ("HOST", "0.0.0.0", "POD_IP"),
        ("MATCHMAKER_URL", "matchmaker:7000", "ws://matchmaker:7000"),
        ("TICKET_TTL", "15", "such as 15s"),
        ("STATE_HZ", "0", "from 0.001"),
    ] {
        let mut serve = drainproof(&["serve"]);
        serve.env("PORT", "0").env("MATCHMAKER_URL", &url);
        let output = soon(serve.env(name, value).output()).await.unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2));
        assert!(error.contains(advice), "{error}");
    }
    let output = soon(matchmaker.hook().output()).await.unwrap();
    assert_eq!(output.status.code(), Some(2));
}

#[tokio::test]
async fn fault_crashes() {
    let (matchmaker, mut pod) = tier(&[("FAULT", "crashes")]).await;
    let clients = started(&matchmaker.formed(LONG).await).await;
    assert_eq!(outcomes(clients).await, [(false, 1006); 3]);
    assert_eq!(pod.exit().await.signal(), Some(libc::SIGABRT));
}

#[tokio::test]
async fn faults_force_ends_and_exits_early() {
    for (fault, outcome) in [("force-ends", (true, 1000)), ("exits-early", (false, 1001))] {
        let (_matchmaker, mut pod, clients) = stopped_mid_match(fault).await;
        assert_eq!(outcomes(clients).await, [outcome; 3]);
        pod.logged("match_aborted").await;
        assert!(pod.exit().await.success());
    }
}

#[tokio::test]
async fn fault_drops_results() {
    let (matchmaker, mut pod) = tier(&[("FAULT", "drops-results")]).await;
    let seats = matchmaker.formed(SHORT).await;
    pod.signal(Signal::TERM);
    pod.logged("draining").await;
    let mut outcomes = outcomes(started(&seats).await).await;
    outcomes.sort();
    assert_eq!(outcomes, [(false, 1000), (true, 1000), (true, 1000)]);
    pod.logged("match_aborted").await;
}

#[tokio::test]
async fn fault_freezes_and_the_matchmaker_gives_up_on_it() {
    let (mut matchmaker, mut pod, _clients) = stopped_mid_match("freezes").await;
    assert_eq!(
        matchmaker.logged("unregistered").await["reason"],
        "it went silent"
    );
    assert!(pod.child.try_wait().unwrap().is_none());
}

#[tokio::test]
async fn faults_ignores_sigterm_and_keeps_accepting() {
    for (fault, ready) in [("ignores-sigterm", 200), ("keeps-accepting", 503)] {
        let (matchmaker, pod, _clients) = stopped_mid_match(fault).await;
        let late = started(&matchmaker.formed(SHORT).await).await;
        assert_eq!(outcomes(late).await, [(true, 1000); 3]);
        assert_eq!(pod.status("/ready").await, ready);
    }
}

#[tokio::test]
async fn fault_forgets_reservations() {
    let env = [("FAULT", "forgets-reservations"), ("TICKET_TTL", "10m")];
    let (matchmaker, mut pod) = tier(&env).await;
    let seats = matchmaker.formed(SHORT).await;
    pod.signal(Signal::TERM);
    assert!(pod.exit().await.success());
    assert_eq!(
        pod.logged("match_aborted").await["match"],
        seats[0]["match"]
    );
}

#[tokio::test]
async fn fault_never_exits() {
    let (_matchmaker, mut pod) = tier(&[("FAULT", "never-exits")]).await;
    pod.signal(Signal::TERM);
    pod.logged("drained").await;
    assert_eq!(pod.status("/healthz").await, 200);
}

#[tokio::test]
async fn fault_never_starts() {
    let (matchmaker, mut pod) = tier(&[("FAULT", "never-starts"), ("TICKET_TTL", "2s")]).await;
    let seats = matchmaker.formed(SHORT).await;
    let clients = join_all(seats.iter().map(Client::join)).await;
    assert!(outcomes(clients).await.iter().all(|&(result, _)| !result));
    pod.logged("match_aborted").await;
    assert!(
        pod.log
            .borrow()
            .iter()
            .all(|line| line["event"] != "match_started")
    );
}
