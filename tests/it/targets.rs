//! The built-in bots against real frameworks, each of which logs its own truth, and through nginx
//! with TLS. `.ci/target-tests` installs them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use crate::built_in::{passes_cleanly, starter};
use crate::connections::{self, RESULT, SCRIPT};
use crate::harness::{Run, Trial, repository, side_by_side};
use crate::mock::Mock;

/// `target` is a starter's name, and perhaps a version of its framework.
fn server_command(target: &str) -> Vec<String> {
    let (program, file) = match target {
        "json" => ("python3", "pyws/server.py".into()),
        // The versions of Colyseus share their code by links, and each has its own packages.
        _ => (
            "node --preserve-symlinks --preserve-symlinks-main",
            format!("{target}/server.js"),
        ),
    };
    let file = repository("tests/targets").join(file).display().to_string();
    program.split(' ').map(String::from).chain([file]).collect()
}

/// Both pods are replaced at once, early in their matches, so no match ends as its pod is killed.
fn scenario(target: &str, shutdown: &str, grace: &str) -> Value {
    let bot = target.split('-').next();
    json!({
        "load": {"players": 18, "ramp": "500ms"},
        "match": {"length": "6s"},
        "bot": {"script": bot, "input_hz": 4, "vars": {"token": "test-token"}},
        "fleet": {"local": {
            "command": server_command(target), "replicas": 2, "grace": grace, "max_unavailable": 2,
            "env": {
                "SHUTDOWN": shutdown, "MATCH_MS": 6000, "TRUTH_FILE": "truth.jsonl",
                "PYTHONPATH": repository("tests/targets/pyws/packages"),
            },
        }},
        "steps": ["rollout"],
    })
}

/// The matches that the servers began, and those of them that they did not finish with every player.
fn truth(run: &Run) -> (usize, BTreeSet<String>) {
    let log = fs::read_to_string(run.folder().join("truth.jsonl")).unwrap();
    let (mut started, mut lost) = (0, BTreeSet::new());
    for row in log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
    {
        let id = row["match"].as_str().unwrap().to_owned();
        if row["event"] == "started" {
            started += 1;
            lost.insert(id);
        } else if row["event"] == "finished" && row["players"] == 3 {
            lost.remove(&id);
        }
    }
    (started, lost)
}

#[track_caller]
fn assert_agrees_with_the_servers(run: &Run, cause: Option<&str>) {
    let (report, (started, lost)) = (run.report(), truth(run));
    let reported = report["lost_matches"].as_array().unwrap();
    let ids = reported
        .iter()
        .map(|game| game["id"].as_str().unwrap().to_owned());
    assert_eq!(ids.collect::<BTreeSet<_>>(), lost, "{run}");
    assert_eq!(report["matches"]["total"], started, "{run}");
    assert!(report["matches"]["exposed"].as_u64() > Some(0), "{run}");
    match cause {
        None => drop(run.loses_nothing()),
        Some(cause) => {
            run.exits(1);
            let explained = |game: &Value| game["cause"] == cause && game["pod"].is_string();
            assert!(!lost.is_empty() && reported.iter().all(explained), "{run}");
        }
    }
}

#[test]
#[ignore = "needs Node and Python"]
fn the_lost_matches_are_those_that_each_framework_says_it_lost() {
    let modes = [
        ("drain", "20s", None),
        ("drain", "1s", Some("grace-too-short")),
        ("default", "20s", Some("exited-early")),
        ("close", "20s", Some("exited-early")),
    ];
    let cases = ["colyseus", "socketio", "json"].map(|bot| modes.map(|mode| (bot, mode)));
    // Colyseus has no such mode: its default is to close.
    let exists = |(bot, mode): &(&str, (&str, _, _))| (*bot, mode.0) != ("colyseus", "close");
    let newer = ["colyseus-0.17", "colyseus-0.18"].map(|it| [(it, modes[0]), (it, modes[2])]);
    side_by_side(
        (cases.into_iter().flatten().filter(exists)).chain(newer.into_iter().flatten()),
        |(bot, (shutdown, grace, cause))| {
            let run = Trial::yaml(&scenario(bot, shutdown, grace).to_string()).run();
            assert_agrees_with_the_servers(&run, cause);
            // An input that was paired with nothing would count at its age, of seconds.
            assert!(
                run.report()["rtt_ms"]["p50"].as_f64().unwrap_or(0.0) < 500.0,
                "{run}"
            );
        },
    );
}

