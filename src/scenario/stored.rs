//! The scenario as a run stores it: every key, and no text that may be a credential.
//!
//! Text is left out for where it stands, so no guess about a name or a value has to be right.
//! The same places give the values to mask, should a server or a command print them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};

use super::credentials::{is_boolean, names_credential, random_words};
use super::secrets::{MASK, NAMED, SHORTEST, Secrets};
use crate::yaml::{Node, Value};

/// Every value below one of these keys is the user's own.
const VALUES: [&str; 4] = ["env", "vars", "headers", "annotations"];
/// A program and its arguments, as a list or as a line of shell.
const COMMANDS: [&str; 6] = ["command", "args", "exec", "run", "setup", "on_change"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is fixed")
}

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\$(\{[[:word:]]+\}|[A-Z_]+)$"));
/// What may be secret in a URL: all before the host, a value of the query, and the fragment.
static URL_PARTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?<lead>://)(?<login>[^/?#]*|[^/?#]*:[^@]*)@|(?<key>[?&][^=&#]*=|#)(?<value>[^&#]*)")
});
/// `name:password@host`, with a scheme or without.
static PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|://)[^/:@]*:([^/].*)@[[:word:]\[.-]+(?:$|[:/?(,'\x22])"));
/// An option or a variable, with its value if that is in the same word.
static OPTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:(-*[A-Za-z_][[:word:].-]*)=[^=].*|--[a-z][a-z.-]*)$"));
static SHELL_WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"("[^"]*"|'[^']*'|\S)+"#));
/// A word, a small number, an address or a path. Masking these would only garble a log.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^([A-Za-z][a-z_]{0,11}|[A-Z_]{1,12}|[0-9]{1,5}(\.[0-9]+)?[A-Za-z%]{0,3}|([0-9.]{7,15}|localhost)(:[0-9]+)?|[.~]*/[[:word:]./-]*|[a-z_/-]+\.[a-z]{2,4})$",
    )
});

/// Where a text stands.
#[derive(Clone, Copy)]
enum Place<'a> {
    /// It is the value of this variable.
    Value(&'a str),
    Command,
    Other,
}

/// Calls `visit` with each text of the tree, or with all the texts of a command at once.
fn walk(node: &mut Node, place: Place, visit: &mut impl FnMut(Place, &mut [&mut String])) {
    // Kubernetes lists variables as `{name: A, value: b}`.
    let name = node.get("value").and(node.get("name"));
    let name = name.and_then(Node::text).map(String::from);
    match (&mut node.value, place) {
        (Value::Scalar { text, .. }, _) => visit(place, &mut [text]),
        (Value::List(items), Place::Command) => {
            let words = items.iter_mut().filter_map(|item| match &mut item.value {
                Value::Scalar { text, .. } => Some(text),
                _ => None,
            });
            visit(place, &mut Vec::from_iter(words));
        }
        (Value::List(items), _) => items.iter_mut().for_each(|item| walk(item, place, visit)),
        (Value::Map(entries), _) => {
            for entry in entries.iter_mut().filter(|entry| !entry.node.is_null()) {
                let place = match (place, entry.key.as_str(), &name) {
                    (Place::Value("env"), "name", Some(_)) => Place::Other,
                    (Place::Value("env"), "value", Some(name)) => Place::Value(name),
                    (Place::Value(_), key, _) => Place::Value(key),
                    (_, key, _) if VALUES.contains(&key) => Place::Value(key),
                    (_, key, _) if COMMANDS.contains(&key) => Place::Command,
                    _ => Place::Other,
                };
                walk(&mut entry.node, place, visit);
            }
        }
    }
}

/// The `NAME` of `NAME=value`.
fn assigned_name(word: &str) -> Option<&str> {
    Some(OPTION.captures(word)?.get(1)?.as_str())
}

fn is_url(text: &str) -> bool {
    text.contains("://") || (text.starts_with(['/', '$']) && text.contains('?'))
}

/// The YAML to store. `root` has every `${NAME}` as it was written, and its files are in `folder`.
pub(super) fn text(mut root: Node, folder: &Path, secrets: &Secrets) -> String {
    walk(&mut root, Place::Other, &mut |place, texts| match place {
        Place::Value(_) => *texts[0] = hidden(texts[0]).to_owned(),
        Place::Command => hide_arguments(texts, folder, secrets),
        Place::Other if is_url(texts[0]) => *texts[0] = secrets.scrub(&hide_in_url(texts[0])),
        Place::Other => {}
    });
    root.to_string()
}

