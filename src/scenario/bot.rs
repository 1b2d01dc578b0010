//! The `bot` section, and the files that it names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use include_dir::{Dir, include_dir};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::check::{Invalid, require};
use super::{Client, Scenario, Span, Text, TlsFiles, Users};
use crate::net::{Tls, check_tls_name};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/bots");

/// Every file goes to every worker in one message, so each is kept to a size that travels quickly.
const LARGEST_FILE: usize = 32 << 20;

/// What each player does.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Bot {
    /// Inputs a second that each seat sends. May be a fraction.
    pub input_hz: f64,
    /// Where players go first. By default, the fleet's own front door.
    pub url: Option<String>,
    /// A Lua file that plays one match, or a built-in one: any that `init --bot`
    /// offers. By default, the reference bot plays.
    pub script: Option<String>,
    /// Values for the script, as `bot.vars`.
    pub vars: BTreeMap<String, Value>,
    /// A CSV file with a header and a row of credentials for each player, as `bot.user`.
    pub users: Option<String>,
    /// A `.proto` file with the script's message types.
    pub proto: Option<String>,
    /// Folders in which its imports are looked for, as with protoc's `-I`, before its own.
    pub proto_paths: Vec<String>,
    /// A client of your own, which prints events. It gets `DRAINPROOF_URL` and `DRAINPROOF_PLAYER`.
    pub command: Option<Vec<Text>>,
    /// More variables for the client.
    pub env: BTreeMap<String, Text>,
    /// For each event, a regular expression that finds it in the client's own log. Its named
    /// groups are the event's fields.
    pub patterns: BTreeMap<String, String>,
    /// How many players each process of the client plays. It gets this as `DRAINPROOF_PLAYERS`.
    pub players_per_process: u64,
    /// How many of the players are the client, while the script plays the rest.
    pub witnesses: Option<u64>,
    /// Certificates for `wss://` and `https://`.
    pub tls: TlsFiles,
    /// How long the reference bot takes between its ticket and connecting.
    pub join_delay: Span,
    /// What the files above hold, once they have been read.
    #[serde(skip)]
    pub loaded: Loaded,
}

impl Default for Bot {
    fn default() -> Self {
        Self {
            input_hz: 5.0,
            url: None,
            script: None,
            vars: BTreeMap::new(),
            users: None,
            proto: None,
            proto_paths: Vec::new(),
            command: None,
            env: BTreeMap::new(),
            patterns: BTreeMap::new(),
            players_per_process: 1,
            witnesses: None,
            tls: TlsFiles::default(),
            join_delay: Span::default(),
            loaded: Loaded::default(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub script: Option<Arc<Script>>,
    pub client: Option<Arc<Client>>,
    pub tls: Tls,
}

/// A script with all that it reads, so that a worker needs no file.
#[derive(Default, Serialize, Deserialize)]
pub struct Script {
    pub name: String,
    pub source: String,
    pub vars: BTreeMap<String, Value>,
    pub users: Option<Users>,
    /// An encoded `FileDescriptorSet`.
    pub proto: Vec<u8>,
}

/// It holds credentials, so it shows only its name.
impl std::fmt::Debug for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Script").field(&self.name).finish()
    }
}

/// A file of `bots/`, by its path there without `.lua`.
pub fn built_in_bot(name: &str) -> Option<&'static str> {
    built_in_file(&format!("{name}.lua"))
}

/// Any file of `bots/`.
pub fn built_in_file(path: &str) -> Option<&'static str> {
    BUILT_IN.get_file(path)?.contents_utf8()
}

fn invalid(key: &str, message: impl ToString) -> Invalid {
    Invalid {
        path: format!("bot.{key}"),
        message: message.to_string(),
    }
}

impl Scenario {
    /// Reads the files that the `bot` section names, and hides its accounts.
    pub(super) fn load_bot(&mut self) -> Result<(), Invalid> {
        let bot = &self.bot;
        let cert = self.bot_file("tls.cert", &bot.tls.cert)?;
        let key = self.bot_file("tls.key", &bot.tls.key)?;
        let message = "a client certificate needs both `cert` and `key`";
        require(cert.is_some() == key.is_some(), "bot.tls", message)?;
        let tls = Tls {
            ca: self.bot_file("tls.ca", &bot.tls.ca)?,
            identity: cert.zip(key),
            name: bot.tls.name.clone(),
        };
        let name = tls.name.as_deref().map(check_tls_name);
        name.transpose().map_err(|why| invalid("tls.name", why))?;
        tls.trusting(rustls::RootCertStore::empty())?;
        let message = "`users` and `proto` are for a script; set `script`";
        let unused = bot.script.is_none() && (bot.users.is_some() || bot.proto.is_some());
        require(!unused, "bot", message)?;
        let has_proto = bot.proto_paths.is_empty() || bot.proto.is_some();
        require(
            has_proto,
            "bot.proto_paths",
            "these are for imports; set `proto`",
        )?;
        let script = (bot.script.as_ref())
            .map(|name| self.script(name))
            .transpose()?;
        let users = script.iter().flat_map(|script| &script.users);
        for cell in users.flat_map(|users| &users.rows).flatten() {
            self.secrets.add(cell);
        }
        let script = script.map(Arc::new);
        let client = self.client()?.map(Arc::new);
        self.bot.loaded = Loaded {
            script,
            client,
            tls,
        };
        Ok(())
    }

