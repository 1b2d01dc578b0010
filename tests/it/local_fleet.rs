//! The local fleet against shell scripts that stand for servers, with no players.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use drainproof::history::{Event, PodEvent, Record, StoppedBy, Time};
use drainproof::internal::{
    Clock, Disruption, Fleet, FleetSpec, Hook, HttpGet, Local, LocalFleet, Probe, Recorder,
    Rollout, Span, Text, install_crypto, parse_scenario,
};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{BINARY, PATIENCE, Trial, processes_in};
use crate::manifests::DEPLOYMENT;

/// Turns ready, and exits with 0 on SIGTERM.
const POLITE: &str = "trap 'exit 0' TERM; touch $POD_NAME; sleep 999 & wait";
/// Turns ready, ignores SIGTERM, and has a child in a session of its own.
const DEAF: &str = "trap '' TERM; setsid sleep 999 & touch $POD_NAME; wait";

fn shell(script: &str) -> Vec<Text> {
    ["sh", "-c", script].map(|word| Text(word.into())).into()
}

fn probe(script: &str) -> Probe {
    Probe {
        exec: Some(shell(script)),
        period: Span(Duration::from_millis(200)),
        timeout: Span::seconds(60),
        ..Probe::default()
    }
}

fn spec(script: &str) -> Local {
    Local {
        replicas: 1,
        command: Some(shell(script)),
        readiness: probe("test -e $POD_NAME"),
        ..Local::default()
    }
}

struct Rig {
    fleet: LocalFleet,
    records: Arc<Mutex<Vec<Record>>>,
    clock: Clock,
    folder: TempDir,
}

impl Rig {
    fn new(local: Local) -> Self {
        Self::behind(None, local)
    }

    fn behind(url: Option<&str>, local: Local) -> Self {
        install_crypto();
        let folder = tempfile::tempdir().unwrap();
        let mut scenario = parse_scenario(
            "load: {players: 3}\nsteps: [rollout]",
            "fleet",
            folder.path(),
            &[],
        )
        .unwrap();
        scenario.fleet = Some(FleetSpec::Local(Box::new(local)));
        scenario.bot.script = Some("bot.lua".into());
        scenario.bot.url = url.map(Into::into);
        scenario.secrets.add("hunter22");
        let (clock, records) = (Clock::start(), Arc::<Mutex<Vec<_>>>::default());
        let sink = records.clone();
        let recorder = Recorder::new(clock, move |record| sink.lock().unwrap().push(record));
        let fleet = LocalFleet::with_program(&scenario, recorder, folder.path(), BINARY.as_ref());
        Self {
            fleet: fleet.unwrap(),
            records,
            clock,
            folder,
        }
    }

    async fn start(local: Local) -> Self {
        let rig = Self::new(local);
        rig.fleet.start().await.unwrap();
        rig
    }

    async fn step(&self, step: Disruption) {
        let done = tokio::time::timeout(PATIENCE, self.fleet.disrupt(&step)).await;
        done.unwrap_or_else(|_| panic!("{}", self.fleet.waiting_for()))
            .unwrap();
    }

    fn events(&self, name: &str) -> Vec<(Time, PodEvent)> {
        let records = self.records.lock().unwrap();
        let of_pod = records.iter().filter_map(|record| match &record.event {
            Event::Pod { pod, change } if pod == name => Some((record.at, change.clone())),
            _ => None,
        });
        of_pod.collect()
    }

    /// A pod's events by name, without those that depend on when it was looked at.
    fn story(&self, name: &str) -> String {
        let words = self.events(name).into_iter().filter_map(|(_, event)| {
            Some(match event {
                PodEvent::Created { .. } => "created".into(),
                PodEvent::Running { .. } => "running".into(),
                PodEvent::Ready(true) => "ready".into(),
                PodEvent::Stopping { by, .. } => format!("stopping:{by:?}"),
                PodEvent::HookStarted => "hook".into(),
                PodEvent::HookEnded { error: None } => "hook-ended".into(),
                PodEvent::HookEnded { .. } => "hook-failed".into(),
                PodEvent::Signalled => "sigterm".into(),
                PodEvent::Exited(exit) => format!("exited:{}", exit.code.unwrap()),
                PodEvent::Gone => "gone".into(),
                _ => return None,
            })
        });
        words.collect::<Vec<String>>().join(" ")
    }