/// The mask, unless `value` cannot be a credential.
fn hidden(value: &str) -> &str {
    let is_harmless = value.len() < SHORTEST || is_boolean(value) || REFERENCE.is_match(value);
    if is_harmless { value } else { MASK }
}

fn hide_in_url(url: &str) -> String {
    let hide = |part: &Captures| match part.name("login") {
        Some(login) => format!("://{}@", hidden(login.as_str())),
        None => format!("{}{}", &part["key"], hidden(&part["value"])),
    };
    URL_PARTS.replace_all(url, hide).into_owned()
}

/// Keeps programs, the names of options and variables, and files that exist.
fn hide_arguments(command: &mut [&mut String], folder: &Path, secrets: &Secrets) {
    let mut is_program = true;
    let mut program = String::new();
    for text in command {
        let mut words = Vec::new();
        for word in secrets.scrub(text).split_whitespace() {
            let is_option = OPTION.is_match(word);
            if is_program && !is_option {
                program = word.to_owned();
            }
            let is_known = is_program || program == "drainproof" || folder.join(word).exists();
            words.push(match assigned_name(word) {
                Some(name) => format!("{name}={}", hidden(&word[name.len() + 1..])),
                None if is_option || is_known => hide_in_url(word),
                None => hidden(word).to_owned(),
            });
            is_program = matches!(word, "&&" | "||" | "|")
                || word.ends_with(';')
                || (matches!(word, "-c" | "-ec") && program.ends_with("sh"))
                || (is_program && is_option);
        }
        **text = words.join(" ");
    }
}

/// Adds what `root`, whose `${NAME}`s have been replaced, hands to servers, scripts and commands.
pub(super) fn find_secrets(root: &Node, secrets: &mut Secrets) {
    let mut root = root.clone();
    let mut stored = HashSet::new();
    walk(&mut root, Place::Other, &mut |place, texts| {
        if let Place::Other = place {
            stored.extend(
                texts[0]
                    .split('/')
                    .chain([texts[0].as_str()])
                    .map(String::from),
            );
        }
    });
    let mut finder = Finder { secrets, stored };
    walk(&mut root, Place::Other, &mut |place, texts| match place {
        Place::Value(name) => {
            finder.value(name, texts[0]);
            // As in `JAVA_OPTS`, or in a database's connection string.
            finder.line(texts[0]);
        }
        Place::Command => {
            finder.arguments(texts.iter().map(|text| text.as_str()));
            texts.iter().for_each(|text| finder.line(text));
        }
        Place::Other if is_url(texts[0]) => finder.url(texts[0]),
        Place::Other => {}
    });
}

struct Finder<'a> {
    secrets: &'a mut Secrets,
    /// What is stored as it is, such as a namespace. It is no secret where a command repeats it.
    stored: HashSet<String>,
}

