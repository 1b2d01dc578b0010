//! The files that a run leaves, read as their users' tools read them.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use drainproof::history::{Event, PodEvent};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Run, Trial, repository, signal, wait_for};
use crate::knee::Knee;

const HOSTILE: &str =
    "\"></title></svg><img src=x onerror=alert(1)><script>alert(2)</script>\x1b[2J\x1b]0;x\x07]]>";
const TEXT_FILES: [&str; 4] = ["report.json", "report.html", "junit.xml", "summary.md"];
/// Players stay until the run is interrupted.
const ENDLESS: &str = "load: {players: 6, ramp: 0s}\nmatch: {length: 1s}\nfleet: {local: {replicas: 1}}\nsteps: [hold: 10m]";

fn played(close_reason: Option<&'static str>) -> Run {
    let server = Knee::start(1e4, close_reason);
    let scenario = "load: {players: 6, ramp: 0s}\nmatch: {length: 1s}\nsteps: [hold: 1s]";
    Trial::yaml(scenario)
        .set(&format!("bot.url={}", server.url))
        .run()
}

#[track_caller]
fn assert_agree(run: &Run, word: &str, junit: &str) {
    assert_eq!(run.report()["verdict"], word.to_lowercase(), "{run}");
    assert!(run.stdout().starts_with(word), "{run}");
    assert!(run.read("report.html").contains(&format!("<title>{word}:")));
    assert!(
        run.read("summary.md")
            .lines()
            .next()
            .unwrap()
            .contains(word)
    );
    let xml = run.read("junit.xml");
    let found = ["<failure", "<error"]
        .into_iter()
        .find(|tag| xml.contains(tag));
    assert_eq!(found.unwrap_or_default(), junit, "{xml}");
}

#[test]
fn a_hostile_close_reason_stays_text_and_compare_calls_its_run_a_regression() {
    let (passed, failed) = (played(None), played(Some(HOSTILE)));
    assert_agree(passed.exits(0), "PASS", "");
    assert_agree(failed.exits(1), "FAIL", "<failure");
    assert!(
        failed.report()["lost_matches"][0]["seen"]
            .as_str()
            .unwrap()
            .contains(HOSTILE)
    );
    for text in TEXT_FILES
        .map(|name| failed.read(name))
        .into_iter()
        .chain([failed.stdout()])
    {
        assert!(
            text.contains("alert(2)") && !text.contains(['\x1b', '\x07']),
            "{text}"
        );
    }
    for name in &TEXT_FILES[1..] {
        assert!(!failed.read(name).contains("<script>alert"), "{name}");
    }
    assert!(passed.read("latency.hlog").contains("HISTF"));

    let compare = |a: &Run, b: &Path| {
        Trial::command(&["compare"])
            .with(|command| command.arg(&a.out).arg(b))
            .run()
    };
    compare(&passed, &failed.out)
        .exits(1)
        .says("Matches lost went from 0 to 1");
    compare(&passed, &passed.out.join("report.json")).exits(0);
    compare(&passed, passed.folder())
        .exits(2)
        .says("give the folder of a run");
}

#[test]
fn an_interrupted_run_leaves_every_report() {
    let mut run = Trial::yaml(ENDLESS).spawn();
    run.wait_for_event(|event| matches!(event, Event::StepStarted { .. }));
    signal(run.pid(), Signal::INT);
    assert_agree(run.finish().exits(3), "INCONCLUSIVE", "<error");
}

#[test]
fn a_metrics_address_that_is_taken_is_refused_before_the_run() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--metrics={}", taken.local_addr().unwrap());
    let run = Trial::yaml(ENDLESS).with(|command| command.arg(flag)).run();
    assert!(!run.exits(2).says("cannot serve metrics").out.exists());
}

/// Loads a page with no network, and gives its DOM and whatever reached the console.
fn browse(html: &str) -> (String, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    fs::write(&page, html).unwrap();
    let output = Command::new("timeout")
        .args([
            "120",
            "chromium",
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--disable-sync",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-breakpad",
        ])
        .args([
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--no-proxy-server",
            "--disable-quic",
        ])
        .args([
            "--enable-logging=stderr",
            "--window-size=1280,900",
            "--dump-dom",
        ])
        .args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        )
        .arg(format!(
            "--user-data-dir={}",
            folder.path().join("profile").display()
        ))
        .arg(&page)
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");
    let console = log.lines().filter(|line| line.contains(":CONSOLE"));
    (
        String::from_utf8(output.stdout).unwrap(),
        console.map(Into::into).collect(),
    )
}