#[test]
#[ignore = "needs Node and Python"]
fn the_lost_matches_are_the_servers_own_over_tcp_udp_and_deflate() {
    let modes = [
        ("drain", "20s", None),
        ("drain", "1s", Some("grace-too-short")),
        ("default", "20s", Some("exited-early")),
    ];
    let cases = ["tcp", "udp", "ws"].map(|protocol| modes.map(|mode| (protocol, mode)));
    side_by_side(
        cases.into_iter().flatten(),
        |(protocol, (shutdown, grace, cause))| {
            let mut scenario = scenario("", shutdown, grace);
            scenario["bot"]["script"] = json!(repository("benches/arena/bot.lua"));
            scenario["bot"]["vars"] = json!({"length": "u32be", "deflate": true});
            let (local, targets) = (&mut scenario["fleet"]["local"], repository("tests/targets"));
            local["protocol"] = json!(protocol);
            local["command"] = match protocol {
                "ws" => json!(["node", targets.join("ws/server.js")]),
                _ => json!(["python3", targets.join("twisted/server.py"), protocol]),
            };
            local["env"]["PYTHONPATH"] = json!(targets.join("twisted/packages"));
            local["env"]["LOSS"] = json!(0.02);
            assert_agrees_with_the_servers(&Trial::yaml(&scenario.to_string()).run(), cause);
        },
    );
}

#[test]
#[ignore = "needs Node and Python"]
fn each_starter_passes_at_the_first_try_on_a_server_that_drains() {
    side_by_side(["colyseus", "socketio", "json"], |bot| {
        let init = Trial::command(&["init", "--bot", bot]).run();
        let env = json!({
            "SHUTDOWN": "drain", "PYTHONPATH": repository("tests/targets/pyws/packages"),
        });
        let trial = starter(&init)
            .set(&format!(
                "fleet.local.command={}",
                json!(server_command(bot))
            ))
            .set(&format!("fleet.local.env={env}"));
        passes_cleanly(&trial.run());
    });
}

#[test]
#[ignore = "needs Node and Python"]
fn a_wrong_token_is_named_in_each_frameworks_own_way() {
    let cases = [
        (
            "json",
            "bot.vars.token=wrong",
            "authentication failed: HTTP 401",
        ),
        (
            "socketio",
            "bot.vars.token=wrong",
            "turned away: unauthorized",
        ),
        (
            "colyseus-0.18",
            "bot.vars.room=none",
            "turned away: provided room name \"none\" not defined",
        ),
        (
            "colyseus",
            "bot.vars.room=none",
            "turned away: provided room name \"none\" not defined",
        ),
    ];
    side_by_side(cases, |(bot, setting, expected)| {
        let scenario = scenario(bot, "drain", "20s").to_string();
        Trial::subcommand("probe", &scenario)
            .set(setting)
            .run()
            .exits(1)
            .says(expected);
    });
}

#[test]
#[ignore = "needs Node"]
fn the_decoded_state_is_the_servers_after_each_of_many_changes() {
    side_by_side(["colyseus", "colyseus-0.17", "colyseus-0.18"], |target| {
        let mut scenario = scenario(target, "default", "1s");
        scenario["match"] = json!({"seats": 1, "length": "2m"});
        scenario["bot"]["script"] = json!(repository("tests/targets/colyseus/churn.lua"));
        let local = &mut scenario["fleet"]["local"];
        local["replicas"] = json!(1);
        // Only the address that the seat names has the room.
        local["env"]["PUBLIC_ADDRESS"] = json!("localhost:$(PORT)");
        let probe = Trial::subcommand("probe", &scenario.to_string());
        let run = probe.with(|it| it.args(["--players", "2"])).run();
        run.exits(0).says("connect ws://localhost:");
    });
}

/// The recipe of the manual.
const NGINX: &str = include_str!("../targets/nginx.yaml");

#[test]
#[ignore = "needs Node and nginx"]
fn cards_in_schema_state_and_a_proxy_as_a_service_agree_with_the_servers() {
    let endings = [("drain", None), ("default", Some("exited-early"))];
    let cases = [true, false].map(|cards| endings.map(|ending| (cards, ending)));
    side_by_side(cases.into_iter().flatten(), |(cards, (shutdown, cause))| {
        let run = if cards {
            Trial::yaml(&scenario("colyseus-0.18", shutdown, "20s").to_string())
                .set("bot.script=colyseus-state")
                .set("match.length=15s")
        } else {
            let command = json!(server_command("socketio"));
            Trial::yaml(NGINX)
                .set(&format!("fleet.local.command={command}"))
                .set(&format!("fleet.local.env.SHUTDOWN={shutdown}"))
                .set("fleet.local.env.TRUTH_FILE=truth.jsonl")
        };
        assert_agrees_with_the_servers(&run.run(), cause);
    });
}