impl Finder<'_> {
    fn value(&mut self, name: &str, value: &str) {
        if is_boolean(value) || REFERENCE.is_match(value) {
            return;
        }
        if is_url(value) {
            self.url(value);
        } else if names_credential(name) {
            self.secrets.add(value);
        } else if !SETTING.is_match(value)
            && !self.stored.contains(value)
            && assigned_name(value).is_none()
        {
            self.secrets.possible.add(value);
        }
    }

    /// Text that a shell or a server may take apart.
    fn line(&mut self, line: &str) {
        self.arguments(SHELL_WORD.find_iter(line).map(|word| word.as_str()));
        let parts_words = |letter: char| letter.is_whitespace() || ";,".contains(letter);
        self.arguments(line.split(parts_words).filter(|word| !word.is_empty()));
        for value in NAMED.find(line).filter(|value| !SETTING.is_match(value)) {
            self.value("password", value);
        }
    }

    fn arguments<'a>(&mut self, words: impl Iterator<Item = &'a str>) {
        let unquoted = |text: &'a str| text.trim_matches(['"', '\'']);
        let is_scheme = |word: &str| ["bearer", "basic"].contains(&&*word.to_lowercase());
        let mut before = "";
        for word in words.map(unquoted) {
            let mut value = word;
            // `--set=db.password=x` has two names.
            for _ in 0..2 {
                if let Some(name) = assigned_name(value) {
                    value = unquoted(&value[name.len() + 1..]);
                    self.value(name, value);
                }
            }
            if is_scheme(before) {
                self.value("authorization", word);
            } else if let ("-u" | "--user", Some((_, password))) = (before, word.split_once(':')) {
                self.value("password", password);
            } else if let Some(header) = before.strip_suffix(':').filter(|_| !is_scheme(word)) {
                self.value(header, word);
            } else if before.starts_with("--") && !before.contains('=') && !word.starts_with('-') {
                self.value(before, word);
            }
            if is_url(value) || PASSWORD.is_match(value) {
                self.url(value);
            } else if !SETTING.is_match(value) {
                random_words(value).for_each(|word| self.secrets.add(word));
            }
            before = word;
        }
    }

    fn url(&mut self, url: &str) {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let password = PASSWORD.captures(address).or(PASSWORD.captures(url));
        if let Some(password) = password.and_then(|found| found.get(1)) {
            self.secrets.add(password.as_str());
            self.secrets
                .add(&percent_decode_str(password.as_str()).decode_utf8_lossy());
        }
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            // A URL inside this one is masked whole.
            match is_url(&value) {
                true => self.secrets.possible.add(&value),
                false => self.value(&name, &value),
            }
        }
        // A host's name may look random, as a load balancer's does.
        let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let login = authority.rsplit_once('@').map_or("", |(login, _)| login);
        if !login.contains(':') {
            self.secrets.possible.add(login);
        }
        let random = [login, path, query].into_iter().flat_map(random_words);
        random.for_each(|word| self.secrets.add(word));
    }
}

#[cfg(test)]
mod tests {
    use crate::scenario::{Scenario, parse};

    fn with(set: &str) -> Scenario {
        let base = "load: {players: 3}\nfleet: {local: {}}";
        parse(base, "s.yaml", &crate::repository(""), &[set.to_owned()]).unwrap()
    }

    fn on_cluster(template: &str) -> Scenario {
        let text = format!(
            "load: {{players: 3}}\nfleet: {{kubernetes: {{namespace: a, workload: deployment/b,\
             workers: {{image: c, template: {template}}}}}}}"
        );
        parse(&text, "s.yaml", ".".as_ref(), &[]).unwrap()
    }

    #[test]
    fn no_name_and_no_looks_are_needed_to_stay_out_of_the_stored_text() {
        for (set, kept) in [
            ("fleet.local.env.ODD=X", "ODD: \"[secret]\""),
            ("fleet.local.env.ODD=${UNSET:-X}", "ODD: \"[secret]\""),
            ("bot.vars={a: {odd: [X]}}", "odd:"),
            ("bot.vars={env: {name: X, odd: X}}", "odd:"),
            ("bot.url=ws://X@game/play", "ws://[secret]@game/play"),
            ("bot.url=ws://a:X/X@game/play", "@game/play"),
            (
                "bot.url=ws://game/?v=2&odd=X#X",
                "?v=2&odd=[secret]#[secret]",
            ),
            ("autoscaler.endpoint=http://a:X@hook", "@hook"),
            ("fleet.local.readiness.path=/up?odd=X", "/up?odd="),
            ("fleet.local.pre_stop.http_get=/drain?odd=X", "/drain?odd="),
            ("fleet.local.pre_stop.exec=[mysql, -pX]", "mysql"),
            ("fleet.local.liveness.exec=[cli, -a, X]", "-a"),
            (
                "fleet.local.command=[lua, bots/echo.lua, X]",
                "bots/echo.lua",
            ),
            ("fleet.local.command=[game, --odd=X, --other, X]", "--other"),
            ("fleet.local.command=[game, X==, X=]", "game"),
            (
                "fleet.local.command=[sh, -c, 'ODD=X game X']",
                "ODD=[secret] game [secret]",
            ),
            (
                "steps=[rollout: {env: {ODD: X}, command: [game, X]}]",
                "ODD",
            ),
            (
                "steps=[exec: 'make X && helm --set a.b=X']",
                "helm --set a.b=",
            ),
        ] {
            let stored = with(&set.replace('X', "swordfish")).text;
            assert!(!stored.contains("swordfish"), "{stored}");
            assert!(stored.contains(kept), "{stored}");
        }
        let template = "{metadata: {annotations: {a: hunter}}, spec: {containers: \
                        [{name: worker, env: [{name: ODD_ONE, value: hunter}]}]}}";
        let stored = on_cluster(template).text;
        assert!(
            !stored.contains("hunter") && stored.contains("ODD_ONE"),
            "{stored}"
        );
    }