    fn script(&self, name: &str) -> Result<Script, Invalid> {
        let (name, source) = match (self.read(name, LARGEST_FILE), built_in_bot(name)) {
            (Ok(source), _) => (name.into(), source),
            (Err(_), Some(source)) => (format!("{name}.lua"), source.into()),
            (Err(why), None) => {
                let stem = name
                    .strip_suffix(".lua")
                    .filter(|stem| built_in_bot(stem).is_some());
                let hint = stem.map(|stem| format!(". For the built-in bot, write `{stem}`"));
                let message = self.unreadable(name, &why) + &hint.unwrap_or_default();
                return Err(invalid("script", message));
            }
        };
        let users = self.bot_file("users", &self.bot.users)?;
        let users = users.map(|text| Users::parse(&text).map_err(|why| invalid("users", why)));
        let users = users.transpose()?;
        if let Some(rows) = users.as_ref().map(|users| users.rows.len() as u64) {
            // A server may throw a player out when its account signs in again, and be blamed for it.
            let players = self.most_players();
            let message = format!(
                "the file has {rows} accounts, but up to {players} players play at once; add rows, or repeat them if players may share an account"
            );
            require(rows >= players, "bot.users", message)?;
        }
        self.bot_file("proto", &self.bot.proto)?;
        let proto = (self.bot.proto.as_ref()).map(|path| self.compile_proto(path));
        Ok(Script {
            name,
            source,
            vars: self.bot.vars.clone(),
            users,
            proto: proto.transpose()?.unwrap_or_default(),
        })
    }

    fn bot_file(&self, key: &str, path: &Option<String>) -> Result<Option<String>, Invalid> {
        let read = |path: &String| {
            (self.read(path, LARGEST_FILE)).map_err(|why| invalid(key, self.unreadable(path, &why)))
        };
        path.as_ref().map(read).transpose()
    }

    fn unreadable(&self, path: &str, why: &std::io::Error) -> String {
        format!("cannot read {}: {why}", self.folder.join(path).display())
    }

    fn compile_proto(&self, file: &str) -> Result<Vec<u8>, Invalid> {
        // Whole paths, so that the file is found under a root however the two are written.
        let whole = |key, path: &str| {
            let whole = self.folder.join(path).canonicalize();
            whole.map_err(|why| invalid(key, self.unreadable(path, &why)))
        };
        let file = self.folder.join(file);
        let own_folder = file
            .parent()
            .filter(|it| *it != Path::new(""))
            .unwrap_or(Path::new("."));
        let own_folder = own_folder
            .canonicalize()
            .map_err(|why| invalid("proto", why))?;
        let file = own_folder.join(file.file_name().unwrap_or_default());
        let roots = self
            .bot
            .proto_paths
            .iter()
            .map(|root| whole("proto_paths", root));
        let roots: Vec<PathBuf> = roots.chain([Ok(own_folder)]).collect::<Result<_, _>>()?;
        let compile = || {
            let mut compiler = protox::Compiler::new(&roots)?;
            compiler.include_imports(true).open_file(&file)?;
            Ok(compiler.encode_file_descriptor_set())
        };
        compile().map_err(|error: protox::Error| {
            let hint = match error.is_file_not_found() {
                true => "; add the folder that its path starts from to `bot.proto_paths`",
                false => "",
            };
            // Its `Debug` is the form with the file and the line.
            invalid("proto", format!("{error:?}{hint}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::scenario::{Scenario, parse};

    fn load(bot: &str) -> Result<Scenario, String> {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
        write("two.csv", "\u{feff}token\ns3cret\nhidden\n");
        write("one.csv", "token\ns3cret\n");
        write(
            "game.proto",
            "syntax = \"proto3\";\nmessage M { int33 a = 1; }",
        );
        std::fs::create_dir_all(folder.path().join("api/v1")).unwrap();
        write("api/v1/card.proto", "syntax = 'proto3'; message Card {}");
        write(
            "api/v1/hand.proto",
            "syntax = 'proto3'; import 'v1/card.proto'; message Hand { Card top = 1; }",
        );
        let text = format!("load: {{players: 2}}\nmatch: {{seats: 1}}\nbot: {{{bot}}}");
        parse(&text, "s.yaml", folder.path(), &[]).map_err(|error| error.to_string())
    }

    #[test]
    fn a_fault_in_a_file_is_named_before_the_run() {
        for (bot, expected) in [
            ("script: echo.lua", "For the built-in bot, write `echo`"),
            ("script: echo, proto: game.proto", "game.proto:2:13"),
            (
                "script: echo, users: one.csv",
                "1 accounts, but up to 2 players",
            ),
            (
                "script: echo, proto: api/v1/hand.proto",
                "to `bot.proto_paths`",
            ),
            (
                "script: echo, proto: game.proto, proto_paths: [none]",
                "cannot read",
            ),
            ("users: two.csv", "set `script`"),
            ("tls: {ca: two.csv}", "no valid PEM certificate"),
            ("tls: {name: 'game.test:443'}", "no scheme or port"),
            ("tls: {cert: two.csv}", "both `cert` and `key`"),
        ] {
            let error = load(bot).unwrap_err();
            assert!(
                error.starts_with("s.yaml:3") && error.contains(expected),
                "{error}"
            );
        }
    }

    #[test]
    fn imports_are_found_from_the_roots_given() {
        let scenario = load("script: echo, proto: ./api/v1/hand.proto, proto_paths: [api/v1/..]");
        let script = scenario.unwrap().bot.loaded.script.unwrap();
        let pool = prost_reflect::DescriptorPool::decode(script.proto.as_slice()).unwrap();
        assert!(pool.get_message_by_name("Card").is_some());
    }

    #[test]
    fn every_cell_of_the_accounts_is_a_secret() {
        let secrets = load("script: echo, users: two.csv").unwrap().secrets;
        assert_eq!(secrets.scrub("s3cret hidden"), "[secret] [secret]");
    }
}