/// Runs a program of Postgres, which is not on Debian's path and refuses to run as root.
const POSTGRES: &str = r#"#!/bin/sh
set -- "$(ls /usr/lib/postgresql/*/bin/"${0##*/}" | tail -n 1)" "$@"
test "$(id -u)" = 0 || exec "$@"
chown nobody "$SERVICE_DIR" && cd / && exec setpriv --reuid nobody --regid nogroup --clear-groups "$@"
"#;

#[test]
#[ignore = "needs Node, Postgres and Redis"]
fn boardgame_io_passes_by_resuming_and_has_saved_every_match() {
    let programs = tempfile::tempdir().unwrap();
    for name in ["initdb", "postgres"] {
        let path = programs.path().join(name);
        fs::write(&path, POSTGRES).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let path = format!(
        "{}:{}",
        programs.path().display(),
        std::env::var("PATH").unwrap()
    );
    let trial = Trial::file("tests/targets/boardgameio/scenario.yaml");
    let run = trial.with(|command| command.env("PATH", path)).run();
    let report = run.loses_nothing().report();
    assert!(report["matches"]["exposed"].as_u64() > Some(0), "{run}");
    assert!(!run.read("completed-3.txt").is_empty(), "{run}");
}

/// A private authority, a server's certificate for `localhost`, and a client's.
fn make_certificates(folder: &Path) {
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    for (name, options) in [
        ("ca", String::new()),
        (
            "server",
            format!("{signed} -addext subjectAltName=DNS:localhost"),
        ),
        ("client", signed.into()),
    ] {
        let line = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        );
        openssl(folder, &line);
    }
}

fn openssl(folder: &Path, line: &str) {
    let mut openssl = Command::new("openssl");
    openssl.args(line.split_whitespace()).current_dir(folder);
    let made = openssl.output().unwrap();
    assert!(made.status.success(), "{}", made.stderr.escape_ascii());
}

#[test]
#[ignore = "needs openssl"]
fn the_certificates_of_one_line_of_openssl_work_and_are_still_checked() {
    drainproof::internal::install_crypto();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let own = "req -x509 -key key -subj /CN=localhost";
    for line in [
        "genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out key",
        "genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out other-key",
        &format!("{own} -out plain"),
        &format!("{own} -out named -addext subjectAltName=DNS:localhost"),
        &format!("{own} -out elsewhere -addext subjectAltName=DNS:game.test"),
        "x509 -in named -signkey key -days -1 -out expired",
        "req -new -key key -subj /CN=bot -out request",
        "x509 -req -in request -CA plain -CAkey key -out client",
    ] {
        openssl(folder.path(), line);
    }
    let cases = [
        ("named", "named", "localhost", "key", 0, "Completed"),
        ("plain", "plain", "localhost", "key", 0, "Completed"),
        (
            "elsewhere",
            "elsewhere",
            "127.0.0.1 as game.test",
            "key",
            0,
            "Completed",
        ),
        (
            "named",
            "named",
            "localhost as game.test",
            "key",
            1,
            "not valid for name",
        ),
        (
            "plain",
            "plain",
            "127.0.0.1",
            "key",
            1,
            "not valid for name",
        ),
        (
            "elsewhere",
            "elsewhere",
            "localhost",
            "key",
            1,
            "not valid for name",
        ),
        (
            "expired",
            "expired",
            "localhost",
            "key",
            1,
            "TLS: the server's certificate has expired",
        ),
        (
            "named",
            "plain",
            "localhost",
            "key",
            1,
            "name it in bot.tls.ca",
        ),
        (
            "named",
            "named",
            "localhost",
            "other-key",
            2,
            "does not go with",
        ),
    ];
    side_by_side(cases, |(served, ca, host, key, code, expected)| {
        let chain = vec![CertificateDer::from_pem_file(file(served)).unwrap()];
        let config = rustls::ServerConfig::builder_with_provider(provider.clone());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let config =
            config.with_single_cert(chain, PrivateKeyDer::from_pem_file(file("key")).unwrap());
        let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
        let server = Mock::tcp(move |stream| {
            let accept = acceptor.accept(stream);
            async move {
                let mut stream = accept.await.ok()?;
                let head = connections::head(&mut stream).await?;
                connections::play(stream, &head, &[RESULT]).await
            }
        });
        let (host, name) = host
            .split_once(" as ")
            .map_or((host, None), |(host, name)| (host, Some(name)));
        let url = server
            .url
            .replace("ws://127.0.0.1", &format!("wss://{host}"));
        let tls = json!({"ca": file(ca), "cert": file("client"), "key": file(key), "name": name});
        let probe = connections::trial("probe", &url, SCRIPT).set(&format!("bot.tls={tls}"));
        probe.run().exits(code).says(expected);
    });
}

#[test]
#[ignore = "needs openssl"]
fn framed_tcp_goes_over_tls_to_a_server_that_proves_its_name() {
    drainproof::internal::install_crypto();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap();
    let folder = tempfile::tempdir().unwrap();
    make_certificates(folder.path());
    let file = |name: &str| folder.path().join(name);
    let chain = vec![CertificateDer::from_pem_file(file("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(file("server.key")).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
    let echo = Mock::tcp(move |stream| {
        let accept = acceptor.accept(stream);
        async move {
            let (mut from, mut to) = tokio::io::split(accept.await?);
            tokio::io::copy(&mut from, &mut to).await
        }
    });
    for (name, code, words) in [
        ("localhost", 0, "Completed"),
        ("game.test", 1, "not valid for name"),
    ] {
        let script = format!(
            "local s = bot.connect(bot.url, {{length = 'varint', tls_name = '{name}'}})
             bot.started(s, 1); s:send 'result'; s:expect 'result'; bot.result()"
        );
        let probe = connections::trial("probe", &echo.url.replace("ws://", "tls://"), &script);
        let tls = json!({"ca": file("ca.pem")});
        probe
            .set(&format!("bot.tls={tls}"))
            .run()
            .exits(code)
            .says(words);
    }
}

/// A pod whose port is nginx, which ends TLS and asks for a client certificate. It outlives the
/// server behind it, as a sidecar should. The server has the same port on another address.
const POD: &str = r#"
mkdir "$POD_NAME"
cat >"$POD_NAME/nginx.conf" <<END
daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  server {
    listen 127.0.0.1:$PORT ssl;
    ssl_certificate $CERTS/server.pem; ssl_certificate_key $CERTS/server.key;
    ssl_client_certificate $CERTS/ca.pem; ssl_verify_client on;
    location / {
      proxy_pass http://127.0.0.2:$PORT; proxy_http_version 1.1;
      proxy_set_header Upgrade \$http_upgrade; proxy_set_header Connection upgrade;
    }
  }
}
END
(
  until bash -c ": </dev/tcp/127.0.0.2/$PORT" 2>/dev/null; do sleep 0.1; done
  exec nginx -p "$PWD/$POD_NAME" -c nginx.conf -e stderr
) &
HOST=127.0.0.2 exec "$@"
"#;

#[test]
#[ignore = "needs Node, nginx and openssl"]
fn a_script_passes_and_fails_rightly_over_tls_and_trusts_no_stranger() {
    let folder = tempfile::tempdir().unwrap();
    make_certificates(folder.path());
    let file = |name: &str| folder.path().join(name);
    let trial = |subcommand, shutdown, host: &str, tls: Value| {
        let mut scenario = scenario("socketio", shutdown, "20s");
        let command = [
            vec!["sh".into(), "pod.sh".into()],
            server_command("socketio"),
        ]
        .concat();
        let local = &mut scenario["fleet"]["local"];
        local["command"] = json!(command);
        local["readiness"] = json!({"tcp": true});
        local["env"]["CERTS"] = json!(folder.path());
        (scenario["bot"]["script"], scenario["bot"]["tls"]) = (json!("bot.lua"), tls);
        // The fleet's door is a plain address, so the bot is told how to make it a secure one.
        let secure = format!("bot.url:gsub('^ws://127.0.0.1', 'wss://{host}') .. \"/");
        let bot = fs::read_to_string(repository("bots/socketio.lua")).unwrap();
        let bot = bot.replace("connect(\"/", &format!("connect({secure}"));
        let trial = Trial::subcommand(subcommand, &scenario.to_string());
        trial.write("pod.sh", POD).write("bot.lua", bot).run()
    };
    let all = json!({"ca": file("ca.pem"), "cert": file("client.pem"), "key": file("client.key")});
    let without = |keys: &[&str]| {
        let mut tls = all.clone();
        keys.iter().for_each(|key| tls[key] = Value::Null);
        tls
    };
    let cases = [
        (
            "localhost",
            without(&["ca"]),
            "unknown authority; name it in bot.tls.ca",
        ),
        ("127.0.0.1", all.clone(), "certificate not valid for name"),
        ("localhost", without(&["cert", "key"]), "rejected: HTTP 400"),
    ];
    side_by_side(cases, |(host, tls, expected)| {
        trial("probe", "drain", host, tls).exits(1).says(expected);
    });
    side_by_side(
        [("drain", None), ("default", Some("exited-early"))],
        |(shutdown, cause)| {
            assert_agrees_with_the_servers(
                &trial("run", shutdown, "localhost", all.clone()),
                cause,
            );
        },
    );
}