    #[test]
    fn what_cannot_be_a_credential_is_stored() {
        for (set, kept) in [
            ("fleet.local.env.AUTH=true", "AUTH: true"),
            ("fleet.local.env.ODD=${PATH}", "${PATH}"),
            (
                "bot.url=ws://game:7777/v2/socket.io/?EIO=4",
                "ws://game:7777/v2/socket.io/?EIO=4",
            ),
            ("fleet.local.pre_stop.exec=[drainproof, drain]", "- drain\n"),
        ] {
            let stored = with(set).text;
            assert!(stored.contains(kept), "{stored}");
        }
    }

    #[test]
    fn a_credential_is_masked_even_in_our_own_words() {
        for set in [
            "fleet.local.env.DB_PASS=X",
            "fleet.local.env.DATABASE_URL=postgres://app:X@db/game",
            "fleet.local.env.DATABASE_URL=redis://:sword%66ish@db",
            "fleet.local.env.DB=Server=db;Password=X;",
            "bot.vars={login: {apiKeys: [X]}}",
            "bot.url=ws://game/?jwt=X",
            "fleet.local.command=[game, --api-key=X]",
            "fleet.local.command=[game, --token, X]",
            "fleet.local.command=[nakama, --database.address, 'root:X@db:5432/game']",
            "steps=[exec: 'helm upgrade --set db.password=\"X\"']",
            "steps=[exec: 'helm upgrade --set-string=db.pass=X']",
            "steps=[exec: 'helm upgrade --set tag=v2,auth.token=X,replicas=3']",
            "steps=[exec: 'curl -u ann:X https://deploy']",
            "steps=[exec: 'curl -H \"Authorization: Bearer X\" https://deploy']",
        ] {
            let secrets = with(&set.replace('X', "swordfish")).secrets;
            assert_eq!(secrets.scrub("a swordfish"), "a [secret]", "{set}");
        }
        for (set, secret) in [
            ("steps=[exec: 'deploy --password \"X\"']", "two words"),
            ("steps=[exec: [deploy, --password, X]]", "two words"),
            ("steps=[exec: [curl, -d, '{\"secret\":\"X\"}']]", "hunter2"),
            ("steps=[exec: [deploy, --token, X]]", "c2VjcmV0=x"),
        ] {
            let secrets = with(&set.replace('X', secret)).secrets;
            assert_eq!(secrets.scrub(secret), "[secret]", "{set}");
        }
        let token = "T0aB9xQ2mLk7Rz4w";
        for set in ["steps=[exec: [deploy, X]]", "bot.url=ws://game/X/play"] {
            let scenario = with(&set.replace('X', token));
            assert_eq!(scenario.secrets.scrub(token), "[secret]");
            assert!(!scenario.text.contains(token), "{}", scenario.text);
        }
    }

    #[test]
    fn any_other_value_is_masked_in_output_unless_it_is_a_plain_setting() {
        let local = "fleet.local={env: {ODD: hunter2, LOG: info, HOST: 127.0.0.1, WAIT: 1500ms}, \
                     command: [game, --name, nakama1, --mode=ranked, --data, /var/game]}";
        let secrets = with(local).secrets;
        let settings = "info 127.0.0.1 1500ms ranked /var/game";
        assert_eq!(secrets.scrub_output(settings), settings);
        assert_eq!(secrets.scrub_output("hunter2 nakama1"), "[secret] [secret]");
        assert_eq!(secrets.scrub("6f1c.nakama1"), "6f1c.nakama1");
        let text = "name: game-eu-1\nload: {players: 3}\nsteps: [exec: helm --namespace game-eu-1]";
        let secrets = parse(text, "s.yaml", ".".as_ref(), &[]).unwrap().secrets;
        assert_eq!(secrets.scrub_output("game-eu-1"), "game-eu-1");
    }
}