/// Moves the pointer over the timeline, and notes what the page then shows.
const INSPECT: &str = r#"<script>
const chart = document.querySelector("[data-readout]"), place = chart.getBoundingClientRect();
chart.dispatchEvent(new PointerEvent("pointermove", {clientX: place.left + place.width * 0.6, clientY: place.top}));
const root = document.documentElement;
root.dataset.seen = [/\d seated/.test(chart.querySelector("output").textContent), root.scrollWidth <= root.clientWidth,
  document.images.length, document.scripts.length];
</script>"#;

#[test]
#[ignore = "needs Chromium"]
fn pages_work_offline_with_a_silent_console() {
    let stored = |name| fs::read_to_string(repository("reports/sample").join(name)).unwrap();
    let hostile = played(Some(HOSTILE)).read("report.html");
    for html in [
        &hostile,
        &stored("report.html"),
        &stored("ceiling/report.html"),
    ] {
        let (dom, console) = browse(&(html.clone() + INSPECT));
        assert!(console.is_empty(), "{console:?}");
        assert!(
            dom.contains(r#"data-seen="true,true,0,2""#),
            "{}",
            &dom[..200]
        );
    }
    let (_, console) = browse(&(hostile + r#"<img src="http://127.0.0.1/a.png">"#));
    assert!(
        !console.is_empty(),
        "a page that reaches for the network goes unnoticed"
    );
}

#[test]
#[ignore = "needs Python with jsonschema"]
fn reports_are_valid_under_the_schema_and_as_xml() {
    const CHECK: &str = "import json, sys, jsonschema, xml.dom.minidom as dom\n\
        jsonschema.validate(json.load(open('report.json')), json.load(open(sys.argv[1])))\n\
        dom.parse('junit.xml')";
    let is_valid = |folder: &Path| {
        let mut python = Command::new("python3");
        python
            .args(["-c", CHECK])
            .arg(repository("docs/report.schema.json"));
        python
            .current_dir(folder)
            .output()
            .unwrap()
            .status
            .success()
    };
    let run = played(Some(HOSTILE));
    assert!(is_valid(&run.out) && is_valid(&repository("reports/sample/ceiling")));
    let mut report = run.report();
    report["verdict"] = json!("fine");
    fs::write(run.out.join("report.json"), report.to_string()).unwrap();
    assert!(!is_valid(&run.out));
}

struct Prometheus(Child);

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_scrapes_the_run_and_the_reference_server() {
    let mut run = Trial::yaml(ENDLESS)
        .with(|command| command.arg("--metrics=127.0.0.1:0"))
        .spawn();
    let running = run.wait_for_event(|event| {
        matches!(
            event,
            Event::Pod {
                change: PodEvent::Running { .. },
                ..
            }
        )
    });
    let Event::Pod {
        change: PodEvent::Running { addresses },
        ..
    } = running.event
    else {
        unreachable!()
    };
    let said = run.stderr();
    let bots = said
        .split_once("http://")
        .unwrap()
        .1
        .split_once('/')
        .unwrap()
        .0;
    let job = json!({"job_name": "all", "scrape_interval": "250ms", "static_configs": [{"targets": [bots, addresses[0]]}]});
    fs::write(
        run.folder().join("prometheus.yml"),
        json!({"scrape_configs": [job]}).to_string(),
    )
    .unwrap();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    prometheus
        .arg(format!("--web.listen-address={address}"))
        .current_dir(run.folder());
    let _prometheus = Prometheus(prometheus.stderr(Stdio::null()).spawn().unwrap());
    for query in [
        "sum(up) == 2",
        "drainproof_players_seated == 6",
        r#"drainproof_step_running{step="1. hold 10m"} == 1"#,
        r#"drainproof_seats_ended_total{end="result"} > 0"#,
        "histogram_quantile(0.5, rate(drainproof_rtt_seconds_bucket[1m])) > 0",
        "sum(game_session_connections unless on(pod) game_session_draining == 1) == 6",
    ] {
        wait_for(query, || {
            let mut promtool = Command::new("promtool");
            let answer = promtool
                .args(["query", "instant", &format!("http://{address}"), query])
                .output()
                .unwrap();
            String::from_utf8_lossy(&answer.stdout)
                .contains("=>")
                .then_some(())
        });
    }
    signal(run.pid(), Signal::INT);
    run.finish().exits(3);
}