    async fn when(&self, name: &str, wanted: impl Fn(&PodEvent) -> bool) -> Time {
        let looking = async {
            loop {
                match self.events(name).iter().find(|(_, event)| wanted(event)) {
                    Some((at, _)) => return *at,
                    None => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        };
        let found = tokio::time::timeout(PATIENCE, looking).await;
        found.unwrap_or_else(|_| panic!("{:?}", self.events(name)))
    }

    async fn stop(self) {
        self.fleet.stop().await.unwrap();
        crate::harness::wait_for("every process to end", || {
            processes_in(self.folder.path()).is_empty().then_some(())
        });
    }
}

fn stopping(event: &PodEvent) -> bool {
    matches!(event, PodEvent::Stopping { .. })
}

fn exited(event: &PodEvent) -> bool {
    matches!(event, PodEvent::Exited(_))
}

#[tokio::test]
async fn a_rollout_runs_the_hook_then_sigterm_and_starts_the_new_version() {
    let mut local = spec(&format!("echo v$VERSION hunter22 $(PORT); {POLITE}"));
    local.pre_stop = Some(Hook::Exec(shell("echo $POD_NAME '$(PORT)'")));
    let rig = Rig::start(local).await;
    let env = [("VERSION".into(), Text("2".into()))].into();
    rig.step(Disruption::Rollout(Rollout {
        env,
        ..Rollout::default()
    }))
    .await;
    assert_eq!(
        rig.story("session-1"),
        "created running ready stopping:Deletion hook hook-ended sigterm exited:0 gone"
    );
    let ready = rig.when("session-2", |e| *e == PodEvent::Ready(true)).await;
    assert!(ready <= rig.when("session-1", stopping).await);
    let log = |name| std::fs::read_to_string(rig.folder.path().join("pods").join(name)).unwrap();
    let port = rig.fleet.pods()[0].address.port();
    assert_eq!(log("session-2.log"), format!("v2 [secret] {port}\n"));
    assert_eq!(log("session-1.hook.log"), "session-1 $(PORT)\n");
    let used = |e: &PodEvent| {
        matches!(
            e,
            PodEvent::Usage {
                memory_bytes: 1..,
                ..
            }
        )
    };
    rig.when("session-2", used).await;
    rig.stop().await;
}

#[tokio::test]
async fn a_hook_that_never_returns_leaves_two_seconds_and_sigkill_reaches_every_child() {
    let mut local = spec(DEAF);
    local.grace = Span::seconds(1);
    local.pre_stop = Some(Hook::Exec(shell("true; sleep 999")));
    let rig = Rig::start(local).await;
    rig.step(Disruption::Scale(0)).await;
    assert_eq!(
        rig.story("session-1"),
        "created running ready stopping:Deletion hook sigterm exited:137 gone"
    );
    let told = rig.when("session-1", stopping).await;
    assert!(rig.when("session-1", exited).await.since(told) >= Duration::from_secs(3));
    assert!(
        !rig.events("session-1")
            .iter()
            .any(|(_, e)| *e == PodEvent::Asked { ready: false })
    );
    crate::harness::wait_for("the pod's children to end", || {
        processes_in(rig.folder.path()).is_empty().then_some(())
    });
    rig.stop().await;
}

#[tokio::test]
async fn a_failed_hook_gives_its_error_and_sigterm_follows() {
    let mut local = spec("touch $POD_NAME; exec sleep 999");
    local.pre_stop = Some(Hook::Exec(vec![Text("./no-such-hook".into())]));
    let rig = Rig::start(local).await;
    rig.step(Disruption::Evict(1)).await;
    assert_eq!(
        rig.story("session-1"),
        "created running ready stopping:Eviction hook hook-failed sigterm exited:143 gone"
    );
    assert!(format!("{:?}", rig.events("session-1")).contains("cannot run `./no-such-hook`"));
    rig.stop().await;
}

#[tokio::test]
async fn an_http_hook_holds_back_sigterm_until_any_answer_and_fails_with_none() {
    let rig = Rig::start(Local {
        replicas: 2,
        grace: Span::seconds(999),
        pre_stop: Some(Hook::HttpGet("/drain?now=1".into())),
        ..spec(POLITE)
    })
    .await;
    let port = TcpListener::bind(rig.fleet.pods()[0].address)
        .await
        .unwrap();
    let answer = async {
        let mut request = BufReader::new(port.accept().await.unwrap().0).lines();
        let line = request.next_line().await.unwrap().unwrap();
        assert_eq!(line, "GET /drain?now=1 HTTP/1.1");
        rig.when("session-2", exited).await;
        assert!(rig.story("session-1").ends_with("stopping:Deletion hook"));
        let answer = b"HTTP/1.1 500 No\r\ncontent-length: 0\r\n\r\n";
        request.get_mut().write_all(answer).await.unwrap();
        request
    };
    let _held = tokio::join!(answer, rig.step(Disruption::Scale(0)));
    assert!((rig.story("session-1")).ends_with("hook hook-ended sigterm exited:0 gone"));
    assert!((rig.story("session-2")).ends_with("hook hook-failed sigterm exited:0 gone"));
    let events = format!("{:?}", rig.events("session-2"));
    assert!(
        events.contains("GET /drain?now=1: Connection refused"),
        "{events}"
    );
    rig.stop().await;
}

/// Accepts a request on `port` and sends `answer`. Gives the request's head in lower case, and its socket.
async fn answer(port: &TcpListener, answer: &str) -> (String, TcpStream) {
    let mut socket = BufReader::new(port.accept().await.unwrap().0);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(socket.read_line(&mut head).await.unwrap(), 0);
    }
    socket.write_all(answer.as_bytes()).await.unwrap();
    (head.to_lowercase(), socket.into_inner())
}

fn redirect(to: &str) -> String {
    format!("HTTP/1.1 307 There\r\nlocation: {to}\r\ncontent-length: 0\r\n\r\n")
}

#[tokio::test]
async fn an_http_hook_sends_its_headers_follows_a_redirect_and_waits_for_the_body() {
    let mut local = spec(POLITE);
    local.grace = Span::seconds(999);
    local.pre_stop = Some(Hook::HttpGet(HttpGet {
        headers: [("X-Drain".into(), Text("yes".into()))].into(),
        https: true,
        .."/drain".into()
    }));
    let rig = Rig::start(local).await;
    let address = rig.fleet.pods()[0].address;
    let port = TcpListener::bind(address).await.unwrap();
    let server = async {
        let mut tls = port.accept().await.unwrap().0;
        assert_eq!(tls.read_u8().await.unwrap(), 22, "a TLS handshake");
        tls.write_all(b"HTTP/1.1 400 No\r\n\r\n").await.unwrap();
        answer(&port, &redirect("/drain/")).await;
        let streamed = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\n.\r\n";
        let (head, mut socket) = answer(&port, streamed).await;
        for part in [
            "get /drain/ ",
            "x-drain: yes",
            "user-agent: kube-lifecycle/",
        ] {
            assert!(head.contains(part), "{head}");
        }
        // By the time that the Service has dropped the pod, a hook that had ended would show.
        rig.fleet.endpoints().wait_for(Vec::is_empty).await.unwrap();
        assert!(rig.story("session-1").ends_with("stopping:Deletion hook"));
        // The body never ends, but a kubelet reads only 10 KiB of it.
        let more = format!("2800\r\n{}\r\n", ".".repeat(0x2800));
        socket.write_all(more.as_bytes()).await.unwrap();
        socket
    };
    let _held = tokio::join!(server, rig.step(Disruption::Scale(0)));
    assert!((rig.story("session-1")).ends_with("hook hook-ended sigterm exited:0 gone"));
    rig.stop().await;
}

#[tokio::test]
async fn an_http_probe_sends_its_headers_and_follows_redirects_on_its_own_host_alone() {
    let mut local = spec(POLITE);
    local.readiness.exec = None;
    local.readiness.headers = [("Host".into(), Text("game".into()))].into();
    let rig = Rig::new(local);
    let server = async {
        let waits_for = async |why: &str| {
            while !rig.fleet.waiting_for().contains(why) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        waits_for("Connection refused").await;
        let address = rig.fleet.pods()[0].address;
        let port = TcpListener::bind(address).await.unwrap();
        let (head, _) = answer(&port, &redirect("/login")).await;
        assert!(
            head.contains("host: game") && head.contains("kube-probe/"),
            "{head}"
        );
        let (head, _) = answer(&port, "HTTP/1.1 503 No\r\ncontent-length: 0\r\n\r\n").await;
        assert!(head.starts_with("get /login "), "{head}");
        waits_for("answered 503").await;
        for _ in 0..10 {
            answer(&port, &redirect("/again")).await;
        }
        waits_for("stopped after 10 redirects").await;
        // To a kubelet this is another host, and the redirect itself is a success.
        answer(
            &port,
            &redirect(&format!("http://localhost:{}/", address.port())),
        )
        .await;
        port
    };
    let (started, port) = tokio::join!(rig.fleet.start(), tokio::time::timeout(PATIENCE, server));
    let ((), _held) = (started.unwrap(), port.unwrap());
    rig.stop().await;
}

#[test]
fn a_manifests_command_is_refused_by_a_run_and_no_bar_to_a_forecast() {
    let manifest = DEPLOYMENT.replace("/opt/image/drainproof, drain", "touch, ran, --");
    let scenario = "load: {players: 3}\nfleet: {local: {manifests: [tier.yaml], capacity: 3}}";
    let trial = |how| Trial::subcommand(how, scenario).write("tier.yaml", &manifest);
    for trial in [
        trial("run"),
        trial("probe"),
        trial("run").with(|it| it.arg("--dry-run")),
    ] {
        let run = trial.run();
        run.exits(2)
            .says("tier.yaml:15")
            .says("`touch ran -- --stop-accepting");
        run.says("fleet.local.pre_stop");
    }
    trial("forecast").run().exits(0);
}

#[test]
fn a_dry_run_shows_every_command_and_starts_none() {
    let scenario = "
load: {players: 3}
fleet:
  local:
    command: [touch, server]
    readiness: {exec: [touch, ready]}
    liveness: {exec: [touch, alive]}
    pre_stop: {exec: [touch, the hook]}
steps: [rollout: {command: [touch, new]}, exec: touch deployed]";
    let run = Trial::yaml(scenario).with(|it| it.arg("--dry-run")).run();
    run.exits(0)
        .says("drainproof matchmaker")
        .says("sh -c 'touch deployed'");
    for file in ["server", "ready", "alive", "'the hook'", "new"] {
        run.says(&format!(": touch {file}\n"));
        assert!(!run.folder().join(file.trim_matches('\'')).exists());
    }
}

#[tokio::test]
async fn a_tcp_probe_follows_the_port_and_an_open_one_is_no_sign_of_a_missed_drain() {
    let mut local = spec(POLITE);
    local.pre_stop = Some(Hook::Sleep(Span::seconds(30)));
    local.readiness = Probe {
        tcp: true,
        exec: None,
        ..local.readiness
    };
    let rig = Rig::new(local);
    let listen = async {
        while !rig.fleet.waiting_for().contains("Connection refused") {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        TcpListener::bind(rig.fleet.pods()[0].address)
            .await
            .unwrap()
    };
    let (started, port) = tokio::join!(rig.fleet.start(), tokio::time::timeout(PATIENCE, listen));
    let ((), port) = (started.unwrap(), port.unwrap());
    rig.fleet.set_replicas(0);
    for _ in 0..6 {
        port.accept().await.unwrap();
    }
    drop(port);
    let closed = rig
        .when("session-1", |e| *e == PodEvent::Asked { ready: false })
        .await;
    let first = rig
        .when("session-1", |e| matches!(e, PodEvent::Asked { .. }))
        .await;
    assert_eq!(first, closed);
    rig.when("session-1", |e| *e == PodEvent::Ready(false))
        .await;
    rig.stop().await;
}

#[tokio::test]
async fn behind_a_url_one_connected_player_is_enough_for_the_steps() {
    let rig = Rig::behind(Some("ws://proxy"), spec(POLITE));
    rig.fleet.start().await.unwrap();
    let address = rig.fleet.pods()[0].address;
    let port = TcpListener::bind(address).await.unwrap();
    let _player = (TcpStream::connect(address).await, port.accept().await);
    rig.step(Disruption::Scale(0)).await;
    assert!(rig.story("session-1").ends_with("exited:0 gone"));
    rig.stop().await;
}

#[tokio::test]
async fn behind_a_url_a_stopping_pods_connections_are_counted() {
    let mut local = spec(POLITE);
    local.pre_stop = Some(Hook::Exec(shell("sleep 20")));
    let rig = Rig::behind(Some("ws://proxy"), local);
    rig.fleet.start().await.unwrap();
    let address = rig.fleet.pods()[0].address;
    let port = TcpListener::bind(address).await.unwrap();
    rig.fleet.set_replicas(0);
    let span = Duration::from_secs(20);
    rig.when("session-1", |e| *e == PodEvent::HookSleeps { span })
        .await;
    let player = (TcpStream::connect(address).await, port.accept().await);
    rig.when("session-1", |e| *e == PodEvent::Connections(1))
        .await;
    drop(player);
    let counts = || {
        let events = rig.events("session-1").into_iter();
        Vec::from_iter(
            events
                .filter(|(_, e)| matches!(e, PodEvent::Connections(_)))
                .map(|it| it.1),
        )
    };
    while counts().len() < 3 && !rig.story("session-1").ends_with("gone") {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(counts(), [0, 1, 0].map(PodEvent::Connections));
    rig.stop().await;
}

#[tokio::test]
async fn a_shell_that_gets_sigterm_in_place_of_its_child_is_named() {
    for (script, named) in [("sleep 999; true", true), ("exec sleep 999", false)] {
        let rig = Rig::start(spec(&format!("touch $POD_NAME; {script}"))).await;
        rig.when("session-1", |e| matches!(e, PodEvent::Usage { .. }))
            .await;
        rig.step(Disruption::Scale(0)).await;
        let wrapper = PodEvent::Wrapper("sh".into());
        assert_eq!(
            rig.events("session-1").iter().any(|(_, e)| *e == wrapper),
            named
        );
        rig.stop().await;
    }
}

#[tokio::test]
async fn the_service_lags_and_readiness_is_asked_directly() {
    let mut local =
        spec("trap 'rm $POD_NAME' TERM; touch $POD_NAME; while :; do sleep 9 & wait; done");
    local.grace = Span::seconds(999);
    let lag = local.routing_lag.0;
    let rig = Rig::start(local).await;
    let mut door = rig.fleet.endpoints();
    assert_eq!(
        *door.borrow(),
        [format!("ws://{}", rig.fleet.pods()[0].address)]
    );
    rig.fleet.set_replicas(0);
    door.wait_for(Vec::is_empty).await.unwrap();
    assert!(rig.clock.now().since(rig.when("session-1", stopping).await) >= lag);
    rig.when("session-1", |e| *e == PodEvent::Asked { ready: false })
        .await;
    assert_eq!(rig.fleet.waiting_for(), "session-1 is still stopping");
    rig.stop().await;
}

#[tokio::test]
async fn a_killed_pod_gets_no_notice_and_its_replacement_waits_to_start() {
    let mut local = spec(POLITE);
    local.pre_stop = Some(Hook::Sleep(Span::seconds(30)));
    local.startup_delay = Span::seconds(1);
    let rig = Rig::start(local).await;
    rig.step(Disruption::Kill(1)).await;
    assert_eq!(
        rig.story("session-1"),
        "created running ready stopping:Kill exited:137 gone"
    );
    let [(created, _), _, (running, _), ..] = rig.events("session-2")[..] else {
        panic!("no replacement");
    };
    assert!(running.since(created) >= Duration::from_secs(1));
    rig.stop().await;
}

#[tokio::test]
async fn a_failed_liveness_probe_restarts_in_place_and_a_second_exit_backs_off() {
    // The first start is slower than the probe allows, and is forgiven.
    let mut local = spec(&format!("test -e up || sleep 1; touch up; {POLITE}"));
    local.liveness = Some(probe("echo hunter22; test -e up -a ! -e sick"));
    let rig = Rig::start(local).await;
    std::fs::write(rig.folder.path().join("sick"), "").unwrap();
    let backs_off = |e: &PodEvent| matches!(e, PodEvent::Note(note) if note.contains("in 10s"));
    rig.when("session-1", backs_off).await;
    let life = format!(
        "running ready stopping:{:?} sigterm exited:0",
        StoppedBy::Liveness
    );
    assert!(
        rig.story("session-1")
            .starts_with(&format!("created {life} running"))
    );
    assert!(rig.fleet.waiting_for().contains("waits to restart"));
    assert!(format!("{:?}", rig.events("session-1")).contains("exited with 1: [secret]"));
    rig.step(Disruption::Scale(0)).await;
    assert!(rig.story("session-1").ends_with("stopping:Deletion gone"));
    rig.stop().await;
}

#[tokio::test]
async fn a_scale_in_takes_the_pod_that_is_not_ready() {
    let rig = Rig::start(Local {
        replicas: 3,
        ..spec(POLITE)
    })
    .await;
    std::fs::remove_file(rig.folder.path().join("session-2")).unwrap();
    rig.when("session-2", |e| *e == PodEvent::Ready(false))
        .await;
    rig.step(Disruption::Scale(2)).await;
    let names: Vec<_> = rig.fleet.pods().into_iter().map(|pod| pod.name).collect();
    assert_eq!(names, ["session-1", "session-3"]);
    rig.stop().await;
}

#[tokio::test]
async fn a_scale_in_during_a_rollout_ends_with_only_new_pods() {
    let rig = Rig::start(Local {
        replicas: 4,
        ..spec(POLITE)
    })
    .await;
    let rollout = rig.step(Disruption::Rollout(Rollout::default()));
    tokio::join!(biased; rollout, rig.step(Disruption::Scale(2)));
    let pods = rig.fleet.pods();
    assert_eq!(pods.len(), 2);
    for pod in pods {
        let new = PodEvent::Created {
            revision: "2".into(),
            node: None,
        };
        assert!(pod.ready && rig.events(&pod.name)[0].1 == new);
    }
    rig.stop().await;
}

#[tokio::test]
async fn a_server_that_cannot_start_is_a_set_up_error_in_its_own_words() {
    let rig = Rig::new(spec("echo no config for hunter22 >&2; exit 4"));
    let error = rig.fleet.start().await.unwrap_err().to_string();
    assert!(
        error.starts_with("session-1 exited with 4: no config for [secret]"),
        "{error}"
    );
    rig.stop().await;
}

#[tokio::test]
async fn a_deploy_command_finds_the_pods_and_its_failure_is_an_error() {
    let rig = Rig::start(spec(POLITE)).await;
    let exec = |script| Disruption::Exec(shell(script).into_iter().map(|word| word.0).collect());
    rig.step(exec("kill $POD_PIDS")).await;
    rig.when("session-1", exited).await;
    let failed = rig.fleet.disrupt(&exec("echo no chart; exit 3")).await;
    assert_eq!(
        failed.unwrap_err().to_string(),
        "the exec step's `sh` exited with 3: no chart"
    );

    rig.step(exec("(until test -e go; do sleep 0.1; done; echo alive) &"))
        .await;
    std::fs::write(rig.folder.path().join("go"), "").unwrap();
    crate::harness::wait_for("what the command left running to write", || {
        let log = std::fs::read_to_string(rig.folder.path().join("exec.log")).unwrap();
        log.ends_with("alive\n").then_some(())
    });
    rig.stop().await;
}
