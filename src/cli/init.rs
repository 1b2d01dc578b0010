//! `drainproof init`

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use super::{Error, Exit, print};
use crate::scenario::{self, built_in_bot, built_in_file};

const SCENARIO: &str = "scenario.yaml";
/// Generated for editors, and the same for every bot.
const TYPES: &str = "types/drainproof.lua";
const SCHEMA: &str = "types/scenario.schema.json";

/// Nakama's command, and the keys that it needs beside it.
const NAKAMA: &str = r#"[nakama, --config, local.yml, --name, $(POD_NAME), --shutdown_grace_sec, 20,
      --database.address, "postgres@$(HOST):$(DB_PORT)/postgres",
      --socket.address, $(HOST), --socket.port, $(PORT),
      --console.address, $(HOST), --console.port, $(CONSOLE_PORT)]
    env: {NAKAMA_TELEMETRY: 0}
    # It also listens on two ports below these.
    ports: [CONSOLE_GRPC_PORT, GRPC_PORT, PORT, CONSOLE_PORT]
    readiness: {path: /healthcheck}
    services:
      - name: db
        command: [sh, -c, 'initdb -U postgres $SERVICE_DIR && exec postgres -D $SERVICE_DIR -k "" -h $HOST -p $PORT']
        readiness: {exec: [pg_isready, -h, $(HOST), -p, $(PORT)]}
        setup: [nakama, migrate, up, --database.address, "postgres@$(HOST):$(PORT)/postgres"]"#;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Bot {
    /// JSON messages, with a bearer token
    Json,
    /// Colyseus 0.16 to 0.18, in a room that sends messages
    Colyseus,
    /// The same, in a room that speaks through its schema state
    ColyseusState,
    /// Socket.IO 4
    Socketio,
    /// Nakama 3
    Nakama,
    /// ASP.NET Core SignalR
    Signalr,
    /// Phoenix Channels
    Phoenix,
    /// Any echo server
    Echo,
    /// drainproof's own session tier, which needs no server of yours
    Racer,
}

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The bot to start from
    #[arg(long, value_name = "NAME", default_value = "racer", ignore_case = true)]
    bot: Bot,
    /// Write an example of a client of your own, and a server for it, in place of a script
    #[arg(long, conflicts_with = "bot")]
    client: bool,
}

impl Bot {
    /// Its file in `bots/`, and a command that might start a server for it.
    fn parts(self) -> (&'static str, &'static str) {
        match self {
            Self::Json => ("json", "[python3, server.py]"),
            Self::Colyseus => ("colyseus", "[node, server.js]"),
            Self::Socketio => ("socketio", "[node, server.js]"),
            Self::ColyseusState => ("colyseus-state", "[node, server.js]"),
            Self::Nakama => ("nakama", NAKAMA),
            Self::Signalr => (
                "signalr",
                "[dotnet, Game.dll, --urls, \"http://$(HOST):$(PORT)\"]",
            ),
            Self::Phoenix => ("phoenix", "[mix, phx.server]"),
            Self::Echo => ("echo", "[./server]"),
            Self::Racer => ("racer", "[./server]"),
        }
    }

    fn scenario(self) -> String {
        let (name, command) = self.parts();
        let (seats, length, grace, hz) = match self {
            Self::Echo => ("1", "10s", "30s", 5),
            Self::Nakama => ("2", "10s", "30s", 2),
            Self::ColyseusState => ("{min: 1, max: 4}", "2m", "3m", 2),
            _ => ("3", "10s", "30s", 5),
        };
        let vars = match self {
            Self::Json | Self::Socketio | Self::Signalr | Self::Phoenix => {
                "  vars:\n    token: ${TOKEN:-test-token}\n"
            }
            Self::Colyseus => "  vars:\n    room: race\n",
            Self::ColyseusState => "  vars:\n    room: uno\n",
            Self::Nakama => "  vars:\n    key: ${NAKAMA_KEY:-defaultkey}\n    rpc: find_match\n",
            Self::Echo | Self::Racer => "",
        };
        let ready = if self == Self::Nakama {
            "/healthcheck"
        } else {
            "/ready"
        };
        let limit = match self {
            Self::Nakama | Self::ColyseusState => "measures:\n    move: {p95: 500ms}",
            _ => "rtt_p99: 250ms",
        };
        let (off, note) = match self {
            Self::Racer => ("# ", "Your server, in place of the reference tier."),
            _ => ("", "Your server."),
        };
        format!(
            "\
# yaml-language-server: $schema={SCHEMA}
name: {name}
load:
  players: 60
  ramp: 3s
match:
  seats: {seats}
  length: {length}  # the longest that a match lasts
bot:
  script: bot.lua
  input_hz: {hz}
{vars}  # For a server that is running already, give its URL and remove `fleet` and the rollout.
  # url: wss://game.example.com
fleet:
  local:
    # {note} It must listen on $PORT, and answer GET {ready} with 200.
    {off}command: {command}
    replicas: 2
    grace: {grace}  # as terminationGracePeriodSeconds
steps:
  - hold: 3s
  - rollout
expect:
  {limit}
"
        )
    }
}

pub fn run(args: Args) -> Result<Exit, Error> {
    let lua = |name| built_in_bot(name).unwrap_or_default().to_owned();
    let example = |name| {
        let text = built_in_file(&format!("client/{name}"));
        (name, text.unwrap_or_default().to_owned())
    };
    let mut files = if args.client {
        Vec::from([SCENARIO, "client.py", "server.py"].map(example))
    } else {
        vec![
            (SCENARIO, args.bot.scenario()),
            ("bot.lua", lua(args.bot.parts().0)),
        ]
    };
    let to_edit = files.len();
    files.extend((!args.client).then(|| (TYPES, lua("types/drainproof"))));
    files.push((SCHEMA, format!("{:#}\n", scenario::schema().as_value())));
    let folder = args.folder.strip_prefix(".").unwrap_or(&args.folder);
    let files = Vec::from_iter(
        files
            .into_iter()
            .map(|(name, text)| (folder.join(name), text)),
    );
    let exists = |path: &PathBuf| path.symlink_metadata().is_ok();
    if let Some((path, _)) = files[..to_edit].iter().find(|(path, _)| exists(path)) {
        let path = path.display();
        return Err(
            format!("{path} exists already, so nothing was written; name another folder").into(),
        );
    }
    for (path, text) in files.iter().filter(|(path, _)| !exists(path)) {
        let write = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::File::create_new(path)?.write_all(text.as_bytes())
        };
        write().map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        print(&format!("wrote {}\n", path.display()));
    }
    let scenario = files[0].0.display();
    let first = match args.bot {
        Bot::Racer => "Next:".into(),
        _ => format!("Set fleet.local.command in {scenario} to start your server. Then:"),
    };
    print(&format!(
        "\n{first}\n  drainproof probe {scenario}   # one match, frame by frame\n  \
         drainproof run {scenario}     # a rollout under load, and a verdict\n"
    ));
    Ok(Exit::Pass)
}
