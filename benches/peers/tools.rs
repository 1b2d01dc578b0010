//! How each tool is told to do the same work, and where it reports its RTT.

use std::fs::{File, read_to_string};
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// `players` arrive over `ramp`, and each sends `hz` inputs a second for `length`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Work {
    pub players: u64,
    pub hz: f64,
    pub ramp: Duration,
    pub length: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Tool {
    /// Raw epoll on the reference protocol.
    BaselinePlay,
    /// drainproof's reference bot.
    Reference,
    /// Raw epoll against the echo.
    BaselineEcho,
    /// drainproof with `echo.lua`.
    Scripted,
    K6,
    Artillery,
    /// drainproof with `racer.lua`, on the reference protocol.
    Racer,
    /// `echo.lua` over TLS. It needs `openssl`.
    Tls,
    /// Its work in MessagePack.
    Msgpack,
    /// Its work in Protobuf.
    Protobuf,
    /// Its work in JSON, with Lua functions for each input and answer.
    Functions,
}

impl Tool {
    pub fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |value| value.get_name().to_owned())
    }

    /// The floor for the messages that this tool sends.
    pub fn baseline(self) -> Self {
        match self {
            Self::BaselinePlay | Self::Reference | Self::Racer => Self::BaselinePlay,
            _ => Self::BaselineEcho,
        }
    }

    /// The `bot` section of drainproof's scenario.
    fn bot(self, server: SocketAddr, here: &Path) -> Value {
        let [queue, echo] = ["queue", "echo"].map(|path| format!("ws://{server}/{path}"));
        match self {
            Self::Reference => json!({"url": queue}),
            Self::Racer => json!({"url": queue, "script": "racer"}),
            Self::Scripted => json!({"url": echo, "script": "echo"}),
            Self::Tls => {
                let url = format!("wss://{server}/echo");
                json!({"url": url, "script": "echo", "tls": {"ca": crate::tls::CERTIFICATE}})
            }
            _ => json!({
                "url": echo, "script": here.join("codecs.lua"), "proto": here.join("input.proto"),
                "vars": {"form": self.name()},
            }),
        }
    }

    /// The command, which leaves its report in `folder`. No tool sends telemetry.
    pub fn command(self, server: SocketAddr, work: Work, folder: &Path) -> io::Result<Command> {
        let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers");
        let echo = format!("ws://{server}/echo");
        let mut command = Command::new(match self {
            Self::BaselinePlay | Self::BaselineEcho => std::env::current_exe()?,
            Self::K6 => "k6".into(),
            Self::Artillery => "artillery".into(),
            _ => env!("CARGO_BIN_EXE_drainproof").into(),
        });
        let seconds = |span: Duration| format!("{}s", span.as_secs_f64());
        match self {
            Self::BaselinePlay | Self::BaselineEcho => {
                let path = if self == Self::BaselinePlay {
                    "/play"
                } else {
                    "/echo"
                };
                command.arg("--be-baseline");
                command.arg(json!([server, path, work]).to_string())
            }
            Self::K6 => command
                .args(["run", "--quiet", "--no-usage-report", "--address="])
                .args([
                    "--summary-export=report.json",
                    "--summary-trend-stats=p(99)",
                ])
                .arg(here.join("k6.js")),
            Self::Artillery => {
                let phase =
                    json!({"duration": work.ramp.as_secs().max(1), "arrivalCount": work.players});
                let script = json!({
                    "config": {"target": echo, "processor": here.join("artillery.js"), "phases": [phase]},
                    "scenarios": [{"engine": "ws", "flow": [{"function": "play"}]}],
                });
                std::fs::write(folder.join("bench.json"), script.to_string())?;
                (command.args(["run", "--quiet", "--output", "report.json", "bench.json"]))
                    .envs([
                        ("ARTILLERY_DISABLE_TELEMETRY", "true"),
                        ("NO_UPDATE_NOTIFIER", "1"),
                    ])
                    .env("WORKERS", "1")
            }
            _ => {
                let mut bot = self.bot(server, &here);
                bot["input_hz"] = json!(work.hz);
                let scenario = json!({
                    "load": {"players": work.players, "ramp": seconds(work.ramp)},
                    "match": {"seats": 1, "length": seconds(work.length)},
                    "bot": bot,
                    // Or the run would wind down before its last players had connected.
                    "steps": [{"hold": "2s"}],
                });
                std::fs::write(folder.join("bench.yaml"), scenario.to_string())?;
                command.args(["run", "bench.yaml", "--out", "run"])
            }
        };
        let work = json!({
            "url": echo, "players": work.players, "hz": work.hz,
            "ramp_ms": work.ramp.as_millis() as u64, "length_ms": work.length.as_millis() as u64,
        });
        (command.env("WORK", work.to_string()).current_dir(folder))
            .stdin(Stdio::null())
            .stdout(File::create(folder.join("stdout"))?)
            .stderr(File::create(folder.join("stderr"))?);
        Ok(command)
    }

    /// The RTT at p99, in milliseconds, that the tool reported.
    pub fn reported_p99(self, folder: &Path) -> Option<f64> {
        let (file, pointer) = match self {
            Self::BaselinePlay | Self::BaselineEcho => ("stdout", ""),
            Self::K6 => ("report.json", "/metrics/rtt/p(99)"),
            Self::Artillery => ("report.json", "/aggregate/summaries/rtt/p99"),
            _ => ("run/report.json", "/rtt_ms/p99"),
        };
        let report: Value = serde_json::from_str(&read_to_string(folder.join(file)).ok()?).ok()?;
        report.pointer(pointer)?.as_f64()
    }
}
